"""The phantoms' absorption at the excitation, which reflectance often does not reach, and where that may lie."""

import numpy as np
from scipy.optimize import nnls

from hsqtool.optics import materials
from hsqtool.optics.absorbers import absorber_mua
from hsqtool.optics.bandpass import Bandpass
from hsqtool.optics.tissue import RANGE_NM
from hsqtool.quantify.surrogate import Array

_SOURCES_NM = np.array([365.0, 385, 405, 420, 445, 470, 488, 505, 532, 561, 590, 635, 660, 690, 730, 760, 785, 808])
"""Common lasers and LEDs."""
_PORPHYRIN_PEAK_NM, _VIOLET_NM = (610, 690), 405
_USUAL_SHIFT_NM = 35.0
"""Other dyes are usually excited about this far short of their emission."""
_LEAST_SHIFT_NM = 10.0
_CELLS_MM = (1e-6, 0.004, 0.012)
"""Haemoglobin in a phantom may be dissolved, in red cells, or in clumps of them."""
_NEAR_NM = 80.0
"""Bands count less as they lie further than this from the excitation."""
_MATCH = 0.35
"""How closely, as a logarithm, fluorescence alone tells the absorption at the excitation."""


def _pigments(wavelength_nm: Array) -> Array:
    """Return ``(pigment, wavelength)`` spectra of what phantoms are made to absorb with: blood, water and inks."""
    blood = [materials.blood_mua(wavelength_nm, saturation=saturation) for saturation in (1.0, 0.0)]
    return np.array(
        [
            *(materials.packed(whole, diameter) for whole in blood for diameter in _CELLS_MM),
            absorber_mua("methaemoglobin", wavelength_nm),
            materials.water_mua(wavelength_nm),
            *(materials.power_law(wavelength_nm, value=1.0, power=power) for power in (0, 1, 4)),
        ]
    )


def absorption_at(excitation_nm: float, wavelength_nm: Array, fwhm_nm: float, mua: Array) -> float:
    """Return a medium's absorption at the excitation, from its spectrum `mua` in the bands.

    Known pigments are fitted to the spectrum, and their sum is scaled to pass through it near the excitation.
    """
    bands = Bandpass.gaussian(wavelength_nm, fwhm_nm)
    pigments = bands.absorption(_pigments(bands.grid_nm))
    mua = mua.clip(1e-3 * np.abs(mua).max() + 1e-9)
    distance = np.abs(wavelength_nm - excitation_nm)
    distance -= distance.min()
    weight = 1 / (1 + distance / _NEAR_NM)
    amounts = nnls((pigments * weight / mua).T, weight, maxiter=1000)[0]
    nearness = np.exp(-distance / fwhm_nm)
    scale = np.exp(np.average(np.log(mua / (amounts @ pigments)), weights=nearness))
    return float(scale * amounts @ _pigments(np.clip([excitation_nm], *RANGE_NM))[:, 0])


def usual_sources(peak_nm: float) -> tuple[Array, Array]:
    """Return the wavelengths that may have excited a dye with this emission peak, and the chance of each."""
    sources_nm = np.r_[_SOURCES_NM[peak_nm - _LEAST_SHIFT_NM > _SOURCES_NM], peak_nm - _USUAL_SHIFT_NM]
    chance = 0.01 + np.exp(-0.5 * ((peak_nm - _USUAL_SHIFT_NM - sources_nm) / 20) ** 2)
    if _PORPHYRIN_PEAK_NM[0] <= peak_nm <= _PORPHYRIN_PEAK_NM[1]:
        chance[sources_nm == _VIOLET_NM] = 10
    return sources_nm, chance / chance.sum()


def likely_sources(peak_nm: float, wavelength_nm: Array, fwhm_nm: float, mua: Array) -> tuple[Array, Array]:
    """Return `usual_sources`, with the chances that follow from a medium's absorption, ``(1 + band,)``.

    Its first value is what the fluorescence shows it to absorb at the excitation.
    """
    sources_nm, chance = usual_sources(peak_nm)
    expected = np.array([absorption_at(nm, wavelength_nm, fwhm_nm, mua[1:]) for nm in sources_nm])
    mismatch = np.log(expected / mua[0]) / _MATCH
    chance = chance * (1 + mismatch**2 / 8) ** -4.5  # Student's t: the fit may be further off than it seems
    return sources_nm, chance / chance.sum()
