from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.serve.job import check_address, deploy
from rayrec.serve.releases import Shelf


def main(options: Namespace) -> None:
    shelf = Shelf.of(settings_of(options.words))
    release = shelf.previous()
    check_address(release.serve)
    deploy(shelf, release, rolled_back=True)
