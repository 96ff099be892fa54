"""MovieLens-100K by leave-one-out: a search, and HSTU and eSASRec beside RecTools'. `long_histories:hstu` is one."""

import tempfile
import time
from pathlib import Path

import rayrec
from benchmarks import peers
from benchmarks.common import report

WINDOW, BUDGET_S = 100, 240
PROTOCOL = {"data.split": "leave_one_out", "eval.exclude_seen": True, "data.ties": "rows", "search.metric": "ndcg@10"}


def run(bench, *sides):
    """A side is `all`, a model's name, or `rectools-` and one."""
    # Sorted once, so that both sides break the many ties in time alike.
    ratings = peers.movielens_100k().sort_values(["user", "time"], kind="stable")
    values = PROTOCOL | {"storage": bench.storage}
    for side in sides or ["all", "hstu", "esasrec", "rectools-hstu", "rectools-esasrec"]:
        if side.startswith("rectools-"):
            report(side=side, **_rectools(ratings, side.removeprefix("rectools-")))
            continue
        began = time.monotonic()
        if side == "all":
            found = rayrec.search(ratings, side, values | {"search.time_budget_s": 60 if bench.quick else BUDGET_S})
        else:
            found = rayrec.fit(ratings, side, values | {"rerank.enabled": False})
        summary, seconds = found.summary, time.monotonic() - began
        scores = {part: summary[part]["ndcg@10"] for part in ("valid", "test")}
        report(
            side=side, trial=summary["trial"], **scores, margin=summary["test"]["margin"]["ndcg@10"], seconds=seconds
        )


def _rectools(ratings, name):
    with tempfile.TemporaryDirectory() as folder:
        ratings.to_csv(Path(folder, "ratings.csv"), index=False)
        # With 1,682 items the full softmax is quicker than 256 negatives for each position, and exact.
        return peers.ask("rectools", folder, "accuracy", WINDOW, "softmax", name)
