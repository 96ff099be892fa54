from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.workflows.deploy import stop


def main(options: Namespace) -> None:
    stop(settings_of(options.words))
