"""Prices, dates and users reach the models."""

from dataclasses import replace

import numpy as np
import pytest

from rayrec.artifacts.bundle import Bundle
from rayrec.config.settings import Settings
from rayrec.data.sessions import DAY
from rayrec.devices import CPU
from rayrec.recommender import Recommender
from rayrec.storage import Location
from rayrec.testing.logs import fitted, fold_of, sessions_of, walks
from rayrec.training.fitting import Fitting
from rayrec.tune.space import Space
from tests.logs import ranks, small_recipe

RNG = np.random.default_rng(0)
FIRST, KIND = RNG.integers(4, 20, 1500), RNG.integers(4, size=1500)
PAIRS = list(zip(FIRST, KIND, strict=True))  # the second item says which of four kinds the session is
BY_PRICE = fold_of(sessions_of(PAIRS, prices=[[10.0**kind, np.nan] for kind in KIND], users=[0] * 1500), items=20)
BY_DATE = fold_of(sessions_of(PAIRS, days=KIND), items=20)


def recommender(name, fold, folder, **settings):
    recipe = small_recipe(name, **settings)
    Bundle(recipe, fold.catalogue, fitted(recipe, fold)).save(Location.of(folder))
    return Recommender(folder)


@pytest.mark.parametrize(("name", "fold", "ablation"), [("pg_dsasr", BY_PRICE, "price"), ("flida", BY_DATE, "dates")])
def test_the_model_beats_its_ablation_where_only_its_input_predicts(name, fold, ablation):
    whole, ablated = (
        np.mean(ranks(fitted(small_recipe(name, **{ablation: on}), fold), fold) == 1) for on in (True, False)
    )
    assert whole > 0.9
    assert ablated < 0.4


def test_prices_reach_pg_dsasr_from_python_and_may_be_missing(tmp_path):
    model = recommender("pg_dsasr", BY_PRICE, tmp_path)
    assert [model.recommend(["i9"], prices=[10.0**kind]).items[0].id for kind in range(4)] == ["i0", "i1", "i2", "i3"]
    unpriced = model.recommend(["i0", "i9"], k=20, user="stranger", prices=[None, None])
    assert len({item.score for item in unpriced.items}) == 20
    assert unpriced == model.recommend(["i0", "i9"], k=20)


def test_users_reach_pg_dsasr(tmp_path):
    model = recommender("pg_dsasr", fold_of(sessions_of(PAIRS, users=KIND + 1), items=20), tmp_path)
    assert [model.recommend(["i9"], user=f"u{kind}").items[0].id for kind in range(4)] == ["i0", "i1", "i2", "i3"]


def test_dates_reach_flida_and_a_year_later_is_the_last_trained_date(tmp_path):
    model = recommender("flida", BY_DATE, tmp_path)
    assert [model.recommend(["i9"], timestamps=[kind * 86_400 + 60]).items[0].id for kind in range(4)] == [
        "i0",
        "i1",
        "i2",
        "i3",
    ]
    late = model.recommend(["i9"], k=20, now=(BY_DATE.catalogue.last_time + 365 * DAY) // 10**6)
    assert late.items[0].id == "i3"
    assert len({item.score for item in late.items}) == 20


@pytest.mark.parametrize(("name", "note"), [("flida", "Flida-3"), ("pg_dsasr", "PG-DSASR-P")])
def test_a_model_says_when_the_log_lacks_its_input(name, note):
    bare = replace(BY_DATE.catalogue.shape, days=0, has_prices=False)
    assert note in small_recipe(name).build(bare).notes()[0]
    assert not small_recipe(name).build(BY_DATE.catalogue.shape).notes()


@pytest.mark.parametrize("embedding", ["gela", "transe", "distmult", "complex"])
def test_trials_share_a_pretraining_and_keep_it_frozen(embedding, tmp_path):
    fold, cache = fold_of(sessions_of(walks(100)), items=40), Location.of(tmp_path)
    recipes = [
        small_recipe("gesp", embedding=embedding, train_lr=lr, item_dropout=lr, train_epochs=1) for lr in (0.01, 0.1)
    ]
    first, second = (next(iter(Fitting(recipe, fold.catalogue, fold.train, CPU, cache))) for recipe in recipes)
    assert first.items.weight.equal(second.items.weight)
    assert len(cache.children()) == 1
    Fitting(small_recipe("gesp", embedding=embedding, hops=1), fold.catalogue, fold.train, CPU, cache)
    assert len(cache.children()) == 2


@pytest.mark.parametrize(("preset", "expected"), [("default", ("sampled", 3e-3, 0.3)), ("paper", ("full", 5e-3, 0))])
def test_gela_trains_by_the_presets_recipe(preset, expected):
    model, asked = Space.load("gesp", Settings(preset=preset), {}).default.build(BY_DATE.catalogue.shape), []
    model.pretraining().learn(
        BY_DATE.train, CPU, lambda gela, train: asked.append((train.loss, train.lr, gela.config.item_dropout))
    )
    assert asked == [expected]


def test_clgnns_paper_preset_learns_its_weight_and_does_not_search_one():
    space = Space.load("clgnn", Settings(preset="paper"), {})
    assert space.default.model.contrastive == "learned"
    assert "model.delta" not in space.ranges
