"""Changes of items, from a file to replicas and to Python, with no server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from rayrec import load
from rayrec.artifacts import item_changes
from rayrec.artifacts.item_changes import ItemChanges, read_changes
from rayrec.commands import run as command
from rayrec.serve.loaded import LoadedRelease
from tests.serve.stored import format_1_store, small_run


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    return format_1_store(tmp_path)


def titles(model):
    answer = model.recommend(["003"], candidates=["010", "021", "fresh"], fields=["title"])
    return {item.id: item.fields["title"] for item in answer.items}


def test_a_file_reaches_replicas_python_and_the_command(store, tmp_path, capsys):
    run, words = small_run(tmp_path / "shop"), [f"storage={tmp_path}", "serve.app=stored"]
    running = LoadedRelease(store, store.history()[-1], torch.device("cpu"))
    (file := tmp_path / "items.csv").write_text(
        "sku,title,available\nfresh,New mug,yes\n010,Old mug,yes\n021,Gone,no\n"
    )
    assert command(["items", "--file", str(file), *words]) == 0
    assert "3 items, 1 of them new" in capsys.readouterr().out
    file.write_text("sku,title,available\n010,Refused,perhaps\n")
    assert command(["items", "--file", str(file), *words]) == 2
    running.catch_up()
    restarted = LoadedRelease(store, store.history()[-1], torch.device("cpu"))
    for model in (running.arms["current"], restarted.arms["current"], load(run)):
        assert titles(model) == {"fresh": "New mug", "010": "Old mug"}
    capsys.readouterr()
    assert command(["recommend", str(run), "003", "--where", '{"title": "New mug"}', "--json"]) == 0
    assert [item["id"] for item in json.loads(capsys.readouterr().out)["items"]] == ["fresh"]
    assert command(["unavailable", "--add", "fresh", *words]) == 0
    assert titles(load(run)) == {"010": "Old mug"}


def test_a_shops_own_column_names_mean_what_they_do_in_a_table(store):
    replica = LoadedRelease(store, store.history()[-1], torch.device("cpu"))
    replica.change_items([{"id": "010", "Name": "Mug", "description": "Blue"}, {"id": "021", "available": True}])
    replica.change_items([{"id": "021", "in_stock": False}])
    assert titles(replica.arms["current"]) == {"010": "Mug"}


def test_a_new_column_of_numbers_in_a_file_takes_a_range(store, tmp_path):
    run = small_run(tmp_path / "shop")
    (file := tmp_path / "items.csv").write_text("sku,rating\n010,4.5\n021,3\n")
    assert command(["items", "--file", str(file), f"storage={tmp_path}", "serve.app=stored"]) == 0
    assert [item.id for item in load(run).recommend(["003"], where={"rating": {"min": 4}}).items] == ["010"]


def test_a_change_that_arrives_late_does_not_undo_a_newer_one(store):
    replica, changes = LoadedRelease(store, store.history()[-1], torch.device("cpu")), ItemChanges(store)
    replica.change_items([{"id": "010", "title": "Newer", "size": 5}])
    (changes.folder / f"{1:020}-late.json").write_json([{"id": one, "title": "Older"} for one in ("010", "021")])
    changes.add([{"id": "fresh", "title": "From another replica", "size": "XL"}])
    replica.catch_up()
    assert titles(replica.arms["current"]) == {"010": "Newer", "021": "Older", "fresh": "From another replica"}


def test_files_are_merged_and_writers_at_once_lose_nothing(store, monkeypatch):
    monkeypatch.setattr(item_changes, "MAX_FILES", 5)
    changes = ItemChanges(store)
    for number in range(40):
        (changes.folder / f"{number:020}-old.json").write_json([{"id": "a", "last": number}, {"id": number}])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: changes.add([{"id": number}]), range(40, 60)))
    rows = read_changes(changes.files())
    assert (rows[0], {row["id"] for row in rows[1:]}) == ({"id": "a", "last": 39}, set(range(60)))
    assert len(changes.files()) == 21
