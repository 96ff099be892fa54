import json
from argparse import Namespace

from rayrec.config.compose import parse_arguments
from rayrec.console import output
from rayrec.tune.tables import result_rows, results_table
from rayrec.workflows.evaluate import evaluate_on_log


def main(options: Namespace) -> None:
    result = evaluate_on_log(options.target, parse_arguments(options.words))
    if options.json:
        print(json.dumps(result))
        return
    output.print(results_table(f"% of {result['test']['queries']:,} queries", result_rows(result)))
    output.print(f"Targets outside the catalogue, which count as misses: {result['test']['unknown_targets']:.1%}")
    if share := result["in_training_period"]:
        output.print(f"Queries from the time that the model was trained on, which flatter it: {share:.1%}")
