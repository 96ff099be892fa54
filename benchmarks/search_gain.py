"""`tune all` with one time budget, beside `train sr_ian`, on the test. `search_gain:SECONDS:LOG` is one case."""

import time

import rayrec
from benchmarks.common import report
from rayrec.cluster.session import ray_session

LOGS = [
    "eshop_clothing_2008",
    "yoochoose_100k",
    "retailrocket_events",
    "taobao_events",
    "online_retail",
    "amazon_beauty",
]
SHOWN = ("recall@20", "mrr@20")


def run(bench, seconds=240, *logs):
    with ray_session():
        for log in logs or LOGS[: 1 if bench.quick else None]:
            values, began = bench.values(log) | {"search.time_budget_s": seconds}, time.monotonic()
            found = rayrec.search(values.pop("data.path"), "all", values).summary
            report(log=log, seconds=time.monotonic() - began, trials=found["trials"], **_figures(found))
            report(log=log, finalists=found["choice"]["finalists"])
            default = bench.fit(log, "sr_ian", {}).summary
            report(log=log, gain=found["test"]["mrr@20"] / default["test"]["mrr@20"] - 1, **_figures(default))


def _figures(summary):
    test = summary["test"]
    figures = {metric: f"{100 * test[metric]:.2f}±{100 * test['margin'][metric]:.2f}" for metric in SHOWN}
    return {"trial": summary["trial"]} | figures
