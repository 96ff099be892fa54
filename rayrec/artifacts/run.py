"""A run's folder. Each finished trial is one small file, and these files are all that a resume needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from rayrec.artifacts import locks, migrations
from rayrec.artifacts.bundle import MANIFEST, Bundle, Manifest, copy_bundle
from rayrec.config.data import DataConfig
from rayrec.config.settings import Settings
from rayrec.errors import InputError
from rayrec.formats import FORMAT, migrated, read_document
from rayrec.storage import Location

KEPT_VERSIONS, KEPT_SOURCES, KEPT_SHARDS = 10, 100, 3
ATTRIBUTES = "model.attributes"


class Record(BaseModel):
    """One trial."""

    number: int
    model: str
    point: dict[str, Any]
    origin: str = ""  # why the point was chosen, such as "default", "seed", "neighbour" or "twin"
    state: Literal["running", "completed", "pruned", "failed"] = "running"
    curve: list[float] = []  # the search metric after each epoch
    valid: dict[str, Any] = {}  # all metrics at the best epoch
    served: float | None = None  # the search metric at the best epoch, with a reranker if that gains
    error: str | None = None
    node: str | None = None
    device: str | None = None
    seconds: float = 0  # spent training and evaluating
    valid_s: float = 0  # of one evaluation
    served_s: float = 0  # of `seconds`, spent on `served`
    elapsed: float = 0  # on the search's clock, when the trial ended

    @property
    def name(self) -> str:
        return f"{self.model}-{self.number:03}"

    @property
    def score(self) -> float:
        return max(self.curve, default=0.0) if self.served is None else self.served

    @property
    def best_epoch(self) -> int:
        return self.curve.index(max(self.curve)) + 1

    @property
    def epoch_s(self) -> float:
        return (self.seconds - self.served_s) / max(len(self.curve), 1)


def leaders(records: list[Record]) -> list[Record]:
    """Each model's best completed trial, the winner first."""
    best: dict[str, Record] = {}
    for record in sorted(records, key=lambda record: (-record.score, record.number)):
        if record.state == "completed":
            best.setdefault(record.model, record)
    return list(best.values())


def default_trial(records: list[Record]) -> Record | None:
    """The first that has its model's defaults, which is what `train` would have made."""
    defaults = (record for record in records if record.origin == "default" and record.state == "completed")
    return min(defaults, key=lambda record: record.number, default=None)


def twin_point(point: dict[str, Any]) -> dict[str, Any]:
    """The same point, without the items' attributes if it has them, and otherwise with them."""
    return point | {ATTRIBUTES: not point.get(ATTRIBUTES, True)}


def twin_of(record: Record, records: list[Record]) -> Record | None:
    wanted = twin_point(record.point)
    twins = (one for one in records if one.model == record.model and {ATTRIBUTES: True} | one.point == wanted)
    return max(twins, key=lambda one: one.state == "completed", default=None)


def rivals(records: list[Record]) -> list[Record]:
    """Trials that lead no model, but may yet win once they are reranked."""
    best = leaders(records)
    others = [default_trial(records), *(twin_of(leader, records) for leader in best)]
    return [one for one in others if one and one.state == "completed" and one not in best]


class StoredSpace(BaseModel):
    fixed: dict[str, Any]
    ranges: dict[str, Any]
    guesses: list[dict[str, Any]] = []


class RunConfig(BaseModel):
    """config.json. A resumed run searches the spaces that it began with, whatever today's defaults are."""

    format: int = FORMAT
    settings: Settings
    spaces: dict[str, StoredSpace]
    fingerprint: str
    split_fingerprint: str


class Source(BaseModel):
    """The log that one of the run's bundles learned from."""

    data: DataConfig  # how its newest files were read
    files_fingerprint: str  # of those files alone, which may be just the newest days
    shards: str  # the folder, in the storage's cache, that has all its events
    stages: dict[str, Any] = {}  # the `rerank` and `retrieval` settings of the refresh that learned from it


