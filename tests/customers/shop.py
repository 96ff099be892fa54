"""Generated shops: one whose customers buy the same things again, and one whose purchases come from carts."""

import numpy as np
import pandas as pd

from rayrec.artifacts.bundle import Bundle
from rayrec.evaluation.reranker_gain import try_reranker
from rayrec.retrieval.filters import Filter
from rayrec.testing.logs import fitted
from tests.logs import small_recipe

ITEMS, USERS, START = 400, 250, 1_700_000_000


def regulars(sessions=2500, are_users_random=False):
    """Four in five items are among a customer's own six."""
    rng = np.random.default_rng(0)
    own, user = rng.integers(ITEMS, size=(USERS, 6)), rng.integers(USERS, size=sessions)
    session = np.repeat(np.arange(sessions), 3)
    item = np.where(
        rng.random(len(session)) < 0.8,
        own[user[session], rng.integers(6, size=len(session))],
        rng.integers(ITEMS, size=len(session)),
    )
    user = rng.permutation(user) if are_users_random else user
    names = {"user": [f"customer-{one}-x" for one in user[session]], "item": [f"p{one}" for one in item]}
    return pd.DataFrame({"session": session, **names, "time": START + session * 3600 + np.arange(len(item)) % 3 * 17})


def carts(sessions=1500):
    """Of two items that go into the cart, one is removed and the other bought. Only their types tell which."""
    rng, rows = np.random.default_rng(0), []
    for session in range(sessions):
        kept, removed, *viewed = rng.choice(ITEMS, 4, replace=False)
        mixed = [(kept, "Cart"), (removed, "Cart"), *((one, "view") for one in viewed)]
        events = [
            (viewed[0], "view"),
            *(mixed[i] for i in rng.permutation(4)),
            (removed, "remove_from_cart"),
            (kept, "purchase"),
        ]
        rows += [(session, f"p{item}", kind, START + session * 3600 + 9 * at) for at, (item, kind) in enumerate(events)]
    return pd.DataFrame(rows, columns=["session", "item", "event_type", "time"])


def bundle_of(fold, name="sasrec", **values):
    model = fitted(recipe := small_recipe(name, **{"train_epochs": 1} | values), fold)
    bundle = Bundle(recipe, fold.catalogue, model)
    return Bundle(recipe, fold.catalogue, model, try_reranker(bundle.pipeline, fold, Filter(), "mrr@20", 0).reranker)
