"""Figures of Monte Carlo runs: sections with isodose contours, the light on the axis, other curves, and sweeps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.report.colours import colour_bar, colour_scale, levels_of, show_colours
from hsqtool.report.labels import band_title, label, pretty_units, tag
from hsqtool.report.look import Look, evenly_chosen
from hsqtool.report.style import FEW_POINTS, MAX_POINTS, caption, check_count, grid, legend, palette, scale_y, styled

Values = NDArray[Any]
MAPS = ("fluence", "absorption", "dose")
AXES_OF_TABLES = {
    "on_axis": "depth_mm",
    "by_time": "time_ps",
    "by_frequency": "spatial_frequency_per_mm",
    "by_sampled_depth": "depth_mm",
}
_ERROR = "_standard_error"
_Y_NAMES = {
    "dose_j_per_cm2": "dose on the axis (J/cm²)",
    "fluence_mw_per_cm2": "fluence rate on the axis (mW/cm²)",
    "fluence_over_irradiance": "fluence on the axis, over the irradiance",
    "reflectance_per_ps": "reflectance (1/ps)",
    "path_per_depth": "mean path per mm of depth (mm/mm)",
    "deepest_per_mm": "share by greatest depth (1/mm)",
}
"""The first three are the curves on the axis, the one that a threshold applies to first."""
# How much a figure holds before it is hard to read; chosen by eye.
_MOST_SECTIONS = 6
_MOST_LINES = 12
_MOST_PANELS = 12
_MOST_INTERFACES = 25
_DECADES = 5
_CONTOUR_DECADES = 3
_THRESHOLD_COLOUR = "#0050ff"


@styled
def section_figure(cube: Cube, look: Look) -> Figure:
    """Draw up to six bands of a ``(depth, radius, set)`` cube as sections through the beam, with their contours."""
    meta = cube.meta
    bands = evenly_chosen(cube.shape[2], _MOST_SECTIONS)
    check_count(2 * cube.shape[0] * cube.shape[1] * len(bands), MAX_POINTS, "points")
    images = list(np.moveaxis(cube.values().select_bands(bands).load(), 2, 0))
    titles = [band_title(cube, band) if meta.band_name is None else _pretty(meta.band_name[band]) for band in bands]
    text = label(meta.quantity or "fluence", meta.units)
    outlines = {key.removeprefix("band_"): value[bands] for key, value in meta.extra.items() if key.startswith("band_")}
    if "radius_mm" not in meta.extra:
        figure, (panel,) = grid(1, size=(5.5, 3.8))
        _draw_lines(panel, meta.extra["depth_mm"], np.array(images)[..., 0], titles)
        _mark_depths(panel, {**meta.extra, **outlines})
        panel.set(xlabel="depth (mm)", ylabel=text)
        scale_y([panel], look, log=True)
        legend(figure, [panel])
        return figure
    is_log = look.log is not False
    top = float(np.nanmax(images)) or 1.0
    limits = look.ends_or(top * 10.0**-_DECADES if is_log else 0, top)
    scale = colour_scale(images, replace(look, limits=limits, log=is_log), "inferno")
    # The axes hold the centres of bins from zero, so the first is half a bin.
    depth_mm, radius_mm = (meta.extra[axis][-1] + meta.extra[axis][0] for axis in ("depth_mm", "radius_mm"))
    ratio = depth_mm / (2 * radius_mm)
    width = 4 if len(bands) > 1 else 5.5
    height = width * min(max(ratio, 0.4), 1.2) + 0.6
    figure, panels = grid(len(bands), size=(width, height), margin=1, sharex=True, sharey=True)
    for index, (panel, title, image) in enumerate(zip(panels, titles, images, strict=True)):
        show_colours(
            panel, scale.cmap(levels_of(_mirrored(image), scale), bytes=True), (-radius_mm, radius_mm, depth_mm, 0)
        )
        _draw_outlines(panel, {key: value[index] for key, value in outlines.items()})
        if meta.quantity != "absorption":  # which jumps at every interface
            _draw_contours(panel, image, cube, top)
        panel.set(xlim=(-radius_mm, radius_mm), ylim=(depth_mm, 0), aspect="equal" if 0.3 < ratio < 1.5 else "auto")
        panel.set(title=title if cube.shape[2] > 1 or meta.wavelength_nm is not None else "")
        panel.set(xlabel="distance from the beam's axis (mm)", ylabel="depth (mm)")
        panel.label_outer()
    colour_bar(figure, panels, scale, images, text)
    return figure


def _mirrored(image: Values) -> Values:
    return np.hstack([image[:, ::-1], image])


def _draw_contours(panel: Axes, image: Values, cube: Cube, top: float) -> None:
    """Draw a contour at each power of ten, and a bold one at any threshold."""
    from scipy.ndimage import uniform_filter1d

    if min(image.shape) < 2:
        return
    extra = cube.meta.extra
    # The innermost rings hold few photons, so each ring is averaged with its neighbours, by their areas.
    area = np.broadcast_to(extra["radius_mm"], image.shape)
    pooled = uniform_filter1d(np.nan_to_num(image) * area, 3, axis=1) / uniform_filter1d(area, 3, axis=1)
    across = np.concatenate([-extra["radius_mm"][::-1], extra["radius_mm"]])
    logs = np.log10(np.maximum(_mirrored(pooled), top * 1e-12))
    threshold = float(extra.get("threshold", math.nan))
    decades = math.floor(math.log10(top)) - np.arange(_CONTOUR_DECADES)[::-1]
    styles = [
        (decades[~np.isclose(decades, math.log10(threshold), atol=0.1)], "0.3", 0.7, ""),
        (np.log10([threshold]), _THRESHOLD_COLOUR, 1.6, f" {pretty_units(cube.meta.units or '')}"),
    ]
    for levels, colour, width, units in styles:
        if (drawn := levels[(logs.min() < levels) & (levels < logs.max())]).size:
            lines = panel.contour(
                across, extra["depth_mm"], logs, drawn, colors=colour, linewidths=width, linestyles="-"
            )
            texts = {level: f"{10.0**level:.3g}{units}" for level in lines.levels}
            for text in panel.clabel(lines, fmt=texts, fontsize=8, inline=False):
                text.set_path_effects([withStroke(linewidth=2.5, foreground="white")])


def _interfaces(thickness_mm: Values) -> Values:
    depths = np.cumsum(thickness_mm)
    return depths[np.isfinite(depths)] if len(depths) <= _MOST_INTERFACES else depths[:0]


def _draw_outlines(panel: Axes, outlines: Mapping[str, Values]) -> None:
    """Mark the layers, the inclusions and a well's wall on a section."""
    style: dict[str, Any] = {"color": "#1a7f37", "linewidth": 0.9, "linestyle": "--"}
    for depth in _interfaces(outlines.get("thickness_mm", np.zeros(0))):
        panel.axhline(depth, **style)
    for side in (-1, 1) if "wall_mm" in outlines else ():
        panel.axvline(side * float(outlines["wall_mm"]), **style)
    for radius, top, bottom, is_sphere in outlines.get("inclusion_mm", ()):
        if is_sphere:
            panel.add_patch(Circle((0, top + radius), radius, fill=False, **style))
        else:
            panel.add_patch(Rectangle((-radius, top), 2 * radius, min(bottom - top, 1e6), fill=False, **style))


