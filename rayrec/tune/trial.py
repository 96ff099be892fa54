"""One trial: train, validate after each epoch, and leave the best epoch as a bundle."""

import copy
import json
import time
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import ray
from ray import tune

from rayrec.artifacts.bundle import Bundle
from rayrec.cluster.assigned import claim_device, node_name
from rayrec.cluster.nodes import Demand
from rayrec.cluster.session import require_visible
from rayrec.config.settings import Settings
from rayrec.data.shards import Fold, Shards
from rayrec.errors import Failure, InputError, one_line
from rayrec.evaluation.cross_fitting import MAX_JUDGED, as_served
from rayrec.evaluation.latency import answer_ms
from rayrec.evaluation.metrics import scorecard
from rayrec.evaluation.ranks import rank_targets
from rayrec.models.base import load_weights
from rayrec.models.recipe import Recipe
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.training.checkpoints import Checkpoint
from rayrec.training.trainer import Diverged
from rayrec.tune.priors import YARDSTICKS
from rayrec.tune.workers import Worker, on_team


@dataclass(frozen=True)
class Report:
    """A trial so far."""

    curve: list[float] = field(default_factory=list)
    valid: dict[str, Any] = field(default_factory=dict)  # at the best epoch
    finished: bool = False
    node: str | None = None
    device: str | None = None
    notes: list[str] = field(default_factory=list)
    valid_s: float = 0  # the time of the last evaluation
    served: float | None = None
    served_s: float = 0
    error: str | None = None  # which would only happen again
    ends_search: str | None = None  # the kind of error, if every trial would have it

    @classmethod
    def of(cls, result: dict[str, Any]) -> "Report":
        return cls(**json.loads(result["report"]))


class Trial(tune.Trainable):
    """It can reach its fold and the shards before the test, and nothing else.

    An error that may pass, or that may have broken the process, is raised. Tune then ends this actor, and retries the
    trial in another.
    """

    def setup(
        self, config: dict[str, Any], fold: Fold, shards: Shards, settings: Settings, scratch: Location, demand: Demand
    ) -> None:
        self.fold, self.shards, self.settings, self.scratch, self.demand = fold, shards, settings, scratch, demand
        self.reports = self._reports(config)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.reports.close()
        self.report, self.seconds, self.reports = Report(), 0.0, self._reports(new_config)
        return True

    def cleanup(self) -> None:
        self.reports.close()

    def __repr__(self) -> str:
        return getattr(self, "config", {}).get("name", "Trial")  # the actor's name in the dashboard

    def step(self) -> dict[str, Any]:
        began = time.monotonic()
        try:
            self.report = next(self.reports)
        except Diverged as error:
            self.report = replace(self.report, error=one_line(error))
        except (InputError, Failure) as error:
            self.report = replace(self.report, error=str(error), ends_search=type(error).__name__)
        self.seconds += time.monotonic() - began
        return {
            "report": json.dumps(asdict(self.report)),  # as text, since Tune flattens dicts
            "done": self.report.finished or self.report.error is not None,
            "score": max(self.report.curve, default=0.0),
            "epoch": len(self.report.curve),
            "seconds": self.seconds,
        }

    def _reports(self, config: dict[str, Any]) -> Generator[Report, None, None]:
        settings, recipe = self.settings, Recipe.of(config["model"], config["values"], self.settings.seed)
        work = partial(epochs, recipe, self.scratch / config["name"], config["limit_s"], config["is_judged"])
        if settings.resources.workers:
            shared = ray.put(self.fold)
            yield from on_team(
                lambda worker: work(ray.get(shared), worker), self.demand, settings, self.shards, "valid"
            )
        else:
            worker = Worker(claim_device(self.demand.cpus, settings.resources.device), settings)
            yield from work(self.fold, worker)


def epochs(
    recipe: Recipe, folder: Location, limit_s: float, is_judged: bool, fold: Fold, worker: Worker
) -> Iterator[Report]:
    """A report after each epoch, continuing from any checkpoint in `folder`. The bundle is there before the last.

    No epoch but the first begins if it should end after `limit_s`. If it `is_judged`, the last report has `served`.
    """
    require_visible(folder.parent / "searching")
    metric, exclude_seen = worker.settings.search.metric, worker.settings.eval.exclude_seen
    cap, rule = worker.settings.search.max_answer_ms, Filter(exclude_seen)
    fitting = worker.fitting(recipe, fold, cache=folder.parent / "pretrained")
    bundle = Bundle(recipe, fold.catalogue, fitting.model, exclude_seen=exclude_seen)
    checkpoint = Checkpoint(folder, (recipe, worker.settings.resources.workers), writes=worker.leads)
    curve, best_valid, best_weights = checkpoint.restore(fitting.trainer) or ([], {}, {})
    # The first ranking compiles kernels, which must not pass for an epoch's time.
    fitting.model.eval()
    rank_targets(bundle.pipeline, fold.held_out.at_most(8), rule)
    started = time.monotonic()
    for done, model in enumerate(fitting, start=1):
        if cap and not curve and (took := worker.broadcast(answer_ms(bundle.pipeline, fold.held_out, rule))) > cap:
            yield Report(error=f"An answer takes {took:.2f} ms, over search.max_answer_ms={cap:g}.")
            return
        began = time.monotonic()
        ranks = rank_targets(bundle.pipeline, fold.held_out, rule)
        valid_s = time.monotonic() - began
        valid = worker.broadcast(scorecard(ranks, fold.held_out.sessions))
        if valid[metric] > max(curve, default=-1):
            best_valid, best_weights = valid, copy.deepcopy(model.state_dict())
        curve = [*curve, valid[metric]]
        epochs_since_best = len(curve) - 1 - curve.index(max(curve))
        is_late = worker.broadcast((time.monotonic() - started) * (done + 1) / done > limit_s)
        finished = len(curve) == recipe.epochs or epochs_since_best == recipe.train.patience or is_late
        report = Report(curve, best_valid, finished, node_name(), model.device.type, fitting.notes(), valid_s)
        if not finished:
            checkpoint.save(fitting.trainer, (curve, best_valid, best_weights))
        elif worker.leads:
            load_weights(model, best_weights)
            bundle.save(folder)
            report = _judged(report, bundle, fold, worker.settings) if is_judged else report
        yield report


def _judged(report: Report, bundle: Bundle, fold: Fold, settings: Settings) -> Report:
    if bundle.recipe.name in YARDSTICKS:
        return replace(report, served=max(report.curve))
    began, sample = time.monotonic(), replace(fold, held_out=fold.held_out.at_most(MAX_JUDGED))
    served = as_served(bundle.pipeline, sample, settings).score.mean
    return replace(report, served=served, served_s=time.monotonic() - began)
