"""Shrinking a cube to the size of a figure, in one pass."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.match import check_same_pixels
from hsqtool.cube.parallel import Progress

Image = NDArray[np.float32]
_MOST_VALUES = 6 << 20


@dataclass(frozen=True)
class Thumbnail:
    """Bins of `factor` x `factor` pixels of a cube of `size`.

    Attributes
    ----------
    values, invalid : shape (row, column, band)
        The mean of each bin's valid pixels, and the share of its pixels that are not.
    invalid_share, spectrum : shape (band,)
        The same for the whole image.
    """

    values: Image
    invalid: Image
    factor: float
    size: tuple[int, int]
    invalid_share: NDArray[np.float64]
    spectrum: NDArray[np.float64]

    def band(self, index: int) -> "Thumbnail":
        """Return one band."""
        one = slice(index, index + 1)
        return replace(
            self,
            values=self.values[..., one],
            invalid=self.invalid[..., one],
            invalid_share=self.invalid_share[one],
            spectrum=self.spectrum[one],
        )

    def mean(self) -> "Thumbnail":
        """Return the mean of the bands that have a valid value. A pixel is invalid where any of them is."""
        live = self.invalid_share < 1 if (self.invalid_share < 1).any() else slice(None)
        values = self.values[..., live].mean(2, np.float64, keepdims=True).astype(np.float32)
        invalid = self.invalid[..., live].max(2, keepdims=True)
        share = np.array([max(self.invalid_share[live].max(), invalid.mean(dtype=np.float64))])
        return Thumbnail(values, invalid, self.factor, self.size, share, self.spectrum[live].mean(keepdims=True))


def thumbnail(
    cube: Cube, *, side: int = 1000, threads: int | None = None, progress: Progress | None = None
) -> Thumbnail:
    """Bin a cube until it is at most `side` pixels either way. No pixel is dropped.

    Parameters
    ----------
    cube
        Its NaN and saturated values count as invalid. Some must be valid.
    side
        The most bins in a row or column. A cube of many bands gets fewer, which bounds the memory.

    Returns
    -------
    Thumbnail

    Examples
    --------
    >>> thumbnail(Cube.from_array([[[1.0], [3.0], [np.nan], [5.0]]]), side=2).values.tolist()
    [[[2.0], [5.0]]]
    """
    height, width, bands = cube.shape
    factor = math.ceil(max(height / side, width / side, math.sqrt(height * width * bands / _MOST_VALUES)))
    if min(height, width) < factor:  # a strip is one bin thick however large the bins are
        factor = max(factor, math.ceil(max(height, width) * bands / _MOST_VALUES))
    bin_heights = np.diff([*range(0, height, factor), height])
    bin_widths = np.diff([*range(0, width, factor), width])
    area = np.outer(bin_heights, bin_widths)[..., None].astype(np.float32)
    totals, gaps = np.zeros((2, bands, *area.shape[:2]), np.float32).transpose(0, 2, 3, 1)  # drawn a band at a time

    weight = 0.25 ** factor.bit_length()  # a power of two changes no digit, and keeps sums from overflowing

    def reduce(rows: slice, block: Block) -> tuple[int, Any, Any]:
        """Return the first row of bins that a block touches, and its sums of values and of invalid pixels."""

        def sums(values: Block) -> Block:
            if factor == 1:
                return values
            down = _sums_of_runs(values, factor, rows.start % factor)
            return _sums_of_runs(down.swapaxes(0, 1), factor).swapaxes(0, 1)

        block = block * weight
        if not np.isnan(total := sums(block)).any():
            return rows.start // factor, total, 0
        absent = np.isnan(block)
        return rows.start // factor, sums(np.where(absent, 0, block)), sums(absent)

    for top, total, gap in cube.values().map_blocks(reduce, threads=threads, progress=progress):
        totals[top : top + len(total)] += total
        gaps[top : top + len(total)] += gap
    share = gaps.sum((0, 1), np.float64) / (height * width)
    if (share == 1).all():
        raise DataError(f"{cube.name}: has no valid value to draw")
    with np.errstate(invalid="ignore"):
        spectrum = totals.sum((0, 1), np.float64) / (height * width * (1 - share) * weight)
        totals /= (area - gaps) * weight
    gaps /= area
    return Thumbnail(totals, gaps, factor, (height, width), share, spectrum)


def _sums_of_runs(values: Block, length: int, begun: int = 0) -> Image:
    """Add up each run of `length` along the first axis. The first run is short by the `begun` that came before."""
    count = math.ceil((begun + len(values)) / length)
    sums = np.zeros_like(values, np.float32, shape=(count, *values.shape[1:]))  # laid out in memory as the values are
    for first in range(min(length, len(values))):
        part = values[first::length]
        run = (begun + first) // length
        sums[run : run + len(part)] += part
    return sums


def times_finer(picture: Cube, under: Cube) -> int:
    """Return how many pixels of a picture span one of the map that lies over it. One of other pixels is refused.

    Unlike a mask, it may be finer by any whole factor, whether or not the map was binned by that: it may come from
    another camera, and no value is taken from it.
    """
    rows, columns, _ = under.shape
    factor = picture.shape[1] // columns
    is_finer = factor > 1 and picture.shape[0] // factor == rows
    if not is_finer or under.meta.first_row or under.meta.first_column:
        check_same_pixels(under, picture)
    return factor
