from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.workflows.deploy import roll_back


def main(options: Namespace) -> None:
    roll_back(settings_of(options.words))
