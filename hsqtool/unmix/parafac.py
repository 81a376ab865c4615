"""Learning components that each have one excitation and one emission spectrum."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from hsqtool.cube.core import one_blas_thread
from hsqtool.cube.errors import DataError, UsageError
from hsqtool.cube.excitation import MatrixGrid
from hsqtool.numerics.arrays import Reals
from hsqtool.unmix import defaults
from hsqtool.unmix.als import CONVERGED, EXACT
from hsqtool.unmix.arrays import unit
from hsqtool.unmix.components import Component
from hsqtool.unmix.gaps import interpolated
from hsqtool.unmix.mcr import given_starts, mixture_problem, order_by_centre
from hsqtool.unmix.rank import Rank, choose_rank
from hsqtool.unmix.rotation import Ambiguity
from hsqtool.unmix.study import Profiles, Study, Unmixing
from hsqtool.unmix.trilinear import FactorLimits, Leeway, Matrices, TrilinearFits, with_unit_peaks

# Conventions, checked on the simulated matrices of tests/unmix/test_matrices.py.
_STARTS = 3  # of each kind: at the corners of the data, and at random
_START_WIDTH = 0.25  # the standard deviation of a first peak, as a share of its axis
_TRIAL_TOLERANCE = 1e-3  # every start gets so far, and the best goes on
_ORDERS_TRIED = 6  # ways to give the blind components to those with constraints
_DARK_WEIGHT = 0.01  # of the zeros that stand in below the excitation, without which spectra can run wild there
_MOST_CELLS_PER_BAND = 20
_MOST_SCANS = 4000  # from which components are counted


def matrix_grid(study: Study) -> MatrixGrid:
    """Return the grid of a study's bands, or refuse them."""
    grid = MatrixGrid.of(study.bands.emission, study.bands.excitation)
    if grid is None or len(grid.excitation_nm) * len(grid.emission_nm) > _MOST_CELLS_PER_BAND * len(grid.row):
        raise DataError(
            f"{study.first.name}: --trilinear needs bands at several excitations that share their emission wavelengths;"
            " state excitation_nm for each band, and resample scans that differ with 'hsqtool convert --resample-nm'"
        )
    return grid


