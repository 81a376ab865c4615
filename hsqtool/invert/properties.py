"""Reading the tissues in a file of optical properties, and finding the one that each spectrum was measured on."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note, reading, refuse_misuse
from hsqtool.cube.match import wavelengths_of
from hsqtool.invert.forward import ANY_THICKNESS_MM, HIGH, LOW, PROPERTIES
from hsqtool.invert.joint import check_thickness
from hsqtool.invert.noise import NORMAL_95
from hsqtool.invert.results import ENDS
from hsqtool.invert.setup import ProbeSetup
from hsqtool.numerics.arrays import Floats
from hsqtool.optics.fitted import DRAWS, ERROR_FLOOR_PER_MM, ERROR_STEP, FittedTissue, from_extras

_ONE_LAYER = ("mua_per_mm", "musp_per_mm") * 2
_KEYS = ("name", "time_min")
_SD_IN_95_PERCENT = 2 * NORMAL_95
_UNSTATED_ERROR = 0.05
"""A judgement, for properties that come without intervals, as a phantom's do."""


@dataclass(frozen=True, eq=False)
class KnownTissues:
    """The tissue of each measurement in a file, and those of its labels that tell the measurements apart."""

    name: str
    tissues: list[FittedTissue]
    labels: dict[str, NDArray[Any]]
    layers: int

    def of_rows(self, cube: Cube) -> NDArray[np.intp]:
        """Return the number of the tissue that each of a cube's rows was measured on."""
        own = dict(cube.meta.row_label)
        if cube.meta.time_min is not None:
            own.setdefault("time_min", np.full(cube.shape[0], cube.meta.time_min))
        if len(self.tissues) == 1:
            if len(np.unique(own.get("time_min", 0))) > 1:
                note(f"{self.name}: holds one measurement, whose properties are used at every time")
            if 1 < len(np.unique(own.get("name", ""))) < cube.shape[0]:
                note(f"{self.name}: holds one measurement, whose properties are used for every name")
            return np.zeros(cube.shape[0], np.intp)
        keys = self._keys(own)
        known = list(zip(*(_texts(self.labels[key]) for key in keys), strict=True))
        if len(set(known)) < len(self.tissues):
            raise DataError(
                f"{self.name}: holds {len(self.tissues)} measurements; label the spectra of {cube.name} with the same"
                f" {' and '.join(self.labels)}"
            )
        numbers = {key: number for number, key in enumerate(known)}
        wanted = list(zip(*(_texts(own[key]) for key in keys), strict=True))
        if absent := next((key for key in wanted if key not in numbers), None):
            where = ", ".join(f"{key} {value}" for key, value in zip(keys, absent, strict=True))
            raise DataError(f"{self.name}: has no measurement with {where}, which {cube.name} has")
        if "time_min" in own and "time_min" not in keys:
            note(f"{self.name}: has no time_min of {cube.name}, so each name's properties are used at every time")
        return np.array([numbers[key] for key in wanted])

    def _keys(self, own: dict[str, NDArray[Any]]) -> list[str]:
        """Return the labels by which spectra with these `own` labels must match a measurement."""
        keys = []
        for key in (key for key in self.labels if key in own):
            theirs, ours = _texts(own[key]), _texts(self.labels[key])
            # A name that each row has to itself may be its fibre's, and an empty one says nothing.
            names_a_spot = key == "name" and len(set(theirs)) < len(theirs) and any(theirs) and any(ours)
            if names_a_spot or set(theirs) & set(ours):
                keys.append(key)
        return keys


def _texts(label: NDArray[Any]) -> list[str]:
    return [f"{value:.6g}" for value in label] if label.dtype.kind in "iuf" else [str(value) for value in label]


def fitted_probe(properties: Cube) -> ProbeSetup | None:
    """Return the probe that a result of `invert_layers` was fitted for, if it still tells."""
    if "probe" not in properties.meta.extra:
        return None
    with reading(properties.name, "a result of invert-layers"):
        return ProbeSetup.model_validate_json(str(properties.meta.extra["probe"]))


