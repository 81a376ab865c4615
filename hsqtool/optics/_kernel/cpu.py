"""The CPU's loop, which keeps `LANES` photons in flight on one core.

The loops over the lanes are many and short, since a processor overlaps the turns of those, and not of one long one.
Each function reads its settings first: a vector loop cannot read them from memory that its stores might change.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import int32 as i4
from numpy import uint64 as u8
from numpy.typing import NDArray

from hsqtool.optics._kernel import (
    AT_BOUNDARY,
    CROSSING,
    EMPTY,
    ENDED,
    LANES,
    LEAVING,
    NEEDS_ROULETTE,
    PASSING_SIDE,
    avx512,
    flight,
    scores,
    sides,
    source,
)
from hsqtool.optics._kernel.arithmetic import OPTIONS, add, between, per_photon
from hsqtool.optics._kernel.records import FETCHED, Photons, Tables, Tallies, photon_type

BLOCK = 32
_PATIENCE_AT_BOUNDARIES, _PATIENCE_AT_ENDS = 0.1, 0.55
"""A pass over the lanes is made once waiting for it has cost this share of a round. Found by timing."""
_PHOTONS = photon_type(LANES)
_PHOTON_FIELDS = list(_PHOTONS.names or ())


class _Scratch(NamedTuple):
    words: NDArray[np.uint32]  # (field, lane): the memory of the photons
    varying: NDArray[np.intp]  # the rows of `words` that are fetched, and differ between zones
    columns: NDArray[np.uint32]  # (varying, zone): their values in the first zones, for `avx512.take`
    listed: NDArray[np.uint32]  # lanes, with room to spare; at first, all of them


def trace(setup: NDArray[Any], tables: Tables, tallies: Tallies, photons: Photons) -> None:
    """Fill `tallies`."""
    memory = np.zeros(_PHOTONS.itemsize + 64, np.uint8)  # vectors are quickest within one cache line
    memory = memory[-memory.ctypes.data % 64 :][: _PHOTONS.itemsize]
    rows = np.array([_PHOTON_FIELDS.index(name) for name in FETCHED])
    columns = np.array([tables.zones[name].view(np.uint32) for name in FETCHED])
    varies = np.any(columns != columns[:, :1], axis=1)
    scratch = _Scratch(
        words=memory.view(np.uint32).reshape(-1, LANES),
        varying=rows[varies],
        columns=columns[varies].take(range(avx512.TABLE_WORDS), axis=1, mode="clip"),
        listed=np.arange(LANES + avx512.WIDTH, dtype=np.uint32),
    )
    trace_photons(memory.view(_PHOTONS)[0], scratch, setup[0], tables, tallies, photons)


@numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)
def trace_photons(p: Any, scratch: Any, setup: Any, tables: Any, tallies: Any, photons: Any) -> None:
    """Trace `photons`.

    Every round turns and moves all the photons that it can. Boundaries and ends are dealt with when enough wait.
    """
    for lane in range(LANES):
        source.prepare(p, u8(lane), lane * len(tables.indices), lane % setup.copies, setup, tables.zones)
    live = empty = min(LANES, photons.total)
    started = lost_at_boundaries = lost_at_ends = 0
    while live:
        if empty:
            starting = min(empty, photons.total - started)
            _start(p, live, scratch, starting, started, setup, tables, tallies, photons)
            if starting < empty:
                live = _close_ranks(p, scratch.words, live)
            started += starting
            empty = 0
        _turn(p, live, tables)
        if lost_at_boundaries >= _PATIENCE_AT_BOUNDARIES * live:
            _cross(p, live, scratch, setup, tables, tallies)
            lost_at_boundaries = 0
        blocked, ending = _fly(p, live, setup, tables, tallies, photons)
        lost_at_boundaries += blocked
        lost_at_ends += ending
        if lost_at_ends >= _PATIENCE_AT_ENDS * live:
            empty = _end(p, live, scratch.listed, setup, tables, tallies)
            lost_at_ends = 0


@per_photon
def _padded(live: Any) -> Any:
    """Round up to whole blocks: a photon then meets the same instructions, and rounding, in whichever lane it is."""
    return (live + BLOCK - 1) // BLOCK * BLOCK


@per_photon
def _start(
    p: Any, live: Any, scratch: Any, count: Any, first: Any, setup: Any, tables: Any, tallies: Any, photons: Any
) -> None:
    """Launch photons in the first `count` listed lanes, from the slot `first` on."""
    lanes = scratch.listed[:count]
    radius, hole, offset, low = setup.radius, setup.hole, setup.offset, setup.lowest_cosine
    gaussian, lambertian, patience = setup.gaussian != 0, setup.lambertian != 0, setup.patience
    for index in range(len(lanes)):
        source.assign(p, lanes[u8(index)], setup, photons, first + index)
    if radius > 0 or low < 1:
        for lane in range(_padded(live)):
            source.aim(p, u8(lane), radius, hole, offset, gaussian, low, lambertian)
    if setup.shaped:
        for lane in lanes:
            source.place(p, lane, setup, tables.zones)
    elif len(tables.zones) > 1:
        _fetch(p, scratch, lanes, tables.zones)
    if len(tables.forks) > 1 or len(tallies.moves):
        for lane in lanes:
            source.start_records(p, lane, tables)
    for lane in range(_padded(live)):
        source.launch(p, u8(lane), patience)


@per_photon
def _turn(p: Any, live: Any, tables: Any) -> None:
    """Give photons that have collided, or are launched, their next flights."""
    for lane in range(_padded(live)):
        flight.draw(p, u8(lane))
    if len(tables.phases):
        for lane in range(live):
            flight.look_up_turn(p, u8(lane), tables)
    for lane in range(_padded(live)):
        flight.find_deflection(p, u8(lane))
    for lane in range(_padded(live)):
        flight.scatter(p, u8(lane))


@per_photon
def _cross(p: Any, live: Any, scratch: Any, setup: Any, tables: Any, tallies: Any) -> None:
    """Reflect the photons that wait at a boundary, or take them through it."""
    zones, roulette_weight, flat = i4(len(tables.zones)), setup.roulette_weight, not setup.shaped
    listed = scratch.listed
    if not flat:
        for lane in listed[: _list(p, live, AT_BOUNDARY, AT_BOUNDARY, listed)]:
            sides.meet_shape(p, lane, setup, tables.zones)
    for lane in range(_padded(live)):
        flight.reach_boundary(p, u8(lane), roulette_weight, flat)
    for lane in range(_padded(live)):
        flight.find_reflectance(p, u8(lane))
    for lane in range(_padded(live)):
        flight.meet_boundary(p, u8(lane), zones)
    _record_moves(p, live, tables, tallies)
    if zones > 1:
        changing = listed[: _list(p, live, CROSSING, PASSING_SIDE, listed)]
        _book(p, changing, tables, tallies)
        _fetch(p, scratch, changing, tables.zones)
        if not flat:
            for lane in changing:
                sides.fetch_sides(p, lane, tables.zones)
        for lane in range(_padded(live)):
            flight.enter(p, u8(lane))


@per_photon
def _fetch(p: Any, scratch: Any, lanes: Any, zones: Any) -> None:
    """Give these `lanes` the properties of their next zones. Other live photons are in theirs already, or have left."""
    if avx512.is_available() and len(zones) <= avx512.TABLE_WORDS:
        for field, row in enumerate(scratch.varying):
            avx512.take(scratch.columns[field], p.next_zone, scratch.words[row])
    else:
        for lane in lanes:
            flight.fetch(p, lane, zones)


@per_photon
def _book(p: Any, lanes: Any, tables: Any, tallies: Any) -> None:
    for lane in lanes:
        scores.book(p, lane, tallies)
    if len(tallies.paths):
        for lane in lanes:
            scores.book_path(p, lane, tables.zones, tallies.paths)


@per_photon
def _fly(p: Any, live: Any, setup: Any, tables: Any, tallies: Any, photons: Any) -> Any:
    """Move photons to their collisions, and count the lanes that wait at a boundary, and for roulette or their end."""
    roulette_weight, stretched, per_axis_square = setup.roulette_weight, setup.stretched != 0, setup.per_axis_square
    per_dr, last_ring, per_dz, rows = setup.per_dr, setup.last_ring, setup.per_dz, setup.rows
    if setup.shaped:
        for lane in range(_padded(live)):
            sides.find_sides(p, u8(lane))
    blocked: Any = i4(0)
    ending: Any = i4(0)
    for lane in range(_padded(live)):
        flight.step(p, u8(lane), roulette_weight)
        blocked = i4(blocked + i4(p.event[u8(lane)] == AT_BOUNDARY))
        ending = i4(ending + i4(between(p.event[u8(lane)], NEEDS_ROULETTE, LEAVING)))
    if len(tallies.collisions):
        for lane in range(_padded(live)):
            scores.locate(p, u8(lane), per_dr, last_ring, per_dz, rows, stretched)
        _deposit(p, live, tallies.collisions)
    if len(tallies.axis):
        for lane in range(_padded(live)):
            scores.locate_on_axis(p, u8(lane), per_axis_square)
        _deposit(p, live, tallies.axis)
    _record_moves(p, live, tables, tallies)
    if len(tables.forks) > 1:
        for lane in range(live):
            flight.fork(p, u8(lane), tables, photons)
    return blocked, ending


@per_photon
def _deposit(p: Any, live: Any, tally: Any) -> None:
    for lane in range(live):
        add(tally, u8(p.cell[u8(lane)]), p.deposit[u8(lane)])


@per_photon
def _record_moves(p: Any, live: Any, tables: Any, tallies: Any) -> None:
    if len(tallies.moves):
        for lane in range(live):
            scores.record_move(p, u8(lane), tables, tallies.moves)
    if len(tallies.paths):
        for lane in range(_padded(live)):
            scores.count_move(p, u8(lane))


@per_photon
def _end(p: Any, live: Any, listed: Any, setup: Any, tables: Any, tallies: Any) -> Any:
    """Play roulette, and score the photons that end. Return how many did; their lanes are first in `listed`."""
    zones, roulette_weight, max_steps = i4(len(tables.zones)), setup.roulette_weight, setup.max_steps
    per_dr, last_ring, angles = setup.per_dr, setup.last_ring, setup.angles
    for lane in range(_padded(live)):
        flight.settle(p, u8(lane), zones, roulette_weight, max_steps)
    if len(tallies.exits):
        for lane in range(_padded(live)):
            scores.locate_exit(p, u8(lane), per_dr, last_ring, angles)
    ended = listed[: _list(p, live, ENDED, ENDED, listed)]
    _book(p, ended, tables, tallies)
    if len(tallies.paths):
        for lane in ended:
            scores.report(p, lane, setup, tables, tallies)
    for lane in ended:
        scores.finish(p, lane, tallies)
    return len(ended)


@per_photon
def _list(p: Any, live: Any, first: Any, last: Any, listed: Any) -> Any:
    """List the lanes whose event is from `first` to `last`, and return how many there are."""
    count: Any = 0
    if avx512.is_available():
        for start in range(0, live, avx512.WIDTH):  # the lanes past the live ones are empty
            count = avx512.append_between(p.event, start, first, last, listed, count)
        return count
    for lane in range(live):
        listed[u8(count)] = lane
        count += between(p.event[u8(lane)], first, last)
    return count


@per_photon
def _close_ranks(p: Any, words: Any, live: Any) -> Any:
    """Move the last lanes into the empty ones, and return how many are in use."""
    for lane in range(live - 1, -1, -1):
        if p.event[u8(lane)] == EMPTY:
            live -= 1
            for field in range(len(words)):
                words[field, lane] = words[field, live]
            p.event[u8(live)] = EMPTY
    return live
