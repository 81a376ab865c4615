"""Training samples: real pixels and virtual phantoms, with noise and with what tissue adds."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError
from hsqtool.quantify.study import Study
from hsqtool.quantify.surrogate import Array
from hsqtool.quantify.virtual import PHOTOPRODUCT_NM, VirtualPhantoms, slow_waves

_REAL_SHARE, _TISSUE_SHARE, _STRAY_SHARE, _OTHER_NOISE_SHARE = 0.02, 0.25, 0.1, 0.25
_LEAST_NOISE = 5e-4
_MOST_ESTIMATED = 100  # estimating recipes takes time as the square of their number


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
        self.virtual: VirtualPhantoms | None = None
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
        """Fit with the listed recipes; or with estimated ones, if those are too few or leave much unexplained."""
        phantoms, fits = self.study.phantoms, []
        dosed = self.study.only(np.flatnonzero(self.study.concentration_uM).tolist())
        listed = self.study.only([index for index, phantom in enumerate(phantoms) if phantom.recipe is not None])
        if 2 * len(listed.phantoms) > len(dosed.phantoms):
            recipes = np.array([phantom.recipe for phantom in listed.phantoms])
            recipes = recipes[:, np.ptp(recipes, axis=0) > 0]
            if len(recipes) > recipes.shape[1] + 2:
                fits.append(VirtualPhantoms.fit(listed, recipes, self.floor))
        if not fits or fits[0].misfit > 0.02:
            some = np.random.default_rng(0).permutation(len(dosed.phantoms))[:_MOST_ESTIMATED]
            fits.append(VirtualPhantoms.fit(dosed.only(sorted(some)), None, self.floor))
        self.virtual = min(fits, key=lambda fit: fit.misfit)

    def draw(self, count: int, rng: np.random.Generator) -> Samples:
        """Return `count` samples."""
        real = round(count * _REAL_SHARE) if self.virtual else count
        samples = self._real(real, rng)
        if self.virtual:
            samples = Samples.join([samples, self._virtual(self.virtual, count - real, rng)])
        drift = rng.normal(1, self.adding.reflectance_drift, (count, 1))
        np.multiply(samples.reflectance, drift, out=samples.reflectance)
        return self._lit(self._with_tissue_light(samples, rng))

    def held_out(self, study: Study, count: int, rng: np.random.Generator) -> Samples:
        """Return pixels of other phantoms as measured, many with tissue's light added, for validation."""
        return self._lit(self._with_tissue_light(self._measured(study, count, rng), rng))

    def _lit(self, samples: Samples) -> Samples:
        samples.fluorescence[:, : self.study.unlit] = 0
        return samples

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

    def _virtual(self, virtual: VirtualPhantoms, count: int, rng: np.random.Generator) -> Samples:
        kind = rng.random(count) if self.adding.tissue else np.ones(count)
        tissue, stray = kind < _TISSUE_SHARE, kind < _TISSUE_SHARE + _STRAY_SHARE
        glow, bounce, truth, own = virtual.draw(tissue, stray, rng, adds_tissue=self.adding.tissue)
        level = np.exp(rng.uniform(np.log(0.25), np.log(6), count))
        level[rng.random(count) >= _OTHER_NOISE_SHARE] = 1
        return Samples(*self._noisy(glow, bounce, level, rng), truth, own[:, self.peak], ~stray & (level == 1))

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
        glow *= escape * np.exp(slow_waves(axis, count, 0.15, rng))
        glow /= 1 + np.exp(((uniform(300, 500) - axis) / uniform(2, 8)).clip(-50, 50))
        glow /= np.maximum(glow.max(1, keepdims=True), 0.05)
        glow *= self.typical_signal * 10 ** uniform(-1.7, 0.8) * (uniform(0, 1) < 0.6)
        if len(self._controls):
            control = self._controls[rng.integers(len(self._controls), size=count)]
            glow = np.where(uniform(0, 1) < 0.2, control * 2 ** uniform(-2, 1), glow)
        if abs(axis[self.peak] - PHOTOPRODUCT_NM) > 25:
            amount = np.maximum(samples.signal[:, None], 0.3 * self.typical_signal) * uniform(-2, 1).clip(0)
            width = uniform(8, 15)
            glow += amount * band(PHOTOPRODUCT_NM + uniform(-10, 3), width, width * uniform(1, 1.3))
        glow += rng.standard_normal(glow.shape, np.float32) * np.sqrt(self._shot * glow.clip(0))
        return replace(samples, fluorescence=samples.fluorescence + glow)


def _variance(pixels: NDArray[np.float32], assumed: float) -> Array:
    """Return each band's variance; for too few pixels, that of an `assumed` relative noise."""
    if len(pixels) < 4:
        return np.square(assumed * pixels.mean(0, np.float64))
    return pixels.var(0, np.float64, ddof=1)
