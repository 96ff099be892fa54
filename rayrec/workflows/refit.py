"""What happens to the winning settings after the search: the reranker, the refit and the test."""

import logging
from dataclasses import replace
from typing import Any

from rayrec.artifacts.bundle import Bundle, Training
from rayrec.artifacts.run import Record, Run
from rayrec.cluster.assigned import node_name
from rayrec.data.shards import Fold, Shards
from rayrec.evaluation.indexing import try_index
from rayrec.evaluation.latency import answer_ms
from rayrec.evaluation.reranker_gain import Verdict, try_reranker, unchecked_reranker
from rayrec.evaluation.results import evaluate_stages
from rayrec.reranking.network import Reranker
from rayrec.retrieval.filters import Filter
from rayrec.training.checkpoints import Checkpoint
from rayrec.tune.earlier_fold import earlier_lesson
from rayrec.tune.workers import Worker
from rayrec.workflows.finalists import Finalist, validated_bundle

logger = logging.getLogger(__name__)


def refit_and_test(
    run: Run, winner: Record, finalist: Finalist | None, uses_earlier_fold: bool, shards: Shards, worker: Worker
) -> dict[str, Any]:
    """Train the reranker on validation, refit on train and validation, and test. The result is for summary.json."""
    settings = worker.settings
    bundle = Bundle.load(validated_bundle(run, winner), worker.device)
    bundle = replace(bundle, training=Training(epochs=winner.best_epoch))
    verdict = second_stage(bundle, worker.fold(shards, "valid"), worker, finalist, uses_earlier_fold)
    fold, bundle = worker.fold(shards, "test"), replace(bundle, reranker=verdict.reranker)
    bundle, notes = refit(run, bundle, fold, worker)
    if not worker.leads:
        return {}
    indexing = try_index(bundle.pipeline, fold.train, settings.retrieval, bundle.exclude_seen)
    bundle = replace(bundle, index=indexing.index)
    logger.info("Testing on %s queries.", f"{len(fold.held_out):,}")
    results = evaluate_stages(bundle.pipeline, bundle.catalogue, fold.held_out, settings.eval)
    alone = results["test_network"]
    on_known_items = alone[settings.search.metric] / (1 - alone["unknown_targets"] or 1)
    version = run.publish(trained_on(shards, bundle, score=on_known_items), "best").version
    where = {"device": bundle.model.device.type, "node": node_name()}
    stages = {"retrieval": indexing.as_json(), "rerank": verdict.as_json()}
    return {"version": version, **results, **stages, "notes": notes, **where}


def second_stage(
    bundle: Bundle, fold: Fold, worker: Worker, finalist: Finalist | None = None, uses_earlier_fold: bool = False
) -> Verdict:
    settings, pipeline, rule = worker.settings, bundle.pipeline, Filter(bundle.exclude_seen)
    if not settings.rerank.enabled or not worker.leads:
        return Verdict(None)
    logger.info("Training the reranker%s.", " on validation and an earlier fold" if uses_earlier_fold else "")
    earlier = earlier_lesson(bundle, fold, settings.data.split == "leave_one_out") if uses_earlier_fold else None
    fold = replace(fold, held_out=fold.held_out.at_most(settings.eval.max_valid_queries))
    verdict = try_reranker(pipeline, fold, rule, settings.search.metric, settings.seed, earlier)
    reranker, cap = verdict.reranker, settings.search.max_answer_ms
    # All of validation may have shown a gain that a fifth of it is too small to show. One that may be owed to users'
    # earlier sessions does not count, since a reranker that has not earned them does not read them.
    if finalist and finalist.keeps_reranker and not finalist.reads_users and not verdict.reorders:
        reranker = reranker or unchecked_reranker(pipeline, fold, rule, earlier)
        return Verdict(_reordering(reranker, True), finalist.alone, finalist.reranked, finalist.reranker_margin)
    if cap and answer_ms(replace(pipeline, reranker=reranker), fold.held_out, rule) > cap:
        return replace(verdict, reranker=_reordering(reranker, False))
    return verdict


def _reordering(reranker: Reranker | None, reorders: bool) -> Reranker | None:
    """One that reorders nothing is kept only for its lists from no clicks."""
    if reranker is None or not (reorders or reranker.first):
        return None
    reranker.reorders = reorders
    return reranker


def refit(run: Run, bundle: Bundle, fold: Fold, worker: Worker, until: int | None = None) -> tuple[Bundle, list[str]]:
    """The same settings from nothing, and notes for the user. The reranker counts again and keeps what it learned."""
    bundle.model.eval()  # lets go of the former model's ranking tables, which are twice its size
    fitting = worker.fitting(bundle.recipe, fold, until=until)
    epochs = bundle.training.epochs or bundle.recipe.epochs  # a trial's bundle does not record them
    work = (bundle.recipe, fold.catalogue.shape, fold.catalogue.last_time, int(fold.catalogue.popularity.sum()), until)
    checkpoint = Checkpoint(run.folder / "scratch", (work, worker.settings.resources.workers), writes=worker.leads)
    done = checkpoint.restore(fitting.trainer) or 0
    for epoch, _ in zip(range(done + 1, epochs + 1), fitting, strict=False):
        checkpoint.save(fitting.trainer, epoch)
        logger.info("  refit epoch %d of %d", epoch, epochs)
    if bundle.reranker is not None:
        bundle.reranker.observe(fold.train, fitting.model)
    return replace(bundle, catalogue=fold.catalogue, model=fitting.model), fitting.notes()


def trained_on(shards: Shards, bundle: Bundle, **changes: Any) -> Bundle:
    described = shards.summary.model_dump(include={"fingerprint", "events", "synthetic"})
    return replace(bundle, training=bundle.training.model_copy(update=described | changes))
