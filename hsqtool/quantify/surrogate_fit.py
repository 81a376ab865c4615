"""Fitting a `Surrogate` to phantoms, and drawing others that would fit them about as well."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeResult, least_squares

from hsqtool.optics.bandpass import Bandpass
from hsqtool.optics.widefield import wide_field
from hsqtool.quantify import excitation
from hsqtool.quantify.pigments import Mixture, likely_bands
from hsqtool.quantify.study import Study
from hsqtool.quantify.surrogate import Array, Departures, Surrogate, scattering_shape

TYPICAL_MUSP_PER_MM = 1.3
"""Taken for phantoms whose scattering is not stated: that of 0.8% Intralipid."""
_LOG_SCALE_SD = {"stated": 0.04, "assumed": 0.5}
"""Of the phantoms' scattering as a whole. Both are judgements: for batches of Intralipid, and for usual recipes."""
_PHANTOM_G = 0.8
_SEARCH_BANDS = 32
_REFITS = 2
_DEPARTURES_SD = Departures(log_gain=0.15, stray=0.015, entering=0.05, leaving=0.08, scattering=0.08)
_POWER_SD = {"intralipid": 0.08, "other": 0.5}
"""Of the scattering's power, about Intralipid's."""
_REFLECTANCE_SD, _FLUORESCENCE_SD, _NUMBERS_IN_A_SPECTRUM = 0.005, 0.01, 3
"""A spectrum's errors are smooth, so it counts as a few independent numbers that are at least this uncertain."""
_INDEPENDENT_PHANTOMS = 8
"""More phantoms count as this many: what the model gets wrong in one, it gets wrong in its neighbours."""
_EXCITED_SD = 0.05
"""Of the logarithm of the medium's absorption at the excitation, about what its spectrum implies."""
_POURED_SD = 0.05
"""Of one phantom's scattering, about what is stated."""
_SOURCE_ERROR_NM, _SOURCE_WIDTH_NM = 1.0, (2.0, 15.0)
"""From a laser to a filtered LED."""
_FURTHEST = 12
"""In standard deviations. Phantoms that are far from ideal must be able to say so."""
_LOOSE_SD = 3.0
"""Holds a logarithm that the data leave free."""


