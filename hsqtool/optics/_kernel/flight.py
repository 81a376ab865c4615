"""A photon's life: flights, collisions, flat boundaries and roulette.

A flight's optical depth is drawn once, and what is left of it at a boundary carries on beyond. So a lane can cross a
boundary and collide in one round of the loop.
"""

from typing import Any

from numpy import float32 as f4
from numpy import int32 as i4
from numpy import uint32 as u4
from numpy import uint64 as u8

from hsqtool.optics._kernel import (
    ABSORBED,
    AT_BOUNDARY,
    COLLIDED,
    CROSSING,
    CUT_OFF,
    ENDED,
    FLYING,
    FORK_BITS,
    GROUPS,
    LAUNCHED,
    LEAVING,
    NEEDS_ROULETTE,
    PASSING_SIDE,
    REFLECTED,
    SIDEWAYS,
    SPECULAR,
    TRANSMITTED,
)
from hsqtool.optics._kernel.arithmetic import (
    azimuth,
    between,
    centred,
    deflect,
    exponential,
    fresnel,
    henyey_greenstein,
    lesser,
    next_bits,
    next_two,
    per_photon,
    pick,
    root,
    seed,
    uniform,
)

LEAST_DEPTH = 1e-8
"""What rounding must leave of a flight at a boundary, in free paths; one of no length would collide in a vacuum."""


@per_photon
def fetch(p: Any, i: Any, zones: Any) -> None:
    """Copy the next zone's `records.FETCHED` properties to the lane."""
    zone = zones[u4(p.next_zone[i])]
    p.thickness[i], p.free_path[i], p.loss[i], p.g[i] = zone.thickness, zone.free_path, zone.loss, zone.g
    p.ratio_up[i], p.ratio_down[i], p.turbid[i] = zone.ratio_up, zone.ratio_down, zone.turbid
    p.first_row[i], p.grid_offset[i], p.last_row[i] = zone.first_row, zone.grid_offset, zone.last_row
    p.axis_top[i], p.axis_per_mm[i] = zone.axis_top, zone.axis_per_mm


@per_photon
def draw(p: Any, i: Any) -> None:
    """After a collision or a launch, draw the optical depth of the next flight, and the variates of its deflection."""
    wanted = between(p.event[i], COLLIDED, LAUNCHED)
    first, second = next_two(p, i, wanted)
    p.depth[i], p.turn[i] = pick(wanted, exponential(first), p.depth[i]), centred(second)
    # The 9 bits that the turn leaves, and then 8 that hardly touch the depth.
    p.spin[i] = u4(second << u4(23)) | u4(u4(first << u4(24)) >> u4(9))


@per_photon
def look_up_turn(p: Any, i: Any, tables: Any) -> None:
    """After `draw`, put the variate through the zone's phase table if it has one, and then its g is 0."""
    table = tables.zones[u4(p.zone[i])].phase
    if table >= 0:
        position = (p.turn[i] + f4(1)) * f4(0.5) * f4(tables.phases.shape[1] - 1)
        below = u4(lesser(i4(position), i4(tables.phases.shape[1] - 2)))
        low, high = tables.phases[u4(table), below], tables.phases[u4(table), u4(below + u4(1))]
        p.turn[i] = low + (position - f4(below)) * (high - low)


@per_photon
def find_deflection(p: Any, i: Any) -> None:
    """Turn the variates into the parts of the new direction along the old one, and across it."""
    cosine = henyey_greenstein(p.g[i], p.turn[i])
    sine = root(f4(1) - cosine * cosine)
    cos_azimuth, sin_azimuth = azimuth(p.spin[i])
    p.cosine[i], p.first_sine[i], p.second_sine[i] = cosine, sine * cos_azimuth, sine * sin_azimuth


@per_photon
def scatter(p: Any, i: Any) -> None:
    """After `find_deflection`, turn a photon that has collided."""
    ux, uy, uz, collided = p.ux[i], p.uy[i], p.uz[i], p.event[i] == COLLIDED
    x, y, z = deflect(ux, uy, uz, p.cosine[i], p.first_sine[i], p.second_sine[i])
    p.ux[i], p.uy[i], p.uz[i] = pick(collided, x, ux), pick(collided, y, uy), pick(collided, z, uz)


