"""The function of ``roi``."""

import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hsqtool.cube.bands import BandChoice, band_texts
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note, refuse_misuse
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.layout import rewindable
from hsqtool.cube.parallel import Progress
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions
from hsqtool.cube.scale import SignalScale, check_same_scale
from hsqtool.cube.series import TIME, Cubes, Member, as_members, series_keys, time_series
from hsqtool.cube.tables.manifest import Manifest
from hsqtool.numerics.shapes import check_runs
from hsqtool.report.bleaching import FEWEST_TIMES, bleaching
from hsqtool.report.cohorts import Cohort, as_names, summary_rows
from hsqtool.report.rectified import excess_of
from hsqtool.report.regions import RegionChoice, Regions, mask_of, read_regions, region_specs, runs_held
from hsqtool.report.rows import MEAN_UNCERTAINTY, RESULTS, CompactRows, Row, check_row_count, uncertainty_column
from hsqtool.report.statistics import against_background, measure_rows
from hsqtool.report.totals import with_totals
from hsqtool.report.truth import Line, add_truth, read_truth, scores
from hsqtool.report.uncertainty import band_names, choose_with_uncertainty

MAX_FITS = 50_000
"""Bleaching fits in one run. Each takes some kB while the report is written."""
_MOST_FITS_NOTED = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Measured:
    """The result of `roi`. `plot` draws it.

    Attributes
    ----------
    rows
        One for each cube, region and band, with the columns of docs/regions.md. Each acts as a dictionary, and
        ``rows.column("mean")`` is an array. ``uncertainty`` is None for a band that has none.
    fits
        The bleaching of each time series, region and band. Empty without a series of three or more times.
    line, line_table
        With `fit_line`: the calibration line, and the table of it and its points that ``--save-line`` writes.
    figures
        What ``--report`` writes.
    scale_conflict
        Why the signals of different cubes cannot be compared, as when their exposures differ; empty if they can.
    """

    rows: CompactRows
    fits: Sequence[Row] = ()
    line: Line | None = None
    line_table: Sequence[Row] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)
    scale_conflict: str = ""

    def summary(self, *, group: Sequence[str] | None = None, animal: str | None = None) -> list[Row]:
        """Summarise across animals, as ``--save-summary`` does.

        Parameters
        ----------
        group
            The labels that sort the animals into groups; by default ``group``, if there is one.
        animal
            The label that names the animal; by default one such as ``mouse`` or ``animal``. An animal's repeated scans
            are averaged, and count once.

        Returns
        -------
        list of dict
            One for each group, time, region, band and ``column`` of `rows`, with ``n``, ``missing`` (animals whose
            value is NaN), ``mean``, ``sd``, ``sem``, and Student's 95% interval from ``ci95_low`` to ``ci95_high``.
            With a `scale_conflict`, only ratios and areas are summarised.
        """
        cohort = Cohort.of(self.rows, group=as_names(group), animal=animal)
        return summary_rows(self.rows, cohort, scale_conflict=self.scale_conflict)

    def bleaching_table(self) -> Sequence[Row]:
        """Return the `fits`, of which there must be some."""
        if not self.fits:
            raise DataError(
                f"bleaching needs {FEWEST_TIMES} or more cubes that differ in time_min and share their labels (see"
                f" --by), and at most {MAX_FITS:,} fits"
            )
        return self.fits