@dataclass(frozen=True)
class Run:
    folder: Location

    def exists(self) -> bool:
        return (self.folder / "config.json").exists()

    def begin(self, config: RunConfig) -> None:
        """Start the run, or resume it."""
        if not self.exists() and self.folder.children():
            raise InputError(f"{self.folder} exists and is not a run. Choose another name=.")
        (self.folder / "config.json").write_json(config.model_dump(mode="json"))
        if all(record.state == "failed" for record in self.records()):  # the user may have mended the cause
            (self.folder / "trials").remove()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep a second command out."""
        with locks.exclusive(self.folder):
            self.folder.remove_unfinished_writes()
            yield

    def records(self) -> list[Record]:
        files = (self.folder / "trials").children()
        return sorted((Record(**file.read_json()) for file in files), key=lambda record: record.number)

    def scratch(self, record: Record) -> Location:
        """Where a trial leaves its bundle."""
        return self.folder / "scratch" / record.name

    def add(self, record: Record) -> None:
        (self.folder / "trials" / f"{record.number:05}.json").write_json(record.model_dump())

    def keep_bundles(self, records: list[Record]) -> None:
        """Move the leaders' and the rivals' bundles to `models/`, and delete the rest. Safe to repeat after a kill."""
        best, kept = leaders(records), rivals(records)
        waiting = {folder.name for folder in (self.folder / "scratch").children()}
        for rival in kept:  # first, since a new leader takes the place of the one that it beat
            target = self.folder / "models" / rival.name
            if not (target / MANIFEST).exists():
                source = self.scratch(rival) if rival.name in waiting else self._leading(rival)
                if _holds(source, rival):
                    copy_bundle(source, target)
        for record in records:
            if record.state != "running" and record.name in waiting:
                if record in best and (self.scratch(record) / MANIFEST).exists():
                    copy_bundle(self.scratch(record), self._leading(record))
                (self.scratch(record) / MANIFEST).remove()
                self.scratch(record).remove()
        beaten = {record.name for record in records if record not in kept}
        for folder in (self.folder / "models").children():
            if folder.name in beaten:
                folder.remove()

    def bundle_of(self, record: Record) -> Location | None:
        """A trial's bundle as it was validated, if that was kept."""
        folders = self.folder / "models" / record.name, self._leading(record)
        return next((folder for folder in folders if _holds(folder, record)), None)

    def publish(self, bundle: Bundle, slot: Literal["best", "live"]) -> Manifest:
        self.archive(slot)
        return bundle.save(self.folder / slot)

    def archive(self, slot: Literal["best", "live"]) -> None:
        """Keep a copy in `versions/`, among the newest few. A damaged bundle is not worth keeping."""
        try:
            manifest = Manifest.read(self.folder / slot)
            contents = manifest.read_files(self.folder / slot)
        except InputError:
            return
        manifest.write(self.folder / "versions" / manifest.version, contents)
        by_age = sorted((self.folder / "versions").children(), key=lambda one: -((one / MANIFEST).info().mtime_ns or 0))
        for folder in by_age[KEPT_VERSIONS:]:
            folder.remove()

    def is_as_tested(self, slot: str) -> bool:
        """Whether the bundle there has not learned the test's events. A rollback may have put it in `live/`."""
        return Manifest.read(self.folder / slot).version == self.summary().get("version") or slot == "best"

    def sources(self) -> dict[str, Source]:
        """By the fingerprint that a bundle records, oldest first."""
        file = self.folder / "sources.json"
        return {key: Source(**source) for key, source in file.read_json().items()} if file.exists() else {}

    def add_source(self, fingerprint: str, source: Source) -> None:
        sources = {key: one for key, one in self.sources().items() if key != fingerprint} | {fingerprint: source}
        self.set_sources(self._newest(sources, KEPT_SOURCES))

    def needed_shards(self) -> set[str]:
        """Those that a refresh would build on, now or after a rollback or two."""
        return {source.shards for source in self._newest(self.sources(), KEPT_SHARDS).values()}

    def set_sources(self, sources: dict[str, Source]) -> None:
        (self.folder / "sources.json").write_json({key: one.model_dump(mode="json") for key, one in sources.items()})

    def current_source(self) -> Source | None:
        """That of `live/`, or the newest if there is no whole `live/`. A bundle of format 1 has none."""
        sources, live = self.sources(), self._fingerprint("live")
        return sources.get(live) if live else next(reversed(sources.values()), None)

    def summary(self) -> dict[str, Any]:
        file = self.folder / "summary.json"
        return file.read_json() if file.exists() else {"test_reads": 0}

    def update_summary(self, **values: Any) -> dict[str, Any]:
        summary = self.summary() | values
        (self.folder / "summary.json").write_json(summary)
        return summary

    def config(self) -> RunConfig:
        file = self.folder / "config.json"
        try:
            return RunConfig(**migrated(read_document(file), migrations.RUN))
        except (ValidationError, KeyError):
            raise InputError(f"{file} is damaged.") from None

    def _leading(self, record: Record) -> Location:
        return self.folder / "models" / record.model

    def _newest(self, sources: dict[str, Source], count: int) -> dict[str, Source]:
        """With those of `best/` and `live/`."""
        kept = {*list(sources)[-count:], self._fingerprint("best"), self._fingerprint("live")}
        return {key: one for key, one in sources.items() if key in kept}

    def _fingerprint(self, slot: Literal["best", "live"]) -> str:
        try:
            return Manifest.read(self.folder / slot).training.fingerprint
        except InputError:
            return ""


def _holds(folder: Location, record: Record) -> bool:
    if not (folder / MANIFEST).exists():
        return False
    return record.point.items() <= Manifest.read(folder).params.items()
