"""Which trials are run, and which of them wins. Scores and times are made up, so nothing trains."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrec.artifacts.bundle import Bundle
from rayrec.artifacts.run import ATTRIBUTES, Record, Run, RunConfig, leaders
from rayrec.config.compose import settings_from
from rayrec.config.settings import Settings
from rayrec.data.streaming import SampledFold
from rayrec.errors import InputError
from rayrec.evaluation.comparison import Score
from rayrec.models import model_names, required_names
from rayrec.storage import Location
from rayrec.testing.logs import fold_of, sessions_of, walks
from rayrec.tune.budget import Timetable
from rayrec.tune.planner import Planner
from rayrec.tune.priors import TYPICAL, Profile
from rayrec.tune.ranges import nearest, neighbour
from rayrec.tune.scheduler import Pruner
from rayrec.tune.space import best_recipes, spaces_for
from rayrec.workflows.finalists import Choice, Finalist, contenders, gain_over_defaults, winner_of

QUERIES = {"train": 100_000, "valid": 10_000, "test": 10_000}


def planner_of(models, values=(), trials=math.inf, **options):
    """Its clock is the sum of its trials' times."""
    settings, records = settings_from(dict(values)), []
    timetable = Timetable(settings, QUERIES, lambda: sum(record.seconds for record in records))
    spaces = spaces_for(TYPICAL.order(model_names(models)), settings)
    return Planner(spaces, settings, timetable, trials, records=records, **options)


def finish(planner, score):
    """Every epoch takes two seconds."""
    while record := planner.next_trial() or planner.closing_trial():
        recipe = planner.spaces[record.model].recipe(record.point)
        record.state, record.curve = "completed", [score(recipe) - 1e-6] * (recipe.epochs - 1) + [score(recipe)]
        record.seconds, record.valid_s = 2 * recipe.epochs, 0.2
        planner.records.append(record)
    return planner.records


def test_a_short_time_goes_to_a_few_models_and_leaves_enough_to_finish():
    tried = []
    for limit in (150, 600):
        planner = planner_of("all", {"search.time_budget_s": limit})
        records = finish(planner, lambda recipe: 0.3)
        assert planner.timetable.winner_s(leaders(records)) < planner.timetable.left < 100
        tried.append(len({record.model for record in records}))
    assert tried[0] <= 6 < 12 < tried[1] < 28


def test_a_number_of_trials_gives_each_required_model_one_and_the_rest_goes_where_it_pays():
    scores = {"sr_ian": 0.30, "clgnn": 0.297, "fpmc": 0.2, "popular": 0.01}
    records = finish(planner_of(",".join(scores), trials=16, required=list(scores)), lambda one: scores[one.name])
    trials = Counter(record.model for record in records)
    assert {record.model for record in records[:4] if record.origin == "default"} == set(scores)
    assert trials["sr_ian"] > trials["clgnn"] > trials["fpmc"] == trials["popular"] == 1
    assert trials.total() == 16
    assert (len(required_names("all")), required_names("hstu")) == (18, ["hstu"])


def test_a_space_of_lists_is_tried_beyond_the_neighbours_of_its_best_point():
    planner = planner_of("item_knn", {"model.fade": 0.7}, trials=12)
    assert len({repr(record.point) for record in finish(planner, lambda recipe: 0.3)}) == 12


def test_the_search_climbs_and_one_networks_gain_is_tried_on_another():
    def score(recipe):
        return 0.3 + 0.001 * min(recipe.epochs, 12) - 0.02 * recipe.model.item_dropout - 0.001 * (recipe.name == "narm")

    records = finish(planner_of("gru4rec,narm", trials=20), score)
    first_tuned = next(record for record in records if record.model == "narm" and record.origin != "default")
    assert (first_tuned.origin, first_tuned.point["train.epochs"] > 5) == ("transfer", True)
    assert leaders(records)[0].point["model.item_dropout"] < 0.2
    assert len({str((record.model, record.point)) for record in records}) == 20


def test_a_space_that_has_been_tried_out_ends_the_search():
    only_two = {"search.space": {"model.neighbours": [5, 9], "model.fade": None, "model.max_length": None}}
    assert len(finish(planner_of("item_knn", only_two, trials=9), lambda recipe: 0.3)) == 2


