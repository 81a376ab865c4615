"""The function of ``correct-dualband``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import UsageError, refuse_misuse
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions, open_cube, read_mask
from hsqtool.cube.result import Result
from hsqtool.numerics.arrays import Flags
from hsqtool.quantify.dualband import ALL_NM, DualBand
from hsqtool.quantify.models import ModelLike, open_model

_EITHER = "give either --model, or --exponents, --basis, --excitation-band-nm and --emission-band-nm"
_REMEDY = "the scans may be unlike the phantoms, or the white unlike the lamp scan; see --extrapolate"


@dataclass(frozen=True, eq=False, kw_only=True)
class DualBandMap(Result):
    """The result of `correct_dualband`, with the `correction` that made it and what that was applied to."""

    correction: DualBand
    fluorescence: Cube
    reflectance: Cube
    inside: Flags | None
    extrapolate: bool

    def corrected(self) -> Cube:
        """Return the corrected spectra, in the fluorescence's bands; NaN where masked or without a valid divisor."""
        spectra = self.correction.corrected(self.fluorescence, self.reflectance, extrapolate=self.extrapolate)
        return spectra.where(self.inside)


def correct_dualband(
    source: CubeLike,
    *,
    reflectance: CubeLike,
    model: ModelLike | None = None,
    exponents: Sequence[float] | None = None,
    basis: CubeLike | None = None,
    excitation_band_nm: tuple[float, float] | None = None,
    emission_band_nm: tuple[float, float] | None = None,
    fit_range_nm: tuple[float, float] | None = None,
    extrapolate: bool = False,
    mask: CubeLike | None = None,
    rewindable: bool = False,
    reading: ReadOptions = AS_STATED,
) -> DualBandMap:
    """Map photosensitizer concentration by dual-band correction.

    Basis spectra are fitted by least squares to ``fluorescence / (excitation ** a * emission ** b)``, where
    ``excitation`` and ``emission`` are the mean reflectance in two bands. Give either `model`, or `exponents`, `basis`
    and both bands.

    Parameters
    ----------
    source, reflectance
        Calibrated fluorescence, and reflectance of the same pixels as a fraction: shape (row, column, band).
    model
        From ``train(method="dualband")``: its result, a `ModelFile` or a path.
    exponents
        ``(a, b)``.
    basis
        Point spectra, of which the first is the photosensitizer's per µM, in the scan's units.
    excitation_band_nm, emission_band_nm, fit_range_nm
        ``(low, high)``, ends included. By default all bands are fitted.
    extrapolate
        Keep pixels far outside the model's phantoms, which are otherwise NaN.
    mask
        An image that is zero where pixels are to be NaN.
    rewindable
        Copy scans that come from pipes, so that both the map and `DualBandMap.corrected` can be read.

    Returns
    -------
    DualBandMap
        The bands are ``concentration_uM``, the amounts of any other basis spectra, and ``uncertainty_uM``. A pixel is
        NaN if a band that is used is.

    Examples
    --------
    >>> from hsqtool import Cube, Meta
    >>> meta = Meta(wavelength_nm=[430, 630])
    >>> glow, bounce, unit = (Cube.from_array([spectrum], meta) for spectrum in ([0, 6.0], [0.25, 0.5], [0, 8.0]))
    >>> bands = {"excitation_band_nm": (420, 440), "emission_band_nm": (620, 640)}
    >>> result = correct_dualband(glow, reflectance=bounce, exponents=(0.5, 1), basis=unit, **bands)
    >>> np.asarray(result)[0, 0, 0].item()
    3.0
    """
    is_given = [part is not None for part in (exponents, basis, excitation_band_nm, emission_band_nm)]
    is_mixed = model is not None and (any(is_given) or fit_range_nm is not None)
    if is_mixed or (model is None and not all(is_given)):
        raise UsageError(_EITHER)
    refuse_misuse((exponents is not None and not np.isfinite(exponents).all(), "--exponents must be finite numbers"))
    glow = reading.open(source, rewindable=rewindable)
    bounce = reading.open_beside(reflectance, rewindable=rewindable)
    if model is not None:
        correction = DualBand.from_file(open_model(model))
    else:
        assert exponents is not None and basis is not None and excitation_band_nm and emission_band_nm
        correction = DualBand.explicit(
            glow,
            bounce,
            open_cube(basis),
            exponents=exponents,
            excitation_nm=excitation_band_nm,
            emission_nm=emission_band_nm,
            fit_nm=fit_range_nm or ALL_NM,
        )
    inside = None if mask is None else read_mask(mask, glow)
    return DualBandMap(
        cube=correction.concentration(glow, bounce, extrapolate=extrapolate).where(inside),
        figures=correction.figures(),
        judged_bands=1,
        remedy=_REMEDY,
        correction=correction,
        fluorescence=glow,
        reflectance=bounce,
        inside=inside,
        extrapolate=extrapolate,
    )
