"""The function of ``mask``."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.bands import band_numbers, main_bands, uneven_setting
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note, refuse_misuse
from hsqtool.cube.match import check_quantity
from hsqtool.cube.parallel import Progress
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions, read_mask
from hsqtool.cube.result import Result
from hsqtool.numerics.arrays import Flags
from hsqtool.numerics.drawings import read_region
from hsqtool.numerics.shapes import union
from hsqtool.prepare import masks
from hsqtool.prepare.defaults import GLARE_EXCESS, MOST_PARTS
from hsqtool.prepare.levels import Levels, read_levels
from hsqtool.prepare.planes import StoredPlane, strips

MAX_PIXELS = 70_000_000
"""The largest image. Finding glare and filling holes hold 5 bytes a pixel, which this keeps within 600 MB in all."""
_LARGE_PIXELS = 16_000_000
_THREADS_IF_LARGE = 2  # each keeps about 25 MB from the allocator after its work, which the planes then need
_BEYOND_REFLECTANCE = 1.5  # a fraction passes it only in highlights


def mask(
    source: CubeLike,
    *,
    band: str | int | None = None,
    above: float | None = None,
    below: float | None = None,
    otsu: bool = False,
    share_of_max: float | None = None,
    inside: str | Sequence[str] | None = None,
    outside: str | Sequence[str] | None = None,
    mask: CubeLike | None = None,
    no_glare: bool = False,
    glare_excess: float = GLARE_EXCESS,
    max_novelty: float | None = None,
    fill_holes: bool = False,
    shrink: int = 0,
    largest: int | None = None,
    grow: int = 0,
    invert: bool = False,
    reading: ReadOptions = AS_STATED,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """Make a mask: 1 where a pixel passes every test, and 0 elsewhere.

    Pixels are selected by `inside`, `above`, `below`, `otsu` and `share_of_max`. Then come `fill_holes`, `shrink`,
    `grow`, `largest` and `invert`. Last, invalid and saturated pixels, `outside`, `mask`, glare and novelty are left
    out, so that nothing brings them back.

    Parameters
    ----------
    source
        Any cube.
    band
        What the level is: a name, a number from 0, ``"635nm"``, or the mean of ``"620:640nm"``. By default a map's
        concentration, or else the mean of the bands.
    above, below, otsu
        Select the pixels above or below a level, in the cube's units; or the brighter ones, by Otsu's threshold.
    share_of_max
        Select the pixels at or above this share, from 0 to 1, of the highest level that passes the other tests.
    inside, outside
        Regions to select and to leave out, such as ``"circle:32,32,8"`` or ``"RoiSet.zip:tumour"``.
    mask
        An image that is zero where pixels are to be left out.
    no_glare, glare_excess
        Leave out the highlights of a reflectance, which add this much to it.
    max_novelty
        Leave out a predicted map's pixels of higher novelty.
    fill_holes
        Add whatever the selection encloses.
    shrink, grow
        Move the edge inwards, and then outwards, by so many pixels.
    largest
        Keep this many of the largest parts, numbered from 1 from left to right.
    invert
        Keep what was not selected.

    Returns
    -------
    Result
        Its cube is uint8, shape (row, column, 1), and never NaN. Its figures are the pixels ``kept``, those with
        ``glare``, and the ``threshold`` of `otsu` or `share_of_max`. An empty mask is refused.

    Examples
    --------
    >>> mask(np.array([[[1.0], [5.0], [np.nan], [7.0]]]), above=2).cube.read().ravel().tolist()
    [0, 1, 0, 1]
    """
    refuse_misuse(
        (min(shrink, grow) < 0, "--shrink and --grow are 0 or more pixels"),
        (largest is not None and not 1 <= largest <= MOST_PARTS, f"--largest is 1 to {MOST_PARTS}"),
        (not glare_excess > 0, "--glare-excess must be above zero"),
        (share_of_max is not None and not 0 < share_of_max <= 1, "--share-of-max is above 0, and at most 100%"),
        (share_of_max is not None and otsu, "--share-of-max and --otsu each set the threshold; give one"),
    )
    cube = reading.open(source)
    bands = main_bands(cube) if band is None or band == "" else band_numbers(cube, str(band))
    if setting := uneven_setting(cube, list(bands)):
        raise DataError(
            f"{cube.name}: its bands differ in {setting}, so their mean has no scale; choose one with --band, or divide"
            " it out with 'hsqtool calibrate'"
        )
    if (pixels := cube.shape[0] * cube.shape[1]) > MAX_PIXELS:
        raise DataError(
            f"{cube.name}: {pixels:,} pixels is past the limit of {MAX_PIXELS:,} for a mask; bin or crop it first with"
            " 'hsqtool convert'"
        )
    if no_glare:
        check_quantity(cube, "reflectance", remedy="find glare in the result of 'hsqtool calibrate --white'")
    # The drawings are read before the cube, so that a wrong one is refused at once, and are put away meanwhile.
    drawn = StoredPlane.of(_covered(inside, cube), cube.name) if inside else None
    left_out = [StoredPlane.of(_covered(outside, cube), cube.name)] if outside else []
    if mask is not None:
        left_out.append(StoredPlane.of(~read_mask(mask, cube), cube.name))
    if pixels > _LARGE_PIXELS:
        threads = min(threads or _THREADS_IF_LARGE, _THREADS_IF_LARGE)
    levels = read_levels(
        cube, bands, darkest=no_glare, novelty=max_novelty is not None, threads=threads, progress=progress
    )
    figures: dict[str, float] = {}
    if levels.darkest:
        _check_is_fraction(levels, cube.name)
        left_out.append(StoredPlane.of(masks.glare(levels.darkest, excess=glare_excess), cube.name))
        figures["glare"] = sum(int(np.count_nonzero(left_out[-1][rows])) for rows in strips(cube.shape[:2]))
    allowed = _allowed(levels, left_out, max_novelty)
    selected = _selected(levels, drawn, above, below)
    if otsu:
        figures["threshold"] = _select_by_otsu(levels, selected, allowed)
    if share_of_max is not None:
        figures["threshold"] = _select_by_share(levels, selected, allowed, share_of_max, cube.name)
    if fill_holes:
        selected = masks.fill_holes(selected)
    for distance in filter(None, (-shrink, grow)):
        selected = masks.grown(selected, distance)
    numbered = masks.largest_parts(selected, largest) if largest else selected.view(np.uint8)
    if invert:
        numbered = (numbered == 0).view(np.uint8)
    numbered *= allowed
    return _as_result(numbered, cube, figures)


def _covered(regions: str | Sequence[str], cube: Cube) -> Flags:
    """Return the pixels that are in any of the regions."""
    specs = [regions] if isinstance(regions, str) else regions
    return union([patch for spec in specs for _, patch in read_region(spec, cube)], cube.shape[:2])


def _check_is_fraction(levels: Levels, name: str) -> None:
    size = levels.total.shape
    too_bright = sum(np.count_nonzero(levels.mean(rows) > _BEYOND_REFLECTANCE) for rows in strips(size))
    if too_bright > size[0] * size[1] / 4:
        raise DataError(f"{name}: is not reflectance as a fraction; calibrate it with --white to find glare")


def _allowed(levels: Levels, left_out: Sequence[StoredPlane], max_novelty: float | None) -> Flags:
    """Return the pixels that may be kept: valid, not too novel, and in nothing that is left out."""
    allowed = np.empty(levels.total.shape, bool)
    for rows in strips(allowed.shape):
        allowed[rows] = ~np.isnan(levels.mean(rows))
        if levels.novelty and max_novelty is not None:
            allowed[rows] &= levels.novelty[rows] <= max_novelty
        for plane in left_out:
            allowed[rows] &= ~plane[rows]
    return allowed


def _selected(levels: Levels, drawn: StoredPlane | None, above: float | None, below: float | None) -> Flags:
    """Return the pixels that are in the drawn regions and between the levels, as far as those are given."""
    selected = drawn[:] if drawn else np.ones(levels.total.shape, bool)
    for rows in strips(selected.shape):
        if above is not None:
            selected[rows] &= levels.mean(rows) > above
        if below is not None:
            selected[rows] &= levels.mean(rows) < below
    return selected


def _select_by_otsu(levels: Levels, selected: Flags, allowed: Flags) -> float:
    """Narrow `selected` to the pixels above Otsu's threshold, and return that."""
    threshold = _threshold(levels, selected & allowed)
    note(f"Otsu's threshold is {threshold:.4g}")
    for rows in strips(selected.shape):
        selected[rows] &= levels.mean(rows) > threshold
    return threshold


