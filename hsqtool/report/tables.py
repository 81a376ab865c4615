"""Figures of tables and reports: region statistics, agreement with the truth, calibration lines and shifts."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hsqtool.cube.errors import DataError
from hsqtool.cube.manifest import Manifest, loose_key
from hsqtool.cube.series import DOSE, TIME
from hsqtool.numerics.scores import error_scores
from hsqtool.report.curves import MAX_LINES, distinct, legend_entries, name_ticks
from hsqtool.report.statistics import AXES, DIAGNOSTIC_BANDS, RESULTS, Row, labels_of
from hsqtool.report.style import COLOURS, Look, grid, label, legend, palette, scale_y, styled
from hsqtool.report.truth import CONCENTRATION, Line

_METHODS = {"compact": "compact network", "full": "HS-QFNet", "dualband": "dual-band"}
_LINE_COLUMNS = (CONCENTRATION, *(field.name for field in fields(Line)))
_OWN_COLUMNS = {
    loose_key(name): name
    for name in ("name", "region", TIME, DOSE, *AXES, *RESULTS, *_LINE_COLUMNS, "right_px", "down_px", "error_px")
}
_SPREAD = "± SD of the pixels"


def rows_of(table: Manifest) -> list[Row]:
    """Return a table's rows, with numbers where a column has them."""
    columns = {}
    for name in filter(None, table.names):
        name, text = _OWN_COLUMNS.get(loose_key(name), name), table.labels(name)
        numeric = name not in ("name", "region", "band") and (table.is_numeric(name) or set(text) - {""} == {"nan"})
        columns[name] = table.numbers(name, allow_missing=True).tolist() if numeric else text
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _identity(row: Row, *besides: str) -> Row:
    """Return the labels of a row of ``hsqtool roi``."""
    return {key: row[key] for key in labels_of(row) if key not in besides}


