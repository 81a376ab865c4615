"""What oximetry's network is given, and what its outputs stand for. Arrays are ``(feature, pixel)``."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hsqtool.numerics.arrays import Flags
from hsqtool.optics.tissue_kinds import KINDS
from hsqtool.quantify.defaults import NOVELTY_MARGIN
from hsqtool.quantify.features import Float32s, mean_square

QUANTITIES = 3
"""Saturation, blood and melanin. The outputs are their values, the logarithms of their spreads, and `NOT_TISSUE`."""
NOT_TISSUE = 2 * QUANTITIES
"""The output that holds the logarithm of the odds that a spectrum is something else."""

_MOST_COMPONENTS = 28
_SUMMARIES = 3
"""Brightness, roughness and scattering follow the components."""
_PEDESTAL = 0.05
"""Of a spectrum's mean. It is added before the logarithm, since noise takes dark bands below zero."""
_EDGE_PERCENTILE = 99.9
_USUAL_BRIGHTNESS = 0.25
_USUAL_MUSP_PER_MM = 2.0
_LOG_MUSP_SD = 0.5
"""About that of `KINDS` together."""
_FAINT_MELANIN_PERCENT = 1.0
"""Melanin's scale is even below this, and logarithmic above."""
_USUAL_SATURATION = 0.63
_SATURATION_SD = 0.27
"""The mean over `optics.tissue`, and the unit of the network's output for saturation."""
_GUESS_ERROR = 0.235
"""The standard deviation of saturation over `optics.tissue`, and so the error when a spectrum tells nothing."""
_LEAST_WEIGHT = 0.01
"""Keeps the uncertainty of such a spectrum finite."""


class KnownTissue(NamedTuple):
    """What the user has said, as numbers or ``(pixel,)`` arrays.

    Attributes
    ----------
    kind
        One flag for each of `KINDS` along the first axis, all false if the tissue may be any.
    has_scale
        The spectra are reflectance, and not just proportional to it.
    musp_error
        The relative error of the scattering that is stated; infinite if none is.
    """

    kind: ArrayLike
    has_scale: ArrayLike
    musp_error: ArrayLike

    @property
    def trust(self) -> Float32s:
        """The weight of the stated scattering against that which is usual, from 0 to 1."""
        return 1 / (1 + np.square(np.asarray(self.musp_error, np.float32) / _LOG_MUSP_SD))

    def inputs(self) -> Float32s:
        """Return the network's last inputs."""
        trust = self.trust
        return np.array([*np.asarray(self.kind), self.has_scale, trust, np.sqrt(1 - trust)], np.float32)

    def log_scale(self, musp_per_mm: ArrayLike) -> Float32s:
        """Return how far the stated scattering moves the logarithm of blood, which reflectance shows only over it."""
        return self.trust * np.log(np.asarray(musp_per_mm, np.float32) / _USUAL_MUSP_PER_MM)


def kind_flags(names: ArrayLike) -> Flags:
    """Return `Known.kind` for a name, or for an array of them. Any other text stands for any tissue."""
    return np.array([np.equal(names, kind) for kind in KINDS])


class EncodedReflectance(NamedTuple):
    """The network's first `inputs`; each spectrum's mean; and its distance from tissues', which is 1 at their edge."""

    inputs: Float32s
    brightness: Float32s
    distance: Float32s


