"""Rotational ambiguity: the other spectra that fit as well.

For any invertible ``T``, the spectra ``T @ S`` with the amounts ``inv(T).T @ C`` give the same fit. Each
constraint, eased by its noise, is a linear inequality on one row of ``T`` or of ``inv(T).T``. An
interior-point search pushes many ``T`` at once through that region, each towards its own goal. As in
MCR-BANDS (Tauler 2001) the region is not convex, so the ranges are those found, not proven bounds.

The constants are grouped by where they come from.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.unmix.als import MixtureProblem
from hsqtool.unmix.arrays import TINY, Index, error_per_noise, row_noise, squares, unit

# DERIVED from statistics, or from the form of the problem.
_SLOPE_ERROR = 1.5  # a difference of two bands has sqrt(2) times their error; this is that, rounded up
_TOTAL = -1  # the probe that pushes a component's total; the others are columns of the measures

# CONVENTIONS, in standard errors.
NOISE_MARGIN = 4.0
"""How far a value may be on the wrong side of a constraint. Normal noise goes farther in 3 values of 100,000."""
_CLEAR_ERRORS = 3  # an amount beyond this is not taken for zero
_ENVELOPE_ERRORS = 3  # each spectrum's own noise, which is added to its range

# NUMERICAL GUARDS, which only keep the arithmetic and the memory in bounds.
_LEAST_EASE = 1e-4  # of a spectrum's peak or a row's largest amount, so that exact data leave room to move
_LEAST_RARITY = 1.0001  # keeps a logarithm positive
_RIDGE = 1e-10  # added to the curvature's diagonal, as a share of it
_LEAST_SLACK = 1e-9  # a chain stays this far inside every inequality
_LEAST_DETERMINANT = 1e-30  # of a T that is inverted
_LARGEST_INVERSE = 1e9  # beyond this, two spectra are the same to rounding
_ROUNDED_MISFIT = 1e-6  # of the data's energy
_VALUES_AT_ONCE = 1 << 20

# TUNED, for tightening. No sweep of any one is on record. They are checked together, by the angles to the true
# spectra in tests/unmix/test_learning.py and in `benchmarks/unmixing.py tumour`, `mouse` and `public`.
_STRICT_MARGIN = 0.5  # standard errors by which a spectrum may cross a constraint
_BRIGHTEST_ROWS = 20  # these may not cross one at all
_STRICT_RAYS = 256  # random directions in which the nearest inequality is kept
_SPOILT_FIT = 1.5  # tighter spectra with more than so many times the misfit are rejected

# TUNED, for the search and its ranges. No sweep of these is on record either. They are checked together on simulated
# mixtures of 3, 5 and 8 components, where the ranges must hold the truth (`benchmarks/unmixing.py ranges`), and
# against the closed form for two. A cheaper search errs towards ranges that are too narrow.
_RAYS_PER_COMPONENT = 32
_CENTRING_STEPS = (10, 2)  # so many, and so many more for each component
_CLIMBING_STEPS = (10, 3)
_KEPT_EVERY = 6  # steps of a path
_GOAL_PER_COMPONENT = 4  # the pull of the goal, against that of the barrier
_LONGEST_STRIDE = 0.85  # the share of its slack that an inequality may lose in a step
_STRIDE_GROWTH = 1.5  # after a step that stayed inside
_STRIDE_CUT = 3  # after one that did not
_CHANGE_DAMPING = 1.5  # a row of E sums to less than the inverse of this; over 1, so that I + E stays invertible
_LEAST_PEAK = 0.1  # a spectrum keeps this much at one of the first peaks, as in heavy noise it could turn negative
_PROBES = 64  # for all components together, each pushed up and down
_PROBED_QUANTILES = (0.03, 0.97, 0.4, 0.6, 0.2, 0.8)  # of the summed spectra, in order of promise
_PEAK_TRIALS = 32  # random mixtures, whose peaks are where a spectrum's own may move to
_PEAK_TRIAL_MEAN = 0.5  # of their normal weights
_WIDE = 0.5  # a range wider than this share of a spectrum's peak brings a second, longer search
_FEW_COMPONENTS = 8  # up to so many, that search has `_SECOND_PROBES` for each, and `_SECOND_EFFORT` times the steps
_SECOND_PROBES = 16
_SECOND_EFFORT = 2
_FAR_PERCENTILE = 90  # of the solutions by their noise, at which that search takes its errors
_MOST_NOISE_GROWTH = 3
_NEAR_PEAK = 0.98  # a band whose range reaches this share of the top may be the peak

Inequalities = list[tuple[Reals, Reals]]
"""Sets of vectors, shape (component, n), with the ease of each."""
Goal = Callable[[Reals, Reals], Reals]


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

    low: Reals
    high: Reals
    total_low: Reals
    total_high: Reals


class _Region:
    """The inequalities around one solution, whose spectra are scaled to peak 1 in `shapes`.

    In `clear_shapes` they are zero in any bands of discounted scatter.
    A `strict` region eases them so little that the fit stays the same. `noisier` multiplies the spectra's errors.
    """

    def __init__(
        self, problem: MixtureProblem, spectra: Reals, *, strict: bool, rays: int, noisier: Reals | float = 1.0
    ) -> None:
        count = len(spectra)
        self.peaks = np.abs(spectra / problem.weight * problem.has_say).max(1)
        amounts = problem.amounts(spectra) * self.peaks[:, None]
        spectra = spectra / self.peaks[:, None]
        self.shapes = spectra / problem.weight
        self.clear_shapes = self.shapes * problem.has_say
        noise = row_noise(problem.rows, problem.rows - amounts.T @ spectra, count)
        response = np.linalg.pinv(amounts.T) * noise
        self._covariance = response @ response.T
        self.shape_error = (noisier * np.sqrt(squares(response)))[:, None] / problem.weight
        errors = error_per_noise(spectra)[:, None] * noise
        clear = np.where(amounts > _CLEAR_ERRORS * errors, amounts, 0)
        margin = _STRICT_MARGIN if strict else NOISE_MARGIN
        row_margin = _strict_row_margins(problem.rows, noise) if strict else NOISE_MARGIN
        directions = np.random.default_rng(0).standard_normal((rays, count))
        directions = np.vstack([np.eye(count), -np.eye(count), directions])
        on_spectra = []
        on_amounts = []
        for own in range(count):
            ease = margin * self.shape_error[own] + _LEAST_EASE
            on_spectra.append(_binding(own, _on_spectrum(problem, own, self.shapes, ease), directions))
            ease = row_margin * errors[own] + _LEAST_EASE * amounts.max(0)
            points = np.where(np.arange(count)[:, None] == own, amounts, clear)
            on_amounts.append(_binding(own, _on_amounts(points, ~problem.allowed[own], ease), directions))
        self.on_spectra = _stacked(on_spectra)
        self.on_amounts = _stacked(on_amounts)

    def noise_growth(self, mixing: Reals) -> Reals:
        """Return how many times noisier each spectrum is in the farther of these solutions."""
        variance = np.einsum("cij,jl,cil->ci", mixing, self._covariance, mixing)
        own = np.einsum("cii->ci", mixing) ** 2 * np.diag(self._covariance)
        growths = np.sort(variance / np.maximum(own, TINY), 0)
        far = growths[len(mixing) * _FAR_PERCENTILE // 100]
        return np.sqrt(far.clip(1, _MOST_NOISE_GROWTH**2))

    def search(self, goal: Goal, chains: int, held: Flags, effort: int = 1) -> list[Reals]:
        """Return the path of some chains. They start from the region's centre, as a corner would trap them."""

        def steps(at_least: int, per_component: int) -> int:
            return at_least + per_component * len(held)

        def no_goal(mixing: Reals, _: Reals) -> Reals:
            return 0 * mixing

        start = np.eye(len(held))[None]
        centre = [start, *self._climb(start, no_goal, held, steps(*_CENTRING_STEPS))][-1]
        return [start, *self._climb(centre.repeat(chains, 0), goal, held, effort * steps(*_CLIMBING_STEPS))]

    def _climb(self, mixing: Reals, goal: Goal, held: Flags, steps: int) -> Iterator[Reals]:
        """Yield ``(chain, component, component)`` matrices ``T`` in the region as they climb.

        A step makes ``T`` into ``(I + E) @ T``, and ``goal(T, inv(T).T)`` is the gradient in ``E``. The
        spectra that are `held` do not move.
        """
        chains, count, _ = mixing.shape
        moves = np.flatnonzero(~np.eye(count, dtype=bool) & ~held[:, None])
        dual = np.linalg.inv(mixing).mT
        stride = np.full(chains, _LONGEST_STRIDE)
        at_peaks = self.shapes[:, self.clear_shapes.argmax(1)]
        for _ in range(steps if moves.size else 0):
            change, loss = self._newton_step(mixing, dual, goal(mixing, dual), moves)
            reach = _CHANGE_DAMPING * np.abs(change).sum(2).max(1)
            size = stride / np.maximum(np.maximum(loss, reach), 1)
            trial = mixing + size[:, None, None] * change @ mixing
            trial /= np.sqrt(squares(trial @ at_peaks))[..., None]
            trial = np.where(np.abs(np.linalg.det(trial))[:, None, None] > _LEAST_DETERMINANT, trial, mixing)
            trial_dual = np.linalg.inv(trial).mT
            inside = _slack(trial, self.on_spectra) > _LEAST_SLACK
            inside &= _slack(trial_dual, self.on_amounts) > _LEAST_SLACK
            inside &= (trial @ at_peaks).max(2).min(1) > _LEAST_PEAK
            inside &= np.abs(trial_dual).max((1, 2)) < _LARGEST_INVERSE
            stride = np.where(inside, np.minimum(_STRIDE_GROWTH * stride, _LONGEST_STRIDE), stride / _STRIDE_CUT)
            mixing = np.where(inside[:, None, None], trial, mixing)
            dual = np.where(inside[:, None, None], trial_dual, dual)
            yield mixing

    def _newton_step(self, mixing: Reals, dual: Reals, gradient: Reals, moves: Index) -> tuple[Reals, Reals]:
        """Return each chain's ``E``, and the share of its slack that the tightest inequality loses in that step.

        Only the entries `moves` of the flattened ``E`` are free.
        """
        chains, count, _ = mixing.shape
        own = np.arange(count)
        by_row, row_curve, row_pull = _barrier(mixing, self.on_spectra)
        by_column, column_curve, column_pull = _barrier(dual, self.on_amounts)
        curvature = np.zeros((chains, count, count, count, count))
        curvature[:, own, :, own, :] = row_curve.swapaxes(0, 1)
        curvature[:, :, own, :, own] += column_curve.swapaxes(0, 1)
        curvature = curvature.reshape(chains, count**2, -1)[:, moves[:, None], moves]
        curvature = curvature * (1 + _RIDGE * np.eye(len(moves))) + np.eye(len(moves))
        forces = np.stack([gradient, row_pull - column_pull.mT], -1).reshape(chains, -1, 2)[:, moves]
        uphill, inward = np.moveaxis(np.linalg.solve(curvature, forces), -1, 0)
        length = np.sqrt(np.maximum((uphill * forces[..., 0]).sum(1, keepdims=True), TINY))
        change = np.zeros((chains, count**2))
        change[:, moves] = _GOAL_PER_COMPONENT * count * uphill / length + inward
        change = change.reshape(mixing.shape)
        spectra_lose = -(change[:, :, None] @ by_row).min((1, 2, 3))
        amounts_lose = (change.mT[:, :, None] @ by_column).max((1, 2, 3))
        return change, np.maximum(spectra_lose, amounts_lose)


