"""Load on 127.0.0.1, bounded in time."""

import asyncio
import contextlib
import json
import socket
import threading
import time
from collections import Counter
from urllib.parse import urlsplit

import aiohttp

from rayrec.cluster.internals import serve_client

BODY = json.dumps({"items": ["mugs-3", "mugs-4"]})


@contextlib.contextmanager
def traffic(url, clients, body=BODY, pause=0.0, headers=None):
    """Counts answers by the version that gave them, and failures by their status or exception."""
    outcomes, stop, deadline = Counter(), threading.Event(), time.monotonic() + 600

    async def client(session):
        while not stop.is_set() and time.monotonic() < deadline:
            try:
                async with session.post(url, data=body, headers=headers) as answer:
                    outcomes[
                        json.loads(await answer.read()).get("version") if answer.status == 200 else answer.status
                    ] += 1
            except aiohttp.ClientError as error:
                outcomes[type(error).__name__] += 1
            await asyncio.sleep(pause)

    async def run():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    thread = threading.Thread(target=asyncio.run, args=(run(),))
    thread.start()
    try:
        yield outcomes
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def stalled_uploads(url, count):
    """Connections that have sent `{`, the first of their body's 100 bytes."""
    address = urlsplit(url)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", address.port))) for _ in range(count)]
        for client in clients:
            client.sendall(f"POST {address.path} HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{{".encode())
        yield clients


def replicas(app):
    deployment = serve_client().get_serve_details()["applications"][app]["deployments"]["recommender"]
    return [replica["pid"] for replica in deployment["replicas"] if replica["state"] == "RUNNING"]
