"""What happens to the winning settings after the search. Each stage is one Ray task."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray
import torch

from rayrec.artifacts.bundle import Bundle, find_bundle
from rayrec.artifacts.run import Record, Run
from rayrec.cluster.assigned import claim_device
from rayrec.cluster.resources import Plan
from rayrec.config.settings import Settings
from rayrec.data.sessions import UNKNOWN
from rayrec.data.shards import Fold, Shards
from rayrec.errors import InputError
from rayrec.evaluation.metrics import accuracy
from rayrec.evaluation.ranks import rank_targets
from rayrec.evaluation.reranker_gain import Verdict, try_reranker
from rayrec.evaluation.results import evaluate_stages
from rayrec.retrieval.filters import Filter
from rayrec.training.fitting import Fitting

MIN_EVENT_RATIO, MIN_SCORE_RATIO = 0.5, 0.75


def run_stage(stage: Callable[..., dict[str, Any]], plan: Plan, *arguments: Any) -> dict[str, Any]:
    def task() -> dict[str, Any]:
        return stage(*arguments, claim_device(plan.alone_cpus, plan.device))

    # A worker that has used a GPU keeps its memory, so it is not reused.
    remote = ray.remote(num_cpus=plan.alone_cpus, num_gpus=plan.gpus, max_calls=1 if plan.gpus else 0)(task)
    try:
        return ray.get(remote.options(name=stage.__name__).remote())
    except InputError as error:
        raise getattr(error, "cause", error) from None


def refit_and_test(
    run: Run, winner: Record, shards: Shards, settings: Settings, device: torch.device
) -> dict[str, Any]:
    """Learn the reranker on validation, refit on train and validation, and only then read the test split."""
    validated = Bundle.load(run.folder / "models" / winner.model, device)
    verdict = _second_stage(validated, shards.fold("valid", settings.eval.reveal_target_time), settings)
    run.update_summary(test_reads=run.summary()["test_reads"] + 1)
    fold = shards.fold("test", settings.eval.reveal_target_time)
    bundle = _refit(replace(validated, reranker=verdict.reranker), fold, winner.best_epoch, device)
    results = evaluate_stages(bundle.pipeline, bundle.catalogue, fold.held_out, settings.eval)
    alone = results["test_network"]
    on_known_items = alone[settings.search.metric] / (1 - alone["unknown_targets"] or 1)
    training = _training(shards, winner.best_epoch, on_known_items)
    version = run.publish(replace(bundle, training=training), "best").version
    return {"version": version, **results, "rerank": verdict.as_json(), "notes": bundle.model.notes()}


def refresh(run: Run, shards: Shards, settings: Settings, force: bool, device: torch.device) -> dict[str, Any]:
    """Retrain the winner on every event. A new log is first tried with its newest sessions held out."""
    bundle, live = Bundle.load(run.folder / "best"), Bundle.load(find_bundle(run.folder))
    epochs, score = bundle.training["epochs"], bundle.training["score"]
    everything = shards.fold(None)
    if not force:
        _refuse_a_lesser_log(shards, everything, live)
    if shards.summary.fingerprint != bundle.training["fingerprint"]:
        fold = shards.fold("test", settings.eval.reveal_target_time)
        bundle = _refit(replace(bundle, reranker=None), fold, epochs, device)
        # Unknown targets are left out of both scores: many new items are a reason to refresh, not to refuse.
        queries = fold.held_out[fold.held_out.targets != UNKNOWN].at_most(settings.eval.max_valid_queries)
        ranks = rank_targets(bundle.pipeline, queries, Filter(bundle.exclude_seen))
        score, before = accuracy(ranks).get(settings.search.metric, 0), live.training["score"]
        if score < MIN_SCORE_RATIO * before and not force:
            raise _refusal(
                f"its model has {settings.search.metric} {score:.4f} on held-out sessions, against {before:.4f}"
            )
        bundle = replace(bundle, reranker=_second_stage(bundle, fold, settings).reranker)
    bundle = replace(_refit(bundle, everything, epochs, device), training=_training(shards, epochs, score))
    return {"version": run.publish(bundle, "live").version, "reranked": bundle.reranker is not None} | bundle.training


def _second_stage(bundle: Bundle, fold: Fold, settings: Settings) -> Verdict:
    if not settings.rerank.enabled:
        return Verdict(None)
    fold = replace(fold, held_out=fold.held_out.at_most(settings.eval.max_valid_queries))
    return try_reranker(bundle.pipeline, fold, Filter(bundle.exclude_seen), settings.search.metric, settings.seed)


def _refit(bundle: Bundle, fold: Fold, epochs: int, device: torch.device) -> Bundle:
    """The same settings on other sessions. The reranker counts again and keeps what it learned."""
    bundle.model.eval()  # lets go of the former model's ranking tables, which are twice its size
    *_, model = itertools.islice(Fitting(bundle.recipe, fold.catalogue.shape, fold.train, device), epochs)
    if bundle.reranker is not None:
        bundle.reranker.observe(fold.train, model)
    return replace(bundle, catalogue=fold.catalogue, model=model)


def _training(shards: Shards, epochs: int, score: float) -> dict[str, Any]:
    return shards.summary.model_dump(include={"fingerprint", "events", "synthetic"}) | {
        "epochs": epochs,
        "score": score,
    }


def _refuse_a_lesser_log(shards: Shards, everything: Fold, live: Bundle) -> None:
    if shards.summary.events < MIN_EVENT_RATIO * live.training["events"]:
        raise _refusal(f"it has {shards.summary.events:,} events, against {live.training['events']:,}")
    if live.catalogue.shape.days and everything.catalogue.last_time < live.catalogue.last_time:
        raise _refusal("it ends before the last event that the live bundle knows, or has no times")


def _refusal(reason: str) -> InputError:
    return InputError(
        f"The live bundle stays, because this log looks worse: {reason}. Use --force to replace it anyway."
    )
