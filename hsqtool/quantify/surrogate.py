"""A light-transport model fitted to the phantoms, which gives the spectra of recipes between them.

Forty phantoms are only eight media and five concentrations, and a network memorises them. Here
absorption and scattering are linear in the recipe, with a free spectrum for each ingredient, and
Kubelka-Munk theory with a few free constants turns them into reflectance and fluorescence. Nothing
is assumed about which ingredient absorbs or scatters. What the model misses is kept as residuals.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

Array = NDArray[np.floating[Any]]
_SEARCH_BANDS = 32
_CONSTANTS = {  # start, least, most
    "specular": (0.2, 0.0, 0.95),  # as a share of the lowest reflectance
    "headroom": (0.15, 0.005, 5.0),  # of a sample without absorption over the highest reflectance
    "curvature": (1.0, -0.5, 20.0),  # of reflectance against absorption; 1 in Kubelka-Munk theory
    "tail": (0.0, -0.6, 2.0),  # how much faster reflectance falls under strong absorption
    "knee": (0.0, -4.0, 4.0),  # log of the absorption over scattering where that sets in
    "entering": (1.0, -3.0, 8.0),  # exponents of the terms of the fluorescence law
    "leaving": (1.0, -3.0, 8.0),
    "depth": (1.0, 0.0, 3.0),
    "level": (0.0, -3.0, 3.0),  # log of scattering at excitation over that at the first band
    "slope": (1.0, -3.0, 5.0),  # power of the fall of scattering with wavelength
}
_START, _LOWER, _UPPER = np.array(list(_CONSTANTS.values())).T
_LOG_RATIOS = np.linspace(-16, 12, 4000)


@dataclass(frozen=True)
class Surrogate:
    """The model. Its `amounts` are ``(sample, term)``: 1, the ingredients, and last the concentration."""

    wavelength_nm: Array
    reflectance_range: tuple[float, float]
    constants: Array
    scattering: Array  # (term,)
    excitation: Array  # absorption at the excitation wavelength, (term,)
    absorption: Array  # (term, band)
    emission: Array  # (term, band)

    def _diffuse(self, ratio: Array) -> Array:
        curvature, tail, knee = self.constants[2:5]
        ratio = ratio * (1 + ratio * np.exp(-knee)) ** tail
        root = np.sqrt(ratio / (ratio + 2))
        return 2 / ((ratio + 2) * (1 + root) * (1 + curvature * root))  # (1 - root) / (1 + curvature root)

    def _observed(self, diffuse: Array) -> Array:
        specular = self.constants[0] * self.reflectance_range[0]
        return specular + (self.reflectance_range[1] * (1 + self.constants[1]) - specular) * diffuse

    @cached_property
    def _law(self) -> Array:
        return self._observed(self._diffuse(np.exp(_LOG_RATIOS)))

    def ratio(self, reflectance: Array) -> Array:
        """Return absorption over scattering."""
        return np.exp(np.interp(-reflectance, -self._law, _LOG_RATIOS))

    def spectra(self, emitted: Array, excited: Array, ratio: Array, scattering: Array) -> tuple[Array, Array]:
        """Return fluorescence and reflectance.

        `excited` and `ratio` are absorption over scattering at excitation, ``(sample, 1)``, and in each band.
        """
        excited, ratio = np.maximum(excited, 1e-9), np.maximum(ratio, 1e-9)
        diffuse = self._diffuse(ratio)
        entering, leaving, depth, level, slope = self.constants[5:]
        reach = np.exp(level) * (self.wavelength_nm / self.wavelength_nm[0]) ** slope * np.sqrt(excited * (excited + 2))
        escape = (1 + self._diffuse(excited)) ** entering * (1 + diffuse) ** leaving
        escape /= scattering * (reach + np.sqrt(ratio * (ratio + 2))) ** depth
        return emitted * escape, self._observed(diffuse)

    def predict(self, amounts: Array) -> tuple[Array, Array]:
        """Return the fluorescence and reflectance of recipes."""
        scattering = amounts @ self.scattering[:, None]
        per_scattering = amounts / scattering
        return self.spectra(
            amounts @ self.emission,
            per_scattering @ self.excitation[:, None],
            per_scattering @ self.absorption,
            scattering,
        )

    def with_spectra(self, amounts: Array, fluorescence: Array, reflectance: Array, floor: float) -> "Surrogate":
        """Return the model with the ingredients' spectra that fit best, a linear problem in each band."""
        ratio = self.ratio(reflectance)
        sensitivity = np.log(self._observed(self._diffuse(ratio * 1.01)) / reflectance) / (0.01 * ratio)
        absorption = _each_band(amounts / (amounts @ self.scattering[:, None]), ratio, np.ones_like(ratio), sensitivity)
        unit = np.zeros_like(absorption)
        unit[0] = 1
        model = replace(self, absorption=absorption, emission=unit)
        emission = _each_band(amounts, fluorescence, model.predict(amounts)[0], 1 / (np.abs(fluorescence) + floor))
        return replace(model, emission=emission)


