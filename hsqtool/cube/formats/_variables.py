"""The arrays in a container such as HDF5, netCDF, MATLAB's or NumPy's, and reading one as cubes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hsqtool.cube import layout
from hsqtool.cube.core import Block, Cube, Fetch, Shape, stored_type
from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import InputFile, raw_bytes
from hsqtool.cube.limits import check_shape
from hsqtool.cube.meta import Meta
from hsqtool.cube.packing import Packing

Piece = tuple[slice, ...]
ReadPiece = Callable[[Piece], Block]
NETCDF_FILL = 9.969209968386869e36
"""NC_FILL_FLOAT and NC_FILL_DOUBLE, which stand in a netCDF variable where nothing was written."""
_MISSING_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "Data_Ignore_Value")  # CF's two, GDAL's and NEON's
UNUSED = "."
"""The letter of an axis of length one that is none of row, column, band and frame."""


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A numeric array in a file. Its axes are in the order of storage, slowest first.

    Attributes
    ----------
    opened
        Gives a function that reads a piece. Pieces are asked for in the order of storage, in whole `chunks`; without
        chunks, each is one run of values.
    dimensions
        The names of the axes, where the file gives them.
    is_reversed
        Its own program shows the axes in the opposite order, as MATLAB does.
    offset
        Where its values start, if they lie in the file plainly.
    is_one_stream
        Its values can only be read from their start, and are known to be sound only at their end.
    """

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    opened: Callable[[], AbstractContextManager[ReadPiece]]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    dimensions: tuple[str, ...] = ()
    is_reversed: bool = False
    chunks: tuple[int, ...] | None = None
    offset: int | None = None
    is_one_stream: bool = False

    @classmethod
    def holding(cls, values: Block, **described: Any) -> "Variable":
        """Return the variable of an array that is in memory."""
        return cls(shape=values.shape, dtype=values.dtype, opened=lambda: nullcontext(values.__getitem__), **described)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def folder(self) -> str:
        """The path of the group or structure that it is in."""
        return self.path.rpartition("/")[0]

    @property
    def shown_shape(self) -> tuple[int, ...]:
        """The shape as its own program shows it."""
        return self.shape[::-1] if self.is_reversed else self.shape

    def load(self) -> Block:
        """Read all of a small variable."""
        with self.opened() as read:
            return np.asarray(read(tuple(slice(0, size) for size in self.shape)))


def plain_value(value: Any) -> Any:
    """Return an attribute of one item as a Python number or text, and any other as it is."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def packing_of(attributes: Mapping[str, Any]) -> Packing:
    """Return the packing that a variable's attributes state, under the names of the CF conventions for netCDF."""

    def numbers(key: str) -> list[float]:
        values = np.asarray(attributes.get(key, ()))
        return values.ravel().tolist() if values.dtype.kind in "uif" else []

    lowest = numbers("valid_range")[:1] or numbers("valid_min") or [-np.inf]
    highest = numbers("valid_range")[1:] or numbers("valid_max") or [np.inf]
    return Packing(
        scale=np.array(numbers("scale_factor") or [1.0]),
        offset=np.array(numbers("add_offset") or [0.0]),
        missing=[value for key in _MISSING_ATTRIBUTES for value in numbers(key)],
        valid=(lowest[0], highest[0]),
    )


