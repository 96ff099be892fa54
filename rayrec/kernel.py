"""The decorator for loops that Numba compiles."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, cache=True, nogil=True)
    except RuntimeError:  # neither the package nor the home is writable, so each process compiles for itself
        return numba.njit(function, nogil=True)
