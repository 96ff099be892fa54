"""Loops that Numba compiles, and their scratch space."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

_SCRATCH = threading.local()


def kernel(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, cache=True, nogil=True)
    except RuntimeError:  # neither the package nor the home is writable, so each process compiles for itself
        return numba.njit(function, nogil=True)


def scratch(name: str, size: int, dtype: type) -> np.ndarray:
    """This thread's array of zeros by that name, which a kernel must leave as it found it.

    Clearing an array of a large catalogue's size would take longer than all the rest of a request.
    """
    arrays, key = vars(_SCRATCH), f"{name} {dtype}"
    if len(arrays.get(key, ())) < size:
        arrays[key] = np.zeros(size, dtype)
    return arrays[key][:size]
