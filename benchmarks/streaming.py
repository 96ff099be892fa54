"""The largest process while a generated log of 2 million items is prepared, and two workers begin to train on it.

`streaming:100:200` gives the sizes, in millions of events.
"""

import itertools
import shutil
from dataclasses import replace
from functools import partial

import duckdb

from benchmarks.common import PeakMemory, report
from rayrec.artifacts.bundle import Bundle
from rayrec.cluster.session import ray_session
from rayrec.config.compose import settings_from
from rayrec.data.preparation.cache import Preparation
from rayrec.storage import Location
from rayrec.tune.space import Space
from rayrec.tune.stages import run_stage
from rayrec.workflows.refit import second_stage

ITEMS, CHUNKS, STEPS_PER_CHUNK = 2_000_000, 4, 25


def run(bench, *millions):
    for size in map(int, millions or ([10] if bench.quick else [100, 200])):
        folder = bench.storage / f"streamed-{size}"
        folder.mkdir(parents=True)
        try:
            with ray_session():
                _measure(folder, size * 10**6)
        finally:
            shutil.rmtree(folder)


def _measure(folder, events):
    # Sessions of five clicks, interleaved a thousand at a time. Half of the clicks go to a skewed few items.
    item = f"if(i % 2 = 0, hash(i) % {ITEMS}, (hash(i) % 1000) * (hash(i + 1) % 200))"
    with duckdb.connect(config={"memory_limit": "1GB"}) as generator:
        generator.sql(
            f"""COPY (SELECT i // 5000 * 1000 + i % 1000 AS session_id, {item} AS item_id,
            1700000000 + i // 10 AS timestamp
            FROM range({events}) AS t(i)) TO '{folder / "log"}' (FORMAT csv, FILE_SIZE_BYTES '500MB')"""
        )
    settings = settings_from({"data.path": str(folder / "log"), "resources.workers": 2})
    with PeakMemory() as preparing:
        shards = Preparation.check(settings.data, Location.of(folder)).shards()
    with PeakMemory() as training:
        steps = run_stage("training", partial(_train, shards), settings, shards, "valid")
    for stage, watched in (("prepare", preparing), ("train", training)):
        report(events=events, items=shards.summary.items, stage=stage, **watched.figures())
    report(steps=steps)


def _train(shards, worker):
    """The first steps of a few chunks, then the reranker on a few queries."""
    fold, recipe = worker.fold(shards, "valid"), Space.load("sr_ian", worker.settings, {}).default
    trainer = worker.fitting(recipe, fold).trainer
    trainer.begin_epoch()
    for batches in itertools.islice(trainer.feed.epoch(), CHUNKS):
        batches.shuffle()
        for _ in range(STEPS_PER_CHUNK):
            trainer.step(batches)
    bundle = Bundle(recipe, fold.catalogue, trainer.model.eval())
    second_stage(bundle, replace(fold, held_out=fold.held_out.at_most(1000)), worker)
    return int(trainer.optimizer.step)
