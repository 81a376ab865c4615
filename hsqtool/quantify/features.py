"""What goes into a network and how its output becomes a concentration, for training and prediction alike.

Arrays here are ``(band, pixel)`` or ``(feature, pixel)``, so that every step runs along long rows.
`Features.encode` and `decode` take NumPy arrays or torch tensors, and leave their results where those are.
"""

import math
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from hsqtool.quantify.samples import Samples

Float32s = NDArray[np.float32]
_FINE = 8
STATED = 2
SUMMARIES = 3 + _FINE + STATED
"""Features after the two spectra: 3 of level and noise, the main ways in which phantoms' reflectance varies, and
whether the scattering is stated and its logarithm."""
OUTPUTS = 4
_FIRST_UNCERTAINTY = math.exp(-3)
DARKEST = 0.003
"""A lower reflectance counts as this."""


class Encoded(NamedTuple):
    """Network inputs, two linear measures of the fluorescence in units of the typical peak, and a factor.

    The factor is the stated scattering in 1/mm, or else 1.
    """

    inputs: Float32s
    signal: Float32s
    level: Float32s
    factor: Float32s

    @property
    def glow(self) -> Float32s:
        """The inputs that are whitened fluorescence."""
        return self.inputs[: self._bands]

    @property
    def bounce(self) -> Float32s:
        """The inputs that are whitened log reflectance."""
        return self.inputs[self._bands : 2 * self._bands]

    @property
    def _bands(self) -> int:
        return (len(self.inputs) - SUMMARIES) // 2


@dataclass(frozen=True)
class Features:
    """The input transform, fitted to training samples.

    Each matrix has one more column than there are bands, which holds its offset.

    Attributes
    ----------
    scale
        The fluorescence that is taken as 1, and the least level in that unit.
    signal
        Weights that measure the photosensitizer's peak and cancel other light.
    glow, bounce
        Whitening of level-free fluorescence and of log reflectance. It keeps bands in their places.
    phantom
        Log reflectance to the whitened principal components of phantoms alone. The first few show
        small differences between media; the rest show noise and departure from the phantoms.
    """

    scale: Float32s
    signal: Float32s
    glow: Float32s
    bounce: Float32s
    phantom: Float32s

    @classmethod
    def fit(
        cls,
        samples: "Samples",
        *,
        typical: float,
        floor: float,
        use_reflectance: bool,
        earlier: "Features | None" = None,
    ) -> "Features":
        """Fit to samples whose `typical` peak and noise `floor` are known.

        For fine-tuning, all but the signal's weights stay as `earlier`, since the network's weights depend on them.
        """
        scale = earlier.scale if earlier else np.array([typical, floor / typical], np.float32)
        glow, bounce = samples.by_band()
        shape, level = _split(glow, scale)
        logs = _logs(bounce)
        signal = np.linalg.lstsq(shape[:-1].T.astype(float), samples.signal / scale[0] / level, rcond=1e-5)[0]
        if earlier:
            return replace(earlier, signal=signal.astype(np.float32))
        phantom = np.zeros((max(len(logs) - 1, _FINE + 1), len(logs)), np.float32)
        phantom[: len(logs) - 1] = _whitening(logs[:, samples.like_phantom], in_place=False)
        used = np.float32(use_reflectance)
        return cls(scale, signal.astype(np.float32), _whitening(shape), _whitening(logs) * used, phantom * used)

    @property
    def per_log_gain(self) -> Float32s:
        """How the whitened reflectance moves, ``(band,)``, if the reflectance is multiplied by e."""
        return self.bounce[:, :-1].sum(1)

    def encode(self, fluorescence: Float32s, reflectance: Float32s, musp_per_mm: Float32s) -> Encoded:
        """Return the features: whitened fluorescence, whitened reflectance, and `SUMMARIES` more.

        `musp_per_mm` is ``(pixel,)``, and zero where the scattering is not stated.
        """
        bands = len(fluorescence)
        xp = library_of(fluorescence)
        inputs = empty_rows(2 * bands + SUMMARIES, fluorescence)
        shape, level = _split(fluorescence, self.scale)
        logs = _logs(reflectance)
        xp.matmul(self.glow, shape, out=inputs[:bands])
        xp.matmul(self.bounce, logs, out=inputs[bands : 2 * bands])
        components = self.phantom @ logs
        share = self.signal @ shape[:-1]
        xp.clip(components[:_FINE], -4, 4, out=inputs[-_FINE - STATED : -STATED])
        inputs[2 * bands] = xp.log(level)
        inputs[2 * bands + 1] = xp.log(abs(share * level) + self.scale[1])
        inputs[2 * bands + 2] = 0.5 * xp.log(mean_square(components[_FINE:]) + 0.1)
        factor = musp_per_mm + (musp_per_mm == 0)
        inputs[-2] = musp_per_mm > 0
        inputs[-1] = xp.log(factor)
        return Encoded(inputs, share * level, level, factor)


