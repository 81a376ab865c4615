"""Rotational ambiguity: the other spectra that fit as well.

For any invertible ``T``, the spectra ``T @ S`` with the amounts ``inv(T).T @ C`` give the same fit. Each
constraint, eased by its noise, is a linear inequality on one row of ``T`` or of ``inv(T).T``. An
interior-point search pushes many ``T`` at once through that region, each towards its own goal. As in
MCR-BANDS (Tauler 2001) the region is not convex, so the ranges are those found, not proven bounds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hsqtool.unmix.als import Problem
from hsqtool.unmix.arrays import TINY, Flags, Floats, Index, error_per_noise, row_noise, squares, unit

NOISE_MARGIN = 4.0
"""How many standard errors a value may be on the wrong side of a constraint."""
_LEAST_EASE = 1e-4  # of a spectrum's peak or a row's largest amount, so that exact data leave room to move
_WIDE = 0.5  # a range wider than this share of a spectrum's peak brings a second, longer search

Goal = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class Ambiguity:
    """The range of equally good solutions.

    Attributes
    ----------
    low, high : shape (component, band)
        The envelope of the spectra, scaled as they are.
    total_low, total_high : shape (scene, component)
        The range of each component's sum over a scene.
    """

    low: Floats
    high: Floats
    total_low: Floats
    total_high: Floats


class _Region:
    """The inequalities around one solution, whose spectra are scaled to peak 1 in `shapes`.

    A `strict` region eases them so little that the fit stays the same. `noisier` multiplies the spectra's errors.
    """

    def __init__(
        self, problem: Problem, spectra: Floats, *, strict: bool, rays: int, noisier: Floats | float = 1.0
    ) -> None:
        count = len(spectra)
        self.peaks = np.abs(spectra / problem.weight).max(1)
        amounts, spectra = problem.amounts(spectra) * self.peaks[:, None], spectra / self.peaks[:, None]
        self.shapes = spectra / problem.weight
        noise = row_noise(problem.rows, problem.rows - amounts.T @ spectra, count)
        response = np.linalg.pinv(amounts.T) * noise
        self._covariance = response @ response.T
        self.shape_error = (noisier * np.sqrt(squares(response)))[:, None] / problem.weight
        errors = error_per_noise(spectra)[:, None] * noise
        clear = np.where(amounts > 3 * errors, amounts, 0)
        margin, row_margin = NOISE_MARGIN, np.full(len(noise), NOISE_MARGIN)
        if strict:  # the brightest rows may not cross at all, and the rest as far as noise takes one in so many
            place = np.argsort(np.argsort(-squares(problem.rows) / noise**2))
            margin, row_margin = 0.5, np.sqrt(2 * np.log(np.maximum(place / 20, 1.0001)))
        directions = np.random.default_rng(0).standard_normal((rays, count))
        directions = np.vstack([np.eye(count), -np.eye(count), directions])
        on_spectra, on_amounts = [], []
        for own in range(count):
            ease = margin * self.shape_error[own] + _LEAST_EASE
            limits = [(self.shapes, ease), (-self.shapes[:, problem.zero[own]], ease[problem.zero[own]])]
            for section in problem.sections if problem.unimodal[own] else []:
                away = np.arange(len(section) - 1) - self.shapes[own, section].argmax() + 0.5
                slopes = np.diff(self.shapes[:, section]) * -np.sign(away)
                beyond = np.abs(away) > 1  # the peak may move to either neighbour
                limits.append((slopes[:, beyond], 1.5 * ease[section[1:]][beyond]))
            on_spectra.append(_binding(own, limits, directions))
            ease, absent = row_margin * errors[own] + _LEAST_EASE * amounts.max(0), ~problem.allowed[own]
            points = np.where(np.arange(count)[:, None] == own, amounts, clear)
            limits = [(points, ease), (-points[:, absent], ease[absent])]
            if absent.any():  # together these rows say much more than each alone
                limits.append((points[:, absent].sum(1)[:, None] * [1, -1], np.full(2, np.linalg.norm(ease[absent]))))
            on_amounts.append(_binding(own, limits, directions))
        self.on_spectra, self.on_amounts = _stacked(on_spectra), _stacked(on_amounts)

    def noise_growth(self, mixing: Floats) -> Floats:
        """Return how much noisier each spectrum is in the farther of these solutions, from 1 to 3 times."""
        variance = np.einsum("cij,jl,cil->ci", mixing, self._covariance, mixing)
        own = np.einsum("cii->ci", mixing) ** 2 * np.diag(self._covariance)
        return np.sqrt(np.sort(variance / np.maximum(own, TINY), 0)[len(mixing) * 9 // 10].clip(1, 9))

    def search(self, goal: Goal, chains: int, held: Flags, effort: int = 1) -> list[Floats]:
        """Return the path of some chains. They start from the region's centre, as a corner would trap them."""
        count = len(held)
        start = np.eye(count)[None]
        centre = [start, *self._climb(start, lambda mixing, _: 0 * mixing, held, 10 + 2 * count)][-1]
        return [start, *self._climb(centre.repeat(chains, 0), goal, held, effort * (10 + 3 * count))]

    def _climb(self, mixing: Floats, goal: Goal, held: Flags, steps: int) -> Iterator[Floats]:
        """Yield ``(chain, component, component)`` matrices ``T`` in the region as they climb.

        A step makes ``T`` into ``(I + E) @ T``, and ``goal(T, inv(T).T)`` is the gradient in ``E``. The
        spectra that are `held` do not move.
        """
        chains, count, _ = mixing.shape
        eye, own = np.eye(count), np.arange(count)
        moves = np.flatnonzero((eye == 0) & ~held[:, None])
        dual = np.linalg.inv(mixing).mT
        stride, at_peaks = np.full(chains, 0.85), self.shapes[:, self.shapes.argmax(1)]
        for _ in range(steps if moves.size else 0):
            by_row, row_curve, row_pull = _barrier(mixing, self.on_spectra)
            by_column, column_curve, column_pull = _barrier(dual, self.on_amounts)
            curvature = np.zeros((chains, count, count, count, count))
            curvature[:, own, :, own, :] = row_curve.swapaxes(0, 1)
            curvature[:, :, own, :, own] += column_curve.swapaxes(0, 1)
            curvature = curvature.reshape(chains, count**2, -1)[:, moves[:, None], moves]
            curvature = curvature * (1 + 1e-10 * np.eye(len(moves))) + np.eye(len(moves))
            forces = np.stack([goal(mixing, dual), row_pull - column_pull.mT], -1).reshape(chains, -1, 2)[:, moves]
            uphill, inward = np.moveaxis(np.linalg.solve(curvature, forces), -1, 0)
            length = np.sqrt(np.maximum((uphill * forces[..., 0]).sum(1, keepdims=True), TINY))
            change = np.zeros((chains, count**2))
            change[:, moves] = 4 * count * uphill / length + inward
            change = change.reshape(mixing.shape)
            # The share of its slack that the tightest inequality loses in a whole step.
            loss = np.maximum(
                -(change[:, :, None] @ by_row).min((1, 2, 3)), (change.mT[:, :, None] @ by_column).max((1, 2, 3))
            )
            size = stride / np.maximum(np.maximum(loss, 1.5 * np.abs(change).sum(2).max(1)), 1)
            trial = mixing + size[:, None, None] * change @ mixing
            trial /= np.sqrt(squares(trial @ at_peaks))[..., None]
            trial = np.where(np.abs(np.linalg.det(trial))[:, None, None] > 1e-30, trial, mixing)
            trial_dual = np.linalg.inv(trial).mT
            inside = (_slack(trial, self.on_spectra) > 1e-9) & (_slack(trial_dual, self.on_amounts) > 1e-9)
            inside &= (trial @ at_peaks).max(2).min(1) > 0.1  # in heavy noise a spectrum could turn negative
            inside &= np.abs(trial_dual).max((1, 2)) < 1e9  # or two could become the same, to rounding
            stride = np.where(inside, np.minimum(1.5 * stride, 0.85), stride / 3)
            mixing = np.where(inside[:, None, None], trial, mixing)
            dual = np.where(inside[:, None, None], trial_dual, dual)
            yield mixing


