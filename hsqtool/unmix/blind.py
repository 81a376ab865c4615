"""Learning spectra with no knowledge but non-negativity."""

from dataclasses import replace
from typing import Any

import numpy as np

from hsqtool.cube.core import one_blas_thread
from hsqtool.cube.errors import note
from hsqtool.unmix import defaults
from hsqtool.unmix.als import MixtureProblem, alternate, settle
from hsqtool.unmix.archetypal import STEPS, archetypes
from hsqtool.unmix.arrays import paired_angles_deg, unit
from hsqtool.unmix.choices import NmfMethod, check_choice, check_whole_number
from hsqtool.unmix.components import default_names
from hsqtool.unmix.floor import without_floors
from hsqtool.unmix.nmf import Runs, hals, multiplicative
from hsqtool.unmix.rotation import tightest
from hsqtool.unmix.starts import purest
from hsqtool.unmix.study import Study, Unmixing

AGREEMENT_DEG = 3.0
_AS_GOOD = 1.05
_STARTS = {"hals": defaults.STARTS, "mu": defaults.MU_STARTS, "archetypal": defaults.ARCHETYPAL_STARTS}


def learn_nmf(
    study: Study,
    components: int,
    *,
    method: NmfMethod = defaults.METHOD,
    starts: int | None = None,
    tolerance: float = defaults.TOLERANCE,
    max_iterations: int = defaults.MAX_ITERATIONS,
    explore: bool = True,
    seed: int = 0,
    threads: int | None = None,
) -> Unmixing:
    """Return spectra with peak 1, in order of centre wavelength.

    Parameters
    ----------
    study
        The reduced pixels, which are explained as ``amounts @ spectra`` with neither negative.
    components
        How many spectra to find.
    method
        ``"hals"``, ``"mu"`` or ``"archetypal"``; see `unmix_nmf`.
    starts
        By default 6 for ``hals``, 100 for ``mu`` and 16 for ``archetypal``.
    tolerance
        A start ends when an iteration lowers its misfit by less than this share. One of ``archetypal`` has a fixed
        number of steps.
    explore
        Whether to find the rotational ambiguity.

    Returns
    -------
    Unmixing
        Its spectra have shape (component, band), with NaN in the bands that were left out.
    """
    check_choice("--method", method, NmfMethod)
    if starts is None:
        starts = _STARTS[method]
    check_whole_number("--starts", starts, defaults.STARTS_RANGE)
    study.check_count(components)
    with one_blas_thread():
        study = study.completed(components)
    rows = study.rows
    problem = replace(MixtureProblem.plain(study.rows, components, study.weight), has_say=study.has_say)
    limits: dict[str, Any] = {"tolerance": tolerance, "max_iterations": max_iterations}
    with one_blas_thread():
        if method == "mu":
            note(
                f"mu must clip negative values, {np.mean(rows < 0):.1%} of those it learns from, which lifts the"
                " spectra's baseline; hals keeps them"
            )
            axis = study.bands.axis
            runs = multiplicative(rows, axis, components, starts=starts, seed=seed, threads=threads, **limits)
            best = int(runs.misfit.argmin())
            spectra = runs.spectra[best]
            converged = bool(runs.iterations[best] < max_iterations)
        elif method == "hals":
            runs = hals(rows, purest(rows, components, starts, np.random.default_rng(seed)), **limits)
            best = int(runs.misfit.argmin())
            fit = alternate(problem, unit(runs.spectra[best]), tolerance=tolerance / 10, max_iterations=max_iterations)
            spectra = settle(problem, tightest(problem, fit.spectra, problem.fixed))
            spectra = without_floors(problem, spectra, study.sample.tile_sums)
            converged = fit.converged
        else:
            schedule: dict[str, Any] = {"starts": starts, "steps": min(STEPS, max_iterations), "seed": seed}
            runs, best, spectra = archetypes(rows, study.sample.is_odd, components, threads=threads, **schedule)
            converged = max_iterations >= STEPS
        figures: dict[str, Any] = {"method": method, "iterations": int(runs.iterations[best])}
        figures |= {"converged": converged, "restarts": _agreement(runs, best)}
        order = np.argsort(study.centres(spectra))
        return study.result(problem, spectra[order], default_names(components), figures, explore=explore)


def _agreement(runs: Runs, best: int) -> dict[str, Any]:
    """Compare each start's spectra with those of the best."""
    angles = np.array([paired_angles_deg(runs.spectra[best], spectra).max() for spectra in runs.spectra])
    as_good = runs.misfit <= max(_AS_GOOD * runs.misfit[best], runs.misfit[best] + 1e-9)
    return {
        "starts": len(angles),
        "agreeing": int(np.count_nonzero(angles <= AGREEMENT_DEG)),
        "as_good": int(as_good.sum()),
        "largest_angle_deg": angles[as_good].max(),
        "angle_deg": angles,
        "misfit_over_best": runs.misfit / max(runs.misfit[best], 1e-9),
    }
