"""Direct runs: every set of properties is traced by itself, with all tallies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsqtool.numerics.arrays import Floats
from hsqtool.optics import _kernel as kernel
from hsqtool.optics._kernel.records import Tallies
from hsqtool.optics.axis import AxisCurve, AxisTally
from hsqtool.optics.media import Media
from hsqtool.optics.plan import Batch, Estimate, Plan, Sets, Sums
from hsqtool.optics.probe import Grid, Probe, Source
from hsqtool.optics.resolved import Resolve
from hsqtool.optics.tracer import Cells, Tracer

_BIN_DECIMALS = 9


@dataclass(frozen=True, eq=False)
class GridTallies:
    """Tallies on a grid, for each launched photon. One more ring and one more depth hold what lies beyond it.

    `absorbed` and `path_mm` are ``(set, ring, depth)``; the path over a cell's volume is its fluence.
    `reflected` and `transmitted` are ``(set, ring, angle)``.

    Attributes
    ----------
    on_axis
        Each set's fluence on the axis over the irradiance there. A pencil beam has none.
    """

    grid: Grid
    absorbed: Floats
    path_mm: Floats
    reflected: Floats
    transmitted: Floats
    on_axis: list[AxisCurve]

    @classmethod
    def from_sums(cls, grid: Grid, axes: Sequence[AxisTally], sums: Sums) -> "GridTallies":
        """Take the added results of `direct_batch`."""
        photons = sums["photons"][:, None, None]
        absorbed, path = (sums[name] / photons for name in ("absorbed", "path"))
        reflected, transmitted = sums["exits"].swapaxes(0, 1) / photons
        near_axis = Estimate.from_sums(sums["axis"], sums["photons"])
        curves = [axis.curve(near_axis[index]) for index, axis in enumerate(axes)]
        return cls(grid, absorbed, path, reflected, transmitted, curves)

    @property
    def ring_area_mm2(self) -> Floats:
        """The area of each ring of the grid."""
        return 2 * np.pi * (np.arange(self.grid.radii) + 0.5) * self.grid.dr_mm**2


def _scores_of_groups(by_group: Floats, photons: int) -> Floats:
    """Return sums and sums of squares, as `Tallies.scores` has. The squares are estimated from the groups' scatter.

    `by_group` is ``(column, group)``, and the groups take the photons in turn.
    """
    groups = min(photons, kernel.GROUPS)
    sizes = photons // groups + (np.arange(groups) < photons % groups)
    total = by_group.sum(axis=1)
    variance = np.square(by_group[:, :groups] - np.outer(total, sizes / photons)) @ (1 / sizes) / max(groups - 1, 1)
    return np.array([total, total**2 / photons + (photons - 1) * variance])


class _GridScorer:
    """The kernel's cells for a grid on one medium, and how they add up to the grid's."""

    def __init__(self, medium: Media, grid: Grid) -> None:
        zones = medium.zones()
        top = np.array([zone.top_mm for zone in zones])
        bottom = top + [zone.thickness_mm for zone in zones]
        # In bins, and rounded, so that an interface on a line of the grid makes no sliver of a row.
        upper, lower = np.round(np.minimum(np.array([top, bottom]) / grid.dz_mm, grid.depths + 1), _BIN_DECIMALS)
        first = np.minimum(upper, grid.depths).astype(np.intp)
        rows = np.maximum(np.ceil(lower).astype(np.intp) - first, 1)
        self.grid = grid
        self.cells = Cells(grid.dz_mm, grid.dr_mm, rows, (upper - first) * grid.dz_mm, grid.radii + 1, grid.angles)
        self.first_depths: NDArray[np.intp] = first
        self.mua_per_mm = medium.mua_per_mm[0, [zone.region for zone in zones]]

    def sums(self, tracer: Tracer, tallies: Tallies) -> Sums:
        """Return a batch's tallies on the grid."""
        by_zone = np.split(tracer.path_lengths_mm(tallies.collisions)[0], np.cumsum(self.cells.rows)[:-1], axis=1)
        path, absorbed = (np.zeros((self.cells.rings, self.grid.depths + 1)) for _ in range(2))
        for rows, first, mua in zip(by_zone, self.first_depths, self.mua_per_mm, strict=True):
            path[:, first : first + rows.shape[1]] += rows
            absorbed[:, first : first + rows.shape[1]] += rows * mua
        return {
            "path": path,
            "absorbed": absorbed,
            "exits": tallies.exits.reshape(2, self.cells.rings, -1),
            "axis": _scores_of_groups(tallies.axis.reshape(-1, kernel.GROUPS), int(tallies.launched[0])),
        }


def direct_batch(
    media: Media,
    sources: Sequence[Source],
    probe: Probe | None,
    grid: Grid | None,
    axes: Sequence[AxisTally],
    resolve: Resolve,
    plan: Plan,
    sets: Sets,
) -> Batch:
    """Return the function that traces a batch through the one set in `sets`."""
    medium = media[sets]
    source = sources[sets[0]]
    scorer = _GridScorer(medium, grid) if grid else None
    cells = scorer.cells if scorer else None
    cuts_mm = resolve.sampling.edges_mm[1:] if resolve.sampling else ()
    axis = axes[sets[0]].rows if axes else None
    tracer = Tracer(medium, source, plan, probe=probe, aperture=np.inf, cells=cells, axis=axis, cuts_mm=cuts_mm)

    def batch(numbers: range) -> Sums:
        tallies = tracer(numbers, ends=bool(resolve), accepted=bool(resolve))
        totals, fibres = np.split(tallies.scores, [kernel.FIRST_FIBRE], axis=1)
        sums = {"photons": tallies.launched[0], "totals": totals}
        sums["regions"] = _scores_of_groups(tracer.region_losses(tallies), len(numbers))
        sums["cut_off"] = totals[0, kernel.CUT_OFF]
        if probe:
            sums |= {"fibres": fibres, "fibre_paths": tallies.fibre_paths}
        if scorer:
            sums |= scorer.sums(tracer, tallies)
        sums |= resolve.sums(tracer, tallies, numbers.start)
        return {name: np.array(value)[None] for name, value in sums.items()}

    return batch
