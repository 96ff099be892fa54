"""A log's blocks on Ray Data.

A task sees one block. The driver sees counts and each item's id once, however many events and sessions there are.
"""

import itertools
import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import ray
import ray.data

from rayrec.data.preparation.blocks import BLOCK_SCHEMA, Step
from rayrec.data.preparation.inspection import ERROR
from rayrec.data.reading.log import Log
from rayrec.errors import InputError


@dataclass(frozen=True)
class RayBlocks:
    dataset: ray.data.Dataset

    @classmethod
    def read(cls, log: Log, files_before: int) -> Self:
        def read_events(files: dict[str, np.ndarray]) -> Iterator[pa.Table]:
            try:
                for index in files["id"].tolist():
                    yield from log.events(index, files_before)
            except InputError as error:  # passed on as data, since Ray would bury it in tracebacks
                yield pa.table({"dropped": [f"{ERROR}{error}"]})

        configure_ray_data()
        # A path on this machine's disk may mean nothing on the other nodes, and a head often offers no CPUs.
        here = {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}, "num_cpus": 0}
        local = here | {"compute": ray.data.TaskPoolStrategy(size=min(os.cpu_count() or 1, len(log.sources)))}
        placement: dict[str, Any] = {} if log.files[0].file.scheme else local
        shares = np.array_split(np.arange(len(log.sources)), min(len(log.sources), 64))
        files = ray.data.from_arrow([pa.table({"id": share}) for share in shares])
        return cls(files.map_batches(read_events, batch_size=None, **placement).materialize())

    def survey[T](self, look: Callable[[pa.Table], T]) -> Iterator[T]:
        """On plain tasks, which start far sooner than a Ray Data execution. Few answers wait at a time."""
        shared, window = ray.put(look), 2 * int(ray.cluster_resources().get("CPU", 0)) + 8
        tasks = (_look_at.remote(shared, block) for block in self._blocks)
        running = deque(itertools.islice(tasks, window))
        try:
            while running:
                found = ray.get(running.popleft())
                running.extend(itertools.islice(tasks, 1))
                if found is not None:
                    yield found
        except ray.exceptions.RayTaskError as error:
            if running:  # so that none writes a file after the caller has cleared up
                ray.wait(list(running), num_returns=len(running), fetch_local=False)
            raise (error.cause if isinstance(error.cause, OSError | InputError) else error) from None

    def map(self, step: Step) -> Self:
        def on_block(block: pa.Table) -> pa.Table:
            return step(block) if len(block) else BLOCK_SCHEMA.empty_table()

        on_block.__name__ = getattr(step, "func", step).__name__  # the stage's name in the dashboard
        return type(self)(self.dataset.map_batches(on_block, batch_size=None, batch_format="pyarrow").materialize())

    def grouped(self, key: str, count: int) -> Self:
        return type(self)(self.dataset.repartition(count, keys=[key]) if count > 1 else self.dataset.repartition(1))

    def union(self, other: Self) -> Self:
        return type(self)(self.dataset.union(other.dataset).materialize())

    @cached_property
    def _blocks(self) -> list[ray.ObjectRef]:
        return self.dataset.to_arrow_refs()


def configure_ray_data() -> None:
    """Quiet, and with shuffle tasks small enough that none holds much of the log."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.shuffle_input_batch_bytes = context.target_max_block_size
    logging.getLogger("ray.data").setLevel(logging.ERROR)


@ray.remote
def _look_at[T](look: Callable[[pa.Table], T], block: pa.Table) -> T | None:
    return look(block) if len(block) else None
