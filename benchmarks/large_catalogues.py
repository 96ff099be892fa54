"""One replica at 43,000, a million and ten million items. `large_catalogues:python` leaves HTTP out.

No public log here is that large. So SR-IAN is trained on Diginetica, and its catalogue gains copies of itself, each
turned by a random rotation, as if from other shops.

`large_catalogues:generated` is a hard case, from Python: SASRec after one epoch on a generated shop of a million items
with ten events each, where many lists end in items that are near by chance.
"""

import json
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

import rayrec
from benchmarks.accuracy import PROCEDURE
from benchmarks.common import PeakMemory, prefixes_of, report
from benchmarks.procedure import fitted
from benchmarks.serving import CONNECTIONS, wrk
from rayrec.artifacts.bundle import Bundle
from rayrec.artifacts.releases import ReleaseStore
from rayrec.cluster.session import ray_session
from rayrec.config.serving import ServeConfig
from rayrec.config.settings import RetrievalConfig
from rayrec.data.attributes import Attributes
from rayrec.data.catalogue import Vocabulary
from rayrec.data.context import Context
from rayrec.data.queries import Queries
from rayrec.data.schema import Events
from rayrec.data.sessions import Sessions, offsets_of
from rayrec.data.shards import Fold, catalogue_of
from rayrec.evaluation.indexing import try_index
from rayrec.serve.app import roll_out
from rayrec.serve.staging import stage
from rayrec.storage import Location

MILLION, COPIES = 1_000_000, (24, 233)
EVENTS_PER_ITEM, ITEMS_PER_SHELF, SHELVES_PER_AISLE, LONGEST = 10, 100, 20, 12


def run(bench, *cases):
    """Bundles are kept in the storage folder."""
    torch.set_num_threads(1)
    folder = bench.storage / ("large-generated" if "generated" in cases else "large")
    if not (bodies := folder / "bodies.jsonl").exists():
        prefixes = _save_generated(folder) if "generated" in cases else _save_copies(bench, folder)
        bodies.write_text("\n".join(json.dumps({"items": prefix, "k": 20}) for prefix in prefixes))
    bundles = sorted((one for one in folder.iterdir() if one.is_dir()), key=lambda one: (len(one.name), one.name))
    if cases:
        for bundle in bundles:
            _from_python(bundle, bodies)
        return
    with ray_session():
        for bundle in bundles:
            _over_http(bundle, bodies, ReleaseStore(Location.of(bench.storage / "serving" / bundle.name)))


