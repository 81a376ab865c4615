"""The data elements of a Level 5 MAT-file: each is a type and a length, then that many bytes, padded to eight."""

import struct
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.inputs import InputFile

MATRIX = 14
COMPRESSED = 15
TAG_BYTES = 8
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8", 16: "u1"}
"""By the format's codes, from miINT8 to miUTF8."""
_MOST_SMALL_BYTES = 1 << 20  # of a name, a shape, or the names of a structure's fields
_PACKED_AT_ONCE = 1 << 16
_SKIPPED_AT_ONCE = 1 << 20


class Tag(NamedTuple):
    """What comes before an element's bytes. They lie from `start` on, and the next element is at `end`."""

    code: int
    size: int
    start: int
    end: int


class Elements:
    """Elements as they lie in a file. `byte_order` is ``<`` or ``>``."""

    def __init__(self, file: InputFile, byte_order: str) -> None:
        self.file = file
        self.byte_order = byte_order

    def read_at(self, at: int, buffer: memoryview) -> None:
        """Fill a buffer from a position."""
        self.file.read_at(at, buffer)

    def check_rest(self) -> None:
        """Confirm that what was read is sound, where the file can show that."""

    def bytes_at(self, at: int, count: int) -> bytearray:
        """Return a few bytes."""
        data = bytearray(count)
        self.read_at(at, memoryview(data))
        return data

    def tag(self, at: int) -> Tag:
        """Read a tag. That of up to four bytes has both its numbers in one word."""
        (code,) = struct.unpack(f"{self.byte_order}I", self.bytes_at(at, 4))
        if code >> 16:
            return Tag(code & 0xFFFF, code >> 16, at + 4, at + TAG_BYTES)
        (size,) = struct.unpack(f"{self.byte_order}I", self.bytes_at(at + 4, 4))
        padding = 0 if code == COMPRESSED else -size % TAG_BYTES
        return Tag(code, size, at + TAG_BYTES, at + TAG_BYTES + size + padding)

    def dtype(self, tag: Tag) -> np.dtype[Any]:
        """Return the type of an element's numbers."""
        if tag.code not in _TYPES:
            raise ValueError(f"it has numbers of the unknown type {tag.code}")
        return np.dtype(self.byte_order + _TYPES[tag.code])

    def small(self, at: int) -> tuple[NDArray[Any], int]:
        """Return the numbers of an element that describes an array, and where the next element is."""
        tag = self.tag(at)
        if tag.size > _MOST_SMALL_BYTES:
            raise ValueError(f"it describes an array in {tag.size:,} bytes")
        return np.frombuffer(self.bytes_at(tag.start, tag.size), self.dtype(tag)), tag.end


class Inflated(Elements):
    """The elements inside a compressed one. Positions count from its start, and may only go forward."""

    def __init__(self, file: InputFile, byte_order: str, packed: Tag) -> None:
        super().__init__(file, byte_order)
        self._packed_at = packed.start
        self._packed_end = packed.end
        self._inflater = zlib.decompressobj()
        self._position = 0

    def read_at(self, at: int, buffer: memoryview) -> None:
        """Fill a buffer from a position."""
        if at < self._position:
            raise ValueError("its elements overlap")
        while self._position < at:
            self._next(min(at - self._position, _SKIPPED_AT_ONCE))
        while buffer:
            part = self._next(len(buffer))
            buffer[: len(part)] = part
            buffer = buffer[len(part) :]

    def check_rest(self) -> None:
        """Read on to the checksum, which zlib then compares."""
        while not self._inflater.eof:
            self._next(_SKIPPED_AT_ONCE)

    def _next(self, most: int) -> bytes:
        packed = self._inflater.unconsumed_tail or self._more_packed()
        had_ended = self._inflater.eof
        part = self._inflater.decompress(packed, most)
        if had_ended or not (part or packed):
            raise ValueError("a compressed variable ends early")
        self._position += len(part)
        return part

    def _more_packed(self) -> bytearray:
        packed = bytearray(min(_PACKED_AT_ONCE, self._packed_end - self._packed_at))
        self.file.read_at(self._packed_at, memoryview(packed))
        self._packed_at += len(packed)
        return packed
