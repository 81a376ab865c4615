"""Gathering what a constraints file, a library and the flags of unmix-mcr say about each component."""

import math
from collections.abc import Mapping
from typing import Any

import typer

from hsqtool.cli._unmix import REGIONS
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.inputs import folder_of
from hsqtool.cube.reader import open_cube
from hsqtool.cube.signal import on_one_scale
from hsqtool.unmix import MAX_COMPONENTS
from hsqtool.unmix.bands import library_at
from hsqtool.unmix.components import default_names, position

Entry = dict[str, Any]
"""The fields of a `Component`, and the paths of its masks."""


def describe_components(given: Mapping[str, Any], cube: Cube, count: int | None) -> tuple[list[Entry], bool]:
    """Return `count` components, by default those that are named, and whether there is closure.

    Those of the constraints file or ``--names`` come first, then the rest of the library, then unnamed ones.
    """
    if given["constraints"] and given["names"] is not None:
        raise typer.BadParameter("--constraints names the components; leave out --names")
    if given["components"] == "auto" and (given["constraints"] or given["names"]):
        raise typer.BadParameter("-k auto cannot go with --constraints or --names, which set the number")
    entries, closure = _from_file(given["constraints"]) if given["constraints"] else ([], False)
    if given["names"] is not None:
        entries = [{"name": name.strip()} for name in given["names"].split(",")]
        if not all(entry["name"] for entry in entries):
            raise typer.BadParameter(f"'{given['names']}' has an empty name", param_hint="--names")
    listed = len(entries)
    if given["library"]:
        _add_library(entries, given["library"], cube, fixed=not given["refine"])
    if count is not None and (count < len(entries) or (listed and count > len(entries))):
        raise typer.BadParameter(f"-k is {count}, but {len(entries)} components are given")
    entries += [{} for _ in range(len(entries), count or 0)]
    for entry, name in zip(entries, default_names(len(entries)), strict=True):
        entry["name"] = entry.get("name") or name
    _add_flags(entries, given)
    source, names = given["constraints"] or given["library"] or "--names", [entry["name"] for entry in entries]
    if len(set(names)) < len(names):
        raise DataError(f"{source}: two components are named {max(names, key=names.count)}")
    if len(names) > MAX_COMPONENTS:
        raise DataError(f"{source}: gives {len(names)} components, over the limit of {MAX_COMPONENTS}")
    for entry in entries:
        if entry.get("fixed") and "spectrum" not in entry:
            raise DataError(f"{source}: {entry['name']} is fixed, so --library needs a spectrum of that name")
    return entries, closure or given["closure"]


def _from_file(path: str) -> tuple[list[Entry], bool]:
    from hsqtool.cube.settings import read_toml
    from hsqtool.unmix.constraints_file import ConstraintsFile

    file, folder = read_toml(path, ConstraintsFile), folder_of(path)
    entries = [table.model_dump(exclude_none=True) for table in file.component]
    return [entry | {key: folder / entry[key] for key in REGIONS if key in entry} for entry in entries], file.closure


def _add_library(entries: list[Entry], path: str, cube: Cube, *, fixed: bool) -> None:
    (library,) = on_one_scale([open_cube(path, rewindable=True)])
    names = library.meta.row_label.get("name", default_names(library.shape[0]))
    by_name, listed = {entry.get("name", "").casefold(): entry for entry in entries}, bool(entries)
    for name, spectrum in zip(map(str, names), library_at(cube, library), strict=True):
        if (entry := by_name.pop(name.casefold(), None)) is None:
            entries.append(entry := {"name": name})
            if listed:
                note(f"{path}: {name} is not among the named components, so it is added to them")
        entry.update({"fixed": fixed} | entry, spectrum=spectrum)


def _add_flags(entries: list[Entry], given: Mapping[str, Any]) -> None:
    names = [entry["name"] for entry in entries]
    for key in ("fixed", "unimodal", "zero_below_nm", "zero_above_nm", *REGIONS):
        option, switch = f"--{key.replace('_', '-')}", key in ("fixed", "unimodal")
        for text in given[key] or []:
            name, _, value = (text, "", "") if switch else text.partition("=")
            if text == "all" and key == "unimodal":
                chosen = [entry for entry in entries if not entry.get("fixed")]
            elif (index := position(names, name)) is not None:
                chosen = [entries[index]]
            else:
                known = ", ".join(names) or "not known with -k auto"
                raise typer.BadParameter(f"'{name}' is not a component; they are {known}", param_hint=option)
            for entry in chosen:
                entry[key] = True if switch else _value(text, value, option)


def _value(text: str, value: str, option: str) -> str | float:
    try:
        if value not in ("", "-") and (not option.endswith("nm") or math.isfinite(float(value))):
            return float(value) if option.endswith("nm") else value
    except ValueError:
        pass
    raise typer.BadParameter(f"'{text}' is not NAME={'NM' if option.endswith('nm') else 'FILE'}", param_hint=option)
