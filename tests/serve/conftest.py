import sys

import httpx
import pytest

from tests.processes import ray_job


@pytest.fixture(scope="session")
def http(head, finished):
    """A client of the finished run, served under /shop by a job that has ended."""
    words = [f"serve.port={head.http_port}", "serve.app=shop", "serve.route=/shop", "serve.max_replicas=1"]
    ray_job(head.dashboard, "submit", "--", sys.executable, "-m", "rayrec.serve", finished.path, *words)
    with httpx.Client(base_url=f"http://127.0.0.1:{head.http_port}/shop", timeout=60, trust_env=False) as client:
        yield client
