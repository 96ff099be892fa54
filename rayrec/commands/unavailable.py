from argparse import Namespace
from pathlib import Path

from rayrec.commands.shared import items_and_settings, settings_of
from rayrec.errors import InputError
from rayrec.workflows.deploy import store_for


def main(options: Namespace) -> None:
    items, words = items_and_settings(options.words)
    store = store_for(settings_of(words))
    if not (store.folder / "bundles").exists():
        raise InputError(
            f"Nothing has been deployed from {store.folder}. Give the storage= and serve.app= of the server."
        )
    if options.file:
        try:
            items += filter(None, map(str.strip, Path(options.file).read_text("utf-8-sig").splitlines()))
        except (OSError, UnicodeError) as error:
            raise InputError(f"--file: {error}") from None
    if items or options.file or options.clear:
        store.set_unavailable(items)
        print(f"{len(items):,} items are unavailable. Replicas that use {store.folder} follow within seconds.")
    else:
        print(*store.unavailable(), sep="\n")
