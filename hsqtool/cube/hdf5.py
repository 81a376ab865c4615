"""Cubes in HDF5 files: hsqtool's layout, and other programs'."""

import functools
import io
import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hsqtool.cube import layout
from hsqtool.cube.axes import AXIS_LETTERS, WAVELENGTH_NAMES, parse_axes
from hsqtool.cube.core import Cube, Fetch, check_shape, stored_type
from hsqtool.cube.errors import DataError, NotACube, note, reading
from hsqtool.cube.inputs import Source
from hsqtool.cube.meta import FORMAT, PER_BAND, SCALARS, SETTINGS, Meta, check_format, nm_per_unit
from hsqtool.cube.packing import unpacked

MAX_SMALL_BYTES = 256 << 20
"""Limit on everything in a file that is read whole: metadata, extras, a model's weights."""
_TILE_BYTES = 16 << 20
_PACKING = {"scale": "scale_factor", "offset": "add_offset", "missing": "_FillValue"}  # as netCDF names them


def datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Return every dataset by its path, refusing a file that draws on other files."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    outside = [path for path, link in links.items() if isinstance(link, h5py.ExternalLink)]
    found = {} if outside else {path: item for path in links if isinstance(item := file.get(path), h5py.Dataset)}
    outside += [path for path, dataset in found.items() if dataset.external or dataset.is_virtual]
    if outside:
        raise DataError(f"/{outside[0]} links to another file, which is not followed; open that file itself")
    return found


def read_small(found: Mapping[str, h5py.Dataset]) -> dict[str, NDArray[Any]]:
    """Read datasets whole, with text as `str`."""
    if sum(dataset.nbytes for dataset in found.values()) > MAX_SMALL_BYTES:
        raise DataError(f"its metadata is over the limit of {MAX_SMALL_BYTES >> 20} MB")
    return {
        path: np.asarray(item.asstr(errors="replace")[()], str)
        if h5py.check_string_dtype(item.dtype)
        else np.asarray(item[()])
        for path, item in found.items()
    }


