"""Region means against known values: error scores, and the thin-section calibration line."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from hsqtool.cube.errors import DataError, note
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.series import DOSE, TIME
from hsqtool.cube.tables.dialect import column_key, is_number
from hsqtool.cube.tables.manifest import Manifest, read_manifest
from hsqtool.numerics.scores import error_scores
from hsqtool.report.rows import Row, labels_of, uncertainty_column

CONCENTRATION = "concentration_uM"
BEYOND_STANDARDS = 1.25
"""How far a line is trusted, as a multiple of its highest standard."""
_FEWEST_CONCENTRATIONS = 3  # two fix a line, and a third gives its scatter
_DETECTION_LIMIT_SDS = 3.3  # twice 1.645, for 5% of false positives and 5% of false negatives
_GENERAL_COLUMNS = ("true", CONCENTRATION, "mean")

_Key = tuple[str, ...]


def read_truth(path: PathLike, bands: Iterable[str]) -> Manifest:
    """Read a table that has a column of true values, which may be named after one of `bands`."""
    named = [band for band in bands if not is_number(band)]
    return read_manifest(path, required=[tuple(dict.fromkeys([*_GENERAL_COLUMNS, *named]))])


def add_truth(rows: Sequence[Row], table: Manifest, match: Sequence[str] | None = None) -> None:
    """Give ``true`` to each row of a band that the table has values for; NaN where it has none for that row.

    Parameters
    ----------
    rows
        From `measure`.
    table
        A column that is named after a band is for that band. Otherwise ``true``, ``concentration_uM`` or ``mean`` is
        for the first band, unless a column ``band`` lists several.
    match
        The labels to pair rows on; by default those that both have. Only with it may several true values meet, and
        they are then averaged.
    """
    column_of_band, lists_bands = _truth_columns(rows, table)
    listed = _listed_labels(table, labels_of(rows[0]))
    keys = _pairing_keys(rows, table, listed, column_of_band.values(), match)
    if lists_bands:
        keys.append("band")
    known = {
        column: _true_values(table, column, {key: listed[key] for key in keys}, may_average=match is not None)
        for column in dict.fromkeys(column_of_band.values())
    }
    wanted = 0
    unpaired = 0
    for row in rows:
        if row["band"] in column_of_band:
            row["true"] = known[column_of_band[row["band"]]].get(_key(row.get(key) for key in keys), np.nan)
            wanted += 1
            unpaired += int(np.isnan(row["true"]))
    if unpaired == wanted:
        raise DataError(f"{table.table.name}: no row has the {' and '.join(keys)} of a measurement; see --match")
    if unpaired:
        note(f"{table.table.name}: has no true value for {unpaired} of {wanted} region means")


def _truth_columns(rows: Sequence[Row], table: Manifest) -> tuple[dict[str, str], bool]:
    """Return the table's column for each band that has one, and whether its rows are of several bands."""
    bands = list(dict.fromkeys(row["band"] for row in rows))
    if named := {band: band for band in bands if band in table}:
        return named, False
    column = next((name for name in _GENERAL_COLUMNS if name in table), None)
    if column is None:
        raise DataError(f"{table.table.name}: has no column {' or '.join([*_GENERAL_COLUMNS, bands[0]])}")
    lists_bands = len(set(table.text("band"))) > 1
    return dict.fromkeys(bands if lists_bands else bands[:1], column), lists_bands


def _listed_labels(table: Manifest, labels: Sequence[str]) -> dict[str, list[Any]]:
    """Return the table's cells for the band, and for those of the measurements' labels that it has."""
    listed = {key: table.column(key).tolist() for key in (*labels, "band") if key in table}
    if "name" in labels and "cube" in table:  # a manifest can be its own truth
        listed.setdefault("name", [Path(cell).stem for cell in table.text("cube")])
    return listed


def _pairing_keys(
    rows: Sequence[Row],
    table: Manifest,
    listed: Mapping[str, Any],
    truth_columns: Iterable[str],
    match: Sequence[str] | None,
) -> list[str]:
    """Return the labels that rows are paired on, as the measurements spell them."""
    labels = labels_of(rows[0])
    shared = {column_key(key): key for key in labels if key in listed}
    if match is None:
        holding_values = set(map(column_key, truth_columns))
        keys = [key for plain, key in shared.items() if plain not in holding_values]
        if "name" in keys and not _names_repeat(rows):
            # A name identifies a cube, and a recorded time seldom equals a planned one.
            keys = [key for key in keys if key not in (TIME, DOSE)]
    elif absent := [key for key in match if column_key(key) not in shared]:
        raise DataError(f"{table.table.name}: it and the measurements do not both have the label {absent[0]}")
    else:
        keys = [shared[column_key(key)] for key in match]
    if not keys and len(table) == 1 and any(row[key] != rows[0][key] for row in rows for key in labels):
        note(f"{table.table.name}: its one value is taken as the truth of every region")
    return keys


def _names_repeat(rows: Sequence[Row]) -> bool:
    """Tell whether some name stands for cubes of several times."""
    return len({(row["name"], row.get(TIME)) for row in rows}) > len({row["name"] for row in rows})


