"""A container's variables: which is the cube, and finding by name what is stated beside it."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.axes import WAVELENGTH_NAMES
from hsqtool.cube.core import stored_type
from hsqtool.cube.errors import DataError
from hsqtool.cube.formats._contract import Opening
from hsqtool.cube.formats._variables import (
    Variable,
    as_unsigned_if_stated,
    packing_of,
    plain_value,
)
from hsqtool.cube.limits import MAX_BANDS

_LISTED = 12  # variables in a message
WAVELENGTH = re.compile(
    rf"((emission|em|cent(er|re|ral)|band)_?)?({'|'.join(WAVELENGTH_NAMES)}|wave_?lengths?|waves?|wlen|wls|lambdas)"
    r"(_?(nm|um|list|axis|vector))?|nm"
)


class Vector(NamedTuple):
    """Values that a file states beside its cube. The unit and the dimension are empty where it does not name them."""

    key: str
    values: NDArray[Any]
    unit: str
    dimension: str


@dataclass(frozen=True)
class Contents:
    """The numeric `variables` of a file by path, its own `attributes`, and the variable that is its cube."""

    name: str
    variables: Mapping[str, Variable]
    attributes: Mapping[str, Any]
    data: Variable

    @classmethod
    def of(cls, variables: Mapping[str, Variable], opening: Opening, attributes: Mapping[str, Any] = {}) -> "Contents":
        """Choose the cube."""
        data = as_unsigned_if_stated(_chosen(variables, opening.dataset))
        stored_type(data.dtype)
        return cls(opening.name, {**variables, data.path: data}, attributes, data)

    def vectors(self, named: re.Pattern[str]) -> Iterator[Vector]:
        """Yield the vectors with such a name, starting nearest to the cube."""
        yield from _among_attributes(self.data.attributes, named)
        for other in sorted(self.variables.values(), key=lambda other: other.folder != self.data.folder):
            is_vector = other.size <= MAX_BANDS and other.size == max(other.shape, default=1)
            if other is not self.data and is_vector and named.fullmatch(key_of(other.path)):
                yield _as_vector(other)
        yield from _among_attributes(self.attributes, named)


def _among_attributes(stated: Mapping[str, Any], named: re.Pattern[str]) -> Iterator[Vector]:
    for name in stated:
        if named.fullmatch(key_of(name)) and (values := np.asarray(stated[name])).dtype.kind in "uif":
            unit = stated.get(f"{name}_units", stated.get(f"{name}_unit", ""))
            yield Vector(key_of(name), values.ravel(), str(plain_value(unit)), "")


def _as_vector(variable: Variable) -> Vector:
    stated = variable.attributes
    unit = next((stated[key] for key in ("units", "Units", "unit") if key in stated), "")
    packing = packing_of(stated)
    values = variable.load().ravel() * np.asarray(packing.scale) + np.asarray(packing.offset)
    return Vector(key_of(variable.path), values, str(plain_value(unit)), "".join(variable.dimensions[:1]))


def _chosen(variables: Mapping[str, Variable], wanted: str | None) -> Variable:
    """Return the cube: the `wanted` variable, ``data``, or the only one with the most long axes."""
    listed = [f"/{path} {each.shown_shape}" for path, each in itertools.islice(variables.items(), _LISTED)]
    listing = ", ".join(listed) or "none"
    if wanted is not None and list(variables) != ["data"]:  # else --dataset is meant for another input
        if wanted.strip("/") not in variables:
            raise DataError(f"has no numeric dataset {wanted}; it has: {listing}")
        return variables[wanted.strip("/")]
    if "data" in variables:
        return variables["data"]
    for least in (3, 2, 1):
        fits = [each for each in variables.values() if _rank(each) >= least and not _names_wavelengths(each.path)]
        if len(fits) == 1:
            return fits[0]
        if fits:
            break
    raise DataError(f"choose its cube with --dataset; it has: {listing}")


def _rank(variable: Variable) -> int:
    """Return the number of axes. MATLAB gives two even to a vector and to one number."""
    return len(variable.shape) if len(variable.shape) > 2 else sum(size > 1 for size in variable.shape)


def key_of(path: str) -> str:
    """Return the last part of a path, without differences of case and punctuation."""
    return re.sub(r"\W+", "_", path.rpartition("/")[2].lower()).strip("_")


def _names_wavelengths(path: str) -> bool:
    return WAVELENGTH.fullmatch(key_of(path)) is not None
