"""Metrics from ranks and from recommended lists."""

from typing import Any

import numpy as np

from rayrec.config.evaluation import METRICS


def gains(metric: str, ranks: np.ndarray) -> np.ndarray:
    """Each query's share of a metric such as `mrr@20`. Ranks count from 1, and a miss is infinite."""
    kind, cutoff = metric.split("@")
    hits = ranks <= int(cutoff)
    if kind == "recall":
        return hits.astype(float)
    return hits / (ranks if kind == "mrr" else np.log2(ranks + 1))


def accuracy(ranks: np.ndarray) -> dict[str, float]:
    means = {metric: float(gains(metric, ranks).mean()) for metric in METRICS} if len(ranks) else {}
    return means | {"queries": len(ranks)}


def margin(values: np.ndarray, sessions: np.ndarray) -> float:
    """Half the 95% interval of the mean. A session's queries are not independent, so sessions are the unit."""
    _, session = np.unique(sessions, return_inverse=True)
    residuals = np.bincount(session, values - values.mean())
    count = len(residuals)
    return float(1.96 * np.sqrt(count / max(count - 1, 1) * (residuals**2).sum()) / len(values))


def scorecard(ranks: np.ndarray, sessions: np.ndarray) -> dict[str, Any]:
    return {**accuracy(ranks), "margin": {metric: margin(gains(metric, ranks), sessions) for metric in METRICS}}


def list_scorecard(hits: np.ndarray, sizes: np.ndarray, groups: np.ndarray, k: int) -> dict[str, Any]:
    """For lists of `k` items, each of which has several targets. Intervals are over the groups."""
    shares = {f"recall@{k}": hits / sizes, f"precision@{k}": hits / k, f"hit_rate@{k}": np.minimum(hits, 1)}
    margins = {name: margin(values, groups) for name, values in shares.items()}
    return {name: float(values.mean()) for name, values in shares.items()} | {"queries": len(sizes), "margin": margins}


def diversity(appearances: np.ndarray, lists: int, k: int) -> float:
    """DIV@k, the mean of 1 − |Rᵢ ∩ Rⱼ| / k over pairs of lists, from how many lists each item is in."""
    overlaps = (appearances * (appearances - 1.0)).sum()
    return float(1 - overlaps / (k * lists * (lists - 1))) if lists > 1 else 0.0


def harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first + second else 0.0
