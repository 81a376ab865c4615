"""Reading HDF5 from a pipe, row by row as it arrives."""

import io
import math
from collections.abc import Callable

import numpy as np

from hsqtool.cube.core import Block, Cube, as_stored, stored_type
from hsqtool.cube.errors import DataError
from hsqtool.cube.formats._contract import Frame, Opening
from hsqtool.cube.formats._variables import Variable, cube_shape
from hsqtool.cube.formats.hdf5 import guarded, read
from hsqtool.cube.formats.hdf5.store import datasets
from hsqtool.cube.inputs import InputFile, raw_bytes
from hsqtool.cube.meta import Meta

MAX_HEADER_BYTES = 64 << 20
_SUPERBLOCK_BYTES = 52  # enough of any version to hold its end-of-file address


def _cut(name: str) -> DataError:
    return DataError(f"{name}: the stream was cut short; the command before this one failed, or the copy is partial")


class _Header:
    """The start of a pipe, buffered as far as h5py asks, posing as the whole file."""

    def __init__(self, pipe: InputFile, start: bytes) -> None:
        self.pipe = pipe
        self.name = pipe.name
        self.taken = bytearray(start)
        if len(self.taken) < _SUPERBLOCK_BYTES:
            raise _cut(pipe.name)
        # HDF5 File Format Specification, II.A: the superblock gives the end-of-file address.
        version = self.taken[8]
        width = self.taken[13 if version < 2 else 9]
        at = {0: 24, 1: 28}.get(version, 12) + 2 * width
        self.size = int.from_bytes(self.taken[at : at + width], "little")

    def read_at(self, offset: int, buffer: memoryview) -> None:
        end = offset + len(buffer)
        if end > MAX_HEADER_BYTES:
            raise OverflowError("metadata lies too far into the stream")
        self.taken += self.pipe.take(end - len(self.taken))
        if len(self.taken) < end:
            raise _cut(self.name)
        buffer[:] = self.taken[offset:end]


class _Rows:
    """The rows on a pipe. A request may overlap the one before, but not start before it."""

    def __init__(self, pipe: InputFile, taken: bytes, found: Variable) -> None:
        self.pipe = pipe
        self.taken = io.BytesIO(taken)
        self.height = found.shape[0]
        self.last = np.empty((0, *found.shape[1:]), found.dtype)
        self.stop = 0

    def _fill(self, block: Block) -> None:
        buffer = raw_bytes(block)
        buffer = buffer[self.taken.readinto(buffer) :]
        while buffer:
            if not (count := self.pipe.file.readinto(buffer)):
                raise _cut(self.pipe.name)
            buffer = buffer[count:]

    def _skip_to(self, row: int) -> None:
        while self.stop < row:
            self.fetch(self.stop, min(row, self.stop + 1 + (1 << 20) // math.prod(self.last.shape[1:])))

    def fetch(self, start: int, stop: int) -> Callable[[], Block]:
        self._skip_to(start)
        first = self.stop - len(self.last)
        if start < first:
            raise DataError(f"{self.pipe.name}: a pipe can be read only once; open it with rewindable=True")
        kept = self.last[start - first :]
        if stop > self.stop:
            self.last = np.empty((stop - start, *kept.shape[1:]), kept.dtype)
            self.stop = stop
            self.last[: len(kept)] = kept
            self._fill(self.last[len(kept) :])
            kept = self.last
        return lambda: as_stored(kept[: stop - start])

    def drain(self) -> None:
        self._skip_to(self.height)
        if self.taken.read(1) or self.pipe.file.read(1):
            raise DataError(f"{self.pipe.name}: more data follows the cube; a pipe carries one cube")


def read_frames(pipe: InputFile, opening: Opening) -> list[Frame]:
    """Open the HDF5 file on a pipe.

    hsqtool's own rows stream, if they are contiguous and end the file. Any other file is spooled.
    """
    header = _Header(pipe, opening.start)
    if streamed := _streamed(header, opening):
        variable, meta, offset = streamed
        header.taken += pipe.take(offset - len(header.taken))  # what h5py had no need to read
        rows = _Rows(pipe, bytes(header.taken[offset:]), variable)
        shape = cube_shape(variable, "yxb")
        return [Frame(Cube(shape, stored_type(variable.dtype), meta, rows.fetch, pipe.name, drain=rows.drain))]
    whole = pipe.spooled(bytes(header.taken))
    if whole.size < header.size:
        raise _cut(pipe.name)
    return read.read_frames(whole, opening)


def _streamed(header: _Header, opening: Opening) -> tuple[Variable, Meta, int] | None:
    """Return the cube on a pipe and where its rows start, if they can be read as they come."""
    pipe = header.pipe
    try:
        with guarded.opened(header) as file:
            read.check_readable(file, pipe, salvage=False)
            found = datasets(file)
            if not read.is_own(file, found, opening):
                return None
            variable, meta = read.describe_own(file, found, pipe)
    except DataError:
        return None  # the whole file may be readable, and otherwise gives the better message
    offset = header.size - variable.size * variable.dtype.itemsize
    return (variable, meta, offset) if variable.offset == offset <= MAX_HEADER_BYTES else None
