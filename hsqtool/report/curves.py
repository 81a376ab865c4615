"""Figures of point spectra: spectra, kinetics, optical properties and Monte Carlo profiles."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import SETTINGS
from hsqtool.cube.series import DOSE, TIME
from hsqtool.report.style import UNCERTAINTY_CAPTION, Look, grid, label, legend, palette, scale_y, styled, tag
from hsqtool.report.uncertainty import uncertainty_bands

Values = NDArray[Any]
ENDS = ("_low", "_high")
MAX_LINES = 2000
PROPERTY = re.compile(r"mu(a|sp)(\d?)_per_mm")
_NOT_LABELS = (*SETTINGS, DOSE, "problems")


@dataclass(frozen=True)
class Curve:
    """One spectrum, with the ends of its range if it has one."""

    labels: dict[str, Any]
    values: Values
    ends: tuple[Values, Values] | None = None


def curves_of(cube: Cube) -> list[Curve]:
    """Return the spectra. Rows ``x_low`` and ``x_high``, or two standard errors, give the range of ``x``."""
    if cube.shape[1] != 1 or cube.shape[0] > MAX_LINES:
        raise DataError(f"{cube.name}: is not a set of up to {MAX_LINES:,} spectra; 'hsqtool roi' gives an image's")
    values, error = cube.load()[:, 0], cube.meta.extra.get("standard_error")
    if np.isnan(values).all():
        raise DataError(f"{cube.name}: has no valid value to draw")
    labels = {key: own.tolist() for key, own in cube.meta.row_label.items() if key not in _NOT_LABELS}
    named = "property" if "property" in labels else "name"
    rows = [{key: own[row] for key, own in labels.items()} or {"spectrum": row} for row in range(len(values))]
    index = {tuple(row.values()): number for number, row in enumerate(rows)}
    curves, used = [], set[int | None]()
    for number, row in enumerate(rows):
        stem = re.sub("_low$", "", str(row.get(named)))
        centre, low, high = (index.get(tuple((row | {named: stem + end}).values())) for end in ("", *ENDS))
        if number in used or (number == low and centre is not None):
            continue
        if low is not None and high is not None:
            used |= {low, high}
            middle = values[number] if number != low else np.full(cube.shape[2], np.nan)
            curves.append(Curve(row | {named: stem}, middle, (values[low], values[high])))
        elif error is not None:
            curves.append(
                Curve(
                    row, values[number], (values[number] - 2 * error[number, 0], values[number] + 2 * error[number, 0])
                )
            )
        else:
            curves.append(Curve(row, values[number]))
    return curves


def distinct(rows: Sequence[Mapping[str, Any]], besides: Sequence[str] = ()) -> list[str]:
    """Return the labels that tell rows apart, less any that only repeats the others."""

    def count(keys: Sequence[str]) -> int:
        return len({tuple(str(row[key]) for key in (*keys, *besides) if key in row) for row in rows})

    keys = [key for key in rows[0] if key not in besides]
    for key in sorted(keys, key=lambda key: (key != "name", key in ("excitation_nm", "separation_mm", TIME))):
        if count(rest := [other for other in keys if other != key]) == count(keys):
            keys = rest
    return keys


def legend_entries(rows: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Return each row's entry in a legend, and each entry's colour."""
    names = [", ".join(tag(key, row[key]) for key in keys) for row in rows]
    ordered = len(keys) == 1 and not isinstance(rows[0][keys[0]], str)
    order = sorted(range(len(rows)), key=lambda row: rows[row][keys[0]]) if ordered else range(len(rows))
    unique = list(dict.fromkeys(names[row] for row in order))
    return names, dict(zip(unique, palette(len(unique), ordered=ordered), strict=True))


def _draw(panel: Axes, curve: Curve, wavelength_nm: Values | None, excitation_nm: Values | None, **style: Any) -> None:
    """Draw a spectrum, with a break between one excitation and the next."""
    x: Values = np.arange(len(curve.values))
    title = "band"
    sections = np.zeros(len(x)) if excitation_nm is None else excitation_nm
    if wavelength_nm is not None:
        x, title = wavelength_nm, "wavelength (nm)"
        if len(set(x)) == 1 < len(set(sections)):
            x, sections, title = sections, x, "excitation (nm)"
    for section in np.unique(sections):
        bands = np.flatnonzero(sections == section)
        bands = bands[np.argsort(x[bands], kind="stable")]
        few = len(bands) < 16 or (len(bands) < 200 and np.isnan(curve.values[bands]).any())
        style = {"marker": "o" if few else "", "ms": 2.5, "lw": 1.3} | style
        panel.plot(x[bands], curve.values[bands], **style)
        if curve.ends:
            panel.fill_between(
                x[bands], curve.ends[0][bands], curve.ends[1][bands], color=style["color"], alpha=0.22, lw=0
            )
        style.pop("label", None)
    panel.set_xlabel(title + (", a line for each excitation" if len(set(sections)) > 1 else ""))


