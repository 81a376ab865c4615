"""Learning spectra with no knowledge but non-negativity."""

from typing import Any, Literal

import numpy as np

from hsqtool.cube.core import one_blas_thread
from hsqtool.cube.errors import note
from hsqtool.unmix.als import Problem, alternate, settle
from hsqtool.unmix.archetypal import archetypes
from hsqtool.unmix.arrays import paired_angles_deg, unit
from hsqtool.unmix.components import default_names
from hsqtool.unmix.nmf import Runs, hals, multiplicative
from hsqtool.unmix.rotation import tightest
from hsqtool.unmix.starts import purest
from hsqtool.unmix.study import Study, Unmixing

AGREEMENT_DEG = 3.0
_AS_GOOD = 1.05


def learn_nmf(
    study: Study,
    components: int,
    *,
    method: Literal["hals", "mu", "archetypal"] = "hals",
    starts: int | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = 2000,
    explore: bool = True,
    seed: int = 0,
    threads: int | None = None,
) -> Unmixing:
    """Return spectra with peak 1, in order of centre wavelength.

    Parameters
    ----------
    starts
        By default 100 for ``mu``, and otherwise 6. The best fit is kept.
    tolerance
        A start ends when an iteration lowers its misfit by less than this share.
    explore
        Whether to find the rotational ambiguity.
    """
    study.check_count(components)
    rows, problem = study.rows, Problem.plain(study.rows, components, study.weight)
    limits: dict[str, Any] = {"tolerance": tolerance, "max_iterations": max_iterations}
    with one_blas_thread():
        if method == "mu":
            note(
                f"mu must clip negative values, {np.mean(rows < 0):.1%} of those it learns from, which lifts the"
                " spectra's baseline; hals keeps them"
            )
            axis = study.bands.axis
            runs = multiplicative(rows, axis, components, starts=starts or 100, seed=seed, threads=threads, **limits)
        else:
            first = purest(rows, components, starts or 6, np.random.default_rng(seed))
            runs = (hals if method == "hals" else archetypes)(rows, first, **limits)
        best = int(runs.misfit.argmin())
        spectra, converged = runs.spectra[best], bool(runs.iterations[best] < max_iterations)
        if method == "hals":
            fit = alternate(problem, unit(spectra), tolerance=tolerance / 10, max_iterations=max_iterations)
            spectra, converged = settle(problem, tightest(problem, fit.spectra, problem.fixed)), fit.converged
        figures: dict[str, Any] = {"method": method, "iterations": int(runs.iterations[best])}
        figures |= {"converged": converged, "restarts": _agreement(runs, best)}
        order = np.argsort(study.bands.centres(spectra / study.weight))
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
