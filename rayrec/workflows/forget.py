"""Removing users from all that a storage holds."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayrec.artifacts import locks
from rayrec.artifacts.bundle import MANIFEST
from rayrec.artifacts.editing import forget_in_bundle
from rayrec.artifacts.run import Run
from rayrec.artifacts.served_runs import runs_in
from rayrec.artifacts.traffic import forget_user
from rayrec.config.data import DataConfig
from rayrec.data.forgotten import Digests, Forgotten
from rayrec.data.preparation.sweep import SHARDS
from rayrec.data.reading.columns import candidates
from rayrec.data.reading.files import files_below
from rayrec.data.reading.frames import FRAMES
from rayrec.data.rows import lengths_of
from rayrec.data.shards import Shards
from rayrec.errors import Failure, InputError
from rayrec.formats import read_document
from rayrec.storage import Location

FORMAT_1_FRAMES = "inputs"


@dataclass
class Removed:
    bundles: int = 0
    sessions: int = 0  # in shards
    frame_rows: int = 0
    logged_rows: int = 0


def forget(storage: Location, users: Sequence[str]) -> Removed:
    """Servers and later preparations leave the users out from the first step on. It is safe to run again."""
    if not storage.exists():
        raise InputError(f"{storage} does not exist. Name the storage with storage=DIR.")
    forgotten, digests, runs = Forgotten(storage), Digests.of(users), runs_in(storage)
    removed, failures = Removed(), []
    with ExitStack() as held:
        held.enter_context(locks.exclusive(forgotten.file.parent))
        forgotten.add(users)
        for run in runs:  # a search or refresh would write the users back
            held.enter_context(run.exclusive())
        for folder in _folders_with_manifests(storage):
            try:
                if folder.parent.path == (storage / SHARDS).path:
                    removed.sessions += _forget_in_shards(Shards.open(folder), digests)
                else:
                    removed.bundles += forget_in_bundle(folder, digests)
            except (InputError, OSError, pa.ArrowException) as error:
                failures.append(f"{folder}: {error}")
        for info in files_below(storage) if removed.sessions else []:
            if info.base_name.startswith("checkpoint-"):  # which may hold the users' weights and events
                storage.at(info.path).remove()
        removed.frame_rows = _forget_in_frames(storage, runs, digests)
        removed.logged_rows = sum(forget_user(storage, user) for user in users)
    if failures:
        raise Failure("Mend or delete what could not be read, and forget again:\n" + "\n".join(failures))
    return removed


def _folders_with_manifests(storage: Location) -> list[Location]:
    """Oldest first, since a run tells its versions' ages by their manifests'."""
    manifests = sorted(
        (info for info in files_below(storage) if info.base_name == MANIFEST), key=lambda one: one.mtime_ns
    )
    return [storage.at(info.path).parent for info in manifests]


def _forget_in_shards(shards: Shards, users: Digests) -> int:
    manifest, identities = read_document(shards.folder / MANIFEST), set()
    for names in manifest["files"].values():
        for name in list(names):
            rows, file = shards.read_file(name), shards.folder / name
            if not (is_theirs := users.among(rows["user"])).any():
                continue
            _rewrite(file, rows.filter(~is_theirs))
            identities.update(rows["last_row"].filter(is_theirs).to_pylist())
            manifest["events"] -= int(lengths_of(rows)[is_theirs].sum())
            manifest.get("sizes", {})[name] = file.info().size
            if is_theirs.all():
                names.remove(name)
    if identities:
        # Items are numbered as they appear, so a search that began on these shards cannot go on with them.
        fingerprint = hashlib.sha256(manifest["fingerprint"].encode()).hexdigest()[:16]
        changes = {"sessions": manifest["sessions"] - len(identities), "fingerprint": fingerprint}
        (shards.folder / MANIFEST).write_json(manifest | changes)
    return len(identities)


def _forget_in_frames(storage: Location, runs: list[Run], users: Digests) -> int:
    """Frames are logs that were given from Python. Any column that a run reads users from may hold them."""
    configs = [run.config().settings.data for run in runs] or [DataConfig()]
    count = 0
    for file in (file for name in (FRAMES, FORMAT_1_FRAMES) for file in (storage / name).children()):
        if file.name.endswith(".parquet"):
            rows = pq.read_table(pa.BufferReader(file.read()))
            columns = {name for config in configs for name in _user_columns(rows.column_names, config)}
            ids = (pc.utf8_trim_whitespace(rows[name].cast(pa.string())) for name in columns)
            is_theirs = np.logical_or.reduce([users.among(column) for column in ids])
            if is_theirs.any():
                _rewrite(file, rows.filter(~is_theirs))
                count += int(is_theirs.sum())
                if not file.scheme:
                    Path(file.path).chmod(0o600)
    return count


def _user_columns(names: list[str], config: DataConfig) -> list[str]:
    return candidates(names, "user", config) or candidates(names, "visitor", config)


def _rewrite(file: Location, rows: pa.Table) -> None:
    with file.writing() as content:
        pq.write_table(rows, content, write_statistics=False, write_page_checksum=True)
