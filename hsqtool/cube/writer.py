"""Writing a cube in any supported format, and counting its invalid values on the way."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from hsqtool import __version__
from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.layout import raw_bytes
from hsqtool.cube.output import FORMATS, Outputs, check_output, is_stream, joining, reserve
from hsqtool.cube.parallel import Progress
from hsqtool.cube.saturation import all_finite

_Store = Callable[[slice, Block], Any]
_Run = Callable[..., None]
"""``run(cube, store, then)`` calls `store` on threads and `then` in order. The last `then` waits for the verdict."""


@dataclass(frozen=True)
class Written:
    """How many values were judged, and how many of them are NaN."""

    values: int
    invalid: int


def history_step(command: str, **details: Any) -> dict[str, Any]:
    """Return one entry of a cube's history."""
    return {"command": command, "version": __version__, **details}


def output_format(path: PathLike, stream_format: str = "h5") -> str:
    """Return ``hdf5``, ``envi``, ``tiff`` or ``table``, from the extension or, for a pipe, `stream_format`."""
    suffix = Path(path).suffix.lower()
    if is_stream(path):
        return "table" if suffix == ".csv" else FORMATS[f".{stream_format}"]
    if suffix not in FORMATS:
        raise DataError(f"{path}: the extension chooses the format, and must be .h5, .hdr, .tif or .csv")
    return FORMATS[suffix]


def write_cube(
    cube: Cube,
    path: PathLike,
    *,
    step: dict[str, Any] | None = None,
    force: bool = False,
    max_invalid: float = 1.0,
    judged: slice = slice(None),
    hint: str = "",
    stream_format: str = "h5",
    threads: int | None = None,
    progress: Progress | None = None,
    outputs: Outputs | None = None,
) -> Written:
    """Compute a cube block by block and write it, whole or not at all.

    Parameters
    ----------
    path
        A file, whose extension picks the format, or ``-`` for standard output.
    step
        The entry to add to the history; see `history_step`.
    max_invalid
        The share of NaN in the `judged` bands above which nothing is written. Some value must be valid.
    hint
        What to tell the user if none is.
    outputs
        Files that this one is to appear together with.
    """
    kind = output_format(path, stream_format)
    check_output(path, force=force)
    cube = cube.with_meta(history=(*cube.meta.history, step or history_step("write_cube")))
    total = math.prod(cube.shape[:2]) * len(range(cube.shape[2])[judged])
    invalid = 0

    def run(source: Cube, store: _Store, then: Callable[[Any], object] = lambda stored: None) -> None:
        def work(rows: slice, block: Block) -> tuple[slice, Any, int]:
            count = 0
            if block.dtype.kind == "f" and not all_finite(block):
                block = np.where(np.isfinite(block), block, np.nan)
                count = int(np.count_nonzero(np.isnan(block[..., judged])))
            return rows, store(rows, block.astype(source.dtype, copy=False)), count

        nonlocal invalid
        with closing(source.map_blocks(work, threads=threads, progress=progress)) as results:
            for rows, stored, count in results:
                invalid += count
                if rows.stop < cube.shape[0]:
                    then(stored)
        if invalid == total:
            remedy = hint or "check the inputs with 'hsqtool info'"
            raise DataError(f"{cube.name}: no value of the result is valid; {remedy}")
        if invalid > max_invalid * total:
            raise DataError(
                f"{cube.name}: {invalid / total:.2%} of the result is invalid, over --max-invalid {max_invalid:.2%}"
            )
        then(stored)

    with joining(outputs) as outputs:
        {"table": _table, "hdf5": _hdf5, "envi": _envi, "tiff": _tiff}[kind](cube, path, outputs, run)
    return Written(total, invalid)


def _table(cube: Cube, path: PathLike, outputs: Outputs, run: _Run) -> None:
    from hsqtool.cube import spectra

    spectra.check_size(cube)
    cube, blocks = cube.values(), list[Block]()
    run(cube, lambda rows, block: block, blocks.append)
    with outputs.open(path) as file:
        file.write(spectra.to_text(cube, np.concatenate(blocks)).encode(errors="backslashreplace"))


def _hdf5(cube: Cube, path: PathLike, outputs: Outputs, run: _Run) -> None:
    from hsqtool.cube import hdf5

    before, after = hdf5.frame(cube)
    with outputs.open(path) as file:
        file.write(before)
        file.flush()
        if is_stream(path):
            run(cube, lambda rows, block: _row_major(block), file.write)
        else:
            file.seek(_rows_at(cube, file, len(before), run))
        file.write(after)


def _envi(cube: Cube, path: PathLike, outputs: Outputs, run: _Run) -> None:
    from hsqtool.cube import envi

    if cube.dtype == np.int8:  # ENVI has no such type
        cube = cube.replace(dtype=np.dtype(np.int16)).with_meta(saturation_level=cube.meta.saturation_level or 127)
    # The header is whole last, so it is renamed last, and never describes other data.
    with outputs.named(path) as header, outputs.open(envi.data_path(Path(path))) as file:
        envi.write_header(header, cube)
        _rows_at(cube, file, 0, run)


def _tiff(cube: Cube, path: PathLike, outputs: Outputs, run: _Run) -> None:
    from hsqtool.cube import tiff

    with outputs.named(path) as temporary:
        start, line = tiff.create(temporary, cube), cube.shape[1] * cube.dtype.itemsize
        with open(temporary, "r+b") as file:
            reserve(file, temporary.stat().st_size)
            put = _positioned(file)

            def planes(rows: slice, block: Block) -> None:
                for band, plane in enumerate(np.ascontiguousarray(block.transpose(2, 0, 1))):
                    put(start + (band * cube.shape[0] + rows.start) * line, raw_bytes(plane))

            run(cube, planes)


def _rows_at(cube: Cube, file: IO[bytes], start: int, run: _Run) -> int:
    """Write the rows one after another from `start`, and return where they end."""
    row_bytes, put = math.prod(cube.shape[1:]) * cube.dtype.itemsize, _positioned(file)
    reserve(file, end := start + cube.shape[0] * row_bytes)
    run(cube, lambda rows, block: put(start + rows.start * row_bytes, _row_major(block)))
    return end


def _row_major(block: Block) -> memoryview:
    return raw_bytes(np.ascontiguousarray(block))


def _positioned(file: IO[bytes]) -> Callable[[int, memoryview], None]:
    """Return a function that writes at a position, from any thread."""
    lock = threading.Lock()

    def put(offset: int, data: memoryview) -> None:
        with lock:
            os.lseek(file.fileno(), offset, os.SEEK_SET)
            while data:
                data = data[os.write(file.fileno(), data) :]

    return put
