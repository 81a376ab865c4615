"""Refusing an output that cannot be written, or that would replace what cannot be made again."""

import json
import os
from contextlib import suppress
from pathlib import Path

from hsqtool.cube import formats
from hsqtool.cube.errors import DataError
from hsqtool.cube.formats import Opening, Origin
from hsqtool.cube.inputs import InputFile, PathLike, claim_output, is_input, kept
from hsqtool.cube.output.files import in_turn, is_stream

ACQUISITION_MANIFEST = "manifest.csv"


def check_output(path: PathLike, *, force: bool = False, replaces: Origin = Origin.RESULT) -> None:
    """Refuse an output that cannot be written, or that would replace something precious.

    Inside `inputs.track_inputs`, the file may not be opened as an input afterwards either.

    Parameters
    ----------
    force
        Replace anything.
    replaces
        What may be replaced besides a result: a model, for the commands that make one.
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
    with in_turn([path]):
        companion = companion_of(path)
        if not force:
            _check_replaceable(path, companion, replaces)


def companion_of(path: PathLike) -> Path | None:
    """Return the second file that an output replaces, such as the data beside an ENVI header."""
    written = formats.written_as(path)
    return written.companion(Path(path)) if written and Path(path).parent.is_dir() else None


def _check_replaceable(path: Path, companion: Path | None, replaces: Origin) -> None:
    for file in (path, companion):
        if file and file.exists():
            if is_input(file):
                raise kept(file)
            claim_output(file)
    if path.exists() and path.stat().st_size:
        if (origin := _origin(path)) not in (Origin.RESULT, replaces):
            raise kept(path, origin.value)
    elif companion and companion.exists():  # nothing says whose it is
        raise kept(companion, Origin.FOREIGN.value)


def _origin(path: Path) -> Origin:
    """Tell what a file is, by its content or else by the format that its name promises."""
    if _lists_acquisitions(path):
        return Origin.MANIFEST
    opening = Opening.of(InputFile.open(path, track=False))
    if _is_report(opening):
        return Origin.RESULT
    found = formats.recognised(opening)
    if found.evidence == formats.Evidence.LAST_RESORT:
        found = formats.written_as(path) or found
    with suppress(Exception):  # whatever cannot be read is not known to be a result
        return found.origin(opening)
    return Origin.FOREIGN


def _is_report(opening: Opening) -> bool:
    """Tell whether a file is JSON as ``--report`` writes it, which may have any name."""
    with suppress(ValueError):
        return opening.start.startswith((b'{\n "', b"{}\n")) and isinstance(json.loads(opening.text()), dict)
    return False


def _lists_acquisitions(path: Path) -> bool:
    """Tell whether a file is the manifest that `acquire` writes beside its scans, with their times and doses."""
    if path.name != ACQUISITION_MANIFEST:
        return False
    text = InputFile.open(path, track=False).text()
    return any(scan.name in text and _origin(scan) == Origin.ACQUISITION for scan in path.parent.glob("*.h5"))
