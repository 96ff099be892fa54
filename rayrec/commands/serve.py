from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.storage import Location
from rayrec.workflows.deploy import deploy


def main(options: Namespace) -> None:
    deploy(settings_of(options.words, options.target), Location.of(options.target))
