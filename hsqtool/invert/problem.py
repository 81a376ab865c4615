"""The least-squares problem behind the joint fit: the most probable unknowns, given the data and their priors.

A *cost* is a sum of squares, in standard deviations. The sizes of the noise and of the heavy-tailed priors are learnt
from the data in turn with the fit, by MacKay's evidence updates. The covariance is that of the linearised problem.

Each constant is a *guard* that only keeps the arithmetic finite, or *tuned*. The tuned ones are choices,
whose evidence is the errors and coverage on the tissues of benchmarks/two_layer.py. Run that after changing one.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from hsqtool.invert import noise
from hsqtool.invert.parameters import GAINS, TABLES
from hsqtool.invert.prediction import FibrePredictor
from hsqtool.invert.solver import least_squares
from hsqtool.numerics.arrays import Floats

# Guards.
_LEAST_SPREAD = 1e-4
_LEAST_SHARE = 1e-3  # of the expected value, for data that are divided by
_LEAST_FREEDOM = 2
_ON_BOUND = 0.01  # standard deviations

# Tuned: the first, rough fit.
_ROUGH_ERROR = 0.04  # taken for each value, before the noise is known
_ROUGH_VALUES = 300  # more values than this weigh no more
_ROUGH_WIDENING = 3  # of the heavy-tailed priors of single amounts
_SOFT_BEYOND = 4  # standard deviations, from which a value counts in proportion and not by its square
_STARTS = ((-0.8, 0), (0.8, 0), (0.3, -1.2), (-0.2, 0.7))
"""Steps in the logarithms of the top and bottom scattering. Near fibres see a peak as the first rises, so it starts on
each side of that. The other starts are for a poor fit."""
_FURTHEST_THICKNESS = np.log(2)  # the step in its logarithm, from the best fit to the starts that test it
_GOOD_COST_PER_VALUE = 0.3
_SAME_VALLEY = 0.15  # the largest difference in the logarithms of scattering, thickness and gain
_AS_GOOD = 6.0  # another valley is not ruled out if its cost is within this of the best
_DAMPING = 0.05  # of the first step: the multiple of the priors' precision for each unit of excess cost
_ROUGH_TOLERANCE, _FINAL_TOLERANCE, _EXACT_TOLERANCE = 1.0, 0.3, 0.002  # the fall in cost at which a fit stops

# Tuned: the errors.
SPARE_VALUES = 4  # the fewest values, beyond one for each main parameter, from which the noise can be judged
_LEAST_TURNS, _MOST_TURNS = 2, 6  # of learning the errors and refitting
_SETTLED = 0.15  # the change in the logarithm of the noise and of each spread at which those turns end
_PRIOR_FREEDOM = 4  # a heavy-tailed prior is Student's t with these degrees of freedom
_SCALES = {TABLES: (0.4, 2.0)}  # the factors that a group's spreads may get; any other group's can only grow
_HIDDEN_GAIN_ERROR = 0.01  # what noise and the forward model's own error can look like
_EXCUSED_GAIN = 2  # stated standard deviations of a fibre's gain that do not count as misfit
_MISFIT_SHAPES = 8  # a systematic residual is taken to be this many shapes, and each parameter to absorb one more
_BEST_SHARE = 0.1  # of the values, whose noise is `Solution.least_noise`
_STATED = ("thickness_mm", "gain")
_USUAL_ERROR = 0.04  # of those, when no mistake was made
_FREE_SPREAD = 1.0  # with a prior this wide, nothing was stated of them
_CONTRADICTING = 2.5  # the stated standard deviations by which the data must move a thickness to disagree with it

_Evaluation = tuple[Floats, Callable[[], Floats]]


@dataclass(frozen=True, eq=False)
class Solution:
    """The tissue's best unknowns and their covariance, with ``(band, fibre)`` data; see `joint.JointFit`.

    Attributes
    ----------
    tables_scaled_at
        The values at which the errors in the tables were sized.
    learnt
        The share of each unknown's prior variance that the data removed.
    pulls
        How far beyond its bound each unknown would go, in standard deviations.
    expected
        What the model gives, without the errors in the fibres' gains.
    freedom
        The degrees of freedom with which the noise is known.
    least_noise
        That of the best tenth of the values.
    """

    values: Floats
    covariance: Floats
    tables_scaled_at: Floats
    learnt: Floats
    pulls: Floats
    expected: Floats
    freedom: float
    noise: float
    least_noise: float
    misfit: float
    gain_error: float
    spikes: int
    contradicts_thickness: bool

    def holding(self, other: "Solution", log: ArrayLike) -> "Solution":
        """Return this solution with intervals that hold another's. `log` tells the unknowns that are fitted as such."""
        ratio = np.divide(self.values, other.values, out=np.ones_like(self.values), where=np.asarray(log))
        step = np.where(log, -self.values * np.log(ratio), other.values - self.values)
        # The reach is the step plus the other's own, and (a + b)² is at most 2 (a² + b²).
        reaching = 2 * (np.outer(step, step) / noise.NORMAL_95**2 + other.covariance * np.outer(ratio, ratio))
        return replace(self, covariance=self.covariance + reaching)


