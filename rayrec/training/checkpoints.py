"""Saving a trainer between epochs, so that work on a lost node goes on elsewhere."""

import hashlib
import time
from typing import Any

import torch

from rayrec.storage import Location
from rayrec.training.trainer import Trainer

SLOW_SAVE_S, MAX_SAVING_SHARE = 0.5, 0.1


class Checkpoint:
    """One file in `folder`, which only the same `work` finds again. With `writes` off, it is only read."""

    def __init__(self, folder: Location, work: object, writes: bool = True) -> None:
        self.file = folder / f"checkpoint-{hashlib.sha256(repr(work).encode()).hexdigest()[:16]}.pt"
        self.writes, self.saved_at, self.save_s = writes, time.monotonic(), 0.0

    def restore(self, trainer: Trainer | None) -> Any:
        """Continue from the last save, if there is one, and return what was kept with it."""
        if trainer is None or not self.file.exists():
            return None
        try:
            with self.file.filesystem.open_input_file(self.file.path) as file:
                saved = torch.load(file, map_location="cpu", weights_only=True)
        except RuntimeError:  # a write to a bucket that failed halfway
            return None
        trainer.load_state_dict(saved["trainer"])
        return saved["kept"]

    def save(self, trainer: Trainer | None, kept: Any = None) -> None:
        """Skipped where saving is slow and so little is at stake that it would take over a tenth of the time."""
        began = time.monotonic()
        is_too_soon = self.save_s > max(SLOW_SAVE_S, MAX_SAVING_SHARE * (began - self.saved_at))
        if trainer is None or not self.writes or is_too_soon:
            return
        with self.file.writing() as file:
            torch.save({"trainer": trainer.state_dict(), "kept": kept}, file)
        self.saved_at = time.monotonic()
        self.save_s = self.saved_at - began


def remove_checkpoints(folder: Location) -> None:
    """And the folder, unless an unfinished search has left something in it."""
    for file in folder.children():
        if file.name.startswith("checkpoint-"):
            file.remove()
    if not folder.children():
        folder.remove()
