"""Writing a cube as HDF5 from front to back, so that it may go down a pipe."""

import io
import json
from typing import Any

import h5py
import numpy as np

from hsqtool.cube.core import Cube, Shape
from hsqtool.cube.formats._contract import Sink
from hsqtool.cube.formats.hdf5.guarded import hdf5_in
from hsqtool.cube.formats.hdf5.store import BARE_DIMENSION, write_small
from hsqtool.cube.inputs import raw_bytes
from hsqtool.cube.meta import FORMAT, GROUPS, PER_BAND, Meta


def write(cube: Cube, sink: Sink) -> None:
    """Write all metadata, and then ``/data`` row by row."""
    before, after = frame(cube)
    with sink.open(sink.path) as file:
        file.write(before)
        file.flush()
        if sink.is_stream:
            sink.in_order(cube, lambda block: raw_bytes(np.ascontiguousarray(block)), file.write)
        else:
            file.seek(sink.row_by_row(cube, file, len(before)))
        file.write(after)


def write_metadata(file: h5py.File, meta: Meta) -> None:
    """Write everything of a cube but ``/data``."""
    attributes = meta.attributes()
    arrays = meta.per_band()
    for key in ("gain", "irradiance_mw_per_cm2"):
        if key in arrays and np.ptp(arrays[key]) == 0:
            attributes[key] = arrays.pop(key)[0]
    for group in GROUPS:
        arrays |= {f"{group}/{key}": value for key, value in getattr(meta, group).items()}
    file.attrs.update(attributes, hsqtool_format=FORMAT, history=json.dumps(meta.history))
    write_small(file, arrays)


def create_data(file: h5py.File, shape: Shape, dtype: np.dtype[Any], **storage: Any) -> h5py.Dataset:
    """Create an unwritten ``/data`` after `write_metadata`. `storage` goes to h5py.

    Every axis gets a dimension scale, as netCDF-4 has it, so that xarray opens the file.
    """
    data = file.create_dataset("data", shape, dtype, fill_time="never", **storage)
    for axis, label, size in zip(data.dims, ("row", "column", "band"), shape, strict=True):
        axis.label = label
        if label == "band" and "wavelength_nm" in file:
            scale = file["wavelength_nm"]
            scale.make_scale("wavelength_nm")
        else:
            scale = file.create_dataset(label, (size,), "f4")
            scale.make_scale(f"{BARE_DIMENSION}{size:10d}")
        axis.attach_scale(scale)
    for key in PER_BAND:
        if key in file and key != "wavelength_nm":
            file[key].dims[0].attach_scale(data.dims[2][0])
    for label in file.get("row_label", {}).values():
        label.dims[0].attach_scale(file["row"])
    return data


def frame(cube: Cube) -> tuple[bytes, bytes]:
    """Return the bytes of an HDF5 file before and after the rows of ``/data``.

    Nothing comes after, unless the cube is so small that HDF5 packs it among the metadata.
    """
    buffer = io.BytesIO()  # unlike a file, it is not lengthened by truncate()
    with hdf5_in(buffer, "w") as file:
        write_metadata(file, cube.meta)
        data = create_data(file, cube.shape, cube.dtype)
        file.flush()
        data[0, 0, 0] = 0  # allocates /data, last
        start = data.id.get_offset()
        end = start + data.nbytes
    content = buffer.getvalue()
    return content[:start], content[end:]
