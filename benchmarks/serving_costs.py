"""What logging, a second arm and filters cost over HTTP. Each case has a replica, and `wrk` loads them in turn."""

import json
from statistics import median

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


def run(bench):
    bundles, prefixes = diginetica_bundles(bench)
    bundle = str(bundles["sr_ian+reranker"])
    requests = [{"items": prefix, "k": 20, "user": f"user-{number}"} for number, prefix in enumerate(prefixes)]
    with ray_session():
        cases = {
            "one arm, no log": (_deploy(bench, bundle, "plain", log_days=0), requests),
            "one arm, logged": (_deploy(bench, bundle, "logged"), requests),
            "two arms of a half, logged": (_deploy(bench, bundle, "half", share=0.5), requests),
            "a new arm of a tenth, logged": (_deploy(bench, bundle, "tenth", share=0.1), requests),
        }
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
