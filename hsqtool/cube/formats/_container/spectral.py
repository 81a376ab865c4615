"""The spectral axis that a container states beside its cube."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.formats._container.contents import WAVELENGTH, Contents, key_of
from hsqtool.cube.units import nm_per_unit, stated_nm_per_unit

_MAYBE_WAVELENGTH = re.compile(r"bands?(_?cent(er|re)s?)?|channels?|emission|spectral(_axis)?")
"""These names are as often given to band numbers."""
_NOT_WAVELENGTH = re.compile(r"wave_?numbers?|raman_?shifts?|energy(_loss)?|frequency")
_PLAUSIBLE_NM = (150, 15_000)  # from the far ultraviolet to the thermal infrared


@dataclass(frozen=True)
class Spectral:
    """The values of a spectral axis: in nm, or None if they are no wavelengths. The file may name their dimension."""

    count: int
    wavelength_nm: NDArray[np.float64] | None
    dimension: str = ""


def is_spectral(name: str) -> bool:
    """Tell whether a dimension is named as a spectral axis."""
    return any(pattern.fullmatch(key_of(name)) for pattern in (WAVELENGTH, _NOT_WAVELENGTH, _MAYBE_WAVELENGTH))


def find_spectral(contents: Contents) -> Spectral | None:
    """Return the best-named vector that is as long as an axis of the cube."""
    for pattern in (WAVELENGTH, _NOT_WAVELENGTH, _MAYBE_WAVELENGTH):
        for key, values, unit, dimension in contents.vectors(pattern):
            if values.size not in contents.data.shape or not np.isfinite(values).all():
                continue
            if pattern is _MAYBE_WAVELENGTH and not _may_be_wavelengths(values, unit):
                continue
            factor = nm_per_unit(values, "wavenumber" if pattern is _NOT_WAVELENGTH else f"{key} {unit}", contents.name)
            return Spectral(values.size, None if factor is None else (values * factor).round(9), dimension)
    return None


def _may_be_wavelengths(values: NDArray[Any], unit: str) -> bool:
    """Tell wavelengths from band numbers and the like: by a unit of length or, without any unit, by their size."""
    if unit:
        return stated_nm_per_unit(unit) is not None
    is_whole = not np.any(values % 1)
    if values.size < 2 or (is_whole and values.min() < _PLAUSIBLE_NM[0]):
        return False
    in_nm = values * (1 if values.min() >= _PLAUSIBLE_NM[0] else 1000)
    return bool(_PLAUSIBLE_NM[0] <= in_nm.min() and in_nm.max() <= _PLAUSIBLE_NM[1])
