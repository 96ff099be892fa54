"""From a file of clicks to answers, with SASRec, in a fresh process for each of rayrec, RecBole and RecTools.

Each side starts, prepares the file, trains a few steps, and answers new sessions alone and in batches.
"""

import json
import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.common import prefixes_of, report

WINDOWS = {"diginetica": 20, "online_retail": 50}
SIDES = {"rayrec": "sasrec", "recbole": "SASRec", "rectools": "sampled_softmax"}
SESSIONS = 2048


def run(bench, *logs):
    for log in logs or (["online_retail"] if bench.quick else WINDOWS):
        fold = bench.fold(log, queries=SESSIONS)
        with tempfile.TemporaryDirectory() as folder:
            peers.export_events(Path(folder), fold)
            Path(folder, "sessions.json").write_text(json.dumps(prefixes_of(fold.held_out.histories)))
            for side, model in SIDES.items():
                report(log=log, side=side, **peers.ask(side, folder, "journey", WINDOWS[log], model))
