"""What an application serves and has served, and which items are unavailable. All of it outlives the replicas."""

import fcntl
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.errors import InputError
from rayrec.storage import Location

STORES = "serving"  # a storage's folder of release stores, one for each application
KEPT_RELEASES = 10
STAGED_SECONDS = 3600  # how long a bundle that no release lists may still be on its way to a server


class Release(BaseModel):
    versions: dict[str, str]  # by model, the winner first
    serve: ServeConfig
    keyed: bool = False  # whether it asked for an API key when it was deployed
    run: str | None = None  # the run whose current model it was, if any
    rollout: int = 0  # when its rollout began, in nanoseconds, which puts rollouts in order
    restored: bool = False  # whether it is an earlier release again, and so rejects those that came after that one

    @property
    def model(self) -> str:
        return next(iter(self.versions))

    @property
    def version(self) -> str:
        return self.versions[self.model]


@dataclass(frozen=True)
class ReleaseStore:
    """Replicas load private copies of bundles, so refreshing or deleting a run never pulls one from under them."""

    folder: Location

    @classmethod
    def of(cls, settings: Settings) -> "ReleaseStore":
        return cls(Location.of(settings.storage) / STORES / settings.serve.app)

    @property
    def storage(self) -> Location:
        return self.folder.parent.parent

    def bundle(self, version: str) -> Location:
        return self.folder / "bundles" / version

    def history(self) -> list[Release]:
        """Oldest first; the last one is served."""
        return _read_list(self.folder / "releases.json", TypeAdapter(list[Release]))

    def begin_rollout(self, release: Release) -> Release:
        """The release, dated after every recorded one even if another machine's clock is ahead."""
        began = max([time.time_ns(), *(earlier.rollout + 1 for earlier in self.history())])
        return release.model_copy(update={"rollout": began})

    def record(self, release: Release) -> None:
        """Add a rollout's release, once. Both the command and the new replicas call this, so either may be killed."""
        with self.locked():
            history = self.history()
            if not history or history[-1].rollout < release.rollout:
                self._append(history, release)

    def record_followed(self, release: Release) -> None:
        """Add a model that the replicas of the current rollout took from their run."""
        with self.locked():
            history = self.history()
            if history and history[-1].rollout == release.rollout:
                restored = any(earlier.version == release.version for earlier in history)
                self._append(history, release.model_copy(update={"restored": restored}))

    def remove_abandoned_bundles(self) -> None:
        """Delete what rollouts that failed or were killed left behind."""
        listed, long_ago = _versions(self.history()), time.time_ns() - STAGED_SECONDS * 10**9
        for folder in (self.folder / "bundles").children():
            if folder.name not in listed:
                times = [file.info().mtime_ns or 0 for file in folder.children()]
                if times and max(times) < long_ago:
                    self._remove_bundle(folder.name)

    def unavailable(self) -> list[str]:
        return _read_list(self.unavailable_file, TypeAdapter(list[str]))

    def set_unavailable(self, items: Iterable[str]) -> None:
        self.unavailable_file.write_json(list(dict.fromkeys(items)))

    @property
    def unavailable_file(self) -> Location:
        return self.folder / "unavailable.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for other writers, around reading a file and writing it back. An object store has no such lock."""
        if self.folder.scheme:
            yield
            return
        Path(self.folder.path).mkdir(parents=True, exist_ok=True)
        with Path(self.folder.path, ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _append(self, history: list[Release], release: Release) -> None:
        same = [position for position, earlier in enumerate(history) if earlier.version == release.version]
        replaces = same and (release.restored or same[-1] == len(history) - 1)
        kept = [*(history[: same[-1]] if replaces else history), release][-KEPT_RELEASES:]
        (self.folder / "releases.json").write_json([one.model_dump() for one in kept])
        for version in _versions(history) - _versions(kept):
            self._remove_bundle(version)

    def _remove_bundle(self, version: str) -> None:
        with suppress(FileNotFoundError):  # another writer came first
            self.bundle(version).remove()


def _versions(releases: list[Release]) -> set[str]:
    return {version for release in releases for version in release.versions.values()}


def _read_list(file: Location, adapter: TypeAdapter[list]) -> list:
    try:
        return adapter.validate_json(file.read()) if file.exists() else []
    except ValidationError:
        raise InputError(f"{file} is damaged, or was written by a newer rayrec.") from None
