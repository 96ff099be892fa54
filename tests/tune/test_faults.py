"""Stopped commands."""

import json
import signal

import pytest

from rayrec.artifacts.run import Run
from rayrec.storage import Location
from tests.processes import background, command, ray_job, rayrec, wait_for

pytestmark = pytest.mark.slow
SMALL = ("train.epochs=3", "model.dim=16", "rerank.enabled=false", "search.prune=false")


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT", "ray job stop"])
def test_a_stopped_search_resumes_and_extends(head, shop, tmp_path, stop):
    words = ("gru4rec", f"data.path={shop}", f"storage={tmp_path}", "name=run", *SMALL)
    run, interrupted = Run(Location.of(tmp_path / "run")), command("tune", *words, "search.trials=8", "deploy=true")
    if stop == "ray job stop":
        ray_job(head.dashboard, "submit", "--submission-id=stopped", "--no-wait", "--", *interrupted)
        wait_for(lambda: len(run.records()) >= 1)
        ray_job(head.dashboard, "stop", "stopped")
    else:
        with background(interrupted) as process:
            wait_for(lambda: len(run.records()) >= 2)
            process.send_signal(getattr(signal, stop))
            assert process.wait(60) != 0
    before = run.records()
    assert len(before) < 8
    assert run.summary()["status"] != "finished"
    assert not (tmp_path / "serving").exists()
    for budget in (8, 10):
        rayrec("tune", *words, f"search.trials={budget}")
        after = run.records()
        assert [record.number for record in after] == list(range(budget))
        assert all(record in after for record in before)
        assert len({json.dumps(record.point) for record in after}) == budget
        assert run.summary()["valid"]["mrr@20"] == max(record.score for record in after)
        before = after
