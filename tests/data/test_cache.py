"""What preparation leaves in the storage, and for how long."""

import os
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayrec.config.data import DataConfig
from rayrec.data.demo import demo_shop
from rayrec.data.preparation.sweep import sweep
from rayrec.data.reading.frames import as_path
from rayrec.errors import InputError
from rayrec.storage import Location
from tests.data.prepared import checked, contents, prepare


def frame(seed=0):
    return demo_shop(sessions=40, seed=seed).to_pandas().assign(email="ann@example.com")


def saved(log, storage):
    return Path(as_path(log, DataConfig(), Location.of(storage)))


def files_in(folder):
    return sorted(file for file in Path(folder).rglob("*") if file.is_file())


def age(path, days):
    for file in [path, *files_in(path)]:
        os.utime(file, (time.time() - days * 86_400,) * 2)


def test_a_frame_is_saved_without_unused_columns_for_its_owner_alone(tmp_path):
    file = saved(frame(), tmp_path)
    assert pq.read_schema(file).names == ["session_id", "user_id", "item_id", "timestamp", "price"]
    assert (file.stat().st_mode & 0o777, files_in(tmp_path)) == (0o600, [file])
    frame().to_csv(tmp_path / "log.csv", index=False)
    assert prepare(file).summary.fingerprint == prepare(tmp_path / "log.csv").summary.fingerprint


def test_a_frame_may_hold_mixed_ids_and_lists(tmp_path):
    log = pd.DataFrame({"session": [7, "7A"], "items": [[{"sku": "a", "email": "x"}, {"sku": "b"}], [{"sku": "c"}]]})
    assert pq.read_table(saved(log, tmp_path)).to_pydict() == {"session": ["7", "7", "7A"], "sku": ["a", "b", "c"]}


def test_a_frame_that_cannot_be_saved_leaves_nothing(tmp_path):
    class Failing:
        context = type("Context", (), {"execution_options": type("Options", (), {})})

        def copy(self, *_, **__):
            return self

        def iter_batches(self, **_):
            yield pa.table(frame())
            raise OSError("The source went away")

    for log, message in ((Failing(), "went away"), (pd.DataFrame({"email": ["a"]}), "no item column among: email")):
        with pytest.raises(InputError, match=message):
            saved(log, tmp_path)
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("victim", ["*/*/train-*", "*/manifest.json"])
@pytest.mark.parametrize("damage", [lambda file: os.truncate(file, 20), os.remove], ids=["truncated", "deleted"])
def test_a_damaged_cache_is_rebuilt(tmp_path, victim, damage):
    expected = contents(prepare(file := saved(frame(), tmp_path), storage=tmp_path))
    damage(next((tmp_path / "shards").glob(victim)))
    assert contents(prepare(file, storage=tmp_path)) == expected


def test_an_unreadable_shard_says_what_to_do(tmp_path):
    shards = prepare(saved(frame(), tmp_path), storage=tmp_path)
    file = next(tmp_path.glob("shards/*/*/train-*"))
    whole = file.read_bytes()
    for content in (whole[:50], whole[:40] + b"flipped!" + whole[48:]):
        file.write_bytes(content)
        with pytest.raises(InputError, match=r"is damaged. Delete .*shards"):
            shards.fold("valid")
    file.unlink()
    with pytest.raises(InputError, match="is missing"):
        shards.fold("valid")


def test_a_sweep_spares_what_is_kept_latest_or_in_use(tmp_path):
    frames = [saved(frame(seed), tmp_path) for seed in range(5)]
    entries = [Path(prepare(file, storage=tmp_path).folder.path) for file in frames]
    leftovers = [entries[0] / "killed", tmp_path / "shards" / "unfinished" / "a", tmp_path / "shards" / "running" / "a"]
    for attempt in leftovers:
        attempt.mkdir(parents=True)
        (attempt / "train-1.parquet").touch()
    age(tmp_path / "frames", 30), age(leftovers[1], 2)
    for days, entry in zip((9, 8, 7, 6, 5), entries, strict=True):
        age(entry, days)
    preparation = checked(frames[1], tmp_path)
    preparation.shards()  # makes it the latest

    sweep(preparation.storage, kept=[entries[0].name], spare=2)
    assert [path.exists() for path in entries] == [path.exists() for path in frames] == [True, True, False, False, True]
    assert [path.exists() for path in leftovers] == [False, False, True]
    assert prepare(frames[0], storage=tmp_path).summary.files == contents_listed(entries[0])
    age(entries[0], 3)
    sweep(preparation.storage, kept=[], spare=0)
    assert [path.exists() for path in entries] == [False, True, False, False, False]


def contents_listed(entry):
    return {file.name.split("-")[0]: [str(file.relative_to(entry))] for file in entry.glob("*/*.parquet")}
