from argparse import Namespace
from pathlib import Path

from rayrec.commands.shared import items_and_settings, settings_of
from rayrec.errors import InputError
from rayrec.serve.job import shelf_for


def main(options: Namespace) -> None:
    items, words = items_and_settings(options.words)
    shelf = shelf_for(settings_of(words))
    if not (shelf.folder / "bundles").exists():
        raise InputError(
            f"Nothing has been deployed from {shelf.folder}. Give the storage= and serve.app= of the server."
        )
    if options.file:
        try:
            items += filter(None, map(str.strip, Path(options.file).read_text("utf-8-sig").splitlines()))
        except (OSError, UnicodeError) as error:
            raise InputError(f"--file: {error}") from None
    if items or options.file or options.clear:
        shelf.set_unavailable(items)
        print(f"{len(items):,} items are unavailable. Replicas that use {shelf.folder} follow within seconds.")
    else:
        print(*shelf.unavailable(), sep="\n")
