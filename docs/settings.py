"""Prints settings.md from the settings classes."""

import json
from typing import Literal, get_args, get_origin

from rayrec.config.base import Config
from rayrec.config.settings import Settings
from rayrec.config.training import TrainConfig
from rayrec.models import MODELS
from rayrec.models.base import AttentionConfig, NetworkConfig


def table(title, config, prefix, without=Config):
    fields = {
        key: field
        for key, field in config.model_fields.items()
        if field.description and key not in without.model_fields
    }
    if fields:
        print(f"\n{title}\n\n| Setting | Default | Meaning |\n| --- | --- | --- |")
    for key, field in fields.items():
        plain = isinstance(field.default, str | int | float)
        default = f"`{json.dumps(field.default).strip(chr(34))}`" if plain else ""
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        default += "".join(f", or `{choice}`" for choice in choices if choice != field.default)
        print(f"| `{prefix}{key}` | {default} | {field.description} |")


print("# Settings\n\nGive them as `key=value`, or as a dict in Python. `null` unsets one, and a list is `[a,b]`.")
print("Commands exit with 0 on success, 2 on bad input, 130 when interrupted, and 1 otherwise.")
table("## General", Settings, "")
for section, field in Settings.model_fields.items():
    if isinstance(field.default, Config):
        table(f"## `{section}`", field.annotation, f"{section}.")
table("## `train`", TrainConfig, "train.")
print("\n## Models\n\nA model's file in [`search_spaces/`](../search_spaces) may change any default above or below.")
table("### Every network", NetworkConfig, "model.")
attentive = [name for name, model in MODELS.items() if issubclass(model.Config, AttentionConfig)]
table(f"### {', '.join(attentive)}", AttentionConfig, "model.", without=NetworkConfig)
for name, model in MODELS.items():
    shared = next(base for base in (AttentionConfig, NetworkConfig, Config) if issubclass(model.Config, base))
    table(f"### {name}", model.Config, "model.", without=shared)
