"""The traffic log's files and its writers, with no server."""

import asyncio
import shutil
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

import rayrec
from rayrec.artifacts.releases import Release
from rayrec.artifacts.traffic import LISTS, TrafficLog, forget_user
from rayrec.commands import run as command
from rayrec.config.data import DataConfig
from rayrec.config.serving import ServeConfig
from rayrec.data.forgotten import Forgotten
from rayrec.data.reading.log import Log
from rayrec.request import Ranking, Recommendation, Request
from rayrec.serve import writers
from rayrec.serve.schema import Event, Refusal
from rayrec.serve.staging import stage
from rayrec.storage import Location
from rayrec.workflows import logged_events
from tests.serve.shoppers import table
from tests.serve.stored import format_1_store


@pytest.fixture
def log(tmp_path):
    return TrafficLog(format_1_store(tmp_path))


def send(log, *events):
    asyncio.run(writers.EventWriter(log).write(writers.event_rows([Event(**event) for event in events])))


def column(log, query):
    return sorted(value for (value,) in log.query(lambda connection: connection.execute(query).fetchall()))


def files(log):
    return list(Path(log.folder.path).rglob("*.parquet"))


def test_an_event_that_is_sent_twice_counts_once_and_the_ordinary_reader_takes_the_folder(log):
    events = [{"user": "u", "item": "timed", "time": 1736000000}, {"request_id": "r", "item": "untimed"}]
    send(log, *events)
    send(log, *events, events[0] | {"time": 1736000001}, events[1] | {"event": "cart"})
    assert column(log, "SELECT item FROM events") == ["timed", "timed", "untimed", "untimed"]
    read = Log.open(str(log.folder / "events"), DataConfig())
    assert {"user", "session", "item", "time"} <= read.columns.keys()
    assert [rows["dropped"].null_count for source in range(2) for rows in read.events(source)] == [2, 4]
    assert Path(log.folder.path).stat().st_mode & 0o077 == 0


def test_events_with_no_time_keep_the_order_of_their_request(log):
    send(log, *({"session": "s", "item": item} for item in "qwertyuiop"))
    assert log.events_after(0)["item"].to_pylist() == list("qwertyuiop")


@pytest.mark.parametrize(("column", "users"), [(None, 1), ("", 0)])
def test_a_run_that_was_told_to_hold_no_users_learns_none_from_the_events(log, column, users):
    send(log, *({"user": "ann", "session": "s", "item": item} for item in "ab"))
    data = DataConfig(columns={"user": column})
    with logged_events.prepared(log.events_after(0), data, False, log.store.storage) as preparation:
        assert len(preparation.shards().fold(None).catalogue.users) == users


def test_tidying_merges_files_and_deletes_old_days_even_during_a_read(log):
    for number in range(5):
        send(log, {"session": "s", "item": number})
    for age in (30, 31):
        day = log.folder / "events" / (datetime.now(UTC) - timedelta(age)).date().isoformat()
        send(log, {"session": "s", "item": f"{age} days"})
        Path(day.path).mkdir()
        shutil.move(max(files(log), key=lambda file: file.name), day.path)
    log.append("lists", table(LISTS, 1, request_id="first"))
    log.append("lists", table(LISTS, 1, request_id="second"))

    def read_while_tidying(connection):
        log.tidy(days=30)
        return connection.execute("SELECT count(*) FROM lists").fetchall()

    assert log.query(read_while_tidying) == [(2,)]
    assert column(log, "SELECT item FROM events") == ["0", "1", "2", "3", "30 days", "4"]
    assert len(files(log)) == 3


