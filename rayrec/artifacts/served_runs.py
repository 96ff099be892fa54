"""What ties a run to the applications that serve it: the same items, and one current model after a rollback."""

import logging
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from rayrec.artifacts.bundle import MANIFEST, Manifest, copy_bundle, find_bundle
from rayrec.artifacts.item_changes import ItemChanges, Row, read_changes
from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.artifacts.run import Run
from rayrec.errors import InputError
from rayrec.storage import Location

logger = logging.getLogger(__name__)
LINKS = "serving.json"


class Links(BaseModel):
    """A run's serving.json."""

    stores: list[str] = []

    @classmethod
    def read(cls, run: Run) -> "Links":
        file = run.folder / LINKS
        try:
            return cls.model_validate_json(file.read()) if file.exists() else cls()
        except ValidationError:
            raise InputError(f"{file} is damaged. Delete it, and serve the run again.") from None


def run_around(path: Location) -> Run | None:
    """The run that is at `path`, or that holds the bundle there."""
    folders = [path]
    if path.name in ("best", "live"):
        folders.append(path.parent)
    if path.parent.name in ("models", "versions"):
        folders.append(path.parent.parent)
    return next((Run(folder) for folder in folders if Run(folder).exists()), None)


def runs_in(storage: Location) -> list[Run]:
    runs = (Run(folder) for folder in storage.children() if not folder.info().is_file)
    return [run for run in runs if run.exists()]


def link(run: Run, store: ReleaseStore) -> None:
    """Let the run know that `store` serves it, and forget stores that are gone."""
    before = Links.read(run).stores
    stores = sorted({str(store.folder), *(one for one in before if Location.of(one).exists())})
    if stores != before:
        (run.folder / LINKS).write_json(Links(stores=stores).model_dump())


def stores_of(run: Run) -> list[ReleaseStore]:
    """Those of all the applications that have served the run."""
    linked = Links.read(run).stores
    stores = [ReleaseStore(folder) for folder in map(Location.of, linked) if folder.exists()]
    return stores + _unlinked_stores(run, linked)


def unavailable_for(path: Location) -> list[str]:
    """The items that any application of this run leaves out. A bundle outside a run has none."""
    run = run_around(path)
    if run is None:
        return []
    try:
        stores, linked = stores_of(run), Links.read(run).stores
        if linked and not stores:
            logger.warning("No item is unavailable, because the run's release folder is gone: %s", ", ".join(linked))
        return list(dict.fromkeys(item for store in stores for item in store.unavailable()))
    except OSError as error:
        raise InputError(
            f"Cannot read the unavailable items of {run.folder}: {error} To do without, delete its {LINKS}."
        ) from None


def item_changes_for(path: Location) -> list[Row]:
    """Those of all the applications of this run, of which the newest counts."""
    run = run_around(path)
    files = [file for store in (stores_of(run) if run else []) for file in ItemChanges(store).files()]
    return read_changes(sorted(files, key=lambda file: file.name))


def run_that_gave(release: Release, store: ReleaseStore) -> Run | None:
    """The run whose current model this release was. A copy is left alone while the original is there."""
    if release.run and release.version in _held_versions(named := Run(Location.of(release.run))):
        return named
    # It was renamed or its storage was moved, or the release does not name it.
    return next((run for run in runs_in(store.storage) if _current_version(run) == release.version), None)


def last_release_of(run: Run, history: list[Release]) -> Release | None:
    held = _held_versions(run)
    return next((one for one in reversed(history) if one.run == str(run.folder) or one.version in held), None)


def make_current(run: Run, bundle: Location) -> None:
    """Make a bundle the run's `live/`, and keep the former one in `versions/`. Safe to repeat after a kill."""
    with run.exclusive():
        if _current_version(run) != Manifest.read(bundle).version:
            run.archive("live")
            copy_bundle(bundle, run.folder / "live")


def _unlinked_stores(run: Run, linked: list[str]) -> list[ReleaseStore]:
    """Those of the run's own storage that have served it: a moved storage, a read-only run or format 1 has no link."""
    try:
        stores = [store for store in ReleaseStore.all_in(run.folder.parent) if str(store.folder) not in linked]
    except OSError:  # a reader's rights may end at the run
        return []
    return [store for store in stores if _has_served(store, run)]


def _has_served(store: ReleaseStore, run: Run) -> bool:
    try:
        return last_release_of(run, store.history()) is not None
    except (InputError, OSError):
        if store.unavailable_file.exists() or ItemChanges(store).files():  # which may be about this run
            raise
        return False


def _held_versions(run: Run) -> set[str | None]:
    bundles = [run.folder / "best", run.folder / "live", *(run.folder / "models").children()]
    return {*map(_version, bundles), *(folder.name for folder in (run.folder / "versions").children())}


def _current_version(run: Run) -> str | None:
    with suppress(InputError):
        return _version(find_bundle(run.folder))
    return None


def _version(bundle: Location) -> str | None:
    with suppress(InputError):
        return Manifest.read(bundle).version if (bundle / MANIFEST).exists() else None
    return None
