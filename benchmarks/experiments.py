"""How often `status` names a winner, for simulated users whose lists and events go through its own queries."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from benchmarks.common import report
from rayrec.artifacts.releases import Experiment, Release
from rayrec.artifacts.traffic import EVENTS, LISTS, connected
from rayrec.config.serving import ServeConfig
from rayrec.serve.experiments import gets_new
from rayrec.serve.status import outcomes

BATCHES, LISTS_PER_BATCH, USERS = 20, 1000, 10_000
CLICKS, PURCHASES = 0.1, 0.01  # the mean chances for one list


def run(bench):
    for lift, experiments in ((1, 200), (1.5, 20)):
        seeds = range(5 if bench.quick else experiments)
        verdicts = [list(_winners(seed, lift)) for seed in seeds]
        ever = {f"ever_{arm}": sum(arm in one for one in verdicts) for arm in ("current", "new")}
        report(lift=lift, experiments=len(seeds), **ever, new_at_the_end=sum(one[-1] == "new" for one in verdicts))


def _winners(seed, lift):
    """After each batch. Users come back, and differ widely in how often they come, click and buy."""
    rng, current = np.random.default_rng(seed), Release(versions={"model": "current"}, serve=ServeConfig())
    experiment = Experiment(current=current, share=0.5, began=1)
    release = Release(versions={"model": str(seed)}, serve=ServeConfig(), experiment=experiment)
    is_new = np.array([gets_new(release, str(user), None) for user in range(USERS)])
    activity, keenness = rng.lognormal(0, 1.5, USERS), rng.gamma(1, 1, USERS) * np.where(is_new, lift, 1)
    lists, events = [], []
    for batch in range(BATCHES):
        users = rng.choice(USERS, LISTS_PER_BATCH, p=activity / activity.sum())
        ids = batch * LISTS_PER_BATCH + np.arange(LISTS_PER_BATCH)
        shown = {"request_id": ids.astype(str), "user": users.astype(str), "time": [datetime.now(UTC)] * len(ids)}
        lists.append(
            _table(LISTS, shown | {"experiment": [1] * len(ids), "arm": np.where(is_new[users], "new", "current")})
        )
        for number, (event, chance) in enumerate({"click": CLICKS, "purchase": PURCHASES}.items()):
            possible = _table(EVENTS, shown | {"event": [event] * len(ids), "digest": 2 * ids + number})
            events.append(possible.filter(rng.random(len(ids)) < chance * keenness[users]))
        with connected(pa.concat_tables(lists), pa.concat_tables(events)) as connection:
            outcomes.select_lists(connection, release)
            yield outcomes.verdict(**outcomes.rates(outcomes.totals(connection))).winner


def _table(schema, columns):
    return pa.table({name: columns.get(name, [None] * LISTS_PER_BATCH) for name in schema.names}, schema=schema)
