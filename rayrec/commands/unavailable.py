from argparse import Namespace

from rayrec.commands.shared import items_and_settings, settings_of
from rayrec.errors import InputError
from rayrec.storage import Location
from rayrec.workflows.deploy import Application
from rayrec.workflows.unavailable import change_unavailable, read_ids, served_items


def main(options: Namespace) -> None:
    ids, words = items_and_settings(options.words)
    settings = settings_of(words)
    if (options.add or options.remove) and not (ids or options.file):
        raise InputError("Name the items, or a --file of them.")
    if options.clear and (ids or options.file):
        raise InputError("--clear makes every item available, so it takes no items. For just these, use --remove.")
    application = Application.find(settings)
    application.require_deployed()
    store = application.store
    if not (ids or options.file or options.clear):
        print(*store.unavailable(), sep="\n")
        return
    known = served_items(store, application.history)
    if options.file:
        ids += read_ids(Location.of(options.file), settings.data, known)
        if not ids:
            raise InputError(f"{options.file} holds no ids. The former list stays; --clear empties it.")
    change = change_unavailable(store, ids, "add" if options.add else "remove" if options.remove else "replace", known)
    if ids:
        among = "were on the list" if options.remove else "match the model's items"
        others = f" Not so: {', '.join(change.unmatched):.200}" if change.unmatched else ""
        print(f"{change.matched:,} of {change.matched + len(change.unmatched):,} ids {among}.{others}")
    print(f"Unavailable items: {change.listed:,}. Replicas that use {store.folder} follow within seconds.")
