"""One replica under `wrk` on 127.0.0.1, beside a plain Ray Serve deployment of the same bundle."""

import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict

import torch
from ray import serve

import rayrec
from benchmarks.bundles import diginetica_bundles
from benchmarks.common import report
from rayrec.artifacts.releases import ReleaseStore
from rayrec.cluster.session import ray_session
from rayrec.config.serving import ServeConfig
from rayrec.request import MAX_K
from rayrec.serve.app import roll_out
from rayrec.serve.staging import stage
from rayrec.storage import Location

CONNECTIONS = 64
STALLED_UPLOADS, HEAVY_CLIENTS = 500, 8
SCRIPT = """
local requests, sent = {}, 0
function init() for body in io.lines("%s") do requests[#requests + 1] = wrk.format("POST", nil, nil, body) end end
function request() sent = sent + 1 return requests[sent %% #requests + 1] end
%s
function done(summary, latency)
  local function ms(share) return latency:percentile(share) / 1e3 end
  io.write(string.format('{"rps": %%.0f, "p50": %%.2f, "p90": %%.2f, "p99": %%.2f, "failed": %%d}',
    summary.requests / summary.duration * 1e6, ms(50), ms(90), ms(99), summary.errors.status + summary.errors.timeout))
end
"""


@serve.deployment
class Plain:
    def __init__(self, path):
        torch.set_num_threads(1)
        self.model = rayrec.load(path)

    async def __call__(self, request):
        return asdict(self.model.recommend(**await request.json()))


def run(bench, case="all"):
    """`serving:heavy` measures only light requests beside stalled uploads and heavy clients."""
    bundles, prefixes = diginetica_bundles(bench)
    bodies, store = bench.storage / "bodies.jsonl", ReleaseStore(Location.of(bench.storage / "serving"))
    bodies.write_text("\n".join(json.dumps({"items": prefix, "k": 20}) for prefix in prefixes))
    with ray_session():
        if case != "heavy":
            _beside_plain_serve(bundles, bodies, store)
        roll_out(store, stage(store, str(bundles["sr_ian+reranker"]), ServeConfig(max_replicas=1)))
        _beside_heavy_clients(bodies)


def _beside_plain_serve(bundles, bodies, store):
    serve.run(Plain.bind(str(bundles["sr_ian"])), logging_config={"log_level": "ERROR"})
    # Its router backs off when many requests wait, so it gets the load that suits it best.
    plain = max((wrk(bodies, connections) for connections in (4, 4, 16, CONNECTIONS)), key=lambda one: one["rps"])
    plain_lone = wrk(bodies, 1)
    report(model="sr_ian, plain Ray Serve", rps=plain["rps"], lone_ms=plain_lone["p50"])
    serve.shutdown()
    for name, path in bundles.items():
        roll_out(store, stage(store, str(path), ServeConfig(max_replicas=1)))
        full, lone = _saturated(bodies), wrk(bodies, 1)
        half = wrk(bodies, CONNECTIONS, pause_ms=2000 * CONNECTIONS / full["rps"])
        ratios = {"rps_ratio": full["rps"] / plain["rps"], "lone_ratio": lone["p50"] / plain_lone["p50"]}
        report(model=name, rps=full["rps"], failed=full["failed"], lone_ms=lone["p50"], **ratios, half_load=half)


def _beside_heavy_clients(bodies):
    heavy_body = bodies.with_name("heavy.jsonl")
    heavy_body.write_text(json.dumps(json.loads(bodies.read_text().split("\n")[0]) | {"k": MAX_K}))
    wrk(bodies, 1, seconds=2)
    for connections in (1, 8):
        alone = wrk(bodies, connections, seconds=8)
        with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
            for _ in range(STALLED_UPLOADS):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", 8000)))
                client.sendall(b"POST /recommend HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
            heavy = pool.submit(wrk, heavy_body, HEAVY_CLIENTS, seconds=11)
            time.sleep(2)
            beside = wrk(bodies, connections, seconds=8)
        ratios = {f"{key}_ratio": beside[key] / alone[key] for key in ("p50", "p99")}
        report(light_clients=connections, **ratios, alone=alone, beside=beside, heavy=heavy.result())
        time.sleep(1)


def _saturated(bodies):
    wrk(bodies, CONNECTIONS, seconds=2)
    return wrk(bodies, CONNECTIONS, seconds=4)


def wrk(bodies, connections, seconds=3, pause_ms=0, url="http://127.0.0.1:8000/recommend"):
    script = bodies.with_suffix(".lua")
    script.write_text(
        SCRIPT % (bodies, f"function delay() return math.random() * {2 * pause_ms} end" if pause_ms else "")
    )
    words = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout=10s",
        "-s",
        script,
        url,
    ]
    return json.loads(subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()[-1])
