"""Results as a notebook shows them."""

from collections.abc import Mapping
from html import escape
from typing import Any

import pandas as pd

from rayrec.artifacts.run import Run
from rayrec.tune.tables import SHOWN, result_rows


def results_html(title: str, summary: Mapping[str, Any]) -> str:
    """The model beside its baselines."""
    cells = {
        label: {metric: f"{row[metric] * 100:.2f} ±{row['margin'][metric] * 100:.2f}" for metric in SHOWN}
        for label, row in result_rows(summary).items()
    }
    caption = f"In percent of {summary['test']['queries']:,} queries, with 95% intervals."
    if summary.get("data", {}).get("synthetic"):
        caption += " The data is synthetic."
    return f"<p><b>{escape(title)}</b><br>{caption}</p>{pd.DataFrame.from_dict(cells, orient='index').to_html()}"


def trials_frame(run: Run) -> pd.DataFrame:
    metric = run.config().settings.search.metric
    rows = [
        record.model_dump(include={"number", "model", "state", "seconds", "error"})
        | {f"valid_{metric}": record.score if record.curve else None, "epochs": len(record.curve)}
        | record.point
        for record in run.records()
    ]
    return pd.DataFrame(rows).set_index("number")
