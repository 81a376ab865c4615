"""Virtual phantoms: noise-free spectra of recipes between and around the measured ones."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsqtool.numerics.smoothing import Smoother
from hsqtool.optics.materials import haemoglobin_mua, melanin_mua
from hsqtool.quantify.study import Study
from hsqtool.quantify.surrogate import Array, Surrogate, fit_surrogate

PHOTOPRODUCT_NM = 675.0
_FAINT_SHARE = 0.2


def slow_waves(wavelength_nm: Array, count: int, size: float, rng: np.random.Generator) -> Array:
    """Return random smooth spectra about zero."""
    phase = np.pi * (wavelength_nm - wavelength_nm[0]) / np.ptp(wavelength_nm)
    orders = np.arange(8)[:, None]
    return rng.normal(0, size, (count, 8)) @ (np.cos(orders * phase) / (1 + orders))


def _shift(known: Array, margin: float) -> Array:
    """Return what to add to amounts, which may be zero or below, before taking logarithms."""
    return margin - np.minimum(known.min(0), 0)


@dataclass(frozen=True)
class VirtualPhantoms:
    """A `Surrogate`, the amounts of the phantoms that it was fitted to, and its relative residuals.

    The smooth part of the residuals corrects the model. The rest, such as lamp drift and pipetting
    error, is the scatter of the study, and virtual phantoms scatter as much.
    """

    model: Surrogate
    known: Array
    unit_uM: float
    floor: float
    peak: int
    glow_residuals: Smoother
    bounce_residuals: Smoother

    @classmethod
    def fit(cls, study: Study, recipes: Array | None, floor: float) -> "VirtualPhantoms":
        """Fit to a study's mean spectra. See `fit_surrogate`."""
        truth = study.concentration_uM
        model, known = fit_surrogate(
            study.wavelength_nm, study.fluorescence, study.reflectance, truth, recipes, floor=floor
        )
        (glow, bounce), points = model.predict(known), np.log(known + _shift(known, 0.1))
        residuals = (study.fluorescence - glow) / (np.abs(glow) + floor), np.log(study.reflectance / bounce)
        return cls(
            model,
            known,
            truth.mean(),
            floor,
            study.peak_band(),
            *(Smoother.fit(points, values) for values in residuals),
        )

    @property
    def misfit(self) -> float:
        """The relative scatter of reflectance that neither the model nor its correction explains."""
        return float(np.sqrt(np.mean(self.bounce_residuals.leftover**2)))

    def draw(
        self, tissue: NDArray[np.bool_], stray: NDArray[np.bool_], rng: np.random.Generator, *, adds_tissue: bool
    ) -> tuple[Array, Array, Array, Array]:
        """Return fluorescence, reflectance, concentration and the photosensitizer's part of the fluorescence.

        `stray` samples lie far from the measured media, and `tissue` ones also have tissue's pigments. With
        `adds_tissue`, any may absorb as autofluorescence does.
        """
        model, known, count = self.model, self.known, len(tissue)
        amounts = self._amounts(stray, rng)
        scattering = amounts @ model.scattering[:, None]
        per_scattering = amounts / scattering
        excited, ratio = per_scattering @ model.excitation[:, None], per_scattering @ model.absorption
        ratio[tissue], excited[tissue] = self._as_tissue(per_scattering[tissue], rng)
        if adds_tissue:
            absorbed = self._autofluorescent(per_scattering, rng)
            excited, ratio = excited + absorbed[:, :1], ratio + absorbed[:, 1:]
        escape, bounce = model.spectra(np.ones(1), excited, ratio, scattering)
        glow = escape * (amounts @ model.emission)

        points = np.log(amounts.clip(known.min(0), known.max(0)) + _shift(known, 0.1))
        other, size = rng.integers(len(known), size=count), rng.normal(size=(count, 1))
        glow += (self.glow_residuals(points) + size * self.glow_residuals.leftover[other]) * (np.abs(glow) + self.floor)
        bounce *= np.exp(self.bounce_residuals(points) + size * self.bounce_residuals.leftover[other])
        bounce[tissue] *= np.exp(slow_waves(model.wavelength_nm, int(tissue.sum()), 0.03, rng))
        bounce *= 1 + stray[:, None] * rng.normal(0, 0.02, (count, 1))  # an odd medium may be only a drifted lamp
        bounce += tissue[:, None] * rng.uniform(-0.1, 0.1, (count, 1)).clip(0)  # a wet surface shines
        return glow, bounce, amounts[:, -1] * self.unit_uM, escape * amounts[:, -1:] * model.emission[-1]

    def _amounts(self, stray: NDArray[np.bool_], rng: np.random.Generator) -> Array:
        """Blend the media of three phantoms and move a little, or far if `stray`; then draw a concentration."""
        known, count, shift = self.known, len(stray), _shift(self.known, 0.02)
        three = np.log(known + shift)[rng.integers(len(known), size=(count, 3))]
        blend = np.einsum("sp,spt->st", rng.dirichlet([0.5] * 3, count), three)
        blend += np.where(stray[:, None], rng.normal(0, 0.6, blend.shape), rng.uniform(-0.15, 0.15, blend.shape))
        amounts = np.maximum(np.exp(blend) - shift, np.minimum(known.min(0), 0))
        least, most = known[known[:, -1] > 0, -1].min(), known[:, -1].max()
        faint, usual = least * rng.uniform(-0.3, 1.2, count).clip(0), least * (1.3 * most / least) ** rng.random(count)
        amounts[:, 0], amounts[:, -1] = 1, np.where(rng.random(count) < _FAINT_SHARE, faint, usual)
        return amounts

    def _autofluorescent(self, per_scattering: Array, rng: np.random.Generator) -> Array:
        """Return, for a third of the samples, a weak blue absorption over scattering: at excitation, then in each band.

        Whatever fluoresces also absorbs. The excitation is taken to lie just short of the first band.
        """
        each, axis = (len(per_scattering), 1), np.r_[self.model.wavelength_nm[0] - 15, self.model.wavelength_nm]
        medium = np.abs(per_scattering[:, :-1] @ self.model.absorption[:-1]).max(1, keepdims=True)
        size = medium * (rng.random(each) < 1 / 3) * 10 ** rng.uniform(-2.5, -0.8, each)
        return size * np.exp(-0.5 * ((axis - rng.uniform(340, 450, each)) / rng.uniform(30, 80, each)) ** 2)

    def _as_tissue(self, per_scattering: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return absorption over scattering, in the bands and at excitation.

        Blood is less saturated, there may be melanin and a photoproduct, and water and the slope of
        scattering differ.
        """
        model, each = self.model, (len(per_scattering), 1)
        axis = model.wavelength_nm.clip(300, 1000)
        reduced = haemoglobin_mua(axis, saturation=0) / haemoglobin_mua(axis, saturation=1)
        water = per_scattering[:, :1] * model.absorption[0] * rng.uniform(0.5, 1.2, each)
        blood = per_scattering[:, 1:-1] @ model.absorption[1:-1]
        blood *= 1 + rng.uniform(-0.2, 0.7, each).clip(0) * (reduced - 1)
        pigment = np.abs(blood).max(1, keepdims=True) * (rng.random(each) < 0.5) * 10 ** rng.uniform(-3, -0.7, each)
        ratio = water + blood + per_scattering[:, -1:] * model.absorption[-1]
        ratio += pigment * melanin_mua(axis) / melanin_mua(axis[0])
        # The photoproduct absorbs just short of where it emits, about as much as what it came from did at its peak.
        source = np.maximum(per_scattering[:, -1:], per_scattering[:, :1]) * model.absorption[-1, self.peak]
        centre = PHOTOPRODUCT_NM + rng.uniform(-18, -2, each)
        ratio += source * rng.uniform(-3, 2, each).clip(0) * np.exp(-0.5 * ((axis - centre) / 11) ** 2)
        tilt = (axis / axis[0]) ** rng.normal(0, 0.5, each)
        return ratio * tilt, per_scattering @ model.excitation[:, None] + pigment
