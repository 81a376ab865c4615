"""Finding and undoing sub-pixel movement between bands, between scans and over time.

`edges` searches for a shift, `tiles` refines it and gives its error, and `links` reconciles those of many bands.
"""

import functools
import itertools
import math
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hsqtool.cube.bands import main_bands
from hsqtool.cube.core import BLOCK_VALUES, Block, Cube, one_blas_thread
from hsqtool.cube.errors import DataError
from hsqtool.cube.parallel import Progress, available_cores, ordered_map
from hsqtool.numerics.arrays import Flags, Floats
from hsqtool.prepare.edges import Edges, Image, edges_of, search
from hsqtool.prepare.geometry import binned, crop
from hsqtool.prepare.links import Links, reconcile
from hsqtool.prepare.tiles import Remainder, Tiled, TileGrid, paste, remainder, tiled

SMALLEST = 16
"""The shortest side that can be registered, in pixels."""
_MOST_PIXELS = 1 << 20  # of an image as it is compared, and
_MOST_VALUES = 16 << 20  # of all its bands, and
_PIXELS_IN_FLIGHT = 2 << 20  # of those that threads work on at once: these bound the memory
_LARGEST_VALUE = 1e20  # images are scaled down from beyond this, before sums of them can overflow
_PARTNERS = (1, 2, 4, 8, 16)  # each band is matched with those so far on

# These are in pixels as they are compared, and are tuned on the simulated images of benchmarks/registration.py.
_SEARCH_ERROR_PX = 0.25
_LEAST_ERROR_PX = 0.02  # detail finer than a pixel misleads all parts of an image alike, by about this much
_LARGEST_ERROR_PX = 0.5  # a less certain match is not believed
_SETTLED_PX = 0.2  # a longer step of refinement is followed by another
_MOST_STEPS = 6

_CLEAR_MOVEMENT = 3.0  # standard errors, so that noise seldom moves any of a still scan's bands
_BAND_GROUPS = 3  # ranges of bands, each of which gives one image when a cube is matched with another
_POWER_ITERATIONS = 3
_WELL_COVERED = 0.9  # of the valid pixels of the best band: those with fewer would spoil that image


@dataclass(frozen=True)
class Likeness:
    """An aligned cube in brief. Its few `images` hold the detail of all the bands; the rest is as in `Alignment`."""

    images: Image
    edges: Edges
    grid: TileGrid
    factor: int
    name: str


@dataclass(frozen=True)
class Alignment:
    """A cube's bands brought to their median position.

    Attributes
    ----------
    shifts : shape (band, 2)
        Pixels to move each band down and right. They are zero unless the band has clearly moved.
    errors : shape (band,)
        The root mean square distance of each shift from the true one, in pixels; NaN where nothing was found.
    images : shape (band, row, column)
        The bands as they were compared: not yet moved, `factor` times coarser than the cube, and NaN outside the mask.
    edges
        Those of all the aligned bands together.
    """

    shifts: Floats
    errors: Floats
    images: Image
    edges: Edges
    grid: TileGrid
    factor: int
    name: str

    def likeness(self) -> Likeness:
        """Return what `offset` needs of the aligned cube."""
        bands = _usable(self.errors[: len(self.images)])
        cube = Cube.from_array(np.moveaxis(self.images, 0, 2)).replace(is_computed=True)
        images = [
            _principal_image(shifted(cube.select_bands(group), self.shifts[group] / self.factor).load(threads=1))
            for group in np.array_split(bands, min(len(bands), _BAND_GROUPS))
        ]
        return Likeness(np.array(images), self.edges, self.grid, self.factor, self.name)


