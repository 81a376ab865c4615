"""Multivariate curve resolution: learning spectra under constraints (Xu and Rice 2009)."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hsqtool.cube.core import Block, one_blas_thread
from hsqtool.cube.errors import DataError, note
from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.unmix import defaults, scatter, starts
from hsqtool.unmix.als import EXACT, MixtureProblem, SpectraFit, alternate, draw_back, settle
from hsqtool.unmix.arrays import Index, principal_axes, squares, unit
from hsqtool.unmix.choices import Start, check_choice
from hsqtool.unmix.components import Component
from hsqtool.unmix.floor import without_floors
from hsqtool.unmix.rotation import tightest
from hsqtool.unmix.scene import ABSENT_BITS, Scene, allowed_by, alone_bits, as_columns, start_bit
from hsqtool.unmix.study import Study, Unmixing, shared_bands

# Tuned, not derived, with no sweep on record. The simulated mixtures of tests/unmix check them together.
_CORNER_GUESSES = 3  # further first estimates, from the corners of the data
_ORDERS_TRIED = 6  # and from the first one, with its spectra given to other components
_TRIAL_TOLERANCE = 1e-4  # a further estimate gets a short run
_TRIAL_ITERATIONS = 100
_BETTER = 0.98  # and a full one if its misfit is below this share of the best
_NOISE_ALLOWANCE = 1.05  # times the misfit that noise explains is still a good fit
_ROUNDED = 1e3 * EXACT  # as is this share of the data's energy
_CONTRADICTED = 2  # times a good misfit contradicts a constraint,
_NOTICEABLE = 1e-5  # if it is worse by this share of the energy too


def use_library(scenes: Sequence[Scene], names: Sequence[str], spectra: Reals, *, closure: bool = False) -> Unmixing:
    """Return known ``(component, band)`` spectra as they are. The scenes are read through only for scatter."""
    live = shared_bands(scenes)
    used = live & np.isfinite(spectra).all(0)
    if gaps := np.count_nonzero(live & ~used):
        note(f"{gaps} of {len(used)} bands have no value in a library spectrum, and are left out")
    first = scenes[0].cube
    bands = scatter.scatter_bands(first, used)
    if bands.any() and scatter.is_much(_energy_of_bands(scenes, used), bands):
        scatter.note_bands(bands, "are left out")  # unlike estimated spectra, these need no values there
        used[used] = ~bands
    if used.sum() < len(names):
        raise DataError(f"{first.name}: has {used.sum()} usable bands, too few for {len(names)} spectra")
    return Unmixing(list(names), np.where(used, spectra, np.nan), used * 1.0, first.meta, closure, True)


def _energy_of_bands(scenes: Sequence[Scene], used: Flags) -> Reals:
    """Return the sum of the squares of the valid values in each `used` band."""

    def work(_: slice, block: Block) -> Reals:
        values = as_columns(block, used)
        return np.asarray(np.square(values, dtype=np.float64).sum(1, where=np.isfinite(values)))

    return sum((part for scene in scenes for part in scene.cube.map_blocks(work, threads=1)), np.zeros(used.sum()))


def learn_mcr(
    study: Study,
    components: Sequence[Component],
    *,
    start: Start = defaults.START,
    closure: bool = False,
    paper: bool = False,
    tighten: bool = True,
    max_iterations: int = defaults.MAX_ITERATIONS,
    explore: bool = True,
) -> Unmixing:
    """Return the spectra of `components`, in their order.

    Components without a spectrum, a ``start_in`` mask or an ``alone_in`` mask take the remaining
    first estimates in order of centre wavelength, so list them in that order.

    Parameters
    ----------
    study
        The reduced pixels, which are explained as ``amounts @ spectra`` with neither negative.
    start
        Where the remaining first estimates come from: ``"kmeans"`` or ``"simplisma"``.
    closure
        Make each pixel's abundances add up to 1. That sets the spectra's scale.
    paper
        Make one plain run that stops when the misfit changes by under 0.1%. The default converges,
        and tries other starts if the fit is poor.
    tighten
        After converging, choose among the equally good spectra: those with a first estimate stay
        near it, and the others are made as tight as they can be.
    explore
        Whether to find the rotational ambiguity.

    Returns
    -------
    Unmixing
        Its spectra have shape (component, band), with NaN in the bands that were left out.
    """
    check_choice("--start", start, Start)
    names = [component.name for component in components]
    if not all(component.is_fixed for component in components):
        study.check_count(len(names))
    with one_blas_thread():
        study = study.completed(len(names))
        problem = mixture_problem(study, components, closure=closure)
        first, given = given_starts(study, components, problem)
        guesses = _guesses(study, first, given, start, closure)
        if paper or problem.fixed.all():
            fit = alternate(
                problem,
                next(guesses),
                tolerance=defaults.PAPER_TOLERANCE,
                max_iterations=max_iterations,
                accelerate=False,
            )
            spectra = fit.spectra
        else:
            fit = _best_fit(problem, guesses, max_iterations)
            spectra = fit.spectra
            if tighten:
                spectra = draw_back(problem, spectra, first, given & ~problem.fixed)
                spectra = settle(problem, tightest(problem, spectra, given))
                spectra = without_floors(problem, spectra, study.sample.tile_sums)
        spectra = spectra[order_by_centre(study, problem, spectra, given, names)]
        figures = {"method": "mcr", "iterations": fit.iterations, "converged": fit.converged}
        return study.result(problem, spectra, names, figures, explore=explore)


def mixture_problem(study: Study, components: Sequence[Component], *, closure: bool) -> MixtureProblem:
    """Return a study's rows with the constraints of its masks and components."""
    allowed = allowed_by(study.sample.codes, len(components))
    for component, where in zip(components, allowed, strict=True):
        component.check_fixed(study.bands, study.used, study.first.name)
        if not where.any() and not component.is_fixed:
            raise DataError(f"{study.first.name}: the masks leave {component.name} no valid pixel to be learnt from")
    problem = MixtureProblem(
        study.rows,
        study.weight,
        allowed,
        zero=np.array([component.zero_bands(study.bands, study.first.name) for component in components]),
        fixed=np.array([component.is_fixed for component in components]),
        unimodal=np.array([component.unimodal for component in components]),
        sections=study.bands.sections(),
        has_say=study.has_say,
    )
    if closure and not allowed.any(0).all():
        raise DataError(f"{study.first.name}: the masks allow no component in some pixels, so closure cannot hold")
    return dataclasses.replace(problem, total=study.scale) if closure else problem


