"""How queries are judged."""

from pydantic import PositiveInt

from rayrec.config.base import Config

METRICS = [f"{kind}@{cutoff}" for kind in ("recall", "mrr", "ndcg") for cutoff in (1, 5, 10, 20)]


class EvalConfig(Config):
    exclude_seen: bool = False
    """Never recommend an item of the history: in the search, in the test, and as the served default."""
    sampled_negatives: PositiveInt | None = None
    """Also rank the target among this many seeded negatives, as some papers do. Reported apart, as `sampled`."""
    reveal_target_time: bool = False
    """Tell the model when the target was clicked, as Flida's paper does. Otherwise it gets the last event's time."""
    max_valid_queries: PositiveInt = 100_000
    """A larger validation part is sampled down to this."""
