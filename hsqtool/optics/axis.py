"""The fluence on a beam's axis, which has a tally of its own so that no grid can be too coarse for it.

Few photons come near the axis itself. So every collision within a radius is counted, with the weight that fits a
parabola in the radius to them and reads it at zero. Rows are a small part of the length over which the light can
change in their own layer, and widen slowly with depth.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hsqtool.numerics.arrays import Floats
from hsqtool.optics import _kernel as kernel
from hsqtool.optics.geometry import Shape
from hsqtool.optics.media import Media
from hsqtool.optics.plan import Estimate
from hsqtool.optics.probe import Source
from hsqtool.optics.tracer import AxisRows, Spot, stretched_edges

_STEPS_IN_A_LENGTH = 8
"""That length is the least of a transport free path, the beam's diameter and the depth that is looked at."""
_COARSEST_START = 2
"""In steps. Over a quarter of an attenuation length, a row's mean is within 0.3% of the value in its middle."""
_SLIVER = 0.25
"""A slab thinner than this share of such a row, its own and its neighbours', has too few collisions for a row."""
_STEEPEST = 2
"""Light changes by less than this factor from one row to the next, unless by noise."""
_EDGES = stretched_edges(kernel.AXIS_OCTAVE_BITS, kernel.AXIS_ROWS)


class AxisCurve(NamedTuple):
    """Light against rising depths, from the surface on."""

    depth_mm: Floats
    light: Estimate

    def at(self, depth_mm: Floats) -> Estimate:
        """Interpolate, on a logarithmic scale where the light is positive. There is none beyond the last depth."""
        light = self.light
        value, error = (np.interp(depth_mm, self.depth_mm, part, right=0) for part in (light.value, light.error))
        logarithm = np.log(np.where(light.value > 0, light.value, np.nan))
        geometric = np.exp(np.interp(depth_mm, self.depth_mm, logarithm, right=np.nan))
        return Estimate(np.where(np.isnan(geometric), value, geometric), error)


@dataclass(frozen=True, eq=False)
class AxisTally:
    """The rows for one set of properties.

    Attributes
    ----------
    stretches_mm
        The depths between the rows, cut where the light may jump: at each interface that lies on an edge.
    end_mm
        Where the curve ends, which is within a row of the last of those.
    per_path
        Turns the tally, over a row's height, into the fluence over the irradiance on the axis.
    """

    rows: AxisRows
    stretches_mm: list[Floats]
    end_mm: float
    per_path: float

    @classmethod
    def of(cls, medium: Media, source: Source, depth_mm: float) -> "AxisTally":
        """Return the tally of a beam that has a size, down to a depth or the bottom of the layers."""
        shape, zones = medium.shapes[0], medium.zones()
        depth_mm = max(min(depth_mm, medium.thickness_mm.sum()), 1e-9)
        everywhere = source.is_wide and shape.is_flat
        diameter_mm = math.inf if everywhere else 2 * Spot.lit_by(source, shape).radius_mm
        radius_mm = math.inf if everywhere else _smooth_radius_mm(source, shape)
        transport = medium.mua_per_mm[0] + medium.mus_per_mm[0] * (1 - medium.g[0])
        slab = np.array([zone.slab for zone in zones])
        per_length = np.full(slab[-1] + 1, 1 / min(diameter_mm, depth_mm))
        np.maximum.at(per_length, slab, transport[[zone.region for zone in zones]])
        tops_mm = np.array([zone.top_mm for zone in zones])[np.unique(slab, return_index=True)[1]]
        bounds_mm = np.append(np.minimum(tops_mm, depth_mm), depth_mm)
        heights_mm = np.diff(bounds_mm)

        bounds = _fitted_to_rows(heights_mm, per_length * _STEPS_IN_A_LENGTH)
        per_mm = np.diff(bounds) / np.where(heights_mm > 0, heights_mm, np.inf)
        edges = _EDGES[: np.searchsorted(_EDGES, bounds[-1], side="right")]
        edges_mm = np.interp(edges, bounds, bounds_mm)
        cuts = np.flatnonzero(np.isin(edges, [*bounds, edges[-1]]))
        return cls(
            AxisRows(radius_mm, bounds[slab], per_mm[slab]),
            [edges_mm[first : last + 1] for first, last in itertools.pairwise(cuts)],
            depth_mm,
            1.0 if everywhere else beam_area_mm2(source, shape) / (np.pi * radius_mm**2),
        )

    def curve(self, tally: Estimate) -> AxisCurve:
        """Return the fluence over the irradiance on the axis: in each row's middle, and at each stretch's ends."""
        points = []
        for edges_mm in self.stretches_mm:
            heights_mm = np.diff(edges_mm)
            light, tally = tally[: len(heights_mm)].scaled(self.per_path / heights_mm), tally[len(heights_mm) :]
            middles = np.column_stack([edges_mm[1:] - heights_mm / 2, light.value, light.error])
            points += [_extended(middles, edges_mm[0]), middles, _extended(middles[::-1], edges_mm[-1])]
        points[-1] = _extended(middles[::-1], self.end_mm)
        depth_mm, value, error = np.vstack(points).T
        return AxisCurve(depth_mm, Estimate(value, error))


