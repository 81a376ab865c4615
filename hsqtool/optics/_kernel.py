"""The photon kernel. Its helpers live here too, since numba's cache watches only this file.

Photons are held in a record `p` with one array per field, and ``p.x[i]`` belongs to lane `i`. Every
helper acts on one lane, with scalar arithmetic alone. `trace` keeps `LANES` photons in flight, so that
the compiler turns the loops over `step` and `meet_boundary`, which have no branch, into vector
instructions; what they flag goes to `settle`. `_cuda` has the GPU's loop over the same helpers. They
also run as plain Python, which is how numba's CUDA simulator calls them.

Each photon's random numbers depend on the seed and its number alone, so any photon can be traced again.
numba widens uint32 and float literals to 64 bits, which is why so much is cast.
"""

import math
import threading
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload, register_jitable
from numpy import float32 as f4
from numpy import int32 as i4
from numpy import uint32 as u4
from numpy import uint64 as u8
from numpy.typing import NDArray

LANES, BLOCK = 128, 32
DEPTH_OCTAVE_BITS, RING_OCTAVE_BITS = 4, 6
"""A stretched grid doubles the width of its bins after every ``2 ** bits`` of them."""

SPECULAR, REFLECTED, TRANSMITTED, CUT_OFF, ABSORBED, FIRST_LAYER = range(6)
"""How a photon ends, and the columns of `Tallies.sums`. The layers' columns are followed by the fibres'."""
ALIVE = -1
NO_EVENT, AT_BOUNDARY, NEEDS_CHECK = range(3)

_PHOTON_FIELDS = {
    "f4": (
        "x y z ux uy uz "  # z is measured from the top of the photon's layer
        "weight spent path "  # the weight at the last event, and the weight lost and distance gone since
        "rounding gained "  # what float32 has added to the weight, and what roulette has
        "turn spin "  # the variates of the next deflection, and of the last azimuth
        "stride deposit "  # the last step's length and collision weight
        "thickness free_path loss g ratio_up ratio_down grid_offset last_row "  # copied from the layer
        "specular boost start_x start_y last_x last_y last_z"
    ),
    "u4": "s0 s1 s2 s3 event cell first_cell group_cell book slot",
    "i4": "age age_limit layer next_layer slab entered",
}


def photon_type(lanes: int) -> np.dtype[Any]:
    """Return the record that holds `lanes` photons."""
    fields = [(name, kind, (lanes,)) for kind, names in _PHOTON_FIELDS.items() for name in names.split()]
    return np.dtype((np.record, np.dtype(fields, align=True)))


def _record(**fields: str) -> np.dtype[Any]:
    columns = [(name, kind) for kind, names in fields.items() for name in names.split()]
    return np.dtype((np.record, np.dtype(columns, align=True)))


LAYER = _record(
    f4="top thickness free_path loss g n ratio_up ratio_down grid_offset last_row", i4="first_row phase clear"
)
"""`loss` is the share of the weight that a collision takes; the ratios are n over the neighbour's n."""
SETUP = _record(
    u8="key",
    f4="entry_ratio radius lowest_cosine roulette_weight na per_fibre_bin per_dz per_dr last_ring",
    i4="gaussian lambertian max_steps patience stretched rows group_cells",
)


class Tables(NamedTuple):
    """What the kernel reads. An empty array turns its feature off."""

    layers: NDArray[Any]
    phases: NDArray[np.float32]  # (table, quantile): the cosine of the deflection
    collection: NDArray[np.float32]  # (distance from the launch, fibre): the chance of meeting its core
    cuts: NDArray[np.float32]  # depths that divide the slabs of `Tallies.moves`, between -inf and inf


class Photons(NamedTuple):
    """The photons to trace: `total` of them, with these `numbers`, or if that is empty, numbered from `first`."""

    total: int
    first: int
    numbers: NDArray[np.int64]
    groups: int  # their collisions are tallied in this many equal parts


