import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayrec
from rayrec.artifacts.bundle import Bundle
from rayrec.evaluation.reranker_gain import try_reranker
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.testing.logs import fitted, fold_of, sessions_of, walks
from tests.logs import small_recipe

ITEMS = 300


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """A weak two-stage model behind the reranker, so that every part of the ranking path has work."""
    fold, recipe = (
        fold_of(sessions_of(walks(1500, ITEMS)), ITEMS),
        small_recipe("tagnn", shortlist=50, train_table_lr=1e-6),
    )
    model = fitted(recipe, fold)
    reranker = try_reranker(Pipeline(model, fold.catalogue.popularity), fold, Filter(), "mrr@20", seed=0).reranker
    assert reranker is not None
    folder = tmp_path_factory.mktemp("bundle")
    Bundle(recipe, fold.catalogue, model, reranker).save(Location.of(folder))
    return folder


@pytest.fixture
def model(bundle):
    return rayrec.load(bundle)


def ids(answer):
    return [item.id for item in answer.items]


def test_a_large_k_returns_every_item_once_in_score_order(model):
    answer = model.recommend(["i1", "i2"], k=5000)
    assert ids(answer)[:10] == ids(model.recommend(["i1", "i2"]))
    assert ids(answer)[0] == "i3"
    assert sorted(ids(answer)) == sorted(f"i{item}" for item in range(ITEMS))
    assert np.all(np.diff([item.score for item in answer.items]) <= 0)


def test_filters_hold_through_both_stages(model):
    assert set(ids(model.recommend(["i1", "i2"], k=ITEMS, exclude=["i3", "?"], exclude_seen=True))).isdisjoint(
        {"i1", "i2", "i3"}
    )
    assert len(model.recommend(["i1", "i2"], k=ITEMS, exclude=["i3"], exclude_seen=True).items) == ITEMS - 3
    assert ids(model.recommend(["i2"], candidates=["i200", "i3", "i3", "?"])) == ["i3", "i200"]
    assert model.recommend(["i2"], candidates=[]).items == []
    model.set_unavailable(["i3"])
    assert ids(model.recommend(["i2"], candidates=["i200", "i3"])) == ["i200"]


def test_a_list_of_unavailable_items_that_matches_nothing_is_refused(model):
    assert model.set_unavailable(["i3", "i3", "next-week"]) == 1
    for mistake in ("i4", ["I4", 4]):
        with pytest.raises(rayrec.InputError):
            model.set_unavailable(mistake)
    assert model.unavailable == ["i3"]
    assert "i3" not in ids(model.recommend(["i1", "i2"]))
    assert model.set_unavailable([]) == 0
    assert "i3" in ids(model.recommend(["i1", "i2"]))


def test_unknown_candidates_are_listed(model):
    answers = model.recommend_batch([{"items": ["i2"], "candidates": ["?", "i3", 7, "?"]}, ["i2"]])
    assert [answer.unknown_candidates for answer in answers] == [["?", "7"], []]


def test_leaving_items_out_keeps_the_order_of_the_others(model):
    first, second, *others = model.recommend(["i1", "i2"], k=20).items
    model.set_unavailable([first.id])
    assert model.recommend(["i1", "i2"], k=18, exclude=[second.id]).items == others


@given(st.lists(st.integers(0, ITEMS - 1), min_size=1, max_size=5), st.integers(0, 999), st.booleans())
def test_no_filter_changes_the_order_or_scores_of_what_remains(bundle, history, seed, exclude_seen):
    model, history, rng = rayrec.load(bundle), [f"i{item}" for item in history], np.random.default_rng(seed)
    whole = model.recommend(history, k=ITEMS).items
    only, never = ([item.id for item in rng.permutation(whole)[: rng.integers(1, ITEMS)]] for _ in range(2))
    allowed = set(only) - set(never) - set(history if exclude_seen else ())
    answer = model.recommend(history, k=15, candidates=only, exclude=never, exclude_seen=exclude_seen)
    assert answer.items == [item for item in whole if item.id in allowed][:15]
    assert model.recommend(history, candidates=[item.id for item in whole[5:15]]).items == whole[5:15]


@pytest.mark.parametrize("name", ["recent", "item_knn", "session_knn"])
def test_a_counting_model_fills_its_list_by_popularity(name, tmp_path):
    fold, recipe = fold_of(sessions_of([[0, 1]] + [[item] * item for item in range(2, 30)]), 30, 0), small_recipe(name)
    Bundle(recipe, fold.catalogue, fitted(recipe, fold)).save(Location.of(tmp_path))
    first = "i0" if name == "recent" else "i1"
    assert ids(rayrec.load(tmp_path).recommend(["i0"], k=4)) == [first, "i29", "i28", "i27"]


def test_exclude_seen_covers_events_before_the_window(model):
    history = [f"i{item}" for item in range(200)]
    assert set(ids(model.recommend(history, k=ITEMS, exclude_seen=True))).isdisjoint(history)


def test_unknown_items_are_skipped_and_listed(model):
    answer = model.recommend(["new", "i2", 7, "new"])
    assert (answer.unknown_items, answer.fallback, answer.items) == (["new", "7"], False, model.recommend(["i2"]).items)


@pytest.mark.parametrize("items", [[], ["new"]])
def test_with_nothing_known_the_answer_is_the_trending_items(model, items):
    answer = model.recommend(items, k=3)
    assert answer.fallback
    assert ids(answer) == [f"i{item}" for item in np.argsort(-model.bundle.catalogue.trending, kind="stable")[:3]]


def test_a_session_gets_the_same_answer_alone_and_in_a_batch(model):
    sessions = [["i5"], [], {"items": ["i1", "i2", "i3"], "k": 2}, ["i9"] * 40]
    for session, together in zip(sessions, model.recommend_batch(sessions), strict=True):
        alone = model.recommend_batch([session])[0]
        assert ids(alone) == ids(together)
        assert [item.score for item in alone.items] == pytest.approx([item.score for item in together.items], abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"items": "i1"}, "items"),
        ({"items": [1.5]}, "items.0"),
        ({"items": ["i1"], "k": 0}, "k"),
        ({"items": ["i1"], "prices": [float("nan")]}, "prices.0"),
        ({"items": ["i1"], "timestamps": [1, 2]}, "timestamps"),
        ({"items": ["i1"], "exclud": []}, "exclud"),
    ],
)
def test_a_bad_request_names_its_field(model, arguments, field):
    with pytest.raises(rayrec.InputError, match=f"^{field}"):
        model.recommend(**arguments)


def test_a_bundle_loads_in_a_new_process_with_no_data_no_trainer_and_no_ray(bundle, model):
    script = "import sys; sys.modules['ray'] = sys.modules['rayrec.training'] = None; "
    script += "import rayrec; print(rayrec.load(sys.argv[1]).recommend(['i7']))"
    printed = subprocess.run([sys.executable, "-c", script, bundle], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(model.recommend(["i7"]))


@pytest.mark.parametrize("pattern", ["weights-*", "reranker-*", "items-*", "manifest.json"])
def test_a_damaged_bundle_is_refused(bundle, tmp_path, pattern):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    file = next(copy.glob(pattern))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(rayrec.InputError, match=f"{file.name} is .*damaged"):
        rayrec.load(copy)


def test_a_newer_format_is_refused(bundle, tmp_path):
    manifest = shutil.copytree(bundle, tmp_path / "copy") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(rayrec.InputError, match="format 99"):
        rayrec.load(manifest.parent)
