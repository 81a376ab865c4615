"""Resampling bands."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.match import WAVELENGTH_TOLERANCE_NM, wavelengths_of
from hsqtool.numerics.resample import Taps, triangle_taps


def resample_bands(cube: Cube, wavelength_nm: ArrayLike) -> Cube:
    """Return a cube at other wavelengths, within its range.

    Finer bands are interpolated linearly. Coarser ones average under a triangle as wide as their
    spacing, so that no light is thrown away. Each excitation is resampled by itself.
    """
    own, wanted, meta = (wavelengths_of(cube, "resampling"), np.asarray(wavelength_nm, float).ravel(), cube.meta)
    if np.any(np.diff(wanted) <= 0):
        raise DataError("the wavelengths to resample to must increase")
    steps = np.diff(wanted)
    widths = np.minimum(np.r_[steps[:1], steps], np.r_[steps, steps[-1:]]) if steps.size else np.zeros(1)
    excitation = np.zeros(len(own)) if meta.excitation_nm is None else meta.excitation_nm
    sections, firsts = [], []
    for value in dict.fromkeys(excitation.tolist()):
        bands = np.flatnonzero(excitation == value)
        bands = bands[np.argsort(own[bands])]
        _check_section(cube, bands, wanted)
        known = own[bands]
        inside = wanted.clip(known[0], known[-1])
        # A triangle that hung over an end would be centred on another wavelength.
        taps = triangle_taps(known, inside, np.minimum(widths, np.minimum(inside - known[0], known[-1] - inside)))
        sections.append(Taps(bands[taps.index], taps.weight))
        firsts += [bands[0]] * len(wanted)
    cube = cube.values()
    meta = cube.meta.take_bands(np.array(firsts)).replace(
        wavelength_nm=np.tile(wanted, len(sections)), fwhm_nm=None, band_name=None
    )
    return cube.derive(
        lambda block: np.concatenate([taps.apply(block, 2) for taps in sections], 2), meta=meta, bands=len(firsts)
    )


def _check_section(cube: Cube, bands: NDArray[np.intp], wanted: NDArray[np.float64]) -> None:
    known = wavelengths_of(cube, "resampling")[bands]
    if np.any(np.diff(known) == 0):
        raise DataError(f"{cube.name}: has several bands at one wavelength; choose with --bands before resampling")
    if wanted[0] < known[0] - WAVELENGTH_TOLERANCE_NM or wanted[-1] > known[-1] + WAVELENGTH_TOLERANCE_NM:
        raise DataError(f"{cube.name}: covers {known[0]:g} to {known[-1]:g} nm, and is not extrapolated beyond that")
    for key in cube.meta.undivided():
        if key in cube.meta.per_band() and np.ptp(getattr(cube.meta, key)[bands]) > 0:
            raise DataError(f"{cube.name}: its bands differ in {key}; calibrate it before resampling")
