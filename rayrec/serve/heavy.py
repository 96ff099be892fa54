"""Heavy requests, done in short turns so that light ones pass between them.

A thread of their own would not do: ranking lets go of the GIL hundreds of times, and would wait for it each time.
"""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import Executor

from rayrec.request import Request

LIGHT_REQUESTS, LIGHT_ITEMS = 16, 1000  # the most that a light call asks for
TURN_SECONDS = 0.001  # a turn ends with the first piece after this
REQUESTS_PER_TURN, ITEMS_PER_TURN = 32, 20_000
SHARE = 0.2  # of the ranking thread's time, while light requests come too
QUIET_SECONDS = 0.1  # with no light request, after which heavy ones have the thread to themselves


def is_light(requests: list[Request]) -> bool:
    return len(requests) <= LIGHT_REQUESTS and sum(map(_cost, requests)) <= LIGHT_ITEMS


def in_groups(requests: list[Request]) -> Iterator[list[Request]]:
    """As many as are ranked in one turn. Each request of a group costs as much as the one with the largest `k`."""
    group: list[Request] = []
    for request in requests:
        items = (len(group) + 1) * max(map(_cost, (*group, request)))
        if group and (len(group) == REQUESTS_PER_TURN or items > ITEMS_PER_TURN):
            yield group
            group = []
        group.append(request)
    if group:
        yield group


def _cost(request: Request) -> int:
    """In items of a plain answer. An explanation runs the model again for each part of the history."""
    return ITEMS_PER_TURN if request.explain else request.k


class HeavyLane:
    def __init__(self, ranking_thread: Executor) -> None:
        self._thread, self._turn = ranking_thread, asyncio.Lock()
        self._next_turn = self._last_light = -QUIET_SECONDS

    def give_way(self) -> None:
        """Light requests are coming."""
        self._last_light = time.monotonic()

    async def join(self, pieces: Iterator[bytes]) -> bytes:
        """Make the pieces on the ranking thread. Callers take turns, so a long answer holds up no shorter one."""
        made: list[bytes] = []
        finished = False
        while not finished:
            async with self._turn:
                if (now := time.monotonic()) < self._last_light + QUIET_SECONDS:
                    await asyncio.sleep(self._next_turn - now)
                finished = await asyncio.get_running_loop().run_in_executor(self._thread, self._take_turn, pieces, made)
        return b"".join(made)

    def _take_turn(self, pieces: Iterator[bytes], made: list[bytes]) -> bool:
        began = time.monotonic()
        try:
            for piece in pieces:
                made.append(piece)
                if time.monotonic() > began + TURN_SECONDS:
                    return False
            return True
        finally:
            self._next_turn = began + (time.monotonic() - began) / SHARE
