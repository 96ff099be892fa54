"""The status of one application, as the command and the console show it."""

import time
from datetime import UTC, datetime

import duckdb
from pydantic import BaseModel

from rayrec.artifacts.heartbeats import Heartbeat, live_replicas
from rayrec.artifacts.item_changes import ItemChanges, apply_changes, read_changes
from rayrec.artifacts.releases import Arm, Release, ReleaseStore
from rayrec.artifacts.traffic import TrafficLog
from rayrec.data.sessions import SECOND
from rayrec.recommender import Recommender
from rayrec.serve.status import outcomes
from rayrec.serve.status.drift import Drift, drift
from rayrec.serve.status.outcomes import Day, Rates, Totals, Verdict
from rayrec.storage import Location

COUNTS = """SELECT (SELECT count(*) FROM events), (SELECT count(request_id) FROM events),
    (SELECT count(*) FROM served WHERE user IS NULL AND session IS NULL)"""


class ArmStatus(BaseModel):
    model: str
    version: str
    run: str | None
    share: float
    data_until: datetime | None  # the last event that it learned from
    users: int  # and sessions with no user
    lists: int
    rates: Rates
    days: list[Day]
    drift: Drift


class ApplicationStatus(BaseModel):
    name: str
    read_at: datetime
    since: datetime | None
    replicas: list[Heartbeat]
    unavailable_items: int
    log_days: int
    events: int
    arms: dict[Arm, ArmStatus]
    verdict: Verdict | None  # of an experiment
    notes: list[str]


def application_status(store: ReleaseStore, release: Release) -> ApplicationStatus:
    models = {arm: Recommender(store.bundle(one.version)) for arm, one in release.arms.items()}
    changes = read_changes(ItemChanges(store).files())
    for model in models.values():
        apply_changes(model, changes)
    return TrafficLog(store).query(lambda connection: _status(connection, store, release, models))


def _status(
    connection: duckdb.DuckDBPyConnection, store: ReleaseStore, release: Release, models: dict[Arm, Recommender]
) -> ApplicationStatus:
    outcomes.select_lists(connection, release)
    totals, days = dict.fromkeys(release.arms, Totals()) | outcomes.totals(connection), outcomes.days(connection)
    rates, new_share = outcomes.rates(totals), release.experiment.share if release.experiment else 0
    arms = {
        arm: ArmStatus(
            model=one.model,
            version=one.version,
            run=one.run and Location.of(one.run).name,
            share=new_share if arm == "new" else 1 - new_share,
            data_until=data_until(models[arm].manifest.last_time, models[arm].manifest.shape.days),
            users=totals[arm].users,
            lists=totals[arm].lists,
            rates=rates[arm],
            days=days.get(arm, []),
            drift=drift(connection, arm, models[arm], one.tested_recall),
        )
        for arm, one in release.arms.items()
    }
    [(events, with_list, anonymous)] = connection.execute(COUNTS).fetchall()
    replicas = live_replicas(store)
    return ApplicationStatus(
        name=store.folder.name,
        read_at=datetime.now(UTC),
        since=datetime.fromtimestamp(release.since / 1e9, UTC) if release.since else None,
        replicas=replicas,
        unavailable_items=len(store.unavailable()),
        log_days=release.serve.log_days,
        events=events,
        arms=arms,
        verdict=outcomes.verdict(rates["current"], rates["new"]) if release.experiment else None,
        notes=_notes(release, events, with_list, anonymous, sum(one.lost_lists for one in replicas)),
    )


def data_until(last_time: int, days: int) -> datetime | None:
    """A log with no times has no days."""
    return datetime.fromtimestamp(last_time / SECOND, UTC) if days else None


def _notes(release: Release, events: int, with_list: int, anonymous: int, lost: int) -> list[str]:
    """Why the figures may say less than they seem to."""
    kept = release.serve.log_days
    if not kept:
        return ["Nothing is logged, as serve.log_days is 0."]
    has_outlasted_log = release.experiment and time.time_ns() - release.experiment.began > kept * 86_400e9
    notes = [
        (not events, "No events have arrived. Send clicks and purchases to POST /events."),
        (events and not with_list, "No event has a request_id, so no click can be counted."),
        (anonymous, f"{anonymous:,} lists were asked for with no user and no session, so they count in no rate."),
        (lost, f"{lost:,} lists could not be logged."),
        (has_outlasted_log, f"The experiment is older than the log's {kept} days, so a chance winner is likelier."),
    ]
    return [note for applies, note in notes if applies]
