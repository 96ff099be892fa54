"""Runs and release folders made from the tiny bundles of format 1, which need no training."""

import json
import shutil
from pathlib import Path

from rayrec.artifacts.releases import ReleaseStore
from rayrec.config.serving import ServeConfig
from rayrec.storage import Location
from rayrec.workflows.deploy import Application

STORED = Path(__file__).parents[1] / "format_1"
ANSWERS = json.loads((STORED / "answers.json").read_text())
RELEASED = ["reranked_network", "run/models/item_knn", "run/best"]  # the second was public, and the third has a key
KEY = "s3cret-key"


def version_of(bundle):
    return ANSWERS["by_bundle"][bundle]["version"]


def small_run(folder, best="run/best"):
    shutil.copytree(STORED / "run", folder, ignore=shutil.ignore_patterns("models", "best"))
    shutil.copytree(STORED / best, folder / "best")
    return folder


def format_1_store(storage):
    """The release folder of the application `stored`, which has served `RELEASED`."""
    folder = shutil.copytree(STORED / "serving", storage / "serving" / "stored")
    for bundle in RELEASED:
        shutil.copytree(STORED / bundle, folder / "bundles" / version_of(bundle))
    return ReleaseStore(Location.of(folder))


def serve_beside(store, path, share, running=True):
    """What `rayrec serve` records, with no rollout."""
    application = Application(store, store.history(), running)
    release = application.next_release(Location.of(path), ServeConfig(share=share))
    store.record(store.begin_rollout(release))
    return store.history()[-1]
