"""Archetypal analysis (Cutler and Breiman 1994) of rows scaled to one brightness."""

import numpy as np

from hsqtool.numerics.nnls import nnls
from hsqtool.unmix.als import EXACT
from hsqtool.unmix.arrays import TINY, Floats, squares, unit
from hsqtool.unmix.nmf import Runs
from hsqtool.unmix.starts import signal_space

_HALF_WEIGHT_SNR = 5.0


def archetypes(rows: Floats, starts: Floats, *, tolerance: float = 1e-4, max_iterations: int = 2000) -> Runs:
    """Find spectra that are averages of rows, and of which each row is in turn an average.

    Rows are scaled to length 1, so that shading does not count; those near the noise count less.
    """
    noise = signal_space(rows, starts.shape[1])[2]
    weight = 1 / (1 + (_HALF_WEIGHT_SNR * noise) ** 2 * rows.shape[1] / squares(rows))
    points = unit(rows)
    corners = points[weight >= 0.5 * weight.max()]
    found = [_from_start(points, weight**2, corners, start, tolerance, max_iterations) for start in starts]
    return Runs(*map(np.array, zip(*found, strict=True)))


def _from_start(
    points: Floats, weight: Floats, corners: Floats, start: Floats, tolerance: float, max_iterations: int
) -> tuple[Floats, float, int]:
    spectra, misfit, energy = corners[(start @ corners.T).argmax(1)], np.inf, weight.sum()
    iteration = 0
    while iteration < max_iterations:
        iteration += 1
        amounts = nnls(spectra.T, points.T, total=1.0)
        gram, cross = (amounts * weight) @ amounts.T, (amounts * weight) @ points
        for index, spectrum in enumerate(spectra):
            goal = spectrum + (cross[index] - gram[index] @ spectra) / max(gram[index, index], TINY)
            for _ in range(5):  # Frank-Wolfe steps towards the goal, within the hull of the corners
                way = corners[(corners @ (goal - spectrum)).argmax()] - spectrum
                spectrum += np.clip(way @ (goal - spectrum) / max(way @ way, TINY), 0, 1) * way
        misfit, before = energy + np.vdot(spectra, gram @ spectra - 2 * cross), misfit
        if before - misfit <= tolerance * misfit or misfit <= EXACT * energy:
            break
    return np.maximum(spectra, 0), misfit, iteration
