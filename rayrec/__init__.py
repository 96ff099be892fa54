"""From a click log to the best next-item recommender, served over HTTP."""

from typing import TYPE_CHECKING, Any

from rayrec.errors import InputError

if TYPE_CHECKING:
    from rayrec.api import fit, load, search

__all__ = ["InputError", "fit", "load", "search"]


def __getattr__(name: str) -> Any:
    """Import torch only when the API is used, not for every command."""
    if name not in __all__:
        raise AttributeError(f"module 'rayrec' has no attribute {name!r}")
    from rayrec import api

    return getattr(api, name)
