"""Cohorts: which rows of a table of regions are the animals of one group, and their mean, SD and interval."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hsqtool.cube.errors import DataError, note
from hsqtool.cube.match import WAVELENGTH_TOLERANCE_NM
from hsqtool.cube.series import DOSE, TIME
from hsqtool.cube.tables.dialect import column_key
from hsqtool.report.rows import AXES, RESULTS, Row, labels_of
from hsqtool.report.uncertainty import is_diagnostic

GROUP = "group"
BAND_COLUMNS = ("band", *AXES, "units")
_ANIMAL = re.compile(r"(animal|mouse|rat|subject|patient|participant)(_?(id|no|number))?|id")
_TIME_LIKE = re.compile(r"time(point)?(_.+)?")
_REPEATS = ("repeat", "replicate", "field")
_OF_A_SCAN = ("name", "id", *_REPEATS)  # these tell apart the scans of one animal that are averaged
_ON_ANY_SCALE = ("background_ratio", "area_mm2")
_NOT_SUMMARISED = (*BAND_COLUMNS, "count", "invalid", "left_out", "sd", "detection_limit", "fitted", "standard_uM")
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval

Animals = dict[Any, float]
"""One value for each animal, by its label."""


@dataclass(frozen=True)
class Cohort:
    """What the labels of a table of regions mean.

    Attributes
    ----------
    groups
        Those that sort the animals into groups.
    animal
        The one that says which animal a row is of. Without it, each scan is an animal.
    occasions
        Those that tell an animal's measurements apart, such as the time. They are never pooled.
    """

    groups: tuple[str, ...]
    animal: str | None
    occasions: tuple[str, ...]

    @classmethod
    def of(
        cls,
        rows: Sequence[Row],
        *,
        group: Sequence[str] | None = None,
        animal: str | None = None,
        against: str | None = None,
    ) -> "Cohort":
        """Find the labels that are not given. `against` is one more that must not be pooled."""
        labels = [key for key in labels_of(rows[0]) if key != "region"]
        if group is None:
            group = [key for key in labels if column_key(key) == GROUP]
        groups = tuple(label_called(name, labels, "--group") for name in group)
        animal = _animal_label(rows, labels) if animal is None else label_called(animal, labels, "--animal")
        wanted = [label_called(against, labels, "--against")] if against and against != "region" else []
        occasions = [key for key in dict.fromkeys([*wanted, *_time_labels(labels)]) if key not in (*groups, animal)]
        others = [key for key in labels if key not in (*groups, animal, *occasions)]
        if animal is None:
            _check_names_are_animals(rows, others)
            animal = "name" if "name" in labels else None
        known = [*groups, *filter(None, [animal]), *occasions]
        occasions += _telling_apart(rows, known, [key for key in others if column_key(key) not in _OF_A_SCAN])
        if not occasions and DOSE in others:
            occasions = [DOSE]
        return cls(groups, animal, tuple(occasions))

    def keys(self) -> tuple[str, ...]:
        """Return the columns that the animals of one mean have in common."""
        return (*self.groups, *self.occasions, "region", "band")

    def samples(self, rows: Sequence[Row]) -> list[list[Row]]:
        """Return the rows that go into each mean, in order of appearance. An animal's diagnostics are no result."""
        keys = self.keys()
        found: defaultdict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in [row for row in rows if not is_diagnostic(row["band"])] or rows:
            found[tuple(str(row.get(key)) for key in keys)].append(row)
        for sample in found.values():
            self._check(sample)
        self._note_pooled(rows)
        return list(found.values())

    def _note_pooled(self, rows: Sequence[Row]) -> None:
        keys = self.keys()
        others = [key for key in labels_of(rows[0]) if key not in (*keys, self.animal)]
        means = _kinds(rows, keys)
        pooled = [key for key in others if column_key(key) not in _OF_A_SCAN and _kinds(rows, [*keys, key]) > means]
        if pooled:
            groups = ",".join([*self.groups, pooled[0]])
            note(f"animals that differ in {', '.join(pooled)} are pooled; --group {groups} would keep them apart")

    def _check(self, sample: Sequence[Row]) -> None:
        for axis in AXES:
            places = [row[axis] for row in sample if math.isfinite(row.get(axis, math.nan))]
            if places and max(places) - min(places) > WAVELENGTH_TOLERANCE_NM:
                raise DataError(
                    f"band {sample[0]['band']} has {axis} {min(places):g} for one animal and {max(places):g} for"
                    " another; 'hsqtool convert --resample-nm' puts them on one axis"
                )
        for key in filter(None, [*self.groups, self.animal]):
            if unlabelled := [row for row in sample if str(row[key]) in ("", "nan")]:
                raise DataError(f"{unlabelled[0].get('name', 'a row')}: has no {key}; fill in that column")

    def animals(self, sample: Sequence[Row], column: str) -> Animals:
        """Return each animal's value in one of the `samples`: the mean of its valid scans, or NaN without any."""
        scans: defaultdict[Any, list[float]] = defaultdict(list)
        for number, row in enumerate(sample):
            value = row.get(column)
            scans[row[self.animal] if self.animal else number].append(math.nan if value is None else value)
        if len(scans) < len(sample):
            note(f"several scans of one {self.animal} on one occasion are averaged, and count as one animal")
        valid = {name: list(filter(math.isfinite, values)) for name, values in scans.items()}
        return {name: sum(values) / len(values) if values else math.nan for name, values in valid.items()}


def as_names(given: Sequence[str] | None) -> Sequence[str] | None:
    """Return an option that takes several names as a list, also when it is given one."""
    return [given] if isinstance(given, str) else given


