"""Where a log is, how to read it, and how to clean and split it."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from rayrec.config.base import Config

Role = Literal["session", "user", "item", "time", "price", "order", "event", "quantity", "visitor"]
Fraction = Annotated[float, Field(gt=0, lt=1)]
NO_VALUE = ("", r"\N", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None")
NO_ID = (*NO_VALUE, "#N/A", "(not set)", "undefined")
# What a run of format 1 was read with. With these values, its log gives the shards that it gave then.
FORMAT_1_READING = {
    "infer_columns": False,
    "item_attributes": [],
    "quotes": True,
    "check_times": False,
    "trim_ids": False,
    "point_zero": "keep",
    "no_item": [""],
    "guests": [],
    "user_before_login": True,
    "duplicates": "keep",
    "ties": "rows",
    "max_session_length": None,
    "split_by": "sessions",
}


class Columns(Config):
    """Column names, where the usual ones do not match. An empty name leaves the role unfilled."""

    session: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    price: str | None = None
    order: str | None = None
    event: str | None = None
    quantity: str | None = None
    visitor: str | None = None


class ItemColumns(Config):
    """The item table's column names, where the usual ones do not match."""

    id: str | None = None
    title: str | None = None
    available: str | None = None
    price: str | None = None


class DataConfig(Config):
    path: str | None = None
    """A file, folder, glob or URI. With none, the synthetic demo shop."""
    test_path: str | None = None
    """A given test split. Short sessions then stay in both logs, and by default so do duplicates."""
    items_path: str | None = None
    """A table with a row for each item: its title, categories, price and anything else."""
    columns: Columns = Columns()
    """`session`, `user`, `visitor`, `item`, `time`, `price`, `quantity`, `order` and `event`, by name."""
    item_columns: ItemColumns = ItemColumns()
    """`id`, `title`, `price` and `available` of the item table, by name."""
    item_attributes: list[str] | None = None
    """Columns to learn from. By default a table's text, categories and price; a log's title, category and brand."""
    text_encoder: str = "words"
    """Words and character n-grams; or a Sentence Transformers model's name or folder, which is used beside them."""
    infer_columns: bool = True
    """Also take columns from `key=value` folders and nested fields, and by names such as `order_id`."""
    header: list[str] | None = None
    """Column names for a file that has none."""
    separator: Annotated[str, Field(pattern=r"^[\t -~]$")] | None = None
    """For an ASCII separator other than comma, semicolon, tab or bar."""
    quotes: bool | None = None
    """Whether a quoted cell may hold separators and line ends. In CSV it may; in TSV, if the first rows do so."""
    encoding: str = "utf-8"
    """The encoding of text files."""
    time_format: str | None = None
    """A strptime format, or `s`, `ms`, `us`, `ns` or `excel`, where the values leave it open."""
    check_times: bool = True
    """A time that a spreadsheet has rounded, or that lies far from all the others, makes its row unreadable."""
    trim_ids: bool = True
    """Take spaces, no-break spaces and other invisible characters off the ends of ids."""
    point_zero: Literal["refuse", "strip", "keep"] = "refuse"
    """For a log with both `7` and `7.0`: read them as one id (`strip`), or as two (`keep`)."""
    no_item: list[str] = list(NO_ID)
    """Rows with such an item are dropped. By default: empty, `\\N`, `NULL`, `NA`, `(not set)` and the like."""
    guests: list[str] | None = None
    """User ids that mean nobody. By default one such as `0` or `guest`, if it is far busier than any other user."""
    expressions: dict[Role, str] = {}
    """DuckDB SQL that computes a role from the file's columns, which are all text."""
    where: str | None = None
    """DuckDB SQL that says which rows to keep."""
    events: list[str] | None = None
    """Event types to keep; all by default."""
    target_events: list[str] | None = None
    """Event types to predict. By default all but those such as `remove_from_cart`, which are only history."""
    event_weights: dict[str, NonNegativeFloat] = {}
    """How much each event type counts, in training and among the targets in metrics. A target has 1, another 0.3."""
    allow_bad_rows: bool = False
    """Count and drop unreadable rows instead of stopping."""
    sessions: Literal["auto", "idle", "user"] = "auto"
    """`auto` takes the session column, or else cuts by idle time. `user` keeps one sequence per user."""
    idle_minutes: PositiveFloat = 30
    """A longer pause starts a new session."""
    user_before_login: bool = False
    """Let models know a session's user from its first event, although a server would not."""
    duplicates: Literal["auto", "drop", "keep"] = "auto"
    """`auto` drops copies of an event where times are exact enough to tell, or where every row is doubled."""
    ties: Literal["auto", "rows", "shuffle"] = "auto"
    """The order of a session's events that share a time. `auto` shuffles them if the export sorted them by id."""
    collapse_repeats: bool = False
    """Keep only the first of consecutive events on one item."""
    min_session_length: PositiveInt = 2
    """Shorter sessions are dropped."""
    max_session_length: PositiveInt | Literal["auto"] | None = "auto"
    """Longer sessions are dropped as bots. `auto` is 20 times the 95th percentile, and at least 100."""
    min_item_count: PositiveInt = 1
    """Items with fewer events are dropped."""
    filter_on: Literal["train", "all", "core"] = "train"
    """Count and drop rare items in training data alone; in the whole log; or in it until nothing changes (k-core)."""
    known_items_only: bool = False
    """Drop test events on items that no earlier part has, as most papers do. Otherwise they count as misses."""
    split: Literal["temporal", "last_days", "leave_one_out", "none"] = "temporal"
    """By shares in time order, by the final days, or by each sequence's last two events."""
    split_by: Literal["auto", "sessions", "time"] = "auto"
    """`time` cuts through sequences. `sessions` keeps them whole, as papers do, so training may overlap the test."""
    valid_share: Fraction = 0.1
    """Share of sessions for validation."""
    test_share: Fraction = 0.1
    """Share of sessions for the temporal split's test."""
    test_days: PositiveFloat = 1
    """Length of the `last_days` test."""
    train_share: Annotated[float, Field(gt=0, le=1)] = 1
    """Keep only the newest such share of the examples before the test, as in Yoochoose 1/64."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.test_path and not self.path:
            raise ValueError("test_path needs data.path too.")
        if self.test_path and (self.min_item_count > 1 or self.split != "temporal"):
            raise ValueError("test_path is taken as it is, so it cannot go with min_item_count or split.")
        if self.valid_share + self.test_share >= 1:
            raise ValueError("valid_share and test_share leave nothing to train on.")
        if self.split == "leave_one_out" and (self.train_share < 1 or self.known_items_only):
            raise ValueError("train_share and known_items_only need a split by whole sessions.")
        return self

    def whole(self, with_bots: bool = False) -> Self:
        """The same reading, with no split, and with short sessions and rare items kept."""
        unfiltered = {"min_session_length": 1, "min_item_count": 1, "known_items_only": False, "train_share": 1}
        bots = {"max_session_length": None} if with_bots else {}
        return self.model_copy(update=unfiltered | bots | {"split": "none", "test_path": None})
