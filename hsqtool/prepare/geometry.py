"""Cropping, binning and downsampling cubes."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from hsqtool.cube.core import BLOCK_VALUES, Block, Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.numerics.resample import Taps, bin_pixels, triangle_taps


def crop(cube: Cube, *, rows: slice = slice(None), columns: slice = slice(None)) -> Cube:
    """Return part of a cube, in its own type. The metadata records where it was cut from."""
    ys, xs = range(cube.shape[0])[rows], range(cube.shape[1])[columns]
    for kept, size, axis in ((ys, cube.shape[0], "rows"), (xs, cube.shape[1], "columns")):
        if not kept or kept.step != 1:
            raise DataError(f"{cube.name}: the range holds none of its {size} {axis}, or has a step")
    if (len(ys), len(xs)) == cube.shape[:2]:
        return cube
    meta = cube.meta.take_rows(rows)
    if len(ys) < cube.shape[0]:
        meta = meta.replace(first_row=(meta.first_row or 0) + ys.start)
    if len(xs) < cube.shape[1]:
        meta = meta.replace(first_column=(meta.first_column or 0) + xs.start)

    def fetch(start: int, stop: int) -> Callable[[], Block]:
        part = cube.fetch(ys.start + start, ys.start + stop)
        return lambda: part()[:, columns]

    return Cube((len(ys), len(xs), cube.shape[2]), cube.dtype, meta, fetch, cube.name, (cube,))


def _shrunk(
    cube: Cube, rows: int, columns: int, fetch: Callable[[int, int], Callable[[], Block]], factor: float
) -> Cube:
    if cube.meta.row_label and rows < cube.shape[0]:
        raise DataError(f"{cube.name}: its rows are separate, labelled spectra, which cannot be binned or downsampled")
    meta, reach = cube.meta.replace(extra={}, binning=(cube.meta.binning or 1) * factor), math.ceil(factor)
    return Cube(
        (rows, columns, cube.shape[2]), cube.dtype, meta, fetch, cube.name, (cube,), row_cost=reach * cube.row_cost
    )


def binned(cube: Cube, factor: int) -> Cube:
    """Return the mean of each `factor` x `factor` pixels; NaN if any of them is invalid or saturated.

    Incomplete bins at the edges are dropped. A single row, such as a pushbroom line, stays one.
    """
    if factor == 1:
        return cube
    cube, (height, width, _) = cube.values(), cube.shape
    down = 1 if height == 1 else factor
    if height < down or width < factor:
        raise DataError(f"{cube.name}: is {height} x {width}, smaller than a bin of {factor}")
    if height % down or width % factor:
        note(f"{cube.name}: dropped {height % down} rows and {width % factor} columns that do not fill a bin")
    piece = max(1, 2 * BLOCK_VALUES // cube.row_cost)

    def fetch(start: int, stop: int) -> Callable[[], Block]:
        if down <= piece:
            part = cube.fetch(start * down, stop * down)
            return lambda: bin_pixels(part(), down, factor)
        cuts = [*range(0, down, piece), down]  # a tall bin is summed in pieces
        parts = [
            [(b - a, cube.fetch(row * down + a, row * down + b)) for a, b in pairwise(cuts)]
            for row in range(start, stop)
        ]
        return lambda: np.concatenate(
            [sum(bin_pixels(part(), n, factor) * (n / down) for n, part in row) for row in parts]
        )

    return _shrunk(cube, height // down, width // factor, fetch, factor)


def downsampled(cube: Cube, factor: float) -> Cube:
    """Return a cube shrunk by any factor, by bilinear interpolation that averages every pixel."""
    if factor == 1:
        return cube
    cube = cube.values()

    def taps(size: int) -> Taps:
        count = max(1, round(size / factor))
        step = size / count
        return triangle_taps(np.arange(size, dtype=float), (np.arange(count) + 0.5) * step - 0.5, np.full(count, step))

    down, across = taps(cube.shape[0]), taps(cube.shape[1])

    def fetch(start: int, stop: int) -> Callable[[], Block]:
        index = down.index[start:stop]
        top = int(index.min())
        part = cube.fetch(top, int(index.max()) + 1)
        return lambda: across.apply(
            Taps(index - top, down.weight[start:stop]).apply(np.ascontiguousarray(part()), 0), 1
        )

    return _shrunk(cube, len(down.index), len(across.index), fetch, factor)
