"""Training samples: real pixels and virtual phantoms, with noise and with what tissue adds."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError
from hsqtool.numerics.smoothing import Smoother
from hsqtool.optics.materials import haemoglobin_mua, melanin_mua
from hsqtool.quantify.study import Study
from hsqtool.quantify.surrogate import Array, fit_surrogate

PHOTOPRODUCT_NM = 675.0
_REAL_SHARE, _FAINT_SHARE, _TISSUE_SHARE, _STRAY_SHARE, _OTHER_NOISE_SHARE = 0.02, 0.2, 0.25, 0.1, 0.25
_LEAST_NOISE = 5e-4


@dataclass(frozen=True)
class Samples:
    """Labelled spectra, ``(sample, band)``.

    `signal` is the photosensitizer's own fluorescence in its peak band. `like_phantom` marks
    samples whose reflectance is that of a phantom, with the phantoms' noise.
    """

    fluorescence: Array
    reflectance: Array
    concentration_uM: Array
    signal: Array
    like_phantom: NDArray[np.bool_]

    def by_band(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return fluorescence and reflectance as ``(band, sample)``."""
        return self.fluorescence.T.astype(np.float32), self.reflectance.T.astype(np.float32)

    @classmethod
    def join(cls, parts: "list[Samples]") -> "Samples":
        """Return several sets as one."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Augmentation:
    """What training adds to the measured pixels. Noise is always added."""

    virtual_phantoms: bool = True
    tissue: bool = True
    reflectance_drift: float = 0.0


class Sampler:
    """Draws training samples from a study."""

    def __init__(self, study: Study, adding: Augmentation) -> None:
        self.study, self.adding, self.wavelength_nm = study, adding, study.wavelength_nm
        dosed = study.concentration_uM > 0
        if len(set(study.concentration_uM[dosed])) < 2:
            raise DataError(f"{study.name}: training needs phantoms of at least two concentrations above zero")
        self.peak = study.peak_band()
        self.typical_signal = float(np.median(study.fluorescence[dosed, self.peak]))
        self.floor = 0.02 * float(np.percentile(np.abs(study.fluorescence[dosed]).max(1), 10))
        if not (self.typical_signal > 0 and np.all(study.reflectance > 0)):
            raise DataError(
                f"{study.name}: the mean reflectance in every band, and the peak fluorescence, must be above zero"
            )
        self._controls = study.pixels[0][~dosed[study.pixels[2]]]
        self._fit_noise()
        self.misfit: float | None = None
        if adding.virtual_phantoms:
            self._fit_surrogate()

    def _fit_noise(self) -> None:
        """Estimate variance as read noise plus shot noise, from the scatter of each phantom's pixels."""
        phantoms, glow, bounce = self.study.phantoms, self.study.fluorescence, self.study.reflectance
        glow_variance = np.array([_variance(phantom.fluorescence, 0.005) for phantom in phantoms])
        bounce_variance = np.array([_variance(phantom.reflectance, 0.005) for phantom in phantoms])
        bright = glow > 0.2 * self.typical_signal
        self._shot = max(float(np.median(glow_variance[bright] / glow[bright])), _LEAST_NOISE**2 * self.typical_signal)
        self._read = np.median(glow_variance - self._shot * glow, axis=0).clip((0.01 * self.floor) ** 2)
        self._bounce_shot = np.median(bounce_variance / bounce, axis=0).clip(_LEAST_NOISE**2)

    def _fit_surrogate(self) -> None:
        phantoms = self.study.phantoms
        known = [index for index, phantom in enumerate(phantoms) if phantom.recipe is not None]
        use_recipes = 2 * len(known) > np.count_nonzero(self.study.concentration_uM)
        used = self.study.only(known if use_recipes else np.flatnonzero(self.study.concentration_uM).tolist())
        recipes = np.array([phantom.recipe for phantom in used.phantoms]) if use_recipes else None
        if recipes is not None:
            recipes = recipes[:, np.ptp(recipes, axis=0) > 0]
        self._surrogate, self._amounts = fit_surrogate(
            self.wavelength_nm, used.fluorescence, used.reflectance, used.concentration_uM, recipes, floor=self.floor
        )
        self._unit_uM = used.concentration_uM.mean()
        glow, bounce = self._surrogate.predict(self._amounts)
        residuals = (used.fluorescence - glow) / (np.abs(glow) + self.floor), np.log(used.reflectance / bounce)
        self._shift = 0.1 - np.minimum(self._amounts.min(0), 0)
        self._residuals = [Smoother.fit(np.log(self._amounts + self._shift), values) for values in residuals]
        self.misfit = float(np.sqrt(np.mean(self._residuals[1].leftover ** 2)))

    def draw(self, count: int, rng: np.random.Generator) -> Samples:
        """Return `count` samples."""
        real = round(count * _REAL_SHARE) if self.adding.virtual_phantoms else count
        parts = [self._real(real, rng), *([self._virtual(count - real, rng)] if count > real else [])]
        samples = Samples.join(parts)
        drift = rng.normal(1, self.adding.reflectance_drift, (count, 1))
        np.multiply(samples.reflectance, drift, out=samples.reflectance)
        return self._with_tissue_light(samples, rng)

    def held_out(self, study: Study, count: int, rng: np.random.Generator) -> Samples:
        """Return pixels of other phantoms as measured, many with tissue's light added, for validation."""
        return self._with_tissue_light(self._measured(study, count, rng), rng)

    def _measured(self, study: Study, count: int, rng: np.random.Generator) -> Samples:
        glow, bounce, owner = study.pixels
        sizes = np.bincount(owner)
        phantom = rng.integers(len(sizes), size=count)
        pixel = (np.cumsum(sizes) - sizes)[phantom] + rng.integers(sizes[phantom])
        truth = study.concentration_uM[phantom]
        return Samples(
            glow[pixel], bounce[pixel], truth, np.where(truth > 0, study.fluorescence[phantom, self.peak], 0), truth > 0
        )

    def _real(self, count: int, rng: np.random.Generator) -> Samples:
        samples = self._measured(self.study, count, rng)
        glow, bounce = self._noisy(samples.fluorescence, samples.reflectance, rng.random(count), rng)
        return replace(samples, fluorescence=glow, reflectance=bounce)

    def _recipes(self, stray: NDArray[np.bool_], rng: np.random.Generator) -> Array:
        """Blend the media of three phantoms and move a little, or far if `stray`; then draw a concentration."""
        known, count = self._amounts, len(stray)
        shift = self._shift - 0.08
        blend = np.einsum(
            "sp,spt->st",
            rng.dirichlet([0.5] * 3, count),
            np.log(known + shift)[rng.integers(len(known), size=(count, 3))],
        )
        blend += np.where(stray[:, None], rng.normal(0, 0.6, blend.shape), rng.uniform(-0.15, 0.15, blend.shape))
        amounts = np.maximum(np.exp(blend) - shift, np.minimum(known.min(0), 0))
        least, most = known[known[:, -1] > 0, -1].min(), known[:, -1].max()
        faint = least * rng.uniform(-0.3, 1.2, count).clip(0)
        amounts[:, 0] = 1
        amounts[:, -1] = np.where(
            rng.random(count) < _FAINT_SHARE, faint, least * (1.3 * most / least) ** rng.random(count)
        )
        return amounts

    def _virtual(self, count: int, rng: np.random.Generator) -> Samples:
        """Return the surrogate's spectra plus its residuals: their smooth part, and scatter like the phantoms'."""
        model, kind = self._surrogate, rng.random(count) if self.adding.tissue else np.ones(count)
        tissue, stray = kind < _TISSUE_SHARE, kind < _TISSUE_SHARE + _STRAY_SHARE
        amounts = self._recipes(stray, rng)
        inside = np.log(amounts.clip(self._amounts.min(0), self._amounts.max(0)) + self._shift)
        other, size = rng.integers(len(self._amounts), size=count), rng.normal(size=(count, 1))
        residuals = [smooth(inside) + size * smooth.leftover[other] for smooth in self._residuals]
        scattering = amounts @ model.scattering[:, None]
        per_scattering = amounts / scattering
        excited, ratio = per_scattering @ model.excitation[:, None], per_scattering @ model.absorption
        ratio[tissue], excited[tissue] = self._as_tissue(per_scattering[tissue], rng)
        unit, bounce = model.spectra(np.ones(1), excited, ratio, scattering)
        glow = unit * (amounts @ model.emission)
        glow += residuals[0] * (np.abs(glow) + self.floor)
        bounce *= np.exp(residuals[1] + tissue[:, None] * self._smooth(count, 0.03, rng))
        bounce += tissue[:, None] * rng.uniform(-0.1, 0.1, (count, 1)).clip(0)  # a wet surface shines
        level = np.where(rng.random(count) < _OTHER_NOISE_SHARE, np.exp(rng.uniform(np.log(0.25), np.log(6), count)), 1)
        signal = unit[:, self.peak] * amounts[:, -1] * model.emission[-1, self.peak]
        return Samples(
            *self._noisy(glow, bounce, level, rng), amounts[:, -1] * self._unit_uM, signal, ~stray & (level == 1)
        )

    def _as_tissue(self, per_scattering: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return absorption over scattering, in the bands and at excitation, with blood less saturated, some melanin,
        other water content and another slope of scattering."""
        model, count = self._surrogate, len(per_scattering)
        axis = self.wavelength_nm.clip(300, 1000)
        reduced = haemoglobin_mua(axis, saturation=0) / haemoglobin_mua(axis, saturation=1)
        water = per_scattering[:, :1] * model.absorption[0] * rng.uniform(0.5, 1.2, (count, 1))
        blood = (
            per_scattering[:, 1:-1]
            @ model.absorption[1:-1]
            * (1 + rng.uniform(-0.2, 0.7, (count, 1)).clip(0) * (reduced - 1))
        )
        excited = per_scattering @ model.excitation[:, None]
        pigment = np.abs(blood).max(1, keepdims=True) * np.where(
            rng.random((count, 1)) < 0.5, 0, 10 ** rng.uniform(-3, -0.7, (count, 1))
        )
        ratio = (
            water
            + blood
            + per_scattering[:, -1:] * model.absorption[-1]
            + pigment * melanin_mua(axis) / melanin_mua(axis[0])
        )
        return ratio * (axis / axis[0]) ** rng.normal(0, 0.5, (count, 1)), excited + pigment

    def _smooth(self, count: int, size: float, rng: np.random.Generator) -> Array:
        """Return random slow waves over the bands."""
        phase = np.pi * (self.wavelength_nm - self.wavelength_nm[0]) / np.ptp(self.wavelength_nm)
        orders = np.arange(8)[:, None]
        return rng.normal(0, size, (count, 8)) @ (np.cos(orders * phase) / (1 + orders))

    def _noisy(self, glow: Any, bounce: Any, level: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        noise = rng.standard_normal((2, *glow.shape), np.float32) * level[:, None]
        return (
            glow + noise[0] * np.sqrt(self._read + self._shot * glow.clip(0)),
            bounce + noise[1] * np.sqrt(self._bounce_shot * bounce.clip(0)),
        )

    def _with_tissue_light(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """Return samples of which most have autofluorescence, and some a photoproduct, with their shot noise."""
        if not self.adding.tissue:
            return samples
        count, axis = len(samples.signal), self.wavelength_nm

        def uniform(low: float, high: float) -> Array:
            return rng.uniform(low, high, (count, 1))

        def band(centre: Array, rise: Array, fall: Array) -> Array:
            offset = (axis - centre).astype(np.float32)
            return np.exp(-0.5 * np.minimum((offset / np.where(offset < 0, rise, fall)) ** 2, 100))

        # Collagen, NADH and flavins, then lipopigments; blood absorbs some on its way out, and so does a filter.
        glow = band(uniform(430, 540), uniform(20, 60), uniform(35, 110))
        glow += band(uniform(450, 560), uniform(15, 50), uniform(25, 90)) * uniform(-1, 1).clip(0)
        glow += band(uniform(550, 630), uniform(35, 70), uniform(45, 90)) * uniform(-0.6, 0.6).clip(0)
        escape = samples.reflectance.clip(1e-3) ** uniform(0, 1)
        glow *= escape * np.exp(self._smooth(count, 0.15, rng))
        glow /= 1 + np.exp(((uniform(300, 500) - axis) / uniform(2, 8)).clip(-50, 50))
        glow /= np.maximum(glow.max(1, keepdims=True), 0.05)
        glow *= self.typical_signal * 10 ** uniform(-1.7, 0.8) * (uniform(0, 1) < 0.6)
        if len(self._controls):
            control = self._controls[rng.integers(len(self._controls), size=count)]
            glow = np.where(uniform(0, 1) < 0.2, control * 2 ** uniform(-2, 1), glow)
        if abs(axis[self.peak] - PHOTOPRODUCT_NM) > 25:
            amount = np.maximum(samples.signal[:, None], 0.3 * self.typical_signal) * uniform(-1, 0.5).clip(0)
            width = uniform(8, 15)
            glow += amount * band(PHOTOPRODUCT_NM + uniform(-5, 3), width, width * uniform(1, 1.3))
        glow += rng.standard_normal(glow.shape, np.float32) * np.sqrt(self._shot * glow.clip(0))
        return replace(samples, fluorescence=samples.fluorescence + glow)


def _variance(pixels: NDArray[np.float32], assumed: float) -> Array:
    """Return each band's variance; for too few pixels, that of an `assumed` relative noise."""
    if len(pixels) < 4:
        return np.square(assumed * pixels.mean(0, np.float64))
    return pixels.var(0, np.float64, ddof=1)