@dataclass(frozen=True)
class _Problem:
    """The fit's unknowns are the `Departures`, the scattering's further power, the logarithm of each term's
    absorption at the excitation, and last the logarithm of each ingredient's or, without `recipe`, each phantom's
    scattering.
    """

    study: Study
    recipe: Array | None
    floor: float
    excitation_nm: float

    @property
    def terms(self) -> int:
        return 2 + (2 if self.recipe is None else self.recipe.shape[1])

    @cached_property
    def strength(self) -> Array:
        return self.study.concentration_uM / self.study.concentration_uM.mean()

    @cached_property
    def blank(self) -> Surrogate:
        """An ideal instrument, with no ingredients yet."""
        light = wide_field(n=self.study.setup.refractive_index, g=_PHANTOM_G)
        empty = np.zeros(0)
        return Surrogate(light, empty, Departures(), empty, empty, empty, empty)

    @cached_property
    def search_bands(self) -> NDArray[np.intp]:
        evenly = np.linspace(0, len(self.study.wavelength_nm) - 1, _SEARCH_BANDS).round().astype(int)
        return np.union1d(evenly, [self.study.peak_band()])

    def split(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(Departures()), 1, self.terms]))

    def prior(self) -> tuple[Array, Array]:
        """Return where the unknowns start, and how far from there they may well lie."""
        study = self.study
        ratio = self.blank.ratio(study.reflectance[:, study.reflectance.mean(0).argmin()])[0]
        if self.recipe is None:  # fluorescence falls with scattering at a given reflectance
            brightness = np.maximum(study.fluorescence[:, study.peak_band()], self.floor) * np.sqrt(ratio * (1 + ratio))
            scatterers = np.log(self.strength / brightness)
        else:
            scatterers = np.zeros(self.terms - 1)
        excited = np.full(self.terms, np.log(np.median(ratio) * TYPICAL_MUSP_PER_MM / self.terms))
        log_gain = max(0.0, np.log(study.reflectance.max() / 0.93))
        loose = np.r_[excited, scatterers - scatterers.mean()]
        power_sd = _POWER_SD["intralipid" if study.setup.intralipid else "other"]
        return np.r_[Departures(log_gain), 0, loose], np.r_[_DEPARTURES_SD, power_sd, np.full(len(loose), _LOOSE_SD)]

    def build(self, values: Array, bands: NDArray[np.intp] | slice, weight: Array) -> tuple[Surrogate, Array]:
        """Return the model in some bands, and the phantoms' amounts, which are of order 1."""
        study = self.study
        departures, power, log_excited, log_scatterers = self.split(values)
        wavelength_nm = np.r_[self.excitation_nm, study.wavelength_nm[bands]]
        shape = scattering_shape(wavelength_nm, further_power=power.item())
        model = replace(self.blank, wavelength_nm=wavelength_nm, scattering_shape=shape)
        model = replace(model, departures=Departures(*departures.tolist()))
        scatterers = np.exp(log_scatterers - log_scatterers.mean())
        if self.recipe is None:
            ingredients = np.c_[scatterers, self._absorber(model, scatterers)]
            scattering = np.array([0.0, 1, 0, 0])
        else:
            ingredients = self.recipe / self.recipe.mean(0)
            scattering = np.r_[scatterers, 0]
        amounts = np.c_[np.ones(len(ingredients)), ingredients, self.strength]
        model = replace(model, scattering=scattering * np.exp(np.mean(self._log_shortfall(amounts @ scattering))))
        measured = study.fluorescence[:, bands], study.reflectance[:, bands]
        return model.with_spectra(amounts, np.exp(log_excited), *measured, floor=self.floor, weight=weight), amounts

    def _absorber(self, model: Surrogate, scatterers: Array) -> Array:
        """Return each phantom's amount of absorber, less the photosensitizer's part."""
        absorber = scatterers * model.ratio(self.study.reflectance)[0].mean(1)
        absorber -= np.polynomial.polynomial.polyfit(self.strength, absorber, 1)[1] * self.strength
        return absorber / absorber.mean()

    def _log_shortfall(self, musp: Array) -> Array:
        """Return by how much these phantoms' scattering is below the stated one, for those that state it."""
        stated = self.study.musp_per_mm
        if not self.study.knows_scattering:
            return np.log([TYPICAL_MUSP_PER_MM]) - np.log(musp).mean()
        return np.log(stated / musp)[np.isfinite(stated)]

    def misfit(self, model: Surrogate, amounts: Array) -> Array:
        """Return the residuals in the `search_bands`, in standard deviations."""
        glow, bounce = model.predict(amounts)
        fluorescence, reflectance = (
            part[:, self.search_bands] for part in (self.study.fluorescence, self.study.reflectance)
        )
        residuals = np.r_[
            ((bounce - reflectance) / reflectance).ravel() / _REFLECTANCE_SD,
            ((glow - fluorescence) / (np.abs(fluorescence) + self.floor)).ravel() / _FLUORESCENCE_SD,
        ]
        return residuals * np.sqrt(min(1, _NUMBERS_IN_A_SPECTRUM / len(self.search_bands)))

    def solve(self, *, excited_mua: float | None, start: Array | None = None, scatter: float = 1.0) -> OptimizeResult:
        """Fit, holding the mean medium's absorption at the excitation near `excited_mua` if that is known.

        `scatter` is the factor by which the phantoms are less exact than assumed.
        """
        centre, sd = self.prior()
        evenly = np.ones((len(self.strength), 1))

        trust = np.sqrt(min(1, _INDEPENDENT_PHANTOMS / len(evenly))) / scatter

        def residuals(values: Array) -> Array:
            model, amounts = self.build(values, self.search_bands, evenly)
            poured = self._log_shortfall(model.musp_per_mm(amounts)[:, 0]) / _POURED_SD
            excited = 0.0
            if excited_mua:
                excited = np.log(mean_medium(model, amounts)[0].clip(1e-9) / excited_mua) / _EXCITED_SD
            unlikely = np.arcsinh((values - centre) / sd)  # with heavy tails, so that clear evidence prevails
            return np.r_[self.misfit(model, amounts) * trust, poured, excited, unlikely]

        bounds = centre - _FURTHEST * sd.clip(None, 1), centre + _FURTHEST * sd.clip(None, 1)
        first = centre if start is None else start
        return least_squares(residuals, first, bounds=bounds, x_scale=sd.clip(None, 1), max_nfev=60, ftol=1e-4)


def mean_medium(model: Surrogate, amounts: Array) -> Array:
    """Return the absorption of the mean phantom without its photosensitizer, ``(1 + band,)``."""
    return amounts.mean(0)[:-1] @ model.absorption[:-1]


