"""Which of a history's items put each recommended item in its list."""

from dataclasses import replace

import numpy as np
import torch

from rayrec.data.sessions import Histories, offsets_of
from rayrec.models.base import Network
from rayrec.models.baselines.counting import Popular
from rayrec.models.counts import newest_distinct
from rayrec.pipeline import Pipeline, Route

EXAMINED, NAMED, WINDOW, RIVALS = 10, 3, 200, 64
MIN_COUNT = 1e-15  # a lower score only breaks ties by popularity
MIN_SHARE = 0.25  # of the strongest reason's effect


@torch.inference_mode()
def reasons(pipeline: Pipeline, history: Histories, listed: np.ndarray) -> list[np.ndarray]:
    """For each listed item, those of the newest items without which the model would score it lowest.

    An item that is listed only for its popularity has none. In a list from no clicks, a user's own is its own reason.
    """
    route, reranker = pipeline.routes(history)[0], pipeline.reranker
    if route == Route.TRENDING or (route == Route.MODEL and isinstance(pipeline.model, Popular)):
        return [listed[:0]] * len(listed)
    if route != Route.FIRST or reranker is None:
        return _by_removal(pipeline, history, listed)
    earlier = reranker.earlier_events(history)
    is_own = np.isin(listed, earlier.events.items[earlier.starts[0] : earlier.stops[0]])
    others = _by_removal(pipeline, earlier, listed)
    return [listed[place : place + 1] if own else others[place] for place, own in enumerate(is_own)]


def _by_removal(pipeline: Pipeline, history: Histories, listed: np.ndarray) -> list[np.ndarray]:
    events = history.events[max(history.starts[0], history.stops[0] - WINDOW) : history.stops[0]]
    recent = newest_distinct(events.items, EXAMINED)
    removed = np.append(-1, recent if len(recent) > 1 else recent[:0])
    variants, places = np.nonzero(events.items != removed[:, None])
    offsets = offsets_of(np.bincount(variants))
    repeated = history[np.zeros(len(removed), int)]
    retrieval = pipeline.retriever(replace(repeated, events=events[places], starts=offsets[:-1], stops=offsets[1:]))
    is_network = isinstance(pipeline.model, Network)
    scores = retrieval.scores_of(np.tile(listed, (len(removed), 1)))
    if is_network:  # a score counts only against its rivals'
        scores = scores - retrieval.best(RIVALS)[1].logsumexp(1, keepdim=True)
    own = scores.cpu().numpy()
    effects = own[0] - own[1:] if len(recent) > 1 else np.ones((1, len(listed)))
    is_repeat = recent[:, None] == listed
    effects = np.where(is_repeat, np.maximum(effects.max(0), 0) + 1e-6, effects)
    if not is_network:  # a count owes an item nothing unless it falls without it
        effects[:, own[0] < MIN_COUNT] = 0
    return [_strongest(recent, column, always=is_network) for column in effects.T]


def _strongest(items: np.ndarray, effects: np.ndarray, always: bool) -> np.ndarray:
    order = np.argsort(-effects, kind="stable")[:NAMED]
    return items[order[: max(np.count_nonzero(effects[order] > MIN_SHARE * max(effects.max(), 0)), always)]]
