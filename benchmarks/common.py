"""The public logs and their protocols, and small helpers for timing and printing."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

import rayrec
from rayrec.config.compose import settings_from
from rayrec.config.settings import Settings
from rayrec.data.preparation.cache import Preparation
from rayrec.devices import CPU
from rayrec.storage import Location
from rayrec.training.feeds import InMemory
from rayrec.training.trainer import Trainer
from rayrec.tune.space import Space


@dataclass(frozen=True)
class Bench:
    """`data` has a folder for each log, with `train.csv.gz` and `test.csv.gz`, or with `events.csv.gz`."""

    data: Path
    storage: Path
    quick: bool

    def values(self, log):
        folder, values = self.data / log, {"storage": str(self.storage)}
        if (folder / "test.csv.gz").exists():
            return values | {"data.path": str(folder / "train.csv.gz"), "data.test_path": str(folder / "test.csv.gz")}
        values["data.path"] = str(folder / "events.csv.gz")
        if log in ("amazon_beauty", "yelp"):
            values |= {"data.split": "leave_one_out", "eval.exclude_seen": True, "data.ties": "rows"}
        return values

    def fit(self, log, model, settings):
        """A search, if the settings give it a time. A run that has already finished is read back."""
        values = self.values(log) | settings
        work = rayrec.search if "search.time_budget_s" in settings else rayrec.fit
        return work(values.pop("data.path"), model, values)

    def shards(self, log, settings=None):
        data = settings_from(self.values(log) | (settings or {})).data
        return Preparation.check(data, Location.of(self.storage)).shards()

    def fold(self, log, queries=10**9):
        """Train and validation. The peers take no unknown target and no empty history, so neither side does."""
        fold = self.shards(log).fold("valid")
        known = fold.held_out[(fold.held_out.targets >= 0) & (fold.held_out.histories.lengths > 0)]
        return replace(fold, held_out=known.at_most(queries))


class PeakMemory:
    """The time of a block, and the most private memory that this process and any of its children held in it.

    The object store's pages are left out: all processes share them, and Ray spills them to disk.
    """

    def __enter__(self):
        self.peaks, self.done, self.began = {"driver": 0, "task": 0}, threading.Event(), time.perf_counter()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.seconds = time.perf_counter() - self.began
        self.done.set()

    def figures(self):
        return {"seconds": self.seconds} | {f"{who}_mb": peak >> 20 for who, peak in self.peaks.items()}

    def _watch(self):
        driver = psutil.Process()
        while not self.done.wait(0.25):
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    who, memory = "driver" if process == driver else "task", process.memory_info()
                    self.peaks[who] = max(self.peaks[who], memory.rss - memory.shared)


def trainer_of(fold, name, pins, device=CPU):
    """A model's default recipe, ready for its first step, with no pre-training."""
    recipe = Space.load(name, Settings(), pins).default
    model = recipe.build(fold.catalogue.shape)
    model.describe(fold.catalogue)
    model.observe(fold.train)
    trainer = Trainer(model, InMemory(fold.train, model.to(device), recipe.train.batch_size), recipe.train, seed=0)
    trainer.begin_epoch()
    trainer.feed.batches.shuffle()
    return trainer


def prefixes_of(histories, decode=lambda items: list(map(str, items))):
    ranges = zip(histories.starts, histories.stops, strict=True)
    return [decode(histories.events.items[start:stop]) for start, stop in ranges]


def cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def percentages(scorecard, metrics):
    return {metric: f"{100 * scorecard[metric]:.2f}±{100 * scorecard['margin'][metric]:.2f}" for metric in metrics}


def report(**row):
    print(
        json.dumps(
            {key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in row.items()},
            ensure_ascii=False,
        ),
        flush=True,
    )
