"""Text tables as people save them. Separators, decimal commas and quoting are handled only here."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.tables.rows import Row as Row
from hsqtool.cube.tables.rows import Rows, check_extent
from hsqtool.cube.units import spell_micro

MAX_LINE_CHARACTERS = 1 << 23
"""A line is split at once, and each of its cells then takes some 60 bytes."""
_SEPARATORS = "\t;,| "
_OWN_HEADER = re.compile(r"(wavelength_nm|band|name|row,column),")  # how the tables that hsqtool writes start
_COMMA_AFTER_WORD = re.compile(r"[^\d\s],\S")
_LINE_END = re.compile(r"\r\n?|\n")
_CHARACTERS_AT_ONCE = 1 << 14
_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 4096  # of each of those lines, and of the file when telling text from binary
_CONTROL_CHARACTER = re.compile("[\x01-\x08\x0e-\x19\x1c-\x1f]")
_MOST_CONTROL_SHARE = 0.01  # random bytes have 0.09
_MOST_NUL_SHARE = 1 / 3  # Avantes and ASD pad a few names with NUL; UTF-16 has a half
_GROUPING = " \u00a0\u202f\u2009'\u2019"
_NUMBER = re.compile(
    rf"[-+\u2212]?(?:(?:\d{{1,3}}(?:[{_GROUPING}.,]\d{{3}})+|\d+)(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?|[-+]?inf(?:inity)?",
    re.A | re.I,
)
_GROUPED = {mark: re.compile(rf"[-+\u2212]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}
_OTHER_MARK = {".": ",", ",": "."}
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#num!", "#value!", "#ref!", "#name?", "#null!")
_MISSING = frozenset(("", "nan", "-nan", "na", "n/a", "null", "none", "-", *_SPREADSHEET_ERRORS))
_FORMULA_START = tuple("=+-@\t\r")


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number in any of the accepted spellings."""
    return len(cell) < 64 and _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Tell whether a cell is empty, or says that it has no value."""
    return cell.lower() in _MISSING


def is_comment(row: Row) -> bool:
    """Tell whether a row starts with ``#``, other than as a spreadsheet's error."""
    return row.cells[0].startswith("#") and not is_missing(row.cells[0])


def column_key(name: str) -> str:
    """Return a column name without differences of case and punctuation.

    Examples
    --------
    >>> column_key(" Concentration (µM)") == column_key("concentration_uM")
    True
    """
    name = spell_micro(name).replace("%", " percent ")
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", "_", name).casefold()).strip("_")


def _lines(text: str) -> Iterator[str]:
    """Give each line with its end, and without the NUL and Ctrl-Z with which old programs pad text."""
    start = 0
    while start < len(text):
        end = _LINE_END.search(text, start + _CHARACTERS_AT_ONCE)
        stop = end.end() if end else len(text)
        if stop - start > MAX_LINE_CHARACTERS + 2 * _CHARACTERS_AT_ONCE:
            raise csv.Error(f"a line is over the limit of {MAX_LINE_CHARACTERS:,} characters")
        yield from io.StringIO(text[start:stop].replace("\0", "").replace("\x1a", ""), newline=None)
        start = stop


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader if cells and not cells[0].startswith("```"))


def _weights(lines: list[str]) -> dict[str, float]:
    """Return how little the separators count that can split a table which is not theirs.

    Spaces split whatever tabs do, and titles and names besides. Commas split ``612,5 655`` into two numbers.
    """
    is_tabbed = 2 * sum("\t" in line for line in lines) > len(lines)
    is_spaced_after_commas = 2 * sum(", " in line for line in lines) > len(lines)
    may_be_decimal = not is_spaced_after_commas and not any(map(_COMMA_AFTER_WORD.search, lines))
    return {" ": 0.4 if is_tabbed else 0.75, ",": 0.5 if may_be_decimal else 1}


