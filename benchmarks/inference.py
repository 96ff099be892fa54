"""Ranking from Python on one thread, and the start-up of commands."""

import subprocess
import sys
import time

import torch

import rayrec
from benchmarks.bundles import diginetica_bundles
from benchmarks.common import cpu_seconds, report

BATCH = 64


def run(bench):
    torch.set_num_threads(1)
    bundles, prefixes = diginetica_bundles(bench)
    for name, path in bundles.items():
        model = rayrec.load(path)
        asked = prefixes[: 128 if model.manifest.shape.items > 10**5 else 1280]
        report(
            model=name,
            lone_ms=_ms_per_request(model, asked[: len(asked) // 4], 1),
            batched_ms=_ms_per_request(model, asked, BATCH),
        )
    for words in (
        ["--help"],
        ["tune", "srian"],
        ["tune", "sr_ian", "data.columns.item=none"],
        ["recommend", bundles["sr_ian+reranker"], "1"],
    ):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "rayrec", *words], capture_output=True)
        report(command=" ".join(map(str, words[:3])), seconds=time.perf_counter() - began)


def _ms_per_request(model, prefixes, batch):
    def ask():
        for start in range(0, len(prefixes), batch):
            model.recommend_batch(prefixes[start : start + batch], k=20)

    return min(cpu_seconds(ask) for _ in range(4)) / len(prefixes) * 1000