def generated(items):
    """Shelves and their items are popular by a power law. A click goes to a companion, the shelf, or the aisle."""
    rng, shelves = np.random.default_rng(0), items // ITEMS_PER_SHELF
    lengths = np.minimum(1 + rng.geometric(0.25, items * EVENTS_PER_ITEM // 5), LONGEST)

    def on(shelf):
        return shelf * ITEMS_PER_SHELF + (ITEMS_PER_SHELF * rng.random(len(shelf)) ** 2).astype(int)

    companions = on(np.arange(items) // ITEMS_PER_SHELF)
    clicks = [on((shelves * rng.random(len(lengths)) ** 2).astype(int))]
    for _ in range(LONGEST - 1):
        shelf = clicks[-1] // ITEMS_PER_SHELF
        nearby = (shelf - shelf % SHELVES_PER_AISLE + rng.integers(SHELVES_PER_AISLE, size=len(shelf))) % shelves
        moves = [companions[clicks[-1]], on(shelf), on(nearby), clicks[0]]
        clicks.append(np.choose(rng.choice(4, len(shelf), p=[0.25, 0.5, 0.15, 0.1]), moves))
    events = np.stack(clicks, axis=1)[np.arange(LONGEST) < lengths[:, None]].astype(np.int32)
    events = Events(events, np.arange(len(events)), np.full(len(events), np.nan, np.float32))
    sessions, early = Sessions(events, offsets_of(lengths), np.zeros(len(lengths), np.int32)), len(lengths) - 1500
    train = sessions.keeping(events.times < sessions.offsets[early])
    catalogue = catalogue_of(train, _ids(items), Vocabulary(pa.array([], pa.string())), False, Context())
    return Fold(catalogue, train, Queries.at(sessions, events.times >= sessions.offsets[early], Context()))


def _ids(count):
    return Vocabulary(pa.array(np.arange(count)).cast(pa.large_string()))


def _save_generated(folder):
    fold = generated(MILLION)
    _indexed(fitted(fold, "sasrec", {"train.epochs": 1}), fold).save(Location.of(folder / str(MILLION)))
    return prefixes_of(fold.held_out.histories)


def _save_copies(bench, folder):
    run = bench.fit("diginetica", "sr_ian", {"name": "diginetica"} | PROCEDURE)
    small, fold = Bundle.load(Location.of(run.path) / "best"), bench.shards("diginetica").fold("test")
    for copies in (1, *COPIES[: 1 if bench.quick else None]):
        bundle = _indexed(_multiplied(small, copies), fold)
        bundle.save(Location.of(folder / str(size := len(bundle.catalogue.items))))
        if size < 2 * MILLION:
            reranker = small.reranker.for_more_items(bundle.model, size - len(small.catalogue.items))
            replace(bundle, reranker=reranker).save(Location.of(folder / f"{size}+reranker"))
    return [prefix for prefix in prefixes_of(fold.held_out.at_most(5000).histories) if prefix]


def _indexed(bundle, fold):
    began = time.process_time()
    indexing = try_index(bundle.pipeline, fold.train, RetrievalConfig(), False)
    cells = {"probes": indexing.index.probes, "cells": indexing.index.cell_count} if indexing.index else {}
    report(items=len(bundle.catalogue.items), **indexing.as_json(), **cells, cpu_seconds=time.process_time() - began)
    return replace(bundle, index=indexing.index)


@torch.no_grad()
def _multiplied(small, copies):
    torch.manual_seed(0)
    size = copies * len(small.catalogue.items)
    counts = {name: np.tile(getattr(small.catalogue, name), copies) for name in ("popularity", "trending")}
    shape = replace(small.catalogue.shape, items=size)
    catalogue = replace(small.catalogue, items=_ids(size), shape=shape, attributes=Attributes.none(size), **counts)
    model, weights = small.recipe.build(shape).eval(), small.model.state_dict()
    table = weights.pop("items.weight")
    model.load_state_dict(weights, strict=False)
    for number, copy in enumerate(model.items.weight.split(len(table))):
        copy.copy_(table @ torch.linalg.qr(torch.randn(2 * table.shape[1:]))[0] if number else table)
    model.describe(catalogue)
    return replace(small, catalogue=catalogue, model=model, reranker=None)


def _from_python(bundle, bodies):
    sessions = [json.loads(line)["items"] for line in bodies.read_text().splitlines()[:1280]]
    model, times = rayrec.load(bundle), {}
    model.warm_up()
    for size in (1, 64):
        began = time.process_time()
        lists = [
            one
            for start in range(0, len(sessions), size)
            for one in model.recommend_batch(sessions[start : start + size], 20)
        ]
        times[f"ms_in_{size}"] = 1000 * (time.process_time() - began) / len(sessions)
    del model
    pairs = zip(lists, rayrec.load(bundle, exact=True).recommend_batch(sessions[:256], 20), strict=False)
    same = np.mean(
        [len({item.id for item in one.items} & {item.id for item in other.items}) / 20 for one, other in pairs]
    )
    report(bundle=bundle.name, **times, share_of_exact_lists=float(same))


def _over_http(bundle, bodies, store):
    release = stage(store, str(bundle), ServeConfig(max_replicas=1))
    with PeakMemory() as watched:
        roll_out(store, release)
        wrk(bodies, CONNECTIONS, seconds=3)
        full, lone = wrk(bodies, CONNECTIONS, seconds=6), wrk(bodies, 1, seconds=4)
    report(
        bundle=bundle.name,
        rps=full["rps"],
        failed=full["failed"],
        lone_ms=lone["p50"],
        replica_mb=watched.peaks["task"] >> 20,
    )