class Tallies(NamedTuple):
    """What the kernel adds to. An empty array turns its tally off."""

    launched: NDArray[np.float64]  # (1,)
    gained: NDArray[np.float64]  # (1,): the weight that roulette added, less what it took
    sums: NDArray[np.float64]  # (2, column): each photon's score, and its square
    fibre_paths: NDArray[np.float64]  # (fibre, layer): collected weight times path length
    collisions: NDArray[np.float64]  # (group, ring, row), flat: weight that arrives at collisions
    exits: NDArray[np.float64]  # (top or bottom, ring, angle)
    ends: NDArray[np.float32]  # (photon, 3): how it ended, its weight without absorption, n sin(exit angle)
    moves: NDArray[np.float32]  # (photon, slab, 3): path length, and displacement in x and y
    accepted: NDArray[np.int32]  # (1 + photon,): how many left the top within the aperture, then their slots
    books: NDArray[np.float64]  # (lane, layer, 2): a live photon's path length and lost weight


_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy", "_nrt": False}
per_photon = register_jitable(forceinline=True, **_OPTIONS)
_SIMULATED_ATOMIC = threading.Lock()


def add(array: Any, index: Any, value: Any) -> Any:
    """Add to a tally that photons share, and return what it held. Each target compiles its own version."""
    with _SIMULATED_ATOMIC:
        return _add_alone(array, index, value)


def _add_alone(array: Any, index: Any, value: Any) -> Any:
    """Each CPU thread has its own tallies, so this need not be atomic."""
    before = array[index]
    array[index] = before + value
    return before


overload(add, target="cpu", strict=False, jit_options={"forceinline": True, "_nrt": False})(
    lambda array, index, value: _add_alone
)


@per_photon
def _lesser(first: Any, second: Any) -> Any:
    """Stand in for `min`, which the CUDA target built into numba cannot compile."""
    return first if first < second else second


@per_photon
def _mix(value: Any) -> Any:
    """Scramble 64 bits, as SplitMix64 does."""
    value = (value ^ (value >> u8(30))) * u8(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u8(27))) * u8(0x94D049BB133111EB)
    return value ^ (value >> u8(31))


@per_photon
def _bits(p: Any, i: Any) -> Any:
    """Return the next output of the lane's xoshiro128+."""
    s0, s1, s2, s3 = p.s0[i], p.s1[i], p.s2[i], p.s3[i]
    t2, t3 = u4(s2 ^ s0), u4(s3 ^ s1)
    p.s0[i], p.s1[i] = s0 ^ t3, s1 ^ t2
    p.s2[i], p.s3[i] = t2 ^ u4(s1 << u4(9)), u4(t3 << u4(11)) | u4(t3 >> u4(21))
    return u4(s0 + s3)


@per_photon
def uniform(p: Any, i: Any) -> Any:
    """Return a variate strictly between 0 and 1."""
    return (f4(i4(_bits(p, i) >> u4(9))) + f4(0.5)) * f4(2.0**-23)


@per_photon
def exponential(p: Any, i: Any) -> Any:
    """Return minus the logarithm of a uniform variate. The series is good to float32's rounding."""
    word = f4(f4(i4(_bits(p, i) >> u4(1))) + f4(0.5)).view(np.int32)
    exponent = i4(i4(word - i4(0x3F3504F3)) >> i4(23))  # leaves a mantissa from sqrt(1/2) to sqrt(2)
    mantissa = i4(word - i4(exponent << i4(23))).view(np.float32)
    t = (mantissa - f4(1)) / (mantissa + f4(1))
    square = t * t
    series = f4(2) + square * (f4(2 / 3) + square * (f4(2 / 5) + square * f4(2 / 7)))
    return f4(i4(i4(31) - exponent)) * f4(math.log(2)) - t * series


@per_photon
def azimuth(variate: Any) -> tuple[Any, Any]:
    """Return the cosine and sine of a uniform angle, from the series of its half."""
    half = (variate - f4(0.5)) * f4(math.pi)
    s = half * half
    sine = half * (f4(1) + s * (f4(-1 / 6) + s * (f4(1 / 120) + s * (f4(-1 / 5040) + s * f4(1 / 370_800)))))
    cosine = f4(1) + s * (f4(-1 / 2) + s * (f4(1 / 24) + s * (f4(-1 / 720) + s * f4(1 / 41_420))))
    return cosine * cosine - sine * sine, f4(2) * sine * cosine


@per_photon
def _sine(cosine: Any) -> Any:
    square = f4(1) - cosine * cosine
    return math.sqrt(square if square > f4(0) else f4(0))


@per_photon
def henyey_greenstein(g: Any, variate: Any) -> Any:
    """Return a deflection's cosine for a variate in (-1, 1). This form holds at g = 0, and gives the variate."""
    t = (variate + g) / (f4(1) + g * variate)
    return t + f4(0.5) * g * (f4(1) - t * t)