def trilinear_rank(study: Study) -> Rank:
    """Count the components. With too few samples to show them, count the different spectra among their scans."""
    grid = matrix_grid(study)
    if not (rank := study.rank()).at_limit:
        return rank
    rows = np.where(study.is_gap | study.scatter_bands(), np.nan, study.rows)
    matrices = grid.matrices(rows[:: 1 + len(rows) * len(grid.excitation_nm) // _MOST_SCANS])
    return max((_rank_of_scans(each) for each in (matrices, matrices.mT)), key=lambda rank: rank.components)


def _rank_of_scans(matrices: Reals) -> Rank:
    scans = matrices.reshape(-1, matrices.shape[2])
    is_present = np.isfinite(scans)
    scans = scans[is_present.any(1)][:, is_present.any(0)]
    return choose_rank(interpolated(scans), ~np.isfinite(scans))


def learn_trilinear(
    study: Study,
    components: Sequence[Component],
    *,
    max_iterations: int = defaults.MAX_ITERATIONS,
    explore: bool = True,
    seed: int = 0,
) -> Unmixing:
    """Return spectra that are each ``excitation[band] * emission[band]``: non-negative PARAFAC.

    Parameters
    ----------
    study
        Excitation-emission matrices. There may be fewer of them than components. Missing values have no say,
        and bands near Rayleigh scatter next to none.
    components
        In order of centre wavelength, as for `learn_mcr`. Limits and unimodality apply to both spectra. A library
        spectrum can be a first estimate, but cannot be fixed.
    explore
        Whether to find how far the spectra and totals could move with as good a fit.

    Returns
    -------
    Unmixing
        Its `profiles` hold the excitation and emission spectra.
    """
    if fixed := [component.name for component in components if component.is_fixed]:
        raise UsageError(f"--trilinear estimates every spectrum, but {fixed[0]} is fixed; give --refine")
    grid = matrix_grid(study)
    study = study.discounting_scatter()
    names = [component.name for component in components]
    problem = mixture_problem(study, components, closure=False)
    level = np.abs(study.rows).max()
    matrices = _matrices(study, grid, level)
    rng = np.random.default_rng(seed)
    with one_blas_thread():
        kinds = matrices.starts_at_corners(len(names), _STARTS, rng), _random_starts(matrices.shape, len(names), rng)
        starts = [np.concatenate(factors) for factors in zip(*kinds, strict=True)]
        fits = matrices.fit(starts, None, tolerance=_TRIAL_TOLERANCE, max_iterations=max_iterations).best()
        first, given = given_starts(study, components, problem)
        limits = None
        if given.any() or problem.zero.any() or problem.unimodal.any() or not problem.allowed.all():
            free = grid.matrices(1.0 * ~problem.zero, fill=0) > 0
            limits = FactorLimits([problem.allowed, np.asarray(free.any(2)), np.asarray(free.any(1))], problem.unimodal)
            starts = _assigned(study, grid, fits, {index: first[index] for index in np.flatnonzero(given).tolist()})
            fits = matrices.fit(starts, limits, tolerance=_TRIAL_TOLERANCE, max_iterations=max_iterations).best()
        fits = matrices.fit(fits.factors, limits, tolerance=CONVERGED, max_iterations=max_iterations)
        factors = with_unit_peaks([factor[0] for factor in fits.factors])
        order = order_by_centre(study, problem, _spectra(grid, factors) * study.weight, given, names)
        factors = [factor[order] for factor in factors]
        iterations = int(fits.iterations[0])
        figures = {"method": "trilinear", "iterations": iterations, "converged": iterations < max_iterations}
        unmixing = study.result(problem, _spectra(grid, factors) * study.weight, names, figures, explore=False)
        profiles = Profiles(grid.excitation_nm, factors[1], grid.emission_nm, factors[2])
        if not explore:
            return dataclasses.replace(unmixing, profiles=profiles)
        leeway = Leeway(factors, max(fits.misfit[0], EXACT) * matrices.energy, matrices.energy, study.rows.size)
        ambiguity = _ambiguity(study, grid, unmixing, leeway, (_spectra(grid, factors) * study.has_say).max(1))
        return dataclasses.replace(unmixing, profiles=profiles, ambiguity=ambiguity)


def _matrices(study: Study, grid: MatrixGrid, level: float) -> Matrices:
    is_present = ~study.is_gap if study.is_gap.any() else np.ones((1, len(study.weight)), bool)
    weight = grid.matrices(is_present * study.weight**2, fill=0)
    values = grid.matrices(is_present * study.rows / study.weight / level, fill=0)
    is_unknown = (weight == 0) | (grid.matrices(1.0 * study.scatter_bands()) > 0)
    is_dark = is_unknown & (grid.emission_nm < grid.excitation_nm[:, None])
    return Matrices(np.where(is_dark, 0, values), np.where(is_dark, _DARK_WEIGHT, weight))


def _random_starts(shape: tuple[int, ...], count: int, rng: np.random.Generator) -> list[Reals]:
    """Return small amounts of spectra that are broad peaks in random places."""
    rows, *lengths = shape
    starts: list[Reals] = [rng.random((_STARTS, count, rows)) / count]
    for length in lengths:
        distance = np.linspace(0, 1, length) - rng.random((_STARTS, count, 1))
        starts.append(np.exp(-0.5 * (distance / _START_WIDTH) ** 2))
    return starts


def _spectra(grid: MatrixGrid, factors: list[Reals]) -> Reals:
    _, excitation, emission = factors
    return excitation[:, grid.row] * emission[:, grid.column]


def _assigned(study: Study, grid: MatrixGrid, blind: TrilinearFits, given: dict[int, Reals]) -> list[Reals]:
    """Return starts where each first estimate has the blind component most like it, and the rest go by centre."""
    factors = [factor[0] for factor in blind.factors]
    spectra = _spectra(grid, factors)
    left = np.argsort(study.centres(spectra * study.weight)).tolist()
    taken = {}
    for index, estimate in given.items():
        taken[index] = left.pop(int((unit(spectra[left] * study.weight) @ estimate).argmax()))
    orders = []
    for others in itertools.islice(itertools.permutations(left), _ORDERS_TRIED):
        waiting = iter(others)
        orders.append([taken[index] if index in taken else next(waiting) for index in range(len(spectra))])
    return [factor[orders] for factor in factors]


def _ambiguity(study: Study, grid: MatrixGrid, unmixing: Unmixing, leeway: Leeway, peaks: Reals) -> Ambiguity:
    """Return the ranges of spectra that were divided by their `peaks` among the bands that have a say."""
    spectra = unmixing.spectra[:, study.used]
    moves = np.array([leeway.of_spectrum(own)[grid.row, grid.column] for own in range(len(peaks))]) / peaks[:, None]
    totals = np.array([unmixing.totals(sums).total for sums in unmixing.tile_sums.values()])
    spread = leeway.of_totals(totals / peaks) * peaks
    ceiling = np.where(study.has_say, 1, np.inf)
    low, high = (study.at_all_bands(np.clip(spectra + sign * moves, 0, ceiling)) for sign in (-1, 1))
    return Ambiguity(low, high, np.maximum(totals - spread, 0), totals + spread)
