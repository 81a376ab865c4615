"""Finding saturated counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import note

# Full scale of 10, 12 and 14-bit cameras that save 16 bits, as counted and shifted to the top bits.
_CEILINGS = {1023: 1, 4095: 1, 16383: 1, 65472: 64, 65520: 16, 65532: 4}


def saturated(block: NDArray[Any], level: float | None, name: str) -> NDArray[np.bool_] | None:
    """Return where a block is saturated, or None if it is nowhere.

    Without a `level`, integers saturate at their type's maximum, and at a camera's full scale if
    the block's highest counts pile up exactly there, as no unclipped signal does.
    """
    if block.dtype.kind == "f":
        return None if level is None else block >= level
    top = int(block.max())
    if top >= (np.iinfo(block.dtype).max if level is None else level):
        return block >= (top if level is None else level)
    if level is None and top in _CEILINGS:
        at_top = block == top
        count = np.count_nonzero(at_top)
        if count >= 3 and 2 * count > np.count_nonzero(block >= top - 16 * _CEILINGS[top]):
            note(
                f"{name}: counts pile up at {top}, so they are saturated; --saturation-level {top} finds lone ones too"
            )
            return at_top
    return None


def as_float(block: NDArray[Any], level: float | None, name: str) -> NDArray[np.float32]:
    """Return a block as float32 with NaN for saturated and infinite values, copying only if needed."""
    bad = saturated(block, level, name)
    if block.dtype.kind == "f" and not all_finite(block):
        bad = np.isinf(block) if bad is None else bad | np.isinf(block)
    values = block.astype(np.float32, copy=bad is not None)
    if bad is not None:
        np.copyto(values, np.nan, where=bad)
    return values


def all_finite(block: NDArray[Any]) -> bool:
    """Test without a temporary array."""
    return bool(np.isfinite(block.min()) and np.isfinite(block.max()))
