"""Figures of tables and reports: region statistics, agreement with the truth, calibration lines and shifts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.series import DOSE, TIME
from hsqtool.cube.tables.manifest import Manifest, loose_key
from hsqtool.numerics.scores import error_scores
from hsqtool.report.cohorts import check_same_units
from hsqtool.report.labels import label
from hsqtool.report.legends import distinct, grouped, legend_entries
from hsqtool.report.look import Look
from hsqtool.report.rows import (
    AXES,
    MEAN_UNCERTAINTY,
    RESULTS,
    UNCERTAINTY,
    CompactRows,
    Row,
    band_text,
    labels_of,
    uncertainty_column,
    uncertainty_of,
)
from hsqtool.report.spectra import Curve, draw_curve
from hsqtool.report.style import (
    COLOURS,
    MAX_BARS,
    MAX_LINES,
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
from hsqtool.report.truth import CONCENTRATION, Line
from hsqtool.report.uncertainty import is_diagnostic

_METHODS = {"compact": "compact network", "full": "HS-QFNet", "dualband": "dual-band"}
_LINE_COLUMNS = (CONCENTRATION, *(field.name for field in fields(Line)))
_SHIFT_COLUMNS = ("right_px", "down_px", "error_px")
_REGION_COLUMNS = ("name", "region", TIME, DOSE, *AXES, *RESULTS, UNCERTAINTY, MEAN_UNCERTAINTY)
_OWN_COLUMNS = {loose_key(name): name for name in (*_REGION_COLUMNS, *_LINE_COLUMNS, *_SHIFT_COLUMNS)}
"""hsqtool's spelling of each of its columns, which a spreadsheet may have changed."""
_GROUP_WIDTH = 0.75  # of the bars that stand together at one tick
_SPREAD = "± SD of the pixels"
_SCORE_ALL = "'hsqtool train --cross-validate phantom' scores every phantom"


def rows_of(table: Manifest) -> CompactRows:
    """Return a table's rows, with numbers where a column has them."""
    names = [_OWN_COLUMNS.get(loose_key(name), name) for name in filter(None, table.names)]
    columns = {}
    for name in names:
        text = table.labels(name)
        holds_numbers = table.is_numeric(name) or set(text) - {""} == {"nan"}
        numeric = name == uncertainty_column(names) or (holds_numbers and name not in ("name", "region", "band"))
        columns[name] = table.numbers(name, allow_missing=True) if numeric else np.array(text, object)
    return CompactRows.of_columns(columns)


def _labels(rows: Sequence[Row], *besides: str) -> list[dict[str, Any]]:
    """Return the labels of each row of ``hsqtool roi``."""
    keys = [key for key in labels_of(rows[0]) if key not in besides]
    return [{key: row[key] for key in keys} for row in rows]


