"""Nothing but what shoppers did earns a figure: no sort order, bot, copy, stray time or look at the future."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrec.config.evaluation import EvalConfig
from rayrec.data.context import MAX_HISTORY
from rayrec.data.preparation.in_memory import ListedBlocks
from rayrec.data.preparation.ranks import value_at
from rayrec.data.sessions import ANONYMOUS, SECOND
from rayrec.errors import InputError
from rayrec.evaluation.results import evaluate
from rayrec.pipeline import Pipeline
from rayrec.testing.logs import fitted
from tests.data.prepared import contents, finding, prepare
from tests.logs import small_recipe

START, DAY, ITEMS = 1_700_006_400, 86_400, 200  # a midnight
CHANCE = 20 / ITEMS


def log_of(clicks, gap=61, pause=0, first=START + 7):
    """Sessions `gap` seconds apart, whose events are `pause` seconds apart."""
    rows = [
        (n, item, first + n * gap + step * pause) for n, items in enumerate(clicks) for step, item in enumerate(items)
    ]
    return pd.DataFrame(rows, columns=["session", "item", "time"])


def noise(count=2000, length=8, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.choice(ITEMS, length, replace=False) for _ in range(count)]


def by_day(log):
    return log.assign(time=START + log["session"] // 50 * DAY)


@pytest.fixture
def prepared(tmp_path):
    def save_and_prepare(log, **settings):
        log.to_csv(tmp_path / "log.csv", index=False)
        return prepare(tmp_path / "log.csv", events_per_shard=len(log) // 3, **settings)

    return save_and_prepare


def result(shards):
    fold = shards.fold("test")
    model = fitted(small_recipe("item_knn"), fold)
    return evaluate(Pipeline(model, fold.catalogue.popularity), fold.held_out, EvalConfig())


@pytest.mark.parametrize("coarsen", [lambda log: log, by_day], ids=["exact times", "dates"])
@pytest.mark.parametrize("falling", [False, True])
def test_sorted_baskets_of_noise_score_at_chance(prepared, coarsen, falling):
    log = coarsen(log_of([sorted(items, reverse=falling) for items in noise()]))
    shards = prepared(log)
    assert result(shards)["recall@20"] == pytest.approx(CHANCE, abs=0.025)
    assert "sorted them by id, so they are shuffled" in finding(shards, "ties").text
    assert result(prepared(log, ties="rows"))["recall@20"] > 2 * CHANCE


SORTS = {
    "as text": lambda n, items: sorted(items, key=str),
    "either way": lambda n, items: sorted(items, reverse=n % 2),
    "a twentieth of them": lambda n, items: items if n % 20 else sorted(items),
}


@pytest.mark.parametrize("sort", SORTS)
def test_any_sort_by_id_gives_the_same_shards(prepared, sort):
    baskets = noise(400)
    log = log_of([SORTS[sort](n, items) for n, items in enumerate(baskets)])
    assert prepared(log).summary.fingerprint == prepared(log_of(baskets), ties="shuffle").summary.fingerprint


@pytest.mark.parametrize("length", [2, 3, 6])
def test_short_sorted_baskets_with_no_times_are_found(prepared, length):
    assert prepared(log_of(map(sorted, noise(400, length))).drop(columns="time")).summary.baskets
    assert not prepared(log_of(noise(400, length)).drop(columns="time")).summary.baskets


def test_a_planted_pattern_under_dates_keeps_its_order_and_is_learned(prepared):
    rng = np.random.default_rng(0)
    cycle = rng.permutation(ITEMS)
    clicks = [cycle[(rng.integers(ITEMS) + np.arange(5)) % ITEMS] for _ in range(2000)]
    shards = prepared(by_day(log_of(clicks)))
    assert contents(shards)["train"]["0"] == list(map(str, clicks[0]))
    assert result(shards)["mrr@20"] > 0.95
    assert "baskets" not in result(shards)


def test_the_rest_of_a_basket_is_found_where_items_go_together(prepared):
    rng = np.random.default_rng(0)
    shelves = [sorted(rng.integers(20) * 10 + rng.choice(10, 6, replace=False)) for _ in range(2000)]
    planted, random = (result(prepared(log_of(map(sorted, baskets))))["baskets"] for baskets in (shelves, noise()))
    assert (planted["queries"], planted["recall@20"], planted["hit_rate@20"]) == (200, 1, 1)
    assert planted["precision@20"] == pytest.approx(3 / 20, abs=0.02)  # the rest has one to five items
    assert random["recall@20"] == pytest.approx(CHANCE, abs=0.04)


def with_bot(log, events):
    times = log["time"].max() - events + np.arange(events)
    return pd.concat([log, pd.DataFrame({"session": -1, "item": np.arange(events) % 3, "time": times + 1})])


def test_a_bot_carries_no_figure(prepared):
    log = log_of(noise(), pause=3)
    shards = prepared(with_bot(log, 20_000))
    assert shards.summary.fingerprint == prepared(log).summary.fingerprint
    assert result(shards)["recall@20"] == pytest.approx(CHANCE, abs=0.025)
    assert (finding(shards, "long_session").count, shards.summary.dropped) == (20_000, {"long_session": 20_000})


def test_a_session_of_a_million_events_is_dropped_or_read_through_a_window(prepared):
    log = with_bot(log_of(noise(300), pause=3), 10**6)
    assert prepared(log).summary.events == 2400
    lengths = prepared(log, max_session_length=None, split_by="sessions").fold("test").held_out.histories.lengths
    assert (len(lengths) > 10**6, lengths.max()) == (True, MAX_HISTORY)


def test_copies_are_dropped_where_they_can_be_told_from_second_clicks(prepared):
    exact = log_of([[*items, items[0]] for items in noise(60, 3)], pause=5)
    overlapping = prepared(pd.concat([exact, exact[100:130]]))
    assert overlapping.summary.fingerprint == prepared(exact).summary.fingerprint
    assert overlapping.summary.dropped == {"duplicate": 30}
    assert prepared(pd.concat([exact.assign(event="view"), exact.assign(event="cart")])).summary.dropped == {}

    dated = exact.assign(time=START + exact["session"] * DAY)
    assert finding(prepared(dated), "kept_duplicates").count == 60
    for log in (dated, exact.drop(columns="time")):
        assert prepared(log.loc[log.index.repeat(2)]).summary.fingerprint == prepared(log).summary.fingerprint


@pytest.mark.parametrize("stray", ["2100-01-01", "1970-01-01", "2024-06-01"])
def test_a_row_far_from_the_others_is_unreadable(prepared, stray):
    log = log_of(noise(300, 3), gap=3600, pause=5)
    odd = pd.concat([log, log[:1].assign(time=int(pd.Timestamp(stray).timestamp()))])
    with pytest.raises(InputError, match=r"line 902: column 'time'.*far from the log's other times.*allow_bad_rows"):
        prepared(odd, split="last_days")
    mended, expected = (prepared(one, split="last_days", allow_bad_rows=True).summary for one in (odd, log))
    assert (mended.queries, mended.dropped) == (expected.queries, {"unreadable": 1})


def test_a_pause_in_a_log_makes_no_strays(prepared):
    log = log_of(noise(300, 3), gap=3600, pause=5)
    assert prepared(log.assign(time=log["time"] + (log["session"] > 280) * 200 * DAY)).summary.events == 900


@pytest.mark.parametrize(
    "settings",
    [{"sessions": "user"}, {"sessions": "user", "split": "last_days", "test_days": 9}, {"idle_minutes": 4000}],
    ids=str,
)
def test_no_target_comes_before_the_end_of_training(prepared, settings):
    rng = np.random.default_rng(0)
    times = START + rng.choice(90 * DAY, 3000, replace=False)
    shards = prepared(
        pd.DataFrame({"user": rng.integers(100, size=3000), "item": times % 50, "time": times}), **settings
    )
    for part in ("valid", "test"):
        fold = shards.fold(part, reveal_target_time=True)
        assert fold.held_out.histories.now.min() > fold.catalogue.last_time
        assert len(fold.held_out) == shards.summary.queries[part] > 100
    if "sessions" in settings:
        assert len(fold.held_out) == np.count_nonzero(times * SECOND > fold.catalogue.last_time)
        assert len(fold.held_out) == pytest.approx(300, abs=0 if len(settings) == 1 else 50)
    else:
        assert finding(shards, "overlap").count > 0


def test_a_user_is_unknown_until_they_log_in(prepared):
    log = log_of(noise(20, 5), pause=3).assign(user=["", "", "ann", "", "ann"] * 20)
    assert prepared(log).fold("test").held_out.histories.users.tolist() == [ANONYMOUS, ANONYMOUS, 1, 1] * 2
    assert prepared(log, user_before_login=True).fold("test").held_out.histories.users.tolist() == [1] * 8
    reloading = log_of(["aab"] * 20, pause=3).assign(user=["", "ann", "ann"] * 20)
    assert prepared(reloading, collapse_repeats=True).fold("test").held_out.histories.users.tolist() == [1, 1]


@pytest.mark.parametrize("given_events", [1, 2])
def test_a_users_given_test_events_see_their_training_events(prepared, tmp_path, given_events):
    clicks = noise(12, 3 + given_events)
    log_of([items[3:] for items in clicks]).rename(columns={"session": "user"}).drop(columns="time").to_csv(
        tmp_path / "test.csv", index=False
    )
    train = log_of([items[:3] for items in clicks]).rename(columns={"session": "user"}).drop(columns="time")
    fold = prepared(train, test_path=tmp_path / "test.csv").fold("test")
    histories = fold.held_out.histories
    assert len(histories) == 12 * given_events
    firsts = [histories.events.items[start : start + 3] for start in histories.starts[::given_events]]
    assert [fold.catalogue.items.decode(own) for own in firsts] == [list(map(str, items[:3])) for items in clicks]


def test_findings_name_periods_similar_ids_and_what_was_dropped(prepared):
    log = log_of([["Mug-1", "mug 1", "007", "7", "hat"]] * 20 + [["hat"]], gap=DAY, pause=3)
    found = {one.kind: one for one in prepared(log).summary.findings}
    assert str(found["valid_period"]) == (
        "Validation runs from 2023-12-01 to 2023-12-02, with 8 events to predict. See data.split."
    )
    assert (found["similar_ids"].count, found["short_session"].count) == (4, 1)
    assert "'007' and '7'" in found["similar_ids"].text
    assert found.keys() == {"train_period", "valid_period", "test_period", "similar_ids", "short_session"}


@given(st.lists(st.tuples(st.integers(-(2**55), 2**55) | st.integers(0, 3), st.integers(1, 3)), min_size=1), st.data())
def test_rounds_of_histograms_find_the_value_at_any_rank(pairs, data):
    ordered = sorted(value for value, weight in pairs for _ in range(weight))
    rank = data.draw(st.integers(0, len(ordered) - 1))
    blocks = ListedBlocks(
        [pa.table(list(zip(*own, strict=True)), ["v", "w"]) for own in (pairs[::2], pairs[1::2]) if own]
    )
    found = value_at(blocks, lambda block: (block["v"].to_numpy(), block["w"].to_numpy()), rank)
    assert found == (ordered[rank], rank - ordered.index(ordered[rank]))
