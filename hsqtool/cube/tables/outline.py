"""Finding a table's header among its first rows, before anything is known of its layout."""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.tables.axis import is_ordered, like_wavelengths
from hsqtool.cube.tables.decoration import without_unit
from hsqtool.cube.tables.dialect import Row, Table, column_key, is_comment, is_number, numeric_share, rough_number
from hsqtool.cube.tables.facts import states_axis, states_exposure
from hsqtool.cube.tables.names import DIVIDER, SURE_LABELS, axis_columns, keys_of, numbers_across
from hsqtool.cube.tables.rows import Rows

_HEAD_ROWS = 1000
_HEAD_CELLS = 200_000  # fewer rows of a wide table are looked at, but never fewer than the next
_LEAST_HEAD_ROWS = 4
LEAST_SCAN = 3
"""Fewer numbers than this are in order by chance."""
_KEY_AND_VALUE = 2  # the width of a statement
_MOST_HEADER_ROWS = 6  # units and remarks between a named axis and its first value


@dataclass(frozen=True)
class Outline:
    """The start of a table.

    Attributes
    ----------
    head
        Its first rows.
    width
        The usual number of cells in a row of values.
    first
        The first row that starts with a number and is mostly numbers, other than the header.
    """

    head: list[Row]
    width: int
    header: Row | None
    first: Row | None

    @classmethod
    def of(cls, table: Table) -> "Outline":
        """Find the header."""
        head = _head(table.rows)
        if divided := next((row for row in head if DIVIDER in row.cells), None):
            return cls(head, len(divided.cells), divided, None)
        width = _usual_width(head)
        led_by_numbers = [row for row in head if is_number(row.cells[0]) and numeric_share(row) > 0.5]
        above = [row for row in head if not led_by_numbers or row.line < led_by_numbers[0].line]
        header = _header_naming_axis(above, head, width) or _header_of_numbers(led_by_numbers, above, width)
        header = header or _header_by_width(above, width, led_by_numbers)
        if not width or not (header or led_by_numbers):
            raise DataError(f"{table.name}: is not in a format that hsqtool reads, and no table of numbers is in it")
        first = next((row for row in led_by_numbers if header is None or row.line > header.line), None)
        return cls(head, width, header and _aligned(header, width), first)

    @property
    def side(self) -> NDArray[np.float64]:
        """The numbers down the first column from `first` on, as far as `head` has them."""
        below = (row for row in self.head if self.first and row.line >= self.first.line and not is_comment(row))
        return np.array([rough_number(row.cells[0]) for row in takewhile(lambda row: is_number(row.cells[0]), below)])

    @property
    def is_led_by_text(self) -> bool:
        """Whether the rows of values start with names, and not with numbers."""
        if self.header is None or (len(self.side) > 2 and like_wavelengths(self.side)):
            return False
        rows = [row for row in self.head if row.line > self.header.line and numeric_share(row) > 0]
        return 2 * sum(is_number(row.cells[0]) for row in rows) <= len(rows)


def without_margin(table: Table) -> Table:
    """Return a table without the empty columns that a spreadsheet has to its left. A title may stand in them."""
    indents = (next(i for i, cell in enumerate(row.cells) if cell) for row in table.rows if len(row.cells) > 1)
    margin = 0
    for indent in indents:
        if not indent:
            return table
        margin = min(indent, margin or indent)
    rows = (Row(row.line, row.cells[margin:] or row.cells) for row in table.rows)
    return Table(table.name, Rows.of(rows, table.name), table.separator)


def _head(rows: Rows) -> list[Row]:
    head: list[Row] = []
    cells = 0
    for row in rows[:_HEAD_ROWS]:
        if cells > _HEAD_CELLS and len(head) >= _LEAST_HEAD_ROWS:
            break
        head.append(row)
        cells += len(row.cells)
    return head


def _usual_width(head: list[Row]) -> int:
    """Return the length of the rows that hold most of the numbers; 0 if there are none."""
    numbers: Counter[int] = Counter()
    for row in head:
        if len(row.cells) > 1 and any(cell[:1].isdigit() or cell == "nan" or is_number(cell) for cell in row.cells):
            numbers[len(row.cells)] += 1 + round(numeric_share(row) * len(row.cells))
    return max(numbers, key=lambda width: (numbers[width], width), default=0)


def _may_be_header(row: Row) -> bool:
    """Tell a header from a ``key: value`` line."""
    keys = row.cells[: 1 if axis_columns(row.cells[:1]) else 3]
    return len(row.cells) > 1 and not any(cell.endswith((":", "=", "-->")) for cell in keys)


