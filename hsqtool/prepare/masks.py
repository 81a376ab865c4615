"""The steps that masks are made by, and applying a mask."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.reader import CubeLike, read_mask
from hsqtool.numerics.arrays import Flags
from hsqtool.prepare.defaults import GLARE_EXCESS
from hsqtool.prepare.planes import StoredPlane, strips

Plane = NDArray[np.float32]

# These are choices, not fitted to data.
OTSU_SAMPLE = 2_000_000
"""About the most values that a threshold is taken from."""
_OTSU_BINS = 512
_OTSU_TAIL = 1e-4  # the share of values at each end that may be outliers
_LEAST_CONTRAST = 1e-3  # of the level: an image with less is even
_SPOTS_ACROSS = 8  # a highlight is narrower than the image over this
_LEAST_SPOT_WIDTH = 7  # or than so many pixels

_CORNERS_TOUCH = np.ones((3, 3), bool)


def masked(cube: Cube, inside: CubeLike | None) -> Cube:
    """Return a cube that is NaN outside a mask, if there is one: flags of shape (row, column), or a mask image."""
    return cube if inside is None else cube.where(read_mask(inside, cube, allow_empty=True))


def otsu_threshold(values: Plane) -> float:
    """Return the level that best splits values in two (Otsu 1979). The extreme 0.01% count as their neighbours.

    Parameters
    ----------
    values : ndarray, shape (value,)
        Without NaN. They are refused if they are all nearly the same.

    Returns
    -------
    float
        The level that maximises the variance between the two classes, ``w0 * w1 * (mean0 - mean1) ** 2``.

    Examples
    --------
    >>> round(otsu_threshold(np.array([1.0, 1, 1, 5, 5])))
    3
    """
    values = np.sort(values[:: len(values) // OTSU_SAMPLE + 1])  # quicker than quantiles and a histogram
    outliers = round(_OTSU_TAIL * len(values))
    low, high = values[[outliers, -1 - outliers]].tolist() if values.size else (0, 0)
    if not high - low > _LEAST_CONTRAST * abs(high):
        raise DataError("the image is even, so Otsu's method has nothing to separate")
    edges = np.linspace(low, high, _OTSU_BINS + 1)
    counts = np.diff(values.searchsorted(edges[1:-1].astype(np.float32)), prepend=0, append=len(values))
    share = np.cumsum(counts) / len(values)
    moment = np.cumsum(counts * np.arange(len(counts))) / len(values)
    between = (moment[-1] * share - moment)[:-1] ** 2 / (share * (1 - share))[:-1]
    first_above = int(between.argmax()) + 1
    gap = int(np.argmax(counts[first_above:] > 0))  # any level in an empty gap does as well; its middle is safest
    return float(edges[first_above] + edges[first_above + gap]) / 2


def glare(darkest: Plane | StoredPlane, *, excess: float = GLARE_EXCESS) -> Flags:
    """Return the specular highlights, and a rim of one pixel.

    Glare adds to every band, even the one that tissue absorbs most. It is where that lies `excess`
    above the surroundings, in spots narrower than an eighth of the image, or above a perfect white.

    Parameters
    ----------
    darkest : shape (row, column)
        Each pixel's lowest reflectance, as a fraction. NaN is not itself glare.

    Returns
    -------
    ndarray of bool, shape (row, column)
    """
    surroundings = _without_spots(darkest)
    spots = np.empty(darkest.shape, bool)
    for rows in strips(darkest.shape):
        values = darkest[rows]
        spots[rows] = (values - surroundings[rows] > excess) | (values > 1 + excess)
    del surroundings
    return grown(spots, 1)


def _without_spots(darkest: Plane | StoredPlane) -> Plane:
    """Return an opening that grows back further than it shrank, so that an animal's curved edge is no spot."""
    from scipy import ndimage

    image = np.empty(darkest.shape, np.float32)
    for rows in strips(darkest.shape):
        image[rows] = np.nan_to_num(darkest[rows], nan=1.0)
    width = max(min(darkest.shape) // _SPOTS_ACROSS, _LEAST_SPOT_WIDTH) | 1
    steps = (ndimage.uniform_filter1d, 3), (ndimage.minimum_filter1d, width), (ndimage.maximum_filter1d, 2 * width + 1)
    for filtered, size in steps:
        for axis in (0, 1):
            filtered(image, size, axis, output=image)
    return image


def fill_holes(inside: Flags) -> Flags:
    """Return a mask, shape (row, column), with whatever it encloses added."""
    from scipy import ndimage

    return ndimage.binary_fill_holes(inside)


def grown(inside: Flags, pixels: int) -> Flags:
    """Move the mask's edge outwards, or for negative `pixels` inwards, by a square."""
    from scipy import ndimage

    spread = ndimage.maximum_filter if pixels > 0 else ndimage.minimum_filter
    return spread(inside, size=2 * abs(pixels) + 1)


@dataclass(frozen=True)
class _Pieces:
    """The pieces of a mask in one strip that may belong to its largest parts, by their labels in that strip."""

    rows: slice
    labels: NDArray[np.intp]
    sizes: NDArray[np.intp]
    top: NDArray[np.intp]  # for each pixel of the first row, its piece's place in `labels`, or -1
    bottom: NDArray[np.intp]


def largest_parts(inside: Flags, count: int) -> NDArray[np.uint8]:
    """Number the largest connected parts of a mask from left to right. Pixels that touch at a corner are connected.

    Parameters
    ----------
    inside : ndarray of bool, shape (row, column)
    count
        How many to keep, up to 254. A mask with fewer is refused.

    Returns
    -------
    ndarray of uint8, shape (row, column)
        1 to `count` in those parts, and zero elsewhere.

    Examples
    --------
    >>> largest_parts(np.array([[1, 1, 0, 1, 0, 1, 1, 1]], bool), 2).tolist()
    [[1, 1, 0, 0, 0, 2, 2, 2]]
    """
    # Labelling strip by strip, and joining the pieces, takes a fraction of the memory of labelling it whole.
    pieces = [_pieces(inside, rows, count) for rows in strips(inside.shape)]
    parts = _joined(pieces)
    sizes = np.bincount(np.concatenate(parts), np.concatenate([strip.sizes for strip in pieces]))
    if len(sizes) < count:
        raise DataError(f"the mask has {len(sizes)} separate parts, not {count}; --shrink parts those that touch")
    rank = np.zeros(len(sizes), np.uint8)
    rank[np.argsort(-sizes, kind="stable")[:count]] = np.arange(count) + 1
    numbered = np.zeros(inside.shape, np.uint8)
    for strip, own in zip(pieces, parts, strict=True):
        if rank[own].any():
            labels, found = _labelled(inside[strip.rows])
            rank_of_label = np.zeros(found + 1, np.uint8)
            rank_of_label[strip.labels] = rank[own]
            numbered[strip.rows] = rank_of_label[labels]
    return _from_left_to_right(numbered, count)


def _labelled(inside: Flags) -> tuple[NDArray[np.int32], int]:
    from scipy import ndimage

    return ndimage.label(inside, _CORNERS_TOUCH)


def _pieces(inside: Flags, rows: slice, count: int) -> _Pieces:
    """Return the pieces that may go on in another strip, and the `count` largest of the rest."""
    labels, found = _labelled(inside[rows])
    sizes = np.bincount(labels[inside[rows]], minlength=found + 1)
    at_edges = np.union1d(labels[0], labels[-1])
    within = np.delete(np.arange(found + 1), np.append(at_edges, 0))
    largest = within[np.argsort(-sizes[within], kind="stable")[:count]]
    kept = np.setdiff1d(np.append(at_edges, largest), [0])
    place = np.full(found + 1, -1)
    place[kept] = np.arange(len(kept))
    return _Pieces(rows, kept, sizes[kept], place[labels[0]], place[labels[-1]])


def _joined(pieces: list[_Pieces]) -> list[NDArray[np.intp]]:
    """Return, for each strip, the part that each piece belongs to. Parts are numbered as they begin, from the top."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    starts = np.cumsum([0, *(len(strip.labels) for strip in pieces)])
    touching = [np.empty((2, 0), np.intp)]
    for index in range(1, len(pieces)):
        above = pieces[index - 1].bottom
        below = pieces[index].top
        pairs = np.hstack([[above, below], [above[1:], below[:-1]], [above[:-1], below[1:]]])
        pairs = pairs[:, (pairs >= 0).all(0)]
        is_new = np.diff(pairs, prepend=-1).any(0)
        touching.append(pairs[:, is_new] + starts[index - 1 : index + 1, None])
    ends = np.hstack(touching)
    graph = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (starts[-1], starts[-1]))
    return np.split(connected_components(graph, directed=False)[1], starts[1:-1])


def _from_left_to_right(numbered: NDArray[np.uint8], count: int) -> NDArray[np.uint8]:
    """Renumber parts by the middle of the columns that they span."""
    from scipy import ndimage

    if count == 1:
        return numbered
    middles = [(columns.start + columns.stop) / 2 for _, columns in ndimage.find_objects(numbered)]
    numbers = np.zeros(count + 1, np.uint8)
    numbers[np.argsort(middles, kind="stable") + 1] = np.arange(count) + 1
    for rows in strips(numbered.shape):
        numbered[rows] = numbers[numbered[rows]]
    return numbered
