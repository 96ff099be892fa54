"""Logs as people save them give the clean log's events, or a message that names the cause."""

import gzip
import json
import random
import time
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import pandas as pd
import pyarrow as pa
import pytest

from rayrec.cluster.session import environment
from rayrec.config.data import DataConfig
from rayrec.data.preparation.blocks import checksum, collapse_repeats
from rayrec.data.preparation.sessionize import sessionize
from rayrec.data.reading.item_table import ItemTable
from rayrec.data.reading.log import Log
from rayrec.errors import InputError

START = 1_706_659_200  # 31 January 2024
ROWS = [(f"s{row // 3}", f"item{row * 7 % 5}", START + row * 40_000, 1.5 + row) for row in range(12)]
HEADER = ("session_id", "item_id", "timestamp", "price")


def text(rows=ROWS, header=HEADER, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in ([header] if header else []) + list(rows))


def with_times(spell):
    return text([(s, item, spell(datetime.fromtimestamp(t, UTC)), price) for s, item, t, price in ROWS])


def sessions(path, **settings):
    log = Log.open(str(path), config := DataConfig(**settings))
    rows = pa.concat_tables(table for index in range(len(log.sources)) for table in log.events(index))
    table = sessionize(rows, 1800 * 10**6 if log.cuts_when_idle else None, ItemTable.open(log), False)
    return collapse_repeats(table) if config.collapse_repeats else table


def clicks(table, field="item"):
    return {row["session"]: [event[field] for event in row["events"]] for row in table.to_pylist()}


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="log.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return sessions(tmp_path / name, **settings)

    return write_and_read


@pytest.fixture
def is_clean(read):
    return lambda table: checksum(table, True) == checksum(read(text(), "clean.csv"), True)


