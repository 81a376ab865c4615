"""Preparing the kernel's tables for one set of properties, and running it on a batch of photons."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.extras import install_line
from hsqtool.numerics.arrays import Floats
from hsqtool.numerics.compiled import make_ready
from hsqtool.optics import _kernel as kernel
from hsqtool.optics._kernel import cpu
from hsqtool.optics._kernel.records import SETUP, ZONE, Ends, Photons, Tables, Tallies
from hsqtool.optics.geometry import Shape, Zone
from hsqtool.optics.media import Media
from hsqtool.optics.plan import Plan
from hsqtool.optics.probe import Collection, Probe, Source, collection, lowest_cosine

FAR_MM = 1e20
_PATH_VALUES_AT_ONCE = 1 << 21
_CELLS_IN_CACHE = 1 << 12
_NONE = np.zeros(0, np.int64)
_SAMPLES_ACROSS = 8
"""The collisions that sample the fluence along a crossing of a zone that does not scatter."""


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells in which collisions are tallied. Each zone has its own rows, so no cell spans two.

    A zone's first row starts `offset_mm` above its top. The last ring, and a zone's last row, take
    everything beyond them. Exits are tallied too if there are `angles`.
    """

    dz_mm: float
    dr_mm: float
    rows: NDArray[np.intp]
    offset_mm: Floats
    rings: int
    angles: int = 0
    stretched: bool = False
    groups: int = 1

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.rings * int(self.rows.sum())

    @property
    def copies(self) -> int:
        """How many of the tally the lanes share out, as far as the cache allows: adding to one number is slow."""
        return int(np.clip(_CELLS_IN_CACHE // self.size, 1, 8))

    @property
    def zone_of_row(self) -> NDArray[np.intp]:
        """The zone that each row is in."""
        return np.repeat(np.arange(len(self.rows)), self.rows)


class AxisRows(NamedTuple):
    """Where collisions within `radius_mm` of the axis are tallied.

    A zone's top lies `top` widths of the first row from the surface, and a mm of the zone is `per_mm` such widths.
    """

    radius_mm: float
    top: Floats
    per_mm: Floats


def stretched_edges(bits: int, bins: int) -> Floats:
    """Return the edges of the kernel's stretched bins, in widths of the first."""
    knee = 1 << bits
    octave, within = np.divmod(np.arange(bins + 1), knee)
    return 2.0**octave * (knee + within) - knee


@dataclass(frozen=True)
class Spot:
    """The part of the surface that light falls on: a disc with its centre at `offset_mm`, less a hole."""

    radius_mm: float
    hole_mm: float = 0.0
    offset_mm: float = 0.0

    @classmethod
    def lit_by(cls, source: Source, shape: Shape) -> "Spot":
        """Return that of a source. Light that covers the surface covers a well; on flat layers, a point will do."""
        if not source.is_wide or shape.is_flat:
            return cls(source.radius_mm)
        if not shape.is_well:
            raise DataError(
                f"an inclusion takes no finite share of {source.kind} light; give the [source] kind 'flat' and a"
                " diameter_mm, or end the layers at radius_mm"
            )
        return cls(shape.radius_mm)

    @property
    def area_mm2(self) -> float:
        """Its area."""
        return np.pi * (self.radius_mm**2 - self.hole_mm**2)


def fibres_of(probe: Probe, source: Source, shape: Shape) -> Collection:
    """Return what a probe collects against `Ends.distance_mm`."""
    if shape.is_flat:
        return collection(probe, source)
    if max(probe.separations_mm) + probe.core_diameter_mm / 2 > shape.radius_mm * (1 + 1e-9):
        raise DataError(f"the probe's fibres reach beyond radius_mm, {shape.radius_mm:g}; keep them on the well")
    return collection(probe, Source())  # distances are from the axis


class Tracer:
    """Traces photons through the one set of properties in `medium`.

    Parameters
    ----------
    probe, aperture
        The fibres to tally, or with no such tally, the numerical aperture within which photons are accepted.
    white
        Absorption then only steers the roulette, and is left for the caller to apply to the paths.
    cuts_mm
        The depths between the slabs in which paths are recorded.
    forks_mm
        The distances from the axis at which photons fork.
    patience
        The age, in steps, from which photons are thinned out by roulette.
    lambertian
        Fill a fibre's aperture with even radiance, as light that it would collect does.
    patch
        Where the light falls, in place of where `source` would put it.
    stream
        Gives other random numbers for the same seed.
    """

    def __init__(
        self,
        medium: Media,
        source: Source,
        plan: Plan,
        *,
        probe: Probe | None = None,
        aperture: float = 0.0,
        cells: Cells | None = None,
        axis: AxisRows | None = None,
        white: bool = False,
        cuts_mm: ArrayLike = (),
        forks_mm: ArrayLike = (),
        patience: float = np.inf,
        lambertian: bool = False,
        patch: Spot | None = None,
        stream: int = 0,
    ) -> None:
        self.cells = cells
        self.axis = axis
        self.device = plan.device
        shape = medium.shapes[0]
        self.fibres = fibres_of(probe, source, shape) if probe else None
        medium = _with_own_phase_tables(_with_a_clear_bottom_ended(medium, cells))
        self.tables = Tables(
            _zone_table(medium, cells, white),
            medium.n[0].astype(np.float32),
            medium.phase_tables,
            self.fibres.table if self.fibres else np.zeros((0, 0), np.float32),
            np.concatenate([[-np.inf], cuts_mm, [np.inf]]).astype(np.float32),
            np.append(np.square(forks_mm), np.inf).astype(np.float32),
        )
        patch = patch or Spot.lit_by(source, shape)
        settings = {
            "key": np.random.SeedSequence([plan.seed, stream]).generate_state(1, np.uint64)[0],
            "n_above": medium.n_above[0],
            "n_below": medium.n_below[0],
            "n_beside": shape.n_beside,
            "shaped": not shape.is_flat,
            "wall_square": shape.radius_mm**2 * (1 + 1e-5),  # a beam of the well's size never misses it by rounding
            "radius": patch.radius_mm,
            "hole": (patch.hole_mm / (patch.radius_mm or 1)) ** 2,
            "offset": patch.offset_mm,
            "gaussian": source.kind == "gaussian",
            "lowest_cosine": 0 if source.kind == "diffuse" else lowest_cosine(source.na or 0, medium.n_above[0]),
            "lambertian": lambertian or source.kind == "diffuse",
            "roulette_weight": plan.roulette_weight,
            "max_steps": plan.max_steps,
            "patience": min(patience, plan.max_steps),
            "copies": 1,
            "na": probe.na if probe else aperture,
        }
        if self.fibres:
            settings["per_fibre_bin"] = 1 / self.fibres.bin_mm
        if cells:
            settings |= {"per_dz": 1 / cells.dz_mm, "per_dr": 1 / cells.dr_mm, "last_ring": cells.rings - 1}
            settings |= {"stretched": cells.stretched, "rows": cells.rows.sum(), "angles": cells.angles}
            settings |= {"group_cells": cells.size, "copies": cells.copies}
        if axis:
            self.tables.zones["axis_top"], self.tables.zones["axis_per_mm"] = axis.top, axis.per_mm
            settings["per_axis_square"] = axis.radius_mm**-2
        self.setup = np.array([tuple(settings.get(name, 0) for name in SETUP.names or ())], SETUP)
        if self.device == "cpu":
            make_ready(cpu.trace_photons, lambda: self(range(0)), "the photon kernel")
        else:
            require_gpu()

    def __call__(
        self,
        numbers: range | NDArray[np.int64],
        *,
        branches: NDArray[np.int64] = _NONE,
        ends: bool = False,
        moves: bool = False,
        accepted: bool = False,
    ) -> Tallies:
        """Trace these photons. `ends`, `moves` and `accepted` turn on the per-photon tallies of those names."""
        count = len(numbers)
        cells = self.cells
        first, listed = (numbers.start, _NONE) if isinstance(numbers, range) else (0, numbers)
        photons = Photons(count, first, listed, branches, cells.groups if cells else 1)
        tallies = self.empty_tallies(count * ends, count * moves, (count + 1) * accepted)
        if self.device == "cuda":
            from hsqtool.optics._kernel import gpu

            gpu.trace(self.setup, self.tables, tallies, photons)
        else:
            cpu.trace(self.setup, self.tables, tallies, photons)
        check_balance(tallies, count, self.device)
        return tallies

    def again(self, accepted: NDArray[np.int64], branches: NDArray[np.int64] = _NONE) -> Tallies:
        """Record the paths of photons that were accepted. They are few, so this costs less than recording all."""
        tallies = self(accepted, branches=branches, ends=True, moves=True, accepted=True)
        if tallies.accepted[0] != len(accepted):
            raise DataError(f"the {self.device} device did not repeat a photon's path; try another device")
        return tallies

    @property
    def paths_at_once(self) -> int:
        """The number of photons whose paths fit in a few tens of MB."""
        return _PATH_VALUES_AT_ONCE // (len(self.tables.cuts) + 2)

    def empty_tallies(self, ends: int = 0, moves: int = 0, accepted: int = 0) -> Tallies:
        """Return zeros, with these lengths for the per-photon tallies."""
        regions = len(self.tables.indices)
        fibres = self.tables.collection.shape[1]
        cells = self.cells
        return Tallies(
            launched=np.zeros(1),
            gained=np.zeros(1),
            sums=np.zeros(2 * (kernel.FIRST_FIBRE + fibres)),
            fibre_paths=np.zeros((fibres, regions)),
            collisions=np.zeros(cells.groups * cells.copies * cells.size if cells else 0),
            axis=np.zeros((kernel.AXIS_ROWS + 1) * kernel.GROUPS if self.axis else 0),
            exits=np.zeros(2 * cells.rings * cells.angles if cells else 0),
            ends=np.zeros((ends, len(Ends._fields)), np.float32),
            moves=np.zeros((moves, len(self.tables.cuts) - 1, 3), np.float32),
            accepted=np.zeros(accepted, np.int32),
            losses=np.zeros(len(self.tables.zones) * kernel.GROUPS),
            paths=np.zeros(kernel.LANES * regions if fibres or ends or accepted else 0),
        )

    def region_losses(self, tallies: Tallies) -> Floats:
        """Return what each ``(region, group)`` absorbs."""
        losses = np.zeros((len(self.tables.indices), kernel.GROUPS))
        np.add.at(losses, self.tables.zones["region"], tallies.losses.reshape(-1, kernel.GROUPS))
        return losses

    def path_lengths_mm(self, collisions: Floats) -> Floats:
        """Turn a collision tally into the weighted distance travelled in each cell, ``(group, ring, row)``."""
        assert self.cells
        free_path = self.tables.zones["free_path"][self.cells.zone_of_row]
        return collisions.reshape(self.cells.groups, self.cells.copies, self.cells.rings, -1).sum(axis=1) * free_path


@functools.cache
def require_gpu() -> None:
    """Refuse to go on unless photons can be traced through CUDA."""
    from numba import cuda

    if not cuda.is_available():
        raise DataError(f"no CUDA GPU can be used; use --device cpu, or check the driver and: {install_line('cuda')}")


def check_balance(tallies: Tallies, photons: int, device: str) -> None:
    """Refuse a run that lost photons or light. With roulette's gains counted, only rounding is left."""
    found = tallies.scores[0, : kernel.ABSORBED].sum() + tallies.losses.sum()
    balanced = abs(found - tallies.gained[0] - photons) <= 1e-5 * max(photons, found)
    if tallies.launched[0] != photons or not balanced:
        raise DataError(
            f"the {device} device traced {tallies.launched[0]:,.0f} of {photons:,} photons, and accounted for the"
            f" light of {found - tallies.gained[0]:,.2f}; this is a fault in hsqtool or the device, so try another"
        )


def _with_own_phase_tables(medium: Media) -> Media:
    """Keep only the tables that this set scatters by."""
    used, rows = np.unique(np.where(medium.mus_per_mm[0] > 0, medium.phase[0], -1), return_inverse=True)
    return medium.replace(phase=rows[None] - (used[0] < 0), phase_tables=medium.phase_tables[used[used >= 0]])


def _with_a_clear_bottom_ended(medium: Media, cells: Cells | None) -> Media:
    """Let light that enters a clear half-space be transmitted, once it is past the grid."""
    last = medium.layers - 1
    if not (np.isinf(medium.thickness_mm[0, last]) and medium.clear[0, last]):
        return medium
    thickness = medium.thickness_mm.copy()
    thickness[0, last] = cells.rows[-1] * cells.dz_mm if cells else 0
    return medium.replace(thickness_mm=thickness, n_below=medium.n[:, last])


def _zone_table(medium: Media, cells: Cells | None, white: bool) -> NDArray[Any]:
    zones = medium.zones()
    table = _zone_geometry(zones)
    region = table["region"]
    n, mua, mus = medium.n[0, region], medium.mua_per_mm[0, region], medium.mus_per_mm[0, region]
    g = np.where(medium.phase[0] < 0, medium.g[0], 0)[region]
    g = np.where(mus > 0, g, 1)  # a step of length zero, one in 1e8, must not turn light where nothing scatters
    if cells:  # collisions that change nothing sample the fluence where nothing scatters
        across = np.array([min(zone.thickness_mm, 2 * zone.outer.square_mm2**0.5) for zone in zones])
        mus = np.where((mus == 0) & (across > 0), _SAMPLES_ACROSS / np.maximum(across, 1e-9), mus)
        table["first_row"] = np.cumsum(cells.rows) - cells.rows
        table["last_row"] = cells.rows - 1
        table["grid_offset"] = cells.offset_mm
    table["free_path"] = 1 / np.maximum(mus if white else mua + mus, 1 / FAR_MM)
    table["loss"] = np.minimum(mua / np.maximum(mua + mus, 1 / FAR_MM), 0.5 if white else 1)
    table["g"] = g
    table["phase"] = medium.phase[0, region]
    table["n"] = n
    table["turbid"] = ~medium.clear[0, region]
    table["ratio_up"] = n / [medium.n_above[0], *n[:-1]]
    table["ratio_down"] = n / [*n[1:], medium.n_below[0]]
    return table


def _zone_geometry(zones: list[Zone]) -> NDArray[Any]:
    table = np.zeros(len(zones), ZONE)
    top = np.array([zone.top_mm for zone in zones])
    slab = np.array([zone.slab for zone in zones])
    table["region"] = [zone.region for zone in zones]
    table["top"] = top
    table["thickness"] = np.minimum([zone.thickness_mm for zone in zones], kernel.NEVER)
    table["above"] = np.where(slab > 0, np.searchsorted(slab, slab - 1), -1)
    table["below"] = np.searchsorted(slab, slab + 1)
    table["outermost"] = table["below"] == np.arange(len(zones)) + 1
    for name in ("inner", "outer"):
        square, is_round, centre = np.transpose([getattr(zone, name) for zone in zones])
        table[f"{name}_square"] = np.clip(square, -kernel.NEVER, kernel.NEVER)
        table[f"{name}_round"] = is_round
        table[f"{name}_centre"] = (centre - top) * is_round
    return table
