"""The joint fit of all fibres and wavelengths, and what it can and cannot determine."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsqtool.cube.errors import DataError
from hsqtool.invert import noise
from hsqtool.invert.basis import THICKNESS_MM
from hsqtool.invert.forward import HIGH, LOW, ForwardModel, within_range
from hsqtool.invert.laws import Laws
from hsqtool.invert.parameters import NEGLIGIBLE_MUA_PER_MM, Parameter
from hsqtool.invert.prediction import FibrePredictor
from hsqtool.invert.priors import Assumptions as Assumptions
from hsqtool.invert.priors import gain_pattern_of, unknowns_of
from hsqtool.invert.problem import SPARE_VALUES, JointProblem, Solution
from hsqtool.invert.tissue import Tissue
from hsqtool.numerics.arrays import Floats
from hsqtool.optics.fitted import DRAWS, ERROR_FLOOR_PER_MM, ERROR_STEP, GRID_NM, FittedTissue

_STUDENT_95 = (2.556, 2.823, 2.372, 1.960)
"""The 97.5th percentile of Student's t, as a series in one over the degrees of freedom."""
_LARGEST_LOG_REACH = 50  # keeps an interval finite

# Tuned, as the constants of `problem` are.
NOTED_MISFIT = 0.02  # a fit with less explains the data well
_MAX_NOISE = 0.3  # of the best values
_MAX_SPIKES = 0.1  # as a share of the values
_LEAST_IN_RANGE = 0.5  # the share of wavelengths at which the forward model must cover the properties
_MAX_PULL = noise.CONVINCING**0.5 + 0.5  # beyond a bound, in standard deviations
_LEAST_LEARNT = 0.5  # the share of a minor parameter's prior variance that the data must remove
_LEAST_BOTTOM_SIGNAL = 30.0  # standard deviations; the tests' hidden layer shows 8 to 13, and the others over 1,000
_JUDGED_BANDS = 32
_THINNEST_SEEN_MM = 0.15
"""Under thinner tops in benchmarks/two_layer.py, the few narrow intervals of musp1 mostly missed the truth."""
_ABOVE_THE_BOTTOM = ("mua1", "musp1", "melanin", "thickness", "gain")  # how the names of those parameters start

_UNSEEN_TABLE_ERROR = 0.1
"""In the absorption beyond the bands, where no error in the tables is fitted. Zijlstra's and Prahl's differ by this."""


@dataclass(frozen=True, eq=False)
class JointFit:
    """One measurement's result. NaN has its reason in `problems`.

    Attributes
    ----------
    spectra : (3, property, band)
        Each of `Tissue.properties`, and the low and high ends of its 95% interval.
    parameters : (3, parameter)
        The same for `Tissue.parameters`.
    expected, residuals : (fibre, band)
        The model's collected fractions, times the fitted gain; and the data over them, less 1.
    fitted
        The whole tissue, determined or not, for tracing light through it.
    noise, misfit, gain_error
        The typical random part of the residuals, their systematic part, and the gain error that the intervals hold.
    spikes
        How many values were left out as outliers.
    contradicts_thickness
        Whether the data disagree with the stated thickness. That is kept, and the intervals hold those without it.
    """

    spectra: Floats
    parameters: Floats
    expected: Floats
    residuals: Floats
    fitted: FittedTissue
    noise: float = np.nan
    misfit: float = np.nan
    gain_error: float = np.nan
    spikes: int = 0
    problems: list[str] = field(default_factory=list)
    contradicts_thickness: bool = False


class _Unseen(NamedTuple):
    """What the light cannot show, however narrow its linearised intervals are."""

    bottom: bool
    top_scattering: bool


def check_thickness(thickness_mm: float) -> None:
    """Refuse a top layer that the forward model does not cover."""
    low, high = THICKNESS_MM
    if not low * (1 - 1e-6) <= thickness_mm <= high * (1 + 1e-6):
        raise DataError(f"a top layer of {thickness_mm:g} mm is outside the forward model's {low:g} to {high:.1f} mm")


