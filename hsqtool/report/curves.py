"""Figures of point spectra: spectra, kinetics and optical properties."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import DISTANCES
from hsqtool.cube.series import TIME
from hsqtool.report.labels import label
from hsqtool.report.legends import Labels, count_values, distinct, grouped, legend_entries
from hsqtool.report.look import Look
from hsqtool.report.spectra import (
    ENDS,
    Curve,
    Values,
    check_curves,
    curves_of,
    draw_compared,
    draw_curve,
    draw_unmixed,
    ranges_are_crowded,
    row_labels,
)
from hsqtool.report.style import (
    MAX_LINES,
    MAX_PANELS,
    UNCERTAINTY_CAPTION,
    caption,
    check_count,
    grid,
    legend,
    name_ticks,
    note_not_drawn,
    palette,
    scale_y,
    styled,
)
from hsqtool.report.uncertainty import band_names, uncertainty_bands

PROPERTY = re.compile(r"mu(a|sp)(\d?)_per_mm")
_PROPERTY_TITLES = {"a": "absorption", "sp": "reduced scattering"}
_PROPERTY_AXES = {"a": "µa (1/mm)", "sp": "µs' (1/mm)"}
_NO_VALUE = "no valid value"
_Lines = dict[str, dict[str, list[int]]]  # the numbers of the rows in each line, by its panels' title and its name
# Of named values. The labels of a row, and the error bar of a value, each take up to 1 kB.
_MOST_ROWS = 200_000
_MOST_VALUES = 500_000
# How much a figure holds before it is hard to read; chosen by eye.
_MOST_SPECTRA_IN_ONE_PANEL = 8
_MOST_PANELS_A_LABEL = 6
_MOST_ROWS_OF_KINETICS = 8


@styled
def unmixed_spectra_figure(cube: Cube, look: Look, compare: Cube | None = None) -> Figure:
    """Draw only the spectra of an unmixing."""
    figure, (panel,) = grid(1, size=(7.5, 3.8))
    scale_y(draw_unmixed(panel, cube, compare), look)
    return figure


@styled
def spectra_figure(cube: Cube, look: Look, compare: Cube | None = None) -> Figure:
    """Draw point spectra. Many are split into panels by their labels, such as excitation and separation."""
    meta = cube.meta
    curves = curves_of(cube)
    rows = [curve.labels for curve in curves]
    keys = distinct(rows)
    panel_keys = _panel_keys_of_spectra(rows, keys)
    if len(curves) <= MAX_PANELS and ranges_are_crowded(curves):
        panel_keys = keys
    places, titles = legend_entries(rows, panel_keys)
    names, colours = legend_entries(rows, [key for key in keys if key not in panel_keys] or list(rows[0])[:1])
    columns = count_values(rows, panel_keys[1]) if len(panel_keys) == 2 else None
    figure, panels = grid(len(titles), columns=columns, size=(3.3, 2.2) if panel_keys else (6, 3.8), sharex=True)
    panel_of = dict(zip(titles, panels, strict=True))
    for curve, place, name in zip(curves, places, names, strict=True):
        draw_curve(panel_of[place], curve, meta.wavelength_nm, meta.excitation_nm, color=colours[name], label=name)
    for title, panel in panel_of.items():
        panel.set_title(title, size=9)
    if compare:
        compared = curves_of(compare)
        check_curves(curves + compared * len(panels))
        for panel in panels:
            draw_compared(panel, compare, compared, colours)
    if any(curve.ends for curve in curves):
        _explain_shading(panels[-1], "± 2 standard errors" if "standard_error" in meta.extra else "range")
    _name_axes(figure, panels, label(meta.quantity or "value", meta.units))
    scale_y(panels, look, log=meta.quantity == "collected_fraction")
    legend(figure, panels)
    return figure


def _panel_keys_of_spectra(rows: Sequence[Labels], keys: Sequence[str]) -> list[str]:
    """Return up to two labels to split spectra into panels by, the excitation first. One is left for the lines."""
    if len(rows) <= _MOST_SPECTRA_IN_ONE_PANEL:
        return []
    candidates = sorted((key for key in keys if key != TIME), key=lambda key: key != "excitation_nm")
    return [key for key in candidates[: min(len(keys) - 1, 2)] if count_values(rows, key) <= _MOST_PANELS_A_LABEL]


def _explain_shading(panel: Axes, text: str) -> None:
    panel.fill_between([], [], color="0.5", alpha=0.25, lw=0, label=text)


def _name_axes(figure: Figure, panels: Sequence[Axes], y_name: str) -> None:
    """Name the y axis. Several panels share the names of both axes."""
    if len(panels) == 1:
        panels[0].set_ylabel(y_name)
        return
    figure.supxlabel(panels[0].get_xlabel(), size=10)
    figure.supylabel(y_name, size=10)
    for panel in panels:
        panel.set_xlabel("")


def _property_of(curve: Curve) -> str:
    return str(curve.labels.get("property", curve.labels.get("name")))


@styled
def properties_figure(cube: Cube, look: Look, compare: Cube | None = None) -> Figure:
    """Draw absorption and reduced scattering, a row for each layer, with their intervals."""
    curves = [curve for curve in curves_of(cube) if PROPERTY.fullmatch(_property_of(curve))]
    if not curves:
        raise DataError(f"{cube.name}: has no spectra called mua1_per_mm, musp1_per_mm and so on")
    rows = [curve.labels | {"property": _property_of(curve)} for curve in curves]
    entries, colours = legend_entries(rows, distinct(rows, ["property"]))
    by_property = grouped(zip(curves, entries, strict=True), map(_property_of, curves))
    compared = _properties_in(compare) if compare else []
    check_curves(curves + compared)
    figure, panels = grid(len(by_property), columns=min(2, len(by_property)), size=(4.2, 2.9), sharex=True)
    for (name, own), panel in zip(by_property.items(), panels, strict=True):
        for curve, entry in own:
            style = {"color": colours[entry], "label": entry or Path(cube.name).name, "marker": ""}
            draw_curve(panel, curve, cube.meta.wavelength_nm, None, **style)
        if compare:
            draw_compared(panel, compare, [curve for curve in compared if _property_of(curve) == name], colours)
        _describe_property(panel, name, [curve for curve, _ in own])
    if any(curve.ends for curve in curves):
        _explain_shading(panels[0], "95% interval")
    scale_y(panels, look)
    legend(figure, panels)
    return figure


def _properties_in(cube: Cube) -> list[Curve]:
    """Return the optical properties that a cube holds, or that a simulation was run with."""
    extra = cube.meta.extra
    if not {"mua_per_mm", "mus_per_mm", "g"} <= extra.keys():
        curves = [curve for curve in curves_of(cube) if PROPERTY.fullmatch(_property_of(curve))]
    elif extra["g"].size == cube.shape[2] * extra["g"].shape[-1]:  # no sweep, and no excitation
        layers = extra["g"].shape[-1]
        kinds = {"mua": extra["mua_per_mm"], "musp": extra["mus_per_mm"] * (1 - extra["g"])}
        curves = [
            Curve({"name": f"{kind}{layer if layers > 1 else ''}_per_mm"}, values)
            for kind, stacked in kinds.items()
            for layer, values in enumerate(stacked.reshape(-1, layers).T, 1)
        ]
    else:
        curves = []
    if not curves:
        raise DataError(f"{cube.name}: is neither optical properties nor a simulation of one tissue's reflectance")
    return curves


def _describe_property(panel: Axes, name: str, curves: Sequence[Curve]) -> None:
    """Name a property's panel, and say how many of its curves the fit could not determine."""
    if lost := sum(np.isnan(curve.values).all() for curve in curves):
        text = f"not determined for {lost} of {len(curves)}" if len(curves) > 1 else "not determined"
        panel.text(0.98, 0.97, text, transform=panel.transAxes, ha="right", va="top", color="#b00020")
    kind, layer = PROPERTY.findall(name)[0]
    panel.set_title(_PROPERTY_TITLES[kind] + (f", layer {layer}" if layer else ""))
    panel.set_ylabel(_PROPERTY_AXES[kind])
    panel.xaxis.set_tick_params(labelbottom=True)


