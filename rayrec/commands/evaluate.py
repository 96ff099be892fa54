import json
from argparse import Namespace
from typing import Any

from rayrec.artifacts.bundle import Bundle, find_bundle
from rayrec.commands.shared import other_log
from rayrec.config.compose import parse_arguments
from rayrec.console import output
from rayrec.errors import InputError
from rayrec.evaluation.results import evaluate_stages
from rayrec.tune.tables import result_rows, results_table


def main(options: Namespace) -> None:
    bundle = Bundle.load(find_bundle(options.target))
    settings, preparation = other_log(options.words, options.target)
    config = settings.eval
    if "eval.exclude_seen" not in parse_arguments(options.words):
        config = config.model_copy(update={"exclude_seen": bundle.exclude_seen})
    queries = preparation.shards().queries(bundle.catalogue, config.reveal_target_time)
    if not len(queries):
        raise InputError("No session of this log has two events, so there is nothing to predict.")
    result: dict[str, Any] = evaluate_stages(bundle.pipeline, bundle.catalogue, queries, config) | {
        "model": bundle.recipe.name,
        "rerank": {"kept": bundle.reranker is not None},
        "in_training_period": float((queries.histories.now <= bundle.catalogue.last_time).mean()),
    }
    if options.json:
        print(json.dumps(result))
        return
    output.print(results_table(f"% of {len(queries):,} queries", result_rows(result)))
    output.print(f"Targets never seen in training, which count as misses: {result['test']['unknown_targets']:.1%}")
    if share := result["in_training_period"]:
        output.print(f"Queries from the time that the model was trained on, which flatter it: {share:.1%}")