def _binding(own: int, limits: list[tuple[Floats, Floats]], directions: Floats) -> Floats:
    """Return the inequalities ``t @ vector >= -ease * t[own]`` that a ray from the solution meets first.

    They are returned as columns ``v`` with ``t @ v >= 0``, scaled so that ``v[own]`` is 1.
    """
    vectors, ease = np.hstack([part for part, _ in limits]), np.concatenate([part for _, part in limits])
    vectors = vectors / (np.maximum(vectors[own], 0) + ease)
    vectors[own] = 0
    reach = 1 / np.maximum(np.abs(vectors).max(1), 1)
    first = {int(i) for scale in (reach, 1) for ray in [directions * scale] for i in (ray @ vectors).argmin(1)}
    vectors = np.hstack([vectors[:, sorted(first)], np.zeros((len(vectors), 1))])
    vectors[own] = 1
    return vectors


def _stacked(parts: list[Floats]) -> Floats:
    """Give all components as many inequalities, by repeating the last, which only keeps ``t[own]`` positive."""
    width = max(part.shape[1] for part in parts)
    return np.array([part[:, np.minimum(np.arange(width), part.shape[1] - 1)] for part in parts])


def _slack(rows: Floats, limits: Floats) -> Floats:
    return (rows.swapaxes(0, 1) @ limits).min((0, 2))


