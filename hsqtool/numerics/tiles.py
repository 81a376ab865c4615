"""Totals of non-negative maps, without the noise that was kept from going negative.

Where a component is absent, a non-negative fit turns half of the noise into zeros and keeps the other half, so every
empty pixel adds to the map's sum. A fit that allows either sign has no such bias. Its sums over a coarse grid of tiles
are small enough to travel with the map, as the extras that `SignedTiles` names.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.numerics.arrays import Reals

_PRESENT_ERRORS = 4.0  # normal noise passes this in one tile of 30,000
_DIFFUSE_ERRORS = 3.0  # and this, the one test of all other tiles together, once in 700 times
_NEGATIVE_ERRORS = 5.0  # noise passes this in one image of 1,024 tiles in 3,000


@dataclass(frozen=True)
class Tiling:
    """Tiles of `height` by `width` pixels, from the top left of an image. Those at the far edges may be smaller."""

    height: int
    width: int

    def grid(self, rows: int, columns: int) -> tuple[int, int]:
        """Return the rows and columns of tiles that cover an image."""
        return math.ceil(rows / self.height), math.ceil(columns / self.width)

    def strips(self, rows: slice) -> Iterator[tuple[int, slice]]:
        """Yield each row of tiles that some rows of the image meet, and those rows, counted from the first."""
        for number in range(rows.start // self.height, math.ceil(rows.stop / self.height)):
            top = max(number * self.height, rows.start)
            bottom = min((number + 1) * self.height, rows.stop)
            yield number, slice(top - rows.start, bottom - rows.start)

    def sum_strip(self, strip: NDArray[Any]) -> Reals:
        """Sum a ``(row, column, band)`` part of one row of tiles, to ``(tile, band)``."""
        return np.add.reduceat(strip.sum(0), np.arange(0, strip.shape[1], self.width), dtype=np.float64)


@dataclass(frozen=True)
class SignedTiles:
    """What a fit that allows either sign finds in each tile. The fields are the names of a map's extras.

    Attributes
    ----------
    tile_size : shape (2,)
        The height and width of a tile, in pixels.
    tile_totals : shape (tile row, tile column, component)
        The sum over each tile's valid pixels.
    tile_noise : shape (tile row, tile column, component)
        The standard error of one pixel there.
    tile_shared_noise : shape ()
        The error that all pixels have in common because the spectra were estimated, as a multiple of `tile_noise`.
    tile_mismatch : shape (tile row, tile column, component)
        The error of one pixel because the spectra do not match the data. It does not average out, but has a sign, as
        tiles can differ from the spectra in opposite ways.
    """

    tile_size: NDArray[np.int64]
    tile_totals: Reals
    tile_noise: Reals
    tile_shared_noise: Reals
    tile_mismatch: Reals

    @classmethod
    def among(cls, extra: Mapping[str, NDArray[Any]]) -> "SignedTiles | None":
        """Return the tiles in a cube's extras, if it has them."""
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(*(extra[name] for name in names)) if extra.keys() >= set(names) else None

    @property
    def tiling(self) -> Tiling:
        """Where the tiles lie."""
        return Tiling(*map(int, self.tile_size))


def _error_of_sums(counts: Reals, noise: Reals, shared_noise: float) -> Reals:
    return noise * np.sqrt(counts + (shared_noise * counts) ** 2)


def clearly_negative(sums: Reals, counts: Reals, noise: Reals, shared_noise: float) -> float:
    """Return the sum of the tiles that are further below zero than noise explains; see `unbiased_total`."""
    is_negative = (sums < -_NEGATIVE_ERRORS * _error_of_sums(counts, noise, shared_noise)) & (noise > 0)
    return float(sums[is_negative].sum())


def unbiased_total(
    sums: Reals, counts: Reals, noise: Reals, shared_noise: float, mismatch: Reals
) -> tuple[float, float, float]:
    """Return a component's total over a region, the noise of a plain sum over it, and the total's mismatch.

    A small source would drown in the noise of the empty tiles. So if it is clear in some tiles, those and their
    neighbours are summed, and the rest are added only if together they are clearly above zero.

    Parameters
    ----------
    sums, counts, noise : shape (tile row, tile column)
        For the region's part of each tile: the signed sum, the number of pixels, and the standard error of one.
    shared_noise, mismatch
        As in `SignedTiles`.

    Examples
    --------
    >>> sums = np.array([[100.0, 1, -2, 3]])
    >>> unbiased_total(sums, np.full((1, 4), 4), np.ones((1, 4)), 0, np.full((1, 4), 0.375))
    (101.0, 4.0, 3.0)
    """

    def standard_error(where: NDArray[np.bool_]) -> float:
        independent = np.sum(counts * noise**2, where=where)
        shared = shared_noise * np.sum(counts * noise, where=where)
        return math.sqrt(independent + shared**2)

    is_clear = sums > _PRESENT_ERRORS * _error_of_sums(counts, noise, shared_noise)
    neighbourhoods = np.lib.stride_tricks.sliding_window_view(np.pad(is_clear, 1), (3, 3))
    rest = ~np.asarray(neighbourhoods.any((2, 3)))
    is_diffuse = sums[rest].sum() > _DIFFUSE_ERRORS * standard_error(rest)
    is_summed = ~rest | (is_diffuse or not is_clear.any())
    total = float(sums[is_summed].sum())
    return total, standard_error(counts > 0), float(abs(np.sum(counts * mismatch, where=is_summed)))
