"""`rayrec unavailable`, with lists as people have them."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from rayrec.commands import run
from rayrec.config.data import DataConfig
from rayrec.storage import Location
from rayrec.workflows.unavailable import change_unavailable, read_ids
from tests.serve.stored import format_1_store

FORMER = ["014", "not-in-the-log"]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    return format_1_store(tmp_path)


def unavailable(store, *words):
    return run(["unavailable", f"storage={store.storage}", "serve.app=stored", *map(str, words)])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("lines.txt", "003\n010\n", []),
        ("windows.txt", "\ufeff003 \r\n\r\n010\r\n003", []),
        ("quoted.csv", '"003"\n"010"\n', []),
        ("header.csv", '"SKU"\n"003"\n"010"\n', []),
        ("table.csv", "item_id,stock\n003,0\n010,0\n", []),
        ("id.csv", 'title;id\n"a; b";003\nc;010\n\n', []),
        ("named.csv", "ref,stock\n003,0\n010,0\n", ["data.columns.item=ref"]),
        ("bare.csv", "003,0\n010,0\n", ["data.header=[item,stock]"]),
        ("list.json", '[\n  "003",\n  "010"\n]', []),
        ("rows.jsonl", '{"sku": "003", "stock": 0}\n{"sku": "010", "stock": 0}\n', []),
        ("rows.json", '[{"sku": "003", "stock": 0}, {"sku": "010", "stock": 0}]', []),
        ("table.parquet", None, []),
    ],
)
def test_any_table_gives_the_same_list(store, tmp_path, capsys, name, content, words):
    file = tmp_path / name
    file.write_bytes(content.encode() if content else pd.DataFrame({"gone": ["003", "010"]}).to_parquet())
    assert unavailable(store, "--file", file, *words) == 0
    assert store.unavailable() == ["003", "010"]
    assert "2 of 2 ids match" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ('mug, large\n"hat"\nproduct\n5" nail', ["mug, large", '"hat"', "product", '5" nail']),
        ("product\nmug", ["product", "mug"]),
    ],
)
def test_a_line_that_is_an_id_is_taken_as_it_stands(tmp_path, content, ids):
    (tmp_path / "ids.txt").write_text(content)
    assert read_ids(Location.of(tmp_path / "ids.txt"), DataConfig(), set(ids)) == ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sku\n3\n10\n", "None of these ids, such as '3', is an item of the served model, whose ids look like '00"),
        (b"ref,stock\n003,0\n", "data.columns.item=NAME"),
        (b"item,stock\n003,0\n010\n", "line 3"),
        (b"item,stock\n", "holds no ids"),
        (b"", "is empty"),
        (b"003\n\xe9\n", "data.encoding"),
    ],
)
def test_a_file_that_gives_no_list_is_refused_and_the_former_stays(store, tmp_path, capsys, content, message):
    (tmp_path / "ids.csv").write_bytes(content)
    assert unavailable(store, "--file", tmp_path / "ids.csv") == 2
    assert message in capsys.readouterr().err
    assert store.unavailable() == FORMER


def test_ids_are_added_and_removed_singly(store, capsys):
    assert unavailable(store, "--add", "003", "next-week") == 0
    assert "1 of 2 ids match the model's items. Not so: next-week" in capsys.readouterr().out
    assert unavailable(store, "--remove", "014", "not-in-the-log") == 0
    assert [unavailable(store, *words) for words in (["--remove", "010"], ["--add", "?"], ["--add"], ["?"])] == [2] * 4
    assert unavailable(store, "--clear", "003") == 2
    assert store.unavailable() == ["003", "next-week"]
    assert unavailable(store, "--clear") == 0
    assert store.unavailable() == []


def test_ids_that_are_added_at_once_all_arrive(store):
    ids = set(map(str, range(40)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: change_unavailable(store, [one], "add", ids), ids))
    assert set(store.unavailable()) == {*FORMER, *ids}