def draw_components(
    panel: Axes,
    spectra: Values,
    names: Sequence[str],
    wavelength_nm: Values | None,
    excitation_nm: Values | None,
    ends: Any = None,
    colours: Sequence[Any] | None = None,
) -> None:
    """Draw named ``(spectrum, band)`` values, and any ``(low, high)`` like them."""
    for row, (name, colour) in enumerate(zip(names, colours or palette(len(names)), strict=True)):
        curve = Curve({}, spectra[row], ends and (ends[0][row], ends[1][row]))
        _draw(panel, curve, wavelength_nm, excitation_nm, color=colour, label=name)


def _draw_compared(
    panel: Axes, compare: Cube, colours: Mapping[str, Any], curves: Sequence[Curve] | None = None
) -> None:
    for curve in curves_of(compare) if curves is None else curves:
        colour = next((colours[key] for key in map(str, curve.labels.values()) if key in colours), "0.15")
        meta = compare.meta
        _draw(
            panel,
            Curve({}, curve.values),
            meta.wavelength_nm,
            meta.excitation_nm,
            color=colour,
            ls="--",
            marker="",
            lw=1,
        )
    path = Path(compare.name)
    taken = path.name in panel.get_legend_handles_labels()[1]  # as by a result that is called after its truth
    panel.plot([], [], "--", color="0.15", lw=1, label=str(Path(*path.absolute().parts[-2:])) if taken else path.name)


def draw_unmixed(panel: Axes, cube: Cube, compare: Cube | None = None, colours: Sequence[Any] | None = None) -> None:
    """Draw the spectra that an unmixing's result carries."""
    extra = cube.meta.extra
    if "spectra" not in extra or cube.meta.band_name is None:
        raise DataError(f"{cube.name}: carries no spectra; they are in the whole result of unmix-nmf and unmix-mcr")
    names, ends = cube.meta.band_name.tolist(), [extra[f"spectra{end}"] for end in ENDS if f"spectra{end}" in extra]
    axes, colours = (extra.get("wavelength_nm"), extra.get("excitation_nm")), colours or palette(len(names))
    draw_components(panel, extra["spectra"], names, *axes, ends or None, colours)
    if compare:
        _draw_compared(panel, compare, dict(zip(names, colours, strict=True)))
    panel.set(
        ylabel="signal per unit abundance", title="spectra" + "; shaded: other spectra that fit as well" * bool(ends)
    )
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))


@styled
def unmixed_spectra_figure(cube: Cube, look: Look, compare: Cube | None = None) -> Figure:
    """Draw only the spectra of an unmixing."""
    figure, (panel,) = grid(1, size=(7.5, 3.8))
    draw_unmixed(panel, cube, compare)
    scale_y([panel], look)
    return figure


@styled
def spectra_figure(cube: Cube, look: Look, compare: Cube | None = None) -> Figure:
    """Draw point spectra. Many are split into panels by their labels, such as excitation and separation."""
    curves, meta = curves_of(cube), cube.meta
    rows = [curve.labels for curve in curves]
    keys = distinct(rows)
    facets = sorted((key for key in keys if key != TIME), key=lambda key: key != "excitation_nm")
    facets = facets[: min(len(keys) - 1, 2)] if len(curves) > 8 else []
    facets = [key for key in facets if len({row[key] for row in rows}) <= 6]
    places, titles = legend_entries(rows, facets)
    names, colours = legend_entries(rows, [key for key in keys if key not in facets] or list(rows[0])[:1])
    columns = len({row[facets[1]] for row in rows}) if len(facets) == 2 else None
    size = (3.3, 2.2) if facets else (6, 3.8)
    figure, panels = grid(len(titles), columns=columns, size=size, sharex=True)
    for curve, place, name in zip(curves, places, names, strict=True):
        panel = panels[list(titles).index(place)]
        _draw(panel, curve, meta.wavelength_nm, meta.excitation_nm, color=colours[name], label=name)
        panel.set_title(place, size=9)
    for panel in panels if compare else ():
        _draw_compared(panel, compare or cube, colours)
    if any(curve.ends for curve in curves):
        spread = "± 2 standard errors" if "standard_error" in meta.extra else "range"
        panels[-1].fill_between([], [], color="0.5", alpha=0.25, lw=0, label=spread)
    _name_axes(figure, panels, label(meta.quantity or "value", meta.units))
    scale_y(panels, look, log=meta.quantity == "collected_fraction")
    legend(figure, panels)
    return figure


def _name_axes(figure: Figure, panels: Sequence[Axes], y: str) -> None:
    if len(panels) == 1:
        panels[0].set_ylabel(y)
        return
    figure.supxlabel(panels[0].get_xlabel(), size=10)
    figure.supylabel(y, size=10)
    for panel in panels:
        panel.set_xlabel("")


