"""From a request's body to its answer: choose the arm, rank, log and encode."""

import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from ray.serve import metrics

from rayrec.artifacts.releases import Arm
from rayrec.errors import InputError
from rayrec.recommender import Recommender
from rayrec.request import Ranking, Request
from rayrec.serve import schema
from rayrec.serve.batching import Batcher
from rayrec.serve.heavy import HeavyLane, in_groups
from rayrec.serve.loaded import LoadedRelease
from rayrec.serve.schema import Refusal
from rayrec.serve.writers import ListWriter


class Route(NamedTuple):
    """What a path asks for."""

    model: Recommender | None  # if it names one
    similar: bool
    many: bool


class Ranker(NamedTuple):
    """Requests with the same one are ranked together."""

    recommender: Recommender
    similar: bool

    def rank(self, requests: Sequence[Request]) -> list[Ranking | InputError]:
        """A request that the model refuses fails alone. It is found by halving, so the others stay in batches."""
        try:
            return [*self.recommender.rank(requests, self.similar)]
        except InputError as error:
            if len(requests) == 1:
                return [error]
        middle = len(requests) // 2
        return self.rank(requests[:middle]) + self.rank(requests[middle:])


class Assigned(NamedTuple):
    request: Request
    ranker: Ranker
    arm: Arm | None  # none where the caller named the model


class Answerer:
    def __init__(self, loaded: LoadedRelease, lists: ListWriter, ranking_thread: Executor) -> None:
        self._loaded, self._lists = loaded, lists
        self._batcher, self.heavy_lane = Batcher(ranking_thread, self._encoded), HeavyLane(ranking_thread)
        self._random = random.Random()  # seeded by the system, whatever seeds the module
        self._batch_sizes = metrics.Histogram(
            "rayrec_batch_size", "Requests ranked together.", [1, 2, 4, 8, 16, 32, 64, 256]
        )
        self._latencies = metrics.Histogram(
            "rayrec_ranking_ms", "Time to rank a batch.", [1, 2, 5, 10, 25, 50, 100, 1000]
        )
        self._unknown_items = metrics.Counter("rayrec_unknown_items", "Items in requests that the model does not know.")
        self._fallbacks = metrics.Counter("rayrec_fallbacks", "Requests answered with the popular items.")

    async def light(self, requests: list[Request], route: Route) -> bytes:
        self.heavy_lane.give_way()
        waiting = [self._batcher.submit(one.ranker, one) for one in self._assign(requests, route)]
        answers: list[list[bytes]] = []
        for position, future in enumerate(waiting):
            if isinstance(answer := await future, InputError):
                raise _invalid(answer, position, route.many)
            answers.append([answer])
        return b"".join(schema.body_pieces(answers, route.many))

    async def heavy(self, body: bytearray, route: Route) -> bytes:
        return await self.heavy_lane.join(self._heavy_pieces(body, route))

    def _assign(self, requests: list[Request], route: Route) -> list[Assigned]:
        if route.model:
            return [Assigned(request, Ranker(route.model, route.similar), None) for request in requests]
        arms = {arm: Ranker(recommender, route.similar) for arm, recommender in self._loaded.arms.items()}
        return [Assigned(request, arms[arm := self._loaded.arm_of(request)], arm) for request in requests]

    def _encoded(self, batch: list[Assigned]) -> list[bytes | InputError]:
        return [
            ranking if isinstance(ranking, InputError) else b"".join(self._served(one, ranking))
            for one, ranking in zip(batch, self._rank(batch), strict=True)
        ]

    def _heavy_pieces(self, body: bytearray, route: Route) -> Iterator[bytes]:
        requests = schema.parse(body, route.many)
        yield b""  # so that a long parse is a turn by itself
        groups = (self._assign(group, route) for group in in_groups(requests))
        ranked = (pair for group in groups for pair in zip(group, self._rank(group), strict=True))

        def answers() -> Iterator[Iterator[bytes]]:
            for position, (one, ranking) in enumerate(ranked):
                if isinstance(ranking, InputError):
                    raise _invalid(ranking, position, route.many)
                yield self._served(one, ranking)

        yield from schema.body_pieces(answers(), route.many)

    def _served(self, assigned: Assigned, ranking: Ranking) -> Iterator[bytes]:
        request_id = f"{self._random.getrandbits(96):024x}"
        self._lists.add(request_id, assigned.request, ranking, assigned.arm)
        return schema.answer_pieces(ranking, request_id)

    def _rank(self, batch: list[Assigned]) -> list[Ranking | InputError]:
        began, requests = time.perf_counter(), dict[Ranker, list[Request]]()
        for one in batch:
            requests.setdefault(one.ranker, []).append(one.request)
        own_results = {ranker: iter(ranker.rank(own)) for ranker, own in requests.items()}
        results = [next(own_results[one.ranker]) for one in batch]
        self._latencies.observe((time.perf_counter() - began) * 1000)
        self._batch_sizes.observe(len(batch))
        answers = [result.answer for result in results if not isinstance(result, InputError)]
        if count := sum(len(answer.unknown_items) for answer in answers):
            self._unknown_items.inc(count)
        if count := sum(answer.fallback for answer in answers):
            self._fallbacks.inc(count)
        return results


def _invalid(error: InputError, position: int, many: bool) -> Refusal:
    return Refusal(422, f"requests.{position}: {error}" if many else str(error))