def test_ranges_and_order_follow_the_log():
    def profile(clicks):
        fold = fold_of(sessions_of(clicks), items=40, held_out=0)
        return Profile.of(SampledFold(fold.catalogue, fold.train, fold.held_out, len(fold.train.targets())))

    short, long = profile(walks(100)), profile([np.arange(80) % 40] * 10)
    assert (short.history, short.repeats, long.history, long.repeats) == (4, 0, 72, 0.5)
    ranges = [spaces_for(["sasrec"], Settings(), log=log)["sasrec"].ranges for log in (short, long, Profile(10**8))]
    assert [one["model.max_length"]["high"] for one in ranges] == [20, 144, 20]
    assert ["train.negatives" in one for one in ranges] == [False, False, True]
    assert ranges[0]["train.epochs"]["high"] > 20 > ranges[2]["train.epochs"]["high"]
    assert long.order(model_names("all")).index("hstu") < short.order(model_names("all")).index("hstu")


@given(st.sampled_from([[1, 2, 4], {"low": 3, "high": 9, "log": True}, {"low": 0.0, "high": 0.5}]), st.integers(0, 12))
def test_a_neighbour_is_in_the_range(span, seed):
    value = neighbour(span, nearest(span, seed), np.random.default_rng(seed))
    assert value == nearest(span, value)


def test_an_earlier_runs_leaders_are_tried_right_after_the_defaults(tmp_path):
    earlier, run = planner_of("gru4rec,narm", trials=8), Run(Location.of(tmp_path))
    spaces = {name: space.stored() for name, space in earlier.spaces.items()}
    run.begin(RunConfig(settings=Settings(), spaces=spaces, fingerprint="", split_fingerprint=""))
    with pytest.raises(InputError, match="not a run with a completed trial"):
        best_recipes(str(tmp_path))
    for record in finish(earlier, lambda recipe: 0.3 + recipe.epochs / 1000):
        run.add(record)
    best, later = leaders(earlier.records), planner_of("all", trials=3)
    later.spaces = {name: space.seeded(best_recipes(str(tmp_path))) for name, space in later.spaces.items()}
    first, *seeded = finish(later, lambda recipe: 0.3)
    assert (first.model, first.origin) == ("sr_ian", "default")
    assert {one.model: one.point for one in seeded} == {one.model: one.point for one in best}


def test_a_resumed_search_keeps_its_rungs_and_judges_a_longer_trial_later():
    planner = planner_of("sr_ian")
    default = planner.spaces["sr_ian"].default_point
    planner.records.append(Record(number=0, model="sr_ian", point=default, state="completed", curve=[0.3, 0.4]))
    assert planner.next_trial().point != default
    pruner, longer = Pruner(planner), default | {"train.epochs": 10}
    weak, strong, slow = (
        Record(number=n, model="sr_ian", point=p) for n, p in enumerate([default, default, longer], 1)
    )
    assert (pruner.stops(weak, 1, 0.1, 1), pruner.stops(strong, 1, 0.5, 1)) == (True, False)
    assert [pruner.stops(slow, epoch, 0.1, 1) for epoch in (1, 2)] == [False, True]


def test_a_trial_that_would_overrun_the_time_is_stopped():
    planner = planner_of("sr_ian,fpmc", {"search.time_budget_s": 200}, trials=1)
    finish(planner, lambda recipe: 0.3)
    planner.records.append(record := Record(number=1, model="fpmc", point={}))
    assert [Pruner(planner).stops(record, 2, 0.5, seconds) for seconds in (4, 60)] == [False, True]


@pytest.mark.parametrize(("limit", "trials"), [(20, 1), (200, 2)])
def test_the_trial_without_attributes_needs_time_to_spare(limit, trials):
    planner = planner_of("gru4rec", {"search.time_budget_s": limit}, 1, required=["gru4rec"], compares_attributes=True)
    assert len(finish(planner, lambda recipe: 0.3)) == trials


@pytest.mark.parametrize("helps", [True, False])
@pytest.mark.parametrize("trials", [1, 6])
def test_the_leading_network_is_tried_without_attributes_too(trials, helps):
    planner = planner_of("gru4rec", trials=trials, required=["gru4rec"], compares_attributes=True)
    *others, twin = finish(planner, lambda one: one.epochs / 100 + 0.001 * (one.model.attributes == helps))
    assert len(others) == max(trials - 1, 1)
    assert twin.point == leaders(others)[0].point | {ATTRIBUTES: False}
    assert not Pruner(planner).stops(twin, 1, 0, 1)


