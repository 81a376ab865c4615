"""Tables with a row for each value, in which the spectral axis comes again for each spectrum."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.meta import Meta
from hsqtool.cube.tables.by_column import band_fields, note_left_out, other_columns, wavelengths
from hsqtool.cube.tables.labels import arranged, read_labels
from hsqtool.cube.tables.layout import Layout, unsettled
from hsqtool.cube.tables.names import describes_bands, is_condition, is_excitation
from hsqtool.cube.tables.tags import Labels

Codes = NDArray[np.intp]
_LEAST_LABEL_SHARE = 0.5  # a label with a gap or a slip stays one, and is then refused by its line


def is_long(layout: Layout) -> bool:
    """Tell whether a table's bands come twice or more."""
    if _is_from_roi(layout):
        return True
    bands = _band_of_rows(layout)
    starts_again = bool(((bands[1:-1] == 0) & (bands[2:] == 1)).any())
    return starts_again or 2 * (int(bands.max()) + 1) <= len(bands) or bool(_naming_passes(layout))


def label_columns(layout: Layout) -> list[int]:
    """Return the columns that tell the spectra apart, in whatever order the rows are.

    Those are the columns of text, and those in which each number comes with every band alike. A clock that runs on
    within any spectrum is neither a label nor a value.
    """
    body = layout.body
    columns = [column for column in other_columns(layout) if not is_excitation(body.keys[column])]
    judged = [column for column in columns if column not in body.without_numbers or body.is_logged(column)]
    bands = _band_of_rows(layout)
    lacks_no_row = not np.ptp(np.bincount(bands))
    varying = set()
    for column, cells in _comparable(layout, judged).items():
        least_share = 1 if lacks_no_row and body.is_logged(column) else _LEAST_LABEL_SHARE
        if _share_like_a_label(cells, bands) < least_share:
            varying.add(column)
    varying -= set(_naming_passes(layout))
    return [column for column in columns if column not in varying or _is_named_label(layout, column)]


def _comparable(layout: Layout, columns: list[int]) -> dict[int, NDArray[Any]]:
    """Return the cells of some columns as numbers, which for text only tell which cells are equal."""
    body = layout.body
    numeric = [column for column in columns if column not in body.without_numbers]
    texts = [column for column in columns if column in body.without_numbers]
    cells = dict(zip(numeric, body.numbers(numeric).T, strict=True))
    return cells | dict(zip(texts, map(_numbered, body.texts(texts)), strict=True))


