"""Running queries through a pipeline, and summing up how it did."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rayrec.config.base import Config
from rayrec.config.evaluation import EvalConfig
from rayrec.data.catalogue import Catalogue
from rayrec.data.queries import Queries
from rayrec.data.sessions import UNKNOWN
from rayrec.evaluation.baskets import evaluate_baskets
from rayrec.evaluation.examples import example_lists
from rayrec.evaluation.first_items import evaluate_first_items
from rayrec.evaluation.metrics import accuracy, diversity, harmonic_mean, scorecard
from rayrec.evaluation.ranks import LIST_LENGTH, rank_targets, ranked_lists
from rayrec.kernel import kernel
from rayrec.models.baselines.counting import Popular, Recent
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter

LENGTH_BANDS = {"1": (0, 1), "2": (2, 2), "3-5": (3, 5), "6-10": (6, 10), "11-20": (11, 20), "21+": (21, np.inf)}


def evaluate_stages(pipeline: Pipeline, catalogue: Catalogue, queries: Queries, config: EvalConfig) -> dict[str, Any]:
    """A pipeline with and without its reranker, and the baselines."""
    test = alone = evaluate(pipeline, queries, config)
    if pipeline.reranker and pipeline.reranker.reorders:
        alone = evaluate(replace(pipeline, reranker=None), queries, config)
    if queries.next_visits:
        test = test | {"first_items": evaluate_first_items(pipeline, queries.next_visits, Filter(config.exclude_seen))}
    return {
        "test": test | {"examples": example_lists(pipeline, catalogue, queries, Filter(config.exclude_seen))},
        "test_network": alone,
        "baselines": evaluate_baselines(catalogue, queries, config),
    }


def evaluate_baselines(catalogue: Catalogue, queries: Queries, config: EvalConfig) -> dict[str, dict[str, Any]]:
    """`popular` and `recent`, which every result stands beside."""
    popular, recent = Popular(Config(), catalogue.shape), Recent(Config(), catalogue.shape)
    popular.clicks = torch.tensor(catalogue.popularity, dtype=torch.float32)
    popular.types = recent.types = catalogue.context.types
    models = {"popular": popular, "recent": recent}
    return {name: evaluate(Pipeline(model, catalogue.popularity), queries, config) for name, model in models.items()}


def evaluate(pipeline: Pipeline, queries: Queries, config: EvalConfig) -> dict[str, Any]:
    """Every figure that a report shows for one pipeline."""
    ranks, repeats = np.empty(len(queries)), 0
    appearances = np.zeros(len(pipeline.popularity), dtype=np.int64)
    for rows, own_ranks, lists in ranked_lists(pipeline, queries, Filter(config.exclude_seen)):
        ranks[rows], histories = own_ranks, queries.histories[rows]
        np.add.at(appearances, lists[lists >= 0], 1)
        repeats += _count_repeats(lists, histories.events.items, histories.starts, histories.stops)

    result = scorecard(ranks, queries.sessions)
    variety = {"div": diversity(appearances, len(ranks), LIST_LENGTH), "mcan": 1 - repeats / (LIST_LENGTH * len(ranks))}
    for name, value in variety.items():
        result[f"{name}@{LIST_LENGTH}"] = value
        result[f"f1_{name}@{LIST_LENGTH}"] = harmonic_mean(value, result[f"recall@{LIST_LENGTH}"])
    lengths = queries.histories.lengths
    result |= {
        f"coverage@{LIST_LENGTH}": float(np.mean(appearances > 0)),
        "unknown_targets": float(np.mean(queries.targets == UNKNOWN)),
        "cold_items": accuracy(ranks[(queries.targets == UNKNOWN) | (pipeline.popularity[queries.targets] == 0)]),
        **_discoveries(ranks, queries),
        "by_length": {
            name: accuracy(ranks[(low <= lengths) & (lengths <= high)]) for name, (low, high) in LENGTH_BANDS.items()
        },
    }
    if queries.target_types is not None:
        result["by_event"] = _by_event(pipeline, queries, Filter(config.exclude_seen), ranks)
    if queries.in_basket is not None:
        result["baskets"] = evaluate_baskets(pipeline, queries, config.exclude_seen)
    if config.sampled_negatives:
        among = SampledCandidates(queries, len(pipeline.popularity), config.sampled_negatives)
        result["sampled"] = accuracy(rank_targets(pipeline, queries, among)) | {"negatives": config.sampled_negatives}
    return result


def _discoveries(ranks: np.ndarray, queries: Queries) -> dict[str, Any]:
    """On the targets that are not repeats."""
    subsets = {"new_items": queries.is_new, "new_to_user": queries.is_new_to_user}
    return {name: accuracy(ranks[rows]) for name, rows in subsets.items() if rows is not None}


def _by_event(pipeline: Pipeline, queries: Queries, rule: Filter, ranks: np.ndarray) -> dict[str, Any]:
    """Each type's figures when it is asked for by name."""
    assert queries.target_types is not None
    if len(queries.types.targets) > 1:
        ranks = rank_targets(pipeline, queries.naming_their_type(), rule)
    by_type = {queries.types.names[place]: np.equal(queries.target_types, place) for place in queries.types.targets}
    return {
        name: scorecard(ranks[rows], queries.sessions[rows]) | _discoveries(ranks[rows], queries[rows])
        for name, rows in by_type.items()
        if rows.any()
    }


class SampledCandidates(Sequence[Filter]):
    """For each query, its target and `count` items that are not in its history, drawn evenly with a fixed seed."""

    def __init__(self, queries: Queries, catalogue_size: int, count: int) -> None:
        self.queries, self.catalogue_size, self.negatives = queries, catalogue_size, count

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, row: Any) -> Any:
        histories, target = self.queries.histories, self.queries.targets[row]
        touched = np.append(histories.events.items[histories.starts[row] : histories.stops[row]], target)
        size = min(self.negatives + len(touched), self.catalogue_size)
        drawn = np.random.default_rng(row).choice(self.catalogue_size, size, replace=False)
        return Filter(candidates=np.append(drawn[~np.isin(drawn, touched)][: self.negatives], max(target, 0)))


@kernel
def _count_repeats(lists: np.ndarray, items: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> int:
    count = 0
    for row in range(len(lists)):
        for item in lists[row]:
            count += item in items[starts[row] : stops[row]]
    return count
