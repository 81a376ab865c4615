"""``scene.toml``, and the arrays of properties that it describes."""

import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from hsqtool.cube.errors import DataError, about
from hsqtool.cube.settings import Number, Settings, validated
from hsqtool.numerics.arrays import Floats
from hsqtool.optics.composition import Axis, Filled, Layer, Material, Optics, Spectrum, Values, listed
from hsqtool.optics.dose import Dose
from hsqtool.optics.fitted_layers import SET_BY_FIT, FromFit
from hsqtool.optics.geometry import Shape
from hsqtool.optics.materials import covered
from hsqtool.optics.media import MAX_LAYERS, Media, layered
from hsqtool.optics.plan import MAX_PHOTONS, Plan, Sets
from hsqtool.optics.probe import Grid, Probe, Source
from hsqtool.optics.resolved import DepthBins, Resolve, TimeBins

MAX_INCLUSIONS = 20
MAX_VALUES = 4_000_000
"""Of sets times layers times fibres."""
PROPERTIES = ("mua_per_mm", "mus_per_mm", "g", "n", "thickness_mm")
"""Those of the layers that a result keeps in its extras."""
_TOTALS = 5
"""The rows of a result without a probe."""
_FITTED_STAND_INS = {"thickness_mm": 1.0, "n": 1.0}
_LIGHT_NM = (100, 20_000)
"""Wavelengths outside these were most likely given in another unit."""
_NOT_NUMBERS = {"fluorophore", "spheres", "phase_function", "shape", "kind", "sweep", "fitted"}


class _Swept(Settings):
    """A table, some of whose numbers take several values."""

    sweep: dict[str, Values] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _start_from_sweep(cls, given: Any) -> Any:
        if isinstance(given, Settings) and not isinstance(given, cls):
            return given.model_dump(exclude_unset=True)
        if isinstance(given, dict) and isinstance(given.get("sweep"), dict):
            for key in given["sweep"]:
                if key in given or key not in cls.model_fields.keys() - _NOT_NUMBERS:
                    raise ValueError(f"cannot sweep {key}; name a number of this table that is not also given")
            return dict.fromkeys(given["sweep"], 1.0) | given  # `variants` checks the real values
        return given

    def variants[Plain: Settings](self, plain: type[Plain]) -> list[Plain]:
        """Return the table for every combination of the swept values; the last key runs fastest."""
        fixed = {key: getattr(self, key) for key in self.model_fields_set - {"sweep", "fitted"}}
        combinations = itertools.product(*(listed(values).tolist() for values in self.sweep.values()))
        with about("sweep"):
            return [validated(plain, fixed | dict(zip(self.sweep, values, strict=True))) for values in combinations]


