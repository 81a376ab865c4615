"""Sorting a cube's spectra into measurements, each with a spectrum for every fibre of a probe."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.match import check_quantity, check_same_bands, wavelengths_of
from hsqtool.cube.meta import SETTINGS
from hsqtool.cube.signal import normalised
from hsqtool.invert.setup import ProbeSetup, check_simulated_probe
from hsqtool.numerics.arrays import Floats

MAX_VALUES = 5_000_000
_MAX_BANDS = 10_000
"""A fit of so many takes 500 MB. Spectrometers have up to 4,096."""
COLLECTED, RELATIVE = "collected_fraction", "reflectance"
_SAME_MM = 1e-3
_THICKNESS_LABELS = ("thickness_mm", "thickness1_mm")


@dataclass(frozen=True, eq=False)
class Measurements:
    """Spectra by measurement and fibre.

    Attributes
    ----------
    values, standard_error : (measurement, fibre, band)
        NaN where a fibre was not measured. The errors are zero unless a simulation states them.
    labels
        ``name``, and the row labels that have one value for each measurement.
    rows : (2, row)
        The measurement and the fibre of each of the cube's rows.
    """

    cube: Cube
    quantity: str | None
    values: Floats
    standard_error: Floats
    labels: dict[str, NDArray[Any]]
    rows: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def wavelength_nm(self) -> Floats:
        """The wavelength of each band."""
        return wavelengths_of(self.cube, "a probe's model")

    def times(self, factor: Floats, quantity: str) -> "Measurements":
        """Return the measurements times ``(fibre, band)`` factors, which make them another quantity."""
        values, errors = self.values * factor, self.standard_error * factor
        return dataclasses.replace(self, quantity=quantity, values=values, standard_error=errors)

    def thicknesses_mm(self, default: float | None) -> list[float | None]:
        """Return each measurement's own thickness, or else `default`."""
        key = next((key for key in _THICKNESS_LABELS if key in self.labels), None)
        own = _numbers(self.labels, key, self.cube.name) if key else np.full(len(self), np.nan)
        if default is not None and np.any(np.abs(own - default) > _SAME_MM):
            note(f"{self.cube.name}: its own {key} is used where it has one, and not --thickness-mm")
        return [default if np.isnan(value) else float(value) for value in own]


def read_measurements(cube: Cube, setup: ProbeSetup, standard: Cube | None = None) -> Measurements:
    """Sort point spectra, and divide them by those of a reflectance standard if there is one.

    Unlabelled spectra are the probe's fibres in order. Otherwise ``separation_mm`` tells the fibre, and ``name``,
    with ``time_min`` if there is one, the measurement.
    """
    check_quantity(cube, COLLECTED, RELATIVE, "counts", remedy="give the spectra of a reflectance probe")
    if standard is None:
        if cube.meta.quantity == "counts" or cube.dtype.kind != "f":
            raise DataError(f"{cube.name}: holds counts; subtract the dark, and give the standard's with --standard")
        return _sorted(cube, setup)
    if cube.meta.quantity == RELATIVE:
        raise DataError(f"{cube.name}: is relative to a standard already; leave out --standard")
    check_same_bands(cube, standard)
    sample, white = (_sorted(each, setup, normalise=True) for each in (cube, standard))
    known = [{key for key in SETTINGS if each.meta.setting(key) is not None} for each in (cube, standard)]
    if lone := known[0] ^ known[1]:
        raise DataError(f"only one of {cube.name} and {standard.name} states its {min(lone)}; state it for both")
    if len(white) > 1:
        raise DataError(f"{standard.name}: holds {len(white)} measurements, and a standard is one")
    return sample.times(1 / np.where(white.values[0] > 0, white.values[0], np.nan), RELATIVE)


