"""The Ray Data pipeline: read, group into sessions, filter, split, write.

The driver sees counts, the vocabulary and 24 bytes per session. A task sees one block.
"""

import logging
import os
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import ray
import ray.data

from rayrec.data.preparation import blocks, splits
from rayrec.data.reading.log import Log
from rayrec.data.rows import SCHEMA, events_of, lengths_of
from rayrec.data.sessions import SECOND
from rayrec.data.shards import PARTS
from rayrec.errors import InputError
from rayrec.storage import Location

T = TypeVar("T")
ERROR = "error: "


class Pipeline:
    """Session blocks in Ray's object store, with an account of every event that was dropped on the way."""

    def __init__(self, log: Log, prices: pa.Table | None, events_per_shard: int, first_file: int = 0) -> None:
        self.log, self.config = log, log.config
        rows = _read(log, first_file)
        self.dropped: Counter[str] = sum(_survey(rows, _reasons), Counter())
        if errors := [reason for reason in self.dropped if reason.startswith(ERROR)]:
            raise InputError(errors[0].removeprefix(ERROR))
        self.events = rows.count() - self.dropped.total()
        self._require_events()
        shards = -(-rows.count() // events_per_shard)
        self.sessions = rows.repartition(shards, keys=["key"]) if shards > 1 else rows.repartition(1)
        idle = round(self.config.idle_minutes * 60 * SECOND) if log.cuts_when_idle else None
        self.apply(
            partial(blocks.sessionize, idle=idle, collapse_repeats=self.config.collapse_repeats, prices=prices),
            "repeat",
        )

    def apply(self, step: Callable[[pa.Table], pa.Table], reason: str = "") -> int:
        """Run a step on every block, and book the events that it drops under `reason`."""

        def on_block(block: pa.Table) -> pa.Table:
            return step(block) if len(block) else blocks.BLOCK_SCHEMA.empty_table()

        on_block.__name__ = getattr(step, "func", step).__name__.lstrip("_")  # the stage's name in the dashboard
        self.sessions = self.sessions.map_batches(on_block, batch_size=None, batch_format="pyarrow").materialize()
        lost = self.events - sum(_survey(self.sessions, lambda block: int(lengths_of(block).sum())))
        self.dropped += Counter({reason: lost})
        self.events -= lost
        self._require_events()
        return lost

    def clean(self) -> None:
        config = self.config
        too_short = partial(_drop_short, minimum=config.min_session_length)
        self.apply(too_short, "short_session")
        while config.min_item_count > 1 and config.filter_on != "train" and self._drop_rare_items():
            self.apply(too_short, "short_session")
            if config.filter_on != "core":
                break

    def split(self) -> None:
        config = self.config
        if config.split == "leave_one_out":
            self.apply(splits.leave_one_out)
        elif config.split != "none":
            self.apply(splits.split_by_time(_survey(self.sessions, splits.timeline), config), "before_train_share")
        if config.min_item_count > 1 and config.filter_on == "train":
            self._drop_rare_items()

    def absorb_test(self, test: "Pipeline") -> None:
        test.apply(partial(blocks.with_part, part=splits.TEST))
        self.sessions = self.sessions.union(test.sessions).materialize()
        self.events, self.dropped = self.events + test.events, self.dropped + test.dropped

    def drop_unknown_test_items(self) -> None:
        known = self._item_counts(up_to=splits.VALID)["item"]
        self.apply(partial(_keep_items, items=known, part=splits.TEST), "unknown_test_item")
        self.apply(partial(_drop_short, minimum=2), "short_session")

    def write(self, folder: Location) -> dict[str, Any]:
        """Write the shards into a subfolder that no other attempt uses, and describe them."""
        timed, continued = "time" in self.log.columns, self.config.split == "leave_one_out"
        written = _survey(self.sessions, partial(_write, folder=folder, attempt=uuid.uuid4().hex[:12], timed=timed))
        by_part = {part: [file for files, _ in written for file in files if file["part"] == part] for part in PARTS}
        opened = {part: 0 if continued and part != "train" else sum(f["rows"] for f in by_part[part]) for part in PARTS}
        return {
            "has_times": timed,
            "events": self.events,
            "sessions": sum(opened.values()),
            "items": len(self._item_counts(up_to=splits.TEST)),
            "queries": {part: sum(file["events"] for file in by_part[part]) - opened[part] for part in PARTS},
            "dropped": dict(self.dropped),
            "fingerprint": f"{sum(checksum for _, checksum in written) % 2**64:016x}",
            "split_fingerprint": f"{sum(_survey(self.sessions, blocks.split_checksum)) % 2**64:016x}",
            "files": {part: [file["name"] for file in by_part[part]] for part in PARTS},
        }

    def _drop_rare_items(self) -> int:
        """Before the split, every session still counts as training data."""
        counts = self._item_counts(up_to=splits.TRAIN)
        common = counts.filter(pc.greater_equal(counts["count"], self.config.min_item_count))["item"]
        return self.apply(partial(_keep_items, items=common, part=splits.TRAIN), "rare_item")

    def _item_counts(self, up_to: int) -> pa.Table:
        def count(block: pa.Table) -> pa.Table:
            items = events_of(block.filter(pc.less_equal(block["part"], up_to)), "item")
            return pa.Table.from_struct_array(pc.value_counts(items))

        totals = pa.concat_tables(_survey(self.sessions, count)).group_by("values").aggregate([("counts", "sum")])
        return totals.rename_columns({"values": "item", "counts_sum": "count"})

    def _require_events(self) -> None:
        if not self.events:
            reasons = ", ".join(f"{count:,} for {reason}" for reason, count in self.dropped.items())
            raise InputError(
                f"No event is left after filtering: dropped {reasons}. "
                "Check data.events, data.where, data.sessions, data.min_item_count and data.min_session_length."
            )


def configure_ray_data() -> None:
    """Quiet, and with shuffle tasks small enough that none holds much of the log."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.shuffle_input_batch_bytes = context.target_max_block_size
    logging.getLogger("ray.data").setLevel(logging.ERROR)


def _read(log: Log, first_file: int) -> ray.data.Dataset:
    def read_events(files: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        try:
            for index in files["id"].tolist():
                yield from log.events(index, first_file)
        except InputError as error:  # passed on as data, since Ray would bury it in tracebacks
            yield pa.table({"dropped": [f"{ERROR}{error}"]})

    # A path on this machine's disk may mean nothing on the other nodes, and a head often offers no CPUs.
    here = {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}, "num_cpus": 0}
    local = here | {"compute": ray.data.TaskPoolStrategy(size=min(os.cpu_count() or 1, len(log.sources)))}
    placement: dict[str, Any] = {} if log.sources[0].table.file.scheme else local
    files = ray.data.from_arrow(
        [pa.table({"id": part}) for part in np.array_split(np.arange(len(log.sources)), min(len(log.sources), 64))]
    )
    return files.map_batches(read_events, batch_size=None, **placement).materialize()


def _survey(dataset: ray.data.Dataset, look: Callable[[pa.Table], T]) -> list[T]:
    """Something small about each block, from plain tasks, which start far sooner than a Ray Data execution."""
    shared = ray.put(look)
    found = ray.get([_look_at.remote(shared, block) for block in dataset.to_arrow_refs()])
    return [result for result in found if result is not None]


@ray.remote
def _look_at(look: Callable[[pa.Table], T], block: pa.Table) -> T | None:
    return look(block) if len(block) else None


def _reasons(rows: pa.Table) -> Counter[str]:
    return Counter({one["values"]: one["counts"] for one in pc.value_counts(rows["dropped"].drop_null()).to_pylist()})


def _drop_short(sessions: pa.Table, minimum: int) -> pa.Table:
    return sessions.filter(lengths_of(sessions) >= minimum)


def _keep_items(sessions: pa.Table, items: pa.ChunkedArray, part: int) -> pa.Table:
    other_part = np.repeat(sessions["part"].to_numpy() != part, lengths_of(sessions))
    return blocks.keep_events(
        sessions, other_part | pc.is_in(events_of(sessions, "item"), items.combine_chunks()).to_numpy()
    )


def _write(sessions: pa.Table, folder: Location, attempt: str, timed: bool) -> tuple[list[dict[str, Any]], int]:
    files = []
    for index, part in enumerate(PARTS):
        if len(rows := sessions.filter(pc.equal(sessions["part"], index))):
            name, content = f"{attempt}/{part}-{uuid.uuid4().hex[:12]}.parquet", pa.BufferOutputStream()
            pq.write_table(rows.select(SCHEMA.names), content, write_statistics=False)
            (folder / name).write(content.getvalue())
            files.append({"part": part, "name": name, "rows": len(rows), "events": int(lengths_of(rows).sum())})
    return files, blocks.checksum(sessions, timed)


def write_shards(
    log: Log, test: Log | None, prices: pa.Table | None, folder: Location, events_per_shard: int
) -> dict[str, Any]:
    config = log.config
    configure_ray_data()
    pipeline = Pipeline(log, prices, events_per_shard)
    if test is None:
        pipeline.clean()
    pipeline.split()
    if test is not None:
        pipeline.absorb_test(Pipeline(test, prices, events_per_shard, first_file=len(log.sources)))
    elif config.known_items_only:
        pipeline.drop_unknown_test_items()
    return pipeline.write(folder)
