"""Streaming shards block by block, and extending them."""

import numpy as np
import pytest

from rayrec.config.evaluation import EvalConfig
from rayrec.data import extending, streaming
from rayrec.data.demo import demo_shop
from rayrec.data.extending import extended
from rayrec.data.streaming import learned_rows, sampled_fold, sessions_in
from tests.data.prepared import contents, prepare

SPLITS = [{}, {"split": "leave_one_out", "sessions": "user"}, {"sessions": "user"}]
LOG = demo_shop(sessions=300).to_pandas()


def prepared(frame, file, **settings):
    frame.to_csv(file, index=False)
    return prepare(file, events_per_shard=300, **settings)


def clicks(sessions, catalogue):
    return sorted(catalogue.items.decode(items) for items in np.split(sessions.events.items, sessions.offsets[1:-1]))


def asked(fold):
    histories, decode = fold.held_out.histories, fold.catalogue.items.decode
    return [
        decode(histories.events.items[start:stop])
        for start, stop in zip(histories.starts, histories.stops, strict=True)
    ]


@pytest.mark.parametrize("held_out", ["valid", "test", None])
@pytest.mark.parametrize("settings", SPLITS, ids=str)
def test_the_stream_and_a_small_logs_sample_hold_what_the_fold_does(tmp_path, settings, held_out):
    shards = prepared(LOG, tmp_path / "log.csv", **settings)
    whole, sampled = shards.fold(held_out), sampled_fold(shards, held_out, EvalConfig())
    streamed = [sessions_in(learned_rows(block, held_out), sampled.catalogue, False) for block in shards.blocks()]
    assert len(streamed) > 3
    expected = clicks(whole.train, whole.catalogue)
    assert sorted(one for chunk in streamed for one in clicks(chunk, sampled.catalogue)) == expected
    assert clicks(sampled.train, sampled.catalogue) == expected
    assert (sampled.targets, asked(sampled)) == (len(whole.train.targets()), asked(whole))


def test_a_large_logs_sample_is_its_newest_sessions_with_the_whole_catalogue(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_SAMPLED_EVENTS", len(LOG) // 5)
    shards = prepared(LOG, tmp_path / "log.csv")
    whole, sampled = shards.fold("test"), sampled_fold(shards, "test", EvalConfig(max_valid_queries=20))
    assert len(sampled.train.events.items) == pytest.approx(len(LOG) / 5, abs=12)
    assert sampled.train.events.times.min() > np.median(whole.train.events.times)
    assert len(sampled.held_out) <= 20
    places = sampled.catalogue.items.encode(whole.catalogue.items.ids)
    assert np.array_equal(sampled.catalogue.popularity[places], whole.catalogue.popularity)


@pytest.mark.parametrize("dates_only", [False, True])
@pytest.mark.parametrize("settings", SPLITS, ids=str)
def test_shards_with_their_newer_days_added_hold_the_whole_logs_sessions(tmp_path, settings, dates_only):
    log = (
        LOG.assign(timestamp=LOG["timestamp"].dt.floor("D")).drop_duplicates(["user_id", "item_id", "timestamp"])
        if dates_only
        else LOG
    )
    whole = {"split": "none", "min_session_length": 1, "sessions": settings.get("sessions", "auto")}
    earlier = prepared(log[log["session_id"] <= 200], tmp_path / "earlier.csv", min_session_length=1, **settings)
    window = prepared(log[log["session_id"] > 150], tmp_path / "window.csv", **whole)
    both, _ = extended(earlier, window, continues=bool(settings))
    expected = prepared(log, tmp_path / "whole.csv", **whole)
    assert contents(both) == contents(expected)
    assert clicks((fold := both.fold(None)).train, fold.catalogue) == sorted(contents(expected)["train"].values())
    assert (both.summary.events, both.summary.items) == (len(log), log["item_id"].nunique())
    assert extended(both, window, continues=bool(settings)) is None


def test_late_events_are_added_and_a_sample_has_all_the_new_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_SAMPLED_EVENTS", len(LOG) // 4)
    monkeypatch.setattr(extending, "SMALL_BLOCK_EVENTS", 0)
    is_new = (LOG["session_id"] > 260) & (LOG["session_id"] != 280)  # the earlier export has one late session
    new_days = prepared(LOG[is_new], tmp_path / "new.csv", split="none")
    both, first_added = extended(prepared(LOG[~is_new], tmp_path / "earlier.csv"), new_days, continues=False)
    times = LOG["timestamp"].astype("datetime64[us]").astype("int64")
    assert (both.summary.events, first_added) == (len(LOG), times[is_new].min())
    assert set(times[is_new]) <= set(sampled_fold(both, None, EvalConfig()).train.events.times)
