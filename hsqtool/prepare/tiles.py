"""Measuring what shift is left between two images that are nearly aligned, and its error.

The images are cut into tiles. Within a tile one is taken to be the other times a factor of either sign, plus a
ramp, so contrast and shading may differ from place to place. Only pixels that both images have are compared, and
the two are treated alike. So the answer is zero when they are aligned, however smooth they are: there is no bias.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsqtool.numerics.arrays import Flags, Floats
from hsqtool.prepare.edges import Image

_SMOOTHING_PX = 1.0  # the narrowest Gaussian that moves an image by any fraction of a pixel alike
_MARGIN_PX = 3  # it is cut off here

# These are tuned on the simulated images of benchmarks/registration.py.
_TILE_PX = (6, 16)  # the smallest and largest side
_TILES_ACROSS = 5  # what a small image is cut into, if the tiles' size allows
_ZONES_ACROSS = 6
_LEAST_UNEXPLAINED = 0.05  # of a tile's variance, so that none outweighs the rest by matching perfectly
_FAINTEST_VARIANCE = 1e-6  # of the mean tile's: less is rounding
_RIDGE = 1e-3  # lets a ramp be fitted to a tile with too few pixels
_MOST_LEVERAGE = 0.5
_MOST_SOFTENING = 0.5
_LEAST_NEIGHBOURS = 6  # of 8 must be valid for an invalid pixel to be filled in


@dataclass(frozen=True)
class TileGrid:
    """Square tiles over part of an image. They are grouped in zones, whose errors are taken to be independent."""

    top: int
    left: int
    rows: int
    columns: int
    side: int

    @classmethod
    def over(cls, inside: Flags) -> "TileGrid":
        """Return the grid for the pixels of a mask, less those at its rim, which smoothing spoils."""
        rows = np.flatnonzero(inside.any(1))
        columns = np.flatnonzero(inside.any(0))
        side = int(np.clip(math.sqrt(np.count_nonzero(inside)) / _TILES_ACROSS, *_TILE_PX))

        def count(used: NDArray[np.intp]) -> int:
            return max(1, math.ceil((used[-1] + 1 - used[0] - 2 * _MARGIN_PX) / side))

        return cls(int(rows[0]) + _MARGIN_PX, int(columns[0]) + _MARGIN_PX, count(rows), count(columns), side)

    def zones(self) -> NDArray[np.intp]:
        """Return the zone of each tile."""
        down = np.arange(self.rows) * _ZONES_ACROSS // self.rows
        across = np.arange(self.columns) * _ZONES_ACROSS // self.columns
        return (down[:, None] * _ZONES_ACROSS + across).ravel()

    def cut(self, image: Image, down: int, right: int) -> Image:
        """Return the tiles of an image that is moved by whole pixels, shape (tile, pixel); NaN beyond its edge."""
        window = np.full((self.rows * self.side, self.columns * self.side), np.nan, np.float32)
        paste(image, window, down - self.top, right - self.left)
        return window.reshape(self.rows, self.side, self.columns, self.side).swapaxes(1, 2).reshape(-1, self.side**2)


def paste(image: Image, onto: Image, top: int, left: int) -> None:
    """Copy an image into another with its corner at a place, as far as they overlap."""
    part = image[max(-top, 0) :, max(-left, 0) :]
    place = onto[max(top, 0) :, max(left, 0) :]
    rows, columns = np.minimum(part.shape, place.shape)
    place[:rows, :columns] = part[:rows, :columns]


class Tiled(NamedTuple):
    """An image's detail: what is left in each tile without its ramp, since shading stays with the camera.

    Attributes
    ----------
    planes : shape (tile, 3, pixel)
        The smoothed values, and their slopes down and right; zero where they are not `valid`.
    products : shape (tile, 3, 3)
        The sums of the planes' products.
    """

    planes: Image
    valid: Flags
    products: Image


def tiled(image: Image, shift: Floats, grid: TileGrid) -> Tiled:
    """Smooth an image, move it by a ``(down, right)`` shift, and cut it into tiles."""
    from scipy import ndimage

    def filtered(plane: Image, kernel: Floats, axis: int) -> Image:
        return ndimage.correlate1d(plane, kernel, axis, mode="constant", cval=np.nan)

    down, right = (round(pixels) for pixels in shift)
    smooth_down, slope_down = _kernels(shift[0] - down)
    smooth_right, slope_right = _kernels(shift[1] - right)
    image = _with_lone_gaps_filled(image)
    image = image - np.fmin.reduce(image, axis=None)  # single precision would lose faint detail on a high level
    smoothed = filtered(image, smooth_down, 0)
    whole_planes = (
        filtered(smoothed, smooth_right, 1),
        filtered(filtered(image, slope_down, 0), smooth_right, 1),
        filtered(smoothed, slope_right, 1),
    )
    planes = np.stack([grid.cut(plane, down, right) for plane in whole_planes], 1)
    valid = ~np.isnan(planes[:, 0])
    planes = _without_ramps(planes, valid)
    planes /= max(planes.max(), np.finfo(np.float32).tiny)  # so that no product underflows
    return Tiled(planes, valid, planes @ planes.swapaxes(1, 2))


def _kernels(fraction: float) -> tuple[Floats, Floats]:
    """Return a Gaussian that also moves by a fraction of a pixel, and its derivative."""
    offsets = np.arange(-_MARGIN_PX, _MARGIN_PX + 1) + fraction
    smooth = np.exp(-0.5 * (offsets / _SMOOTHING_PX) ** 2)
    smooth /= smooth.sum()
    offsets -= smooth @ offsets
    return smooth, smooth * offsets / (smooth @ offsets**2)


def _with_lone_gaps_filled(image: Image) -> Image:
    """Give dead pixels the mean of their neighbours, so that they do not take their surroundings with them."""
    from scipy import ndimage

    valid = ~np.isnan(image)
    if valid.all():
        return image
    share = ndimage.uniform_filter(valid.astype(np.float32), 3, mode="constant")
    total = ndimage.uniform_filter(np.where(valid, image, 0), 3, mode="constant")
    return np.divide(total, share, out=image.copy(), where=~valid & (9 * share > _LEAST_NEIGHBOURS - 0.5))


@dataclass(frozen=True)
class Remainder:
    """The ``(down, right)`` shift that is still needed to put one image on another, in pixels.

    Attributes
    ----------
    influence : shape (zone, 2)
        How much the shift would fall without each zone. The zones' disagreement shows every kind of error, and how
        the errors of several pairs of images go together.
    noise
        The error that the unexplained variance gives, for its smoothness. It holds even if all detail is in one zone.
    """

    shift: Floats
    influence: Floats
    noise: float

    @property
    def error(self) -> float:
        """The root mean square distance from the true shift.

        Where the images differ in content, tiles that agree by chance gain weight, and each measure alone was found to
        be up to a third too small. So they are added, which overstates the error of plain noise by about half.
        """
        return math.hypot(np.linalg.norm(self.influence), self.noise)


class _Equations(NamedTuple):
    """For each tile, ``curvature @ shift = pull``, which is to hold in the weighted sum.

    `weight_slope` is the weight's derivative in the correlation, and `noise` the weighted pull's covariance.
    """

    pull: Floats
    curvature: Floats
    weight: Floats
    weight_slope: Floats
    noise: Floats


def remainder(pairs: Iterable[tuple[Tiled, Tiled]], grid: TileGrid) -> Remainder | None:
    """Measure one shift from pairs of a reference and a moving image; None if they do not settle it in both axes."""
    each_pair = [_equations(reference, moving) for reference, moving in pairs]
    tiles = _Equations(*map(np.concatenate, zip(*each_pair, strict=True)))
    pull = tiles.weight[:, None] * tiles.pull
    curvature = tiles.weight[:, None, None] * tiles.curvature
    weakest, strongest = np.linalg.eigvalsh(curvature.sum(0))
    if not weakest > _FAINTEST_VARIANCE * abs(strongest):
        return None
    inverse = np.linalg.inv(curvature.sum(0))
    misfit = tiles.pull - tiles.curvature @ inverse @ pull.sum(0)
    # Tiles that disagree gain weight as the images move their way, so the sum is less steep than its curvature says.
    softening = tiles.weight_slope @ ((misfit @ inverse) * misfit).sum(1) / 2
    response = inverse / (1 - min(float(softening), _MOST_SOFTENING))
    membership = np.tile(grid.zones(), len(each_pair)) == np.arange(_ZONES_ACROSS**2)[:, None]
    # A zone draws the answer towards itself, and so hides that share of its misfit.
    leverage = (membership @ (curvature * inverse).sum((1, 2)) / 2).clip(0, _MOST_LEVERAGE)
    return Remainder(
        shift=response @ pull.sum(0),
        influence=membership @ (tiles.weight[:, None] * misfit) @ response / (1 - leverage)[:, None],
        noise=math.sqrt(max(np.trace(response @ tiles.noise.sum(0) @ response), 0)),
    )


def _equations(reference: Tiled, moving: Tiled) -> _Equations:
    """Linearise each tile's correlation in the shift: one step of Gauss and Newton's method."""
    products, pixels = _shared_products(reference, moving)
    # Each image's values become a unit vector, and its slopes what a shift does to that vector.
    transform = np.zeros_like(products)
    for value, slopes in ((0, [1, 2]), (3, [4, 5])):
        variance = np.maximum(products[:, value, value], 0)
        variance += _FAINTEST_VARIANCE * variance.mean() + np.finfo(np.float32).tiny
        length = np.sqrt(variance)[:, None]
        transform[:, [value, *slopes], [value, *slopes]] = 1 / length
        transform[:, slopes, value] = -products[:, slopes, value] / length**3
    products = transform @ products @ transform.swapaxes(1, 2)
    correlation = products[:, 0, 3].clip(-1, 1)
    pull = (products[:, 1:3, 3] - products[:, 4:6, 0]) / 2
    # Slopes are multiplied across the images, so that their own noise adds nothing.
    curvature = (products[:, 1:3, 4:6] + products[:, 4:6, 1:3]) / 2
    own_slopes = (products[:, 1:3, 1:3] + products[:, 4:6, 4:6]) / 2
    unexplained = 1 - correlation**2
    # The likelihood weights by r / (1 - r²). A further r² silences the tiles that agree only by chance.
    spread = unexplained + _LEAST_UNEXPLAINED
    weight = pixels * correlation**3 / spread
    weight_slope = pixels * correlation**2 * (3 * spread + 2 * correlation**2) / spread**2
    area = _area_of_one_error(unexplained, own_slopes - correlation[:, None, None] * curvature, weight)
    noise = weight**2 * unexplained * area / np.maximum(pixels, 1)
    return _Equations(pull, curvature, weight, weight_slope, noise[:, None, None] * own_slopes)


def _area_of_one_error(unexplained: Floats, unexplained_slopes: Floats, weight: Floats) -> float:
    """Return the pixels that hold one independent value of what two images do not share. The smoother, the more.

    Noise that is blurred by a Gaussian of width s has one in 4 pi s², and its squared gradient is its variance over s².
    Each image has half of the unexplained variance, shape (tile,), and the `unexplained_slopes`, shape (tile, 2, 2).
    """
    gradient = 2 * np.abs(weight) @ np.trace(unexplained_slopes, axis1=1, axis2=2)
    variance = np.abs(weight) @ unexplained
    return 4 * math.pi * max(variance / gradient if gradient > 0 else 0, _SMOOTHING_PX**2)


def _shared_products(reference: Tiled, moving: Tiled) -> tuple[Floats, NDArray[np.intp]]:
    """Return the sums of products of both images' planes, shape (tile, 6, 6), and the count of pixels they share."""
    crossed = reference.planes @ moving.planes.swapaxes(1, 2)
    products = np.block([[reference.products, crossed], [crossed.swapaxes(1, 2), moving.products]])
    shared = reference.valid & moving.valid
    uneven = (reference.valid != moving.valid).any(1)
    planes = _without_ramps(np.concatenate([reference.planes[uneven], moving.planes[uneven]], 1), shared[uneven])
    products[uneven] = planes @ planes.swapaxes(1, 2)
    return products.astype(float), np.count_nonzero(shared, axis=1)


def _without_ramps(planes: Image, valid: Flags) -> Image:
    """Take from each plane, shape (tile, plane, pixel), the ramp that fits its valid pixels; the rest become zero."""
    side = math.isqrt(valid.shape[1])
    down, right = np.indices((side, side)).reshape(2, -1) - (side - 1) / 2
    ramps = np.array([np.ones(side * side), down, right], np.float32)
    np.copyto(planes, 0, where=~valid[:, None])
    normal = (valid.astype(np.float32) @ (ramps[:, None] * ramps).reshape(9, -1).T).reshape(-1, 3, 3)
    fitted = (planes @ ramps.T) @ np.linalg.inv(normal + _RIDGE * np.eye(3)).astype(np.float32)
    np.subtract(planes, fitted @ ramps, out=planes, where=valid[:, None])
    return planes
