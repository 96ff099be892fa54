"""A tiny run stored in format 2, which every release must open with the same answers. Never regenerate it.

Its log is generated, and has users, event types and an item table. The winner has a reranker and an index.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import rayrec
from rayrec.data.shards import Shards
from rayrec.evaluation.metrics import accuracy
from rayrec.evaluation.ranks import rank_targets
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location

STORED = Path(__file__).with_name("format_2")
SUMMARY = json.loads((STORED / "run" / "summary.json").read_text())
ANSWERS = json.loads((STORED / "answers.json").read_text())


@pytest.mark.parametrize("bundle", ANSWERS["by_bundle"])
def test_a_bundle_gives_the_same_answers(bundle):
    model, expected = rayrec.load(STORED / bundle), ANSWERS["by_bundle"][bundle]
    for request, scores in zip(ANSWERS["requests"], expected["scores"], strict=True):
        answer = model.recommend(**request)
        assert answer.version == expected["version"]
        assert {item.id: item.score for item in answer.items} == pytest.approx(scores, abs=1e-3)


def test_the_shards_give_the_same_test_result():
    (folder,) = (STORED / "shards").iterdir()
    queries = Shards.open(Location.of(folder)).fold("test").held_out
    found = accuracy(rank_targets(rayrec.load(STORED / "run" / "best").bundle.pipeline, queries, Filter()))
    assert found == pytest.approx({key: SUMMARY["test"][key] for key in found}, abs=0.005)


@pytest.mark.slow
def test_the_run_resumes_and_is_refreshed_from_its_shards(head, tmp_path):
    storage = shutil.copytree(STORED, tmp_path / "storage")
    places = {"storage": storage, "data.items_path": str(storage / "items.csv")}
    summary = rayrec.search(storage / "log.csv.gz", ANSWERS["models"], ANSWERS["settings"] | places).summary
    assert (summary["version"], summary["test"], summary["test_reads"]) == (SUMMARY["version"], SUMMARY["test"], 1)
    log = pd.read_csv(storage / "log.csv.gz")
    log[-20:].assign(session=log["session"] + 1000, time=log["time"] + 100_000).to_csv(
        tmp_path / "new.csv", index=False
    )
    refreshed = rayrec.load(rayrec.refresh(storage / "run", tmp_path / "new.csv", places))
    assert refreshed.bundle.catalogue.popularity.sum() == len(log) + 20
