from argparse import Namespace

from rich.filesize import decimal

from rayrec.commands.shared import settings_of
from rayrec.console import output
from rayrec.storage import Location
from rayrec.workflows.clean import delete, leftovers


def main(options: Namespace) -> None:
    storage = Location.of(settings_of(options.words).storage)
    found = leftovers(storage)
    if options.yes:
        delete(found)
    for one in found:
        output.print(f"{decimal(one.size):>9}  {one.place}: {one.reason}")
    total = decimal(sum(one.size for one in found))
    if not found:
        output.print(f"There is nothing to delete in {storage}.")
    else:
        output.print(f"Deleted {total}." if options.yes else f"Nothing was deleted. --yes deletes these {total}.")