def roi(
    source: Cubes,
    *,
    region: RegionChoice | None = None,
    background: str | None = None,
    band: BandChoice | None = None,
    mask: CubeLike | None = None,
    by: Sequence[str] | None = None,
    truth: PathLike | None = None,
    match: Sequence[str] | None = None,
    fit_line: bool = False,
    line: Line | PathLike | None = None,
    control: tuple[str, str] | None = None,
    reading: ReadOptions = AS_STATED,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Measured:
    """Measure regions: count, mean, SD, median, sum and the mean's uncertainty, for each cube, region and band.

    Pixels that are NaN, saturated or masked count as ``invalid`` and are in no statistic. A time series is measured on
    the pixels that are valid throughout, and ``initial * exp(-rate * t)`` is fitted to its means. In a result of
    unmixing, ``sum`` and ``mean`` leave out the noise that was kept from going negative.

    Parameters
    ----------
    source
        A cube, or a series from `read_series`.
    region
        One or several of ``[NAME=]SHAPE`` and ``[NAME,...=]FILE[:PART]``; by default the whole image. Positions are
        x,y in pixels from the top left. A member's own ``regions`` are added.
    background
        The name of the region that the others are divided by, and less of.
    band
        One or several of a name, a number from 0, ``"635nm"`` and the mean of ``"620:640nm"``; by default all.
    mask
        An image, shape (row, column), that is zero where pixels are left out. A member's own ``mask`` overrules it.
    by
        The labels that identify a time series; by default all but the time, the dose and a unique name.
    truth, match
        A table of true values to score the means by, and the labels to pair on; by default all that are shared.
    fit_line
        Fit a calibration line to standards, whose concentrations in µM are in `truth`.
    line
        Such a line, or its file, to turn the signal into µM.
    control
        With `line`: the label and the value of the sections that show only autofluorescence.

    Returns
    -------
    Measured
        Values are in the cube's units, or in µM with `line`.

    Examples
    --------
    >>> (row,) = roi(np.arange(12.0).reshape(3, 4, 1), region="corner=rect:0,0,2,2").rows
    >>> row["region"], row["count"], row["mean"]
    ('corner', 4, 2.5)
    """
    refuse_misuse(
        (fit_line and (line or not truth), "--save-line needs --truth, and cannot go with --line"),
        (control and not line, "--control needs --line"),
        (match and not truth, "--match needs --truth"),
    )
    chosen = band_texts(band)
    whole = [_rewindable_if_unmixed(member) for member in as_members(source, reading)]
    members = [_prepared(member, chosen) for member in whole]
    all_bands = {id(member): original.cube for member, original in zip(members, whole, strict=True)}
    keys = series_keys(members, by)
    groups = _time_series(members, by)
    calibration = line if line is None or isinstance(line, Line) else Line.read(line)
    signal = _signal(members, len(chosen), calibration) if calibration or fit_line else ""
    known = read_truth(truth, [name for member in members for name in band_names(member.cube)]) if truth else None

    tables = []
    row_count = 0
    for group in groups:
        regions = _regions(group, region_specs(region))
        reported = range(len(chosen) or group[0].cube.shape[2])
        row_count += len(group) * len(regions[0]) * len(reported)
        check_row_count(row_count, len(group[0].labels))
        tables.append(
            measure_rows(
                group,
                regions,
                bands=reported if chosen else None,
                mask_of=lambda member: mask_of(member, mask),
                excess_of=lambda member: excess_of(all_bands[id(member)], chosen, threads=threads),
                threads=threads,
                progress=progress,
            )
        )
    rows = CompactRows.absorbing(tables)
    bounds = itertools.accumulate(map(len, tables), initial=0)
    rows_by_series = [rows[first:last] for first, last in itertools.pairwise(bounds)]
    figures = _count_invalid(rows, members)
    if calibration:
        calibration.apply(rows, blank=_control_signal(rows, *control) if control else None)
    for own_rows in rows_by_series if background else ():
        against_background(own_rows, str(background))
    fits = _bleaching(groups, rows_by_series, keys)
    if fits:
        figures["bleaching"] = fits
        _note_fits(fits, keys)
    result = Measured(rows=rows, fits=fits, figures=figures, scale_conflict=_scale_conflict(members))
    if known:
        result = _with_line(result, known, match, signal) if fit_line else _with_scores(result, known, match)
    cubes = [member.cube for group in groups for member in group]
    row_counts = [len(own) // len(group) for group, own in zip(groups, rows_by_series, strict=True) for _ in group]
    rows = with_totals(result.rows, cubes, row_counts, is_in_micromolar=calibration is not None)
    if result.scale_conflict:
        rows = _with_settings_in_units(rows, cubes, row_counts)
    # A script that counts columns finds all the others before the uncertainty.
    return replace(result, rows=rows.with_last(uncertainty_column(members[0].labels)))


def _rewindable_if_unmixed(member: Member) -> Member:
    """Abundances are read twice: once for the noise in their sums."""
    return replace(member, cube=rewindable(member.cube)) if member.cube.meta.quantity == "abundance" else member


def _prepared(member: Member, bands: Sequence[str]) -> Member:
    """Check a member's labels against the table's columns, and apply the choice of bands."""
    last_column = uncertainty_column(member.labels)
    own_columns = {"region", *RESULTS, last_column} - {"true"}  # a manifest can be its own truth
    if taken := own_columns & member.labels.keys():
        raise DataError(f"rename the manifest's column {min(taken)}, which the result also has")
    if last_column == MEAN_UNCERTAINTY:
        note(f"the manifest has a column uncertainty, so that of the means is called {last_column}")
    return replace(member, cube=choose_with_uncertainty(member.cube, bands))


def _time_series(members: Sequence[Member], by: Sequence[str] | None) -> list[list[Member]]:
    """Group the members, with a note if they have times and yet form no series."""
    groups = time_series(members, by)
    if by is None and TIME in members[0].labels and len(groups) == len(members) > 1:
        keys = ", ".join(series_keys(members))
        note(f"no two cubes share their {keys}, so there is no time series; --by names the labels that count")
    return groups


def _scale_conflict(members: Sequence[Member]) -> str:
    """Return, and note, any reason why the members' signals cannot be compared. Each can still be measured."""
    try:
        check_same_scale([member.cube for member in members])
    except DataError as error:
        note(f"{error} before you compare their values")
        return str(error)
    return ""


def _with_settings_in_units(rows: CompactRows, cubes: Sequence[Cube], row_counts: Sequence[int]) -> CompactRows:
    """Add to the units whatever exposure, gain or irradiance scales each cube, so that the table alone shows it."""
    settings = [str(replace(SignalScale.of(cube), units=None)) for cube in cubes]
    each_row = zip(rows.column("units"), np.repeat(np.array(settings, object), row_counts), strict=True)
    units = [sys.intern("; ".join(filter(None, own))) for own in each_row]  # rows share their texts
    return rows.with_columns({"units": np.array(units, object)})


def _regions(group: Sequence[Member], shared_specs: Sequence[str]) -> list[Regions]:
    """Return each member's regions. Those that are given alike are read once, and are one object."""
    by_own_file: dict[Path | None, Regions] = {}
    runs = 0
    for member in group:
        own_file = member.files.get("regions")
        if own_file not in by_own_file:
            rows, columns, _ = member.cube.shape
            specs = [*shared_specs, *region_specs(own_file)]
            by_own_file[own_file] = read_regions(specs or [f"all=rect:0,0,{columns},{rows}"], member.cube)
            runs += runs_held(by_own_file[own_file].values())
            check_runs(runs)
    return [by_own_file[member.files.get("regions")] for member in group]


def _signal(members: Sequence[Member], bands_chosen: int, line: Line | None) -> str:
    """Describe the one band that a line is fitted to or applied to. It must be that of the line's standards."""
    cubes = [member.cube for member in members]
    check_same_scale(cubes)
    expected = line.signal if line else ""
    for cube in cubes:
        if (bands_chosen or cube.shape[2]) != 1:
            raise DataError(f"{cube.name}: a line is for one band; choose it, as in --band 620:640nm")
        wavelength_nm = cube.meta.wavelength_nm
        band = band_names(cube)[:1] if wavelength_nm is None else [f"{wavelength_nm[0]:g}nm"]
        signal = "; ".join(filter(None, [*band, str(SignalScale.of(cube))]))
        if signal and expected and signal != expected:
            raise DataError(
                f"{cube.name}: measures '{signal}' but the standards '{expected}'; record and read them alike"
            )
        expected = expected or signal
    return expected


def _control_signal(rows: Sequence[Row], label: str, value: str) -> float:
    """Return the average of the means of the valid regions that have this value of a label."""
    means = [row["mean"] for row in rows if str(row.get(label)) == str(value) and row["count"]]
    if not means:
        raise DataError(f"--control {label}={value}: no valid region has that label")
    return sum(means) / len(means)


def _count_invalid(rows: CompactRows, members: Sequence[Member]) -> dict[str, Any]:
    """Return the counts of rows and values, and say where most are invalid. Some must be valid."""
    counts = rows.column("count")
    invalid_counts = rows.column("invalid")
    used = int(counts.sum())
    invalid = int(invalid_counts.sum())
    if not used:
        others = " and the other cubes" if len(members) > 1 else ""
        when = " throughout" if "left_out" in rows[0] else ""
        raise DataError(f"{members[0].cube.name}{others}: no region has a valid pixel{when}")
    if invalid:
        worst = rows[int(np.argmax(invalid_counts / np.maximum(counts + invalid_counts, 1)))]
        place = " ".join(filter(None, [worst.get("name"), worst["region"]]))
        note(
            f"{invalid:,} values are invalid or masked, and are in no mean or sum; the largest share is in"
            f" {place}, band {worst['band']}"
        )
    return {"rows": len(rows), "values": used, "invalid": invalid}


def _bleaching(
    groups: Sequence[Sequence[Member]], rows_by_series: Sequence[CompactRows], keys: Sequence[str]
) -> list[Row]:
    """Fit the series that have enough times, unless that would be too many fits."""
    fitted = [(group, rows) for group, rows in zip(groups, rows_by_series, strict=True) if len(group) >= FEWEST_TIMES]
    if sum(len(rows) // len(group) for group, rows in fitted) > MAX_FITS:
        note(f"bleaching is not fitted, as that would pass the limit of {MAX_FITS:,} fits; choose bands with --band")
        return []
    return [fit for _, rows in fitted for fit in bleaching(rows, keys)]


def _note_fits(fits: Sequence[Row], keys: Sequence[str]) -> None:
    if len(fits) > _MOST_FITS_NOTED:
        return
    for fit in fits:
        name = " ".join(str(fit[key]) for key in (*keys, "region", "band"))
        outcome = "no exponential fits"
        if not math.isnan(fit["rate_per_min"]):
            verb = "falls" if fit["band"] == "saturation" else "bleaches"
            outcome = (
                f"{verb} at {fit['rate_per_min']:.3g} ± {fit['rate_error_per_min']:.2g} per min"
                f" (from the scatter alone), R2 {fit['r_squared']:.3f}"
            )
        note(f"{name}: {outcome}; {fit['left_out']:.1%} of its pixels left out")


def _with_line(result: Measured, standards: Manifest, match: Sequence[str] | None, signal: str) -> Measured:
    """Fit the calibration line. The standards' concentrations are then the column ``standard_uM``."""
    add_truth(result.rows, standards, match)
    line, table = Line.fit(result.rows, signal)
    note(
        f"signal = {line.intercept:.4g} + {line.slope_per_uM:.4g} per µM, R2 {line.r_squared:.4f},"
        f" detection limit {line.detection_limit_uM:.3g} µM"
    )
    rows = result.rows.renamed("true", "standard_uM")
    return replace(result, rows=rows, line=line, line_table=table, figures={**result.figures, "line": asdict(line)})


def _with_scores(result: Measured, truth: Manifest, match: Sequence[str] | None) -> Measured:
    add_truth(result.rows, truth, match)
    by_band = scores(result.rows)
    text = "{pairs} pairs, MAE {mae:.3g}, RMSE {rmse:.3g}, bias {bias:+.3g}, correlation {correlation:.4f}"
    for name, score in by_band.items():
        note(f"{name}: {text.format(**score)}")
    return replace(result, figures={**result.figures, "scores": by_band})
