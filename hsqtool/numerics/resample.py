"""Binning and interpolation. NaN spoils every output value that it would contribute to."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


def bin_pixels(block: NDArray[np.float32], rows: int, columns: int) -> NDArray[np.float32]:
    """Return the mean of each `rows` x `columns` pixels. Incomplete bins at the edges are dropped.

    Examples
    --------
    >>> bin_pixels(np.arange(10, dtype="f4").reshape(2, 5, 1), 2, 2)[..., 0].tolist()
    [[3.0, 5.0]]
    """
    height, width = len(block) // rows * rows, block.shape[1] // columns * columns
    # Whole slices are added, which is fast for any strides, unlike a reduction over a short axis.
    down = block[0:height:rows, :width].copy(order="K")
    for row in range(1, rows):
        down += block[row:height:rows, :width]
    out = down[:, 0::columns].copy(order="K")
    for column in range(1, columns):
        out += down[:, column::columns]
    out /= rows * columns
    return out


@dataclass(frozen=True)
class Taps:
    """For each output position, the input positions that it draws on and their weights."""

    index: NDArray[np.intp]
    weight: NDArray[np.float32]

    def apply(self, array: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
        """Resample one axis."""
        shape = [-1 if other == axis else 1 for other in range(array.ndim)]
        out = array.take(self.index[:, 0], axis) * self.weight[:, 0].reshape(shape)
        for index, weight in zip(self.index.T[1:], self.weight.T[1:], strict=True):
            out += array.take(index, axis) * weight.reshape(shape)
        return out


def triangle_taps(known: NDArray[np.float64], wanted: NDArray[np.float64], widths: NDArray[np.float64]) -> Taps:
    """Return taps that average `known` positions, ascending, under a triangle at each `wanted` one.

    `widths` are the triangles' half-widths. Where the known positions are no closer than that, this
    is linear interpolation.
    """
    above = np.searchsorted(known, wanted).clip(0, len(known) - 1)
    below = np.where(known[above] <= wanted, above, np.maximum(above - 1, 0))
    gap = known[above] - known[below]
    spacing = np.gradient(known) if len(known) > 1 else np.ones(1)
    averaged = widths > np.where(gap > 0, gap, spacing[above]) * (1 + 1e-9)
    reach = np.where(averaged, widths, np.where(gap > 0, gap, 1.0))
    first = np.where(averaged, np.searchsorted(known, wanted - reach, "right"), below)
    last = np.where(averaged, np.searchsorted(known, wanted + reach, "left") - 1, above)
    index = first[:, None] + np.arange((last - first).max() + 1)
    inside = index <= last[:, None]
    index = np.where(inside, index, first[:, None])  # unused taps repeat a used one, so as not to reach a NaN
    weight = np.maximum(1 - np.abs(known[index] - wanted[:, None]) / reach[:, None], 1e-12) * inside
    weight *= np.where(averaged[:, None], spacing[index], 1)
    return Taps(index, (weight / weight.sum(1, keepdims=True)).astype(np.float32))