def fit_joint(
    model: ForwardModel,
    tissue: Tissue,
    reflectance: ArrayLike,
    *,
    thickness_mm: float | None = None,
    standard_error: ArrayLike = 0.0,
    assumptions: Assumptions | None = None,
) -> JointFit:
    """Fit ``gain * R(properties, thickness)`` to one measurement, over all fibres and wavelengths, with priors.

    This takes bare arrays. `invert_layers` also checks that the data belong to the probe, and takes the errors from
    their calibration.

    Parameters
    ----------
    model, tissue
        ``R``, and the laws that give the properties at each wavelength.
    reflectance : array_like, shape (fibre, band)
        Collected fractions. NaN is left out.
    thickness_mm
        The top layer's. Without it, that is fitted too.
    standard_error : array_like, shape (fibre, band)
        That of a simulation, whose errors are shared along each spectrum.
    assumptions
        By default those for a real probe. Use `Assumptions.from_calibration` if there is a calibration.

    Returns
    -------
    JointFit
        Properties in 1/mm. What the data do not determine is NaN.
    """
    assumed = assumptions or Assumptions()
    data = np.asarray(reflectance, np.float64)
    if data.shape != (expected := (model.setup.fibres, len(tissue.wavelength_nm))):
        raise DataError(f"the fibres and wavelengths are {expected}, but the data have the shape {data.shape}")
    if thickness_mm is not None:
        check_thickness(thickness_mm)
    errors = np.nan_to_num(np.broadcast_to(standard_error, data.shape))
    unknowns = unknowns_of(tissue, model.setup, thickness_mm, assumed)
    gain_error, _ = assumed.gain_errors(len(data))
    pattern = gain_pattern_of(model, tissue, assumed)

    def problem_of(unknowns: Mapping[str, Parameter]) -> JointProblem:
        return JointProblem(FibrePredictor(model, tissue, unknowns, gain_error, pattern), data.T, errors.T)

    problem = problem_of(unknowns)
    spectra = np.full((3, len(tissue.properties), data.shape[1]), np.nan)
    parameters = np.full((3, len(tissue.parameters)), np.nan)
    fitted = _no_tissue()
    usable = np.count_nonzero(problem.clear)
    needed = sum(each.is_main and each.is_free for each in unknowns.values()) + SPARE_VALUES
    if usable < needed:
        reason = f"only {usable} values stand above the noise, and this fit needs {needed}"
        nothing = np.full_like(data, np.nan)
        return JointFit(spectra, parameters, nothing, nothing, fitted, problems=[reason])

    found = judged = problem.solve()
    is_stated = tissue.layers == 2 and thickness_mm is not None and not assumed.fit_thickness
    if is_stated and unknowns["thickness_mm"].is_free and _doubts_thickness(found, assumed):
        freed = problem_of(unknowns_of(tissue, model.setup, thickness_mm, replace(assumed, fit_thickness=True))).solve()
        if freed.misfit <= NOTED_MISFIT:  # the thickness alone was at fault
            judged = freed
        if found.contradicts_thickness or judged is freed:
            found = replace(found.holding(freed, [each.log for each in unknowns.values()]), contradicts_thickness=True)
    problems = _unexplained(tissue, judged, assumed, int(problem.valid.sum()))
    if not problems:
        unseen = _Unseen(
            bottom=tissue.layers == 2 and _bottom_signal(model, tissue, found, problem.weights) < _LEAST_BOTTOM_SIGNAL,
            top_scattering=_is_too_thin(tissue, unknowns, found, is_stated=is_stated),
        )
        spectra = _spectra(tissue, found, assumed, problems, unseen)
        parameters = _parameters(tissue, unknowns, found, assumed, problems, unseen)
        fitted = _whole_tissue(tissue, found, np.random.default_rng(zlib.crc32(data.tobytes())))
    return JointFit(
        spectra,
        parameters,
        found.expected.T,
        data / found.expected.T - 1,
        fitted,
        noise=found.noise,
        misfit=found.misfit,
        gain_error=found.gain_error,
        spikes=found.spikes,
        problems=problems,
        contradicts_thickness=found.contradicts_thickness,
    )


def _doubts_thickness(found: Solution, assumed: Assumptions) -> bool:
    """Tell if a stated thickness may be wrong. The fibres' gains can take up the strain, which then shows as misfit."""
    return found.contradicts_thickness or found.misfit > assumed.max_misfit