def _true_values(
    table: Manifest, column: str, labels: Mapping[str, Sequence[Any]], *, may_average: bool
) -> dict[_Key, float]:
    """Return a column's value for each combination of the cells of `labels`."""
    found: dict[_Key, list[float]] = {}
    values = table.numbers(column, allow_missing=True)
    for value, row, *cells in zip(values, table.rows, *labels.values(), strict=True):
        if not np.isfinite(value):
            continue
        meeting = found.setdefault(_key(cells), [])
        meeting.append(value)
        if not may_average and value != meeting[0]:
            raise table.table.error(
                row,
                f"gives a second true value for one {' and '.join(labels) or 'measurement'}; add a column such"
                " as name or region, or average them with --match",
            )
    return {key: float(np.mean(meeting)) for key, meeting in found.items()}


def _key(cells: Iterable[Any]) -> _Key:
    """Return labels in a form that ignores case, and how a number is written."""

    def plain(cell: Any) -> str:
        try:
            return f"{float(cell):.12g}"
        except (TypeError, ValueError):
            return str(cell).casefold()

    return tuple(map(plain, cells))


def scores(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """Score the region means that have a ``true`` value.

    Parameters
    ----------
    rows
        From `measure`, after `add_truth`.

    Returns
    -------
    dict
        For each band, its `error_scores` in the band's units, and the number of ``pairs`` without NaN.
    """
    pairs: dict[str, list[float]] = {}
    for row in rows:
        if np.isfinite(row.get("true", np.nan)):
            pairs.setdefault(row["band"], []).extend((row["mean"], row["true"]))
    by_band = {}
    for band, listed in pairs.items():
        mean, true = np.reshape(listed, (-1, 2)).T
        by_band[band] = error_scores(mean, true) | {"pairs": int(np.isfinite(mean).sum())}
    return by_band


@dataclass(frozen=True)
class Line:
    """``signal = intercept + slope_per_uM * concentration``, from standards as thin as the sections.

    Attributes
    ----------
    detection_limit_uM
        3.3 standard deviations of the single standards about the line, over the slope.
    highest_uM
        The highest standard.
    signal
        What was measured, in which units, so that other signals can be refused.
    """

    slope_per_uM: float
    intercept: float
    r_squared: float
    detection_limit_uM: float
    highest_uM: float
    signal: str

    @classmethod
    def fit(cls, rows: Sequence[Row], signal: str) -> tuple["Line", list[Row]]:
        """Fit the mean of each concentration's repeats. Return the line, and a table of it and its points.

        `rows` have the concentration in µM as ``true``. Those without it, or without a valid mean, are left out.
        """
        repeats: dict[float, list[float]] = {}
        for row in rows:
            if np.isfinite([row.get("true", np.nan), row["mean"]]).all():
                repeats.setdefault(row["true"], []).append(row["mean"])
        if len(repeats) < _FEWEST_CONCENTRATIONS:
            raise DataError(
                f"a calibration line needs valid standards at {_FEWEST_CONCENTRATIONS} concentrations,"
                f" not {len(repeats)}"
            )
        known_uM = np.array(sorted(repeats))
        means = np.array([np.mean(repeats[value]) for value in known_uM])
        slope, intercept = np.polyfit(known_uM, means, 1)
        if not (slope > 0 and np.ptp(means)):
            raise DataError("the standards' signal does not rise with their concentration; check --band and --truth")
        residuals = np.concatenate([np.subtract(repeats[value], intercept + slope * value) for value in known_uM])
        residual_sd = np.sqrt(residuals @ residuals / (len(residuals) - 2))
        line = cls(
            slope_per_uM=slope,
            intercept=intercept,
            r_squared=np.corrcoef(known_uM, means)[0, 1] ** 2,
            detection_limit_uM=_DETECTION_LIMIT_SDS * residual_sd / slope,
            highest_uM=known_uM[-1],
            signal=signal,
        )
        return line, [line._point(value, repeats[value]) for value in known_uM]

    def _point(self, concentration_uM: float, signals: Sequence[float]) -> Row:
        sd = np.std(signals, ddof=1) if len(signals) > 1 else np.nan
        point = {CONCENTRATION: concentration_uM, "repeats": len(signals), "mean": np.mean(signals), "sd": sd}
        return point | asdict(self)

    @classmethod
    def read(cls, path: PathLike) -> "Line":
        """Read the table from `fit`."""
        numbers = [field.name for field in fields(cls) if field.name != "signal"]
        table = read_manifest(path, required=numbers)
        line = cls(**{name: float(table.numbers(name)[0]) for name in numbers}, signal=table.text("signal")[0])
        if line.slope_per_uM <= 0:
            raise DataError(f"{path}: its slope must be above zero")
        return line

    def apply(self, rows: Sequence[Row], *, blank: float | None = None) -> None:
        """Turn rows of signal into µM, in place. `blank`, a control's signal, takes the intercept's place.

        A row whose mean is over `BEYOND_STANDARDS` times the highest standard becomes NaN.
        """
        zero = self.intercept if blank is None else blank
        for row in rows:
            per_signal = 1 / self.slope_per_uM
            if (row["mean"] - zero) * per_signal > BEYOND_STANDARDS * self.highest_uM:
                note(f"means over {BEYOND_STANDARDS} times the highest standard, {self.highest_uM:g} µM, are NaN")
                per_signal = np.nan
            row["mean"] = (row["mean"] - zero) * per_signal
            row["median"] = (row["median"] - zero) * per_signal
            for spread in row.keys() & {"sd", "detection_limit"}:
                row[spread] *= per_signal
            row["sum"] = row["mean"] * row["count"]
            if row.get(column := uncertainty_column(row)) is not None:
                row[column] *= per_signal
            row.update(band=CONCENTRATION, units="uM")
