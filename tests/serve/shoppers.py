"""Simulated users, whose lists and events go to a traffic log with no server."""

import numpy as np
import pyarrow as pa

from rayrec.serve.status.outcomes import Totals, rates, verdict


def table(schema, rows, **columns):
    """Columns that are not given are empty, and a single value fills its column."""
    values = {name: columns.get(name) for name in schema.names}
    return pa.table({name: one if np.ndim(one) else [one] * rows for name, one in values.items()}, schema=schema)


def winners(seed, users, share, clicks, purchases, batches=50, lists_per_batch=400):
    """The verdict after each batch. Users come back, and differ widely in how often they come, click and buy.

    `clicks` and `purchases` are the mean chances for one list in the current arm and in the new one.
    """
    rng = np.random.default_rng(seed)
    arm, activity, keenness = (
        (rng.random(users) < share).astype(int),
        rng.lognormal(0, 1.5, users),
        rng.gamma(1, 1, users),
    )
    lists, clicked, bought = np.zeros((3, users))
    for _ in range(batches):
        visits = rng.poisson(activity * lists_per_batch / activity.sum())
        lists += visits
        clicked += rng.binomial(visits, np.minimum(np.take(clicks, arm) * keenness, 1))
        bought += rng.binomial(visits, np.minimum(np.take(purchases, arm) * keenness, 1))
        totals = {}
        for number, name in enumerate(("current", "new")):
            own = (arm == number) & (lists > 0)
            shares = clicked[own] / lists[own]
            totals[name] = Totals(own.sum(), lists[own].sum(), shares.sum(), shares @ shares, (bought[own] > 0).sum())
        yield verdict(**rates(totals)).winner
