"""A generated shop in which a session stays with one kind of product, and titles tell the kind."""

import numpy as np
import pandas as pd

KINDS = ["mug", "lamp", "tent", "coat", "book", "bike", "sofa", "drum", "kite", "vase"]
PER_KIND, CLICKED_PER_KIND = 22, 20


def item_table(kinds=KINDS):
    numbers = np.arange(len(kinds) * PER_KIND)
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "sku": [f"p{number}" for number in numbers],
            "Name": [f"{rng.choice(['red', 'blue', 'old'])} {kinds[n // PER_KIND]} no. {n % 7}" for n in numbers],
            "brand": [f"Brand {number % 5}" if number % 11 else None for number in numbers],
            "tags": ["sale|gift" if number % 4 == 0 else "gift" for number in numbers],
            "price": numbers / 4 + 0.04,
            "units_sold": rng.integers(1000, size=len(numbers)),
            "available": ["no" if number == 1 else "yes" for number in numbers],
        }
    )


def event_log(sessions=1200, seed=0):
    rng = np.random.default_rng(seed)
    session = np.repeat(np.arange(sessions), 4)
    item = rng.integers(len(KINDS), size=sessions)[session] * PER_KIND + rng.integers(
        CLICKED_PER_KIND, size=len(session)
    )
    times = 1_700_000_000 + session * 3600 + np.arange(len(session)) % 4 * 17
    return pd.DataFrame({"session": session, "item": [f"p{one}" for one in item], "time": times})


def kind_of(item):
    return int(item[1:]) // PER_KIND


def ids(answer):
    return [item.id for item in answer.items]
