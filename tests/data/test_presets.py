"""Each preset reads its publisher's layout, checked against a count made with the standard library."""

import csv
import json
import re
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from rayrec.config.compose import YAML_ROOT, settings_from
from rayrec.data.reading.log import Log


def rows(path, **dialect):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [row for file in files for row in csv.DictReader(file.read_text().splitlines(), **dialect)]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def ms(text):
    return round(datetime.fromisoformat(text.removesuffix(" UTC")).replace(tzinfo=UTC).timestamp() * 1000)


def diginetica(path):
    return [(row[0], row[2], ms(row[4])) for row in (list(row.values()) for row in rows(path, delimiter=";"))]


def online_retail(path):
    sales = [
        row
        for row in rows(path)
        if row["CustomerID"] and row["InvoiceNo"][0] != "C" and re.match(r"\d", row["StockCode"])
    ]
    return [(row["InvoiceNo"], row["StockCode"], ms(row["InvoiceDate"])) for row in sales]


def eshop(path):
    days = [(row, "{year}-{month:0>2}-{day:0>2}".format(**row)) for row in rows(path, delimiter=";")]
    return [(row["session ID"], row["page 2 (clothing model)"], ms(day)) for row, day in days]


SAMPLES = {
    "diginetica/train-item-views.csv": diginetica,
    "diginetica/sample_train-item-views.csv": diginetica,
    "yoochoose/yoochoose-clicks.dat": lambda p: [(r["s"], r["i"], ms(r["t"])) for r in rows(p, fieldnames="stic")],
    "retailrocket/events.csv": lambda p: [
        (r["visitorid"], r["itemid"], int(r["timestamp"])) for r in rows(p) if r["event"] == "view"
    ],
    "rees46": lambda p: [
        (r["user_session"], r["product_id"], ms(r["event_time"])) for r in rows(p) if r["event_type"] == "view"
    ],
    "otto/train.jsonl": lambda p: [
        (str(r["session"]), str(e["aid"]), e["ts"]) for r in lines(p) for e in r["events"] if e["type"] == "clicks"
    ],
    "amazon/reviews_5.json": lambda p: [(r["reviewerID"], r["asin"], r["unixReviewTime"] * 1000) for r in lines(p)],
    "yelp/review.json": lambda p: [
        (r["user_id"], r["business_id"], ms(r["date"])) for r in lines(p) if r["date"] >= "2015"
    ],
    "online_retail": online_retail,
    "eshop": eshop,
}


def events(preset, path):
    # The Yelp sample ends before the preset's first day.
    earlier = {"data.where": "date >= '2015-01-01'"} if preset == "yelp" else {}
    log = Log.open(str(path), settings_from({"data": preset, "data.path": str(path)} | earlier).data)
    table = pa.concat_tables(table for index in range(len(log.sources)) for table in log.events(index))
    return [(row["key"], row["item"], row["time"] / 1000) for row in table.to_pylist() if not row["dropped"]]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_public_sample_reads_correctly(public_data, sample):
    path = public_data / "raw" / sample
    expected = SAMPLES[sample](path)
    assert expected
    assert Counter(events(sample.split("/")[0], path)) == Counter(expected)


@pytest.mark.parametrize(
    ("preset", "content", "expected"),
    [
        ("movielens", "1::20::5::978300760\n", ("1", "20", 978300760_000)),
        (
            "tmall",
            "user_id,item_id,cat_id,seller_id,brand_id,time_stamp,action_type\n7,8,1,1,1,0829,0\n",
            ("7-0829", "8", ms("2014-08-29")),
        ),
    ],
)
def test_a_documented_layout_reads_correctly(tmp_path, preset, content, expected):
    (tmp_path / "log.dat").write_text(content)
    assert events(preset, tmp_path / "log.dat") == [expected]


@pytest.mark.parametrize("preset", [file.stem for file in (YAML_ROOT / "data").glob("[!_]*.yaml")])
def test_every_preset_is_valid_and_documented(preset):
    assert settings_from({"data": preset, "data.path": "log"}) != settings_from({"data.path": "log"})
    assert f"`{preset}`" in (YAML_ROOT / "data" / "README.md").read_text()
