"""Checks that inputs belong together. What is unknown is taken to agree."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.pixel_size import is_same_size

WAVELENGTH_TOLERANCE_NM = 0.5
_UNCORRECTED = [1.0]  # as are the spectra of release 1.0.0, which records no polynomial


def check_quantity(cube: Cube, *expected: str, remedy: str) -> None:
    """Refuse a cube that says it holds something else."""
    if cube.meta.quantity not in (None, *expected):
        raise DataError(f"{cube.name}: holds {cube.meta.quantity} where {expected[0]} is needed; {remedy}")


def check_same_pixels(cube: Cube, other: Cube) -> None:
    """Refuse cubes of different sizes, different crops or differently labelled rows."""
    if other.shape[:2] != cube.shape[:2]:
        raise DataError(
            f"{other.name}: is {other.shape[0]} x {other.shape[1]} but {cube.name} is"
            f" {cube.shape[0]} x {cube.shape[1]}; crop and bin them alike"
        )
    check_same_crop(cube, other, "first_row", "first_column")
    mine, theirs = cube.meta.row_label.get("name"), other.meta.row_label.get("name")
    if mine is not None and theirs is not None and set(mine) == set(theirs) and not np.array_equal(mine, theirs):
        raise DataError(f"{other.name}: has the spectra of {cube.name} in another order; order them alike")


def check_same_pixel_size(cubes: Sequence[Cube]) -> None:
    """Refuse cubes that are to be laid over each other, but whose pixels differ in size."""
    known = [(cube.name, size) for cube in cubes if (size := cube.meta.pixel_size_mm)]
    for name, size in known[1:]:
        if not is_same_size(size, known[0][1]):
            raise DataError(
                f"{name}: has pixels of {size:g} mm but {known[0][0]} of {known[0][1]:g} mm; bin them alike, or"
                " correct one with 'hsqtool convert --pixel-size-mm'"
            )


def check_same_crop(cube: Cube, other: Cube, *fields: str) -> None:
    """Refuse cubes that were cut from different places, or binned differently."""
    own, binning = cube.meta.binning, other.meta.binning
    cropped = any(meta.first_column is not None for meta in (cube.meta, other.meta))
    if (own or 1) != (binning or 1) and (cropped or None not in (own, binning)):
        raise DataError(f"{other.name}: is binned by {binning or 1:g} but {cube.name} by {own or 1:g}; bin them alike")
    _check_same_origin(cube, other, *fields)


def _check_same_origin(cube: Cube, other: Cube, *fields: str) -> None:
    for field in fields:
        mine, theirs = getattr(cube.meta, field), getattr(other.meta, field)
        if None not in (mine, theirs) and mine != theirs:
            axis = field.removeprefix("first_")
            raise DataError(
                f"{other.name}: was cropped from {axis} {theirs} but {cube.name} from {mine}; crop them alike"
            )


def drawing_on(drawing: Cube, cube: Cube, plane_of: Callable[[Block], NDArray[Any]]) -> NDArray[Any]:
    """Return a mask or label image on the pixels of a cube, shape (row, column). It may be drawn before binning,
    or on a photograph that is finer by a whole factor.

    A bin then has the value that all its pixels share, and otherwise zero. `plane_of` turns a block of the drawing
    into flags or labels, shape (row, column).
    """
    rows, columns, _ = cube.shape
    step = _drawn_scale(drawing, cube)
    plane = np.concatenate([plane_of(block) for block in drawing.blocks()])
    if step == 1:
        return plane
    bins = plane[: rows * step, : columns * step].reshape(rows, step, columns, step)
    corners = bins[:, :1, :, :1]
    return corners[:, 0, :, 0] * (bins == corners).all((1, 3))


def _drawn_scale(drawing: Cube, cube: Cube) -> int:
    """Return how many pixels of a drawing span one of a cube."""
    size = cube.shape[:2]
    height, width, _ = drawing.shape
    binning = cube.meta.binning or 1
    scale = 1 if (height, width) == size or binning % 1 else int(binning)
    if (height // scale, width // scale) != size and (times := _times_finer(drawing, cube)):
        note(
            f"{drawing.name}: has {times} x {times} pixels for each of the cube's, and is taken to show the same field"
        )
        return times
    if (height // scale, width // scale) != size:
        is_turned = size in ((width, height), (width // scale, height // scale))
        remedy = "it is transposed" if is_turned else "crop and bin them alike"
        raise DataError(f"{drawing.name}: is {height} x {width} but {cube.name} is {size[0]} x {size[1]}; {remedy}")
    _check_same_origin(cube, drawing, "first_row", "first_column")
    return scale


def _times_finer(drawing: Cube, cube: Cube) -> int | None:
    """Return the whole factor by which an image, such as a photograph, is finer than a cube. Neither may be a crop."""
    rows, columns, _ = cube.shape
    times = drawing.shape[1] // columns
    is_cropped = any(meta.first_row is not None or meta.first_column is not None for meta in (drawing.meta, cube.meta))
    return times if drawing.shape[:2] == (rows * times, columns * times) and not is_cropped else None


def check_same_bands(cube: Cube, other: Cube) -> None:
    """Refuse cubes with different numbers of bands, wavelengths or excitations, or counts on different scales."""
    if other.shape[2] != cube.shape[2]:
        raise DataError(f"{other.name}: has {other.shape[2]} bands but {cube.name} has {cube.shape[2]}")
    _check_same_names(cube, other)
    _check_same_linearity(cube, other)
    for field in ("wavelength_nm", "excitation_nm"):
        mine, theirs = getattr(cube.meta, field), getattr(other.meta, field)
        if mine is not None and theirs is not None and (wrong := np.flatnonzero(differ(mine, theirs))).size:
            raise DataError(
                f"{other.name}: band {wrong[0]} has {field} {theirs[wrong[0]]:g} but that of {cube.name} has"
                f" {mine[wrong[0]]:g}; 'hsqtool convert --resample-nm' puts them on one axis"
            )


def _check_same_names(cube: Cube, other: Cube) -> None:
    """Refuse named bands in another order or, without wavelengths, sets of which only some names agree."""
    mine = cube.meta.band_name
    theirs = other.meta.band_name
    if mine is None or theirs is None or np.array_equal(mine, theirs):
        return
    if set(mine) == set(theirs) or (cube.meta.wavelength_nm is None and set(mine) & set(theirs)):
        band = int(np.argmax(mine != theirs))
        raise DataError(
            f"{other.name}: band {band} is {theirs[band]} but that of {cube.name} is {mine[band]};"
            " 'hsqtool convert --bands' chooses and orders them"
        )


def _check_same_linearity(cube: Cube, other: Cube) -> None:
    """Refuse counts of one spectrometer that were corrected differently for its non-linearity."""
    mine = _counting_detector(cube)
    theirs = _counting_detector(other)
    if "serial" not in mine or mine["serial"] != theirs.get("serial"):
        return
    own, their = (detector.get("nonlinearity_polynomial", _UNCORRECTED) for detector in (mine, theirs))
    if own != their:
        raise DataError(
            f"{other.name}: was taken with the nonlinearity_polynomial {their} but {cube.name} with {own};"
            " take scans and their references with the same one"
        )


def _counting_detector(cube: Cube) -> dict[str, Any]:
    """Return what ``acquire`` recorded of the detector of raw counts. Another program's history may hold anything."""
    found: Any = cube.meta.history[0] if cube.meta.history and cube.meta.quantity == "counts" else {}
    for key in ("devices", "detector"):
        found = found[key] if isinstance(found.get(key), dict) else {}
    return dict(found)