@per_photon
def deflect(ux: Any, uy: Any, uz: Any, cosine: Any, cos_azimuth: Any, sin_azimuth: Any) -> tuple[Any, Any, Any]:
    """Turn a unit vector, in an orthonormal basis that has no special case at the poles."""
    sine = _sine(cosine)
    a, b = sine * cos_azimuth, sine * sin_azimuth
    sign = f4(1) if uz >= f4(0) else f4(-1)
    along = a * ux + b * uy
    shared = cosine - along / (f4(1) + sign * uz)
    x, y, z = a + ux * shared, b + uy * shared, uz * cosine - sign * along
    rescale = f4(1.5) - f4(0.5) * (x * x + y * y + z * z)  # keeps rounding from building up
    return x * rescale, y * rescale, z * rescale


@per_photon
def fresnel(ratio: Any, cosine: Any) -> tuple[Any, Any]:
    """Return the unpolarised reflectance and the refracted cosine; `ratio` is this side's n over the other's."""
    square = f4(1) - ratio * ratio * (f4(1) - cosine * cosine)
    refracted = math.sqrt(square if square > f4(0) else f4(0))
    across = (ratio * cosine - refracted) / (ratio * cosine + refracted)
    within = (cosine - ratio * refracted) / (cosine + ratio * refracted)
    reflectance = f4(0.5) * (across * across + within * within) if square > f4(0) else f4(1)
    matched = ratio == f4(1)
    return f4(0) if matched else reflectance, cosine if matched else refracted


@per_photon
def _bin(position: Any, last: Any, stretched: Any, bits: Any) -> Any:
    """Return the bin of a position that is given in widths of the first bin."""
    knee = f4(1 << bits)
    octaves = f4(i4(i4(f4(position + knee).view(np.int32) - f4(knee).view(np.int32)) >> i4(23 - bits)))
    position = octaves if stretched else position
    position = _lesser(position, last)
    return i4(position if position > f4(0) else f4(0))


@per_photon
def _enter(p: Any, i: Any, layers: Any, index: Any) -> None:
    layer = layers[u4(index)]
    p.layer[i], p.first_cell[i] = index, p.group_cell[i] + layer.first_row
    p.thickness[i], p.free_path[i], p.loss[i], p.g[i] = layer.thickness, layer.free_path, layer.loss, layer.g
    p.ratio_up[i], p.ratio_down[i] = layer.ratio_up, layer.ratio_down
    p.grid_offset[i], p.last_row[i] = layer.grid_offset, layer.last_row
    p.entered[i] |= 1 - layer.clear


@per_photon
def _refract(p: Any, i: Any, ratio: Any, uz: Any) -> None:
    p.ux[i], p.uy[i], p.uz[i] = p.ux[i] * ratio, p.uy[i] * ratio, uz


@per_photon
def launch(p: Any, i: Any, setup: Any, layers: Any, photons: Any, slot: Any) -> None:
    """Start one of `photons` just under the surface. `slot` is its place there, and in the per-photon tallies."""
    number = photons.numbers[slot] if len(photons.numbers) else photons.first + slot
    group_cell = slot * photons.groups // photons.total * setup.group_cells if photons.groups > 1 else 0
    counter = setup.key + u8(number) * u8(0x3C6EF372FE94F82A)
    first, second = _mix(counter), _mix(counter + u8(0x9E3779B97F4A7C15))
    p.s0[i], p.s1[i], p.s2[i], p.s3[i] = u4(first), u4(first >> u8(32)), u4(second), u4(second >> u8(32))
    x, y, ux, uy = f4(0), f4(0), f4(0), f4(0)
    cosine: Any = f4(1)
    if setup.radius > f4(0):
        radius = setup.radius * math.sqrt(f4(0.5) * abs(exponential(p, i)) if setup.gaussian else uniform(p, i))
        x, y = azimuth(uniform(p, i))
        x, y = x * radius, y * radius
    if setup.lowest_cosine < f4(1):
        low, share = setup.lowest_cosine, uniform(p, i)
        cosine = math.sqrt(low * low + share * (f4(1) - low * low)) if setup.lambertian else low + share * (f4(1) - low)
        ux, uy = azimuth(uniform(p, i))
        ux, uy = ux * _sine(cosine), uy * _sine(cosine)
    reflectance, refracted = fresnel(setup.entry_ratio, cosine)
    p.x[i], p.y[i], p.z[i], p.ux[i], p.uy[i] = x, y, 0, ux, uy
    p.start_x[i], p.start_y[i], p.last_x[i], p.last_y[i], p.last_z[i] = x, y, x, y, 0
    _refract(p, i, setup.entry_ratio, refracted)
    p.specular[i], p.weight[i], p.boost[i] = reflectance, f4(1) - reflectance, f4(1) - reflectance
    p.spent[i], p.path[i], p.turn[i] = 0, 0, f4(2) * uniform(p, i) - f4(1)
    p.rounding[i], p.gained[i] = 0, 0
    p.age[i], p.age_limit[i], p.slab[i], p.entered[i] = 0, setup.patience, 0, 0
    p.slot[i], p.group_cell[i] = slot, group_cell
    _enter(p, i, layers, 0)