def label_called(name: str, labels: Sequence[str], option: str) -> str:
    """Return the table's own spelling of a label or a column that an option names."""
    for label in labels:
        if column_key(label) == column_key(name):
            return label
    raise DataError(f"{option} {name} is not in the table, which has {', '.join(labels) or 'no labels'}")


def _animal_label(rows: Sequence[Row], labels: Sequence[str]) -> str | None:
    """Return the label that is called like an animal. If there are several, they must agree."""
    found = [key for key in labels if _ANIMAL.fullmatch(column_key(key))]
    if any(_kinds(rows, [key]) != _kinds(rows, found) for key in found):
        raise DataError(f"say with --animal whether {' or '.join(found)} names the animal")
    return found[0] if found else None


def _time_labels(labels: Sequence[str]) -> list[str]:
    """Return ``time_min`` or, without it, labels such as ``time_h`` and ``timepoint``."""
    return [TIME] if TIME in labels else [key for key in labels if _TIME_LIKE.fullmatch(column_key(key))]


def _check_names_are_animals(rows: Sequence[Row], labels: Sequence[str]) -> None:
    """Refuse to count names as animals if one of these other labels suggests that they are not."""
    for key in labels:
        if key in ("name", DOSE) or _kinds(rows, [key]) == 1:
            continue
        if column_key(key) not in _REPEATS:
            remedy = f"say which label names the animal, as in --animal {key}"
        elif _kinds(rows, ["name", key]) == _kinds(rows, ["name"]):
            remedy = f"add a column such as mouse that says which animal each {key} is of"
        else:
            continue
        raise DataError(f"{remedy}; or give --animal name if each scan is of another one")


def _telling_apart(rows: Sequence[Row], known: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Return those of the `labels` that tell apart rows which agree in the `known` ones.

    Those with the fewest values are tried first, so that the day is chosen and not the weight on that day.
    """
    chosen: list[str] = []
    for key in sorted(labels, key=lambda key: _kinds(rows, [key])):
        if _kinds(rows, [*known, *chosen, key]) > _kinds(rows, [*known, *chosen]):
            chosen.append(key)
    return [key for key in labels if key in chosen]


def _kinds(rows: Sequence[Row], keys: Sequence[str]) -> int:
    """Return how many combinations some labels take."""
    return len({tuple(str(row.get(key)) for key in keys) for row in rows})


def check_same_units(rows: Sequence[Row], column: str = "mean") -> None:
    """Refuse to compare a column's values if the rows of a band are in different units, or at different settings."""
    units_of_band: dict[str, str] = {}
    for row in () if column in _ON_ANY_SCALE else rows:
        units = str(row.get("units"))
        if units != (first := units_of_band.setdefault(row["band"], units)):
            raise DataError(f"band {row['band']} is in '{first}' and in '{units}'; calibrate the scans alike")


def has_groups(rows: Sequence[Row]) -> bool:
    """Tell whether a table is plainly of a cohort: it has the label ``group``, and some group has several animals."""
    try:
        cohort = Cohort.of(rows)
    except DataError:
        return False
    if not (cohort.groups and cohort.animal):
        return False
    return _kinds(rows, [*cohort.keys(), cohort.animal]) > _kinds(rows, cohort.keys())


def describe(animals: Animals) -> dict[str, Any]:
    """Return ``n``, ``missing``, ``mean``, ``sd``, ``sem`` and the ends of the mean's 95% interval.

    With s the SD of the n valid values, which divides by n - 1, ``sem = s / sqrt(n)`` and the interval is
    ``mean ± t(0.975, n - 1) * sem``. One animal has only a mean.

    Examples
    --------
    >>> found = describe({"a": 1.0, "b": 2.0, "c": 3.0, "d": math.nan})
    >>> found["n"], found["missing"], found["sd"], round(found["ci95_high"], 3)
    (3, 1, 1.0, 4.484)
    """
    from scipy.special import stdtrit

    values = np.array([value for value in animals.values() if math.isfinite(value)])
    count = len(values)
    mean = float(values.mean()) if count else math.nan
    sd = float(values.std(ddof=1)) if count > 1 else math.nan
    sem = sd / math.sqrt(max(count, 1))
    margin = float(stdtrit(count - 1, _UPPER_QUANTILE)) * sem
    counts = {"n": count, "missing": len(animals) - count}
    return counts | {"mean": mean, "sd": sd, "sem": sem, "ci95_low": mean - margin, "ci95_high": mean + margin}


def summary_rows(rows: Sequence[Row], cohort: Cohort, *, scale_conflict: str = "") -> list[Row]:
    """Return a row for each group, occasion, region, band and ``column`` of results, with what `describe` gives.

    With a `scale_conflict`, which says why the scans' signals cannot be compared, only ratios and areas are summarised.
    """
    columns = [column for column in RESULTS if column not in _NOT_SUMMARISED]
    if scale_conflict:
        if "background_ratio" not in rows[0]:
            raise DataError(f"{scale_conflict}, or give --background to summarise ratios")
        note("the scans are not on one scale, so the summary has only ratios and areas")
        columns = list(_ON_ANY_SCALE)
    else:
        check_same_units(rows)
    summary: list[Row] = []
    for sample in cohort.samples(rows):
        first = sample[0]
        place = {key: first.get(key, "") for key in (*cohort.keys(), *BAND_COLUMNS) if key in rows[0]}
        if scale_conflict:
            place["units"] = ""
        for column in columns:
            if any(column in row for row in sample):
                summary.append(place | {"column": column} | describe(cohort.animals(sample, column)))
    if all(row["n"] + row["missing"] == 1 for row in summary):
        shared = ", ".join([*cohort.groups, *cohort.occasions]) or "labels"
        note(f"no two animals share their {shared}, so there is no SD; give the planned times, not the clock's")
    return summary
