"""Light in a layer on a half-space under wide illumination, by discrete ordinates. `widefield` tabulates it.

The streams are split at the critical angle and include the normal, as in Prahl's adding-doubling method, so a
collimated beam is one of them. The phase function is Henyey-Greenstein's, truncated by Wiscombe's delta-M rule.
Both layers have one index and one anisotropy, and air lies above. Depth is counted in each layer's own transport
free paths, ``1 / (mua + musp)``, and `ratio` is ``mua / musp``.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from hsqtool.numerics.arrays import Floats

STREAMS = 20
"""In each hemisphere. With 12, reflectance under strong absorption is 5% too high."""


@dataclass(frozen=True)
class Directions:
    """Directions inside the tissue, ``(stream,)``, and the share of each that its surface reflects back."""

    cosine: Floats
    weight: Floats
    reflected: Floats

    @classmethod
    def for_index(cls, n: float) -> "Directions":
        """Return Gauss's nodes beyond the critical angle and Radau's within it. The last is the normal."""
        half = STREAMS // 2
        critical = np.sqrt(1 - 1 / n**2)
        gauss, gauss_weight = legendre.leggauss(half)
        lower_order = legendre.Legendre.basis(half - 1)
        radau = np.sort((lower_order - legendre.Legendre.basis(half)).roots().real)
        radau_weight = (1 + radau) / (half * lower_order(radau)) ** 2
        cosine = np.r_[critical * (gauss + 1) / 2, critical + (1 - critical) * (radau + 1) / 2]
        weight = np.r_[critical * gauss_weight, (1 - critical) * radau_weight] / 2
        in_air = np.sqrt((1 - n**2 * (1 - cosine**2)).clip(0))
        perpendicular = (n * cosine - in_air) / (n * cosine + in_air)
        parallel = (cosine - n * in_air) / (cosine + n * in_air)
        return cls(cosine, weight, (perpendicular**2 + parallel**2) / 2)

    def entering(self) -> Floats:
        """Return the radiance just inside, ``(stream, source)``, from unit collimated and unit diffuse light."""
        transmitted = 1 - self.reflected
        flux = self.cosine * self.weight
        collimated = np.zeros(STREAMS)
        collimated[-1] = transmitted[-1] / flux[-1]
        diffuse = transmitted / flux[STREAMS // 2 :].sum()
        return np.stack([collimated, diffuse], axis=1)


class Modes(NamedTuple):
    """The solutions that fall with depth as ``exp(-rate * depth)``, slowest first. Their mirror images rise."""

    rate: Floats  # (ratio, mode)
    down: Floats  # radiance, (ratio, stream, mode)
    up: Floats
    fluence: Floats  # (ratio, mode)


def modes(streams: Directions, ratio: Floats, g: float) -> Modes:
    """Return the modes of media with these ratios, which must be above zero."""
    orders = np.arange(STREAMS - 1)
    forward = g ** len(orders)
    moments = (2 * orders + 1) * (g**orders - forward) / (1 - forward)
    polynomials = legendre.legvander(streams.cosine, orders[-1])
    same_side = (polynomials * moments) @ polynomials.T * streams.weight / 2
    other_side = (polynomials * moments * (-1.0) ** orders) @ polynomials.T * streams.weight / 2

    mua = (ratio / (1 + ratio))[:, None, None]
    mus = (1 - mua) * (1 - forward) / (1 - g)
    loss = ((mua + mus) * np.eye(STREAMS) - mus * same_side) / streams.cosine[:, None]
    gain = mus * other_side / streams.cosine[:, None]
    squares, vectors = np.linalg.eig((loss + gain) @ (loss - gain))
    order = np.argsort(squares.real, axis=1)
    rate = np.sqrt(np.take_along_axis(squares.real, order, 1))
    sums = np.take_along_axis(vectors.real, order[:, None], 2)
    differences = (loss - gain) @ sums / rate[:, None]
    return Modes(rate, (sums + differences) / 2, (sums - differences) / 2, streams.weight @ sums)


class OrdinateSolution(NamedTuple):
    """A solution. Leading axes are ``(lower ratio, top ratio, top thickness)``; sources are those of `entering`."""

    reflectance: Floats  # (..., source), without the surface's own reflection
    top_fluence: Floats  # (..., depth, source)
    lower_amplitude: Floats  # fluence of each mode at the top of the half-space, (..., mode, source)


def solve(streams: Directions, top: Modes, lower: Modes, thickness: Floats, depth_shares: Floats) -> OrdinateSolution:
    """Solve every combination of the media and of the top layer's `thickness`.

    The fluence in the top layer is given at `depth_shares` of its thickness.
    """
    down = top.down[:, None]
    up = top.up[:, None]
    across = (top.rate[:, None] * thickness[:, None])[:, :, None]  # (top ratio, thickness, 1, mode)
    left = np.exp(-across)
    surface = streams.reflected[:, None]
    beneath = (lower.up @ np.linalg.inv(lower.down))[:, None, None]

    # The half-space sets the rising modes from the falling ones; the surface then sets those.
    rising_per_falling = np.linalg.solve(down - beneath @ up, (beneath @ down - up) * left)
    down_at_surface = down + (up * left) @ rising_per_falling
    up_at_surface = up + (down * left) @ rising_per_falling
    entering = np.broadcast_to(streams.entering(), (*rising_per_falling.shape[:-1], 2))
    falling = np.linalg.solve(down_at_surface - surface * up_at_surface, entering)
    rising = rising_per_falling @ falling

    reflectance = (streams.cosine * streams.weight * (1 - streams.reflected)) @ (up_at_surface @ falling)
    shares = depth_shares[:, None]
    fluence = top.fluence[:, None, None]
    top_fluence = (fluence * np.exp(-across * shares)) @ falling + (fluence * np.exp(-across * (1 - shares))) @ rising
    arriving = (down * left) @ falling + up @ rising
    per_radiance = lower.fluence[..., None] * np.linalg.inv(lower.down)
    return OrdinateSolution(reflectance, top_fluence, per_radiance[:, None, None] @ arriving)
