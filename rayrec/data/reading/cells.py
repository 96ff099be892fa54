"""The SQL that turns a row of text cells into a typed event, or says why the row is dropped."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from rayrec.config.data import NO_ID, NO_VALUE, DataConfig, Role
from rayrec.data.reading.columns import ROLES
from rayrec.data.reading.sql import listed, literal
from rayrec.data.reading.times import NUMBER, ROUNDED

ID_ROLES: tuple[Role, ...] = ("item", "session", "user", "visitor")
EMPTY = listed(NO_VALUE)
# A comma before three digits is a thousands mark only where a decimal point or a second comma shows it. Beside a
# currency, a point before three digits is just as doubtful.
PRICE = r"""coalesce(TRY_CAST(price AS FLOAT), list_transform(
    [regexp_replace(price, '[\p{Sc}\p{Z}'']|^[A-Z]{3}\b|\b[A-Z]{3}$', '', 'g')], lambda bare: TRY_CAST(CASE
        WHEN regexp_full_match(bare, '-?\d{1,3}(,\d{2,3})*,\d{3}(\.\d+|,\d{3})') THEN replace(bare, ',', '')
        WHEN regexp_full_match(bare, '-?(\d+|\d{1,3}(\.\d{3})+),\d\d?') THEN replace(replace(bare, '.', ''), ',', '.')
        WHEN NOT regexp_full_match(bare, '-?[1-9]\d{0,2}\.\d{3}') THEN bare END AS FLOAT))[1])"""
IS_BAD_PRICE = f"price NOT IN {EMPTY} AND NOT coalesce(isfinite(typed_price), false)"
WHOLE_FLOAT = r"^(-?\d+)\.0$"
MANGLED = r"contains({0}, chr(10)) OR (contains({0}, '+') AND regexp_matches({0}, '^\d([.,]\d+)?[eE]\+\d+$'))"
MEND = "Mend the row, or drop such rows with data.allow_bad_rows=true."
EXPORT_AGAIN = "Export the log again, and do not save it from a spreadsheet."
NOT_AN_ID = f"is not an id; a spreadsheet or a stray quote may have changed it. {EXPORT_AGAIN}"
NOT_A_TIME = f"is not a time that rayrec knows; data.time_format can say how to read it. {MEND}"
STRAY_TIME = f"lies far from the log's other times. {MEND} If it is right, set data.check_times=false."
NOT_A_PRICE = (
    "is not a plain number. Mend it, say how to read it with data.expressions.price, or set data.columns.price=."
)


@dataclass(frozen=True)
class Typing:
    """How one log's cells become events."""

    config: DataConfig
    key: Role  # whose events belong together
    time_sql: str = "NULL"
    period: tuple[int, int] | None = None  # outside which a time is a stray
    guests: tuple[str, ...] = ()

    def query(self, columns: Mapping[Role, str], extras: Collection[str]) -> str:
        """`columns` has the file's name for each role. `extras` may have `event` and `attributes`, to pass on."""
        config, key = self.config, self.key
        ids = ", ".join(f'{id_sql(role, config)} AS "{role}"' for role in ID_ROLES if role in columns)
        absent = "".join(f', NULL::VARCHAR AS "{role}"' for role in ROLES if role not in columns)
        kinds = listed(kind.lower() for kind in config.events or ())
        kind = (
            f"if(coalesce(trim(event), '') IN {EMPTY}, 'none', lower(trim(event)))" if "event" in columns else "event"
        )
        return f"""
            WITH typed AS (
                SELECT *,
                    if("user" IN {listed(NO_VALUE + self.guests)}, NULL, "user") AS known_user,
                    if(visitor IN {self._no_id}, NULL, visitor) AS known_visitor,
                    {self._key_sql(columns)} AS key,
                    CAST({self.time_sql} AS BIGINT) AS typed_time,
                    {PRICE} AS typed_price,
                    TRY_CAST("order" AS DOUBLE) AS typed_order
                FROM (SELECT *, {NUMBER} FROM (SELECT * REPLACE ({ids}){absent} FROM rows)))
            SELECT coalesce(key, '') AS key, {"known_user" if "user" in columns else "known_visitor"} AS "user", item,
                typed_time AS time, typed_price AS price, typed_order AS "order", detail, row, _line,
                {"attributes," * ("attributes" in extras)} {f"{kind} AS event," * ("event" in extras)}
                coalesce(_fault || {literal(f". {MEND}")}, CASE {self._faults(columns)} END) AS fault,
                CASE WHEN _fault IS NOT NULL THEN 'unreadable'
                    WHEN blank THEN 'empty_row'
                    WHEN item = {literal(columns["item"])} AND "{key}" = {literal(columns[key])} THEN 'repeated_header'
                    WHEN NOT wanted THEN 'where'
                    WHEN {f"lower(coalesce(event, '')) NOT IN {kinds}" if config.events else "false"} THEN 'event_type'
                    WHEN coalesce(item, '') IN {listed(["", *config.no_item])} THEN 'no_item'
                    WHEN key IS NULL AND "user" IN {listed(self.guests)} THEN 'guest'
                    WHEN TRY_CAST(quantity AS DOUBLE) <= 0 THEN 'return'
                    WHEN fault IS NOT NULL THEN 'unreadable'
                END AS dropped
            FROM typed"""

    @property
    def _no_id(self) -> str:
        """What a tracker writes for a session or a visitor that it does not know."""
        return listed(NO_ID) if self.config.infer_columns else EMPTY

    def _key_sql(self, columns: Mapping[Role, str]) -> str:
        if self.key == "visitor":
            return "coalesce(known_visitor, known_user)"
        if self.key == "user":
            return "coalesce(known_user, known_visitor)"
        # Some trackers number sessions by the second at which they start, so that visitors share an id.
        if {"user", "visitor"} <= columns.keys():
            return f"if(session IN {self._no_id}, NULL, session || coalesce('@' || known_visitor, ''))"
        return "session"

    def _faults(self, columns: Mapping[Role, str]) -> str:
        is_stray = "typed_time NOT BETWEEN {} AND {}".format(*self.period) if self.period else "false"
        checks: list[tuple[Role, str, str]] = [
            ("item", MANGLED.format("item"), NOT_AN_ID),
            (self.key, f"coalesce(key, '') IN {self._no_id if self.key == 'session' else EMPTY}", f"is empty. {MEND}"),
            ("session", MANGLED.format("session"), NOT_AN_ID),
            ("user", MANGLED.format("known_user"), NOT_AN_ID),
            ("visitor", MANGLED.format("known_visitor"), NOT_AN_ID),
            (
                "time",
                ROUNDED if self.config.check_times else "false",
                f"is a time that has been rounded. {EXPORT_AGAIN}",
            ),
            ("time", "typed_time IS NULL", NOT_A_TIME),
            ("time", is_stray, STRAY_TIME),
            ("price", IS_BAD_PRICE, NOT_A_PRICE),
            ("order", "typed_order IS NULL", f"is not a number. {MEND} data.columns.order= ignores the column."),
            (
                "order",
                "abs(typed_order) >= 2 ** 53",
                "is too large to order by. data.columns.order= ignores the column.",
            ),
        ]
        return " ".join(
            f"WHEN {condition} THEN {complaint(role, columns[role], text)}"
            for role, condition, text in checks
            if role in columns
        )


def id_sql(role: str, config: DataConfig) -> str:
    """A column of ids, without what is no part of them."""
    text = f'"{role}"'
    if config.trim_ids:
        may_be_padded = f"strlen({text}) <> length({text}) OR starts_with({text}, ' ') OR ends_with({text}, ' ')"
        trimmed = rf"regexp_replace({text}, '^[\p{{Z}}\p{{Cf}}]+|[\p{{Z}}\p{{Cf}}]+$', '', 'g')"
        text = f"CASE WHEN {may_be_padded} THEN {trimmed} ELSE {text} END"
    return rf"regexp_replace({text}, '{WHOLE_FLOAT}', '\1')" if config.point_zero == "strip" else text


def without_point_zero(texts: pa.Array) -> pa.Array:
    """pandas writes whole numbers as floats in a column with a gap."""
    return pc.replace_substring_regex(texts, WHOLE_FLOAT, r"\1")


def complaint(role: Role, column: str, text: str) -> str:
    before, after = literal(f"column {column!r}: '"), literal(f"' {text}")
    return f'concat({before}, replace(left("{role}", 60), chr(10), chr(32)), {after})'
