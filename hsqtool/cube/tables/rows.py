"""The rows of a table, packed so that millions of cells take little more memory than their text."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError

# As float64, this many cells take 128 MB, and reading holds up to three copies.
MAX_CELLS = 16_000_000
MAX_ROWS = 4_000_000
_END_OF_CELL = "\0"
_ROWS_AT_ONCE = 4096
_CELLS_AT_ONCE = 16_384
_MOST_REMEMBERED = 1 << 15  # answers about cells, which come again in each spectrum of a long table
_BYTES_COMPARED = 4
Cells = NDArray[np.object_]
"""An array of `str`."""


class Row(NamedTuple):
    """The cells of a row that is not empty, and its line number."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """Return one cell, which is empty past the row's end."""
        return self.cells[column] if column < len(self.cells) else ""


def check_extent(rows: int, cells: int, name: str) -> None:
    """Refuse a table that is too large to read."""
    if rows > MAX_ROWS or cells > MAX_CELLS:
        raise DataError(f"{name}: is over the {MAX_ROWS:,} rows or {MAX_CELLS:,} cells that a table may have")


@dataclass(frozen=True, eq=False)
class Rows(Sequence[Row]):
    """A sequence of rows, each of which is unpacked when it is asked for.

    Attributes
    ----------
    packed
        Every cell, followed by a NUL.
    places
        For each row its line number, where it starts and stops in `packed`, and its number of cells; shape (row, 4).

    Examples
    --------
    >>> Rows.of([Row(1, [" a ", "b", ""]), Row(2, [""])], "t.csv")[-1]
    Row(line=1, cells=['a', 'b'])
    """

    packed: bytearray
    places: NDArray[np.intc]

    @classmethod
    def of(cls, rows: Iterable[tuple[int, list[str]]], name: str) -> "Rows":
        """Pack rows, without the space around cells, empty cells at their ends, and empty rows."""
        packed = bytearray()
        places = array("i")
        total = 0
        for line, cells in rows:
            if text := _END_OF_CELL.join(map(str.strip, cells)).rstrip(_END_OF_CELL):
                start = len(packed)
                packed += (text + _END_OF_CELL).encode()
                width = text.count(_END_OF_CELL) + 1
                places.fromlist([line, start, len(packed), width])
                total += width
                check_extent(len(places) // 4, total, name)
        return cls(packed, np.frombuffer(places, np.intc).reshape(-1, 4))

    @property
    def widths(self) -> NDArray[np.intc]:
        """The number of cells in each row."""
        return self.places[:, 3]

    def __len__(self) -> int:
        return len(self.places)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice | NDArray[Any]) -> "Rows": ...
    def __getitem__(self, index: int | slice | NDArray[Any]) -> "Row | Rows":
        if isinstance(index, slice | np.ndarray):
            return Rows(self.packed, self.places[index])
        return next(iter(Rows(self.packed, self.places[[index]])))

    def __iter__(self) -> Iterator[Row]:
        for first in range(0, len(self), _ROWS_AT_ONCE):
            for line, start, stop, _ in self.places[first : first + _ROWS_AT_ONCE].tolist():
                yield Row(line, self.packed[start : stop - 1].decode().split(_END_OF_CELL))

    def in_batches(self, columns: Sequence[int]) -> Iterator[tuple[slice, Cells]]:
        """Give a few rows at a time: which they are, and their cells in some columns, shape (row, column).

        Examples
        --------
        >>> rows = Rows.of([Row(1, ["a", "b"]), Row(2, ["c"])], "t.csv")
        >>> [cells.tolist() for _, cells in rows.in_batches([1, 0])]
        [[['b', 'a'], ['', 'c']]]
        """
        wanted = np.asarray(columns, np.intp)
        for part in self._parts(len(wanted)):
            widths = self.widths[part, None]
            cells = np.array(self[part]._text().split(_END_OF_CELL), object)  # the last is empty
            starts = np.cumsum(widths, axis=0) - widths
            yield part, cells[np.where(wanted < widths, starts + wanted, -1)]

    def all_cells(self) -> Iterator[list[str]]:
        """Give the cells of a few rows at a time, one after another."""
        return (self[part]._text().split(_END_OF_CELL)[:-1] for part in self._parts(1))

    def _parts(self, least_width: int) -> Iterator[slice]:
        """Divide the rows into runs of about `_CELLS_AT_ONCE` cells, counting each row as at least so wide."""
        ends = np.cumsum(np.maximum(self.widths, least_width), dtype=np.int64)
        first = 0
        while first < len(self):
            stop = int(np.searchsorted(ends, ends[first] + _CELLS_AT_ONCE))
            yield slice(first, stop)
            first = stop

    def _text(self) -> str:
        """Return the packed cells, copying neighbouring rows in one piece."""
        starts = self.places[:, 1]
        stops = self.places[:, 2]
        has_gap = starts[1:] != stops[:-1]
        runs = zip(starts[np.append(True, has_gap)].tolist(), stops[np.append(has_gap, True)].tolist(), strict=True)
        return b"".join(self.packed[start:stop] for start, stop in runs).decode()

    def where(self, column: int, holds: Callable[[str], bool]) -> NDArray[np.bool_]:
        """Tell for each row whether something holds for its cell in a column."""
        remembered = lru_cache(_MOST_REMEMBERED)(holds)
        found = np.empty(len(self), bool)
        for part, cells in self.in_batches([column]):
            found[part] = list(map(remembered, cells.flat))
        return found

    def matching(self, start: str, holds: Callable[[Row], bool]) -> NDArray[np.bool_]:
        """Tell for each row whether something holds that only can where the first cell has a certain `start`."""
        packed = np.frombuffer(self.packed, np.uint8)
        found = np.ones(len(self), bool)
        for position, byte in enumerate(start.encode()[:_BYTES_COMPARED]):
            found &= packed.take(self.places[:, 1] + position, mode="clip") == byte
        found[found] = list(map(holds, self[found]))
        return found

    def above(self, line: int) -> "Rows":
        """Return the rows before a line."""
        return self[: int(np.searchsorted(self.places[:, 0], line))]

    def below(self, line: int) -> "Rows":
        """Return the rows after a line."""
        return self[len(self.above(line + 1)) :]