def _mark_empty(panel: Axes, text: str = _NO_VALUE) -> None:
    panel.text(0.5, 0.5, text, transform=panel.transAxes, ha="center", va="center", color="0.45")
    panel.set_yticks([])
    panel.spines["left"].set_visible(False)


def _bands_and_bars(cube: Cube) -> tuple[dict[str, Values], dict[str, Values]]:
    """Return the bands that get a panel, and the error bars of those that have some: by name, each of shape (row,)."""
    check_count(cube.shape[0], _MOST_ROWS, "rows")
    check_count(cube.shape[0] * cube.shape[2], _MOST_VALUES, "values")
    names = band_names(cube) or [f"band {band}" for band in range(cube.shape[2])]
    bands = dict(zip(names, cube.load()[:, 0].T, strict=True))
    holders = {name: own for name in names if (own := uncertainty_bands(name, bands))}
    bars = {name: np.abs(bands[own[0]]) for name, own in holders.items()}
    drawn_as_bars = {holder for own in holders.values() for holder in own}
    return {name: values for name, values in bands.items() if name not in drawn_as_bars}, bars


def distance_label(cube: Cube) -> str | None:
    """Return the row label that a line profile is drawn against; None for any other cube."""
    return next((key for key in DISTANCES if len(set(cube.meta.row_label.get(key, ()))) > 1), None)


