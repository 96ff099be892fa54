"""Light requests, answered in batches: whatever arrived for a model while others were ranked.

`serve.batch` has one queue, so with two arms each of its batches would be cut in two, at twice the fixed cost.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor

MAX_BATCH_SIZE = 64


class Batcher[Work, Done]:
    """A lone request waits for nothing, and the queue that has waited longest goes next."""

    def __init__(self, thread: Executor, work_on: Callable[[list[Work]], Sequence[Done]]) -> None:
        self._thread, self._work_on = thread, work_on
        self._queues: dict[Hashable, list[tuple[Work, asyncio.Future[Done]]]] = {}
        self._working: asyncio.Task[None] | None = None

    def submit(self, queue: Hashable, work: Work) -> asyncio.Future[Done]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._queues.setdefault(queue, []).append((work, future))
        if self._working is None or self._working.done():
            self._working = loop.create_task(self._work_through_queues())
        return future

    async def _work_through_queues(self) -> None:
        while self._queues:
            waiting = self._queues.pop(queue := next(iter(self._queues)))
            if rest := waiting[MAX_BATCH_SIZE:]:
                self._queues[queue] = rest
            works, futures = zip(*waiting[:MAX_BATCH_SIZE], strict=True)
            try:
                results = await asyncio.get_running_loop().run_in_executor(self._thread, self._work_on, list(works))
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
                continue
            for future, result in zip(futures, results, strict=True):
                if not future.done():  # its client may have hung up
                    future.set_result(result)
