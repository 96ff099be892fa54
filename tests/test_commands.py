import json
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest

from rayrec import load
from rayrec.artifacts.run import RunConfig
from rayrec.commands import ALL_COMMANDS, COMMANDS, run
from rayrec.commands.shared import log_to_score
from rayrec.config.settings import Settings
from tests.processes import background, command, free_port, listens, rayrec, wait_for


@pytest.mark.parametrize("name", ALL_COMMANDS)
def test_help_imports_nothing_heavy(name):
    module = [f"rayrec.{name}"] if name in COMMANDS else ["rayrec", name]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", *module, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"usage: rayrec {name}" in done.stdout
    assert not {"torch", "ray", "pydantic", "numpy"} & {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tnue sr_ian", "Did you mean 'tune'"),
        ("tune", "required: models"),
        ("tune srian", "Did you mean 'sr_ian'"),
        ("tune sr_ian data.path={shop}x", "does not exist. Did you mean 'shop.csv'"),
        ("tune sr_ian data.path={shop} data.columns.item=product", "Unknown item column 'product'"),
        ("tune sr_ian data.path={shop} data.where=nonsense(", "Cannot read"),
        ("tune sr_ian data.path={shop.parent} data.test_path={shop}", "in both data.path and data.test_path"),
        ("tune sr_ian data.path=~nobody.csv", "does not exist"),
        ("prepare storage={shop}", "shop.csv"),
        ("tune all search.trials=3", "too few for 18 models"),
        ("train sr_ian model.omega=2", "model.omega"),
        ("train sr_ian deploy=true serve.host=0.0.0.0", "RAYREC_API_KEY"),
        ("serve {shop}x", "does not exist"),
        ("serve {shop} retrieval.method=exact", "cannot change a finished model"),
        ("refresh {shop}", "is not a run or a bundle"),
        ("rollback serve.app=never", "no earlier release"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_ray_starts(words, message, shop, capsys, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setitem(sys.modules, "ray", None)  # so that importing it fails
    assert run(words.format(shop=shop).split()) == 2
    errors = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("Columns")]
    assert len(errors) == 1
    assert message in errors[0]


def test_prepare_prints_json(head, shop, capsys):
    assert run(["prepare", "--json", f"data.path={shop}"]) == 0
    summary, log = json.loads(capsys.readouterr().out), pd.read_csv(shop)
    assert (summary["events"], summary["sessions"], summary["items"]) == (len(log), 2000, log["item_id"].nunique())


def test_recommend_answers_for_items(finished, capsys):
    assert run(["recommend", finished.path, "mugs-3", "a=b", "-k", "3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == asdict(load(finished).recommend(["mugs-3", "a=b"], k=3))


def test_recommend_scores_a_log_with_one_row_for_each_session(finished, tmp_path):
    (tmp_path / "today.csv").write_text("session,item\n007,mugs-3\n7,hats-1\n007,mugs-4\nx,?\n")
    assert (
        run(["recommend", finished.path, f"data.path={tmp_path}/today.csv", "--output", f"{tmp_path}/out", "-k", "4"])
        == 0
    )
    rows = pd.read_parquet(tmp_path / "out").set_index("session")
    expected = {"007": ["mugs-3", "mugs-4"], "7": ["hats-1"], "x": ["?"]}
    assert rows["items"].map(list).to_dict() == {
        s: [i.id for i in load(finished).recommend(items, 4).items] for s, items in expected.items()
    }
    assert rows["fallback"].to_dict() == {"007": False, "7": False, "x": True}


@pytest.mark.parametrize("bundle", ["best", "models/sasrec", "versions/0123"])
def test_another_log_is_cut_into_sessions_as_the_run_was(tmp_path, bundle):
    (tmp_path / "log.csv").write_text("user,item,time\nu,a,1700000000\nu,b,1800000000\n")
    stored = RunConfig(
        settings=Settings(data={"split": "leave_one_out"}), spaces={}, fingerprint="", split_fingerprint=""
    )
    (tmp_path / "config.json").write_text(stored.model_dump_json())
    preparation = log_to_score([f"data.path={tmp_path}/log.csv"], str(tmp_path / bundle))
    assert not preparation.log.cuts_when_idle


def test_evaluate_on_the_test_sessions_gives_the_summarys_metrics(finished, shop, tmp_path, capsys):
    log = pd.read_csv(shop)
    newest = log.groupby("session_id")["timestamp"].max().sort_values(kind="stable").index[-200:]
    log[log["session_id"].isin(newest)].to_csv(tmp_path / "test.csv", index=False)
    assert run(["evaluate", f"{finished.path}/best", f"data.path={tmp_path}/test.csv", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["test"]["mrr@20"] == pytest.approx(finished.summary["test"]["mrr@20"])
    assert result["in_training_period"] < 0.02


def test_evaluate_says_when_the_model_has_seen_the_log(finished, shop, capsys):
    assert run(["evaluate", f"{finished.path}/best", f"data.path={shop}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["in_training_period"] == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_private_ray_is_closed_and_leaves_no_process(finished, tmp_path, stop):
    port, fresh_user = (
        free_port(),
        {"HOME": str(tmp_path), "RAY_ADDRESS": None, "RAY_AUTH_TOKEN": None, "RAY_AUTH_MODE": None},
    )
    with background(
        command("serve", Path(finished.path, "best"), f"serve.port={port}", f"storage={tmp_path}"), **fresh_user
    ) as server:
        wait_for(lambda: (tmp_path / "serving" / "rayrec" / "releases.json").exists())
        assert httpx.post(f"http://127.0.0.1:{port}/recommend", json={"items": ["mugs-3"]}).status_code == 200
        family = psutil.Process(server.pid).children(recursive=True)
        listening = [
            (member.name(), one.laddr)
            for member in family
            for one in member.net_connections()
            if one.status == "LISTEN"
        ]
        # Ray offers no way to bind a replica's gRPC port or HAProxy's metrics to loopback. Both ask for its token.
        assert all(
            name.startswith(("ray::ServeRepl", "ray::HAProxy")) for name, at in listening if "127.0.0.1" not in at.ip
        )
        assert ("haproxy", ("127.0.0.1", port)) in listening
        dashboard = next(member for member in family if any(word.endswith("dashboard.py") for word in member.cmdline()))
        assert Path(dashboard.environ()["HOME"], "ray_bootstrap_config.yaml").exists()
        dashboard_ports = [at.port for name, at in listening if name == dashboard.name() and 8265 <= at.port < 8300]
        assert httpx.get(f"http://127.0.0.1:{dashboard_ports[0]}/api/jobs/").status_code == 401
        assert "Cannot listen" in rayrec("serve", finished.path, f"serve.port={port}", status=2, **fresh_user).stderr
        server.send_signal(stop)
        assert server.wait(60) == (-stop if stop == signal.SIGKILL else 0)
        wait_for(lambda: not any(member.is_running() and member.status() != "zombie" for member in family), seconds=60)
    assert not listens(port)