def _bands(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Group by band, without uncertainty and novelty unless there is nothing else."""
    rows = [row for row in rows if not is_diagnostic(row["band"])] or rows
    bands = grouped(rows, [label(band_text(row), str(row["units"])) for row in rows])
    drawn = {title: own for title, own in bands.items() if np.isfinite(_columns(own, "mean")).any()} or bands
    note_not_drawn([title for title in bands if title not in drawn])
    return drawn


def _columns(rows: Sequence[Row], *keys: str) -> Any:
    return np.array([[row.get(key, np.nan) for row in rows] for key in keys], float)


def _has_uncertainty(rows: Sequence[Row]) -> bool:
    return any(np.isfinite(uncertainty_of(row)) for row in rows)


def _error_bars(rows: Sequence[Row], *, uncertain: bool) -> NDArray[np.float64]:
    """Return the half length of each row's bar, shape (row,): its uncertainty, or else its pixels' SD."""
    return np.array([uncertainty_of(row) if uncertain else row["sd"] for row in rows], float)


def _explain_bars(panel: Axes, rows: Sequence[Row], remark: str = "") -> None:
    """Say above a panel what the error bars of its rows are."""
    text = f"mean {_SPREAD}{remark}"
    if _has_uncertainty(rows):
        text = f"mean {UNCERTAINTY_CAPTION}{remark}"
        if any(np.isfinite(row["mean"]) and np.isnan(uncertainty_of(row)) for row in rows):
            text += "\nno error bar: uncertainty not known"
    caption(panel, text)


@styled
def course_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw region means against time or another label, with the fitted bleaching.

    Bars are the means' uncertainty, or the SD of the pixels for a band that has none.
    """
    against = look.against or TIME
    bands = _bands(rows)
    if not isinstance(rows[0].get(against), float):
        raise DataError(f"the table has no column of numbers called {against}; choose one with --against")
    figure, panels = grid(len(bands), size=(5.5, 3.8) if len(bands) == 1 else (4, 3))
    lines = 0
    for (title, own), panel in zip(bands.items(), panels, strict=True):
        labels = _labels(own, *{TIME, DOSE} - {against})
        names, colours = legend_entries(labels, distinct(labels, [against]) or ["region"])
        lines += len(colours)
        check_count(lines, MAX_LINES, "lines")
        uncertain = _has_uncertainty(own)
        for name, course in grouped(own, names).items():
            _draw_course(panel, course, against, name, colours[name], uncertain=uncertain)
        fits = "; line: exponential fit" if np.isfinite(_columns(own, "fitted")).any() else ""
        panel.set(xlabel=label(against), ylabel=title)
        _explain_bars(panel, own, fits)
    scale_y(panels, look)
    legend(figure, panels)
    return figure


def _draw_course(panel: Axes, rows: Sequence[Row], against: str, name: str, colour: Any, *, uncertain: bool) -> None:
    """Draw one region's means: with the fitted exponential where it has one, and otherwise joined."""
    rows = sorted(rows, key=lambda row: row[against])
    x, mean, fitted, time = _columns(rows, against, "mean", "fitted", TIME)
    has_fit = against in (TIME, DOSE) and (fitted > 0).all()
    left_out = rows[0].get("left_out", 0)
    entry = f"{name} ({left_out:.1%} left out)" if left_out > 0 else name
    bars = _error_bars(rows, uncertain=uncertain)
    panel.errorbar(x, mean, bars, fmt="o" if has_fit else "o-", color=colour, elinewidth=0.7, capsize=2, label=entry)
    if has_fit:
        fine_time = np.linspace(time[0], time[-1], 200)
        curve = np.exp(np.interp(fine_time, time, np.log(fitted)))
        panel.plot(np.interp(fine_time, time, x), curve, color=colour, lw=1.2)


@styled
def region_spectra_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw each region's mean spectrum."""
    check_same_units(rows)
    figure, (panel,) = grid(1, size=(6, 3.8))
    labels = _labels(rows, DOSE)
    axis = "wavelength_nm" if "wavelength_nm" in rows[0] else "band"
    names, colours = legend_entries(labels, distinct(labels) or ["region"])
    check_count(len(colours), MAX_LINES, "lines")
    for name, own in grouped(rows, names).items():
        x, excitation_nm, mean, sd = _columns(own, axis, "excitation_nm", "mean", "sd")
        curve = Curve({}, mean, (mean - sd, mean + sd))
        draw_curve(panel, curve, x, np.nan_to_num(excitation_nm), shade=0.15, color=colours[name], label=name)
    panel.set_ylabel(label("mean", str(rows[0]["units"])))
    if axis == "band":
        panel.set_xlabel(axis)
    caption(panel, f"shaded: {_SPREAD}")
    scale_y([panel], look)
    legend(figure, [panel])
    return figure


@styled
def regions_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw a bar for each region and cube, and a panel for each band."""
    bands = _bands(rows)
    check_count(sum(map(len, bands.values())), MAX_BARS, "bars")
    bars_in_first = len(next(iter(bands.values())))
    figure, panels = grid(len(bands), size=(min(3 + 0.2 * bars_in_first, 9), 3.4))
    # Each cube has a tick, and each region a colour. The regions of a single cube have the ticks instead.
    cube_keys = distinct(_labels(rows, DOSE), ["region"])
    regions = list(dict.fromkeys(row["region"] for row in rows)) if cube_keys else [""]
    colours = dict(zip(regions, palette(len(regions)), strict=True))
    for (title, own), panel in zip(bands.items(), panels, strict=True):
        ticks, _ = legend_entries(_labels(own, DOSE), cube_keys or ["region"])
        _draw_bars(panel, own, ticks, [row["region"] if cube_keys else "" for row in own], colours)
        panel.set_ylabel(title)
        _explain_bars(panel, own)
    scale_y(panels, look)
    legend(figure, panels)
    return figure


def _draw_bars(
    panel: Axes, rows: Sequence[Row], ticks: Sequence[str], entries: Sequence[str], colours: Mapping[str, Any]
) -> None:
    """Draw each row as a bar at its tick, in the colour of its entry in the legend."""
    place_of = {tick: place for place, tick in enumerate(dict.fromkeys(ticks))}
    places = np.array([place_of[tick] for tick in ticks])
    (means,) = _columns(rows, "mean")
    errors = _error_bars(rows, uncertain=_has_uncertainty(rows))
    groups = grouped(range(len(rows)), entries)
    check_count(len(groups), MAX_LINES, "colours of bar")
    width = _GROUP_WIDTH / len(groups)
    error_style = {"lw": 0.8, "capsize": 2}
    for index, (entry, own) in enumerate(groups.items()):
        x = places[own] + ((index + 0.5) * width - _GROUP_WIDTH / 2)
        panel.bar(x, means[own], width, yerr=errors[own], color=colours[entry], label=entry, error_kw=error_style)
        for place in x[np.isnan(means[own])]:
            panel.text(place, 0.02, "invalid", rotation=90, ha="center", transform=panel.get_xaxis_transform())
    name_ticks(panel, list(place_of))


def _agreement(panel: Axes, true: ArrayLike, found: ArrayLike, quantity: str, remark: str = "") -> None:
    """Finish a panel of predicted against true: the line of identity, equal axes and the scores."""
    both = np.array([true, found], float)
    low = min(np.nanmin(both), 0, panel.dataLim.y0)
    high = max(np.nanmax(both), panel.dataLim.y1)
    if np.ptp(both[0]) == 0:  # one true value would sit in the corner
        high *= 1.5
    ends = np.array([low, high]) + np.array([-0.04, 0.06]) * (high - low or 1)
    panel.axline((0, 0), slope=1, color="0.6", lw=0.8, zorder=0)
    panel.set(xlim=ends, ylim=ends, aspect="equal", xlabel=f"true {quantity}", ylabel=f"estimated {quantity}")
    panel.text(0.04, 0.97, _scores_text(*both) + remark, transform=panel.transAxes, va="top", size=8)


def _scores_text(true: NDArray[np.float64], found: NDArray[np.float64]) -> str:
    """Return the scores that so many means, each of shape (mean,), can support: a line each."""
    scores = error_scores(found, true)
    invalid = np.count_nonzero(np.isnan(found))
    valid = len(found) - invalid
    lines = [f"{valid} mean{'' if valid == 1 else 's'}" + (f", {invalid} invalid" if invalid else "")]
    if valid == 1:
        lines.append(f"error {scores['bias']:+.3g}")
    if valid > 1:
        lines += [f"MAE {scores['mae']:.3g}", f"RMSE {scores['rmse']:.3g}", f"bias {scores['bias']:+.2g}"]
    if valid > 2 and np.isfinite(scores["correlation"]):  # two points always lie on a line
        lines.append(f"r {scores['correlation']:.4f}")
    return "\n".join(lines)


@styled
def agreement_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw region means against their true values."""
    bands = _bands([row for row in rows if isinstance(row.get("true"), float) and np.isfinite(row["true"])])
    if not bands:
        raise DataError("the table has no true values; give 'hsqtool roi' --truth")
    figure, panels = grid(len(bands), size=(4.2, 4))
    for (title, own), panel in zip(bands.items(), panels, strict=True):
        regions = grouped(own, [row["region"] for row in own])
        regions = regions if 1 < len(regions) <= len(COLOURS) else {"": own}
        uncertain = _has_uncertainty(own)
        for (name, points), colour in zip(regions.items(), COLOURS, strict=False):
            true, mean = _columns(points, "true", "mean")
            panel.errorbar(
                true, mean, _error_bars(points, uncertain=uncertain), fmt="o", color=colour, elinewidth=0.7, label=name
            )
        true, mean = _columns(own, "true", "mean")
        _agreement(panel, true, mean, title)
        _explain_bars(panel, own)
    legend(figure, panels)
    return figure


@styled
def training_figure(report: Mapping[str, Any]) -> Figure:
    """Draw the report of ``hsqtool train``: each method on the phantoms that it had not seen.

    A report with neither test phantoms nor a cross-validation gives the networks' validation errors.
    """
    crossed = report.get("cross_validation")
    unseen = _phantoms_by_method(crossed["folds"].values() if crossed else [report.get("test") or {}])
    if not unseen:
        return _validation_figure(report.get("validation_mae_uM") or {})
    figure, panels = grid(len(unseen), size=(3.7, 3.8))
    for (method, phantoms), panel, colour in zip(unseen.items(), panels, palette(len(unseen)), strict=True):
        true, mean, error = _columns(phantoms, "true_uM", "mean_uM", "mae_uM")
        panel.plot(true, mean, "o", color=colour, alpha=0.75)
        scored = error[np.isfinite(error)]
        remark = f"\nMAE of single pixels {scored.mean():.3g}" if scored.size else ""
        _agreement(panel, true, mean, "concentration (µM)", remark)
        panel.set_title(_METHODS.get(method, method))
    ends = min(panel.get_xlim()[0] for panel in panels), max(panel.get_xlim()[1] for panel in panels)
    for panel in panels:
        panel.set(xlim=ends, ylim=ends)
    tested = "test phantoms" if max(map(len, unseen.values())) > 1 else f"one test phantom; {_SCORE_ALL}"
    figure.supxlabel(f"leaving out each {crossed['leave_out']}" if crossed else tested, size=9, color="0.35")
    return figure


def _phantoms_by_method(folds: Iterable[Mapping[str, Any]]) -> dict[str, list[Row]]:
    """Gather each method's scored phantoms from the folds of a report. A method without any is left out."""
    found: dict[str, list[Row]] = {}
    for fold in folds:
        for method, scores in fold.items():
            found.setdefault(method, []).extend(scores["phantoms"])
    return {method: phantoms for method, phantoms in found.items() if phantoms}


def _validation_figure(mae_uM: Mapping[str, float | None]) -> Figure:
    """Draw each network's error on the validation phantoms, which is all that a report without a test holds."""
    known = {method: error for method, error in mae_uM.items() if error is not None and np.isfinite(error)}
    if not known:
        raise DataError(f"has nothing to draw, because no phantom was kept for a test; {_SCORE_ALL}")
    figure, (panel,) = grid(1, size=(5, 3.6))
    names = [_METHODS.get(method, method) for method in known]
    bars = panel.bar(names, list(known.values()), 0.5, color=palette(len(known)))
    panel.bar_label(bars, fmt="%.3g", padding=2)
    panel.margins(x=0.3, y=0.12)
    panel.set(title="no test phantoms: validation error only", ylabel="MAE of single pixels (µM)")
    warning = "The validation phantoms guided the training, so new samples may do worse."
    figure.supxlabel(f"{warning}\n{_SCORE_ALL}.", size=8, color="0.35")
    return figure


@styled
def line_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw a calibration line through its standards."""
    figure, (panel,) = grid(1, size=(5, 3.8))
    line = rows[0]
    known, mean, sd = _columns(rows, "concentration_uM", "mean", "sd")
    panel.errorbar(known, mean, sd, fmt="o", color=COLOURS[0], capsize=2)
    ends = np.array([0, known.max()])
    panel.plot(ends, line["intercept"] + line["slope_per_uM"] * ends, color=COLOURS[1], lw=1.2, zorder=0)
    text = "slope {slope_per_uM:.4g} per µM\nintercept {intercept:.4g}\nR² {r_squared:.4f}"
    text += "\ndetection limit {detection_limit_uM:.2g} µM"
    panel.text(0.04, 0.97, text.format(**line), transform=panel.transAxes, va="top", size=8)
    panel.set(xlabel="concentration (µM)", ylabel=label("signal", str(line["signal"])))
    caption(panel, "mean ± SD of the repeats")
    scale_y([panel], look)
    return figure


@styled
def shifts_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw the shifts of ``hsqtool register``, band after band."""
    figure, (panel,) = grid(1, size=(6.5, 3.4))
    error = _columns(rows, "error_px")[0]
    for key, colour in zip(("right", "down"), COLOURS, strict=False):
        shift = _columns(rows, f"{key}_px")[0]
        panel.errorbar(range(len(rows)), shift, error, fmt="o-", color=colour, lw=0.8, ms=3, label=key)
        if (lost := np.flatnonzero(np.isnan(error))).size:
            panel.plot(lost, shift[lost], "x", color="0.2", zorder=3, label="too little detail")
    panel.set(xlabel="band, in the order of the table", ylabel="shift applied (pixels)")
    scale_y([panel], look)
    legend(figure, [panel])
    return figure
