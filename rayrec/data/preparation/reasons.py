"""Why an event may be dropped."""

from typing import NamedTuple


class Reason(NamedTuple):
    what: str  # follows "Dropped 12 "
    setting: str


REASONS = {
    "unreadable": Reason("unreadable rows", "data.allow_bad_rows"),
    "empty_row": Reason("empty rows", "data.path"),
    "repeated_header": Reason("repeated headers", "data.path"),
    "where": Reason("rows that do not meet the condition", "data.where"),
    "event_type": Reason("events of other types", "data.events"),
    "no_item": Reason("rows that have no item", "data.no_item and data.columns.item"),
    "guest": Reason("events of guests, whom no session column tells apart", "data.guests and data.columns.session"),
    "return": Reason("returns and cancellations, with a quantity of zero or less", "data.columns.quantity"),
    "forgotten": Reason("events of users who were forgotten", "rayrec forget"),
    "duplicate": Reason("exact copies of other events", "data.duplicates"),
    "long_session": Reason("events of sessions that look like bots", "data.max_session_length"),
    "repeat": Reason("events on the same item as the event before", "data.collapse_repeats"),
    "short_session": Reason("events of sessions that are too short", "data.sessions and data.min_session_length"),
    "rare_item": Reason("events on rare items", "data.min_item_count"),
    "before_train_share": Reason("of the oldest events", "data.train_share"),
    "unknown_test_item": Reason("test events on items that training lacks", "data.known_items_only"),
}
