"""A spectrometer's stored correction for its departure from a linear response."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

# These limits are choices, not fitted to data. A memory that was never programmed is far outside them.
_RESPONSES = (0.7, 1.3)
_LEAST_SHARE = 0.5  # of full scale, over which a polynomial must be within them
_TRIED_COUNTS = 1024


class Nonlinearity:
    """Ocean's correction: ``x`` counts above the baseline are ``x / polynomial(x)`` on a linear scale.

    Parameters
    ----------
    polynomial
        The relative response, constant first.
    full_scale
        The detector's highest count.

    Attributes
    ----------
    holds_below
        The counts up to which the response is plausible and more light reads higher. A fitted polynomial may run
        away just short of full scale.
    is_usable
        Whether that is most of the range.
    highest_factor
        The most that those counts are multiplied by, and at least 1.

    Examples
    --------
    >>> Nonlinearity([1, -2e-6], 65535).linear(np.array([1000.0, 51000.0]), baseline=1000).round().tolist()
    [1000.0, 56556.0]
    """

    def __init__(self, polynomial: Sequence[float], full_scale: float) -> None:
        self.polynomial = list(polynomial) or [0.0]
        counts = np.linspace(0, full_scale, _TRIED_COUNTS)
        with np.errstate(all="ignore"):
            response = polyval(counts, self.polynomial)
            rises = np.diff(counts / response, prepend=-1) > 0
        holds = np.logical_and.accumulate(rises & (response > _RESPONSES[0]) & (response < _RESPONSES[1]))
        self.holds_below = float(counts[holds].max(initial=0))
        self.is_usable = self.holds_below >= _LEAST_SHARE * full_scale
        self.highest_factor = float(1 / response[holds].min(initial=1))

    def linear(self, counts: NDArray[np.floating], *, baseline: NDArray[np.floating] | float) -> NDArray[np.float32]:
        """Return corrected counts, with their `baseline` still in them. Those from `holds_below` up mean nothing."""
        signal = np.subtract(counts, baseline, dtype=np.float64)
        response = polyval(np.clip(signal, 0, self.holds_below), self.polynomial)
        return np.asarray(baseline + signal / response, np.float32)
