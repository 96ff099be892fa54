from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.serve.staging import stage
from rayrec.workflows.deploy import check_address, deploy, store_for


def main(options: Namespace) -> None:
    settings = settings_of(options.words, options.target)
    check_address(settings.serve)
    store = store_for(settings)
    deploy(store, stage(store, options.target, settings.serve))
