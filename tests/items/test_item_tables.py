import json

import numpy as np
import pandas as pd
import pytest

from rayrec.data.extending import extended
from rayrec.data.preparation.attributes import read_item_rows
from rayrec.errors import InputError
from tests.data.prepared import finding
from tests.items.shop import KINDS, event_log, item_table

SMALL = event_log(100)


def values(shards, item, *names):
    items = shards.items()
    return list(items.attributes.values(items.ids.look_up([item]), names)[0].values())


def test_text_categories_and_price_are_learned_but_no_count_date_link_or_code(described):
    table = item_table()
    table["category_id"] = table.index // 22
    table["external"] = [f"B00{number:X}ZZ" for number in table.index]
    table["last_sold"] = [f"2024-01-{number % 28 + 1:02}" for number in table.index]
    table["revenue"] = [f"${number % 9},000" for number in table.index]
    table["image"] = [f"https://shop.example/{number % 9} a.png" for number in table.index]
    shards = described(SMALL, table)
    assert shards.summary.attributes == ["price", "title", "brand", "tags", "category_id"]
    assert "units_sold" in finding(shards, "unlearned_attributes").text
    assert values(shards, "p12", "price", "external", "category_id", "available") == [3.04, "B00CZZ", "0", True]


def test_attributes_can_be_named(described):
    assert described(SMALL, item_table(), item_attributes=["Name", "UNITS_SOLD"]).summary.attributes == [
        "title",
        "units_sold",
    ]
    with pytest.raises(InputError, match="Did you mean 'brand'"):
        described(SMALL, item_table(), item_attributes=["brnd"])


def test_listed_items_with_no_events_join_the_catalogue_only_if_something_is_learned(described, fold):
    assert np.count_nonzero(fold.catalogue.popularity == 0) == 20
    assert described(SMALL, item_table(), item_attributes=[]).fold("valid").catalogue.popularity.all()


def test_a_table_of_float_ids_describes_a_log_of_whole_ones(described):
    table, events = item_table().assign(sku=lambda rows: rows.index.astype(float)), SMALL.replace({"p": ""}, regex=True)
    catalogue = described(events, table).fold("valid").catalogue
    assert len(catalogue.items) == len(table)
    assert catalogue.attributes.vectors.any(1).all()


def test_a_logs_own_titles_tell_training_nothing_of_the_test(described):
    events = SMALL.merge(item_table().rename(columns={"sku": "item", "Name": "Description"})[["item", "Description"]])
    changed, in_test = events.copy(), events["session"] >= 90
    changed.loc[in_test, "Description"] = "renamed mug"
    changed.loc[changed.index[-1], "item"] = "novelty"
    one, other = described(events), described(changed)
    before, after = one.fold("valid").catalogue, other.fold("valid").catalogue
    assert one.summary.attributes == ["title"]
    assert before.items.ids == after.items.ids
    assert np.array_equal(before.attributes.vectors, after.attributes.vectors)
    assert values(other, changed["item"].iloc[-2], "title") == ["renamed mug"]


def test_a_window_keeps_the_titles_that_only_the_earlier_log_has(described):
    events = event_log(120).assign(title=lambda rows: "old thing " + rows["item"])
    window = events[events["session"] >= 100].assign(title="new thing")
    both, _ = extended(described(events[events["session"] < 100], split="none"), described(window, split="none"), False)
    only_earlier = min(set(events["item"]) - set(window["item"]))
    assert values(both, only_earlier, "title") == [f"old thing {only_earlier}"]
    assert values(both, window["item"].iloc[0], "title") == ["new thing"]
    assert both.fold(None).catalogue.attributes.vectors.any(1).all()


def test_a_changed_table_is_another_log(described):
    tables = (item_table(), item_table()[::-1], item_table().assign(available="yes"))
    same, reordered, changed = (described(SMALL, table).summary.fingerprint for table in tables)
    assert same == reordered != changed


@pytest.mark.parametrize("kinds", [KINDS, "马克杯 台灯 帐篷 外套 小说 自行车 沙发 鼓 风筝 花瓶".split()])  # noqa: SIM905
def test_titles_that_share_a_word_are_alike_with_or_without_spaces(described, kinds):
    table = item_table(kinds)[["sku", "Name"]]
    if kinds != KINDS:
        table["Name"] = [f"{'红蓝旧'[n % 3]}色{kinds[n // 22]}{'一二三四五六七'[n % 7]}号" for n in table.index]
    vectors = described(SMALL, table).items().attributes.vectors / 127
    cosines, kind = vectors @ vectors.T, table.index.to_numpy() // 22
    assert cosines[kind[:, None] == kind].mean() > cosines[kind[:, None] != kind].mean() + 0.2


@pytest.mark.parametrize(("attributes", "name"), [(["title"], "title"), (["title", "description"], "description")])
def test_a_description_is_the_title_unless_the_model_has_both(tmp_path, attributes, name):
    (file := tmp_path / "items.csv").write_text("id,description\nmug,Blue\n")
    assert read_item_rows(str(file), attributes=attributes) == [{"id": "mug", name: "Blue"}]


