"""One setting's range: a list of choices, or `low`, `high` and optionally `log`."""

import math
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

Span = list[Any] | dict[str, Any]
STEP = 0.25  # of a range, the usual distance to a neighbour


def is_well_formed(span: Any) -> bool:
    if isinstance(span, list):
        return bool(span) and not any(isinstance(choice, list | dict) for choice in span)
    return isinstance(span, dict) and {"low", "high"} <= span.keys() <= {"low", "high", "log"}


def corners(span: Span) -> list[Any]:
    """The values that must be valid if all are to be."""
    return span if isinstance(span, list) else [span["low"], span["high"]]


def distribution(span: Span) -> BaseDistribution:
    if isinstance(span, list):
        return CategoricalDistribution(span)
    return (IntDistribution if isinstance(span["low"], int) else FloatDistribution)(**span)


def nearest(span: Span, value: Any) -> Any:
    """The value itself if the range has it."""
    if isinstance(span, dict):
        return span["low"] if value is None else min(max(value, span["low"]), span["high"])
    if value in span:
        return span[span.index(value)]
    are_numbers = all(isinstance(one, int | float) for one in (value, *span))
    return min(span, key=lambda choice: abs(choice - value)) if are_numbers else span[0]


def widened(span: Span, value: Any) -> Span:
    """The range with the value in it."""
    if isinstance(span, dict):
        return span | {"low": min(span["low"], value), "high": max(span["high"], value)}
    return span if value in span else sorted([*span, value])


def neighbour(span: Span, value: Any, rng: np.random.Generator) -> Any:
    """A random value of the range, near to this one."""
    if isinstance(span, list):
        place = span.index(value)
        beside = [span[other] for other in (place - 1, place + 1) if 0 <= other < len(span)] or span
        return beside[rng.integers(len(beside))]
    low, high, start = (math.log(one) if span.get("log") else one for one in (span["low"], span["high"], value))
    step = rng.choice([-1, 1]) * rng.uniform(0.5, 1.5) * STEP * (high - low)
    end = float(start + step if low <= start + step <= high else start - step)
    end = math.exp(end) if span.get("log") else end
    return nearest(span, round(end) if isinstance(span["low"], int) else end)