def _strict_row_margins(rows: Reals, noise: Reals) -> Reals:
    """Return how many standard errors each row may cross by: none for the brightest, and more for the dimmer.

    The form is derived: the largest of ``n`` normal values is about ``sqrt(2 ln n)``.
    """
    brighter_rows = np.argsort(np.argsort(-squares(rows) / noise**2))
    return np.sqrt(2 * np.log(np.maximum(brighter_rows / _BRIGHTEST_ROWS, _LEAST_RARITY)))


def _on_spectrum(problem: MixtureProblem, own: int, shapes: Reals, ease: Reals) -> Inequalities:
    """Return what keeps one spectrum non-negative, zero where it must be, and unimodal if it must be."""
    zero = problem.zero[own]
    limits = [(shapes, ease), (-shapes[:, zero], ease[zero])]
    for section in problem.sections if problem.unimodal[own] else []:
        from_peak = np.arange(len(section) - 1) - shapes[own, section].argmax() + 0.5  # slopes lie between bands
        slopes = np.diff(shapes[:, section]) * -np.sign(from_peak)
        beyond = np.abs(from_peak) > 1  # the peak may move to either neighbour
        limits.append((slopes[:, beyond], _SLOPE_ERROR * ease[section[1:]][beyond]))
    return limits


def _on_amounts(points: Reals, absent: Flags, ease: Reals) -> Inequalities:
    """Return what keeps one component's amounts non-negative, and zero in the rows where it is `absent`."""
    limits = [(points, ease), (-points[:, absent], ease[absent])]
    if absent.any():  # together these rows say much more than each alone
        summed_both_ways = points[:, absent].sum(1)[:, None] * [1, -1]
        limits.append((summed_both_ways, np.full(2, np.linalg.norm(ease[absent]))))
    return limits


