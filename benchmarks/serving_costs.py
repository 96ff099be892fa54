"""What logging, a second arm and filters cost over HTTP. Each case has a replica, and `wrk` loads them in turn."""

import json
from statistics import median

import numpy as np

import rayrec
from benchmarks.bundles import diginetica_bundles
from benchmarks.common import report
from benchmarks.serving import CONNECTIONS, wrk
from rayrec.artifacts.releases import ReleaseStore
from rayrec.cluster.session import ray_session
from rayrec.config.serving import ServeConfig
from rayrec.serve.app import roll_out
from rayrec.serve.experiments import beside
from rayrec.serve.staging import stage
from rayrec.storage import Location

ROUNDS, SECONDS = 7, 4


def run(bench, case="all"):
    """`serving_costs:arms` and `serving_costs:where` measure one half each."""
    bundles, prefixes = diginetica_bundles(bench)
    bundle = str(bundles["sr_ian+reranker"])
    requests = [{"items": prefix, "k": 20, "user": f"user-{number}"} for number, prefix in enumerate(prefixes)]
    with ray_session():
        if case != "where":
            _arms(bench, bundle, requests)
        if case != "arms":
            _filters(bench, bundle, requests)


def _arms(bench, bundle, requests):
    urls = {
        "one arm, no log": _deploy(bench, bundle, "plain", log_days=0),
        "one arm, logged": _deploy(bench, bundle, "logged"),
        "two arms of a half, logged": _deploy(bench, bundle, "half", share=0.5),
        "a new arm of a tenth, logged": _deploy(bench, bundle, "tenth", share=0.1),
    }
    _compare(bench, {name: (url, requests) for name, url in urls.items()})


def _filters(bench, bundle, requests):
    """Items get two categories at random, and each request asks for a random value of one."""
    rng, model, groups = np.random.default_rng(0), rayrec.load(bundle), {"half": 2, "thousandth": 1000}
    ids = model.bundle.catalogue.items.ids.to_pylist()
    model.add_items({"id": item} | {name: f"g{rng.integers(size)}" for name, size in groups.items()} for item in ids)
    model.bundle.save(described := Location.of(bench.storage / "timed" / "described"))
    url = _deploy(bench, str(described), "filtered")
    cases = {"no where": (url, requests)}
    for name, size in groups.items():
        cases[f"where keeps a {name}"] = url, [one | {"where": {name: f"g{rng.integers(size)}"}} for one in requests]
    _compare(bench, cases)


def _deploy(bench, bundle, app, share=None, **settings):
    """Both arms have the same weights, each in its own memory."""
    store = ReleaseStore(Location.of(bench.storage / "serving" / app))
    release = stage(store, bundle, ServeConfig(app=app, route=f"/{app}", max_replicas=1, **settings))
    return f"{roll_out(store, beside(release, release, share))}/recommend"


def _compare(bench, cases):
    """Each against the first of the same round."""
    rates = {name: [] for name in cases}
    for _ in range(ROUNDS + 1):
        for name, (url, requests) in cases.items():
            (bodies := bench.storage / "bodies.jsonl").write_text("\n".join(map(json.dumps, requests)))
            rates[name].append(wrk(bodies, CONNECTIONS, SECONDS, url=url))
    first = next(iter(rates.values()))[1:]
    for name, (_, *rounds) in rates.items():  # the first round warms up
        ratios = sorted(round(own["rps"] / other["rps"], 3) for own, other in zip(rounds, first, strict=True))
        rps, failed = median(one["rps"] for one in rounds), sum(one["failed"] for one in rounds)
        report(case=name, rps=rps, ratio=median(ratios), lowest=ratios[0], highest=ratios[-1], failed=failed)
