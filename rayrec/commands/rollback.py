from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.workflows.deploy import check_address, deploy, store_for


def main(options: Namespace) -> None:
    store = store_for(settings_of(options.words))
    release = store.previous()
    check_address(release.serve)
    deploy(store, release, rolled_back=True)
