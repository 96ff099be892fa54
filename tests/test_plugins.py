"""The user's own models and ranges."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import ray
import ray.serve
import torch

import rayrec
from rayrec.artifacts.bundle import Bundle
from rayrec.config import plugins
from rayrec.config.compose import parse_arguments, settings_from
from rayrec.config.settings import Settings
from rayrec.models import MODELS, PLUGINS, model_class, model_names
from rayrec.models.baselines.fpmc import FPMC
from rayrec.storage import Location
from rayrec.testing import Subject, check_model
from rayrec.tune.space import spaces_for
from tests.processes import command, ray_job

PACKAGE = """
from torch import nn

import rayrec
from rayrec.models.base import Network, NetworkConfig


class Config(NetworkConfig):
    hidden: int = 8


class LastClick(Network):
    Config, causal = Config, True

    def __init__(self, config, shape):
        super().__init__(config, shape)
        self.layers = nn.Sequential(nn.Linear(config.dim, config.hidden), nn.Linear(config.hidden, config.dim))

    def encode(self, batch):
        return self.layers(self.embed(batch))


rayrec.register("last_click", LastClick, space={"model.hidden": [8, 16]}, default={"train.lr": 0.02})
"""


def forget():
    for name in list(PLUGINS):
        del MODELS[name], PLUGINS[name], plugins.REGISTRATIONS[name]
    plugins.FAILURES.clear()
    sys.modules.pop("acme", None)


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A folder of installed packages, which has the plug-in `acme`."""
    (tmp_path / "site" / "acme").mkdir(parents=True)
    (tmp_path / "site" / "acme" / "__init__.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield tmp_path / "site"
    forget()


def spaces(models, *words):
    settings = settings_from(parse_arguments(words))
    return spaces_for(model_names(models), settings)


@pytest.mark.slow
def test_an_installed_packages_model_is_searched_in_a_job_and_served(head, shop, site, tmp_path):
    words = [f"data.path={shop}", f"storage={tmp_path}", "name=run", "search.trials=2", "search.space.model.dim=[8,12]"]
    words += ["train.epochs=1", "rerank.enabled=false", "deploy=true", f"serve.port={head.http_port}"]
    words += ["plugins=[acme]", "serve.app=acme", "serve.route=/acme"]
    installed = json.dumps({"env_vars": {"PYTHONPATH": f"{site}:{Path(rayrec.__file__).parents[1]}"}})
    try:
        ray_job(
            head.dashboard, "submit", f"--runtime-env-json={installed}", "--", *command("tune", "last_click", *words)
        )
        url = f"http://127.0.0.1:{head.http_port}/acme/recommend"
        answer = httpx.post(url, json={"items": ["mugs-3"]}, trust_env=False).json()
    finally:
        ray.serve.delete("acme", _blocking=False)
    plugins.import_plugins(["acme"])
    model = rayrec.load(tmp_path / "run")
    assert (answer["model"], model.bundle.recipe.model.dim in (8, 12)) == ("last_click", True)
    assert [item["id"] for item in answer["items"]] == [item.id for item in model.recommend(["mugs-3"]).items]


def test_a_bundle_names_its_plug_in_and_never_imports_it(tmp_path, monkeypatch):
    plugins.import_plugins(["acme"])
    subject = Subject("last_click", {"train.epochs": 1})
    Bundle(subject.recipe(), subject.fold.catalogue, subject.model).save(Location.of(tmp_path / "bundle"))
    forget()
    with pytest.raises(rayrec.InputError, match=r"'last_click', of the plug-in 'acme'.*plugins="):
        rayrec.load(tmp_path / "bundle")
    assert "acme" not in sys.modules
    monkeypatch.setenv("RAYREC_PLUGINS", "acme")
    assert rayrec.load(tmp_path / "bundle").model == "last_click"


def test_a_node_that_lacks_the_plug_in_says_so(site):
    sent = pickle.dumps(settings_from({"plugins": ["acme"]}))
    forget()
    sys.path.remove(str(site))
    assert pickle.loads(sent).plugins == ["acme"]
    with pytest.raises(rayrec.InputError, match=r"Cannot import the plug-in 'acme'.*every node"):
        model_class("last_click")


@pytest.mark.slow
def test_a_scripts_model_travels_with_the_settings():
    script = {"__name__": "__main__"}
    exec(PACKAGE, script)
    sent = ray.cloudpickle.dumps(Settings())
    receiver = "import pickle, sys; pickle.load(sys.stdin.buffer); from rayrec.models.recipe import Recipe; "
    receiver += "print(Recipe.of('last_click', {'model.hidden': '3'}).model.hidden)"
    assert subprocess.run([sys.executable, "-c", receiver], input=sent, capture_output=True).stdout == b"3\n"


def test_a_plug_in_joins_all_with_its_own_ranges_and_the_shared_ones():
    space = spaces("all", "plugins=[acme]")["last_click"]
    assert (space.ranges["model.hidden"], space.default_point["train.lr"]) == ([8, 16], 0.02)
    assert space.ranges["train.lr"]["high"] == 0.02
    with pytest.raises(rayrec.InputError, match="taken by acme"):
        rayrec.register("last_click", FPMC)
    with pytest.raises(rayrec.InputError, match="taken by rayrec"):
        rayrec.register("sr_ian", FPMC)


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        (lambda states, batch: states, None),
        (lambda states, batch: states + states.mean(1, keepdim=True), "sees later events"),
        (lambda states, batch: states + 0.01 * states.mean(0), "depend on the batch"),
        (lambda states, batch: states + 0 * torch.unique(batch.items).sum(), "reads a tensor's values"),
    ],
)
def test_the_contract_finds_a_flaw(flaw, message):
    rayrec.register("flawed", type("Flawed", (FPMC,), {"encode": lambda *given: flaw(FPMC.encode(*given), given[1])}))
    if message is None:
        return check_model("flawed")
    with pytest.raises(AssertionError, match=message):
        check_model("flawed")


