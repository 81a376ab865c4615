"""How far a pixel lies from what a network was trained on."""

import math
from dataclasses import dataclass

import numpy as np

from hsqtool.quantify.conditions import MOST_REFLECTANCE
from hsqtool.quantify.defaults import NOVELTY_MARGIN
from hsqtool.quantify.features import DARKEST, Encoded, Features, Float32s, library_of, mean_square

_EDGE_PERCENTILE = 99.9
_GAIN_PERCENTILES = (0.5, 99.5)
"""The tail beyond, of the darkest skins and the noisiest samples, is so long that it would hide a wrong white."""
_LEAST_LOG_GAIN = math.log(1.5)
"""A lamp's drift is not novel, however steady the training samples were."""
_NOISE_MARGIN = 5.0
_FAMILIAR_GLOW = 0.75
"""Of the novelty limit. A pixel can pass as blank only if its fluorescence is within this."""
_DARKEST_BLUE, _DARKEST_PEAK, _BRIGHTEST = 0.01, 0.02, 1.2
"""Outside these reflectances a lack of fluorescence shows nothing: the dye itself may be what absorbs."""


def _distances(encoded: Encoded) -> tuple[Float32s, Float32s]:
    """Return the Mahalanobis distances, per band, of the fluorescence's shape and of the reflectance."""
    xp = library_of(encoded.inputs)
    return xp.sqrt(mean_square(encoded.glow)), xp.sqrt(mean_square(encoded.bounce))


def _gain_weights(bounce: Float32s, per_log_gain: Float32s) -> Float32s:
    """Return the weights, and last the offset, that best estimate the logarithm of a factor on the reflectance.

    This is generalised least squares. `bounce` is the whitened reflectance of training samples, ``(band, sample)``,
    and `per_log_gain` how that moves. A network that ignores reflectance gets zeros.
    """
    if not per_log_gain.any():
        return np.zeros(len(bounce) + 1, np.float32)
    covariance = np.atleast_2d(np.cov(bounce, dtype=np.float64))
    weights = np.linalg.lstsq(covariance, per_log_gain)[0]
    weights /= weights @ per_log_gain
    return np.r_[weights, -weights @ bounce.mean(1, np.float64)].astype(np.float32)


def _log_gain(weights: Float32s, encoded: Encoded) -> Float32s:
    """Return the logarithm of how much brighter each reflectance is than is usual for its shape."""
    return weights[:-1] @ encoded.bounce + weights[-1]


def _crude(signal: Float32s, reflectance: Float32s, peak: int) -> Float32s:
    """Return a dual-band estimate with both exponents one half, up to a factor."""
    return signal / library_of(signal).sqrt(reflectance[0].clip(DARKEST) * reflectance[peak].clip(DARKEST))


