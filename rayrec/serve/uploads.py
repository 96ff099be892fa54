"""Receiving bodies, so that clients who stall cost a bounded amount and hold up nobody else."""

import asyncio

from starlette.types import Receive

from rayrec.serve.schema import MAX_BODY_BYTES, Refusal

UPLOAD_SECONDS = 30
MAX_UPLOADS = 1024
MAX_HELD_BYTES = 64 * MAX_BODY_BYTES


class Uploads:
    """Where too many bodies are unfinished, or too much of them is held, the oldest are given up."""

    def __init__(self) -> None:
        self._unfinished: dict[asyncio.Timeout, int] = {}  # the bytes so far, oldest first
        self._held = 0

    async def read(self, receive: Receive) -> bytearray:
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS) as upload:
                self._unfinished[upload] = 0
                while True:
                    self._make_room()
                    message = await receive()
                    body += message.get("body", b"")
                    if len(body) > MAX_BODY_BYTES:
                        raise Refusal(413, f"body: more than {MAX_BODY_BYTES} bytes.")
                    if message["type"] == "http.disconnect":
                        raise TimeoutError
                    if not message.get("more_body"):
                        return body
                    if upload in self._unfinished:
                        self._held += len(body) - self._unfinished[upload]
                        self._unfinished[upload] = len(body)
        except TimeoutError:
            raise Refusal(408, "body: it did not arrive in time.", {"Connection": "close"}) from None
        finally:
            self._held -= self._unfinished.pop(upload, 0)

    def _make_room(self) -> None:
        while len(self._unfinished) > MAX_UPLOADS or self._held > MAX_HELD_BYTES:
            oldest = next(iter(self._unfinished))
            self._held -= self._unfinished.pop(oldest)
            if not oldest.expired():
                oldest.reschedule(0)
