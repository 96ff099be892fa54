"""python -m benchmarks DATA [PART ...] [--quick]

Prints one line of JSON for each measurement. docs/benchmarks.md says what DATA holds and what each part measures.
"""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.common import Bench

SPEED = ["training", "convergence", "journey", "preparation", "inference", "serving"]
# A part is a file here with a `run` function. Importing them all to find out would make --help wait for Ray and torch.
PARTS = sorted(file.stem for file in Path(__file__).parent.glob("[!_]*.py") if "\ndef run(" in file.read_text())

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("parts", nargs="*", default=SPEED, help=f"{', '.join(PARTS)}, or PART:CASE. By default %(default)s")
parser.add_argument("--quick", action="store_true", help="one small case of each part")
parser.add_argument("--storage", type=Path, default=Path(tempfile.gettempdir(), "rayrec-benchmarks"))
options = parser.parse_args()
if unknown := [part for part in options.parts if part.partition(":")[0] not in PARTS]:
    parser.error(f"unknown part {unknown[0]!r}. Choose from {', '.join(PARTS)}")

for part in options.parts:
    name, *cases = part.split(":")
    print(f"# {part}", flush=True)
    bench = Bench(options.data.absolute(), options.storage.absolute(), options.quick)
    importlib.import_module(f"benchmarks.{name}").run(bench, *cases)
