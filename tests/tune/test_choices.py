"""How resources are shared out."""

import logging

import pytest

from rayrec.artifacts.run import Record, Run, RunConfig
from rayrec.cluster.nodes import Demand, Node, Wait
from rayrec.cluster.resources import demand_for, share_free_cpus
from rayrec.config.settings import ResourceConfig, Settings
from rayrec.errors import Failure, InputError
from rayrec.storage import Location


def test_a_run_whose_trials_all_failed_starts_afresh(tmp_path):
    run = Run(Location.of(tmp_path))
    config = RunConfig(settings=Settings(), spaces={}, fingerprint="", split_fingerprint="")
    run.begin(config)
    run.add(Record(number=0, model="sr_ian", point={}, state="failed"))
    run.begin(config)
    assert run.records() == []


@pytest.mark.parametrize(
    ("nodes", "least", "jobs", "cpus", "slots"),
    [
        ([Node(2, 0, 2)], Demand(1, 0), 24, 1, 2),
        ([Node(16, 0, 16)], Demand(1, 0), 4, 4, 4),
        ([Node(0, 0, 0)] + [Node(8, 1, 8)] * 4, Demand(1, 0.25), 24, 2, 16),
        ([Node(64, 0, 64)] + [Node(2, 1, 2)] * 2, Demand(1, 0.25), 24, 1, 4),
        ([Node(8, 2, 8)] * 2, Demand(1, 1, count=4), 1, 4, 1),
        # Beside replicas, which never give their CPUs back:
        ([Node(4, 0, 3.5)], Demand(1, 0), 1, 3, 1),
        ([Node(1, 0, 0.5)], Demand(1, 0), 1, 0.5, 2),
        ([Node(1, 0, 0)], Demand(1, 0), 1, 0, 1),
    ],
)
def test_jobs_share_the_cpus_that_are_free(nodes, least, jobs, cpus, slots):
    demand = share_free_cpus(least, nodes, jobs)
    assert (demand.cpus, demand.gpus, demand.slots(nodes)) == (cpus, least.gpus, slots)


@pytest.mark.parametrize("asked", [{"gpus": 1}, {"cpus": 3}, {"workers": 3}])
def test_a_request_that_no_node_meets_or_could_meet_fails(head, asked):
    with pytest.raises(InputError, match=r"cannot add any\. Its nodes offer: 2 CPUs and 0 GPUs"):
        demand_for(ResourceConfig(**asked), jobs=24)


def test_a_wait_says_what_it_is_for_and_ends(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rayrec"), "propagate", True)
    with caplog.at_level("INFO", "rayrec"):
        Wait("a GPU", limit_s=60, say_after_s=0).check()
    assert "Waiting for a GPU" in caplog.text
    with pytest.raises(Failure, match=r"for a GPU.*resources\.wait_s"):
        Wait("a GPU", limit_s=0).check()
