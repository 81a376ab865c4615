"""The order of a folder's images, and the wavelengths and exposures that their names state."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError, note
from hsqtool.cube.units import MS_PER_UNIT, spell_micro

_NUMBER = r"\d+(?:[.,p]\d+)?"
_NUMBER_AND_UNIT = re.compile(rf"({_NUMBER})[ _]?(nm|(?:{'|'.join(MS_PER_UNIT)})(?![a-z]))?")
_SHORTEST_NM = 200
_LONGEST_NM = 2500


def in_band_order(paths: Sequence[Path], folder: Path) -> tuple[list[Path], list[float] | None]:
    """Sort files by the wavelengths in their names, and return those too; or else by their numbers."""
    if len({re.sub(_NUMBER, "#", path.stem.lower()) for path in paths}) > 1:
        raise DataError(
            f"{folder}: its images are not one numbered series ({paths[0].name} to {paths[-1].name});"
            " move the others out"
        )
    numbers, units = _numbers_in(paths)
    wavelengths = _wavelengths(numbers, units, folder)
    if wavelengths is None:
        return [path for _, path in sorted(zip(numbers.tolist(), paths, strict=True))], None
    order = np.argsort(wavelengths)
    return [paths[index] for index in order], wavelengths[order].tolist()


def exposures_ms(paths: Sequence[Path], folder: Path, *, is_spectral: bool) -> NDArray[np.float64] | None:
    """Return the exposures in the names of a series. Unless it `is_spectral`, its times may be those of a clock."""
    numbers, units = _numbers_in(paths)
    times = [column * MS_PER_UNIT[unit] for column, unit in zip(numbers.T, units, strict=True) if unit in MS_PER_UNIT]
    if not times:
        return None
    if len(times) > 1 or times[0].min() <= 0 or not is_spectral:
        note(f"{folder}: the times in its file names may not be exposures, so they are not used")
        return None
    note(f"{folder}: the times in its file names are taken as exposures, {times[0][0]:g} ms for the first band")
    return times[0]


def _numbers_in(paths: Sequence[Path]) -> tuple[NDArray[np.float64], list[str]]:
    """Return the numbers in the names of a series, shape (file, number in its name), and the unit after each."""
    found = [_NUMBER_AND_UNIT.findall(spell_micro(path.stem).lower()) for path in paths]
    numbers = np.array([[re.sub("[,p]", ".", digits) for digits, _ in in_name] for in_name in found], float)
    return numbers, [unit for _, unit in found[0]]


def _wavelengths(numbers: NDArray[np.float64], units: Sequence[str], folder: Path) -> NDArray[np.float64] | None:
    """Return the one column of `numbers`, shape (file, number in its name), that can be wavelengths."""
    columns = list(zip(numbers.T, units, strict=True))
    in_nm = [column for column, unit in columns if unit == "nm" and _is_plausible(column)]
    if in_nm or any(unit == "nm" and np.ptp(column) for column, unit in columns):
        return in_nm[0] if len(in_nm) == 1 else None
    bare = [column for column, unit in columns if not unit and _is_plausible(column) and _is_a_sweep(column)]
    if len(bare) != 1:
        return None
    note(f"{folder}: the numbers in its file names are taken as wavelengths in nm")
    return bare[0]


def _is_plausible(column: NDArray[np.float64]) -> bool:
    is_in_range = bool(column.min() >= _SHORTEST_NM and column.max() <= _LONGEST_NM)
    return is_in_range and len(set(column)) == len(column)


def _is_a_sweep(column: NDArray[np.float64]) -> bool:
    """Tell whether numbers are evenly spaced, unlike exposures, and do not merely count."""
    steps = np.diff(np.sort(column))
    return bool(steps.size and np.allclose(steps, steps[0]) and steps[0] != 1)
