"""DuckDB over Arrow tables, and users' text made safe for a query."""

from collections.abc import Iterable
from functools import cache

import duckdb
import pyarrow as pa


def sql(query: str, rows: pa.Table) -> pa.Table:
    """Run a query on `rows`, in UTC, with no access to files or the network.

    Only a plain projection keeps their order. A join does not, and DuckDB makes one of a long `IN` list.
    """
    with _database().cursor() as connection:
        connection.execute("SET TimeZone = 'UTC'").register("rows", rows)
        return connection.sql(query).to_arrow_table()


@cache  # opening one takes far longer than a query of a small log
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "autoinstall_known_extensions": False})


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def listed(texts: Iterable[str]) -> str:
    """What follows `IN`. With no texts, nothing is in it."""
    return f"({', '.join(map(literal, texts)) or 'chr(0)'})"