def test_a_forgotten_user_is_in_no_file_and_the_others_stay(log):
    users, sessions = ["gone-user", None, "other", None], ["theirs", "theirs", "theirs", None]
    log.append(
        "lists", table(LISTS, 4, request_id=["own", "before login", "kept", "nobody"], user=users, session=sessions)
    )
    send(
        log, {"user": "gone-user", "item": "a"}, {"session": "theirs", "item": "b"}, {"request_id": "own", "item": "c"}
    )
    send(log, {"user": "other", "item": "kept"}, {"session": "stranger", "item": "kept too"})
    Forgotten(log.store.storage).add(["gone-user"])
    assert forget_user(log.store.storage, "gone-user") == 5
    send(log, {"user": "gone-user", "item": "later"})
    assert column(log, "SELECT request_id FROM lists") == ["kept", "nobody"]
    assert column(log, "SELECT item FROM events") == ["kept", "kept too"]
    assert not any("gone-user" in pd.read_parquet(file).to_csv() for file in files(log))


def test_lists_wait_for_a_storage_that_is_away_and_only_the_newest_are_held(log, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "MAX_HELD_ROWS", 3)
    lists = writers.ListWriter(log, Release(versions={"model": "version"}, serve=ServeConfig()))
    (tmp_path / "serving").rename(tmp_path / "away")
    for number in range(5):
        lists.add(str(number), Request(items=[]), Ranking([], [], Recommendation([], [], True, "", "")), "current")
        with pytest.raises(FileNotFoundError):
            lists.flush()
    (tmp_path / "away").rename(tmp_path / "serving")
    lists.flush()
    assert (column(log, "SELECT request_id FROM lists"), lists.lost) == (["2", "3", "4"], 2)


def test_events_are_refused_in_time_by_a_storage_that_hangs(log, monkeypatch):
    monkeypatch.setattr(writers, "WRITE_SECONDS", 0.05)
    monkeypatch.setattr(Location, "exists", lambda _: back.wait())
    back = threading.Event()

    async def refused():
        with pytest.raises(Refusal, match="503"):
            await writers.EventWriter(log).write(writers.event_rows([Event(session="s", item="a")]))
        back.set()

    asyncio.run(refused())


@pytest.mark.slow
def test_a_run_learns_the_logged_events_once_and_then_its_export_as_before(head, shop, tmp_path, capsys):
    whole = pd.read_csv(shop).rename(columns={"item_id": "ref"}).query("session_id <= 700")
    whole[whole["session_id"] <= 500].to_csv(tmp_path / "export.csv", index=False)
    settings = {"data.columns.item": "ref", "storage": tmp_path, "train.epochs": 1, "rerank.enabled": False}
    run = rayrec.fit(tmp_path / "export.csv", "gru4rec", settings)
    log = TrafficLog(format_1_store(tmp_path))
    stage(log.store, run.path, ServeConfig())
    with pytest.raises(rayrec.InputError, match="POST /events"):
        rayrec.refresh(run, events=True)

    before, later = rayrec.load(run), whole[whole["session_id"] > 600]
    events = [
        {"user": row.user_id, "session": row.session_id, "item": row.ref, "time": row.timestamp}
        for row in later.replace({"ref": {later["ref"].iloc[0]: "brand-new"}}).itertuples()
    ]
    send(log, *events)
    send(log, *events[:50], {"session": "odd", "item": "1E+5"}, events[0] | {"item": "back", "event": "return"})
    assert command(["refresh", run.path, "--events"]) == 0
    after = rayrec.load(run)
    assert after.bundle.training.events == before.bundle.training.events + len(events)
    assert not after.recommend(["brand-new"]).unknown_items
    assert not list((tmp_path / "frames").iterdir())
    shutil.rmtree(Path(run.path, "live"))  # as a new winner of the search does
    rayrec.fit(tmp_path / "export.csv", "gru4rec", settings)
    assert rayrec.load(run).bundle.training.events == after.bundle.training.events
    for again in (["--events"], []):
        capsys.readouterr()
        assert command(["refresh", run.path, *again]) == 0
        assert "Up to date" in capsys.readouterr().out
    assert rayrec.load(rayrec.refresh(run, whole, force=True)).bundle.training.events == len(whole)
