"""The table of regions: its columns, and a compact form of its rows."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.tables.dialect import format_rows, format_table
from hsqtool.cube.tables.manifest import loose_key
from hsqtool.numerics.arrays import Flags

Row = MutableMapping[str, Any]
AXES = ("wavelength_nm", "excitation_nm")
RESULTS = (
    *("band", "units", "count", "invalid", "left_out", "mean", "sd", "median", "sum", "detection_limit"),
    *("background_ratio", "net_mean", "net_sum", "fitted", "true", "standard_uM"),
    *("unbinned_sum", "area_mm2", "total", "net_total"),
)
"""The columns of a table of regions that are not labels."""
UNCERTAINTY = "uncertainty"
"""The last column."""
MEAN_UNCERTAINTY = "mean_uncertainty"
"""What that is called where a label already has its name."""
MAX_CELLS = 40_000_000
"""Each takes 9 bytes."""
_MOST_OWN_COLUMNS = 22  # the region, AXES, the uncertainty, and RESULTS with only one of true and standard_uM
_CLEAR_OF_ZERO = 2  # uncertainties
_ROWS_A_PIECE = 10_000


def labels_of(row: Row) -> list[str]:
    """Return the columns that say which cube and region a row is of. `AXES` after its band describe that."""
    columns = list(row)
    before_band = columns[: columns.index("band")]
    of_the_band = (*AXES, UNCERTAINTY, MEAN_UNCERTAINTY)
    return [key for key in columns if key not in RESULTS and (key in before_band or key not in of_the_band)]


def band_text(row: Row) -> str:
    """Return a row's band as a figure calls it: by its name, or else by its wavelength or number."""
    if not row["band"].isdecimal():
        return str(row["band"])
    excited = f", excited at {row['excitation_nm']:g} nm" if np.isfinite(row.get("excitation_nm", np.nan)) else ""
    return f"{row['wavelength_nm']:g} nm{excited}" if "wavelength_nm" in row else f"band {row['band']}"


def uncertainty_column(columns: Iterable[str]) -> str:
    """Return the name of the column for the mean's uncertainty, from a row or from its labels."""
    for column in columns:
        if column == "band":
            break
        if loose_key(column) == UNCERTAINTY:
            return MEAN_UNCERTAINTY
    return UNCERTAINTY


def uncertainty_of(row: Row) -> float:
    """Return the uncertainty of a row's mean, in the row's units; NaN if it has none."""
    uncertainty = row.get(uncertainty_column(row))
    return np.nan if uncertainty is None else uncertainty


def may_be_zero(row: Row) -> bool:
    """Tell whether a row's mean is within twice its uncertainty of zero. Without an uncertainty it is not."""
    return bool(abs(row["mean"]) < _CLEAR_OF_ZERO * uncertainty_of(row))


def check_row_count(count: int, labels: int) -> None:
    """Refuse a table that would not fit in memory."""
    most = MAX_CELLS // (labels + _MOST_OWN_COLUMNS)
    if count > most:
        raise DataError(
            f"the table would pass the limit of {most:,} rows, of which there is one for each cube, region and band;"
            " choose bands with --band, or take fewer regions or cubes at a time"
        )


@dataclass
class _Column:
    """The cells of a column, and which rows have one."""

    cells: NDArray[Any]
    present: Flags

    @classmethod
    def empty(cls, count: int, dtype: Any) -> "_Column":
        return cls(np.zeros(count, dtype), np.zeros(count, bool))


