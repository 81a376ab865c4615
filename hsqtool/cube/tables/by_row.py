"""Tables with a spectrum, or a pixel, in each row: some columns are labels, and the others bands."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import PER_BAND, Meta
from hsqtool.cube.tables.axis import in_nm, in_usual_range, is_described, is_ordered
from hsqtool.cube.tables.body import Body
from hsqtool.cube.tables.dialect import is_number, rough_number, without_nm
from hsqtool.cube.tables.labels import GRID_AXES, arranged, read_labels
from hsqtool.cube.tables.layout import Layout
from hsqtool.cube.tables.names import (
    DIVIDER,
    axis_columns,
    is_condition,
    is_own_label,
    is_unnamed,
    may_number_rows,
    numbers_across,
)
from hsqtool.cube.tables.outline import LEAST_SCAN
from hsqtool.cube.tables.settings import own_key
from hsqtool.cube.tables.tags import split_tags, take_divisors
from hsqtool.cube.units import LEAST_WAVELENGTH_NM, is_other_than_wavelength, wavelengths_in


def parse(layout: Layout) -> Cube:
    """Return the spectra, shape (spectrum, 1, band), or the image that they form."""
    body = layout.body
    bands = _band_columns(body)
    if not bands:
        raise DataError(f"{body.table.name}: has no column of values")
    others = sorted(set(range(len(body.names))) - set(bands))
    labels = [c for c in others if body.names[c] != DIVIDER and (body.names[c] or body.without_numbers.get(c, True))]
    meta = _bands_meta(layout, [body.names[column] for column in bands])
    return arranged(body.numbers(bands), meta, read_labels(body, labels), body.table.name)


def _band_columns(body: Body) -> list[int]:
    names = body.names
    if DIVIDER in names:
        return list(range(names.index(DIVIDER) + 1, len(names)))
    if twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise DataError(f"{body.table.name}: two columns are named {twice[0][:40]}")
    if all(map(is_number, names)):
        return list(range(len(names)))
    across = numbers_across(names)
    if len(across) > 1 and (max(across.values()) >= LEAST_WAVELENGTH_NM or not is_own_label(body.keys[0])):
        return list(across)  # any other numbers label the spectra
    labels = _named_labels(body)
    bands = [c for c, name in enumerate(names) if name and c not in labels and c not in body.without_numbers]
    with_wavelength = [column for column in bands if wavelengths_in([names[column]])]
    return with_wavelength if 2 * len(with_wavelength) > max(len(bands), 4) else bands


def _named_labels(body: Body) -> set[int]:
    """Return the columns whose names say that they are no bands."""
    keys = body.keys
    if keys[:2] == ["row", "column"]:  # a map may have any quantity as a band, such as a thickness
        grid = {2, 3} if tuple(keys[2:4]) == GRID_AXES and len(keys) > 4 else set()
        exposures = {column for column, key in enumerate(keys) if own_key(key) == "exposure_ms"}
        return {0, 1} | grid | exposures
    labels = {column for column, key in enumerate(keys) if is_own_label(key)}
    numbers_rows = may_number_rows(keys[0]) or is_unnamed(body.names[0])
    first = {0} if numbers_rows or (is_condition(keys[0]) and not labels) else set()
    return labels | first | set(body.stage.values())


def _bands_meta(layout: Layout, headings: list[str]) -> Meta:
    """Return what the headings of the bands say, in their names and in brackets after those."""
    name = layout.body.table.name
    names, tags = split_tags(headings)
    divided_by = take_divisors(tags, name)
    if not tags.keys() <= set(PER_BAND) or any(tags[key].dtype.kind != "f" for key in tags.keys() - {"band_name"}):
        names, tags = headings, {}
    fields: dict[str, Any] = _axis_fields(layout, names) | tags
    return Meta(divided_by=divided_by, **fields)


def _axis_fields(layout: Layout, names: list[str]) -> dict[str, Any]:
    if names == [f"band_{band}" for band in range(len(names))]:
        return {}
    if all(name.lower().endswith(" nm") and is_number(without_nm(name)) for name in names):
        return {"wavelength_nm": [rough_number(without_nm(name)) for name in names]}
    if not all(map(is_number, names)):
        wavelengths = wavelengths_in(names)
        return {"wavelength_nm": wavelengths} if wavelengths else {"band_name": names}
    body = layout.body
    corner = body.names[0]
    title = corner if axis_columns([corner]) or is_other_than_wavelength(corner) else ""
    facts = layout.facts
    values = _heading_numbers(names)
    if is_described(title, facts.axis_unit):
        wavelengths_nm = in_nm(values, title, facts, body.table.name)
        if wavelengths_nm is not None and not (np.isfinite(values) & (values > 0)).all():
            raise DataError(f"{body.table.name}: its header has a wavelength that is not above zero")
        return {"wavelength_nm": wavelengths_nm}
    may_name_a_spectrum = corner and not (title or is_condition(body.keys[0]))
    if may_name_a_spectrum and not layout.is_stated:
        _refuse_values_as_header(body, values)
    wavelengths_nm = in_nm(values, title, facts, body.table.name) if in_usual_range(values) else None
    return {"band_name": names} if wavelengths_nm is None else {"wavelength_nm": wavelengths_nm}


def _refuse_values_as_header(body: Body, headings: NDArray[np.float64]) -> None:
    """Keep the first spectrum of a table without a header from being lost as the names of its bands."""
    is_short = len(headings) < LEAST_SCAN  # and so in order by chance
    if not is_ordered(headings) or (is_short and not in_usual_range(headings)):
        raise body.table.error(
            body.above[-1], "holds values where wavelengths belong; add a header or, if this is one, give --layout rows"
        )


def _heading_numbers(names: list[str]) -> NDArray[np.float64]:
    """Read numbers in the header, each with its own decimal mark unless that would make ``1,000`` follow ``990``."""
    values = np.array([rough_number(name) for name in names])
    ungrouped = np.array([rough_number(name.replace(",", "").replace(".", "")) for name in names])
    is_grouped = np.isclose(values * 1e3, ungrouped) & (values >= 1) & (values < 10) & (values.max() > 100)
    return np.where(is_grouped, ungrouped, values) if in_usual_range(values[~is_grouped]) else values