def _by(rows: Sequence[Row], names: Sequence[str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row, name in zip(rows, names, strict=True):
        groups.setdefault(name, []).append(row)
    if len(groups) > MAX_LINES:
        raise DataError(f"that would be {len(groups):,} lines, over the limit of {MAX_LINES:,}")
    return groups


def _bands(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Group by band, without uncertainty and novelty unless there is nothing else."""
    rows = [row for row in rows if row["band"] not in DIAGNOSTIC_BANDS] or rows

    def name(row: Row) -> str:
        if not row["band"].isdecimal():
            return row["band"]
        return f"{row['wavelength_nm']:g} nm" if "wavelength_nm" in row else f"band {row['band']}"

    return _by(rows, [label(name(row), str(row["units"])) for row in rows])


def _columns(rows: Sequence[Row], *keys: str) -> Any:
    return np.array([[row.get(key, np.nan) for row in rows] for key in keys], float)


@styled
def course_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw region means against time or another label, with the fitted bleaching."""
    against, bands = look.against or TIME, _bands(rows)
    if not isinstance(rows[0].get(against), float):
        raise DataError(f"the table has no column of numbers called {against}; choose one with --against")
    figure, panels = grid(len(bands), size=(5.5, 3.8) if len(bands) == 1 else (4, 3))
    for (title, own), panel in zip(bands.items(), panels, strict=True):
        labels = [_identity(row, *{TIME, DOSE} - {against}) for row in own]
        names, colours = legend_entries(labels, distinct(labels, [against]) or ["region"])
        for name, course in _by(own, names).items():
            course.sort(key=lambda row: row[against])
            x, mean, sd, fitted, time = _columns(course, against, "mean", "sd", "fitted", TIME)
            smooth, left_out = against in (TIME, DOSE) and (fitted > 0).all(), course[0].get("left_out", 0)
            text = name + (f" ({left_out:.1%} left out)" if left_out > 0 else "")
            panel.errorbar(
                x, mean, sd, fmt="o" if smooth else "o-", color=colours[name], elinewidth=0.7, capsize=2, label=text
            )
            if smooth:
                fine = np.linspace(time[0], time[-1], 200)
                panel.plot(
                    np.interp(fine, time, x), np.exp(np.interp(fine, time, np.log(fitted))), color=colours[name], lw=1.2
                )
        fits = "; line: exponential fit" * bool(np.isfinite(_columns(own, "fitted")).any())
        panel.set(xlabel=label(against), ylabel=title)
        panel.set_title(f"mean {_SPREAD}{fits}", size=8, color="0.35")
    scale_y(panels, look)
    legend(figure, panels)
    return figure


@styled
def region_spectra_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw each region's mean spectrum."""
    figure, (panel,) = grid(1, size=(6, 3.8))
    labels, axis = [_identity(row, DOSE) for row in rows], "wavelength_nm" if "wavelength_nm" in rows[0] else "band"
    names, colours = legend_entries(labels, distinct(labels) or ["region"])
    for name, own in _by(rows, names).items():
        for section in _by(own, [str(row.get("excitation_nm")) for row in own]).values():
            values = _columns(section, axis, "mean", "sd")
            x, mean, sd = values[:, values[0].argsort()]
            panel.plot(x, mean, color=colours[name], label=name, marker="o" if len(x) < 16 else "", ms=2.5)
            panel.fill_between(x, mean - sd, mean + sd, color=colours[name], alpha=0.15, lw=0)
    panel.set(xlabel=label(axis), ylabel=label("mean", str(rows[0]["units"])))
    panel.set_title(f"shaded: {_SPREAD}", size=8, color="0.35")
    scale_y([panel], look)
    legend(figure, [panel])
    return figure


@styled
def regions_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw a bar for each region and cube, and a panel for each band."""
    bands = _bands(rows)
    figure, panels = grid(len(bands), size=(min(3 + 0.2 * len(next(iter(bands.values()))), 9), 3.4))
    keys = distinct([_identity(row, DOSE) for row in rows], ["region"])
    regions = list(dict.fromkeys(row["region"] * bool(keys) for row in rows))
    colours = dict(zip(regions, palette(len(regions)), strict=True))
    for (title, own), panel in zip(bands.items(), panels, strict=True):
        labels = [_identity(row, DOSE) for row in own]
        places = legend_entries(labels, keys or ["region"])[0]
        order = list(dict.fromkeys(places))
        groups = _by(
            [row | {"x": order.index(p)} for row, p in zip(own, places, strict=True)],
            [row["region"] * bool(keys) for row in own],
        )
        for index, (name, bars) in enumerate(groups.items()):
            (x, mean, sd), width = _columns(bars, "x", "mean", "sd"), 0.75 / len(groups)
            x += (index + 0.5) * width - 0.375
            panel.bar(x, mean, width, yerr=sd, color=colours[name], label=name, error_kw={"lw": 0.8, "capsize": 2})
            for place in x[np.isnan(mean)]:
                panel.text(place, 0.02, "invalid", rotation=90, ha="center", transform=panel.get_xaxis_transform())
        name_ticks(panel, order)
        panel.set_ylabel(title)
        panel.set_title(f"mean {_SPREAD}", size=8, color="0.35")
    scale_y(panels, look)
    legend(figure, panels)
    return figure


def _agreement(panel: Axes, true: ArrayLike, found: ArrayLike, quantity: str, remark: str = "") -> None:
    """Finish a panel of predicted against true: the line of identity, equal axes and the scores."""
    both = np.array([true, found], float)
    low, high = min(np.nanmin(both), 0, panel.dataLim.y0), max(np.nanmax(both), panel.dataLim.y1)
    ends = np.array([low, high]) + np.array([-0.04, 0.06]) * (high - low or 1)
    panel.axline((0, 0), slope=1, color="0.6", lw=0.8, zorder=0)
    panel.set(xlim=ends, ylim=ends, aspect="equal", xlabel=f"true {quantity}", ylabel=f"estimated {quantity}")
    text = "MAE {mae:.3g}\nRMSE {rmse:.3g}\nbias {bias:+.2g}\nr {correlation:.4f}".format(**error_scores(found, true))
    invalid = np.count_nonzero(np.isnan(both[1]))
    text = f"{both.shape[1] - invalid} means{f', {invalid} invalid' * bool(invalid)}\n{text}{remark}"
    panel.text(0.04, 0.97, text, transform=panel.transAxes, va="top", size=8)


@styled
def agreement_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw region means against their true values."""
    bands = _bands([row for row in rows if isinstance(row.get("true"), float) and np.isfinite(row["true"])])
    if not bands:
        raise DataError("the table has no true values; give 'hsqtool roi' --truth")
    figure, panels = grid(len(bands), size=(4.2, 4))
    for (title, own), panel in zip(bands.items(), panels, strict=True):
        regions = _by(own, [row["region"] for row in own])
        regions = regions if 1 < len(regions) <= len(COLOURS) else {"": own}
        for (name, points), colour in zip(regions.items(), COLOURS, strict=False):
            true, mean, sd = _columns(points, "true", "mean", "sd")
            panel.errorbar(true, mean, sd, fmt="o", color=colour, elinewidth=0.7, label=name)
        true, mean = _columns(own, "true", "mean")
        _agreement(panel, true, mean, title)
        panel.set_title(f"mean {_SPREAD}", size=8, color="0.35")
    legend(figure, panels)
    return figure


@styled
def training_figure(report: Mapping[str, Any]) -> Figure:
    """Draw the report of ``hsqtool train``: each method on the phantoms that it had not seen."""
    crossed = report.get("cross_validation")
    folds = list(crossed["folds"].values()) if crossed else [report["test"]]
    figure, panels = grid(len(folds[0]), size=(3.7, 3.8))
    for method, panel, colour in zip(folds[0], panels, COLOURS, strict=False):
        phantoms = [phantom for fold in folds for phantom in fold[method]["phantoms"]]
        true, mean, error = _columns(phantoms, "true_uM", "mean_uM", "mae_uM")
        panel.plot(true, mean, "o", color=colour, alpha=0.75)
        _agreement(panel, true, mean, "concentration (µM)", f"\nMAE of single pixels {error.mean():.3g}")
        panel.set_title(_METHODS.get(method, method))
    ends = min(panel.get_xlim()[0] for panel in panels), max(panel.get_xlim()[1] for panel in panels)
    for panel in panels:
        panel.set(xlim=ends, ylim=ends)
    figure.supxlabel(f"leaving out each {crossed['leave_out']}" if crossed else "test phantoms", size=9, color="0.35")
    return figure


@styled
def line_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw a calibration line through its standards."""
    figure, (panel,) = grid(1, size=(5, 3.8))
    line, (known, mean, sd) = rows[0], _columns(rows, "concentration_uM", "mean", "sd")
    panel.errorbar(known, mean, sd, fmt="o", color=COLOURS[0], capsize=2)
    ends = np.array([0, known.max()])
    panel.plot(ends, line["intercept"] + line["slope_per_uM"] * ends, color=COLOURS[1], lw=1.2, zorder=0)
    text = "slope {slope_per_uM:.4g} per µM\nintercept {intercept:.4g}\nR² {r_squared:.4f}"
    text += "\ndetection limit {detection_limit_uM:.2g} µM"
    panel.text(0.04, 0.97, text.format(**line), transform=panel.transAxes, va="top", size=8)
    panel.set(xlabel="concentration (µM)", ylabel=label("signal", str(line["signal"])))
    panel.set_title("mean ± SD of the repeats", size=8, color="0.35")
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