def _select_by_share(levels: Levels, selected: Flags, allowed: Flags, share: float, name: str) -> float:
    """Narrow `selected` to the pixels that reach a share of their maximum, and return that level."""
    threshold = share * _highest(levels, selected & allowed, name)
    note(f"{100 * share:g}% of the maximum is {threshold:.4g}")
    for rows in strips(selected.shape):
        selected[rows] &= levels.mean(rows) >= threshold
    return threshold


def _threshold(levels: Levels, judged: Flags) -> float:
    """Return Otsu's threshold for some pixels, from an even sample of them."""
    step = np.count_nonzero(judged) // masks.OTSU_SAMPLE + 1
    sample = []
    passed = 0
    for rows in strips(judged.shape):
        values = levels.mean(rows)[judged[rows]]
        sample.append(values[-passed % step :: step].copy())
        passed += len(values)
    return masks.otsu_threshold(np.concatenate(sample))


def _highest(levels: Levels, judged: Flags, name: str) -> float:
    """Return the highest level of some pixels. It is refused if it borders on one that may have been higher."""
    peaks = []
    for rows in strips(judged.shape):
        candidates = np.where(judged[rows], levels.mean(rows), -np.inf)
        row, column = divmod(int(candidates.argmax()), judged.shape[1])
        peaks.append((float(candidates[row, column]), rows.start + row, column))
    highest, row, column = max(peaks)
    if not highest > 0:
        raise DataError(f"{name}: has no level above zero there, so --share-of-max has no maximum to go by")
    around = levels.mean(slice(max(row - 1, 0), min(row + 2, len(judged))))[:, max(column - 1, 0) : column + 2]
    if np.isnan(around).any():
        raise DataError(
            f"{name}: its highest valid level, {highest:.4g}, is next to an invalid or saturated pixel, so the maximum"
            " is unknown; give the threshold with --above"
        )
    return highest


def _as_result(numbered: NDArray[np.uint8], cube: Cube, figures: dict[str, float]) -> Result:
    kept = int(np.count_nonzero(numbered))
    if not kept:
        raise DataError(f"{cube.name}: no pixel passes every test; 'hsqtool roi' shows its levels")
    note(f"kept {kept:,} of {numbered.size:,} pixels ({kept / numbered.size:.1%})")
    meta = cube.meta.for_result(quantity="mask", band_name=["mask"])
    return Result(cube=Cube.from_array(numbered[..., None], meta, name=cube.name), figures=figures | {"kept": kept})
