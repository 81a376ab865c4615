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

THREADS_PER_BLOCK, MIN_BLOCKS, MAX_BLOCKS = 128, 128, 1024
PHOTONS_PER_THREAD = 8
"""A launch has only so many blocks that each thread gets this many photons."""
STEPS_AT_ONCE = 8
"""A thread with an event waits for up to this many steps, so that its warp settles several events together."""
MAX_COPIED_VALUES, MAX_BOOKS = 1 << 18, 1 << 22
OPTIONS = {"fastmath": True}
SHARED = ("launched", "gained", "sums", "fibre_paths", "collisions", "exits")
_PHOTON = kernel.photon_type(1)
_LAUNCHING = threading.Lock()


@overload(kernel.add, target="cuda", strict=False)
def _atomic_add(array: Any, index: Any, value: Any) -> Any:
    return lambda array, index, value: cuda.atomic.add(array, index, value)


def trace_photons(setups: Any, tables: Any, copies: Any, photons: Any, drawn: Any) -> None:
    """Trace `photons`. The `SHARED` tallies of `copies` have one more axis, and `drawn` has a zero for each block."""
    setup, block = setups[0], cuda.blockIdx.x
    copy = block % len(copies.launched)
    tallies = kernel.Tallies(
        copies.launched[copy],
        copies.gained[copy],
        copies.sums[copy],
        copies.fibre_paths[copy],
        copies.collisions[copy],
        copies.exits[copy],
        copies.ends,
        copies.moves,
        copies.accepted,
        copies.books,
    )
    p = cuda.local.array(1, _PHOTON)[0]
    p.book[0] = cuda.grid(1)
    for layer in range(len(tables.layers)):
        tallies.books[p.book[0], layer, 0], tallies.books[p.book[0], layer, 1] = 0, 0
    end = kernel.ABSORBED
    while True:
        if end != kernel.ALIVE:
            slot = np.int64(cuda.atomic.add(drawn, block, 1)) * len(drawn) + block
            if slot >= photons.total:
                return
            kernel.launch(p, 0, setup, tables.layers, photons, slot)
            end = kernel.ALIVE
        _advance(p, setup, tables, tallies)
        if p.event[0] != kernel.NO_EVENT:
            kernel.meet_boundary(p, 0)
            if len(tallies.moves):
                kernel.record_move(p, 0, tables, tallies.moves)
            end = kernel.settle(p, 0, setup, tables, tallies)
            if end != kernel.ALIVE:
                kernel.finish(p, 0, end, setup, tables, tallies)


@kernel.per_photon
def _advance(p: Any, setup: Any, tables: Any, tallies: Any) -> None:
    """Step until an event, or `STEPS_AT_ONCE` times."""
    roulette_weight = setup.roulette_weight
    for _ in range(STEPS_AT_ONCE):
        if len(tables.phases):
            kernel.look_up_turn(p, 0, tables)
        kernel.step(p, 0, roulette_weight)
        if len(tallies.collisions):
            kernel.locate(p, 0, setup.per_dr, setup.last_ring, setup.per_dz, setup.rows, setup.stretched != 0)
            kernel.add(tallies.collisions, p.cell[0], np.float64(p.deposit[0]))
        if p.event[0] != kernel.NO_EVENT:
            break
        if len(tallies.moves):
            kernel.record_move(p, 0, tables, tallies.moves)


_trace_photons = cuda.jit(**OPTIONS)(trace_photons)


def with_copies(tallies: kernel.Tallies, blocks: int) -> kernel.Tallies:
    """Return `tallies` as `trace_photons` takes them."""
    shared = {name: getattr(tallies, name) for name in SHARED}
    count = np.clip(MAX_COPIED_VALUES // sum(tally.size for tally in shared.values()), 1, blocks)
    return tallies._replace(**{name: np.zeros((count, *tally.shape), tally.dtype) for name, tally in shared.items()})


def trace(setup: NDArray[Any], tables: kernel.Tables, tallies: kernel.Tallies, photons: kernel.Photons) -> None:
    """Fill `tallies`. Each call has its own stream, so calls from several threads overlap on the device."""
    layers, stream = len(tables.layers), cuda.stream()
    wanted = min(photons.total // PHOTONS_PER_THREAD, MAX_BOOKS // layers) // THREADS_PER_BLOCK
    blocks = int(np.clip(wanted, MIN_BLOCKS, MAX_BLOCKS))

    def send(array: NDArray[Any]) -> Any:
        return cuda.to_device(array, stream=stream)

    host = with_copies(tallies, blocks)._asdict()
    del host["books"]
    books = cuda.device_array((blocks * THREADS_PER_BLOCK, layers, 2), np.float64, stream=stream)
    copies = kernel.Tallies(**{name: send(tally) for name, tally in host.items()}, books=books)
    arguments = (
        send(setup),
        kernel.Tables(*map(send, tables)),
        copies,
        photons._replace(numbers=send(photons.numbers)),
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
