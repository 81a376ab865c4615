"""How far a pixel lies from what a network was trained on."""

from dataclasses import dataclass

import numpy as np

from hsqtool.quantify.conditions import MOST_REFLECTANCE
from hsqtool.quantify.defaults import NOVELTY_MARGIN
from hsqtool.quantify.features import DARKEST, SUMMARIES, Encoded, Float32s, library_of, mean_square

_EDGE_PERCENTILE = 99.9
_NOISE_MARGIN = 5.0
_DARKEST_BLUE, _DARKEST_PEAK, _BRIGHTEST = 0.01, 0.02, 1.2
"""Outside these reflectances a lack of fluorescence shows nothing: the dye itself may be what absorbs."""


def _distances(encoded: Encoded) -> tuple[Float32s, Float32s]:
    """Return the Mahalanobis distances, per band, of the fluorescence's shape and of the reflectance."""
    bands = (len(encoded.inputs) - SUMMARIES) // 2
    xp = library_of(encoded.inputs)
    return xp.sqrt(mean_square(encoded.inputs[:bands])), xp.sqrt(mean_square(encoded.inputs[bands:-SUMMARIES]))


def _crude(signal: Float32s, reflectance: Float32s, peak: int) -> Float32s:
    """Return a dual-band estimate with both exponents one half, up to a factor."""
    return signal / library_of(signal).sqrt(reflectance[0].clip(DARKEST) * reflectance[peak].clip(DARKEST))


@dataclass(frozen=True)
class Novelty:
    """Novelty is the largest of six measures, each divided by its limit, so that 1 is the edge of the training data.

    The fifth is how far the concentration is below zero, and its limit follows from the noise. The sixth is a
    reflectance that no sample has. Its distance would not show that, since brightness is one direction among many.

    Attributes
    ----------
    limits
        Of the fluorescence's distance, the reflectance's distance, the fluorescence's level and the
        concentration in µM.
    blank_uM
        A concentration below this counts as no photosensitizer.
    peak, crude_uM
        The peak band, and the factor of a crude estimate that holds its form where the network has
        seen nothing.
    """

    limits: Float32s
    blank_uM: Float32s
    peak: Float32s
    crude_uM: Float32s

    @classmethod
    def fit(
        cls, encoded: Encoded, reflectance: Float32s, truth_uM: Float32s, *, peak: int, range_uM: tuple[float, float]
    ) -> "Novelty":
        """Fit to training samples. `range_uM` holds the weakest phantom, and the most that training covers."""
        glow, bounce, level = (np.percentile(each, _EDGE_PERCENTILE) for each in (*_distances(encoded), encoded.level))
        limits = NOVELTY_MARGIN * np.array([glow, max(bounce, 1e-6), 2 * level, range_uM[1]], np.float32)
        clear = (truth_uM >= range_uM[0] / 2) & (encoded.signal > 0)
        factor = np.median(truth_uM[clear] / _crude(encoded.signal, reflectance, peak)[clear])
        return cls(limits, np.array(range_uM[0] / 2, np.float32), np.array(peak), np.array(factor))

    @property
    def limit_uM(self) -> float:
        """The highest concentration that is not novel."""
        return float(self.limits[-1])

    def measure(
        self, encoded: Encoded, reflectance: Float32s, concentration_uM: Float32s, noise_uM: Float32s
    ) -> tuple[Float32s, Float32s]:
        """Return each pixel's novelty, and that of its fluorescence alone. `reflectance` is ``(band, pixel)``."""
        glow, bounce = _distances(encoded)
        xp = library_of(concentration_uM)
        glow_limit, bounce_limit, level_limit, limit_uM = self.limits
        glow = xp.maximum(glow / glow_limit, encoded.level / level_limit)
        brightness = reflectance[int(self.peak)] / MOST_REFLECTANCE
        bounce = xp.maximum(bounce / bounce_limit, brightness * (brightness > 1))
        strength = abs(concentration_uM) / limit_uM
        # No sample is negative beyond its noise; a dark that was too bright makes it so.
        negative = -concentration_uM / (self.blank_uM + _NOISE_MARGIN * noise_uM)
        return xp.maximum(xp.maximum(glow, bounce), xp.maximum(strength, negative)), glow

    def if_blank(self, signal: Float32s, reflectance: Float32s, familiar_glow: Float32s) -> tuple[Float32s, Float32s]:
        """Return a concentration and its uncertainty for novel pixels: NaN, unless they plainly hold no dye."""
        crude = self.crude_uM * _crude(signal, reflectance, int(self.peak))
        lit = (reflectance[0] > _DARKEST_BLUE) & (reflectance[int(self.peak)] > _DARKEST_PEAK)
        lit &= library_of(signal).amax(reflectance, 0) < _BRIGHTEST
        crude[~(lit & familiar_glow & (abs(crude) < self.blank_uM))] = np.nan
        return crude, abs(crude) + self.blank_uM / 4
