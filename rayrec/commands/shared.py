"""What several commands do with their arguments."""

from collections.abc import Sequence

from rayrec.config.compose import parse_arguments
from rayrec.config.settings import Settings
from rayrec.data.preparation.cache import Preparation
from rayrec.errors import InputError
from rayrec.workflows.inherited import settings_for, whole_log


def settings_of(words: Sequence[str], target: str | None = None) -> Settings:
    return settings_for(parse_arguments(words), target)


def other_log(words: Sequence[str], target: str, with_bots: bool = False) -> tuple[Settings, Preparation]:
    """The log at `data.path`, whole: with no split and no filter."""
    if not parse_arguments(words).get("data.path"):
        raise InputError("Name the log with data.path=FILE.")
    settings = settings_of(words, target)
    return settings, whole_log(settings, with_bots)


def items_and_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """An item's id may hold "=" too, so a word is a setting only if it starts with a setting's name."""
    settings = [word for word in words if "=" in word and word.split("=")[0].split(".")[0] in Settings.model_fields]
    return [word for word in words if word not in settings], settings
