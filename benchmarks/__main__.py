"""python -m benchmarks DATA [PART ...] [--quick]

Prints one line of JSON for each measurement. docs/benchmarks.md says what DATA holds and what each part measures.
"""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.common import Bench

SPEED = ["training", "convergence", "journey", "preparation", "inference", "serving"]
STUDIES = ["accuracy", "search", "scale", "ablations", "cuda", "busy", "workers", "streaming", "refresh"]

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("parts", nargs="*", help=f"{', '.join(SPEED)} (the default), {', '.join(STUDIES)}; or PART:CASE")
parser.add_argument("--quick", action="store_true", help="one small case of each part")
parser.add_argument("--storage", type=Path, default=Path(tempfile.gettempdir(), "rayrec-benchmarks"))
options = parser.parse_args()

for part in options.parts or SPEED:
    name, *cases = part.split(":")
    print(f"# {part}", flush=True)
    bench = Bench(options.data.absolute(), options.storage.absolute(), options.quick)
    importlib.import_module(f"benchmarks.{name}").run(bench, *cases)
