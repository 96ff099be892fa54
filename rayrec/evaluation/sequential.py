"""Rates over users, with intervals that hold at every moment of an experiment at once, and so may be read at any."""

import math

from pydantic import BaseModel

TIGHTEST_AT = 2000  # observations; before and long after that, the intervals are wider than they need be


class Estimate(BaseModel, frozen=True):
    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """0 while the interval holds zero."""
        return (self.low > 0) - (self.high < 0)


def critical_value(observations: int, alpha: float) -> float:
    """The z that a standardised running sum ever passes with probability `alpha` or less: Robbins' normal mixture."""
    weight = 8 * max(observations, 1) / TIGHTEST_AT
    return math.sqrt((1 + 1 / weight) * (math.log1p(weight) - 2 * math.log(alpha)))


def rate(count: int, total: float, squares: float, z: float) -> Estimate:
    """The mean of `count` values from 0 to 1, from their sum and that of their squares.

    As in Agresti and Coull's interval, z² made-up values, half 0 and half 1, keep a few rare events from deciding.
    """
    padded = count + z * z
    centre = (total + z * z / 2) / padded
    margin = z * math.sqrt(((squares + z * z / 2) / padded - centre * centre) / padded)
    value = total / count if count else 0.0
    return Estimate(value=value, low=max(min(centre - margin, value), 0), high=min(max(centre + margin, value), 1))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Of two independent rates, by Newcombe's method."""
    value = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value=value, low=value - below, high=value + above)
