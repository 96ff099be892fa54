from argparse import Namespace

from rayrec.commands.shared import settings_of
from rayrec.console import output
from rayrec.data.preparation.cache import Preparation
from rayrec.storage import Location


def main(options: Namespace) -> None:
    settings = settings_of(options.words)
    shards = Preparation.check(settings.data, Location.of(settings.storage)).shards()
    summary = shards.summary
    if options.json:
        print(summary.model_dump_json(exclude={"files", "format"}))
        return
    queries = ", ".join(f"{count:,} {part}" for part, count in summary.queries.items())
    output.print(
        summary.one_line(),
        f"Queries: {queries}",
        *(f"- {finding}" for finding in summary.findings),
        f"Fingerprint: {summary.fingerprint}",
        f"Shards: {shards.folder}",
        sep="\n",
    )
