"""Keeping a second command out of a folder, on a disk or in a bucket."""

import _thread
import fcntl
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from rayrec.errors import Failure, InputError
from rayrec.storage import Location

RENEW_EVERY_S, EXPIRES_AFTER_S = 2, 20


def exclusive(folder: Location) -> AbstractContextManager[None]:
    return _lease(folder) if folder.scheme else _file_lock(folder)


def _taken(folder: Location) -> InputError:
    return InputError(f"Another command is working on {folder}.")


@contextmanager
def _file_lock(folder: Location) -> Iterator[None]:
    Path(folder.path).mkdir(parents=True, exist_ok=True)
    with Path(folder.path, ".lock").open("w") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise _taken(folder) from None
        yield


@contextmanager
def _lease(folder: Location) -> Iterator[None]:
    """Buckets have no locks, but list what was just written: of two that each write a claim, one sees the other's."""
    claim = folder / ".claims" / uuid.uuid4().hex
    while others := _claim(claim):
        for other in others:
            _outwait(other, folder)
        time.sleep(random.uniform(0, 0.5))  # in case both withdrew
    done, lost = threading.Event(), threading.Event()
    renewing = threading.Thread(target=_renew, args=(claim, done, lost), daemon=True)
    renewing.start()
    try:
        yield
    except KeyboardInterrupt:
        if lost.is_set():
            raise Failure(f"Another command took {folder} over, as this one lost touch with the bucket.") from None
        raise
    finally:
        done.set()
        renewing.join()
        claim.remove()


def _claim(claim: Location) -> list[Location]:
    """Write the claim, and withdraw it if there are others, which are returned."""
    claim.write(b"")
    if others := [other for other in claim.parent.children() if other.name != claim.name]:
        claim.remove()
    return others


def _outwait(claim: Location, folder: Location) -> None:
    """Return once the claim is gone or has expired, as a killed command's does. No two clocks are compared."""
    with suppress(FileNotFoundError):
        before, deadline = claim.read(), time.monotonic() + EXPIRES_AFTER_S
        while time.monotonic() < deadline:
            time.sleep(0.5)
            if claim.read() != before:
                raise _taken(folder)
        claim.remove()


def _renew(claim: Location, done: threading.Event, lost: threading.Event) -> None:
    while not done.wait(RENEW_EVERY_S):
        with suppress(OSError):  # the next attempt may get through
            if not claim.exists():
                lost.set()
                return _thread.interrupt_main()
            claim.write(uuid.uuid4().bytes)
