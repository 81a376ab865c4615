"""The exposure that a container states, and what it holds under hsqtool's own names, as after xarray."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import note
from hsqtool.cube.formats._container.contents import Contents
from hsqtool.cube.formats._variables import (
    Variable,
    cube_shape,
    plain_value,
)
from hsqtool.cube.meta import PER_BAND, SCALARS, SETTINGS, Meta, check_format
from hsqtool.cube.units import MS_PER_UNIT

_EXPOSURE = re.compile(r"(?:exposure|integration)(?:_?time)?(?:_([a-z]+))?")
_UNMISTAKABLE = ("excitation_nm", "fwhm_nm", "irradiance_mw_per_cm2", "divided_by", "time_min")
"""These are read from any file. Other programs mean other things by such names as ``gain`` and ``units``."""
_IN_OWN_LAYOUT = ("quantity", "units", "saturation_level", "first_row", "first_column")
"""These are also read from the root of a file whose cube is ``data``, as a script that follows hsqtool writes it."""


def _with_vector(meta: Meta, key: str, values: NDArray[Any], dimension: str, data: Variable, axes: str) -> Meta | None:
    """Return metadata with a field of each band or a label of each row; None if the values fit neither.

    Without a `dimension` that the file names, the values are for the bands, unless only the spectra are as many.
    """
    rows, columns, bands = cube_shape(data, axes)
    along = dict(zip(data.dimensions, axes, strict=False)).get(dimension) if dimension else None
    fits_bands = along in (None, "b") and values.size == bands
    fits_rows = values.size == rows and (along == "y" or (along is None and columns == 1))
    if key in PER_BAND and (values.size == 1 or fits_bands) and not (fits_rows and rows > 1):
        return meta.replace(**{key: np.broadcast_to(values, bands)})
    if fits_rows and not fits_bands:
        return meta.replace(row_label={**meta.row_label, key: values})
    return None


def with_own_names(meta: Meta, contents: Contents, axes: str) -> Meta:
    """Return metadata with what is stated beside a cube. All of it counts if the file says that it is hsqtool's."""
    data = contents.data
    version = _attribute(contents, "hsqtool_format")
    is_ours = version is not None
    if is_ours:
        check_format(version)
        meta = meta.replace(history=json.loads(_attribute(contents, "history") or "[]"))
    meta = meta.replace(**_single_values(contents, cube_shape(data, axes)[2], is_ours=is_ours))
    for other in contents.variables.values():
        key = other.path.rpartition("/")[2]
        labels_rows = is_ours and len(other.shape) == 1 and other.dimensions == ("row",) and key != "row"
        is_field = key in PER_BAND and key != "wavelength_nm" and (is_ours or key in _UNMISTAKABLE)
        if other is not data and other.folder != "row_label" and (labels_rows or is_field):
            placed = _with_vector(meta, key, other.load().ravel(), "".join(other.dimensions[:1]), data, axes)
            if placed is None:
                note(f"{contents.name}: its {key} fits neither its bands nor its spectra, and is left out")
            meta = placed or meta
    return meta


def _attribute(contents: Contents, key: str) -> Any:
    return plain_value(contents.data.attributes.get(key, contents.attributes.get(key)))


def _single_values(contents: Contents, bands: int, *, is_ours: bool) -> dict[str, Any]:
    """Return the fields of `Meta` that attributes give."""
    stated = {key: _attribute(contents, key) for key in (*SCALARS, *SETTINGS) if is_ours or key in _UNMISTAKABLE}
    if contents.data.path == "data" and not is_ours:
        stated |= {key: plain_value(contents.attributes.get(key)) for key in _IN_OWN_LAYOUT}
    single = {key: value for key, value in stated.items() if value is not None and np.ndim(value) == 0}
    return {key: value if key in SCALARS else np.full(bands, value) for key, value in single.items()}


def with_exposure(meta: Meta, contents: Contents, axes: str) -> Meta:
    """Return metadata with the first stated exposure that has a unit, and fits the bands or the spectra."""
    data = contents.data
    left_out = []
    for key, values, unit, dimension in contents.vectors(_EXPOSURE):
        ms_per_unit = MS_PER_UNIT.get(unit.lower() or key.rpartition("_")[2], np.nan)
        exposure_ms = values * ms_per_unit
        if np.all(exposure_ms > 0) and (
            placed := _with_vector(meta, "exposure_ms", exposure_ms, dimension, data, axes)
        ):
            return placed
        left_out.append(key)
    if left_out:
        fault = "has no unit, or fits neither its bands nor its spectra"
        note(f"{contents.name}: its {left_out[0]} {fault}, and is left out")
    return meta
