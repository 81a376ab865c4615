"""Listing the numeric arrays of a MAT-file, and reading one piece by piece.

SciPy reads only version 4 here. For the later ones it holds a variable whole, and a damaged type code crashes it.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.formats._container import Contents, frames_in
from hsqtool.cube.formats._contract import Frame, Opening
from hsqtool.cube.formats._variables import ReadPiece, Variable, piece_reader
from hsqtool.cube.formats.matlab import SIGNATURE
from hsqtool.cube.formats.matlab.elements import COMPRESSED, MATRIX, Elements, Inflated, Tag
from hsqtool.cube.inputs import InputFile

_WHAT = "a MATLAB file"
_HEADER_BYTES = 128
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}  # by the header's last two bytes
_STRUCTURE = 2
_NUMERIC = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
"""By the format's classes, from mxDOUBLE_CLASS to mxUINT64_CLASS."""
_CLASS_BITS = 0xFF
_COMPLEX_BIT = 0x800
_MOST_HELD_BYTES = 1 << 15  # a small field of a compressed structure is kept, since reaching it again takes long
_MAX_VERSION_4_BYTES = 256 << 20


class _Array(NamedTuple):
    """A numeric array. MATLAB may store its values in a smaller type than its `dtype`."""

    path: str
    shape: tuple[int, ...]  # slowest axis first
    dtype: np.dtype[Any]
    stored: np.dtype[Any]
    start: int

    def reader(self, elements: Elements) -> ReadPiece:
        read = piece_reader(lambda at, buffer: elements.read_at(self.start + at, buffer), self.shape, self.stored)
        return lambda piece: read(piece).astype(self.dtype, copy=False)


def read_frames(opening: Opening) -> list[Frame]:
    """Open the cube among a file's arrays, which may be inside structures."""
    file = opening.seekable()
    with reading(file.name, _WHAT):
        found = _variables(file, opening.start) if opening.start.startswith(SIGNATURE) else _of_version_4(file)
        return frames_in(Contents.of({variable.path: variable for variable in found}, opening), opening, file)


def _of_version_4(file: InputFile) -> Iterator[Variable]:
    from scipy.io import loadmat, whosmat

    if file.size > _MAX_VERSION_4_BYTES:
        raise DataError(f"is past the limit of {_MAX_VERSION_4_BYTES >> 20} MB for version 4; save it with -v7")
    listed = {name: shape for name, shape, kind in whosmat(file.file) if kind == "double"}
    if sum(map(math.prod, listed.values())) > file.size:
        raise ValueError("it states more values than it has bytes")
    arrays = loadmat(file.file, variable_names=list(listed))
    return (Variable.holding(arrays[name].T, path=name, is_reversed=True) for name in listed)


def _variables(file: InputFile, start: bytes) -> Iterator[Variable]:
    if not (byte_order := _BYTE_ORDERS.get(start[_HEADER_BYTES - 2 : _HEADER_BYTES])):
        raise ValueError("its header has no byte order")
    plain = Elements(file, byte_order)
    size = file.size
    at = _HEADER_BYTES
    while at < size:
        tag = plain.tag(at)
        if tag.start + tag.size > size:
            raise ValueError("its last variable is not whole")
        if tag.code == COMPRESSED:
            yield from _compressed(functools.partial(Inflated, file, byte_order, tag))
        else:
            for array in _arrays(plain, tag):
                is_as_stored = array.stored.newbyteorder("=") == array.dtype
                storage = {"dtype": array.stored, "offset": array.start} if is_as_stored else {"dtype": array.dtype}
                yield _variable(array, lambda: plain, **storage)
        at = tag.end


def _compressed(reopen: Callable[[], Elements]) -> Iterator[Variable]:
    elements = reopen()
    is_any_held = False
    for array in _arrays(elements, elements.tag(0)):
        if 0 < math.prod(array.shape) * array.dtype.itemsize <= _MOST_HELD_BYTES:
            is_any_held = True
            values = array.reader(elements)(tuple(slice(0, size) for size in array.shape))
            yield Variable.holding(values, path=array.path, is_reversed=True)
        else:
            yield _variable(array, reopen, dtype=array.dtype, is_one_stream=True)
    if is_any_held:
        elements.check_rest()


def _variable(array: _Array, reopen: Callable[[], Elements], **storage: Any) -> Variable:
    @contextmanager
    def opened() -> Iterator[ReadPiece]:
        elements = reopen()
        with reading(elements.file.name, _WHAT):
            yield array.reader(elements)
            elements.check_rest()

    return Variable(path=array.path, shape=array.shape, opened=opened, is_reversed=True, **storage)


def _arrays(elements: Elements, matrix: Tag, path: str = "") -> Iterator[_Array]:
    """Yield a numeric array, or those in a single structure and in the ones inside it. A field has its `path`."""
    if matrix.code != MATRIX:
        raise ValueError("it has no array where one belongs")
    if not matrix.size:
        return
    flags, at = elements.small(matrix.start)
    kind = int(flags[0]) & _CLASS_BITS
    if kind != _STRUCTURE and kind not in _NUMERIC:
        return
    sizes, at = elements.small(at)
    name, at = elements.small(at)
    shape = tuple(sizes[::-1].tolist())
    path = path or name.tobytes().decode(errors="replace")
    if kind == _STRUCTURE:
        yield from _fields(elements, at, path) if math.prod(shape) == 1 else ()
    elif path:  # an array without a name is MATLAB's own store of objects
        values = elements.tag(at)
        stored = elements.dtype(values)
        if min(shape) < 0 or values.size != math.prod(shape) * stored.itemsize:
            raise ValueError(f"the values of {path} do not fit its size")
        dtype = np.dtype(complex if int(flags[0]) & _COMPLEX_BIT else _NUMERIC[kind])
        yield _Array(path, shape, dtype, stored, values.start)


def _fields(elements: Elements, at: int, path: str) -> Iterator[_Array]:
    name_length, at = elements.small(at)
    names, at = elements.small(at)
    for padded in names.reshape(-1, int(name_length[0])) if names.size else ():
        name = padded.tobytes().partition(b"\0")[0].decode(errors="replace")
        field = elements.tag(at)
        yield from _arrays(elements, field, f"{path}/{name}")
        at = field.end
