"""Test accuracy through the product. Each case's settings were chosen on validation, and the test is read once."""

from benchmarks.common import percentages, report

PAPER_PROTOCOL = {"eval.sampled_negatives": 99, "eval.reveal_target_time": True}
ALONE = {"rerank.enabled": False}
AS_EXPORTED = {"data.ties": "rows", "data.duplicates": "keep", "data.split_by": "sessions"}
PROCEDURE = {"train.epochs": 6}  # for every log, with the reranker
CASES = {
    "diginetica": ("diginetica", "sr_ian", PROCEDURE),
    "yoochoose1_64": ("yoochoose1_64", "sr_ian", PROCEDURE),
    "tmall": ("tmall", "sr_ian", PROCEDURE),
    **{f"{log}_search": (log, "all", {"search.time_budget_s": 1200}) for log in ("yoochoose1_64", "tmall")},
    "amazon_beauty": ("amazon_beauty", "sr_ian", PROCEDURE),
    "amazon_beauty_shuffled": ("amazon_beauty", "sr_ian", PROCEDURE | {"data.ties": "shuffle"}),
    "online_retail_baskets": ("online_retail", "sr_ian", PROCEDURE),
    "clgnn": ("diginetica", "clgnn", ALONE | {"train.epochs": 8}),
    "gesp": ("yoochoose1_64", "gesp", ALONE),
    "flida": ("amazon_beauty", "flida", ALONE | PAPER_PROTOCOL | {"model.dim": 128}),
    **{name: ("diginetica", name, ALONE | {"train.epochs": 3}) for name in ("narm", "stamp", "sr_gnn")},
    **{
        case: ("eshop_clothing_2008", "pg_dsasr", ALONE | AS_EXPORTED | {"model.price": price, "train.epochs": 3})
        for case, price in (("eshop_clothing_2008", True), ("eshop_clothing_2008-P", False))
    },
}
SHOWN = ("recall@20", "mrr@20", "recall@10", "ndcg@10")


def run(bench, *cases):
    for case in cases or (["gesp"] if bench.quick else CASES):
        log, model, settings = CASES[case]
        summary = bench.fit(log, model, settings | {"name": case}).summary
        rows = {
            "valid": summary["valid"],
            "test": summary["test"],
            "network": summary["test_network"],
            **summary["baselines"],
        }
        for label, row in rows.items():
            extras = {
                part: {m: round(100 * row[part][m], 2) for m in (*SHOWN, "precision@20") if m in row[part]}
                for part in ("new_items", "sampled", "baskets")
                if part in row
            }
            report(
                case=case,
                trial=summary["trial"],
                row=label,
                queries=row["queries"],
                **percentages(row, SHOWN),
                **extras,
            )
