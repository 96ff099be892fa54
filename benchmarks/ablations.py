"""Each paper's ablations and parameter curves on validation: `ablations:sr_ian`, `ablations:gesp` and so on.

A variant is one trial of the product, with one setting changed from the model's default.
"""

from benchmarks.common import report
from rayrec.artifacts.run import Run
from rayrec.cluster.session import ray_session
from rayrec.config.compose import settings_from
from rayrec.data.preparation.cache import Preparation
from rayrec.storage import Location
from rayrec.tune.budget import Timetable
from rayrec.tune.planner import Planner
from rayrec.tune.search import run_plan
from rayrec.tune.space import spaces_for

OFF = [False]
PAPERS = {
    "sr_ian": ("yoochoose_100k", {"model.interest_k": [2, 30], "model.omega": [0.0, 0.3, 1.0], "model.positions": OFF}),
    "gc_san": ("yoochoose_100k", {"model.interest_attention": [True]}),
    "gesp": (
        "yoochoose_100k",
        {
            "model.embedding": ["random", "transe", "distmult", "complex"],
            "model.short_memory": OFF,
            "model.long_memory": OFF,
            "model.hops": [1, 3],
            "data.train_share": [0.25, 0.5],
        },
    ),
    "pg_dsasr": (
        "eshop_clothing_2008",
        {"model.price": OFF, "model.dual": OFF, "model.cell": ["rnn"], "model.dropout": [0], "model.layer_norm": OFF}
        | {"model.query_residual": OFF, "model.layers": [2]},
    ),
    "flida": (
        "yoochoose_100k",
        {
            "model.convolution": OFF,
            "model.cross_attention": OFF,
            "model.dates": OFF,
            "model.filters": [2, 8],
            "model.heads": [1, 4],
        }
        | {"model.shortlist": [10**6]},
    ),
    "clgnn": ("yoochoose_100k", {"model.contrastive": ["none", "learned"], "model.temperature": [0.05, 0.5]}),
}


def run(bench, *models):
    with ray_session():
        for model in models or (["gc_san"] if bench.quick else PAPERS):
            log, variants = PAPERS[model]
            for change in [{}, *({key: value} for key, values in variants.items() for value in values)]:
                valid = _trial(bench, model, log, change).valid
                figures = {
                    metric: f"{100 * valid[metric]:.2f}±{100 * valid['margin'][metric]:.2f}"
                    for metric in ("recall@20", "mrr@20")
                }
                report(model=model, log=log, change=change, **figures)


def _trial(bench, model, log, change):
    values = bench.values(log) | change
    if share := change.get("data.train_share"):  # keep the validation sessions about the same
        values["data.valid_share"] = 0.1 / share
    settings, storage = settings_from(values), Location.of(bench.storage)
    run = Run(storage / "ablations" / f"{model} {' '.join(f'{key}={value}' for key, value in change.items())}")
    shards = Preparation.check(settings.data, storage).shards()
    timetable = Timetable(settings, shards.summary.queries, lambda: 0)
    spaces = spaces_for([model], settings, searched=False)
    run_plan(run, Planner(spaces, settings, timetable, 1, [model], records=run.records()), shards)
    return run.records()[0]
