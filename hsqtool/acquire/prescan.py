"""Finding the exposure at which the brightest pixels fill a set share of the detector's range."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hsqtool.acquire.plan import PRESCAN_FRAMES
from hsqtool.acquire.rig_file import Prescan
from hsqtool.cube.errors import DataError

TRIAL_FACTOR = 8.0
"""The most that one trial differs from the last, and the furthest that an exposure is extrapolated from one."""
_BELOW_SATURATION = 0.95
"""The longest exposure allowed, as a share of one that saturated."""


@dataclass(frozen=True)
class TrialFrame:
    """A frame's true exposure, its brightest raw counts, and those at which the detector is then known to saturate."""

    exposure_ms: float
    peak: float
    saturation_level: float


@dataclass(frozen=True)
class ExposureSearch:
    """A search by trial frames, which starts dim to spare the sample.

    Attributes
    ----------
    expose
        Takes a frame of so many ms.
    offset
        The counts with every light off.
    """

    expose: Callable[[float], TrialFrame]
    limits: Prescan
    offset: float

    def find(self, name: str, *, trial_ms: float, longest_ms: float) -> float:
        """Return the exposure of the step `name`, no longer than `longest_ms`, starting with a frame of `trial_ms`."""
        limits = self.limits
        budget_ms = (PRESCAN_FRAMES - 2) * limits.max_ms  # beyond it, one more trial might pass what the plan allows
        trial_ms = min(trial_ms, longest_ms)
        spent_ms = 0.0
        while True:
            trial = self.expose(trial_ms)
            spent_ms += trial_ms
            if trial.peak < trial.saturation_level:
                wanted_counts = limits.fill * trial.saturation_level - self.offset
                ideal_ms = min(longest_ms, trial.exposure_ms * wanted_counts / max(trial.peak - self.offset, 1e-9))
                if ideal_ms <= TRIAL_FACTOR * trial_ms or spent_ms > budget_ms:
                    return max(_rounded(ideal_ms), limits.min_ms)
                trial_ms = _rounded(TRIAL_FACTOR * trial_ms)
            elif trial_ms > limits.min_ms:
                longest_ms = _BELOW_SATURATION * trial_ms
                trial_ms = max(_rounded(trial_ms / TRIAL_FACTOR), limits.min_ms)
            else:
                raise DataError(
                    f"{name}: saturates at the pre-scan's min_ms of {limits.min_ms:g};"
                    " dim the light, or raise ignore_brightest if that is glare"
                )


def _rounded(exposure_ms: float) -> float:
    """Round down to two figures.

    Examples
    --------
    >>> _rounded(1299.0), _rounded(0.0456), _rounded(200.0)
    (1200.0, 0.045, 200.0)
    """
    unit = 10.0 ** (math.floor(math.log10(exposure_ms)) - 1)
    return round(math.floor(exposure_ms / unit + 1e-9) * unit, 9)
