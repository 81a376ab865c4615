"""Writing a cube in any supported format, and counting its invalid values on the way."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from hsqtool import __version__
from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.layout import raw_bytes
from hsqtool.cube.output import FORMATS, check_output, is_stream, open_output, replacing, reserve
from hsqtool.cube.parallel import Progress
from hsqtool.cube.saturation import all_finite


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
    """
    kind = output_format(path, stream_format)
    check_output(path, force=force)
    cube = cube.with_meta(history=(*cube.meta.history, step or history_step("write_cube")))
    total = math.prod(cube.shape[:2]) * len(range(cube.shape[2])[judged])

    def run(store: Callable[[slice, Block], Any], then: Callable[[Any], object] = lambda stored: None) -> Written:
        """Call `store` on threads and `then` in order; the last `then` waits for the verdict."""

        def work(rows: slice, block: Block) -> tuple[Any, int]:
            invalid = 0
            if block.dtype.kind == "f" and not all_finite(block):
                block = np.where(np.isfinite(block), block, np.nan)
                invalid = int(np.count_nonzero(np.isnan(block[..., judged])))
            return (rows, store(rows, block.astype(cube.dtype, copy=False))), invalid

        invalid = 0
        with closing(cube.map_blocks(work, threads=threads, progress=progress)) as results:
            for (rows, stored), count in results:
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
        return Written(total, invalid)

    def rows_at(file: IO[bytes], start: int) -> Written:
        row_bytes = math.prod(cube.shape[1:]) * cube.dtype.itemsize
        reserve(file, start + cube.shape[0] * row_bytes)
        put = _positioned(file)
        return run(lambda rows, block: put(start + rows.start * row_bytes, _row_major(block)))

    if kind == "table":
        from hsqtool.cube import spectra

        spectra.check_size(cube)
        cube, blocks = cube.values(), list[Block]()
        written = run(lambda rows, block: block, blocks.append)
        with open_output(path) as file:
            file.write(spectra.to_text(cube, np.concatenate(blocks)).encode(errors="backslashreplace"))
    elif kind == "hdf5":
        from hsqtool.cube import hdf5

        before, after = hdf5.frame(cube)
        with open_output(path) as file:
            file.write(before)
            file.flush()
            if is_stream(path):
                written = run(lambda rows, block: _row_major(block), file.write)
            else:
                written = rows_at(file, len(before))
                file.seek(len(before) + math.prod(cube.shape) * cube.dtype.itemsize)
            file.write(after)
    elif kind == "envi":
        from hsqtool.cube import envi

        if cube.dtype == np.int8:  # ENVI has no such type
            cube = cube.replace(dtype=np.dtype(np.int16)).with_meta(saturation_level=cube.meta.saturation_level or 127)
        # The old header goes first and the new one comes last, so that no header describes other data.
        with replacing(path) as header, open_output(envi.data_path(Path(path))) as file:
            envi.write_header(header, cube)
            written = rows_at(file, 0)
            Path(path).unlink(missing_ok=True)
    else:
        from hsqtool.cube import tiff

        with ExitStack() as stack:
            temporary = stack.enter_context(replacing(path))
            start = tiff.create(temporary, cube)
            file = stack.enter_context(open(temporary, "r+b"))
            reserve(file, temporary.stat().st_size)
            put, line = _positioned(file), cube.shape[1] * cube.dtype.itemsize

            def planes(rows: slice, block: Block) -> None:
                for band, plane in enumerate(np.ascontiguousarray(block.transpose(2, 0, 1))):
                    put(start + (band * cube.shape[0] + rows.start) * line, raw_bytes(plane))

            written = run(planes)
    return written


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
