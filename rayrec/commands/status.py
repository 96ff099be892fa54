from argparse import Namespace
from collections.abc import Callable
from datetime import UTC, datetime

from rich import box
from rich.table import Column, Table

from rayrec.commands.shared import settings_of
from rayrec.console import output
from rayrec.evaluation.sequential import Estimate
from rayrec.serve.status.application import ApplicationStatus, ArmStatus
from rayrec.serve.status.drift import Accuracy
from rayrec.workflows.status import RunStatus, status

ARM_ROWS: dict[str, Callable[[ArmStatus], str]] = {
    "model": lambda arm: f"{arm.model} {arm.version}",
    "run": lambda arm: arm.run or "",
    "data until": lambda arm: _moment(arm.data_until),
    "share of users": lambda arm: f"{arm.share * 100:g}%",
    "users, lists": lambda arm: f"{arm.users:,}, {arm.lists:,}",
    "lists clicked": lambda arm: _interval(arm.rates.clicks) if arm.users else "",
    "users who bought": lambda arm: _interval(arm.rates.purchases) if arm.users else "",
    "unknown items, 24 h": lambda arm: _percent(arm.drift.unknown_items),
    "fallbacks, 24 h": lambda arm: _percent(arm.drift.fallbacks),
    "recall@20, recent": lambda arm: _accuracy(arm.drift.recent),
    "recall@20, test": lambda arm: _percent(arm.drift.tested_recall),
}


def main(options: Namespace) -> None:
    found = status(settings_of(options.words))
    if options.json:
        print(found.model_dump_json())
        return
    output.print(_runs(found.runs, found.storage) if found.runs else f"There is no run in {found.storage}.")
    for application in found.applications:
        _show(application)
    if not (found.applications or found.problems):
        output.print("Nothing has been served from there.")
    for problem in found.problems:
        output.print(problem)


def _runs(runs: list[RunStatus], storage: str) -> Table:
    output.print(f"Runs in {storage}")
    table = _table("run", "status", "current model", "data until", "recall@20")
    for run in runs:
        model = f"{run.model} {run.version}" if run.model else ""
        table.add_row(run.name, run.status, model, _moment(run.data_until), _percent(run.tested_recall))
    return table


def _show(application: ApplicationStatus) -> None:
    count, since = len(application.replicas), f" since {_moment(application.since)}" if application.since else ""
    served = f"{'an experiment' if application.verdict else 'its model'}{since}"
    state = f"{count} replica{'s' * (count > 1)}, serving {served}" if count else f"not running. It last had {served}"
    output.print(f"Application {application.name}: {state}")
    table = _table("", *application.arms)
    for label, cell in ARM_ROWS.items():
        table.add_row(label, *map(cell, application.arms.values()))
    output.print(table)
    for line in (*([application.verdict.text] if application.verdict else []), *application.notes):
        output.print(line)
    output.print()


def _table(*headers: str) -> Table:
    columns = (Column(header, overflow="fold") for header in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def _moment(moment: datetime | None) -> str:
    if moment is None:
        return ""
    minutes = max((datetime.now(UTC) - moment).total_seconds(), 0) / 60
    age = (
        f"{minutes:.0f} min"
        if minutes < 120
        else f"{minutes / 60:.0f} h"
        if minutes < 2880
        else f"{minutes / 1440:,.0f} days"
    )
    return f"{moment:%Y-%m-%d} ({age} ago)"


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _interval(rate: Estimate) -> str:
    return f"{rate.value:.2%} ({rate.low * 100:.2f} to {rate.high * 100:.2f})"


def _accuracy(found: Accuracy | None) -> str:
    return f"{found.recall:.1%} ±{found.margin * 100:.1f}" if found else ""
