"""Choosing the figure for a file."""

import json
from collections.abc import Sequence

from matplotlib.figure import Figure

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.inputs import InputFile
from hsqtool.cube.series import TIME
from hsqtool.cube.tables.manifest import loose_key, parse_manifest
from hsqtool.report import contours, curves, maps, probe_fit, simulations, tables
from hsqtool.report.cohort_figures import cohort_figure, summary_figure
from hsqtool.report.cohorts import has_groups
from hsqtool.report.look import Look
from hsqtool.report.rows import Row

IMAGE_KINDS = ("components", "overview", "map", "composite", "colour")
_MARKS = {
    "cohort": ("region", "band", "column", "sem", "ci95_low"),
    "regions": ("region", "band", "mean", "sd"),
    "line": ("slope_per_uM", "mean"),
    "shifts": ("right_px", "down_px"),
}
"""The columns that each kind of table is known by."""
MAX_CELLS = 3_000_000
"""Each takes about 110 bytes while a table is parsed and drawn."""
_HEADER_BYTES = 1 << 14
_HEADER_LINES = 20
_MOST_MAPS = 6  # more bands without names are a spectrum
_MOST_BANDS_AS_BARS = 3  # the same, in a table
_TABLE_FIGURES = {
    "agreement": tables.agreement_figure,
    "spectra": tables.region_spectra_figure,
    "course": tables.course_figure,
    "regions": tables.regions_figure,
    "line": tables.line_figure,
    "cohort": cohort_figure,
    "shifts": tables.shifts_figure,
}


def _table_kind(text: str) -> str | None:
    """Return the kind of the table whose header is among the first lines, if it is one of `_MARKS`."""
    for line in map(loose_key, text[:_HEADER_BYTES].splitlines()[:_HEADER_LINES]):
        for kind, marks in _MARKS.items():
            if all(loose_key(mark) in line for mark in marks):
                return kind
    return None


def holds_result_text(file: InputFile) -> bool:
    """Tell from a file's start whether it is a report or a table for `text_figure`, and so no cube."""
    start = file.peek(_HEADER_BYTES).decode("utf-8-sig", "replace")
    return "\0" not in start and (start.lstrip().startswith("{") or _table_kind(start) is not None)


def check_cell_count(count: int, name: str) -> None:
    """Refuse a table that is too large to draw."""
    if count > MAX_CELLS:
        raise DataError(f"{name}: is past the limit of {MAX_CELLS:,} cells in a figure; measure fewer regions or bands")


def _choose(kind: str, choices: Sequence[str], name: str) -> str:
    """Return `kind`, or for ``auto`` the first choice."""
    if kind not in ("auto", *choices):
        raise DataError(f"{name}: cannot be drawn as {kind}; it can be drawn as {', '.join(dict.fromkeys(choices))}")
    return choices[0] if kind == "auto" else kind


def text_figure(
    text: str, name: str, look: Look, *, kind: str = "auto", bands: Sequence[str] = (), regions: Sequence[str] = ()
) -> Figure:
    """Draw the report of ``train``, or a table from ``roi`` or ``register``: of some `bands` and `regions`, or all."""
    if text.lstrip().startswith("{"):
        with reading(name, "a report of 'hsqtool train'"):
            report = json.loads(text)
            if not {"test", "cross_validation"} & report.keys():
                raise DataError("is not a report of 'hsqtool train'; for other commands, plot their result")
            _choose(kind, ["agreement"], name)
            return tables.training_figure(report)
    check_cell_count(sum(map(text.count, ",;\t\n")), name)
    with reading(name, "a table from 'hsqtool roi' or 'hsqtool register'"):
        marked = _table_kind(text) or "regions"
        rows: Sequence[Row] = tables.rows_of(parse_manifest(text, name, required=_MARKS[marked]))
        if marked not in ("regions", "cohort"):
            return _TABLE_FIGURES[_choose(kind, [marked], name)](rows, look)
        rows = _only(_only(rows, "band", bands), "region", regions)
        if marked == "cohort":
            _choose(kind, [marked], name)
            return summary_figure(rows, look)
        return _TABLE_FIGURES[_choose(kind, _kinds_of_regions(rows, look), name)](rows, look)


def holds_regions(text: str) -> bool:
    """Tell whether a text is a table from ``roi``, or its summary."""
    return not text.lstrip().startswith("{") and _table_kind(text) in (None, "regions", "cohort")


