import json
from collections import Counter

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayrec
from rayrec.commands import run
from rayrec.errors import InputError
from tests.items.shop import ids, item_table, kind_of

ITEMS = item_table().set_index("sku").to_dict("index")


@pytest.fixture(scope="module")
def shared(bundle):
    return rayrec.load(bundle)


@given(
    history=st.lists(st.sampled_from(list(ITEMS)), max_size=3),
    k=st.integers(1, 30),
    brands=st.sets(st.integers(0, 5), max_size=3),
    tag=st.sampled_from(["SALE ", "gift", "sale|gift"]),
    lowest=st.integers(0, 55),
    caps=st.dictionaries(st.sampled_from(["brand", "tags"]), st.integers(1, 4)),
)
def test_rules_pick_from_the_unfiltered_list_in_its_order(shared, history, k, brands, tag, lowest, caps):
    where = {"Tags": tag, "price": {"min": lowest}} | ({"brand": [f"brand {one}" for one in brands]} if brands else {})
    expected, taken = [], Counter()
    for name in ids(shared.recommend(history, k=len(ITEMS))):
        item = ITEMS[name]
        groups = [(attribute, item[attribute]) for attribute in caps if isinstance(item[attribute], str)]
        is_wanted = tag.lower().strip() in item["tags"] and item["price"] >= lowest
        is_wanted &= not brands or item["brand"] in [f"Brand {one}" for one in brands]
        if is_wanted and all(taken[group] < caps[group[0]] for group in groups):
            expected.append(name)
            taken.update(groups)
    assert ids(shared.recommend(history, k=k, where=where, max_per=caps)) == expected[:k]


def test_a_price_is_met_as_it_was_written(shared):
    assert ids(shared.recommend(["p0"], where={"price": {"min": 3.04, "max": 3.04}})) == ["p12"]
    assert ids(shared.recommend(["p0"], where={"price": 3.04})) == ["p12"]


def test_an_item_that_the_table_marks_as_unavailable_is_never_listed(shared):
    assert set(ITEMS) - set(ids(shared.recommend(["p0"], k=500))) == {"p1"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"brnad": "x"}}, "Did you mean 'brand'"),
        ({"max_per": {"tag": 1}}, "Did you mean 'tags'"),
        ({"fields": ["titel"]}, "Did you mean 'title'"),
        ({"where": {"brand": {"min": 1}}}, "not a number"),
        ({"where": {"price": "cheap"}}, "is a number"),
        ({"explain": True, "k": 5000}, "at most 1000"),
    ],
)
def test_a_mistaken_rule_is_named(shared, options, message):
    with pytest.raises(InputError, match=message):
        shared.recommend(["p0"], **options)


def test_fields_and_reasons(shared):
    answer = shared.recommend(["p2", "p30"], k=20, fields=["title", "price"], explain=True)
    assert ids(answer) == ids(shared.recommend(["p2", "p30"], k=20))
    for item in answer.items:
        assert item.fields == {"title": ITEMS[item.id]["Name"], "price": pytest.approx(ITEMS[item.id]["price"])}
        assert kind_of(item.id) > 1 or kind_of(item.because[0]) == kind_of(item.id)
    assert shared.recommend(["?"], explain=True).items[0].because == ["popular"]


def test_similar_items_are_alike_and_never_the_item_itself(shared):
    assert "p2" not in ids(shared.similar(["p2"], k=500, exclude_seen=False))
    assert {kind_of(item) for item in ids(shared.similar(["p2"], k=5, where={"tags": "gift"}))} == {0}


def test_items_are_found_by_the_words_of_their_titles(shared):
    found = shared.find_items("MUG red", k=100)
    assert {item.id for item in found} == {name for name, item in ITEMS.items() if "red mug" in item["Name"]}


def test_the_command_and_batch_scoring_keep_the_rules(head, bundle, shared, tmp_path, capsys):
    flags = ["--where", '{"tags": "sale"}', "--max-per", '{"brand": 1}', "--fields", "title,available", "--explain"]
    options = {"where": {"tags": "sale"}, "max_per": {"brand": 1}, "fields": ["title", "available"], "explain": True}
    expected = shared.recommend(["p0", "p2"], **options).items
    assert run(["recommend", str(bundle), "p0", "p2", "--json", *flags]) == 0
    assert [item["fields"] for item in json.loads(capsys.readouterr().out)["items"]] == [one.fields for one in expected]
    (tmp_path / "log.csv").write_text("session,item\n1,p0\n1,p2\n")
    assert run(["recommend", str(bundle), f"data.path={tmp_path}/log.csv", "--output", f"{tmp_path}/out", *flags]) == 0
    (row,) = pq.read_table(tmp_path / "out").to_pylist()
    assert list(zip(row["items"], row["fields"], row["because"], strict=True)) == [
        (one.id, one.fields, one.because) for one in expected
    ]
