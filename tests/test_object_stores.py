"""One whole life of a run, on a disk, on S3 (SeaweedFS) and on an emulator of Google's store, all on loopback."""

import json
import shutil
import sys
from contextlib import ExitStack

import httpx
import pandas as pd
import pytest
from pyarrow import fs
from ray import serve

import rayrec
from rayrec.artifacts import locks
from rayrec.artifacts.run import Run
from rayrec.commands import run as rayrec_command
from rayrec.storage import Location
from tests.processes import background, command, free_port, listens, wait_for

pytestmark = pytest.mark.slow


def start_s3(folder):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    ports = {name: free_port() for name in ("master.port", "volume.port", "filer.port", "s3.port")}
    ports |= {f"{name}.grpc": free_port() for name in ports}
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-master.telemetry=false", "-s3.port.iceberg=0"]
    options += ["-master.volumeSizeLimitMB=64", "-volume.max=100", *(f"-{name}={port}" for name, port in ports.items())]
    query = f"endpoint_override=127.0.0.1:{ports['s3.port']}&scheme=http&region=us-east-1&allow_bucket_creation=true"
    return ["weed", "server", "-s3", *options], ports["s3.port"], f"s3://shop?{query}"


def start_gcs(folder):
    port = free_port()
    words = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"]
    query = f"endpoint_override=127.0.0.1:{port}&scheme=http&retry_limit_seconds=5"
    return [*words, "--default-bucket=shop", "--quiet"], port, f"gs://anonymous@shop?{query}"


@pytest.fixture(scope="module", params=["disk", "s3", "gcs"])
def root(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "disk":
        yield Location.of(folder)
        return
    words, port, uri = {"s3": start_s3, "gcs": start_gcs}[request.param](folder)
    with (folder / "server.log").open("w") as log, background(words, cwd=folder, stderr=log):
        wait_for(lambda: listens(port))
        bucket = Location.of(uri)
        if bucket.info().type == fs.FileType.NotFound:
            bucket.filesystem.create_dir(bucket.path)
        yield bucket


def test_search_resume_refresh_and_serve(root, head, shop, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(locks, "EXPIRES_AFTER_S", 6)
    log = pd.read_csv(shop)
    for name, (first, last) in {"a/day 1": (1, 900), "b/day 2": (901, 1800), "new/3": (1801, 2000)}.items():
        (root / f"logs/{name}.csv").write(log[log["session_id"].between(first, last)].to_csv(index=False).encode())
    run, small = (
        Run(root / "runs/run"),
        ["train.epochs=2", "model.dim=8", "rerank.enabled=false", "search.concurrency=1"],
    )
    words = ["tune", "gesp", f"data.path={root / 'logs/*/day*.csv'}", f"storage={root / 'runs'}", "name=run", *small]

    with background(command(*words, "search.trials=50", "model.pretrain_epochs=1")):
        before = wait_for(run.records)
        assert rayrec_command([*words, "model.pretrain_epochs=1"]) == 2
        assert "Another command is working on" in capsys.readouterr().err
    trials = len(run.records()) + 1
    assert rayrec_command([*words, "model.pretrain_epochs=1", f"search.trials={trials}"]) == 0
    assert len(run.records()) == trials
    assert all(record in run.records() for record in before)
    scratch = fs.FileSelector((run.folder / "scratch").path, allow_not_found=True, recursive=True)
    assert not [info for info in root.filesystem.get_file_info(scratch) if info.is_file]  # SeaweedFS keeps folders

    app = f"on-{root.scheme or 'disk'}"
    served = ["deploy=true", f"serve.port={head.http_port}", f"serve.app={app}", f"serve.route=/{app}"]
    with ExitStack() as stack:
        stack.callback(serve.delete, app, _blocking=False)
        assert rayrec_command(["refresh", str(run.folder), f"data.path={root / 'logs/new'}", *served]) == 0
        answer = httpx.post(f"http://127.0.0.1:{head.http_port}/{app}/recommend", json={"items": ["mugs-3"]}).json()
    capsys.readouterr()
    assert rayrec_command(["recommend", str(run.folder), "mugs-3", "--json"]) == 0
    assert answer == json.loads(capsys.readouterr().out) | {"request_id": answer["request_id"]}
    assert rayrec.load(str(run.folder)).bundle.catalogue.popularity.sum() == len(log)
    assert not list(tmp_path.iterdir())
