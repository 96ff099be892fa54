"""Who may ask, and who may write. The key comes from the environment, and only its digest reaches the cluster."""

import base64
import hashlib
import hmac
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from rayrec.artifacts.releases import Release
from rayrec.config.serving import ServeConfig
from rayrec.errors import InputError
from rayrec.serve.schema import Refusal

KEY_VARIABLE = "RAYREC_API_KEY"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def has_key() -> bool:
    return bool(os.environ.get(KEY_VARIABLE))


def is_public(asked: ServeConfig, last: Release | None, running: bool) -> bool:
    """Whether the next release may do without a key. Only the command's own `serve.public` loosens a server.

    A public server stays so while it runs. A command that merely lacks the key, as one from cron may, is refused.
    """
    if has_key():
        return False
    if "public" in asked.model_fields_set and asked.public:
        return True
    if last is not None and last.keyed:
        raise InputError(
            f"{asked.app} was deployed with a key. Set {KEY_VARIABLE}, or serve.public=true to drop the key."
        )
    return running and last is not None and last.serve.public and "public" not in asked.model_fields_set


def key_digest(host: str, public: bool) -> bytes | None:
    """The digest that requests must match, or None where no key is needed."""
    if key := os.environ.get(KEY_VARIABLE):
        return hashlib.sha256(key.encode()).digest()
    if is_loopback(host) or public:
        return None
    raise InputError(
        f"Serve listens on {host}, beyond loopback. Set {KEY_VARIABLE}, or serve.public=true to let anyone in."
    )


@dataclass(frozen=True)
class Guard:
    """Raises a `Refusal` for a request that may not pass."""

    digest: bytes | None
    on_loopback: bool

    def admit_reader(self, headers: Mapping[str, str]) -> None:
        if self.digest and not self._has_key(headers, "bearer"):
            raise Refusal(401, "Send the API key as 'Authorization: Bearer KEY'.", {"WWW-Authenticate": "Bearer"})

    def admit_writer(self, headers: Mapping[str, str]) -> None:
        if self.digest:
            self.admit_reader(headers)
        elif not self.on_loopback:
            raise Refusal(
                403, f"Beyond loopback this needs a key, and the server has none. Deploy with {KEY_VARIABLE}."
            )
        elif "origin" in headers and not _is_own_origin(headers["origin"], headers.get("host", "")):
            raise Refusal(403, "A web page from another origin may not do this.")

    def admit_to_console(self, headers: Mapping[str, str]) -> None:
        """A browser asks for the key as a password. It then sends that by itself, so only the console accepts it."""
        if not self.digest:
            self.admit_writer(headers)
        elif not (self._has_key(headers, "bearer") or self._has_key(headers, "basic")):
            challenge = {"WWW-Authenticate": 'Basic realm="rayrec", charset="UTF-8"'}
            raise Refusal(401, "Give the API key as the password, with any name.", challenge)

    def _has_key(self, headers: Mapping[str, str], scheme: str) -> bool:
        given, _, credentials = headers.get("authorization", "").partition(" ")
        if given.lower() != scheme or self.digest is None:
            return False
        try:
            key = (
                base64.b64decode(credentials).partition(b":")[2] if scheme == "basic" else credentials.encode("latin-1")
            )
        except ValueError:
            return False
        return hmac.compare_digest(hashlib.sha256(key).digest(), self.digest)


def _is_own_origin(origin: str, host: str) -> bool:
    """Another site can point its own name at 127.0.0.1, so the name must mean loopback too."""
    try:
        return origin == f"http://{host}" and is_loopback(urlsplit(origin).hostname or "")
    except ValueError:
        return False