def _mark_depths(panel: Axes, extra: Mapping[str, Values]) -> None:
    """On curves against depth, mark any threshold, and the interfaces and inclusions that all the sets share."""
    limits = panel.get_xlim()
    thickness, inclusions = (extra.get(key, np.zeros((1, 0))) for key in ("thickness_mm", "inclusion_mm"))
    if np.all(thickness == thickness[0]):
        for depth in _interfaces(thickness[0]):
            panel.axvline(depth, color="0.6", linewidth=0.7, linestyle="--")
    if np.all(inclusions == inclusions[0]):
        for _, top, bottom, _ in inclusions[0]:
            panel.axvspan(top, min(bottom, limits[1]), color="0.92", zorder=0)
    if "threshold" in extra:
        panel.axhline(float(extra["threshold"]), color="black", linewidth=0.8, linestyle=":", label="threshold")
    panel.set_xlim(0, limits[1])


def _draw_lines(panel: Axes, x: Values, lines: Values, names: Sequence[str]) -> None:
    sets = evenly_chosen(len(lines), _MOST_LINES)
    for index, colour in zip(sets, palette(len(sets), ordered=True), strict=True):
        panel.plot(x, lines[index], color=colour, label=names[index] or None)


def _pretty(set_name: str) -> str:
    """Return a name such as ``630 nm, mua1_per_mm 0.1`` as a legend has it."""
    parts = []
    for part in str(set_name).split(", "):
        key, _, value = part.partition(" ")
        parts.append(tag(key, float(value)) if "_" in key and value.replace(".", "", 1).isdecimal() else part)
    return ", ".join(parts)


