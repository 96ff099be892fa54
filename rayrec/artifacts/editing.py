"""Changing a bundle's items and users with no training."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from rayrec.artifacts.bundle import Bundle, Manifest, checksums
from rayrec.data.attributes import AVAILABLE, PRICE, TITLE
from rayrec.data.catalogue import MAX_ID_LENGTH, Catalogue, Vocabulary
from rayrec.data.forgotten import Digests
from rayrec.data.reading.columns import ATTRIBUTE_NAMES, USUAL_NAMES, first_named, plain
from rayrec.devices import CPU
from rayrec.errors import InputError
from rayrec.models.base import Network, load_weights
from rayrec.models.growing import with_more_items
from rayrec.models.side_inputs import EarlierSessions
from rayrec.reranking.network import Reranker
from rayrec.storage import Location

MAX_ATTRIBUTES = 200
ROLE_NAMES = {
    TITLE: ATTRIBUTE_NAMES[TITLE].removesuffix("description"),  # which would overwrite a title that the item has
    PRICE: USUAL_NAMES["price"],
    AVAILABLE: ATTRIBUTE_NAMES[AVAILABLE],
}


def with_items(bundle: Bundle, items: Iterable[Mapping[str, Any]]) -> Bundle:
    """A bundle in which the items are added or changed. Each has an `id`, and any attributes."""
    changes = _by_id(items)
    catalogue = _changed(bundle.catalogue, changes)
    if catalogue.attributes.vectors is bundle.catalogue.attributes.vectors:  # the model has nothing to learn of
        return replace(bundle, catalogue=catalogue)
    added = len(catalogue.items) - len(bundle.catalogue.items)
    model = bundle.recipe.build(catalogue.shape)
    load_weights(model, with_more_items(bundle.model, added))
    model.describe(catalogue)
    model.to(bundle.model.device)
    reranker = bundle.reranker and bundle.reranker.for_more_items(model, added)
    index = None
    if bundle.index and isinstance(model, Network) and model.device == CPU:
        index = bundle.index.with_changed(model, catalogue.items.look_up(list(changes)))
    return replace(bundle, catalogue=catalogue, model=model, reranker=reranker, index=index)


def by_role(items: Iterable[Mapping[str, Any]], attributes: Collection[str]) -> list[dict[str, Any]]:
    """With names such as `in_stock` read as an item table's would be, unless they are attributes of their own."""
    rows, taken = [row | {"id": name} for name, row in _by_id(items).items()], set(map(plain, attributes))
    for role, spellings in ROLE_NAMES.items():
        wanted = [role, *(one for one in spellings.split() if one not in taken)]
        for row in rows:
            if name := first_named(list(row), wanted):
                row[role] = row.pop(name)
    return rows


def forget_in_bundle(folder: Location, users: Digests) -> bool:
    """Rewrite a bundle that holds any of the users, under the same version, and say whether it did."""
    manifest = Manifest.read(folder)
    ids = pq.read_table(pa.BufferReader((folder / manifest.file_name("users.parquet")).read()))["id"]
    if not (is_forgotten := users.among(ids)).any():
        return False
    contents = manifest.read_files(folder)
    rewritten = _without_users(Bundle.listed_in(manifest, folder, CPU), is_forgotten).contents()
    contents |= {name: rewritten[name] for name in contents if name.startswith(("users.", "weights.", "reranker."))}
    files = checksums(contents)
    stored = manifest.document | {"files": files, "version": manifest.version}
    manifest.model_copy(update={"files": files, "stored": stored}).write(folder, contents)
    return True


@torch.no_grad()
def _without_users(bundle: Bundle, is_forgotten: np.ndarray) -> Bundle:
    """Their ids and events go, and their own weights become a stranger's. The other users keep their places."""
    model, catalogue, numbers = bundle.model, bundle.catalogue, np.flatnonzero(is_forgotten) + 1
    if isinstance(model, Network):
        places = torch.from_numpy(np.where(is_forgotten, -1, np.arange(len(is_forgotten))))
        for name, rows in model.rows_in(model, torch.arange(model.shape.items), places).items():
            weight = model.get_parameter(name)
            weight.copy_(weight[rows] * (rows >= 0)[:, None])
    for part in (*model.modules(), bundle.reranker):
        if isinstance(part, EarlierSessions | Reranker):
            part.forget(numbers)
    ids = pc.if_else(is_forgotten, None, catalogue.users.ids)
    return replace(bundle, catalogue=replace(catalogue, users=Vocabulary(ids.take(np.arange(len(ids))))))


def _by_id(items: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    changes: dict[str, dict[str, Any]] = {}
    items = items if isinstance(items, Mapping | str) else list(items)
    if not isinstance(items, list) or not all(isinstance(item, Mapping) for item in items):
        raise InputError("add_items takes a list of objects, such as [{'id': 'mug-7', 'title': 'Blue mug'}].")
    for item in items:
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
            trending=np.pad(catalogue.trending, (0, len(new_ids))),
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
