"""Exports as shops have them give the clean log's sessions, or a message that leads there."""

import json
import zipfile

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayrec.config.data import FORMAT_1_READING, DataConfig
from rayrec.data.catalogue import Vocabulary
from rayrec.data.reading.formats import open_table
from rayrec.errors import InputError
from rayrec.storage import Location
from tests.data.prepared import checked, contents, finding, prepare

PRICES = {"tea": 3.5, "rug": 2400.25, "fan": 18, "oil": 7.75, "map": 12, "bag": 40}
VISITS = [[list(PRICES)[(visit + step) % 6] for step in range(3)] for visit in range(12)]
CLEAN = pd.DataFrame(
    (f"v{visit}", item, pd.Timestamp("2023-10-14 10:00:07") + pd.Timedelta(days=visit, minutes=3 * step))
    for visit, items in enumerate(VISITS)
    for step, item in enumerate(items)
).set_axis(["session_id", "item_id", "timestamp"], axis=1)
NUMBER = np.arange(len(CLEAN)) // 3  # of each row's visit
MICROSECONDS = CLEAN["timestamp"].astype("datetime64[us]").astype("int64")
SKUS = CLEAN.assign(item_id=CLEAN["item_id"].map({item: 9100 + number for number, item in enumerate(PRICES)}))


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="log.csv", **options):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(file, index=False, **options)
        return file

    return save


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    CLEAN.to_csv(file := tmp_path_factory.mktemp("clean") / "log.csv", index=False)
    return prepare(file).summary.fingerprint


def visits(shards):
    """All sessions' items, oldest session first."""
    fold = shards.fold(None)
    items = fold.catalogue.items.decode(fold.train.events.items)
    return [own.tolist() for own in np.split(np.array(items), fold.train.offsets[1:-1])]


def prices(shards):
    fold = shards.fold(None)
    return dict(zip(fold.catalogue.items.decode(fold.train.events.items), fold.train.events.prices, strict=True))


@pytest.mark.parametrize("partition_by", [None, ["session_id"]])
def test_a_delta_table_gives_its_current_rows(tmp_path, clean, partition_by):
    for rows in (CLEAN[:20], CLEAN[20:], CLEAN.assign(item_id="deleted")):
        deltalake.write_deltalake(tmp_path / "table", pa.table(rows), mode="append", partition_by=partition_by)
    deltalake.DeltaTable(tmp_path / "table").delete("item_id = 'deleted'")
    deltalake.DeltaTable(tmp_path / "table").optimize.compact()
    for path in (tmp_path / "table", tmp_path):
        assert prepare(path, duplicates="keep").summary.fingerprint == clean


def test_tables_whose_replaced_files_cannot_be_told_are_refused(tmp_path, saved):
    deltalake.write_deltalake(tmp_path / "a", pa.table(CLEAN), configuration={"delta.enableDeletionVectors": "true"})
    saved(CLEAN, "b/data/1.csv"), saved(CLEAN, "b/metadata/v1.metadata.json")
    for name, message in (("a", "deletion vectors"), ("b", "Iceberg")):
        with pytest.raises(InputError, match=message):
            checked(tmp_path / name)


def test_folder_names_are_columns(tmp_path, clean):
    days = pd.DataFrame({"user_id": NUMBER % 4, "item_id": CLEAN["item_id"], "date": CLEAN["timestamp"].dt.date})
    pq.write_to_dataset(pa.table(days), tmp_path / "days", ["date"])
    for path in ("days", "days/date=2023-*", "days/*/*.parquet"):
        assert visits(shards := prepare(tmp_path / path)) == VISITS
    assert "2023-10-25" in finding(shards, "test_period").text
    (tmp_path / "days" / "date=2023-10-25").rename(tmp_path / "days" / "date=2023-10-26")
    assert "2023-10-26" in finding(prepare(tmp_path / "days"), "test_period").text

    events = pd.concat([CLEAN.assign(event_type="product view"), CLEAN[::3].assign(event_type="purchase")])
    pq.write_to_dataset(pa.table(events.reset_index(drop=True)), tmp_path / "events", ["event_type"])
    assert prepare(tmp_path / "events", events=["product view"]).summary.fingerprint == clean