def read_tissues(properties: Cube, setup: ProbeSetup, thickness_mm: float | None) -> KnownTissues:
    """Read a result of `invert_layers`, or any table with its spectra. Only such a table takes a thickness."""
    labels = properties.meta.row_label
    names = labels.get("property", labels.get("name", np.zeros(0, str)))
    wanted = PROPERTIES if PROPERTIES[0] in names else _ONE_LAYER
    if properties.shape[1] != 1 or not np.isin(wanted, names).all():
        raise DataError(f"{properties.name}: needs the spectra {', '.join(PROPERTIES)}, or mua_per_mm and musp_per_mm")
    first = names == wanted[0]
    keys = {key: labels[key][first] for key in _KEYS if key in labels and "property" in labels}
    tissues = from_extras(properties.meta.extra)
    refuse_misuse((tissues and thickness_mm is not None, f"--thickness-mm: {properties.name} has its own"))
    if not tissues:
        _check_medium(properties.name, setup, has_intervals=wanted[0] + ENDS[0] in names)
        is_layered = wanted == PROPERTIES
        refuse_misuse((is_layered and thickness_mm is None, f"{properties.name}: give its top layer's --thickness-mm"))
        tissues = _from_spectra(properties, names, wanted, setup, thickness_mm if is_layered else None)
    return KnownTissues(properties.name, tissues, keys, len(set(wanted)) // 2)


def _check_medium(name: str, setup: ProbeSetup, *, has_intervals: bool) -> None:
    """Refuse a fit's table, whose properties hold only with the phase function and index that it has lost."""
    if setup.gamma is not None:
        return
    remedy = "state its gamma and n in the file of --probe"
    if has_intervals:
        raise DataError(
            f"{name}: has lost the phase function and index of its fit; give the result of invert-layers whole, as"
            f" HDF5, or {remedy}"
        )
    note(f"{name}: is taken to have gamma {setup.medium.gamma:.3g} and n {setup.n:g}; if it has not, {remedy}")


def _from_spectra(
    properties: Cube, names: NDArray[Any], wanted: tuple[str, ...], setup: ProbeSetup, thickness_mm: float | None
) -> list[FittedTissue]:
    """Take each property's error to be the same share of its interval at all wavelengths, and apart from the others."""
    nm = wavelengths_of(properties, "a tissue")
    order = np.argsort(nm)
    spectra = properties.load()[:, 0, order].astype(np.float64)
    counts = {np.count_nonzero(names == name + end) for name, end in itertools.product(wanted, ("", *ENDS))}
    if len(counts - {0}) > 1:
        raise DataError(f"{properties.name}: has more spectra of some properties than of others")

    def stacked(end: str) -> Floats:
        return np.stack([spectra[names == name + end] for name in wanted], axis=-1)

    values = stacked("")
    if np.any(values < 0) or np.any(values[..., 1::2] == 0):
        raise DataError(f"{properties.name}: absorption cannot be negative, and scattering must be above zero")
    musp = np.ma.median(np.ma.masked_invalid(values[..., 1::2]), axis=1).compressed()
    if (beyond := musp[(musp < LOW[1]) | (musp > HIGH[1])]).size:
        raise DataError(
            f"{properties.name}: its reduced scattering of about {beyond[0]:.3g} is outside the forward model's"
            f" {LOW[1]:.2g} to {HIGH[1]:.3g} /mm; check that it is reduced, and not per cm"
        )
    deviations = _UNSTATED_ERROR * values if 0 in counts else (stacked(ENDS[1]) - stacked(ENDS[0])) / _SD_IN_95_PERCENT
    relative = np.nan_to_num(deviations / (values + ERROR_FLOOR_PER_MM), nan=_UNSTATED_ERROR)[:, ::ERROR_STEP]
    normal = np.random.default_rng(0).normal(size=(DRAWS, 5))
    by_property = normal[:, None, [wanted.index(name) for name in wanted]]
    thickness_errors = normal[:, 4] * (0 if thickness_mm is None else _UNSTATED_ERROR)
    check_thickness(thickness_mm := thickness_mm or ANY_THICKNESS_MM)
    medium = setup.medium
    return [
        FittedTissue(nm[order], own, by_property * errors, thickness_mm, thickness_errors, medium.gamma, medium.n)
        for own, errors in zip(values, relative, strict=True)
    ]
