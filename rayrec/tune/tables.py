"""Results as tables for a terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table

SHOWN = ("recall@20", "mrr@20", "ndcg@10")


def result_rows(summary: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The test results by label: the winner with and without its second stage, then the baselines."""
    model = summary["model"]
    rows = {f"{model} + reranker": summary["test"]} if summary["rerank"]["kept"] else {}
    return (
        rows
        | {model: summary["test_network"]}
        | {f"{name} (baseline)": row for name, row in summary["baselines"].items()}
    )


def results_table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """Percentages with their 95% intervals. The last column tells discovery from repeats."""
    detailed = all("new_items" in row for row in rows.values())
    headers = [*SHOWN, "new recall@20"] if detailed else SHOWN
    table = Table(
        "", *headers, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for label, row in rows.items():
        cells = [f"{row[metric] * 100:.2f} ±{row['margin'][metric] * 100:.2f}" for metric in SHOWN]
        table.add_row(label, *cells, *([f"{row['new_items'].get('recall@20', 0) * 100:.2f}"] if detailed else []))
    return table


def leaderboard_table(summary: Mapping[str, Any]) -> Table:
    rows = {f"{entry['trial']} ({entry['score'] * 100:.2f})": entry["valid"] for entry in summary["leaderboard"]}
    return results_table("Validation, %: each model alone, and in brackets its score in the search", rows)
