"""The exact retriever is the oracle."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayrec
from rayrec.artifacts.bundle import Bundle
from rayrec.config.settings import RetrievalConfig
from rayrec.data.catalogue import HashedVocabulary
from rayrec.evaluation import indexing
from rayrec.evaluation.indexing import try_index
from rayrec.evaluation.reranker_gain import try_reranker
from rayrec.retrieval import approximate
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.testing.logs import fitted
from tests.data.prepared import prepare
from tests.items.shop import ids
from tests.logs import small_recipe

KINDS, PER_KIND = 60, 50
ITEMS, FORCED = KINDS * PER_KIND, RetrievalConfig(method="approximate")
names = st.integers(0, ITEMS - 1).map("p{}".format)


@pytest.fixture(scope="module")
def fold(tmp_path_factory):
    folder, rng, session = tmp_path_factory.mktemp("large"), np.random.default_rng(0), np.repeat(np.arange(6000), 4)
    item = rng.integers(KINDS, size=6000)[session] * PER_KIND + rng.integers(PER_KIND - 1, size=len(session))
    item[3::4] = np.where(rng.random(6000) < 0.5, item[::4], item[3::4])  # for the reranker to learn
    pd.DataFrame({"session": session, "item": [f"p{one}" for one in item]}).to_csv(folder / "log.csv", index=False)
    rows = [{"id": f"p{one}", "category": f"kind {one // PER_KIND}", "size": one % 100} for one in range(ITEMS)]
    pd.DataFrame(rows).to_csv(folder / "items.csv", index=False)
    return prepare(folder / "log.csv", storage=folder, items_path=folder / "items.csv").fold("valid")


@pytest.fixture(scope="module")
def bundle(fold):
    bundle = Bundle(recipe := small_recipe("sasrec", train_epochs=2), fold.catalogue, fitted(recipe, fold))
    return replace(bundle, index=try_index(bundle.pipeline, fold.train, FORCED, False).index)


@pytest.fixture(scope="module", params=["alone", "reranked"])
def folder(request, bundle, fold, tmp_path_factory):
    if request.param == "reranked":
        bundle = replace(bundle, reranker=try_reranker(bundle.pipeline, fold, Filter(), "mrr@20", 0).reranker)
        assert bundle.reranker
    bundle.save(Location.of(folder := tmp_path_factory.mktemp("indexed")))
    return folder


@pytest.fixture(scope="module")
def models(folder):
    return rayrec.load(folder), rayrec.load(folder, exact=True)


def test_few_cells_hold_nearly_all_of_the_exact_lists(models, fold):
    indexed, exact = models
    assert exact.bundle.index is None
    assert indexed.bundle.index.probes < indexed.bundle.index.cell_count / 2
    histories = fold.held_out.histories[:300]
    sessions = [
        fold.catalogue.items.decode(histories.events.items[a:b])
        for a, b in zip(histories.starts, histories.stops, strict=True)
    ]
    pairs = zip(indexed.recommend_batch(sessions, 20), exact.recommend_batch(sessions, 20), strict=True)
    assert np.mean([len(set(ids(one)) & set(ids(other))) / 20 for one, other in pairs]) >= 0.98


@given(
    st.lists(names, max_size=3),
    st.sampled_from([1, 10, 150, 4000]),
    st.fixed_dictionaries(
        {},
        optional={
            "exclude": st.lists(names, max_size=5),
            "exclude_seen": st.booleans(),
            "candidates": st.lists(names, max_size=30),
            "where": st.sampled_from([{"size": {"max": 49}}, {"size": 7}, {"category": "kind 3"}, {"size": -1}]),
        },
    ),
    st.sampled_from([0, 10_000]),
)
def test_any_filter_holds_and_fills_the_list_with_nearly_the_exact_items(models, history, k, rules, most_scored):
    for model in models:
        model.leave_out([f"p{one}" for one in range(0, ITEMS, 7)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(approximate, "MAX_SCORED", most_scored)
        found, wanted = (ids(model.recommend(history, k, **rules)) for model in models)
    assert len(set(found)) == len(wanted)
    assert set(found) <= set(ids(models[1].recommend(history, ITEMS, **rules)))
    assert len(set(wanted) - set(found)) <= 1 + len(wanted) // 5


def test_an_answer_does_not_depend_on_its_batch(models):
    requests = [{"items": ["p1", "p2"]}, {"items": ["p700"], "k": 60, "where": {"size": {"max": 9}}}, {"items": []}]
    assert list(map(ids, models[0].recommend_batch(requests))) == [ids(models[0].recommend(**one)) for one in requests]


def test_new_and_changed_items_are_found_once_and_similar_ones_are_explained(folder):
    model = rayrec.load(folder)
    model.add_items([{"id": "new", "category": "kind 0"}, {"id": "p99", "category": "kind 0"}])
    assert model.bundle.index is not None
    listed = ids(model.recommend(["p1", "p2"], k=60))
    assert [listed.count(item) for item in ("new", "p99", "p49")] == [1, 1, 1]
    assert "p99" not in ids(model.recommend(["p51", "p52"], k=30))
    similar = model.similar(["p101"], explain=True).items
    assert all(100 <= int(item.id[1:]) < 150 and item.id != "p101" and item.because == ["p101"] for item in similar)


def test_auto_keeps_no_index_of_a_small_catalogue_or_of_vectors_that_it_cannot_search(bundle, fold, monkeypatch):
    assert try_index(bundle.pipeline, fold.train, RetrievalConfig(), False).recall is None
    monkeypatch.setattr(indexing, "MIN_ITEMS", 0)
    noise = Bundle(
        recipe := small_recipe("sasrec", dim=128, attributes=False),
        fold.catalogue,
        recipe.build(fold.catalogue.shape).eval(),
    )
    tried = try_index(noise.pipeline, fold.train, RetrievalConfig(), False)
    assert (tried.index, tried.recall is None) == (None, False)


def test_hashed_ids_are_found_and_extended():
    vocabulary = HashedVocabulary(pa.array(["7.0", "8.0"])).extended(["b", "a"])
    assert vocabulary.look_up(["a", "8", "7.0", "b", "?"]).tolist() == [3, 1, 0, 2, -1]
    assert vocabulary.decode(np.array([3, 0])) == ["a", "7.0"]
