"""Alternating exact least squares under constraints (Xu and Rice 2009, equations 3 and 4)."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.numerics.nnls import nnls
from hsqtool.unmix.arrays import TINY, Index, error_per_noise, row_noise, squares, unit
from hsqtool.unmix.defaults import MAX_ITERATIONS
from hsqtool.unmix.unimodal import unimodal

EXACT = 1e-12
"""A misfit below this share of the data's energy is rounding."""
CONVERGED = 1e-6
"""An iteration that lowers the misfit by less than this share is quiet."""

# Tuned, not derived, with no sweep on record. The simulated mixtures of tests/unmix check them together.
_QUIET_ITERATIONS = 3  # in a row end an extrapolated run, in which one alone may be an overshoot
_EARLY_ITERATIONS = 20  # during these, a run does not end while a component is unused
_FIRST_PUSH = 0.3  # the share of their last step by which the spectra are first extrapolated
_PUSH_KEPT = 0.75  # the share of that push which is carried into the next
_CLEAR_ERRORS = 2.5  # an amount of more standard errors than this is clear of zero
_SHARES_BACK = np.linspace(1, 0.125, 8)  # of the way back to a first estimate, tried in turn
_SAME_FIT = 1.001  # times a misfit is as good
_SAME_FIT_IN_NOISE = 1.2  # and so many times that again, if noise explains it
_FAINT = 0.8  # a component is faint if no more of its energy than this is in clear amounts
_MANY_ROWS = 20  # where a component is absent, before noise widens the other spectra
_SETTLED = 1e-8  # the squared step of a unit spectrum


@dataclass(frozen=True)
class MixtureProblem:
    """Rows to explain as ``amounts.T @ spectra``, and what is known about both.

    Attributes
    ----------
    rows : shape (row, band)
    weight : shape (band,)
        What the bands of `rows`, and so those of the spectra, were multiplied by.
    allowed : shape (component, row)
        False where a component is absent.
    zero : shape (component, band)
        True where a spectrum is zero.
    fixed, unimodal : shape (component,)
        Which spectra stay as they start, and which have one peak in each of the `sections`.
    total : shape (row,)
        What each row's amounts add up to, under closure.
    has_say : shape (band,)
        False in bands of discounted scatter, where a spectrum cannot have its peak.
    """

    rows: Reals
    weight: Reals
    allowed: Flags
    zero: Flags
    fixed: Flags
    unimodal: Flags
    sections: list[Index] = field(default_factory=list)
    total: Reals | None = None
    has_say: Flags | bool = True

    @classmethod
    def plain(cls, rows: Reals, components: int, weight: Reals | None = None) -> "MixtureProblem":
        """Return the problem whose only constraint is non-negativity."""
        count, bands = rows.shape
        return cls(
            rows,
            weight=np.ones(bands) if weight is None else weight,
            allowed=np.ones((components, count), bool),
            zero=np.zeros((components, bands), bool),
            fixed=np.zeros(components, bool),
            unimodal=np.zeros(components, bool),
        )

    def amounts(self, spectra: Reals, allowed: Flags | None = None) -> Reals:
        """Return the best ``(component, row)`` amounts."""
        allowed = self.allowed if allowed is None else allowed
        return nnls(spectra.T, self.rows.T, free=None if allowed.all() else allowed, total=self.total)

    def spectra(self, amounts: Reals, previous: Reals) -> Reals:
        """Return the best spectra or, with unimodality, better ones than `previous`, which obey the constraints."""
        free = ~self.zero & ~self.fixed[:, None]
        known = previous * self.fixed[:, None]
        spectra = nnls(amounts.T, self.rows, free=None if free.all() else free, known=known)
        if not self.unimodal.any():
            return spectra
        gram = amounts @ amounts.T
        cross = amounts @ self.rows

        def misfit_less_energy(candidate: Reals) -> float:
            return float(np.vdot(candidate, gram @ candidate - 2 * cross))

        spectra = min(self.shaped(spectra), previous.copy(), key=misfit_less_energy)
        for index in np.flatnonzero(~self.fixed):
            best = spectra[index] + (cross[index] - gram[index] @ spectra) / max(gram[index, index], TINY)
            spectra[index] = self._shaped_one(index, best)
        return spectra

    def shaped(self, spectra: Reals) -> Reals:
        """Return the closest spectra that obey the constraints."""
        return np.array([s if self.fixed[i] else self._shaped_one(i, s) for i, s in enumerate(spectra)])

    def _shaped_one(self, index: int | np.intp, spectrum: Reals) -> Reals:
        out = np.maximum(spectrum, 0) * ~self.zero[index]
        for section in self.sections if self.unimodal[index] else []:
            section = section[~self.zero[index, section]]
            weight = self.weight[section]
            out[section] = unimodal(spectrum[section] / weight, weight**2) * weight
        return out

    def misfit(self, amounts: Reals, spectra: Reals) -> float:
        """Return the sum of squared residuals."""
        residual = amounts.T @ spectra
        residual -= self.rows
        return float(np.vdot(residual, residual))


class SpectraFit(NamedTuple):
    """Spectra, with their sum of squared residuals and how they were reached."""

    spectra: Reals
    misfit: float
    iterations: int
    converged: bool


def stronger_push(push: Any) -> Any:
    """Return how far to extrapolate after a step, or each of several, that paid: at most one whole step."""
    return np.minimum(_FIRST_PUSH + _PUSH_KEPT * push, 1.0)


