"""What keeps one client from holding up the others, without a server."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrec.request import Item, Ranking, Recommendation, Request
from rayrec.serve import heavy, schema, uploads
from rayrec.serve.batching import MAX_BATCH_SIZE, Batcher
from rayrec.serve.schema import Refusal


def sender(first, stalls=True):
    messages = [{"type": "http.request", "body": first, "more_body": stalls}]

    async def receive():
        return messages.pop() if messages else await asyncio.Event().wait()

    return receive


@pytest.mark.parametrize(("limit", "value"), [("MAX_UPLOADS", 3), ("MAX_HELD_BYTES", 30)])
def test_the_oldest_stalled_uploads_make_room(monkeypatch, limit, value):
    monkeypatch.setattr(uploads, limit, value)

    async def upload():
        bodies = uploads.Uploads()
        stalled = [asyncio.create_task(bodies.read(sender(b"0123456789"))) for _ in range(5)]
        await asyncio.wait(stalled[:2])
        assert [task.done() and task.exception().status for task in stalled] == [408, 408, False, False, False]
        stalled[2].cancel()
        await asyncio.wait(stalled[2:3])
        assert await bodies.read(sender(b"{}", stalls=False)) == b"{}"
        assert not any(task.done() for task in stalled[3:])

    asyncio.run(upload())


def test_a_stalled_upload_is_given_up_in_time(monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_SECONDS", 0.01)
    with pytest.raises(Refusal, match="408"):
        asyncio.run(uploads.Uploads().read(sender(b"{")))


def test_light_work_and_shorter_answers_pass_between_the_turns_of_a_long_one():
    order = []

    def pieces(name, count):
        for _ in range(count):
            time.sleep(heavy.TURN_SECONDS)
            order.append(name)
            yield b"."

    async def answer(thread):
        lane = heavy.HeavyLane(thread)
        long, short = (asyncio.create_task(lane.join(pieces(*job))) for job in (("long", 20), ("short", 2)))
        await asyncio.sleep(0)
        thread.submit(order.append, "light")
        return await long, await short

    with ThreadPoolExecutor(1) as thread:
        assert asyncio.run(answer(thread)) == (b"." * 20, b"..")
    assert order[:5] == ["long", "light", "short", "long", "short"]


def test_a_large_k_is_ranked_apart_from_the_rest_of_its_batch():
    requests = [Request(items=[], k=k) for k in [10] * 40 + [90_000] + [10] * 3]
    groups = list(heavy.in_groups(requests))
    assert [len(group) for group in groups] == [32, 8, 1, 3]
    assert [request for group in groups for request in group] == requests


@pytest.mark.parametrize(
    ("requests", "field"),
    [
        ([{"items": [None] * 1000, "exclude": [[]] * 500}] * 200, "requests.0.items.0"),
        ([{f"key{number}": 0 for number in range(100_000)} | {"items": []}], "requests.0.key0"),
        ([0] * 500_000, "requests"),
    ],
    ids=["entries", "keys", "requests"],
)
def test_a_large_invalid_batch_is_refused_at_its_first_faults(requests, field):
    with pytest.raises(Refusal) as refused:
        schema.parse(json.dumps({"requests": requests}).encode(), many=True)
    assert refused.value.detail.startswith(field)
    assert refused.value.__context__.error_count() < 20


def test_a_large_body_is_read_as_a_small_one_is():
    body = json.dumps({"items": ["a", 7], "timestamps": [1736000000.5, "2025-01-04T15:00:00+01:00"], "k": 3}).encode()
    padding = b" " * schema.SMALL_BODY_BYTES
    assert schema.parse(body + padding, many=False) == schema.parse(body, many=False)
    with pytest.raises(Refusal, match="Invalid JSON"):
        schema.parse(body[:-1] + padding, many=False)


@given(st.lists(st.tuples(st.text(), st.sampled_from([0, 1, 1000, 2001])), max_size=3))
def test_the_pieces_join_to_the_json_of_the_answers(sizes):
    def answer(text, items):
        return Recommendation(items, [text], False, "model", "version", True, [text])

    rankings = [Ranking([text] * size, [0.5] * size, answer(text, [])) for text, size in sizes]
    expected = [asdict(answer(text, [Item(text, 0.5)] * size)) | {"request_id": "0a"} for text, size in sizes]
    pieces = schema.body_pieces((schema.answer_pieces(ranking, "0a") for ranking in rankings), many=True)
    assert json.loads(b"".join(pieces)) == {"results": expected}


def test_each_queue_is_batched_apart_and_neither_a_fault_nor_a_hang_up_stops_the_next_batch():
    batches = []

    def invert(numbers):
        batches.append(numbers)
        return [1 / number for number in numbers]

    async def answer(thread):
        batcher = Batcher(thread, invert)
        queued = [("a", 1), ("faulty", 0), ("b", 4), *[("a", 2)] * MAX_BATCH_SIZE]
        futures = [batcher.submit(*one) for one in queued]
        futures[0].cancel()
        return await asyncio.gather(*futures[1:], return_exceptions=True)

    with ThreadPoolExecutor(1) as thread:
        fault, *results = asyncio.run(answer(thread))
    assert isinstance(fault, ZeroDivisionError)
    assert results == [0.25, *[0.5] * MAX_BATCH_SIZE]
    assert batches == [[1, *[2] * (MAX_BATCH_SIZE - 1)], [0], [4], [2]]
