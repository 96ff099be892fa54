"""Importing the modules that register the user's models, here and in the processes that Ray starts.

Only the user names such a module: in `plugins=`, or in the environment. No stored run or bundle does.
"""

import importlib
import os
from collections.abc import Callable, Iterable
from typing import Any

from rayrec.errors import InputError, one_line

VARIABLE = "RAYREC_PLUGINS"
REGISTRATIONS: dict[str, Callable[[], None]] = {}  # by model, what registers it in another process
FAILURES: dict[str, str] = {}  # by model, why that failed in this one


def import_plugins(modules: Iterable[str]) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(f"Cannot import the plug-in {module!r}. {one_line(error)}.") from None


def import_plugins_of_environment() -> None:
    import_plugins(os.environ.get(VARIABLE, "").replace(",", " ").split())


def missing_plugin(need: str, module: str) -> InputError:
    if module == "__main__":
        return InputError(f"{need}, which a script registered. Register it here too, or move it to a plug-in module.")
    return InputError(
        f"{need}, of the plug-in {module!r}. If you trust that module, name it in plugins=[…] or in {VARIABLE}, "
        "or import it in Python."
    )


class RegisteredModels:
    """A process that unpickles this has the models that were registered in the one that pickled it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _register_again, (dict(REGISTRATIONS),)


def _register_again(registrations: dict[str, Callable[[], None]]) -> RegisteredModels:
    for name, register in registrations.items():
        try:
            register()
        except InputError as error:  # raised when the model is asked for, since Ray would bury it here
            FAILURES[name] = str(error)
    return RegisteredModels()
