"""The rows of a table that hold its values, with the names of their columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.tables.decoration import between_units_and_total, ends_with_total, holds_units, without_unit
from hsqtool.cube.tables.dialect import (
    Row,
    Table,
    column_key,
    is_comment,
    is_missing,
    is_number,
    numeric_share,
    plain_text,
)
from hsqtool.cube.tables.facts import states_exposure
from hsqtool.cube.tables.names import DIVIDER, axis_columns, is_excitation, is_logged, stage_columns
from hsqtool.cube.tables.rows import Rows, check_extent

_MOST_SHARED_TEXTS = 100_000
_MOST_SURROUNDING_ROWS = 2000  # on either side, in which statements are looked for


@dataclass(frozen=True)
class Body:
    """Rows of values. Without a header, the `names` are empty."""

    table: Table
    names: list[str]
    rows: Rows
    _columns: dict[int, NDArray[np.float64]] = field(default_factory=dict)

    @classmethod
    def along_axis(cls, table: Table, header: Row | None, axis: int, width: int) -> "Body":
        """Take the rows with a number in the column `axis`. Text may come before and after them, but not between."""
        rows = table.rows.below(header.line if header else 0)
        names = [plain_text(cell) for cell in header.cells] if header else []
        if header and len(rows) and axis_columns(names) and not is_number(rows[0].cell(axis)):
            holds_units(table, names, rows[0])  # refuses a unit that contradicts the name
        kept = (rows.widths > axis) & ~rows.matching("#", is_comment) & ~_repeats_of(header, rows)
        rows = rows if kept.all() else rows[kept]  # a copy takes 16 bytes a row
        title = _with_unit(names[axis] if axis < len(names) else "")
        on_axis = rows.where(axis, lambda cell: is_number(cell) or without_unit(cell, title) != cell)
        if header is None:
            _drop_statements(on_axis, rows, width)
        found = np.flatnonzero(on_axis)
        if not found.size:
            raise DataError(f"{table.name}: has a header but no rows of numbers")
        span = slice(int(found[0]), int(found[-1]) + 1)
        _refuse_damaged_ends(table, rows, span, axis, width, has_header=header is not None)
        if ends_with_total(table, names, rows[span]):
            span = slice(span.start, span.stop - 1)
        body = cls(table, names or [""] * rows.widths[span.start], rows[span])
        body._refuse_ragged(may_be_short=header is not None)
        return body

    @classmethod
    def under(cls, table: Table, header: Row) -> "Body":
        """Take the rows under a header, less comments, repeats of the header, units, a total and a footer."""
        names = [plain_text(cell) for cell in header.cells]
        rows = table.rows.below(header.line)
        is_remark = rows.matching("#", is_comment) & (rows.widths < len(names))
        kept = np.flatnonzero(~is_remark & ~_repeats_of(header, rows))
        while kept.size and _is_footer(rows[int(kept[-1])], len(names)):
            kept = kept[:-1]
        if DIVIDER not in names:
            kept = kept[between_units_and_total(table, names, rows[kept])]
        if not kept.size:
            raise DataError(f"{table.name}: has a header but no rows")
        body = cls(table, names, rows[kept])
        body._refuse_ragged(may_be_short=True)
        return body

    def _refuse_ragged(self, *, may_be_short: bool) -> None:
        lengths = self.rows.widths
        width = len(self.names)
        check_extent(len(lengths), len(lengths) * width, self.table.name)
        if (odd := np.flatnonzero(lengths > width if may_be_short else lengths != width)).size:
            raise self.error(odd[0], f"has {lengths[odd[0]]} cells where the table has {width} columns")

    def error(self, index: int | np.integer, problem: str) -> DataError:
        """Return an error about one of the rows."""
        return self.table.error(self.rows[int(index)], problem)

    @cached_property
    def keys(self) -> list[str]:
        """The `column_key` of each name."""
        return [column_key(name) for name in self.names]

    @cached_property
    def stage(self) -> dict[str, int]:
        """The `stage_columns`."""
        return stage_columns(self.keys)

    @cached_property
    def above(self) -> Rows:
        """The rows before the values, with the header."""
        return self.table.rows.above(self.rows[0].line)[-_MOST_SURROUNDING_ROWS:]

    @property
    def surroundings(self) -> list[Row]:
        """The rows before and after the values."""
        return [*self.above, *self.table.rows.below(self.rows[-1].line)[:_MOST_SURROUNDING_ROWS]]

    @cached_property
    def without_numbers(self) -> dict[int, bool]:
        """The columns that hold no number, and for each whether it holds text."""
        numeric = np.zeros(len(self.names), bool)
        has_text = np.zeros(len(self.names), bool)
        for _, batch in self.rows.in_batches(range(len(self.names))):
            for column in np.flatnonzero(~numeric).tolist():
                cells = dict.fromkeys(batch[:, column])
                numeric[column] = any(cell == "nan" or is_number(self._bare(column, cell)) for cell in cells)
                has_text[column] |= not all(map(is_missing, cells))
            if numeric.all():
                break
        return {column: bool(has_text[column]) for column in np.flatnonzero(~numeric).tolist()}

    def _bare(self, column: int, cell: str) -> str:
        return cell if is_number(cell) else without_unit(cell, _with_unit(self.names[column]))

    def numbers(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Return some columns as numbers, shape (row, column). Missing values are NaN."""
        return self.table.numbers(self.rows, columns, self._bare)

    def column(self, index: int) -> NDArray[np.float64]:
        """Return one column as numbers, reading it only the first time."""
        if index not in self._columns:
            self._columns[index] = self.numbers([index])[:, 0]
        return self._columns[index]

    def is_logged(self, column: int) -> bool:
        """Tell whether a column is a clock or a thermometer. A ``T_s`` that rises and falls is a transmittance."""
        key = self.keys[column]
        if not is_logged(key):
            return False
        may_be_transmittance = key.startswith("t_") and self.names[column].startswith("T")
        if not may_be_transmittance or column in self.without_numbers:
            return True
        steps = np.diff(self.column(column))
        return not ((steps > 0).any() and (steps < 0).any())

    def texts(self, columns: Sequence[int]) -> list[list[str]]:
        """Return some columns as text. Equal cells share their memory."""
        texts: list[list[str]] = [[] for _ in columns]
        text_of = lru_cache(_MOST_SHARED_TEXTS)(lambda column, cell: plain_text(self._bare(column, cell)))
        for _, batch in self.rows.in_batches(columns) if columns else ():
            for own, column, cells in zip(texts, columns, batch.T.tolist(), strict=True):
                own.extend(map(text_of, repeat(column), cells))
        return texts


