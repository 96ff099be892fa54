"""The pipeline, on real Ray."""

import errno
import random
import subprocess
from collections import Counter

import pandas as pd
import pyarrow as pa
import pytest

from rayrec.config.data import DataConfig
from rayrec.data.preparation import writing
from rayrec.data.preparation.cache import Preparation
from rayrec.data.reading.frames import as_path
from rayrec.data.shards import PARTS, Shards
from rayrec.errors import InputError
from rayrec.storage import Location
from tests.data.prepared import WithoutRay, checked, contents
from tests.processes import background, command, environment, wait_for

pytestmark = pytest.mark.usefixtures("head")
DAY = 86_400


def prepare(path, events_per_shard=10**6, **settings):
    return checked(path, kind=Preparation, **settings).shards(events_per_shard)


def write(file, rows):
    pd.DataFrame(rows, columns=["session", "item", "time"]).to_csv(file, index=False)
    return file


def random_rows(seed):
    """Interleaved sessions in shuffled rows, with tied times and many rare items."""
    rng = random.Random(seed)
    starts = [1_700_000_000 + rng.randrange(40) * DAY // 4 for _ in range(120)]
    rows = [
        (f"s{s}", f"i{int(rng.paretovariate(0.4))}", at + rng.randrange(4))
        for s, at in enumerate(starts)
        for _ in range(rng.randint(1, 7))
    ]
    return rng.sample(rows, len(rows))


def reference(rows, split="temporal", min_item_count=1, filter_on="train", known_items_only=False):
    """The documented rules, in plain Python."""
    clicks, end, last_row = {}, {}, {session: number for number, (session, _, _) in enumerate(rows)}
    for session, item, time in sorted(rows, key=lambda row: row[2]):
        clicks.setdefault(session, []).append(item)
        end[session] = time

    def keep(sessions, wanted, at_least):
        kept = {session: [item for item in items if wanted(item)] for session, items in sessions.items()}
        return {session: items for session, items in kept.items() if len(items) >= at_least}

    def common(sessions, at_least):
        counts = Counter(item for items in sessions.values() for item in items)
        return keep(sessions, lambda item: counts[item] >= min_item_count, at_least)

    clicks = keep(clicks, bool, 2)
    for _ in range({"train": 0, "all": 1, "core": 50}[filter_on]):
        clicks = common(clicks, 2)
    order = sorted(clicks, key=lambda session: (end[session], last_row[session]))
    if split == "leave_one_out":
        long = {session: items for session, items in clicks.items() if len(items) >= 3}
        train, valid, test = (
            {s: items[cut] for s, items in long.items()} for cut in (slice(-2), slice(-2, -1), slice(-1, None))
        )
        train = clicks | train
    else:
        tested = round(len(order) / 10) if split == "temporal" else sum(end[s] > end[order[-1]] - DAY for s in order)
        validated = round((len(order) - tested) / (9 if split == "temporal" else 10))
        cuts = (slice(-tested - validated), slice(-tested - validated, -tested), slice(-tested, None))
        train, valid, test = ({session: clicks[session] for session in order[cut]} for cut in cuts)
    if filter_on == "train":
        train = common(train, 1)
    if known_items_only:
        test = keep(test, {item for items in (train | valid).values() for item in items}.__contains__, 2)
    return {"train": train, "valid": valid, "test": test}


PROTOCOLS = [
    {"split": split} | filters
    for split in ("temporal", "last_days", "leave_one_out")
    for filters in ({}, {"min_item_count": 3}, {"min_item_count": 4, "filter_on": "core"})
]


@pytest.mark.parametrize(("seed", "settings"), list(enumerate(PROTOCOLS)), ids=str)
def test_shards_equal_a_plain_reference(tmp_path, seed, settings):
    if settings["split"] == "last_days" and "filter_on" in settings:
        settings = settings | {"filter_on": "all", "known_items_only": True}
    rows = random_rows(seed)
    kind = Preparation if settings == PROTOCOLS[-1] else WithoutRay  # each of Ray's shuffles takes seconds to start
    shards = checked(write(tmp_path / "log.csv", rows), kind=kind, duplicates="keep", **settings).shards(200)
    expected = reference(rows, **settings)
    assert contents(shards) == expected
    assert shards.summary.events + sum(shards.summary.dropped.values()) == len(rows)

    fold = shards.fold("valid")
    counts = Counter(item for items in expected["train"].values() for item in items)
    assert dict(zip(fold.catalogue.items.ids.to_pylist(), fold.catalogue.popularity, strict=True)) == counts
    assert len(fold.train.events.items) == counts.total()
    assert [len(shards.fold(part).held_out) for part in PARTS[1:]] == [shards.summary.queries[p] for p in PARTS[1:]]


def test_leave_one_out_queries_continue_their_sequences(tmp_path):
    fold = prepare(
        write(tmp_path / "log.csv", [("u", item, n) for n, item in enumerate("abcab")]), split="leave_one_out"
    ).fold("test")
    histories = fold.held_out.histories
    assert fold.catalogue.items.decode(histories.events.items[histories.starts[0] : histories.stops[0]]) == list("abca")
    assert fold.catalogue.items.decode(fold.held_out.targets) == ["b"]


@pytest.mark.slow
def test_the_shard_count_and_the_container_do_not_change_the_fingerprint(tmp_path):
    import ray.data

    frame = pd.read_csv(file := write(tmp_path / "log.csv", random_rows(20)))
    blocks = ray.data.from_pandas([frame[:100], frame[100:200], frame[200:]])
    expected = prepare(file, events_per_shard=100).summary.fingerprint
    for log in (frame, pa.table(frame), blocks):
        assert prepare(as_path(log, DataConfig(), Location.of(tmp_path))).summary.fingerprint == expected


def test_a_given_split_is_taken_as_it_is(tmp_path):
    train = write(tmp_path / "train.csv", [(n // 2, "ab"[n % 2], n) for n in range(20)] + [(99, "single", 0)])
    shards = prepare(train, test_path=str(write(tmp_path / "test.csv", [(0, "a", 1), (0, "new", 2)])))
    assert contents(shards)["test"] == {"0": ["a", "new"]}
    assert (shards.summary.events, shards.summary.dropped) == (23, {})
    assert shards.fold("test").held_out.targets.tolist() == [-1]


def test_a_users_given_test_continues_their_training_events_across_shards(tmp_path):
    (tmp_path / "train.csv").write_text("user,item\n" + "".join(f"u{n // 3},i{n * 7 % 11}\n" for n in range(90)))
    (tmp_path / "test.csv").write_text("user,item\n" + "".join(f"u{user},i{user % 11}\n" for user in range(30)))
    shards = checked(tmp_path / "train.csv", test_path=tmp_path / "test.csv").shards(40)
    assert shards.fold("test").held_out.histories.lengths.tolist() == [3] * 30


@pytest.mark.slow
def test_a_write_that_fails_in_a_task_leaves_no_shard(tmp_path, monkeypatch):
    def fill_disk(sessions, attempt, **options):
        (attempt / "train-1.parquet").write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writing, "_write", fill_disk)
    with pytest.raises(OSError, match="No space left"):
        prepare(write(tmp_path / "log.csv", random_rows(50)), events_per_shard=200, storage=tmp_path)
    assert [file for file in (tmp_path / "shards").rglob("*") if file.is_file()] == []


def test_train_share_keeps_the_newest_examples(tmp_path):
    shards = prepare(write(tmp_path / "log.csv", [(n // 2, n % 7, n) for n in range(200)]), train_share=0.5)
    assert sorted(map(int, contents(shards)["train"])) == list(range(45, 85))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_session_length": 9}, "No event is left after filtering: dropped 20 for short_session"),
        ({"split": "last_days"}, "train and validation part has no event.*data.test_days"),
        ({"split": "leave_one_out"}, "validation and test part has no event"),
    ],
)
def test_an_empty_result_says_which_part_and_what_to_change(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        prepare(write(tmp_path / "log.csv", [(n // 2, n, n) for n in range(20)]), **settings)


def test_a_bad_row_far_into_the_file_is_named(tmp_path):
    (tmp_path / "log.csv").write_text("session,item,note\n" + f"1,a,{'x' * 200}\n" * 100_000 + ",a,\n")
    with pytest.raises(InputError, match=r"log.csv, line 100002: column 'session'"):
        prepare(tmp_path / "log.csv")


def test_the_cache_follows_the_content(tmp_path):
    first = prepare(write(tmp_path / "log.csv", random_rows(30)))
    assert prepare(write(tmp_path / "copy.csv", random_rows(30))).summary.files == first.summary.files
    assert prepare(write(tmp_path / "log.csv", random_rows(31))).summary.fingerprint != first.summary.fingerprint


@pytest.mark.slow
def test_a_kill_and_two_runs_at_once_leave_a_whole_cache(tmp_path):
    rows = random_rows(40)
    words = command("prepare", f"data.path={write(tmp_path / 'log.csv', rows)}", f"storage={tmp_path}")
    words.append("data.duplicates=keep")
    with background(words):
        wait_for(lambda: list(tmp_path.glob("shards/*/*/*.parquet")))
    for manifest in tmp_path.glob("shards/*/manifest.json"):  # in case the kill came too late
        manifest.unlink()
    assert [run.wait() for run in [subprocess.Popen(words, env=environment()) for _ in range(2)]] == [0, 0]
    (folder,) = (tmp_path / "shards").iterdir()
    assert contents(Shards.open(Location.of(folder))) == reference(rows)
