"""Recognising which column plays which role, by its name."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import get_args

from rayrec.config.data import DataConfig, Role
from rayrec.errors import InputError

ROLES: tuple[Role, ...] = get_args(Role)
USUAL_NAMES: dict[Role, str] = {
    "session": "session sessionid sessionno sessionkey sid usersession visit visitid invoiceno",
    "user": "user userid uid visitor visitorid customer customerid customerno clientid reviewerid",
    "item": "item itemid iid product productid productsku sku stockcode aid asin articleid businessid movieid",
    "time": "time timestamp ts datetime date eventtime eventtimestamp eventdate createdat invoicedate unixreviewtime",
    "price": "price unitprice itemprice",
    "order": "order clickorder eventorder timeframe step seq",
    "event": "event eventtype eventname action actiontype type",
}
# For a role that no usual name fills, with `data.infer_columns`. An earlier name wins.
LIKELY_NAMES: dict[Role, str] = {
    "session": "gasessionid orderid basketid invoiceid invoice transactionid receiptid",
    "visitor": "anonymousid userpseudoid fullvisitorid cookieid",
    "item": "lineitemsku variantsku",
    "time": "orderdate purchasedate transactiondate dt",
    "price": "lineitemprice variantprice",
    "quantity": "quantity qty lineitemquantity itemquantity",
    "order": "addtocartorder linenumber lineno hitnumber",
}
# Columns that describe an item, by the name that they get. An earlier name wins.
ATTRIBUTE_NAMES = {
    "title": "title producttitle itemtitle productname itemname lineitemname movietitle name description",
    "category": "category productcategory itemcategory categoryname categorycode producttype categoryid",
    "brand": "brand productbrand itembrand brandname vendor brandid",
    "available": "available isavailable availability instock",
}


@lru_cache(maxsize=4096)  # finding a header asks for each early cell's once for every role
def plain(name: str) -> str:
    """A name without case, spacing, punctuation or RecBole's `:type`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def candidates(names: Sequence[str], role: Role, config: DataConfig, beside: str = "") -> list[str]:
    """The columns that may play a role. Nested fields count if they lie in the object `beside`, or name an item."""
    given = getattr(config.columns, role)
    if given is not None:
        return [name for name in names if given and name == given] or _named(names, [plain(given)] if given else [])
    usual, likely = USUAL_NAMES.get(role, "").split(), LIKELY_NAMES.get(role, "").split()
    if (found := _named(names, usual)) or not config.infer_columns:
        return found
    found = next(filter(None, (_named(names, [name]) for name in likely)), [])
    nested = [name for name in names if "." in name and (role == "item" or name.rpartition(".")[0] == beside)]
    return found or [name for name in nested if plain(name.rpartition(".")[2]) in usual + likely]


def first_named(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for one in wanted for name in _named(names, [one])), None)


def attribute_columns(names: Sequence[str], config: DataConfig) -> dict[str, str]:
    """A log's title, category and brand, and any other of its columns that `data.item_attributes` names."""
    if not config.infer_columns:
        return {}
    wanted = {role: ATTRIBUTE_NAMES[role].split() for role in ("title", "category", "brand")}
    wanted["title"].remove("name")  # which in a log is the customer's, the order's or the event's
    if config.item_columns.title is not None and not config.items_path:
        wanted["title"] = [plain(config.item_columns.title)]
    found = {role: first_named(names, spellings) for role, spellings in wanted.items()}
    named = (first_named(names, [plain(one)]) for one in config.item_attributes or ())
    found |= {name: name for name in named if name and name not in found.values()}
    return {role: name for role, name in found.items() if name}


def is_inferred(name: str, role: Role, config: DataConfig) -> bool:
    return not getattr(config.columns, role) and plain(name) not in USUAL_NAMES.get(role, "").split()


def missing(role: str, names: Sequence[str], file: str) -> InputError:
    setting = role.split()[0]
    return InputError(
        f"{file} has no {role} column among: {', '.join(names):.300}. "
        f"Name it with data.columns.{setting}=NAME, or give data.header=[...] if the file has no header."
    )


def _named(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    return [name for name in names if plain(name) in wanted]
