"""Scoring a whole log, or all users, to Parquet on Ray Data."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray
import ray.data
import torch

from rayrec.artifacts.item_changes import Row, apply_changes
from rayrec.artifacts.served_runs import item_changes_for, unavailable_for
from rayrec.cluster.session import ray_session, require_shared
from rayrec.config.plugins import RegisteredModels
from rayrec.data.preparation.pipeline import configure_ray_data
from rayrec.data.rows import Rows
from rayrec.data.sessions import Histories
from rayrec.data.shards import Shards
from rayrec.recommender import Recommender
from rayrec.request import Ranking, Request
from rayrec.storage import Location

ROWS_PER_TASK = 10_000


class Scorer:
    """`request` has the length, rules and fields of every list. With no shards, the rows are users."""

    def __init__(
        self,
        bundle: Location,
        shards: Shards | None,
        request: Request,
        unavailable: list[str],
        changes: list[Row],
        _: RegisteredModels,
    ) -> None:
        torch.set_num_threads(1)
        self.recommender, self.shards, self.request = Recommender(bundle), shards, request
        self.recommender.leave_out(unavailable)
        apply_changes(self.recommender, changes)

    def __call__(self, rows: pa.Table) -> pa.Table:
        if self.shards is None:
            return self._of_users(rows["user"])
        sessions = self.shards.in_terms_of(Rows.of([(0, rows)]), self.recommender.bundle.catalogue)
        starts, stops = sessions.offsets[:-1], sessions.offsets[1:]
        answering, requests = self.recommender.answering, [self.request] * len(rows)
        now = sessions.events.times[stops - 1]
        whole = Histories(sessions.events, starts, stops, sessions.users, now, answering.asked_by(requests))
        rankings = answering.rank_histories(answering.bundle.catalogue.context.visible(whole), requests)
        return pa.table({"session": rows["session"], "user": rows["user"], **self._columns(rankings)})

    def _of_users(self, users: pa.ChunkedArray) -> pa.Table:
        requests = [self.request.model_copy(update={"user": user}) for user in users.to_pylist()]
        return pa.table({"user": users.cast(pa.string()), **self._columns(self.recommender.rank(requests))})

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
    """One row for each session."""
    with ray_session():
        configure_ray_data()
        files = ray.data.from_items([{"name": name} for name in shards.summary.files["train"]])
        rows = files.map_batches(_read, fn_args=(shards,), batch_size=1, num_cpus=0.5)
        _score(rows, shards.summary.sessions, bundle, shards, output, request)


def score_users(bundle: Location, users: pa.Array, output: Location, request: Request) -> None:
    """One row for each user, with the list for their next visit."""
    with ray_session():
        configure_ray_data()
        _score(ray.data.from_arrow(pa.table({"user": users})), len(users), bundle, None, output, request)


def users_in(shards: Shards) -> pa.Array:
    return pc.unique(pa.chunked_array([pc.unique(rows["user"]) for _, rows in shards.tables()])).drop_null()


def _score(
    rows: ray.data.Dataset, count: int, bundle: Location, shards: Shards | None, output: Location, request: Request
) -> None:
    """On a disk, the folder appears only once it is whole."""
    aside = output if output.scheme else output.parent / f".{output.name}-{uuid.uuid4().hex[:8]}"
    for folder in (bundle.parent, output.parent):
        require_shared(folder)
    tasks = -(-count // ROWS_PER_TASK)
    scored = rows.repartition(target_num_rows_per_block=ROWS_PER_TASK).map_batches(
        Scorer,
        fn_constructor_args=(
            bundle,
            shards,
            request,
            unavailable_for(bundle),
            item_changes_for(bundle),
            RegisteredModels(),
        ),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=max(min(tasks, int(ray.cluster_resources().get("CPU", 1))), 1)),
        num_cpus=0.5,
    )
    scored.write_parquet(aside.path, filesystem=aside.filesystem, ray_remote_args={"num_cpus": 0})
    if aside != output:
        output.filesystem.move(aside.path, output.path)
