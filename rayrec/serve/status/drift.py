"""Signs that a model no longer fits its shop."""

from datetime import UTC, datetime

import duckdb
import numpy as np
from pydantic import BaseModel

from rayrec.artifacts.releases import Arm
from rayrec.data.sessions import SECOND
from rayrec.evaluation.metrics import margin
from rayrec.recommender import Recommender
from rayrec.request import Request

REPLAYED_SESSIONS, EVENTS_PER_SESSION, MAX_QUERIES, CUTOFF = 1000, 20, 3000, 20
LAST_DAY = """SELECT count(*), sum(unknown_items) / nullif(sum(history_items), 0), avg(fallback::INT)
    FROM served WHERE arm = ? AND time > now() - INTERVAL 1 DAY"""
NEWEST_SESSIONS = f"""SELECT list(user ORDER BY time, item), list(item ORDER BY time, item),
        list(epoch_us(time) ORDER BY time, item), list(lower(trim(event)) ORDER BY time, item)
    FROM events GROUP BY session HAVING count(*) > 1 AND epoch_us(min(time)) > ?
    ORDER BY max(time) DESC, session LIMIT {REPLAYED_SESSIONS}"""


class Accuracy(BaseModel):
    """Recall@20 on the newest sessions, none of which the model has learned."""

    recall: float
    margin: float
    queries: int


class Drift(BaseModel):
    lists: int  # of the last 24 hours, which the two shares are about
    unknown_items: float | None
    fallbacks: float | None
    recent: Accuracy | None
    tested_recall: float | None


def drift(connection: duckdb.DuckDBPyConnection, arm: Arm, model: Recommender, tested_recall: float | None) -> Drift:
    [(lists, unknown, fallbacks)] = connection.execute(LAST_DAY, [arm]).fetchall()
    recent = _replayed(connection, model)
    return Drift(lists=lists, unknown_items=unknown, fallbacks=fallbacks, recent=recent, tested_recall=tested_recall)


def _replayed(connection: duckdb.DuckDBPyConnection, model: Recommender) -> Accuracy | None:
    """As the test asks: each event is predicted from those before it, and an unknown item is a miss."""
    catalogue, types = model.bundle.catalogue, model.bundle.catalogue.context.types
    predicted = {types.names[place] for place in types.targets}
    requests: list[Request] = []
    targets, sessions = [], []
    found = connection.execute(NEWEST_SESSIONS, [catalogue.last_time if catalogue.shape.days else 0]).fetchall()
    for number, (users, items, times, events) in enumerate(found):
        moments = [datetime.fromtimestamp(one / SECOND, UTC) for one in times[:EVENTS_PER_SESSION]]
        events = [one if one in types.names or not types.names else types.names[types.usual] for one in events]
        for end in range(1, len(moments)):
            is_repeat = catalogue.context.collapse_repeats and items[end] == items[end - 1]
            if not is_repeat and (events[end] in predicted or not types.names):
                history = {"items": items[:end], "timestamps": moments[:end], "events": events[:end]}
                requests.append(Request(**history, user=users[end - 1], k=CUTOFF))
                targets.append(items[end])
                sessions.append(number)
        if len(requests) >= MAX_QUERIES:
            break
    if len(set(sessions)) < 2:
        return None
    lists = (catalogue.items.look_up(ranking.ids) for ranking in model.rank(requests))
    indices = catalogue.items.look_up(targets)
    hits = np.array([target >= 0 and target in listed for target, listed in zip(indices, lists, strict=True)], float)
    return Accuracy(recall=hits.mean(), margin=margin(hits, np.array(sessions)), queries=len(hits))
