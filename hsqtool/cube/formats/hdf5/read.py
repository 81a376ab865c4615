"""Reading cubes from HDF5 files."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from hsqtool.cube import layout
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.formats._contract import Frame, NotACube, Opening, Origin
from hsqtool.cube.formats._variables import Variable, check_size, cubes_of
from hsqtool.cube.formats.hdf5.foreign import as_variable, variables_of
from hsqtool.cube.formats.hdf5.guarded import opened
from hsqtool.cube.formats.hdf5.store import attribute, datasets, read_small
from hsqtool.cube.inputs import InputFile
from hsqtool.cube.meta import GROUPS, PER_BAND, SCALARS, SETTINGS, Meta, check_format


def read_frames(source: InputFile, opening: Opening) -> list[Frame]:
    """Open the cube in an HDF5 file, or each frame of a four-dimensional dataset."""
    with opened(source) as file:
        check_readable(file, source, salvage=opening.salvage)
        found = datasets(file)
        if is_own(file, found, opening):
            return [Frame(_own_cube(file, found, source))]
        return _foreign_frames(file, found, source, opening)


def check_readable(file: h5py.File, source: InputFile, *, salvage: bool) -> None:
    """Refuse a model, a later format and, unless it is to be salvaged, an unfinished acquisition."""
    if attribute(file, "kind") == "model":
        raise NotACube(source)
    check_format(attribute(file, "hsqtool_format") or 0)
    if _is_unfinished(file) and not salvage:
        raise DataError("is an acquisition that did not finish; 'hsqtool convert --salvage' copies its finished part")


def _is_unfinished(file: h5py.File) -> bool:
    return "complete" in file.attrs and not attribute(file, "complete")


def is_own(file: h5py.File, found: Mapping[str, h5py.Dataset], opening: Opening) -> bool:
    """Tell whether hsqtool's own cube is wanted. A ``--dataset`` that it lacks is meant for another input."""
    wanted = (opening.dataset or "").strip("/")
    is_saved_again = "_NCProperties" in file.attrs  # by a netCDF library, which may have packed or turned it
    return "hsqtool_format" in file.attrs and not is_saved_again and (wanted == "data" or wanted not in found)


def describe_own(file: h5py.File, found: Mapping[str, h5py.Dataset], source: InputFile) -> tuple[Variable, Meta]:
    """Return the storage and the metadata of a cube in hsqtool's layout."""
    if "data" not in found or found["data"].ndim != 3:
        raise DataError("has no /data with the axes row, column and band")
    variable = as_variable(found["data"], source)
    check_size(variable, "yxb", source)
    _check_written(found["data"])
    return variable, _own_meta(file, found, variable.shape[2])


def _own_cube(file: h5py.File, found: Mapping[str, h5py.Dataset], source: InputFile) -> Cube:
    variable, meta = describe_own(file, found, source)
    if _is_unfinished(file):
        variable, meta = _finished_part(file, variable, meta)
    (cube,) = cubes_of(variable, "yxb", meta, source)
    if offsets := _plane_offsets(found["data"], cube.shape[2]):
        return cube.replace(fetch=layout.band_major([(source, at) for at in offsets], cube.shape, variable.dtype))
    return cube


def _foreign_frames(
    file: h5py.File, found: Mapping[str, h5py.Dataset], source: InputFile, opening: Opening
) -> list[Frame]:
    from hsqtool.cube.formats._container import Contents, frames_in

    contents = Contents.of(variables_of(found, source), opening, file.attrs)
    follows_layout = contents.data.path == "data" and "hsqtool_format" not in file.attrs  # as a script may
    frames = frames_in(contents, opening, source, _labels(file, found) if follows_layout else None)
    _check_written(found[contents.data.path])
    return frames


def _check_written(data: h5py.Dataset) -> None:
    if not data.id.get_storage_size():
        raise DataError(f"the values of {data.name} were never written")


def _finished_part(file: h5py.File, variable: Variable, meta: Meta) -> tuple[Variable, Meta]:
    rows, columns, bands = variable.shape
    unit = "rows" if "finished_rows" in file.attrs else "bands"
    planned = rows if unit == "rows" else bands
    done = min(int(attribute(file, f"finished_{unit}") or 0), planned)
    if done < 1:
        raise DataError(f"is an acquisition that stopped before any of its {planned} {unit} was finished")
    shape = (done, columns, bands) if unit == "rows" else (rows, columns, done)
    meta = meta.take_rows(slice(done)) if unit == "rows" else meta.take_bands(slice(done))
    extra = {"incomplete": np.array(f"{done} of {planned} {unit} were finished")}
    return replace(variable, shape=shape, offset=None), meta.replace(extra=extra)


def _own_meta(file: h5py.File, found: Mapping[str, h5py.Dataset], bands: int) -> Meta:
    arrays = read_small({key: found[key] for key in PER_BAND if key in found and key != "band_name"})
    fields: dict[str, Any] = {key: attribute(file, key) for key in SCALARS} | arrays
    for key in SETTINGS:
        value = arrays.get(key, attribute(file, key))
        fields[key] = np.full(bands, value) if value is not None and np.size(value) == 1 else value
    return _labels(file, found).replace(**fields, history=json.loads(attribute(file, "history") or "[]"))


def _labels(file: h5py.File, found: Mapping[str, h5py.Dataset]) -> Meta:
    """Return the names of the bands and the groups of hsqtool's layout, which may hold text."""
    wanted = {path: item for path, item in found.items() if path == "band_name" or path.partition("/")[0] in GROUPS}
    arrays = read_small(wanted)
    groups: dict[str, Any] = {}
    for group in GROUPS:
        keys = file[group] if isinstance(file.get(group), h5py.Group) else ()
        groups[group] = {key: arrays[f"{group}/{key}"] for key in keys if f"{group}/{key}" in arrays}
    return Meta(band_name=arrays.get("band_name"), **groups)


def _plane_offsets(data: h5py.Dataset, bands: int) -> list[int] | None:
    """Return where each of the first `bands` is, if each is one uncompressed chunk, as in an acquisition."""
    if data.chunks != (*data.shape[:2], 1) or data.id.get_create_plist().get_nfilters() or data.file.userblock_size:
        return None
    offsets = [data.id.get_chunk_info_by_coord((0, 0, band)).byte_offset for band in range(bands)]
    return None if None in offsets else offsets


def origin(opening: Opening) -> Origin:
    """Tell what an existing file is."""
    with opened(opening.seekable()) as file:
        if attribute(file, "kind") == "model":
            return Origin.MODEL
        if "hsqtool_format" not in file.attrs or not json.loads(attribute(file, "history") or "[]"):
            return Origin.FOREIGN
        return Origin.ACQUISITION if "complete" in file.attrs else Origin.RESULT
