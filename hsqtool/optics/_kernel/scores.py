"""What photons add to the tallies."""

import math
from typing import Any

import numpy as np
from numpy import float32 as f4
from numpy import int32 as i4
from numpy import uint32 as u4
from numpy import uint64 as u8

from hsqtool.optics._kernel import (
    ABSORBED,
    AXIS_OCTAVE_BITS,
    AXIS_ROWS,
    DEPTH_OCTAVE_BITS,
    EMPTY,
    FIRST_FIBRE,
    GROUPS,
    REFLECTED,
    RING_OCTAVE_BITS,
    SPECULAR,
    TRANSMITTED,
)
from hsqtool.optics._kernel.arithmetic import (
    add,
    arc_cosine,
    bin_of,
    per_photon,
    pick,
)


@per_photon
def locate(p: Any, i: Any, per_dr: Any, last_ring: Any, per_dz: Any, rows: Any, stretched: Any) -> None:
    """Find the cell of `Tallies.collisions` that the photon is in."""
    ring = bin_of(math.sqrt(p.x[i] * p.x[i] + p.y[i] * p.y[i]) * per_dr, last_ring, stretched, RING_OCTAVE_BITS)
    row = bin_of((p.z[i] + p.grid_offset[i]) * per_dz, p.last_row[i], stretched, DEPTH_OCTAVE_BITS)
    p.cell[i] = p.group_cell[i] + p.copy_cell[i] + p.first_row[i] + u4(ring * rows) + u4(row)


@per_photon
def locate_on_axis(p: Any, i: Any, per_square: Any) -> None:
    """After `locate` has been tallied, find the photon's cell of `Tallies.axis`, and what it adds there."""
    row = bin_of(p.axis_top[i] + p.z[i] * p.axis_per_mm[i], f4(AXIS_ROWS), True, AXIS_OCTAVE_BITS)
    p.cell[i] = u4(row * GROUPS) + u4(p.slot[i] % u4(GROUPS))
    square = (p.x[i] * p.x[i] + p.y[i] * p.y[i]) * per_square
    # Over the disc, this weight leaves a constant as it is, and makes nothing of a multiple of `square`.
    parabola = pick(square < f4(1), f4(4) - f4(6) * square, f4(0))
    p.deposit[i] *= p.free_path[i] * pick(per_square > f4(0), parabola, f4(1))


@per_photon
def record_move(p: Any, i: Any, tables: Any, moves: Any) -> None:
    """Share the photon's last straight move among the slabs that it crossed."""
    if p.stride[i] == 0:
        return
    z, slab, slot = tables.zones[u4(p.zone[i])].top + p.z[i], u4(p.slab[i]), p.slot[i]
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
def count_move(p: Any, i: Any) -> None:
    """After `record_move`, add that move to the path in this zone."""
    p.path[i] += p.stride[i]
    p.stride[i] = 0


@per_photon
def book(p: Any, i: Any, tallies: Any) -> None:
    """Write down what a photon lost in the zone that it leaves or ends in."""
    add(tallies.losses, p.account[i], np.float64(p.lost[i]))


@per_photon
def book_path(p: Any, i: Any, zones: Any, paths: Any) -> None:
    """Write down how far it went there."""
    paths[u4(p.book[i] + zones[u4(p.zone[i])].region)] += p.path[i]
    p.path[i] = 0


@per_photon
def locate_exit(p: Any, i: Any, per_dr: Any, last_ring: Any, angles: Any) -> None:
    """Find an ended photon's cell of `Tallies.exits`, and what it adds there."""
    ring = bin_of(math.sqrt(p.x[i] * p.x[i] + p.y[i] * p.y[i]) * per_dr, last_ring, False, 0)
    angle = bin_of(arc_cosine(abs(p.uz[i])) * f4(angles) * f4(2 / math.pi), f4(angles) - f4(1), False, 0)
    below = p.end[i] == TRANSMITTED
    p.cell[i] = i4(ring + pick(below, i4(i4(last_ring) + 1), i4(0))) * angles + angle
    p.deposit[i] = pick(below | (p.end[i] == REFLECTED), p.weight[i], f4(0))


@per_photon
def _score(sums: Any, column: Any, value: Any) -> None:
    add(sums, u8(2) * column, value)
    add(sums, u8(2) * column + u8(1), value * value)


@per_photon
def report(p: Any, i: Any, setup: Any, tables: Any, tallies: Any) -> None:
    """Before `finish`, score an ended photon in the fibres and the per-photon tallies."""
    page, regions, slot = u8(u4(p.book[i])), len(tables.indices), p.slot[i]
    sine = math.sqrt(p.ux[i] * p.ux[i] + p.uy[i] * p.uy[i])
    within = (p.end[i] == REFLECTED) & (sine * setup.n_above <= setup.na)
    dx, dy = (p.x[i], p.y[i]) if setup.shaped else (p.x[i] - p.start_x[i], p.y[i] - p.start_y[i])
    distance = math.sqrt(dx * dx + dy * dy)
    if len(tallies.ends):
        optical_path = 0.0
        for region in range(regions):
            optical_path += tallies.paths[page + u8(region)] * tables.indices[region]
        tallies.ends[slot, 0], tallies.ends[slot, 1], tallies.ends[slot, 2] = p.end[i], p.weight[i], p.boost[i]
        tallies.ends[slot, 3], tallies.ends[slot, 4], tallies.ends[slot, 5] = distance, optical_path, p.forks[i]
        tallies.ends[slot, 6] = f4(1) - p.specular[i]
    if within and len(tallies.accepted):
        tallies.accepted[1 + add(tallies.accepted, 0, i4(1))] = slot
    if within and len(tables.collection):
        row = bin_of(distance * setup.per_fibre_bin, f4(len(tables.collection) - 1), False, 0)
        for fibre in range(tables.collection.shape[1]):
            collected = np.float64(p.weight[i] * tables.collection[row, fibre])
            if collected > 0:
                _score(tallies.sums, u8(FIRST_FIBRE + fibre), collected)
                for region in range(regions):
                    add(tallies.fibre_paths, (fibre, region), collected * tallies.paths[page + u8(region)])
    for region in range(regions):
        tallies.paths[page + u8(region)] = 0


@per_photon
def finish(p: Any, i: Any, tallies: Any) -> None:
    """Score an ended photon in the totals."""
    end, sums = p.end[i], tallies.sums
    specular = p.weight[i] * f4(end == SPECULAR)
    add(tallies.launched, u8(0), np.float64(1))
    add(tallies.gained, u8(0), np.float64(p.gained[i]))
    _score(sums, u8(SPECULAR), np.float64(p.specular[i] + specular))
    _score(sums, u8(end), np.float64(p.weight[i] - specular))  # roulette leaves no weight
    if len(tallies.exits):
        add(tallies.exits, u8(p.cell[i]), np.float64(p.deposit[i]))
    _score(sums, u8(ABSORBED), np.float64((f4(1) - p.specular[i] - p.weight[i]) + (p.gained[i] + p.rounding[i])))
    p.event[i] = EMPTY
