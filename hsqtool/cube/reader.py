"""Opening a cube in any supported format."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import PathLike, Source
from hsqtool.cube.match import drawn_scale
from hsqtool.cube.output import format_of_bytes


def open_frames(
    path: PathLike | Source,
    *,
    dataset: str | None = None,
    axes: str | None = None,
    rewindable: bool = False,
    salvage: bool = False,
) -> list[Cube]:
    """Open every cube in a file: one, or the frames of a four-dimensional stack.

    The arguments are those of `open_cube`.
    """
    from hsqtool.cube import envi

    file = Path(path.path if isinstance(path, Source) else path)
    standard = str(file) == "-"
    if not standard and file.is_dir():
        from hsqtool.cube.tiff_folder import read_folder

        return [read_folder(file)]
    if file.suffix.lower() == ".hdr":
        return [envi.read(file)]
    source = path if isinstance(path, Source) else Source.open(path)
    if not (start := source.take(8)):
        raise source.empty()
    kind = format_of_bytes(start) or ("hdf5" if start.startswith(b"MATLAB 7") else None)
    if kind == "hdf5":
        from hsqtool.cube import hdf5, stream

        if source.is_pipe and not rewindable and start.startswith(b"\x89"):
            return stream.read_frames(source, start, dataset=dataset, axes=axes, salvage=salvage)
        return hdf5.read_frames(source.spooled(start), dataset=dataset, axes=axes, salvage=salvage)
    if kind == "tiff":
        from hsqtool.cube import tiff

        return tiff.read_frames(source.spooled(start), axes=axes)
    if not standard and file.is_file() and (header := envi.header_beside(file)):
        return [envi.read(header, file)]
    if start.startswith(b"ENVI") and not start[4:5].isalpha():
        raise DataError(f"{source.name}: is an ENVI header, which is read by its name, ending in .hdr, beside its data")
    from hsqtool.cube import spectra

    return [spectra.read(source.text(start), source.name)]


def open_cube(
    path: PathLike | Source,
    *,
    dataset: str | None = None,
    axes: str | None = None,
    frame: int | None = None,
    rewindable: bool = False,
    salvage: bool = False,
) -> Cube:
    """Open a cube. Only metadata is read here, except from a table.

    Parameters
    ----------
    path
        HDF5, either file of an ENVI pair, TIFF, a folder of TIFFs or a table; a pipe; or ``-``.
        It may be open already, and unread.
    dataset, axes
        For another program's HDF5: the cube's path, and its axes, such as ``"band,row,column"``.
        `axes` also applies to a plain TIFF. Files that state their own layout ignore both.
    frame
        Which cube of a four-dimensional stack.
    rewindable
        Copy a pipe to a temporary file, so that the cube can be read more than once.
    salvage
        Open the finished part of an acquisition that was interrupted.
    """
    return pick_frame(open_frames(path, dataset=dataset, axes=axes, rewindable=rewindable, salvage=salvage), frame)


def pick_frame(frames: list[Cube], frame: int | None) -> Cube:
    """Return the chosen frame, or the only one."""
    if (frame is None and len(frames) > 1) or not 0 <= (frame or 0) < len(frames):
        raise DataError(f"{frames[0].name}: holds {len(frames)} frames; choose one with --frame 0 to {len(frames) - 1}")
    return frames[frame or 0]


def read_mask(path: PathLike, like: Cube, *, allow_empty: bool = False) -> NDArray[np.bool_]:
    """Return the ``(row, column)`` mask in a one-band image: true where it is neither zero nor NaN.

    It may be drawn on the cube as it was before binning; a bin is then inside if all of it is.
    """
    mask, (rows, columns, _) = open_cube(path), like.shape
    step = drawn_scale(mask, like)
    parts = []
    for block in mask.blocks():
        inside = (block != 0) & (block == block)
        if not (inside == inside[..., :1]).all():
            raise DataError(f"{mask.name}: a mask has one band, but this has {mask.shape[2]} that differ")
        parts.append(inside[..., 0])
    bins = np.concatenate(parts)[: rows * step, : columns * step].reshape(rows, step, columns, step)
    inside = np.asarray(bins.all((1, 3)))
    if not (allow_empty or inside.any()):
        raise DataError(f"{mask.name}: the mask is empty; it must be non-zero at the pixels that are wanted")
    return inside