def _share_like_a_label(cells: NDArray[Any], bands: Codes) -> float:
    """Return the share of rows whose value in a column comes equally often with every band."""
    values = np.unique(cells, return_inverse=True)[1]
    band_count = bands.max() + 1
    pairs, counts = np.unique(values * band_count + bands, return_counts=True)
    is_alike = counts * band_count == np.bincount(values)[pairs // band_count]
    return float(np.isin(values, pairs[~is_alike] // band_count, invert=True).mean())


def _numbered(texts: list[str]) -> Codes:
    numbers = {text: number for number, text in enumerate(texts)}
    return np.array([numbers[text] for text in texts])


def _less_flat_spectra(layout: Layout, labelling: list[int]) -> list[int]:
    """Return the label columns, less that of the values if most spectra are flat, and so look like labels too."""
    body = layout.body
    measured = [column for column in other_columns(layout) if _may_be_values(layout, column)]
    if not measured or not set(measured) <= set(labelling):
        return labelling
    bands = _band_of_rows(layout)
    uneven = [column for column in measured if _share_like_a_label(body.column(column), bands) < 1] or measured
    unnamed = [column for column in uneven if not is_condition(body.keys[column])] or uneven
    choices = [column for column in unnamed if column > layout.axis] or unnamed
    if len(choices) > 1:
        raise DataError(
            f"{body.table.name}: no column changes with the wavelength, so any could be the values; put the labels"
            " before the wavelengths, and the values after them"
        )
    return [column for column in labelling if column != choices[0]]


def _may_be_values(layout: Layout, column: int) -> bool:
    key = layout.body.keys[column]
    if _is_from_roi(layout):
        return key == "mean"
    is_of_another_kind = describes_bands(key) or layout.body.is_logged(column) or _is_named_label(layout, column)
    return not is_of_another_kind and column not in layout.body.without_numbers


def parse(layout: Layout) -> Cube:
    """Return the spectra in the order in which they start, shape (spectrum, 1, band), or the image that they form."""
    body = layout.body
    name = body.table.name
    labelling = _less_flat_spectra(layout, label_columns(layout))
    labels = read_labels(body, labelling)
    columns = _value_columns(layout, labelling)
    bands = _band_of_rows(layout)
    groups = _codes([np.zeros(len(bands)), *labels.values()])
    spectra = _codes([groups, _occurrence(_codes([groups, bands]))])
    count = int(spectra.max()) + 1
    if count * (bands.max() + 1) != len(bands):
        shortest = np.bincount(spectra).argmin()
        raise body.error(
            _first_rows(spectra)[shortest],
            "starts a spectrum with different wavelengths from the others; check its labels, or save it by itself",
        )
    values = np.empty((count, len(columns), bands.max() + 1))
    values[spectra, :, bands] = body.numbers(columns)
    if not labels and not layout.is_stated:
        note(f"{name}: its wavelengths come {count} times over, so it is read as a series")
    of_spectra: Labels = {key: cells[_first_rows(spectra)].repeat(len(columns)) for key, cells in labels.items()}
    if len(columns) > 1 and any(body.names):
        of_spectra["signal" if "name" in labels else "name"] = np.tile([body.names[c] for c in columns], count)
    return arranged(values.reshape(-1, values.shape[2]), _bands_meta(layout, bands, labelling), of_spectra, name)


def _naming_passes(layout: Layout) -> list[int]:
    """Return the columns that change exactly where the axis jumps back, even if it does so to other wavelengths."""
    steps = np.diff(layout.axis_values())
    jumps = np.sign(steps) == -np.sign(steps[:1])
    if not jumps.any():
        return []
    columns = [column for column in other_columns(layout) if not describes_bands(layout.body.keys[column])]
    if _excitation(layout):  # the axis then jumps back within one spectrum, whose values may step there
        columns = [column for column in columns if not _may_be_values(layout, column)]
    cells = _comparable(layout, columns)
    return [column for column in columns if np.array_equal(cells[column][1:] != cells[column][:-1], jumps)]


def _is_from_roi(layout: Layout) -> bool:
    return {"region", "mean"} <= set(layout.body.keys)


def _is_named_label(layout: Layout, column: int) -> bool:
    """Tell whether a column's name makes it a label, even if it then does not fit the bands."""
    key = layout.body.keys[column]
    if column in layout.body.stage.values():
        return True
    return column < layout.axis and is_condition(key) and not (describes_bands(key) or layout.body.is_logged(column))


def _value_columns(layout: Layout, labelling: list[int]) -> list[int]:
    body = layout.body
    unlabelled = sorted(set(other_columns(layout)) - set(labelling))
    for column in unlabelled:
        if body.is_logged(column):
            note_left_out(body, column)
    columns = [column for column in unlabelled if _may_be_values(layout, column)]
    if not columns:
        raise DataError(f"{body.table.name}: has wavelengths but no column of values")
    if len(columns) > 1 and labelling and not layout.is_stated:
        doubt = "repeats its wavelengths, and has several columns that could be values"
        raise unsettled(body.table.name, doubt, "long")
    return columns


def _excitation(layout: Layout) -> list[NDArray[np.float64]]:
    """Return the column of excitations in a list, which is empty if there is none."""
    body = layout.body
    columns = [column for column, key in enumerate(body.keys) if is_excitation(key) and column != layout.axis]
    return [body.column(column) for column in columns[:1] if column not in body.without_numbers]


def _bands_meta(layout: Layout, bands: Codes, labelling: list[int]) -> Meta:
    """Return the wavelengths, and what the columns that are neither labels nor values say of each band."""
    body = layout.body
    rows = _first_rows(bands)
    unused = sorted(set(other_columns(layout)) - {*labelling, *body.without_numbers})
    fields = band_fields(body, [column for column in unused if describes_bands(body.keys[column])])
    for key, values in fields.items():
        if not np.array_equal(values[rows][bands], values, equal_nan=True):
            raise DataError(f"{body.table.name}: its {key} differs by both band and spectrum; save each by itself")
    fields = {key: values[rows] for key, values in fields.items()}
    axis_nm = wavelengths(layout, layout.axis_values())
    return Meta(wavelength_nm=None if axis_nm is None else axis_nm[rows], **fields)


def _band_of_rows(layout: Layout) -> Codes:
    return _codes([layout.axis_values(), *_excitation(layout)])


def _codes(columns: list[NDArray[Any]]) -> Codes:
    """Number the distinct rows of some columns, in the order in which they first come.

    Examples
    --------
    >>> _codes([np.array([7, 3, 7, 7]), np.array(["a", "a", "a", "b"])]).tolist()
    [0, 1, 0, 2]
    """
    codes = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        distinct, inverse = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(distinct) + inverse, return_inverse=True)[1]
    rank = np.argsort(np.argsort(_first_rows(codes)))
    return rank[codes]


def _first_rows(codes: Codes) -> Codes:
    return np.unique(codes, return_index=True)[1]


def _occurrence(codes: Codes) -> Codes:
    """Count how often each code has come before."""
    order = np.argsort(codes, kind="stable")
    counts = np.empty_like(codes)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts
