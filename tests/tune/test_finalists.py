"""The end of a search, on real Ray."""

import pytest

import rayrec
from rayrec.artifacts.run import Run
from rayrec.errors import Failure
from rayrec.storage import Location
from rayrec.workflows.finalists import Finalist
from tests.items.shop import event_log, item_table


def test_the_leaders_are_reranked_on_all_of_validation_before_the_winner_is_chosen(finished):
    summary = finished.summary
    finalists = {one["trial"]: one for one in summary["choice"]["finalists"]}
    assert {name.partition("-")[0] for name in finalists} == {"sr_ian", "pg_dsasr"}
    assert all(one["reranked"] > one["alone"] and one["answer_ms"] > 0 for one in finalists.values())
    winner, gain = finalists[summary["trial"]], summary["gain_over_defaults"]
    assert winner["alone"] == pytest.approx(summary["valid"]["mrr@20"])
    assert gain["gain"] == pytest.approx(winner["reranked"] - finalists["sr_ian-000"]["reranked"])


def test_every_trial_but_a_yardsticks_is_judged_with_a_reranker(finished):
    done = [one for one in Run(Location.of(finished.path)).records() if one.state == "completed"]
    assert {one.model for one in done if one.served == max(one.curve)} == {"popular"}
    winner = next(one for one in finished.summary["choice"]["finalists"] if one["trial"] == finished.summary["trial"])
    assert {one.name: one.score for one in done}[winner["trial"]] == pytest.approx(winner["reranked"], abs=0.01)


@pytest.mark.slow
def test_a_cap_that_no_model_meets_says_how_long_an_answer_takes(head, shop):
    with pytest.raises(Failure, match=r"An answer takes [\d.]+ ms, over search.max_answer_ms=1e-05"):
        rayrec.fit(shop, "popular", {"search.max_answer_ms": 1e-5})


@pytest.mark.slow
def test_train_tries_a_network_with_and_without_attributes_and_keeps_the_better_when_reranked(head, tmp_path):
    item_table().to_csv(tmp_path / "items.csv", index=False)
    result = rayrec.fit(
        event_log(), "fpmc", {"data.items_path": tmp_path / "items.csv", "model.dim": 16, "train.epochs": 2}
    )
    finalists = [Finalist(**one) for one in result.summary["choice"]["finalists"]]
    assert {one.trial for one in finalists if one.reranked} == {"fpmc-000", "fpmc-001"}
    assert result.summary["trial"] == max(finalists, key=lambda one: one.score).trial
    assert rayrec.load(result).bundle.recipe.model.attributes == (result.summary["trial"] == "fpmc-000")
