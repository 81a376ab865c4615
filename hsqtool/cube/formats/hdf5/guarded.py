"""Opening an HDF5 file so that damage gives a message, where the library alone would never return, or crash."""

import io
import struct
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import h5py

from hsqtool.cube.errors import reading

# A global heap holds texts and references. It and each of its objects start with 16 bytes, the last 8 being a length.
_HEAP_SIGNATURE = b"GCOL\x01"
_HEAP_ENTRY = struct.Struct("<H6xQ")  # of an object, its number and its length
_ALIGNMENT = 8
_FREE_SPACE = 0  # the number of the object whose length includes its start


class SeekableFile(Protocol):
    """Bytes that can be read at any position: a file, or the start of a pipe."""

    name: str

    @property
    def size(self) -> int: ...

    def read_at(self, offset: int, buffer: memoryview, /) -> None: ...


class _Guarded(io.RawIOBase):
    """A file that checks what the library is about to parse."""

    def __init__(self, source: SeekableFile) -> None:
        self._source = source
        self._size = source.size
        self._position = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        present = memoryview(buffer)[: max(0, self._size - self._position)]
        self._source.read_at(self._position, present)
        if bytes(present[: len(_HEAP_SIGNATURE)]) == _HEAP_SIGNATURE:
            self._check_heap(self._position)
        self._position += len(present)
        return len(present)

    def _entry(self, offset: int) -> tuple[int, int]:
        entry = bytearray(_HEAP_ENTRY.size)
        self._source.read_at(offset, memoryview(entry))
        number, length = _HEAP_ENTRY.unpack(entry)
        return number, length

    def _check_heap(self, start: int) -> None:
        """Walk a heap as the library does, which stays for ever at free space of no length."""
        end = start + self._entry(start)[1]
        offset = start + _HEAP_ENTRY.size
        while offset + _HEAP_ENTRY.size <= end:
            number, length = self._entry(offset)
            if number == _FREE_SPACE and not length:
                raise ValueError(f"its heap at byte {start:,} is broken")
            offset += length if number == _FREE_SPACE else _HEAP_ENTRY.size + length + -length % _ALIGNMENT


def hdf5_in(file: io.IOBase, mode: str) -> h5py.File:
    """Open a Python file as HDF5, leaving none of the library's handles in an error's traceback.

    An error may outlive Python. HDF5 would then close its handles at exit by calling into Python, and crash.
    """
    try:
        return h5py.File(file, mode)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise


@contextmanager
def opened(source: SeekableFile, what: str = "HDF5") -> Iterator[h5py.File]:
    """Give a file for reading. Errors from inside name it as `errors.reading` does."""
    with reading(source.name, what), hdf5_in(_Guarded(source), "r") as file:
        yield file
