import shlex
from argparse import Namespace
from typing import Any

from rayrec.cluster.session import ray_session
from rayrec.commands.shared import settings_of
from rayrec.console import output
from rayrec.data.shards import Finding
from rayrec.tune.tables import leaderboard_table, result_rows, results_table
from rayrec.tune.verdict import details
from rayrec.workflows.deploy import before_deploying, deploy
from rayrec.workflows.search import Search


def main(options: Namespace, searched: bool = True) -> None:
    settings = settings_of(options.words)
    job = Search(options.models, settings, searched)
    with before_deploying(settings), ray_session():
        run = job.finish()
        show(run.summary())
        output.print(f"Run: {run.folder}\nReport: {run.folder / 'report.html'}")
        if not settings.deploy:
            output.print(f"Next: rayrec serve {shlex.quote(str(run.folder))}")
            return
        deploy(settings, run.folder)


def show(summary: dict[str, Any]) -> None:
    test, label = summary["test"], ", synthetic data" if summary["data"]["synthetic"] else ""
    output.print(leaderboard_table(summary))
    if (gain := summary.get("gain_over_defaults")) and gain["default_trial"] == summary["trial"]:
        output.print(f"The winner is {summary['trial']}, which has the default settings.\n")
    elif gain:
        interval = f" ±{gain['margin'] * 100:.2f}" if gain["margin"] else ""
        output.print(
            f"{summary['trial']} gains {gain['gain'] * 100:+.2f}{interval} points of validation {summary['metric']} "
            f"over the defaults of {gain['default_trial']}.\n"
        )
    output.print(results_table(f"Test, % of {test['queries']:,} queries{label}", result_rows(summary)))
    output.print(f"Targets outside the catalogue, which count as misses: {test['unknown_targets']:.1%}")
    if sampled := test.get("sampled"):
        figures = f"recall@10 {sampled['recall@10']:.2%}, ndcg@10 {sampled['ndcg@10']:.2%}"
        output.print(f"Sampled, among {sampled['negatives']} negatives: {figures}")
    for line in details(summary):
        output.print(line)
    if not (rerank := summary["rerank"])["kept"] and rerank["margin"] is not None:
        helps = rerank["reranked"] - rerank["alone"] > rerank["margin"]
        reason = "it would pass search.max_answer_ms" if helps else "on validation, it showed no gain beyond chance"
        output.print(f"The reranker is left out: {reason}.")
    for note in summary["notes"]:
        output.print(note)
    for finding in summary["data"]["findings"]:
        output.print(f"- {Finding(**finding)}")