@styled
def profiles_figure(cube: Cube, look: Look) -> Figure:
    """Draw a run's light against depth, and its reflectance against radius.

    A beam with a size has its curve on the axis. Only where there is none is the fluence summed over the plane.
    """
    extra = cube.meta.extra
    on_axis = [("depth_mm", f"axis_{name}", text) for name, text in _Y_NAMES.items() if f"axis_{name}" in extra]
    profiles = on_axis[:1] or [("depth_mm", "fluence_by_depth", "fluence, summed over the plane")]
    if "radius_mm" in extra:
        profiles.append(("radius_mm", "reflectance_per_mm2", "diffuse reflectance (1/mm²)"))
    figure, panels = grid(len(profiles), size=(4.6, 3.6))
    names = [_pretty(name) for name in extra["set_name"]] if "set_name" in extra else _unnamed_sets(cube)
    for (x, y, y_name), panel in zip(profiles, panels, strict=True):
        _draw_lines(panel, extra[x], extra[y], names)
        panel.set(xlabel=label(x), ylabel=y_name)
    _mark_depths(panels[0], extra)
    if not on_axis and "radius_mm" in extra:
        caption(panels[0], "not the fluence at any point of a spot")
    scale_y(panels, look, log=True)
    legend(figure, panels)
    return figure


def _unnamed_sets(cube: Cube) -> list[str]:
    """Return names for the sets of a file from version 1.0.0."""
    count = len(cube.meta.extra["fluence_by_depth"])
    if cube.meta.wavelength_nm is not None and len(cube.meta.wavelength_nm) == count:
        return [f"{wavelength:g} nm" for wavelength in cube.meta.wavelength_nm]
    return [f"set {number}" for number in range(1, count + 1)] if count > 1 else [""]


def swept_labels(cube: Cube) -> list[str]:
    """Return the labels of the values that a run swept, if it is such a run's result."""
    labels = cube.meta.row_label
    is_run = any(step.get("command") == "mc-simulate" for step in cube.meta.history)
    if not (is_run and "name" in labels and str(labels["name"][0]).startswith("set_")):
        return []
    return [key for key, values in labels.items() if values.dtype.kind == "f" and key != "separation_mm"]


@styled
def table_figure(cube: Cube, look: Look) -> Figure:
    """Draw one of the tables in `AXES_OF_TABLES`: a panel for each column, and a line for each set and fibre."""
    meta = cube.meta
    columns = dict(zip(map(str, () if meta.band_name is None else meta.band_name), cube.load()[:, 0].T, strict=True))
    names = [name for name in columns if not name.endswith(_ERROR)] or list(columns)
    if meta.quantity == "on_axis":
        names = names[-1:]
    x = AXES_OF_TABLES[meta.quantity or ""]
    figure, panels = grid(len(names), size=(4.8, 3.6))
    for name, panel in zip(names, panels, strict=True):
        _draw_against(panel, meta.row_label, x, columns[name], columns.get(name + _ERROR))
        panel.set(xlabel="time (ps)" if x == "time_ps" else label(x), ylabel=_Y_NAMES.get(name, label(name)))
    if meta.quantity == "on_axis":
        _mark_depths(panels[0], meta.extra)
    scale_y(panels, look, log=meta.quantity in ("on_axis", "by_time"))
    legend(figure, panels)
    return figure


