"""Wide-field reflectance and fluorescence of a deep phantom or tissue, by diffusion theory (Cuccia et al. 2009)."""

import numpy as np

from hsqtool.optics.fluorophores import FLUOROPHORES
from hsqtool.optics.materials import blood_mua, intralipid, water_mua

WAVELENGTH_NM = np.arange(420, 721, 10.0)
PPIX = FLUOROPHORES["ppix634"]
BOUNDARY = 0.176  # (1 - R_eff) / (2 + 2 R_eff), for water under air


def _phantom(wavelength_nm, lipid, blood, ppix):
    """Return absorption and reduced scattering."""
    mus, g = intralipid(wavelength_nm, percent=1.0)
    mua = blood * blood_mua(wavelength_nm, fraction=0.01, vessel_diameter_mm=0.005)
    return mua + ppix * PPIX.mua(wavelength_nm) + water_mua(wavelength_nm), lipid * mus * (1 - g)


def _tissue(wavelength_nm, musp_per_mm, blood, ppix):
    """Return the same for partly oxygenated blood in vessels, a background, and a steeper fall of scattering."""
    mua = blood * blood_mua(wavelength_nm, fraction=0.01, saturation=0.65, vessel_diameter_mm=0.025)
    mua = mua + ppix * PPIX.mua(wavelength_nm) + 0.7 * water_mua(wavelength_nm) + 0.006 * (wavelength_nm / 600) ** -3
    return mua, musp_per_mm * (wavelength_nm / 500) ** -1.4


def _fluence(mua, musp):
    """Return the fluence as amplitudes and decay rates of two exponentials in depth, and the reflectance."""
    albedo, ratio = musp / (mua + musp), np.sqrt(3 * mua / (mua + musp))
    direct = 3 * albedo / (ratio**2 - 1)
    diffuse = -direct * (1 + 3 * BOUNDARY) / (ratio + 3 * BOUNDARY)
    return [(direct, mua + musp), (diffuse, ratio * (mua + musp))], BOUNDARY * (direct + diffuse)


def tissue_spectra(musp_per_mm, blood_percent, ppix_uM):
    """Return `spectra` for soft tissue with this reduced scattering at 500 nm."""
    return spectra(musp_per_mm, blood_percent, ppix_uM, medium=_tissue)


def spectra(intralipid_percent, blood_percent, ppix_uM, wavelength_nm=WAVELENGTH_NM, medium=_phantom):
    """Return fluorescence under 405 nm, of order 1, and reflectance. Amounts may be arrays; bands come last."""
    amounts = [np.asarray(amount, float)[..., None] for amount in (intralipid_percent, blood_percent, ppix_uM)]
    entering, _ = _fluence(*medium(np.array([405.0]), *amounts))
    leaving, reflectance = _fluence(*medium(wavelength_nm, *amounts))  # light escapes as it would have entered
    overlap = sum(a * b / (rate + other) for a, rate in entering for b, other in leaving)
    return 12 * amounts[2] * PPIX.emission(wavelength_nm) * overlap, reflectance


def autofluorescence(reflectance, wavelength_nm=WAVELENGTH_NM):
    """Return a tissue-like spectrum of peak 1, from NADH and FAD seen through the sample."""
    glow = sum(FLUOROPHORES[name].emission(wavelength_nm) for name in ("nadh", "fad")) * np.sqrt(reflectance)
    return glow / glow.max(-1, keepdims=True)
