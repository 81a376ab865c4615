"""Gaussian smoothing of images and of spectra. As in binning, NaN spoils every value that it would contribute to."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.bands import uneven_setting
from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.match import wavelengths_of
from hsqtool.numerics.arrays import Floats
from hsqtool.numerics.resample import Taps

REACH = 3
"""Standard deviations at which the Gaussian is cut off. It then holds 99.7% of its weight."""
MOST_SIGMA_PX = 50.0
# These bound the memory: the values that one row draws on, and the weights of all bands.
_MOST_VALUES_HELD = 24 << 20
_MOST_WEIGHTS = 4 << 20
_ROWS_PER_ROW_COST = 2  # neighbouring rows of a block share what they draw on
_BANDS_AT_ONCE = 32  # enough for a quick matrix product, of which few weights are zero
_FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


def smoothed(cube: Cube, sigma_px: float) -> Cube:
    """Return each band blurred by a Gaussian. The image is mirrored at its edges, so sums are kept.

    Parameters
    ----------
    sigma_px
        Its standard deviation in pixels.

    Returns
    -------
    Cube
        The same shape and units. A value is NaN if one within `REACH` standard deviations, along rows and columns, is
        invalid or saturated.
    """
    from scipy.ndimage import correlate1d

    if cube.meta.row_label:
        raise DataError(f"{cube.name}: its rows are separate, labelled spectra; smooth them with --smooth-nm")
    radius = math.ceil(REACH * min(sigma_px, MOST_SIGMA_PX))
    height = cube.shape[0]
    rows_held = min(2 * radius + 1, height)
    if sigma_px > MOST_SIGMA_PX or rows_held * cube.row_cost > _MOST_VALUES_HELD:
        raise DataError(f"{cube.name}: smoothing by {sigma_px:.3g} pixels is too wide; bin it, or keep fewer bands")
    offsets = np.arange(-radius, radius + 1)
    weights = _gaussian(offsets.astype(float), sigma_px)
    weights /= weights.sum()
    values = cube.values()

    def fetch(start: int, stop: int) -> Callable[[], Block]:
        mirrored = (np.arange(start, stop)[:, None] + offsets) % (2 * height)
        rows = np.minimum(mirrored, 2 * height - 1 - mirrored)
        top = int(rows.min())
        part = values.fetch(top, int(rows.max()) + 1)
        down = Taps(rows - top, np.broadcast_to(weights.astype(np.float32), rows.shape))
        return lambda: correlate1d(down.apply(np.ascontiguousarray(part()), 0), weights, axis=1, mode="reflect")

    row_cost = cube.row_cost * math.ceil(rows_held / _ROWS_PER_ROW_COST)
    return values.computed(cube.shape, values.meta, fetch).replace(row_cost=row_cost)


def smoothed_spectra(cube: Cube, sigma_nm: float) -> Cube:
    """Return each spectrum blurred by a Gaussian, for each excitation by itself.

    Bands are weighted by their spacing. Within `REACH` standard deviations of an end, the mean leans inwards.

    Parameters
    ----------
    sigma_nm
        Its standard deviation.

    Returns
    -------
    Cube
        The same shape and units, with a wider ``fwhm_nm``. A value is NaN if one within reach is invalid or saturated.
    """
    count = len(wavelengths_of(cube, "--smooth-nm"))
    excitation_nm = np.zeros(count) if cube.meta.excitation_nm is None else cube.meta.excitation_nm
    sections = [np.flatnonzero(excitation_nm == value) for value in np.unique(excitation_nm)]
    parts = [part for bands in sections for part in _spectral_parts(cube, bands, sigma_nm)]
    meta = cube.meta.with_new_values()
    if meta.fwhm_nm is not None:
        meta = meta.replace(fwhm_nm=np.hypot(meta.fwhm_nm, _FWHM_PER_SIGMA * sigma_nm))

    def smooth(block: Block) -> Block:
        spectra = np.ascontiguousarray(block.reshape(-1, count).T)
        result = np.empty_like(spectra)
        for part in parts:
            result[part.made] = part.apply(spectra)
        return result.T.reshape(block.shape)

    return cube.derive(smooth, meta=meta)


class _Part(NamedTuple):
    """The `weights`, shape (made, used), by which some neighbouring bands are made from those within their reach."""

    made: NDArray[np.intp]
    used: NDArray[np.intp]
    weights: Block

    def apply(self, spectra: Block) -> Block:
        """Return the made bands from all those of ``(band, pixel)`` values."""
        values = spectra[self.used]
        is_invalid = np.isnan(values)
        if not is_invalid.any():
            return self.weights @ values
        is_spoilt = (self.weights > 0).astype(np.float32) @ is_invalid > 0
        return np.where(is_spoilt, np.nan, self.weights @ np.where(is_invalid, 0, values))


def _spectral_parts(cube: Cube, bands: NDArray[np.intp], sigma_nm: float) -> Iterator[_Part]:
    """Yield the parts that smooth some bands among themselves."""
    if setting := uneven_setting(cube, bands.tolist()):
        raise DataError(f"{cube.name}: its bands differ in {setting}; calibrate it before --smooth-nm")
    own_nm = wavelengths_of(cube, "--smooth-nm")[bands]
    bands = bands[np.argsort(own_nm)]
    ascending = np.sort(own_nm)
    if len(bands) < 2 or np.any(np.diff(ascending) == 0):
        raise DataError(f"{cube.name}: --smooth-nm needs several bands for each excitation, at different wavelengths")
    first = np.searchsorted(ascending, ascending - REACH * sigma_nm, "left")
    stop = np.searchsorted(ascending, ascending + REACH * sigma_nm, "right")
    if (stop - first).max() * cube.shape[2] > _MOST_WEIGHTS:
        raise DataError(f"{cube.name}: --smooth-nm spans too many bands; use 'hsqtool convert --resample-nm'")
    # A band beside a gap stands only for as much of the spectrum as its nearer neighbour leaves it.
    gaps = np.diff(ascending)
    spacing = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
    for start in range(0, len(bands), _BANDS_AT_ONCE):
        made = slice(start, start + _BANDS_AT_ONCE)
        used = np.arange(first[made][0], stop[made][-1])
        weights = _gaussian(ascending[used] - ascending[made, None], sigma_nm) * spacing[used]
        weights *= (first[made, None] <= used) & (used < stop[made, None])
        yield _Part(bands[made], bands[used], (weights / weights.sum(1, keepdims=True)).astype(np.float32))


def _gaussian(distance: Floats, sigma: float) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(-0.5 * (distance / sigma) ** 2)