def _barrier(rows: Floats, limits: Floats) -> tuple[Floats, Floats, Floats]:
    """Return how each slack changes, relatively, as each row is added to its owner; and the barrier's derivatives."""
    chains, count, _ = rows.shape
    own = np.arange(count)
    values = (rows.reshape(-1, count) @ limits).reshape(count, chains, count, -1)
    slack = values[own, :, own]
    # The barrier is taken relative to the mean slack, so that it has no wish to scale a row.
    mean = values.sum(3) / slack.mean(2)[..., None]
    values /= slack[:, :, None]
    return values.swapaxes(0, 1), (values @ values.mT).swapaxes(0, 1), (values.sum(3) - mean).swapaxes(0, 1)


def tightest(problem: Problem, spectra: Floats, held: Flags) -> Floats:
    """Return the equally good spectra that span the least volume. Those that are `held` stay."""
    if held.all() or not spectra.any(1).all():
        return spectra
    region = _Region(problem, spectra, strict=True, rays=256)
    area = np.abs(region.shapes).sum(1)

    def goal(mixing: Floats, _: Floats) -> Floats:
        areas = mixing @ area
        return areas[:, None, :] / areas[:, :, None]

    found = np.concatenate(region.search(goal, 1, held))
    found /= (found @ area / area)[..., None]
    best = found[np.abs(np.linalg.det(found)).argmin()] * region.peaks[:, None] / region.peaks
    if problem.total is not None:
        best /= best.sum(1, keepdims=True)
    tight = problem.shaped(np.where(held[:, None], spectra, best @ spectra))
    # The inequalities describe equal fits only while the data obey the constraints.
    before, after = (problem.misfit(problem.amounts(each), each) for each in (spectra, tight))
    return tight if after <= 1.5 * before + 1e-6 * squares(problem.rows).sum() else spectra


