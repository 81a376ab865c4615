"""Safe output: files appear whole or not at all, and never replace what cannot be made again."""

import errno
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import PathLike, Source, is_input, widen_pipe

FORMATS = {".h5": "hdf5", ".hdf5": "hdf5", ".hdr": "envi", ".tif": "tiff", ".tiff": "tiff", ".csv": "table"}
_MAGIC = {b"\x89HDF\r\n\x1a\n": "hdf5", b"II*\0": "tiff", b"MM\0*": "tiff", b"II+\0": "tiff", b"MM\0+": "tiff"}


def format_of_bytes(start: bytes) -> str | None:
    """Return ``hdf5`` or ``tiff`` if a file starts as they do."""
    return next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None)


def is_stream(path: PathLike) -> bool:
    """Tell whether an output is standard output, a pipe or a device, which is written in place."""
    name = os.fspath(path)
    if name in ("-", "/dev/stdout", "/dev/stderr") or name.startswith("/dev/fd/"):
        return True
    return os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))


def _precious(path: Path, replaces: str) -> str | None:
    """Return why an existing file must be kept, or None."""
    if is_input(path):
        return "an input of this command"
    source = Source.open(path, track=False)
    kind = format_of_bytes(source.take(8)) or FORMATS.get(path.suffix.lower())
    if source.size == 0:
        return None
    if kind in (None, "table"):
        from hsqtool.cube.envi import header_beside

        return "the data of an ENVI cube" if header_beside(path) else None
    origin = None
    with suppress(Exception):  # whatever cannot be read is not known to be a result
        source.file.seek(0)
        origin = importlib.import_module(f"hsqtool.cube.{kind}").origin(source)
    if origin in ("result", replaces):
        return None
    return {"model": "a model", "acquisition": "an acquisition"}.get(origin or "", "not a result of hsqtool")


def check_output(path: PathLike, *, force: bool = False, replaces: str = "result") -> None:
    """Refuse an output that cannot be written, or that would replace something precious.

    `replaces` is ``model`` for the one command that may replace a model.
    """
    if is_stream(path):
        return
    path = Path(path)
    if path.is_dir():
        raise DataError(f"{path}: is a folder; name a file")
    if not path.parent.is_dir():
        raise DataError(f"{path}: the folder {path.parent} does not exist; create it first")
    if not os.access(path.parent, os.W_OK):
        raise DataError(f"{path}: the folder {path.parent} is read-only")
    reasons = {path: _precious(path, replaces)} if path.exists() and not force else {}
    if path.suffix.lower() == ".hdr":
        from hsqtool.cube.envi import data_path

        data = data_path(path)
        if data.exists() and not force and (is_input(data) or not (path.exists() and path.stat().st_size)):
            reasons[data] = "an input of this command" if is_input(data) else "not a result of hsqtool"
    for file, reason in reasons.items():
        if reason:
            raise DataError(f"{file}: is {reason}, so it is kept; choose another name, or replace it with --force")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` on success, and is removed otherwise."""
    path = Path(path)
    temporary = path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}.part")
    try:
        yield temporary
        os.replace(temporary, path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def open_output(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield a binary file for `path` (``-`` is standard output). Call `check_output` first."""
    if is_stream(path):
        standard = os.fspath(path) == "-"
        with open(sys.stdout.fileno() if standard else path, "wb", closefd=not standard) as file:
            widen_pipe(file.fileno())
            yield file
    else:
        with replacing(path) as temporary, open(temporary, "xb") as file:
            yield file


def reserve(file: IO[bytes], size: int) -> None:
    """Claim a file's space now: a full disk shows before the work, and ext4 does not flush at the rename."""
    if hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise


def write_text(path: PathLike, text: str, *, force: bool = False) -> None:
    """Write a whole text file safely."""
    check_output(path, force=force)
    with open_output(path) as file:
        file.write(text.encode(errors="backslashreplace"))
