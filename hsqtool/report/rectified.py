"""Sums of abundance maps over regions, without the noise that was kept from going negative (see `numerics.tiles`).

A tile's excess is the sum of its map less its signed total. It arises where the fit was held at zero, so a region that
covers part of a tile takes as much of the excess as it has of the zeros.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.bands import band_numbers
from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import note
from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.numerics.shapes import Patch
from hsqtool.numerics.tiles import SignedTiles, Tiling, unbiased_total
from hsqtool.report.gathering import Pieces
from hsqtool.report.summaries import count_flags, with_flags

_PIXELS_AT_ONCE = 1 << 18
_MOST_SAMPLED = 1 << 17  # pixels; or up to twice as many
_MOST_EXCESS = 5.0  # times one pixel's noise, for each pixel; rectified noise gives 0.4. A convention
_MOST_UNKNOWN_SHARE = 0.05  # of a sum; the accuracy that totals are held to
_NOISE_REACH = 10.0  # median steps between neighbours: about six standard deviations where a map is empty
_INTERPOLATED_PX = 2  # the side of the patch that a shift by part of a pixel averages
_UNMIXING = ("unmix-nmf", "unmix-mcr")
_SMOOTHING_OPTIONS = {"smooth_px", "smooth_mm"}


@dataclass(frozen=True)
class Excess:
    """What to take off the pixels of a map. The arrays have shape (tile row, tile column, band).

    Attributes
    ----------
    per_zero, per_pixel
        For each pixel that is zero; and for every pixel, in tiles that have no zeros.
    noise, shared_noise, mismatch
        As in `SignedTiles`.
    """

    tiling: Tiling
    per_zero: Reals
    per_pixel: Reals
    noise: Reals
    shared_noise: float
    mismatch: Reals

    def sums(self, patch: Patch, bands: range, pieces: Pieces, used: Flags) -> Reals:
        """Return the unbiased sums of a patch's ``(band, pixel)`` values that are `used`, and their standard errors."""
        grid = self.noise.shape[:2]
        tallies = np.zeros((len(bands), 3, math.prod(grid)))
        for pixels, tiles, values in self._by_tile(patch, pieces):
            for tally, own, is_used in zip(tallies, values, used[:, pixels], strict=True):
                for row, weights in zip(tally, (own[is_used], own[is_used] == 0, None), strict=True):
                    row += np.bincount(tiles[is_used], weights, len(row))
        found = np.zeros((2, len(bands)))
        for place, band in enumerate(bands):
            sums, zeros, counts = tallies[place].reshape(3, *grid)
            if sums.any():  # outside an only_in mask there are only zeros, and no noise
                signed = sums - zeros * self.per_zero[..., band] - counts * self.per_pixel[..., band]
                errors = self.noise[..., band], self.shared_noise, self.mismatch[..., band]
                total, noise, mismatch = unbiased_total(signed, counts, *errors)
                found[:, place] = total, math.hypot(noise, mismatch)
        return found

    def _by_tile(self, patch: Patch, pieces: Pieces) -> Iterator[tuple[slice, NDArray[np.intp], Block]]:
        """Yield some of a patch's pixels at a time, the number of the tile that each is in, and their values."""
        ends = np.cumsum(patch.lengths)
        done = 0
        for piece in pieces:
            for first in range(0, piece.shape[1], _PIXELS_AT_ONCE):
                values = piece[:, first : first + _PIXELS_AT_ONCE]
                pixels = slice(done, done + values.shape[1])
                done = pixels.stop
                ordinals = np.arange(pixels.start, pixels.stop)
                runs = np.searchsorted(ends, ordinals, "right")
                positions = patch.starts[runs] + patch.lengths[runs] - ends[runs] + ordinals
                rows, columns = np.divmod(positions, patch.size[1])
                yield pixels, rows // self.tiling.height * self.noise.shape[1] + columns // self.tiling.width, values