@per_photon
def _look_ahead(p: Any, i: Any, roulette_weight: Any) -> tuple[Any, Any, Any, Any]:
    """Return the rest of the flight's length, the depth it reaches, and whether roulette or a boundary comes first."""
    length = p.depth[i] * p.free_path[i]
    reached = p.z[i] + length * p.uz[i]
    due = (p.weight[i] < roulette_weight) | (p.age[i] >= p.age_limit[i])
    return length, reached, due, (reached < f4(0)) | (reached > p.thickness[i]) | (length > p.to_side[i])


@per_photon
def step(p: Any, i: Any, roulette_weight: Any) -> None:
    """After `scatter`, move to the next collision and lose weight; or stay, if roulette or a boundary comes first."""
    event, weight, rounding = p.event[i], p.weight[i], p.rounding[i]
    length, reached, due, blocked = _look_ahead(p, i, roulette_weight)
    moves = (event <= LAUNCHED) & (not due) & (not blocked)
    length = pick(moves, length, f4(0))
    p.x[i], p.y[i], p.z[i] = p.x[i] + length * p.ux[i], p.y[i] + length * p.uy[i], pick(moves, reached, p.z[i])
    p.stride[i], p.deposit[i] = length, pick(moves, weight, f4(0))
    owed = weight * p.loss[i] + rounding  # Kahan's sum, since float32 would round the smallest losses away
    left = weight - owed
    p.weight[i], p.rounding[i] = pick(moves, left, weight), pick(moves, (left - weight) + owed, rounding)
    p.age[i] += i4(moves)
    outcome = pick(due, i4(NEEDS_ROULETTE), pick(blocked, i4(AT_BOUNDARY), i4(COLLIDED)))
    p.event[i] = pick(event <= LAUNCHED, outcome, event)


@per_photon
def fork(p: Any, i: Any, tables: Any, photons: Any) -> None:
    """After a `step`, take the photon's own branch at each fork that it has passed, by changing its random numbers."""
    while (p.x[i] * p.x[i] + p.y[i] * p.y[i] > p.fork_square[i]) & (p.event[i] == COLLIDED):
        digits = photons.branches[p.slot[i]] if len(photons.branches) else 0
        branch = digits >> FORK_BITS * p.forks[i] & (1 << FORK_BITS) - 1
        seed(p, i, u8((u8(p.s0[i]) << u8(32) | u8(p.s1[i])) + u8(branch)))
        p.forks[i] += 1
        p.fork_square[i] = tables.forks[u4(p.forks[i])]


@per_photon
def approach(p: Any, i: Any, wanted: Any, length: Any, z: Any) -> None:
    """If that is `wanted`, fly `length` to a boundary at the depth `z`."""
    length = pick(wanted, length, f4(0))
    p.x[i], p.y[i], p.z[i] = p.x[i] + length * p.ux[i], p.y[i] + length * p.uy[i], pick(wanted, z, p.z[i])
    p.stride[i] += length
    left = p.depth[i] - length / p.free_path[i]
    p.depth[i] = pick(wanted, pick(left > f4(LEAST_DEPTH), left, f4(LEAST_DEPTH)), p.depth[i])
    p.age[i] += i4(wanted)


@per_photon
def reach_boundary(p: Any, i: Any, roulette_weight: Any, flat: Any) -> None:
    """Move a blocked photon to its zone's top or bottom: in `flat` layers, also one whose next `step` would be."""
    event, uz = p.event[i], p.uz[i]
    _, _, due, ahead = _look_ahead(p, i, roulette_weight)
    blocked = (event == AT_BOUNDARY) | (flat & (event <= LAUNCHED) & (not due) & ahead)
    boundary = pick(uz > f4(0), p.thickness[i], f4(0))
    approach(p, i, blocked, (boundary - p.z[i]) / uz, boundary)
    p.event[i] = pick(blocked, i4(AT_BOUNDARY), event)


@per_photon
def _count_losses(p: Any, i: Any) -> None:
    """Find the weight that the photon has lost since it entered its zone, and its place in `Tallies.losses`."""
    p.lost[i] = (p.entry_weight[i] - p.weight[i]) + (p.rounding[i] - p.entry_rounding[i])
    p.account[i] = u4(p.zone[i] * GROUPS) + u4(p.slot[i] % u4(GROUPS))