def differ(first_nm: NDArray[np.float64], second_nm: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Tell where wavelengths differ by more than rounding."""
    return np.abs(first_nm - second_nm) > WAVELENGTH_TOLERANCE_NM


def wavelengths_of(cube: Cube, wanted_by: str) -> NDArray[np.float64]:
    """Return a cube's wavelengths, which must be known."""
    if cube.meta.wavelength_nm is None:
        raise DataError(
            f"{cube.name}: has no wavelengths, which {wanted_by} needs;"
            " set them with 'hsqtool convert --wavelengths-nm'"
        )
    return cube.meta.wavelength_nm


def bands_within(cube: Cube, range_nm: tuple[float, float], wanted_by: str) -> NDArray[np.intp]:
    """Return the bands in a range, ends included, or the band at one wavelength."""
    own, (low, high) = wavelengths_of(cube, wanted_by), range_nm
    if low == high:
        return find_bands(cube, np.array([low]), wanted_by)
    index = np.flatnonzero((own >= low - 1e-6) & (own <= high + 1e-6))
    if not index.size:
        raise DataError(
            f"{cube.name}: has no band from {low:g} to {high:g} nm, which {wanted_by} needs;"
            f" it covers {own.min():g} to {own.max():g} nm"
        )
    return index


def curve_at(cube: Cube, curves: Cube) -> NDArray[np.float64]:
    """Return point spectra, such as a library or a certificate, at a cube's bands: ``(spectrum, band)``.

    They are interpolated linearly, and never extrapolated.
    """
    if curves.shape[1] != 1:
        raise DataError(f"{curves.name}: is an image where a table of spectra is needed")
    values, known, own = curves.load()[:, 0].astype(float), curves.meta.wavelength_nm, cube.meta.wavelength_nm
    if known is None or (own is not None and own.shape == known.shape and np.allclose(own, known, atol=1e-3)):
        check_same_bands(cube, curves)
        return values
    own, order = wavelengths_of(cube, curves.name), np.argsort(known)
    if np.any(np.diff(known[order]) == 0):
        raise DataError(f"{curves.name}: lists a wavelength twice, and does not have the bands of {cube.name}")
    if own.min() < known.min() - WAVELENGTH_TOLERANCE_NM or own.max() > known.max() + WAVELENGTH_TOLERANCE_NM:
        raise DataError(
            f"{curves.name}: covers {known.min():g} to {known.max():g} nm but {cube.name} has {own.min():g} to"
            f" {own.max():g}; extend it, or keep fewer bands with 'hsqtool convert --range-nm'"
        )
    return np.array([np.interp(own, known[order], curve[order]) for curve in values])


def find_bands(cube: Cube, wavelength_nm: NDArray[np.float64], wanted_by: str) -> NDArray[np.intp]:
    """Return the cube's band for each wavelength."""
    own = wavelengths_of(cube, wanted_by)
    if own.shape == wavelength_nm.shape and not differ(own, wavelength_nm).any():
        return np.arange(len(own))
    index = np.array([np.abs(own - wavelength).argmin() for wavelength in wavelength_nm])
    if (absent := wavelength_nm[differ(own[index], wavelength_nm)]).size:
        raise DataError(
            f"{cube.name}: has no band at {absent[0]:g} nm, which {wanted_by} needs (it covers {own.min():g} to"
            f" {own.max():g} nm); 'hsqtool convert --resample-nm' interpolates between bands"
        )
    if repeated := [value for value in own[index] if np.count_nonzero(own == value) > 1]:
        raise DataError(f"{cube.name}: has several bands at {repeated[0]:g} nm; choose with 'hsqtool convert --bands'")
    return index