@styled
def sweep_figure(cube: Cube, look: Look) -> Figure:
    """Draw a sweep against wavelength or a swept value: a panel for each fibre or total, and lines for the rest."""
    meta = cube.meta
    rows, _, bands = cube.shape
    check_count(rows * bands, MAX_POINTS, "points")
    labels = {key: np.repeat(column, bands) for key, column in meta.row_label.items()}
    labels |= {key: np.tile(column, rows) for key, column in meta.per_band().items()}
    axes = [key for key in ("wavelength_nm", *swept_labels(cube), "excitation_nm") if key in labels]
    counts = {key: len(np.unique(labels[key])) for key in axes}
    x = look.against or ("wavelength_nm" if counts.get("wavelength_nm", 0) > 1 else max(axes, key=counts.__getitem__))
    if x not in axes:
        raise DataError(f"{cube.name}: did not sweep {x}; it has {', '.join(axes)}")
    values = cube.load().ravel()
    detectors = [key for key in ("tally", "separation_mm", "layer", "band_name") if key in labels]
    titles, which = _combinations(labels, detectors, len(values))
    drawn = np.unique(which[np.nan_to_num(values) != 0])  # a total such as cut_off is usually nothing
    if not drawn.size:
        raise DataError(f"{cube.name}: has no value but zero to draw")
    drawn = drawn[evenly_chosen(len(drawn), _MOST_PANELS)]
    figure, panels = grid(len(drawn), size=(3.6, 2.8), sharex=True)
    for index, panel in zip(drawn, panels, strict=True):
        chosen = which == index
        _draw_against(panel, {key: labels[key][chosen] for key in axes}, x, values[chosen], None)
        panel.set(title=titles[index].replace("_", " "), xlabel=label(x))
        panel.set(ylabel=label(meta.quantity or "value", meta.units))
    scale_y(panels, look, log=meta.quantity == "collected_fraction")
    legend(figure, panels)
    return figure


def _combinations(labels: Mapping[str, Values], keys: Sequence[str], rows: int) -> tuple[list[str], Values]:
    """Return the name of each combination of these labels that occurs, and the number of each row's."""
    if not keys:
        return [""], np.zeros(rows, np.intp)
    columns = (np.unique(labels[key], return_index=True, return_inverse=True) for key in keys)
    codes = np.column_stack([firsts[numbers] for _, firsts, numbers in columns])  # in the order of appearance
    _, firsts, which = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    return [", ".join(tag(key, labels[key][row]) for key in keys) for row in firsts], which.ravel()


def _draw_against(panel: Axes, labels: Mapping[str, Values], x: str, values: Values, errors: Values | None) -> None:
    """Draw a line for each combination of the other labels that vary, or for some of them, and shade any errors."""
    others = [key for key, column in labels.items() if key not in (x, "name") and np.any(column != column[0])]
    names, which = _combinations(labels, others, len(values))
    chosen = evenly_chosen(len(names), _MOST_LINES)
    for index, colour in zip(chosen, palette(len(chosen), ordered=True), strict=True):
        rows = np.flatnonzero(which == index)
        rows = rows[np.argsort(labels[x][rows])]
        marker = "o" if len(rows) < FEW_POINTS else ""
        panel.plot(labels[x][rows], values[rows], color=colour, marker=marker, label=names[index] or None)
        if errors is not None:
            low = np.where(values[rows] > 2 * errors[rows], values[rows] - errors[rows], np.nan)
            panel.fill_between(labels[x][rows], low, values[rows] + errors[rows], color=colour, alpha=0.25, linewidth=0)
    if len(chosen) < len(names):
        panel.text(
            0.02, 0.02, f"{len(chosen)} of {len(names):,} lines", transform=panel.transAxes, size=7, color="0.35"
        )