@dataclass(frozen=True)
class UnknownExcess:
    """Stands for the `Excess` of a map that has lost its tiles. A sum still holds if little of it is in faint pixels.

    Attributes
    ----------
    averaged_px
        The side of the largest patch that may have been averaged into one pixel since unmixing. Averaging shrinks the
        steps between neighbours, by which noise is judged, but not what the noise adds.
    """

    name: str
    averaged_px: float

    def sums(self, patch: Patch, bands: range, pieces: Pieces, used: Flags) -> Reals:
        """Return the plain sums that hold little noise, and NaN for the others and for all standard errors."""
        stride = max(1, used.shape[1] // _MOST_SAMPLED) | 1  # odd, so that it seldom keeps to the same columns
        sums = np.zeros(len(bands))
        pairs = []
        for piece, own in with_flags(pieces, used):
            sums += piece.sum(1, np.float64, where=own)
            sampled = np.arange(0, piece.shape[1], stride)
            with_next = np.array([sampled, (sampled + 1) % piece.shape[1]])
            pairs.append(np.where(own[:, with_next], piece[:, with_next].astype(np.float64), np.nan))
        faint = [self._faint_per_pixel(*own) for own in np.concatenate(pairs, 2)]
        is_known = count_flags(used) * faint <= _MOST_UNKNOWN_SHARE * np.abs(sums)
        if not is_known.all():
            note(
                f"{self.name}: is not a whole result of unmixing, so sum and mean are NaN where over"
                f" {_MOST_UNKNOWN_SHARE:.0%} may be noise that was kept from going negative; crop, bin and register"
                " before unmixing, and choose bands with roi's --band"
            )
        return np.array([np.where(is_known, sums, np.nan), np.full(len(bands), np.nan)])

    def _faint_per_pixel(self, values: Reals, neighbours: Reals) -> float:
        """Return what the pixels that may be noise add to the mean of `values`. Those that are NaN do not count."""
        steps = np.abs(neighbours - values)[np.abs(neighbours) + np.abs(values) > 0]
        sizes = np.abs(values[np.isfinite(values)])
        can_judge = steps.size and math.isfinite(self.averaged_px)
        reach = _NOISE_REACH * self.averaged_px * np.median(steps) if can_judge else math.inf
        return float(sizes[sizes < reach].sum() / max(sizes.size, 1))


def excess_of(cube: Cube, texts: Sequence[str], *, threads: int | None) -> Excess | UnknownExcess | None:
    """Return the excess of the bands that `texts` choose, or of all, if this is an abundance map. This reads it."""
    if not holds_abundances(cube) or cube.shape[1] == 1:
        return None
    tiles = SignedTiles.among(cube.meta.extra)
    if tiles is None or tiles.tile_totals.shape != (*tiles.tiling.grid(*cube.shape[:2]), cube.shape[2]):
        return UnknownExcess(cube.name, _averaged_px(cube))
    note("in abundance maps, sum and mean leave out the noise that was kept from going negative; median and sd do not")
    sums, zeros, counts = _tallies(cube, tiles.tiling, threads)
    bands = [band_numbers(cube, text)[0] for text in texts] or list(range(cube.shape[2]))
    excess = sums - tiles.tile_totals
    is_not_noise = (np.abs(excess) > _MOST_EXCESS * tiles.tile_noise * counts) & (tiles.tile_noise > 0)
    if (is_not_noise & (counts > 0))[..., bands].any():
        note(
            f"{cube.name}: in places the map differs from its stored totals by more than noise explains, and is summed"
            " as it is; it was changed after unmixing, or the spectra do not match there"
        )
    excess[is_not_noise] = 0
    per_zero = excess * (zeros > 0) / np.maximum(zeros, 1)
    per_pixel = excess * (zeros == 0) / np.maximum(counts, 1)
    errors = tiles.tile_noise[..., bands], float(tiles.tile_shared_noise), tiles.tile_mismatch[..., bands]
    return Excess(tiles.tiling, per_zero[..., bands], per_pixel[..., bands], *errors)


def holds_abundances(cube: Cube) -> bool:
    """Tell whether a cube is a result of unmixing, or what ``calc`` has made of one."""
    was_unmixed = any(step.get("command") in _UNMIXING for step in cube.meta.history)
    return cube.meta.quantity == "abundance" or (cube.meta.quantity == "calculated" and was_unmixed)


def _averaged_px(cube: Cube) -> float:
    """Return `UnknownExcess.averaged_px`, from the steps of a map's history that follow its unmixing."""
    history = cube.meta.history
    later = list(itertools.takewhile(lambda step: step.get("command") not in _UNMIXING, reversed(history)))
    options = [step["options"] for step in later if isinstance(step.get("options"), dict)]
    if any(own.keys() & _SMOOTHING_OPTIONS for own in options):  # it leaves too little of the steps to judge noise by
        return math.inf
    is_shrunk = any(own.get("bin", 1) != 1 or own.get("downsample", 1) != 1 for own in options)
    shows_unmixing = len(later) < len(history)
    side = 1.0 if shows_unmixing and not is_shrunk else math.sqrt(cube.meta.sensor_pixels_covered())
    return side * _INTERPOLATED_PX if any(step.get("command") == "register" for step in later) else side


def _tallies(cube: Cube, tiling: Tiling, threads: int | None) -> Reals:
    """Return each tile's sums, zeros and valid pixels, shape (3, tile row, tile column, band)."""

    def work(rows: slice, block: Block) -> list[tuple[int, list[Reals]]]:
        is_valid = np.isfinite(block)
        planes = (np.where(is_valid, block, 0), block == 0, is_valid)
        return [(number, [tiling.sum_strip(plane[own]) for plane in planes]) for number, own in tiling.strips(rows)]

    out = np.zeros((3, *tiling.grid(*cube.shape[:2]), cube.shape[2]))
    for strips in cube.map_blocks(work, threads=threads):
        for number, tallies in strips:
            out[:, number] += tallies
    return out
