"""A tiny run stored in format 1, which every release must open with the same answers. Never regenerate it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import rayrec
from rayrec.artifacts.bundle import copy_bundle
from rayrec.artifacts.run import Run
from rayrec.commands import run
from rayrec.config.compose import settings_from
from rayrec.data.shards import Shards
from rayrec.evaluation.metrics import accuracy
from rayrec.evaluation.ranks import rank_targets
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.tune.identity import with_format_1_reading
from rayrec.tune.space import spaces_for

STORED = Path(__file__).with_name("format_1")
SUMMARY = json.loads((STORED / "run" / "summary.json").read_text())
ANSWERS = json.loads((STORED / "answers.json").read_text())


@pytest.mark.parametrize("bundle", ANSWERS["by_bundle"])
def test_a_bundle_gives_the_same_answer(bundle):
    answer = rayrec.load(STORED / bundle).recommend(**ANSWERS["request"])
    expected = ANSWERS["by_bundle"][bundle]
    assert answer.version == expected["version"]
    assert {item.id: item.score for item in answer.items} == pytest.approx(expected["scores"], abs=1e-3)


def test_the_shards_give_the_same_test_result():
    (folder,) = (STORED / "shards").iterdir()
    ranks = rank_targets(
        rayrec.load(STORED / "run").bundle.pipeline, Shards.open(Location.of(folder)).fold("test").held_out, Filter()
    )
    assert accuracy(ranks) == pytest.approx({key: SUMMARY["test"][key] for key in accuracy(ranks)}, abs=0.005)


def test_a_copy_keeps_the_version(tmp_path):
    copy_bundle(Location.of(STORED / "run" / "models" / "flida"), Location.of(tmp_path))
    assert rayrec.load(tmp_path).version == ANSWERS["by_bundle"]["run/models/flida"]["version"]


def test_the_run_resumes_under_any_name_and_is_extended_and_refreshed(head, tmp_path):
    storage = shutil.copytree(STORED, tmp_path / "storage")
    # As if it had been given no name, and format 1 had made one from a digest that is different today.
    folder = (storage / "run").rename(storage / f"{ANSWERS['models'].replace(',', '+')}-0123abcd")
    settings = ANSWERS["settings"] | {"storage": storage, "name": None}
    resumed = rayrec.search(storage / "log.csv", ANSWERS["models"], settings)
    assert resumed.path == str(folder)
    summary = resumed.summary
    assert (summary["version"], summary["test"], summary["test_reads"]) == (SUMMARY["version"], SUMMARY["test"], 1)
    extended = rayrec.search(storage / "log.csv", ANSWERS["models"], settings | {"search.trials": 19})
    assert sum(extended.summary["trials"].values()) == 19


def test_the_run_is_refreshed_as_it_is(head, tmp_path):
    storage, log = shutil.copytree(STORED, tmp_path / "storage"), pd.read_csv(STORED / "log.csv", dtype={"item": str})
    later = log[-200:].assign(session=log["session"] + 1000, time=log["time"] + 100_000)
    pd.concat([log, later]).to_csv(tmp_path / "newer.csv", index=False)
    assert run(["refresh", str(storage / "run"), f"data.path={tmp_path / 'newer.csv'}"]) == 0
    assert rayrec.load(storage / "run").bundle.catalogue.popularity.sum() == len(log) + 200


def test_a_run_keeps_its_own_spaces_and_reading():
    config = Run(Location.of(STORED / "run")).config()
    spaces = spaces_for(ANSWERS["models"].split(","), config.settings)
    assert not spaces["flida"].default.model.local_values
    assert spaces["flida"].as_in(config.spaces["flida"]).default.model.local_values
    settings = settings_from({"storage": str(STORED), "name": "run"})
    assert (settings.data.ties, with_format_1_reading(settings, "all").data.ties) == ("auto", "rows")
