"""Results in a notebook, and `rayrec.evaluate`."""

from dataclasses import replace

import pandas as pd
import pytest

import rayrec


def test_a_result_shows_itself_and_gives_its_trials(finished):
    html = replace(finished, path="<b>run")._repr_html_()
    assert f"{finished.summary['test']['mrr@20'] * 100:.2f} ±" in html
    assert "popular (baseline)" in html
    assert "&lt;b&gt;run" in html
    best = finished.trials.query("state == 'completed'").sort_values("valid_mrr@20").iloc[-1]
    assert f"{best['model']}-{best.name:03}" == finished.summary["trial"]
    assert len(finished.trials) == sum(finished.summary["trials"].values())


def test_evaluate_takes_a_frame(finished, shop):
    log = pd.read_csv(shop)
    newest = log.groupby("session_id")["timestamp"].max().sort_values(kind="stable").index[-200:]
    result = rayrec.evaluate(f"{finished.path}/best", log[log["session_id"].isin(newest)])
    assert result["test"]["queries"] == finished.summary["test"]["queries"]
    assert result["baselines"]["recent"]["mrr@20"] == pytest.approx(finished.summary["baselines"]["recent"]["mrr@20"])
    assert f"{result['test']['mrr@20'] * 100:.2f} ±" in result._repr_html_()
