"""The GPU's loop over the kernel's per-photon functions, through numba-cuda.

Each thread holds one photon, and draws the next from its block's counter in memory. The tallies that
photons share exist in several copies, so that few threads wait to add to the same number.
"""

import threading
from typing import Any

import numpy as np
from numba import cuda
from numba.extending import overload
from numpy.typing import NDArray

from hsqtool.optics import _kernel as kernel
from hsqtool.optics._kernel import flight, scores, sides, source
from hsqtool.optics._kernel.arithmetic import add, between, per_photon
from hsqtool.optics._kernel.records import Photons, Tables, Tallies, photon_type

THREADS_PER_BLOCK, MIN_BLOCKS, MAX_BLOCKS = 128, 128, 1024
PHOTONS_PER_THREAD = 8
"""A launch has only so many blocks that each thread gets this many photons."""
STEPS_AT_ONCE = 8
"""A thread with an event waits for up to this many steps, so that its warp settles several events together."""
MAX_COPIED_VALUES, MAX_BOOKS = 1 << 18, 1 << 22
OPTIONS = {"fastmath": True}
SHARED = ("launched", "gained", "sums", "fibre_paths", "collisions", "axis", "exits", "losses")
_PHOTON = photon_type(1)
_LAUNCHING = threading.Lock()


@overload(add, target="cuda", strict=False)
def _atomic_add(array: Any, index: Any, value: Any) -> Any:
    return lambda array, index, value: cuda.atomic.add(array, index, value)


def trace_photons(setups: Any, tables: Any, copies: Any, photons: Any, drawn: Any) -> None:
    """Trace `photons`. The `SHARED` tallies of `copies` have one more axis, and `drawn` has a zero for each block."""
    setup, block = setups[0], cuda.blockIdx.x
    copy = block % len(copies.launched)
    tallies = Tallies(
        copies.launched[copy],
        copies.gained[copy],
        copies.sums[copy],
        copies.fibre_paths[copy],
        copies.collisions[copy],
        copies.axis[copy],
        copies.exits[copy],
        copies.ends,
        copies.moves,
        copies.accepted,
        copies.losses[copy],
        copies.paths,
    )
    p = cuda.local.array(1, _PHOTON)[0]
    regions = len(tables.indices)
    source.prepare(p, 0, cuda.grid(1) * regions, cuda.threadIdx.x % setup.copies, setup, tables.zones)
    for page in range(p.book[0], p.book[0] + regions if len(tallies.paths) else 0):
        tallies.paths[page] = 0
    while True:
        if p.event[0] == kernel.EMPTY:
            slot = np.int64(cuda.atomic.add(drawn, block, 1)) * len(drawn) + block
            if slot >= photons.total:
                return
            _start(p, setup, tables, photons, slot)
        for _ in range(STEPS_AT_ONCE):
            if p.event[0] <= kernel.LAUNCHED:
                _fly(p, setup, tables, tallies, photons)
        if p.event[0] == kernel.AT_BOUNDARY:
            _cross(p, setup, tables, tallies)
        if between(p.event[0], kernel.NEEDS_ROULETTE, kernel.LEAVING):
            _end(p, setup, tables, tallies)


@per_photon
def _start(p: Any, setup: Any, tables: Any, photons: Any, slot: Any) -> None:
    source.assign(p, 0, setup, photons, slot)
    if setup.radius > 0 or setup.lowest_cosine < 1:
        gaussian, lambertian = setup.gaussian != 0, setup.lambertian != 0
        source.aim(p, 0, setup.radius, setup.hole, setup.offset, gaussian, setup.lowest_cosine, lambertian)
    if setup.shaped:
        source.place(p, 0, setup, tables.zones)
    else:
        flight.fetch(p, 0, tables.zones)
    source.start_records(p, 0, tables)
    source.launch(p, 0, setup.patience)


