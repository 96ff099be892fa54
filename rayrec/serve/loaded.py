"""A replica's release in memory, kept in step with the store and, under `serve.follow`, with the run."""

import copy
import logging
import threading
import time
from collections.abc import Callable
from itertools import dropwhile

import torch

from rayrec.artifacts.bundle import Manifest, find_bundle
from rayrec.artifacts.editing import by_role
from rayrec.artifacts.item_changes import ItemChanges, Row, apply_changes, read_changes
from rayrec.artifacts.releases import Arm, Release, ReleaseStore
from rayrec.artifacts.watched import Watched
from rayrec.data.forgotten import Digests, Forgotten
from rayrec.errors import InputError
from rayrec.recommender import Recommender
from rayrec.request import Request
from rayrec.serve.experiments import gets_new
from rayrec.serve.schema import Refusal
from rayrec.serve.staging import stage_bundle

logger = logging.getLogger("ray.serve")
FOLLOW_SECONDS = 5
LIVE_SECONDS = 30  # after which a replica counts as live even if no request has reached it


class LoadedRelease:
    def __init__(self, store: ReleaseStore, release: Release, device: torch.device) -> None:
        self._store, self._device = store, device
        # The rollout's other replicas may have followed the run since.
        self.release = next((one for one in store.history()[-1:] if one.rollout == release.rollout), release)
        versions = self.release.arms["current"].versions
        self.models = {name: Recommender(store.bundle(one), device) for name, one in versions.items()}
        self._new = Recommender(store.bundle(self.release.version), device) if self.release.experiment else None
        for recommender in self._recommenders:
            recommender.warm_up()
        self.has_been_asked = self._recorded = False
        self._loaded_at = self._next_look = time.monotonic()
        self._unavailable = Watched(store.unavailable_file, store.unavailable)
        self._forgotten = Watched(Forgotten(store.storage).file, Forgotten(store.storage).digests)
        self._applied_unavailable: list[str] | None = None
        self._applied_forgotten: Digests | None = None
        self._item_changes, self._applied_changes = ItemChanges(store), set[str]()
        self._changing = threading.Lock()  # answers need none, as a recommender changes in one step
        self._read_unavailable()
        self._read_forgotten()
        self._read_item_changes()

    @property
    def arms(self) -> dict[Arm, Recommender]:
        current = next(iter(self.models.values()))
        return {"current": current, "new": self._new} if self._new else {"current": current}

    def arm_of(self, request: Request) -> Arm:
        return "new" if gets_new(self.release, request.user, request.session) else "current"

    @property
    def _recommenders(self) -> list[Recommender]:
        return [*self.models.values(), *([self._new] if self._new else [])]

    def catch_up(self) -> None:
        """Whatever fails here is tried again next time, and the replica goes on with what it has."""
        steps: dict[str, Callable[[], None]] = {
            "record the release": self._record_once_live,
            "read the unavailable items": self._read_unavailable,
            "read the forgotten users": self._read_forgotten,
            "read the changes of items": self._read_item_changes,
            "load the run's current model": self._follow_run,
        }
        for purpose, step in steps.items():
            try:
                self._store.require_present()
                with self._changing:
                    step()
            except Exception as error:
                logger.warning("Cannot %s: %s", purpose, error)

    def change_items(self, rows: list[Row]) -> None:
        """Store them for all replicas, if the arms can take them. This one has them when the call returns."""
        with self._changing:
            try:
                rows = by_role(rows, self.arms["current"].attributes)
                for recommender in self.arms.values():
                    copy.copy(recommender).set_items(rows)
            except InputError as error:
                raise Refusal(422, str(error)) from None
            self._item_changes.add(rows)
            self._read_item_changes()

    def _record_once_live(self) -> None:
        """The command that began this rollout may be gone, and a Serve config file has none."""
        if self.has_been_asked or time.monotonic() > self._loaded_at + LIVE_SECONDS:
            self._record()

    def _record(self) -> None:
        if not self._recorded:
            self._store.record(self.release)
            self._recorded = True

    def _read_unavailable(self) -> None:
        if (ids := self._unavailable()) is not self._applied_unavailable:
            for recommender in self._recommenders:
                recommender.leave_out(ids)
            self._applied_unavailable = ids

    def _read_forgotten(self) -> None:
        if (digests := self._forgotten()) is not self._applied_forgotten:
            for recommender in self._recommenders:
                recommender.forget(digests)
            self._applied_forgotten = digests

    def _read_item_changes(self) -> None:
        """From the first file that is new, which may have arrived after later ones."""
        files = self._item_changes.files()
        if unread := list(dropwhile(lambda file: file.name in self._applied_changes, files)):
            rows = read_changes(unread)
            for recommender in self._recommenders:
                apply_changes(recommender, rows)
        self._applied_changes = {file.name for file in files}

    def _follow_run(self) -> None:
        if self._new or not (self.release.serve.follow and self.release.run) or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + FOLLOW_SECONDS
        folder = find_bundle(self.release.run)
        if Manifest.read(folder).version == self.release.version:
            return
        winner = stage_bundle(self._store, folder, self._device)
        winner.leave_out(self._unavailable())
        winner.forget(self._forgotten())
        apply_changes(winner, read_changes(self._item_changes.files()))
        others = {name: one for name, one in self.models.items() if name not in (self.release.model, winner.model)}
        models = {winner.model: winner} | others
        release = self.release.model_copy(update={"versions": {name: one.version for name, one in models.items()}})
        self._record()
        self._store.record_followed(release)
        self.models, self.release = models, release
