"""How far a pixel lies from what a network was trained on."""

from dataclasses import dataclass

import numpy as np

from hsqtool.quantify.features import SUMMARIES, Encoded, Floats, library_of, mean_square

MARGIN = 1.25
"""Each limit lies this many times beyond what training covers."""
_NOISE_MARGIN = 5.0
_DARKEST_BLUE, _DARKEST_PEAK, _BRIGHTEST = 0.01, 0.02, 1.2
"""Outside these reflectances a lack of fluorescence shows nothing: the dye itself may be what absorbs."""


def _distances(encoded: Encoded) -> tuple[Floats, Floats]:
    """Return the Mahalanobis distances, per band, of the fluorescence's shape and of the reflectance."""
    bands, xp = (len(encoded.inputs) - SUMMARIES) // 2, library_of(encoded.inputs)
    return xp.sqrt(mean_square(encoded.inputs[:bands])), xp.sqrt(mean_square(encoded.inputs[bands:-SUMMARIES]))


def _crude(signal: Floats, reflectance: Floats, peak: int) -> Floats:
    """Return a dual-band estimate with both exponents one half, up to a factor."""
    return signal / library_of(signal).sqrt(reflectance[0].clip(0.003) * reflectance[peak].clip(0.003))


@dataclass(frozen=True)
class Novelty:
    """Novelty is the largest of five measures, each divided by its limit, so that 1 is the edge of the training data.

    The fifth is how far the concentration is below zero, and its limit follows from the noise.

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

    limits: Floats
    blank_uM: Floats
    peak: Floats
    crude_uM: Floats

    @classmethod
    def fit(
        cls, encoded: Encoded, reflectance: Floats, truth_uM: Floats, *, peak: int, range_uM: tuple[float, float]
    ) -> "Novelty":
        """Fit to training samples. `range_uM` holds the weakest phantom, and the most that training covers."""
        edges = [np.percentile(measure, 99.9) for measure in (*_distances(encoded), encoded.level)]
        limits = MARGIN * np.array([edges[0], max(edges[1], 1e-6), 2 * edges[2], range_uM[1]], np.float32)
        clear = (truth_uM >= range_uM[0] / 2) & (encoded.signal > 0)
        factor = np.median(truth_uM[clear] / _crude(encoded.signal, reflectance, peak)[clear])
        return cls(limits, np.array(range_uM[0] / 2, np.float32), np.array(peak), np.array(factor))

    def measure(self, encoded: Encoded, concentration_uM: Floats, noise_uM: Floats) -> tuple[Floats, Floats]:
        """Return each pixel's novelty, and that of its fluorescence alone."""
        (glow, bounce), xp = _distances(encoded), library_of(concentration_uM)
        glow = xp.maximum(glow / self.limits[0], encoded.level / self.limits[2])
        strength = abs(concentration_uM) / self.limits[3]
        # No sample is negative beyond its noise; a dark that was too bright makes it so.
        negative = -concentration_uM / (self.blank_uM + _NOISE_MARGIN * noise_uM)
        return xp.maximum(xp.maximum(glow, bounce / self.limits[1]), xp.maximum(strength, negative)), glow

    def if_blank(self, signal: Floats, reflectance: Floats, familiar_glow: Floats) -> tuple[Floats, Floats]:
        """Return a concentration and its uncertainty for novel pixels: NaN, unless they plainly hold no dye."""
        crude = self.crude_uM * _crude(signal, reflectance, int(self.peak))
        lit = (reflectance[0] > _DARKEST_BLUE) & (reflectance[int(self.peak)] > _DARKEST_PEAK)
        lit &= library_of(signal).amax(reflectance, 0) < _BRIGHTEST
        crude[~(lit & familiar_glow & (abs(crude) < self.blank_uM))] = np.nan
        return crude, abs(crude) + self.blank_uM / 4