@styled
def properties_figure(cube: Cube, look: Look, compare: Cube | None = None) -> Figure:
    """Draw absorption and reduced scattering, a row for each layer, with their intervals."""

    def property_of(curve: Curve) -> str:
        return str(curve.labels.get("property", curve.labels.get("name")))

    curves = [curve for curve in curves_of(cube) if PROPERTY.fullmatch(property_of(curve))]
    if not curves:
        raise DataError(f"{cube.name}: has no spectra called mua1_per_mm, musp1_per_mm and so on")
    properties = list(dict.fromkeys(map(property_of, curves)))
    rows = [curve.labels | {"property": property_of(curve)} for curve in curves]
    names, colours = legend_entries(rows, distinct(rows, ["property"]))
    figure, panels = grid(len(properties), columns=min(2, len(properties)), size=(4.2, 2.9), sharex=True)
    for name, panel in zip(properties, panels, strict=True):
        own = [(curve, entry) for curve, entry in zip(curves, names, strict=True) if property_of(curve) == name]
        for curve, entry in own:
            _draw(
                panel,
                curve,
                cube.meta.wavelength_nm,
                None,
                color=colours[entry],
                label=entry or Path(cube.name).name,
                marker="",
            )
        if compare:
            _draw_compared(panel, compare, colours, [c for c in curves_of(compare) if property_of(c) == name])
        if lost := [entry for curve, entry in own if np.isnan(curve.values).all()]:
            text = f"not determined{f' for {len(lost)} of {len(own)}' if len(own) > 1 else ''}"
            panel.text(0.98, 0.97, text, transform=panel.transAxes, ha="right", va="top", color="#b00020")
        kind, layer = PROPERTY.findall(name)[0]
        title = {"a": "absorption", "sp": "reduced scattering"}[kind] + (f", layer {layer}" if layer else "")
        panel.set(title=title, ylabel={"a": "µa (1/mm)", "sp": "µs' (1/mm)"}[kind])
        panel.xaxis.set_tick_params(labelbottom=True)
    if any(curve.ends for curve in curves):
        panels[0].fill_between([], [], color="0.5", alpha=0.25, lw=0, label="95% interval")
    scale_y(panels, look)
    legend(figure, panels)
    return figure


def _mark_if_empty(panel: Axes, values: Values) -> bool:
    if empty := bool(np.isnan(values).all()):
        panel.text(0.5, 0.5, "no valid value", transform=panel.transAxes, ha="center", color="0.45")
        panel.set_yticks([])
    return empty


def _row_labels(cube: Cube) -> list[dict[str, Any]]:
    labels = {key: own.tolist() for key, own in cube.meta.row_label.items()}
    return [{key: own[row] for key, own in labels.items()} or {"row": row} for row in range(cube.shape[0])]


def _band_names(cube: Cube) -> list[str]:
    return (
        [f"band {band}" for band in range(cube.shape[2])]
        if cube.meta.band_name is None
        else cube.meta.band_name.tolist()
    )


def _error_bars(names: Sequence[str], values: Values) -> tuple[list[str], dict[str, Values]]:
    """Split the bands of ``(row, band)`` values into those that get a panel and, by band, its ``(row,)`` error bars."""
    holders = {name: own for name in names if (own := uncertainty_bands(name, names))}
    drawn_as_bars = {band for own in holders.values() for band in own}
    bars = {name: np.abs(values[:, names.index(own[0])]) for name, own in holders.items()}
    return [name for name in names if name not in drawn_as_bars], bars


