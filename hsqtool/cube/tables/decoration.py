"""What people add to the rows of a table: a row of units, units in the cells, and a total."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hsqtool.cube.errors import DataError, note
from hsqtool.cube.tables.dialect import Row, Table, column_key, is_missing, is_number, rough_number

UNITS = ("nm", "um", "mm", "cm", "us", "ms", "s", "sec", "min", "h", "percent", "px", "deg")
_TOTALS = ("total", "totals", "grand_total", "sum")
_WITH_UNIT = re.compile(r"(.*?[\d.,]) ?([^\d\s.,+-].*)")


def undecorated(table: Table, names: list[str], rows: list[Row]) -> list[Row]:
    """Return the rows under a header without any of these. A unit must be the one in its column's name."""
    bare = [Row(row.line, [*map(without_unit, row.cells, names), *row.cells[len(names) :]]) for row in rows]
    return bare[between_units_and_total(table, names, bare)]


def between_units_and_total(table: Table, names: list[str], rows: Sequence[Row]) -> slice:
    """Return the part of the rows under a header that is neither a row of units nor a total."""
    start = int(len(rows) > 1 and holds_units(table, names, rows[0]))
    return slice(start, -1 if ends_with_total(table, names, rows[start:]) else None)


def without_unit(cell: str, name: str) -> str:
    """Take the unit that a column's name states off a number.

    Examples
    --------
    >>> without_unit("10 min", "time_min"), without_unit("10 s", "time_min")
    ('10', '10 s')
    """
    found = len(cell) < 40 and not is_number(cell) and _WITH_UNIT.fullmatch(cell)
    return found[1] if found and is_number(found[1]) and _states_unit(name, found[2]) else cell


def _states_unit(name: str, unit: str) -> bool:
    """Tell whether a column's name states a unit.

    Examples
    --------
    >>> _states_unit("Time (min)", "min"), _states_unit("mua_per_mm", "1/mm"), _states_unit("mua_per_mm", "mm")
    (True, True, False)
    """
    words, own = column_key(name), column_key(re.sub("1?/", " per ", unit))
    if own == "percent":  # which may stand anywhere, as in "% blood"
        return own in words
    return bool(own) and words.endswith(f"_{own}") and not words.endswith(f"_per_{own}")


def holds_units(table: Table, names: list[str], row: Row) -> bool:
    """Tell whether a row gives the columns' units. It is refused if their names give others."""
    cells = {name: cell for name, cell in zip(names, row.cells, strict=False) if not is_missing(cell)}
    others = {name: cell for name, cell in cells.items() if not _states_unit(name, cell)}
    if not all(column_key(cell) in (*UNITS, "a_u", "counts") for cell in others.values()):
        return False
    for name, cell in others.items():
        before, _, last = column_key(name).rpartition("_")
        is_amount = before[-1:].isdigit() and column_key(cell) not in UNITS  # a spectrum called "10 min", in counts
        if before and last in UNITS and not is_amount:
            raise table.error(row, f"gives {name} the unit {cell}; convert the values to the unit in its name")
    return (bool(cells) and "nan" not in row.cells) or set(row.cells) <= {"", "-"}


def ends_with_total(table: Table, names: list[str], rows: Sequence[Row]) -> bool:
    """Tell whether the last row is called a total, and holds the sum of some column. If so, that is noted."""
    if len(rows) < 3 or column_key(rows[-1].cells[0]) not in _TOTALS:
        return False
    for index, (name, cell) in enumerate(zip(names, rows[-1].cells[:200], strict=False)):
        if not is_number(cell):
            continue
        with suppress(DataError), np.errstate(all="ignore"):
            *parts, total = table.numbers(rows, [index])[:, 0]
            sums = np.nansum(parts) + np.array([0, rough_number(name)])  # a spreadsheet also adds a heading of 450
            if np.isclose(sums, total, rtol=1e-3, atol=0).any():
                note(f"{table.name}, line {rows[-1].line}: is a total, and is left out")
                return True
    return False
