"""The kinds of event in a log, and which of them are predicted."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rayrec.config.data import DataConfig
from rayrec.errors import InputError, unknown

MAX_TYPES = 40
DEFAULT = 0  # what is asked for, where a type is asked for by its place plus one
OTHER_WEIGHT = 0.3  # in training, of a type that is not among the targets
NO_SIGN_OF_INTEREST = re.compile(r"remov|delet|unfav|unlike|dislike|unsave|return|refund|cancel|impression|skip")


@dataclass(frozen=True)
class EventTypes:
    """An event's type is its place in `names`. To a model, a log of one type has no names."""

    names: tuple[str, ...] = ()
    is_target: tuple[bool, ...] = ()
    weights: tuple[float, ...] = ()  # in training, and among the targets in metrics too
    usual: int = 0  # the type of an event that names none

    @classmethod
    def of(cls, names: Sequence[str], config: DataConfig) -> Self:
        """`names` are a log's. One that is not split, such as a day's export, may lack some that the settings name."""
        wanted = [name.lower() for name in config.target_events or ()]
        given = {name.lower(): weight for name, weight in config.event_weights.items()}
        if config.split != "none" and (absent := [name for name in (*wanted, *given) if name not in names]):
            if not names:
                raise InputError("data.target_events and data.event_weights need event types: see data.columns.event.")
            raise unknown("event type", absent[0], names)
        if len(names) < 2 and config.split != "none":
            return cls()
        is_wish = [given.get(name, not NO_SIGN_OF_INTEREST.search(name)) > 0 for name in names]
        is_target = [name in wanted for name in names] if wanted else is_wish
        if config.split != "none" and not any(is_target):
            raise InputError(f"None of the event types is predicted: {', '.join(names)}. Set data.target_events.")
        usual_weights = np.where(is_target, 1, OTHER_WEIGHT * np.array(is_wish)).tolist()
        return cls(tuple(names), tuple(is_target), tuple(map(given.get, names, usual_weights)))

    @property
    def targets(self) -> list[int]:
        return np.flatnonzero(self.is_target).tolist()

    def place(self, name: str) -> int:
        if (folded := name.strip().lower()) not in self.names:
            raise unknown("event type", name[:60], self.names)
        return self.names.index(folded)

    def asking_for(self, types: np.ndarray) -> np.ndarray:
        """What to ask a model for, to get events of these types."""
        return np.where(np.isin(types, self.targets) & (len(self.targets) == 1), DEFAULT, types + 1)

    def are_targets(self, types: np.ndarray) -> np.ndarray:
        return np.array(self.is_target)[types] if self.names else np.ones(len(types), bool)

    def are_queried(self, types: np.ndarray) -> np.ndarray:
        """The targets, of which a lighter type gives only a sample, so that a plain mean is a weighted one."""
        if not self.names:
            return np.ones(len(types), bool)
        weights = np.array(self.weights) * self.is_target
        return np.random.default_rng(0).random(len(types)) * weights.max() < weights[types]

    def places_of(self, other: "EventTypes") -> np.ndarray:
        """For each of another log's types, the same one here, or the usual one."""
        return np.array(
            [self.names.index(name) if name in self.names else self.usual for name in other.names or ("",)], np.int8
        )

    def including(self, other: "EventTypes") -> "EventTypes":
        """These types in their places, and then any that only the other log has."""
        new = [place for place, name in enumerate(other.names) if name not in self.names] if self.names else []
        names, is_target, weights = (
            (*getattr(self, field), *(getattr(other, field)[place] for place in new[: MAX_TYPES - len(self.names)]))
            for field in ("names", "is_target", "weights")
        )
        return EventTypes(names, is_target, weights, self.usual)

    def digest(self) -> int:
        """0 for a log whose events are all of a kind."""
        return zlib.crc32(repr((self.names, self.is_target, self.weights)).encode()) if len(self.names) > 1 else 0

    def as_learned(self, types: np.ndarray) -> "EventTypes":
        """For a model that is trained on events of these types."""
        usual = int(np.bincount(types, minlength=1).argmax())
        return replace(self, usual=usual) if len(self.names) > 1 else EventTypes()


UNTYPED = EventTypes()
