"""Tables with the spectral axis down one column, and a spectrum in each of the others."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.meta import PER_BAND, Meta
from hsqtool.cube.tables.axis import has_unit, in_nm, is_count
from hsqtool.cube.tables.body import Body
from hsqtool.cube.tables.layout import Layout
from hsqtool.cube.tables.names import (
    axis_columns,
    describes_bands,
    is_condition,
    is_counter,
    is_excitation,
    is_other_axis,
    is_unnamed,
    may_number_rows,
    stage_columns,
)
from hsqtool.cube.tables.settings import in_own_units
from hsqtool.cube.tables.tags import split_tags, take_divisors, take_runs
from hsqtool.cube.units import is_other_than_wavelength

_LONGEST_NM = 1e9
_LONGEST_UNIT = 12  # characters
_LEAST_COUNT = 3  # fewer numbers than this go up in ones by chance


def parse(layout: Layout) -> Cube:
    """Return the spectra, shape (spectrum, 1, band)."""
    body = layout.body
    name = body.table.name
    axis = layout.axis_values()
    columns = _without_labels(layout, other_columns(layout))
    repeats = [column for column in columns if body.keys[column] and body.keys[column] == body.keys[layout.axis]]
    if repeats and (body.numbers(repeats) != axis[:, None]).any():
        raise DataError(f"{name}: its spectra have different wavelengths; save each by itself")
    describing = [column for column in columns if describes_bands(body.keys[column])]
    fields = band_fields(body, describing)
    spectra = sorted(set(columns) - {*repeats, *describing})
    if not spectra:
        raise DataError(f"{name}: has wavelengths but no column of values")
    names, labels = split_tags(_spectrum_names(layout, spectra, in_pairs=bool(repeats)))
    if any(names):
        labels = {"name": np.array(names)} | labels
    fields |= take_runs(labels, len(axis), name)
    divided_by = take_divisors(labels, name)
    labels = in_own_units(labels, name)
    meta = Meta(wavelength_nm=wavelengths(layout, axis), row_label=labels, divided_by=divided_by, **fields)
    return Cube.from_array(body.numbers(spectra).T, meta, name=name)


def band_fields(body: Body, columns: list[int]) -> dict[str, Any]:
    """Return the fields of `Meta` that columns which describe the bands give, with a value for each row."""
    stated: dict[str, NDArray[Any]] = {}
    for column in columns:
        key = "excitation_nm" if is_excitation(body.keys[column]) else body.keys[column]
        values = body.column(column)
        if not np.array_equal(stated.setdefault(key, values), values, equal_nan=True):
            raise DataError(f"{body.table.name}: its spectra differ in {key}; save each by itself")
    return {key: values for key, values in in_own_units(stated, body.table.name).items() if key in PER_BAND}


def _without_labels(layout: Layout, columns: list[int]) -> list[int]:
    """Leave out, with a note, the columns of text, clocks, and those before the axis that are named as labels."""
    body = layout.body
    stage = stage_columns(body.keys[: layout.axis]).values()
    kept = []
    for column in columns:
        key = body.keys[column]
        is_label = column < layout.axis and is_condition(key) and key != "sample" and not describes_bands(key)
        if body.without_numbers.get(column) or is_label or body.is_logged(column) or column in stage:
            note_left_out(body, column)
        else:
            kept.append(column)
    return kept


def note_left_out(body: Body, column: int) -> None:
    """Say that a column beside the spectra is not used."""
    note(f"{body.table.name}: the column '{body.names[column][:40]}' is no spectrum, and is left out")


def other_columns(layout: Layout) -> list[int]:
    """Return the columns besides the axis, less empty ones without a name, row numbers, and the axis in other units."""
    body = layout.body
    named_axes = set(axis_columns(body.names))

    def is_wanted(column: int) -> bool:
        key = body.keys[column]
        is_axis_again = is_other_axis(key) or (column in named_axes and is_other_than_wavelength(key))
        if column == layout.axis or (is_axis_again and key != body.keys[layout.axis]):
            return False
        is_empty = not body.without_numbers.get(column, True)
        return not (is_empty and is_unnamed(body.names[column])) and not _numbers_the_rows(layout, column)

    return list(filter(is_wanted, range(len(body.names))))


def _numbers_the_rows(layout: Layout, column: int) -> bool:
    """Tell whether a column only numbers the rows. Before the axis, either its name or its values may show that."""
    body = layout.body
    key = body.keys[column]
    is_before_axis = column < layout.axis
    if is_unnamed(body.names[column]):
        return is_before_axis and any(body.names)
    if is_before_axis and is_counter(key):
        return True
    if column in body.without_numbers:
        return False
    if may_number_rows(key):
        steps = np.diff(body.column(column))
        is_rising = steps > 0 if is_before_axis else steps == 1  # after it, NO may be a spectrum
        return steps.size > 0 and bool(is_rising.all())
    is_first = is_before_axis and column == 0 and not describes_bands(key)
    return is_first and len(body.rows) >= _LEAST_COUNT and is_count(body.column(column))


def wavelengths(layout: Layout, axis: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Return the values of the axis's column in nm, or None if they are no wavelengths."""
    body = layout.body
    title = body.names[layout.axis]
    under_title = body.above[-1].cell(layout.axis) if title else ""
    if has_unit(under_title) and under_title != title and len(under_title) <= _LONGEST_UNIT:
        title = f"{title} {under_title}"
    axis_nm = in_nm(axis, title, layout.facts, body.table.name)
    if axis_nm is not None and (odd := np.flatnonzero((axis_nm <= 0) | (axis_nm > _LONGEST_NM))).size:
        raise body.error(odd[0], f"{axis[odd[0]]:g} is not a wavelength; call the column 'band' if it counts")
    return axis_nm


def _spectrum_names(layout: Layout, spectra: list[int], *, in_pairs: bool) -> list[str]:
    """Return the names of columns. Where each has its own axis beside it, as Cary has, they are in the row above."""
    body = layout.body
    if in_pairs and len(body.above) > 1:
        row = body.above[-2]
        names = [row.cell(column - 1) for column in spectra]
        if all(names) and not any(row.cell(column) for column in spectra):
            return names
    return [body.names[column] for column in spectra]
