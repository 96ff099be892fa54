"""What logging, a second arm and filters cost over HTTP. Each case has a replica, and `wrk` loads them in turn."""

import json

import numpy as np
import psutil

import rayrec
from benchmarks.bundles import diginetica_bundles
from benchmarks.common import report
from benchmarks.serving import CONNECTIONS, wrk
from rayrec.artifacts.releases import ReleaseStore
from rayrec.cluster.internals import serve_client
from rayrec.cluster.session import ray_session
from rayrec.config.serving import ServeConfig
from rayrec.serve.app import DEPLOYMENT, roll_out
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
    """Each against the first of the same round. On a busy machine, the replica's CPU time is the steadier figure."""
    results = {name: [] for name in cases}
    for _ in range(ROUNDS + 1):
        for name, (url, requests) in cases.items():
            results[name].append(_measure(bench, url, requests))
    first = np.array(next(iter(results.values()))[1:])
    for name, (_, *rounds) in results.items():  # the first round warms up
        (rps, cpu_ms, _), failed = np.median(rounds, axis=0), int(np.sum(rounds, axis=0)[2])
        rates, costs = (np.array(rounds)[:, :2] / first[:, :2]).T
        ratios = {"rps_ratio": np.median(rates), "lowest": rates.min(), "highest": rates.max()}
        report(case=name, rps=rps, **ratios, cpu_ms=cpu_ms, cpu_ratio=np.median(costs), failed=failed)


def _measure(bench, url, requests):
    """Requests a second, the replica's CPU milliseconds for each, and how many failed."""
    (bodies := bench.storage / "bodies.jsonl").write_text("\n".join(map(json.dumps, requests)))
    application = serve_client().get_serve_details()["applications"][url.split("/")[-2]]
    replica = psutil.Process(application["deployments"][DEPLOYMENT]["replicas"][0]["pid"])
    before = sum(replica.cpu_times()[:2])
    found = wrk(bodies, CONNECTIONS, SECONDS, url=url)
    return found["rps"], (sum(replica.cpu_times()[:2]) - before) * 1000 / (found["rps"] * SECONDS), found["failed"]
