"""The events that a run's applications were sent, as the newest days of its log."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from rayrec.artifacts.run import Run
from rayrec.artifacts.served_runs import stores_of
from rayrec.artifacts.traffic import TrafficLog
from rayrec.config.data import Columns, DataConfig
from rayrec.data.catalogue import Catalogue
from rayrec.data.event_types import NO_SIGN_OF_INTEREST
from rayrec.data.preparation.cache import Preparation
from rayrec.data.reading.frames import as_path
from rayrec.errors import InputError
from rayrec.storage import Location

# Settings that describe the files of the run's export, and so not the logged events.
ABOUT_FILES = ("columns", "header", "separator", "quotes", "encoding", "time_format", "expressions", "where", "ties")


def events_after(run: Run, catalogue: Catalogue, has_users_whole: bool) -> pa.Table | None:
    """None if they hold nothing to learn: a lone event of a session has no history."""
    logs = [log for log in map(TrafficLog, stores_of(run)) if (log.folder / "events").children()]
    if not logs:
        raise InputError(f"No application that serves {run.folder} has logged an event. Send them to POST /events.")
    events = pa.concat_tables(log.events_after(catalogue.last_time) for log in logs)
    if not catalogue.context.types.names:  # such a model would take a return for a click
        events = events.filter(
            ~pc.match_substring_regex(pc.field("event"), NO_SIGN_OF_INTEREST.pattern, ignore_case=True)
        )
    if has_users_whole:
        events = events.filter(pc.field("user").is_valid())
    has_history = len(events) and (has_users_whole or pc.count_distinct(events["session"]).as_py() < len(events))
    return events if has_history else None


@contextmanager
def prepared(events: pa.Table, data: DataConfig, has_users_whole: bool, storage: Location) -> Iterator[Preparation]:
    """With the run's rules for cleaning, but for one: a client's odd id must not stop every later refresh."""
    changes = {key: getattr(DataConfig(), key) for key in ABOUT_FILES} | {"allow_bad_rows": True, "check_times": False}
    if data.columns.user == "":  # the run is to hold no users
        changes["columns"] = Columns(user="")
    if data.item_attributes:  # which may name the export's columns. The earlier shards say what is learned
        changes["item_attributes"] = []
    config = data.model_copy(update=changes | {"sessions": "user" if has_users_whole else data.sessions})
    path = as_path(events, config, storage)
    try:
        yield Preparation.check_whole(config.model_copy(update={"path": path}), storage)
    finally:
        Location.of(path).remove()