SAME = {
    "semicolons": text(separator=";"),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "byte-order mark": "\ufeff" + text(),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "no final line end": text().rstrip(),
    "spaces after separators": text(separator=", "),
    "quotes after spaces": text([[f'"{cell}"' for cell in row] for row in ROWS], separator=", "),
    "empty rows": "\n" + text([*ROWS[:4], (), ("", "", "", ""), ("  ",), *ROWS[4:], ()]),
    "a line end in the header": text(header=("session_id", "item_id", "timestamp", '"Unit\nPrice"')),
    "a shop's own names": text(header=("Session No", "Product SKU", "Event Time", "Price")),
    "spelled-out header": text(header=("Session ID", "ITEM-ID", " TimeStamp", "Unit Price")),
    "RecBole header": text(
        header=("session_id:token", "item_id:token", "timestamp:float", "price:float"), separator="\t"
    ),
    "title above the header": "Clicks by item, January\nExported today\n\n" + text(),
    "header repeated": text(ROWS[:5]) + text(ROWS[5:]),
    "other columns": text([(*row, '"a, ""b""\nc"') for row in ROWS], (*HEADER, "note")),
    "decimal comma": text([(*row[:3], str(row[3]).replace(".", ",")) for row in ROWS], separator=";"),
    "shuffled": text(random.Random(0).sample(ROWS, len(ROWS))),
    "milliseconds": with_times(lambda t: int(t.timestamp() * 1000)),
    "nanoseconds": with_times(lambda t: int(t.timestamp()) * 10**9),
    "mixed offsets": with_times(lambda t: t.astimezone(timezone(timedelta(hours=t.hour % 5 - 2))).isoformat()),
    "trailing UTC": with_times(lambda t: t.strftime("%Y-%m-%d %H:%M:%S UTC")),
    "day first": with_times(lambda t: t.strftime("%d/%m/%Y %H:%M:%S")),
    "month first": with_times(lambda t: t.strftime("%m/%d/%Y %I:%M:%S %p")),
    "dots": with_times(lambda t: t.strftime("%d.%m.%Y %H:%M:%S")),
    "month names": with_times(lambda t: t.strftime("%d %b %Y %H:%M:%S")),
    "compact": with_times(lambda t: t.strftime("%Y%m%d%H%M%S")),
    "no-break spaces": text([(f"\u200b{s}", f"{item}\xa0", t, price) for s, item, t, price in ROWS]),
    "spaces alone": text(separator=" "),
    "double colons": text(separator="::"),
    "quoted tabs": text([[f'"{cell}"' for cell in row] for row in ROWS], separator="\t"),
    "tabs and an open quote": text([(*row, '"Best of') for row in ROWS], (*HEADER, "note"), separator="\t"),
    "tabs and quoted lines": text([(*row, '"a\tb\nc"') for row in ROWS], (*HEADER, "note"), separator="\t"),
    "currency": text([(*row[:3], f"{row[3]} €" if row[3] > 5 else f"${row[3]}") for row in ROWS]),
    "rows with no item": text([*ROWS, *(("s0", item, START, "") for item in ("", r"\N", "NULL", "NA", "(not set)"))]),
    "returns": text([*((*row, 2) for row in ROWS), (*ROWS[0], -2), (*ROWS[1], 0)], (*HEADER, "Quantity")),
    "views with no quantity": text([(*row, int(row[3] > 10)) for row in ROWS], (*HEADER, "quantity")),
    "offset after a space": with_times(lambda t: t.astimezone(timezone(timedelta(hours=-4))).strftime("%F %T %z")),
    "SQL Server": with_times(lambda t: t.strftime("%Y-%m-%d %H:%M:%S.0000000 +00:00")),
    "ISO with AM and PM": with_times(lambda t: t.strftime("%Y-%m-%d %-I:%M:%S %p")),
    "browser": with_times(lambda t: t.strftime('"%-m/%-d/%Y, %-I:%M:%S\u202f%p"')),
    "month and comma": with_times(lambda t: t.strftime('"%d %b %Y, %H:%M:%S"')),
    "HTTP": with_times(lambda t: t.strftime('"%a, %d %b %Y %H:%M:%S GMT"')),
    "date and time": with_times(lambda t: t.strftime("%d/%m/%Y,%H:%M:%S")).replace("timestamp", "Date,Time"),
    "order date and time": with_times(lambda t: t.strftime("%F,%T")).replace("timestamp", "order_date,order_time"),
    "date and timestamp": with_times(lambda t: t.strftime(f"%Y%m%d,{t.timestamp():.0f}")).replace("time", "date,time"),
    "JSON array": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=1),
    "JSON array on one line": "\ufeff" + json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS]),
    "JSON Lines": "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n\n" for row in ROWS),
}


@pytest.mark.parametrize("variant", SAME)
def test_another_spelling_gives_the_same_events(read, is_clean, variant):
    assert is_clean(read(SAME[variant]))


@pytest.mark.parametrize("column", range(4))
def test_the_fingerprint_sees_every_column(read, is_clean, column):
    changed = [*ROWS[:-1], [cell * 2 if index == column else cell for index, cell in enumerate(ROWS[-1])]]
    assert not is_clean(read(text(changed)))