@styled
def kinetics_figure(cube: Cube, look: Look) -> Figure:
    """Draw each band against time: a column for each band, a row for each excitation, a line for each separation."""
    against, rows, all_bands = look.against or TIME, _row_labels(cube), _band_names(cube)
    if cube.shape[1] != 1 or against not in rows[0]:
        raise DataError(f"{cube.name}: has no row label {against}; choose one of {', '.join(rows[0])} with --against")
    x, values = cube.meta.row_label[against], cube.load()[:, 0]
    bands, bars = _error_bars(all_bands, values)
    values = values[:, np.isin(all_bands, bands)]
    rows = [{key: value for key, value in row.items() if key == against or key not in _NOT_LABELS} for row in rows]
    keys = distinct(rows, [against])
    facets = [key for key in keys if key == "excitation_nm"]
    if not facets and len(keys) > 1:  # the light may go by its name
        facets = [key for key in keys if key != "separation_mm" and len({row[key] for row in rows}) <= 8][:1]
    places, titles = legend_entries(rows, facets)
    names, colours = legend_entries(rows, [key for key in keys if key not in facets])
    size = (3, 1.9) if facets else (3.6, 3)
    figure, panels = grid(len(titles) * len(bands), columns=len(bands) if facets else None, size=size, sharex=True)
    relative = (
        cube.meta.quantity == "relative abundance" or np.isin(np.nan_to_num(values[x == x.min()], nan=1), 1).all()
    )
    for index, panel in enumerate(panels):
        title, band = list(titles)[index // len(bands)], index % len(bands)
        here = np.equal(places, title)
        for name, colour in colours.items():
            chosen = np.flatnonzero(here & np.equal(names, name))
            chosen = chosen[np.argsort(x[chosen], kind="stable")]
            panel.plot(x[chosen], values[chosen, band], "o-", color=colour, lw=1.2, ms=3, label=name)
            if bands[band] in bars:
                error = bars[bands[band]][chosen]
                panel.errorbar(x[chosen], values[chosen, band], error, fmt="none", color=colour, lw=0.7, capsize=2)
        if not _mark_if_empty(panel, values[here, band]) and relative:
            panel.axhline(1, color="0.75", lw=0.8, zorder=0)
        heading = f"{bands[band]} {UNCERTAINTY_CAPTION}" if bands[band] in bars else bands[band]
        panel.set(xlabel=label(against), title=heading if index < len(bands) else "", ylabel="" if band else title)
    _name_axes(
        figure,
        panels,
        "relative to the baseline" if relative else label(cube.meta.quantity or "value", cube.meta.units),
    )
    scale_y(panels, look)
    legend(figure, panels)
    return figure


@styled
def values_figure(cube: Cube, look: Look) -> Figure:
    """Draw the named bands of labelled rows, such as fitted parameters, a panel each, with any intervals."""
    rows, bands, values = _row_labels(cube), _band_names(cube), cube.load()[:, 0]
    rows = [{key: value for key, value in row.items() if key not in _NOT_LABELS} or {"row": 0} for row in rows]
    names, _ = legend_entries(rows, distinct(rows) or list(rows[0])[:1])
    shown, bars = _error_bars(bands, values)
    shown = [name for name in shown if not name.endswith(ENDS)] or shown
    shown = [name for name in shown if f"{name}_low" in bands] or shown
    figure, panels = grid(len(shown), size=(2.8, 2.2) if len(shown) > 1 else (5.5, 3.8), sharex=True)
    for name, panel in zip(shown, panels, strict=True):
        panel.plot(values[:, bands.index(name)], "o", color=palette(1)[0])
        if all(name + end in bands for end in ENDS):
            low, high = (values[:, bands.index(name + end)] for end in ENDS)
            panel.vlines(range(len(rows)), low, high, color=palette(1)[0])
        elif name in bars:
            panel.errorbar(range(len(rows)), values[:, bands.index(name)], bars[name], fmt="none", color=palette(1)[0])
            panel.set_title(UNCERTAINTY_CAPTION, size=8, color="0.35")
        panel.set_ylabel(label(name, cube.meta.units))
        name_ticks(panel, names)
        _mark_if_empty(panel, values[:, bands.index(name)])
    scale_y(panels, look)
    return figure


def name_ticks(panel: Axes, names: Sequence[str]) -> None:
    """Put names at x = 0, 1, ..., or some of them if they are many."""
    ticks, slanted = range(0, len(names), len(names) // 25 + 1), sum(map(len, names)) > 30
    panel.set_xticks(
        ticks, [names[tick][:40] for tick in ticks], rotation=45 * slanted, ha="right" if slanted else "center"
    )
    panel.set_xlim(-0.6, len(names) - 0.4)


@styled
def profiles_figure(cube: Cube, look: Look) -> Figure:
    """Draw a Monte Carlo run's fluence against depth, and its reflectance against radius."""
    extra, wavelength_nm = cube.meta.extra, cube.meta.wavelength_nm
    profiles = [("depth_mm", "fluence_by_depth", "fluence, summed over the plane")]
    profiles += [("radius_mm", "reflectance_per_mm2", "diffuse reflectance (1/mm²)")] * ("radius_mm" in extra)
    figure, panels = grid(len(profiles), size=(4.6, 3.6))
    count = len(extra["fluence_by_depth"])
    sets = np.unique(np.linspace(0, count - 1, 8).round().astype(int))
    spectral = wavelength_nm is not None and len(wavelength_nm) == count
    for (x, y, text), panel in zip(profiles, panels, strict=True):
        for index, colour in zip(sets, palette(len(sets), ordered=True), strict=True):
            name = f"{wavelength_nm[index]:g} nm" if spectral and wavelength_nm is not None else f"set {index + 1}"
            panel.plot(extra[x], extra[y][index], color=colour, label=name if spectral or count > 1 else None)
        panel.set(xlabel=label(x), ylabel=text)
    scale_y(panels, look, log=True)
    legend(figure, panels)
    return figure
