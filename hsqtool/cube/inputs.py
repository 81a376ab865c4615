"""Opening input files and pipes, and remembering which were opened."""

import errno
import os
import stat
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from hsqtool.cube.errors import DataError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 64 << 20

_ledgers: list[dict[tuple[int, int], str]] = []


@contextmanager
def track_inputs() -> Iterator[dict[tuple[int, int], str]]:
    """Collect the names of the files that are read inside. No output may replace them there."""
    _ledgers.append({})
    try:
        yield _ledgers[-1]
    finally:
        _ledgers.pop()


def is_input(path: PathLike) -> bool:
    """Tell whether a file, under any name, was read inside `track_inputs`."""
    status = os.stat(path)
    return any((status.st_dev, status.st_ino) in ledger for ledger in _ledgers)


def widen_pipe(descriptor: int) -> None:
    """Give a Linux pipe a 1 MB buffer, so that stages wait on each other less often."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


def allow_open_files(count: int) -> None:
    """Raise this process's soft limit, where there is one, so that `count` more cubes can stay open."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := 2 * count + 256):
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


class Source:
    """An open file or pipe. A file can be read from several threads at once."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.file, self.name = file, name
        self.is_pipe = not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    @classmethod
    def open(cls, path: PathLike, *, track: bool = True) -> "Source":
        """Open a path, or standard input for ``-``."""
        name = os.fspath(path)
        if name == "-":
            if os.isatty(0):
                raise DataError("no input: name a file, or pipe one in")
            source = cls(open(0, "rb", buffering=0, closefd=False), "standard input")  # noqa: SIM115
        else:
            source = cls(open(name, "rb", buffering=0), name)  # noqa: SIM115
        if source.is_pipe:
            widen_pipe(source.file.fileno())
        status = os.fstat(source.file.fileno())
        for ledger in _ledgers if track else ():
            ledger.setdefault((status.st_dev, status.st_ino), source.name)
        return source

    @classmethod
    def scratch(cls, name: str) -> "Source":
        """Return an unnamed temporary file."""
        import tempfile

        return cls(tempfile.TemporaryFile(), name)

    @property
    def size(self) -> int:
        """Length of a file in bytes."""
        return os.fstat(self.file.fileno()).st_size

    def append(self, data: Any) -> int:
        """Add bytes to a scratch file and return where they start."""
        offset = self.file.seek(0, os.SEEK_END)
        try:
            self.file.write(data)
            self.file.flush()
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise DataError(f"{self.name}: no room for a temporary copy; point TMPDIR to a larger disk") from None
        return offset

    def take(self, count: int) -> bytes:
        """Return the next `count` bytes, or fewer at the end."""
        parts = []
        while count > 0 and (part := self.file.read(min(count, 1 << 20))):
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    def read_at(self, offset: int, buffer: memoryview) -> None:
        """Fill a byte buffer from a position in a file."""
        while buffer:
            if hasattr(os, "preadv"):
                count = os.preadv(self.file.fileno(), [buffer], offset)
            else:
                with self._lock:
                    self.file.seek(offset)
                    count = self.file.readinto(buffer)  # type: ignore[attr-defined]
            if not count:
                raise DataError(f"{self.name}: ends early, at byte {offset:,}; it was cut short")
            buffer, offset = buffer[count:], offset + count

    def spooled(self, start: bytes = b"") -> "Source":
        """Return a file with this source's content, of which `start` has already been taken."""
        if not self.is_pipe:
            return self
        copy = Source.scratch(self.name)
        copy.append(start)
        while part := self.file.read(1 << 20):
            copy.append(part)
        return copy

    def text(self, start: bytes = b"") -> str:
        """Return the rest as text, after the bytes `start` that were already taken."""
        too_long = not self.is_pipe and self.size > MAX_TEXT_BYTES
        if too_long or len(data := start + self.take(MAX_TEXT_BYTES + 1)) > MAX_TEXT_BYTES:
            raise DataError(f"{self.name}: is not a cube, and is over the {MAX_TEXT_BYTES >> 20} MB limit for text")
        return data.decode("utf-8-sig", errors="replace")


def read_text(path: PathLike) -> str:
    """Return the text of an input file, pipe or ``-``."""
    return Source.open(path).text()
