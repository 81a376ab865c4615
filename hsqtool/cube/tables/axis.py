"""Whether a run of numbers is an axis of wavelengths, and what they are in nm."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsqtool.cube.errors import note
from hsqtool.cube.tables.dialect import column_key
from hsqtool.cube.tables.facts import Facts
from hsqtool.cube.tables.names import ends_with_unit, is_condition, is_counter
from hsqtool.cube.units import is_other_than_wavelength, nm_per_unit, says_wavelength, stated_nm_per_unit, unit_in_title

# What spectrometers for ultraviolet to near-infrared light cover, with a margin.
_USUAL_NM = (150.0, 3000.0)
# What one detector covers, with a margin. Numbers that nothing names are wavelengths only inside one of these: most
# Raman spectra, in cm-1, start in the first and end in the second.
_SILICON_NM = (150.0, 1200.0)
_INGAAS_NM = (850.0, 2600.0)
_UNITS_OF_LIGHT_NM = (0.1, 1.0, 1e3)  # what is in millimetres, and not called a wavelength, is none


def is_ordered(values: ArrayLike) -> bool:
    """Tell whether numbers only rise or only fall."""
    with np.errstate(invalid="ignore"):
        steps = np.diff(np.asarray(values, float))
    return bool((steps > 0).all() or (steps < 0).all())


def _is_within(values_nm: ArrayLike, ends_nm: tuple[float, float]) -> bool:
    values = np.asarray(values_nm, float)
    return bool(values.size and ends_nm[0] <= values.min() and values.max() <= ends_nm[1])


def in_usual_range(values_nm: ArrayLike) -> bool:
    """Tell whether there are numbers, and all could be the wavelengths of a spectrometer."""
    return _is_within(values_nm, _USUAL_NM)


def _fits_one_detector(values: NDArray[np.float64]) -> bool:
    """Tell whether numbers without a name are wavelengths. Micrometres past silicon's range could be eV."""
    return _is_within(values, _SILICON_NM) or _is_within(values, _INGAAS_NM) or _is_within(values * 1e3, _SILICON_NM)


def like_wavelengths(values: ArrayLike) -> bool:
    """Tell whether numbers could be a scan in nm.

    Examples
    --------
    >>> like_wavelengths([700, 690, 680]), like_wavelengths([0, 600, 1200])
    (True, False)
    """
    return in_usual_range(values) and is_ordered(values)


def is_count(values: NDArray[np.float64]) -> bool:
    """Tell whether numbers go up in ones from 0 or 1."""
    return bool(values[0] in (0, 1) and (values == values[0] + np.arange(len(values))).all())


def is_described(title: str, stated_unit: str) -> bool:
    """Tell whether an axis's title, or a statement elsewhere in its file, says what it is."""
    return any(
        says_wavelength(text) or is_other_than_wavelength(text) or stated_nm_per_unit(text) in _UNITS_OF_LIGHT_NM
        for text in (title, stated_unit)
    )


def has_unit(title: str) -> bool:
    """Tell whether an axis's title gives its unit, or says that it is no wavelength."""
    return bool(stated_nm_per_unit(title) or is_other_than_wavelength(title) or unit_in_title(title))


def in_nm(values: NDArray[np.float64], title: str, facts: Facts, name: str) -> NDArray[np.float64] | None:
    """Return a spectral axis in nm; None if it is not a wavelength, or nothing shows that it is.

    Parameters
    ----------
    title
        What the header calls the axis. A unit in it outweighs the one among the `facts`.
    """
    key = column_key(title)
    if is_counter(key) or is_condition(key) or (ends_with_unit(key) and not is_described(title, "")):
        return None
    if not is_described(title, facts.axis_unit):
        if is_count(values):
            return None
        if facts.mentions_raman or not _fits_one_detector(values):
            note(
                f"{name}: nothing says that its axis, {values[0]:g} to {values[-1]:g}, is a wavelength and not, say, a"
                " Raman shift, so the bands get no wavelengths; if it is one, head it 'Wavelength (nm)'"
            )
            return None
    factor = nm_per_unit(values, title if has_unit(title) else facts.axis_unit, name)
    return None if factor is None else np.round(values.clip(-1e30, 1e30) * factor, 9)
