"""More queries for the reranker. A small validation part has too few, so the training part is split once more."""

from dataclasses import replace
from itertools import islice

import numpy as np

from rayrec.artifacts.bundle import Bundle
from rayrec.data.sessions import Sessions
from rayrec.data.shards import Fold
from rayrec.evaluation.lessons import MIN_EXAMPLES, Lesson
from rayrec.training.fitting import Fitting

HELD_OUT_SHARE = 0.3  # of the training events
ENOUGH_QUERIES = 40_000  # a validation part with this many needs no more, and no more than this are added


def earlier_lesson(bundle: Bundle, fold: Fold, leave_one_out: bool) -> Lesson | None:
    """The bundle's model is fitted again without the newest of `fold.train`. None if that leaves too little."""
    earlier = fold.holding_out(_newest_events(fold.train, leave_one_out))
    if min(len(earlier.held_out), len(earlier.train.targets())) < MIN_EXAMPLES:
        return None
    fitting = Fitting(bundle.recipe, earlier.catalogue, earlier.train, bundle.model.device)
    *_, model = islice(fitting, bundle.training.epochs)
    pipeline = replace(bundle, catalogue=earlier.catalogue, model=model).pipeline
    return Lesson.of(pipeline, replace(earlier, held_out=earlier.held_out.at_most(ENOUGH_QUERIES)))


def _newest_events(sessions: Sessions, leave_one_out: bool) -> np.ndarray:
    """They are held out as validation was, so that both parts ask the same kind of question."""
    times = sessions.events.times
    if leave_one_out:
        return np.isin(np.arange(len(times)), sessions.offsets[1:] - 1)
    return times > np.quantile(times, 1 - HELD_OUT_SHARE, method="higher")
