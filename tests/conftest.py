import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import settings

from rayrec.cluster.session import PRIVATE_ENVIRONMENT, environment, ray_session

# Before Ray is imported: no probe of cloud metadata, no usage report, and nothing of the user's own home or cluster.
HOME = tempfile.TemporaryDirectory(prefix="rr", dir="/tmp", ignore_cleanup_errors=True)
Path(HOME.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ |= PRIVATE_ENVIRONMENT | {"HOME": HOME.name, "RAY_TMPDIR": HOME.name, "AWS_EC2_METADATA_DISABLED": "true"}
os.environ |= {"RAYREC_STORAGE": f"{HOME.name}/runs", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}
os.environ |= {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "tests"}  # SeaweedFS makes these its one account
os.environ |= {"RAY_worker_niceness": "0"}  # or the tests that run beside Ray's would starve its workers
for name in ("RAY_ADDRESS", "RAYREC_API_KEY", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under pytest-xdist, one process runs all the tests that need the head. They take longest, so they start first."""
    items.sort(key=lambda item: ("head" not in item.fixturenames, item.path.stem != "test_docs"))  # the longest of all
    for item in items:
        item.add_marker(pytest.mark.xdist_group("head" if "head" in item.fixturenames else item.path.stem))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """CI has a time limit, which the slow tests would pass on a slow machine."""
    slow, deadline = item.get_closest_marker("slow"), float(os.environ.get("RAYREC_TEST_DEADLINE", "inf"))
    if slow and time.time() + 60 * slow.kwargs.get("extra_minutes", 0) > deadline:
        pytest.skip("not run: too late for RAYREC_TEST_DEADLINE")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    import torch

    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def head():
    """A real Ray head, which commands and this process reach through RAY_ADDRESS."""
    from tests.processes import ray_head

    with ray_head() as started, environment({"RAY_ADDRESS": started.address}), ray_session():
        yield started


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    import pyarrow.csv

    from rayrec.data.demo import demo_shop

    file = tmp_path_factory.mktemp("shop") / "shop.csv"
    pyarrow.csv.write_csv(demo_shop(sessions=2000), file)
    return file


@pytest.fixture(scope="session")
def finished(head, shop):
    """A small finished search over three models."""
    import rayrec

    budget = {"search.trials": 6, "train.epochs": 3, "model.dim": 20, "name": "finished"}
    return rayrec.search(shop, "sr_ian,pg_dsasr,popular", budget)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public logs are not here")
    return folder
