"""What is assumed of one measurement, and the priors that follow from it and from the probe."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hsqtool.cube.errors import DataError
from hsqtool.invert import defaults
from hsqtool.invert.calibration import Calibration
from hsqtool.invert.forward import ANY_THICKNESS_MM, ForwardModel, with_thickness
from hsqtool.invert.parameters import Parameter
from hsqtool.invert.setup import ProbeSetup
from hsqtool.invert.tissue import Tissue
from hsqtool.invert.variants import INDEX_REACH, USUAL_G, USUAL_N
from hsqtool.numerics.arrays import Floats

_USUAL_PHANTOM = with_thickness([0.2, 1.0] * 2, ANY_THICKNESS_MM)
_ROUNDING = 1e-9
_STATED_INDEX_ERROR = 0.015
"""A judgement: an index is seldom measured, and falls by about this much from blue to red."""
_STATED_PHASE_SHARE = 1 / 3
"""A judgement: a stated phase function leaves this share of the doubt in what its two ratios do not describe."""


@dataclass(frozen=True)
class Assumptions:
    """What is known of a measurement's errors, as relative standard deviations, and when to give NaN.

    The defaults are for a real probe of which nothing more is known. For a simulation, set both errors to 0.

    Attributes
    ----------
    gain_error
        Of each fibre's calibration. It is raised if the residuals show more. If it is None, each fibre has 3%, as
        with a calibration on too few phantoms.
    thickness_error
        Of the stated thickness. If the data contradict it, the intervals also hold a fit without it.
    fit_thickness
        Take a stated thickness as no more than a starting point.
    max_uncertainty
        A value is undetermined if its interval reaches further from it than this share.
    max_misfit
        The model does not explain data whose residuals have a systematic part above this.
    shared_gain_error
        Of all the fibres together, as when the lamp drifts. By default 15%, or none beside a stated `gain_error`.
    gain_pattern
        A signed error for each fibre, of which all have the same multiple; see `Calibration.phase_error`. By default
        it is that of a usual phantom, or none beside a stated `gain_error`.
    """

    gain_error: ArrayLike | None = None
    thickness_error: float = defaults.ASSUMED_THICKNESS_ERROR
    fit_thickness: bool = False
    max_uncertainty: float = defaults.MAX_UNCERTAINTY
    max_misfit: float = defaults.MAX_MISFIT
    shared_gain_error: float | None = None
    gain_pattern: ArrayLike | None = None

    @classmethod
    def from_calibration(cls, calibration: Calibration) -> Self:
        """Return what `invert_layers` assumes of data that this calibration was applied to."""
        return cls(
            gain_error=calibration.gain_error,
            shared_gain_error=defaults.CALIBRATED_SCALE_ERROR,
            gain_pattern=calibration.phase_error,
        )

    def gain_errors(self, fibres: int) -> tuple[Floats, float]:
        """Return each fibre's gain error, and the one that they share."""
        if self.gain_error is None:
            each = np.full(fibres, defaults.ASSUMED_GAIN_ERROR)
            shared = defaults.ASSUMED_SCALE_ERROR
        else:
            each = np.broadcast_to(np.asarray(self.gain_error, np.float64), fibres)
            shared = 0.0
        return each, shared if self.shared_gain_error is None else self.shared_gain_error


def gain_pattern_of(model: ForwardModel, tissue: Tissue, assumed: Assumptions) -> Floats:
    """Return how each fibre's gain is off if the calibration's phantoms have another gamma than was thought."""
    cancels = tissue.is_like_phantoms and model.setup.gamma is None  # the sample's gamma is then off with theirs
    if cancels or (assumed.gain_pattern is None and assumed.gain_error is not None):
        return np.zeros(model.setup.fibres)
    if assumed.gain_pattern is None:
        return defaults.ASSUMED_GAMMA_ERROR * model.logarithm(_USUAL_PHANTOM)[1][0, :, 5]
    return np.broadcast_to(np.asarray(assumed.gain_pattern, np.float64), model.setup.fibres)


def unknowns_of(
    tissue: Tissue, setup: ProbeSetup, thickness_mm: float | None, assumed: Assumptions
) -> dict[str, Parameter]:
    """Return the tissue's unknowns, with the priors of one measurement by this probe."""
    unknowns = dict(tissue.unknowns)

    def centre(name: str, start: float, spread: float | None = None) -> None:
        old = unknowns[name]
        kept = old.spread if spread is None or (spread == 0 and name in tissue.bounds) else spread
        unknowns[name] = old.replace(start=float(np.clip(start, old.low, old.high)), spread=kept)

    if tissue.layers == 2 and thickness_mm is not None:
        centre("thickness_mm", thickness_mm, None if assumed.fit_thickness else assumed.thickness_error)
    if not tissue.fit_gain:
        centre("gain", 1, assumed.gain_errors(setup.fibres)[1])

    index = unknowns["n"]
    low, high = setup.lower_n + np.array(INDEX_REACH)
    if index.low > high + _ROUNDING or index.high < low - _ROUNDING:
        raise DataError(f"this probe's model covers n from {low:g} to {high:g}; state any other in the file of --probe")
    unknowns["n"] = index.replace(low=float(np.clip(index.low, low, high)), high=float(np.clip(index.high, low, high)))
    own = setup.medium
    if setup.n != USUAL_N:
        centre("n", own.n, min(index.spread, _STATED_INDEX_ERROR))
    else:
        centre("n", own.n if tissue.is_like_phantoms else index.start)
    if setup.gamma is not None:
        centre("gamma", own.gamma, 0)
        centre("excess_delta", own.excess_delta, _STATED_PHASE_SHARE * unknowns["excess_delta"].spread)
        centre("gamma_slope", 0, _STATED_PHASE_SHARE * unknowns["gamma_slope"].spread)
    elif tissue.is_like_phantoms or setup.g != USUAL_G:
        centre("gamma", own.gamma)
        centre("excess_delta", own.excess_delta)
    return unknowns
