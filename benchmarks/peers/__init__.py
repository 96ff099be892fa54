"""RecBole and RecTools, each installed from PyPI into an environment of its own and given rayrec's own split."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.common import prefixes_of

HOME = Path(os.environ.get("RAYREC_PEERS", Path.home() / ".cache" / "rayrec-peers"))
PYTHON = "python3.11"  # the last one with a build of the Ray that RecBole pins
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
    "caser": "Caser",
    "hgn": "HGN",
    "bert4rec": "BERT4Rec",
}
RECTOOLS_NAMES = ["sasrec", "bert4rec", "hstu", "esasrec"]


def python_of(peer):
    """The peer's interpreter, installed on first use, unless this one has the peer."""
    if importlib.util.find_spec(peer):
        return sys.executable
    home = HOME / peer
    if not (home / "installed").exists():
        subprocess.run([PYTHON, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "-q", "torch==2.13.0", *REQUIREMENTS[peer]], check=True)
        (home / "installed").touch()
    return home / "bin" / "python"


def movielens_100k():
    """The ratings that the recbole package ships, as a log."""
    find = "import importlib.util; print(importlib.util.find_spec('recbole').origin)"
    package = Path(subprocess.check_output([python_of("recbole"), "-c", find], text=True).strip()).parent
    ratings = pd.read_csv(package / "dataset_example" / "ml-100k" / "ml-100k.inter", sep="\t")
    return ratings.set_axis(["user", "item", "rating", "time"], axis=1).drop(columns="rating")


def ask(side, folder, *arguments):
    """One side's answer, from a process of its own on one thread, with the peak memory of it and its children."""
    python = python_of(side) if side in REQUIREMENTS else sys.executable
    command = [python, Path(__file__).with_name(f"{side}_side.py"), *map(str, arguments)]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "LAUNCHED": str(time.time())}
    with tempfile.TemporaryFile("w+") as output:
        process, peak = psutil.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output), 0
        while process.poll() is None:
            peak = max(peak, _memory(process))
            time.sleep(0.5)
        output.seek(0)
        printed = output.read()
    if process.returncode:
        raise RuntimeError(f"{side} failed:\n{printed[-2000:]}")
    return json.loads(printed.splitlines()[-1]) | {"peak_mb": peak >> 20}


def export_prefixes(folder, fold, window, examples=None):
    """The fold as RecBole's files of prefixes, optionally with only a sample of the training examples."""
    train, log = fold.train, folder / "log"
    log.mkdir(exist_ok=True)
    targets = np.random.default_rng(0).permutation(train.targets())[:examples]
    parts = {
        "train": (train.before(targets), train.events.items[targets]),
        "valid": (fold.held_out.histories, fold.held_out.targets),
    }
    for part, (histories, answers) in parts.items():
        prefixes = [" ".join(prefix[-window:]) for prefix in prefixes_of(histories)]
        columns = {"session_id:token": histories.starts, "item_id_list:token_seq": prefixes, "item_id:token": answers}
        pd.DataFrame(columns).to_csv(log / f"log.{part}.inter", sep="\t", index=False)
    # With these, a sample gives RecBole's tables the sizes that the whole log would.
    pd.DataFrame({"item_id:token": range(fold.catalogue.shape.items)}).to_csv(log / "log.item", index=False)
    pd.DataFrame({"session_id:token": train.offsets[:-1]}).to_csv(log / "log.user", index=False)


def export_events(folder, fold):
    """The fold's training clicks as a CSV, and as RecBole's atomic file."""
    train, log = fold.train, folder / "log"
    log.mkdir(exist_ok=True)
    sessions = np.repeat(np.arange(len(train)), train.lengths)
    events = pd.DataFrame({"session_id": sessions, "item_id": train.events.items})
    events.to_csv(folder / "events.csv", index=False)
    events.add_suffix(":token").to_csv(log / "log.inter", sep="\t", index_label="timestamp:float")


def _memory(process):
    """Pages that several processes share are counted once."""
    try:
        return sum(member.memory_full_info().pss for member in [process, *process.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0