def test_archives_workbooks_and_empty_parts(tmp_path, saved, clean):
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/1.csv", CLEAN[:10].to_csv(index=False))
        archive.writestr("export/2.parquet", CLEAN[10:].to_parquet(index=False))
        archive.writestr("README.txt", "Exported on Monday\n")
        archive.writestr("__MACOSX/._1.csv", b"\0\5")
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Note": ["Exported on Monday"]}).to_excel(book, sheet_name="About", index=False)
        CLEAN[:10].to_excel(book, sheet_name="October", index=False, startrow=2)
        CLEAN[10:].to_excel(book, sheet_name="Later", index=False)
    saved(CLEAN, "parts/part-1.csv").with_name("part-0.csv").touch()
    for name in ("log.zip", "log.xlsx", "parts"):
        assert prepare(tmp_path / name).summary.fingerprint == clean
    for name in ("bad.zip", "bad.xlsx"):
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            checked(saved(CLEAN, name, compression=None))


def test_a_workbooks_numbers_are_ids_unless_it_has_rounded_them(tmp_path):
    SKUS.to_excel(tmp_path / "log.xlsx", index=False)
    assert visits(prepare(tmp_path / "log.xlsx"))[0] == ["9100", "9101", "9102"]
    SKUS.assign(item_id=SKUS["item_id"] + 10**17).to_excel(tmp_path / "log.xlsx", index=False)
    with pytest.raises(InputError, match=r"line 2: column 'item_id'.*spreadsheet"):
        checked(tmp_path / "log.xlsx")


@pytest.mark.parametrize("item", [None, "items", "items.item_id"])
def test_nested_analytics_events_in_json_and_parquet(tmp_path, item):
    records = [
        {
            "event_date": row.timestamp.strftime("%Y%m%d"),
            "event_timestamp": str(moment),
            "event_params": [{"key": "page", "value": {"int_value": 1}}],
            "user_pseudo_id": f"{row.Index // 3}.77",
            "items": items,
        }
        for row, moment in zip(CLEAN.itertuples(), MICROSECONDS, strict=True)
        for items in ([], [{"item_id": row.item_id, "price": PRICES[row.item_id]}])
    ]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (tmp_path / "log.json").write_text(json.dumps(records, indent=2))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "log.parquet")
    found = [prepare(tmp_path / f"log.{kind}", **{"columns.item": item}) for kind in ("jsonl", "json", "parquet")]
    assert len({shards.summary.fingerprint for shards in found}) == 1
    assert (visits(found[0]), prices(found[0]), found[0].summary.dropped) == (VISITS, PRICES, {"no_item": 36})


def test_a_list_of_ids_is_unfolded(tmp_path):
    pq.write_table(pa.table({"session": range(12), "basket": VISITS}), tmp_path / "log.parquet")
    assert visits(prepare(tmp_path / "log.parquet", **{"columns.item": "basket"})) == VISITS
    (tmp_path / "ids.json").write_text('["tea", 7]')
    table = open_table(Location.of(tmp_path / "ids.json"), DataConfig())
    assert next(table.read(table.names))["item"].to_pylist() == ["tea", "7"]


def test_the_anonymous_id_is_the_visitor(tmp_path, saved):
    users = [f"u{visit}" if visit % 2 and row % 3 else None for row, visit in enumerate(NUMBER)]
    flat = CLEAN.rename(columns={"session_id": "anonymous_id"}).assign(user_id=users)
    records = [
        {"type": "track", "event": "Viewed", "anonymousId": visitor, "userId": user, "timestamp": str(moment)}
        | {"properties": {"product_id": item}}
        for (visitor, item, moment), user in zip(CLEAN.to_numpy(), users, strict=True)
    ]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    nested = prepare(tmp_path / "log.jsonl", **{"columns.item": "properties.product_id"})
    assert visits(nested) == visits(prepare(saved(flat))) == VISITS
    assert len(nested.fold(None).catalogue.users) == 6


