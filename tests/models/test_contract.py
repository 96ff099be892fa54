"""What every registered model must do. A new model is tested here with no new code."""

import copy
import functools

import numpy as np
import pytest
import torch

from rayrec.artifacts.bundle import Bundle
from rayrec.config.settings import Settings
from rayrec.models import MODELS
from rayrec.models.base import Network
from rayrec.models.recipe import Recipe
from rayrec.pipeline import Pipeline
from rayrec.storage import Location
from rayrec.tune.space import Space
from tests.logs import (
    batch_of,
    fitted,
    fold_of,
    histories_of,
    ranks,
    scores_of,
    sessions_of,
    small_recipe,
    trainer_of,
    walks,
)

FOLD = fold_of(sessions_of(walks()), items=40)
NETWORKS = [name for name, model in MODELS.items() if issubclass(model, Network)]
CLICKS = [[3], [5, 6, 5, 7], [1, 2], [*range(30)], [9, 9, 9]]
ABLATIONS = [
    *(
        (name, {key: not field.default})
        for name in NETWORKS
        for key, field in MODELS[name].Config.model_fields.items()
        if field.annotation is bool
    ),
    *((name, {"layers": 2}) for name in NETWORKS if "layers" in MODELS[name].Config.model_fields),
    *(("gesp", {"embedding": kind}) for kind in ("random", "transe", "distmult", "complex")),
    *(("clgnn", {"contrastive": kind}) for kind in ("learned", "none")),
    ("pg_dsasr", {"cell": "rnn"}),
]


@functools.cache
def trained(name):
    return fitted(small_recipe(name), FOLD)


def scores(model, histories):
    return scores_of(Pipeline(model, FOLD.catalogue.popularity), histories)


@pytest.mark.parametrize("name", MODELS)
def test_learns_a_planted_pattern(name):
    # The two models that ignore transitions get the pattern that they are built for.
    planted = {"popular": [[item, 7] for item in range(40)] * 5, "recent": [[item, item] for item in range(40)] * 5}
    fold = fold_of(sessions_of(planted[name]), items=40) if name in planted else FOLD
    model = fitted(small_recipe(name), fold) if name in planted else trained(name)
    assert np.mean(ranks(model, fold) <= 5) > 0.9  # chance is 0.125


@pytest.mark.parametrize("name", MODELS)
def test_batch_and_padding_change_nothing(name):
    histories = histories_of(CLICKS)
    together = scores(trained(name), histories)
    alone = np.concatenate([scores(trained(name), histories[row : row + 1]) for row in range(len(CLICKS))])
    assert np.isfinite(together).all()
    np.testing.assert_allclose(together, alone, atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_long_history_is_cut_to_the_window(name):
    whole, window = (
        scores(trained(name), histories_of([clicks], users=[0])) for clicks in ([*range(30)], [*range(22, 30)])
    )
    np.testing.assert_allclose(whole, window, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_later_event_never_changes_an_earlier_prediction(name):
    first, second = sessions_of([[1, 2, 3, 4, 5]]), sessions_of([[1, 2, 3, 30, 20]])
    np.testing.assert_array_equal(*(scores(trained(name), one.before(np.array([1, 2, 3]))) for one in (first, second)))


@pytest.mark.parametrize("name", [name for name in NETWORKS if MODELS[name].causal])
def test_training_all_positions_sees_no_later_event(name):
    def outputs(clicks):
        batch = batch_of([clicks])
        queries, refine = trained(name)(batch, batch.positions)
        return torch.cat([queries, refine(torch.eye(16)[None, None])], -1) if refine else queries

    first, second = outputs([1, 2, 3, 4, 5]), outputs([1, 2, 3, 30, 20])
    torch.testing.assert_close(first[:, :3], second[:, :3])
    assert not torch.allclose(first[:, 3:], second[:, 3:])


@pytest.mark.parametrize("name", MODELS)
def test_saving_and_loading_keep_the_scores(name, tmp_path):
    Bundle(small_recipe(name), FOLD.catalogue, trained(name)).save(Location.of(tmp_path))
    loaded = Bundle.load(Location.of(tmp_path)).model
    np.testing.assert_array_equal(scores(loaded, histories_of(CLICKS)), scores(trained(name), histories_of(CLICKS)))


@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in NETWORKS] + ABLATIONS, ids=str)
def test_every_parameter_meant_to_learn_gets_a_gradient(name, settings):
    recipe = small_recipe(name, **settings)
    fold = fold_of(sessions_of(np.random.default_rng(0).integers(6, size=(400, 6))), items=40)  # graphs that branch
    trainer = trainer_of(recipe, fold)
    trainer.objective(trainer.feed.batches.draw()).backward()
    idle = [
        key for key, w in trainer.model.named_parameters() if w.requires_grad and (w.grad is None or not w.grad.any())
    ]
    assert not idle


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_presets_train_and_the_same_seed_gives_the_same_weights(name, preset):
    pins = {"train.epochs": 1, "model.dim": 8} | ({"model.pretrain_epochs": 1} if name == "gesp" else {})
    recipe, fold = Space.load(name, Settings(preset=preset), pins).default, fold_of(sessions_of(walks(20)), items=40)
    first, again, other = (fitted(Recipe.of(name, recipe.values(), seed), fold).state_dict() for seed in (0, 0, 1))
    torch.testing.assert_close(first, again, rtol=0, atol=0, equal_nan=True)
    assert not torch.equal(first["items.weight"], other["items.weight"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", NETWORKS)
def test_cuda_trains_and_agrees_with_the_cpu(name):
    on_gpu = fitted(small_recipe(name, train_mixed_precision=True), FOLD, torch.device("cuda"))
    on_cpu = copy.deepcopy(on_gpu).cpu().eval()
    assert np.mean(ranks(on_gpu, FOLD) <= 5) > 0.9
    np.testing.assert_allclose(scores(on_gpu, histories_of(CLICKS)), scores(on_cpu, histories_of(CLICKS)), atol=2e-2)
