"""The figure of a cohort: each animal's point, with its group's mean and interval."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsqtool.cube.errors import DataError, note
from hsqtool.cube.tables.dialect import column_key
from hsqtool.report.cohorts import GROUP, Animals, Cohort, check_same_units, describe, label_called
from hsqtool.report.labels import label, pretty_units, tag
from hsqtool.report.legends import count_values, grouped
from hsqtool.report.look import Look
from hsqtool.report.rows import RESULTS, Row, band_text, labels_of, uncertainty_column
from hsqtool.report.style import MAX_LINES, check_count, footnote, grid, legend, name_ticks, palette, scale_y, styled

_INTERVALS = {"ci": "mean and 95% confidence interval", "sem": "mean ± SEM", "sd": "mean ± SD"}
_OF_THE_BACKGROUND = {"background_ratio": 1, "net_mean": 0, "net_sum": 0, "net_total": 0}
"""What the background region itself has in each column that compares with it."""
_IN_THE_BANDS_UNITS = ("mean", "sd", "median", "sum", "unbinned_sum", "net_mean", "net_sum", "fitted", "true")
_TOTALS = ("total", "net_total")
# These set only how the figure looks, and were chosen by eye.
_SLOT_SHARE = 0.62  # of the distance between two values of x, for all the groups at one of them
_WIDEST_SLOT = 0.07  # of a numeric axis, for one group
_CLOSEST_TICKS = 1 / 8  # of a numeric axis; times that are closer get ordinary ticks


@dataclass(frozen=True)
class _Mean:
    """A group on one occasion: a row with its labels, what `describe` gives, and the animals if they are known."""

    labels: Row
    found: Mapping[str, Any]
    animals: Animals

    def ends(self, interval: str) -> tuple[float, float]:
        if interval == "ci":
            return self.found["ci95_low"], self.found["ci95_high"]
        return self.found["mean"] - self.found[interval], self.found["mean"] + self.found[interval]


@styled
def cohort_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw one column of a table from ``roi`` for each animal, with each group's mean and interval."""
    cohort = Cohort.of(rows, group=look.group, animal=look.animal, against=look.against)
    results = [key for key in (*RESULTS, uncertainty_column(rows[0])) if isinstance(rows[0].get(key), float)]
    column = label_called(look.column or "mean", results, "--column")
    check_same_units(rows, column)
    means = []
    for sample in cohort.samples(rows):
        animals = cohort.animals(sample, column)
        means.append(_Mean(sample[0], describe(animals), animals))
    return _figure(means, column, cohort.groups, cohort.occasions, look)


@styled
def summary_figure(rows: Sequence[Row], look: Look) -> Figure:
    """Draw the table of ``roi --save-summary``, which has the means and intervals but not the animals."""
    column = label_called(look.column or "mean", list(dict.fromkeys(row["column"] for row in rows)), "--column")
    columns = list(rows[0])
    labels = [key for key in labels_of(rows[0]) if columns.index(key) < columns.index("region")]
    groups = [key for key in labels if column_key(key) == GROUP or isinstance(rows[0][key], str)]
    occasions = [key for key in labels if key not in groups]
    return _figure([_Mean(row, row, {}) for row in rows if row["column"] == column], column, groups, occasions, look)


