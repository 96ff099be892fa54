from argparse import Namespace

from rayrec.commands.shared import items_and_settings, settings_of
from rayrec.errors import InputError
from rayrec.storage import Location
from rayrec.workflows.forget import forget


def main(options: Namespace) -> None:
    users, words = items_and_settings(options.words)
    if not users or not all(users):
        raise InputError("Name the user: rayrec forget USER.")
    storage = Location.of(settings_of(words).storage)
    removed = forget(storage, users)
    print(
        f"Removed from {storage}: {removed.sessions:,} sessions in shards, {removed.frame_rows:,} rows of frames, "
        f"{removed.logged_rows:,} logged rows, and what {removed.bundles:,} bundles held.\n"
        "Servers answer as to a stranger, and later refreshes leave the events out. Your own log files are unchanged."
    )
