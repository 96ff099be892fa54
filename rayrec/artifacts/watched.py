"""A stored file's content, read again only when the file has changed."""

import time
from collections.abc import Callable

from rayrec.storage import Location

RECENT_NS = 3 * 10**9


class Watched[Content]:
    def __init__(self, file: Location, read: Callable[[], Content]) -> None:
        self._file, self._read = file, read
        self._last: tuple[tuple[int | None, int | None] | None, Content] | None = None

    def __call__(self) -> Content:
        info, last = self._file.info(), self._last
        stamp = (info.mtime_ns, info.size)
        if last is None or last[0] != stamp:
            # An object store dates files to the second, so one that has only just changed may change again unseen.
            is_recent = time.time_ns() - (info.mtime_ns or 0) < RECENT_NS
            self._last = last = (None if is_recent else stamp, self._read())
        return last[1]
