"""The command line. Only argparse is imported until a command runs, so `--help` answers at once."""

import argparse
import gc
import importlib
import signal
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NoReturn

from rayrec.errors import Failure, InputError, unknown

MODELS = "a model, a comma-separated list, or a group: papers, baselines or all"
TARGET = "a run's folder or a bundle"
COMMANDS = {  # each is also `python -m rayrec.NAME`
    "tune": ("Search for the best model, refit it, test it once and write the run.", {"models": MODELS}),
    "train": ("The same as tune, for one configuration.", {"models": MODELS}),
    "prepare": ("Read a log into session shards, and show what was kept.", {}),
    "serve": ("Put a run or bundle behind HTTP.", {"target": TARGET}),
    "recommend": ("Answer for the items given, or score the log at data.path to Parquet.", {"target": TARGET}),
    "evaluate": ("Metrics of a run or bundle on the log at data.path.", {"target": TARGET}),
    "refresh": (
        "Teach a run's current model a newer log, a file of just the new days, or the logged events.",
        {"target": "a run's folder"},
    ),
    "rollback": ("Serve the release before the current one again.", {}),
    "unavailable": ("Show or change the list of items that are never served.", {}),
}
ALL_COMMANDS: dict[str, tuple[str, dict[str, str]]] = COMMANDS | {
    "status": ("Show the runs, what is served, how it does, and which arm of an experiment is better.", {}),
    "items": ("Add or change items on a server, with no training; or show the changes so far.", {}),
    "forget": ("Remove a user from the storage's bundles, shards and logs, and keep them out from now on.", {}),
    "promote": ("End an experiment by giving every user its new release.", {}),
    "stop": ("End an application.", {}),
    "clean": ("List what the storage can do without; --yes deletes it.", {}),
}
SETTINGS = """settings, as key=value (all of them: docs/settings.md):
  data.path=clicks.csv     a file, folder, glob or URI; the demo shop by default
  data=NAME                a public log's layout and protocol
  data.columns.item=NAME   also session, user, time, price, order and event
  search.trials=24         or search.time_budget_s=3600
  model.KEY=VALUE          pin a value; also train.KEY=VALUE, preset=paper
  storage=DIR name=NAME    the run lives in DIR/NAME; the same command resumes it
  deploy=true              serve the result at serve.host and serve.port"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def parser_for(command: str) -> Parser:
    summary, positionals = ALL_COMMANDS[command]
    parser = Parser(
        f"rayrec {command}", description=summary, epilog=SETTINGS, formatter_class=argparse.RawTextHelpFormatter
    )
    for name, meaning in positionals.items():
        parser.add_argument(name, help=meaning)
    ids = {"recommend": "ITEM or ", "unavailable": "ITEM or ", "forget": "USER or "}.get(command, "")
    parser.add_argument("words", nargs="*", metavar=f"{ids}key=value")
    if command in ("prepare", "evaluate", "recommend", "status"):
        parser.add_argument("--json", action="store_true", help="print JSON")
    if command == "recommend":
        parser.add_argument("-k", type=int, default=10, help="items per answer (default 10)")
        parser.add_argument(
            "--exclude-seen", action=argparse.BooleanOptionalAction, help="leave out the session's items"
        )
        parser.add_argument("--where", help="""JSON, such as '{"category": ["mugs"], "price": {"max": 20}}'""")
        parser.add_argument("--max-per", help="""JSON, such as '{"brand": 2}'""")
        parser.add_argument("--fields", help="attributes to show, such as title,price")
        parser.add_argument("--explain", action="store_true", help="say which items put each one in the list")
        parser.add_argument("--similar", action="store_true", help="items like the given ones, instead of the next")
        parser.add_argument("--user", help="whose session it is; with no items, the list is for their next visit")
        parser.add_argument("--events", help="a type for each item, such as view,cart")
        parser.add_argument("--target", dest="target_event", metavar="TYPE", help="the type of event to predict")
        parser.add_argument("--per-user", action="store_true", help="a row for each user of the model or of data.path")
        parser.add_argument("--output", default="recommendations", help="a new folder for the Parquet files")
    if command == "refresh":
        parser.add_argument(
            "--force", action="store_true", help="replace the current model even if it is damaged or better"
        )
        parser.add_argument("--retrain", action="store_true", help="train from nothing, with a new reranker")
        parser.add_argument("--events", action="store_true", help="learn the events that its servers were sent")
    if command == "items":
        parser.add_argument("--file", help="an item table: a column of ids, and any attributes")
    if command == "clean":
        parser.add_argument("--yes", action="store_true", help="delete what is listed")
    if command == "unavailable":
        parser.add_argument("--file", help="a table with an item column, a JSON list, or one item on each line")
        change = parser.add_mutually_exclusive_group()
        change.add_argument("--add", action="store_true", help="add these items to the list, instead of replacing it")
        change.add_argument("--remove", action="store_true", help="make these items available again")
        change.add_argument("--clear", action="store_true", help="make every item available")
    return parser


def run(arguments: Sequence[str], load: Callable[[str], ModuleType] = importlib.import_module) -> int:
    """Exit status 0 on success, 2 on bad input, 130 when interrupted and 1 otherwise."""
    if not arguments or arguments[0] in ("-h", "--help"):
        lines = (f"  {name:12} {summary}" for name, (summary, _) in ALL_COMMANDS.items())
        print("usage: rayrec COMMAND [--help] [key=value ...]\n", *lines, "", SETTINGS, sep="\n")
        return 0
    command, *rest = arguments
    try:
        if command not in ALL_COMMANDS:
            raise unknown("command", command, ALL_COMMANDS)
        options = parser_for(command).parse_intermixed_args(rest)
        importlib.import_module("rayrec.console").show_progress()
        load(f"rayrec.commands.{command}").main(options)
    except (InputError, Failure, OSError) as error:
        print(f"rayrec: {error}", file=sys.stderr)
        return 1 if isinstance(error, Failure) else 2
    except KeyboardInterrupt:
        print("rayrec: interrupted. The same command resumes.", file=sys.stderr)
        return 130
    return 0


def main(*command: str) -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job starts with it ignored
    sys.exit(run([*command, *sys.argv[1:]], _import_for_good))


def _import_for_good(name: str) -> ModuleType:
    """Modules last as long as the process, and searching them for garbage would take a fifth of a short command."""
    gc.disable()
    module = importlib.import_module(name)
    gc.freeze()
    gc.enable()
    return module
