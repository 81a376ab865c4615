"""A scene's tallies on a grid, and those by time, frequency and depth, laid out as cubes and extras."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import note
from hsqtool.cube.meta import Meta
from hsqtool.numerics.arrays import Floats
from hsqtool.optics.axis import beam_area_mm2
from hsqtool.optics.direct import GridTallies
from hsqtool.optics.dose import NOISIEST_CURVE, NOISIEST_PEAK, Dose, Reach, reaches
from hsqtool.optics.media import Media
from hsqtool.optics.plan import Estimate
from hsqtool.optics.probe import Source
from hsqtool.optics.resolved import Resolve, depth_above
from hsqtool.optics.scene import Cases
from hsqtool.optics.simulate import Transport

CUBE_NAME = "the simulation"
_MM_PER_CM = 10
_LABEL_DECIMALS = 12
_MOST_DEPTHS_NOTED = 12
_SHARES = {"median": 0.5, "90_percent": 0.9}


@dataclass(eq=False)
class Parts:
    """Side results by name, extras for the main cube, and figures, which are among its extras too."""

    cubes: dict[str, Cube] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)


def add_grid(parts: Parts, maps: GridTallies, cases: Cases, sources: list[Source], dose: Dose | None) -> None:
    """Add the profiles, the ``fluence``, ``absorption`` and ``axis`` cubes, and with a time, the ``dose``."""
    media = cases.media
    wide = sources[0].is_wide and media.is_flat
    parts.extra |= _profiles(maps, wide)
    beams = list(zip(sources, media.shapes, strict=True))
    irradiance = np.array([dose.irradiance(*beam) if dose else 1.0 for beam in beams])
    if dose:
        found = reaches(maps.on_axis, media, sources, dose)
        _add_peaks(parts, dose, irradiance, found)
        if dose.threshold_rate:
            _add_threshold_depths(parts, dose, found, cases.set_names())
    if maps.on_axis:
        on_axis = Estimate.stacked([curve.at(parts.extra["depth_mm"]) for curve in maps.on_axis])
        _add_axis(parts, on_axis.scaled(irradiance[:, None]), cases, dose)

    scale = irradiance * [beam_area_mm2(*beam) for beam in beams] if dose else irradiance
    units = ("mW/cm2", "mW/cm3") if dose else ("1", "1/mm") if wide else ("1/mm2", "1/mm3")
    fluence = _density(maps.path_mm, maps, media, wide) * scale
    absorption = _density(maps.absorbed, maps, media, wide) * scale * (_MM_PER_CM if dose else 1)
    threshold = dose.threshold_rate if dose else None
    parts.cubes["fluence"] = _map(fluence, "fluence", units[0], parts, cases, threshold)
    parts.cubes["absorption"] = _map(absorption, "absorption", units[1], parts, cases, None)
    if dose and dose.time_s:
        threshold = threshold and threshold * dose.j_per_mw
        parts.cubes["dose"] = _map(fluence * dose.j_per_mw, "dose", "J/cm2", parts, cases, threshold)


def _add_axis(parts: Parts, on_axis: Estimate, cases: Cases, dose: Dose | None) -> None:
    curves = {"fluence_mw_per_cm2" if dose else "fluence_over_irradiance": on_axis}
    if dose and dose.time_s:
        curves["dose_j_per_cm2"] = on_axis.scaled(dose.j_per_mw)
    for name, curve in curves.items():
        parts.extra |= {f"axis_{name}": curve.value, f"axis_{name}_standard_error": curve.error}
    by_detector = {name: curve[:, None] for name, curve in curves.items()}
    table = _table("on_axis", by_detector, {"depth_mm": parts.extra["depth_mm"]}, {}, cases)
    marks = outlines(cases.media) | {key: value for key, value in parts.extra.items() if key == "threshold"}
    parts.cubes["axis"] = table.with_meta(extra=marks)


def _add_peaks(parts: Parts, dose: Dose, irradiance: Floats, found: list[Reach]) -> None:
    """Add the incident and the highest light. The highest point of a noisy curve is too high, so it is withheld."""
    peaks = Estimate(*np.transpose([(reach.peak, reach.peak_error) for reach in found]))
    noisy = ~(peaks.relative_error <= NOISIEST_PEAK)
    if noisy.any():
        note(f"in {noisy.sum()} of {len(found)} sets, the light on the axis {_too_noisy('its peak')}")
    value, error = np.where(noisy, np.nan, [peaks.value, peaks.error])
    units = {("fluence", "mw_per_cm2"): 1.0} | ({("dose", "j_per_cm2"): dose.j_per_mw} if dose.time_s else {})
    for (quantity, unit), factor in units.items():
        parts.figures[f"incident_{unit}"] = irradiance * factor
        parts.figures[f"peak_{quantity}_{unit}"] = value * factor
        parts.figures[f"peak_{quantity}_standard_error_{unit}"] = error * factor


def _add_threshold_depths(parts: Parts, dose: Dose, found: list[Reach], names: list[str]) -> None:
    assert dose.threshold_rate
    parts.extra["threshold"] = dose.threshold_rate * (dose.j_per_mw if dose.time_s else 1)
    depths, errors, noise = np.transpose([(reach.depth_mm, reach.error_mm, reach.noise) for reach in found])
    noisy = noise > NOISIEST_CURVE
    parts.figures["threshold_depth_mm"] = np.where(noisy, np.nan, depths)
    parts.figures["threshold_depth_standard_error_mm"] = np.where(noisy, np.nan, errors)
    parts.figures["threshold_depth_too_noisy"] = noisy
    level = f"{dose.threshold_j_per_cm2:g} J/cm²" if dose.threshold_j_per_cm2 else f"{dose.threshold_rate:g} mW/cm²"
    if len(found) <= _MOST_DEPTHS_NOTED:
        for name, reach in zip(names, found, strict=True):
            note(f"{name}{': ' if name else ''}on the axis, the light {_verdict(level, reach)}")
        return
    if unmet := np.count_nonzero(np.isnan(depths) & ~noisy):
        note(f"in {unmet} of {len(found)} sets, the light on the axis stays above {level} to the grid's or layers' end")
    if noisy.any():
        note(f"in {noisy.sum()} of {len(found)} sets, the light on the axis {_too_noisy(f'where it falls to {level}')}")


def _too_noisy(sought: str) -> str:
    return f"is too noisy to find {sought}; trace more photons, or use --target-error 10%"


def _verdict(level: str, reach: Reach) -> str:
    if reach.noise > NOISIEST_CURVE:
        return _too_noisy(f"where it falls to {level}")
    if np.isnan(reach.depth_mm):
        return f"is still above {level} at {reach.searched_mm:.3g} mm, where the grid or the layers end"
    if not reach.depth_mm:
        return f"never reaches {level}"
    noise = "" if np.isnan(reach.error_mm) else f" (± {reach.error_mm:.2g} mm from noise alone)"
    return f"falls to {level} at {reach.depth_mm:.3g} mm{noise}"


def _profiles(maps: GridTallies, wide: bool) -> dict[str, Floats]:
    """Return the tallies against depth, angle and radius alone, without what lies beyond the grid."""
    grid = maps.grid
    angles = np.linspace(0, np.pi / 2, grid.angles + 1)
    profiles = {
        "depth_mm": (np.arange(grid.depths) + 0.5) * grid.dz_mm,
        "angle_deg": np.degrees(angles[1:] + angles[:-1]) / 2,
        "absorbed_per_mm": maps.absorbed[..., :-1].sum(axis=1) / grid.dz_mm,
        "fluence_by_depth": maps.path_mm[..., :-1].sum(axis=1) / grid.dz_mm,
    }
    for name, tally in (("reflectance", maps.reflected), ("transmittance", maps.transmitted)):
        profiles[f"{name}_per_sr"] = tally.sum(axis=1) / (-2 * np.pi * np.diff(np.cos(angles)))
        if not wide:
            profiles["radius_mm"] = (np.arange(grid.radii) + 0.5) * grid.dr_mm
            profiles[f"{name}_per_mm2"] = tally[:, :-1].sum(axis=2) / maps.ring_area_mm2
    return profiles


def _density(tally: Floats, maps: GridTallies, media: Media, wide: bool) -> Floats:
    """Return a tally per volume, as ``(depth, radius, set)``. Light that covers flat layers gives one column."""
    if wide:
        return tally.sum(axis=1, keepdims=True)[..., :-1].T / maps.grid.dz_mm
    wall_mm = np.array([[shape.radius_mm] for shape in media.shapes])
    edges_mm = np.arange(maps.grid.radii + 1) * maps.grid.dr_mm
    area = np.diff(np.pi * np.minimum(edges_mm, wall_mm) ** 2)  # of the part of each ring that is in the well
    area = np.where(area > 1e-4 * maps.ring_area_mm2, area, np.inf)
    return (tally[:, :-1, :-1] / area[..., None]).T / maps.grid.dz_mm


def _map(values: Floats, quantity: str, units: str, parts: Parts, cases: Cases, threshold: float | None) -> Cube:
    """Return a ``(depth, radius, set)`` cube. Its extras that start with ``band_`` have a row for each band."""
    extra: dict[str, Any] = {key: parts.extra[key] for key in ("depth_mm", "radius_mm") if key in parts.extra}
    extra |= {f"band_{name}": value for name, value in outlines(cases.media).items()}
    if threshold:
        extra["threshold"] = threshold
    meta = Meta(
        wavelength_nm=cases.set_labels().get("wavelength_nm"),
        band_name=np.array(cases.set_names()) if cases.labels else None,
        quantity=quantity,
        units=units,
        extra=extra,
    )
    return Cube.from_array(values, meta, name=CUBE_NAME)


def outlines(media: Media) -> dict[str, Floats]:
    """Return each set's ``thickness_mm``, and those of ``wall_mm`` and ``inclusion_mm`` that it has.

    An inclusion's four values are its radius, top, bottom, and 1 for a sphere.
    """
    found = {"thickness_mm": media.thickness_mm}
    if media.shapes[0].is_well:
        found["wall_mm"] = np.array([shape.radius_mm for shape in media.shapes])
    if media.regions > media.layers:
        found["inclusion_mm"] = np.array(
            [
                [(each.radius_mm, each.top_mm, each.bottom_mm, each.shape == "sphere") for each in shape.inclusions]
                for shape in media.shapes
            ]
        )
    return found


def add_resolved(parts: Parts, result: Transport, resolve: Resolve, cases: Cases, detectors: dict[str, Any]) -> None:
    """Add the ``time``, ``frequency`` and ``sampling`` tables. `detectors` labels the fibres, if there are any."""
    if bins := resolve.time:
        by_time = result.resolved["by_time"]
        _note_beyond(by_time.value, f"arrives after {bins.times * bins.dt_ps:g} ps, in no bin; raise [time] times")
        axis = {"time_ps": (np.arange(bins.times) + 0.5) * bins.dt_ps}
        curves = {"reflectance_per_ps": by_time[..., :-1].scaled(1 / bins.dt_ps)}
        parts.cubes["time"] = _table("by_time", curves, axis, detectors, cases)
    if resolve.frequencies_per_mm:
        axis = {"spatial_frequency_per_mm": np.array(resolve.frequencies_per_mm)}
        curves = {"reflectance": result.resolved["by_frequency"]}
        parts.cubes["frequency"] = _table("by_frequency", curves, axis, {}, cases)
    if depths := resolve.sampling:
        path, deepest = result.resolved["path_by_depth"], result.resolved["by_deepest"]
        _note_beyond(deepest.value, f"went below {depths.edges_mm[-1]:g} mm, into no bin; raise [sampling] depths")
        collected = deepest.value.sum(axis=2, keepdims=True)
        per_mm = 1 / (np.where(collected > 0, collected, np.nan) * depths.dz_mm)
        curves = {"path_per_depth": path[..., :-1].scaled(per_mm), "deepest_per_mm": deepest[..., :-1].scaled(per_mm)}
        axis = {"depth_mm": depths.edges_mm[1:] - depths.dz_mm / 2}
        parts.cubes["sampling"] = _table("by_sampled_depth", curves, axis, detectors, cases)
        for name, share in _SHARES.items():
            parts.figures[f"sampled_depth_{name}_mm"] = depth_above(share, path.value, depths)
            parts.figures[f"deepest_{name}_mm"] = depth_above(share, deepest.value, depths)


def _note_beyond(tally: Floats, what: str) -> None:
    beyond = np.max(tally[..., -1] / np.maximum(tally.sum(axis=-1), 1e-300))
    if beyond > 0.01:
        note(f"up to {beyond:.0%} of the collected light {what}")


def _table(
    quantity: str, curves: dict[str, Estimate], axis: dict[str, Floats], detectors: dict[str, Any], cases: Cases
) -> Cube:
    """Lay out ``(set, detector, bin)`` curves with a row for each value, and a band for each curve and its error.

    The last of the rows' labels is the curves' axis.
    """
    bands: dict[str, Floats] = {}
    for name, curve in curves.items():
        bands |= {name: curve.value, f"{name}_standard_error": curve.error}
    values = np.stack(list(bands.values()), axis=-1)
    indices = np.indices(values.shape[:3]).reshape(3, -1)
    labels: dict[str, Any] = {}
    for index, group in zip(indices, (cases.set_labels(), detectors, axis), strict=True):
        labels |= {name: np.round(column, _LABEL_DECIMALS)[index] for name, column in group.items()}
    meta = Meta(quantity=quantity, band_name=np.array(list(bands)), row_label=labels)
    return Cube.from_array(values.reshape(-1, 1, len(bands)), meta, name=CUBE_NAME)