@per_photon
def _fly(p: Any, setup: Any, tables: Any, tallies: Any, photons: Any) -> None:
    """Turn a photon that has collided, and move it to its next collision."""
    flight.draw(p, 0)
    if len(tables.phases):
        flight.look_up_turn(p, 0, tables)
    flight.find_deflection(p, 0)
    flight.scatter(p, 0)
    if setup.shaped:
        sides.find_sides(p, 0)
    flight.step(p, 0, setup.roulette_weight)
    if len(tallies.collisions):
        scores.locate(p, 0, setup.per_dr, setup.last_ring, setup.per_dz, setup.rows, setup.stretched != 0)
        add(tallies.collisions, p.cell[0], np.float64(p.deposit[0]))
    if len(tallies.axis):
        scores.locate_on_axis(p, 0, setup.per_axis_square)
        add(tallies.axis, p.cell[0], np.float64(p.deposit[0]))
    if len(tallies.moves):
        scores.record_move(p, 0, tables, tallies.moves)
    scores.count_move(p, 0)
    flight.fork(p, 0, tables, photons)


@per_photon
def _cross(p: Any, setup: Any, tables: Any, tallies: Any) -> None:
    if setup.shaped:
        sides.meet_shape(p, 0, setup, tables.zones)
    flight.reach_boundary(p, 0, setup.roulette_weight, False)
    flight.find_reflectance(p, 0)
    flight.meet_boundary(p, 0, np.int32(len(tables.zones)))
    if len(tallies.moves):
        scores.record_move(p, 0, tables, tallies.moves)
    scores.count_move(p, 0)
    if between(p.event[0], kernel.CROSSING, kernel.PASSING_SIDE):
        _book(p, tables, tallies)
        flight.fetch(p, 0, tables.zones)
        if setup.shaped:
            sides.fetch_sides(p, 0, tables.zones)
        flight.enter(p, 0)


@per_photon
def _book(p: Any, tables: Any, tallies: Any) -> None:
    scores.book(p, 0, tallies)
    if len(tallies.paths):
        scores.book_path(p, 0, tables.zones, tallies.paths)


@per_photon
def _end(p: Any, setup: Any, tables: Any, tallies: Any) -> None:
    flight.settle(p, 0, np.int32(len(tables.zones)), setup.roulette_weight, setup.max_steps)
    if p.event[0] != kernel.ENDED:
        return
    if len(tallies.exits):
        scores.locate_exit(p, 0, setup.per_dr, setup.last_ring, setup.angles)
    _book(p, tables, tallies)
    if len(tallies.paths):
        scores.report(p, 0, setup, tables, tallies)
    scores.finish(p, 0, tallies)


_trace_photons = cuda.jit(**OPTIONS)(trace_photons)


def with_copies(tallies: Tallies, blocks: int) -> Tallies:
    """Return `tallies` as `trace_photons` takes them."""
    shared = {name: getattr(tallies, name) for name in SHARED}
    count = np.clip(MAX_COPIED_VALUES // sum(tally.size for tally in shared.values()), 1, blocks)
    return tallies._replace(**{name: np.zeros((count, *tally.shape), tally.dtype) for name, tally in shared.items()})


def trace(setup: NDArray[Any], tables: Tables, tallies: Tallies, photons: Photons) -> None:
    """Fill `tallies`. Each call has its own stream, so calls from several threads overlap on the device."""
    regions = len(tables.indices)
    stream = cuda.stream()
    wanted = min(photons.total // PHOTONS_PER_THREAD, MAX_BOOKS // regions) // THREADS_PER_BLOCK
    blocks = int(np.clip(wanted, MIN_BLOCKS, MAX_BLOCKS))

    def send(array: NDArray[Any]) -> Any:
        return cuda.to_device(array, stream=stream)

    host = with_copies(tallies, blocks)._asdict()
    pages = blocks * THREADS_PER_BLOCK * regions if host.pop("paths").size else 0
    paths = cuda.device_array(pages, np.float64, stream=stream)
    copies = Tallies(**{name: send(tally) for name, tally in host.items()}, paths=paths)
    arguments = (
        send(setup),
        Tables(*map(send, tables)),
        copies,
        photons._replace(numbers=send(photons.numbers), branches=send(photons.branches)),
        send(np.zeros(blocks, np.int32)),
    )
    with _LAUNCHING:  # the first launch compiles, and the simulator runs one kernel at a time
        _trace_photons[blocks, THREADS_PER_BLOCK, stream](*arguments)
    stream.synchronize()
    for name, tally in host.items():
        if tally.size:
            getattr(copies, name).copy_to_host(tally, stream=stream)
    stream.synchronize()
    for name in SHARED:
        host[name].sum(axis=0, out=getattr(tallies, name))