class SweptLayer(Layer, _Swept):
    """A layer in a scene. It may be one that a probe's fit found."""

    fitted: FromFit | None = None

    @model_validator(mode="before")
    @classmethod
    def _start_from_fit(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("fitted"):
            swept = given["sweep"] if isinstance(given.get("sweep"), dict) else {}
            if twice := {*given, *swept} & set(SET_BY_FIT):
                raise ValueError(f"a fitted layer has its own {min(twice)}")
            return _FITTED_STAND_INS | given  # `filled_in` gives the real values
        return given

    def filled_in(self, axis: Axis) -> Self:
        """Return the layer with the values of its fit, if it has one."""
        return self.model_copy(update=self.fitted.keys_at(axis)) if self.fitted else self


class SweptInclusion(Filled, _Swept):
    """An inclusion in a scene."""


class SweptSource(Source, _Swept):
    """The source in a scene."""


@dataclass(frozen=True, eq=False)
class Cases:
    """Every combination of a scene's swept values, each at every wavelength of `axis`.

    Attributes
    ----------
    media
        Set ``case * len(axis) + wavelength``.
    conversion : (case, excitation, emission, region)
        As `fluorescence.fluorescence` takes it.
    labels
        Each swept value in each case, by names such as ``mua1_per_mm``.
    sources
        That of each case, or None for the default.
    """

    axis: Axis
    media: Media
    conversion: Floats
    labels: dict[str, NDArray[Any]]
    sources: list[Source] | None = None

    def __len__(self) -> int:
        return len(self.conversion)

    def set_labels(self) -> dict[str, Floats]:
        """Return each set's swept values, and its wavelength if there is one."""
        labels = {name: np.repeat(values, len(self.axis)) for name, values in self.labels.items()}
        return labels | ({"wavelength_nm": np.tile(self.axis.nm, len(self))} if len(self.axis.emission_nm) else {})

    def set_names(self) -> list[str]:
        """Return each set's name, such as ``630 nm, mua1_per_mm 0.1``; an empty one if nothing tells sets apart."""
        labels = self.set_labels()
        wavelengths = [[f"{nm:g} nm" for nm in labels.pop("wavelength_nm")]] if "wavelength_nm" in labels else []
        swept = [[f"{name} {value:.4g}" for value in values] for name, values in labels.items()]
        return [", ".join(parts) for parts in zip(*wavelengths, *swept, strict=True)] or [""]


class Scene(Settings):
    """A whole simulation. docs/monte-carlo.md describes each key."""

    photons: Annotated[int, Field(ge=1, le=MAX_PHOTONS)] = Plan.photons
    wavelength_nm: Values | None = None
    excitation_nm: Values | None = None
    n_above: Spectrum = 1.0
    n_below: Spectrum = 1.0
    radius_mm: Number | None = None
    n_beside: Number = 1.0
    spatial_frequency_per_mm: Values | None = None
    layer: Annotated[list[SweptLayer], Field(min_length=1, max_length=MAX_LAYERS)]
    inclusion: Annotated[list[SweptInclusion], Field(max_length=MAX_INCLUSIONS)] = Field(default_factory=list)
    source: SweptSource | None = None
    probe: Probe | None = None
    grid: Grid | None = None
    dose: Dose | None = None
    time: TimeBins | None = None
    sampling: DepthBins | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.excitation_nm is not None:
            if self.wavelength_nm is None or not any(part.fluorophore for part in (*self.layer, *self.inclusion)):
                raise ValueError("excitation_nm needs wavelength_nm, for the emission, and a [[layer.fluorophore]]")
            if self.grid or self.dose:
                raise ValueError(
                    "fluorescence has no [grid] or [dose]; for the excitation's, run that wavelength alone"
                )
            if self.time or self.sampling or self.spatial_frequency_per_mm is not None:
                raise ValueError("fluorescence is not resolved by [time], [sampling] or spatial_frequency_per_mm")
        if "n_beside" in self.model_fields_set and self.radius_mm is None:
            raise ValueError("n_beside is the index outside a well, so it needs radius_mm")
        if self.probe and "n_above" not in self.model_fields_set:
            raise ValueError("a [probe] needs n_above, the index of its face, such as 1.46 for silica")
        return self

    @property
    def resolve(self) -> Resolve:
        """What reflected light is resolved by."""
        return Resolve(self.time, tuple(listed(self.spatial_frequency_per_mm).tolist()), self.sampling)

    def sources_of(self, cases: Cases) -> list[Source]:
        """Return the source of each set, for light that keeps its wavelength."""
        sources = cases.sources or [self.probe.source if self.probe else Source()] * len(cases)
        return [source for source in sources for _ in range(len(cases.axis))]

    def to_toml(self) -> str:
        """Return TOML that gives this scene, with the keys that were stated."""
        stated = self.model_dump(exclude_unset=True, exclude_none=True)
        for table in (*stated["layer"], *stated.get("inclusion", ()), stated.get("source", {})):
            for key in (*table.get("sweep", ()), *(_FITTED_STAND_INS if "fitted" in table else ())):
                del table[key]  # the stand-ins of `_Swept` and `SweptLayer`
        return "".join(f"{key} = {_inline_toml(value)}\n" for key, value in stated.items())

    def cases(self, folder: Path = Path()) -> Cases:
        """Work out the optical properties of every layer, at every wavelength and for every swept value.

        Parameters
        ----------
        folder
            Where the scene's file names start from.

        Returns
        -------
        Cases
        """
        excitation_nm = covered(listed(self.excitation_nm), *_LIGHT_NM, "light")
        emission_nm = covered(listed(self.wavelength_nm), *_LIGHT_NM, "light")
        axis = Axis(excitation_nm, emission_nm, folder)
        swept = self._swept()
        count = math.prod(map(len, swept.values()))
        sets = count * max(len(axis), len(excitation_nm) * len(emission_nm))
        detectors = len(self.probe.separations_mm) if self.probe else _TOTALS
        if sets * (len(self.layer) + len(self.inclusion)) * detectors > MAX_VALUES:
            raise DataError(f"{sets:,} sets of properties are too many for one run; divide the scene")
        layers = _variants([layer.filled_in(axis) for layer in self.layer], Layer, "layer", axis)
        inclusions = _variants(self.inclusion, Filled, "inclusion", axis)
        with about("source"):
            sources = self.source.variants(Source) if self.source else []
        parts: list[Sequence[tuple[Material, Optics]]] = [*layers, *inclusions]
        chosen = _each_case([*map(len, parts), len(sources) or 1])
        columns = np.meshgrid(*swept.values(), indexing="ij")
        labels = {name: column.ravel() for name, column in zip(swept, columns, strict=True)}
        optics = [[variant for _, variant in part] for part in parts]
        thickness = _in_each_case(layers, chosen, lambda variant: variant[0].thickness_mm)
        media = self._media(optics, chosen, thickness, self._shapes(inclusions, chosen[len(layers) : -1], count), axis)
        conversion = _in_each_case(optics, chosen, lambda variant: variant.conversion)
        return Cases(axis, media, conversion, labels, [sources[index] for index in chosen[-1]] if sources else None)

    def _swept(self) -> dict[str, Floats]:
        """Return the swept values, by names such as ``mua1_per_mm``, ``inclusion1_top_mm`` and ``source_na``."""
        swept = {}
        for number, layer in enumerate(self.layer, 1):
            for key, values in layer.sweep.items():
                first, joint, rest = key.partition("_")
                swept[f"{first}{number}{joint}{rest}"] = listed(values)
        for number, inclusion in enumerate(self.inclusion, 1):
            swept |= {f"inclusion{number}_{key}": listed(values) for key, values in inclusion.sweep.items()}
        if self.source:
            swept |= {f"source_{key}": listed(values) for key, values in self.source.sweep.items()}
        return swept

    def _shapes(self, inclusions: list[list[tuple[Filled, Optics]]], chosen: Sets, cases: int) -> list[Shape]:
        """Return each case's shape."""
        outlines = []
        for number, (variants, in_cases) in enumerate(zip(inclusions, chosen, strict=True), 1):
            with about(f"inclusion {number}"):
                outlines.append([variants[index][0].outline for index in in_cases])
        well = Shape(np.inf if self.radius_mm is None else self.radius_mm, n_beside=self.n_beside)
        return [dataclasses.replace(well, inclusions=each) for each in zip(*outlines, strict=True)] or [well] * cases

    def _media(
        self, optics: list[list[Optics]], chosen: Sets, thickness_mm: Floats, shapes: list[Shape], axis: Axis
    ) -> Media:
        tables = {id(table): table for region in optics for variant in region for table in variant.phases}
        row_of_table = {key: row for row, key in enumerate(tables)}

        def phase_rows(variant: Optics) -> list[int]:
            return [row_of_table[id(table)] for table in variant.phases] or [-1] * len(axis)

        def in_each_set(get: Callable[[Optics], Any]) -> Floats:
            return _in_each_case(optics, chosen, get).reshape(-1, len(optics))

        return layered(
            thickness_mm=np.repeat(thickness_mm, len(axis), axis=0),
            n=in_each_set(lambda variant: variant.n),
            g=in_each_set(lambda variant: variant.g),
            mua_per_mm=in_each_set(lambda variant: variant.mua_per_mm),
            mus_per_mm=in_each_set(lambda variant: variant.mus_per_mm),
            n_above=np.tile(axis.values(self.n_above, "n_above"), len(shapes)),
            n_below=np.tile(axis.values(self.n_below, "n_below"), len(shapes)),
            phase=in_each_set(phase_rows),
            phase_tables=list(tables.values()),
            shape=[shape for shape in shapes for _ in range(len(axis))],
        )


def _variants[Part: Material](
    tables: Sequence[_Swept], plain: type[Part], kind: str, axis: Axis
) -> list[list[tuple[Part, Optics]]]:
    """Return every variant of each layer or inclusion, with its properties."""
    parts = []
    for number, table in enumerate(tables, 1):
        with about(f"{kind} {number}"):
            parts.append([(variant, variant.optics(axis)) for variant in table.variants(plain)])
    return parts


def _each_case(counts: list[int]) -> Sets:
    """Return the ``(table, case)`` variants of every combination; the last table's run fastest."""
    cases = np.arange(math.prod(counts))
    return np.array([cases // math.prod(counts[index + 1 :]) % count for index, count in enumerate(counts)])


def _in_each_case(variants: Sequence[Sequence[Any]], chosen: Sets, get: Callable[[Any], Any]) -> Floats:
    """Return a property as ``(case, ..., table)``, for the first of the tables."""
    columns = [np.array([get(variant) for variant in table])[chosen[index]] for index, table in enumerate(variants)]
    return np.stack(columns, axis=-1)


def _inline_toml(value: Any) -> str:
    """Return a value as TOML, which spells most as JSON does."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_inline_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline_toml, value)) + "]"
    return "inf" if value == math.inf else json.dumps(value, ensure_ascii=False)
