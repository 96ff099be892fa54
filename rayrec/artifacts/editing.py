"""Changing a bundle's items with no training."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rayrec.artifacts.bundle import Bundle
from rayrec.data.catalogue import Catalogue
from rayrec.errors import InputError
from rayrec.models.base import load_weights
from rayrec.models.growing import with_more_items

MAX_ATTRIBUTES, MAX_ID_LENGTH = 200, 1024


def with_items(bundle: Bundle, items: Iterable[Mapping[str, Any]]) -> Bundle:
    """A bundle in which the items are added or changed. Each has an `id`, and any attributes."""
    catalogue = _changed(bundle.catalogue, _by_id(items))
    if catalogue.attributes.vectors is bundle.catalogue.attributes.vectors:  # the model has nothing to learn of
        return replace(bundle, catalogue=catalogue)
    added = len(catalogue.items) - len(bundle.catalogue.items)
    model = bundle.recipe.build(catalogue.shape)
    load_weights(model, with_more_items(bundle.model, added))
    model.describe(catalogue)
    reranker = bundle.reranker and bundle.reranker.for_more_items(model.to(bundle.model.device), added)
    return replace(bundle, catalogue=catalogue, model=model.to(bundle.model.device), reranker=reranker)


def _by_id(items: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    changes: dict[str, dict[str, Any]] = {}
    for item in [items] if isinstance(items, Mapping | str) else items:
        if not isinstance(item, Mapping) or item is items:
            raise InputError("add_items takes a list of objects, such as [{'id': 'mug-7', 'title': 'Blue mug'}].")
        name = item.get("id")
        if (
            isinstance(name, bool)
            or not isinstance(name, str | int | np.integer)
            or not 0 < len(str(name)) <= MAX_ID_LENGTH
        ):
            raise InputError(f"Each item needs an `id` that is text or a whole number, and one has {name!r:.60}.")
        changes.setdefault(str(name), {}).update({str(key): value for key, value in item.items() if key != "id"})
    return changes


def _changed(catalogue: Catalogue, changes: dict[str, dict[str, Any]]) -> Catalogue:
    size, rows = len(catalogue.items), catalogue.items.look_up(list(changes))
    if new_ids := [name for name, row in zip(changes, rows, strict=True) if row < 0]:
        rows[rows < 0] = size + np.arange(len(new_ids))
        catalogue = replace(
            catalogue,
            items=catalogue.items.extended(new_ids),
            popularity=np.pad(catalogue.popularity, (0, len(new_ids))),
            shape=replace(catalogue.shape, items=size + len(new_ids)),
            attributes=catalogue.attributes.take(np.append(np.arange(size), np.full(len(new_ids), -1))),
            added=catalogue.added + len(new_ids),
        )
    if (
        len({name for values in changes.values() for name in values} | catalogue.attributes.kinds.keys())
        > MAX_ATTRIBUTES
    ):
        raise InputError(f"Items can have at most {MAX_ATTRIBUTES} attributes.")
    return replace(
        catalogue, attributes=catalogue.attributes.changed(dict(zip(rows.tolist(), changes.values(), strict=True)))
    )
