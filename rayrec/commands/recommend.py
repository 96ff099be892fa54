import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from rayrec.api import load
from rayrec.artifacts.bundle import find_bundle
from rayrec.cluster.session import ray_session
from rayrec.commands.shared import items_and_settings, other_log
from rayrec.console import console
from rayrec.errors import InputError
from rayrec.recommender import checked
from rayrec.request import DetailedItem, Item, Recommendation, Request
from rayrec.storage import Location


def main(options: Namespace) -> None:
    items, words = items_and_settings(options.words)
    if bool(items) == bool(words):
        raise InputError("Give either the session's items, or data.path=FILE to score a whole log.")
    if words and options.similar:
        raise InputError("--similar takes items, and no log.")
    request = _request(items, options)
    # With no items this still checks the bundle and the request, before any long work.
    (answer,) = load(options.target).answer([request], options.similar)
    if words:
        _score_log(options, words, request)
    elif options.json:
        print(json.dumps(asdict(answer), ensure_ascii=False))
    else:
        _show(answer)


def _request(items: list[str], options: Namespace) -> Request:
    fields = {"items": items, "k": options.k, "exclude_seen": options.exclude_seen, "explain": options.explain}
    fields |= {"fields": options.fields and options.fields.split(",")}
    return checked(fields | {name: _json(name, getattr(options, name)) for name in ("where", "max_per")})


def _json(name: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InputError(f"""--{name.replace("_", "-")} takes JSON, such as '{{"brand": 2}}'. {error}.""") from None


def _show(answer: Recommendation) -> None:
    if answer.unknown_items:
        console.print(
            f"Unknown items: {', '.join(answer.unknown_items)}." + " These are the popular ones." * answer.fallback
        )
    print(*map(_line, answer.items), sep="\n")


def _line(item: Item) -> str:
    cells = [item.id, f"{item.score:.4f}"]
    if isinstance(item, DetailedItem):  # as JSON, in which a title's tabs and control characters are escaped
        cells += [json.dumps(value, ensure_ascii=False) for value in (item.fields or {}).values()]
        cells += [f"because {', '.join(item.because)}"] if item.because else []
    return "\t".join(cells)


def _score_log(options: Namespace, words: list[str], request: Request) -> None:
    _, preparation = other_log(words, options.target, with_bots=True)  # every session gets its row
    folder = Location.of(options.output)
    if folder.exists():
        raise InputError(f"{folder} exists. Choose a new --output.")
    from rayrec.workflows.score import score_log

    with ray_session():
        shards = preparation.shards()
        score_log(find_bundle(options.target), shards, folder, request)
    print(f"Scored {shards.summary.sessions:,} sessions into {folder}")
