"""The decorator for loops that Numba compiles."""

import numba

kernel = numba.njit(cache=True, nogil=True)
