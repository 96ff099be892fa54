"""Wall time from a generated CSV to shards, beside a bare Ray Data pipeline that neither cleans nor splits."""

import shutil
import time

import duckdb
import numpy as np
import pyarrow as pa
import ray.data

from benchmarks.common import PeakMemory, report
from rayrec.cluster.session import ray_session
from rayrec.config.data import DataConfig
from rayrec.data.preparation.cache import Preparation
from rayrec.data.preparation.pipeline import configure_ray_data
from rayrec.storage import Location


def run(bench, *millions):
    with ray_session():
        configure_ray_data()
        for size in map(int, millions or ([1] if bench.quick else [10, 100])):
            folder = bench.storage / f"generated-{size}"
            folder.mkdir(parents=True)
            try:
                _measure(folder, size * 10**6)
            finally:
                shutil.rmtree(folder)


def _measure(folder, events):
    file = folder / "log.csv"
    # Sessions of five clicks, interleaved a thousand at a time, on a skewed catalogue.
    duckdb.sql(
        f"""COPY (SELECT i // 5000 * 1000 + i % 1000 AS session_id, (hash(i) % 1000) * (hash(i + 1) % 200) AS item_id,
        1700000000 + i // 10 AS timestamp FROM range({events}) AS t(i)) TO '{file}'"""
    )
    if events <= 10**7:
        _bare(file, folder / "warm-up")
    bare = _seconds(lambda: _bare(file, folder / "bare")) if events <= 10**7 else None
    with PeakMemory() as ours:
        Preparation.check(DataConfig(path=str(file)), Location.of(folder)).shards()
    report(
        events=events,
        csv_mb=file.stat().st_size >> 20,
        bare_s=bare,
        ratio=bare and ours.seconds / bare,
        **ours.figures(),
    )


def _bare(file, output):
    def to_sessions(rows):
        rows = rows.sort_by([("session_id", "ascending"), ("timestamp", "ascending")]).combine_chunks()
        firsts = np.flatnonzero(np.diff(rows["session_id"].to_numpy(), prepend=-1))
        items = pa.ListArray.from_arrays(np.append(firsts, len(rows)).astype(np.int32), rows["item_id"].chunk(0))
        return pa.table({"session": rows["session_id"].take(firsts), "items": items})

    log = ray.data.read_csv(str(file)).repartition(4, keys=["session_id"])
    log.map_batches(to_sessions, batch_size=None, batch_format="pyarrow").write_parquet(str(output))


def _seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
