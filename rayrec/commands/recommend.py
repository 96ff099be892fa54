import json
from argparse import Namespace
from dataclasses import asdict

from rayrec.api import load
from rayrec.artifacts.bundle import find_bundle
from rayrec.cluster.session import ray_session
from rayrec.commands.shared import items_and_settings, other_log
from rayrec.console import console
from rayrec.errors import InputError
from rayrec.storage import Location


def main(options: Namespace) -> None:
    items, words = items_and_settings(options.words)
    if bool(items) == bool(words):
        raise InputError("Give either the session's items, or data.path=FILE to score a whole log.")
    # With no items this still checks the bundle and k, before any long work.
    answer = load(options.target).recommend(items, options.k, exclude_seen=options.exclude_seen)
    if words:
        _score_log(options, words)
    elif options.json:
        print(json.dumps(asdict(answer), ensure_ascii=False))
    else:
        if answer.unknown_items:
            console.print(
                f"Unknown items: {', '.join(answer.unknown_items)}." + " These are the popular ones." * answer.fallback
            )
        print(*(f"{item.id}\t{item.score:.4f}" for item in answer.items), sep="\n")


def _score_log(options: Namespace, words: list[str]) -> None:
    _, preparation = other_log(words, options.target, with_bots=True)  # every session gets its row
    folder = Location.of(options.output)
    if folder.exists():
        raise InputError(f"{folder} exists. Choose a new --output.")
    from rayrec.workflows.score import score_log

    with ray_session():
        shards = preparation.shards()
        score_log(find_bundle(options.target), shards, folder, options.k, options.exclude_seen)
    print(f"Scored {shards.summary.sessions:,} sessions into {folder}")
