"""What several commands do with their arguments."""

from collections.abc import Sequence

from rayrec.config.compose import parse_arguments
from rayrec.config.settings import Settings
from rayrec.data.preparation.cache import Preparation
from rayrec.errors import InputError
from rayrec.workflows.inherited import settings_for, whole_log


def settings_of(words: Sequence[str], target: str | None = None) -> Settings:
    return settings_for(parse_arguments(words), target)


def refuse_changes_to_the_model(words: Sequence[str]) -> None:
    """For a command that uses a bundle as it is, and would otherwise pass them over in silence."""
    for key in parse_arguments(words):
        if key.partition(".")[0] in ("model", "train", "eval", "rerank", "retrieval"):
            raise InputError(f"{key} cannot change a finished model. Give it to tune or train.")


def log_to_score(words: Sequence[str], target: str) -> Preparation:
    """The log at `data.path`, with every one of its sessions."""
    refuse_changes_to_the_model(words)
    if not parse_arguments(words).get("data.path"):
        raise InputError("Name the log with data.path=FILE.")
    return whole_log(settings_of(words, target), with_bots=True)


def items_and_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """An item's id may hold "=" too, so a word is a setting only if it starts with a setting's name."""
    settings = [word for word in words if "=" in word and word.split("=")[0].split(".")[0] in Settings.model_fields]
    return [word for word in words if word not in settings], settings
