"""What an instrument states in the lines above and below its values."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hsqtool.cube.errors import note
from hsqtool.cube.tables.dialect import Row, Table, is_comment, is_number, rough_number
from hsqtool.cube.units import MS_PER_UNIT, spell_micro

_MOST_CHARACTERS = 200  # of a line, in which a statement is looked for
_EXPOSURE = re.compile(
    r"#?\s*(?:ccd |detector )?(?:int[ei]gration|int\.|acq\.|exposure|exp\.)[ _]?(?:times?)?[ _]*"
    r"(?:[(\[]\s*(?P<bracketed>\w+)\s*[)\]]|(?P<bare>[mu]?s(?:ec)?)\b)?\s*(?:-->|[:=])?",
    re.I,
)
_AMOUNT = re.compile(r"\s*(?P<number>[.,]?\d(?:e[-+]?\d|[\d.,]|[^\w;|\t]\d)*)\s*(?P<unit>[a-z]*)", re.I)
"""It takes in all digits that one sign joins, so that ``1/60`` or ``1 000`` is never cut down to 1."""
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_ACCUMULATIONS = re.compile(r"#?\s*(?:(?:number|no\.?) of )?accumulations\W+(\d{1,9})\W*$", re.I)
_SUMS_ACCUMULATIONS = re.compile(r"Acquisition\WMode\W+(?:Accumulate|Kinetic)")  # Andor's modes, by its SDK's guide
_COUNTS_IN_MS = re.compile(r"#IntegrationTime\b|ENLIGHTEN Version")  # Thorlabs and Wasatch give no unit
_AXIS_STATEMENTS = (
    re.compile(r"#?\s*(?:x[ _-]?(?:axis)?[ _]?units?|axisunit\[1\])\W+(\w.*)", re.I),
    re.compile(r"#?\s*x[ _-]?(?:axis[ _]?(?:mode|label|title|type)?|mode|label)\W+(\w.*)", re.I),
    re.compile(r"#?\s*(?:spectro|range|start|centre|center) ?\((cm.*?)\)", re.I),
)
"""In order of trust. The last is how LabSpec gives the unit of its grating's position."""
_REMARK_ON_AXIS = re.compile(
    r"(?!.*wave ?length)\D*\b(raman[ _]?shifts?|wave[ _]?numbers?|cm\W{0,2}[1\u00b9]|1 ?/ ?cm|ev)\W*", re.I
)
"""A title or comment that ends in another kind of axis. One with a number, such as a resolution, is not of the axis."""
_EXCITATION_START = re.compile(r"\W*ex(?:citation)?\b[a-z. ]*\bstart\b\D*(\d[\d.,]*\d)", re.I)
_LABSPEC = re.compile(r"#(?:Acq\. time|Axis(?:Type|Unit)\[)")


@dataclass(frozen=True)
class Facts:
    """The statements around a table's values.

    Attributes
    ----------
    axis_unit
        The text that says what the spectral axis is, or is in; empty if there is none.
    excitation_start_nm
        Where the excitation scan of a fluorimeter starts.
    is_labspec
        Horiba's LabSpec wrote it, and that puts each spectrum of a series or map in a row.
    mentions_raman
        The word stands somewhere, so an axis that nothing describes may well be shifts.
    """

    axis_unit: str
    excitation_start_nm: float | None
    is_labspec: bool
    mentions_raman: bool

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Facts":
        """Gather the facts from the rows that hold no values."""
        rows = list(rows)
        lines = [_text_of(row) for row in rows]
        remarks = [_text_of(row) for row in rows if is_comment(row) or len(row.cells) == 1]
        units = [found[1] for pattern in _AXIS_STATEMENTS for line in lines if (found := pattern.match(line))]
        units += [found[1] for line in remarks if (found := _REMARK_ON_AXIS.fullmatch(line))]
        starts = (rough_number(found[1]) for line in lines if (found := _EXCITATION_START.match(line)))
        return cls(
            axis_unit=units[0] if units else "",
            excitation_start_nm=next(starts, None),
            is_labspec=any(map(_LABSPEC.match, lines)),
            mentions_raman=any("raman" in line.lower() for line in lines),
        )


def _text_of(row: Row) -> str:
    return " ".join(row.cells)[:_MOST_CHARACTERS]


def states_axis(row: Row) -> bool:
    """Tell whether a row says what the spectral axis is."""
    return any(pattern.match(_text_of(row)) for pattern in _AXIS_STATEMENTS)


def states_exposure(row: Row) -> bool:
    """Tell whether a row starts with words for the exposure."""
    return _EXPOSURE.fullmatch(spell_micro(row.cells[0])) is not None


def exposures_ms(table: Table, rows: Iterable[Row], decimal_mark: Callable[[], str]) -> list[float]:
    """Return the exposures that some rows state, in order. If one cannot be read, that is noted and none is."""
    lines = [spell_micro(table.separator.join(row.cells)) for row in rows]
    usual_unit = "ms" if any(map(_COUNTS_IN_MS.match, lines)) else ""
    exposures = []
    for line in lines:
        if not (key := _EXPOSURE.match(line)):
            continue
        for number, own_unit in _amounts(line[key.end() :], table.separator):
            unit = (key["bracketed"] or key["bare"] or own_unit or usual_unit).lower()
            if not _is_one_number(number, table.separator):
                note(f"{table.name}: states an exposure of '{number[:40]}', which is not one number, so it is not used")
                return []
            if unit not in MS_PER_UNIT:
                note(f"{table.name}: states an exposure of {number} without a known unit, so it is not used")
                return []
            exposures.append(_value(number, decimal_mark) * MS_PER_UNIT[unit])
    scans = _scans_summed(lines, table.name) if exposures else 1
    return [exposure * scans for exposure in exposures if exposure > 0]


def _scans_summed(lines: list[str], name: str) -> int:
    """Return how many exposures were added to give each value, as far as the file says."""
    scans = max((int(found[1]) for found in map(_ACCUMULATIONS.match, lines) if found), default=1)
    if scans <= 1:
        return 1
    if any(map(_SUMS_ACCUMULATIONS.match, lines)):
        return scans
    note(f"{name}: its {scans} accumulations are taken as averaged; if they were summed, state the total exposure")
    return 1


def _amounts(text: str, separator: str) -> list[tuple[str, str]]:
    """Return the numbers, each with any unit, after a key: one in the key's own cell, or one in each further cell."""
    has_own_cells = separator != " " and text.startswith(separator)
    cells = text.split(separator) if has_own_cells else [text]
    amounts = [(found["number"].rstrip(".,"), found["unit"]) for cell in cells if (found := _AMOUNT.match(cell))]
    if len(amounts) == 1 and cells[-1].lower() in MS_PER_UNIT:
        amounts = [(amounts[0][0], cells[-1])]
    return amounts


def _is_one_number(text: str, separator: str) -> bool:
    """Tell whether text is a number. Where spaces part the cells, ``100 400`` may be two, but ``1 000`` is one."""
    return is_number(text) and not (separator == " " and re.search(" [1-9]", text))


def _value(number: str, decimal_mark: Callable[[], str]) -> float:
    """Read a number that may have either decimal mark, or thousands set off by the mark that the values lack."""
    grouped = _THOUSANDS.fullmatch(number)
    if grouped and (grouped[2] or (grouped[1] == "," and decimal_mark() == ".")):
        return float(number.replace(grouped[1], ""))
    return rough_number(number)
