"""A run's results in plain words, for the terminal and the report."""

from collections.abc import Iterator, Mapping
from typing import Any

Summary = Mapping[str, Any]
BASELINES = {"popular": "always showing the best-sellers", "recent": "showing the session's own items again"}


def headline(summary: Summary) -> list[str]:
    """How often the list is right, and whether that beats what needs no model."""
    test = summary["test"]
    hits, noise = test["recall@20"], test["margin"]["recall@20"]
    lines = [
        f"In {test['queries']:,} held-out events, the item that came next was among the 20 recommended "
        f"{hits:.1%} of the time (±{noise * 100:.1f} points)."
    ]
    for name, baseline in summary["baselines"].items():
        lead, doubt = hits - baseline["recall@20"], noise + baseline["margin"]["recall@20"]
        verdict = (
            "cannot be told from"
            if abs(lead) <= doubt
            else f"is {abs(lead) * 100:.1f} points {'above' if lead > 0 else 'below'}"
        )
        lines.append(f"That {verdict} {BASELINES[name]}, which has {baseline['recall@20']:.1%}.")
    return lines


def details(summary: Summary) -> Iterator[str]:
    """The figures that only some logs have."""
    test = summary["test"]
    if (cold := test.get("cold_items", {})).get("queries"):
        yield f"{cold['queries']:,} targets were items with no event in training: recall@20 {cold['recall@20']:.2%}."
    if (own := test.get("baskets", {})).get("queries"):
        yield (
            f"The rest of a basket from a random part of it, in {own['queries']:,} baskets: recall@20 "
            f"{_with_margin(own, 'recall@20')}, against {summary['baselines']['popular']['baskets']['recall@20']:.2%} "
            "for popular."
        )
    if first := test.get("first_items"):
        rules = ", ".join(
            f"{name.replace('_', ' ')} {row['precision@20']:.2%}" for name, row in first["baselines"].items()
        )
        yield (
            f"A known user's next visit from no clicks, in {first['queries']:,} visits: precision@20 "
            f"{_with_margin(first, 'precision@20')}, against {rules}."
        )
    for name, row in test.get("by_event", {}).items():
        new = row.get("new_to_user", row["new_items"])
        yield (
            f"{name!r} events, {row['queries']:,} of them: recall@20 {_with_margin(row, 'recall@20')}, and "
            f"{new.get('recall@20', 0):.2%} on the {new['queries']:,} that were new to the user."
        )


def used_settings(summary: Summary, is_trained: bool) -> dict[str, dict[str, Any]]:
    """The winner's settings, without those that have no effect on it or on this log."""
    model, train, data = summary["params"], summary["train"], summary["data"]
    has_attributes = bool(data.get("attributes"))
    is_idle = {
        "attributes": not has_attributes,
        **dict.fromkeys(("id_dropout", "novelty"), not (has_attributes and model.get("attributes"))),
        "event_types": "by_event" not in summary["test"],
        "scale": not model.get("cosine", True),
        "negatives": train["loss"] != "sampled",
        "table_lr": train["table_optimizer"] != "adagrad",
        **dict.fromkeys(("decay", "decay_epochs"), train["schedule"] != "step"),
    }
    sections = {"model": model, "training": train if is_trained else {}}
    return {
        section: {key: value for key, value in values.items() if value is not None and not is_idle.get(key)}
        for section, values in sections.items()
    }


def _with_margin(row: Summary, metric: str) -> str:
    return f"{row[metric]:.2%} ±{row['margin'][metric]:.2%}"
