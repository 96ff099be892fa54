from argparse import Namespace

from rayrec.config.compose import parse_arguments
from rayrec.console import output
from rayrec.workflows.deploy import before_deploying, deploy
from rayrec.workflows.refresh import Refresh


def main(options: Namespace) -> None:
    job = Refresh.check(options.target, parse_arguments(options.words), options.retrain, options.force, options.events)
    run, settings = job.run, job.settings
    with before_deploying(settings):
        live = job.finish()
    if live is None:
        log = "the logged events" if options.events else settings.data.path or "the demo shop"
        output.print(f"Up to date: the current model has learned all of {log}.")
    else:
        if scores := ", ".join(f"{name} {score:.2%}" for name, score in live.scores.items()):
            output.print(f"Held-out {settings.search.metric} of the model alone: {scores}.")
            output.print("Only a loss beyond chance would count against the new model.")
        stages = "with" if live.is_reranked else "without"
        output.print(f"Live: {run.folder / 'live'}, version {live.version}, {live.how}, {stages} a reranker")
    if settings.deploy:
        deploy(settings, run.folder)
