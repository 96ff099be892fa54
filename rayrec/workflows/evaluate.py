"""A run's or bundle's metrics on another log."""

from collections.abc import Mapping
from typing import Any

from rayrec.artifacts.bundle import Bundle, find_bundle
from rayrec.errors import InputError
from rayrec.evaluation.results import evaluate_stages
from rayrec.workflows.inherited import settings_for, whole_log


def evaluate_on_log(target: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that summary.json has for the test. `values` are settings, of which `data.path` names the log."""
    folder = find_bundle(target)
    if not values.get("data.path"):
        raise InputError("Name the log with data.path=FILE.")
    settings = settings_for(values, target)  # first, as they import any plug-ins
    bundle, config = Bundle.load(folder, exact=settings.retrieval.method == "exact"), settings.eval
    if "eval.exclude_seen" not in values:
        config = config.model_copy(update={"exclude_seen": bundle.exclude_seen})
    queries = whole_log(settings).shards().queries(bundle.catalogue, config.reveal_target_time)
    if not len(queries):
        raise InputError("No session of this log has two events, so there is nothing to predict.")
    return evaluate_stages(bundle.pipeline, bundle.catalogue, queries, config) | {
        "model": bundle.recipe.name,
        "rerank": {"kept": bool(bundle.reranker and bundle.reranker.reorders)},
        "in_training_period": float((queries.histories.now <= bundle.catalogue.last_time).mean()),
    }
