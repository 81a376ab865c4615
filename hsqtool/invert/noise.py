"""Learning the size and the kind of a measurement's errors from its residuals."""

import math

import numpy as np
from numpy.typing import NDArray

from hsqtool.numerics.arrays import Floats

NORMAL_95 = 1.96
"""Standard deviations to the end of a 95% interval."""
CONVINCING = 8.0
"""The fall in minus twice the log-likelihood that a richer description of the errors must bring."""
_OUTLIER = 5.0
_CHI_SQUARE_MEDIAN = 0.455
_SCORED_VALUES = 600
_SIZES = np.geomspace(1e-4, 3, 28)


def noise_variance(residuals: Floats, signal: Floats, known: Floats, freedom: float) -> Floats:
    """Return the variance of relative `residuals`, of which a part is `known`. All are flat.

    The rest is a constant share of the signal or, if the residuals show it, a share that grows in faint values, as
    shot noise or read noise does. `freedom` is the share of the variance that the fit has left in the residuals.
    """
    step = math.ceil(len(residuals) / _SCORED_VALUES) | 1  # odd, so as not to skip every second fibre
    squares = residuals[::step] ** 2 / freedom
    floor = known[::step]
    knees = np.geomspace(max(signal.min(), 1e-5 * signal.max()), signal.max(), 8)[:, None] / signal
    shapes = np.vstack([np.ones_like(signal), 1 + knees, 1 + knees**2])

    def scores(sizes: Floats, chosen: Floats) -> Floats:
        variance = floor + sizes[..., None] ** 2 * chosen[:, None, ::step]
        return np.sum(np.log(variance) + np.minimum(squares / variance, _OUTLIER**2), axis=-1)

    sizes = _SIZES[scores(_SIZES, shapes).argmin(axis=1), None] * np.geomspace(0.8, 1.25, 15)
    fine = scores(sizes, shapes)
    fine[1:] += CONVINCING
    shape, size = np.unravel_index(fine.argmin(), fine.shape)
    return known + sizes[shape, size] ** 2 * shapes[shape]


def above_floor(data: Floats) -> NDArray[np.bool_]:
    """Tell which ``(band, fibre)`` values stand clear of the noise that a fibre's negative values show."""
    squares = np.ma.masked_where(~(data < 0), data**2)
    return data > 4 * np.sqrt(np.ma.median(squares, axis=0).filled(0) / _CHI_SQUARE_MEDIAN)


def inliers(standardised: Floats) -> NDArray[np.bool_]:
    """Tell which residuals, in standard deviations, are not spikes."""
    return np.abs(standardised) < _OUTLIER


def values_per_sample(standardised: Floats) -> float:
    """Return how many neighbours along a spectrum count as one, from ``(band, fibre)`` residuals, zero if absent."""
    count = int(np.count_nonzero(standardised)) or 1
    power = float(np.sum(standardised**2))
    shared = 0.0
    for lag in range(1, len(standardised) // 2):
        product = np.sum(standardised[lag:] * standardised[:-lag])
        if product <= (3 * power / np.sqrt(count) if lag == 1 else 0):
            break
        shared += 2 * product
    return max(1.0, (min(power, count) + shared) / count)


def misfit(residuals: Floats, weights: Floats) -> float:
    """Return the RMS of what neighbouring ``(band, fibre)`` residuals share, or 0 if noise could explain that."""
    pairs = np.sqrt(weights[1:] * weights[:-1])
    products = pairs * residuals[1:] * residuals[:-1]
    if products.sum() <= 2.5 * np.sqrt(np.sum(products**2)):
        return 0.0
    return float(np.sqrt(products.sum() / pairs.sum()))
