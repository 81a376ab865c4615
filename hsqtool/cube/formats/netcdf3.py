"""Classic netCDF. Version 4 is HDF5."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from hsqtool.cube.core import Block
from hsqtool.cube.errors import reading
from hsqtool.cube.formats._contract import Evidence, Format, Frame, Opening
from hsqtool.cube.inputs import InputFile

if TYPE_CHECKING:
    from hsqtool.cube.formats._variables import Piece, Variable

_SIGNATURES = (b"CDF\x01", b"CDF\x02")


@contextmanager
def _mapped(file: InputFile) -> Iterator[Any]:
    """Map the file for a moment, so that what has been read does not stay in memory. Keep no view of it."""
    from scipy.io import netcdf_file

    with reading(file.name, "netCDF"), file.duplicate() as handle:
        handle.seek(0)
        with netcdf_file(handle, mmap=True) as content:
            yield content


def _read_piece(file: InputFile, name: str, piece: "Piece") -> Block:
    with _mapped(file) as content:
        return np.array(content.variables[name].data[piece])


def _described(file: InputFile, name: str, stored: Any) -> "Variable":
    from hsqtool.cube.formats._variables import NETCDF_FILL, Variable

    attributes = dict(stored._attributes)  # SciPy has no public way to list them
    dtype = stored.data.dtype
    if dtype.kind == "f":
        attributes.setdefault("_FillValue", NETCDF_FILL)
    return Variable(
        path=name,
        shape=stored.shape,
        dtype=dtype,
        opened=lambda: nullcontext(functools.partial(_read_piece, file, name)),
        attributes=attributes,
        dimensions=stored.dimensions,
    )


def _read(opening: Opening) -> list[Frame]:
    from hsqtool.cube.formats._container import Contents, frames_in

    file = opening.seekable()
    with _mapped(file) as content:
        variables = [_described(file, name, content.variables[name]) for name in content.variables]
        attributes = dict(content._attributes)
    numeric = {variable.path: variable for variable in variables if variable.dtype.kind in "uif"}
    with reading(file.name, "netCDF"):
        return frames_in(Contents.of(numeric, opening, attributes), opening, file)


FORMAT = Format(
    suffixes=(".nc",),
    evidence=Evidence.CONTENT,
    recognises=lambda opening: opening.start.startswith(_SIGNATURES),
    read=_read,
)