def _header_naming_axis(above: list[Row], head: list[Row], width: int) -> Row | None:
    """Return the widest row that names a spectral axis, and has a number soon under that name."""
    found = []
    for index, row in enumerate(above):
        if not _may_be_header(row) or numeric_share(row) == 1:
            continue
        names = _aligned(row, width).cells
        axes = axis_columns(names)
        if not axes or (axes[1:2] == [axes[0] + 1] and names[axes[0]] == names[axes[1]]):
            continue  # side by side, they describe the columns and do not name them
        below = head[index + 1 : index + 1 + _MOST_HEADER_ROWS]
        if len(names) == 2 and axes == [1] and (states_axis(row) or not below or numeric_share(below[0]) < 1):
            continue  # a key and its value, such as "Scan mode, Emission"
        if any(is_number(without_unit(each.cell(axes[0]), "wavelength_nm")) for each in below):
            found.append(row)

    def rank(row: Row) -> tuple[int, bool, int]:
        is_units = column_key(row.cells[0]) == "nm" or row.cells[0].startswith("[")
        return len(row.cells), not is_units, row.line

    return max(found, key=rank, default=None)


def _header_of_numbers(rows: list[Row], above: list[Row], width: int) -> Row | None:
    """Return a first row of numbers that is an axis: it has 0 for its corner, or lacks the cells of the corner."""
    if len(rows) < 2 or len(rows[0].cells) < 3:
        return None
    top = np.array([rough_number(cell) for cell in rows[0].cells])
    side = [rough_number(row.cells[0]) for row in rows]
    if top[0] == 0 and like_wavelengths(top[1:]) and like_wavelengths(side[1:]):
        return Row(rows[0].line, ["", *rows[0].cells[1:]])
    is_short = 1 <= width - len(top) <= 2 and all(len(row.cells) == width for row in rows[1:])
    is_under_header = bool(above) and len(above[-1].cells) == width and _may_be_header(above[-1])
    only_lacks_values = is_under_header or (like_wavelengths(side) and not like_wavelengths(top))
    if is_short and is_ordered(top) and not only_lacks_values:
        return Row(rows[0].line, [""] * (width - len(top)) + rows[0].cells)
    return None


def _header_by_width(above: list[Row], width: int, led_by_numbers: list[Row]) -> Row | None:
    """Return a row that is as wide as the values, and is no statement about them."""
    section = _last_section(above, width, has_numbers_below=bool(led_by_numbers))
    wide = [row for row in section if _spans(row, width) and _may_be_header(row)]
    candidates = [row for row in wide if not _is_exposure_statement(row, led_by_numbers)]
    if not candidates:
        return None
    if not led_by_numbers:
        return next((row for row in candidates if not is_comment(row)), candidates[0])
    return _header_naming_label(candidates, width) or _header_over_numbers(candidates, section, width)


def _spans(row: Row, width: int) -> bool:
    """Tell whether a row is as wide as the values, or is wavelengths and lacks only one cell."""
    if len(row.cells) != width - 1:
        return len(row.cells) >= width
    top = list(numbers_across(["", *row.cells]).values())
    return len(top) >= LEAST_SCAN and like_wavelengths(top)


def _last_section(rows: list[Row], width: int, *, has_numbers_below: bool) -> list[Row]:
    """Return the rows after the last marker, such as ``[Data]``, that has values below it."""
    markers = [row.line for row in rows if len(row.cells) == 1 and row.cells[0].startswith(("[", ">>>"))]
    if not has_numbers_below:  # the values are then among these rows
        if width <= _KEY_AND_VALUE:
            return rows
        markers = [line for line in markers if line < rows[-1].line]
    start = max(markers, default=0)
    return [row for row in rows if row.line > start]


def _is_exposure_statement(row: Row, led_by_numbers: list[Row]) -> bool:
    """Tell a row of exposures from a header that has a column of exposures first, and then the wavelengths."""
    if not states_exposure(row):
        return False
    top = list(numbers_across(row.cells).values())
    side = [rough_number(each.cells[0]) for each in led_by_numbers]
    is_scan = len(top) >= LEAST_SCAN and like_wavelengths(top)
    return not is_scan or (like_wavelengths(side) and len(side) >= len(top))


def _header_naming_label(candidates: list[Row], width: int) -> Row | None:
    """Return the first row that names a label. With two cells, a later row may be a statement such as ``Name, a``."""
    rows = candidates if width > _KEY_AND_VALUE else candidates[:1]
    return next((row for row in rows if SURE_LABELS & set(keys_of(row.cells))), None)


def _header_over_numbers(candidates: list[Row], section: list[Row], width: int) -> Row | None:
    """Return the first row that gives each column another name; or else a row of words, or the one just above."""
    last = section[-1]
    if width == _KEY_AND_VALUE:  # every statement is as wide, so only words close above the values will do
        close = [row for row in candidates if row in section[-2:]]
        candidates = [row for row in close if not row.cells[1][:1].isdigit() and not states_axis(row)]
    fitting = [row for row in candidates if len(row.cells) == width] or [row for row in candidates if row is last]
    for row in fitting:
        names = row.cells[1:]
        if len(set(names)) == len(names):
            return row
    return next((row for row in fitting if row is last or not numeric_share(row)), None)


def _aligned(header: Row, width: int) -> Row:
    """Drop what is no name from a header that is a comment: NumPy's ``#``, and Renishaw's doubled tabs."""
    names = [cell for cell in header.cells if cell not in ("", "#")]
    return Row(header.line, names) if is_comment(header) and len(names) == width else header
