"""Turning a run or bundle into a release."""

import logging

import torch

from rayrec.artifacts.bundle import MANIFEST, Manifest, find_bundle
from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.artifacts.served_runs import link, run_around
from rayrec.config.serving import ServeConfig
from rayrec.devices import CPU
from rayrec.recommender import Recommender
from rayrec.serve.access import has_key
from rayrec.storage import Location

logger = logging.getLogger(__name__)


def stage(store: ReleaseStore, path: "str | Location", config: ServeConfig) -> Release:
    """Copy a bundle, or a run's bundles, to the store."""
    path = Location.of(path)
    winner, run = find_bundle(path), run_around(path)
    store.remove_abandoned_bundles()
    versions: dict[str, str] = {}
    for folder in (winner, *(path / "models").children()):
        if (folder / MANIFEST).exists() and Manifest.read(folder).model not in versions:
            recommender = stage_bundle(store, folder)
            versions[recommender.model] = recommender.version
    if run is not None:
        try:
            link(run, store)
        except OSError as error:  # a read-only run can still be served
            logger.warning("Cannot note in %s that it is served from %s: %s", run.folder, store.folder, error)
    is_current = run is not None and winner.name in ("best", "live") and find_bundle(run.folder).path == winner.path
    source = str(winner.parent) if is_current else None
    summary = run.summary() if run else {}
    tested = summary.get("test", {}).get("recall@20") if summary.get("model") == next(iter(versions)) else None
    return Release(versions=versions, serve=config, keyed=has_key(), run=source, tested_recall=tested)


def stage_bundle(store: ReleaseStore, folder: Location, device: torch.device = CPU) -> Recommender:
    """Copy a bundle once it has been loaded and has answered."""
    recommender = Recommender(folder, device)
    recommender.warm_up()
    manifest = recommender.manifest  # the one that answered, whatever a refresh has written since
    manifest.write(store.bundle(recommender.version), manifest.read_files(folder))
    return recommender


def restage(store: ReleaseStore, earlier: Release, config: ServeConfig, restored: bool = True) -> Release:
    """An earlier release's models alone, with today's settings and access."""
    for version in earlier.versions.values():
        Recommender(store.bundle(version)).warm_up()
    return earlier.model_copy(update={"serve": config, "keyed": has_key(), "restored": restored, "experiment": None})
