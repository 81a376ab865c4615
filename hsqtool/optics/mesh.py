"""The cells in which two fluences are multiplied, and the light that is sent back from each detector.

Cells are a small part of a free path at the top of each zone and near the axis, and grow with distance from them.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hsqtool.cube.errors import DataError
from hsqtool.numerics.arrays import Flags, Floats
from hsqtool.optics import _kernel as kernel
from hsqtool.optics.geometry import Shape, Zone
from hsqtool.optics.media import Media
from hsqtool.optics.probe import Probe, Source, disc_overlap
from hsqtool.optics.tracer import Cells, Spot, stretched_edges

GROUPS = 16
"""Each run is tallied in this many parts, whose scatter gives its error."""
MAX_CELLS = 1 << 23
_FIRST_ROW_IN_FREE_PATHS = 0.03
_RINGS_ACROSS_A_CORE = 16
_RINGS_IN_A_SHAPE = 64
_ROWS_IN_A_SHAPE = 16
"""The first ring and the first row fit at least so many times into the smallest radius."""
_SLIVER = 1e-4
"""A zone's part of a cell is left out below this share, where rounding decides which photons fall in it."""
_LEAST_SHARE = 1 / 64
"""Of the photons, for a far ring of the surface."""


class Beam(NamedTuple):
    """A share of a run's photons, which fall on `patch` and count `weight` times."""

    patch: Spot | None = None
    share: float = 1.0
    weight: float = 1.0


class Sight(NamedTuple):
    """One run from the detectors' side, and the detectors that it serves."""

    beams: list[Beam]
    detectors: slice


@dataclass(frozen=True, eq=False)
class Mesh:
    """The cells, and how the paths of two runs in them give the integral of the product of their fluences.

    Attributes
    ----------
    coupling : (detector, ring, ring)
        For flat layers, where the detector's run is on the axis too; see `_ring_coupling`.
    per_size : (ring, row)
        One over a cell's height in mm with a `coupling`, and otherwise over its volume.
    in_region : (row, region)
    """

    cells: Cells
    coupling: Floats | None
    per_size: Floats
    in_region: Flags
    views: list[Sight]

    def couple(self, path: Floats) -> Floats:
        """Return what each ``(detector, ring, row)`` of the other run's path is multiplied by."""
        return (path[None] if self.coupling is None else self.coupling @ path) * self.per_size


def mesh_for(excitation: Media, emission: Media, glowing: Flags, source: Source, probe: Probe | None) -> Mesh:
    """Return a mesh that is fine in the regions that are `glowing`."""
    shape = emission.shapes[0]
    zones = emission.zones()
    smallest_mm = min([shape.radius_mm, *(each.radius_mm for each in shape.inclusions)])
    extinction = np.vstack([media.mua_per_mm + media.mus_per_mm for media in (excitation, emission)])
    dz = min(_FIRST_ROW_IN_FREE_PATHS / extinction[:, glowing].max(), smallest_mm / _ROWS_IN_A_SHAPE)
    dr = min(smallest_mm / _RINGS_IN_A_SHAPE, probe.core_diameter_mm / _RINGS_ACROSS_A_CORE if probe else np.inf)
    depths = [_depth_edges(zone, dz, glowing) for zone in zones]
    heights = np.concatenate([np.diff(edges) for edges in depths])
    reach_mm = _reach_mm(shape, source, probe)
    if shape.is_flat:
        coupling = _ring_coupling(_edges(dr, kernel.RING_OCTAVE_BITS, reach_mm), probe) if probe else np.ones((1, 1, 1))
        per_size = np.tile(1 / heights, (coupling.shape[1], 1))
    else:
        coupling = None
        widest_mm = max(zone.outer.square_mm2 for zone in zones if glowing[zone.region]) ** 0.5
        radii = _edges(dr, kernel.RING_OCTAVE_BITS, 1.1 * min(widest_mm, reach_mm))  # with rings to spare
        volume = np.hstack([zone.volumes_mm3(radii, edges) for zone, edges in zip(zones, depths, strict=True)])
        per_size = 1 / np.where(volume > _SLIVER * np.outer(np.diff(np.pi * radii**2), heights), volume, np.inf)
        per_size[-1] = 0  # the last ring takes all that lies beyond it
    rows = np.array([len(edges) - 1 for edges in depths])
    cells = Cells(dz, dr, rows, np.zeros(len(rows)), len(per_size), stretched=True, groups=GROUPS)
    if GROUPS * cells.size > MAX_CELLS:
        raise DataError("too many layers are fluorescent for one run; run them a few at a time, and add the results")
    in_region = np.array([zone.region for zone in zones])[cells.zone_of_row, None] == np.arange(len(glowing))
    return Mesh(cells, coupling, per_size, in_region, _views(shape, source, probe, reach_mm))


