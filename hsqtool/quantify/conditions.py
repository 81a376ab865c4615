"""Putting fluorescence on the scale that a model was trained on.

Twice the signal looks exactly like a stronger phantom, so whatever scales the signal must be known
for both the model and the scan, and is then divided out, or for neither.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.match import check_quantity, check_same_pixels, find_bands
from hsqtool.cube.meta import SETTINGS, Meta
from hsqtool.cube.scale import SignalScale, check_same_scale
from hsqtool.cube.signal import normalised
from hsqtool.quantify.fraction import as_fraction

Conditions = Mapping[str, Any]
"""The ``units``, whether the values were ``integer`` counts, the values of each factor in ``divided_by``, and the
``excitation_nm`` if it is known."""

SAME_EXCITATION_NM = 3.0
"""Nominal wavelengths of one light source differ by this much."""
MOST_REFLECTANCE = 1.5
"""A higher one is glare, or is not a fraction."""
_RED_NM = 650
_FADED, _STILL_BRIGHT = 0.5, 0.7
"""Shares of a spectrum's peak in its last band, beyond `_RED_NM`: fluorescence has faded there, and reflectance not."""


def excitation_of(cube: Cube) -> float | None:
    """Return the excitation wavelength that a cube records, if it records just one."""
    recorded = cube.meta.excitation_nm
    if recorded is None or not np.ptp(recorded) <= SAME_EXCITATION_NM:
        return None
    return float(recorded.mean())


def as_fluorescence(cube: Cube) -> tuple[Cube, Conditions]:
    """Return fluorescence as float values divided by its known settings, and its conditions."""
    remedy = "calibrate the laser scan without --white, and check that the two cubes are not swapped"
    check_quantity(cube, "fluorescence", remedy=remedy)
    values = normalised(cube.values())
    return values, {
        "units": values.meta.units,
        "integer": cube.dtype.kind != "f",
        "divided_by": {key: _factor_values(values.meta, key) for key in values.meta.divisors()},
        "excitation_nm": excitation_of(cube),
    }


def _factor_values(meta: Meta, key: str) -> list[Any]:
    """Return the distinct values of something that was divided out; none if they are not recorded."""
    if key in SETTINGS:
        recorded = meta.setting(key)
        return [] if recorded is None else np.unique(recorded).tolist()
    if key == "standard" and meta.standard is not None:
        return np.unique(meta.standard).tolist()
    return []


def as_reflectance(cube: Cube, fluorescence: Cube) -> Cube:
    """Return reflectance as float values, after checking that it shows the same pixels as `fluorescence`."""
    remedy = "calibrate the lamp scan with --white, and check that the two cubes are not swapped"
    check_quantity(cube, "reflectance", remedy=remedy)
    if cube.dtype.kind != "f":
        raise DataError(f"{cube.name}: holds integer counts, not reflectance; {remedy}")
    check_same_pixels(fluorescence, cube)
    unlabelled = not (cube.meta.quantity or fluorescence.meta.quantity)
    if unlabelled and _red_share(cube) < _FADED and _red_share(fluorescence) > _STILL_BRIGHT:
        raise DataError(
            f"{cube.name}: fades in the red, as fluorescence does, and {fluorescence.name} stays bright there, as"
            " reflectance does; check that the two cubes are not swapped"
        )
    return as_fraction(cube).values()


def _red_share(cube: Cube) -> float:
    """Return the last band's share of the peak, in the mean spectrum of a few rows; NaN if that cannot tell."""
    nm = cube.meta.wavelength_nm
    if nm is None or nm.max() < _RED_NM or cube.is_piped():
        return np.nan
    spectrum = np.nansum(cube.values().sample_rows(), (0, 1), float)
    return float(spectrum[nm.argmax()] / spectrum.max()) if spectrum.max() > 0 else np.nan


def check_comparable(own: Conditions, name: str, other: Conditions, other_name: str) -> None:
    """Refuse fluorescence that is not on the scale of another."""
    if own["integer"] and not other["integer"]:
        raise DataError(f"{name}: holds integer counts, unlike {other_name}; run 'hsqtool calibrate' on it first")
    own_nm = own.get("excitation_nm")
    other_nm = other.get("excitation_nm")
    if own_nm and other_nm and abs(own_nm - other_nm) > SAME_EXCITATION_NM:
        raise DataError(
            f"{name}: was excited at {own_nm:g} nm but {other_name} at {other_nm:g} nm; scan the phantoms and the"
            " sample under the same light"
        )
    check_same_scale([_scale(other, other_name), _scale(own, name)])


def _scale(conditions: Conditions, name: str) -> SignalScale:
    return SignalScale(name=name, units=conditions["units"], divided_by=list(conditions["divided_by"]))


def merged(conditions: Sequence[Conditions]) -> Conditions:
    """Return the scale of comparable cubes taken together. Their excitation belongs to the `PhantomSetup`."""
    factors = {
        key: sorted({value for own in conditions for value in own["divided_by"][key]})
        for key in conditions[0]["divided_by"]
    }
    units = next((own["units"] for own in conditions if own["units"]), None)
    return {"units": units, "integer": all(own["integer"] for own in conditions), "divided_by": factors}


def on_scale_of(cube: Cube, trained: Conditions, model_name: str) -> Cube:
    """Return fluorescence on a model's scale, and say what that assumes."""
    values, own = as_fluorescence(cube)
    check_comparable(own, cube.name, trained, model_name)
    unknown = [key for key in SETTINGS if key not in own["divided_by"]]
    if unknown and "standard" not in own["divided_by"]:
        note(f"assuming that the scan had the phantoms' {', '.join(unknown)}, which neither records")
    return values


def at_bands(cube: Cube, wavelength_nm: NDArray[np.float64], wanted_by: str, *, unlit: int = 0) -> Cube:
    """Return a cube's bands at these wavelengths, of which the first `unlit` are not read but set to zero.

    Without wavelengths, as many bands are taken to be them.
    """
    lit = wavelength_nm[unlit:]
    if cube.meta.wavelength_nm is None and cube.shape[2] == len(lit):
        note(f"{cube.name}: has no wavelengths; its bands are taken to be those of {wanted_by}")
        cube = cube.with_meta(wavelength_nm=lit)
    cube = cube.select_bands(find_bands(cube, lit, wanted_by))
    if not unlit:
        return cube
    meta = cube.meta.for_result(wavelength_nm=wavelength_nm)
    return cube.derive(lambda block: np.pad(block, [(0, 0), (0, 0), (unlit, 0)]), meta=meta, bands=len(wavelength_nm))
