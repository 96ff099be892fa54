"""CSV and its relatives."""

import csv
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rayrec.config.data import DataConfig
from rayrec.data.reading.columns import ROLES, candidates, plain
from rayrec.data.reading.containers import Content
from rayrec.errors import InputError

BLOCK_BYTES = 16 << 20
SEPARATORS = (",", ";", "\t", "|", "::", " ")
RAGGED = "_ragged"  # the column that holds the text of a row with too few or too many cells


class Delimited:
    """The header is the early line, and the separator the one, that shows the most known columns."""

    def __init__(self, content: Content, head: list[str], config: DataConfig) -> None:
        self.content, self.encoding = content, config.encoding

        def known(cells: list[str]) -> int:
            roles = sum(bool(candidates(cells, role, config)) for role in ROLES)
            names = set(map(plain, cells))
            return roles or ("id" in names) + ({"id", "title"} <= names)  # as an item table may begin

        def evidence(choice: tuple[int, str]) -> tuple[int, ...]:
            cells, is_usual = _cells(head[choice[0]], choice[1]), choice[1] != " "
            if config.header:
                return len(cells) == len(config.header), is_usual, len(cells)
            # A title's words are parted by spaces too, so spaces count only where nothing else parts known names.
            return is_usual and len(cells) > 1 and known(cells) > 0, known(cells), is_usual, len(cells)

        lines = [number for number, line in enumerate(head[:30]) if line.strip()][: 1 if config.header else None]
        line, separator = max(itertools.product(lines, config.separator or SEPARATORS), key=evidence)
        height = _height(head[line:], separator) if separator in ",;" and config.quotes is not False else 1
        first = _cells(" ".join(part.rstrip("\n") for part in head[line : line + height]), separator)
        self.skipped = line + height * (not config.header or known(first) > 1)
        cells = config.header or first
        # A repeated name stays recognisable, so that a role with two such columns is refused.
        self.names = [
            cell + " " * cells[:index].count(cell) if cell else f"_{index}" for index, cell in enumerate(cells)
        ]
        # Arrow splits at one character, so "::" leaves an empty column between every two.
        self.separator, self.header = separator[0], self.names
        if separator == "::":
            self.header = [column for name in self.names for column in (f"_before {name}", name)][1:]
        self.quotes = config.quotes
        if self.quotes is None:
            self.quotes = separator in ",;" or _needs_quotes(head[line:], self.separator)

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        options = {"delimiter": self.separator, "newlines_in_values": self.quotes, "quote_char": self.quotes and '"'}
        for rows in read_text(self.content, self.encoding, self.skipped, self.header, names, options):
            for name in rows.drop_columns(["_line", "_fault"]).column_names:
                self._refuse_swallowed_rows(rows, name)
            rows = rows.select([*names, "_line", "_fault"])
            for index, name in enumerate(names):
                rows = rows.set_column(index, name, self._bare(rows[name]))
            yield rows

    def _bare(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Cells without the spaces around them, or the quotes that the parser has left around a whole cell."""
        trimmed = pc.ascii_trim(cells, " ")
        may_be_quoted = pc.starts_with(cells, " ") if self.quotes else pc.starts_with(trimmed, '"')
        if not pc.any(may_be_quoted).as_py():
            return trimmed
        is_quoted = pc.and_(may_be_quoted, pc.match_substring_regex(trimmed, '^"([^"]|"")*"$'))
        return pc.if_else(is_quoted, pc.replace_substring(pc.utf8_slice_codeunits(trimmed, 1, -1), '""', '"'), trimmed)

    def _refuse_swallowed_rows(self, rows: pa.Table, name: str) -> None:
        """A quote that is never closed turns the rows after it into one cell, which has their separators."""
        rows = rows.select([name, "_line"]).filter(pc.match_substring(rows[name], "\n"))
        if not len(rows):
            return
        lines, per_row = pc.split_pattern(rows[name], "\n"), len(self.names) - 1
        is_row = pc.count_substring(pc.list_flatten(lines), self.separator).to_numpy() == per_row
        whole_rows = np.bincount(pc.list_parent_indices(lines), is_row)
        swallowed = pc.count_substring_regex(rows[name], r"\n[^\r\n]").to_numpy()
        all_fit = pc.count_substring(rows[name], self.separator).to_numpy() == swallowed * per_row
        most_fit = whole_rows > np.maximum(swallowed / 2, 2)
        if suspects := rows["_line"].filter((swallowed > 0) & (all_fit | most_fit)):
            holder = "the row" if name == RAGGED else f"column {name!r}"
            raise InputError(
                f"{self.content}, line {suspects[0]}: {holder} opens a quote and does not close it. "
                "If quotes are plain text in this file, set data.quotes=false."
            )


def read_text(
    content: Content,
    encoding: str,
    skipped: int,
    header: list[str],
    names: Sequence[str],
    options: Mapping[str, object],
) -> Iterator[pa.Table]:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    try:
        reader = pyarrow.csv.open_csv(
            content.open(),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=skipped, column_names=header, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(ignore_empty_lines=False, invalid_row_handler=set_aside, **options),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(header, pa.binary()) | dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid as error:
        if "Empty CSV file" in str(error) or "Could not skip" in str(error):
            return
        raise
    line = skipped + 1
    for batch in reader:
        holes = np.array([row.number for row in ragged if row.number >= line], dtype=np.int64)
        lines = np.setdiff1d(line + np.arange(len(batch) + len(holes)), holes, assume_unique=True)[: len(batch)]
        line = lines[-1] + 1 if len(lines) else line
        yield numbered(batch, lines)
    if ragged:
        blank = pa.record_batch([pa.nulls(len(ragged), pa.string())] * len(names), names=list(names))
        faults = [_fault_of(row) for row in ragged]
        texts = pa.array([row.text for row in ragged])
        yield numbered(blank.append_column(RAGGED, texts), np.array([row.number for row in ragged]), faults)


def _fault_of(row: pyarrow.csv.InvalidRow) -> str | None:
    if not row.text.strip("".join(SEPARATORS)):
        return None
    hint = " (if quotes hold its cells together, set data.quotes=true)" if '"' in row.text and "\t" in row.text else ""
    return f"{row.actual_columns} columns, where the header has {row.expected_columns}: {row.text!r:.80}{hint}"


def numbered(batch: pa.RecordBatch, lines: np.ndarray, faults: list[str | None] | None = None) -> pa.Table:
    fault_column = pa.array(faults, pa.string()) if faults else pa.nulls(len(batch), pa.string())
    return pa.table(batch).append_column("_line", pa.array(lines)).append_column("_fault", fault_column)


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[:50_000]], delimiter=separator[0], skipinitialspace=True), [])
    if separator == "::":
        cells = [line] if any(cells[1::2]) else cells[::2]
    return [cell.strip() for cell in cells]


def _height(lines: list[str], separator: str) -> int:
    """The lines that the first row takes, as a spreadsheet's header may have a line end within a cell."""
    with suppress(csv.Error):
        next(reader := csv.reader(lines[:10], delimiter=separator, strict=True))
        return reader.line_num
    return 1


def _needs_quotes(lines: list[str], separator: str) -> bool:
    """Whether a well-quoted cell holds a separator or a line end. Databases write TSV with no quoting at all."""
    with suppress(csv.Error):
        for row in csv.reader(lines, delimiter=separator, strict=True):
            if any(separator in cell or "\n" in cell for cell in row):
                return True
    return False
