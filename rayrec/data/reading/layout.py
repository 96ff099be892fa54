"""How a table's columns give each role. Names decide, and the first rows where names leave a doubt."""

from collections.abc import Sequence
from dataclasses import dataclass

from rayrec.config.data import NO_ID, DataConfig, Role
from rayrec.data.reading.columns import (
    ROLES,
    USUAL_NAMES,
    attribute_columns,
    candidates,
    first_named,
    is_inferred,
    plain,
)
from rayrec.data.reading.formats import Table, explained
from rayrec.data.reading.sql import listed, quoted, sql
from rayrec.errors import InputError, unknown

CLOCK = r"regexp_full_match({0}, '(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)?(\PL?[AP]M)? ?(Z|UTC|[-+][\d:]+)?')"
MIDNIGHT = r"'[ T](0?0:00(:00(\.0+)?)?( ?(Z|UTC|\+00(:?00)?))?|12:00(:00)?\PL?AM)$'"
DAY_ALONE = rf"regexp_full_match(regexp_replace({{0}}, {MIDNIGHT}, ''), '\d{{{{8}}}}|[^:]*\d[-/., ][^:]*[-/., ]\d+')"
INSTANT = r"regexp_matches({0}, '^\d{{9,}}(\.\d*)?$|\d.*[ T]\d\d?:\d\d')"
LIKE_AN_EVENT = "regexp_matches({0}, '(?i)view|click|cart|basket|order|purchase|buy|transaction|wish|fav|like|^pv$')"


@dataclass(frozen=True)
class Layout:
    columns: dict[Role, str]  # as the user would name them
    values: dict[Role, str]  # as SQL
    details: list[str]  # the columns that tell two events of one item and time apart
    used: list[str]
    attributes: dict[str, str]  # the columns that describe the item


def layout_of(tables: Sequence[Table], config: DataConfig) -> Layout:
    """For tables with the same names. Two candidates for a role that the log needs are an error, never a guess."""
    names, where = tables[0].names, tables[0].content
    unused = {"session": config.sessions != "auto", "event": not (config.events or config.infer_columns)}
    roles = [role for role in ROLES if not unused.get(role) and role not in config.expressions]
    given = {role: candidates(names, role, config) for role in roles if getattr(config.columns, role)}
    free = [name for name in names if not any(name in found for found in given.values())]
    beside = next(iter(candidates(names, "item", config)), "").rpartition(".")[0]
    found = {role: given[role] if role in given else candidates(free, role, config, beside) for role in roles}
    found = {role: [name for name in some if _suits(tables, name, role, config)] for role, some in found.items()}
    if len(types := found.get("event", [])) > 1 and not config.events:  # the summary's `columns` shows which it took
        found["event"] = [first_named(types, USUAL_NAMES["event"].split()) or types[0]]
    day, found["time"] = _day_and_time(tables, found.get("time", []), config)
    for role, some in found.items():
        if len(some) > 1:
            both = " and ".join(map(repr, some))
            raise InputError(f"{where}: {both} could each be the {role} column. Choose with data.columns.{role}=NAME.")
        if role in given and not some:
            raise InputError(f"{where}: {unknown(f'{role} column', getattr(config.columns, role), names)}")

    columns = {role: some[0] for role, some in found.items() if some}
    values = {role: quoted(name) for role, name in columns.items()}
    details = candidates(names, "event", config) + found.get("quantity", [])
    user_sql = " ".join([config.where or "", *config.expressions.values()]).casefold()
    attributes = attribute_columns([name for name in names if name not in columns.values()], config)
    needed = (*columns.values(), *details, *attributes.values(), day)
    used = [name for name in names if name in needed or name.casefold() in user_sql]
    if day:
        columns["time"] = f"{day} + {columns['time']}"
        values["time"] = f"regexp_replace({quoted(day)}, {MIDNIGHT}, '') || ' ' || {values['time']}"
    return Layout(columns | config.expressions, values | config.expressions, details, used, attributes)


def _suits(tables: Sequence[Table], name: str, role: Role, config: DataConfig) -> bool:
    """A log of clicks may have an order id and a quantity too, which only its purchases fill."""
    if role == "session" and is_inferred(name, role, config):
        filled = f"coalesce({{0}}, '') NOT IN {listed([*NO_ID, '0'])}"
        return config.split != "leave_one_out" and _share(tables, name, filled) > 0.9
    if role == "quantity" and is_inferred(name, role, config):
        return _share(tables, name, "TRY_CAST({0} AS DOUBLE) = 0") < 0.25
    if (
        role == "event"
        and plain(name) == "type"
        and not (config.columns.event or config.events or config.target_events)
    ):
        return _share(tables, name, LIKE_AN_EVENT) > 0.5  # and not the product's type
    return True


def _day_and_time(tables: Sequence[Table], found: list[str], config: DataConfig) -> tuple[str | None, list[str]]:
    """The column of dates that a time of day must be joined to, if any, and the candidates left for the time."""
    if not config.infer_columns or all(plain(name).endswith("timestamp") for name in found):
        return None, found

    def mostly(shape: str, names: Sequence[str]) -> list[str]:
        return [name for name in names if _share(tables, name, shape, among="{0} <> ''") > 0.5]

    def partners(names: list[str], word: str, other_word: str) -> list[str]:
        """Such as `order_time` for `order_date`."""
        wanted = [plain(name).replace(word, other_word) for name in names]
        return [name for name in tables[0].names if plain(name) in wanted and name not in names]

    days = mostly(DAY_ALONE, found)
    instants = mostly(INSTANT, [name for name in found if name not in days])
    clocks = mostly(CLOCK, [name for name in found if name not in days + instants])
    if len(days + instants + clocks) < len(found):
        return None, found
    if instants:
        return None, instants
    if not clocks and not config.columns.time:
        clocks = mostly(CLOCK, partners(days, "date", "time"))
    if not days:
        usual = candidates(tables[0].names, "time", DataConfig())
        days = mostly(DAY_ALONE, partners(clocks, "time", "date") or usual)
    if clocks and not days and not config.time_format:
        raise InputError(
            f"{tables[0].content}: column {clocks[0]!r} has times of day, and no date. "
            f"""Join the date to it with "data.expressions.time=DATE_COLUMN || ' ' || {clocks[0]}"."""
        )
    return (days[0], clocks) if clocks and len(days) == 1 else (None, found)


def _share(tables: Sequence[Table], name: str, condition: str, among: str = "true") -> float:
    """Of the first rows, those whose value in a column meets a condition."""
    with explained(tables[0].content):
        rows = next((rows for table in tables for rows in table.read([name]) if len(rows)), None)
    if rows is None:
        return 0
    condition, among = condition.format(quoted(name)), among.format(quoted(name))
    return sql(f"SELECT avg(coalesce({condition}, false)::INT) FROM rows WHERE {among}", rows)[0][0].as_py() or 0
