"""From a run's current model and a newer log to its next model, unless that would be a worse one."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rayrec.artifacts.bundle import Bundle
from rayrec.artifacts.run import Run
from rayrec.data.sessions import offsets_of
from rayrec.data.shards import Fold, Shards
from rayrec.errors import refusal
from rayrec.evaluation.comparison import Comparison, Score
from rayrec.evaluation.indexing import try_index
from rayrec.training.continuing import Fitted, can_continue, continued
from rayrec.tune.workers import Worker
from rayrec.workflows.refit import refit, second_stage, trained_on

logger = logging.getLogger(__name__)
HELD_OUT_SHARE, MIN_HELD_OUT, MAX_HELD_OUT = 0.2, 10, 5000  # of the sessions with new events
EARLIEST, LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
RERANKER_SHARE = 0.1  # of the events, the newest, on which a retrained model's reranker learns
RETRY_AFTER_GROWTH = 1.5  # training from nothing is tried whenever the log has grown by half
MIN_SHARE_OF_LEAD = 0.25  # of the tested model's lead over `popular`, which histories must still be worth


@dataclass(frozen=True)
class Refreshed:
    version: str
    how: str
    is_reranked: bool
    scores: dict[str, float]  # by model, on sessions that were held out


def caught_up(bundle: Bundle, fold: Fold, since: int, worker: Worker) -> Bundle:
    """The bundle after learning the fold's events from `since` on. Its reranker keeps what it learned."""
    former = Fitted(bundle.model, bundle.catalogue)
    model, _ = continued(bundle.recipe, former, fold.train, fold.catalogue, since, worker.device)
    if bundle.reranker is not None:
        bundle.reranker.observe(fold.train, model)
    bundle = replace(bundle, model=model, catalogue=fold.catalogue)
    indexing = try_index(bundle.pipeline, fold.train, worker.settings.retrieval, bundle.exclude_seen)
    return replace(bundle, index=indexing.index)


def catch_up_with_test(run: Run, shards: Shards, worker: Worker) -> None:
    """The tested model has not seen the newest part of the log. One that has becomes the run's `live/`."""
    if worker.leads:
        best = Bundle.load(run.folder / "best", worker.device, exact=True)
        since = _learned_until(run, "best", best)
        run.publish(trained_on(shards, caught_up(best, worker.fold(shards, None), since, worker)), "live")


def update(
    run: Run, slot: str, shards: Shards, first_added: int | None, retrain: bool, force: bool, worker: Worker
) -> Refreshed:
    """Make the run's `live/` from its bundle in `slot`, and the shards of everything."""
    current = Bundle.load(run.folder / slot, worker.device, exact=True)  # its index fits no later model
    if not worker.settings.rerank.enabled:
        current = replace(current, reranker=None)
    since = min(_learned_until(run, slot, current), LATEST if first_added is None else first_added)
    return Update(run, current, worker.fold(shards, None), since, worker).finish(shards, retrain, force)


def _learned_until(run: Run, slot: str, bundle: Bundle) -> int:
    """The time before which a model has learned every event. Leave-one-out tests on events of all times."""
    is_left_out = run.is_as_tested(slot) and run.config().settings.data.split == "leave_one_out"
    return EARLIEST if is_left_out else bundle.catalogue.last_time