def _separator(text: str, name: str, score: Callable[[Row], float]) -> str:
    """Return the separator under which the first rows have the highest total `score`."""
    if _OWN_HEADER.match(text):
        return ","
    lines = [line[:_SAMPLE_CHARACTERS] for line in islice(_lines(text), _SAMPLE_LINES)]
    weights = _weights(lines)

    def total(separator: str) -> float:
        # Line by line, since shortening one may have left a quote open.
        rows = Rows.of((row for line in lines for row in _split([line], separator)), name)
        return round(sum(map(score, rows)), 6) * weights.get(separator, 1)

    return max(_SEPARATORS, key=total)


def check_is_text(text: str, name: str) -> None:
    """Refuse what a binary file, or one in UTF-16, gives when it is decoded as UTF-8."""
    start = text[:_SAMPLE_CHARACTERS]
    is_padded = start.count("\0") > _MOST_NUL_SHARE * len(start)
    has_controls = len(_CONTROL_CHARACTER.findall(start)) > 1 + _MOST_CONTROL_SHARE * len(start)
    if is_padded and not has_controls and start.startswith("\ufffd\ufffd"):
        raise DataError(f"{name}: is UTF-16 text; save it as UTF-8 (in Excel, 'CSV UTF-8')")
    if is_padded or has_controls:
        raise DataError(
            f"{name}: is a binary file, and neither a table nor in a format that hsqtool reads here;"
            " export it as CSV, TIFF or ENVI from the program that made it"
        )


def rough_number(cell: str) -> float:
    """Return a cell's value, or NaN, taking its last mark as the decimal one. It is for telling layouts apart."""
    if not is_number(cell):
        return np.nan
    plain = re.sub(f"[{_GROUPING}]|[.,](?=.*[.,])", "", cell)
    return float(plain.replace(",", ".").replace("\u2212", "-"))


def without_nm(cell: str) -> str:
    """Take the unit off a wavelength such as ``400 nm``."""
    return cell[:-2].rstrip() if cell[-2:].lower() == "nm" else cell


def numeric_share(row: Row) -> float:
    """Return the share of a row's first cells that are numbers; none for a row of one cell."""
    cells = row.cells[:50]
    return sum(map(is_number, cells)) / len(cells) if len(cells) > 1 else 0.0


def _share_of_values(row: Row) -> float:
    """Score a row for the separator that split it. Squaring favours clean rows over those cut at a decimal comma."""
    return numeric_share(Row(row.line, [without_nm(cell) for cell in row.cells[:50] if cell])) ** 2


def _marked_numbers(batches: Iterable[list[str]]) -> Iterator[str]:
    """Give the numbers that have a point or a comma, leaving out most repeats."""
    for cells in batches:
        yield from (cell for cell in dict.fromkeys(cells) if ("." in cell or "," in cell) and is_number(cell))


def _sure_mark(number: str) -> str | None:
    """Return the decimal mark that a number with a point or a comma shows; None if it can be read in two ways.

    Examples
    --------
    >>> [_sure_mark(number) for number in ("0,125", "1.234,5", "1,234,567", "1,234")]
    [',', ',', '.', None]
    """
    mark = max(".,", key=number.rfind)
    if number.count(mark) > 1:
        return _OTHER_MARK[mark]
    return None if _GROUPED[mark].fullmatch(number) else mark


def _plain_numbers(cells: list[str], mark: str) -> NDArray[np.float64] | None:
    """Convert many cells at once; None unless each is empty, or spelled as Python spells it but for the mark."""
    joined = "\0".join(cells)
    if joined.encode().translate(None, f"\0-+0123456789eEnaN{mark}".encode()):
        return None
    if "," in joined:
        cells = joined.replace(",", ".").split("\0")
    try:
        return np.array([cell or "nan" for cell in cells], float)
    except ValueError:
        return None


