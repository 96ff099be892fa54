"""Real processes for tests. Each is ended by its own id."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

RAY = str(Path(sys.executable).with_name("ray"))
# Between Ray's own ranges, and below the system's, from which any new connection could take a port before we bind it.
PORTS = iter(range(21000 + 2000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]), 30000))
# Stopped replicas drain for half a minute by default, which only makes tests wait.
QUICK_DRAIN = {"RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "3"}


def free_port():
    return next(port for port in PORTS if not listens(port))


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.1)
    return result


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def environment(**changes):
    values = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | changes
    return {name: value for name, value in values.items() if value is not None}


def command(name, *words):
    return [sys.executable, "-m", f"rayrec.{name}", *map(str, words)]


def rayrec(name, *words, status=0, cwd=None, **changes):
    done = subprocess.run(
        command(name, *words), capture_output=True, text=True, env=environment(**changes), cwd=cwd, timeout=600
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


@contextlib.contextmanager
def background(arguments, cwd=None, stdout=None, stderr=None, **changes):
    process = subprocess.Popen(
        arguments, env=environment(**changes), cwd=cwd, stdout=stdout, stderr=stderr, start_new_session=True
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def ray_head(**changes):
    """On a busy machine Ray may give up waiting for its own processes, so it gets three tries."""
    for _ in range(3):
        with _starting_head(**changes) as head:
            if head:
                yield head
                return
    raise AssertionError("Ray did not start")


@contextlib.contextmanager
def _starting_head(**changes):
    port, dashboard = free_port(), free_port()
    ports = [
        f"--port={port}",
        f"--dashboard-port={dashboard}",
        "--dashboard-agent-listen-port=0",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]
    arguments = [RAY, "start", "--head", "--block", "--num-cpus=2", *ports]
    changes = {"RAY_ADDRESS": None, "PYTHONUNBUFFERED": "1"} | QUICK_DRAIN | changes
    with tempfile.NamedTemporaryFile() as log, background(arguments, stdout=log, **changes) as process:
        wait_for(lambda: process.poll() is not None or "Ray runtime started" in Path(log.name).read_text())
        if process.poll() is not None:
            yield None
            return
        wait_for(lambda: listens(dashboard))
        yield SimpleNamespace(
            address=f"127.0.0.1:{port}",
            dashboard=f"http://127.0.0.1:{dashboard}",
            http_port=free_port(),
            pid=process.pid,
        )


def ray_job(dashboard, *words, **changes):
    arguments = [RAY, "job", *map(str, words)]
    done = subprocess.run(
        arguments, capture_output=True, text=True, env=environment(RAY_ADDRESS=dashboard, **changes), timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
