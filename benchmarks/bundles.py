"""Bundles and requests for timing. How long ranking takes does not depend on how well the weights were trained."""

from dataclasses import replace

from benchmarks.accuracy import PROCEDURE
from benchmarks.common import prefixes_of
from rayrec.artifacts.bundle import Bundle
from rayrec.config.settings import Settings
from rayrec.models import PAPERS
from rayrec.storage import Location
from rayrec.tune.space import Space


def diginetica_bundles(bench):
    """SR-IAN as `accuracy:diginetica` trains it, with and without its reranker, and the other four untrained."""
    settings = {"name": "diginetica-quick", "train.epochs": 1} if bench.quick else {"name": "diginetica"} | PROCEDURE
    run = bench.fit("diginetica", "sr_ian", settings)
    trained, fold = Bundle.load(Location.of(run.path) / "best"), bench.shards("diginetica").fold("test")
    bundles = {"sr_ian": replace(trained, reranker=None), "sr_ian+reranker": trained}
    bundles |= {name: _untrained(name, fold.catalogue) for name in ([] if bench.quick else PAPERS) if name != "sr_ian"}
    prefixes = prefixes_of(fold.held_out.at_most(5000).histories, fold.catalogue.items.decode)
    for name, bundle in bundles.items():
        bundle.save(Location.of(bench.storage / "timed" / name))
    return {name: bench.storage / "timed" / name for name in bundles}, [prefix for prefix in prefixes if prefix]


def _untrained(name, catalogue):
    recipe = Space.load(name, Settings(), {}).default
    return Bundle(recipe, catalogue, recipe.build(catalogue.shape))