def _probes(shapes: Floats) -> tuple[Floats, Index]:
    """Return measures of the spectra (columns: their values at a few bands, and their area), and those to push.

    Each component gets -1, its area, and bands in order of promise, as many as keep the chains near a hundred.
    """
    count, profile = len(shapes), np.abs(shapes).sum(0)
    spread = np.searchsorted(np.cumsum(profile), np.array([0.03, 0.97, 0.4, 0.6, 0.2, 0.8]) * profile.sum())
    measures = np.column_stack([shapes[:, shapes.argmax(1)], shapes[:, spread], shapes.sum(1)])
    likeness = unit(shapes) @ unit(shapes).T
    peaks = np.argsort(-likeness, axis=1)[:, 1:]
    first, last = np.tile([-1, count + len(spread)], (count, 1)), np.tile(count + np.arange(len(spread)), (count, 1))
    return measures, np.hstack([first, peaks, last])[:, : 64 // count]


def _probes_throughout(shapes: Floats) -> tuple[Floats, Index]:
    """Return as `_probes` does, but with -1 and up to 16 bands from end to end."""
    count, bands = shapes.shape
    spread = np.linspace(0, bands - 1, min(bands, 16 if count <= 8 else 64 // count)).round().astype(np.intp)
    return shapes[:, spread], np.tile(np.arange(-1, len(spread)), (count, 1))


def ambiguity(problem: Problem, spectra: Floats, sums: Floats) -> Ambiguity:
    """Return how far each spectrum and each total can move without worsening the fit.

    `sums` is ``(scene, component, band)``: the summed pixels of the area where each component may be.
    Unlike `spectra`, neither it nor the result is weighted.
    """
    rays = 32 * len(spectra)
    region = _Region(problem, spectra, strict=False, rays=rays)
    totals = (sums * problem.weight) @ np.linalg.pinv(region.shapes * problem.weight)
    found = _push(problem, region, totals, *_probes(region.shapes), effort=1)
    first = _ranges(problem, region, totals, found)
    wide = (first.high - first.low).max(1) > _WIDE * region.peaks
    if not wide.any():
        return first
    # A wide region has far corners that few probes and steps miss, and its far spectra are noisier than the near.
    region = _Region(problem, spectra, strict=False, rays=rays, noisier=region.noise_growth(found))
    more = _push(problem, region, totals, *_probes_throughout(region.shapes), effort=2 if len(spectra) <= 8 else 1)
    ranges = _ranges(problem, region, totals, np.concatenate([found, more]))
    if problem.total is None:  # a peak that can be at either of two bands is taken to be possible between them
        for own in np.flatnonzero(wide):
            tops = np.flatnonzero(ranges.high[own] >= 0.98 * ranges.high[own].max())
            ranges.high[own, tops[0] : tops[-1]] = region.peaks[own] * ~problem.zero[own, tops[0] : tops[-1]]
    return ranges


def _push(problem: Problem, region: _Region, totals: Floats, measures: Floats, probes: Index, *, effort: int) -> Floats:
    """Return matrices ``T`` from chains that each push a total (probe -1), or a measure of a spectrum, up or down."""
    shapes, count = region.shapes, len(probes)
    tops = (np.vstack([np.eye(count), np.random.default_rng(0).normal(0.5, 1, (32, count))]) @ shapes).argmax(1)
    owner, probe, sign = (
        grid.ravel() for grid in np.broadcast_arrays(np.arange(count)[:, None], probes, [[[-1]], [[1]]])
    )
    chain = np.arange(len(owner))
    # Spectra are scaled to peak 1, unless closure sets their scale.
    gauges = shapes[:, tops] if problem.total is None else 1 / region.peaks[:, None]

    def goal(mixing: Floats, dual: Floats) -> Floats:
        gauge = gauges.T[(mixing[chain, owner] @ gauges).argmax(1)]
        scale = np.einsum("cij,cj->ci", mixing, gauge)
        values = np.einsum("cij,cj->ci", mixing, measures.T[probe])
        amounts = np.einsum("cij,cj->ci", dual, totals.sum(0)[owner]) * (probe < 0)[:, None]
        growth, gradient = scale / scale[chain, owner, None], np.zeros_like(mixing)
        gradient[chain, :, owner] = -amounts
        gradient[chain, owner] = np.where(
            probe[:, None] < 0, amounts[chain, owner, None] * growth, values - values[chain, owner, None] * growth
        )
        return gradient * sign[:, None, None]

    path = region.search(goal, len(chain), problem.fixed, effort)
    return np.concatenate([*path[:-1:6], path[-1]])


def _ranges(problem: Problem, region: _Region, totals: Floats, found: Floats) -> Ambiguity:
    """Return the envelope of the solutions that the matrices `found` lead to."""
    shapes, count = region.shapes, len(region.shapes)
    low, high, reached = shapes.copy(), shapes.copy(), []
    for part in np.array_split(found, min(len(found), 1 + len(found) * shapes.size // (1 << 20))):
        part = part / (part @ (shapes if problem.total is None else 1 / region.peaks[:, None])).max(2, keepdims=True)
        if problem.total is not None:
            part = part / region.peaks[:, None]
        part[:, problem.fixed] = np.eye(count)[problem.fixed]
        moved = part @ shapes
        low, high = np.minimum(low, moved.min(0)), np.maximum(high, moved.max(0))
        reached.append(np.einsum("sjl,clj->csj", totals, np.linalg.inv(part)))
    error = 3 * region.shape_error * ~problem.fixed[:, None]
    ceiling = 1 if problem.total is None else np.inf
    low, high = (
        np.where(problem.fixed[:, None], shapes, np.clip(edge, 0, ceiling) * ~problem.zero) * region.peaks[:, None]
        for edge in (low - error, high + error)
    )
    every = np.maximum(np.concatenate(reached), 0) / region.peaks
    return Ambiguity(low, high, every.min(0), every.max(0))
