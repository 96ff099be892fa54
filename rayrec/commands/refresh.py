from argparse import Namespace

from rayrec.artifacts.bundle import MANIFEST, find_bundle
from rayrec.artifacts.run import Run
from rayrec.commands.shared import settings_of
from rayrec.console import output
from rayrec.errors import InputError
from rayrec.storage import Location
from rayrec.workflows.deploy import check_deployment, deploy
from rayrec.workflows.refresh import Refresh


def main(options: Namespace) -> None:
    find_bundle(options.target)
    run = Run(Location.of(options.target))
    if not (run.folder / "best" / MANIFEST).exists():
        raise InputError(f"{run.folder} is a bundle. Name its run, which knows how to read the log.")
    settings = settings_of(options.words, options.target)
    if settings.model or settings.train:
        raise InputError("refresh keeps the winning settings. To change model.* or train.*, use train or tune.")
    if settings.deploy:
        check_deployment(settings)
    if (live := Refresh(run, settings, options.retrain, options.force).finish()) is None:
        output.print(f"Up to date: the current model has learned all of {settings.data.path or 'the demo shop'}.")
    else:
        if scores := ", ".join(f"{name} {score:.2%}" for name, score in live.scores.items()):
            output.print(f"Held-out {settings.search.metric} of the model alone: {scores}")
        stages = "with" if live.is_reranked else "without"
        output.print(f"Live: {run.folder / 'live'}, version {live.version}, {live.how}, {stages} a reranker")
    if settings.deploy:
        deploy(settings, run.folder)
