"""A series: a manifest of cubes, with the labels that tell them apart."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.manifest import Manifest, read_manifest
from hsqtool.cube.output import FORMATS
from hsqtool.cube.reader import open_cube
from hsqtool.cube.table import column_key, is_missing

TIME, DOSE = "time_min", "dose_j_per_cm2"
_FILE_COLUMNS = ("cube", "output", "residual", "mask", "regions", "under")
_FIELD = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class Member:
    """One cube of a series, its labels, and the other files in its row, by column."""

    cube: Cube
    labels: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, Path] = field(default_factory=dict)


def read_series(
    path: PathLike, *, cubes: str = "cube", more: Mapping[str, str] = {}, opener: Callable[[str], Cube] = open_cube
) -> list[Member]:
    """Open the cubes of a manifest.

    Columns that name files become `Member.files`, and the rest labels. ``name`` defaults to the
    file's stem and ``time_min`` to the cube's own.

    Parameters
    ----------
    cubes
        The column that names the cubes, relative to the table; or a pattern of columns, such as
        ``maps/{name}.h5``, relative to the current folder.
    more
        Further entries of `Member.files`, each a column or a pattern.
    """
    wanted = [column for text in (cubes, *more.values()) for column in columns_in(text)]
    table = read_manifest(path, required=wanted)
    paths = cube_paths(table, cubes)
    files, labels = dict[str, Sequence[Path | None]](), dict[str, Any]()
    for column in table.others(cubes):
        key = column_key(column)
        if names_files(table, column):
            files[key] = table.optional_paths(column)
        elif key in (TIME, DOSE):
            labels[key] = table.numbers(column).tolist()
        else:
            labels[key if key == "name" else column] = table.labels(column)
    files |= {key: _paths(table, text) for key, text in more.items()}
    members = []
    for row, file in enumerate(paths):
        cube = opener(str(file))
        own = {key: column[row] for key, column in labels.items()}
        own = {"name": own.pop("name", "") or Path(cube.name).stem} | own
        if cube.meta.time_min is not None:
            own.setdefault(TIME, cube.meta.time_min)
        members.append(Member(cube, own, {key: found for key, column in files.items() if (found := column[row])}))
    return members


def columns_in(text: str) -> list[str]:
    """Return the columns that a pattern such as ``maps/{name}.h5`` uses, or the one column that `text` names."""
    return _FIELD.findall(text) or [text]


def cube_paths(table: Manifest, text: str) -> Sequence[Path | None]:
    """Return the cubes' paths from a column or a pattern."""
    return _paths(table, text) if _FIELD.search(text) else table.paths(text)


def names_files(table: Manifest, column: str) -> bool:
    """Tell a column of file names from one of labels."""
    cells = [cell for cell in table.text(column) if not is_missing(cell)]
    return column_key(column) in _FILE_COLUMNS or bool(cells and all(Path(c).suffix.lower() in FORMATS for c in cells))


def _paths(table: Manifest, text: str) -> Sequence[Path | None]:
    if not _FIELD.search(text):
        return table.optional_paths(text)
    parts = [table.text(part) if index % 2 else [part] * len(table) for index, part in enumerate(_FIELD.split(text))]
    return [Path("".join(row)) for row in zip(*parts, strict=True)]


def series_keys(members: Sequence[Member], by: Sequence[str] | None = None) -> list[str]:
    """Return the labels that stay the same along a time series.

    They are `by`, or else all but the time, the dose and a name that no two cubes share.
    """
    labels = {column_key(key): key for key in members[0].labels}
    if by is not None:
        if unknown := [key for key in by if column_key(key) not in labels]:
            raise DataError(f"--by {unknown[0]} is not a label; the labels are {', '.join(labels.values())}")
        return [labels[column_key(key)] for key in by]
    unique = len({member.labels.get("name") for member in members}) == len(members)
    return [key for key in labels.values() if key not in (TIME, DOSE) and not (key == "name" and unique)]


def time_series(members: Sequence[Member], by: Sequence[str] | None = None) -> list[list[Member]]:
    """Group cubes by `series_keys`, each group in order of time. A cube without a time stands alone."""
    keys, groups = series_keys(members, by), dict[Any, list[Member]]()
    for index, member in enumerate(members):
        key = tuple(member.labels[key] for key in keys) if TIME in member.labels else index
        groups.setdefault(key, []).append(member)
    for group in groups.values():
        group.sort(key=lambda member: member.labels.get(TIME, 0))
        for before, after in pairwise(group):
            if before.labels[TIME] == after.labels[TIME]:
                raise DataError(
                    f"{after.cube.name}: has the time and labels of {before.cube.name}; add a column such as sample"
                    " that tells their series apart, or give --by name to take each cube by itself"
                )
    return list(groups.values())


def signal_scale(cube: Cube) -> str:
    """Return what a cube's values are in: its units, and the settings that they were not divided by."""
    settings = [
        f"{key}={' '.join(f'{value:g}' for value in dict.fromkeys(np.ravel(cube.meta.setting(key)).tolist()))}"  # type: ignore[arg-type]
        for key in cube.meta.undivided()
    ]
    return "; ".join(filter(None, [cube.meta.units, *settings]))


def check_same_scale(cubes: Sequence[Cube]) -> None:
    """Refuse cubes whose values cannot be compared. What is unknown is taken to agree."""
    for describe in (lambda cube: cube.meta.quantity, signal_scale):
        known = [(cube.name, text) for cube in cubes if (text := describe(cube))]
        for name, text in known:
            if text != known[0][1]:
                raise DataError(f"{name}: is {text} but {known[0][0]} is {known[0][1]}; calibrate them alike")
