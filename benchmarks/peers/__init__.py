"""RecBole and RecTools, each installed from PyPI into an environment of its own and given rayrec's own split."""

import json
import os
import subprocess
import venv
from pathlib import Path

import numpy as np
import pandas as pd

HOME = Path(os.environ.get("RAYREC_PEERS", Path.home() / ".cache" / "rayrec-peers"))
REQUIREMENTS = {
    "recbole": ["recbole==1.2.1", "numpy<2", "pandas<2.3", "scipy<1.13", "setuptools<80"],
    "rectools": ["rectools[torch]==0.19.*"],
}
RECBOLE_NAMES = {
    "gc_san": "GCSAN",
    "sr_gnn": "SRGNN",
    "sasrec": "SASRec",
    "gru4rec": "GRU4Rec",
    "narm": "NARM",
    "stamp": "STAMP",
    "lightsans": "LightSANs",
    "fpmc": "FPMC",
}


def install():
    for peer, requirements in REQUIREMENTS.items():
        if not (HOME / peer / "installed").exists():
            venv.create(HOME / peer, with_pip=True)
            subprocess.run([HOME / peer / "bin" / "pip", "install", "-q", "torch==2.13.0", *requirements], check=True)
            (HOME / peer / "installed").touch()


def ask(peer, *arguments):
    command = [HOME / peer / "bin" / "python", Path(__file__).with_name(f"{peer}_side.py"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    if done.returncode:
        raise RuntimeError(f"{peer} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def export(folder, fold, window, examples=None):
    """The fold as RecBole's files of prefixes, optionally only a sample of them, and as RecTools' table of events."""
    train, log = fold.train, folder / "log"
    log.mkdir(parents=True)
    targets = np.random.default_rng(0).permutation(train.targets())[:examples]
    parts = {
        "train": (train.before(targets), train.events.items[targets]),
        "valid": (fold.held_out.histories, fold.held_out.targets),
    }
    for part, (histories, answers) in parts.items():
        ranges = zip(np.maximum(histories.starts, histories.stops - window), histories.stops, strict=True)
        prefixes = [" ".join(map(str, histories.events.items[start:stop])) for start, stop in ranges]
        columns = {"session_id:token": histories.starts, "item_id_list:token_seq": prefixes, "item_id:token": answers}
        pd.DataFrame(columns).to_csv(log / f"log.{part}.inter", sep="\t", index=False)
    pd.DataFrame({"item_id:token": range(fold.catalogue.shape.items)}).to_csv(log / "log.item", index=False)
    sessions = np.repeat(np.arange(len(train)), train.lengths)
    pd.DataFrame({"user_id": sessions, "item_id": train.events.items}).to_csv(folder / "events.csv", index=False)
