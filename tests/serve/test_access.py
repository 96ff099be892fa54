"""Who may read, write and see the console."""

import base64
import hashlib

import pytest

from rayrec import InputError
from rayrec.serve.access import Guard, key_digest
from rayrec.serve.schema import Refusal

DIGEST = hashlib.sha256(b"key").digest()
BASIC = {"authorization": f"Basic {base64.b64encode(b'anyone:key').decode()}"}


def statuses(guard, headers):
    for admit in (guard.admit_reader, guard.admit_writer, guard.admit_to_console):
        try:
            yield admit(headers) or 200
        except Refusal as refusal:
            yield refusal.status


def test_an_address_beyond_loopback_needs_a_key_or_an_opt_out():
    assert key_digest("127.0.0.1", public=False) is key_digest("0.0.0.0", public=True) is None
    with pytest.raises(InputError, match="RAYREC_API_KEY"):
        key_digest("0.0.0.0", public=False)


@pytest.mark.parametrize(
    ("digest", "on_loopback", "headers", "expected"),
    [
        (DIGEST, True, {}, [401, 401, 401]),
        (DIGEST, False, {"authorization": "Bearer key"}, [200, 200, 200]),
        (DIGEST, False, {"authorization": "Bearer wrong"}, [401, 401, 401]),
        (DIGEST, False, {"authorization": "Basic é"}, [401, 401, 401]),
        (DIGEST, False, BASIC, [401, 401, 200]),
        (None, False, {"authorization": "Bearer key"}, [200, 403, 403]),
        (None, True, {}, [200, 200, 200]),
        (None, True, {"origin": "http://localhost:8000", "host": "localhost:8000"}, [200, 200, 200]),
        (None, True, {"origin": "http://localhost:3000", "host": "localhost:8000"}, [200, 403, 403]),
        (None, True, {"origin": "null", "host": "localhost:8000"}, [200, 403, 403]),
        (None, True, {"origin": "http://rebound.example:8000", "host": "rebound.example:8000"}, [200, 403, 403]),
    ],
    ids=range(11),
)
def test_reading_writing_and_the_console(digest, on_loopback, headers, expected):
    assert list(statuses(Guard(digest, on_loopback), headers)) == expected
