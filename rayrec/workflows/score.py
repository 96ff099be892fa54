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
from rayrec.request import Ranking, Request
from rayrec.storage import Location

SESSIONS_PER_TASK = 10_000


class Scorer:
    """`request` has the length, rules and fields of every list."""

    def __init__(self, bundle: Location, shards: Shards, request: Request, unavailable: list[str]) -> None:
        torch.set_num_threads(1)
        self.recommender, self.shards, self.request = Recommender(bundle), shards, request
        self.recommender.leave_out(unavailable)

    def __call__(self, rows: pa.Table) -> pa.Table:
        sessions = self.shards.in_terms_of(Rows.of([(0, rows)]), self.recommender.bundle.catalogue)
        starts, stops = sessions.offsets[:-1], sessions.offsets[1:]
        whole = Histories(sessions.events, starts, stops, sessions.users, sessions.events.times[stops - 1])
        histories = self.recommender.bundle.catalogue.context.visible(whole)
        rankings = self.recommender.answering.rank_histories(histories, [self.request] * len(rows))
        return pa.table({"session": rows["session"], "user": rows["user"], **self._columns(rankings)})

    def _columns(self, rankings: list[Ranking]) -> dict[str, pa.Array]:
        columns = {
            "items": pa.array([one.ids for one in rankings], pa.list_(pa.string())),
            "scores": pa.array([one.scores for one in rankings], pa.list_(pa.float32())),
            "fallback": pa.array([one.answer.fallback for one in rankings]),
        }
        details = {"because": pa.list_(pa.string())} if self.request.explain else {}
        if self.request.fields:
            attributes = self.recommender.bundle.catalogue.attributes
            details["fields"] = pa.struct({name: attributes.type_of(name) for name in self.request.fields})
        for name, kind in details.items():
            values = [[getattr(item, name) for item in one.answer.items] for one in rankings]
            columns[name] = pa.array(values, pa.list_(kind))
        return columns


def _read(files: dict[str, np.ndarray], shards: Shards) -> pa.Table:
    return shards.read_file(files["name"][0])


def score_log(bundle: Location, shards: Shards, output: Location, request: Request) -> None:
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
            fn_constructor_args=(bundle, shards, request, unavailable_for(bundle)),
            batch_size=None,
            batch_format="pyarrow",
            compute=scorers,
            num_cpus=0.5,
        )
        scored.write_parquet(aside.path, filesystem=aside.filesystem, ray_remote_args={"num_cpus": 0})
    if aside != output:
        output.filesystem.move(aside.path, output.path)
