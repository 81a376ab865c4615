"""From a probe's spectra to the amount of each fluorophore in a library, and to one concentration for all fibres."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsqtool.invert import defaults, noise
from hsqtool.numerics.arrays import Floats

_UNMODELLED_ERROR = 0.03
"""A judgement, in sample and reference: the lamp's drift, and the index and phase function that were traced."""
_SPARE_BANDS = 2
_MOST_NEGATIVE = 3
"""Times the reach of the noise, which the residuals of a few bands tell only roughly."""


@dataclass(frozen=True, eq=False)
class Amounts:
    """Each fluorophore's amount in each spectrum, ``(row, component)``, and its errors.

    Attributes
    ----------
    noise
        The standard error that the spectrum's own residuals show.
    own_error
        A relative standard error that the row does not share with others.
    draws : (draw, row, component)
        Relative errors that rows share: their covariance is the sum of the products over the draws.
    """

    value: Floats
    noise: Floats
    own_error: Floats
    draws: Floats

    def of_rows(self, rows: NDArray[np.intp]) -> "Amounts":
        """Return those of some rows."""
        return Amounts(self.value[rows], self.noise[rows], self.own_error[rows], self.draws[:, rows])

    def over(self, unit: "Amounts") -> "Amounts":
        """Return these amounts in another unit, which has its own errors."""
        own_error = np.sqrt(self.own_error**2 + unit.own_error**2 + (unit.noise / unit.value) ** 2)
        return Amounts(self.value / unit.value, self.noise / unit.value, own_error, np.vstack([self.draws, unit.draws]))


def unmixed(measured: Floats, escape: Floats, error: Floats, draws: Floats, library: Floats) -> Amounts:
    """Fit the library, as it would look through the tissue, to each ``(row, band)`` spectrum by least squares.

    `escape`, `error` and `draws` are the fields of an `escape.FibreEscape`, for each row. NaN is left out.
    """
    value, deviation, own_error = np.full((3, len(measured), len(library)), np.nan)
    shared = np.zeros((len(draws), *value.shape))
    for row, (spectrum, transmitted) in enumerate(zip(measured, escape, strict=True)):
        valid = np.isfinite(spectrum * transmitted) & np.isfinite(library).all(axis=0)
        design = (library * transmitted)[:, valid].T
        if valid.sum() < len(library) + _SPARE_BANDS or not _is_independent(design):
            continue
        inverse = np.linalg.pinv(design)
        value[row] = inverse @ spectrum[valid]
        residuals = spectrum[valid] - design @ value[row]
        size = np.sqrt(residuals @ residuals / (valid.sum() - len(library)))
        repeats = noise.values_per_sample(residuals[:, None] / (size or 1))
        deviation[row] = size * np.sqrt(repeats) * np.linalg.norm(inverse, axis=1)
        brightness = design**2 / np.sum(design**2, axis=0)
        own_error[row] = np.hypot(error[row, valid] @ brightness, defaults.ASSUMED_GAIN_ERROR / np.sqrt(2))
        shared[:, row] = draws[:, row, valid] @ brightness / np.sqrt(len(draws))
    return Amounts(value, deviation, own_error, np.vstack([shared, np.full((1, *value.shape), _UNMODELLED_ERROR)]))


def _is_independent(design: Floats) -> bool:
    """Tell if the columns of a ``(band, component)`` matrix can be told apart."""
    return bool(np.linalg.matrix_rank(design / design.max(0).clip(1e-300)) == design.shape[1])


def combined(amounts: Amounts, max_uncertainty: float) -> Floats:
    """Return each component's ``(component, 3)`` value over all rows, and the ends of its 95% interval.

    The rows are weighted by generalised least squares, and the interval grows if they disagree. A value is NaN if the
    errors that are in proportion to it pass `max_uncertainty`; mere noise about zero is an answer. One that is far
    below zero is not: it comes of a wrong dark or library.
    """
    table = np.full((amounts.value.shape[1], 3), np.nan)
    for component, ends in enumerate(table):
        valid = np.flatnonzero(np.isfinite(amounts.value + amounts.own_error)[:, component])
        if not valid.size:
            continue
        rows = amounts.of_rows(valid)
        values, draws = rows.value[:, component], rows.draws[..., component]
        relative = draws.T @ draws + np.diag(rows.own_error[:, component] ** 2)
        of_noise = np.diag(rows.noise[:, component] ** 2)
        covariance = of_noise + np.median(values) ** 2 * relative + np.finfo(np.float32).tiny * np.eye(len(values))
        # Weights that leant on the draws' correlations could be negative, and would trust the guide too far.
        weights = 1 / covariance.diagonal()
        weights /= weights.sum()
        mean = weights @ values
        scatter = (values - mean) @ np.linalg.solve(covariance, values - mean) / max(len(values) - 1, 1)
        widening = noise.NORMAL_95 * np.sqrt(max(float(scatter), 1))
        in_proportion = widening * np.sqrt(weights @ relative @ weights)
        from_noise = widening * np.sqrt(weights @ of_noise @ weights)
        if in_proportion <= max_uncertainty and mean >= -_MOST_NEGATIVE * from_noise:
            down, up = np.hypot(mean * np.expm1([-in_proportion, in_proportion]), from_noise)
            ends[:] = np.maximum([mean, mean - down, max(mean, 0) + up], 0)
    return table