def _repeats_of(header: Row | None, rows: Rows) -> NDArray[np.bool_]:
    """Tell which rows are the header again, as in files that were joined."""
    if header is None:
        return np.zeros(len(rows), bool)
    return rows.matching(header.cells[0], lambda row: row.cells == header.cells)


def _drop_statements(on_axis: NDArray[np.bool_], rows: Rows, width: int) -> None:
    """Unmark the rows that have a number there but are no values: those of another width that hold text."""
    for index in np.flatnonzero(on_axis & (rows.widths != width)).tolist():
        is_cut_short = rows.widths[index] == 1 and index == len(rows) - 1
        on_axis[index] = is_cut_short or numeric_share(rows[index]) == 1


def _with_unit(name: str) -> str:
    """Let the cells under a bare ``Wavelength`` be written as ``400 nm``."""
    return f"{name} (nm)" if name.isalpha() and axis_columns([name]) else name


def _is_footer(row: Row, width: int) -> bool:
    is_statement = row.cells[0].endswith((":", "=")) or states_exposure(row)
    return len(row.cells) < width and ((len(row.cells) == 1 and not is_number(row.cells[0])) or is_statement)


def _refuse_damaged_ends(table: Table, rows: Rows, span: slice, axis: int, width: int, *, has_header: bool) -> None:
    """Keep a row of values whose wavelength is damaged from passing for a title or a total."""
    for index in (span.start - 1, span.stop):
        if not 0 <= index < len(rows):
            continue
        row = rows[index]
        cell = row.cells[axis]
        if len(row.cells) != width or not all(map(is_number, row.cells[axis + 1 :])):
            continue
        if states_exposure(row) or is_excitation(column_key(row.cells[0])):
            continue
        if index > span.start:
            is_damaged = is_missing(cell) or re.search(r"\d", cell) is not None
        else:  # several rows between the header and the values describe the columns
            is_damaged = cell[:1].isdigit() or (has_header and (index == 0 or is_missing(cell)))
        if is_damaged:
            raise table.error(row, f"'{cell[:40]}' is not a wavelength" if cell else "has no wavelength")
