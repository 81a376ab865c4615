"""What is known about a cube besides its values."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsqtool.cube.errors import DataError, note

FORMAT = 1
SETTINGS = ("exposure_ms", "gain", "irradiance_mw_per_cm2")
"""What the signal is proportional to. Each is known per band, per labelled row, or not at all."""
MS_PER_UNIT = {"s": 1e3, "sec": 1e3, "ms": 1.0, "msec": 1.0, "us": 1e-3, "usec": 1e-3, "µs": 1e-3}
PER_BAND = ("wavelength_nm", "excitation_nm", "fwhm_nm", "band_name", *SETTINGS)
SCALARS: dict[str, type] = {
    "quantity": str,
    "units": str,
    "saturation_level": float,
    "time_min": float,
    "standard": float,
    "divided_by": str,
    "camera": str,
    "first_row": int,
    "first_column": int,
    "binning": float,
}


@dataclass(frozen=True, eq=False)
class Meta:
    """A cube's metadata; None means unknown. Lists become arrays. docs/formats.md describes each field."""

    wavelength_nm: NDArray[np.float64] | None = None
    excitation_nm: NDArray[np.float64] | None = None
    fwhm_nm: NDArray[np.float64] | None = None
    band_name: NDArray[Any] | None = None
    exposure_ms: NDArray[np.float64] | None = None
    gain: NDArray[np.float64] | None = None
    irradiance_mw_per_cm2: NDArray[np.float64] | None = None
    row_label: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    extra: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    quantity: str | None = None
    units: str | None = None
    saturation_level: float | None = None
    time_min: float | None = None
    standard: float | None = None
    divided_by: str | None = None
    camera: str | None = None
    first_row: int | None = None
    first_column: int | None = None
    binning: float | None = None
    history: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        def put(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        for name in PER_BAND:
            if (value := getattr(self, name)) is not None:
                put(name, np.asarray(value, str if name == "band_name" else np.float64).ravel())
        for name, kind in SCALARS.items():
            if (value := getattr(self, name)) is not None:
                put(name, kind(value))
        put("row_label", {name: np.asarray(value) for name, value in self.row_label.items()})
        put("extra", {name: np.asarray(value) for name, value in self.extra.items()})
        put("history", tuple(dict(step) for step in self.history))

    def replace(self, **changes: Any) -> "Meta":
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def per_band(self) -> dict[str, NDArray[Any]]:
        """Return the per-band fields that are known."""
        return {name: value for name in PER_BAND if (value := getattr(self, name)) is not None}

    def setting(self, key: str) -> NDArray[np.float64] | None:
        """Return one of `SETTINGS`, shaped to broadcast against the cube, or None if it is unknown."""
        if key in self.row_label:
            return np.asarray(self.row_label[key], np.float64)[:, None, None]
        return None if (value := getattr(self, key)) is None else value[None, None]

    def undivided(self) -> list[str]:
        """Return the known `SETTINGS` that the values have not been divided by."""
        return [key for key in SETTINGS if self.setting(key) is not None and key not in (self.divided_by or "").split()]

    def take_bands(self, index: slice | NDArray[np.intp]) -> "Meta":
        """Return the metadata of some of the bands."""
        return self.replace(extra={}, **{name: value[index] for name, value in self.per_band().items()})

    def take_rows(self, index: slice | NDArray[np.intp]) -> "Meta":
        """Return the metadata of some of the rows."""
        return self.replace(extra={}, row_label={name: label[index] for name, label in self.row_label.items()})

    def for_result(self, **fields: Any) -> "Meta":
        """Return metadata for a map of the same pixels with new bands, such as abundances."""
        kept = ("row_label", "time_min", "first_row", "first_column", "binning", "history")
        return Meta(**{name: getattr(self, name) for name in kept} | fields)

    def to_json(self) -> dict[str, Any]:
        """Return the known fields as plain values; ``Meta(**fields)`` reverses it."""
        fields: dict[str, Any] = {name: value.tolist() for name, value in self.per_band().items()}
        fields |= {name: value for name in SCALARS if (value := getattr(self, name)) is not None}
        for group in ("row_label", "extra"):
            if arrays := getattr(self, group):
                fields[group] = {name: value.tolist() for name, value in arrays.items()}
        return fields | {"history": list(self.history)}


def in_common(parts: Sequence[tuple[str, Meta]], *also: str) -> Meta:
    """Return what is said of the whole of every named part, after checking that their values can be compared.

    `also` names further fields to keep where all agree.
    """
    first_name, first = parts[0]
    for name, meta in parts:
        for key in ("quantity", "units", "divided_by"):
            if (own := getattr(meta, key)) != (other := getattr(first, key)):
                raise DataError(f"{name}: its {key} is {own} but that of {first_name} is {other}; calibrate them alike")
    kept = ("quantity", "units", "divided_by", "standard", "saturation_level", "time_min", "camera", "binning", *also)
    same = [key for key in kept if len({getattr(meta, key) for _, meta in parts}) == 1]
    return Meta(**{key: getattr(first, key) for key in same}, history=first.history)


def check_format(version: Any) -> None:
    """Refuse a file from a later release."""
    if int(version) > FORMAT:
        raise DataError(f"written in hsqtool format {version}, which is newer than {FORMAT}; upgrade hsqtool")


_NM_PER_UNIT = {
    r"nm|nanomet(er|re)s?": 1.0,
    r"um|microns?|micromet(er|re)s?": 1e3,
    r"mm|millimet(er|re)s?": 1e6,
    r"m|met(er|re)s?": 1e9,
    r"å|angstroms?": 0.1,
}
_NOT_WAVELENGTH = r"wavenumber|cm\W{0,2}1|1/cm|raman|\b(index|[mgt]hz|ev)\b"


def spell_micro(text: str) -> str:
    """Return text with ``u`` for the micro sign, and for what is left of one that was not saved as UTF-8."""
    return re.sub("[\u00b5\u03bc]|\ufffd(?=[mM]\\b)", "u", text)


def nm_per_unit(values: ArrayLike, unit: str, name: str) -> float | None:
    """Return the factor from a spectral axis to nm, or None if the axis is not a wavelength.

    `unit` is any text that may name the unit. Without one, values under 30 are micrometres.

    Examples
    --------
    >>> nm_per_unit([0.4, 0.5], "Wavelength (µm)", "x.csv")
    1000.0
    """
    unit = spell_micro(unit).lower().replace("_", " ")
    if re.search(_NOT_WAVELENGTH, unit):
        note(f"{name}: its spectral axis is not a wavelength, so the bands are numbered")
        return None
    largest = np.asarray(values).max()
    for pattern, factor in _NM_PER_UNIT.items():
        if re.search(rf"\b({pattern})\b", unit):
            if factor == 1e3 and largest > 100:
                note(f"{name}: wavelengths up to {largest:g} are labelled micrometres; taken as nm")
                return 1.0
            return factor
    if largest < 30:
        note(f"{name}: wavelengths have no unit and are under 30; taken as micrometres")
        return 1e3
    return 1.0


def wavelengths_in(labels: list[str]) -> list[float] | None:
    """Return the wavelengths that band labels such as ``635 nm`` or ``635.2`` state, if all do."""
    found = [re.fullmatch(r"\s*(\d+(?:[.,]\d+)?)\s*(?:nm|nanometers)?\s*(\(.*\))?\s*", text, re.I) for text in labels]
    values = [float(match[1].replace(",", ".")) for match in found if match]
    return values if values and len(values) == len(labels) and min(values) >= 100 else None