def _binding(own: int, limits: Inequalities, directions: Reals) -> Reals:
    """Return the inequalities ``t @ vector >= -ease * t[own]`` that a ray from the solution meets first.

    They are returned as columns ``v`` with ``t @ v >= 0``, scaled so that ``v[own]`` is 1.
    """
    vectors = np.hstack([part for part, _ in limits])
    ease = np.concatenate([part for _, part in limits])
    vectors = vectors / (np.maximum(vectors[own], 0) + ease)
    vectors[own] = 0
    reach = 1 / np.maximum(np.abs(vectors).max(1), 1)
    first: set[int] = set()
    for rays in (directions * reach, directions):
        first.update((rays @ vectors).argmin(1).tolist())
    vectors = np.hstack([vectors[:, sorted(first)], np.zeros((len(vectors), 1))])
    vectors[own] = 1
    return vectors


def _stacked(parts: list[Reals]) -> Reals:
    """Give all components as many inequalities, by repeating the last, which only keeps ``t[own]`` positive."""
    width = max(part.shape[1] for part in parts)
    return np.array([part[:, np.minimum(np.arange(width), part.shape[1] - 1)] for part in parts])


def _slack(rows: Reals, limits: Reals) -> Reals:
    return (rows.swapaxes(0, 1) @ limits).min((0, 2))


