from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.serve.job import check_address, deploy, shelf_for


def main(options: Namespace) -> None:
    shelf = shelf_for(settings_of(options.words))
    release = shelf.previous()
    check_address(release.serve)
    deploy(shelf, release, rolled_back=True)
