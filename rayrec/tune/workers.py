"""The process that a trial or stage runs in: alone with the whole log, or one of several on Ray Train."""

import logging
import tempfile
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import torch
import torch.distributed as dist
from ray.util.queue import Queue

from rayrec.cluster.assigned import claim_device
from rayrec.cluster.nodes import Demand
from rayrec.config.settings import Settings
from rayrec.data.sessions import Sessions
from rayrec.data.shards import Fold, Part, Shards
from rayrec.data.streaming import SampledFold, learned_rows, sampled_fold, sessions_in
from rayrec.models.recipe import Recipe
from rayrec.storage import Location
from rayrec.training.feeds import Streamed
from rayrec.training.fitting import Fitting

EVENTS_PER_CHUNK = 2_000_000
WAIT_FOR_LEADER_S = 86_400  # it tests and reranks alone. Ray Train notices a lost worker by itself
BUFFERED_BYTES = 256 << 20  # of shards that are read ahead, for each worker


@dataclass(frozen=True)
class Worker:
    """A process that trains alone."""

    device: torch.device
    settings: Settings

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes."""
        return True

    def broadcast[T](self, value: T) -> T:
        """The leader's value. Whatever decides how training goes on must pass through here."""
        return value

    def fold(self, shards: Shards, held_out: Part | None) -> Fold:
        return shards.fold(held_out, self.settings.eval.reveal_target_time)

    def fitting(self, recipe: Recipe, fold: Fold, cache: Location | None = None, until: int | None = None) -> Fitting:
        """`until` is the time before which the events to learn from end."""
        sessions = fold.train if until is None else fold.train.keeping(fold.train.events.times < until)
        return Fitting(recipe, fold.catalogue, sessions, self.device, cache)


@dataclass(frozen=True)
class TeamWorker(Worker):
    """One of several that all run the same code. It holds a sample of the log, and trains on its share of a stream."""

    stream: Any  # a DataIterator
    sessions_per_chunk: int

    @property
    def leads(self) -> bool:
        return dist.get_rank() == 0

    def broadcast[T](self, value: T) -> T:
        dist.broadcast_object_list(shared := [value])
        return shared[0]

    def fold(self, shards: Shards, held_out: Part | None) -> Fold:
        return sampled_fold(shards, held_out, self.settings.eval)

    def fitting(self, recipe: Recipe, fold: Fold, cache: Location | None = None, until: int | None = None) -> Fitting:
        """No pre-training is shared, since all must take part in it or none."""
        assert isinstance(fold, SampledFold)
        catalogue = fold.catalogue

        def before(sessions: Sessions) -> Sessions:
            return sessions if until is None else sessions.keeping(sessions.events.times < until)

        def chunks() -> Iterator[Sessions]:
            for rows in self.stream.iter_batches(batch_size=self.sessions_per_chunk, batch_format="pyarrow"):
                yield before(sessions_in(rows, catalogue, self.settings.eval.reveal_target_time))

        sample = before(fold.train)
        left_out = len(fold.train.targets()) - len(sample.targets())
        feed = partial(Streamed, chunks, catalogue.popularity, fold.targets - left_out)
        return Fitting(recipe, catalogue, sample, self.device, feed=feed)


@contextmanager
def local_queue() -> Iterator[Queue]:
    """A queue on this node, and outside any placement group. Ray would keep its process until the job ends."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    queue = Queue(actor_options={"num_cpus": 0, "label_selector": here, "scheduling_strategy": "DEFAULT"})
    try:
        yield queue
    finally:
        queue.shutdown(force=True)


def on_team[T](
    work: Callable[[Worker], Iterator[T]], demand: Demand, settings: Settings, shards: Shards, held_out: Part | None
) -> Generator[T, None, None]:
    """What the leader's `work` yields, while the parts before `held_out` are streamed. Closing this ends the work."""
    sessions_per_chunk = max(EVENTS_PER_CHUNK * shards.summary.sessions // shards.summary.events, 1)

    def in_worker() -> None:
        device = claim_device(demand.cpus, settings.resources.device)
        worker = TeamWorker(device, settings, ray.train.get_dataset_shard("sessions"), sessions_per_chunk)
        for result in work(worker):
            if worker.leads:
                results.put([result])
            if not worker.broadcast(worker.leads and go_on.get()):
                return

    with (
        local_queue() as results,
        local_queue() as go_on,
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(1) as thread,
    ):
        training = thread.submit(_trainer(in_worker, demand, settings, _stream(shards, held_out), folder).fit)
        training.add_done_callback(lambda _: results.put([]))
        try:
            while wrapped := results.get():
                yield wrapped[0]
                go_on.put(True)
        finally:
            go_on.put(False)
    if failures := getattr(training.exception(), "worker_failures", None):
        raise next(iter(failures.values()))
    training.result()


def _trainer(function: Callable[[], None], demand: Demand, settings: Settings, sessions: Any, folder: str) -> Any:
    from ray import train
    from ray.train.torch import TorchConfig, TorchTrainer

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    computes_on_gpu = bool(demand.gpus) and settings.resources.device != "cpu"
    reading = ray.data.ExecutionOptions(
        resource_limits=ray.data.ExecutionResources.for_limits(object_store_memory=BUFFERED_BYTES * demand.count)
    )
    return TorchTrainer(
        function,
        torch_config=TorchConfig(backend="nccl" if computes_on_gpu else "gloo", timeout_s=WAIT_FOR_LEADER_S),
        scaling_config=train.ScalingConfig(
            num_workers=demand.count, use_gpu=bool(demand.gpus), resources_per_worker={"CPU": 0} | demand.bundle
        ),
        datasets={"sessions": sessions},
        dataset_config=train.DataConfig(execution_options=reading),
        run_config=train.RunConfig(name="train", storage_path=folder),
    )


def _stream(shards: Shards, held_out: Part | None) -> Any:
    """A block is a random sample of the log's sessions, so blocks need no shuffling."""
    import ray.data

    from rayrec.data.preparation.pipeline import configure_ray_data

    def read_block(numbers: dict[str, np.ndarray]) -> pa.Table:
        return learned_rows(blocks[numbers["id"][0]], held_out)

    configure_ray_data()
    blocks = shards.blocks()
    numbers = ray.data.from_arrow([pa.table({"id": [number]}) for number in range(len(blocks))])
    # The workers may hold every CPU.
    return numbers.map_batches(read_block, batch_size=1, num_cpus=0, compute=ray.data.TaskPoolStrategy(size=2))
