from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.workflows.deploy import promote


def main(options: Namespace) -> None:
    promote(settings_of(options.words))
