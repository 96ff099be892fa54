import numpy as np
import pytest
import torch

import rayrec
from rayrec.config.evaluation import EvalConfig
from rayrec.data.extending import extended
from rayrec.errors import InputError
from rayrec.evaluation.results import evaluate
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.testing.logs import fitted
from tests.customers.shop import bundle_of, carts
from tests.data.prepared import finding
from tests.items.shop import ids
from tests.logs import small_recipe, trainer_of

LOG = carts()
SMALL = LOG[LOG["session"] < 200]


@pytest.fixture(scope="module")
def fold(prepared):
    return prepared(LOG).fold("valid")


@pytest.fixture(scope="module")
def bundle(fold):
    return bundle_of(fold)


def counts(queries):
    return dict(zip(queries.types.names, np.bincount(queries.target_types, minlength=4).tolist(), strict=True))


def test_a_removal_is_history_and_never_a_target(prepared):
    shards = prepared(SMALL)
    assert counts(shards.fold("valid").held_out) == {"cart": 100, "purchase": 50, "remove_from_cart": 0, "view": 100}
    assert shards.summary.queries["valid"] == 250
    assert "Only history: remove_from_cart (200)" in finding(shards, "event_types").text


def test_targets_and_weights_say_what_is_asked(prepared):
    assert sum(counts(prepared(SMALL, target_events=["Purchase"]).fold("valid").held_out).values()) == 50
    weighted = counts(prepared(SMALL, **{"event_weights.view": 0.2, "event_weights.cart": 0}).fold("valid").held_out)
    assert (weighted["cart"], weighted["purchase"]) == (0, 50)
    assert 10 <= weighted["view"] <= 30
    with pytest.raises(InputError, match="Did you mean 'purchase'"):
        prepared(SMALL, target_events=["purchases"])
    with pytest.raises(InputError, match=r"data\.columns\.event"):
        prepared(SMALL.drop(columns="event_type"), target_events=["purchase"])


def test_a_log_of_one_type_is_a_log_of_clicks(prepared):
    one, none = prepared(SMALL.assign(event_type="view")), prepared(SMALL.drop(columns="event_type"))
    assert (one.summary.fingerprint, one.summary.context) == (none.summary.fingerprint, none.summary.context)


def test_collapsing_repeats_keeps_a_change_of_type(prepared):
    log = SMALL.assign(item=lambda rows: "p" + rows["session"].astype(str))
    changes = (log["event_type"] != log["event_type"].shift()).sum()
    assert prepared(log, collapse_repeats=True).summary.events == changes


def test_a_window_with_other_types_keeps_every_events_own(prepared):
    earlier, window = SMALL[SMALL["event_type"] != "Cart"], LOG[LOG["session"].between(200, 210)]
    window = window[window["event_type"].isin(["Cart", "view"])]
    both, _ = extended(prepared(earlier, split="none"), prepared(window, split="none"), False)
    fold = both.fold(None)
    names = np.array(fold.catalogue.context.types.names)[fold.train.events.types]
    assert names.tolist() == [*earlier["event_type"], *window["event_type"].str.lower()]


def test_a_request_says_what_happened_and_what_to_predict(bundle, tmp_path):
    bundle.save(Location.of(tmp_path))
    model, items = rayrec.load(tmp_path), ["p1", "p2", "p3", "p1", "p4"]
    for removed, kept in (("p2", "p3"), ("p3", "p2")):
        events = ["view", "cart", "CART", "view", "view", "remove_from_cart"]
        assert ids(model.recommend([*items, removed], events=events, target="purchase"))[0] == kept
    with pytest.raises(InputError, match="Did you mean 'purchase'"):
        model.recommend(items, target="purchased")
    with pytest.raises(InputError, match="events has 1 entries"):
        model.recommend(items, events=["view"])


def test_metrics_come_by_type_and_types_are_what_predicts_a_purchase(fold, bundle):
    read, hidden = (
        evaluate(one.pipeline, fold.held_out, EvalConfig())["by_event"]
        for one in (bundle, bundle_of(fold, event_types=False))
    )
    assert list(read) == ["cart", "purchase", "view"]
    assert read["purchase"]["recall@1"] > 0.95
    assert hidden["purchase"]["recall@1"] < 0.8


