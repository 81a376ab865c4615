"""Alternating exact least squares under constraints (Xu and Rice 2009, equations 3 and 4)."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hsqtool.numerics.nnls import nnls
from hsqtool.unmix.arrays import TINY, Flags, Floats, Index, error_per_noise, row_noise, squares, unit
from hsqtool.unmix.unimodal import unimodal

EXACT = 1e-12
"""A misfit below this share of the data's energy is rounding."""
_MANY_ROWS = 20


@dataclass(frozen=True)
class Problem:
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
    """

    rows: Floats
    weight: Floats
    allowed: Flags
    zero: Flags
    fixed: Flags
    unimodal: Flags
    sections: list[Index] = field(default_factory=list)
    total: Floats | None = None

    @classmethod
    def plain(cls, rows: Floats, components: int, weight: Floats | None = None) -> "Problem":
        """Return the problem whose only constraint is non-negativity."""
        (count, bands), never = rows.shape, np.zeros(components, bool)
        allowed, zero = np.ones((components, count), bool), np.zeros((components, bands), bool)
        return cls(rows, np.ones(bands) if weight is None else weight, allowed, zero, never, never)

    def amounts(self, spectra: Floats, allowed: Flags | None = None) -> Floats:
        """Return the best ``(component, row)`` amounts."""
        allowed = self.allowed if allowed is None else allowed
        return nnls(spectra.T, self.rows.T, free=None if allowed.all() else allowed, total=self.total)

    def spectra(self, amounts: Floats, previous: Floats) -> Floats:
        """Return the best spectra or, with unimodality, better ones than `previous`, which obey the constraints."""
        free = ~self.zero & ~self.fixed[:, None]
        known = previous * self.fixed[:, None]
        spectra = nnls(amounts.T, self.rows, free=None if free.all() else free, known=known)
        if not self.unimodal.any():
            return spectra
        gram, cross = amounts @ amounts.T, amounts @ self.rows
        spectra = min(self.shaped(spectra), previous.copy(), key=lambda s: float(np.vdot(s, gram @ s - 2 * cross)))
        for index in np.flatnonzero(~self.fixed):
            best = spectra[index] + (cross[index] - gram[index] @ spectra) / max(gram[index, index], TINY)
            spectra[index] = self._shaped_one(index, best)
        return spectra

    def shaped(self, spectra: Floats) -> Floats:
        """Return the closest spectra that obey the constraints."""
        return np.array([s if self.fixed[i] else self._shaped_one(i, s) for i, s in enumerate(spectra)])

    def _shaped_one(self, index: int | np.intp, spectrum: Floats) -> Floats:
        out = np.maximum(spectrum, 0) * ~self.zero[index]
        for section in self.sections if self.unimodal[index] else []:
            section = section[~self.zero[index, section]]
            weight = self.weight[section]
            out[section] = unimodal(spectrum[section] / weight, weight**2) * weight
        return out

    def misfit(self, amounts: Floats, spectra: Floats) -> float:
        """Return the sum of squared residuals."""
        residual = amounts.T @ spectra
        residual -= self.rows
        return float(np.vdot(residual, residual))


class Fit(NamedTuple):
    """Spectra, with their sum of squared residuals and how they were reached."""

    spectra: Floats
    misfit: float
    iterations: int
    converged: bool


def alternate(
    problem: Problem, start: Floats, *, tolerance: float = 1e-6, max_iterations: int = 2000, accelerate: bool = True
) -> Fit:
    """Alternate until an iteration lowers the misfit by less than the share `tolerance`.

    With `accelerate`, the spectra are extrapolated along their last step while that pays (Ang and
    Gillis 2019), and the gain must stay under the tolerance three times running.
    """
    spectra = ahead = problem.shaped(start)
    floor, misfit, push, quiet = EXACT * squares(problem.rows).sum(), np.inf, 0.0, 0
    for iteration in range(1, max_iterations + 1):
        amounts = problem.amounts(ahead)
        new = problem.spectra(amounts, spectra)
        new_misfit = problem.misfit(amounts, new)
        if new_misfit > misfit and ahead is not spectra:
            ahead, push = spectra, push / 2
            continue
        quiet = quiet + 1 if misfit - new_misfit <= tolerance * new_misfit else 0
        idle = ~problem.fixed & ~(new.any(1) & amounts.any(1))
        if idle.any():  # an unused component starts again from what is left unexplained
            new[idle], quiet = _unexplained(problem, amounts, new, idle), min(quiet, 3 * (iteration > 20))
        ahead = np.where(problem.fixed[:, None], new, np.maximum(new + push * (new - spectra), 0)) if push else new
        spectra, misfit, push = new, new_misfit, min(0.3 + 0.75 * push, 1.0) * accelerate
        if quiet >= (3 if accelerate else 1) or misfit <= floor:
            return Fit(spectra, misfit, iteration, True)
    return Fit(spectra, misfit, max_iterations, False)


def _unexplained(problem: Problem, amounts: Floats, spectra: Floats, idle: Flags) -> Floats:
    left, out = np.maximum(problem.rows - amounts.T @ spectra, 0), spectra.copy()
    for index in np.flatnonzero(idle):
        worst = (squares(left * ~problem.zero[index]) * problem.allowed[index]).argmax()
        out[index], left[worst] = left[worst], 0
    return problem.shaped(out)[idle]


def _against_noise(problem: Problem, spectra: Floats) -> tuple[Floats, Flags, bool]:
    """Return the amounts, which are clear of zero, and whether noise explains what constraining them costs."""
    rows, amounts, basis = problem.rows, problem.amounts(spectra), np.linalg.qr(spectra.T)[0]
    inside = rows @ basis
    noise = row_noise(rows, rows - inside @ basis.T, len(spectra))
    clear = amounts > 2.5 * error_per_noise(spectra)[:, None] * noise
    lit = clear.any(0)
    # Each amount that is held at zero costs one noise variance, on average.
    cost = (squares(inside - amounts.T @ (spectra @ basis)) / noise**2)[lit].sum()
    held = np.count_nonzero(amounts[:, lit] == 0)
    return amounts, clear, bool(cost <= held + 2 * np.sqrt(2 * held + 2))


def draw_back(problem: Problem, spectra: Floats, start: Floats, chosen: Flags) -> Floats:
    """Move the `chosen` spectra back towards their first estimates, as far as the fit stays as good."""
    targets = start @ np.linalg.pinv(spectra) @ spectra
    limit = 1.001 * problem.misfit(problem.amounts(spectra), spectra)
    for index in np.flatnonzero(chosen):
        for share in np.linspace(1, 0.125, 8):
            trial = spectra.copy()
            trial[index] += share * (unit(targets[index]) * np.linalg.norm(spectra[index]) - spectra[index])
            trial = problem.shaped(trial)
            amounts, _, explained = _against_noise(problem, trial)
            if (misfit := problem.misfit(amounts, trial)) <= limit or (explained and misfit <= 1.2 * limit):
                spectra = trial
                break
    return spectra


def settle(problem: Problem, spectra: Floats, *, steps: int = 6) -> Floats:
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
        accepted, lit = spectra, clear.any(0)
        # A faint component has no clear edge, and a few rows widen the spectra no more than they blur them.
        leave = (squares(amounts * clear) <= 0.8 * squares(amounts)) | ((lit & ~clear).sum(1) < _MANY_ROWS)
        if leave.all():
            break
        new = problem.spectra(problem.amounts(spectra, problem.allowed & (clear | leave[:, None] | ~lit)), spectra)
        if not new.any(1).all() or squares(unit(new) - unit(spectra)).max() < 1e-8:
            break
        spectra = new
    return accepted