def test_other_containers_give_the_same_events(read, is_clean, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    assert is_clean(read(gzip.compress(text().encode()), "log.csv.gz"))
    assert is_clean(read(text().encode("utf-16"), encoding="utf-16"))
    assert is_clean(read(text(header=None), header=list(HEADER)))
    assert is_clean(read(frame.to_parquet(), "log.parquet"))
    local = pd.to_datetime(frame["timestamp"], unit="s", utc=True).dt.tz_convert("Asia/Tokyo")
    assert is_clean(read(frame.assign(timestamp=local).to_parquet(), "log.parquet"))
    (tmp_path / "parts").mkdir()
    for name, content in {
        "a.csv": text(ROWS[:4]),
        "b.tsv": text(ROWS[4:], separator="\t"),
        "README.md": "#",
        "_SUCCESS": "",
    }.items():
        (tmp_path / "parts" / name).write_text(content)
    assert is_clean(sessions(tmp_path / "parts"))
    assert is_clean(sessions(tmp_path / "par*" / "*.?sv"))


def test_a_folder_or_glob_reads_what_it_names_once_and_skips_no_log(tmp_path):
    for name in ("a/x/1.csv", "a/2.csv.1", "b/x/3.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"session,item\ns,{name}\n")
    assert clicks(sessions(tmp_path / "a")) == {"s": ["a/2.csv.1", "a/x/1.csv"]}
    assert clicks(sessions(tmp_path / "b*" / "**" / "*.csv")) == {"s": ["b/x/3.csv"]}
    for name, message in (("a/4.7z", "unpack it"), ("b/x/3.csv.gz", "beside its unpacked copy")):
        (tmp_path / name).touch()
        with pytest.raises(InputError, match=message):
            sessions(tmp_path / name[0])


def test_the_machines_time_zone_changes_nothing(read):
    with environment({"TZ": "America/Los_Angeles"}):
        time.tzset()
        table = read(with_times(lambda t: t.strftime("%Y-%m-%d %H:%M:%S")))
    time.tzset()
    assert clicks(table, "time")["s0"][0] == START * 10**6


@pytest.mark.parametrize(
    "name", ["my log, v=2.csv", "log[1].csv", "${oc.env:HOME}.csv", "点击 журнал.csv", "it's*.csv"]
)
def test_a_path_is_read_as_typed(read, is_clean, name):
    assert is_clean(read(text(), name))


def test_ids_are_kept_exactly(read):
    ids = ["007", "7", "7.0", "A 1", "9223372036854775807", "鞋-1", "item_id"]
    assert clicks(read(text([("s", item) for item in ids], ("session", "item")))) == {"s": ids}
    lines = "".join(json.dumps({"session": 1, "item": item}) + "\n" for item in (9223372036854775807, "007", 7))
    assert clicks(read(lines, "log.json")) == {"1": ["9223372036854775807", "007", "7"]}


def test_allowing_bad_rows_does_not_let_a_stray_quote_swallow_good_ones(read):
    with pytest.raises(InputError, match="line 3: the row opens a quote"):
        read('session,query,item\n1,x,a\n1,"red,a\n' + "2,y,b\n" * 50, allow_bad_rows=True)


def test_ids_may_turn_from_digits_to_letters_after_a_million_rows(read):
    table = read("session,item\n" + "1,007\n" * 1_000_001 + "2,abc\n")
    assert [row[-1].as_py()["item"] for row in table["events"]] == ["007", "abc"]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.jsonl"])
def test_a_file_that_several_threads_read_keeps_its_order(tmp_path, name):
    ids = [str(row) for row in range(600_000)]
    log = pd.DataFrame({"session": "s", "item": ids, "kind": "view"})
    writers = {"log.csv": partial(log.to_csv, index=False), "log.parquet": log.to_parquet}
    writers.get(name, partial(log.to_json, orient="records", lines=True))(tmp_path / name)
    table = sessions(tmp_path / name, where="kind IN ('view', 'a', 'b', 'c', 'd', 'e', 'f')")
    assert table["events"][0].values.field("item").equals(pa.array(ids))


def test_the_first_bad_row_of_a_large_file_is_the_one_named(read):
    with pytest.raises(InputError, match="line 400002: column 'session'"):
        read("session,item\n" + "1,a\n" * 400_000 + ",a\n" * 400_000)


def test_order_is_time_then_the_order_column_then_the_file(read, tmp_path):
    by_time = [("s", "c", 1700000003), ("s", "a", 1700000001), ("s", "b", 1700000002)]
    assert clicks(read(text(by_time, HEADER[:3]))) == {"s": ["a", "b", "c"]}
    assert clicks(read(text([("s", 50 - n, START) for n in range(50)], HEADER[:3])))["s"] == [
        str(50 - n) for n in range(50)
    ]
    assert clicks(read(text([("s", "b", START, 10), ("s", "a", START, 9)], (*HEADER[:3], "order")))) == {
        "s": ["a", "b"]
    }
    for day in (10, 2, 1):
        (tmp_path / f"day{day}.txt").write_text(f"session,item\ns,{day}\n")
    assert clicks(sessions(tmp_path / "day*.txt")) == {"s": ["1", "2", "10"]}


def test_users_are_cut_at_idle_time_or_kept_whole(read):
    log = text(
        [("u", "a", START), ("u", "b", START + 1800), ("u", "c", START + 3601), ("v", "d", START)],
        ("user", "item", "time"),
    )
    assert clicks(read(log)) == {"u#1": ["a", "b"], "u#2": ["c"], "v#1": ["d"]}
    assert (
        clicks(read(log, sessions="user"))
        == clicks(read(log, split="leave_one_out"))
        == {"u": ["a", "b", "c"], "v": ["d"]}
    )


def test_a_login_keeps_a_session_whole_and_a_shared_session_id_does_not_mix_users(read):
    table = read("session,user,item\n1,NA,a\n1,ann,b\n2,ann,c\n2,bob,d\n2,ann,e\n")
    found = [(row["user"], [event["item"] for event in row["events"]]) for row in table.to_pylist()]
    assert found == [("ann", ["a", "b"]), ("ann", ["c", "e"]), ("bob", ["d"])]


def test_event_types_repeats_and_an_item_table(read, tmp_path):
    (tmp_path / "items-1.csv").write_text("item,price\nb,\n")
    (tmp_path / "items-2.csv").write_text("Product ID;Price\na;2,5\n")
    log = "session,item,event\n1,a,View\n1,a,view\n1,x,remove\n1,b,view\n2,b,view\n"
    table = read(log, events=["view"], collapse_repeats=True, items_path=str(tmp_path / "items-*.csv"))
    assert clicks(table) == {"1": ["a", "b"], "2": ["b"]}
    assert clicks(table, "price")["1"] == [2.5, None]


def test_a_recbole_folder_brings_its_item_file(tmp_path):
    (tmp_path / "shop.inter").write_text("user_id:token\titem_id:token\n1\ta\n")
    (tmp_path / "shop.item").write_text("item_id:token\tprice:float\na\t3\n")
    assert clicks(sessions(tmp_path), "price") == {"1": [3]}


REFUSED = {
    "": "is empty",
    text([]): "a header but no rows",
    text(header=None): "no item column .* data.header",
    text(header=("session", "item", "product", "price")): "'item' and 'product' could each be the item column",
    text(header=("session", "item", "item", "price")): "could each be the item column",
    text(header=("x", "item", "time", "price")): "no session or user column",
    text([*ROWS, ("Total", "5 items", "", 84)]): r"log.csv, line 14: column 'timestamp': '' is not a time",
    text([(), *ROWS[:2], ("x",), ("s", "a", "soon", 1)]): "line 6: column 'timestamp': 'soon' is not a time",
    text([*ROWS[:2], ("s", "a", START, 1, "extra"), *ROWS]): "line 4: 5 columns, where the header has 4",
    text([*ROWS, ("s", "a", START, '"1,234"')]): "line 14: column 'price': '1,234' is not a plain number",
    text([*ROWS, ("s", "2.14537E+08", START, 1)]): "line 14: column 'item_id'.*spreadsheet",
    text([("s", "a", "01/02/2024", 1), ("s", "b", "03/04/2024", 1)]): "several ways.*data.time_format=%d/%m/%Y",
    text([*ROWS, ("NULL", "a", START, 1)]): "line 14: column 'session_id': 'NULL' is empty",
    text([*ROWS, ("undefined", "a", START, 1)]): "line 14: column 'session_id': 'undefined' is empty",
    text([*ROWS, ("s", "a", START, "1.250 €")]): "line 14: column 'price': '1.250 €' is not a plain number",
    '{"session": 1, "item": 2}\n{"session": 1, "item": [3, 4]}\n': "'item' is a list in some records only",
    text([("s", "a", "2024-07-31 08:26:00 BST", 1)]): "line 2: column 'timestamp'",
    'session,item,query\n1,a,x\n1,b,"red shoes\n1,c,y\n2,d,z\n': "line 3: column 'query' opens a quote",
    'session,query,item\n1,"red,a\n1,x,b\n1,"blue,c\n': "line 2: column 'query' opens a quote",
    'session;item;title\n1;a;"Best of\n' + "2;b;x\n" * 50 + "3;c": "line 2: column 'title' opens a quote",
    text([("s", "a", "1.71032E+12", 1)]): "line 2: column 'timestamp'.*rounded. Export the log again",
    "session,item,time\n1,a,08:00:01\n": "'time' has times of day, and no date",
    "session,item,date,time\n1,a,2024-01-31,35\n": "'date' and 'time' could each be the time column",
    '[{"session": 1, "item": 2}, {"session": 1, "ite': "is not valid JSON",
    "session,user,item\n1,2.14537E+08,a\n": "line 2: column 'user': '2.14537E\\+08' is not an id",
    "session,item,seq\n1,a,9007199254740993\n1,b,9007199254740992\n": "line 2: column 'seq'.*too large to order by",
    text([("s", "a", 45321.5, 1)]): "data.time_format=excel",
    '{"session": 1, "item": 2}\n{"session": 1, "ite\n': "line 2: not valid JSON",
    "session,item\n1,café\n".encode("cp1252"): "data.encoding",
}


@pytest.mark.parametrize(("content", "message"), REFUSED.items(), ids=list(REFUSED.values()))
def test_a_doubtful_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_user_can_settle_what_was_refused(read, is_clean):
    ambiguous = text([("s", "a", "01/02/2024", 1)])
    assert clicks(read(ambiguous, time_format="%d/%m/%Y"), "time") == {"s": [(START + 86_400) * 10**6]}
    assert clicks(read(text([("s", "a", 45322, 1)]), time_format="excel"), "time") == {"s": [START * 10**6]}
    assert is_clean(read(text([*ROWS, ("Total", "", "", 84), ("ragged",)]), allow_bad_rows=True))
    with pytest.raises(InputError, match="Did you mean 'item_id'"):
        read(text(), columns={"item": "itm_id"})


def test_a_year_of_two_digits_is_not_in_the_future(read):
    log = text([("s", "a", "31/01/24 00:00", 1), ("s", "b", "01/02/24 00:00", 1)]).replace("/24", "/99")
    assert clicks(read(log), "time") == {"s": [917_740_800 * 10**6, 917_827_200 * 10**6]}
    if datetime.now().year < 2031:
        assert clicks(read(log.replace("/99", "/24")), "time")["s"][0] == START * 10**6


@pytest.mark.parametrize("day", ["1/31/2024 12:00:00 AM", "2024-01-31T00:00:00.000Z", "2024-01-31 00:00:00+00:00"])
def test_a_date_that_is_written_as_a_midnight_is_joined_to_the_time_of_day(read, day):
    assert clicks(read(f"session,item,date,time\ns,a,{day},00:01:00\n"), "time") == {"s": [(START + 60) * 10**6]}


def test_a_list_of_other_items_does_not_replace_the_records_own(read):
    records = [{"session": "s", "item_id": item, "shown": [{"item_id": "x"}, {"item_id": "y"}]} for item in "ab"]
    log = "\n".join(map(json.dumps, records))
    with pytest.raises(InputError, match=r"'item_id' and 'shown\.item_id' could each be"):
        read(log)
    assert clicks(read(log, columns={"item": "item_id"})) == {"s": ["a", "b"]}
    assert clicks(read(log.replace('"a"', "null").replace('"b"', "null"))) == {"s": ["x", "y", "x", "y"]}
    assert clicks(read(log, columns={"item": "shown.item_id"})) == {"s": ["x", "y", "x", "y"]}


def test_an_empty_list_may_stand_for_an_empty_object(read):
    details = [[], {"product_id": "a"}, [], {"product_id": "b"}, []]
    assert clicks(read(json.dumps([{"session": "s", "details": one} for one in details]))) == {"s": ["a", "b"]}


def test_each_login_on_a_shared_device_keeps_the_events_before_it(read):
    visits = [
        ("v", user * (step > 0), f"{user}{step}", START + day * 86_400 + step)
        for day, user in enumerate("ab")
        for step in range(3)
    ]
    found = read(text(visits, header=("anonymous_id", "user", "item", "time"))).to_pylist()
    assert {row["user"]: [event["item"] for event in row["events"]] for row in found} == {
        "a": ["a0", "a1", "a2"],
        "b": ["b0", "b1", "b2"],
    }
