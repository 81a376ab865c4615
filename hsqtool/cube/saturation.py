"""Finding saturated counts."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import note

_DEPTHS = range(10, 17)
_CEILINGS = dict(sorted(((2**bits - 1) * step, step) for bits in _DEPTHS for step in (1, 2 ** (16 - bits))))
"""Full scale of 10 to 16-bit cameras, as counted and as shifted to the top of 16 bits, with the step of the counts."""
_HIGHEST_CEILING = max(_CEILINGS)
_LEAST_PILE = 3
_NEIGHBOURING_STEPS = 16  # a pile outnumbers this many levels below it, taken together
_PILE_PER_STRAY = 4  # and the values above it, such as hot pixels, by this factor
_SAMPLE_SIZE = 1024
_SAMPLING_SLACK = 4  # values above a ceiling that a sample may hold by chance


def all_finite(block: NDArray[Any]) -> bool:
    """Test without a temporary array."""
    return bool(np.isfinite(block.min()) and np.isfinite(block.max()))


def as_float(block: NDArray[Any], saturated: NDArray[np.bool_] | None = None) -> NDArray[np.float32]:
    """Return a block as float32 with NaN for `saturated` and infinite values, copying only if needed."""
    invalid = saturated
    if block.dtype.kind == "f" and not all_finite(block):
        invalid = np.isinf(block) if saturated is None else saturated | np.isinf(block)
    values = block.astype(np.float32, copy=invalid is not None)
    if invalid is not None:
        np.copyto(values, np.nan, where=invalid)
    return values


class _Counts(NamedTuple):
    """How many values lie just below a ceiling, at it and above it."""

    just_below: int
    at: int
    above: int

    def pile_up(self) -> bool:
        """Tell whether they pile up at the ceiling, as no unclipped signal does."""
        return self.at >= max(_LEAST_PILE, _PILE_PER_STRAY * self.above) and self.at > self.just_below

    def end_there(self) -> bool:
        """Tell whether the highest values, however few, lie exactly at the ceiling, as they hardly do by chance."""
        return not self.above and self.at > self.just_below


class Saturation:
    """Finds the saturated values in the blocks of one cube of counts.

    Without a stated `level`, integers saturate at their type's maximum. Counts also saturate at a camera's full
    scale if they pile up there, in the block itself or in any that `all_blocks` gives, or if all of those end there.

    Parameters
    ----------
    missing
        Values that mark gaps, and so say nothing about the camera's range.
    size
        How many values the cube has. A block of as many is all of it, even if it comes from a pipe.
    """

    def __init__(
        self,
        level: float | None,
        name: str,
        all_blocks: Callable[[], Iterable[NDArray[Any]]] = tuple,
        *,
        missing: Sequence[float] = (),
        size: int | None = None,
    ) -> None:
        self._stated = level
        self._name = name
        self._missing = missing
        self._size = size
        self._all_blocks = all_blocks
        self._is_cube_clipped_at = functools.cache(self._judge_cube)

    def find(self, block: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Return where a block is saturated; None if it is nowhere."""
        level = self.level_in(block)
        return None if level is None else block >= level

    def level_in(self, block: NDArray[Any]) -> float | None:
        """Return the level that some of a block's values reach and saturate at; None if none does."""
        top = block.max().item()
        if top != top:
            top = np.fmax.reduce(block, axis=None).item()
        if self._stated is not None:
            return self._stated if top >= self._stated else None
        is_full = block.dtype.kind != "f" and top == np.iinfo(block.dtype).max
        for ceiling in self._possible_ceilings(block, top - 1 if is_full else top):
            if self._is_clipped_at(block, ceiling):
                note(f"{self._name}: counts pile up or end at {ceiling}, so that is taken as the saturation level")
                return ceiling
        return top if is_full else None

    def _possible_ceilings(self, block: NDArray[Any], top: float) -> list[int]:
        """Return the ceilings up to `top`, lowest first, less those that a sample shows the signal to pass."""
        reached = [ceiling for ceiling in _CEILINGS if ceiling <= top and ceiling not in self._missing]
        if not reached:
            return []
        sample = block.flat[:: block.size // _SAMPLE_SIZE | 1]
        sample = np.sort(sample[self._is_signal(sample)])
        below = sample.searchsorted(reached, "left")
        above = len(sample) - sample.searchsorted(reached, "right")
        is_possible = above <= len(sample) - below - above + _SAMPLING_SLACK
        return list(itertools.compress(reached, is_possible))

    def _is_clipped_at(self, block: NDArray[Any], ceiling: int) -> bool:
        if not np.any(block == ceiling):
            return False
        counts = self._counts(block, ceiling)
        if block.size == self._size:
            return counts.pile_up() or counts.end_there()
        return counts.above <= counts.at and (counts.pile_up() or self._is_cube_clipped_at(ceiling))

    def _judge_cube(self, ceiling: int) -> bool:
        """Tell whether the whole cube is clipped at `ceiling`. This reads it."""
        total = np.zeros(3, np.int64)
        for block in self._all_blocks():
            counts = self._counts(block, ceiling)
            if counts.pile_up():
                return True
            total += counts
        return _Counts(*total.tolist()).end_there()

    def _counts(self, block: NDArray[Any], ceiling: int) -> _Counts:
        high = block[block >= ceiling - _NEIGHBOURING_STEPS * _CEILINGS[ceiling]]
        return _Counts(
            just_below=int(np.count_nonzero(high < ceiling)),
            at=int(np.count_nonzero(high == ceiling)),
            above=int(np.count_nonzero(self._is_signal(high[high > ceiling]))),
        )

    def _is_signal(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Tell counts from gaps, and from a full 16 bits, which cameras also use as a flag."""
        is_signal = np.isfinite(values)
        for flag in (_HIGHEST_CEILING, *self._missing):
            is_signal &= values != flag
        return is_signal
