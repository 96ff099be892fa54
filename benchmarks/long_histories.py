"""MovieLens-100K by leave-one-out: a search beside RecTools' HSTU and eSASRec. `long_histories:hstu` is one side."""

import tempfile
from pathlib import Path

import rayrec
from benchmarks import peers
from benchmarks.common import report

WINDOW, BUDGET_S = 100, 600
PROTOCOL = {"data.split": "leave_one_out", "eval.exclude_seen": True, "data.ties": "rows", "search.metric": "ndcg@10"}


def run(bench, *sides):
    # Sorted once, so that both sides break the many ties in time alike.
    ratings = peers.movielens_100k().sort_values(["user", "time"], kind="stable")
    for side in sides or ["rayrec", "hstu", "esasrec"]:
        if side == "rayrec":
            budget = {"search.time_budget_s": 60 if bench.quick else BUDGET_S, "storage": bench.storage}
            summary = rayrec.search(ratings, "all", PROTOCOL | budget).summary
            test, alone = summary["test"], summary["test_network"]["ndcg@10"]
            report(
                side=side, trial=summary["trial"], test=test["ndcg@10"], margin=test["margin"]["ndcg@10"], alone=alone
            )
            continue
        with tempfile.TemporaryDirectory() as folder:
            ratings.to_csv(Path(folder, "ratings.csv"), index=False)
            # With 1,682 items the full softmax is quicker than 256 negatives for each position, and exact.
            report(side=f"RecTools {side}", **peers.ask("rectools", folder, "accuracy", WINDOW, "softmax", side))
