"""Shapes on a pixel grid.

As in ImageJ, x runs along a row and y down a column, the first pixel spans 0 to 1 in both, and a
pixel belongs to a shape if its centre does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Size = tuple[int, int]
SHAPES = {"rect": "X,Y,WIDTH,HEIGHT", "ellipse": "X,Y,WIDTH,HEIGHT", "circle": "X,Y,RADIUS", "polygon": "X,Y,X,Y,X,Y"}


@dataclass(frozen=True, eq=False)
class Patch:
    """Some pixels of an image: flags within a box. `clipped` says that the shape ran past the image's edge."""

    top: int
    left: int
    inside: NDArray[np.bool_]
    clipped: bool = False

    @property
    def box(self) -> tuple[slice, slice]:
        """The rows and columns that `inside` covers."""
        return slice(self.top, self.top + self.inside.shape[0]), slice(self.left, self.left + self.inside.shape[1])

    def same_as(self, other: "Patch") -> bool:
        """Tell whether two patches have the same box and pixels."""
        return self is other or (self.box == other.box and np.array_equal(self.inside, other.inside))


def union(patches: Sequence[Patch], size: Size) -> NDArray[np.bool_]:
    """Return the image that is true in any of the patches."""
    image = np.zeros(size, bool)
    for patch in patches:
        image[patch.box] |= patch.inside
    return image


def _blank(low: Sequence[float], high: Sequence[float], size: Size) -> Patch:
    """Return an empty patch of the pixels with centres from `low` to `high`, each ``(x, y)``."""
    if not all(abs(value) < 1e9 for value in (*low, *high)):
        raise ValueError("its coordinates are not pixel positions")
    edges = [math.floor(value + 0.5) for value in (*low, *high)]
    left, top, right, bottom = kept = np.clip(edges, 0, size[::-1] * 2).tolist()
    return Patch(top, left, np.zeros((max(bottom - top, 0), max(right - left, 0)), bool), kept != edges)


def rectangle(x: float, y: float, width: float, height: float, size: Size, *, corner: float = 0) -> Patch:
    """Return a rectangle whose corners are rounded to the diameter `corner`."""
    return _rounded(x, y, width, height, min(corner, width) / 2, min(corner, height) / 2, size)


def ellipse(x: float, y: float, width: float, height: float, size: Size) -> Patch:
    """Return the ellipse that fills a rectangle."""
    return _rounded(x, y, width, height, width / 2, height / 2, size)


def _rounded(x: float, y: float, width: float, height: float, across: float, down: float, size: Size) -> Patch:
    patch = _blank((x, y), (x + width, y + height), size)
    if min(across, down) <= 0:
        patch.inside[:] = True
        return patch
    rows, columns = np.ogrid[patch.box]
    dx = np.maximum(np.abs(columns + 0.5 - x - width / 2) - (width / 2 - across), 0) / across
    dy = np.maximum(np.abs(rows + 0.5 - y - height / 2) - (height / 2 - down), 0) / down
    np.less(dx**2, 1 - dy**2, out=patch.inside)
    return patch


def polygons(outlines: Sequence[ArrayLike], size: Size) -> Patch:
    """Fill closed outlines, each ``(vertex, (x, y))``, by the even-odd rule: one inside another is a hole."""
    rings = [np.asarray(outline, float) for outline in outlines]
    start, end = np.concatenate(rings), np.concatenate([np.roll(ring, -1, 0) for ring in rings])
    patch = _blank(start.min(0).tolist(), start.max(0).tolist(), size)
    height, width = patch.inside.shape
    start, end = (points - (patch.left, patch.top) for points in (start, end))
    first, last = np.sort(np.floor([start[:, 1] + 0.5, end[:, 1] + 0.5]).clip(0, height).astype(int), axis=0)
    counts = last - first
    edge = np.repeat(np.arange(len(start)), counts)
    row = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    column = np.floor(x0 + (row + 0.5 - y0) * (x1 - x0) / (y1 - y0) + 0.5).clip(0, width).astype(int)
    crossings = np.zeros((height, width + 1), bool)
    np.logical_xor.at(crossings, (row, column), True)
    np.logical_xor.accumulate(crossings[:, :-1], axis=1, out=patch.inside)
    return patch


def parse_shape(text: str, size: Size) -> Patch:
    """Return one of `SHAPES`, written as in ``circle:40,30,12``.

    Examples
    --------
    >>> parse_shape("rect:1,0,2,3", (10, 10)).box
    (slice(0, 3, None), slice(1, 3, None))
    """
    kind, _, listed = text.partition(":")
    try:
        values = [float(part) for part in listed.replace(",", " ").split()]
    except ValueError:
        values = []
    match kind, values:
        case "rect", [x, y, width, height]:
            return rectangle(x, y, width, height, size)
        case "ellipse", [x, y, width, height]:
            return ellipse(x, y, width, height, size)
        case "circle", [x, y, radius]:
            return ellipse(x - radius, y - radius, 2 * radius, 2 * radius, size)
        case "polygon", _ if len(values) >= 6 and len(values) % 2 == 0:
            return polygons([np.reshape(values, (-1, 2))], size)
    raise ValueError(f"it is written {kind}:{SHAPES.get(kind, '...')}")


def labelled(image: NDArray[np.integer]) -> dict[int, Patch]:
    """Return a patch for each value of a label image besides zero."""
    boxes: dict[int, list[int]] = {}
    for row, line in enumerate(image):
        starts = np.r_[0, np.flatnonzero(line[1:] != line[:-1]) + 1]
        for value, left, right in zip(line[starts].tolist(), starts.tolist(), [*starts[1:], len(line)], strict=True):
            box = boxes.setdefault(value, [row, row, left, right])
            box[1:] = row + 1, min(box[2], left), max(box[3], right)
    return {
        value: Patch(top, left, image[top:bottom, left:right] == value)
        for value, (top, bottom, left, right) in sorted(boxes.items())
        if value
    }
