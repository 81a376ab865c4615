"""The datasets of an HDF5 file as variables, with the axes that netCDF, NeXus, HyperSpy and MATLAB give them."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from hsqtool.cube.formats._container.pixel_size import MOST_COORDINATES
from hsqtool.cube.formats._variables import NETCDF_FILL, ReadPiece, Variable, plain_value
from hsqtool.cube.formats.hdf5.guarded import opened
from hsqtool.cube.formats.hdf5.store import BARE_DIMENSION, attribute
from hsqtool.cube.inputs import InputFile
from hsqtool.cube.limits import MAX_BANDS


@contextmanager
def _opened(source: InputFile, path: str) -> Iterator[ReadPiece]:
    with opened(source) as file:
        yield file[path].__getitem__


def as_variable(dataset: h5py.Dataset, source: InputFile, **described: Any) -> Variable:
    """Return a dataset's storage as a variable. Its attributes can be read only while the file is open."""
    is_plain = dataset.chunks is None and dataset.id.get_type().equal(h5py.h5t.py_create(dataset.dtype))
    return Variable(
        path=dataset.name.strip("/"),
        shape=dataset.shape,
        dtype=dataset.dtype,
        opened=functools.partial(_opened, source, dataset.name),
        chunks=dataset.chunks,
        offset=dataset.id.get_offset() if is_plain else None,
        **described,
    )


def variables_of(datasets: Mapping[str, h5py.Dataset], source: InputFile) -> dict[str, Variable]:
    """Return the numeric datasets by path, and the axes that HyperSpy describes without a dataset."""
    variables = {}
    for path, dataset in datasets.items():
        if dataset.shape is None or dataset.dtype.kind not in "buif" or _is_bookkeeping(path, dataset):
            continue
        variables[path] = as_variable(
            dataset,
            source,
            attributes=_with_default_fill(dataset),
            dimensions=_dimensions(dataset),
            is_reversed="MATLAB_class" in dataset.attrs,
        )
        for axis in filter(None, map(_hyperspy_values, _hyperspy_axes(dataset))):
            variables.setdefault(axis.path, axis)
    return variables


def _is_bookkeeping(path: str, dataset: h5py.Dataset) -> bool:
    """Tell MATLAB's text and cell contents, and a netCDF dimension that has no values, from data."""
    is_bare = str(attribute(dataset, "NAME")).startswith(BARE_DIMENSION)
    return is_bare or path.startswith("#") or attribute(dataset, "MATLAB_class") == "char"


def _with_default_fill(dataset: h5py.Dataset) -> Mapping[str, Any]:
    if dataset.dtype.kind == "f" and "_FillValue" not in dataset.attrs and dataset.fillvalue == NETCDF_FILL:
        return {**dataset.attrs, "_FillValue": NETCDF_FILL}
    return dataset.attrs


def _dimensions(dataset: h5py.Dataset) -> tuple[str, ...]:
    """Return the names of the axes: dimension scales or labels, or else HyperSpy's or NeXus's."""
    if dataset.ndim == 1 and dataset.is_scale:
        return (dataset.name.rpartition("/")[2],)
    names = [axis[0].name.rpartition("/")[2] if len(axis) else axis.label for axis in dataset.dims]
    if not any(names):
        names = [_hyperspy_name(axis) for axis in _hyperspy_axes(dataset)]
    if not any(names) and attribute(dataset.parent, "signal") == dataset.name.rpartition("/")[2]:
        names = [str(plain_value(name)) for name in np.ravel(dataset.parent.attrs.get("axes", ()))]
    return tuple(names) if len(names) == dataset.ndim else ()


def _hyperspy_axes(dataset: h5py.Dataset) -> list[h5py.Group]:
    if not dataset.name.endswith("/data"):
        return []
    groups = [dataset.parent.get(f"axis-{axis}") for axis in range(dataset.ndim)]
    return groups if all(isinstance(group, h5py.Group) for group in groups) else []


def _hyperspy_name(axis: h5py.Group) -> str:
    """Return an axis's name. The one that a spectrum lies along is the bands, whatever it is called."""
    signal_axes = [each for each in _hyperspy_axes(axis.parent["data"]) if not attribute(each, "navigate")]
    return "band" if signal_axes == [axis] else str(attribute(axis, "name"))


def _hyperspy_values(axis: h5py.Group) -> Variable | None:
    """Return the values of an axis that states its unit: listed, or as an offset and a step."""
    unit = attribute(axis, "units")
    if unit in (None, "_None_"):
        return None
    name = _hyperspy_name(axis)
    listed = axis.get("axis", axis.attrs.get("axis"))
    size = attribute(axis, "size") if listed is None else len(listed)
    if not 0 < (size or 0) <= (MAX_BANDS if name == "band" else MOST_COORDINATES) or (
        listed is None and "scale" not in axis.attrs
    ):
        return None
    if listed is None:
        values = (attribute(axis, "offset") or 0) + attribute(axis, "scale") * np.arange(size)
    else:
        values = np.asarray(listed, float)
    path = f"{axis.name}/wavelength" if name == "band" else f"{axis.parent.name}/{name}"
    return Variable.holding(values, path=path.strip("/"), attributes={"units": unit})