def _depth_edges(zone: Zone, dz: float, glowing: Flags) -> Floats:
    """Return the edges of a zone's rows, from its top. One row of any height will do where nothing glows."""
    if glowing[zone.region] and zone.thickness_mm:
        return _edges(dz, kernel.DEPTH_OCTAVE_BITS, zone.thickness_mm)
    return np.array([0.0, 1.0])


def _reach_mm(shape: Shape, source: Source, probe: Probe | None) -> float:
    """Return the distance from the axis beyond which no fluorescence is looked for."""
    if shape.is_well:
        return shape.radius_mm
    extent_mm = source.radius_mm + (max(probe.separations_mm) + probe.core_diameter_mm if probe else 0)
    return 50 + 10 * (extent_mm + max((each.radius_mm for each in shape.inclusions), default=0))


def _views(shape: Shape, source: Source, probe: Probe | None, reach_mm: float) -> list[Sight]:
    """Flat layers look the same from everywhere, so one run on the axis serves. Shapes are lit where they are seen."""
    if shape.is_flat:
        return [Sight([Beam()], slice(None))]
    if probe:
        cores = (Spot(probe.core_diameter_mm / 2, offset_mm=separation) for separation in probe.separations_mm)
        return [Sight([Beam(core)], slice(fibre, fibre + 1)) for fibre, core in enumerate(cores)]
    # The whole surface, as rings that double, with half as many photons on each as on the one within it.
    extent_mm = max([source.radius_mm, 1.0, *(each.radius_mm + max(each.top_mm, 0) for each in shape.inclusions)])
    first_mm = reach_mm if source.is_wide else min(2 * extent_mm, reach_mm)
    radii = [0, *(first_mm * 2.0 ** np.arange(math.ceil(math.log2(reach_mm / first_mm)))), reach_mm]
    patches = [Spot(outer, hole_mm=inner) for inner, outer in itertools.pairwise(radii)]
    shares = np.maximum(0.5 ** np.arange(len(patches)), _LEAST_SHARE)
    shares /= shares.sum()
    beams = [Beam(patch, share, patch.area_mm2) for patch, share in zip(patches, shares, strict=True)]
    return [Sight(beams, slice(None))]


def _edges(first: float, bits: int, reach: float) -> Floats:
    """Return the edges of the kernel's stretched bins, up to `reach`."""
    edges = first * stretched_edges(bits, (20 << bits) - 1)
    return np.append(edges[edges < reach], min(reach, 2 * edges[-1]))


def _ring_coupling(edges: Floats, probe: Probe) -> Floats:
    """Return, for each fibre, the area common to a ring about it and one about the source, over both their areas."""
    areas = np.diff(np.pi * edges**2)
    discs = disc_overlap(edges[:, None], edges, np.reshape(probe.separations_mm, (-1, 1, 1)))
    common = np.diff(np.diff(discs, axis=1), axis=2)
    return np.where(common > 1e-9 * np.minimum.outer(areas, areas), common, 0) / np.outer(areas, areas)
