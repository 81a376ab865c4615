"""Opening a TIFF strictly, and decoding its pages."""

import logging
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile

from hsqtool.cube.core import Block
from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.formats._stack import Piece, rows_per_piece
from hsqtool.cube.formats.tiff import ome
from hsqtool.cube.inputs import InputFile, raw_bytes

INCOMPLETE = "some of its images are missing: it was cut short, or is one file of several"


@contextmanager
def opened(source: InputFile) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF strictly: tifffile only logs a missing page, and then returns fewer or zeros."""
    problems: list[str] = []

    def intercept(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR or re.search("missing|failed to|invalid.*offset", record.getMessage()):
            problems.append(record.getMessage())
        return False

    tifffile.logger().addFilter(intercept)
    try:
        with reading(source.name, "TIFF"), _under_its_own_name(source) as file:
            if len(file.pages) and not problems:  # only counting the pages finds that they form a loop
                _check_last_page(file, source)
                yield file
            if problems or not file.pages:
                raise ValueError(problems[0] if problems else "it has no image")
    finally:
        tifffile.logger().removeFilter(intercept)


def _check_last_page(file: tifffile.TiffFile, source: InputFile) -> None:
    """Refuse a file whose last page points past its end, even in a program that has silenced tifffile's log."""
    pointer = bytearray(file.tiff.offsetsize)
    source.read_at(file.pages.next_page_offset or 0, memoryview(pointer))
    (next_page,) = struct.unpack(file.tiff.offsetformat, pointer)
    if file.pages.next_page_offset and next_page + file.tiff.tagnosize > source.size:
        raise DataError(INCOMPLETE)


def _under_its_own_name(source: InputFile) -> tifffile.TiffFile:
    """Open a file by the name that its OME-XML has for it, which is how tifffile tells its pages from others'."""

    def named(name: str) -> tifffile.TiffFile:
        source.file.seek(0)
        return tifffile.TiffFile(source.file, name=name, _multifile=False)  # never open another file

    file = named("input.tif")
    own_name = ome.own_file_name(file.ome_metadata or "", source.name)
    return file if own_name is None else named(own_name)


@dataclass(frozen=True)
class _Segments:
    """The strips or tiles of one page, and tifffile's function that decodes one."""

    offsets: Sequence[int]
    sizes: Sequence[int]
    rows_in_each: int
    decode: Callable[[bytes | None, int], Any]

    @classmethod
    def of(cls, page: Any) -> "_Segments":
        key = page.keyframe
        decode = key.decode
        tables = {"jpegtables": page.jpegtables, "jpegheader": key.jpegheader}
        rows_in_each = key.tilelength or key.rowsperstrip or key.imagelength
        return cls(page.dataoffsets, page.databytecounts, rows_in_each, lambda *segment: decode(*segment, **tables))


class Pages:
    """The values of pages of one shape and type. They can be read after tifffile has closed the file.

    Parameters
    ----------
    series
        One series, or several of one page each.
    gap
        The value of the tiles that a sparse file leaves out.
    """

    def __init__(self, source: InputFile, series: Sequence[Any], gap: float = 0) -> None:
        first = series[0]
        key = first.keyframe
        self.listed = [page for each in series for page in each]
        self.planes, depth, self.rows, self.columns, self.samples = key.shaped
        if depth > 1 or key.dtype is None:
            raise DataError("is a kind of TIFF that is not supported; save it as a stack of grey images")
        file_size = source.size
        is_cut = first.is_truncated and first.nbytes > file_size
        if is_cut or any(page is None or _end_of(page) > file_size for page in self.listed):
            raise DataError(INCOMPLETE)
        self.dtype: np.dtype[Any] = key.dtype.newbyteorder(key.parent.byteorder)
        self.size: int = key.size
        self._source = source
        self._gap = gap
        self.offsets: list[int] | None = None
        self._segments: list[_Segments] = []
        if first.is_truncated and first.dataoffset:  # ImageJ lists only the first image of a large stack
            self.offsets = [first.dataoffset + index * key.nbytes for index in range(first.size // key.size)]
        elif all(map(_is_plain, self.listed)):
            self.offsets = [page.dataoffsets[0] for page in self.listed]
        else:
            self._segments = [_Segments.of(page) for page in self.listed]

    def __len__(self) -> int:
        return len(self.offsets or self.listed)

    def decode(self, numbers: Sequence[int]) -> Iterator[Piece]:
        """Yield some pages in pieces that are as wide as the image."""
        row_values = self.columns * self.samples
        with reading(self._source.name, "TIFF"):
            for number in numbers:
                parts = self._read(self.offsets[number]) if self.offsets else self._decoded(self._segments[number])
                for rows_before, values in parts:
                    yield Piece(number, rows_before * row_values, values)

    def _read(self, offset: int) -> Iterator[tuple[int, Block]]:
        step = rows_per_piece(self.columns * self.samples, self.dtype)
        for plane in range(self.planes):
            for top in range(0, self.rows, step):
                values = np.empty((min(step, self.rows - top), self.columns, self.samples), self.dtype)
                rows_before = plane * self.rows + top
                self._source.read_at(offset + rows_before * values[0].nbytes, raw_bytes(values))
                yield rows_before, values

    def _decoded(self, segments: _Segments) -> Iterator[tuple[int, Block]]:
        wanted = rows_per_piece(self.columns * self.samples, self.dtype)
        step = segments.rows_in_each * max(1, wanted // segments.rows_in_each)
        gathering: tuple[int, Block] | None = None
        for index, (offset, size) in enumerate(zip(segments.offsets, segments.sizes, strict=True)):
            data, (plane, _, y, x, _), _ = segments.decode(self._bytes(offset, size), index)
            top = y - y % step
            rows_before = plane * self.rows + top
            if gathering is None or gathering[0] != rows_before:
                if gathering is not None:
                    yield gathering
                shape = (min(step, self.rows - top), self.columns, self.samples)
                gathering = (rows_before, np.full(shape, self._gap, self.dtype.newbyteorder("=")))
            if data is not None:
                part = data[0, : self.rows - y, : self.columns - x]
                gathering[1][y - top :, x:][: part.shape[0], : part.shape[1]] = part
        if gathering is not None:
            yield gathering

    def _bytes(self, offset: int, size: int) -> bytes | None:
        if not (offset and size):
            return None
        data = bytearray(size)
        self._source.read_at(offset, memoryview(data))
        return bytes(data)


def _end_of(page: Any) -> int:
    return max(offset + size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True))


def _is_plain(page: Any) -> bool:
    return bool(page.keyframe.is_final and page.is_contiguous and all(page.databytecounts))
