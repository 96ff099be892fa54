"""One trial: train, validate after each epoch, and leave the best epoch as a bundle."""

import copy
import json
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray import tune

from rayrec.artifacts.bundle import Bundle
from rayrec.cluster.assigned import claim_device
from rayrec.config.settings import Settings
from rayrec.data.shards import Fold
from rayrec.evaluation.metrics import scorecard
from rayrec.evaluation.ranks import rank_targets
from rayrec.models.base import load_weights
from rayrec.models.recipe import Recipe
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.training.fitting import Fitting


class Trial(tune.Trainable):
    """Its fold is all the data that a trial can reach, and holds no test event."""

    def setup(self, config: dict[str, Any], fold: Fold, settings: Settings, cache: Location, cpus: float) -> None:
        self.fold, self.settings, self.cache, self.device = (
            fold,
            settings,
            cache,
            claim_device(cpus, settings.resources.device),
        )
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.curve: list[float] = []
        self.seconds, self.epochs = 0.0, self._epochs(new_config)
        return True

    def __repr__(self) -> str:
        return getattr(self, "config", {}).get("name", "Trial")  # the actor's name in the dashboard

    def step(self) -> dict[str, Any]:
        began = time.monotonic()
        try:
            result = next(self.epochs)
        except Exception as error:  # divergence and running out of memory would only happen again on a retry
            result = {"error": f"{type(error).__name__}: {error}"}
        self.seconds += time.monotonic() - began
        return result | {
            "done": "error" in result or result["finished"],
            "score": max(self.curve, default=0.0),
            "epoch": len(self.curve),
            "curve": tuple(self.curve),
            "seconds": self.seconds,
            "node": ray.get_runtime_context().get_node_id()[:8],
        }

    def _epochs(self, config: dict[str, Any]) -> Iterator[dict[str, Any]]:
        settings, catalogue, queries = self.settings, self.fold.catalogue, self.fold.held_out
        recipe = Recipe.of(config["model"], config["values"], settings.seed)
        unseen = settings.eval.exclude_seen
        for model in Fitting(recipe, catalogue.shape, self.fold.train, self.device, self.cache):
            ranks = rank_targets(Pipeline(model, catalogue.popularity, None, unseen), queries, Filter(unseen))
            valid = scorecard(ranks, queries.sessions)
            if valid[settings.search.metric] > max(self.curve, default=-1):
                best, best_valid, waited = copy.deepcopy(model.state_dict()), valid, 0
            else:
                waited += 1
            self.curve.append(valid[settings.search.metric])
            finished = len(self.curve) == recipe.epochs or waited == recipe.train.patience
            if finished:
                load_weights(model, best)
                Bundle(recipe, catalogue, model, exclude_seen=settings.eval.exclude_seen).save(
                    Location.of(config["bundle"])
                )
            yield {"valid": json.dumps(best_valid), "finished": finished}  # as text, since Tune flattens dicts
