import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from rayrec.api import load
from rayrec.artifacts.bundle import find_bundle
from rayrec.cluster.session import ray_session
from rayrec.commands.shared import items_and_settings, log_to_score, settings_of
from rayrec.console import console
from rayrec.errors import InputError
from rayrec.recommender import checked
from rayrec.request import DetailedItem, Item, Recommendation, Request
from rayrec.storage import Location


def main(options: Namespace) -> None:
    items, words = items_and_settings(options.words)
    if plugins := [word for word in words if word.startswith("plugins=")]:
        settings_of(plugins)  # which imports them
        words = [word for word in words if word not in plugins]
    in_bulk = bool(words) or options.per_user
    if bool(items or options.user) == in_bulk:
        raise InputError("Give either the session's items or --user; or data.path=FILE or --per-user to score in bulk.")
    if in_bulk and options.similar:
        raise InputError("--similar takes items, and no log.")
    request = _request(items, options)
    # With no items this still checks the bundle and the request, before any long work.
    (answer,) = (model := load(options.target)).answer([request], options.similar)
    if in_bulk:
        _score(options, words, request, model.bundle.catalogue.users.ids.drop_null())
    elif options.json:
        print(json.dumps(asdict(answer), ensure_ascii=False))
    else:
        _show(answer)


def _request(items: list[str], options: Namespace) -> Request:
    fields = {"items": items, "k": options.k, "exclude_seen": options.exclude_seen, "explain": options.explain}
    fields |= {name: text.split(",") for name in ("fields", "events") if (text := getattr(options, name))}
    fields |= {"user": options.user, "target": options.target_event}
    return checked(fields | {name: _json(name, getattr(options, name)) for name in ("where", "max_per")})


def _json(name: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InputError(f"""--{name.replace("_", "-")} takes JSON, such as '{{"brand": 2}}'. {error}.""") from None


def _show(answer: Recommendation) -> None:
    if answer.unknown_items:
        console.print(f"Unknown items: {', '.join(answer.unknown_items)}.")
    if answer.fallback:
        console.print("The model knows nothing of this session or user, so these are the trending items.")
    print(*map(_line, answer.items), sep="\n")


def _line(item: Item) -> str:
    cells = [item.id, f"{item.score:.4f}"]
    if isinstance(item, DetailedItem):  # as JSON, in which a title's tabs and control characters are escaped
        cells += [json.dumps(value, ensure_ascii=False) for value in (item.fields or {}).values()]
        cells += [f"because {', '.join(item.because)}"] if item.because else []
    return "\t".join(cells)


def _score(options: Namespace, words: list[str], request: Request, known_users: pa.Array) -> None:
    preparation = log_to_score(words, options.target) if words else None
    bundle, folder = find_bundle(options.target), Location.of(options.output)
    if folder.exists():
        raise InputError(f"{folder} exists. Choose a new --output.")
    if not preparation and not len(known_users):
        raise InputError("The model holds no users. Name a log of them with data.path=FILE.")
    from rayrec.workflows.score import score_log, score_users, users_in

    with ray_session():
        shards = preparation.shards() if preparation else None
        if shards and not options.per_user:
            score_log(bundle, shards, folder, request)
            print(f"Scored {shards.summary.sessions:,} sessions into {folder}")
            return
        if not len(users := users_in(shards) if shards else known_users):
            raise InputError("The log has no users. Name their column with data.columns.user=NAME.")
        score_users(bundle, users, folder, request)
        print(f"Scored {len(users):,} users into {folder}")
