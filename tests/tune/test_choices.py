"""How budget and resources are shared out."""

from collections import Counter
from types import SimpleNamespace

import pytest

from rayrec.artifacts.run import Record, Run, RunConfig
from rayrec.cluster.resources import NodeKind, Plan
from rayrec.config.settings import ResourceConfig, Settings
from rayrec.errors import InputError
from rayrec.storage import Location
from rayrec.tune.scheduler import PerModelASHA
from rayrec.tune.searcher import RunSearcher, next_model
from rayrec.tune.space import spaces_for


def test_every_model_gets_a_fair_start_and_the_rest_goes_where_it_pays():
    scores = {"sr_ian": 0.30, "clgnn": 0.295, "fpmc": 0.2, "popular": 0.01}
    spaces, records = spaces_for(list(scores), Settings()), []
    for number in range(30):
        name = next_model(spaces, records)
        records.append(Record(number=number, model=name, point={}, state="completed", curve=[scores[name]]))
    trials = Counter(record.model for record in records)
    assert {record.model for record in records[:4]} == set(scores)
    assert trials["sr_ian"] > trials["clgnn"] > trials["fpmc"] == 2 > trials["popular"] == 1


def test_a_resumed_search_keeps_its_rungs_and_does_not_repeat_the_default(tmp_path):
    run, spaces = Run(Location.of(tmp_path)), spaces_for(["sr_ian"], Settings())
    run.add(Record(number=0, model="sr_ian", point=spaces["sr_ian"].default_point, state="completed", curve=[0.3, 0.4]))
    searcher = RunSearcher(run, spaces, Settings(), budget=3)
    scheduler = PerModelASHA(searcher)
    for trial, score, verdict in (("weak", 0.1, "STOP"), ("strong", 0.5, "CONTINUE")):
        assert searcher.suggest(trial)["values"] != spaces["sr_ian"].default.values()
        assert scheduler.on_trial_result(None, SimpleNamespace(trial_id=trial), {"epoch": 1, "score": score}) == verdict
    assert searcher.suggest("over budget") == searcher.FINISHED


def test_a_run_whose_trials_all_failed_starts_afresh(tmp_path):
    run = Run(Location.of(tmp_path))
    config = RunConfig(settings=Settings(), spaces={}, fingerprint="", split_fingerprint="")
    run.begin(config)
    run.add(Record(number=0, model="sr_ian", point={}, state="failed"))
    run.begin(config)
    assert run.records() == []


@pytest.mark.parametrize(
    ("nodes", "trials", "expected"),
    [
        ([NodeKind(2, 0, 1)], 24, (1, 0, 2)),
        ([NodeKind(16, 0, 1)], 4, (4, 0, 4)),
        ([NodeKind(0, 0, 1), NodeKind(8, 1, 4)], 24, (2, 0.25, 16)),
        ([NodeKind(64, 0, 1), NodeKind(2, 1, 2)], 24, (1, 0.25, 4)),
    ],
)
def test_resources_follow_the_cluster(nodes, trials, expected):
    plan = Plan.for_nodes(nodes, ResourceConfig(), trials)
    assert (plan.cpus, plan.gpus, plan.concurrency) == expected


@pytest.mark.parametrize("asked", [{"gpus": 1}, {"cpus": 3}])
def test_a_request_that_no_node_meets_fails_at_once(asked):
    with pytest.raises(InputError, match="Nodes offer: 2 CPUs and 0 GPUs"):
        Plan.for_nodes([NodeKind(2, 0, 5)], ResourceConfig(**asked), 24)
