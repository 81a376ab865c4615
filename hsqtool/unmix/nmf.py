"""Non-negative matrix factorisation from many starts. All starts advance together, in one matrix product."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hsqtool.cube.parallel import ordered_map
from hsqtool.unmix.als import EXACT
from hsqtool.unmix.arrays import TINY, Floats, squares, unit

GAUSSIAN_FWHM_NM = 25.0
_FLOOR = 1e-100  # keeps multiplicative updates clear of denormal numbers, which are slow


class Runs(NamedTuple):
    """For each start: its ``(component, band)`` spectra, unexplained share of the sum of squares, and iterations."""

    spectra: Floats
    misfit: Floats
    iterations: Floats


def _times(factor: Floats, matrix: Floats) -> Floats:
    return (factor.reshape(-1, factor.shape[2]) @ matrix).reshape(*factor.shape[:2], -1)


def _descend(
    rows: Floats,
    amounts: Floats,
    spectra: Floats,
    update: Callable[[Floats, Floats, Floats], Floats],
    tolerance: float,
    max_iterations: int,
    *,
    accelerate: bool,
) -> Runs:
    """Apply ``update(factor, gram, cross)`` to each factor in turn, until each start stops gaining."""
    energy, columns, starts = squares(rows).sum(), np.ascontiguousarray(rows.T), len(spectra)
    runs = Runs(spectra.copy(), np.full(starts, np.inf), np.zeros(starts))
    active, ahead, push = np.arange(starts), spectra, np.zeros(starts)
    for iteration in range(1, max_iterations + 1):
        amounts = update(amounts, ahead @ ahead.mT, _times(ahead, columns))
        gram, cross = amounts @ amounts.mT, _times(amounts, rows)
        spectra = update(ahead, gram, cross)
        misfit = 1 + (spectra * (gram @ spectra - 2 * cross)).sum((1, 2)) / energy
        gain = runs.misfit[active] - misfit
        overshot = (gain < 0) & (push > 0)
        push = np.where(overshot, 0, np.minimum(0.3 + 0.75 * push, 1) * accelerate)
        ahead = np.maximum(spectra + push[:, None, None] * (spectra - runs.spectra[active]), _FLOOR)
        runs.spectra[active], runs.misfit[active], runs.iterations[active] = spectra, misfit, iteration
        going = (overshot | (gain > tolerance * (misfit + gain))) if iteration > 1 else np.ones(starts, bool)
        going &= misfit > EXACT
        if not going.any():
            break
        if not going.all():
            active, amounts, ahead, push = active[going], amounts[going], ahead[going], push[going]
    return runs


def _hals_update(factor: Floats, gram: Floats, cross: Floats) -> Floats:
    diagonal = np.maximum(np.einsum("sii->si", gram), TINY)[..., None]
    others, cross = gram / diagonal * (1 - np.eye(gram.shape[1])), cross / diagonal
    for _ in range(2):
        for index in range(gram.shape[1]):
            np.maximum(cross[:, index] - (others[:, index, None] @ factor)[:, 0], 0, out=factor[:, index])
    return factor


def hals(rows: Floats, starts: Floats, *, tolerance: float = 1e-4, max_iterations: int = 2000) -> Runs:
    """Factorise by extrapolated hierarchical alternating least squares (Ang and Gillis 2019).

    `rows` may have negative values. `starts` is ``(start, component, band)``.
    """
    spectra = unit(starts + 1e-3 * np.abs(rows).mean())
    amounts = np.maximum(_times(np.linalg.pinv(spectra, 1e-3).mT, rows.T), 0)
    return _descend(rows, amounts, spectra, _hals_update, tolerance, max_iterations, accelerate=True)


def _multiplicative_update(factor: Floats, gram: Floats, cross: Floats) -> Floats:
    return np.maximum(factor * cross / np.maximum(gram @ factor, TINY), _FLOOR)


def multiplicative(
    rows: Floats,
    axis_nm: Floats,
    count: int,
    *,
    starts: int = 100,
    tolerance: float = 1e-4,
    max_iterations: int = 2000,
    seed: int = 0,
    threads: int | None = None,
) -> Runs:
    """Factorise by Lee and Seung's updates, as Rakotomanga et al. (2019) do. Negative values are clipped.

    Each start has uniform random amounts, and Gaussian spectra 25 nm wide at uniform random places.
    """
    rows = np.maximum(rows, 0)
    rows /= rows.max()

    def batch(first: int) -> Runs:
        rng, size = np.random.default_rng([seed, first]), min(10, starts - first)
        distance = axis_nm - rng.uniform(axis_nm.min(), axis_nm.max(), (size, count, 1))
        spectra = np.maximum(np.exp2(-np.minimum((2 * distance / GAUSSIAN_FWHM_NM) ** 2, 1000)), _FLOOR)
        amounts = rng.random((size, count, len(rows)))
        return _descend(rows, amounts, spectra, _multiplicative_update, tolerance, max_iterations, accelerate=False)

    batches = ordered_map(batch, range(0, starts, 10), threads=threads)
    return Runs(*map(np.concatenate, zip(*batches, strict=True)))