def _each_band(terms: Array, target: Array, factor: Array, weight: Array) -> Array:
    """Solve ``factor * (terms @ x) = target`` by weighted least squares in each band."""
    gain = (factor * weight).T[..., None] * terms
    normal = gain.transpose(0, 2, 1) @ gain
    normal += 1e-10 * np.eye(terms.shape[1]) * normal
    return np.linalg.solve(normal, gain.transpose(0, 2, 1) @ (target * weight).T[..., None])[..., 0].T


def fit_surrogate(
    wavelength_nm: Array,
    fluorescence: Array,
    reflectance: Array,
    concentration: Array,
    recipe: Array | None,
    *,
    floor: float,
) -> tuple[Surrogate, Array]:
    """Fit mean spectra, ``(phantom, band)``. Return the model and the phantoms' amounts, of order 1.

    Without a `recipe`, each phantom's scattering and absorber are estimated too. Errors in
    fluorescence count relative to its size plus `floor`.
    """
    count, terms = len(concentration), 2 + (2 if recipe is None else recipe.shape[1])
    strength = concentration / concentration.mean()
    bands = np.unique(np.linspace(0, len(wavelength_nm) - 1, _SEARCH_BANDS).round().astype(int))
    peak, darkest = fluorescence.mean(0).argmax(), reflectance.mean(0).argmin()
    empty = np.zeros(0)
    ends: Any = reflectance.min(), reflectance.max()
    blank = Surrogate(wavelength_nm, ends, _START, empty, empty, empty, empty)

    def build(values: Array, chosen: NDArray[np.intp]) -> tuple[Surrogate, Array]:
        constants, excitation, free = np.split(values, [len(_START), len(_START) + terms])
        model = replace(blank, wavelength_nm=wavelength_nm[chosen], constants=constants, excitation=np.exp(excitation))
        if recipe is None:
            scatterer = np.exp(free - free.mean())
            absorber = scatterer * model.ratio(reflectance).mean(1)
            absorber -= (
                np.linalg.lstsq(np.c_[np.ones(count), strength], absorber)[0][1] * strength
            )  # the photosensitizer's part
            ingredients, scattering = np.c_[scatterer, absorber / absorber.mean()], np.array([0.0, 1, 0, 0])
        else:
            ingredients, scattering = recipe / recipe.mean(0), np.r_[free / free.sum(), 0]
        amounts = np.c_[np.ones(count), ingredients, strength]
        model = replace(model, scattering=scattering)
        return model.with_spectra(amounts, fluorescence[:, chosen], reflectance[:, chosen], floor), amounts

    if recipe is None:  # fluorescence falls with scattering at a given reflectance
        brightness = np.maximum(fluorescence[:, peak], floor) * blank.ratio(reflectance[:, darkest])
        free, bounds = np.log(strength / brightness), (-np.inf, np.inf)
        free -= free.mean()
    else:
        free, bounds = np.full(terms - 1, 0.5), (1e-6, 10.0)
    start = np.r_[_START, np.full(terms, np.log(blank.ratio(reflectance[:, darkest]).mean() / terms)), free]

    def misfit(values: Array) -> Array:
        model, amounts = build(values, bands)
        glow, bounce = model.predict(amounts)
        return np.r_[
            np.log(bounce / reflectance[:, bands]).ravel(),
            0.5 * ((glow - fluorescence[:, bands]) / (np.abs(fluorescence[:, bands]) + floor)).ravel(),
            1e-3 * (values - start),  # holds what the data leave free
        ]

    lower = np.r_[_LOWER, start[len(_START) : -len(free)] - 12, np.full(len(free), bounds[0])]
    upper = np.r_[_UPPER, start[len(_START) : -len(free)] + 6, np.full(len(free), bounds[1])]
    best = least_squares(misfit, start, bounds=(lower, upper), max_nfev=150, ftol=1e-5)
    return build(best.x, np.arange(len(wavelength_nm)))