def _fitted_to_rows(heights_mm: Floats, steps_per_mm: Floats, coarsest: float = _COARSEST_START) -> Floats:
    """Return the bounds of slabs among the kernel's rows, which widen.

    Each slab is stretched so that its first row is at most `coarsest` of its own steps, whatever lies above it, and
    so that it ends on an edge, unless it is a sliver. If the rows run out, all of that is done more coarsely.
    """
    bounds = [0.0]
    with_neighbours = sliding_window_view(np.pad(steps_per_mm, 1), 3)
    slivers = heights_mm * with_neighbours.max(axis=1) < _SLIVER * coarsest
    for steps, is_sliver in zip(heights_mm * steps_per_mm, slivers, strict=True):
        widest_row = 1 + bounds[-1] / (1 << kernel.AXIS_OCTAVE_BITS)
        end = bounds[-1] + steps * max(widest_row / coarsest, 1)
        has_room = end <= _EDGES[-1]
        if not has_room and coarsest < _EDGES[-1]:
            return _fitted_to_rows(heights_mm, steps_per_mm, 2 * coarsest)
        bounds.append(_EDGES[np.searchsorted(_EDGES, end)] if has_room and not is_sliver else end)
    return np.array(bounds)


def _extended(points: Floats, to_mm: float) -> Floats:
    """Extend the exponential through the first two points, each a depth, a value and its error, to a depth."""
    if len(points) < 2 or points[:2, 1].min() <= 0:
        return np.array([to_mm, *points[0, 1:]])
    (near_mm, near, near_error), (far_mm, far, far_error) = points[:2]
    reach = (to_mm - near_mm) / (near_mm - far_mm)
    factor = np.clip(near / far, 1 / _STEEPEST, _STEEPEST) ** min(reach, 1)
    return np.array([to_mm, near * factor, math.hypot((1 + reach) * near_error, reach * far_error)])


def beam_area_mm2(source: Source, shape: Shape) -> float:
    """Return a beam's power over the irradiance on its axis; 1 for light that covers flat layers."""
    if source.is_wide and shape.is_flat:
        return 1.0
    return Spot.lit_by(source, shape).area_mm2 / (2 if source.kind == "gaussian" else 1)


def _smooth_radius_mm(source: Source, shape: Shape) -> float:
    """Return the distance from the axis within which fluence is a parabola in the radius, to about 0.5%.

    That is derived for diffusion from the edge of a flat beam, and for a Gaussian's profile.
    """
    beam = Spot.lit_by(source, shape).radius_mm / (4 if source.kind == "gaussian" else 2)
    inclusions = (each.radius_mm / (4 if each.shape == "sphere" else 2) for each in shape.inclusions)
    return min(beam, shape.radius_mm / 2, *inclusions)
