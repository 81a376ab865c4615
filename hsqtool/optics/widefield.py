"""Wide-field reflectance and fluorescence of a thin layer on a half-space, fast enough for millions of spectra.

Light transport does not change when every length is scaled alike, so three numbers describe it: ``mua / musp`` in
each layer, and the top layer's thickness in transport free paths. Reflectance and fluence are tabulated over them.
Fluorescence follows by reciprocity: light escapes from a depth as diffuse light would reach it.

Light arrives along the normal, and is collected from the whole hemisphere, as in ``mc-simulate``.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hsqtool.cube.core import one_blas_thread
from hsqtool.numerics.arrays import Floats
from hsqtool.optics import _ordinates as ordinates

Values = Floats | float

_RATIOS = (1e-5, 300.0)
"""The range of ``mua / musp``, from dilute milk to whole blood in the violet. Beyond it the ends hold."""
_THICKEST = 12.0
"""In transport free paths. A thicker top layer counts as this."""
_THIN = 0.05
"""The thickness axis is even below this and logarithmic above."""
_WEAK = 0.01
"""The top layer's ratio matters little below this, so its axis is even there too."""
_SOLVED = (22, 15, 13)
_REFINED = (127, 43, 37)
"""Nodes that are solved, and nodes of the table, which a cubic spline fills for linear interpolation."""
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(3)
_DEPTH_SHARES = (_NODES + 1) / 2
_FAST_RATES = np.array([1.0, 4.0])
"""Below the top layer, fluence is its slowest mode and two exponentials that fall faster by these rates."""
_COLLIMATED = 0
_DIFFUSE = 1


class Layers(NamedTuple):
    """Optical properties in 1/mm, as arrays that broadcast together. Without a top layer, the medium is uniform."""

    mua: Floats
    musp: Values
    top_mua: Values = 0.0
    top_musp: Values = 1.0
    top_mm: Values = 0.0

    def split_first(self) -> tuple["Layers", "Layers"]:
        """Return the layers at the first of the wavelengths along the last axis, the excitation, and at the rest."""
        *spectra, _ = np.broadcast_arrays(*self)
        first, rest = ([spectrum[..., part] for spectrum in spectra] for part in (slice(1), slice(1, None)))
        return Layers._make([*first, self.top_mm]), Layers._make([*rest, self.top_mm])


class LightField(NamedTuple):
    """Diffuse `reflectance` under collimated light, and the fluence of one kind of source, along a last axis."""

    reflectance: Floats
    top_fluence: Floats  # at Gauss's nodes through the top layer
    amplitude: Floats  # of the exponentials in the half-space
    rate_per_mm: Floats


class Escape(NamedTuple):
    """Photons that leave, for each incident one, if a layer converts 1/mm of the excitation to this wavelength."""

    top_mm: Floats
    lower_mm: Floats


@dataclass(frozen=True, eq=False)
class WideField:
    """The model for one refractive index and one anisotropy. `wide_field` makes it.

    Examples
    --------
    >>> model = wide_field(n=1.4, g=0.9)
    >>> model.reflectance(Layers(mua=np.array([0.01, 0.1]), musp=1.0)).round(2).tolist()
    [0.6, 0.25]
    """

    n: float
    tables: Floats  # (source, lower ratio, top ratio, thickness, value)
    log_slowest_rate: Floats  # (lower ratio,)

    def reflectance(self, layers: Layers) -> Floats:
        """Return the diffuse reflectance, without the surface's specular part. NaN is not allowed."""
        return self._light(layers, _COLLIMATED).reflectance

    def spectra(self, excitation: Layers, emission: Layers) -> tuple[Floats, Escape]:
        """Return the reflectance of `emission`, and the escape of fluorescence from each layer.

        Absorption includes that of the fluorophores. The fluorescence per nm from a layer is its escape times the
        fluorophore's absorption at the excitation, its quantum yield and the share of its emission per nm.
        """
        entering, leaving = self._light(excitation, _COLLIMATED), self._light(emission, _DIFFUSE)
        top = (entering.top_fluence * leaving.top_fluence) @ (_NODE_WEIGHTS / 2) * emission.top_mm
        lower = sum(
            entering.amplitude[..., i] * leaving.amplitude[..., j] / (entering.rate_per_mm[..., i] + rate)
            for j, rate in enumerate(np.moveaxis(leaving.rate_per_mm, -1, 0))
            for i in range(entering.amplitude.shape[-1])
        )
        reciprocity = 1 / (4 * self.n**2)
        return leaving.reflectance, Escape(top * reciprocity, np.asarray(lower) * reciprocity)

    def _light(self, layers: Layers, source: int) -> LightField:
        mua, musp, top_mua, top_musp, top_mm = map(np.asarray, layers)
        places = _places(mua / musp, top_mua / top_musp, (top_mua + top_musp) * top_mm)
        table = self.tables[source]
        if not top_mm.any():
            table = table[:, 0, 0]
            places = places[:1]
        values = _interpolate(table, places)
        slowest = np.exp(_interpolate(self.log_slowest_rate[:, None], places[:1]))
        rates = (slowest + np.r_[0, _FAST_RATES].astype(slowest.dtype)) * (mua + musp)[..., None]
        reaching = np.exp(values[..., 4:5])
        return LightField(np.exp(values[..., 0]), np.exp(values[..., 1:4]), values[..., 5:] * reaching, rates)


