"""The report's charts, as Plotly figures in plain dicts."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from plotly.colors import qualitative

from rayrec.artifacts.run import Record
from rayrec.tune.planner import study_of
from rayrec.tune.space import Space

Figure = dict[str, Any]
Rows = Mapping[str, Mapping[str, Any]]
COLOURS = qualitative.D3 + qualitative.Set2
MIN_TRIALS_FOR_IMPORTANCE = 6


def by_length(rows: Rows, metric: str) -> Figure:
    traces = []
    for label, row in rows.items():
        bands = {band: result[metric] for band, result in row["by_length"].items() if result["queries"]}
        traces.append({"name": label, "x": list(bands), "y": list(bands.values())})
    return _figure(
        "By history length", traces, {"title": {"text": "events so far", "standoff": 4}, "type": "category"}, metric
    )


def new_and_all(rows: Rows, metric: str) -> Figure:
    groups = ["all targets", "targets new to the session"]
    traces = [
        {"type": "bar", "name": label, "x": groups, "y": [row[metric], row["new_items"].get(metric)]}
        for label, row in rows.items()
    ]
    return _figure("Repeats and discovery", traces, {}, metric)


def best_so_far(records: Sequence[Record], metric: str) -> Figure:
    traces = []
    for model, colour in _colours(records).items():
        own = sorted((r for r in records if r.model == model and r.curve), key=lambda record: record.elapsed)
        times, scores = [record.elapsed for record in own], [record.score for record in own]
        best = list(itertools.accumulate(scores, max))
        traces.append({"name": model, "x": times, "y": best, "mode": "lines", "line": {"shape": "hv", "color": colour}})
        traces.append(_dots(own, times, colour))
    return _figure("Best so far", traces, {"title": {"text": "seconds", "standoff": 4}, "rangemode": "tozero"}, metric)


def learning_curves(records: Sequence[Record], metric: str) -> Figure:
    colours, longest = _colours(records), max(len(record.curve) for record in records)
    traces = [
        {
            "name": record.name,
            "x": list(range(1, len(record.curve) + 1)),
            "y": record.curve,
            "line": {"color": colours[record.model], "width": 1.5},
            "opacity": 0.9 if record.state == "completed" else 0.35,
            "showlegend": False,
        }
        for record in records
    ]
    return _figure(
        "Learning curves, before reranking; pruned trials are faint",
        traces,
        {"title": {"text": "epoch", "standoff": 4}, "dtick": max(longest // 10, 1)},
        metric,
    )


def parameters(model: str, space: Space, records: Sequence[Record], metric: str) -> list[Figure]:
    """Parameter importance, where there are trials enough, then the score against each searched parameter."""
    own, colour = [record for record in records if record.model == model and record.curve], _colours(records)[model]
    figures = []
    for key, span in space.ranges.items():
        axis = (
            {"tickvals": span}
            if isinstance(span, list)
            else {"type": "log" if span.get("log") else "linear", "dtick": "D2" if span.get("log") else None}
        )
        figures.append(_figure(key, [_dots(own, [record.point.get(key) for record in own], colour)], axis, metric))
    if len(own) < MIN_TRIALS_FOR_IMPORTANCE:
        return figures
    # Every trial has a first epoch, so that is the one score on which pruned and completed trials compare.
    first_epochs = [record.model_copy(update={"state": "completed", "served": record.curve[0]}) for record in own]
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
    importance = optuna.importance.get_param_importances(study_of(model, space, first_epochs), evaluator=evaluator)
    style = {"type": "bar", "orientation": "h", "marker": {"color": colour}, "showlegend": False}
    bars = {**style, "y": list(importance)[::-1], "x": list(importance.values())[::-1]}
    return [_figure("Importance after the first epoch", [bars], {"tickformat": ".0%"}, None), *figures]


def _dots(records: Sequence[Record], positions: Sequence[Any], colour: str) -> dict[str, Any]:
    symbols = ["circle" if record.state == "completed" else "circle-open" for record in records]
    return {
        "x": positions,
        "y": [record.score for record in records],
        "text": [f"{record.name}, {record.state}" for record in records],
        "name": "",
        "mode": "markers",
        "marker": {"color": colour, "symbol": symbols, "size": 8},
        "showlegend": False,
    }


def _colours(records: Sequence[Record]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(record.model for record in records), itertools.cycle(COLOURS), strict=False))


def _figure(title: str, traces: list[dict[str, Any]], x_axis: dict[str, Any], metric: str | None) -> Figure:
    grid = {"gridcolor": "#e9ecf1", "zeroline": False, "automargin": True}
    layout = {
        "title": {"text": title, "x": 0.02, "font": {"size": 14}},
        "xaxis": grid | x_axis,
        "yaxis": grid | ({"title": {"text": metric, "standoff": 12}, "tickformat": ".1%"} if metric else {}),
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
        "margin": {"l": 75, "r": 15, "t": 40, "b": 40},
        "colorway": COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 12},
    }
    return {"data": traces, "layout": layout}
