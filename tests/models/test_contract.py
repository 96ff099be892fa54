"""Every model against `rayrec.testing`. A new model is tested here with no new code."""

import copy
import functools

import numpy as np
import pytest
import torch

from rayrec.config.settings import Settings
from rayrec.models import MODELS
from rayrec.models.base import Network, NetworkConfig
from rayrec.testing import Subject, checks_for
from rayrec.testing.contract import CLICKS, gives_every_parameter_a_gradient, stays_on_the_device
from rayrec.testing.logs import fitted, fold_of, histories_of, sessions_of, walks
from rayrec.tune.space import Space
from tests.logs import ranks

NETWORKS = [name for name, model in MODELS.items() if issubclass(model, Network)]
# The two models that ignore transitions get the pattern that they are built for.
PLANTED = {"popular": [[item, 7] for item in range(40)] * 5, "recent": [[item, item] for item in range(40)] * 5}
ABLATIONS = [
    *(
        (name, {key: not field.default})
        for name in NETWORKS
        for key, field in MODELS[name].Config.model_fields.items()
        if field.annotation is bool and (key == "cosine" or key not in NetworkConfig.model_fields)
    ),
    *((name, {"layers": 2}) for name in NETWORKS if "layers" in MODELS[name].Config.model_fields),
    *(("gesp", {"embedding": kind}) for kind in ("random", "transe", "distmult", "complex", "conve")),
    *(("clgnn", {"contrastive": kind}) for kind in ("learned", "none")),
    ("pg_dsasr", {"cell": "rnn"}),
]


@functools.cache
def subject(name):
    return Subject(name, clicks=PLANTED.get(name) or walks())


@pytest.mark.parametrize(
    ("name", "check"),
    # test_device.py looks at the same more closely.
    [(name, check) for name in MODELS for check in checks_for(name) if check is not stays_on_the_device],
)
def test_a_model(name, check):
    check(subject(name))


@pytest.mark.parametrize(("name", "settings"), ABLATIONS, ids=str)
def test_an_ablation_gives_every_parameter_a_gradient(name, settings):
    gives_every_parameter_a_gradient(Subject(name, {f"model.{key}": value for key, value in settings.items()}, []))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_presets_train_and_the_same_seed_gives_the_same_weights(name, preset):
    pins = {"train.epochs": 1, "model.dim": 8} | ({"model.pretrain_epochs": 1} if name == "gesp" else {})
    recipe, fold = Space.load(name, Settings(preset=preset), pins).default, fold_of(sessions_of(walks(5)))
    torch.testing.assert_close(*(fitted(recipe, fold).state_dict() for _ in range(2)), rtol=0, atol=0, equal_nan=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", NETWORKS)
def test_cuda_trains_and_agrees_with_the_cpu(name):
    small = subject(name)
    on_gpu = fitted(small.recipe({"train.mixed_precision": True}), small.fold, torch.device("cuda"))
    on_cpu = copy.deepcopy(on_gpu).cpu().eval()
    assert np.mean(ranks(on_gpu, small.fold) <= 5) > 0.9
    np.testing.assert_allclose(*(small.scores(histories_of(CLICKS), model) for model in (on_gpu, on_cpu)), atol=2e-2)
