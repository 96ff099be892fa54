import itertools
import math
import tracemalloc

import numpy as np
import pytest

from rayrec.config.base import Config
from rayrec.config.evaluation import EvalConfig
from rayrec.data.context import Context
from rayrec.data.queries import Queries
from rayrec.data.sessions import UNKNOWN
from rayrec.evaluation.metrics import accuracy, diversity, margin
from rayrec.evaluation.ranks import rank_targets
from rayrec.evaluation.results import SampledCandidates, evaluate, evaluate_baselines
from rayrec.models.baselines.counting import Popular, Recent
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.testing.logs import fold_of, sessions_of, walks


def all_queries(clicks):
    sessions = sessions_of(clicks)
    return Queries.at(sessions, np.ones(sessions.offsets[-1], dtype=bool), Context())


def test_accuracy_matches_a_hand_worked_case():
    result = accuracy(np.array([1, 3, 20, 21, np.inf]))
    assert [result[f"recall@{k}"] for k in (1, 5, 10, 20)] == [0.2, 0.4, 0.4, 0.6]
    assert result["mrr@20"] == pytest.approx((1 + 1 / 3 + 1 / 20) / 5)
    assert result["mrr@5"] == pytest.approx((1 + 1 / 3) / 5)
    assert result["ndcg@20"] == pytest.approx((1 + 0.5 + 1 / math.log2(21)) / 5)


def test_repeating_queries_within_sessions_does_not_narrow_the_interval():
    values, sessions = np.array([0.0, 1, 1, 0]), np.arange(4)
    assert margin(values, sessions) == pytest.approx(1.96 * values.std(ddof=1) / 2)
    assert margin(values.repeat(50), sessions.repeat(50)) == pytest.approx(margin(values, sessions))


def test_diversity_is_the_mean_over_pairs():
    lists = [{1, 2, 3}, {1, 2, 4}, {5, 6, 1}, {7, 8, 9}]
    plain = np.mean([1 - len(a & b) / 3 for a, b in itertools.combinations(lists, 2)])
    assert diversity(np.bincount([item for one in lists for item in one]), 4, 3) == pytest.approx(plain)


def test_a_constant_scorer_does_no_better_than_chance():
    fold = fold_of(sessions_of(walks()), items=40)
    constant = Pipeline(Popular(Config(), fold.catalogue.shape), np.ones(40))
    assert evaluate(constant, fold.held_out, EvalConfig())["recall@20"] == 0


def test_the_report_of_a_hand_worked_log():
    catalogue = fold_of(sessions_of([[item] * (50 - item) for item in range(40)]), items=40, held_out=0).catalogue
    queries = all_queries([[30, 31, 30], [UNKNOWN, 2], [5, UNKNOWN]])
    recent = Pipeline(Recent(Config(), catalogue.shape), catalogue.popularity)
    # A rare new item is beyond the list, a repeat is second, the popular items answer, and an unknown target misses.
    assert rank_targets(recent, queries, Filter()).tolist() == [np.inf, 2, 3, np.inf]
    assert rank_targets(recent, queries, Filter(exclude_seen=True)).tolist() == [np.inf, np.inf, 3, np.inf]
    popular = evaluate_baselines(catalogue, queries, EvalConfig())["popular"]
    assert (popular["unknown_targets"], popular["coverage@20"], popular["div@20"]) == (0.25, 0.5, 0)
    assert popular["mcan@20"] == pytest.approx(1 - 1 / 80)
    assert popular["f1_mcan@20"] == pytest.approx(2 / (1 / 0.25 + 80 / 79))
    assert (popular["new_items"]["queries"], popular["by_length"]["2"]["queries"]) == (3, 1)
    assert "sampled" not in popular


def test_sampled_negatives_are_seeded_distinct_and_untouched():
    queries = all_queries([[1, 2, 3, 4]])
    *negatives, target = SampledCandidates(queries, 200, 99)[2].candidates
    assert target == 4
    assert len(set(negatives) - {1, 2, 3, 4}) == 99
    assert [*negatives, target] == list(SampledCandidates(queries, 200, 99)[2].candidates)


def test_memory_does_not_grow_with_the_number_of_queries():
    catalogue = fold_of(sessions_of([[0, 1]]), items=20_000, held_out=0).catalogue
    pipeline = Pipeline(Recent(Config(), catalogue.shape), catalogue.popularity)

    def peak(count):
        queries = all_queries(walks(count))
        tracemalloc.start()
        rank_targets(pipeline, queries, Filter())
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    assert peak(5000) < 1.1 * peak(500)
