"""Giving a lane a photon, and bringing that through the surface."""

import math
from typing import Any

from numpy import float32 as f4
from numpy import int32 as i4
from numpy import uint32 as u4
from numpy import uint64 as u8

from hsqtool.optics._kernel import (
    EMPTY,
    LAUNCHED,
    LEAVING,
    NEVER,
    STARTING,
)
from hsqtool.optics._kernel.arithmetic import (
    azimuth,
    exponential,
    fresnel,
    next_bits,
    per_photon,
    pick,
    root,
    seed,
    uniform,
)
from hsqtool.optics._kernel.flight import fetch
from hsqtool.optics._kernel.sides import fetch_sides, zone_at


@per_photon
def prepare(p: Any, i: Any, book: Any, copy: Any, setup: Any, zones: Any) -> None:
    """Make a lane ready for its first photon: of a pencil beam on flat layers, until `aim` or `place` change that."""
    p.book[i], p.event[i], p.jump[i], p.zone[i], p.next_zone[i] = book, EMPTY, 1, 0, 0
    p.start_x[i], p.start_y[i], p.start_ux[i], p.start_uy[i], p.start_uz[i] = setup.offset, 0, 0, 0, 1
    p.to_side[i], p.path[i], p.stride[i] = NEVER, 0, 0
    p.entry_ratio[i] = setup.n_above / zones[0].n
    p.group_cell[i], p.copy_cell[i] = 0, copy * setup.group_cells
    fetch(p, i, zones)


@per_photon
def assign(p: Any, i: Any, setup: Any, photons: Any, slot: Any) -> None:
    """Give a lane one of `photons`. `slot` is its place there, and in the per-photon tallies."""
    number = photons.numbers[u8(slot)] if len(photons.numbers) else photons.first + slot
    seed(p, i, setup.key + u8(number) * u8(0x3C6EF372FE94F82A))
    if photons.groups > 1:
        p.group_cell[i] = u8(slot * photons.groups) // u8(photons.total) * u8(setup.group_cells * setup.copies)
    p.slot[i], p.event[i], p.zone[i], p.next_zone[i] = slot, STARTING, 0, 0


@per_photon
def aim(p: Any, i: Any, radius: Any, hole: Any, offset: Any, gaussian: Any, low: Any, lambertian: Any) -> None:
    """Draw where a starting photon meets the surface, and its direction, whose cosine is at least `low`."""
    starting = p.event[i] == STARTING
    spread, tilted = starting & (radius > f4(0)), starting & (low < f4(1))
    bits = next_bits(p, i, spread)
    area = pick(gaussian, f4(0.5) * abs(exponential(bits)), hole + (f4(1) - hole) * uniform(bits))
    distance = radius * math.sqrt(area)
    x, y = azimuth(next_bits(p, i, spread))
    p.start_x[i] = pick(starting, offset + x * distance, p.start_x[i])
    p.start_y[i] = pick(starting, y * distance, p.start_y[i])
    share = uniform(next_bits(p, i, tilted))
    cosine = pick(lambertian, math.sqrt(low * low + share * (f4(1) - low * low)), low + share * (f4(1) - low))
    sine = root(f4(1) - cosine * cosine)
    x, y = azimuth(next_bits(p, i, tilted))
    p.start_ux[i], p.start_uy[i], p.start_uz[i] = x * sine, y * sine, cosine


@per_photon
def place(p: Any, i: Any, setup: Any, zones: Any) -> None:
    """Find the zone of a shaped medium that a starting photon falls on. One that misses a well is lost sideways."""
    x, y = p.start_x[i], p.start_y[i]
    p.next_zone[i] = zone_at(zones, i4(0), x, y, False)
    p.zone[i] = p.next_zone[i]
    fetch(p, i, zones)
    fetch_sides(p, i, zones)
    p.entry_ratio[i] = setup.n_above / zones[u4(p.zone[i])].n
    if x * x + y * y > setup.wall_square:
        p.next_zone[i], p.entry_ratio[i] = len(zones) + 1, 1


@per_photon
def launch(p: Any, i: Any, patience: Any) -> None:
    """Refract a starting photon through the surface, into the zone that has been fetched."""
    new = p.event[i] == STARTING
    zero, ratio = f4(0), p.entry_ratio[i]
    reflectance, refracted = fresnel(ratio, p.start_uz[i])
    weight = f4(1) - reflectance
    p.x[i], p.y[i] = pick(new, p.start_x[i], p.x[i]), pick(new, p.start_y[i], p.y[i])
    p.z[i], p.uz[i] = pick(new, zero, p.z[i]), pick(new, refracted, p.uz[i])
    p.ux[i], p.uy[i] = pick(new, p.start_ux[i] * ratio, p.ux[i]), pick(new, p.start_uy[i] * ratio, p.uy[i])
    p.specular[i], p.boost[i] = pick(new, reflectance, p.specular[i]), pick(new, weight, p.boost[i])
    p.weight[i], p.rounding[i] = pick(new, weight, p.weight[i]), pick(new, zero, p.rounding[i])
    p.entry_weight[i], p.entry_rounding[i] = pick(new, weight, p.entry_weight[i]), pick(new, zero, p.entry_rounding[i])
    p.gained[i] = pick(new, zero, p.gained[i])
    p.entered[i] = pick(new, p.turbid[i], p.entered[i])
    p.age[i], p.age_limit[i] = pick(new, i4(0), p.age[i]), pick(new, patience, p.age_limit[i])
    p.event[i] = pick(new, pick(p.next_zone[i] == p.zone[i], i4(LAUNCHED), i4(LEAVING)), p.event[i])


@per_photon
def start_records(p: Any, i: Any, tables: Any) -> None:
    """Make a starting photon ready for `record_move` and `fork`."""
    p.last_x[i], p.last_y[i], p.last_z[i], p.slab[i] = p.start_x[i], p.start_y[i], 0, 0
    p.forks[i], p.fork_square[i] = 0, tables.forks[0]