@per_photon
def find_reflectance(p: Any, i: Any) -> None:
    """Solve Fresnel's equations for the boundary ahead."""
    p.ratio[i] = pick(p.uz[i] > f4(0), p.ratio_down[i], p.ratio_up[i])
    p.reflectance[i], p.refracted[i] = fresnel(p.ratio[i], abs(p.uz[i]))


@per_photon
def meet_boundary(p: Any, i: Any, zones: Any) -> None:
    """After `find_reflectance`, reflect or refract a photon that has reached a boundary.

    `next_zone` is -1 above the medium, the number of `zones` below it, and one more beside it.
    """
    event, uz = p.event[i], p.uz[i]
    blocked, down = event == AT_BOUNDARY, uz > f4(0)
    ratio, reflectance, refracted = p.ratio[i], p.reflectance[i], p.refracted[i]
    crosses = blocked & (uniform(next_bits(p, i, blocked)) >= reflectance)
    stretch = pick(crosses, ratio, f4(1))
    p.ux[i], p.uy[i] = p.ux[i] * stretch, p.uy[i] * stretch
    p.uz[i] = pick(crosses, pick(down, refracted, -refracted), pick(blocked, -uz, uz))
    beyond = i4(p.next_zone[i] + pick(crosses, pick(down, p.jump[i], i4(-p.jump[i])), i4(0)))
    onward = pick(u4(beyond) < u4(zones), i4(CROSSING), i4(LEAVING))
    p.next_zone[i], p.event[i] = beyond, pick(crosses, onward, pick(blocked, i4(FLYING), event))
    _count_losses(p, i)


@per_photon
def enter(p: Any, i: Any) -> None:
    """After `fetch`, put a photon that is crossing or passing a side in its next zone."""
    event = p.event[i]
    changes = between(event, CROSSING, PASSING_SIDE)
    p.z[i] = pick(event == CROSSING, pick(p.uz[i] < f4(0), p.thickness[i], f4(0)), p.z[i])
    p.zone[i] = pick(changes, p.next_zone[i], p.zone[i])
    p.entry_weight[i] = pick(changes, p.weight[i], p.entry_weight[i])
    p.entry_rounding[i] = pick(changes, p.rounding[i], p.entry_rounding[i])
    p.entered[i] |= pick(changes, p.turbid[i], i4(0))
    p.event[i] = pick(changes, i4(FLYING), event)


@per_photon
def _roulette(p: Any, i: Any, playing: Any, roulette_weight: Any, max_steps: Any) -> Any:
    """Thin out faint photons, and old ones each time their age doubles, without bias. Return whether it is ended."""
    weight = p.weight[i]
    old = playing & (p.age[i] >= p.age_limit[i])
    faint = playing & (weight < roulette_weight)
    chance = pick(faint, weight * (f4(0.25) / roulette_weight), f4(1)) * pick(old, f4(0.5), f4(1))
    p.age_limit[i] = pick(old, lesser(i4(2 * p.age[i]), max_steps), p.age_limit[i])
    loses = uniform(next_bits(p, i, faint | old)) >= chance
    factor = pick(loses, f4(0), pick(faint | old, f4(1) / chance, f4(1)))
    gain = weight * (factor - f4(1))
    p.gained[i] += gain
    p.entry_weight[i] += gain
    p.weight[i] = weight * factor
    p.boost[i] *= factor
    return loses


@per_photon
def settle(p: Any, i: Any, zones: Any, roulette_weight: Any, max_steps: Any) -> None:
    """End a photon that is leaving, and decide whether one that needs roulette goes on."""
    event, beyond = p.event[i], p.next_zone[i]
    leaves, due = event == LEAVING, event == NEEDS_ROULETTE
    oldest = due & (p.age[i] >= max_steps)
    _count_losses(p, i)
    ends = leaves | oldest | _roulette(p, i, due & (not oldest), roulette_weight, max_steps)
    upward = pick(p.entered[i] != i4(0), i4(REFLECTED), i4(SPECULAR))
    way_out = pick(beyond < i4(0), upward, pick(beyond == zones, i4(TRANSMITTED), i4(SIDEWAYS)))
    p.end[i] = pick(leaves, way_out, pick(oldest, i4(CUT_OFF), i4(ABSORBED)))
    p.event[i] = pick(ends, i4(ENDED), pick(due, i4(FLYING), event))
