"""`tune all` with one time budget, beside `train sr_ian`, on the test. `search_gain:LOG:SECONDS` is one case."""

import time

import rayrec
from benchmarks.common import report
from rayrec.cluster.session import ray_session

LOGS = ["eshop_clothing_2008", "yoochoose_100k", "retailrocket_events", "online_retail", "amazon_beauty", "yelp"]


def run(bench, log=None, seconds=600):
    with ray_session():
        for name in [log] if log else LOGS[: 1 if bench.quick else None]:
            values, began = bench.values(name) | {"search.time_budget_s": seconds}, time.monotonic()
            found = rayrec.search(values.pop("data.path"), "all", values).summary
            took, default = time.monotonic() - began, bench.fit(name, "sr_ian", {}).summary
            ours, theirs = found["test"]["mrr@20"], default["test"]["mrr@20"]
            report(
                log=name, seconds=took, trials=found["trials"], winner=found["trial"], searched=ours, sr_ian=theirs,
                margin=found["test"]["margin"]["mrr@20"], gain=ours / theirs - 1,
            )  # fmt: skip
