"""First-order photobleaching: an exponential through a region's means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hsqtool.cube.errors import note
from hsqtool.cube.series import DOSE, TIME
from hsqtool.report.statistics import Row, may_be_zero
from hsqtool.report.uncertainty import DIAGNOSTIC_BANDS

_MOST_E_FOLDS = 60.0


@dataclass(frozen=True)
class Decay:
    """``initial * exp(-rate * (x - min(x)))``, with the rate's standard error."""

    initial: float = np.nan
    rate: float = np.nan
    rate_error: float = np.nan
    r_squared: float = np.nan


def fit_decay(x: ArrayLike, y: ArrayLike) -> Decay:
    """Fit by least squares on the values themselves, so that noise near zero does no harm.

    All is NaN with under three valid points, or if the start is not three standard errors above zero.

    Examples
    --------
    >>> round(fit_decay([0, 1, 2], [8, 4, 2]).rate, 4)
    0.6931
    """
    pairs = np.array([x, y], float)
    pairs[0] -= pairs[0].min()
    time, values = pairs[:, np.isfinite(pairs).all(0)]
    if len(set(time)) < 3 or not values.any():
        return Decay()
    span = time.max()
    time, low, high = time / span, -_MOST_E_FOLDS, _MOST_E_FOLDS
    for _ in range(6):  # for a given rate the amplitude is linear, so only the rate is searched
        rates = np.linspace(low, high, 121)
        curves = np.exp(-rates[:, None] * time)
        amplitudes = curves @ values / np.square(curves).sum(1)
        misfits = np.square(amplitudes[:, None] * curves - values).sum(1)
        best = int(misfits.argmin())
        low, high = rates[max(best - 1, 0)], rates[min(best + 1, 120)]
    rate, initial, curve = rates[best], amplitudes[best], curves[best]
    slopes = np.array([curve, -time * curve])
    if abs(rate) > _MOST_E_FOLDS - 1 or initial <= 0 or np.linalg.cond(slopes) > 1e6:
        return Decay()
    errors = np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T)) * misfits[best] / (len(time) - 2))
    if initial < 3 * errors[0]:
        return Decay()
    spread = np.square(values - values.mean()).sum()
    r_squared = 1 - misfits[best] / spread if spread else np.nan
    return Decay(*map(float, (initial, rate / span, errors[1] / initial / span, r_squared)))


def bleaching(rows: Sequence[Row], keys: Sequence[str] = ()) -> list[Row]:
    """Fit each region and band of one time series, whose rows gain ``fitted``. `keys` are labels to carry over.

    The rate's error comes from the scatter about the fit. The means' uncertainty is no weight and no
    part of it: much of that is one scale for the whole series, which leaves the rate as it is.
    """
    courses: dict[tuple[tuple[str, object], ...], list[Row]] = {}
    for row in rows:
        if row["band"] not in DIAGNOSTIC_BANDS:
            names = (*keys, "region", "band", "wavelength_nm", "excitation_nm", "units")
            courses.setdefault(tuple((name, row[name]) for name in names if name in row), []).append(row)
    fits = []
    for labels, course in courses.items():
        times, means = ([row[key] for row in course] for key in (TIME, "mean"))
        decay = fit_decay(times, means)
        if np.isfinite(decay.rate) and all(map(may_be_zero, course)):
            region = course[0]["region"]
            note(f"where {region} stays within twice its uncertainty of zero, its bleaching rate may be far off")
        for row in course:
            row["fitted"] = decay.initial * np.exp(-decay.rate * (row[TIME] - min(times)))
        fit: Row = dict(labels) | {"initial": decay.initial, "rate_per_min": decay.rate}
        fit["rate_error_per_min"] = decay.rate_error
        fit["half_life_min"] = np.log(2) / decay.rate if decay.rate > max(2 * decay.rate_error, 1e-9) else np.nan
        if DOSE in course[0]:
            by_dose = fit_decay([row[DOSE] for row in course], means)
            fit |= {"rate_cm2_per_j": by_dose.rate, "rate_error_cm2_per_j": by_dose.rate_error}
        fits.append(fit | {"r_squared": decay.r_squared, "left_out": max(row["left_out"] for row in course)})
    return fits
