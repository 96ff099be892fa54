"""`tune all` with one time budget, beside `train` on the test. `search_gain:SECONDS:LOG` is one case."""

import time

from benchmarks.common import percentages, report
from rayrec.artifacts.bundle import Bundle
from rayrec.artifacts.run import Run
from rayrec.cluster.session import ray_session
from rayrec.evaluation.metrics import gains, margin
from rayrec.evaluation.ranks import rank_targets
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location

LOGS = [
    "eshop_clothing_2008",
    "yoochoose_100k",
    "retailrocket_events",
    "taobao_events",
    "online_retail",
    "amazon_beauty",
]
SHOWN = ("recall@20", "mrr@20")


def run(bench, seconds=480, *logs):
    with ray_session():
        searches = {log: _search(bench, log, seconds) for log in logs or LOGS[: 1 if bench.quick else None]}
        for log, search in searches.items():
            queries = bench.shards(log).fold("test").held_out
            found = _reciprocal_ranks(search, queries)
            for model in dict.fromkeys(["sr_ian", _best_default(search)]):
                trained = bench.fit(log, model, {})
                default = _reciprocal_ranks(trained, queries)
                paired = {"gain": found.mean() - default.mean(), "margin": margin(found - default, queries.sessions)}
                shares = {name: figure / default.mean() for name, figure in paired.items()}
                report(log=log, beside=model, **percentages(trained.summary["test"], SHOWN), **shares)


def _search(bench, log, seconds):
    began = time.monotonic()
    search = bench.fit(log, "all", {"search.time_budget_s": seconds})
    took, summary = time.monotonic() - began, search.summary
    report(
        log=log, seconds=took, trials=summary["trials"], trial=summary["trial"], **percentages(summary["test"], SHOWN)
    )
    return search


def _best_default(search):
    """On validation, among the models whose defaults the search has tried."""
    records = Run(Location.of(search.path)).records()
    defaults = (one for one in records if one.origin == "default" and one.state == "completed")
    return max(defaults, key=lambda one: one.score).model


def _reciprocal_ranks(result, queries):
    bundle = Bundle.load(Location.of(result.path) / "best")
    return gains("mrr@20", rank_targets(bundle.pipeline, queries, Filter(bundle.exclude_seen)))
