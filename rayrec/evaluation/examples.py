"""A few of the test's queries with their lists, for people to look at."""

from typing import Any

import numpy as np

from rayrec.data.attributes import TITLE
from rayrec.data.catalogue import Catalogue
from rayrec.data.queries import Queries
from rayrec.evaluation.ranks import ranked_lists
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter

EXAMPLES, SHOWN_HISTORY, SHOWN_LIST = 4, 4, 5


def example_lists(pipeline: Pipeline, catalogue: Catalogue, queries: Queries, rule: Filter) -> list[dict[str, Any]]:
    """They are drawn at random, so they miss as often as the model does."""

    def names(items: np.ndarray) -> list[str]:
        ids = catalogue.items.decode(items)
        if TITLE not in catalogue.attributes.kinds:
            return ids
        return [row[TITLE] or one for row, one in zip(catalogue.attributes.values(items, [TITLE]), ids, strict=True)]

    drawn, examples = queries[(queries.histories.lengths > 0) & (queries.targets >= 0)].at_most(EXAMPLES), []
    for rows, ranks, lists in ranked_lists(pipeline, drawn, rule):
        for row, rank, listed in zip(rows, ranks, lists, strict=True):
            history = drawn.histories.events.items[drawn.histories.starts[row] : drawn.histories.stops[row]]
            example = {"history": names(history[-SHOWN_HISTORY:]), "list": names(listed[listed >= 0][:SHOWN_LIST])}
            came = {"next": names(drawn.targets[[row]])[0], "rank": int(rank) if np.isfinite(rank) else None}
            examples.append(example | came)
    return examples
