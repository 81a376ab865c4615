"""Direct runs: every set of properties is traced by itself, with all tallies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsqtool.numerics.arrays import Floats
from hsqtool.optics import _kernel as kernel
from hsqtool.optics._kernel.records import Tallies
from hsqtool.optics.geometry import Shape
from hsqtool.optics.media import Media
from hsqtool.optics.plan import Batch, Estimate, Plan, Sets, Sums
from hsqtool.optics.probe import Grid, Probe, Source
from hsqtool.optics.resolved import Resolve
from hsqtool.optics.tracer import Cells, Spot, Tracer

RINGS_NEAR_AXIS = 2
"""The fewest from which the fluence on the axis is found."""


@dataclass(frozen=True, eq=False)
class GridTallies:
    """Tallies on a grid, for each launched photon. One more ring and one more depth hold what lies beyond it.

    `absorbed` and `path_mm` are ``(set, ring, depth)``; the path over a cell's volume is its fluence.
    `reflected` and `transmitted` are ``(set, ring, angle)``.

    Attributes
    ----------
    on_axis : (set, depth)
        The fluence on the axis over the irradiance there, without the extra depth. NaN for a pencil beam, or if
        the rings are wider than `widest_ring_mm`. Its error comes from the scatter of batches, so needs two.
    """

    grid: Grid
    absorbed: Floats
    path_mm: Floats
    reflected: Floats
    transmitted: Floats
    on_axis: Estimate

    @classmethod
    def from_sums(cls, grid: Grid, sums: Sums) -> "GridTallies":
        """Take the added results of `direct_batch`."""
        photons = sums["photons"][:, None]
        absorbed, path = (sums[name] / photons[..., None] for name in ("absorbed", "path"))
        reflected, transmitted = sums["exits"].swapaxes(0, 1) / photons[..., None]
        mean = sums["axis"][:, 0] / photons
        spread = np.maximum(sums["axis"][:, 1] / photons - mean**2, 0)
        freedom = np.where(sums["batches"] > 1, sums["batches"] - 1, np.nan)[:, None]
        return cls(grid, absorbed, path, reflected, transmitted, Estimate(mean, np.sqrt(spread / freedom)))

    @property
    def ring_area_mm2(self) -> Floats:
        """The area of each ring of the grid."""
        return 2 * np.pi * (np.arange(self.grid.radii) + 0.5) * self.grid.dr_mm**2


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


def widest_ring_mm(source: Source, shape: Shape) -> float:
    """Return the largest `Grid.dr_mm` that resolves the fluence on the axis."""
    return np.inf if source.is_wide and shape.is_flat else _smooth_radius_mm(source, shape) / RINGS_NEAR_AXIS


def _axis_weights(grid: Grid, source: Source, shape: Shape) -> Floats:
    """Return what turns the rings' path lengths into `GridTallies.on_axis`.

    The first ring alone holds few photons, so a parabola is fitted to all the rings near the axis.
    """
    if source.is_wide and shape.is_flat:
        return np.full(grid.radii + 1, 1 / grid.dz_mm)
    rings = min(int(_smooth_radius_mm(source, shape) / grid.dr_mm + 1e-9), grid.radii)
    if rings < RINGS_NEAR_AXIS:
        return np.full(grid.radii + 1, np.nan)
    squares = np.arange(rings + 1.0) ** 2
    area = np.diff(squares)
    terms = np.column_stack([np.ones(rings), (squares[1:] + squares[:-1]) / 2 / squares[-1]])
    at_zero = np.linalg.solve(terms.T * area @ terms, terms.T)[0]
    scale = beam_area_mm2(source, shape) / (np.pi * grid.dr_mm**2 * grid.dz_mm)
    return np.pad(at_zero * scale, (0, grid.radii + 1 - rings))


class _GridScorer:
    """The kernel's cells for a grid on one medium, and how they add up to the grid's."""

    def __init__(self, medium: Media, source: Source, grid: Grid) -> None:
        zones = medium.zones()
        top = np.array([zone.top_mm for zone in zones])
        bounds = np.array([top, top + [zone.thickness_mm for zone in zones]])
        first, last = np.floor(np.minimum(bounds / grid.dz_mm, grid.depths)).astype(np.intp)
        self.grid = grid
        self.cells = Cells(
            grid.dz_mm, grid.dr_mm, last - first + 1, top - first * grid.dz_mm, grid.radii + 1, grid.angles
        )
        self.first_depths: NDArray[np.intp] = first
        self.mua_per_mm = medium.mua_per_mm[0, [zone.region for zone in zones]]
        self.axis_weights = _axis_weights(grid, source, medium.shapes[0])

    def sums(self, tracer: Tracer, tallies: Tallies) -> Sums:
        """Return a batch's tallies on the grid."""
        by_zone = np.split(tracer.path_lengths_mm(tallies.collisions)[0], np.cumsum(self.cells.rows)[:-1], axis=1)
        path, absorbed = (np.zeros((self.cells.rings, self.grid.depths + 1)) for _ in range(2))
        for rows, first, mua in zip(by_zone, self.first_depths, self.mua_per_mm, strict=True):
            path[:, first : first + rows.shape[1]] += rows
            absorbed[:, first : first + rows.shape[1]] += rows * mua
        axis = self.axis_weights @ path[:, :-1]
        return {
            "path": path,
            "absorbed": absorbed,
            "exits": tallies.exits.reshape(2, self.cells.rings, -1),
            "axis": np.array([axis, axis**2 / tallies.launched[0]]),
            "batches": np.array(1.0),
        }


def direct_batch(
    media: Media,
    sources: Sequence[Source],
    probe: Probe | None,
    grid: Grid | None,
    resolve: Resolve,
    plan: Plan,
    sets: Sets,
) -> Batch:
    """Return the function that traces a batch through the one set in `sets`."""
    medium = media[sets]
    source = sources[sets[0]]
    scorer = _GridScorer(medium, source, grid) if grid else None
    cells = scorer.cells if scorer else None
    cuts_mm = resolve.sampling.edges_mm[1:] if resolve.sampling else ()
    tracer = Tracer(medium, source, plan, probe=probe, aperture=np.inf, cells=cells, cuts_mm=cuts_mm)

    def batch(numbers: range) -> Sums:
        tallies = tracer(numbers, ends=bool(resolve), accepted=bool(resolve))
        totals, fibres = np.split(tallies.scores, [kernel.FIRST_FIBRE], axis=1)
        sums = {"photons": tallies.launched[0], "totals": totals, "regions": tracer.region_scores(tallies)}
        sums["cut_off"] = totals[0, kernel.CUT_OFF]
        if probe:
            sums |= {"fibres": fibres, "fibre_paths": tallies.fibre_paths}
        if scorer:
            sums |= scorer.sums(tracer, tallies)
        sums |= resolve.sums(tracer, tallies, numbers.start)
        return {name: np.array(value)[None] for name, value in sums.items()}

    return batch
