"""Undoing the scale factors and no-data values of remote-sensing formats."""

import numpy as np
from numpy.typing import ArrayLike

from hsqtool.cube.core import Block, Cube


def unpacked(cube: Cube, *, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0, missing: float | None = None) -> Cube:
    """Return ``stored * scale + offset``, with NaN where the stored value is `missing`.

    A cube that needs none of this keeps its type. So do counts whose missing value is saturation.
    """
    integer = cube.dtype.kind in "iu"
    if missing is not None and (np.isnan(missing) or (integer and missing == np.iinfo(cube.dtype).max)):
        missing = None
    if missing is None and np.all(np.equal(scale, 1)) and not np.any(offset):
        return cube
    gain, shift = np.asarray(scale, np.float32), np.asarray(offset, np.float32)

    saturation = cube.saturation()

    def unpack(block: Block) -> Block:
        with np.errstate(over="ignore"):
            values = saturation.as_float(block) * gain + shift
            if missing is not None:
                values[block == (missing if integer else np.float32(missing))] = np.nan
        return values

    return cube.derive(unpack, meta=cube.meta.replace(saturation_level=None))
