"""The SQL that turns a row of text cells into a typed event, or says why the row is dropped."""

from collections.abc import Mapping, Sequence

from rayrec.config.data import Role
from rayrec.data.reading.sql import literal

NO_VALUE = r"('', '\N', 'NA', 'N/A', 'n/a', 'NaN', 'nan', 'null', 'NULL', 'None')"
PRICE = r"TRY_CAST(if(contains(price, ','), regexp_replace(price, '^(\d+),(\d\d?)$', '\1.\2'), price) AS FLOAT)"
MANGLED = r"contains({0}, chr(10)) OR (contains({0}, '+') AND regexp_matches({0}, '^\d([.,]\d+)?[eE]\+\d+$'))"
NOT_AN_ID = "is not an id; a spreadsheet or a stray quote may have changed it"


def typing_query(columns: Mapping[Role, str], key: Role, time_sql: str, event_types: Sequence[str] | None) -> str:
    """`columns` has the file's name for each role, and `key` is the role whose events belong together."""
    checks: list[tuple[Role, str, str]] = [
        ("item", "coalesce(item, '') = ''", "is empty"),
        ("item", MANGLED.format("item"), NOT_AN_ID),
        (key, f"coalesce(key, '') IN {NO_VALUE}", "is empty"),
        ("session", MANGLED.format("session"), NOT_AN_ID),
        ("user", MANGLED.format("known_user"), NOT_AN_ID),
        ("time", "typed_time IS NULL", "is not a time that rayrec knows; data.time_format can say how to read it"),
        ("price", f"price NOT IN {NO_VALUE} AND NOT coalesce(isfinite(typed_price), false)", "is not a plain number"),
        ("order", "typed_order IS NULL", "is not a number"),
        ("order", "abs(typed_order) >= 2 ** 53", "is too large to order by; data.columns.order= ignores the column"),
    ]
    faults = " ".join(
        f"WHEN {condition} THEN {_complaint(role, columns[role], text)}"
        for role, condition, text in checks
        if role in columns
    )
    kinds = ", ".join(literal(kind.lower()) for kind in event_types or ())
    return f"""
        WITH typed AS (
            SELECT *,
                if("user" IN {NO_VALUE}, NULL, "user") AS known_user,
                {"session" if key == "session" else "known_user"} AS key,
                CAST({time_sql} AS BIGINT) AS typed_time,
                {PRICE} AS typed_price,
                TRY_CAST("order" AS DOUBLE) AS typed_order
            FROM rows)
        SELECT coalesce(key, '') AS key, known_user AS "user", item, typed_time AS time, typed_price AS price,
            typed_order AS "order", row, _line,
            coalesce(_fault, CASE {faults} END) AS fault,
            CASE WHEN _fault IS NOT NULL THEN 'unreadable'
                WHEN blank THEN 'empty_row'
                WHEN item = {literal(columns["item"])} AND "{key}" = {literal(columns[key])} THEN 'repeated_header'
                WHEN NOT wanted THEN 'where'
                WHEN {f"lower(coalesce(event, '')) NOT IN ({kinds})" if kinds else "false"} THEN 'event_type'
                WHEN fault IS NOT NULL THEN 'unreadable'
            END AS dropped
        FROM typed"""


def _complaint(role: Role, column: str, text: str) -> str:
    before, after = literal(f"column {column!r}: '"), literal(f"' {text}")
    return f'concat({before}, replace(left("{role}", 60), chr(10), chr(32)), {after})'