def as_unsigned_if_stated(variable: Variable) -> Variable:
    """Obey netCDF's ``_Unsigned``, by which signed integers, and their missing values, stand for unsigned ones."""
    if variable.dtype.kind != "i" or str(plain_value(variable.attributes.get("_Unsigned"))).lower() != "true":
        return variable
    unsigned = np.dtype(variable.dtype.str.replace("i", "u"))

    @contextmanager
    def opened() -> Iterator[ReadPiece]:
        with variable.opened() as read:
            yield lambda piece: read(piece).astype(unsigned)

    attributes = dict(variable.attributes)
    for key in attributes.keys() & {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"}:
        attributes[key] = np.asarray(attributes[key]).astype(unsigned)
    return replace(variable, dtype=unsigned, opened=opened, attributes=attributes)


def piece_reader(read_at: Callable[[int, memoryview], None], shape: tuple[int, ...], dtype: np.dtype[Any]) -> ReadPiece:
    """Return the reader of values that lie one after another. `read_at` fills a buffer from an offset among them."""

    def read(piece: Piece) -> Block:
        values = np.empty([part.stop - part.start for part in piece], dtype)
        first = int(np.ravel_multi_index([part.start for part in piece], shape)) if shape else 0
        read_at(first * dtype.itemsize, raw_bytes(values))
        return values

    return read


def cube_shape(variable: Variable, axes: str) -> Shape:
    """Return the shape of one frame, given a letter for each of the variable's axes."""
    sizes = dict(zip(axes, variable.shape, strict=True))
    return sizes.get("y", 1), sizes.get("x", 1), sizes.get("b", 1)


def check_size(variable: Variable, axes: str, file: InputFile) -> None:
    """Refuse a variable that is past the limits, or larger than its file can be."""
    check_shape(cube_shape(variable, axes), file.name)
    layout.check_claim(variable.size * variable.dtype.itemsize, file)
    if variable.offset is not None and not file.is_pipe:
        end = variable.offset + variable.size * variable.dtype.itemsize
        if end > file.size:
            raise DataError(f"{file.name}: has {file.size:,} bytes where {end:,} are described; it was cut short")


def cubes_of(variable: Variable, axes: str, meta: Meta, file: InputFile) -> list[Cube]:
    """Return a variable's cube, or one for each frame. `axes` has a letter for each axis: y, x, b, f or `UNUSED`."""
    check_size(variable, axes, file)
    shape = cube_shape(variable, axes)
    dtype = stored_type(variable.dtype)
    order = _plain_order(variable, axes)
    frames = layout.check_frames(variable.shape[axes.index("f")] if "f" in axes else 1, file.name)
    if variable.offset is None or order is None:
        fetches = list(_decoded_frames(variable, axes, frames, file.name))
    else:
        starts = [variable.offset + frame * math.prod(shape) * variable.dtype.itemsize for frame in range(frames)]
        fetches = [layout.contiguous(file, start, shape, variable.dtype, order) for start in starts]
    return [Cube(shape, dtype, meta, fetch, file.name) for fetch in fetches]


def _plain_order(variable: Variable, axes: str) -> str | None:
    """Return the order in which `layout.contiguous` can read each frame, if it can."""
    long_axes = "".join(letter for letter, size in zip(axes, variable.shape, strict=True) if size > 1)
    long_axes = long_axes.removeprefix("f")
    for order in ("yxb", "ybx", "byx"):
        if "".join(letter for letter in order if letter in long_axes) == long_axes:
            return order
    return None


def _decoded_frames(variable: Variable, axes: str, frames: int, name: str) -> Iterator[Fetch]:
    """Give a reader of each frame. Frames that are decoded together are kept as one tall cube, and decoded once."""
    rows, columns, bands = cube_shape(variable, axes)
    together = frames if variable.is_one_stream or frames == 1 else _piece_shape(variable, axes)[axes.index("f")]
    for first in range(0, frames, together):
        group = range(first, min(first + together, frames))
        tiles = functools.partial(_tiles, variable, axes, group)
        tall = layout.decoded_once(tiles, (len(group) * rows, columns, bands), stored_type(variable.dtype), name)
        for top in range(0, len(group) * rows, rows):
            yield functools.partial(_rows_from, tall, top)


def _rows_from(fetch: Fetch, top: int, start: int, stop: int) -> Callable[[], Block]:
    return fetch(top + start, top + stop)


def _tiles(variable: Variable, axes: str, frames: range) -> Iterator[layout.Tile]:
    """Decode some frames, one under another, in pieces made of whole chunks, so that no chunk is decoded twice."""
    rows = cube_shape(variable, axes)[0]
    spans = []
    for letter, size, step in zip(axes, variable.shape, _piece_shape(variable, axes), strict=True):
        wanted = frames if letter == "f" else range(size)
        spans.append([slice(start, min(start + step, wanted.stop)) for start in wanted[::step]])
    with variable.opened() as read:
        for piece in itertools.product(*spans):
            starts = {letter: span.start for letter, span in zip(axes, piece, strict=True)}
            frame, row, column, band = (starts.get(letter, 0) for letter in "fyxb")
            values = _as_frames(read(piece), axes)
            if values.shape[1] == rows:  # whole frames then make one tile
                values = values.reshape(1, -1, *values.shape[2:])
            for number, tile in enumerate(values, frame - frames.start):
                yield layout.Tile((number * rows + row, column, band), tile)


def _as_frames(values: Block, axes: str) -> Block:
    """Return a piece with the axes (frame, row, column, band)."""
    values = values[tuple(0 if letter == UNUSED else slice(None) for letter in axes)]
    kept = axes.replace(UNUSED, "")
    padded = [*kept, *(letter for letter in "fyxb" if letter not in kept)]
    return np.expand_dims(values, tuple(range(len(kept), 4))).transpose([padded.index(letter) for letter in "fyxb"])


def _piece_shape(variable: Variable, axes: str) -> list[int]:
    """Grow a chunk to about `layout.TILE_BYTES`, from the fastest axis on. Frames stay apart where they can."""
    steps = list(variable.chunks or (1,) * len(axes))
    for axis in reversed(range(len(axes))):
        is_apart = variable.chunks or math.prod(variable.shape[:axis]) == 1
        if axes[axis] == "f" and is_apart and not variable.is_one_stream:
            continue
        room = layout.TILE_BYTES // (math.prod(steps) * variable.dtype.itemsize)
        steps[axis] = min(variable.shape[axis], steps[axis] * max(1, room))
    return steps