def library_of(array: Any) -> Any:
    """Return NumPy or torch, whichever the array belongs to. With a tensor, torch is already imported."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def empty_rows(count: int, like: Float32s) -> Float32s:
    """Return `count` rows of float32, as long as those of `like` and on its device."""
    xp = library_of(like)
    return xp.empty((count, like.shape[1]), dtype=xp.float32, device=like.device)


class Decoded(NamedTuple):
    """A network's answers, in units of the typical concentration.

    `uncertainty` covers 68% of errors, and `noise` is its part that differs from one pixel to the next.
    """

    concentration: Any
    uncertainty: Any
    noise: Any


def decode(output: Any, signal: Any, level: Any, factor: Any) -> Decoded:
    """Read a network's `OUTPUTS`, ``(output, pixel)``. The other arguments are those of `Encoded`.

    The network gives the tissue's attenuation and a correction to the signal, so the result follows the signal down
    to zero. A stated scattering multiplies all of it, since a deep sample looks the same if that and all that it
    holds are doubled.
    """
    attenuation, _, uncertainty, noise = library_of(output).exp(output.clip(-12, 8)) * factor
    concentration = attenuation * (signal + 0.1 * level * output[1])
    return Decoded(concentration, _FIRST_UNCERTAINTY * uncertainty, _FIRST_UNCERTAINTY * noise)


def mean_square(rows: Float32s) -> Float32s:
    """Return the mean square of each column."""
    # einsum spares NumPy a pass over the data, but torch would make it one matrix product for each column.
    squares: Any = np.einsum("ij,ij->j", rows, rows) if library_of(rows) is np else (rows * rows).sum(0)
    return squares / len(rows)


def _split(fluorescence: Float32s, scale: Float32s) -> tuple[Float32s, Float32s]:
    """Return the spectrum's shape, with a row of ones, and its level."""
    shape = empty_rows(len(fluorescence) + 1, fluorescence)
    xp = library_of(fluorescence)
    xp.multiply(fluorescence, 1 / scale[0], out=shape[:-1])
    level = xp.sqrt(mean_square(shape[:-1]) + scale[1] ** 2)
    shape[:-1] *= 1 / level
    shape[-1] = 1
    return shape, level


def _logs(reflectance: Float32s) -> Float32s:
    """Return log reflectance, with a row of ones."""
    logs = empty_rows(len(reflectance) + 1, reflectance)
    xp = library_of(reflectance)
    xp.clip(reflectance, DARKEST, None, out=logs[:-1])
    xp.log(logs[:-1], out=logs[:-1])
    logs[-1] = 1
    return logs


def _whitening(rows: Float32s, *, in_place: bool = True) -> Float32s:
    """Return the matrix that whitens rows that end with ones: band by band (ZCA), or to principal components."""
    variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows[:-1], dtype=np.float64)))
    matrix = (axes / np.sqrt(variance.clip(0) + 1e-8 * variance[-1] + 1e-12)).T[::-1]
    if in_place:
        matrix = axes[:, ::-1] @ matrix
    return np.c_[matrix, -matrix @ rows[:-1].mean(1, np.float64)].astype(np.float32)
