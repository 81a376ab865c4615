"""Finding one file of an ENVI pair from the other."""

import re
from pathlib import Path

from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import files_named

_DATA_SUFFIXES = ("", ".img", ".dat", ".sli", ".hyspex", ".raw", ".bin", ".bip", ".bil", ".bsq", ".cube")
_OTHER_FORMATS = (
    *(".hdr", ".h5", ".hdf5", ".tif", ".tiff", ".csv", ".txt", ".json", ".xml", ".log", ".mco"),
    *(".png", ".jpg", ".jpeg", ".pdf", ".svg", ".html", ".htm"),
)
"""Namesakes that are never a header's data. They include every kind of file that a command writes."""


def is_header_name(path: Path) -> bool:
    """Tell whether a file is named as a header."""
    return path.suffix.lower() == ".hdr"


def header_beside(data: Path) -> Path | None:
    """Return the header of a data file: ``x.hdr`` or ``x.raw.hdr`` for ``x.raw``."""
    if data.suffix.lower() in _OTHER_FORMATS:
        return None
    stems = dict.fromkeys((data.name, data.stem))
    found = [path for stem in stems for path in files_named(data.parent, f"{stem}.hdr") if path.stem == stem]
    if len(found) > 1:
        raise DataError(f"{data}: both {found[0].name} and {found[1].name} could be its header; name the right one")
    return found[0] if found else None


def _namesakes(header: Path) -> list[Path]:
    """Return the files that could hold a header's data, whatever extension their vendor chose."""
    return [
        path
        for path in files_named(header.parent, header.stem)
        if header.stem in (path.name, path.stem) and path.suffix.lower() not in _OTHER_FORMATS
    ]


def find_data(header: Path, size: int, stated: str) -> Path:
    """Return a header's data file: its namesake of `size` bytes, or else the file that it states."""
    candidates = _namesakes(header)
    if not candidates and stated and (beside := header.with_name(re.split(r"[\\/]", stated)[-1])).is_file():
        candidates = [beside]
    if not candidates:
        raise DataError(f"its data file is missing: there is no {header.stem}.img, .raw or the like beside it")
    fits = [path for path in candidates if path.stat().st_size == size]
    if len(fits) > 1:
        raise DataError(f"both {fits[0].name} and {fits[1].name} could be its data; name the right one instead")
    return (fits or candidates)[0]


def data_path(header: Path) -> Path:
    """Return where a new pair's data goes: over the old data, so that no reader can find that instead."""
    old = [path for path in _namesakes(header) if path.name == header.stem or path.suffix.lower() in _DATA_SUFFIXES]
    if len(old) > 1:
        raise DataError(f"{header}: {old[0].name} and {old[1].name} would both pass for its data; choose another name")
    return old[0] if old else header.with_suffix(".img")