def _barrier(rows: Reals, limits: Reals) -> tuple[Reals, Reals, Reals]:
    """Return how each slack changes, relatively, as each row is added to its owner; and the barrier's derivatives."""
    chains, count, _ = rows.shape
    own = np.arange(count)
    values = (rows.reshape(-1, count) @ limits).reshape(count, chains, count, -1)
    slack = values[own, :, own]
    # The barrier is taken relative to the mean slack, so that it has no wish to scale a row.
    mean = values.sum(3) / slack.mean(2)[..., None]
    values /= slack[:, :, None]
    return values.swapaxes(0, 1), (values @ values.mT).swapaxes(0, 1), (values.sum(3) - mean).swapaxes(0, 1)


def tightest(problem: MixtureProblem, spectra: Reals, held: Flags) -> Reals:
    """Return the equally good spectra that span the least volume. Those that are `held` stay."""
    if held.all() or not spectra.any(1).all():
        return spectra
    region = _Region(problem, spectra, strict=True, rays=_STRICT_RAYS)
    area = np.abs(region.clear_shapes).sum(1)

    def goal(mixing: Reals, _: Reals) -> Reals:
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
    return tight if after <= _SPOILT_FIT * before + _ROUNDED_MISFIT * squares(problem.rows).sum() else spectra