@dataclass(frozen=True)
class Novelty:
    """Novelty is the largest of several measures, each divided by its limit, so that 1 is the edge of training.

    Besides those with limits below, there are a concentration under zero, whose limit follows from the noise, and a
    reflectance that no sample can have.

    Attributes
    ----------
    limits
        Of the fluorescence's distance, the reflectance's distance, the fluorescence's level and the
        concentration in µM.
    gain_weights, log_gain_limits
        What estimates a factor on the reflectance, as from a wrong white or a shadow, and the lowest and highest
        logarithm of that. The distance would not show it, since brightness is one direction among many.
    blank_uM
        A concentration below this counts as no photosensitizer.
    peak, crude_uM
        The peak band, and the factor of a crude estimate that holds its form where the network has
        seen nothing.
    """

    limits: Float32s
    gain_weights: Float32s
    log_gain_limits: Float32s
    blank_uM: Float32s
    peak: Float32s
    crude_uM: Float32s

    @classmethod
    def fit(
        cls,
        features: Features,
        encoded: Encoded,
        reflectance: Float32s,
        truth_uM: Float32s,
        *,
        peak: int,
        range_uM: tuple[float, float],
    ) -> "Novelty":
        """Fit to training samples. `range_uM` holds the weakest phantom, and the most that training covers."""
        glow, bounce, level = (np.percentile(each, _EDGE_PERCENTILE) for each in (*_distances(encoded), encoded.level))
        limits = NOVELTY_MARGIN * np.array([glow, max(bounce, 1e-6), 2 * level, range_uM[1]], np.float32)
        gain_weights = _gain_weights(encoded.bounce, features.per_log_gain)
        dim, bright = NOVELTY_MARGIN * np.percentile(_log_gain(gain_weights, encoded), _GAIN_PERCENTILES)
        clear = (truth_uM >= range_uM[0] / 2) & (encoded.signal > 0)
        factor = np.median(truth_uM[clear] / _crude(encoded.signal, reflectance, peak)[clear])
        return cls(
            limits=limits,
            gain_weights=gain_weights,
            log_gain_limits=np.array([min(dim, -_LEAST_LOG_GAIN), max(bright, _LEAST_LOG_GAIN)], np.float32),
            blank_uM=np.array(range_uM[0] / 2, np.float32),
            peak=np.array(peak),
            crude_uM=np.array(factor),
        )

    @property
    def limit_uM(self) -> float:
        """The highest concentration that is not novel."""
        return float(self.limits[-1])

    @property
    def gain_limits(self) -> list[float] | None:
        """The lowest and highest factor on a usual reflectance that are not novel; None if nothing estimates it."""
        return np.exp(self.log_gain_limits).tolist() if self.gain_weights.any() else None

    def measure(
        self, encoded: Encoded, reflectance: Float32s, concentration_uM: Float32s, noise_uM: Float32s
    ) -> tuple[Float32s, Float32s]:
        """Return each pixel's novelty, and the part that would mislead `if_blank`. `reflectance` is ``(band, pixel)``.

        That part is unfamiliar fluorescence, and a familiar shape of reflectance at the wrong brightness. An
        unfamiliar shape does not show how bright it should be.
        """
        glow, bounce = _distances(encoded)
        xp = library_of(concentration_uM)
        glow_limit, bounce_limit, level_limit, limit_uM = self.limits
        glow = xp.maximum(glow / glow_limit, encoded.level / level_limit)
        log_gain = _log_gain(self.gain_weights, encoded)
        dim_limit, bright_limit = self.log_gain_limits
        gain = xp.maximum(log_gain / dim_limit, log_gain / bright_limit)
        is_familiar_shape = bounce <= bounce_limit
        glint = reflectance[int(self.peak)] / MOST_REFLECTANCE
        bounce = xp.maximum(bounce / bounce_limit, xp.maximum(gain, glint * (glint > 1)))
        strength = abs(concentration_uM) / limit_uM
        # No sample is negative beyond its noise; a dark that was too bright makes it so.
        negative = -concentration_uM / (self.blank_uM + _NOISE_MARGIN * noise_uM)
        novelty = xp.maximum(xp.maximum(glow, bounce), xp.maximum(strength, negative))
        return novelty, xp.maximum(glow / _FAMILIAR_GLOW, gain * is_familiar_shape)

    def if_blank(self, signal: Float32s, reflectance: Float32s, may_be_blank: Float32s) -> tuple[Float32s, Float32s]:
        """Return a concentration and its uncertainty for novel pixels: NaN, unless they plainly hold no dye."""
        crude = self.crude_uM * _crude(signal, reflectance, int(self.peak))
        lit = (reflectance[0] > _DARKEST_BLUE) & (reflectance[int(self.peak)] > _DARKEST_PEAK)
        lit &= library_of(signal).amax(reflectance, 0) < _BRIGHTEST
        crude[~(lit & may_be_blank & (abs(crude) < self.blank_uM))] = np.nan
        return crude, abs(crude) + self.blank_uM / 4
