"""Moving each band of a cube by a known shift."""

import functools
import threading
from collections.abc import Callable

import numpy as np

from hsqtool.cube.core import BLOCK_VALUES, Block, Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.manifest import read_manifest
from hsqtool.prepare.registration import Floats


def read_shifts(path: PathLike, cube: Cube) -> Floats:
    """Return the ``(band, 2)`` shifts down and right in a table of one shift, or of one for each band."""
    table, count = read_manifest(path, required=["right_px", "down_px"]), cube.shape[2]
    moves = np.column_stack([table.numbers("down_px"), table.numbers("right_px")])
    if (moves == moves[0]).all():
        return np.tile(moves[0], (count, 1))
    bands = table.numbers("band") if "band" in table else np.arange(len(moves))
    if sorted(bands) != list(range(count)):
        raise DataError(f"{path}: has {len(moves)} shifts that differ, but not one for each band of {cube.name}")
    return moves[np.argsort(bands)]


def shifted(cube: Cube, shifts: Floats) -> Cube:
    """Move each band ``(down, right)`` by linear interpolation, which keeps sums and cannot overshoot.

    A value is NaN if it needs an invalid pixel or one beyond the edge.
    """
    cube = cube.values()
    height, width, bands = cube.shape
    if not np.all(np.abs(shifts) < (height, width)):
        raise DataError(f"{cube.name}: a shift is larger than the image")
    whole = np.floor(-shifts).astype(int)
    parts = (-shifts - whole).astype(np.float32)
    above, below = int(whole[:, 0].min()), int(whole[:, 0].max()) + 1
    if not shifts.any():
        return cube

    step = max(1, BLOCK_VALUES // cube.row_cost)
    held: dict[int, Callable[[], Block]] = {}

    def fetch(start: int, stop: int) -> Callable[[], Block]:
        nonlocal held  # neighbouring blocks need the same rows, which are read once
        tops = range(max(start + above, 0) // step * step, min(stop + below, height), step)
        held = pieces = {top: held.get(top) or _band_major(cube.fetch(top, min(top + step, height))) for top in tops}

        def compute() -> Block:
            out = np.empty((bands, stop - start, width), np.float32)
            for band, ((down, right), (lower, further)) in enumerate(zip(whole.tolist(), parts, strict=True)):
                window, first = np.full((stop - start + 1, width + 1), np.nan, np.float32), start + down
                for top in range(max(first, 0) // step * step, min(stop + down + 1, height), step):
                    part = pieces[top]()[band, max(first - top, 0) : stop + down + 1 - top, max(right, 0) :]
                    place = window[max(top - first, 0) :, max(-right, 0) :][: len(part), : part.shape[1]]
                    place[:] = part[:, : place.shape[1]]
                rows = window[:-1] + lower * (window[1:] - window[:-1]) if lower else window[:-1]
                out[band] = rows[:, :-1] + further * (rows[:, 1:] - rows[:, :-1]) if further else rows[:, :-1]
            return out.transpose(1, 2, 0)

        return compute

    return Cube(cube.shape, cube.dtype, cube.meta, fetch, cube.name, (cube,))


def _band_major(read: Callable[[], Block]) -> Callable[[], Block]:
    """Return a function that reads a block once, whichever threads ask, as ``(band, row, column)``."""
    lock, once = threading.Lock(), functools.cache(lambda: np.ascontiguousarray(read().transpose(2, 0, 1)))

    def get() -> Block:
        with lock:
            return once()

    return get
