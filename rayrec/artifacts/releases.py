"""What an application serves and has served, and which items are unavailable. All of it outlives the replicas."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import BaseModel

from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.errors import InputError
from rayrec.storage import Location

KEPT_RELEASES = 10


class Release(BaseModel):
    versions: dict[str, str]  # by model, the winner first
    serve: ServeConfig
    keyed: bool = False  # whether it asked for an API key when it was deployed


@dataclass(frozen=True)
class ReleaseStore:
    """Replicas load private copies of bundles, so refreshing or deleting a run never pulls one from under them."""

    folder: Location

    @classmethod
    def of(cls, settings: Settings) -> "ReleaseStore":
        return cls(Location.of(settings.storage) / "serving" / settings.serve.app)

    def bundle(self, version: str) -> Location:
        return self.folder / "bundles" / version

    def history(self) -> list[Release]:
        file = self.folder / "releases.json"
        return [Release(**release) for release in file.read_json()] if file.exists() else []

    def previous(self) -> Release:
        if len(history := self.history()) < 2:
            raise InputError(f"{self.folder} records no earlier release to go back to.")
        return history[-2]

    def record(self, release: Release, rolled_back: bool = False) -> None:
        before = self.history()
        earlier = before[:-1] if rolled_back else before
        history = [*(earlier[:-1] if earlier and earlier[-1].versions == release.versions else earlier), release]
        (self.folder / "releases.json").write_json([one.model_dump() for one in history[-KEPT_RELEASES:]])
        for version in _versions(history[:-KEPT_RELEASES]) - _versions(history[-KEPT_RELEASES:]):
            self.bundle(version).remove()

    def unavailable(self) -> list[str]:
        return self.unavailable_file.read_json() if self.unavailable_file.exists() else []

    def set_unavailable(self, items: Iterable[str]) -> None:
        self.unavailable_file.write_json(list(items))

    @property
    def unavailable_file(self) -> Location:
        return self.folder / "unavailable.json"


def _versions(releases: list[Release]) -> set[str]:
    return {version for release in releases for version in release.versions.values()}
