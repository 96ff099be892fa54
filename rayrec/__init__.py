"""From a click log to the best next-item recommender, served over HTTP."""

import os
from typing import TYPE_CHECKING, Any

from rayrec.errors import InputError

if TYPE_CHECKING:
    from rayrec.api import evaluate, fit, load, refresh, search
    from rayrec.models import register

__all__ = ["InputError", "evaluate", "fit", "load", "refresh", "register", "search"]

# Torch's threads spin while they wait for each other, by default so long that one other busy process makes training
# thirty times slower. OpenMP reads this when torch is imported, which in Ray's workers too is after this line.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def __getattr__(name: str) -> Any:
    """Import torch only when the API is used, not for every command."""
    if name not in __all__:
        raise AttributeError(f"module 'rayrec' has no attribute {name!r}")
    from rayrec import api, models

    return getattr(models if name == "register" else api, name)