class JointProblem:
    """Fits a predictor's unknowns to ``(band, fibre)`` data, which have this `standard_error` if they are simulated."""

    def __init__(self, predictor: FibrePredictor, data: Floats, standard_error: Floats) -> None:
        self.predictor = predictor
        self.standard_error = standard_error
        self.valid = np.isfinite(data)
        self.data = np.where(self.valid, data, 0)
        self.clear = noise.above_floor(self.data)
        self.order = np.argsort(predictor.tissue.wavelength_nm)

        parameters = list(predictor.parameters.values())
        self.stated_spread = np.maximum([each.spread for each in parameters], _LEAST_SPREAD)
        self.departure = np.eye(len(parameters))
        """From a point, less the start, to each unknown's distance from the centre of its prior."""
        for place, each in enumerate(parameters):
            if each.follows and (leader := predictor.place(each.follows)) is not None:
                self.departure[place, leader] = -1
        groups = list(dict.fromkeys(each.group for each in parameters if each.group))
        self.members = np.array([[each.group == group for each in parameters] for group in groups], np.float64)
        self.members = self.members.reshape(len(groups), len(parameters))
        self.scale_limits = np.reshape([_SCALES.get(group, (1, np.inf)) for group in groups], (-1, 2)).T
        self.scales = np.array([1.0 if group == TABLES else _ROUGH_WIDENING for group in groups])
        # Gains start loose, so that their errors do not pass for noise.
        self.gain_group = groups.index(GAINS)
        self.scales[self.gain_group] = max(_ROUGH_ERROR / self.stated_spread[predictor.gains].max(), _ROUGH_WIDENING)
        self.weights = np.zeros_like(self.data)
        """One over each value's relative error, and zero for a spike."""
        self.variance = np.ones_like(self.data)
        """Of each value's relative noise."""

    @property
    def spread(self) -> Floats:
        """The priors' standard deviations, as they have been learnt so far."""
        return self.stated_spread * (1 + (self.scales - 1) @ self.members)

    def solve(self) -> Solution:
        """Fit roughly, and then learn the errors and refit in turn."""
        valleys = self._rough_fits()
        fitted = float(sum(each.is_main for each in self.predictor.parameters.values()))
        for turn in range(1, _MOST_TURNS + 1):
            before = np.append(self.scales, np.sqrt(np.median(self.variance[self.valid])))
            self._weigh(valleys[0], fitted)
            self.predictor.scale_tables(valleys[0])
            fits = [self._refine(start, valleys[0]) for start in valleys]
            valleys = self._plausible(fits)
            point = valleys[0]
            _, curvature = self._linearised(point)
            covariance = self._covariance(curvature)
            fitted = float(np.sum(curvature * covariance))
            scales = self._likeliest_scales(point, covariance)
            after = np.append(scales, np.sqrt(np.median(self.variance[self.valid])))
            is_settled = turn >= _LEAST_TURNS and np.abs(np.log(after / before)).max() < _SETTLED
            if is_settled or turn == _MOST_TURNS:
                break
            self.scales = scales
        if starts := self._other_thicknesses(point):
            fits = [self._refine(start, point) for start in valleys + starts]
        valleys = self._plausible(fits)
        trusting = self._as_stated(valleys[0], least_cost=min(cost for _, cost in fits))
        return self._solution(trusting + valleys, fitted)

    def _minimised(
        self, data_part: Callable[[Floats], _Evaluation], start: Floats, tolerance: float
    ) -> tuple[Floats, float]:
        """Return the best point for these residuals and the priors, and its cost."""
        predictor = self.predictor
        active = predictor.active
        prior = (self.departure / self.spread[:, None])[np.ix_(active, active)]

        def whole(part: Floats) -> Floats:
            point = start.copy()
            point[active] = part
            return point

        def evaluate(part: Floats) -> _Evaluation:
            residuals, slopes = data_part(whole(part))
            return (
                np.append(residuals, prior @ (part - predictor.start[active])),
                lambda: np.vstack([slopes().reshape(residuals.size, -1), prior]),
            )

        first, _ = data_part(start)
        best, cost = least_squares(
            evaluate,
            start[active],
            low=predictor.low[active],
            high=predictor.high[active],
            tolerance=tolerance,
            metric=prior.T @ prior,
            damping=1 + _DAMPING * max(float(np.sum(first**2)) - first.size, 0),
        )
        return whole(best), cost

    def _plausible(self, fits: list[tuple[Floats, float]]) -> list[Floats]:
        """Return the best of some points and their costs, and then any in another valley that is not ruled out."""
        own, log = self.predictor.own, self.predictor.log
        least = min(cost for _, cost in fits)
        valleys: list[Floats] = []
        for point, cost in sorted(fits, key=lambda fit: fit[1]):
            gaps = [np.abs(point - other)[own][log].max(initial=0) for other in valleys]
            if not valleys or (cost < least + _AS_GOOD and min(gaps) > _SAME_VALLEY):
                valleys.append(point)
        return valleys

    def _rough_fits(self) -> list[Floats]:
        """Fit the logarithms of the clear values, with little regard for those that are far off."""
        predictor = self.predictor
        target = np.log(np.where(self.clear, self.data, 1))
        weights = self.clear / (_ROUGH_ERROR * np.sqrt(max(self.clear.sum() / _ROUGH_VALUES, 1)))

        def softened(point: Floats) -> _Evaluation:
            logarithm, slopes = predictor.logarithm(point)
            softening = (1 + ((logarithm - target) / (_ROUGH_ERROR * _SOFT_BEYOND)) ** 2) ** -0.25
            steepness = softening * (1 + softening**4) / 2  # the derivative of the softened gap
            return weights * softening * (logarithm - target), lambda: slopes() * (weights * steepness)[..., None]

        fits: list[tuple[Floats, float]] = []
        places = [predictor.place(f"musp{layer}_500nm_per_mm") for layer in (1, 2)]
        for steps in _STARTS if predictor.tissue.layers == 2 else _STARTS[:1]:
            if len(fits) > 1 and min(cost for _, cost in fits) < _GOOD_COST_PER_VALUE * min(
                int(self.clear.sum()), _ROUGH_VALUES
            ):
                break
            start = predictor.start.copy()
            for place, step in zip(places, steps, strict=True):
                if place is not None:
                    start[place] += step
            if predictor.tissue.fit_gain and (gain := predictor.place("gain")) is not None:
                start[gain] += np.median((target - predictor.logarithm(start)[0])[self.clear])
            fits.append(self._minimised(softened, start, _ROUGH_TOLERANCE))
        return self._plausible(fits)

    def _other_thicknesses(self, point: Floats) -> list[Floats]:
        """Return starts with a thinner and a thicker top layer, as far off as its prior allows.

        A thin layer shows little but its absorption and scattering times its thickness. The cost has shallow dips along
        that line, and the curvature of any one of them overstates what is known.
        """
        predictor = self.predictor
        place = predictor.place("thickness_mm")
        if place is None:
            return []
        reach = min(noise.NORMAL_95 * self.spread[place], _FURTHEST_THICKNESS)
        ends = np.clip(point[place] + np.array([-reach, reach]), predictor.low[place], predictor.high[place])
        starts = []
        for step in ends - point[place]:
            start = point.copy()
            start[place] += step
            if (absorption := predictor.place("mua1_500nm_per_mm")) is not None:
                start[absorption] /= np.exp(step)
            if (scattering := predictor.place("musp1_500nm_per_mm")) is not None:
                start[scattering] -= step / 2
            if abs(step) > _SAME_VALLEY:
                starts.append(start)
        return starts

    def _as_stated(self, point: Floats, *, least_cost: float) -> list[Floats]:
        """Return the fit that trusts a stated thickness and scale, unless the data speak against it.

        They are mostly near the truth, and now and then far off. So this fit gives the best values, and the wide priors
        give the intervals.
        """
        wide = self.stated_spread
        is_stated = np.isin(list(self.predictor.parameters), _STATED) & (wide > _USUAL_ERROR) & (wide < _FREE_SPREAD)
        if not is_stated.any():
            return []
        narrowed = copy.copy(self)
        narrowed.stated_spread = np.where(is_stated, _USUAL_ERROR, wide)
        trusting, cost = narrowed._refine(point, point)
        return [trusting] if cost < least_cost + noise.NORMAL_95**2 else []

    def _weigh(self, point: Floats, fitted: float) -> None:
        """Learn the noise from a point's residuals, which have lost `fitted` degrees of freedom."""
        predictor = self.predictor
        valid = self.valid
        expected = predictor.expected(point)
        simulation_error = self.standard_error / np.maximum(np.minimum(expected, self.data), _LEAST_SHARE * expected)
        predictor.model_error = np.hypot(predictor.forward_error(point), simulation_error)

        expected = predictor.expected(point)
        residuals = valid * (self.data / expected - 1)
        left = max(valid.sum() - fitted, SPARE_VALUES) / valid.sum()
        known = predictor.model_error[valid] ** 2
        self.variance[valid] = noise.noise_variance(residuals[valid], expected[valid], known, left)
        standardised = residuals / np.sqrt(self.variance)
        kept = valid & noise.inliers(standardised)
        repeats = noise.values_per_sample((kept * standardised)[self.order])
        self.weights = kept / np.sqrt(self.variance * repeats)

    def _refine(self, start: Floats, best: Floats) -> tuple[Floats, float]:
        """Fit the values themselves, as faint ones may be negative, with errors relative to the `best` point's."""
        scale = self.weights / self.predictor.expected(best)

        def residuals(point: Floats) -> _Evaluation:
            logarithm, slopes = self.predictor.logarithm(point)
            expected = np.exp(logarithm)
            return (expected - self.data) * scale, lambda: slopes() * (expected * scale)[..., None]

        return self._minimised(residuals, start, _EXACT_TOLERANCE if self.predictor.tissue.exact else _FINAL_TOLERANCE)

    def _linearised(self, point: Floats) -> tuple[Floats, Floats]:
        """Return the data's gradient and curvature, for half the cost."""
        logarithm, slopes = self.predictor.logarithm(point)
        residuals = (self.weights * (1 - self.data / np.exp(logarithm))).ravel()
        jacobian = (slopes() * self.weights[..., None]).reshape(residuals.size, -1)
        return jacobian.T @ residuals, jacobian.T @ jacobian

    def _precision(self) -> Floats:
        prior = self.departure / self.spread[:, None]
        return prior.T @ prior

    def _covariance(self, curvature: Floats) -> Floats:
        scaling = np.outer(self.spread, self.spread)
        return np.linalg.inv((curvature + self._precision()) * scaling) * scaling

    def _likeliest_scales(self, point: Floats, covariance: Floats) -> Floats:
        """Return the factor on each group's spreads, from how far the data have moved those that they determine."""
        squares = ((point - self.predictor.start) / self.stated_spread) ** 2
        determined = np.maximum(1 - covariance.diagonal() / self.spread**2, 0)
        variance = (_PRIOR_FREEDOM + self.members @ squares) / (_PRIOR_FREEDOM + self.members @ determined)
        scales = np.clip(np.sqrt(variance), *self.scale_limits)

        # A stated gain error may be zero, so it is no scale for a prior. It holds unless the gains clearly exceed it.
        gains = self.predictor.gains
        shown = np.sum(squares[gains]) / max(np.sum(determined[gains]), 1)
        expected = 1 + (_HIDDEN_GAIN_ERROR / self.stated_spread[gains].max()) ** 2
        scales[self.gain_group] = np.sqrt(shown) if shown > _EXCUSED_GAIN * expected else 1
        return scales

    def _misfit(self, point: Floats) -> float:
        """Return the systematic part of a point's residuals."""
        trust = (self.weights > 0) / np.maximum(self.variance, np.median(self.variance[self.valid]))
        residuals = self.data / self.predictor.expected(point) - 1
        return noise.misfit(residuals[self.order], trust[self.order])

    def _excused(self, point: Floats) -> Floats:
        """Return a point whose gains are no further off than their stated errors explain."""
        gains = self.predictor.gains
        reach = _EXCUSED_GAIN * self.stated_spread[gains]
        excused = point.copy()
        excused[gains] = np.clip(point[gains], -reach, reach)
        return excused

    def _pulls(self, point: Floats, gradient: Floats, covariance: Floats) -> Floats:
        """Return how hard each unknown presses on its bound, in standard deviations, once the others have settled."""
        predictor = self.predictor
        deviation = np.sqrt(np.abs(covariance.diagonal()))
        held = np.minimum(point - predictor.low, predictor.high - point) <= _ON_BOUND * deviation
        step = covariance @ (gradient + self._precision() @ (point - predictor.start))
        pulls = np.zeros_like(point)
        pulls[held] = np.abs(np.linalg.solve(covariance[np.ix_(held, held)], step[held])) * deviation[held]
        return pulls

    def _contradicts_thickness(self, point: Floats) -> bool:
        place = self.predictor.place("thickness_mm")
        if place is None:
            return False
        return bool(abs(point[place] - self.predictor.start[place]) >= _CONTRADICTING * self.spread[place])

    def _solution(self, valleys: list[Floats], fitted: float) -> Solution:
        predictor = self.predictor
        point, *rivals = valleys
        gradient, curvature = self._linearised(point)
        covariance = self._covariance(curvature)
        own = predictor.own
        values = predictor.values(point)
        pulls, learnt = np.zeros((2, len(values)))
        pulls[predictor.free] = self._pulls(point, gradient, covariance)[own]
        learnt[predictor.free] = (1 - covariance.diagonal() / self.spread**2)[own]

        excess = max(self._misfit(point) ** 2 * np.sum(self.weights**2) / _MISFIT_SHAPES - 1, 0)
        widened = covariance + excess * covariance @ curvature @ covariance  # the data's part of it grows
        for rival in rivals:
            widened += np.outer(rival - point, rival - point) / noise.NORMAL_95**2
        stretch = predictor.stretch(values)
        of_values = np.zeros((len(values), len(values)))
        of_values[np.ix_(predictor.free, predictor.free)] = widened[own, own] * np.outer(stretch, stretch)

        without_gains = np.append(point[own], np.zeros(len(point) - own.stop))
        variance = self.variance[self.valid]
        return Solution(
            values,
            of_values,
            predictor.tables_scaled_at,
            learnt,
            pulls,
            expected=predictor.expected(without_gains),
            freedom=max(np.sum(self.weights**2 * self.variance) - fitted, _LEAST_FREEDOM),
            noise=float(np.sqrt(np.median(variance))),
            least_noise=float(np.sqrt(np.quantile(variance, _BEST_SHARE))),
            misfit=self._misfit(self._excused(point)),
            gain_error=float(self.spread[predictor.gains].max()),
            spikes=int(np.count_nonzero(self.valid & ~(self.weights > 0))),
            contradicts_thickness=self._contradicts_thickness(point),
        )
