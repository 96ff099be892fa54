"""Recognising which column plays which role."""

import re
from collections.abc import Sequence

from rayrec.config.data import DataConfig, Role
from rayrec.errors import InputError, unknown

USUAL_NAMES: dict[Role, str] = {
    "session": "session sessionid sessionno sessionkey sid usersession visit visitid invoiceno",
    "user": "user userid uid visitor visitorid customer customerid customerno clientid reviewerid",
    "item": "item itemid iid product productid productsku sku stockcode aid asin articleid businessid movieid",
    "time": "time timestamp ts datetime date eventtime eventtimestamp eventdate createdat invoicedate unixreviewtime",
    "price": "price unitprice itemprice",
    "order": "order clickorder eventorder timeframe step seq",
    "event": "event eventtype eventname action actiontype type",
}


def plain(name: str) -> str:
    """A name without case, spacing, punctuation or RecBole's `:type`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def candidates(names: Sequence[str], role: Role, config: DataConfig) -> list[str]:
    given = getattr(config.columns, role)
    if given is None:
        return [name for name in names if plain(name) in USUAL_NAMES[role].split()]
    return [name for name in names if given and name == given] or [
        n for n in names if given and plain(n) == plain(given)
    ]


def assign_roles(names: Sequence[str], roles: Sequence[Role], config: DataConfig, file: str) -> dict[Role, str]:
    """The column for each of `roles` that has one. Two candidates for a role are an error, never a guess."""
    given = {role: candidates(names, role, config) for role in roles if getattr(config.columns, role)}
    free = [name for name in names if not any(name in found for found in given.values())]
    mapping = {}
    for role in roles:
        found = given[role] if role in given else candidates(free, role, config)
        if len(found) > 1:
            both = " and ".join(map(repr, found))
            raise InputError(f"{file}: {both} could each be the {role} column. Choose with data.columns.{role}=NAME.")
        if found:
            mapping[role] = found[0]
        elif role in given:
            raise InputError(f"{file}: {unknown(f'{role} column', getattr(config.columns, role), names)}")
    return mapping


def missing(role: str, names: Sequence[str], file: str) -> InputError:
    setting = role.split()[0]
    return InputError(
        f"{file} has no {role} column among: {', '.join(names):.300}. "
        f"Name it with data.columns.{setting}=NAME, or give data.header=[...] if the file has no header."
    )
