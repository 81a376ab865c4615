"""Summed spectra in the tiles of a scene, and the unbiased totals that they give (see `numerics.tiles`)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hsqtool.cube.core import Block
from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.numerics.nnls import Solver
from hsqtool.numerics.tiles import SignedTiles, Tiling, clearly_negative, unbiased_total
from hsqtool.unmix.arrays import row_noise, squares
from hsqtool.unmix.gaps import GapFit, with_gaps
from hsqtool.unmix.scene import ABSENT_BITS, LEFT_OUT, Scene, allowed_by, as_columns

_TILES_A_SIDE = 32  # so a source that fills 0.1% of an image is about one tile
_LEAST_SIDE = 4  # pixels
_MOST_VALUES = 1 << 22  # in the summed spectra of all scenes, for each combination of masks
_SURELY_VALID = 1e16  # a sum below this holds no NaN, nor a pixel whose squares overflow float32
_MISMATCH_ERRORS = 3  # of the summed residual's sum of squares, beyond which it is not noise
_UNSEEN_PER_SEEN = 2  # with this, `benchmarks/unmixing.py libraries` covers two totals in three for its worst fault

Place = tuple[int, int]
"""A row of tiles, and the code of the masks."""


@dataclass(frozen=True)
class BlockSums:
    """The summed ``(tile, band)`` spectra and ``(tile, 1)`` pixel counts of a block, and whether it skipped gaps."""

    strips: dict[Place, tuple[Reals, Reals]]
    has_gaps: bool


@dataclass(frozen=True)
class Totals:
    """Each component's total over a scene with its two errors, shape (component,), and the tiles behind them.

    `noise` is NaN if there is no band to spare for judging it. `mismatch` comes from spectra that do not fit, as does
    `negative`, the sum of the tiles that are clearly below zero. `pixels` counts the valid ones, shape (tile row, tile
    column, 1).
    """

    total: Reals
    noise: Reals
    mismatch: Reals
    negative: Reals
    tiles: SignedTiles
    pixels: Reals


class TileSums:
    """The summed spectrum of a scene's valid pixels in each tile, for each combination of masks.

    Parameters
    ----------
    scenes
        How many scenes share the memory.

    Attributes
    ----------
    has_gaps
        Whether pixels that lack some values were skipped, as they are while no spectra are known to fill them.
    """

    def __init__(self, scene: Scene, used: Flags, scenes: int = 1) -> None:
        self.has_gaps = False
        self._scene = scene
        self._used = used
        self._scenes = scenes
        self._bands = int(used.sum())
        tiles_a_side = min(_TILES_A_SIDE, max(1, math.isqrt(_MOST_VALUES // (scenes * self._bands))))
        self._tiling = Tiling(*(max(math.ceil(side / tiles_a_side), _LEAST_SIDE) for side in scene.cube.shape[:2]))
        self._strips: dict[Place, tuple[Reals, Reals]] = {}

    def of_block(self, rows: slice, pixels: Reals, fill: Callable[[Reals], Reals] | None = None) -> BlockSums:
        """Sum the ``(band, pixel)`` values of some rows, on any thread. `fill` completes pixels with gaps."""
        width = self._scene.cube.shape[1]
        codes = self._scene.codes(rows)
        if codes is None:
            strips = self._sum(rows, pixels.T.reshape(-1, width, self._bands), None, 0)
            if all((np.abs(sums) < _SURELY_VALID).all() for sums, _ in strips.values()):
                return BlockSums(strips, has_gaps=False)
            codes = np.zeros(pixels.shape[1], np.int64)
        is_valid = np.isfinite(np.einsum("bn,bn->n", pixels, pixels))
        gappy = with_gaps(pixels, ~is_valid & (codes != LEFT_OUT))
        if fill and gappy.size:
            pixels = pixels.copy()
            pixels[:, gappy] = fill(pixels[:, gappy])
            is_valid[gappy] = np.isfinite(pixels[0, gappy])
        is_valid &= codes != LEFT_OUT
        codes = codes & ABSENT_BITS
        image = pixels.T.reshape(-1, width, self._bands)
        strips = {}
        for code in np.unique(codes[is_valid]).tolist():
            strips |= self._sum(rows, image, (is_valid & (codes == code)).reshape(-1, width, 1), code)
        return BlockSums(strips, has_gaps=fill is None and gappy.size > 0)

    def _sum(self, rows: slice, image: Block, inside: Flags | None, code: int) -> dict[Place, tuple[Reals, Reals]]:
        if inside is None:
            inside = np.ones((*image.shape[:2], 1), bool)
        else:
            image = np.where(inside, image, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            return {
                (number, code): (self._tiling.sum_strip(image[own]), self._tiling.sum_strip(inside[own]))
                for number, own in self._tiling.strips(rows)
            }

    def add(self, block: BlockSums) -> None:
        """Take in the blocks, in order."""
        self.has_gaps |= block.has_gaps
        for place, (sums, counts) in block.strips.items():
            sums_so_far, counts_so_far = self._strips.get(place, (0, 0))
            self._strips[place] = sums_so_far + sums, counts_so_far + counts

    def read_with(self, solver: Solver, weight: Reals, *, threads: int | None) -> "TileSums":
        """Return the sums from a pass of their own, in which known spectra fill the gaps."""

        def fill(pixels: Reals) -> Reals:
            return GapFit(solver, weight, pixels * weight[:, None]).signed() / weight[:, None]

        def work(rows: slice, block: Block) -> BlockSums:
            return self.of_block(rows, as_columns(block, self._used), fill)

        whole = TileSums(self._scene, self._used, self._scenes)
        for block in self._scene.cube.map_blocks(work, threads=threads):
            whole.add(block)
        return whole

    def spectrum(self) -> Reals:
        """Return the sum of all valid pixels, shape (band,)."""
        return sum((sums.sum(0) for sums, _ in self._strips.values()), np.zeros(self._bands))

    def spectra_where_allowed(self, components: int) -> Reals:
        """Return the sum of the pixels where each component may be, shape (component, band)."""
        out = np.zeros((components, self._bands))
        for (_, code), (sums, _) in self._strips.items():
            out += allowed_by(np.array([code]), components) * sums.sum(0)
        return out

    def totals(self, solver: Solver, weight: Reals, *, learnt_from: float, from_library: bool = False) -> Totals:
        """Fit the summed spectra with abundances of either sign. The spectra stem from `learnt_from` pixels.

        Only spectra `from_library` have a mismatch. Estimated ones take it in, and have their ambiguity instead.
        """
        grid = self._tiling.grid(*self._scene.cube.shape[:2])
        signed = np.zeros((*grid, solver.unknowns))
        variance_per_noise = np.zeros_like(signed)
        counts = np.zeros((*grid, 1))
        spectra = np.zeros((*grid, self._bands))
        for code in sorted({code for _, code in self._strips}):
            free = allowed_by(np.array([code]), solver.unknowns)[:, 0]
            if solver.closed and not free.any():
                continue
            by_target, by_total = solver.signed_response(free)
            for number in (number for number, own in self._strips if own == code):
                sums, pixels = self._strips[number, code]
                signed[number] += (sums * weight) @ solver.basis @ by_target.T + pixels * by_total
                variance_per_noise[number] += pixels * squares(by_target)
                spectra[number] += sums * weight
                counts[number] += pixels
        noise, mismatch = _errors_of_pixels(spectra, counts[..., 0], solver.basis)
        error_per_noise = np.sqrt(variance_per_noise / np.maximum(counts, 1))
        noise = noise[..., None] * error_per_noise
        mismatch = mismatch[..., None] * error_per_noise * from_library
        shared_noise = 1 / math.sqrt(learnt_from)
        total, total_noise, total_mismatch, negative = np.zeros((4, solver.unknowns))
        for index in range(solver.unknowns):
            own = signed[..., index], counts[..., 0], noise[..., index], shared_noise
            total[index], total_noise[index], total_mismatch[index] = unbiased_total(*own, mismatch[..., index])
            negative[index] = clearly_negative(*own)
        if self._bands <= solver.unknowns:
            total_noise[:] = np.nan
        size = np.array([self._tiling.height, self._tiling.width])
        tiles = SignedTiles(size, signed, noise, np.array(shared_noise), mismatch)
        return Totals(total, total_noise, total_mismatch, negative, tiles, counts)


def _errors_of_pixels(spectra: Reals, counts: Reals, basis: Reals) -> Reals:
    """Return the noise in one value of each tile, and the mismatch of one pixel: shape (2, tile row, tile column).

    Both are judged by the part of the tile's summed spectrum that is no mixture.
    """
    bands, components = basis.shape
    is_lit = counts > 0
    errors = np.zeros((2, *counts.shape))
    if is_lit.any() and bands > components:
        sums = spectra[is_lit]
        residuals = sums - sums @ basis @ basis.T
        scale = np.sqrt(counts[is_lit])[:, None]
        errors[0, is_lit] = row_noise(sums / scale, residuals / scale, components)
        errors[1, is_lit] = _UNSEEN_PER_SEEN * _mismatch(residuals, bands - components) / counts[is_lit]
    return errors


def _mismatch(residuals: Reals, freedom: int) -> Reals:
    """Return each ``(tile, band)`` residual's part of the length of their sum, less what noise explains.

    What a wrong or missing spectrum adds to the abundances cannot be seen in the residual. But the fault is smooth, as
    the spectra are, so it is not spread over all directions like noise: along each of the spectra it is taken to be
    `_UNSEEN_PER_SEEN` times the whole of what they leave.
    """
    whole = residuals.sum(0)
    # Noise is what tiles do not share or, which also serves for a single tile, what neighbouring bands do not.
    from_noise = min(squares(residuals).sum(), squares(np.diff(residuals)).sum() / 2)
    beyond_noise = squares(whole) - from_noise * (1 + _MISMATCH_ERRORS * math.sqrt(2 / freedom))
    if beyond_noise <= 0:
        return np.zeros(len(residuals))
    return np.asarray(residuals @ whole / squares(whole) * math.sqrt(beyond_noise))
