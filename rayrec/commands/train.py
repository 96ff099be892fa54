from argparse import Namespace

from rayrec.commands import tune


def main(options: Namespace) -> None:
    tune.main(options, searched=False)