@dataclass(frozen=True)
class SurrogateFit:
    """The best `model`, the phantoms' `amounts`, and what the phantoms leave open.

    Attributes
    ----------
    sources_nm, source_chance
        The excitation: one wavelength if the study states it, else those that it may have been.
    mixtures, mixture_chance
        The mean medium, with each width and offset that the bands may have.
    """

    model: Surrogate
    amounts: Array
    sources_nm: Array
    source_chance: Array
    mixtures: list[Mixture]
    mixture_chance: Array
    _problem: _Problem
    _values: Array
    _spread: Array

    @property
    def log_scale_sd(self) -> float:
        """The uncertainty of a factor that all the phantoms' scattering, and so all absorption, shares."""
        return _LOG_SCALE_SD["stated" if self._problem.study.knows_scattering else "assumed"]

    def bandpass(self, model: Surrogate, rng: np.random.Generator) -> Bandpass:
        """Return a light source and bands that the phantoms allow, for a `variant`."""
        seen = self.mixtures[rng.choice(len(self.mixtures), p=self.mixture_chance)]
        centres_nm = np.r_[
            model.wavelength_nm[0] + rng.normal(0, _SOURCE_ERROR_NM), seen.wavelength_nm + seen.offset_nm
        ]
        widths_nm = np.r_[rng.uniform(*_SOURCE_WIDTH_NM), np.full_like(seen.wavelength_nm, seen.fwhm_nm)]
        return Bandpass.gaussian(centres_nm, widths_nm * rng.uniform(0.85, 1.15))

    def variant(self, rng: np.random.Generator) -> Surrogate:
        """Return another model that the phantoms allow, with its own excitation, constants and spectra.

        The constants come from Laplace's approximation, and the spectra from weighting the phantoms at random.
        """
        step = self._spread @ rng.normal(size=len(self._values))
        values = self._values + step.clip(-0.5, 0.5)  # the approximation fails for a term that hardly absorbs
        weight = np.sqrt(rng.exponential(size=(len(self.amounts), 1)) + 0.1)
        excitation_nm = float(rng.choice(self.sources_nm, p=self.source_chance))
        problem = replace(self._problem, excitation_nm=excitation_nm)
        return problem.build(values, slice(None), weight)[0]


def fit_surrogate(study: Study, recipe: Array | None, *, floor: float) -> SurrogateFit:
    """Fit a study's mean spectra. Errors in fluorescence count relative to its size plus `floor`.

    `recipe` is ``(phantom, ingredient)``. Without it, each phantom's scatterer and absorber are estimated too.
    """
    nm = study.wavelength_nm
    evenly = np.ones((len(study.phantoms), 1))
    peak_nm = nm[study.peak_band()]
    stated_nm = study.setup.excitation_nm
    sources_nm, chance = (np.array([stated_nm]), np.ones(1)) if stated_nm else excitation.usual_sources(peak_nm)
    problem = _Problem(study, recipe, floor, sources_nm[chance.argmax()])
    best = problem.solve(excited_mua=None)
    # The medium's spectrum, the excitation and the phantoms' scatter come from a fit and go into the next.
    for refit in range(_REFITS):
        residuals = problem.misfit(*problem.build(best.x, problem.search_bands, evenly))
        scatter = max(1.0, float(np.sqrt(residuals @ residuals / (_NUMBERS_IN_A_SPECTRUM * len(evenly)))))
        medium = mean_medium(*problem.build(best.x, slice(None), evenly))
        mixtures, mixture_chance = likely_bands(nm, medium[1:], fwhm_nm=study.fwhm_nm, stated=bool(study.setup.fwhm_nm))
        mixture = mixtures[mixture_chance.argmax()]
        if refit == 0 and not stated_nm:
            sources_nm, chance = excitation.likely_sources(peak_nm, mixture, max(medium[0], 1e-9))
            problem = replace(problem, excitation_nm=sources_nm[chance.argmax()])
        excited_mua = mixture.absorption_at(problem.excitation_nm)
        best = problem.solve(excited_mua=excited_mua, start=best.x, scatter=scatter)
    _, singular, axes = np.linalg.svd(best.jac, full_matrices=False)
    model, amounts = problem.build(best.x, slice(None), evenly)
    return SurrogateFit(
        model, amounts, sources_nm, chance, mixtures, mixture_chance, problem, best.x, axes.T / singular
    )
