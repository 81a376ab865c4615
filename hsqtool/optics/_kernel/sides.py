"""The curved sides of wells and inclusions."""

import math
from typing import Any

from numpy import float32 as f4
from numpy import int32 as i4
from numpy import uint32 as u4

from hsqtool.optics._kernel import (
    FLYING,
    LEAVING,
    NEVER,
    PASSING_SIDE,
)
from hsqtool.optics._kernel.arithmetic import (
    fresnel,
    lesser,
    next_bits,
    per_photon,
    pick,
    root,
    uniform,
)
from hsqtool.optics._kernel.flight import approach

LEAST_COSINE = 1e-3
"""A ray meets a curved side at least this steeply, or rounding could hold it there."""


@per_photon
def fetch_sides(p: Any, i: Any, zones: Any) -> None:
    """Complete `flight.fetch` in a shaped medium."""
    zone = zones[u4(p.next_zone[i])]
    p.inner_square[i], p.inner_round[i], p.inner_centre[i] = zone.inner_square, zone.inner_round, zone.inner_centre
    p.outer_square[i], p.outer_round[i], p.outer_centre[i] = zone.outer_square, zone.outer_round, zone.outer_centre


@per_photon
def zone_at(zones: Any, innermost: Any, x: Any, y: Any, from_below: Any) -> Any:
    """Return the zone that holds a point of a slab's top or bottom; beyond the last zone's side, that zone."""
    index = i4(innermost)
    while not zones[u4(index)].outermost:
        zone = zones[u4(index)]
        height = zone.thickness * f4(from_below) - zone.outer_centre
        if x * x + y * y + zone.outer_round * height * height < zone.outer_square:
            break
        index = i4(index + 1)
    return index


@per_photon
def _chord(p: Any, i: Any, square: Any, is_round: Any, centre: Any) -> tuple[Any, Any]:
    """Return how far ahead the middle of the ray's chord through a side is, and half its length, squared."""
    x, y, z = p.x[i], p.y[i], (p.z[i] - centre) * is_round
    ux, uy, uz = p.ux[i], p.uy[i], p.uz[i] * is_round
    per_square = f4(1) / (ux * ux + uy * uy + uz * uz + f4(1e-20))
    middle = -(x * ux + y * uy + z * uz) * per_square
    x, y, z = x + middle * ux, y + middle * uy, z + middle * uz
    return middle, (square - (x * x + y * y + z * z)) * per_square


@per_photon
def find_sides(p: Any, i: Any) -> None:
    """Before a `flight.step` in a shaped medium, find how far the zone's sides are.

    The photon is taken to be between them, wherever rounding has put it, so it cannot slip through one.
    """
    middle, half_squared = _chord(p, i, p.inner_square[i], p.inner_round[i], p.inner_centre[i])
    ahead = middle - root(half_squared)
    meets = (middle > f4(0)) & (half_squared > f4(0))
    to_inner = pick(meets, pick(ahead > f4(0), ahead, f4(0)), f4(NEVER))
    middle, half_squared = _chord(p, i, p.outer_square[i], p.outer_round[i], p.outer_centre[i])
    ahead = middle + root(half_squared)
    to_outer = pick(p.outer_square[i] < f4(NEVER), pick(ahead > f4(0), ahead, f4(0)), f4(NEVER))
    p.to_side[i], p.outward[i] = lesser(to_inner, to_outer), to_outer <= to_inner


@per_photon
def meet_shape(p: Any, i: Any, setup: Any, zones: Any) -> None:
    """Deal with a blocked photon in a shaped medium: at a curved side, or by telling `meet_boundary` what is beyond."""
    index, uz = p.zone[i], p.uz[i]
    zone = zones[u4(index)]
    outward, length = p.outward[i] != 0, p.to_side[i]
    reached = p.z[i] + length * uz
    if (reached < f4(0)) | (reached > zone.thickness):
        down = uz > f4(0)
        length = (zone.thickness * f4(down) - p.z[i]) / uz
        beyond, n = (zone.below, setup.n_below) if down else (zone.above, setup.n_above)
        if 0 <= beyond < len(zones):
            beyond = zone_at(zones, beyond, p.x[i] + length * p.ux[i], p.y[i] + length * p.uy[i], not down)
            n = zones[u4(beyond)].n
        p.ratio_up[i], p.ratio_down[i], p.jump[i] = zone.n / n, zone.n / n, abs(beyond - index)
        return
    approach(p, i, True, length, reached)
    if outward & (zone.outermost != 0):
        beyond, n = i4(len(zones) + 1), setup.n_beside
    else:
        beyond = i4(index + 1 if outward else index - 1)
        n = zones[u4(beyond)].n
    crosses = n == zone.n or _turn_at_side(p, i, outward, zone.n / n)
    onward = PASSING_SIDE if beyond < len(zones) else LEAVING
    p.next_zone[i], p.event[i] = (beyond, onward) if crosses else (index, FLYING)


@per_photon
def _turn_at_side(p: Any, i: Any, outward: Any, ratio: Any) -> Any:
    """Reflect or refract a photon that is on a curved side, and return whether it crosses."""
    x, y, ux, uy, uz = p.x[i], p.y[i], p.ux[i], p.uy[i], p.uz[i]
    z = (p.z[i] - p.outer_centre[i]) * p.outer_round[i] if outward else (p.z[i] - p.inner_centre[i]) * p.inner_round[i]
    scale = (f4(1) if outward else f4(-1)) / math.sqrt(x * x + y * y + z * z)
    x, y, z = x * scale, y * scale, z * scale  # the normal, on the far side
    along = ux * x + uy * y + uz * z
    cosine = lesser(along if along > f4(LEAST_COSINE) else f4(LEAST_COSINE), f4(1))
    reflectance, refracted = fresnel(ratio, cosine)
    crosses = uniform(next_bits(p, i, True)) >= reflectance
    stretch, normal = (ratio, refracted - ratio * along) if crosses else (f4(1), -cosine - along)
    ux, uy, uz = stretch * ux + normal * x, stretch * uy + normal * y, stretch * uz + normal * z
    scale = f4(1) / math.sqrt(ux * ux + uy * uy + uz * uz)
    p.ux[i], p.uy[i], p.uz[i] = ux * scale, uy * scale, uz * scale
    return crosses
