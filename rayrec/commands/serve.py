from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.serve.job import check_address, deploy, shelf_for


def main(options: Namespace) -> None:
    settings = settings_of(options.words, options.target)
    check_address(settings.serve)
    shelf = shelf_for(settings)
    deploy(shelf, shelf.stage(options.target, settings.serve))
