"""The wall time of `rayrec train` on an idle machine, and beside one busy process."""

import subprocess
import sys
import time

from benchmarks.common import report


def run(bench):
    words = [f"{key}={value}" for key, value in bench.values("yoochoose_100k").items()]
    bench.shards("yoochoose_100k")

    def train(*more):
        began = time.perf_counter()
        command = [sys.executable, "-m", "rayrec", "train", "sr_ian", f"name=busy-{time.time_ns()}", *words, *more]
        subprocess.run([*command, "train.mixed_precision=false"], check=True, capture_output=True)
        return time.perf_counter() - began

    train("train.epochs=1")  # Numba compiles on first use, which would count as idle time and flatter the ratio
    idle = train()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            busy = train()
        finally:
            neighbour.kill()
    report(idle_s=idle, busy_s=busy, ratio=busy / idle)
