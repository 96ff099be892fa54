from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.serve.job import check_address, deploy
from rayrec.serve.releases import Shelf


def main(options: Namespace) -> None:
    settings = settings_of(options.words)
    check_address(settings.serve)
    shelf = Shelf.of(settings)
    deploy(shelf, shelf.stage(options.target, settings.serve))
