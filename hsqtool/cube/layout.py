"""Reading rows from uncompressed bytes, however they are arranged."""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import BandsApart, Block, Cube, Fetch, Shape, as_stored
from hsqtool.cube.errors import DataError, about
from hsqtool.cube.inputs import InputFile, raw_bytes

MAX_FRAMES = 10_000
TILE_BYTES = 16 << 20
"""About how much is decoded at once."""
_LARGE_BYTES = 1 << 30
_MOST_COMPRESSION = 2000  # deflate reaches 1,032


def check_frames(count: int, name: str) -> int:
    """Return the number of cubes in one file, if it is within the limit."""
    if not 1 <= count <= MAX_FRAMES:
        raise DataError(f"{name}: has {count} frames, not 1 to {MAX_FRAMES:,}; check the order of its axes")
    return count


def check_claim(size: int, source: InputFile) -> None:
    """Refuse a file whose header claims `size` bytes of values, if that is large and more than compression explains."""
    if size > _LARGE_BYTES and not source.is_pipe and size > _MOST_COMPRESSION * source.size:
        raise DataError(
            f"{source.name}: claims {size / 1e9:,.1f} GB of values in {source.size:,} bytes; it is damaged, or its"
            " values were never written"
        )


def row_major(source: InputFile, offset: int, shape: Shape, dtype: np.dtype[Any], *, by_line: bool = False) -> Fetch:
    """Read whole rows stored as (column, band), or with `by_line` as (band, column)."""
    _, columns, bands = shape

    def read(start: int, stop: int) -> Block:
        block = np.empty((stop - start, *((bands, columns) if by_line else (columns, bands))), dtype)
        source.read_at(offset + start * block[0].nbytes, raw_bytes(block))
        return as_stored(block.transpose(0, 2, 1) if by_line else block)

    return lambda start, stop: lambda: read(start, stop)


@dataclass(frozen=True)
class _Planes(BandsApart):
    planes: Sequence[tuple[InputFile, int]]
    columns: int
    dtype: np.dtype[Any]

    def __call__(self, start: int, stop: int) -> Callable[[], Block]:
        return lambda: self._read(start, stop)

    def of_bands(self, index: NDArray[np.intp]) -> Fetch:
        return _Planes([self.planes[band] for band in index], self.columns, self.dtype)

    def _read(self, start: int, stop: int) -> Block:
        block = np.empty((len(self.planes), stop - start, self.columns), self.dtype)
        buffer = raw_bytes(block)
        size = block[0].nbytes
        skip = start * self.columns * self.dtype.itemsize
        for band, (source, offset) in enumerate(self.planes):
            source.read_at(offset + skip, buffer[band * size : (band + 1) * size])
        return as_stored(block.transpose(1, 2, 0))


def band_major(planes: Sequence[tuple[InputFile, int]], shape: Shape, dtype: np.dtype[Any]) -> Fetch:
    """Read one image per band, each at its own offset in its own file."""
    return _Planes(planes, shape[1], dtype)


def contiguous(source: InputFile, offset: int, shape: Shape, dtype: np.dtype[Any], order: str) -> Fetch:
    """Read an array stored in the `order` ``yxb``, ``ybx`` or ``byx``."""
    if order != "byx":
        return row_major(source, offset, shape, dtype, by_line=order == "ybx")
    size = shape[0] * shape[1] * dtype.itemsize
    return band_major([(source, offset + band * size) for band in range(shape[2])], shape, dtype)


class Tile(NamedTuple):
    """A decoded ``(row, column, band)`` piece of a cube and the index of its first value."""

    corner: tuple[int, ...]
    data: Block


_scratch_in_use: weakref.WeakSet[InputFile] = weakref.WeakSet()


def _shared_scratch() -> InputFile:
    """Return the temporary file of the cubes that are in use, so that thousands of them need only one open file."""
    scratch = next(iter(_scratch_in_use), None) or InputFile.scratch("its decoded values")
    _scratch_in_use.add(scratch)
    return scratch


def decoded_once(tiles: Callable[[], Iterable[Tile]], shape: Shape, dtype: np.dtype[Any], name: str) -> Fetch:
    """Read a compressed or awkwardly ordered cube by way of a temporary file, filled on first use."""

    @functools.cache
    def spool() -> list[tuple[tuple[int, ...], tuple[int, ...], Fetch]]:
        scratch = _shared_scratch()
        pieces = []
        for corner, data in tiles():
            values = np.ascontiguousarray(as_stored(data), dtype)
            with about(name):
                offset = scratch.append(raw_bytes(values))
            pieces.append((corner, data.shape, row_major(scratch, offset, data.shape, dtype)))
        return pieces

    def read(start: int, stop: int) -> Block:
        _, columns, bands = shape
        if all(size[2] == 1 for _, size, _ in spool()):
            block = np.empty((bands, stop - start, columns), dtype).transpose(1, 2, 0)
        else:
            block = np.empty((stop - start, columns, bands), dtype)
        for (y, x, b), (height, width, depth), piece in spool():
            top, bottom = max(start, y), min(stop, y + height)
            if top < bottom:
                block[top - start : bottom - start, x : x + width, b : b + depth] = piece(top - y, bottom - y)()
        return block

    def fetch(start: int, stop: int) -> Callable[[], Block]:
        spool()
        return lambda: read(start, stop)

    return fetch


def row_tiles(cube: Cube) -> Iterator[Tile]:
    """Yield a cube in tiles of whole rows, top to bottom."""
    step = max(1, TILE_BYTES // (cube.row_cost * cube.dtype.itemsize))
    for start in range(0, cube.shape[0], step):
        yield Tile((start, 0, 0), cube.read(start, start + step))
    cube.finish()


def rewindable(cube: Cube) -> Cube:
    """Return a cube that can be read more than once. One from a pipe is copied to a temporary file on first use."""
    if not cube.is_piped():
        return cube
    fetch = decoded_once(lambda: row_tiles(cube), cube.shape, cube.dtype, cube.name)
    return cube.replace(fetch=fetch, sources=(), drain=None, whole=None)