def test_a_network_alone_reads_types_and_answers_what_is_asked(prepared):
    """A view is followed by a view of the next item, or by a purchase of the one before."""
    rng = np.random.default_rng(0)
    first, buys = rng.integers(20, size=1500), rng.random(1500) < 0.5
    log = (
        LOG.groupby("session")
        .head(2)
        .assign(
            item=np.stack([first, (first + np.where(buys, -1, 1)) % 20], axis=1).ravel(),
            event_type=np.stack([["view"] * 1500, np.where(buys, "purchase", "view")], axis=1).ravel(),
        )
    )
    fold = prepared(log).fold("valid")
    pipeline = Pipeline(fitted(small_recipe("gru4rec", train_epochs=4), fold), fold.catalogue.popularity)
    result = evaluate(pipeline, fold.held_out, EvalConfig())
    assert result["recall@1"] < 0.6
    assert min(row["recall@1"] for row in result["by_event"].values()) > 0.95


def test_the_type_features_are_their_plain_versions(fold, bundle):
    queries = fold.held_out.naming_their_type()
    query = queries.histories[np.flatnonzero(queries.target_types == 1)[:1]]
    retrieval, head = bundle.pipeline.first_stage(query, 72, [Filter()])
    lists, table = bundle.reranker.describe(query, head, retrieval)
    events = query.events[query.starts[0] : query.stops[0]]
    rates = bundle.reranker.type_rates[query.asked[0]].numpy()
    np.testing.assert_allclose(rates, [1, 0.01, 0, 0], atol=0.01)  # a purchase is of the one item still in the cart
    strengths, newest = np.log1p(1000 * rates), {item: at for at, item in enumerate(events.items.tolist())}
    for item, at in newest.items():
        peers = [other for other in newest.values() if events.types[other] == events.types[at]]
        expected = {
            "type_rate": strengths[events.types[at]],
            "type_best_rate": strengths[events.types[events.items == item]].max(),
            "type_rank": sum(other >= at for other in peers) ** -0.5,
            "type_rivals": np.log1p(len(peers)),
            "type_was_asked": 0,
            "last_type_rate": strengths[events.types[-1]],
            "best_type_rate": strengths[0],
        }
        row = table[lists.items.tolist().index(item)]
        assert {name: row[bundle.reranker.computed.index(name)].item() for name in expected} == pytest.approx(
            expected, abs=1e-4
        )


def test_a_step_with_types_and_attributes_reads_nothing_back(prepared):
    fold = prepared(SMALL.assign(title=lambda rows: "thing " + rows["item"])).fold("valid")
    trainer = trainer_of(small_recipe("sasrec"), fold, torch.device("meta"))
    loss, gradients = trainer.gradients(trainer.feed.batches)
    assert trainer.model.items.projection is not None
    assert loss.is_meta
    assert len(gradients.dense) == len(list(trainer.model.parameters())) - 1


def test_an_empty_cell_is_a_type_of_its_own(prepared):
    log = SMALL.assign(event_type=SMALL["event_type"].where(SMALL["event_type"] == "purchase"))
    shards = prepared(log, target_events=["purchase"])
    assert (shards.summary.context.types.names, shards.summary.queries["valid"]) == (("none", "purchase"), 50)


def test_a_products_type_is_no_event_type_and_two_event_columns_are_no_error(prepared):
    products = SMALL.drop(columns="event_type").assign(type=lambda rows: "size " + rows["item"].str[-1])
    assert not prepared(products).summary.context.types.names
    assert prepared(SMALL.rename(columns={"event_type": "type"})).summary.context.types.names
    assert prepared(SMALL.assign(action="x")).summary.columns["event"] == "event_type"


def test_a_window_adds_no_removal_to_a_log_of_clicks(prepared):
    earlier, window = prepared(SMALL.drop(columns="event_type")), LOG[LOG["session"].between(200, 209)]
    both, _ = extended(earlier, prepared(window, split="none"), False)
    assert both.summary.events == len(SMALL) + len(window) - 10
