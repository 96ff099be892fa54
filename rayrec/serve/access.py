"""Who may ask. The key comes from the environment, and only its digest reaches the cluster."""

import hashlib
import hmac
import ipaddress
import os

from rayrec.artifacts.releases import Release
from rayrec.config.serving import ServeConfig
from rayrec.errors import InputError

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


def is_allowed(authorization: str, digest: bytes) -> bool:
    scheme, _, key = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(hashlib.sha256(key.encode("latin-1")).digest(), digest)
