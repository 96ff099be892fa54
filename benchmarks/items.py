"""Items' attributes: their accuracy, new items, noise, the training rate, and encoding a million titles.

Cases: amazon_beauty, diginetica, tmall, cold, noise, rate, titles.
"""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.common import cpu_seconds, report, trainer_of
from benchmarks.procedure import figures, fitted, paired, ranks_of, refitted
from rayrec.data.shards import catalogue_of
from rayrec.data.text import WORDS, AttributeEncoder

PINS = {"train.epochs": 6}
AT_10, AT_20 = ("recall@10", "ndcg@10"), ("recall@20", "mrr@20")


def run(bench, *cases):
    for case in cases or (["rate"] if bench.quick else ["amazon_beauty", "diginetica", "tmall", *STUDIES]):
        STUDIES[case](bench) if case in STUDIES else accuracy(bench, case)


def folds(bench, log, table=None):
    shards = bench.shards(log, {"data.items_path": str(table or bench.data / log / "items.csv.gz")})
    return shards.fold("valid"), shards.fold("test")


def accuracy(bench, log):
    """The figures by ids alone are the `accuracy` part's."""
    (valid, test), is_beauty = folds(bench, log), log == "amazon_beauty"
    metrics = AT_10 if is_beauty else AT_20
    bundle, verdict = refitted(valid, test, "sr_ian", PINS, is_beauty, metrics[1])
    for row, one in {"reranked": bundle, "alone": replace(bundle, reranker=None)}.items():
        report(log=log, row=row, **figures(ranks_of(one, test.held_out), test.held_out, metrics))
    report(log=log, row="validation", **verdict.as_json())


def cold(bench):
    """A tenth of the items lose all their events in training and validation. They stay in the item table."""
    valid, test = folds(bench, "amazon_beauty")
    ids = np.sort(test.catalogue.items.ids.to_numpy(zero_copy_only=False))
    withheld = pa.array(ids[np.random.default_rng(0).random(len(ids)) < 0.1], pa.large_string())

    def without(fold):
        catalogue, is_cold = fold.catalogue, np.zeros(len(fold.catalogue.items), bool)
        is_cold[catalogue.items.encode(withheld)] = True
        train = fold.train.keeping(~is_cold[fold.train.events.items])
        rest = catalogue_of(train, catalogue.items, catalogue.users, True, catalogue.context, catalogue.attributes)
        return replace(fold, catalogue=rest, train=train), is_cold[fold.held_out.targets]

    (valid, is_cold_in_valid), (test, is_cold) = without(valid), without(test)
    valid = replace(valid, held_out=valid.held_out[~is_cold_in_valid])
    for attributes in (True, False):
        bundle, _ = refitted(valid, test, "sasrec", PINS | {"model.attributes": attributes}, True, "ndcg@10")
        ranks = ranks_of(bundle, test.held_out)
        for row, among in {"withheld": is_cold, "others": ~is_cold}.items():
            report(
                attributes=attributes, row=row, queries=int(among.sum()), **figures(ranks, test.held_out, AT_10, among)
            )


def noise(bench):
    """Beauty's attributes, dealt out to the items at random. The rows are what validation chooses from."""
    table = pyarrow.csv.read_csv(bench.data / "amazon_beauty" / "items.csv.gz")
    dealt = table["item_id"].take(np.random.default_rng(0).permutation(len(table)))
    bench.storage.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(table.set_column(0, "item_id", dealt), file := bench.storage / "noise.csv")
    valid, _ = folds(bench, "amazon_beauty", file)
    noisy, plain = (
        ranks_of(fitted(valid, "sasrec", PINS | {"model.attributes": on}, True), valid.held_out) for on in (True, False)
    )
    report(row="ids alone", **figures(plain, valid.held_out, AT_10))
    report(row="noise, less ids alone", **paired(noisy, plain, valid.held_out, AT_10))


def rate(bench):
    """Steps with and without attributes take turns."""
    valid, _ = folds(bench, "amazon_beauty")
    for name in ("sr_ian", "sasrec", "fpmc"):
        for bfloat16 in (True, False):
            pins = {"train.mixed_precision": bfloat16}
            trainers = [trainer_of(valid, name, pins | {"model.attributes": on}) for on in (True, False)]
            seconds = np.array(
                [[cpu_seconds(lambda one=one: one.step(one.feed.batches)) for one in trainers] for _ in range(30)]
            )
            described, plain = np.median(seconds, axis=0)
            report(model=name, bfloat16=bfloat16, share_of_rate=float(plain / described))


def titles(bench):
    """Each is eight of the words in Beauty's titles, by their frequency."""
    real = pyarrow.csv.read_csv(bench.data / "amazon_beauty" / "items.csv.gz")["title"].drop_null().to_pylist()
    words = np.array(" ".join(real).split(), dtype=object)
    columns = {"title": pa.array(map(" ".join, np.random.default_rng(0).choice(words, (1_000_000, 8))))}
    began = time.process_time()
    vectors = AttributeEncoder.fit(columns, {"title": "text"}, WORDS).encode(columns)
    report(titles=len(vectors), cpu_seconds=time.process_time() - began)


STUDIES = {"cold": cold, "noise": noise, "rate": rate, "titles": titles}
