"""What each arm's users did, and which arm is better."""

from collections.abc import Mapping
from datetime import date
from typing import Literal, NamedTuple

import duckdb
from pydantic import BaseModel

from rayrec.artifacts.releases import Arm, Release
from rayrec.data.event_types import NO_SIGN_OF_INTEREST
from rayrec.data.reading.sql import listed, literal
from rayrec.evaluation.sequential import Estimate, critical_value, difference, rate

PURCHASES = ("purchase", "order", "buy", "transaction")
ALPHA = 0.05 / 2  # for each of the two rates, as either may name a winner
# The minute allows for clients' clocks, and for times that are cut to the second.
OUTCOMES_OF_LISTS = f"""CREATE OR REPLACE TEMP VIEW outcomes AS
    WITH clicked AS (
        SELECT DISTINCT request_id FROM events WHERE lower(event) NOT IN {listed(PURCHASES)}
            AND NOT regexp_matches(lower(event), {literal(NO_SIGN_OF_INTEREST.pattern)})),
    bought AS (
        SELECT unit, max(time) AS last_time FROM (
            SELECT unnest(['u' || user, 's' || session, 'r' || request_id]) AS unit, time
            FROM events WHERE lower(event) IN {listed(PURCHASES)})
        GROUP BY unit)
    SELECT served.*, (clicked.request_id IS NOT NULL)::INT AS clicked,
        coalesce(by_list.unit IS NOT NULL OR by_unit.last_time + INTERVAL 1 MINUTE >= time, false)::INT AS bought
    FROM (SELECT *, coalesce('u' || user, 's' || session) AS unit FROM served) AS served
    LEFT JOIN clicked USING (request_id)
    LEFT JOIN bought AS by_unit ON by_unit.unit = served.unit
    LEFT JOIN bought AS by_list ON by_list.unit = 'r' || served.request_id"""
TOTALS = """SELECT arm, count(*), sum(lists), sum(clicked), sum(clicked * clicked), sum(bought) FROM (
        SELECT arm, count(*) AS lists, avg(clicked) AS clicked, max(bought) AS bought
        FROM outcomes WHERE unit IS NOT NULL GROUP BY arm, unit)
    GROUP BY arm"""
DAYS = """SELECT arm, day, count(*), avg(clicked) FROM (
        SELECT arm, time::DATE AS day, avg(clicked) AS clicked
        FROM outcomes WHERE unit IS NOT NULL GROUP BY arm, day, unit)
    GROUP BY ALL ORDER BY day"""


class Totals(NamedTuple):
    """Sums over an arm's users, each of whom counts once however busy they are."""

    users: int = 0
    lists: int = 0
    clicked: float = 0  # of each user's lists, the share that they clicked
    clicked_squares: float = 0
    buyers: int = 0


class Rates(BaseModel):
    clicks: Estimate
    purchases: Estimate


class Day(BaseModel):
    day: date
    users: int
    click_rate: float


class Verdict(BaseModel):
    winner: Arm | None
    decided_by: Literal["purchases", "clicks"] | None
    gains: Rates  # the new arm's, less the current one's
    text: str


def select_lists(connection: duckdb.DuckDBPyConnection, release: Release) -> None:
    """Define the views `served` and `outcomes`, of the lists of this experiment, or else of this model."""
    if release.experiment:
        own = f"experiment = {release.experiment.began}"
    else:
        own = f"experiment IS NULL AND version = {literal(release.version)}"
    connection.execute(f"CREATE OR REPLACE TEMP VIEW served AS FROM lists WHERE {own} AND arm IS NOT NULL")
    connection.execute(OUTCOMES_OF_LISTS)


def totals(connection: duckdb.DuckDBPyConnection) -> dict[Arm, Totals]:
    return {arm: Totals(*sums) for arm, *sums in connection.execute(TOTALS).fetchall()}


def days(connection: duckdb.DuckDBPyConnection) -> dict[Arm, list[Day]]:
    found: dict[Arm, list[Day]] = {}
    for arm, day, users, clicked in connection.execute(DAYS).fetchall():
        found.setdefault(arm, []).append(Day(day=day, users=users, click_rate=clicked))
    return found


def rates(arms: Mapping[Arm, Totals]) -> dict[Arm, Rates]:
    # Lists count the time, and not users: a user who comes back changes the rates too.
    z = critical_value(sum(one.lists for one in arms.values()), ALPHA)
    return {
        arm: Rates(
            clicks=rate(one.users, one.clicked, one.clicked_squares, z),
            purchases=rate(one.users, one.buyers, one.buyers, z),
        )
        for arm, one in arms.items()
    }


def verdict(current: Rates, new: Rates) -> Verdict:
    """Purchases decide where they can, and clicks otherwise."""
    gains = Rates(clicks=difference(new.clicks, current.clicks), purchases=difference(new.purchases, current.purchases))
    if not (gains.purchases.sign or gains.clicks.sign):
        text = "No winner yet: the differences so far could be chance."
        return Verdict(winner=None, decided_by=None, gains=gains, text=text)
    by: Literal["purchases", "clicks"] = "purchases" if gains.purchases.sign else "clicks"
    winner: Arm = "new" if getattr(gains, by).sign > 0 else "current"
    ahead, behind = (getattr(one, by).value for one in ((new, current) if winner == "new" else (current, new)))
    if by == "purchases":
        evidence = f"{ahead:.1%} of its users bought something, against {behind:.1%}."
    else:
        evidence = f"{ahead:.1%} of its lists were clicked, against {behind:.1%}. Purchases do not clearly differ yet."
    return Verdict(winner=winner, decided_by=by, gains=gains, text=f"The {winner} model is better: {evidence}")
