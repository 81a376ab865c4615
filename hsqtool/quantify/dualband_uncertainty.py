"""How wrong a dual-band correction is on tissue, found by trying it on virtual tissues."""

import numpy as np

from hsqtool.cube.errors import DataError, note
from hsqtool.quantify.dualband import UNTRIED, DualBand, Uncertainty
from hsqtool.quantify.samples import Augmentation, Sampler
from hsqtool.quantify.study import Study
from hsqtool.quantify.surrogate import Array

_PAIRS = 4000
_WITHIN_ONE, _WITHIN_THREE = 0.68, 0.97


def _covering(errors: Array) -> float:
    """Return the least uncertainty that covers most errors once, and nearly all of them three times."""
    within_one, within_three = np.nanquantile(errors, [_WITHIN_ONE, _WITHIN_THREE])
    return float(max(within_one, within_three / 3))


def tried_on_tissue(model: DualBand, study: Study, *, seed: int = 0) -> Uncertainty:
    """Return the uncertainty that covers the model's errors on tissues that hold the study's dye."""
    try:
        sampler = Sampler(study, Augmentation())
    except DataError as error:
        note(f"dual-band is not tried on tissue, and gets a general uncertainty: {error}")
        return UNTRIED
    sampler.say_what_is_assumed()
    tissues = sampler.tissues(_PAIRS, np.random.default_rng(seed))
    found, misfit = model.on_spectra(study.wavelength_nm, tissues.fluorescence, tissues.reflectance)
    truth, doses = tissues.concentration_uM, study.concentration_uM[study.concentration_uM > 0]
    error = np.abs(found - truth)
    blank = np.isfinite(found) & (truth == 0)
    usual = np.isfinite(found) & (truth >= doses.min()) & (np.abs(found) <= model.limit_uM)
    if not (blank.any() and usual.any()):
        return UNTRIED
    # With as many basis spectra as bands there is no misfit, and what blanks read must cover other light.
    per_misfit = max(1.0, _covering(error[blank] / misfit[blank])) if model.has_misfit else 0.0
    unexplained = np.sqrt((error**2 - (per_misfit * misfit) ** 2).clip(0))
    least_uM = 0.0 if model.has_misfit else _covering(error[blank])
    return Uncertainty(_covering(unexplained[usual] / np.abs(found[usual])), per_misfit, least_uM)