@pytest.mark.parametrize("others", [{}, {"user_id": None}])
def test_visitors_who_share_a_session_id_are_kept_apart(saved, others):
    moments = 1_700_000_000 + NUMBER // 2 * 86_400 + NUMBER % 2 + np.arange(36) % 3 * 60
    log = CLEAN.assign(session_id=NUMBER // 2, user_pseudo_id=NUMBER + 0.5, timestamp=moments, **others)
    assert visits(prepare(saved(log.sort_values("timestamp")))) == VISITS


def test_orders_are_sessions_in_the_order_of_their_lines(saved):
    lines = {"order_id": 500 + NUMBER, "user_id": NUMBER % 4, "order_number": NUMBER // 4}
    log = pd.DataFrame(lines | {"add_to_cart_order": np.arange(36) % 3, "product_id": CLEAN["item_id"]})
    shards = prepare(saved(log[::-1]))
    assert sorted(visits(shards)) == sorted(VISITS)
    assert "order_number" in finding(shards, "unused_order").text


def test_an_order_id_that_only_purchases_have_is_not_the_session(saved):
    log = CLEAN.rename(columns={"session_id": "user_id"}).assign(order_id=np.where(np.arange(36) % 3 == 2, "A1", ""))
    assert visits(prepare(saved(log))) == VISITS


def test_customer_0_is_the_guests_only_if_far_the_busiest(saved):
    moments = CLEAN["timestamp"].min() + pd.to_timedelta(NUMBER * 5, "min")
    orders = CLEAN.assign(session_id=NUMBER, customer_id=NUMBER * (NUMBER > 5), timestamp=moments)
    shards = prepare(saved(orders.rename(columns={"session_id": "order_id"})))
    assert (visits(shards), len(shards.fold(None).catalogue.users)) == (VISITS, 6)
    without_orders = prepare(saved(orders.drop(columns="session_id")))
    assert (visits(without_orders), without_orders.summary.dropped) == (VISITS[6:], {"guest": 18})
    real = prepare(saved(pd.DataFrame({"user_id": NUMBER, "item_id": CLEAN["item_id"]}), sep=" "))
    assert (visits(real), len(real.fold(None).catalogue.users)) == (VISITS, 12)


def test_a_shops_own_order_export(saved):
    moments = (CLEAN["timestamp"].dt.floor("h")).dt.strftime("%F %T -0400")
    log = pd.DataFrame({"Name": "#" + CLEAN["session_id"], "Created at": moments, "Lineitem sku": CLEAN["item_id"]})
    log["Lineitem price"] = [f"{PRICES[item]:,.2f}" for item in CLEAN["item_id"]]
    shards = prepare(saved(log), **{"columns.session": "Name"})
    assert (visits(shards), prices(shards)) == (VISITS, PRICES)
    log["Lineitem price"] = log["Lineitem price"].str.translate({ord(","): ".", ord("."): ","})
    assert prices(prepare(saved(log, sep=";"), **{"columns.session": "Name"})) == PRICES


@pytest.mark.parametrize("time", [None, "Time"])
def test_a_date_and_a_time_of_day_are_joined(saved, clean, time):
    log = CLEAN.assign(Date=CLEAN["timestamp"].dt.date, Time=CLEAN["timestamp"].dt.time).drop(columns="timestamp")
    assert prepare(saved(log), **{"columns.time": time}).summary.fingerprint == clean


def test_a_tab_separated_id_keeps_its_quotes(tmp_path):
    (tmp_path / "log.tsv").write_text(CLEAN.to_csv(index=False, sep="\t").replace("tea", '"green" tea'))
    assert visits(prepare(tmp_path / "log.tsv"))[0] == ['"green" tea', "rug", "fan"]


@pytest.mark.parametrize("column", ["item_id", "user_id"])
def test_an_id_with_and_without_point_zero_needs_a_choice(tmp_path, saved, column):
    log = SKUS.assign(user_id=9100 + NUMBER % 6)
    saved(log[:18], "days/1.csv"), saved(log[18:].astype({column: float}), "days/2.csv")
    with pytest.raises(InputError, match=r"both '9100' and '9100.0'.*point_zero=strip.*point_zero=keep"):
        prepare(tmp_path / "days")
    assert prepare(tmp_path / "days", point_zero="strip").summary.fingerprint == prepare(saved(log)).summary.fingerprint
    catalogue = prepare(tmp_path / "days", point_zero="keep").fold(None).catalogue
    assert len(catalogue.items) + len(catalogue.users) == 18


def test_ids_that_all_end_in_point_zero_answer_without_it():
    floats, mixed = (Vocabulary(pa.array(ids, pa.large_string())) for ids in (["5.0", "7.0"], ["5.0", "7"]))
    assert (
        floats.look_up(["7", "7.0", "8"]).tolist() == floats.encode(pa.array(["7", "7.0", "8"])).tolist() == [1, 1, -1]
    )
    assert mixed.look_up(["5"]).tolist() == [-1]


def test_an_item_table_prices_the_log_or_is_refused(saved):
    log, table = saved(SKUS), pd.DataFrame({"id": range(9100, 9106), "price": PRICES.values()})
    expected = dict(zip(map(str, table["id"]), table["price"], strict=True))
    for variant in (table, table.astype(float), table.set_axis(["Variant SKU", "Variant Price"], axis=1)):
        assert prices(prepare(log, items_path=saved(variant, "items.csv"))) == expected
    assert finding(prepare(log, items_path=saved(table[:4], "items.csv")), "unlisted_items").count == 2
    with pytest.raises(InputError, match=r"no id of the item table is in the log. It has '09100', and the log '9100'"):
        prepare(log, items_path=saved(table.assign(id="0" + table["id"].astype(str)), "items.csv"))
    named = saved(table.set_axis(["Code", "Cost"], axis=1), "items.csv")
    with pytest.raises(InputError, match=r"data.item_columns.id=NAME among: Code, Cost"):
        checked(log, items_path=named)
    assert prices(prepare(log, items_path=named, item_columns={"id": "Code", "price": "Cost"})) == expected


def test_the_movielens_preset_reads_the_later_releases_too(saved):
    log = pd.DataFrame([(u, (u + n) % 6, 4, 978_300_000 + u * 999 + n) for u in range(12) for n in range(6)])
    summary = prepare(saved(log, header=["userId", "movieId", "rating", "timestamp"]), data="movielens").summary
    assert (summary.events, summary.sessions, summary.items) == (72, 12, 6)


def test_the_settings_of_format_1_take_every_row_as_it_is(saved):
    log = CLEAN.rename(columns={"session_id": "user_id"}).assign(order_id=NUMBER // 2, quantity=-1)
    log.loc[:3, "item_id"] = ["NULL", "tea\xa0", "7", "7.0"]
    log.loc[4, "timestamp"] = pd.Timestamp("2100-01-01")
    shards = prepare(saved(pd.concat([log, log])), **FORMAT_1_READING)
    assert (shards.summary.events, shards.summary.sessions, shards.summary.dropped) == (72, 13, {})
    assert contents(shards)["train"]["v0#1"] == ["NULL", "NULL", "tea\xa0", "tea\xa0", "7", "7"]


def test_files_are_known_by_their_endings_as_people_give_them(saved, tmp_path, clean):
    saved(CLEAN[:18], "folder/log.csv.1")
    saved(CLEAN[18:], "folder/LOG.CSV.2.GZ", compression="gzip")
    saved(CLEAN, "folder/log.csv.bak")
    CLEAN.to_parquet(tmp_path / "log.parquet.gzip", compression="gzip")
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("./log.csv", CLEAN.to_csv(index=False))
    for name in ("folder", "log.parquet.gzip", "log.zip"):
        assert visits(prepare(tmp_path / name)) == VISITS


def test_columns_that_only_the_later_files_have_are_read(saved):
    saved(CLEAN[:18], "days/1.csv")
    later = saved(CLEAN[18:].assign(event=["view", "view", "remove"] * 6, title="a thing"), "days/2.csv")
    shards = prepare(later.parent)
    assert shards.summary.context.types.names == ("remove", "view")
    assert "title" in shards.items().attributes.kinds


@pytest.mark.parametrize("typed", ["train", "test"])
def test_a_log_or_its_given_test_may_lack_the_event_column(saved, typed):
    parts = {"train": CLEAN[:27], "test": CLEAN[27:]}
    parts[typed] = parts[typed].assign(event=np.resize(["view", "view", "cart"], len(parts[typed])))
    shards = prepare(saved(parts["train"], "train.csv"), test_path=saved(parts["test"], "test.csv"))
    untyped = contents(shards, "type")["test" if typed == "train" else "train"]
    assert set().union(*untyped.values()) == {shards.summary.context.types.place("view")}


def test_guests_are_found_in_daily_files_as_in_one(saved):
    for day in range(8):
        users = np.repeat([0, 0, 0, *range(10 * day + 1, 10 * day + 7)], 3)
        file = saved(CLEAN[:27].assign(session_id=NUMBER[:27] + 10 * day, user_id=users), f"days/{day}.csv")
    assert finding(prepare(file.parent, split="none"), "guests")
