"""Whatever happens from a query's moment on, its answer stays the same."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from rayrec.data.sessions import SECOND
from rayrec.models import MODELS
from rayrec.pipeline import Pipeline
from rayrec.reranking.network import Reranker
from rayrec.testing.logs import fitted, scores_of
from tests.data.prepared import prepare
from tests.logs import small_recipe

START, DAY, ITEMS = 1_700_000_003, 86_400, 30
SPLITS = {
    "temporal": {"collapse_repeats": False},
    "last_days": {"split": "last_days", "test_days": 3},
    "users in time": {"sessions": "user", "valid_share": 0.2},
    "leave_one_out": {"sessions": "user", "split": "leave_one_out"},
    "given test": {"sessions": "user", "test_path": "test.csv"},
}


def random_log(rng):
    """Sessions that overlap, of users who come back. Times are distinct, and ten seconds apart or more."""
    session = np.repeat(np.arange(150), rng.integers(2, 7, 150))
    ticks = rng.integers(20 * DAY // 10, size=150)[session] + rng.integers(DAY // 10, size=len(session))
    log = pd.DataFrame({"session": session, "user": [f"u{user}" for user in rng.integers(50, size=150)[session]]})
    log = log.assign(
        time=START + 10 * ticks, item=rng.integers(ITEMS, size=len(log)), price=rng.integers(1, 9, len(log))
    )
    return log.drop_duplicates("time").sort_values("time").reset_index(drop=True)


def folds(split, part, seed, folder):
    """A fold, the same fold after a change to the future, and in each the queries whose past is untouched."""
    rng, settings = np.random.default_rng(seed), dict(SPLITS[split])
    log = random_log(rng)
    if "sessions" not in settings:
        log.loc[rng.random(len(log)) < 0.4, "user"] = ""

    def fold_of(events):
        events = events.sort_values("time")
        if "test_path" in settings:
            settings["test_path"] = folder / "test.csv"
            events[-70:].to_csv(settings["test_path"], index=False)
            events = events[:-70]
        events.to_csv(folder / "log.csv", index=False)
        return prepare(folder / "log.csv", events_per_shard=250, **settings).fold(part)

    original = fold_of(log)
    if split == "leave_one_out":  # its moments are places in a sequence
        is_later = log.groupby("user").cumcount(ascending=False) < (1 if part == "test" else 2)
        is_later &= log.groupby("user")["item"].transform("size") >= 3
        delays = rng.integers(30 * DAY // 10, size=50)[log["user"].str[1:].astype(int)] * 10 + 1
    else:
        asked = original.held_out.histories.now
        moment = np.median(asked[asked > original.catalogue.last_time]) / SECOND
        is_later = log["time"] > moment
        delays = rng.integers(9, size=len(log)) * (log["time"] < log["time"].max())  # the cuts stay where they are
    future = {"time": log["time"] + delays, "item": rng.integers(2 * ITEMS, size=len(log)), "price": 99}
    if "sessions" not in settings:
        future["user"] = log["user"].where(rng.random(len(log)) < 0.5, "")
    changed = fold_of(log.mask(is_later, log.assign(**future), axis=0))

    untouched = log["time"][~is_later].to_numpy() * SECOND
    pasts = [fold.held_out.histories for fold in (original, changed)]
    pasts = [own[np.isin(own.now, untouched) & (own.lengths > 0)] for own in pasts]
    return original, changed, [own[np.argsort(own.now)] for own in pasts]


def learned_from(fold):
    catalogue, train = fold.catalogue, fold.train
    known = [catalogue.items.ids.to_pylist(), catalogue.users.ids.to_pylist(), catalogue.shape, catalogue.last_time]
    return known + [array.tolist() for array in (*astuple(train.events), train.offsets, train.users)]


def known_to(histories):
    ranges = zip(histories.starts, histories.stops, strict=True)
    events = [[array.tolist() for array in astuple(histories.events[start:stop])] for start, stop in ranges]
    return events, histories.users.tolist(), histories.now.tolist()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("part", ["valid", "test"])
@pytest.mark.parametrize("split", SPLITS)
def test_training_data_and_histories_do_not_depend_on_the_future(tmp_path, split, part, seed):
    original, changed, (before, after) = folds(split, part, seed, tmp_path)
    assert original.held_out.targets.tolist() != changed.held_out.targets.tolist()
    assert learned_from(original) == learned_from(changed)
    assert len(before) > 10
    assert known_to(before) == known_to(after)


@pytest.fixture(scope="module", params=SPLITS)
def changed_future(request, tmp_path_factory):
    return folds(request.param, "test", 9, tmp_path_factory.mktemp("logs"))


@pytest.mark.parametrize("name", MODELS)
def test_no_model_reads_the_future(changed_future, name):
    original, changed, (before, after) = changed_future
    assert learned_from(original) == learned_from(changed)  # so one fit serves both
    model, reranker = fitted(small_recipe(name, train_epochs=1), original), Reranker().eval()
    reranker.observe(original.train, model)
    pipeline = Pipeline(model, original.catalogue.popularity, reranker)
    np.testing.assert_array_equal(scores_of(pipeline, before), scores_of(pipeline, after))
