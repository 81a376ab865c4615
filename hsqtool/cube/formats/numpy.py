"""NumPy's ``.npy``, and ``.npz`` with the cube and perhaps its wavelengths. Pickled objects are never loaded."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, TYPE_CHECKING, Any

from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.formats._contract import Evidence, Format, Frame, Opening
from hsqtool.cube.inputs import InputFile

if TYPE_CHECKING:
    from hsqtool.cube.formats._variables import ReadPiece, Variable

_SIGNATURE = b"\x93NUMPY"
_ZIP_SIGNATURE = b"PK\x03\x04"
_ZIP_NAME_LENGTH = slice(26, 28)  # in the header of an archive's first member, whose name follows at byte 30
_ZIP_NAME_START = 30


def _is_archive(start: bytes) -> bool:
    length = int.from_bytes(start[_ZIP_NAME_LENGTH], "little")
    return start.startswith(_ZIP_SIGNATURE) and start[_ZIP_NAME_START : _ZIP_NAME_START + length].endswith(b".npy")


def _read(opening: Opening) -> list[Frame]:
    from hsqtool.cube.formats._container import Contents, frames_in

    file = opening.seekable()
    with reading(file.name, "a NumPy file"):
        file.file.seek(0)
        variables = _members(file) if _is_archive(opening.start) else _one_array(file)
        if not variables:
            raise DataError("holds no array of real numbers; pickled objects, such as a dict, are never loaded")
        return frames_in(Contents.of(variables, opening), opening, file)


def _one_array(file: InputFile) -> dict[str, "Variable"]:
    from hsqtool.cube.formats._variables import Variable, piece_reader

    if (header := _header(file.file)) is None:
        return {}
    offset = file.file.tell()
    read = piece_reader(lambda at, buffer: file.read_at(offset + at, buffer), header["shape"], header["dtype"])
    return {"data": Variable(path="data", opened=lambda: nullcontext(read), offset=offset, **header)}


def _members(file: InputFile) -> dict[str, "Variable"]:
    import zipfile

    from hsqtool.cube.formats._variables import Variable

    variables = {}
    with zipfile.ZipFile(file.file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                header = _header(member) if name.endswith(".npy") else None
            if header:
                path = name.removesuffix(".npy")
                opened = functools.partial(_member_opened, file, name)
                variables[path] = Variable(path=path, opened=opened, is_one_stream=True, **header)
    return variables


@contextmanager
def _member_opened(file: InputFile, name: str) -> Iterator["ReadPiece"]:
    import zipfile

    from hsqtool.cube.formats._variables import piece_reader

    with reading(file.name, "a NumPy file"), zipfile.ZipFile(file.file) as archive, archive.open(name) as member:
        header = _header(member)
        assert header is not None
        offset = member.tell()

        def read_at(at: int, buffer: memoryview) -> None:
            member.seek(offset + at)
            buffer[:] = member.read(len(buffer))

        yield piece_reader(read_at, header["shape"], header["dtype"])


def _header(stream: IO[bytes]) -> dict[str, Any] | None:
    """Read an array's header, as fields of a `Variable`; None if it does not hold real numbers."""
    from numpy.lib import format as npy

    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if dtype.kind not in "buif":
        return None
    return {"shape": shape[::-1] if is_fortran else shape, "dtype": dtype, "is_reversed": is_fortran}


FORMAT = Format(
    suffixes=(".npy", ".npz"),
    evidence=Evidence.CONTENT,
    recognises=lambda opening: opening.start.startswith(_SIGNATURE) or _is_archive(opening.start),
    read=_read,
)