def finalist(name, mean, answer_ms):
    gains = mean + np.random.default_rng(list(name.encode())).normal(0, 0.1, 400)
    score = Score(gains - gains.mean() + mean, np.arange(400))
    return Finalist(trial=name, alone=mean, answer_ms=answer_ms), score


@pytest.mark.parametrize(
    ("first", "mean", "answer_ms", "winner"),
    [
        ("narm-1", 0.295, 0.5, "narm-1"),
        ("narm-1", 0.295, 0.9, "fpmc-0"),
        ("narm-1", 0.25, 0.1, "fpmc-0"),
        ("fpmc-1", 0.295, 0.9, "fpmc-1"),
        ("fpmc-1", 0.295, 2, "fpmc-0"),
        ("fpmc-1", 0.25, 1, "fpmc-0"),
    ],
)
def test_the_best_wins_unless_a_tie_is_clearly_quicker_or_leads_the_same_model(first, mean, answer_ms, winner):
    assert winner_of([finalist(first, mean, answer_ms), finalist("fpmc-0", 0.3, 1)])[0] == winner


def test_the_beaten_defaults_stay_a_finalist_and_the_gain_over_them_is_as_served(tmp_path):
    planner, run, catalogue = (
        planner_of("fpmc"),
        Run(Location.of(tmp_path)),
        fold_of(sessions_of(walks(9)), 40).catalogue,
    )
    for score in (0.30, 0.31, 0.32, 0.1):
        record = planner.next_trial().model_copy(update={"state": "completed", "curve": [score]})
        recipe = planner.spaces["fpmc"].recipe(record.point)
        Bundle(recipe, catalogue, recipe.build(catalogue.shape)).save(run.scratch(record))
        planner.records.append(record)
        run.keep_bundles(planner.records)
    found = contenders(run, planner.records)
    assert [record.name for record in found] == ["fpmc-002", "fpmc-000"]
    assert all(Bundle.load(run.bundle_of(one)).recipe == planner.spaces["fpmc"].recipe(one.point) for one in found)
    assert [folder.name for folder in (run.folder / "models").children()] == ["fpmc", "fpmc-000"]
    winner, finalists = winner_of([finalist("fpmc-002", 0.45, 1), finalist("fpmc-000", 0.4, 1)])
    gain = gain_over_defaults(Choice(winner=winner, among=[], finalists=finalists), planner.records)
    assert (gain["gain"], gain["margin"]) == pytest.approx((0.05, 0.014), abs=0.002)
    assert gain_over_defaults(Choice(winner=winner, among=[]), planner.records)["gain"] == pytest.approx(0.02)


def test_a_trial_counts_as_it_would_be_served_unless_the_runs_earlier_ones_did_not():
    planner = planner_of("gru4rec,item_knn", trials=3)
    for alone, served in (([0.1], 0.4), ([0.2, 0.3, 0.25], 0.31)):
        done = {"state": "completed", "curve": alone, "served": served}
        planner.records.append(planner.next_trial().model_copy(update=done))
    assert [(one.model, one.best_epoch) for one in leaders(planner.records)] == [("item_knn", 1), ("gru4rec", 2)]
    assert (planner.next_trial().model, planner.judges_as_served) == ("item_knn", True)
    planner.records[0].served = None
    assert not planner.judges_as_served
    assert not planner_of("gru4rec", {"rerank.enabled": False}).judges_as_served


def test_only_a_search_with_time_and_few_validation_queries_has_an_earlier_fold():
    def timetable(values=(), queries=QUERIES, searched=True):
        return Timetable(settings_from(dict(values)), queries, lambda: 0, searched)

    winner = Record(number=0, model="sr_ian", point={}, state="completed", curve=[0.1, 0.2], seconds=60, valid_s=1)
    others = [
        timetable(searched=False),
        timetable({"search.time_budget_s": 200}),
        timetable({"rerank.enabled": False}),
        timetable(queries=QUERIES | {"valid": 50_000}),
    ]
    assert timetable({"search.time_budget_s": 600}).has_earlier_fold(winner)
    assert not any(one.has_earlier_fold(winner) for one in others)
    assert timetable().winner_s([winner]) > timetable(searched=False).winner_s([winner]) + 40