@per_photon
def look_up_turn(p: Any, i: Any, tables: Any) -> None:
    """Before a `step` in a layer with a tabulated phase function, whose g is 0, replace the variate."""
    table = tables.layers[p.layer[i]].phase
    if table >= 0:
        position = (p.turn[i] + f4(1)) * f4(0.5) * f4(tables.phases.shape[1] - 1)
        below = _lesser(i4(position), tables.phases.shape[1] - 2)
        low, high = tables.phases[table, below], tables.phases[table, below + 1]
        p.turn[i] = low + (position - f4(below)) * (high - low)


@per_photon
def step(p: Any, i: Any, roulette_weight: Any) -> None:
    """Move to the next collision, lose weight and scatter; or stay, if a boundary comes first."""
    ux, uy, uz = p.ux[i], p.uy[i], p.uz[i]
    length = exponential(p, i) * p.free_path[i]
    reached = p.z[i] + length * uz
    blocked = (reached < f4(0)) | (reached > p.thickness[i])
    moving = f4(0) if blocked else f4(1)
    length *= moving
    p.x[i], p.y[i], p.z[i] = p.x[i] + length * ux, p.y[i] + length * uy, p.z[i] if blocked else reached
    p.path[i] += length
    # Losses are summed apart from the weight, where float32 would round the smallest of them away.
    arriving = (p.weight[i] - p.spent[i]) * moving
    p.stride[i], p.deposit[i] = length, arriving
    p.spent[i] += arriving * p.loss[i]
    p.spin[i] = uniform(p, i)
    cos_azimuth, sin_azimuth = azimuth(p.spin[i])
    cosine = henyey_greenstein(p.g[i], p.turn[i])
    p.ux[i], p.uy[i], p.uz[i] = deflect(ux, uy, uz, f4(1) if blocked else cosine, cos_azimuth, sin_azimuth)
    p.turn[i] = f4(2) * uniform(p, i) - f4(1)
    p.age[i] += i4(1)
    due = (p.weight[i] - p.spent[i] < roulette_weight) | (p.age[i] >= p.age_limit[i])
    p.event[i] = u4(AT_BOUNDARY) if blocked else u4(NEEDS_CHECK) if due else u4(NO_EVENT)


@per_photon
def meet_boundary(p: Any, i: Any) -> None:
    """If the last `step` was blocked, move to the boundary and reflect or refract. `settle` changes the layer."""
    blocked, uz = p.event[i] == u4(AT_BOUNDARY), p.uz[i]
    down = uz > f4(0)
    z, below, above = p.z[i], p.ratio_down[i], p.ratio_up[i]
    boundary, ratio = p.thickness[i] * f4(down), below if down else above
    length = (boundary - z) / uz if blocked else f4(0)
    p.x[i], p.y[i], p.z[i] = p.x[i] + length * p.ux[i], p.y[i] + length * p.uy[i], boundary if blocked else z
    p.stride[i] += length
    p.path[i] += length
    reflectance, refracted = fresnel(ratio, abs(uz))
    crosses = blocked & (p.spin[i] >= reflectance)  # a blocked step made no use of its azimuth
    sign = f4(1) if down else f4(-1)
    _refract(p, i, ratio if crosses else f4(1), sign * refracted if crosses else -uz if blocked else uz)
    p.next_layer[i] = p.layer[i] + i4(sign * f4(crosses))


