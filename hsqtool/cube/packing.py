"""Undoing the scale factors and no-data values with which files pack their values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hsqtool.cube.core import Block, Cube, each_block
from hsqtool.cube.saturation import Saturation, as_float

_ANY_VALUE = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Packing:
    """A value is ``stored * scale + offset``, each one number or one per band.

    It is NaN where what is stored is one of the `missing` values, or lies outside the `valid` range.
    """

    scale: ArrayLike = 1.0
    offset: ArrayLike = 0.0
    missing: float | Sequence[float] | None = None
    valid: tuple[float, float] = _ANY_VALUE

    def unpacked(self, stored: Cube) -> Cube:
        """Return the values of a cube, with its saturation judged in the counts that are stored.

        A cube that needs none of this keeps its type. So do counts whose missing value is saturation.
        """
        missing = self._missing_in(stored)
        is_unscaled = np.all(np.equal(self.scale, 1)) and not np.any(self.offset)
        if is_unscaled and not missing and self.valid == _ANY_VALUE:
            return stored
        scale = np.asarray(self.scale, np.float32)
        offset = np.asarray(self.offset, np.float32)
        level = stored.meta.saturation_level
        saturation = Saturation(level, stored.name, stored.blocks_again, missing=missing, size=math.prod(stored.shape))

        def unpack(block: Block) -> Block:
            with np.errstate(over="ignore"):
                values = as_float(block, saturation.find(block)) * scale + offset
                for value in missing:
                    values[block == value] = np.nan
                if self.valid != _ANY_VALUE:
                    values[(block < self.valid[0]) | (block > self.valid[1])] = np.nan
            return values

        return stored.computed(stored.shape, stored.meta, each_block(stored.fetch, unpack))

    def _missing_in(self, stored: Cube) -> list[float]:
        """Return the missing values that are not invalid already."""
        stated = [] if self.missing is None else np.ravel(self.missing).tolist()
        highest = None if stored.dtype.kind == "f" else np.iinfo(stored.dtype).max
        if highest is not None and highest >= (stored.meta.saturation_level or highest):
            stated = [value for value in stated if value != highest]
        return [value for value in stated if not math.isnan(value)]
