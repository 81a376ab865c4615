"""Optional libraries, which pyproject.toml groups into extras."""

import importlib
from typing import Any

from hsqtool.cube.errors import DataError


def install_line(extra: str) -> str:
    """Return the command that installs an extra's libraries.

    It names them, and not hsqtool, which is on no index: that name could fetch a stranger's package.

    Examples
    --------
    >>> install_line("examples")
    'pip install "snakemake>=..."'
    """
    from importlib.metadata import requires

    requirements = [line.partition(";") for line in requires("hsqtool") or []]
    libraries = [library for library, _, condition in requirements if f"extra == '{extra}'" in condition]
    return "pip install " + " ".join(f'"{library}"' for library in libraries)


def optional_library(module: str, *, extra: str) -> Any:
    """Import a module of an extra's library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise DataError(f"needs {error.name}; install it with: {install_line(extra)}") from None