class CompactRows(Sequence[Row]):
    """The rows of a table, each of which acts as a dictionary. They are held by column, in a tenth of the memory.

    A slice shares its cells with the whole.

    Examples
    --------
    >>> rows = CompactRows.of_columns({"region": np.array(["a", "b"], object), "mean": np.array([1.0, 2.0])})
    >>> rows[1]["true"] = 2.5
    >>> list(rows)
    [{'region': 'a', 'mean': 1.0}, {'region': 'b', 'mean': 2.0, 'true': 2.5}]
    """

    def __init__(self, columns: dict[str, _Column], numbers: range) -> None:
        self._columns = columns
        self._numbers = numbers

    @classmethod
    def of_columns(cls, columns: Mapping[str, NDArray[Any]]) -> "CompactRows":
        """Take arrays of numbers or of objects, each of shape (row,)."""
        count = len(next(iter(columns.values())))
        return cls({name: _Column(cells, np.ones(count, bool)) for name, cells in columns.items()}, range(count))

    @classmethod
    def absorbing(cls, parts: Sequence["CompactRows"]) -> "CompactRows":
        """Join whole tables, which are emptied column by column so that no cell is held twice."""
        names: list[str] = []
        for own_names in dict.fromkeys(tuple(part._columns) for part in parts):
            place = 0
            for name in own_names:
                if name not in names:
                    names.insert(place, name)
                place = names.index(name) + 1
        columns = {}
        for name in names:
            dtype = next(part._columns[name].cells.dtype for part in parts if name in part._columns)
            pieces = [
                part._columns.pop(name) if name in part._columns else _Column.empty(len(part), dtype) for part in parts
            ]
            cells = np.concatenate([piece.cells for piece in pieces])
            columns[name] = _Column(cells, np.concatenate([piece.present for piece in pieces]))
        return cls(columns, range(sum(map(len, parts))))

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "CompactRows": ...
    def __getitem__(self, index: int | slice) -> "Row | CompactRows":
        if isinstance(index, slice):
            return CompactRows(self._columns, self._numbers[index])
        return _RowView(self._columns, self._numbers[index])

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {', '.join(self._columns)}>"

    def column(self, name: str) -> NDArray[Any]:
        """Return a column, shape (row,). A row that lacks it has NaN, or None in a column of text."""
        numbers = np.arange(self._numbers.start, self._numbers.stop, self._numbers.step)
        cells = self._columns[name].cells[numbers]
        present = self._columns[name].present[numbers]
        filler: Any = None if cells.dtype == object else np.nan
        return cells if present.all() else np.where(present, cells, filler)

    def renamed(self, name: str, new_name: str) -> "CompactRows":
        """Return the table with another name for a column."""
        return CompactRows(
            {new_name if key == name else key: cells for key, cells in self._columns.items()}, self._numbers
        )

    def with_columns(self, columns: Mapping[str, NDArray[Any]]) -> "CompactRows":
        """Return a whole table with more columns at its end, each of shape (row,)."""
        return CompactRows(self._columns | self.of_columns(columns)._columns, self._numbers)

    def with_last(self, name: str) -> "CompactRows":
        """Return the table with a column moved to the end."""
        others = {key: cells for key, cells in self._columns.items() if key != name}
        return CompactRows(others | {name: self._columns[name]}, self._numbers)

    def csv_pieces(self) -> Iterator[str]:
        """Yield the text that `write_table` would write, a piece at a time."""
        header = format_table([self._columns])
        yield header
        for start in range(0, len(self), _ROWS_A_PIECE):
            numbers = np.array(self._numbers[start : start + _ROWS_A_PIECE])
            columns = [
                np.where(column.present[numbers], column.cells[numbers].astype(object), "").tolist()
                for column in self._columns.values()
            ]
            rows = [dict(zip(self._columns, cells, strict=True)) for cells in zip(*columns, strict=True)]
            yield format_rows(rows).removeprefix(header)


class _RowView(MutableMapping[str, Any]):
    """One of `CompactRows`. Setting a cell changes the table."""

    __slots__ = ("_columns", "_number")

    def __init__(self, columns: dict[str, _Column], number: int) -> None:
        self._columns = columns
        self._number = number

    def __getitem__(self, name: str) -> Any:
        column = self._columns[name]
        if not column.present[self._number]:
            raise KeyError(name)
        return column.cells.item(self._number)

    def __setitem__(self, name: str, value: Any) -> None:
        dtype = float if isinstance(value, float) else object
        if name not in self._columns:
            count = len(next(iter(self._columns.values())).cells)
            self._columns[name] = _Column.empty(count, dtype)
        column = self._columns[name]
        if column.cells.dtype != dtype:
            column.cells = column.cells.astype(object, copy=False)
        column.cells[self._number] = value
        column.present[self._number] = True

    def __delitem__(self, name: str) -> None:
        self._columns[name].present[self._number] = False

    def __iter__(self) -> Iterator[str]:
        return (name for name, column in self._columns.items() if column.present[self._number])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))
