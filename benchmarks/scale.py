"""Peak memory of the largest process while SR-IAN is trained, validated, refitted and tested on a million items."""

import threading

import numpy as np
import psutil
import pyarrow as pa

import rayrec
from benchmarks.common import report


def run(bench):
    items = 10**5 if bench.quick else 10**6
    clicks = np.concatenate([np.random.default_rng(0).permutation(items), np.arange(items // 50)])
    log = pa.table({"session": np.arange(len(clicks)) // 2, "item": clicks})
    settings = {"storage": bench.storage, "train.epochs": 1, "data.valid_share": 0.005, "data.test_share": 0.005}
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            for process in psutil.Process().children(recursive=True):
                try:
                    peak[0] = max(peak[0], process.memory_info().rss)
                except psutil.NoSuchProcess:
                    continue

    threading.Thread(target=watch, daemon=True).start()
    summary = rayrec.fit(log, "sr_ian", settings).summary
    done.set()
    report(items=summary["data"]["items"], test_queries=summary["test"]["queries"], peak_mb=peak[0] >> 20)