def working_factor(*cubes: Cube) -> int:
    """Return the binning at which cubes of one size are compared, so that their bands fit in memory."""
    rows, columns, _ = cubes[0].shape
    if min(rows, columns) < SMALLEST:
        raise DataError(
            f"{cubes[0].name}: is {rows} x {columns}; registration needs an image of {SMALLEST} x {SMALLEST}"
        )
    pixels = min(_MOST_PIXELS, _MOST_VALUES // max(len(main_bands(cube)) for cube in cubes))
    return min(math.ceil(math.sqrt(rows * columns / pixels)), min(rows, columns) // SMALLEST)


def align_bands(
    cube: Cube,
    *,
    factor: int,
    max_shift: float,
    separately: bool = True,
    inside: Flags | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Alignment:
    """Find the shift that brings each band to the bands' median position.

    Each band is matched with near and far ones. Near ones link bands that look different, such as
    skin's and a tumour's, and far ones keep errors from adding up along the scan.

    Parameters
    ----------
    cube
        Its invalid and saturated values are left out.
    factor
        The binning at which bands are compared, from `working_factor`.
    max_shift
        How far to search, in pixels.
    separately
        If not, the bands are taken to agree.
    inside : ndarray of bool, shape (row, column)
        Where the movement is judged; by default everywhere.

    Returns
    -------
    Alignment
        Give its `shifts` to `shifted`.
    """
    pixels = (cube.shape[0] // factor) * (cube.shape[1] // factor)
    threads = min(threads or available_cores(), max(1, _PIXELS_IN_FLIGHT // max(pixels, 1)))
    images, grid = _as_compared(cube, factor, inside, threads)
    count = len(images)
    edges = list(ordered_map(edges_of, images, threads=threads))
    shifts = np.zeros((cube.shape[2], 2))
    errors = np.zeros(cube.shape[2])
    links = None
    if separately and count > 1:
        links = _searched(edges, max_shift / factor, threads, progress)
        shifts[:count], errors[:count] = reconcile(links, count, least_error=_SEARCH_ERROR_PX)
    together = functools.reduce(operator.add, (edges[band].moved(shifts[band]) for band in _usable(errors[:count])))
    del edges
    if links is not None:
        shifts[:count], errors[:count] = _refined(images, links.ends.tolist(), shifts[:count], grid, threads)
    shifts, errors = without_doubtful(shifts * factor, errors * factor, _CLEAR_MOVEMENT)
    return Alignment(shifts, errors, images, together, grid, factor, cube.name)


def _as_compared(cube: Cube, factor: int, inside: Flags | None, threads: int) -> tuple[Image, TileGrid]:
    """Return the binned bands, shape (band, row, column), with NaN outside a mask; and the tiles for them."""
    rows, columns = (slice(size // factor * factor) for size in cube.shape[:2])
    small = binned(crop(cube.select_bands(main_bands(cube)), rows=rows, columns=columns), factor).values()
    images = np.empty((small.shape[2], *small.shape[:2]), np.float32)
    for _ in small.map_blocks(
        lambda span, block: np.copyto(images[:, span], np.moveaxis(block, 2, 0)), threads=threads
    ):
        pass
    largest = max(np.fmax.reduce(images, axis=None), -np.fmin.reduce(images, axis=None))
    if largest > _LARGEST_VALUE:
        images /= largest
    if inside is None:
        return images, TileGrid.over(np.ones(small.shape[:2], bool))
    centres = inside[rows, columns][factor // 2 :: factor, factor // 2 :: factor]
    if not centres.any():
        raise DataError(f"{cube.name}: the mask is too small to judge movement in")
    images[:, ~centres] = np.nan
    return images, TileGrid.over(centres)


def _usable(errors: Floats) -> list[int]:
    """Return the bands that were aligned or, if none was, all of them."""
    return np.flatnonzero(np.isfinite(errors)).tolist() or list(range(len(errors)))


def _searched(edges: Sequence[Edges], reach: float, threads: int, progress: Progress | None) -> Links:
    """Return the links between the bands whose edges clearly match."""
    pairs = [(band, band + gap) for gap in _PARTNERS for band in range(len(edges) - gap)]
    found = {}
    shifts = ordered_map(lambda pair: search(edges[pair[0]], edges[pair[1]], reach), pairs, threads=threads)
    for done, (pair, shift) in enumerate(zip(pairs, shifts, strict=True), 1):
        if shift is not None:
            found[pair] = shift
        if progress:
            progress(done, len(pairs))
    count = len(found)
    return Links(np.array([*found], np.intp), np.array([*found.values()]), np.zeros(count), np.zeros((count, 1, 2)))


def _refined(
    images: Image, pairs: Sequence[Sequence[int]], shifts: Floats, grid: TileGrid, threads: int
) -> tuple[Floats, Floats]:
    """Return each band's shift and its error, starting from rough `shifts`."""
    for _ in range(_MOST_STEPS):
        with one_blas_thread():
            links = _measured(images, pairs, shifts, grid, threads)
        refined, errors = reconcile(links, len(images), least_error=_LEAST_ERROR_PX)
        steps = np.hypot(*(refined - shifts).T)
        if not np.any(steps > np.maximum(errors, _SETTLED_PX)):
            return refined, errors
        shifts = refined
        pairs = links.ends.tolist()
    return shifts, np.hypot(errors, steps)


def _measured(images: Image, pairs: Sequence[Sequence[int]], shifts: Floats, grid: TileGrid, threads: int) -> Links:
    """Return the links that can be believed, measured between bands that have been moved by `shifts`."""
    pairs = sorted(pairs, key=operator.itemgetter(1))
    measured = ordered_map(
        lambda pair: remainder([pair], grid), _tiled_pairs(images, pairs, shifts, grid, threads), threads=threads
    )
    believed = [(pair, left) for pair, left in zip(pairs, measured, strict=True) if left and _is_believed(left)]
    return Links(
        ends=np.array([pair for pair, _ in believed], np.intp),
        shift=np.array([shifts[second] - shifts[first] + left.shift for (first, second), left in believed]),
        noise=np.array([left.noise for _, left in believed]),
        influence=np.array([left.influence for _, left in believed]),
    )


def _tiled_pairs(
    images: Image, pairs: Sequence[Sequence[int]], shifts: Floats, grid: TileGrid, threads: int
) -> Iterator[tuple[Tiled, Tiled]]:
    """Yield the tiles of each pair of bands. Those of a band are made once, and kept only until its last pair."""
    last_use = {band: pair for pair in pairs for band in pair}  # in the order of first use
    made = ordered_map(lambda band: tiled(images[band], shifts[band], grid), list(last_use), threads=threads)
    held: dict[int, Tiled] = {}
    for pair in pairs:
        for band in pair:
            if band not in held:
                held[band] = next(made)
        yield held[pair[0]], held[pair[1]]
        held = {band: tiles for band, tiles in held.items() if last_use[band] != pair}


def _is_believed(left: Remainder) -> bool:
    """Tell whether a step is certain enough to end on, or is long enough to be followed by another."""
    return left.error < max(_LARGEST_ERROR_PX, math.hypot(*left.shift) / _CLEAR_MOVEMENT)


def without_doubtful(shifts: Floats, errors: Floats, standard_errors: float) -> tuple[Floats, Floats]:
    """Set to zero the shifts that are within some standard errors of it, and add them to their errors instead.

    Moving a band blurs it and loses its rim, which is not worth doing for noise.
    """
    distance = np.linalg.norm(shifts, axis=-1)
    is_doubtful = distance <= standard_errors * errors
    return np.where(is_doubtful[..., None], 0.0, shifts), np.where(is_doubtful, np.hypot(errors, distance), errors)


def offset(reference: Likeness, moving: Likeness, *, max_shift: float) -> tuple[Floats, float]:
    """Return the ``(down, right)`` shift that puts one aligned cube on another, and its error, in pixels."""
    rough = search(reference.edges, moving.edges, max_shift / moving.factor)
    with one_blas_thread():
        refined = None if rough is None else _refined_offset(reference.images, moving.images, rough, moving.grid)
    if refined is None:
        raise DataError(
            f"{moving.name}: shares too little detail with {reference.name} within {max_shift:g} pixels; raise"
            " --max-shift, bin noisy cubes, or take the shifts of another scan with --shifts"
        )
    shift, error = without_doubtful(refined[0] * moving.factor, np.array(refined[1] * moving.factor), _CLEAR_MOVEMENT)
    return shift, float(error)


def _refined_offset(references: Image, images: Image, shift: Floats, grid: TileGrid) -> tuple[Floats, float] | None:
    fixed = [tiled(image, np.zeros(2), grid) for image in references]
    for _ in range(_MOST_STEPS):
        left = remainder(itertools.product(fixed, [tiled(image, shift, grid) for image in images]), grid)
        if left is None or not _is_believed(left):
            return None
        shift = shift + left.shift
        if math.hypot(*left.shift) < max(left.error, _SETTLED_PX):
            return shift, math.hypot(left.error, _LEAST_ERROR_PX)
    return None


def _principal_image(values: Block) -> Image:
    """Return the first principal component of a ``(row, column, band)`` array.

    Later ones are of no use: what is left of the bands' movement makes them slopes of the first, which match it at
    the wrong place.
    """
    pixels = values.reshape(-1, values.shape[2])
    counts = np.count_nonzero(~np.isnan(pixels), axis=0)
    pixels = pixels[:, counts >= _WELL_COVERED * counts.max()]
    is_whole = ~np.isnan(pixels).any(1)
    if not is_whole.any():
        return np.full(values.shape[:2], np.nan, np.float32)
    pixels -= pixels.mean(0, np.float64, where=np.reshape(is_whole, (-1, 1))).astype(np.float32)
    pixels[~is_whole] = 0
    pixels /= max(pixels.max(), np.finfo(np.float32).tiny)
    component = pixels[:, pixels.max(0).argmax()]
    with one_blas_thread():
        for _ in range(_POWER_ITERATIONS):  # unlike a full decomposition, they take time linear in the bands
            loadings = component @ pixels
            component = pixels @ (loadings / max(np.linalg.norm(loadings), np.finfo(np.float32).tiny))
    return np.where(is_whole, component, np.nan).reshape(values.shape[:2])


def shifted(cube: Cube, shifts: Floats) -> Cube:
    """Move each band by linear interpolation, which keeps sums and cannot overshoot.

    Parameters
    ----------
    shifts : ndarray, shape (band, 2)
        Pixels to move down and right.

    Returns
    -------
    Cube
        A value is NaN if it needs an invalid pixel or one beyond the edge.

    Examples
    --------
    >>> line = Cube.from_array(np.array([[[0.0], [4.0], [8.0]]]))
    >>> shifted(line, np.array([[0, 0.25]])).load().ravel().tolist()
    [nan, 3.0, 7.0]
    """
    cube = cube.values()
    height, width, bands = cube.shape
    if not np.all(np.abs(shifts) < (height, width)):
        raise DataError(f"{cube.name}: a shift is larger than the image")
    if not shifts.any():
        return cube
    # Each value comes from so many whole pixels, and a fraction, further down and right.
    whole = np.floor(-shifts).astype(int)
    fractions = (-shifts - whole).astype(np.float32)
    step = max(1, BLOCK_VALUES // cube.row_cost)
    held: dict[int, Callable[[], Block]] = {}

    def piece_tops(start: int, stop: int) -> range:
        return range(max(start, 0) // step * step, min(stop, height), step)

    def fetch(start: int, stop: int) -> Callable[[], Block]:
        nonlocal held  # neighbouring blocks need the same rows, which are read once
        tops = piece_tops(start + whole[:, 0].min(), stop + whole[:, 0].max() + 1)
        pieces = {top: held.get(top) or _band_major(cube.fetch(top, min(top + step, height))) for top in tops}
        held = pieces

        def compute() -> Block:
            out = np.empty((bands, stop - start, width), np.float32)
            for band, (down, right) in enumerate(whole.tolist()):
                window = np.full((stop - start + 1, width + 1), np.nan, np.float32)
                for top in piece_tops(start + down, stop + down + 1):
                    paste(pieces[top]()[band], window, top - start - down, -right)
                out[band] = _interpolated(window, *fractions[band])
            return out.transpose(1, 2, 0)

        return compute

    return cube.computed(cube.shape, cube.meta, fetch)


def _interpolated(window: Image, down: float, right: float) -> Image:
    """Return an image at fractions of a pixel further down and right, without its last row and column."""
    rows = window[:-1] + down * (window[1:] - window[:-1]) if down else window[:-1]
    return rows[:, :-1] + right * (rows[:, 1:] - rows[:, :-1]) if right else rows[:, :-1]


def _band_major(read: Callable[[], Block]) -> Callable[[], Block]:
    """Return a function that reads a block once, whichever threads ask, as ``(band, row, column)``."""
    lock = threading.Lock()
    once = functools.cache(lambda: np.ascontiguousarray(read().transpose(2, 0, 1)))

    def get() -> Block:
        with lock:
            return once()

    return get
