"""Using no more threads than there are free cores."""

import time
from typing import Self

import psutil
import torch

LOOK_EVERY_S = 0.5
USABLE_SHARE = 0.7  # of a core, for it to count as free


class FreeCores:
    """Threads wait for each other at every operator, so one that shares its core with another process holds up all.

    Inside the block, `adjust_threads` lowers torch's threads to the cores that others leave, and raises them again.
    """

    def __enter__(self) -> Self:
        self.most, self.last = torch.get_num_threads(), self._clocks()
        return self

    def __exit__(self, *exception: object) -> None:
        torch.set_num_threads(self.most)

    def adjust_threads(self) -> None:
        if self.most == 1 or time.monotonic() - self.last[0] < LOOK_EVERY_S:
            return
        (began, had), self.last = self.last, self._clocks()
        free = (self.last[1] - had) / (self.last[0] - began)
        torch.set_num_threads(min(max(int(free + 1 - USABLE_SHARE), 1), self.most))

    @staticmethod
    def _clocks() -> tuple[float, float]:
        """The time, and the CPU seconds that were this process's or nobody's."""
        return time.monotonic(), time.process_time() + psutil.cpu_times().idle
