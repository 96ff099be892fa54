"""Choosing the next trial: which model, and which point of its space. The run's records are all its state."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from rayrec.artifacts.run import Record, leaders, twin_of, twin_point
from rayrec.config.settings import Settings
from rayrec.models import is_network
from rayrec.tune.budget import Timetable, epoch_seconds
from rayrec.tune.priors import SHARED
from rayrec.tune.ranges import neighbour
from rayrec.tune.space import Point, Space, is_valid

OPENING = 5  # models that are tried before any is tuned
OPENING_SHARE = 0.3  # of the budget spent so far, which may go to models' first trials
OPTIMISM = 0.06  # the gain, as a share of the best score, that a model with one trial is trusted to have left
TPE_FROM = 8  # of a model's trials. With fewer, TPE draws almost at random
CHANGES = 2  # settings in which a neighbour differs
DRAWS = 12  # for a point that is new, valid and quick enough
STATES = {
    "running": TrialState.RUNNING,
    "completed": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def study_of(name: str, space: Space, records: Sequence[Record], **options: Any) -> optuna.Study:
    """A model's study, rebuilt from its records."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(study_name=name, direction="maximize", **options)
    for record in (record for record in records if record.model == name):
        trial = optuna.trial.create_trial(
            state=STATES[record.state],
            params={key: record.point[key] for key in space.ranges},
            distributions=space.distributions,
            value=record.score if record.state in ("completed", "pruned") else None,
            intermediate_values=dict(enumerate(record.curve, start=1)),
            user_attrs={"trial": record.name},
        )
        study.add_trial(trial)
    return study