@styled
def kinetics_figure(cube: Cube, look: Look) -> Figure:
    """Draw each band against time: a column for each band, a row for each excitation, a line for each separation."""
    against = look.against or distance_label(cube) or TIME
    if cube.shape[1] != 1 or against not in cube.meta.row_label:
        choices = ", ".join(cube.meta.row_label)
        remedy = f"choose one of {choices} with --against" if choices else "its rows have no labels"
        raise DataError(f"{cube.name}: has no row label {against}; {remedy}")
    x = cube.meta.row_label[against]
    bands, bars = _bands_and_bars(cube)
    lines, colours = _lines_of_kinetics(row_labels(cube, against), against)
    check_count(len(bands) * sum(map(len, lines.values())), MAX_LINES, "lines")
    lines, bands = _without_empty(lines, bands, cube.name)
    is_split = any(lines)
    figure, panels = grid(
        len(lines) * len(bands),
        columns=len(bands) if is_split else None,
        size=(3, 1.9) if is_split else (3.6, 3),
        sharex=True,
    )
    at_start = np.array([values[x == x.min()] for values in bands.values()])
    is_relative = cube.meta.quantity == "relative abundance" or (np.nan_to_num(at_start, nan=1) == 1).all()
    for row, (title, own_lines) in enumerate(lines.items()):
        for column, (band, values) in enumerate(bands.items()):
            panel = panels[row * len(bands) + column]
            for name, numbers in own_lines.items():
                _draw_course(panel, x, values, bars.get(band), numbers, color=colours[name], label=name)
            if all(np.isnan(values[numbers]).all() for numbers in own_lines.values()):
                _mark_empty(panel, "no clear baseline\nto divide by" if is_relative else _NO_VALUE)
            elif is_relative:
                panel.axhline(1, color="0.75", lw=0.8, zorder=0)
            heading = f"{band} {UNCERTAINTY_CAPTION}" if band in bars else band
            panel.set(xlabel=label(against), title="" if row else heading, ylabel="" if column else title)
    y_name = "relative to the baseline" if is_relative else label(cube.meta.quantity or "value", cube.meta.units)
    _name_axes(figure, panels, y_name)
    scale_y(panels, look)
    legend(figure, panels)
    return figure


def _lines_of_kinetics(rows: Sequence[Labels], against: str) -> tuple[_Lines, dict[str, str]]:
    """Return the lines, and the colour of each name."""
    keys = distinct(rows, [against])
    panel_keys = [key for key in keys if key == "excitation_nm"]
    if not panel_keys and len(keys) > 1:  # the light may go by its name
        few = [key for key in keys if key != "separation_mm" and count_values(rows, key) <= _MOST_ROWS_OF_KINETICS]
        panel_keys = few[:1]
    places, titles = legend_entries(rows, panel_keys)
    names, colours = legend_entries(rows, [key for key in keys if key not in panel_keys])
    rank = {name: place for place, name in enumerate(colours)}
    lines: _Lines = {title: {} for title in titles}
    for number in sorted(range(len(rows)), key=lambda number: rank[names[number]]):
        lines[places[number]].setdefault(names[number], []).append(number)
    return lines, colours


def _without_empty(lines: _Lines, bands: dict[str, Values], name: str) -> tuple[_Lines, dict[str, Values]]:
    """Leave out the rows and the columns of panels that would have nothing in them."""
    is_valid = ~np.isnan(list(bands.values()))
    if not is_valid.any():
        raise DataError(f"{name}: has no valid value to draw")
    kept_lines = {title: own for title, own in lines.items() if any(is_valid[:, rows].any() for rows in own.values())}
    kept_bands = {band: values for band, values in bands.items() if not np.isnan(values).all()}
    note_not_drawn([*(title for title in lines if title not in kept_lines), *sorted(bands.keys() - kept_bands.keys())])
    return kept_lines, kept_bands


def _draw_course(
    panel: Axes, x: Values, values: Values, bars: Values | None, rows: Sequence[int], *, color: str, label: str
) -> None:
    """Join some `rows` of the values in order of x."""
    chosen = np.array(rows)[np.argsort(x[rows], kind="stable")]
    panel.plot(x[chosen], values[chosen], "o-", color=color, lw=1.2, ms=3, label=label)
    if bars is not None:
        panel.errorbar(x[chosen], values[chosen], bars[chosen], fmt="none", color=color, lw=0.7, capsize=2)


@styled
def values_figure(cube: Cube, look: Look) -> Figure:
    """Draw the named bands of labelled rows, such as fitted parameters, a panel each, with any intervals."""
    bands, bars = _bands_and_bars(cube)
    rows = [labels or {"row": number} for number, labels in enumerate(row_labels(cube))]
    names, _ = legend_entries(rows, distinct(rows) or list(rows[0])[:1])
    estimates = [name for name in bands if not name.endswith(ENDS)] or list(bands)
    shown = [name for name in estimates if name + ENDS[0] in bands] or estimates
    figure, panels = grid(len(shown), size=(2.8, 2.2) if len(shown) > 1 else (5.5, 3.8), sharex=True)
    (colour,) = palette(1)
    x = np.arange(len(rows))
    for name, panel in zip(shown, panels, strict=True):
        panel.plot(x, bands[name], "o", color=colour)
        if all(name + end in bands for end in ENDS):
            low, high = (bands[name + end] for end in ENDS)
            panel.vlines(x, low, high, color=colour)
        elif name in bars:
            panel.errorbar(x, bands[name], bars[name], fmt="none", color=colour)
            caption(panel, UNCERTAINTY_CAPTION)
        panel.set_ylabel(label(name, cube.meta.units))
        name_ticks(panel, names)
        if np.isnan(bands[name]).all():
            _mark_empty(panel)
    scale_y(panels, look)
    return figure
