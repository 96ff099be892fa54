"""Running work after the search, such as a refit, on the cluster. It shows its progress, and is retried if lost."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray

from rayrec.cluster.assigned import claim_device
from rayrec.cluster.nodes import Demand, Wait
from rayrec.cluster.resources import demand_for
from rayrec.cluster.session import require_visible
from rayrec.config.settings import Settings
from rayrec.data.shards import Part, Shards
from rayrec.errors import Failure, InputError, cause_of, one_line
from rayrec.training.trainer import Diverged
from rayrec.tune.workers import Worker, local_queue, on_team

logger = logging.getLogger(__name__)
RETRIES = 3  # after a lost process or node, or an error that may pass
STARTED = "started"


def run_stage[T](
    name: str, work: Callable[[Worker], T], settings: Settings, shards: Shards, held_out: Part | None
) -> T:
    """`work` may train on the parts before `held_out`. It takes the CPUs that are free."""
    for attempt in range(RETRIES + 1):
        try:
            return _attempt(name, work, settings, shards, held_out)
        except Exception as error:
            cause = cause_of(error)
            if isinstance(cause, InputError | Failure):
                raise cause from None
            if isinstance(cause, Diverged) or attempt == RETRIES:
                raise Failure(f"{name} failed. {one_line(cause)}") from error
            logger.warning("%s is tried again, from its last epoch. %s", name, one_line(cause))
    raise AssertionError


def _attempt[T](name: str, work: Callable[[Worker], T], settings: Settings, shards: Shards, held_out: Part | None) -> T:
    demand = demand_for(settings.resources, jobs=1)

    def in_worker(worker: Worker) -> Iterator[T]:
        require_visible(shards.folder / "manifest.json")
        with _logging_to(messages.put if worker.leads else lambda _: None):
            result = work(worker)
        yield result

    def alone() -> T:
        return next(in_worker(Worker(claim_device(demand.cpus, settings.resources.device), settings)))

    def in_team() -> T:
        (result,) = on_team(in_worker, demand, settings, shards, held_out)
        return result

    # The workers end with the task that started them, so cancelling it leaves nothing running.
    function, own = (in_team, Demand(0, 0)) if settings.resources.workers else (alone, demand)
    # A process that has used a GPU keeps its memory, so it is not reused.
    options = {"num_cpus": own.cpus, "num_gpus": own.gpus, "max_calls": int(own.gpus > 0), "max_retries": 0}
    with local_queue() as messages:
        task = ray.remote(**options)(function).options(name=name).remote()
        try:
            _relay(messages, task, Wait(f"{demand} to be free", settings.resources.wait_s))
            return ray.get(task)
        finally:
            ray.cancel(task, force=True)


def _relay(messages: Any, task: ray.ObjectRef, wait: Wait) -> None:
    """Log what the stage logs, until it ends."""
    has_started = False
    while True:
        has_ended = bool(ray.wait([task], timeout=0.25)[0])
        for message in messages.get_nowait_batch(messages.size()):
            has_started = True
            if message != STARTED:
                logger.info("%s", message)
        if has_ended:
            return
        if not has_started:
            wait.check()


@contextmanager
def _logging_to(send: Callable[[str], None]) -> Iterator[None]:
    class Sender(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send(record.getMessage())

    root, sender = logging.getLogger("rayrec"), Sender()
    root.setLevel(logging.INFO)
    root.addHandler(sender)
    send(STARTED)
    try:
        yield
    finally:
        root.removeHandler(sender)
