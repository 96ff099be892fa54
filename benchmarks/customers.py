"""Users' earlier sessions and event types: their accuracy on test, and what a million users cost a replica.

Cases: online_retail, retailrocket_events, taobao_events, million.
"""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa

import rayrec
from benchmarks.common import report
from benchmarks.procedure import figures, fitted, paired, ranks_of, refitted, verdict_on, with_reranker
from rayrec.data.catalogue import Vocabulary
from rayrec.data.sessions import ANONYMOUS, offsets_of
from rayrec.evaluation.first_items import evaluate_first_items
from rayrec.reranking.features import features_for
from rayrec.reranking.network import Reranker
from rayrec.retrieval.filters import Filter
from rayrec.storage import Location

METRICS = ("recall@20", "mrr@20")
PINS = {"train.epochs": 6}


def run(bench, *cases):
    for case in cases or (["retailrocket_events"] if bench.quick else ["online_retail", *PURCHASES, "million"]):
        purchases(bench, case) if case in PURCHASES else {"online_retail": history, "million": million}[case](bench)


def history(bench):
    shards = bench.shards("online_retail")
    valid, test = shards.fold("valid"), shards.fold("test")
    validated, tested = (fitted(fold, "sasrec", PINS) for fold in (valid, test))
    strangers = replace(valid.held_out.histories, users=np.full(len(valid.held_out), ANONYMOUS))
    without_users = replace(valid, held_out=replace(valid.held_out, histories=strangers, next_visits=None))
    personal, plain = (
        with_reranker(tested, verdict_on(validated, fold).reranker, test) for fold in (valid, without_users)
    )
    ranks, plain_ranks = (ranks_of(bundle, test.held_out) for bundle in (personal, plain))
    report(row="with history", queries=len(ranks), **figures(ranks, test.held_out, METRICS))
    report(row="without", **figures(plain_ranks, test.held_out, METRICS))
    report(row="paired gain", **paired(ranks, plain_ranks, test.held_out, METRICS))
    first = evaluate_first_items(personal.pipeline, test.held_out.next_visits, Filter())
    for row, one in ({"first_items": first} | first["baselines"]).items():
        report(row=row, visits=one["queries"], precision=one["precision@20"], margin=one["margin"]["precision@20"])


def purchases(bench, log, parts=("valid", "test")):
    """Each user has one sequence, cut in time, so that the rule and both models see the same carts."""
    shards = bench.shards(log, {"data.sessions": "user", "data.target_events": ["purchase"]})
    valid, test = map(shards.fold, parts)
    queries = test.held_out
    rows = {
        row: ranks_of(refitted(valid, test, "sasrec", PINS | {"model.event_types": on})[0], queries)
        for row, on in (("with types", True), ("types hidden", False))
    }
    rows["the cart"] = cart_ranks(queries, test.catalogue)
    for row, ranks in rows.items():
        new = figures(ranks, queries, METRICS, queries.is_new_to_user)
        behind = paired(rows["with types"], ranks, queries, METRICS)
        report(log=log, row=row, queries=len(ranks), **figures(ranks, queries, METRICS), behind=behind, new_to_user=new)
    report(log=log, new_to_user=int(queries.is_new_to_user.sum()))


def cart_ranks(queries, catalogue):
    """What was put in the cart and not bought since, newest first; and then the most popular items."""
    (cart, purchase), histories = map(queries.types.place, ("cart", "purchase")), queries.histories
    popular, ranks = np.argsort(-catalogue.popularity)[:40].tolist(), np.full(len(queries), np.inf)
    for row, target in enumerate(queries.targets.tolist()):
        events, held = histories.events[histories.starts[row] : histories.stops[row]], {}
        for item, kind in zip(events.items.tolist(), events.types.tolist(), strict=True):
            if kind in (cart, purchase):
                held.pop(item, None)
            if kind == cart:
                held[item] = None
        listed = list(dict.fromkeys([*reversed(held), *popular]))[:20]
        ranks[row] = listed.index(target) + 1 if target in listed else np.inf
    return ranks


def million(bench, users=1_000_000, sessions_each=3):
    """Diginetica's catalogue and sessions, each session given to many users. The weights are untrained."""
    fold, rng = bench.fold("diginetica", 2000), np.random.default_rng(0)
    drawn = rng.integers(len(fold.train), size=users * sessions_each)
    lengths = fold.train.lengths[drawn]
    events = fold.train.events[
        np.repeat(fold.train.offsets[drawn] - offsets_of(lengths)[:-1], lengths) + np.arange(lengths.sum())
    ]
    events = replace(events, times=np.repeat(np.arange(len(drawn)), lengths) * 10**6)
    sessions = replace(fold.train, events=events, offsets=offsets_of(lengths), users=np.arange(len(drawn)) % users + 1)
    names = Vocabulary(pa.array([f"customer-{number:012}" for number in range(users)], pa.large_string()))
    shape = replace(fold.catalogue.shape, users=users)
    catalogue = replace(fold.catalogue, users=names, shape=shape, last_time=int(events.times.max()))
    bundle = fitted(
        replace(fold, catalogue=catalogue, train=fold.train.keeping(np.arange(fold.train.offsets[-1]) < 999)),
        "sr_ian",
        {"train.epochs": 1},
    )
    models = {}
    for row, reads_users in (("with history", True), ("without", False)):
        reranker = Reranker(features_for(bundle.model, reads_users))
        with_reranker(bundle, reranker, replace(fold, train=sessions)).save(Location.of(bench.storage / "million"))
        models[row] = rayrec.load(bench.storage / "million")
        tracemalloc.start()
        held = models[row].bundle.catalogue.users
        held.look_up(["customer"])
        index_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        if reads_users:
            firsts = models[row].bundle.reranker.visits().firsts
            report(
                bytes_per_user=(index_bytes + held.ids.nbytes + firsts.nbytes) / users,
                events_per_user=len(events.items) / users,
            )
    histories = fold.held_out.histories
    requests = [
        {
            "items": catalogue.items.decode(histories.events.items[start:stop]),
            "user": f"customer-{rng.integers(users):012}",
        }
        for start, stop in zip(histories.starts, histories.stops, strict=True)
    ]
    for size in (1, 64):
        seconds = {row: [] for row in models}
        for start in range(0, len(requests) - size, size):
            for row, model in models.items():
                began = time.process_time()
                model.recommend_batch(requests[start : start + size], k=20)
                seconds[row].append((time.process_time() - began) / size)
        slow, quick = (float(np.median(values)) for values in seconds.values())
        report(batch=size, ms_with_history=1000 * slow, ms_without=1000 * quick, ratio=slow / quick)


PURCHASES = ("retailrocket_events", "taobao_events")