def _probes(shapes: Reals) -> tuple[Reals, Index]:
    """Return measures of the spectra (columns: their values at a few bands, and their area), and those to push.

    Each component gets its total, its area, and bands in order of promise, up to its share of `_PROBES`.
    """
    count = len(shapes)
    profile = np.abs(shapes).sum(0)
    spread = np.searchsorted(np.cumsum(profile), np.array(_PROBED_QUANTILES) * profile.sum())
    measures = np.column_stack([shapes[:, shapes.argmax(1)], shapes[:, spread], shapes.sum(1)])
    likeness = unit(shapes) @ unit(shapes).T
    total_and_area = np.tile([_TOTAL, measures.shape[1] - 1], (count, 1))
    others_peaks = np.argsort(-likeness, axis=1)[:, 1:]
    quantiles = np.tile(count + np.arange(len(spread)), (count, 1))
    return measures, np.hstack([total_and_area, others_peaks, quantiles])[:, : _PROBES // count]


def _probes_throughout(shapes: Reals) -> tuple[Reals, Index]:
    """Return as `_probes` does, but with the total and bands from end to end."""
    count, bands = shapes.shape
    probed = min(bands, _SECOND_PROBES if count <= _FEW_COMPONENTS else _PROBES // count)
    spread = np.linspace(0, bands - 1, probed).round().astype(np.intp)
    return shapes[:, spread], np.tile([_TOTAL, *range(probed)], (count, 1))


def ambiguity(problem: MixtureProblem, spectra: Reals, sums: Reals) -> Ambiguity:
    """Return how far each spectrum and each total can move without worsening the fit.

    `sums` is ``(scene, component, band)``: the summed pixels of the area where each component may be.
    Unlike `spectra`, neither it nor the result is weighted.
    """
    rays = _RAYS_PER_COMPONENT * len(spectra)
    region = _Region(problem, spectra, strict=False, rays=rays)
    totals = (sums * problem.weight) @ np.linalg.pinv(region.shapes * problem.weight)
    found = _push(problem, region, totals, *_probes(region.clear_shapes), effort=1)
    first = _ranges(problem, region, totals, found)
    wide = ((first.high - first.low) * problem.has_say).max(1) > _WIDE * region.peaks
    if not wide.any():
        return first
    # A wide region has far corners that few probes and steps miss, and its far spectra are noisier than the near.
    region = _Region(problem, spectra, strict=False, rays=rays, noisier=region.noise_growth(found))
    effort = _SECOND_EFFORT if len(spectra) <= _FEW_COMPONENTS else 1
    more = _push(problem, region, totals, *_probes_throughout(region.shapes), effort=effort)
    ranges = _ranges(problem, region, totals, np.concatenate([found, more]))
    if problem.total is None:  # a peak that can be at either of two bands is taken to be possible between them
        for own in np.flatnonzero(wide):
            high = ranges.high[own] * problem.has_say
            tops = np.flatnonzero(high >= _NEAR_PEAK * high.max())
            between = own, slice(tops[0], tops[-1])
            ranges.high[between] = np.maximum(ranges.high[between], region.peaks[own] * ~problem.zero[between])
    return ranges


def _push(
    problem: MixtureProblem, region: _Region, totals: Reals, measures: Reals, probes: Index, *, effort: int
) -> Reals:
    """Return matrices ``T`` from chains that each push a total, or a measure of a spectrum, up or down."""
    shapes = region.clear_shapes
    count = len(probes)
    mixtures = np.random.default_rng(0).normal(_PEAK_TRIAL_MEAN, 1, (_PEAK_TRIALS, count))
    tops = (np.vstack([np.eye(count), mixtures]) @ shapes).argmax(1)
    # There is one chain for each direction, component and probe.
    grids = np.broadcast_arrays(np.arange(count)[:, None], probes, [[[-1]], [[1]]])
    owner, probe, sign = (grid.ravel() for grid in grids)
    pushes_total = (probe == _TOTAL)[:, None]
    chain = np.arange(len(owner))
    # Spectra are scaled to peak 1, unless closure sets their scale.
    gauges = shapes[:, tops] if problem.total is None else 1 / region.peaks[:, None]

    def goal(mixing: Reals, dual: Reals) -> Reals:
        gauge = gauges.T[(mixing[chain, owner] @ gauges).argmax(1)]
        scale = np.einsum("cij,cj->ci", mixing, gauge)
        values = np.einsum("cij,cj->ci", mixing, measures.T[probe])
        amounts = np.einsum("cij,cj->ci", dual, totals.sum(0)[owner]) * pushes_total
        growth = scale / scale[chain, owner, None]
        gradient = np.zeros_like(mixing)
        gradient[chain, :, owner] = -amounts
        gradient[chain, owner] = np.where(
            pushes_total, amounts[chain, owner, None] * growth, values - values[chain, owner, None] * growth
        )
        return gradient * sign[:, None, None]

    path = region.search(goal, len(chain), problem.fixed, effort)
    return np.concatenate([*path[:-1:_KEPT_EVERY], path[-1]])


def _ranges(problem: MixtureProblem, region: _Region, totals: Reals, found: Reals) -> Ambiguity:
    """Return the envelope of the solutions that the matrices `found` lead to."""
    shapes = region.shapes
    has_closure = problem.total is not None
    gauges = 1 / region.peaks[:, None] if has_closure else region.clear_shapes
    low = shapes.copy()
    high = shapes.copy()
    reached = []
    parts = min(len(found), 1 + len(found) * shapes.size // _VALUES_AT_ONCE)
    for part in np.array_split(found, parts):
        part = part / (part @ gauges).max(2, keepdims=True)
        if has_closure:
            part = part / region.peaks[:, None]
        part[:, problem.fixed] = np.eye(len(shapes))[problem.fixed]
        moved = part @ shapes
        low = np.minimum(low, moved.min(0))
        high = np.maximum(high, moved.max(0))
        reached.append(np.einsum("sjl,clj->csj", totals, np.linalg.inv(part)))

    def constrained(edge: Reals) -> Reals:
        possible = np.clip(edge, 0, np.where(problem.has_say & (not has_closure), 1, np.inf)) * ~problem.zero
        return np.where(problem.fixed[:, None], shapes, possible) * region.peaks[:, None]

    error = _ENVELOPE_ERRORS * region.shape_error
    every_total = np.maximum(np.concatenate(reached), 0) / region.peaks
    return Ambiguity(constrained(low - error), constrained(high + error), every_total.min(0), every_total.max(0))
