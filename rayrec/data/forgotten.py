"""The users whom a storage has forgotten. It keeps salted hashes, and never their ids."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rayrec.errors import InputError
from rayrec.storage import Location


@dataclass(frozen=True)
class Digests:
    salt: str = ""
    hashes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, users: Iterable[str], salt: str = "") -> "Digests":
        return cls(salt, frozenset(_digest(salt, user) for user in users))

    def __contains__(self, user: str | None) -> bool:
        return bool(self.hashes) and user is not None and _digest(self.salt, user) in self.hashes

    def among(self, users: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Which entries of a column are of these users."""
        encoded = (users.combine_chunks() if isinstance(users, pa.ChunkedArray) else users).dictionary_encode()
        is_forgotten = np.array([*(user in self for user in encoded.dictionary.to_pylist()), False])
        return is_forgotten[encoded.indices.fill_null(-1).to_numpy()]


@dataclass(frozen=True)
class Forgotten:
    storage: Location

    @property
    def file(self) -> Location:
        return self.storage / "forgotten" / "users.json"

    def digests(self) -> Digests:
        try:
            stored = self.file.read_json()
            return Digests(stored["salt"], frozenset(stored["hashes"]))
        except FileNotFoundError:
            return Digests()
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.file} is damaged. Restore it, or forgotten users would be learned again."
            ) from None

    def add(self, users: Iterable[str]) -> None:
        before = self.digests()
        new = Digests.of(users, before.salt or secrets.token_hex(16))
        self.file.write_json({"salt": new.salt, "hashes": sorted(before.hashes | new.hashes)})


def _digest(salt: str, user: str) -> str:
    """An export may write the user 7 as `7.0`."""
    bare = user[:-2] if user.endswith(".0") and user[:-2].isdigit() else user
    return hashlib.sha256(f"{salt}{bare}".encode(errors="surrogatepass")).hexdigest()[:32]
