"""What an application serves and has served, and which items are unavailable. All of it outlives the replicas."""

import fcntl
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.errors import InputError
from rayrec.storage import Location

STORES = "serving"  # a storage's folder of release stores, one for each application
KEPT_RELEASES = 10
STAGED_SECONDS = 3600  # how long a bundle that no release lists may still be on its way to a server
Arm = Literal["current", "new"]


class Experiment(BaseModel):
    """What a new release is served beside."""

    current: "Release"
    share: float  # of the users, who get the new one
    began: int  # in nanoseconds, which also names it in the logs


class Release(BaseModel):
    versions: dict[str, str]  # by model, the winner first
    serve: ServeConfig
    keyed: bool = False  # whether it asked for an API key when it was deployed
    run: str | None = None  # the run whose current model it was, if any
    rollout: int = 0  # when its rollout began, in nanoseconds, which puts rollouts in order
    restored: bool = False  # whether it is an earlier release again, and so rejects those that came after that one
    experiment: Experiment | None = None
    since: int = 0  # when its model began to be served, in nanoseconds; 0 if that was not recorded
    tested_recall: float | None = None  # recall@20 in its run's test

    @property
    def model(self) -> str:
        return next(iter(self.versions))

    @property
    def version(self) -> str:
        return self.versions[self.model]

    @property
    def arms(self) -> dict[Arm, "Release"]:
        return {"current": self.experiment.current, "new": self} if self.experiment else {"current": self}


@dataclass(frozen=True)
class ReleaseStore:
    """Replicas load private copies of bundles, so refreshing or deleting a run never pulls one from under them."""

    folder: Location

    @classmethod
    def of(cls, settings: Settings) -> "ReleaseStore":
        return cls(Location.of(settings.storage) / STORES / settings.serve.app)

    @classmethod
    def all_in(cls, storage: Location) -> list["ReleaseStore"]:
        return [cls(folder) for folder in (storage / STORES).children() if not folder.info().is_file]

    def require_present(self) -> None:
        """A disk that is away looks empty, and a write would make its folders anew. A bucket fails by itself."""
        if not self.folder.scheme and not (self.folder / "bundles").exists():
            raise FileNotFoundError(f"{self.folder} is not there.")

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

    def versions(self) -> set[str]:
        """All that is served, or that rollbacks can reach."""
        return _versions(self.history())

    def abandoned_bundles(self) -> Iterator[Location]:
        """What rollouts that failed or were killed left behind."""
        listed, long_ago = self.versions(), time.time_ns() - STAGED_SECONDS * 10**9
        for folder in (self.folder / "bundles").children():
            if folder.name not in listed:
                times = [file.info().mtime_ns or 0 for file in folder.children()]
                if times and max(times) < long_ago:
                    yield folder

    def remove_abandoned_bundles(self) -> None:
        for folder in self.abandoned_bundles():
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
        goes_on = history and _served(history[-1]) == _served(release)
        release = release.model_copy(update={"since": history[-1].since if goes_on else time.time_ns()})
        before = [one for one in history if not one.experiment]  # no rollback leads into an experiment
        same = [position for position, earlier in enumerate(before) if earlier.version == release.version]
        replaces = same and not release.experiment and (release.restored or same[-1] == len(before) - 1)
        kept = [*(before[: same[-1]] if replaces else before), release][-KEPT_RELEASES:]
        (self.folder / "releases.json").write_json([one.model_dump() for one in kept])
        for version in _versions(history) - _versions(kept):
            self._remove_bundle(version)

    def _remove_bundle(self, version: str) -> None:
        with suppress(FileNotFoundError):  # another writer came first
            self.bundle(version).remove()


def _versions(releases: list[Release]) -> set[str]:
    return {version for release in releases for arm in release.arms.values() for version in arm.versions.values()}


def _served(release: Release) -> tuple[str, int | None]:
    return release.version, release.experiment.began if release.experiment else None


def _read_list(file: Location, adapter: TypeAdapter[list]) -> list:
    try:
        return adapter.validate_json(file.read()) if file.exists() else []
    except ValidationError:
        raise InputError(f"{file} is damaged, or was written by a newer rayrec.") from None
