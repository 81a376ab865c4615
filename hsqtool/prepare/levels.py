"""Reducing a cube, in one pass, to the images that a mask is made from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hsqtool.cube.bands import NOVELTY_BANDS
from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.parallel import Progress
from hsqtool.numerics.arrays import Flags
from hsqtool.prepare.masks import Plane
from hsqtool.prepare.planes import StoredPlane


@dataclass(frozen=True)
class Levels:
    """The images of a cube, each of shape (row, column).

    Attributes
    ----------
    total, gaps
        The sum of the chosen bands' valid values times their `_weight`, and how many are invalid.
    dead_bands, live_bands
        How many of those bands are invalid everywhere, and how many are not.
    darkest, novelty
        The lowest of all the bands, and the band of that name; if they were asked for.
    """

    total: StoredPlane
    gaps: StoredPlane
    dead_bands: int
    live_bands: int
    darkest: StoredPlane | None
    novelty: StoredPlane | None

    def mean(self, rows: slice) -> Plane:
        """Return some rows of the mean of the live bands; NaN where one of them is invalid."""
        level = self.total[rows]
        level /= self.live_bands * _weight(self.live_bands + self.dead_bands)
        level[self.gaps[rows] > self.dead_bands] = np.nan
        return level


class _Sums(NamedTuple):
    total: Block
    gaps: Block
    is_live: Flags  # of each band: some value is valid


def read_levels(
    cube: Cube, bands: list[int], *, darkest: bool, novelty: bool, threads: int | None, progress: Progress | None
) -> Levels:
    """Read the mean of some bands and, if they are wanted, the darkest band and the novelty."""
    names = [] if cube.meta.band_name is None else cube.meta.band_name.tolist()
    novelty_band = next((band for band, name in enumerate(names) if name in NOVELTY_BANDS), None)
    if novelty and novelty_band is None:
        raise DataError(f"{cube.name}: has no novelty band; it is in the maps from 'hsqtool predict' and 'oximetry'")
    size = cube.shape[:2]
    total = StoredPlane(size, np.float32, cube.name)
    gaps = StoredPlane(size, np.min_scalar_type(len(bands)), cube.name)
    darkest_plane = StoredPlane(size, np.float32, cube.name) if darkest else None
    novelty_plane = StoredPlane(size, np.float32, cube.name) if novelty else None

    def reduce(rows: slice, block: Block) -> tuple[Flags, list[tuple[StoredPlane, Block]]]:
        sums = _sums(block if len(bands) == block.shape[2] else block[..., bands])
        made = [(total, sums.total), (gaps, sums.gaps)]
        if darkest_plane:
            made.append((darkest_plane, np.fmin.reduce(block, axis=2)))
        if novelty_plane:
            made.append((novelty_plane, block[..., novelty_band]))
        return sums.is_live, made

    is_live = np.zeros(len(bands), bool)
    for live_here, made in cube.values().map_blocks(reduce, threads=threads, progress=progress):
        is_live |= live_here
        for plane, rows in made:
            plane.append(rows)
    live_bands = int(np.count_nonzero(is_live))
    if not live_bands:
        raise DataError(f"{cube.name}: has no valid value in those bands")
    return Levels(total, gaps, len(bands) - live_bands, live_bands, darkest_plane, novelty_plane)


def _weight(bands: int) -> float:
    """Return the power of two that keeps a sum of so many values from overflowing. It changes none of their digits."""
    return 0.5 ** (bands - 1).bit_length()


def _sums(block: Block) -> _Sums:
    ones = np.ones(block.shape[2], np.float32)
    weights = ones * _weight(len(ones))
    total = block @ weights if len(ones) > 1 else block[..., 0].copy()  # NumPy is slow at a product of one term
    gaps = np.zeros(total.shape, np.min_scalar_type(len(ones)))
    has_gap = np.isnan(total)
    if not has_gap.any():
        return _Sums(total, gaps, np.ones(len(ones), bool))
    pixels = block[has_gap]
    invalid = np.isnan(pixels)
    total[has_gap] = np.where(invalid, 0, pixels) @ weights
    gaps[has_gap] = invalid @ ones
    return _Sums(total, gaps, ~np.logical_and(invalid.all(0), has_gap.all()))