def _is_too_thin(tissue: Tissue, unknowns: Mapping[str, Parameter], found: Solution, *, is_stated: bool) -> bool:
    """Tell if a top layer is so thin that its scattering shows no more than the forward model's own errors do."""
    if tissue.layers == 1 or tissue.exact or not unknowns["musp1_500nm_per_mm"].is_free:
        return False
    fitted_mm = found.values[tissue.places["thickness_mm"]]
    thinnest_mm = min(unknowns["thickness_mm"].start, fitted_mm) if is_stated else fitted_mm
    return bool(thinnest_mm < _THINNEST_SEEN_MM)


def _bottom_signal(model: ForwardModel, tissue: Tissue, found: Solution, weights: Floats) -> float:
    """Return by how many standard deviations the data would change over the darkest bottom layer.

    Where that is few, the light that comes back from it is a faint bend in the spectra, which noise can mimic. The
    linearised intervals cannot show this. `weights`, shape (band, fibre), are one over each value's relative error.
    """
    step = -(-len(weights) // _JUDGED_BANDS)
    tissues = tissue.spectra(found.values)[0][::step]
    over_dark = tissues.copy()
    over_dark[:, 2] = HIGH[2]
    over_dark[:, 3] = LOW[3]
    change = model.logarithm(tissues)[0] - model.logarithm(over_dark)[0]
    return float(np.sqrt(step * np.sum((change * weights[::step]) ** 2)))


def _unexplained(tissue: Tissue, found: Solution, assumed: Assumptions, count: int) -> list[str]:
    """Return why no result of this fit can be trusted, if that is so."""
    if found.misfit > assumed.max_misfit:
        return [
            f"the model does not explain the data: a systematic {found.misfit:.1%} is left, over --max-misfit"
            f" {assumed.max_misfit:.1%}; check the calibration, the order of the fibres, the chromophores and --layers"
        ]
    if found.least_noise > _MAX_NOISE:
        return [f"the model does not explain the data: they scatter about it by {found.noise:.0%}; check the signal"]
    if found.spikes > _MAX_SPIKES * count:
        return [f"the model does not explain the data: {found.spikes} values are far from it; see --save-residual"]
    if within_range(tissue.spectra(found.values)[0]).all(axis=1).mean() < _LEAST_IN_RANGE:
        return ["the properties are outside the forward model's range at most wavelengths; check the calibration"]
    for (name, parameter), value, pull in zip(tissue.unknowns.items(), found.values, found.pulls, strict=True):
        is_at_a_limit = np.isclose(value, parameter.limits).any()
        if pull > _MAX_PULL and (parameter.is_main or name in tissue.bounds) and not is_at_a_limit:
            return [f"the data need {name} beyond its bound of {value:.3g}; check the calibration, or change --bound"]
    return []


def _on(tissue: Tissue, laws: Laws, found: Solution) -> tuple[Floats, Floats]:
    """Return `Tissue.spectra` of a solution."""
    return tissue.spectra(found.values, laws, laws.table_slopes(found.tables_scaled_at))


def _interval(value: Floats, deviation: Floats, log: ArrayLike, found: Solution) -> Floats:
    """Return values with the ends of their 95% intervals, even about the value or about its logarithm."""
    reach = np.polyval(_STUDENT_95, 1 / found.freedom) * deviation
    factor = np.exp(np.minimum(reach / np.where(log, value, np.inf), _LARGEST_LOG_REACH))
    return np.array([value, np.where(log, value / factor, value - reach), np.where(log, value * factor, value + reach)])


def _spectra(tissue: Tissue, found: Solution, assumed: Assumptions, problems: list[str], unseen: _Unseen) -> Floats:
    count = len(tissue.properties)
    tissues, slopes = _on(tissue, tissue.at_bands, found)
    deviation = np.sqrt(np.maximum(np.sum(slopes @ found.covariance * slopes, axis=2), 0))
    scattering = np.arange(count)[:, None] % 2 == 1
    spectra = _interval(tissues.T[:count], deviation.T[:count], scattering, found)
    allowed = np.maximum(assumed.max_uncertainty * spectra[0], np.where(scattering, 0, NEGLIGIBLE_MUA_PER_MM))
    outside = ~within_range(tissues).T[:count]
    is_determined = spectra[2] - spectra[0] <= allowed
    is_determined[1] &= not unseen.top_scattering
    is_determined[2:] &= not unseen.bottom
    vague = ~is_determined & ~outside
    for wrong, reason in ((outside, "outside the forward model's range"), (vague, "not determined by the data")):
        for name, bands in zip(tissue.properties, wrong, strict=True):
            if bands.any():
                problems.append(f"{name} is {reason}{_where(tissue.wavelength_nm, bands)}")
    return np.where(outside | vague, np.nan, np.maximum(spectra, 0))


def _where(wavelength_nm: Floats, bands: NDArray[np.bool_]) -> str:
    chosen = wavelength_nm[bands]
    return "" if bands.all() else f" at {len(chosen)} of the wavelengths from {chosen.min():g} to {chosen.max():g} nm"


def _parameters(
    tissue: Tissue,
    unknowns: Mapping[str, Parameter],
    found: Solution,
    assumed: Assumptions,
    problems: list[str],
    unseen: _Unseen,
) -> Floats:
    count = len(tissue.parameters)
    log = [parameter.log for parameter in tissue.parameters.values()]
    table = _interval(found.values[:count], np.sqrt(found.covariance.diagonal()[:count]), log, found)
    vague = []
    for name, ends, learnt in zip(tissue.parameters, table.T, found.learnt[:count], strict=True):
        parameter = unknowns[name]
        allowed = max(parameter.precision, assumed.max_uncertainty * ends[0] * parameter.relative)
        is_hidden = unseen.bottom and not name.startswith(_ABOVE_THE_BOTTOM)
        is_too_thin = unseen.top_scattering and name.startswith("musp1")
        is_out_of_sight = parameter.is_free and (is_hidden or is_too_thin)
        if parameter.is_main and (is_out_of_sight or not ends[2] - ends[0] <= allowed):
            vague.append(name)
        is_mere_prior = not parameter.is_main and parameter.is_free and learnt < _LEAST_LEARNT
        is_known = name not in vague + tissue.idle and not is_mere_prior
        ends[:] = np.clip(ends, parameter.low, parameter.high) if is_known else np.nan
    if vague:
        problems.append(f"the data do not determine {', '.join(vague)}")
    return table


def _whole_tissue(tissue: Tissue, found: Solution, rng: np.random.Generator) -> FittedTissue:
    """Return the best tissue on `GRID_NM`, with draws of its errors."""
    tissues, slopes = _on(tissue, tissue.everywhere, found)
    properties = tissues[:, :4]
    for each in tissue.chromophores:
        assert each.wavelength_nm is not None
        reach_nm = np.abs(GRID_NM - np.clip(GRID_NM, each.wavelength_nm[0], each.wavelength_nm[-1]))
        properties[reach_nm > np.diff(GRID_NM)[0]] = np.nan

    deviation = np.sqrt(found.covariance.diagonal())
    free = np.flatnonzero(deviation)
    correlation = found.covariance[np.ix_(free, free)] / np.outer(deviation[free], deviation[free])
    draws = np.zeros((len(deviation), DRAWS))
    root = np.linalg.cholesky(correlation + 1e-7 * np.eye(len(free)))
    draws[free] = deviation[free, None] * root @ rng.normal(size=(len(free), DRAWS))
    coarse = slice(None, None, ERROR_STEP)
    errors = np.moveaxis(slopes[coarse] @ draws, 2, 0) / (np.nan_to_num(properties[coarse]) + ERROR_FLOOR_PER_MM)
    if not tissue.exact:
        is_below = GRID_NM[coarse] < tissue.wavelength_nm.min()
        is_above = GRID_NM[coarse] > tissue.wavelength_nm.max()
        errors[..., ::2] += (rng.normal(0, _UNSEEN_TABLE_ERROR, (DRAWS, 2)) @ [is_below, is_above])[..., None]

    thickness_mm = tissues[0, 4]
    thickness_errors = draws[tissue.places["thickness_mm"]] / thickness_mm if tissue.layers == 2 else np.zeros(DRAWS)
    gamma, n = (found.values[tissue.places[name]] for name in ("gamma", "n"))
    return FittedTissue(
        GRID_NM, properties.astype(np.float32), errors.astype(np.float32), thickness_mm, thickness_errors, gamma, n
    )


def _no_tissue() -> FittedTissue:
    properties = np.full((len(GRID_NM), 4), np.nan)
    errors = np.broadcast_to(properties[::ERROR_STEP], (DRAWS, *properties[::ERROR_STEP].shape))
    return FittedTissue(GRID_NM, properties, errors, np.nan, np.full(DRAWS, np.nan), np.nan, np.nan)
