"""Excitation-emission matrices: the evidence for which way round they are, and their cube."""

import re

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.tables.axis import in_usual_range
from hsqtool.cube.tables.body import Body
from hsqtool.cube.tables.defaults import LayoutName
from hsqtool.cube.tables.dialect import column_key, rough_number, without_nm
from hsqtool.cube.tables.layout import Layout
from hsqtool.cube.tables.names import axis_columns, is_excitation

_SIDE_WORD = re.compile(r"(?<![a-z])(ex|em)(?:c|citation|ission)?(?![a-z])")
_EXCITATION_IN_NAME = re.compile(r"(.*?(?<![a-z])ex(?:c|citation)?[\W_]*)(\d{3,4}(?:[.,]\d+)?)[\W_]*(?:nm)?\W*", re.I)
_INFRARED_NM = 750  # beyond it, the longer side may be the excitation: of two photons, or of upconversion
_SCATTER_HALF_WIDTH_NM = 20  # wider than the slits of a fluorimeter, so that its Rayleigh line is left out
_LEAST_CONTRAST = 4  # chosen: a table that is no such matrix has about 1
_LEAST_VALUES = 10


def stated_by_column(body: Body, axis: int) -> Layout | None:
    """Return the matrix whose columns each state another fixed wavelength, in a row above them or in their names."""
    columns = _value_columns(body, axis)
    if len(columns) < 2:
        return None
    rows = [row.cells for row in body.above if len(row.cells) > len(columns)]
    scans = {column_key(cells[1]) for cells in rows if column_key(cells[0]) == "type"}  # as Edinburgh states them
    if scans - {"emission_scan", "excitation_scan"}:
        return None
    for cells in rows:
        if is_excitation(column_key(cells[0])):
            fixed = [rough_number(without_nm(cell)) for cell in cells[1:] if cell]
        else:
            fixed = _excitations_in_names([cell for cell in cells if cell], len(columns))
        if len(set(fixed)) == len(fixed) == len(columns) and in_usual_range(fixed):
            name: LayoutName = "emission-across" if "excitation_scan" in scans else "emission-down"
            return Layout(name, body, axis, dict(zip(columns, fixed, strict=True)))
    return None


def _value_columns(body: Body, axis: int) -> list[int]:
    repeats = set(axis_columns(body.names))
    return [column for column in range(axis + 1, len(body.names)) if column not in repeats]


def _excitations_in_names(names: list[str], count: int) -> list[float]:
    """Return the numbers in the last names, if those are such as ``skin_EX_220.00`` and differ in nothing else."""
    found = [match for name in names[-count:] if len(name) < 200 and (match := _EXCITATION_IN_NAME.fullmatch(name))]
    return [rough_number(match[2]) for match in found] if len({match[1] for match in found}) == 1 else []


def direction(layout: Layout) -> tuple[LayoutName, str] | None:
    """Return which way round a table with wavelengths on both sides is, and the evidence; None if there is none."""
    assert layout.across
    top = np.array(list(layout.across.values()))
    side = layout.axis_values()
    start = layout.facts.excitation_start_nm
    if start in (top[0], side[0]) and top[0] != side[0]:
        return "emission-down" if start == top[0] else "emission-across", "its header says where excitation starts"
    if by_corner := _by_corner(layout.body.names[0], side, top):
        return by_corner, "its corner names the sides, and emission is at the longer wavelengths"
    if bright := _bright_half(layout.body.numbers(list(layout.across)), side, top):
        return bright, "it is dark where emission would be shorter than excitation"
    return None


def _by_corner(corner: str, side: NDArray[np.float64], top: NDArray[np.float64]) -> LayoutName | None:
    """Read a corner such as ``EM/EX``. Vendors put the words in either order, so the wavelengths must bear it out."""
    words = _SIDE_WORD.findall(column_key(corner))
    choices: list[tuple[LayoutName, str, NDArray[np.float64], NDArray[np.float64]]] = [
        ("emission-down", "em", side, top),
        ("emission-across", "ex", top, side),
    ]
    for name, word_for_side, emission, excitation in choices:
        is_longer = emission.min() >= excitation.min() and emission.max() > excitation.max()
        is_in_other_order = len(set(words)) == 2 and emission.min() < _INFRARED_NM
        if is_longer and (words[:1] == [word_for_side] or is_in_other_order):
            return name
    return None


def _bright_half(values: NDArray[np.float64], side: NDArray[np.float64], top: NDArray[np.float64]) -> LayoutName | None:
    """Compare the two halves of the square in which both sides have the same wavelengths."""
    rows = (side >= top.min()) & (side <= top.max())
    columns = (top >= side.min()) & (top <= side.max())
    square = np.abs(values[np.ix_(rows, columns)])
    excess_nm = np.where(np.isfinite(square), side[rows, None] - top[columns], 0)
    side_longer = square[excess_nm > _SCATTER_HALF_WIDTH_NM]
    top_longer = square[excess_nm < -_SCATTER_HALF_WIDTH_NM]
    if min(side_longer.size, top_longer.size) < _LEAST_VALUES:
        return None
    if np.mean(side_longer) > _LEAST_CONTRAST * np.mean(top_longer):
        return "emission-down"
    if np.mean(top_longer) > _LEAST_CONTRAST * np.mean(side_longer):
        return "emission-across"
    return None


def parse(layout: Layout) -> Cube:
    """Return a matrix as one spectrum, with all the emission bands of each excitation in turn."""
    assert layout.across
    body = layout.body
    side = layout.axis_values()
    top = np.array(list(layout.across.values()))
    if not (in_usual_range(side) and in_usual_range(top)):
        raise DataError(f"{body.table.name}: an excitation-emission matrix needs wavelengths in nm on both its sides")
    if (body.numbers(axis_columns(body.names) or [layout.axis]) != side[:, None]).any():
        raise DataError(f"{body.table.name}: its spectra have different wavelengths; save each by itself")
    values = body.numbers(list(layout.across))
    excitation, emission = (top, side) if layout.name == "emission-down" else (side, top)
    by_excitation = values.T if layout.name == "emission-down" else values
    meta = Meta(wavelength_nm=np.tile(emission, len(excitation)), excitation_nm=np.repeat(excitation, len(emission)))
    return Cube.from_array(by_excitation.reshape(1, -1), meta, name=body.table.name)