def write_small(file: h5py.File, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write small arrays, with text as UTF-8, keeping their order."""
    for path, value in arrays.items():
        group = path.rpartition("/")[0]
        if group and group not in file:
            file.create_group(group, track_order=True)
        if value.dtype.kind in "UO":  # HDF5 ends a string at a NUL
            texts = [str(item).replace("\0", "") for item in value.flat]
            value = np.array(texts, h5py.string_dtype()).reshape(value.shape)
        file.create_dataset(path, data=value)


def attribute(item: Any, key: str) -> Any:
    """Return an attribute as a plain value, or None."""
    value = item.attrs.get(key)
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def write_metadata(file: h5py.File, meta: Meta) -> None:
    """Write everything of a cube but ``/data``."""
    attributes = {key: value for key in SCALARS if (value := getattr(meta, key)) is not None}
    arrays = meta.per_band()
    for key in ("gain", "irradiance_mw_per_cm2"):
        if key in arrays and np.ptp(arrays[key]) == 0:
            attributes[key] = arrays.pop(key)[0]
    for group in ("row_label", "extra"):
        arrays |= {f"{group}/{key}": value for key, value in getattr(meta, group).items()}
    file.attrs.update(attributes, hsqtool_format=FORMAT, history=json.dumps(meta.history))
    write_small(file, arrays)


def create_data(file: h5py.File, shape: layout.Shape, dtype: np.dtype[Any], **storage: Any) -> h5py.Dataset:
    """Create an unwritten ``/data`` after `write_metadata`. `storage` goes to h5py."""
    data = file.create_dataset("data", shape, dtype, fill_time="never", **storage)
    for axis, label in zip(data.dims, ("row", "column", "band"), strict=True):
        axis.label = label
    if "wavelength_nm" in file:
        file["wavelength_nm"].make_scale("wavelength_nm")
        data.dims[2].attach_scale(file["wavelength_nm"])
    return data


def frame(cube: Cube) -> tuple[bytes, bytes]:
    """Return the bytes of an HDF5 file before and after the rows of ``/data``.

    Nothing comes after, unless the cube is so small that HDF5 packs it among the metadata.
    """
    buffer = io.BytesIO()  # unlike a file, it is not lengthened by truncate()
    with h5py.File(buffer, "w") as file:
        write_metadata(file, cube.meta)
        data = create_data(file, cube.shape, cube.dtype)
        file.flush()
        data[0, 0, 0] = 0  # allocates /data, last
        start, size = data.id.get_offset(), data.nbytes
    content = buffer.getvalue()
    return content[:start], content[start + size :]


@dataclass(frozen=True)
class Description:
    """A cube in an HDF5 file. `offset` is known if it is stored contiguously."""

    path: str
    axes: str
    sizes: dict[str, int]
    dtype: np.dtype[Any]
    meta: Meta
    offset: int | None
    plane_offsets: list[int] | None
    packing: dict[str, Any]

    @property
    def shape(self) -> layout.Shape:
        """Shape of one frame."""
        return self.sizes.get("y", 1), self.sizes.get("x", 1), self.sizes.get("b", 1)

    @property
    def order(self) -> str | None:
        """The layout that `layout.contiguous` reads this as, if any."""
        long_axes = [axis for axis in self.axes.removeprefix("f") if self.sizes[axis] > 1]
        orders = (order for order in ("yxb", "ybx", "byx") if [a for a in order if a in long_axes] == long_axes)
        return None if self.offset is None else next(orders, None)


def describe(
    file: h5py.File, source: Source, *, dataset: str | None, axes: str | None, salvage: bool = False
) -> Description:
    """Find the cube in a file and read its metadata. `salvage` admits the finished part of an incomplete one."""
    name = source.name
    if attribute(file, "kind") == "model":
        raise NotACube(source)
    check_format(attribute(file, "hsqtool_format") or 0)
    incomplete = "complete" in file.attrs and not attribute(file, "complete")
    if incomplete and not salvage:
        raise DataError("is an acquisition that did not finish; 'hsqtool convert --salvage' copies its finished part")
    found = datasets(file)
    if "hsqtool_format" in file.attrs and (dataset or "").strip("/") not in found.keys() - {"data"}:
        dataset, axes = "data", "yxb"
    path = _choose_dataset(found, dataset)
    data = found[path]
    stored_type(data.dtype)
    own = "hsqtool_format" in file.attrs and path == "data"
    wavelengths = None if own else _foreign_wavelengths(file, found, path, name)
    axes = parse_axes(axes, data.ndim) if axes else _infer_axes(data, wavelengths, name)
    sizes = dict(zip(axes, data.shape, strict=True))
    shape = sizes.get("y", 1), sizes.get("x", 1), sizes.get("b", 1)
    check_shape(shape, name)
    layout.check_claim(data.nbytes, source)
    if not data.id.get_storage_size():
        raise DataError(f"the values of /{path} were never written")
    meta = _read_meta(file, found, shape[2]) if path == "data" else Meta()
    if not own:
        meta = meta.replace(wavelength_nm=wavelengths)
    packing = {key: value for key, stated in _PACKING.items() if (value := attribute(data, stated)) is not None}
    plain = data.id.get_type().equal(h5py.h5t.py_create(data.dtype))
    offset = data.id.get_offset() if plain and data.chunks is None else None
    if incomplete:
        return _finished_part(file, Description(path, axes, sizes, data.dtype, meta, None, None, packing))
    planes = _plane_offsets(data) if plain and axes == "yxb" and not file.userblock_size else None
    return Description(path, axes, sizes, data.dtype, meta, offset, planes, packing)


def _finished_part(file: h5py.File, whole: Description) -> Description:
    axis, unit = ("y", "rows") if "finished_rows" in file.attrs else ("b", "bands")
    done, planned = min(int(attribute(file, f"finished_{unit}") or 0), whole.sizes[axis]), whole.sizes[axis]
    if done < 1:
        raise DataError(f"is an acquisition that stopped before any of its {planned} {unit} was finished")
    meta = whole.meta.take_bands(slice(done)) if axis == "b" else whole.meta.take_rows(slice(done))
    extra = {"incomplete": np.array(f"{done} of {planned} {unit} were finished")}
    return replace(whole, sizes=whole.sizes | {axis: done}, meta=meta.replace(extra=extra))


def _choose_dataset(found: dict[str, h5py.Dataset], wanted: str | None) -> str:
    arrays = {path: item for path, item in found.items() if item.ndim and item.dtype.kind in "buif"}
    listing = ", ".join(f"/{path} {item.shape}" for path, item in itertools.islice(arrays.items(), 12)) or "none"
    if wanted is not None:
        if wanted.strip("/") not in arrays:
            raise DataError(f"has no numeric dataset {wanted}; it has: {listing}")
        return wanted.strip("/")
    if "data" in arrays:
        return "data"
    for least in (3, 2):
        fits = [path for path, item in arrays.items() if item.ndim >= least]
        if len(fits) == 1:
            return fits[0]
        if fits:
            break
    raise DataError(f"choose its cube with --dataset; it has: {listing}")


def _foreign_wavelengths(
    file: h5py.File, found: dict[str, h5py.Dataset], path: str, name: str
) -> NDArray[np.float64] | None:
    """Look among the cube's attributes, then beside it, then in the rest of the file."""
    data = found[path]
    candidates = [(key, data.attrs[key], "") for key in data.attrs if key.lower() in WAVELENGTH_NAMES]
    for other in sorted(found, key=lambda other: found[other].parent != data.parent):
        key, item = other.rpartition("/")[2], found[other]
        if key.lower() in WAVELENGTH_NAMES and item.size in data.shape and item.dtype.kind in "uif":
            candidates.append((key, item[()], attribute(item, "units") or attribute(item, "Units") or ""))
    candidates += [(key, file.attrs[key], "") for key in file.attrs if key.lower() in WAVELENGTH_NAMES]
    for key, values, unit in candidates:
        if np.size(values) in data.shape and np.asarray(values).dtype.kind in "uif":
            factor = nm_per_unit(values, f"{key} {unit}", name)
            return None if factor is None else np.ravel(values).astype(float) * factor
    return None


def _infer_axes(data: h5py.Dataset, wavelengths: NDArray[np.float64] | None, name: str) -> str:
    labels = [AXIS_LETTERS.get(axis.label.lower(), "?") for axis in data.dims]
    if "?" not in labels and len(set(labels)) == len(labels):
        return "".join(labels)
    if data.ndim > 3:
        raise DataError(f"{data.name} has shape {data.shape}; name its axes, as in --axes frame,row,column,band")
    fits = [] if wavelengths is None else [axis for axis, size in enumerate(data.shape) if size == len(wavelengths)]
    if len(fits) > 1:
        raise DataError(f"several axes of {data.shape} could be the bands; name them, as in --axes row,column,band")
    sense = -1 if "MATLAB_class" in data.attrs else 1  # MATLAB stores its axes in reverse
    if fits:
        others = "yx"[: data.ndim - 1][::sense]
        return others[: fits[0]] + "b" + others[fits[0] :]
    if data.ndim == 3:
        note(f"{name}: {data.shape[::sense]} is taken as row, column, band; --axes sets another order")
    return ("b", "yx", "yxb")[data.ndim - 1][::sense]


def _read_meta(file: h5py.File, found: dict[str, h5py.Dataset], bands: int) -> Meta:
    groups = ("row_label", "extra")
    arrays = read_small({p: d for p, d in found.items() if p in PER_BAND or p.partition("/")[0] in groups})
    fields: dict[str, Any] = {key: attribute(file, key) for key in SCALARS}
    fields |= {key: arrays.get(key) for key in PER_BAND}
    for key in SETTINGS:
        value = arrays.get(key, attribute(file, key))
        fields[key] = np.full(bands, value) if value is not None and np.size(value) == 1 else value
    for group in groups:
        keys = file[group] if isinstance(file.get(group), h5py.Group) else ()
        fields[group] = {key: arrays[f"{group}/{key}"] for key in keys if f"{group}/{key}" in arrays}
    if "hsqtool_format" in file.attrs:
        return Meta(**fields, history=json.loads(attribute(file, "history") or "[]"))
    # Other programs mean other things by these names; their gain may be in decibels.
    return Meta(**{key: value for key, value in fields.items() if key not in ("gain", "standard", "camera", "binning")})


def _plane_offsets(data: h5py.Dataset) -> list[int] | None:
    """Return where each band is, if each is one uncompressed chunk."""
    if data.chunks != (*data.shape[:2], 1) or data.id.get_create_plist().get_nfilters():
        return None
    offsets = [data.id.get_chunk_info_by_coord((0, 0, band)).byte_offset for band in range(data.shape[2])]
    return None if None in offsets else offsets


def _tiles(source: Source, found: Description, index: int) -> Iterator[layout.Tile]:
    """Decode one frame in pieces made of whole chunks, so that no chunk is decoded twice."""
    with reading(source.name, "HDF5"), h5py.File(source.file, "r") as file:
        data = file[found.path]
        steps = dict(zip(found.axes, data.chunks or (1,) * data.ndim, strict=True)) | {"f": 1}
        axes = found.axes.replace("f", "")
        for axis in reversed(axes):
            room = _TILE_BYTES // (math.prod(steps.values()) * data.dtype.itemsize)
            steps[axis] = min(found.sizes[axis], steps[axis] * max(1, room))
        padded = axes + "".join(axis for axis in "yxb" if axis not in axes)
        for starts in itertools.product(*(range(0, found.sizes[axis], steps[axis]) for axis in axes)):
            corner = dict(zip(axes, starts, strict=True))
            piece = data[
                tuple(
                    index if a == "f" else slice(corner[a], min(corner[a] + steps[a], found.sizes[a]))
                    for a in found.axes
                )
            ]
            piece = piece.reshape(piece.shape + (1,) * (3 - piece.ndim))
            yield layout.Tile(tuple(corner.get(a, 0) for a in "yxb"), piece.transpose([padded.index(a) for a in "yxb"]))


def read_frames(
    source: Source, *, dataset: str | None = None, axes: str | None = None, salvage: bool = False
) -> list[Cube]:
    """Open the cube in an HDF5 file, or each frame of a four-dimensional dataset."""
    with reading(source.name, "HDF5"), h5py.File(source.file, "r") as file:
        found = describe(file, source, dataset=dataset, axes=axes, salvage=salvage)
    shape, dtype = found.shape, stored_type(found.dtype)

    def fetch(index: int) -> Fetch:
        if found.offset is not None and found.order:
            offset = found.offset + index * math.prod(shape) * found.dtype.itemsize
            return layout.contiguous(source, offset, shape, found.dtype, found.order)
        if found.plane_offsets:
            return layout.band_major([(source, offset) for offset in found.plane_offsets], shape, found.dtype)
        return layout.decoded_once(functools.partial(_tiles, source, found, index), shape, dtype, source.name)

    count = layout.check_frames(found.sizes.get("f", 1), source.name)
    return [
        unpacked(Cube(shape, dtype, found.meta, fetch(index), source.name), **found.packing) for index in range(count)
    ]


def origin(source: Source) -> str | None:
    """Return what an existing file is: a ``model``, an ``acquisition``, a ``result``, or None."""
    with h5py.File(source.file, "r") as file:
        if attribute(file, "kind") == "model":
            return "model"
        if "hsqtool_format" not in file.attrs or not json.loads(attribute(file, "history") or "[]"):
            return None
        return "acquisition" if "complete" in file.attrs else "result"
