import copy
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayrec
from rayrec.commands import run
from rayrec.config.evaluation import EvalConfig
from rayrec.config.settings import Settings
from rayrec.data.sessions import DAY
from rayrec.data.visits import Visits
from rayrec.evaluation.cross_fitting import as_served
from rayrec.evaluation.results import evaluate_stages
from rayrec.reranking.users import USER_FEATURES
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.testing.logs import scores_of
from tests.customers.shop import bundle_of, regulars
from tests.items.shop import ids

LOG, USER = regulars(), "customer-7-x"
OWN = set(LOG[LOG["user"] == USER].iloc[:15]["item"].value_counts().index[:2])


@pytest.fixture(scope="module")
def folder(regulars_bundle, tmp_path_factory):
    regulars_bundle.save(Location.of(folder := tmp_path_factory.mktemp("regulars")))
    return folder


def test_a_known_user_gets_their_own_list_and_a_stranger_what_is_trending(folder, regulars_fold):
    model, catalogue = rayrec.load(folder), regulars_fold.catalogue
    own, stranger = model.recommend([], user=USER, explain=True), model.recommend([], user="nobody")
    assert set(ids(own)) >= OWN
    assert all(item.because == [item.id] for item in own.items if item.id in OWN)
    assert (own.fallback, stranger.fallback, stranger.unknown_user) == (False, True, True)
    events = regulars_fold.train.events
    trending = np.bincount(events.items, 0.5 ** ((catalogue.last_time - events.times) / (14 * DAY)))
    assert ids(stranger) == ids(model.recommend([])) == catalogue.items.decode(np.argsort(-trending)[:10])
    assert set(ids(model.recommend(["p1"], user=USER))) - set(ids(model.recommend(["p1"]))) >= OWN


def test_an_answer_does_not_depend_on_the_other_users_in_its_batch(folder):
    model = rayrec.load(folder)
    requests = [{"items": items, "user": user} for items in ([], ["p1"]) for user in (USER, "customer-8-x", None)]
    assert list(map(ids, model.recommend_batch(requests))) == [ids(model.recommend(**one)) for one in requests]


def test_first_items_stand_beside_the_rules(regulars_bundle, regulars_fold):
    results = evaluate_stages(regulars_bundle.pipeline, regulars_fold.catalogue, regulars_fold.held_out, EvalConfig())
    first = results["test"]["first_items"]
    rules = {name: row["precision@20"] for name, row in first["baselines"].items()}
    assert first["queries"] > 600
    assert min(first["precision@20"], rules["own_items"]) > 5 * max(rules["popular"], rules["trending"])
    assert results["test"]["new_to_user"]["queries"] < results["test"]["new_items"]["queries"] / 2


def test_a_log_of_random_users_gains_nothing_and_its_bundle_holds_none(prepared, tmp_path):
    bundle = bundle_of(prepared(regulars(are_users_random=True)).fold("valid"))
    assert bundle.reranker.visits is None
    bundle.save(Location.of(tmp_path))
    assert not len(rayrec.load(tmp_path).bundle.catalogue.users)


@given(st.integers(0, 1500), st.booleans())
def test_no_query_sees_a_later_session_of_its_user(regulars_bundle, regulars_fold, session, is_first):
    train, reranker = regulars_fold.train, copy.copy(regulars_bundle.reranker)
    query = train.before(train.offsets[[session]] + 1)
    query = replace(query, stops=query.starts) if is_first else query
    is_later = train.events.times >= query.now[0]
    other = replace(
        train, events=replace(train.events, items=np.where(is_later, 0, train.events.items).astype(np.int32))
    )
    statistics = regulars_bundle.reranker.statistics
    reranker.statistics = statistics._replace(users=statistics.users._replace(visits=Visits.of(other, 250)))
    pipeline = regulars_bundle.pipeline
    assert np.array_equal(scores_of(pipeline, query), scores_of(replace(pipeline, reranker=reranker), query))


def test_the_user_features_are_their_plain_versions(regulars_bundle, regulars_fold):
    train, query, reranker = regulars_fold.train, regulars_fold.held_out.histories[1:2], regulars_bundle.reranker
    retrieval, head = regulars_bundle.pipeline.first_stage(query, 72, [Filter()])
    lists, table = reranker.describe(query, head, retrieval)
    own = [
        train.events[train.offsets[one] : train.offsets[one + 1]] for one in np.flatnonzero(train.users == query.users)
    ]
    ends, everything = np.array([one.times[-1] for one in own]), np.concatenate([one.items for one in own]).tolist()
    days, recent = (regulars_fold.catalogue.last_time - ends) / DAY, set(lists.recent[0].tolist()) - {-1}
    usual_gap, vectors = np.diff(ends).mean(), regulars_bundle.model.host_vectors()
    taste = vectors[everything].sum(0)
    assert set(everything) <= set(lists.items)
    for item, row in zip(lists.items, table.numpy(), strict=True):
        had = np.array([item in one.items for one in own])
        overlaps = np.array([np.isin(one.items, list(recent)).sum() / np.sqrt(3 * len(recent)) for one in own])
        expected = dict.fromkeys(USER_FEATURES, 0) | {
            "own_taste": vectors[item] @ taste / np.linalg.norm(taste),
            "user_visits": np.log1p(len(own)),
            "user_days_ago": np.log1p(days[-1]),
            "user_due": (query.now[0] - ends[-1]) / (query.now[0] - ends[-1] + usual_gap),
            "user_repeat_share": 1 - len(set(everything)) / len(everything),
            "user_session_share": len(recent & set(everything)) / len(recent),
            "user_visit_size": np.log(3),
        }
        if had.any():
            waited, gap = (
                query.now[0] - ends[had][-1],
                np.diff(ends[had]).mean() if had.sum() > 1 else usual_gap * len(own),
            )
            expected |= {
                "own_visits": np.log1p(had.sum()),
                "own_share": had.mean(),
                "own_fast": np.log1p((0.5 ** (days[had] / 14)).sum()),
                "own_slow": np.log1p((0.5 ** (days[had] / 90)).sum()),
                "own_days_ago": np.log1p(days[had][-1]),
                "own_due": waited / (waited + gap),
                "own_in_last": float(had[-1]),
                "own_recency": (everything[::-1].index(item) + 1) ** -0.5,
                "own_together": np.log1p(overlaps[had].sum()),
            }
        for name, value in expected.items():
            assert row[reranker.computed.index(name)] == pytest.approx(value, abs=0.03 if "taste" in name else 1e-4), (
                name
            )


@pytest.mark.slow
def test_a_mailing_has_one_row_for_each_user(head, folder, tmp_path):
    assert run(["recommend", str(folder), "--per-user", "-k", "3", "--output", f"{tmp_path}/out"]) == 0
    model, rows = rayrec.load(folder), {row["user"]: row for row in pq.read_table(tmp_path / "out").to_pylist()}
    assert len(rows) == len(model.bundle.catalogue.users)
    assert rows[USER]["items"] == ids(model.recommend(user=USER, k=3))


def test_a_trial_is_judged_with_the_users_earlier_sessions_that_its_reranker_will_read(regulars_bundle, regulars_fold):
    first_stage = replace(regulars_bundle.pipeline, reranker=None)
    judged = as_served(first_stage, regulars_fold, Settings())
    assert judged.pipeline.reranker.reads_users
    assert judged.alone.mean < 0.15 < 0.25 < judged.score.mean
