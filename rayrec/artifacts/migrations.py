"""Upgrades of stored documents, applied on reading, so that the rest of the code knows one format."""

from rayrec.config.data import FORMAT_1_READING
from rayrec.formats import Document, Migrations

FORMAT_1_FEATURES = """
    votes next_last after_last before_last recency_weighted_last after_second before_second
    next_earlier after_earlier before_earlier recency_weighted_earlier model_score model_rank links
    clicks recency is_last is_second is_first came_after_last came_before_last
    cosine_last cosine_mean cosine_max neighbours_cosine_last neighbours_cosine cosine_voted
    popularity slow_trend trend fast_trend repeat_rate stay_rate age
    length distinct_share stay_share last_popularity last_repeat_rate last_stay_rate score_spread most_votes
"""


def _params_from_format_1(params: Document) -> Document:
    """Flida's `local_residual` also did what `local_values` does."""
    residual = params.get("model.local_residual")
    return params if residual is None else params | {"model.local_values": residual}


def _bundle_from_format_1(manifest: Document) -> Document:
    """Every reranker read the same features."""
    features = FORMAT_1_FEATURES.split() if "reranker.safetensors" in manifest["files"] else None
    return manifest | {"features": features, "params": _params_from_format_1(manifest["params"])}


def _run_from_format_1(config: Document) -> Document:
    """Its `identity` had keys such as "sr_ian: model.dim", each with a fixed value or a searched range."""
    identity = config["identity"]
    spaces: Document = {name: {"fixed": {}, "ranges": {}} for name in identity["models"]}
    for key, value in identity.items():
        name, is_setting, setting = key.partition(": ")
        if is_setting:
            spaces[name]["ranges" if isinstance(value, list | dict) else "fixed"][setting] = value
    for space in spaces.values():
        space["fixed"] = _params_from_format_1(space["fixed"])
    fingerprints = {key: identity[f"data.{key}"] for key in ("fingerprint", "split_fingerprint")}
    settings = config["settings"] | {"data": FORMAT_1_READING | config["settings"]["data"]}
    return {"settings": settings, "spaces": spaces} | fingerprints


BUNDLE: Migrations = {1: _bundle_from_format_1}
RUN: Migrations = {1: _run_from_format_1}
