"""Turning a run or bundle into a release."""

from rayrec.artifacts.bundle import MANIFEST, Manifest, copy_bundle, find_bundle
from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.config.serving import ServeConfig
from rayrec.recommender import Recommender
from rayrec.storage import Location


def stage(store: ReleaseStore, path: "str | Location", config: ServeConfig) -> Release:
    """Copy a bundle, or a run's bundles, once each has been loaded and has answered."""
    winner = find_bundle(path)
    versions: dict[str, str] = {}
    for folder in (winner, *(Location.of(path) / "models").children()):
        if (folder / MANIFEST).exists() and Manifest.read(folder).model not in versions:
            recommender = Recommender(folder)
            recommender.warm_up()
            copy_bundle(folder, store.bundle(recommender.version))
            versions[recommender.model] = recommender.version
    return Release(versions=versions, serve=config)