def test_formats_give_the_same_rows(tmp_path):
    rows = [{"id": "007", "title": 'A "B"; <i>c</i>', "tags": ["x", "y", "z"], "price": 3.04, "in_stock": 0}]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame(rows).assign(tags="x|y|z").to_csv(tmp_path / "a.csv", index=False, sep=";")
    with (tmp_path / "a.csv").open("a") as file:
        file.write("Total;;;3.04;\n")
    expected = [{"id": "007", "title": rows[0]["title"], "tags": "x|y|z", "price": 3.04, "available": "false"}]
    assert [read_item_rows(str(file)) for file in tmp_path.iterdir()] == [expected] * 3


def test_a_flag_that_is_neither_true_nor_false_is_refused(described):
    with pytest.raises(InputError, match=r"column 'available'.*'soon'"):
        described(SMALL, item_table().assign(available="soon"))


def test_a_log_of_float_ids_still_answers_to_whole_ones_beside_a_table(described):
    table, events = item_table().assign(sku=lambda rows: rows.index), SMALL.assign(item=SMALL["item"].str[1:] + ".0")
    catalogue = described(events, table).fold("valid").catalogue
    assert len(catalogue.items) == len(table)
    assert catalogue.items.look_up(list(map(str, table.index))).min() == 0


def test_codes_in_a_column_with_a_gap_are_whole_numbers(described):
    table = item_table().assign(category_id=lambda rows: (rows.index // 22).where(rows.index > 0))
    assert values(described(SMALL, table), "p70", "category_id") == ["3"]


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"title": ["red mug", "blue lamp", "old tent"]},
        {"last_sold": ["Nov 3, 2023"] * 3, "sold": ["12 sold"] * 3, "total_valid": [3, 3, 4]},
    ],
)
def test_a_table_with_nothing_to_learn_from_is_no_error(described, columns):
    shards = described(SMALL, pd.DataFrame({"sku": ["p1", "p2", "p3"]} | columns))
    assert shards.summary.attributes == []
    assert list(shards.fold("valid").catalogue.attributes.kinds) == list(columns)


def test_a_table_is_read_with_the_logs_care_for_ids(tmp_path):
    (file := tmp_path / "items.csv").write_text("id,Colour,colour,in_stock\n7,a,b,0\n7,c,d,5\n8,e,f,0\nNULL,g,h,1\n")
    assert read_item_rows(str(file)) == [
        {"id": "7", "Colour": "a", "colour": "b", "available": "true"},
        {"id": "8", "Colour": "e", "colour": "f", "available": "false"},
    ]
    file.write_text("id,title\n7,mug\n2.14537E+08,lamp\n")
    with pytest.raises(InputError, match=r"line 3.*spreadsheet"):
        read_item_rows(str(file))


def test_an_attribute_that_an_item_gains_in_the_test_is_not_learned(described):
    shards = described(SMALL.assign(brand=np.where(SMALL["session"] >= 90, "Hot", None)))
    assert not shards.fold("valid").catalogue.attributes.vectors.any()


def test_a_column_of_the_log_may_be_empty(described):
    assert described(SMALL.assign(brand=None)).summary.attributes == []
    assert "title" in described(SMALL.assign(category=None), item_table()).summary.attributes


def test_rounded_totals_and_ratings_are_not_learned(described):
    table = item_table()[["sku", "brand"]]
    table = table.assign(sold=[f"{n % 3}.2k" for n in table.index], rating=[f"4.{n % 3} out of 5" for n in table.index])
    assert described(SMALL, table).summary.attributes == ["brand"]


def test_a_tables_column_counts_in_any_case(described):
    shards = described(SMALL.assign(Category="old"), item_table().assign(Category="new"))
    assert values(shards, "p12", "category") == ["new"]


def test_an_item_with_no_price_in_the_table_has_its_newest_in_the_log(described):
    rows = [(1, "x", 5, 10), (1, "y", 9000, 1), (2, "x", 3000, 20), (2, "y", 3001, 1)]
    log = pd.DataFrame(rows, columns=["session", "item", "time", "price"]).eval("time = time + 1700000000")
    catalogue = described(log, pd.DataFrame({"sku": ["y"], "price": [2]}), split="none").fold(None).catalogue
    assert catalogue.attributes.values(catalogue.items.look_up(["x", "y"]), ["price"]) == [{"price": 20}, {"price": 2}]


def test_cold_items_of_a_table_of_float_ids_are_spelled_as_the_log_would(described):
    table, events = item_table().assign(sku=lambda rows: rows.index * 1.0), SMALL.assign(item=SMALL["item"].str[1:])
    assert set(described(events, table).items().ids.ids.to_pylist()) == set(map(str, table.index))


def test_a_misspelt_attribute_is_refused_although_nothing_describes_the_items(described):
    with pytest.raises(InputError, match="colur"):
        described(SMALL, item_attributes=["colur"])


def test_new_days_keep_the_logs_attributes_and_lose_those_that_left_the_table(described):
    earlier = described(SMALL.assign(category="mugs"), item_table())
    newer = described(SMALL, item_table().drop(columns="brand"), split="none")
    assert {"category", "brand"} & newer.items().over(earlier.items()).attributes.kinds.keys() == {"category"}
