"""Scoring a whole log to Parquet on Ray Data."""

import uuid

import numpy as np
import pyarrow as pa
import ray
import ray.data
import torch

from rayrec.artifacts.served_runs import unavailable_for
from rayrec.cluster.session import ray_session, require_shared
from rayrec.data.preparation.pipeline import configure_ray_data
from rayrec.data.rows import Rows
from rayrec.data.sessions import Histories
from rayrec.data.shards import Shards
from rayrec.recommender import Recommender
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location

SESSIONS_PER_TASK = 10_000


class Scorer:
    def __init__(
        self, bundle: Location, shards: Shards, k: int, exclude_seen: bool | None, unavailable: list[str]
    ) -> None:
        torch.set_num_threads(1)
        self.recommender, self.shards, self.k = Recommender(bundle), shards, k
        self.recommender.leave_out(unavailable)
        self.rule = Filter(self.recommender.bundle.exclude_seen if exclude_seen is None else exclude_seen)

    def __call__(self, rows: pa.Table) -> pa.Table:
        sessions = self.shards.in_terms_of(Rows.of([(0, rows)]), self.recommender.bundle.catalogue)
        starts, stops = sessions.offsets[:-1], sessions.offsets[1:]
        whole = Histories(sessions.events, starts, stops, sessions.users, sessions.events.times[stops - 1])
        histories = self.recommender.bundle.catalogue.context.visible(whole)
        items, scores = zip(*self.recommender.top_items(histories, self.rule, [self.k] * len(rows)), strict=True)
        answers = {"items": pa.array(items, pa.list_(pa.string())), "scores": pa.array(scores, pa.list_(pa.float32()))}
        return pa.table(
            {"session": rows["session"], "user": rows["user"], **answers, "fallback": histories.lengths == 0}
        )


def _read(files: dict[str, np.ndarray], shards: Shards) -> pa.Table:
    return shards.read_file(files["name"][0])


def score_log(bundle: Location, shards: Shards, output: Location, k: int, exclude_seen: bool | None) -> None:
    """One row for each session. On a disk, the folder appears only once it is whole."""
    aside = output if output.scheme else output.parent / f".{output.name}-{uuid.uuid4().hex[:8]}"
    with ray_session():
        for folder in (bundle.parent, output.parent):
            require_shared(folder)
        configure_ray_data()
        tasks = -(-shards.summary.sessions // SESSIONS_PER_TASK)
        scorers = ray.data.ActorPoolStrategy(size=max(min(tasks, int(ray.cluster_resources().get("CPU", 1))), 1))
        files = ray.data.from_items([{"name": name} for name in shards.summary.files["train"]])
        blocks = files.map_batches(_read, fn_args=(shards,), batch_size=1, num_cpus=0.5).repartition(
            target_num_rows_per_block=SESSIONS_PER_TASK
        )
        scored = blocks.map_batches(
            Scorer,
            fn_constructor_args=(bundle, shards, k, exclude_seen, unavailable_for(bundle)),
            batch_size=None,
            batch_format="pyarrow",
            compute=scorers,
            num_cpus=0.5,
        )
        scored.write_parquet(aside.path, filesystem=aside.filesystem, ray_remote_args={"num_cpus": 0})
    if aside != output:
        output.filesystem.move(aside.path, output.path)
