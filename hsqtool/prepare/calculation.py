"""The function of ``calc``."""

import keyword
import math
from collections.abc import Mapping, Sequence

import numpy as np

from hsqtool.cube.bands import MAP_QUANTITIES, band_numbers, uneven_setting
from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError, UsageError, refuse_misuse
from hsqtool.cube.match import check_same_pixel_size, check_same_pixels
from hsqtool.cube.meta import Meta
from hsqtool.cube.parallel import Progress
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions
from hsqtool.cube.result import Result
from hsqtool.prepare.expressions import RESERVED_NAMES, CubeBands, Expression, blocks_held, evaluate, parse, terms_of
from hsqtool.prepare.meanings import CALCULATED, Meaning, check_comparable, check_scaled_alike, meaning_of
from hsqtool.prepare.profiles import line_profile
from hsqtool.prepare.smoothing import smoothed, smoothed_spectra

MAIN = "a"
"""What expressions call the main input."""
OTHER = "b"
"""And a second cube that is given no name."""
MAX_EXPRESSIONS = 64
MAX_OTHERS = 8
_USUAL_BLOCKS_HELD = 4  # by a plain step; a formula that holds more gets smaller blocks, or fewer threads


def calc(
    source: CubeLike,
    *,
    expression: str | Sequence[str] | None = None,
    other: CubeLike | Mapping[str, CubeLike] | None = None,
    smooth_px: float | None = None,
    smooth_mm: float | None = None,
    smooth_nm: float | None = None,
    profile: Sequence[float] | None = None,
    profile_width: int = 1,
    quantity: str | None = None,
    units: str | None = None,
    reading: ReadOptions = AS_STATED,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """Do arithmetic on bands and cubes, smooth them, or take a line profile.

    Every input is smoothed first, then the expressions are computed, and last the profile is taken.

    Parameters
    ----------
    source
        Any cube. Expressions call it ``a``.
    expression
        ``[NAME=]FORMULA``, such as ``"ratio=a[635nm]/a[700nm]"`` or ``"-log10(a)"``; see docs/calc.md. Several give a
        band each. A formula is parsed, and never run as code.
    other
        A second cube, ``b``, or several by name. Each has the pixels of `source`, or is one spectrum.
    smooth_px, smooth_mm, smooth_nm
        The standard deviation of a Gaussian: across the image, in pixels or in mm, and along the spectrum.
    profile, profile_width
        A line, ``(x0, y0, x1, y1)`` in pixels from the top left corner, and how many pixels are averaged across it.
    quantity, units
        What the result is. By default it keeps what is still true of it, and its quantity is otherwise ``calculated``.

    Returns
    -------
    Result
        Its cube is float32, shape (row, column, band) or, for a profile, (point, 1, band). It is NaN where a value that
        it draws on is invalid or saturated, and where a step has no finite result, as in a division by zero.

    Examples
    --------
    >>> np.asarray(calc(np.array([[[6.0, 2.0], [1.0, 0.0]]]), expression="a[0] / a[1]")).tolist()
    [[[3.0], [nan]]]
    """
    texts = [expression] if isinstance(expression, str) else list(expression or ())
    others = dict(other) if isinstance(other, Mapping) else {} if other is None else {OTHER: other}
    widths = [width for width in (smooth_px, smooth_mm, smooth_nm) if width is not None]
    refuse_misuse(
        (not (texts or widths) and profile is None, "give --expression, a --smooth option or --profile"),
        (len(texts) > MAX_EXPRESSIONS, f"there can be {MAX_EXPRESSIONS} expressions at most"),
        (len(others) > MAX_OTHERS, f"there can be {MAX_OTHERS} other cubes at most"),
        (smooth_px is not None and smooth_mm is not None, "give --smooth-px or --smooth-mm, not both"),
        (not all(0 < width < math.inf for width in widths), "a width to smooth by is a number above zero"),
        (profile_width != 1 and profile is None, "--profile-width needs --profile"),
    )
    expressions = [parse(text) for text in texts]
    _check_names(expressions, list(others))
    cubes = {MAIN: reading.open(source)} | {name: _opened(each, reading) for name, each in others.items()}
    _check_same_place(cubes)
    sigma_px = smooth_px if smooth_mm is None else smooth_mm / _pixel_size_mm(cubes[MAIN])
    cubes = {name: _smoothed(cube, sigma_px, smooth_nm, is_main=name == MAIN) for name, cube in cubes.items()}
    cube = _computed(expressions, cubes) if expressions else cubes[MAIN]
    if profile is not None:
        cube = line_profile(cube, profile, width_px=profile_width, threads=threads, progress=progress)
        if cube.shape[2] == 1 and cube.meta.wavelength_nm is not None:  # a table would give each point a column
            name = expressions[0].label if expressions else "value"
            cube = cube.with_meta(band_name=[name], wavelength_nm=None, excitation_nm=None, fwhm_nm=None)
    cube = cube.with_meta(quantity=quantity or cube.meta.quantity, units=units or cube.meta.units)
    return Result(
        cube=cube,
        figures={"quantity": cube.meta.quantity, "units": cube.meta.units},
        remedy="look for a division by zero, a logarithm of a negative number, or invalid inputs",
    )


def _selections(expressions: Sequence[Expression]) -> list[CubeBands]:
    return [term for each in expressions for term in terms_of(each.tree) if isinstance(term, CubeBands)]


def _check_names(expressions: Sequence[Expression], others: Sequence[str]) -> None:
    used = {bands.cube for bands in _selections(expressions)}
    for name in others:
        is_free = name.isidentifier() and not keyword.iskeyword(name) and name not in (MAIN, *RESERVED_NAMES)
        refuse_misuse(
            (not is_free, f"--other cannot be called {name}"),
            (name not in used, f"no expression uses the other cube, {name}"),
        )
    if unknown := used - {MAIN, *others}:
        raise UsageError(f"there is no cube {min(unknown)}; a band is written a[NAME], and --other adds a cube")


def _opened(other: CubeLike, reading: ReadOptions) -> Cube:
    """Open another cube. Raw counts saturate where those of the main input are said to."""
    cube = reading.open_beside(other)
    if reading.saturation_level is not None and cube.meta.quantity in (None, "counts"):
        cube = cube.with_meta(saturation_level=reading.saturation_level)
    return cube


def _is_one_spectrum(cube: Cube) -> bool:
    return cube.shape[:2] == (1, 1)


def _check_same_place(cubes: Mapping[str, Cube]) -> None:
    images = [cube for name, cube in cubes.items() if name == MAIN or not _is_one_spectrum(cube)]
    for image in images[1:]:
        check_same_pixels(images[0], image)
    check_same_pixel_size(images)


def _pixel_size_mm(cube: Cube) -> float:
    if cube.meta.pixel_size_mm is None:
        raise DataError(f"{cube.name}: --smooth-mm needs its pixel size; set it with 'hsqtool convert --pixel-size-mm'")
    return cube.meta.pixel_size_mm


def _smoothed(cube: Cube, sigma_px: float | None, sigma_nm: float | None, *, is_main: bool) -> Cube:
    """Smooth a cube. One beside the main input may lack a spectrum or an image, and is then left so."""
    if sigma_nm and (is_main or cube.shape[2] > 1):
        cube = smoothed_spectra(cube, sigma_nm)
    if sigma_px and is_main and cube.meta.quantity == "mask":
        cube = cube.with_meta(quantity=CALCULATED)
    if sigma_px and (is_main or not (_is_one_spectrum(cube) or cube.meta.quantity == "mask")):
        cube = smoothed(cube, sigma_px)
    return cube


def _computed(expressions: Sequence[Expression], cubes: Mapping[str, Cube]) -> Cube:
    numbers = {bands: _numbers(bands, cubes[bands.cube]) for bands in _selections(expressions)}
    meanings = [meaning_of(each.tree, cubes, numbers) for each in expressions]
    for each, meaning in zip(expressions, meanings, strict=True):
        if len(expressions) > 1 and meaning.count > 1:
            raise DataError(f"several expressions give one band each, but {each.text[:60]!r} gives {meaning.count}")
    _check_scales(cubes, numbers, is_band_by_band=meanings[0].count > 1)
    used = {name: _bands_used(name, numbers) or [0] for name in cubes}  # a cube that is not used still gives the pixels
    among_used = {bands: np.searchsorted(used[bands.cube], chosen).tolist() for bands, chosen in numbers.items()}
    main, *others = (cube.select_bands(used[name]) for name, cube in cubes.items())

    def compute(*blocks: Block) -> Block:
        named = dict(zip(cubes, blocks, strict=True))
        results = [evaluate(each.tree, named, among_used) for each in expressions]
        whole = [np.broadcast_to(result, (*blocks[0].shape[:2], result.shape[2])) for result in results]
        return np.concatenate(whole, axis=2)

    meta = _meta(expressions, meanings, cubes[MAIN])
    result = main.derive(compute, *others, meta=meta, bands=sum(each.count for each in meanings))
    held = len(cubes) + max(blocks_held(each.tree) for each in expressions)
    return result.replace(row_cost=result.row_cost * math.ceil(held / _USUAL_BLOCKS_HELD))


def _numbers(bands: CubeBands, cube: Cube) -> list[int]:
    return list(range(cube.shape[2])) if bands.selector is None else band_numbers(cube, bands.selector)


def _bands_used(name: str, numbers: Mapping[CubeBands, list[int]]) -> list[int]:
    """Return, in order, the bands of one cube that any selection takes."""
    return sorted({number for bands, chosen in numbers.items() if bands.cube == name for number in chosen})


def _check_scales(cubes: Mapping[str, Cube], numbers: Mapping[CubeBands, list[int]], *, is_band_by_band: bool) -> None:
    """Refuse bands, or cubes of one quantity, that a setting scales differently, however the formula mixes them."""
    alike: dict[str | None, list[Cube]] = {}
    for name, cube in cubes.items():
        own = [bands for bands in numbers if bands.cube == name]
        used = _bands_used(name, numbers)
        stays_apart = is_band_by_band and all(bands.selector is None and not bands.is_reduced for bands in own)
        if not stays_apart and (setting := uneven_setting(cube, used)):
            raise DataError(
                f"{cube.name}: the bands to be combined differ in {setting}; 'hsqtool calibrate' them first"
            )
        if used:
            alike.setdefault(cube.meta.quantity, []).append(cube.select_bands(used))
    calculated = alike.pop(CALCULATED, [])  # which may have been of any quantity
    for parts in alike.values():
        check_comparable(parts)
        if calculated:
            check_scaled_alike([*parts, *calculated])
    check_scaled_alike(calculated)


def _meta(expressions: Sequence[Expression], meanings: Sequence[Meaning], main: Cube) -> Meta:
    """Return the result's metadata. It has the main input's pixels, and only as much of a meaning as is left."""
    first = meanings[0]
    signal = first.signal
    is_on_one_scale = all(each.scale() == first.scale() for each in meanings)
    has_its_units = all(each.has_its_units and each.units == first.units for each in meanings)
    # A multiple of a signal has other units, but any exposure or gain that scaled the signal still scales it.
    if signal is None or not is_on_one_scale or not (has_its_units or signal.meta.undivided()):
        meta = main.meta.for_result(quantity=CALCULATED)
    else:
        meta = main.meta.with_signal_of(signal.meta)
        has_its_bands = len(meanings) == 1 and first.count == signal.shape[2]
        is_only_chosen = has_its_units and all(each.is_unchanged for each in meanings)
        is_unchanged = is_only_chosen and first.count in (1, signal.shape[2])
        if is_unchanged and has_its_bands and expressions[0].name is None:
            return meta
        is_described_by_names = meta.quantity in MAP_QUANTITIES  # and the bands get new ones
        quantity = meta.quantity if is_unchanged and not is_described_by_names else CALCULATED
        if not (has_its_bands and first.count > 1):
            meta = meta.for_mixture([""] * sum(each.count for each in meanings))
        meta = meta.replace(quantity=quantity, units=first.units if has_its_units else None)
    if first.bands is not None and first.count > 1:
        axes = first.bands.meta
        meta = meta.replace(wavelength_nm=axes.wavelength_nm, excitation_nm=axes.excitation_nm, fwhm_nm=axes.fwhm_nm)
    return meta.replace(band_name=_band_names(expressions, meanings))


def _band_names(expressions: Sequence[Expression], meanings: Sequence[Meaning]) -> list[str] | None:
    """Name each band by its expression. An input's name alone, such as ``uncertainty_uM``, would no longer be true."""
    labels = [each.label for each in expressions]
    bands = meanings[0].bands
    if bands is None or bands.shape[2] == 1:
        return labels
    if bands.meta.band_name is None:
        return None
    return [f"{labels[0]} ({name})" for name in bands.meta.band_name]
