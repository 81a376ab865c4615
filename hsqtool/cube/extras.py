"""Optional libraries, which pyproject.toml groups into extras."""

import importlib
import sysconfig
from typing import Any

from hsqtool.cube.errors import DataError

_OLDEST_PYTHON = "3.13"  # requires-python in pyproject.toml; every extra is whole there


def _libraries(extra: str, python_version: str) -> dict[str, str]:
    """Return what an extra installs under a version of Python, as pip's arguments by each library's lower-case name."""
    from importlib.metadata import requires

    from packaging.requirements import Requirement

    libraries = {}
    for line in requires("hsqtool") or []:
        library = Requirement(line)
        if library.marker and library.marker.evaluate({"extra": extra, "python_version": python_version}):
            library.marker = None
            libraries[library.name.lower()] = f'"{library}"'
    return libraries


def install_line(extra: str) -> str:
    """Return the command that installs an extra's libraries for this Python.

    It names them, and not hsqtool, which is on no index: that name could fetch a stranger's package.

    Examples
    --------
    >>> install_line("examples")
    'pip install "snakemake>=..."'
    """
    return "pip install " + " ".join(_libraries(extra, sysconfig.get_python_version()).values())


def optional_library(module: str, *, extra: str) -> Any:
    """Import a module of an extra's library, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        python_version = sysconfig.get_python_version()
        left_out = _libraries(extra, _OLDEST_PYTHON).keys() - _libraries(extra, python_version).keys()
        if module.partition(".")[0].lower() in left_out:
            raise DataError(
                f"needs {error.name}, which has no ready-made build for Python {python_version}; "
                f"install hsqtool with the {extra} extra under Python {_OLDEST_PYTHON}"
            ) from None
        raise DataError(f"needs {error.name}; install it with: {install_line(extra)}") from None
