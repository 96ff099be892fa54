"""Lists and events on their way from a real server to its storage."""

import resource
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from rayrec.artifacts.releases import ReleaseStore
from rayrec.artifacts.traffic import TrafficLog
from rayrec.storage import Location
from tests.processes import wait_for
from tests.serve.traffic import replicas

CLICK = {"user": "u1", "item": "mugs-3"}


@pytest.fixture
def log(http, finished):
    return TrafficLog(ReleaseStore(Location.of(Path(finished.path).with_name("serving") / "shop")))


def logged(log, table, request_id):
    query = f"FROM {table} WHERE request_id = ?"
    return log.query(lambda connection: connection.sql(query, params=[request_id]).to_arrow_table().to_pylist())


def test_each_list_is_logged_under_its_own_id(http, log):
    asked = [{"items": ["mugs-3", "?"], "user": "u1", "session": 7}, {"items": []}]
    light, heavy = (
        http.post("/recommend/batch", json={"requests": asked * times}).json()["results"] for times in (1, 9)
    )
    assert len({answer["request_id"] for answer in light + heavy}) == 20
    for answer in (light[0], heavy[-2]):
        [row] = wait_for(lambda answer=answer: logged(log, "lists", answer["request_id"]), seconds=20)
        expected = {"user": "u1", "session": "7", "version": answer["version"], "history_items": 2, "unknown_items": 1}
        assert row.items() >= expected.items()
        assert row["items"] == [item["id"] for item in answer["items"]]


def test_an_event_is_stored_before_it_is_acknowledged(http, log):
    event = CLICK | {"request_id": "twice", "session": "s", "event": "cart", "time": "2025-01-04T15:00:00+01:00"}
    for _ in range(2):
        assert http.post("/events", json={"events": [event]}).json() == {"stored": 1}
        assert logged(log, "events", "twice") == [event | {"time": pd.Timestamp(event["time"])}]


def test_a_users_day_is_one_session_however_its_times_are_written(http, log):
    times = ["2025-01-04T23:30:00Z", "2025-01-05T08:45:00+09:00"]
    http.post("/events", json={"events": [CLICK | {"request_id": "zones", "time": time} for time in times]})
    assert [row["session"] for row in logged(log, "events", "zones")] == ["u1 2025-01-04"] * 2


@pytest.mark.parametrize(
    ("event", "headers", "status", "message"),
    [
        ({"item": "mugs-3"}, {}, 422, "events.1: An event needs"),
        (CLICK | {"time": "2999-01-01"}, {}, 422, "ahead of the server's clock"),
        (CLICK | {"type": "click"}, {}, 422, "events.1.type"),
        (CLICK, {"Origin": "http://shop.example"}, 403, "another origin"),
    ],
)
def test_refused_events_are_not_stored(http, log, event, headers, status, message):
    answer = http.post("/events", json={"events": [CLICK | {"request_id": "refused"}, event]}, headers=headers)
    assert (answer.status_code, logged(log, "events", "refused")) == (status, [])
    assert message in answer.json()["detail"]


@contextmanager
def away(log):
    folder = Path(log.store.folder.path)
    moved = folder.rename(folder.with_name(".away"))
    try:
        yield
    finally:
        moved.rename(folder)


@contextmanager
def full(log):
    """As on a full disk, files can be made and not filled."""
    before = resource.prlimit(replica := replicas("shop")[0], resource.RLIMIT_FSIZE)
    resource.prlimit(replica, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(replica, resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("fault", [away, full])
def test_recommendations_go_on_without_the_storage_and_events_say_that_they_failed(http, log, fault):
    events = {"events": [CLICK | {"request_id": fault.__name__}]}
    with fault(log):
        answer, refusal = http.post("/recommend", json={"items": ["mugs-3"]}), http.post("/events", json=events)
    assert (answer.status_code, refusal.status_code) == (200, 503)
    assert "could not be stored" in refusal.json()["detail"]
    assert http.post("/events", json=events).status_code == 200
    assert len(logged(log, "events", fault.__name__)) == 1
    wait_for(lambda: logged(log, "lists", answer.json()["request_id"]), seconds=20)
