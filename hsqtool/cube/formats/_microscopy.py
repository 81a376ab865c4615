"""What the readers of microscopes' own formats share. Their libraries are in the ``microscopy`` extra."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from hsqtool.cube.errors import DataError, about, reading
from hsqtool.cube.extras import optional_library
from hsqtool.cube.formats._contract import Opening
from hsqtool.cube.formats._stack import Piece

_BYTES_PER_OPENING = 32 << 20  # closing a file gives back the memory that its library maps


def library(module: str, opening: Opening, what: str) -> Any:
    """Import the library that reads a file, or say how to install it."""
    with about(f"{opening.name}: reading a {what} file"):
        return optional_library(module, extra="microscopy")


def path_of(opening: Opening, what: str) -> str:
    """Return the path by which a library can open a file, now and when its values are wanted."""
    assert opening.file is not None
    if opening.file.is_pipe or str(opening.path) == "-":
        raise DataError(f"{opening.name}: is a {what} file, which cannot be piped; give its name")
    return os.path.abspath(opening.path)


class PageDecoder:
    """The `Stack.decode` of a file that a library opens.

    Opening reads the index of every page. So from the second cube that is asked for, the file stays open between them.
    """

    def __init__(
        self,
        name: str,
        what: str,
        reopen: Callable[[], AbstractContextManager[Any]],
        pieces: Callable[[Any, int], Iterable[Piece]],
    ) -> None:
        self._name = name
        self._what = what
        self._reopen = reopen
        self._pieces = pieces
        self._file: Any = None
        self._bytes_read = 0
        self._was_used = False
        self._lock = threading.RLock()
        self._closer = ExitStack()
        weakref.finalize(self, self._closer.close)

    def __call__(self, pages: Sequence[int]) -> Iterator[Piece]:
        """Give the pieces of some pages."""
        with self._lock, reading(self._name, self._what):
            try:
                for page in pages:
                    yield from self._of_page(page)
            finally:
                if not self._was_used:
                    self._close()
                self._was_used = True

    def _of_page(self, page: int) -> Iterator[Piece]:
        if self._file is None:
            self._file = self._closer.enter_context(self._reopen())
        for piece in self._pieces(self._file, page):
            self._bytes_read += piece.values.nbytes
            yield piece
        if self._bytes_read > _BYTES_PER_OPENING:
            self._close()

    def _close(self) -> None:
        self._closer.close()
        self._file = None
        self._bytes_read = 0
