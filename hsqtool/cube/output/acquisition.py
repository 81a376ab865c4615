"""Writing raw data as it is taken, so that what was finished outlives a crash."""

import errno
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from hsqtool.cube.core import Block, Shape
from hsqtool.cube.formats.hdf5.guarded import hdf5_in
from hsqtool.cube.formats.hdf5.write import create_data, write_metadata
from hsqtool.cube.inputs import PathLike, raw_bytes
from hsqtool.cube.limits import check_shape
from hsqtool.cube.meta import Meta
from hsqtool.cube.output.files import reserve

_METADATA_BYTES = 1 << 18


class AcquisitionWriter:
    """A new HDF5 cube that is filled a band at a time or, for point spectra, some rows at a time.

    The whole file is laid out and its space claimed at the start. After that no write changes its structure:
    values go into their places, and only once they are on disk does ``finished_bands`` (or ``finished_rows``)
    count them. ``complete`` becomes 1 after the last. An existing file is never opened.

    Parameters
    ----------
    log
        The columns of ``/log``, which has one record for each band or row.
    """

    def __init__(
        self, path: PathLike, shape: Shape, dtype: DTypeLike, meta: Meta, *, by_rows: bool, log: Sequence[str] = ()
    ) -> None:
        self.path = Path(path)
        self.dtype = np.dtype(dtype)
        self.finished = 0
        check_shape(shape, str(path))
        self._counter, self._count = ("finished_rows", shape[0]) if by_rows else ("finished_bands", shape[2])
        self._part_bytes = math.prod(shape) // self._count * self.dtype.itemsize
        with ExitStack() as undo:
            self._file = undo.enter_context(open(path, "x+b"))
            undo.callback(self.path.unlink)
            undo.callback(self._file.close)
            self._hdf5 = undo.enter_context(hdf5_in(self._file, "w"))
            reserve(self._file, self._count * (self._part_bytes + 1024) + 64 * shape[2] + _METADATA_BYTES)
            write_metadata(self._hdf5, meta)
            self._hdf5.attrs.update({"complete": 0, self._counter: 0})
            blank = np.full(self._count, np.nan, [(name, np.float64) for name in log]) if log else None
            self._log = None if blank is None else self._hdf5.create_dataset("log", data=blank)
            self._offsets = self._allocate(shape, by_rows)
            if self._log is not None:
                self._log.dims[0].attach_scale(self._hdf5["data"].dims[0 if by_rows else 2][0])
            self._sync()
            undo.pop_all()
        _sync_folder(self.path.parent)

    def _allocate(self, shape: Shape, by_rows: bool) -> list[int]:
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        data = create_data(self._hdf5, shape, self.dtype, chunks=None if by_rows else (*shape[:2], 1), dcpl=early)
        if by_rows:
            return [data.id.get_offset() + row * self._part_bytes for row in range(shape[0])]
        return [data.id.get_chunk_info_by_coord((0, 0, band)).byte_offset for band in range(shape[2])]

    def append(self, values: Block, record: Mapping[str, float] | None = None) -> None:
        """Store the next band, ``(row, column)``, or the next spectra, ``(row, band)``."""
        stored: NDArray[np.generic] = np.ascontiguousarray(values.astype(self.dtype, casting="safe", copy=False))
        parts, left = divmod(stored.nbytes, self._part_bytes)
        if left or not 0 < parts <= self._count - self.finished or (parts > 1 and self._counter == "finished_bands"):
            raise ValueError(f"values of shape {values.shape} are not the next part of {self.path}")
        self._file.seek(self._offsets[self.finished])
        self._file.write(raw_bytes(stored))
        if self._log is not None and record:
            entry = tuple(record.get(name, np.nan) for name in self._log.dtype.names)
            self._log[self.finished : self.finished + parts] = np.array([entry] * parts, self._log.dtype)
        self._sync()
        self.finished += parts
        self._hdf5.attrs.modify(self._counter, self.finished)
        if self.finished == self._count:
            self._hdf5.attrs.modify("complete", 1)
            self._sync()
        else:  # a killed process leaves the count in the kernel, and the next band takes it to the disk
            self._flush()

    def _flush(self) -> None:
        self._hdf5.flush()
        self._file.flush()

    def _sync(self) -> None:
        self._flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file, finished or not. One that holds nothing is removed."""
        with self._file:
            self._hdf5.close()
        if not self.finished:
            self.path.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a new file's name survive a power cut, where the system has a way to."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # as on SMB shares
                raise
        finally:
            os.close(descriptor)
