"""What the readers of microscopes' own formats share. Their libraries are in the ``microscopy`` extra."""

import os
from typing import Any

from hsqtool.cube.errors import DataError, about
from hsqtool.cube.extras import optional_library
from hsqtool.cube.formats._contract import Opening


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