def _figure(means: list[_Mean], column: str, groups: Sequence[str], occasions: Sequence[str], look: Look) -> Figure:
    """Put one label along x and the groups in colour. Each combination of the other labels has a panel."""
    means = _worth_drawing(means, column)
    rows = [mean.labels for mean in means]
    keys = [*occasions, *groups, "region"]
    varied = [key for key in keys if count_values(rows, key) > 1]
    against = label_called(look.against, keys, "--against") if look.against else (varied or keys)[0]
    rest = [key for key in varied if key != against]
    coloured = [key for key in groups if key in rest] or rest[:1]
    titled = [key for key in keys if key not in (against, *coloured) and (key in rest or key == "region")]

    lines = grouped(means, [_tags(row, coloured) for row in rows])
    are_ordered = len(coloured) == 1 and coloured[0] not in groups and not isinstance(rows[0][coloured[0]], str)
    colours = dict(zip(lines, palette(len(lines), ordered=are_ordered), strict=True))
    entries = {name: f"{name} ({_count_text(own)})" if name else "" for name, own in lines.items()}
    x_axis = _Across.of(rows, against, len(lines), is_group=against in groups)
    places = [f"{band_text(row)}\n{_tags(row, titled)}" for row in rows]
    by_panel = grouped(means, places)
    check_count(len(by_panel) * len(lines) + sum(len(mean.animals) for mean in means) // 10, MAX_LINES, "lines")

    figure, panels = grid(len(by_panel), size=(4.6, 3.4) if len(by_panel) == 1 else (3.6, 3))
    first_of_band: dict[str, Axes] = {}
    for panel, own in zip(panels, by_panel.values(), strict=True):
        for name, line in grouped(own, [_tags(mean.labels, coloured) for mean in own]).items():
            line.sort(key=lambda mean: x_axis.place(mean.labels))
            x = np.array([x_axis.place(mean.labels, list(lines).index(name)) for mean in line])
            _draw_animals(panel, line, x, x_axis, colours[name], joined=against in occasions)
            _draw_means(panel, line, x, look.interval, colours[name], entries[name], joined=x_axis.is_numeric)
        first = own[0].labels
        panel.set(title=_tags(first, titled), ylabel=_y_name(first, column))
        x_axis.name(panel)
        if column == "background_ratio":
            panel.axhline(1, color="0.8", lw=0.8, zorder=0)
        if first_of_band.setdefault(first["band"], panel) is not panel:
            panel.sharey(first_of_band[first["band"]])
    scale_y(panels, look)
    legend(figure, panels)
    footnote(figure, _explanation(means, look.interval, has_legend=bool(coloured)))
    return figure


def _tags(row: Row, keys: Sequence[str]) -> str:
    return ", ".join(tag(key, row[key]) for key in keys)


def _worth_drawing(means: Sequence[_Mean], column: str) -> list[_Mean]:
    """Leave out the background, where the others are compared with it, and any region or band without a value."""
    kept = []
    for own in grouped(means, [f"{mean.labels['region']}\n{mean.labels['band']}" for mean in means]).values():
        values = {mean.found["mean"] for mean in own if mean.found["n"]}
        if not values:
            note(f"no animal has a valid {column} in {own[0].labels['region']}, band {own[0].labels['band']}")
        elif values != {_OF_THE_BACKGROUND.get(column)}:
            kept += own
    if not kept:
        raise DataError(f"has no {column} to draw")
    return kept


def _count_text(means: Sequence[_Mean]) -> str:
    fewest = min(int(mean.found["n"]) for mean in means)
    most = max(int(mean.found["n"]) for mean in means)
    return f"n = {most}" if fewest == most else f"n = {fewest} to {most}"


def _explanation(means: Sequence[_Mean], interval: str, *, has_legend: bool) -> str:
    parts = ["points: animals"] if any(mean.animals for mean in means) else []
    if any(mean.found["n"] > 1 for mean in means):
        parts.append(f"bars: {_INTERVALS[interval]}")
    if not has_legend:
        parts.append(_count_text(means))
    return "; ".join(parts)


def _y_name(row: Row, column: str) -> str:
    units = str(row.get("units", ""))
    if column == "mean":
        return label(band_text(row), units)
    band = label(band_text(row)).partition(" (")[0]
    if column == "background_ratio":
        return f"{band}, ratio to background"
    if column in _TOTALS:
        return label(f"{band}, {column}", f"{pretty_units(units)} mm2".strip())
    return label(f"{band}, {column}", units) if column in _IN_THE_BANDS_UNITS else label(column)


@dataclass(frozen=True)
class _Across:
    """The x axis: where each value of its label lies, and the width that each of `lines` has there."""

    key: str
    places: dict[Any, float]
    is_numeric: bool
    lines: int
    slot: float

    @classmethod
    def of(cls, rows: Sequence[Row], key: str, lines: int, *, is_group: bool) -> "_Across":
        values = list(dict.fromkeys(row[key] for row in rows))
        if is_group or len(values) == 1 or not all(isinstance(value, float) for value in values):
            return cls(key, {value: place for place, value in enumerate(values)}, False, lines, _SLOT_SHARE / lines)
        if any(map(math.isnan, values)):
            raise DataError(f"a row has no {key}; fill in that column")
        slot = min(_SLOT_SHARE * np.diff(sorted(values)).min() / lines, _WIDEST_SLOT * np.ptp(values))
        return cls(key, {value: value for value in values}, True, lines, float(slot))

    def place(self, row: Row, line: int = 0) -> float:
        return self.places[row[self.key]] + (line - (self.lines - 1) / 2) * self.slot

    def name(self, panel: Axes) -> None:
        if not self.is_numeric:
            name_ticks(panel, [tag(self.key, value) for value in self.places])
            return
        panel.set_xlabel(label(self.key))
        values = sorted(self.places)
        if np.diff(values).min() >= _CLOSEST_TICKS * np.ptp(values):
            panel.set_xticks(values)


def _draw_animals(panel: Axes, line: Sequence[_Mean], x: Any, across: _Across, colour: Any, *, joined: bool) -> None:
    """Draw each animal at an offset of its own, and join its occasions."""
    courses: defaultdict[Any, list[tuple[float, float]]] = defaultdict(list)
    for place, mean in zip(x, line, strict=True):
        for name, value in mean.animals.items():
            courses[name if joined else (place, name)].append((place, value))
    neighbours = [list(courses)] if joined else grouped(courses, [str(place) for place, _ in courses]).values()
    for names in neighbours:
        offsets = np.linspace(-0.4, 0.4, len(names) + 2)[1:-1] * across.slot
        points = []
        for name, offset in zip(names, offsets, strict=True):
            points += [*((place + offset, value) for place, value in courses[name]), (math.nan, math.nan)]
        if points:
            panel.plot(*zip(*points, strict=True), "-", color=colour, lw=0.5, alpha=0.25)
            panel.plot(*zip(*points, strict=True), "o", color=colour, ms=3.5, mew=0, alpha=0.55, gid="animals")


def _draw_means(
    panel: Axes, line: Sequence[_Mean], x: Any, interval: str, colour: Any, entry: str, *, joined: bool
) -> None:
    centres = np.array([mean.found["mean"] for mean in line])
    low, high = np.array([mean.ends(interval) for mean in line]).T
    style: dict[str, Any] = {"color": colour, "lw": 1.4, "elinewidth": 1.1, "capsize": 2.5, "ms": 11, "mew": 1.4}
    bars = np.array([centres - low, high - centres])
    panel.errorbar(x, centres, bars, fmt="_-" if joined else "_", label=entry, zorder=3, **style)