@per_photon
def locate(p: Any, i: Any, per_dr: Any, last_ring: Any, per_dz: Any, rows: Any, stretched: Any) -> None:
    """Find the cell of `Tallies.collisions` that the photon is in."""
    ring = _bin(math.sqrt(p.x[i] * p.x[i] + p.y[i] * p.y[i]) * per_dr, last_ring, stretched, RING_OCTAVE_BITS)
    row = _bin((p.z[i] + p.grid_offset[i]) * per_dz, p.last_row[i], stretched, DEPTH_OCTAVE_BITS)
    p.cell[i] = p.first_cell[i] + u4(ring * rows) + u4(row)


@per_photon
def record_move(p: Any, i: Any, tables: Any, moves: Any) -> None:
    """Share the photon's last straight move among the slabs that it crossed."""
    z, slab, slot = tables.layers[u4(p.layer[i])].top + p.z[i], u4(p.slab[i]), p.slot[i]
    dx, dy, done = p.x[i] - p.last_x[i], p.y[i] - p.last_y[i], f4(0)
    while True:
        up, down = z < tables.cuts[slab], z > tables.cuts[u4(slab + 1)]
        upto = (tables.cuts[u4(slab + down)] - p.last_z[i]) / (z - p.last_z[i]) if up | down else f4(1)
        moves[slot, slab, 0] += (upto - done) * p.stride[i]
        moves[slot, slab, 1] += (upto - done) * dx
        moves[slot, slab, 2] += (upto - done) * dy
        if not up | down:
            break
        slab, done = u4(slab + 1 if down else slab - 1), upto
    p.slab[i], p.last_x[i], p.last_y[i], p.last_z[i] = slab, p.x[i], p.y[i], z


@per_photon
def _roulette(p: Any, i: Any, setup: Any) -> int:
    """Thin out faint photons, and old ones each time their age doubles, without bias; end the oldest."""
    chance = f4(1)
    if p.weight[i] < setup.roulette_weight:
        chance = p.weight[i] / (f4(4) * setup.roulette_weight)
    if p.age[i] >= p.age_limit[i]:
        if p.age[i] >= setup.max_steps:
            return CUT_OFF
        chance *= f4(0.5)
        p.age_limit[i] = _lesser(2 * p.age[i], setup.max_steps)
    if chance < f4(1):
        if uniform(p, i) >= chance:
            p.gained[i] -= p.weight[i]
            return ABSORBED
        p.gained[i] += p.weight[i] / chance - p.weight[i]
        p.weight[i] /= chance
        p.boost[i] /= chance
    return ALIVE


@per_photon
def settle(p: Any, i: Any, setup: Any, tables: Any, tallies: Any) -> int:
    """Deal with the event that `step` flagged, and return `ALIVE` or how the photon ended."""
    book, layer = p.book[i], u4(p.layer[i])
    tallies.books[book, layer, 0] += p.path[i]
    tallies.books[book, layer, 1] += p.spent[i]
    left = np.float64(p.weight[i]) - (np.float64(p.spent[i]) + np.float64(p.rounding[i]))
    p.weight[i], p.spent[i], p.path[i] = left if left > 0 else 0.0, 0, 0
    p.rounding[i] = np.float64(p.weight[i]) - left
    if p.event[i] == AT_BOUNDARY:
        if p.next_layer[i] < 0:
            return REFLECTED if p.entered[i] else SPECULAR
        if p.next_layer[i] == len(tables.layers):
            return TRANSMITTED
        _enter(p, i, tables.layers, p.next_layer[i])
        p.z[i] = p.thickness[i] * f4(p.uz[i] < f4(0))
    return _roulette(p, i, setup)


@per_photon
def _score(sums: Any, column: Any, value: Any) -> None:
    add(sums, (0, column), np.float64(value))
    add(sums, (1, column), np.float64(value) * value)