@dataclass(frozen=True, eq=False)
class Encoder:
    """The principal components of the logarithm of tissues' spectra, each scaled to a standard deviation of 1.

    Attributes
    ----------
    whitening, centre
        ``(component, channel)``, strongest first, and the components' means, ``(component, 1)``.
    edge
        The root mean square of the components that hardly any tissue reaches.
    """

    whitening: Float32s
    centre: Float32s
    edge: Float32s

    @classmethod
    def fit(cls, spectra: Float32s) -> "Encoder":
        """Fit to ``(channel, sample)`` tissues."""
        shape = _log_shape(spectra, spectra.mean(0))
        shape = shape[:, np.isfinite(shape).all(0)]
        variance, axes = np.linalg.eigh(np.cov(shape))
        # The weakest is left out: the division by the mean has all but fixed it.
        whitening = (axes / np.sqrt(variance)).T[:0:-1].astype(np.float32)
        components = whitening @ shape
        centre = components.mean(1, keepdims=True)
        edge = NOVELTY_MARGIN * np.percentile(np.sqrt(mean_square(components - centre)), _EDGE_PERCENTILE)
        return cls(whitening, centre, np.array(edge, np.float32))

    def encode(self, spectra: Float32s, has_scale: ArrayLike, log_scale: Float32s) -> EncodedReflectance:
        """Encode ``(channel, pixel)`` spectra. Those with a NaN, or a mean that is not above zero, give NaN."""
        count = len(self.whitening)
        kept = min(count, _MOST_COMPONENTS)
        brightness = spectra.mean(0)
        rows = np.empty((count + _SUMMARIES, spectra.shape[1]), np.float32)
        components = np.matmul(self.whitening, _log_shape(spectra, brightness), out=rows[:count])
        components -= self.centre
        strong = min(count // 2, _MOST_COMPONENTS // 2)
        roughness = mean_square(components[strong:])  # which is mostly noise
        distance = np.sqrt((strong * mean_square(components[:strong]) + (count - strong) * roughness) / count)
        rows[kept] = np.log(brightness / _USUAL_BRIGHTNESS) * has_scale
        rows[kept + 1] = np.log(roughness + 1e-3) / 2 + 1
        rows[kept + 2] = np.clip(log_scale / _LOG_MUSP_SD, -3, 3)
        return EncodedReflectance(rows[: kept + _SUMMARIES], brightness, np.asarray(distance / self.edge, np.float32))


def _log_shape(spectra: Float32s, brightness: Float32s) -> Float32s:
    shape = spectra * (1 / np.where(brightness > 0, brightness, np.nan))
    shape += _PEDESTAL
    return np.log(shape.clip(_PEDESTAL / 5, None, out=shape), out=shape)


def as_outputs(saturation: ArrayLike, blood_percent: ArrayLike, melanin: ArrayLike, log_scale: Float32s) -> Float32s:
    """Return the first outputs that would be right for these quantities. `decode` reads them."""
    rows = [
        np.subtract(saturation, _USUAL_SATURATION) / _SATURATION_SD,
        np.log(blood_percent) - log_scale,
        np.log1p(np.divide(melanin, _FAINT_MELANIN_PERCENT)),
    ]
    return np.array(rows, np.float32)


def decode(outputs: Float32s, log_scale: Float32s, out: Float32s) -> None:
    """Fill six rows of `out` with saturation, blood and melanin, each followed by its uncertainty.

    The network's saturation is a weighted mean of what the spectrum tells and of what is usual, which would hide
    hypoxia. It is stretched until results vary as widely as tissues do, and gets the uncertainty of the spectrum alone,
    as for a normal prior. To undo the weight wholly would magnify the model's own errors in dark skin.
    """
    spread = np.exp(outputs[QUANTITIES:NOT_TISSUE])
    error = _SATURATION_SD * spread[0]
    weight = np.maximum(1 - np.square(error / _GUESS_ERROR), _LEAST_WEIGHT)  # of the spectrum, in that mean
    stretch = 1 / np.sqrt(weight)
    out[0] = (_USUAL_SATURATION + _SATURATION_SD * outputs[0] * stretch).clip(0, 1)
    out[1] = error * stretch
    out[2] = np.exp(outputs[1] + log_scale)
    out[3] = out[2] * spread[1]
    out[4] = _FAINT_MELANIN_PERCENT * (np.exp(outputs[2].clip(0)) - 1)
    out[5] = (out[4] + _FAINT_MELANIN_PERCENT) * spread[2]