@dataclass(frozen=True)
class Table:
    """The rows of a table, title and header rows included."""

    name: str
    rows: Rows
    separator: str

    @classmethod
    def parse(cls, text: str, name: str, *, score: Callable[[Row], float] = _share_of_values) -> "Table":
        """Split text with the separator whose first rows have the highest total `score`."""
        check_is_text(text, name)
        try:
            separator = _separator(text, name, score)
            return cls(name, Rows.of(_split(_lines(text), separator), name), separator)
        except csv.Error as error:
            raise DataError(f"{name}: is not a cube or a text table ({error})") from None

    def error(self, row: Row, problem: str) -> DataError:
        """Return an error about one row."""
        return DataError(f"{self.name}, line {row.line}: {problem}")

    def decimal_mark(self, rows: Rows) -> str:
        """Decide the decimal mark of some rows from the cells that can be read in only one way."""
        doubtful = ""
        for number in _marked_numbers(rows.all_cells()):
            if mark := _sure_mark(number):
                return mark
            if not doubtful and ("," in number or self.separator == ";"):
                doubtful = number
        if doubtful:
            raise self.error(
                next(row for row in rows if doubtful in row.cells),
                f"{doubtful} could be a decimal or have a thousands separator; save the numbers"
                " without thousands separators, and with other than three decimals",
            )
        return "."

    @cached_property
    def _overall_mark(self) -> str:
        return self.decimal_mark(self.rows)

    def number(self, row: Row, cell: str, mark: str | None = None) -> float:
        """Return a cell's value; NaN if it is missing. The decimal `mark` is by default that of the whole table."""
        if is_missing(cell):
            return np.nan
        if not is_number(cell):
            raise self.error(row, f"'{cell[:40]}' is not a number")
        mark = mark or self._overall_mark
        other = _OTHER_MARK[mark]
        whole, _, fraction = cell.partition(mark)
        if other in fraction or mark in fraction or (other in whole and not _GROUPED[other].fullmatch(whole)):
            raise self.error(row, f"'{cell}' does not use the decimal mark '{mark}' of the other numbers")
        return rough_number(cell.replace(other, ""))

    def numbers(
        self, rows: Sequence[Row], columns: Sequence[int], bare: Callable[[int, str], str] = lambda column, cell: cell
    ) -> NDArray[np.float64]:
        """Return the values in some columns of some rows, shape (row, column). Cells past a row's end are missing.

        ``bare(column, cell)`` may take a unit off a cell that is not a plain number.
        """
        check_extent(len(rows), len(rows) * len(columns), self.name)
        packed = rows if isinstance(rows, Rows) else Rows.of(rows, self.name)
        # These columns count first, since a label such as 1.2 need not be a number. Title rows say nothing.
        own = _marked_numbers(cells.ravel().tolist() for _, cells in packed.in_batches(columns))
        mark = next(filter(None, map(_sure_mark, own)), None) or self.decimal_mark(packed)
        out = np.empty((len(packed), len(columns)))
        for part, cells in packed.in_batches(columns):
            values = _plain_numbers(cells.ravel().tolist(), mark)
            if values is None:
                places = product(packed[part], columns)
                values = np.array([self.number(row, bare(column, row.cell(column)), mark) for row, column in places])
            out[part] = values.reshape(cells.shape)
        return out


def plain_text(cell: str) -> str:
    """Undo the apostrophe with which `format_table` keeps a spreadsheet from running text."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_START) else cell


def format_table(rows: Iterable[Iterable[Any]]) -> str:
    """Return rows as CSV. Numbers keep every digit, and text cannot run as a formula.

    Examples
    --------
    >>> format_table([["name", "value"], ["=A1", -0.5]])
    "name,value\\n'=A1,-0.5\\n"
    """

    def safe(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip("'").startswith(_FORMULA_START) else cell

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([str(safe(cell)) for cell in row] for row in rows)
    return out.getvalue()


def format_rows(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return rows by column name as CSV, to nine digits, with empty cells where a row lacks a column.

    Examples
    --------
    >>> format_rows([{"a": 1 / 3, "c": "x"}, {"a": 1, "b": 2, "c": "y"}])
    'a,b,c\\n0.333333333,,x\\n1,2,y\\n'
    """
    columns: list[str] = []
    for keys in dict.fromkeys(tuple(row) for row in rows):
        for before, key in zip((None, *keys), keys, strict=False):
            if key not in columns:
                columns.insert(0 if before is None else columns.index(before) + 1, key)

    def rounded(cell: Any) -> Any:
        return float(f"{cell:.9g}") if isinstance(cell, float) else "" if cell is None else cell

    return format_table([columns, *([rounded(row.get(key, "")) for key in columns] for row in rows)])
