"""MATLAB's files up to version 7, which is its default. Version 7.3 is HDF5."""

from hsqtool.cube.formats._contract import Evidence, Format, Opening, imported_on_use

SIGNATURE = b"MATLAB 5"
"""Versions 6 and 7 start so too."""


def _recognises(opening: Opening) -> bool:
    is_version_4 = opening.path.suffix.lower() == ".mat" and b"\0" in opening.start[:4]  # it has no signature
    return opening.start.startswith(SIGNATURE) or is_version_4


FORMAT = Format(
    suffixes=(".mat",),
    evidence=Evidence.CONTENT,
    recognises=_recognises,
    read=imported_on_use(f"{__name__}.read", "read_frames"),
)
