"""Choosing the winner among the best trials, as each would be served."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from pydantic import BaseModel

from rayrec.artifacts.bundle import Bundle
from rayrec.artifacts.run import Record, Run, default_trial, leaders, twin_of
from rayrec.data.shards import Fold, Shards
from rayrec.errors import Failure
from rayrec.evaluation.comparison import Score
from rayrec.evaluation.cross_fitting import as_served
from rayrec.evaluation.latency import answer_times_ms
from rayrec.evaluation.metrics import margin
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location
from rayrec.tune.budget import Timetable
from rayrec.tune.stages import run_stage
from rayrec.tune.workers import Worker

logger = logging.getLogger(__name__)
WITHIN = 0.15  # of the best score. A paired test tells a wider gap apart, even on a small log
CHEAPER = 0.75  # of an answer's time. A smaller difference may be the machine's noise


class Finalist(BaseModel):
    """A trial's figures on validation."""

    trial: str
    alone: float
    reranked: float | None = None  # by rerankers that have not learned the query's session
    reranker_margin: float | None = None
    keeps_reranker: bool = False
    reads_users: bool = False  # their earlier sessions
    answer_ms: float = 0
    margin: float = 0  # of the paired difference from the winner

    @property
    def model(self) -> str:
        return self.trial.rpartition("-")[0]

    @property
    def score(self) -> float:
        return self.reranked if self.keeps_reranker and self.reranked is not None else self.alone


class Choice(BaseModel):
    winner: str
    among: list[str]  # `contenders`, of which the time may have allowed only the first few to be finalists
    finalists: list[Finalist] = []

    def finalist(self, trial: str) -> Finalist | None:
        return next((one for one in self.finalists if one.trial == trial), None)


def choose(run: Run, records: list[Record], shards: Shards, timetable: Timetable) -> Choice:
    """The choice is kept in summary.json, and stands for as long as the same trials contend."""
    among, summary, settings = contenders(run, records), run.summary(), timetable.settings
    choice = Choice(winner=leaders(records)[0].name, among=[record.name for record in among])
    if "choice" in summary and summary["choice"]["among"] == choice.among:
        return Choice(**summary["choice"])
    is_tested = "choice" not in summary and summary.get("trial") == choice.winner  # by a release with no finalists
    is_open = len(among) > 1 and timetable.can_spare(2 * timetable.finalist_s(among[0]), among)
    if not is_tested and (is_open or settings.search.max_answer_ms):
        count = timetable.finalists(among, timetable.left - timetable.winner_s(among))
        logger.info(
            "Comparing %s as they would be served%s.", ", ".join(choice.among[:count]), timetable.what_is_left()
        )
        work = partial(compare, run, among[:count], shards)
        choice.winner, choice.finalists = run_stage("finalists", work, settings, shards, "valid")
    run.update_summary(choice=choice.model_dump())
    return choice


def contenders(run: Run, records: list[Record]) -> list[Record]:
    """The best models' leaders, a leader's twin and the defaults. The most worth comparing come first."""
    best = [record for record in leaders(records) if record.score >= (1 - WITHIN) * leaders(records)[0].score]
    pairs = [[leader, twin_of(leader, records)] for leader in best[:3]]
    order = [*pairs[0], *(one for pair in pairs[1:2] for one in pair), default_trial(records), *best[2:3]]
    found = {one.name: one for one in order if one and one.state == "completed" and run.bundle_of(one)}
    return list(found.values())


def compare(run: Run, records: Sequence[Record], shards: Shards, worker: Worker) -> tuple[str, list[Finalist]]:
    """The winner, and each trial's figures."""
    if not worker.leads:
        return "", []
    fold = worker.fold(shards, "valid")
    fold = replace(fold, held_out=fold.held_out.at_most(worker.settings.eval.max_valid_queries))
    finalists, scores, pipelines = zip(*(_finalist(run, record, fold, worker) for record in records), strict=True)
    times = answer_times_ms(pipelines, fold.held_out, Filter(worker.settings.eval.exclude_seen))
    for one, took in zip(finalists, times, strict=True):
        one.answer_ms, stage = took, "reranked" if one.keeps_reranker else "alone"
        logger.info("  %s: %.4f %s, %.2f ms an answer", one.trial, one.score, stage, one.answer_ms)
    # Of twins the better is kept, however the other answers.
    served = {one.trial: one.score for one in finalists}
    twins = [(record.name, twin.name) for record in records if (twin := twin_of(record, list(records)))]
    beaten = {name for name, twin in twins if served[name] < served[twin]}
    return winner_of(list(zip(finalists, scores, strict=True)), beaten)


def winner_of(judged: Sequence[tuple[Finalist, Score]], beaten: Collection[str] = ()) -> tuple[str, list[Finalist]]:
    """The best one, unless a paired test cannot tell it from one that is clearly quicker to answer.

    Between trials of one model that tie in both, the search's own order stands.
    """
    best = max((score for _, score in judged), key=lambda score: score.mean)
    ties = [(one, score) for one, score in judged if one.trial not in beaten and not score.trails(best)]
    quickest = min(one.answer_ms for one, _ in ties)
    quick = [(one, score) for one, score in ties if CHEAPER * one.answer_ms <= quickest]
    model = max(quick, key=lambda pair: pair[1].mean)[0].model
    winner, won = next((one, score) for one, score in quick if one.model == model)
    margins = [margin(score.gains - won.gains, score.sessions) for _, score in judged]
    return winner.trial, [one.model_copy(update={"margin": m}) for (one, _), m in zip(judged, margins, strict=True)]


def validated_bundle(run: Run, record: Record) -> Location:
    if (folder := run.bundle_of(record)) is None:
        raise Failure(f"The bundle of {record.name} is gone from {run.folder}.")
    return folder


def _finalist(run: Run, record: Record, fold: Fold, worker: Worker) -> tuple[Finalist, Score, Pipeline]:
    served = as_served(Bundle.load(validated_bundle(run, record), worker.device).pipeline, fold, worker.settings)
    finalist = Finalist(trial=record.name, alone=served.alone.mean)
    if reranker := served.pipeline.reranker:
        finalist.keeps_reranker, finalist.reads_users = True, reranker.reads_users
    if served.reranked:
        finalist.reranked = served.reranked.mean
        finalist.reranker_margin = margin(served.reranked.gains - served.alone.gains, served.alone.sessions)
    return finalist, served.score, served.pipeline


def gain_over_defaults(choice: Choice, records: list[Record]) -> dict[str, object] | None:
    """On validation, which also chose the winner. Unless both were finalists, these are the search's own scores."""
    if (default := default_trial(records)) is None or len(records) == 1:
        return None
    winner = next(record for record in records if record.name == choice.winner)
    before, after = choice.finalist(default.name), choice.finalist(winner.name)
    low, high = (before.score, after.score) if before and after else (default.score, winner.score)
    return {
        "default_trial": default.name,
        "default": low,
        "winner": high,
        "gain": high - low,
        "margin": before.margin if before else None,
        "as_served": before is not None or default.served is not None,
    }