def alternate(
    problem: MixtureProblem,
    start: Reals,
    *,
    tolerance: float = CONVERGED,
    max_iterations: int = MAX_ITERATIONS,
    accelerate: bool = True,
) -> SpectraFit:
    """Alternate until an iteration lowers the misfit by less than the share `tolerance`.

    With `accelerate`, the spectra are extrapolated along their last step while that pays (Ang and
    Gillis 2019), and the gain must stay under the tolerance three times running.
    """
    spectra = problem.shaped(start)
    ahead = spectra
    rounding = EXACT * squares(problem.rows).sum()
    quiet_needed = _QUIET_ITERATIONS if accelerate else 1
    misfit = np.inf
    push = 0.0
    quiet = 0
    for iteration in range(1, max_iterations + 1):
        amounts = problem.amounts(ahead)
        new = problem.spectra(amounts, spectra)
        new_misfit = problem.misfit(amounts, new)
        if new_misfit > misfit and ahead is not spectra:  # the extrapolation overshot
            ahead = spectra
            push /= 2
            continue
        quiet = quiet + 1 if misfit - new_misfit <= tolerance * new_misfit else 0
        is_used = new.any(1) & amounts.any(1)
        idle = ~problem.fixed & ~is_used
        if idle.any():
            new[idle] = _from_unexplained(problem, amounts, new, idle)
            if iteration <= _EARLY_ITERATIONS:
                quiet = 0
        ahead = _extrapolated(problem, spectra, new, push)
        spectra = new
        misfit = new_misfit
        if accelerate:
            push = stronger_push(push)
        if quiet >= quiet_needed or misfit <= rounding:
            return SpectraFit(spectra, misfit, iteration, converged=True)
    return SpectraFit(spectra, misfit, max_iterations, converged=False)


def _extrapolated(problem: MixtureProblem, old: Reals, new: Reals, push: float) -> Reals:
    if not push:
        return new
    return np.where(problem.fixed[:, None], new, np.maximum(new + push * (new - old), 0))


def _from_unexplained(problem: MixtureProblem, amounts: Reals, spectra: Reals, idle: Flags) -> Reals:
    """Return new first estimates for the `idle` components: what is left of the rows that are fitted worst."""
    left = np.maximum(problem.rows - amounts.T @ spectra, 0)
    restarted = spectra.copy()
    for index in np.flatnonzero(idle):
        worst = (squares(left * ~problem.zero[index]) * problem.allowed[index]).argmax()
        restarted[index] = left[worst]
        left[worst] = 0
    return problem.shaped(restarted)[idle]


def _against_noise(problem: MixtureProblem, spectra: Reals) -> tuple[Reals, Flags, bool]:
    """Return the amounts, which are clear of zero, and whether noise explains what constraining them costs."""
    amounts = problem.amounts(spectra)
    basis = np.linalg.qr(spectra.T)[0]
    inside = problem.rows @ basis
    noise = row_noise(problem.rows, problem.rows - inside @ basis.T, len(spectra))
    clear = amounts > _CLEAR_ERRORS * error_per_noise(spectra)[:, None] * noise
    lit = clear.any(0)
    # Each amount that is held at zero costs one noise variance on average, so the sum is a chi-square.
    cost = (squares(inside - amounts.T @ (spectra @ basis)) / noise**2)[lit].sum()
    held = np.count_nonzero(amounts[:, lit] == 0)
    standard_deviation = np.sqrt(2 * held + 2)
    return amounts, clear, bool(cost <= held + 2 * standard_deviation)


def draw_back(problem: MixtureProblem, spectra: Reals, start: Reals, chosen: Flags) -> Reals:
    """Move the `chosen` spectra back towards their first estimates, as far as the fit stays as good."""
    targets = start @ np.linalg.pinv(spectra) @ spectra
    limit = _SAME_FIT * problem.misfit(problem.amounts(spectra), spectra)
    for index in np.flatnonzero(chosen):
        way_back = unit(targets[index]) * np.linalg.norm(spectra[index]) - spectra[index]
        for share in _SHARES_BACK:
            trial = spectra.copy()
            trial[index] += share * way_back
            trial = problem.shaped(trial)
            amounts, _, explained = _against_noise(problem, trial)
            misfit = problem.misfit(amounts, trial)
            if misfit <= limit or (explained and misfit <= _SAME_FIT_IN_NOISE * limit):
                spectra = trial
                break
    return spectra


def settle(problem: MixtureProblem, spectra: Reals, *, steps: int = 6) -> Reals:
    """Undo the widening of the spectra that noise causes.

    Where a component is absent, noise makes half its amounts negative, and least squares avoids that
    by subtracting a little of it from the other spectra. Here amounts within noise of zero are held
    at zero while the spectra are refitted, for as long as noise accounts for the worse fit.
    """
    accepted = spectra
    for _ in range(steps + 1):
        amounts, clear, explained = _against_noise(problem, spectra)
        if not explained:
            break
        accepted = spectra
        lit = clear.any(0)
        # A faint component has no clear edge, and a few rows widen the spectra no more than they blur them.
        is_faint = squares(amounts * clear) <= _FAINT * squares(amounts)
        is_seldom_absent = (lit & ~clear).sum(1) < _MANY_ROWS
        left_alone = is_faint | is_seldom_absent
        if left_alone.all():
            break
        free = problem.allowed & (clear | left_alone[:, None] | ~lit)
        new = problem.spectra(problem.amounts(spectra, free), spectra)
        if not new.any(1).all() or squares(unit(new) - unit(spectra)).max() < _SETTLED:
            break
        spectra = new
    return accepted