@per_photon
def finish(p: Any, i: Any, end: Any, setup: Any, tables: Any, tallies: Any) -> None:
    """Score a photon that has ended, and clear its book."""
    weight, book, layers = p.weight[i], p.book[i], len(tables.layers)
    add(tallies.launched, 0, 1.0)
    add(tallies.gained, 0, np.float64(p.gained[i]))
    _score(tallies.sums, SPECULAR, p.specular[i] + (weight if end == SPECULAR else f4(0)))
    if end != SPECULAR and end != ABSORBED:
        _score(tallies.sums, end, weight)
    aperture = math.sqrt(p.ux[i] * p.ux[i] + p.uy[i] * p.uy[i]) * setup.entry_ratio * tables.layers[0].n
    if len(tallies.ends):
        slot = p.slot[i]
        tallies.ends[slot, 0], tallies.ends[slot, 1], tallies.ends[slot, 2] = end, p.boost[i], aperture
    if len(tallies.exits) and (end == REFLECTED or end == TRANSMITTED):  # noqa: SIM109
        angles = tallies.exits.shape[2]
        ring = _bin(math.sqrt(p.x[i] * p.x[i] + p.y[i] * p.y[i]) * setup.per_dr, setup.last_ring, False, 0)
        angle = _bin(math.acos(_lesser(abs(p.uz[i]), f4(1))) * f4(angles) * f4(2 / math.pi), f4(angles - 1), False, 0)
        add(tallies.exits, (end - REFLECTED, ring, angle), np.float64(weight))
    within = end == REFLECTED and aperture <= setup.na
    if within and len(tallies.accepted):
        place = add(tallies.accepted, 0, i4(1))
        tallies.accepted[1 + place] = p.slot[i]
    if within and len(tables.collection):
        dx, dy = p.x[i] - p.start_x[i], p.y[i] - p.start_y[i]
        row = _bin(math.sqrt(dx * dx + dy * dy) * setup.per_fibre_bin, f4(len(tables.collection) - 1), False, 0)
        for fibre in range(tables.collection.shape[1]):
            collected = weight * tables.collection[row, fibre]
            if collected > 0:
                _score(tallies.sums, FIRST_LAYER + layers + fibre, collected)
                for layer in range(layers):
                    add(tallies.fibre_paths, (fibre, layer), collected * tallies.books[book, layer, 0])
    absorbed = 0.0
    for layer in range(layers):
        lost = tallies.books[book, layer, 1]
        if lost > 0:
            absorbed += lost
            _score(tallies.sums, FIRST_LAYER + layer, lost)
        tallies.books[book, layer, 0], tallies.books[book, layer, 1] = 0, 0
    _score(tallies.sums, ABSORBED, absorbed)


@numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
def trace(p: Any, words: Any, setup: Any, tables: Any, tallies: Any, photons: Any, waiting: Any) -> None:
    """Trace `photons` on one core.

    `words` is the memory of `p`, as ``(field, lane)``, and `waiting` has room for every lane and one more.
    """
    roulette_weight, stretched = setup.roulette_weight, setup.stretched != 0
    per_dr, last_ring, per_dz, rows = setup.per_dr, setup.last_ring, setup.per_dz, setup.rows
    count = photons.total
    live = pending = min(LANES, count)
    started = 0
    for lane in range(live):
        p.book[lane], waiting[lane] = lane, lane
    while live:
        for index in range(pending - 1, -1, -1):  # last first, so that a lane which moves down has been settled
            i = waiting[index]
            if p.event[i] != NO_EVENT:
                end = settle(p, i, setup, tables, tallies)
                if end == ALIVE:
                    continue
                finish(p, i, end, setup, tables, tallies)
            if started < count:
                launch(p, i, setup, tables.layers, photons, started)
                started += 1
            else:
                live -= 1
                for field in range(len(words)):
                    words[field, i] = words[field, live]
        if len(tables.phases):
            for lane in range(live):
                look_up_turn(p, u8(lane), tables)
        # Whole blocks only: a photon then meets the same instructions, and rounding, in whichever lane it is.
        padded = (live + BLOCK - 1) // BLOCK * BLOCK
        for lane in range(padded):
            step(p, u8(lane), roulette_weight)
        if len(tallies.collisions):
            for lane in range(padded):
                locate(p, u8(lane), per_dr, last_ring, per_dz, rows, stretched)
            for lane in range(live):
                add(tallies.collisions, p.cell[u8(lane)], p.deposit[u8(lane)])
        pending = 0
        for lane in range(live):
            waiting[u8(pending)] = lane
            pending += p.event[u8(lane)] != NO_EVENT
        if pending:  # only from the first block with an event to the last
            for lane in range(i4(waiting[0]) // BLOCK * BLOCK, (i4(waiting[pending - 1]) // BLOCK + 1) * BLOCK):
                meet_boundary(p, u8(lane))
        if len(tallies.moves):
            for lane in range(live):
                record_move(p, u8(lane), tables, tallies.moves)
