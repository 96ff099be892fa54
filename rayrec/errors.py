"""The errors that users are meant to read, and help with wording them."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user can put right. Commands print it alone and exit with 2."""


class Failure(RuntimeError):
    """A job that went wrong for a known reason. Commands print it alone and exit with 1."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """An error for a name that is not among `choices`, pointing to the nearest one."""
    choices = list(choices)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choices: {', '.join(choices) or 'none'}.")


def cause_of(error: BaseException) -> BaseException:
    """What was raised in the task or actor, out of the layers that Ray wraps it in."""
    while isinstance(inner := getattr(error, "cause", None), BaseException):
        error = inner
    return error


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def refusal(reason: str) -> InputError:
    """Of a refresh."""
    return InputError(f"The current model stays, because {reason}. Use --force to replace it anyway.")