def _places(ratio: Floats, top_ratio: Floats, thickness: Floats) -> list[Floats]:
    """Return the place along each axis of the table, from 0 to 1."""
    low, high = _RATIOS
    return [
        np.log(ratio.clip(low, high) / low) / float(np.log(high / low)),
        np.log1p(top_ratio.clip(0, high) / _WEAK) / float(np.log1p(high / _WEAK)),
        np.log1p(thickness.clip(0, _THICKEST) / _THIN) / float(np.log1p(_THICKEST / _THIN)),
    ]


def _interpolate(table: Floats, places: list[Floats]) -> Floats:
    """Interpolate linearly along the leading axes of a table, and keep its last one. SciPy's is five times slower."""
    rows = table.reshape(-1, table.shape[-1])
    corners = [(np.zeros((), np.intp), np.ones((), np.float32))]
    for size, place in zip(table.shape, places, strict=False):
        position = place * (size - 1)
        below = np.minimum(position.astype(np.intp), size - 2)
        beyond = position - below.astype(position.dtype)
        corners = [
            (index * size + below + step, weight * share)
            for index, weight in corners
            for step, share in enumerate((1 - beyond, beyond))
        ]
    return np.asarray(sum(rows.take(index, axis=0) * weight[..., None] for index, weight in corners))


def _exponentials(rate: Floats) -> Floats:
    """Return ``(ratio, exponential, mode)``: each mode's least-squares fit by the three exponentials that are kept."""
    kept = rate[:, :1] + np.r_[0, _FAST_RATES]
    return np.linalg.solve(1 / (kept[:, :, None] + kept[:, None]), 1 / (kept[:, :, None] + rate[:, None]))


def _refined(table: Floats, sizes: tuple[int, ...]) -> Floats:
    from scipy.interpolate import CubicSpline

    for axis, size in enumerate(sizes):
        spline = CubicSpline(np.linspace(0, 1, table.shape[axis]), np.eye(table.shape[axis]))
        weights = spline(np.linspace(0, 1, size)).astype(np.float32)
        table = np.moveaxis(np.tensordot(weights, table.astype(np.float32), (1, axis)), 0, axis)
    return table


@functools.lru_cache(maxsize=8)
def wide_field(*, n: float, g: float) -> WideField:
    """Return the model for tissue of index `n`, above 1, under air, with Henyey-Greenstein scattering of mean `g`."""
    with one_blas_thread():  # the model is kept, so it must not depend on which caller came first
        return _solved(n, g)


def _solved(n: float, g: float) -> WideField:
    streams = ordinates.Directions.for_index(n)
    ratio = np.geomspace(*_RATIOS, _SOLVED[0])
    top_ratio = np.geomspace(_WEAK, _RATIOS[1] + _WEAK, _SOLVED[1]) - _WEAK + _RATIOS[0]
    thickness = np.geomspace(_THIN, _THICKEST + _THIN, _SOLVED[2]) - _THIN
    lower = ordinates.modes(streams, ratio, g)
    light = ordinates.solve(streams, ordinates.modes(streams, top_ratio, g), lower, thickness, _DEPTH_SHARES)
    amplitude = _exponentials(lower.rate)[:, None, None] @ light.lower_amplitude
    reaching = amplitude.sum(-2, keepdims=True)
    reflectance = np.broadcast_to(light.reflectance[..., None, :1], reaching.shape)
    values = np.concatenate(
        [np.log(reflectance), np.log(light.top_fluence), np.log(reaching), amplitude / reaching], -2
    )
    tables = np.ascontiguousarray(np.moveaxis(_refined(values, _REFINED), -1, 0))
    return WideField(n, tables, _refined(np.log(lower.rate[:, 0]), _REFINED[:1]))
