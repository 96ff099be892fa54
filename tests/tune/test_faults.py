"""Stopped commands."""

import json
import signal

import pytest

from rayrec.artifacts.run import Run
from rayrec.commands import run as rayrec_command
from rayrec.storage import Location
from tests.processes import background, command, ray_job, wait_for

pytestmark = pytest.mark.slow
SMALL = ("train.epochs=2", "model.dim=16", "rerank.enabled=false", "search.prune=false")


def test_a_search_that_is_stopped_in_any_way_resumes_and_extends(head, shop, tmp_path):
    words = ("gru4rec", f"data.path={shop}", f"storage={tmp_path}", "name=run", *SMALL)
    run, endless = Run(Location.of(tmp_path / "run")), command("tune", *words, "search.trials=1000", "deploy=true")
    before = []

    def has_gone_on():
        return len(run.records()) > len(before)

    for stop in ("SIGKILL", "SIGINT", "ray job stop"):
        if stop == "ray job stop":
            ray_job(head.dashboard, "submit", "--submission-id=stopped", "--no-wait", "--", *endless)
            wait_for(has_gone_on)
            ray_job(head.dashboard, "stop", "stopped")
        else:
            with background(endless) as process:
                wait_for(has_gone_on)
                process.send_signal(getattr(signal, stop))
                assert process.wait(60) != 0
        assert all(record in run.records() for record in before), stop
        assert run.summary()["status"] != "finished"
        assert not (tmp_path / "serving").exists()
        before = run.records()

    for budget in (before[-1].number + 2, before[-1].number + 3):
        assert rayrec_command(["tune", *words, f"search.trials={budget}"]) == 0
        after = run.records()
        assert [record.number for record in after] == list(range(budget))
        assert all(record in after for record in before)
        assert len({json.dumps(record.point) for record in after}) == budget
        assert run.summary()["valid"]["mrr@20"] == max(record.score for record in after)
        before = after
