"""A tiny run stored in format 1, which every release must open with the same answers. Never regenerate it."""

import json
import shutil
from pathlib import Path

import pytest

import rayrec
from rayrec.data.shards import Shards
from rayrec.evaluation.metrics import accuracy
from rayrec.evaluation.ranks import rank_targets
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location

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


def test_the_run_resumes(head, tmp_path):
    storage = shutil.copytree(STORED, tmp_path / "storage")
    resumed = rayrec.search(storage / "log.csv", ANSWERS["models"], ANSWERS["settings"] | {"storage": storage}).summary
    assert (resumed["version"], resumed["test"], resumed["test_reads"]) == (SUMMARY["version"], SUMMARY["test"], 1)