def _only(rows: Sequence[Row], key: str, wanted: Sequence[str]) -> Sequence[Row]:
    """Return the rows that have one of some values; all, if none is wanted."""
    if not wanted:
        return rows
    kept = [row for row in rows if row[key] in wanted]
    if absent := set(wanted) - {row[key] for row in kept}:
        raise DataError(f"has no {key} called {min(absent)}")
    return kept


def _kinds_of_regions(rows: Sequence[Row], look: Look) -> list[str]:
    """Return the figures that suit a table from ``roi``, the best first."""
    against = look.against
    if look.is_of_cohort():
        return ["cohort"]
    numbered_bands = {row["band"] for row in rows if row["band"].isdecimal()}
    fitting = {
        "agreement": "true" in rows[0] and not against,
        "spectra": len(numbered_bands) > _MOST_BANDS_AS_BARS and not against,
        "cohort": has_groups(rows) or isinstance(rows[0].get(against or ""), str),
        "course": bool(against) or len({row.get(TIME) for row in rows}) > 1,
        "regions": True,
    }
    return [*(kind for kind, fits in fitting.items() if fits), "cohort"]


def cube_kind(cube: Cube, kind: str = "auto", *, against: str | None = None) -> str:
    """Return the figure that suits a cube, or `kind` if the cube can be drawn so."""
    meta = cube.meta
    _, columns, bands = cube.shape
    named = meta.band_name is not None and meta.wavelength_nm is None
    if meta.quantity in simulations.MAPS and "depth_mm" in meta.extra:
        fitting = {"fluence": True}
    elif simulations.AXES_OF_TABLES.get(meta.quantity or "") in meta.row_label and meta.band_name is not None:
        fitting = {"curves": True}
    elif columns > 1:
        fitting = {
            "components": meta.quantity == "abundance" and bands > 1,
            "overview": bands > _MOST_MAPS and not named,
            "map": True,
            "composite": bands > 1,
            "colour": bands > 1 and meta.wavelength_nm is not None,
            "spectra": "spectra" in meta.extra,
        }
    else:
        names = meta.row_label.get("property", meta.row_label.get("name", ()))
        is_sweep = bool(simulations.swept_labels(cube))
        timed = bool(against) or len(set(meta.row_label.get(TIME, ()))) > 1 or curves.distance_label(cube) is not None
        fitting = {
            "fluence": "fluence_by_depth" in meta.extra and not (is_sweep and against),
            "sweep": is_sweep,
            "properties": bands > 1 and any(curves.PROPERTY.fullmatch(str(name)) for name in names),
            "fit": meta.extra.keys() >= probe_fit.EXTRAS,
            "kinetics": timed and (named or bands == 1 or bool(against)),
            "values": named or bands == 1,
            "contours": contours.suits_contours(cube),
            "spectra": True,
        }
    suitable = [key for key, fits in fitting.items() if fits]
    return _choose(kind, suitable + ["contours"] * bool(contours.grid_of(cube)), cube.name)


def image_figure(view: maps.View, kind: str, look: Look, compare: Cube | None = None) -> Figure:
    """Draw one of `IMAGE_KINDS`."""
    if kind == "components":
        return maps.components_figure(view, look, compare)
    draw = {
        "overview": maps.overview_figure,
        "map": maps.map_figure,
        "composite": maps.composite_figure,
        "colour": maps.colour_figure,
    }
    return draw[kind](view, look)


def cube_figure(cube: Cube, kind: str, look: Look, compare: Cube | None = None) -> Figure:
    """Draw a cube as one of the kinds that are no image. `plot` chooses the kind, and draws images too.

    Parameters
    ----------
    kind
        ``fluence``, ``curves``, ``sweep``, ``kinetics``, ``values``, ``contours``, ``fit``, ``properties`` or
        ``spectra``, as `cube_kind` gives it.
    compare
        Spectra to add to the last two as dashed lines.

    Returns
    -------
    matplotlib.figure.Figure
    """
    match kind:
        case "fluence" if "fluence_by_depth" in cube.meta.extra:
            return simulations.profiles_figure(cube, look)
        case "fluence":
            return simulations.section_figure(cube, look)
        case "curves":
            return simulations.table_figure(cube, look)
        case "sweep":
            return simulations.sweep_figure(cube, look)
        case "kinetics":
            return curves.kinetics_figure(cube, look)
        case "contours":
            return contours.contours_figure(cube, look)
        case "values":
            return curves.values_figure(cube, look)
        case "fit":
            return probe_fit.fit_figure(cube, look)
        case "properties":
            return curves.properties_figure(cube, look, compare)
        case _ if "spectra" in cube.meta.extra:
            return curves.unmixed_spectra_figure(cube, look, compare)
    return curves.spectra_figure(cube, look, compare)