@dataclass
class Planner:
    spaces: Mapping[str, Space]  # the likeliest winners first
    settings: Settings
    timetable: Timetable
    trials: float = math.inf
    required: Sequence[str] = ()  # models that are tried before any other trial
    compares_attributes: bool = False
    records: list[Record] = field(default_factory=list)

    def next_trial(self) -> Record | None:
        """None once the budget is spent, apart from any `closing_trial`."""
        if len(self.records) >= max(self.trials - self._owes_a_twin(), len(self.required)):
            return None
        for name in self.ranked_models():
            tried = [record.point for record in self._of(name)]
            for origin, point in self._points(name):
                if point not in tried and self._is_feasible(name, point):
                    return Record(number=self._number, model=name, point=point, origin=origin)
        return None

    def closing_trial(self) -> Record | None:
        """The leading network again, without the items' attributes if it had them, and otherwise with them."""
        leader = self._leading_network()
        if leader is None or not self._owes_a_twin():
            return None
        if not self.timetable.can_spare(leader.seconds, leaders(self.records)):
            return None
        return Record(number=self._number, model=leader.model, point=twin_point(leader.point), origin="twin")

    @property
    def judges_as_served(self) -> bool:
        """The network that is best alone is often not the best under a reranker. All of a run's trials count alike."""
        is_search = any(space.ranges for space in self.spaces.values())
        are_alike = all(record.served is not None for record in self.records if record.state == "completed")
        return self.settings.rerank.enabled and is_search and are_alike

    def has_time_for(self, epochs_left: int, epoch_s: float, epochs: int) -> bool:
        """For the rest of a trial, and for all that must follow it."""
        leader = self._leading_network()
        twin_s = max(leader.seconds, epochs * epoch_s) if leader and self.compares_attributes else 0
        served_s = min((record.served_s for record in self.records if record.served_s), default=0)  # once compiled
        more_s = epochs_left * epoch_s + served_s + twin_s
        return self.timetable.allows(more_s, epoch_s, epochs, leaders(self.records))

    def ranked_models(self) -> list[str]:
        """Untried models come first while they have had little of the budget, so that a short one goes to a few."""
        untried = [name for name in self.spaces if not self._of(name)]
        seeded = [name for name in self.spaces if self._untried_seeds(name)] if self.records else []
        tried = sorted((name for name in self.spaces if self._of(name)), key=self._promise, reverse=True)
        required = [name for name in untried if name in self.required]
        opens = len(tried) < OPENING or self._opening_share() < OPENING_SHARE
        first = [*required, *seeded] if self.trials < math.inf else [*seeded, *required]
        return list(dict.fromkeys([*first, *(untried if opens else []), *tried, *untried]))

    def _promise(self, name: str) -> float:
        """The model's share of the best score, plus a bonus that shrinks with its trials."""
        own = self._of(name)
        if not any(record.curve or record.state == "failed" for record in own):
            return 1  # its first trial has only just begun
        # A model that has not been tuned yet is held against the others' first trials.
        others = self._first_trials() if len(own) == 1 and not self.spaces[name].seeds else self.records
        top = max(record.score for record in others) or 1
        return max(record.score for record in own) / top + OPTIMISM / len(own) ** 0.5

    def _opening_share(self) -> float:
        def cost(records: Sequence[Record]) -> float:
            return sum(one.seconds for one in records) if self.settings.search.time_budget_s else len(records)

        return cost(self._first_trials()) / (cost(self.records) or 1)

    def _points(self, name: str) -> Iterator[tuple[str, Point]]:
        """What is worth trying and why, the most promising first."""
        space, config, own = self.spaces[name], self.settings.search, self._of(name)
        is_seeded = bool(self.records and space.seeds)  # the very first trial is what the search is measured against
        yield from (("seed", point) for point in space.seeds if is_seeded)
        if not space.ranges or (config.default_first and not is_seeded):
            yield "default", space.default_point
        if not space.ranges:
            return
        rng = np.random.default_rng([self.settings.seed, self._number])
        drawn = (("random", self._sampled(name, optuna.samplers.RandomSampler, rng)) for _ in range(DRAWS))
        if config.sampler == "random":
            yield from drawn
            return
        best = max(own, key=lambda record: (record.state == "completed", record.score), default=None)
        start = best.point if best else space.default_point
        for origin, changes in self._hints(name, best):
            yield origin, start | space.within(changes)
        if len(own) >= TPE_FROM and len(own) % 2 == 0:
            yield "tpe", start | self._sampled(name, optuna.samplers.TPESampler, rng, n_startup_trials=0)
        yield from (("neighbour", _neighbour(space, start, rng)) for _ in range(DRAWS))
        if all(isinstance(span, list) for span in space.ranges.values()):
            yield from drawn  # such a space soon has no untried neighbour

    def _hints(self, name: str, best: Record | None) -> Iterator[tuple[str, Point]]:
        """What the leading network has gained by, and then the log's guesses that no model has tried."""
        if not is_network(name):
            return
        leader = self._leading_network()
        if leader and leader.model != name and (best is None or best.score < leader.score):
            default = self.spaces[leader.model].default_point
            yield "transfer", {key: new for key, new in leader.point.items() if key in SHARED and new != default[key]}
        made = {record.origin for record in self.records}
        guesses = {f"guess {number}": guess for number, guess in enumerate(self.spaces[name].guesses, start=1)}
        yield from ((origin, guess) for origin, guess in guesses.items() if origin not in made)

    def _sampled(self, name: str, sampler: Any, rng: np.random.Generator, **options: Any) -> Point:
        space, seeded = self.spaces[name], sampler(seed=int(rng.integers(2**32)), **options)
        return study_of(name, space, self.records, sampler=seeded).ask(space.distributions).params

    def _is_feasible(self, name: str, point: Point) -> bool:
        if not is_valid(name, self.spaces[name].default.values() | point):
            return False
        if self.settings.search.time_budget_s is None or not self.records:
            return True
        if not leaders(self.records):  # nothing has been timed yet
            return self.timetable.left > 0 or all(record.state != "running" for record in self.records)
        epochs = self.spaces[name].recipe(point).epochs
        return self.has_time_for(epochs, epoch_seconds(name, point, self.records), epochs)

    def _owes_a_twin(self) -> bool:
        leader = self._leading_network()
        return self.compares_attributes and not (leader and twin_of(leader, self.records))

    def _leading_network(self) -> Record | None:
        return next((one for one in leaders(self.records) if is_network(one.model)), None)

    def _untried_seeds(self, name: str) -> list[Point]:
        return [point for point in self.spaces[name].seeds if all(point != one.point for one in self._of(name))]

    def _first_trials(self) -> list[Record]:
        return [own[0] for name in self.spaces if (own := self._of(name))]

    def _of(self, name: str) -> list[Record]:
        return [record for record in self.records if record.model == name]

    @property
    def _number(self) -> int:
        return min(set(range(len(self.records) + 1)) - {record.number for record in self.records})


def _neighbour(space: Space, point: Point, rng: np.random.Generator) -> Point:
    """The settings that all networks share matter most, so they are changed twice as often as a model's own."""
    keys = list(space.ranges)
    weights = np.array([1 + (key in SHARED) for key in keys])
    changed = rng.choice(keys, min(CHANGES, len(keys)), replace=False, p=weights / weights.sum()).tolist()
    return point | {key: neighbour(space.ranges[key], point[key], rng) for key in changed}
