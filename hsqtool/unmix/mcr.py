"""Multivariate curve resolution: learning spectra under constraints (Xu and Rice 2009)."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from hsqtool.cube.core import one_blas_thread
from hsqtool.cube.errors import DataError, note
from hsqtool.unmix import MAX_COMPONENTS, starts
from hsqtool.unmix.als import EXACT, Fit, Problem, alternate, draw_back, settle
from hsqtool.unmix.arrays import Flags, Floats, principal_axes, squares, unit
from hsqtool.unmix.components import Component
from hsqtool.unmix.rotation import tightest
from hsqtool.unmix.scene import Scene, allowed_by
from hsqtool.unmix.study import Study, Unmixing, shared_bands

PAPER_TOLERANCE = 1e-3


def use_library(scenes: Sequence[Scene], names: Sequence[str], spectra: Floats, *, closure: bool = False) -> Unmixing:
    """Return known ``(component, band)`` spectra as they are, without reading through the scenes."""
    live = shared_bands(scenes)
    used = live & np.isfinite(spectra).all(0)
    if gaps := np.count_nonzero(live & ~used):
        note(f"{gaps} of {len(used)} bands have no value in a library spectrum, and are left out")
    if used.sum() < len(names):
        raise DataError(f"{scenes[0].cube.name}: has {used.sum()} usable bands, too few for {len(names)} spectra")
    return Unmixing(list(names), np.where(used, spectra, np.nan), used * 1.0, scenes[0].cube.meta, closure, True)


def learn_mcr(
    study: Study,
    components: Sequence[Component],
    *,
    start: Literal["kmeans", "simplisma"] = "kmeans",
    closure: bool = False,
    paper: bool = False,
    tighten: bool = True,
    max_iterations: int = 2000,
    explore: bool = True,
) -> Unmixing:
    """Return the spectra of `components`, in their order.

    Components without a spectrum, a ``start_in`` mask or an ``alone_in`` mask take the remaining
    first estimates in order of centre wavelength, so list them in that order.

    Parameters
    ----------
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
    """
    names = [component.name for component in components]
    if not all(component.is_fixed for component in components):
        study.check_count(len(names))
    with one_blas_thread():
        problem = _problem(study, components, closure)
        first, given = _given_starts(study, components, problem)
        guesses = _guesses(study, first, given, start, closure)
        if paper or problem.fixed.all():
            fit = alternate(
                problem, next(guesses), tolerance=PAPER_TOLERANCE, max_iterations=max_iterations, accelerate=False
            )
            spectra = fit.spectra
        else:
            fit = _best_fit(problem, guesses, max_iterations)
            spectra = fit.spectra
            if tighten:
                spectra = draw_back(problem, spectra, first, given & ~problem.fixed)
                spectra = settle(problem, tightest(problem, spectra, given))
        spectra = _sorted(study, problem, spectra, given, names)
        figures = {"method": "mcr", "iterations": fit.iterations, "converged": fit.converged}
        return study.result(problem, spectra, names, figures, explore=explore)


def _problem(study: Study, components: Sequence[Component], closure: bool) -> Problem:
    allowed = allowed_by(study.sample.codes, len(components))
    for component, where in zip(components, allowed, strict=True):
        component.check_fixed(study.bands, study.used, study.first.name)
        if not where.any() and not component.is_fixed:
            raise DataError(f"{study.first.name}: the masks leave {component.name} no valid pixel to be learnt from")
    problem = Problem(
        study.rows,
        study.weight,
        allowed,
        zero=np.array([component.zero_bands(study.bands, study.first.name) for component in components]),
        fixed=np.array([component.is_fixed for component in components]),
        unimodal=np.array([component.unimodal for component in components]),
        sections=study.bands.sections(),
    )
    if closure and not allowed.any(0).all():
        raise DataError(f"{study.first.name}: the masks allow no component in some pixels, so closure cannot hold")
    return dataclasses.replace(problem, total=study.scale) if closure else problem


def _given_starts(study: Study, components: Sequence[Component], problem: Problem) -> tuple[Floats, Flags]:
    """Return the first estimates that come from a library or a region, and which those are."""
    first, given = np.zeros(problem.zero.shape), np.zeros(len(components), bool)
    codes, everything = {code for sums in study.sample.sums for code in sums}, (1 << MAX_COMPONENTS) - 1
    for index, component in enumerate(components):
        region = {code for code in codes if code >> MAX_COMPONENTS + index & 1}
        region = region or {code for code in codes if code & everything == everything - (1 << index)}
        if component.spectrum is not None:
            first[index] = component.spectrum[study.used]
            if not np.isfinite(first[index]).all():
                raise DataError(f"{component.name}: its library spectrum has gaps at bands of {study.first.name}")
        elif region:
            first[index] = sum(total for sums in study.sample.sums for code, total in sums.items() if code in region)
        given[index] = component.spectrum is not None or bool(region)
    return first * study.weight, given


def _guesses(study: Study, first: Floats, given: Flags, start: str, closure: bool) -> Iterator[Floats]:
    """Yield complete first estimates, the one that was asked for first."""
    count, rows = len(first), study.rows

    def completed(found: Floats) -> Floats:
        for known in unit(first[given]):
            found = np.delete(found, (unit(found) @ known).argmax(), 0)
        out = first.copy()
        out[~given] = found[np.argsort(study.bands.centres(found / study.weight))]
        return out

    def scaled(spectra: Floats) -> Floats:
        """Closure needs spectra about as bright as a pixel."""
        level = np.sqrt(squares(rows).sum() / squares(study.scale)) if closure else 1.0
        return unit(spectra) * level

    if given.all():
        yield first
        return
    chosen = completed(scaled(starts.kmeans(rows, count) if start == "kmeans" else starts.simplisma(rows, count)))
    yield chosen
    for found in starts.purest(rows, count, 3, np.random.default_rng(0)):
        yield completed(scaled(found))
    for order in itertools.islice(itertools.permutations(np.flatnonzero(~given)), 1, 6):
        other = chosen.copy()
        other[~given] = chosen[list(order)]
        yield other


def _best_fit(problem: Problem, guesses: Iterator[Floats], max_iterations: int) -> Fit:
    """Converge from the first guess, or from a better one if its fit is poorer than noise explains."""
    (_, bands), count, energy = problem.rows.shape, len(problem.fixed), squares(problem.rows).sum()
    least = energy - principal_axes(problem.rows, count)[0].sum()
    good = least * 1.05 * bands / max(bands - count, 1) + 1e3 * EXACT * energy
    best = alternate(problem, next(guesses), max_iterations=max_iterations)
    while best.misfit > good and (guess := next(guesses, None)) is not None:
        trial = alternate(problem, guess, tolerance=1e-4, max_iterations=min(max_iterations, 100))
        if trial.misfit < 0.98 * best.misfit:
            best = alternate(problem, trial.spectra, max_iterations=max_iterations)
    if best.misfit > 2 * good + 1e-5 * energy and bands > count:
        note(
            f"the residual is {np.sqrt(best.misfit / max(least, EXACT * energy)):.1f} times that of {count} free"
            " components, so the data contradict a constraint; check the limits, masks and library"
        )
    return best


def _sorted(study: Study, problem: Problem, spectra: Floats, given: Flags, names: list[str]) -> Floats:
    """Order by centre wavelength the components that have the same constraints, and so could swap."""
    spectra, traits = spectra.copy(), np.column_stack([problem.zero, problem.unimodal, problem.allowed])
    for index in np.flatnonzero(~given):
        alike = np.flatnonzero((traits == traits[index]).all(1) & ~given)
        spectra[alike] = spectra[alike[np.argsort(study.bands.centres(spectra[alike] / study.weight))]]
    centres = study.bands.centres(spectra / study.weight)
    if np.any(np.diff(centres[~given]) < 0):
        listed = ", ".join(f"{name} {centre:.0f}" for name, centre in zip(names, centres, strict=True))
        note(
            f"the components are not in order of centre wavelength ({listed}); check that each has its own constraints"
        )
    return spectra