@dataclass(frozen=True)
class Update:
    """Candidates learn all but the newest sessions, on which they are compared. The chosen one then learns those."""

    run: Run
    current: Bundle
    everything: Fold
    since: int  # when the events that the current model has not learned begin
    worker: Worker

    def finish(self, shards: Shards, retrain: bool, force: bool) -> Refreshed:
        current, training, comparison = self.current, self.current.training, self.comparison
        retrained_at = training.events_when_retrained or training.events
        scores = {"current": self._score(current)} if comparison and self.has_new_events else {}
        candidates = {}
        if self.has_new_events and not retrain and can_continue(current.catalogue, self.everything.catalogue):
            logger.info("Continuing from the current weights.")
            candidates["continued"] = self._continued(current, self.since)
            scores |= {"continued": self._score(candidates["continued"])} if comparison else {}
        has_grown = comparison and shards.summary.events > RETRY_AFTER_GROWTH * retrained_at
        if self.worker.broadcast(not candidates or has_grown or self._is_worse("continued", scores)):
            logger.info("Training from nothing.")
            candidates["retrained"], retrained_at = self._retrained(), shards.summary.events
            scores |= {"retrained": self._score(candidates["retrained"])} if comparison else {}
        how = max(candidates, key=lambda name: scores[name].mean if comparison else 0)
        if not self.worker.leads:
            return Refreshed("", how, False, {})
        if comparison and not force:
            self._refuse_a_worse_model(how, candidates[how], scores)
        since = self.everything.train.events.times[self.is_held_out].min(initial=LATEST)
        bundle = caught_up(candidates[how], self.everything, since, self.worker)
        version = self.run.publish(trained_on(shards, bundle, events_when_retrained=retrained_at), "live").version
        return Refreshed(version, how, bundle.reranker is not None, {name: one.mean for name, one in scores.items()})

    @cached_property
    def has_new_events(self) -> bool:
        """Without times, there is no telling which events are new."""
        before, now = self.current.catalogue, self.everything.catalogue
        return before.shape.days > 0 and now.last_time > before.last_time

    @cached_property
    def is_held_out(self) -> np.ndarray:
        """The new events of the newest sessions; none if there are too few to tell models apart."""
        sessions, times = self.everything.train, self.everything.train.events.times
        is_new = times > self.current.catalogue.last_time if self.has_new_events else times >= self._newest_share_from
        is_target = is_new & self.everything.catalogue.context.types.are_targets(sessions.events.types)
        is_target[sessions.offsets[:-1]] = False
        with_new_targets = np.flatnonzero(np.diff(offsets_of(is_target)[sessions.offsets]))
        count = min(max(int(HELD_OUT_SHARE * len(with_new_targets)), MIN_HELD_OUT), MAX_HELD_OUT)
        if len(with_new_targets) < count or 2 * count > len(sessions):
            return np.zeros_like(is_new)
        return is_new & (np.arange(len(times)) >= sessions.offsets[with_new_targets[-count]])

    @cached_property
    def comparison(self) -> Comparison | None:
        if not self.is_held_out.any():
            return None
        sessions = self.everything.train
        first = sessions.session_of(np.flatnonzero(self.is_held_out)[:1])
        is_kept = np.arange(len(self.is_held_out)) >= sessions.offsets[first]
        metric, exclude_seen = self.worker.settings.search.metric, self.current.exclude_seen
        return Comparison(
            sessions.keeping(is_kept), self.everything.catalogue, self.is_held_out[is_kept], metric, exclude_seen
        )

    @cached_property
    def _newest_share_from(self) -> int:
        times = self.everything.train.events.times
        return int(np.quantile(times, 1 - RERANKER_SHARE, method="higher"))

    def _score(self, bundle: Bundle) -> Score:
        assert self.comparison is not None
        return self.comparison.score(bundle.model, bundle.catalogue)

    def _continued(self, bundle: Bundle, since: int) -> Bundle:
        former, learned = Fitted(bundle.model, bundle.catalogue), self.everything.without(self.is_held_out)
        model, catalogue = continued(bundle.recipe, former, *learned, since, self.worker.device)
        return replace(bundle, model=model, catalogue=catalogue)

    def _retrained(self) -> Bundle:
        """As a search ends: fitted without the newest events, on which a new reranker then learns."""
        everything, times = self.everything, self.everything.train.events.times
        until = int(times[self.is_held_out].min(initial=self._newest_share_from))
        if np.mean(times < until) < 0.5:  # the times are too coarse to cut by
            reranker = self.current.reranker if can_continue(self.current.catalogue, everything.catalogue) else None
            return refit(self.run, replace(self.current, reranker=reranker), everything, self.worker)[0]
        bundle, _ = refit(self.run, replace(self.current, reranker=None), everything, self.worker, until)
        fold = everything.holding_out(times >= until)
        bundle = replace(bundle, catalogue=fold.catalogue)
        reranker = second_stage(bundle, fold, self.worker).reranker
        return self._continued(replace(bundle, reranker=reranker), until)

    def _is_worse(self, name: str, scores: dict[str, Score]) -> bool:
        return "current" in scores and scores[name].trails(scores["current"])

    def _refuse_a_worse_model(self, how: str, bundle: Bundle, scores: dict[str, Score]) -> None:
        assert self.comparison is not None
        metric, score = self.comparison.metric, scores[how]
        if self._is_worse(how, scores):
            raise refusal(
                f"the new one has {metric} {score.mean:.4f} on held-out sessions that neither has seen, "
                f"against its {scores['current'].mean:.4f}"
            )
        # Both models fail alike on a scrambled log. The tested lead never changes, so it cannot creep down.
        tested, mismatched = self.run.summary(), self.comparison.score(bundle.model, bundle.catalogue, mismatched=True)
        lead = tested["test_network"][metric] - tested["baselines"]["popular"][metric]
        if lead > 0 and score.trails(mismatched, allowed=-MIN_SHARE_OF_LEAD * lead):
            raise refusal(
                f"this log looks scrambled: on held-out sessions its model has {metric} {score.mean:.4f}, and "
                f"{mismatched.mean:.4f} with other sessions' histories, "
                f"where the tested model led `popular` by {lead:.4f}"
            )
