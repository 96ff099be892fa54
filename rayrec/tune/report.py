"""A finished run's files for people: trials.csv, the Optuna studies and report.html."""

import csv
import io
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import plotly.offline
from optuna.storages.journal import JournalFileBackend, JournalStorage

from rayrec.artifacts.run import Record, Run
from rayrec.models import is_network
from rayrec.tune import charts
from rayrec.tune.planner import study_of
from rayrec.tune.space import Space
from rayrec.tune.tables import result_rows
from rayrec.tune.verdict import details, headline, used_settings

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_report(run: Run, summary: dict[str, Any], spaces: Mapping[str, Space], records: list[Record]) -> None:
    (run.folder / "trials.csv").write(trials_csv(records, summary["metric"]).encode())
    (run.folder / "report.html").write(report_html(run.folder.name, summary, spaces, records).encode())
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "optuna.log")
        for name, space in spaces.items():
            study_of(name, space, records, storage=JournalStorage(JournalFileBackend(str(journal))))
        (run.folder / journal.name).write(journal.read_bytes())


def trials_csv(records: list[Record], metric: str) -> str:
    rows = [
        record.model_dump(include={"number", "model", "state", "origin", "seconds", "elapsed", "node", "error"})
        | {f"valid_{metric}": record.score if record.curve else None, "epochs": len(record.curve)}
        | record.point
        for record in records
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def report_html(name: str, summary: dict[str, Any], spaces: Mapping[str, Space], records: list[Record]) -> str:
    metric, rows = summary["metric"], result_rows(summary)
    trials = Counter(record.model for record in records if record.curve)
    searched = [entry["model"] for entry in summary["leaderboard"] if trials[entry["model"]] > 1]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("rayrec.tune", "."), autoescape=True)
    return pages.get_template("report.html").render(
        name=name,
        summary=summary,
        rows=rows,
        headline=headline(summary),
        details=list(details(summary)),
        settings=used_settings(summary, is_network(summary["model"])),
        failures=[record for record in records if record.error],
        plotly=plotly.offline.get_plotlyjs(),
        accuracy=[charts.by_length(rows, metric), charts.new_and_all(rows, metric)],
        search=[charts.best_so_far(records, metric), charts.learning_curves(records, metric)],
        parameters={model: charts.parameters(model, spaces[model], records, metric) for model in searched},
    )


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would not run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