def test_ranges_come_from_words_over_a_file_and_hold_the_first_trial(tmp_path):
    (tmp_path / "space.yaml").write_text(
        "model.dim: [16, 32]\ntrain:\n  lr: {low: 1e-4, high: 1e-3, log: true}\nsr_ian:\n  model.omega: null\n"
    )
    words = f"search.space_path={tmp_path}/space.yaml", "search.space.fpmc.model.dim={low:120,high:200}"
    sr_ian, fpmc, popular = spaces("sr_ian,fpmc,popular", *words).values()
    assert (sr_ian.ranges["model.dim"], sr_ian.ranges["model.heads"]) == ([16, 32], [1, 2, 4])
    assert "model.omega" not in sr_ian.ranges
    assert (sr_ian.default.model.dim, fpmc.default.model.dim, fpmc.default.train.lr) == (32, 120, 1e-3)
    assert popular.ranges == {}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("plugins=[acne]", "Cannot import the plug-in 'acne'"),
        ("plugins=[../acme]", "plugins.0"),
        ("search.space.model.omga=[0,1]", "Did you mean 'model.omega'"),
        ("search.space.model.omega=[0,2]", "model.omega: .*less than or equal to 1"),
        ("search.space.model.omega=0.5", "must be choices"),
        ("search.space.model.omega=[]", "must be choices"),
        ("search.space.model.omega=[0,", "expected choices"),
        ("search.space.train.lr={low:1,high:0.1}", "train.lr: .*low <= high"),
        ("search.space.model.heads=[3,7]", "does not divide"),
        ("search.space_path=/nowhere.yaml", "cannot read /nowhere.yaml"),
    ],
)
def test_a_bad_plug_in_or_range_is_refused(word, message):
    with pytest.raises(rayrec.InputError, match=message):
        spaces("sr_ian", word)
