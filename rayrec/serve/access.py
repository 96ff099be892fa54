"""Who may ask. The key comes from the environment, and only its digest reaches the cluster."""

import hashlib
import hmac
import ipaddress
import os

from rayrec.errors import InputError

KEY_VARIABLE = "RAYREC_API_KEY"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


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
