from argparse import Namespace

from rayrec.commands.shared import refuse_changes_to_the_model, settings_of
from rayrec.storage import Location
from rayrec.workflows.deploy import deploy


def main(options: Namespace) -> None:
    refuse_changes_to_the_model(options.words)
    deploy(settings_of(options.words, options.target), Location.of(options.target))
