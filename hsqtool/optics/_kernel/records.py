"""What the photon kernel reads and writes.

The kernel knows a medium as *zones*. In flat layers, each layer is one zone. A well's wall and inclusions cut the
layers into slabs, and each slab into concentric zones; see `geometry`. A *region* is the layer or inclusion that
a zone is made of.
"""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_VERSION = zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))
"""numba's cache watches only a kernel's own file and its signature, so a field of `SETUP` is named after them all."""
FETCHED = (
    "thickness",
    "free_path",
    "loss",
    "g",
    "ratio_up",
    "ratio_down",
    "grid_offset",
    "last_row",
    "first_row",
    "turbid",
    "axis_top",
    "axis_per_mm",
)
"""The fields that a photon copies from its zone, on entering it."""
_PHOTON_FIELDS = {
    "f4": (
        "x y z ux uy uz "  # z is measured from the top of the photon's zone
        "weight rounding "  # the true weight is the first less the second
        "entry_weight entry_rounding "  # those on entering this zone, with what roulette has added since
        "path lost "  # the distance gone and the weight lost in this zone
        "gained "  # what roulette has added to the weight
        "depth "  # what is left of the flight, in free paths
        "turn cosine first_sine second_sine "  # the variate of the next deflection, and the deflection
        "ratio reflectance refracted "  # at the boundary ahead: of the indices, the chance, and the cosine beyond
        "stride deposit "  # the last step's length and collision weight
        "thickness free_path loss g ratio_up ratio_down grid_offset last_row axis_top axis_per_mm "  # from the zone
        "inner_square inner_round inner_centre outer_square outer_round outer_centre "  # and its curved sides
        "to_side "  # the distance to the nearer of those
        "start_x start_y start_ux start_uy start_uz entry_ratio "  # the ray that arrives at the surface
        "specular boost last_x last_y last_z fork_square"
    ),
    "u4": "s0 s1 s2 s3 spin cell first_row group_cell copy_cell slot account",
    "i4": "event end age age_limit zone next_zone jump slab turbid entered forks outward book",
}


def photon_type(lanes: int) -> np.dtype[Any]:
    """Return the record that holds `lanes` photons."""
    fields = [(name, kind, (lanes,)) for kind, names in _PHOTON_FIELDS.items() for name in names.split()]
    return np.dtype((np.record, np.dtype(fields, align=True)))


def _record(**fields: str) -> np.dtype[Any]:
    columns = [(name, kind) for kind, names in fields.items() for name in names.split()]
    return np.dtype((np.record, np.dtype(columns, align=True)))


ZONE = _record(
    f4=(
        "thickness free_path "
        "loss "  # the share of the weight that a collision takes
        "g ratio_up ratio_down "  # in flat layers, n over the neighbour's n
        "grid_offset last_row top n "
        "axis_top axis_per_mm "  # see `tracer.AxisRows`
        # A side is where x² + y² + round (z - centre)² = square; round is 1 for a sphere and 0 for a cylinder.
        "inner_square inner_round inner_centre outer_square outer_round outer_centre"
    ),
    i4=(
        "first_row phase turbid region "
        "above below "  # the innermost zones of the neighbouring slabs
        "outermost"
    ),
)
SETUP = _record(
    u8="key",
    f4=(
        "n_above n_below n_beside wall_square "
        "radius hole offset lowest_cosine "  # of the source; a hole is a share of its area
        "roulette_weight na per_fibre_bin per_dz per_dr last_ring per_axis_square"
    ),
    i4="gaussian lambertian shaped max_steps patience stretched rows angles group_cells copies",
    u1=f"version_{_VERSION}",
)


class Tables(NamedTuple):
    """What the kernel reads. An empty array turns its feature off."""

    zones: NDArray[Any]
    indices: NDArray[np.float32]  # (region,): of refraction
    phases: NDArray[np.float32]  # (table, quantile): the cosine of the deflection
    collection: NDArray[np.float32]  # (distance, fibre): the chance of meeting its core
    cuts: NDArray[np.float32]  # depths that divide the slabs of `Tallies.moves`, between -inf and inf
    forks: NDArray[np.float32]  # the squared radii at which photons fork, and then inf; see `splitting`


class Photons(NamedTuple):
    """The photons to trace: `total` of them, with these `numbers`, or if that is empty, numbered from `first`."""

    total: int
    first: int
    numbers: NDArray[np.int64]
    branches: NDArray[np.int64]  # the way that each takes at every fork, as digits; if empty, zeros
    groups: int  # their collisions are tallied in this many equal parts


class Tallies(NamedTuple):
    """What the kernel adds to. An empty array turns its tally off."""

    launched: NDArray[np.float64]  # (1,)
    gained: NDArray[np.float64]  # (1,): the weight that roulette added, less what it took
    sums: NDArray[np.float64]  # (column, 2), flat: each photon's score, and its square
    fibre_paths: NDArray[np.float64]  # (fibre, region): collected weight times path length
    collisions: NDArray[np.float64]  # (group, copy, ring, row), flat: weight that arrives at collisions
    axis: NDArray[np.float64]  # (row, group), flat: weighted path near the axis; see `axis`
    exits: NDArray[np.float64]  # (top or bottom, ring, angle), flat
    ends: NDArray[np.float32]  # (photon, field of `Ends`)
    moves: NDArray[np.float32]  # (photon, slab, 3): path length, and displacement in x and y
    accepted: NDArray[np.int32]  # (1 + photon,): how many left the top within the aperture, then their slots
    losses: NDArray[np.float64]  # (zone, group), flat: the weight lost, by a photon's slot modulo `GROUPS`
    paths: NDArray[np.float64]  # (lane, region), flat: a live photon's path length, for `scores.report`

    @property
    def scores(self) -> NDArray[np.float64]:
        """`sums` as ``(2, column)``."""
        return self.sums.reshape(-1, 2).T

    @property
    def by_photon(self) -> "Ends":
        """The columns of `ends`."""
        return Ends(*self.ends.T)

    @property
    def accepted_slots(self) -> NDArray[np.int32]:
        """Those of the photons that left the top within the aperture, rising."""
        return np.sort(self.accepted[1:][: self.accepted[0]])


class Ends(NamedTuple):
    """How each photon ended."""

    end: NDArray[np.float32]
    weight: NDArray[np.float32]
    unabsorbed: NDArray[np.float32]  # its weight, had nothing absorbed
    distance_mm: NDArray[np.float32]  # along the surface from where it entered; in a shaped medium, from the axis
    optical_path_mm: NDArray[np.float32]  # path length times index
    forks: NDArray[np.float32]  # how many it passed
    admitted: NDArray[np.float32]  # its weight just under the surface
