"""A small log's blocks in this process, which is done with them before Ray Data would have started."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from rayrec.data.preparation.blocks import Step, text_hashes
from rayrec.data.reading.log import Log


@dataclass(frozen=True)
class ListedBlocks:
    tables: list[pa.Table]

    @classmethod
    def read(cls, log: Log, files_before: int) -> Self:
        return cls([rows for index in range(len(log.sources)) for rows in log.events(index, files_before)])

    def survey[T](self, look: Callable[[pa.Table], T]) -> Iterator[T]:
        return (look(table) for table in self.tables if len(table))

    def map(self, step: Step) -> Self:
        return type(self)(list(self.survey(step)))

    def grouped(self, key: str, count: int) -> Self:
        whole = pa.concat_tables(self.tables)
        shares = text_hashes(whole[key]) % count
        return type(self)([whole.filter(shares == share) for share in range(count)])

    def union(self, other: Self) -> Self:
        return type(self)(self.tables + other.tables)
