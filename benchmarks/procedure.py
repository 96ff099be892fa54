"""What `rayrec train` does after preparation, in this process, for studies that change a fold or a query."""

from dataclasses import replace

from rayrec.artifacts.bundle import Bundle
from rayrec.config.settings import Settings
from rayrec.evaluation.metrics import gains, margin
from rayrec.evaluation.ranks import rank_targets
from rayrec.evaluation.reranker_gain import try_reranker
from rayrec.retrieval.filters import Filter
from rayrec.training.fitting import Fitting
from rayrec.tune.space import Space


def fitted(fold, name, pins, exclude_seen=False):
    recipe = Space.load(name, Settings(), pins).default
    *_, model = Fitting(recipe, fold.catalogue, fold.train)
    return Bundle(recipe, fold.catalogue, model, exclude_seen=exclude_seen)


def verdict_on(bundle, valid, metric="mrr@20"):
    fold = replace(valid, held_out=valid.held_out.at_most(Settings().eval.max_valid_queries))
    return try_reranker(bundle.pipeline, fold, Filter(bundle.exclude_seen), metric, seed=0)


def with_reranker(bundle, reranker, fold):
    if reranker:
        reranker.observe(fold.train, bundle.model)
    return replace(bundle, reranker=reranker)


def refitted(valid, test, name, pins, exclude_seen=False, metric="mrr@20"):
    """The bundle that the test is read with, and the verdict on validation."""
    verdict = verdict_on(fitted(valid, name, pins, exclude_seen), valid, metric)
    return with_reranker(fitted(test, name, pins, exclude_seen), verdict.reranker, test), verdict


def ranks_of(bundle, queries):
    return rank_targets(bundle.pipeline, queries, Filter(bundle.exclude_seen))


def percent(values, groups):
    return f"{100 * values.mean():.2f}±{100 * margin(values, groups):.2f}"


def figures(ranks, queries, metrics, among=slice(None)):
    return {metric: percent(gains(metric, ranks)[among], queries.sessions[among]) for metric in metrics}


def paired(ranks, others, queries, metrics):
    return {metric: percent(gains(metric, ranks) - gains(metric, others), queries.sessions) for metric in metrics}
