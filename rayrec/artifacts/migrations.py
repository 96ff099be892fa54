"""Upgrades of stored documents, applied on reading, so that the rest of the code knows one format."""

from rayrec.formats import Document, Migrations


def _run_from_format_1(config: Document) -> Document:
    """Its `identity` had keys such as "sr_ian: model.dim", each with a fixed value or a searched range."""
    identity = config["identity"]
    spaces: Document = {name: {"fixed": {}, "ranges": {}} for name in identity["models"]}
    for key, value in identity.items():
        name, is_setting, setting = key.partition(": ")
        if is_setting:
            spaces[name]["ranges" if isinstance(value, list | dict) else "fixed"][setting] = value
    fingerprints = {key: identity[f"data.{key}"] for key in ("fingerprint", "split_fingerprint")}
    return {"settings": config["settings"], "spaces": spaces} | fingerprints


BUNDLE: Migrations = {}
RUN: Migrations = {1: _run_from_format_1}
