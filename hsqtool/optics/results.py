"""Running a scene, and laying its results out as cubes."""

import json
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import note
from hsqtool.cube.meta import Meta
from hsqtool.cube.result import Result
from hsqtool.cube.writer import with_step
from hsqtool.numerics.arrays import Floats
from hsqtool.optics.composition import Axis
from hsqtool.optics.direct import GridTallies
from hsqtool.optics.dose import dose_grid, reaches, refuse_pencil
from hsqtool.optics.fluorescence import fluorescence
from hsqtool.optics.layout import CUBE_NAME, Parts, add_grid, add_resolved, outlines
from hsqtool.optics.plan import Estimate, Plan
from hsqtool.optics.probe import Probe
from hsqtool.optics.scene import PROPERTIES, Cases, Scene
from hsqtool.optics.simulate import Method, simulate

ROWS = ("diffuse_reflectance", "specular_reflectance", "transmittance", "absorbed", "cut_off", "lost_sideways")
"""The last is there only for a well."""
NOISY = 0.1
"""The relative standard error above which values are counted in a note."""

_CubesAndFigures = tuple[dict[str, Cube], dict[str, Any]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Simulated(Result):
    """A scene's result. Standard errors are in ``cube.meta.extra``, and every cube's history holds the scene.

    Attributes
    ----------
    layers : (layer, 1, band)
        The fraction absorbed in each layer and inclusion, or each detector's fluorescence by its origin. None if
        condensed.
    fluence, absorption : (depth, radius, set)
        In 1/mm2 and 1/mm3 or, under light that covers flat layers, per unit irradiance. With a ``[dose]``, in
        mW/cm2 and mW/cm3. None without either that or a ``[grid]``.
    dose : (depth, radius, set)
        In J/cm2, if the ``[dose]`` has a time.
    axis, time, frequency, sampling : (row, 1, column)
        Tables with one row for each set, fibre and bin: the light on the axis against depth, and reflected light
        against time, spatial frequency and the depths that it has sampled.
    """

    layers: Cube | None = None
    fluence: Cube | None = None
    absorption: Cube | None = None
    dose: Cube | None = None
    axis: Cube | None = None
    time: Cube | None = None
    frequency: Cube | None = None
    sampling: Cube | None = None


def run_scene(scene: Scene, cases: Cases, plan: Plan, *, method: Method = "auto", text: str | None = None) -> Simulated:
    """Simulate a scene. docs/monte-carlo.md describes the cubes.

    Parameters
    ----------
    cases
        From ``scene.cases()``.
    plan
        Its photons are traced, not the scene's.
    method
        As for `simulate.simulate`.
    text
        The TOML that the scene was read from, for the history. By default it is written from `scene`.

    Returns
    -------
    Simulated
        Fractions of the launched light, NaN for a fibre that no photon reached. `merge.merge_runs` accepts its cube.
    """
    if len(cases.axis.excitation_nm):
        cubes, figures = _fluorescence(scene, cases, plan)
    else:
        cubes, figures = _elastic(scene, cases, plan, method)
    options = {
        "photons": None if plan.photons == scene.photons or plan.target_error else plan.photons,
        "target_error": plan.target_error,
        "max_photons": plan.max_photons,
        "max_steps": plan.max_steps,
        "roulette_weight": plan.roulette_weight,
        "method": method,
        "seed": plan.seed,
        "device": plan.device,
        "scene_text": text or scene.to_toml(),
    }
    stated = {key: value for key, value in options.items() if value is not None}
    plain = json.loads(json.dumps(stated, default=lambda number: number.item()))  # a seed may be NumPy's
    recorded = {name: with_step(cube, "mc-simulate", **plain) for name, cube in cubes.items()}
    return Simulated(cube=recorded.pop("main"), figures={"device": plan.device, **figures}, **cast(Any, recorded))


def _elastic(scene: Scene, cases: Cases, plan: Plan, method: Method) -> _CubesAndFigures:
    """Simulate light that keeps its wavelength."""
    media = cases.media
    sources = scene.sources_of(cases)
    grid = scene.grid
    if scene.dose:
        refuse_pencil(sources)
        grid = grid or dose_grid(media, sources)
        scene.dose.irradiance(sources[0], media.shapes[0])  # refuses a power that is spread over no finite area

    def dose_errors(maps: GridTallies) -> list[float]:
        assert scene.dose
        return [reach.worst_noise for reach in reaches(maps.on_axis, media, sources, scene.dose)]

    result = simulate(
        media,
        source=sources,
        probe=scene.probe,
        grid=grid,
        resolve=scene.resolve,
        plan=plan,
        method=method,
        grid_errors=dose_errors if scene.dose and plan.target_error else None,
    )
    parts = Parts(figures=result.figures())
    if result.maps:
        add_grid(parts, result.maps, cases, sources, scene.dose)
        parts.extra["set_name"] = cases.set_names()
    fibres = {"separation_mm": scene.probe.separations_mm} if scene.probe else {}
    add_resolved(parts, result, scene.resolve, cases, fibres)
    extra = {key: value for key, value in parts.figures.items() if key != "method" and not key.startswith("collected")}
    extra |= {name: getattr(media, name) for name in PROPERTIES} | outlines(media) | parts.extra
    cubes = parts.cubes
    if result.absorbed_by_layer:
        names = {"name": media.region_names}
        cubes["layers"] = _spectra(result.absorbed_by_layer, result.photons, names, cases, "absorbed_fraction")
    if scene.probe and result.fibres:
        labels = _fibre_labels(scene.probe)
        cubes["main"] = _spectra(_reached(result.fibres), result.photons, labels, cases, "collected_fraction", extra)
    else:
        rows = [row for row in ROWS if row in result.totals]
        totals = Estimate.stacked([result.totals[row] for row in rows], axis=1)
        reflected = result.totals["diffuse_reflectance"]
        _note_noise(np.where(reflected.value > 0, reflected.relative_error, 0))
        cubes["main"] = _spectra(totals, result.photons, {"name": rows}, cases, "launched_fraction", extra)
    return cubes, parts.figures | cases.set_labels()


def _fibre_labels(probe: Probe) -> dict[str, Any]:
    names = [f"fibre_{number + 1}" for number in range(len(probe.separations_mm))]
    return {"name": names, "separation_mm": probe.separations_mm}


def _reached(signal: Estimate, expected: Any = True) -> Estimate:
    """Mark as invalid what no photon reached, and tell of what few did."""
    relative = np.where(expected, signal.relative_error, 0)
    _note_noise(relative)
    return Estimate(*(np.where(np.isinf(relative), np.nan, part) for part in (signal.value, signal.error)))


def _note_noise(relative: Floats) -> None:
    if noisy := np.count_nonzero(~(relative <= NOISY)):
        note(
            f"{noisy:,} of {relative.size:,} values have a standard error over {NOISY:.0%};"
            " trace more photons, or use --target-error"
        )


def _spectra(
    signal: Estimate, photons: Floats, labels: dict[str, Any], cases: Cases, quantity: str, extra: Any = ()
) -> Cube:
    """Lay out ``(case * band, detector)`` values: one row for each case and detector, and wavelengths as bands.

    Without wavelengths, a sweep has one row for each case, and its detectors as bands.
    """
    arrays = np.array([signal.value, signal.error, np.broadcast_to(photons[:, None], signal.value.shape)])
    case_labels: dict[str, Any] = {"name": [f"set_{number + 1}" for number in range(len(cases))]} | cases.labels
    if cases.labels and not len(cases.axis.emission_nm):
        meta = Meta(quantity=quantity, units="1", band_name=labels["name"], row_label=case_labels)
    else:
        detectors = len(labels["name"])
        arrays = arrays.reshape(3, len(cases), -1, detectors).swapaxes(2, 3).reshape(3, len(cases) * detectors, -1)
        rows = {key: np.tile(value, len(cases)) for key, value in labels.items()}
        if cases.labels:
            if "separation_mm" not in rows:  # the case takes the name, and only fibres have another label
                rows["tally"] = rows["name"]
            rows |= {key: np.repeat(value, detectors) for key, value in case_labels.items()}
        meta = Meta(quantity=quantity, row_label=rows, **_band_fields(cases.axis, quantity))
    values, errors, counts = arrays
    extra = dict(extra) | {"standard_error": errors[:, None], "photons": counts[:, None].astype(np.int64)}
    return Cube.from_array(values, meta.replace(extra=extra), name=CUBE_NAME)


def _band_fields(axis: Axis, quantity: str) -> dict[str, Any]:
    if len(axis.excitation_nm):
        excitation, emission = np.meshgrid(axis.excitation_nm, axis.emission_nm, indexing="ij")
        return {"excitation_nm": excitation, "wavelength_nm": emission, "units": "1/nm"}
    if len(axis.emission_nm):
        return {"wavelength_nm": axis.emission_nm, "units": "1"}
    return {"band_name": [quantity], "units": "1"}


def _fluorescence(scene: Scene, cases: Cases, plan: Plan) -> _CubesAndFigures:
    excitations = len(cases.axis.excitation_nm)
    runs = []
    for case, conversion in enumerate(cases.conversion):
        media = cases.media[case * len(cases.axis) : (case + 1) * len(cases.axis)]
        exciting, emitting = media[:excitations], media[excitations:]
        source = cases.sources[case] if cases.sources else None
        runs.append(fluorescence(exciting, emitting, conversion, source=source, probe=scene.probe, plan=plan))
    bands = excitations * len(cases.axis.emission_nm)
    layers = cases.media.regions
    photons = np.repeat([float(run.photons) for run in runs], bands)
    total = Estimate.stacked([run.total for run in runs]).reshape(len(photons), -1)
    total = _reached(total, expected=cases.conversion.any(axis=3).reshape(-1, 1))
    by_layer = Estimate.stacked([run.by_layer for run in runs]).reshape(len(photons), -1)

    labels = _fibre_labels(scene.probe) if scene.probe else {"name": ["fluorescence"]}
    layer_labels = {key: np.repeat(value, layers) for key, value in labels.items()}
    layer_labels["layer"] = np.tile(np.arange(layers) + 1, len(labels["name"]))
    if layers > cases.media.layers:
        layer_labels["origin"] = np.tile(cases.media.region_names, len(labels["name"]))
    origins = _spectra(by_layer, photons, layer_labels, cases, "fluorescence")
    cut_off = [run.cut_off for run in runs]
    extra = {"by_layer": origins.read()[:, 0].reshape(-1, layers, bands), "cut_off": cut_off}
    figures = {
        "method": "reciprocal",
        "photons": [run.photons for run in runs],
        "cut_off": cut_off,
        "fluorescence_per_nm": total.value,
        "fluorescence_standard_error": total.error,
    }
    return {"main": _spectra(total, photons, labels, cases, "fluorescence", extra), "layers": origins}, figures