def fibres_of(cube: Cube, setup: ProbeSetup) -> NDArray[np.intp]:
    """Return the number of each row's fibre."""
    own = np.array(setup.probe.separations_mm)
    count = cube.shape[0]
    listing = f"{len(own)} at {', '.join(f'{value:g}' for value in own)} mm; describe yours with --probe"
    if "separation_mm" not in cube.meta.row_label:
        if len(own) > 1 and count != len(own):
            raise DataError(f"{cube.name}: has {count} spectra with no separation_mm, but the probe has {listing}")
        return np.arange(count) % len(own)
    stated = _numbers(cube.meta.row_label, "separation_mm", cube.name)
    gaps = np.abs(stated[:, None] - own)
    if (absent := stated[~(gaps.min(axis=1) <= _SAME_MM)]).size:
        raise DataError(f"{cube.name}: has a fibre at {absent[0]:g} mm, but the probe has {listing}")
    return gaps.argmin(axis=1)


def _numbers(labels: Any, key: str, name: str) -> Floats:
    if labels[key].dtype.kind not in "iuf":
        raise DataError(f"{name}: its label {key} must hold numbers")
    return np.asarray(labels[key], np.float64)


def _sorted(cube: Cube, setup: ProbeSetup, *, normalise: bool = False) -> Measurements:
    count, columns, bands = cube.shape
    if columns != 1:
        raise DataError(f"{cube.name}: is an image, where one spectrum for each fibre is needed")
    if count * bands > MAX_VALUES:
        raise DataError(f"{cube.name}: has over {MAX_VALUES:,} values; divide it, or resample it to fewer bands")
    if bands > _MAX_BANDS:
        raise DataError(f"{cube.name}: has over {_MAX_BANDS:,} bands; resample it to fewer")
    if not np.all(wavelengths_of(cube, "a probe's model") > 0):
        raise DataError(f"{cube.name}: its wavelengths must be above zero")
    check_simulated_probe(cube.meta, setup, cube.name)
    fibres = fibres_of(cube, setup)
    which, labels = _group(cube, fibres, setup.fibres)
    values = np.full((which.max() + 1, setup.fibres, bands), np.nan)
    errors = np.zeros_like(values)
    stated = cube.meta.extra.get("standard_error")
    values[which, fibres] = (normalised(cube.values()) if normalise else cube).load()[:, 0]
    if stated is not None and stated.shape == cube.shape and not normalise:
        errors[which, fibres] = stated[:, 0]
    return Measurements(cube, cube.meta.quantity, values, errors, labels, np.array([which, fibres]))


def _group(cube: Cube, fibres: NDArray[np.intp], size: int) -> tuple[NDArray[np.intp], dict[str, NDArray[Any]]]:
    """Return the number of each row's measurement, and the measurements' labels."""
    labels = dict(cube.meta.row_label)
    count = len(fibres)
    names = labels.pop("name", np.array([f"spectrum_{row}" if size == 1 else "" for row in range(count)]))
    if size > 1 and len(set(fibres)) == count and len(set(names)) in (1, count):  # any names are the fibres' own
        names = names if len(set(names)) == 1 and names[0] else np.full(count, "measurement")
    numbers: dict[Any, int] = {}
    keys = zip(names, labels.get("time_min", names).astype(str), strict=True)
    which = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    places, repeats = np.unique(which * size + fibres, return_counts=True)
    each_row_is_alone = size > 1 and count > 1 and len(numbers) == count
    if repeats.max() > 1 or each_row_is_alone:
        example = names[which == places[repeats.argmax()] // size][0]
        raise DataError(
            f"{cube.name}: '{example}' is not one spectrum for each fibre; the spectra of a measurement need one name,"
            " and each its own separation_mm"
        )
    first = np.unique(which, return_index=True)[1]
    labels = {key: value for key, value in labels.items() if key not in ("separation_mm", *SETTINGS)}
    steady = {
        key for key, value in labels.items() if np.array_equal(value[first][which].astype(str), value.astype(str))
    }
    if varying := (labels.keys() - steady) & set(_THICKNESS_LABELS):
        raise DataError(f"{cube.name}: its {min(varying)} differs between the fibres of one measurement")
    return which, {"name": names[first]} | {key: value[first] for key, value in labels.items() if key in steady}
