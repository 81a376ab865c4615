"""Names and units as they read in a figure or on a page."""

import re
from typing import Any

from hsqtool.cube.core import Cube

_LONGEST_ONE_LINE_LABEL = 28
_UNITS = {
    "uM": "µM",
    "mg_per_ml": "mg/ml",
    "per_mm": "1/mm",
    "j_per_cm2": "J/cm²",
    "nm": "nm",
    "mm": "mm",
    "min": "min",
    "percent": "%",
}


def _split_units(name: str) -> tuple[str, str]:
    found = re.fullmatch(rf"(.+?)_({'|'.join(_UNITS)})", name)
    return (found[1].replace("_", " "), _UNITS[found[2]]) if found else (name.replace("_", " "), "")


def label(name: str, units: str | None = None) -> str:
    """Return an axis label.

    Examples
    --------
    >>> label("concentration_uM"), label("fluence", "1/mm2")
    ('concentration (µM)', 'fluence (1/mm²)')
    """
    words, own = _split_units(name)
    units = own or pretty_units(units or "")
    return f"{words} ({units})" if units not in ("", words) else words


def pretty_units(units: str) -> str:
    """Return units with their micro signs and powers; nothing for a pure number."""
    if units == "1":
        return ""
    return _UNITS.get(units, units).replace("m2", "m²").replace("m3", "m³")


def two_lines(text: str) -> str:
    """Put a long label's units on a line of their own."""
    return text.replace(" (", "\n(", 1) if len(text) > _LONGEST_ONE_LINE_LABEL else text


def tag(key: str, value: Any) -> str:
    """Return one label's value as it reads in a title or a legend."""
    if isinstance(value, str):
        return value
    words, units = _split_units(key)
    amount = f"{value:.4g} {units}".strip()
    return amount if key in ("time_min", "dose_j_per_cm2", "wavelength_nm") else f"{words} {amount}"


def band_title(cube: Cube, band: int) -> str:
    """Return a band's name, or else its wavelengths or number."""
    meta = cube.meta
    if meta.band_name is not None:
        return str(meta.band_name[band])
    if meta.wavelength_nm is None:
        return f"band {band}"
    excited = "" if meta.excitation_nm is None else f", excited at {meta.excitation_nm[band]:g} nm"
    return f"{meta.wavelength_nm[band]:g} nm{excited}"