def given_starts(study: Study, components: Sequence[Component], problem: MixtureProblem) -> tuple[Reals, Flags]:
    """Return the first estimates that come from a library or a region, and which those are."""
    first = np.zeros(problem.zero.shape)
    given = np.zeros(len(components), bool)
    codes = study.sample.codes
    for index, component in enumerate(components):
        region = codes & start_bit(index) != 0
        if not region.any():
            region = codes & ABSENT_BITS == alone_bits(index)
        if component.spectrum is not None:
            first[index] = component.spectrum[study.used] * study.weight
            if not np.isfinite(first[index]).all():
                raise DataError(f"{component.name}: its library spectrum has gaps at bands of {study.first.name}")
        else:
            first[index] = study.scale[region] @ study.rows[region]
        given[index] = component.spectrum is not None or region.any()
    return first, given


def _guesses(study: Study, first: Reals, given: Flags, start: Start, closure: bool) -> Iterator[Reals]:
    """Yield complete first estimates, the one that was asked for first."""
    count = len(first)
    rows = study.rows

    def completed(found: Reals) -> Reals:
        for known in unit(first[given]):
            found = np.delete(found, (unit(found) @ known).argmax(), 0)
        out = first.copy()
        out[~given] = found[np.argsort(study.centres(found))]
        return out

    def scaled(spectra: Reals) -> Reals:
        """Closure needs spectra about as bright as a pixel."""
        level = np.sqrt(squares(rows).sum() / squares(study.scale)) if closure else 1.0
        return unit(spectra) * level

    if given.all():
        yield first
        return
    chosen = completed(scaled(starts.kmeans(rows, count) if start == "kmeans" else starts.simplisma(rows, count)))
    yield chosen
    for found in starts.purest(rows, count, _CORNER_GUESSES, np.random.default_rng(0)):
        yield completed(scaled(found))
    for order in itertools.islice(itertools.permutations(np.flatnonzero(~given)), 1, _ORDERS_TRIED):
        other = chosen.copy()
        other[~given] = chosen[list(order)]
        yield other


def _best_fit(problem: MixtureProblem, guesses: Iterator[Reals], max_iterations: int) -> SpectraFit:
    """Converge from the first guess, or from a better one if its fit is poorer than noise explains."""
    bands = problem.rows.shape[1]
    count = len(problem.fixed)
    energy = squares(problem.rows).sum()
    least = energy - principal_axes(problem.rows, count)[0].sum()
    good = least * _NOISE_ALLOWANCE * bands / max(bands - count, 1) + _ROUNDED * energy
    best = alternate(problem, next(guesses), max_iterations=max_iterations)
    while best.misfit > good and (guess := next(guesses, None)) is not None:
        short = min(max_iterations, _TRIAL_ITERATIONS)
        trial = alternate(problem, guess, tolerance=_TRIAL_TOLERANCE, max_iterations=short)
        if trial.misfit < _BETTER * best.misfit:
            best = alternate(problem, trial.spectra, max_iterations=max_iterations)
    if best.misfit > _CONTRADICTED * good + _NOTICEABLE * energy and bands > count:
        note(
            f"the residual is {np.sqrt(best.misfit / max(least, EXACT * energy)):.1f} times that of {count} free"
            " components, so the data contradict a constraint; check the limits, masks and library"
        )
    return best


def order_by_centre(study: Study, problem: MixtureProblem, spectra: Reals, given: Flags, names: list[str]) -> Index:
    """Return the order that sorts by centre wavelength the components that have the same constraints, so could swap."""
    centres = study.centres(spectra)
    order = np.arange(len(spectra))
    traits = np.column_stack([problem.zero, problem.unimodal, problem.allowed])
    for index in np.flatnonzero(~given):
        alike = np.flatnonzero((traits == traits[index]).all(1) & ~given)
        order[alike] = alike[np.argsort(centres[alike])]
    centres = centres[order]
    if np.any(np.diff(centres[~given]) < 0):
        listed = ", ".join(f"{name} {centre:.0f}" for name, centre in zip(names, centres, strict=True))
        note(
            f"the components are not in order of centre wavelength ({listed}); check that each has its own constraints"
        )
    return order
