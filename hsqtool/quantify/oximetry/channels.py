"""Which of a cube's bands oximetry uses. Bands that lie closer than haemoglobin's features need are averaged."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.match import WAVELENGTH_TOLERANCE_NM, wavelengths_of
from hsqtool.numerics.arrays import Floats
from hsqtool.quantify.features import Float32s

RANGE_NM = (400.0, 1000.0)
_WIDEST_NM = 50.0
"""A wider band's value depends on the shape of its filter and on the lamp, which no file states."""
_SPAN_NM = 4.5
"""Of the bands in one channel. Haemoglobin's narrowest features are 15 nm wide."""
_FEWEST = 3
"""Brightness and blood take one each before any is left for saturation."""
_COLOURS = 3
_FREE_IN_TISSUE = 6
"""Saturation, blood, melanin, scattering, brightness and glare. It takes more channels to leave a misfit over."""


@dataclass(frozen=True, eq=False)
class Channels:
    """Groups of neighbouring bands, by rising wavelength.

    Attributes
    ----------
    bands
        The numbers of the cube's bands that are used, in the cube's order.
    weights
        ``(channel, used band)``, or None if each band is its own channel, in order.
    centre_nm, span_nm
        Each channel's mean wavelength, and the distance between its outer bands.
    fwhm_nm
        The width of its bands, or zeros if the cube does not state them.
    """

    bands: NDArray[np.intp]
    weights: Float32s | None
    centre_nm: Floats
    span_nm: Floats
    fwhm_nm: Floats

    @classmethod
    def of(cls, cube: Cube) -> "Channels":
        """Return a cube's channels, and say which bands are left out."""
        nm = wavelengths_of(cube, "oximetry")
        fwhm_nm = np.zeros_like(nm) if cube.meta.fwhm_nm is None else np.nan_to_num(cube.meta.fwhm_nm).clip(0)
        low_nm, high_nm = RANGE_NM
        is_within = (nm >= low_nm - WAVELENGTH_TOLERANCE_NM) & (nm <= high_nm + WAVELENGTH_TOLERANCE_NM)
        bands = np.flatnonzero(is_within & (fwhm_nm <= _WIDEST_NM))
        groups = _grouped(nm[bands])
        usable = f"within {low_nm:g}-{high_nm:g} nm and at most {_WIDEST_NM:g} nm wide"
        if len(groups) < _FEWEST:
            raise DataError(
                f"{cube.name}: its bands cannot tell saturation, which takes at least {_FEWEST} wavelengths that are"
                f" {usable}; it has {len(groups)}, and its bands lie at {nm.min():g}-{nm.max():g} nm"
            )
        if len(nm) == _COLOURS and not fwhm_nm.all():
            raise DataError(
                f"{cube.name}: may be from a colour camera, whose three bands are too wide to tell saturation; if they"
                " are narrow, state their fwhm_nm, as an ENVI header's fwhm does"
            )
        if len(bands) < len(nm):
            note(f"{cube.name}: using the {len(bands)} of its {len(nm)} bands that are {usable}")
        if len(groups) <= _FREE_IN_TISSUE:
            note(f"{cube.name}: with only {len(groups)} wavelengths, other things may pass for tissue; see --mask")
        weights = np.zeros((len(groups), len(bands)))
        for row, group in zip(weights, groups, strict=True):
            row[group] = 1 / len(group)
        return cls(
            bands=bands,
            weights=None if np.array_equal(weights, np.eye(len(bands))) else weights.astype(np.float32),
            centre_nm=(weights @ nm[bands]).round(1),
            span_nm=np.round([np.ptp(nm[bands][group]) for group in groups], 1),
            fwhm_nm=(weights @ fwhm_nm[bands]).round(1),
        )

    def averaged(self, spectra: Float32s) -> Float32s:
        """Return ``(channel, pixel)`` values from ``(used band, pixel)`` ones. One NaN spoils the whole pixel."""
        return spectra if self.weights is None else self.weights @ spectra

    def fingerprint(self) -> bytes:
        """Return all that a model for these channels depends on."""
        return np.stack([self.centre_nm, self.span_nm, self.fwhm_nm]).tobytes()


def _grouped(nm: Floats) -> list[list[int]]:
    groups: list[list[int]] = []
    for band in np.argsort(nm, kind="stable").tolist():
        if groups and nm[band] - nm[groups[-1][0]] <= _SPAN_NM:
            groups[-1].append(band)
        else:
            groups.append([band])
    return groups
