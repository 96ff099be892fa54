"""Peak memory of the largest process while SR-IAN is trained, validated, refitted and tested on a million items."""

import numpy as np
import pyarrow as pa

import rayrec
from benchmarks.common import PeakMemory, report


def run(bench):
    items = 10**5 if bench.quick else 10**6
    clicks = np.concatenate([np.random.default_rng(0).permutation(items), np.arange(items // 50)])
    log = pa.table({"session": np.arange(len(clicks)) // 2, "item": clicks})
    settings = {"storage": bench.storage, "train.epochs": 1, "data.valid_share": 0.005, "data.test_share": 0.005}
    with PeakMemory() as watched:
        summary = rayrec.fit(log, "sr_ian", settings).summary
    report(items=summary["data"]["items"], test_queries=summary["test"]["queries"], **watched.figures())
