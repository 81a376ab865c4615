"""Finding saturated counts."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import note

# Full scale of 10 to 16-bit cameras, as counted and as shifted to the top of 16 bits, with the step of their counts.
_CEILINGS = {1023: 1, 4095: 1, 16383: 1, 65535: 1, 65472: 64, 65520: 16, 65532: 4}


def _piles_up(block: NDArray[Any], top: float) -> bool:
    """Tell whether a block's highest counts pile up at `top`, as no unclipped signal does."""
    count = np.count_nonzero(block == top)
    return bool(count >= 3 and 2 * count > np.count_nonzero(block >= top - 16 * _CEILINGS[int(top)]))


class Saturation:
    """Finds the saturated values in the blocks of one cube.

    Without a `level`, integers saturate at their type's maximum. Counts also saturate at a camera's
    full scale if they pile up there: in the block itself, or else in any that `all_blocks` gives.
    """

    def __init__(
        self, level: float | None, name: str, all_blocks: Callable[[], Iterable[NDArray[Any]]] = tuple
    ) -> None:
        self.level, self.name = level, name
        self._elsewhere = functools.cache(lambda top: any(_piles_up(block, top) for block in all_blocks()))

    def find(self, block: NDArray[Any], top: float) -> NDArray[np.bool_] | None:
        """Return where a block, whose highest value is `top`, is saturated; None if it is nowhere."""
        if self.level is not None:
            return None if top < self.level else block >= self.level
        if block.dtype.kind != "f" and top == np.iinfo(block.dtype).max:
            return block == top
        if (
            top in _CEILINGS
            and (block.dtype.kind != "f" or top == 65535)
            and (_piles_up(block, top) or self._elsewhere(top))
        ):
            note(f"{self.name}: counts pile up at {top:.0f}, so that is taken as the saturation level")
            return block == top
        return None

    def as_float(self, block: NDArray[Any]) -> NDArray[np.float32]:
        """Return a block as float32 with NaN for saturated and infinite values, copying only if needed."""
        top = block.max().item()
        bad = self.find(block, top)
        if block.dtype.kind == "f" and not np.isfinite(top + block.min().item()):
            bad = np.isinf(block) if bad is None else bad | np.isinf(block)
        values = block.astype(np.float32, copy=bad is not None)
        if bad is not None:
            np.copyto(values, np.nan, where=bad)
        return values


def all_finite(block: NDArray[Any]) -> bool:
    """Test without a temporary array."""
    return bool(np.isfinite(block.min()) and np.isfinite(block.max()))
