"""Applying masks."""

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube


def masked(cube: Cube, inside: NDArray[np.bool_] | None) -> Cube:
    """Return a cube that is NaN outside a ``(row, column)`` mask, if there is one."""
    if inside is None:
        return cube
    cube, mask = cube.values(), Cube.from_array(inside.view(np.uint8)[..., None])
    return cube.derive(lambda block, keep: np.where(keep, block, np.nan), mask, meta=cube.meta)
