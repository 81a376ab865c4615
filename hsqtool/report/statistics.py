"""Statistics of regions, for one cube or a time series."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.bands import band_units, with_distinct_names
from hsqtool.cube.core import Cube, one_blas_thread
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.match import check_same_bands, check_same_pixels
from hsqtool.cube.parallel import Progress, available_cores, ordered_map
from hsqtool.cube.scale import check_same_scale
from hsqtool.cube.series import Member
from hsqtool.numerics.arrays import Flags
from hsqtool.report.gathering import Gathered, Pieces, RegionBatch, Store, batches_of
from hsqtool.report.rectified import Excess, UnknownExcess
from hsqtool.report.regions import Regions, check_pixel_count
from hsqtool.report.rows import AXES, CompactRows, Row, check_row_count, labels_of, may_be_zero, uncertainty_column
from hsqtool.report.summaries import STATISTICS, count_flags, keep_valid, summarise, summarise_pieces, with_flags
from hsqtool.report.uncertainty import band_names, uncertainty_bands, uncertainty_of_mean

# These bound the memory: a loaded value takes 4 bytes, its flags 2, and sorting it by region or band a copy or two.
_MOST_PIXELS_LOADED = 40 << 20  # by all threads together; a larger region is summarised in pieces
_TASK_VALUES = 4 << 20
_MOST_THREADS = 3
_STANDARD_ERRORS_ABOVE_ZERO = 3
_MOST_REGIONS_LISTED = 10


def measure(
    members: Sequence[Member],
    regions: Sequence[Regions],
    *,
    bands: Sequence[int | str] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> list[Row]:
    """Measure the regions of one time series, or of a single cube. `roi` does this and all that follows from it.

    A region that has the same pixels in every cube is measured on those that are valid throughout;
    ``left_out`` is the share of it that is not. NaN and saturated values count as ``invalid``.

    Parameters
    ----------
    members
        The cubes, with the labels that their rows are to have.
    regions
        For each member, the result of `read_regions`.
    bands
        The bands to give rows for, by name or by number from 0; by default all. The bands that hold
        their uncertainty must be in the cube, but need not be among these.

    Returns
    -------
    list of dict
        One for each cube, region and band, in the cube's units. ``uncertainty`` is the 68% interval of ``mean`` (see
        `uncertainty_of_mean`), and None for a band whose cube holds no uncertainty of it.
    """
    return [dict(row) for row in measure_rows(members, regions, bands=bands, threads=threads, progress=progress)]


def measure_rows(
    members: Sequence[Member],
    regions: Sequence[Regions],
    *,
    bands: Sequence[int | str] | None = None,
    mask_of: Callable[[Member], Flags | None] = lambda member: None,
    excess_of: Callable[[Member], Excess | UnknownExcess | None] = lambda member: None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> CompactRows:
    """Do as `measure` does, with compact rows. Each member's mask is asked for, and held, only while it is read.

    `excess_of` gives the noise to leave out of the sums and means of a member's reported bands.
    """
    cubes = [_Measurable.of(member.cube, bands) for member in members]
    _check_one_series(cubes, regions)
    names = list(regions[0])
    check_row_count(len(members) * len(names) * cubes[0].reported, len(members[0].labels))
    distinct_regions = list({id(own): own for own in regions}.values())
    is_fixed = [all(own[name].same_as(regions[0][name]) for own in distinct_regions) for name in names]
    if not all(is_fixed):
        note("a region that is redrawn at each time is measured on the pixels that are valid at that time")
    pixel_counts = [max(own[name].count for own in distinct_regions) for name in names]
    check_pixel_count(max(pixel_counts), cubes[0].cube.name)

    spans = batches_of(pixel_counts)
    batches = {
        id(own): [RegionBatch([own[names[number]] for number in span]) for span in spans] for own in distinct_regions
    }
    store = Store(cubes[0].cube.name)
    gathered = [
        Gathered(cube.cube.where(mask_of(member)), batches[id(own)], store, threads=threads, progress=progress)
        for member, cube, own in zip(members, cubes, regions, strict=True)
    ]
    series = _Series(cubes, gathered, spans, is_fixed, regions, list(map(excess_of, members)))
    series.measure(pixel_counts, threads)
    parts = [series.rows(time, member.labels, names) for time, member in enumerate(members)]
    del series, gathered, store  # so that joining the parts frees them
    return CompactRows.absorbing(parts)


@dataclass(frozen=True)
class _Measurable:
    """A float32 cube whose first bands are `reported`. `holders` gives, for some, the bands of their uncertainty."""

    cube: Cube
    reported: int
    band_columns: dict[str, NDArray[Any]]
    holders: dict[int, list[int]]

    @classmethod
    def of(cls, cube: Cube, bands: Sequence[int | str] | None) -> "_Measurable":
        cube = with_distinct_names(cube)
        names = band_names(cube)
        number_of = {name: number for number, name in enumerate(names)}
        numbers = _band_numbers(cube, bands, number_of)
        place_of = {number: place for place, number in enumerate(numbers)}
        needed = list(numbers)
        holders: dict[int, list[int]] = {}
        for place, number in enumerate(numbers if names else ()):
            for holder in map(number_of.__getitem__, uncertainty_bands(names[number], number_of)):
                if holder not in place_of:
                    place_of[holder] = len(needed)
                    needed.append(holder)
                holders.setdefault(place, []).append(place_of[holder])
        columns = {
            "band": np.array([names[number] if names else str(number) for number in numbers], object),
            **{key: axis[numbers] for key, axis in cube.meta.per_band().items() if key in AXES},
            "units": np.array([band_units(cube, number) for number in numbers], object),
        }
        return cls(cube.select_bands(needed).values(), len(numbers), columns, holders)

    def reported_cube(self) -> Cube:
        return self.cube.select_bands(np.arange(self.reported))


def _band_numbers(cube: Cube, bands: Sequence[int | str] | None, number_of: Mapping[str, int]) -> list[int]:
    """Return the numbers of bands that are given by name or number; by default, of all."""
    every = range(cube.shape[2])
    if bands is None:
        return list(every)
    for band in bands:
        if band not in (number_of if isinstance(band, str) else every):
            raise DataError(f"{cube.name}: has no band {band}")
    return [number_of[band] if isinstance(band, str) else band for band in bands]


def _check_one_series(cubes: Sequence[_Measurable], regions: Sequence[Regions]) -> None:
    reported = [cube.reported_cube() for cube in cubes]
    first = reported[0]
    check_same_scale(reported)
    for cube, own in zip(reported[1:], regions[1:], strict=True):
        check_same_bands(first, cube)
        if own is regions[0]:
            check_same_pixels(first, cube)
        elif own.keys() != regions[0].keys():
            raise DataError(f"{cube.name}: has other regions than {first.name}, of the same time series")


class _Series:
    """The gathered pixels of a time series, and their statistics in arrays of shape (time, region, band)."""

    def __init__(
        self,
        cubes: Sequence[_Measurable],
        gathered: Sequence[Gathered],
        spans: Sequence[range],
        is_fixed: Sequence[bool],
        regions: Sequence[Regions],
        excess: Sequence[Excess | UnknownExcess | None],
    ) -> None:
        self._regions = regions
        self._names = list(regions[0])
        self._excess = excess
        self._cubes = cubes
        self._gathered = gathered
        self._spans = spans
        self._is_fixed = is_fixed
        self._is_timed = len(cubes) > 1
        shape = (len(cubes), len(is_fixed), cubes[0].reported)
        self._found = {key: np.empty(shape, int) for key in ("count", "invalid")}
        self._found |= {key: np.empty(shape) for key in (("left_out", *STATISTICS) if self._is_timed else STATISTICS)}
        if any(excess):
            self._found["detection_limit"] = np.full(shape, np.nan)
        self._uncertainty = np.full(shape, None)

    def measure(self, pixel_counts: Sequence[int], threads: int | None) -> None:
        """Fill in the statistics, for a batch of regions and some bands at a time."""
        reported = range(self._cubes[0].reported)
        tasks = []
        for batch, span in enumerate(self._spans):
            step = max(1, _TASK_VALUES // sum(pixel_counts[number] for number in span))
            tasks += [(batch, reported[first : first + step]) for first in reported[::step]]
        fit_in_memory = max(1, _MOST_PIXELS_LOADED // max(pixel_counts))
        threads = min(threads or available_cores(), _MOST_THREADS, fit_in_memory, len(tasks))
        with one_blas_thread():
            for _ in ordered_map(lambda task: self._measure_batch(*task), tasks, threads=threads):
                pass

    def _measure_batch(self, batch: int, bands: range) -> None:
        throughout = self._valid_throughout(batch, bands) if self._is_timed else {}
        for time in range(len(self._cubes)):
            self._measure_time(time, batch, bands, throughout)

    def _valid_throughout(self, batch: int, bands: range) -> dict[int, Flags]:
        """Return the ``(band, pixel)`` flags of each region that has the same pixels at every time."""
        span = self._spans[batch]
        counts = zip(span, self._gathered[0].batches[batch].pixel_counts, strict=True)
        flags = {region: np.ones((len(bands), count), bool) for region, count in counts if self._is_fixed[region]}
        for gathered in self._gathered if flags else ():
            for region, pieces in zip(span, gathered.pieces(batch, bands), strict=True):
                if region in flags:
                    keep_valid(pieces, flags[region])
        return flags

    def _measure_time(self, time: int, batch: int, bands: range, throughout: Mapping[int, Flags]) -> None:
        gathered = self._gathered[time]
        counts = gathered.batches[batch].pixel_counts
        loaded = gathered.load(batch, bands) if counts[0] <= _MOST_PIXELS_LOADED else []
        pieces: Sequence[Pieces] = [[values] for values in loaded] or gathered.pieces(batch, bands)
        holders = {
            band: [gathered.pieces(batch, range(holder, holder + 1)) for holder in own]
            for band, own in self._cubes[time].holders.items()
            if band in bands
        }
        for place, region in enumerate(self._spans[batch]):
            used = throughout[region] if region in throughout else np.ones((len(bands), counts[place]), bool)
            found: dict[str, Any] = {"invalid": keep_valid(pieces[place], used), "count": count_flags(used)}
            found["left_out"] = 1 - found["count"] / counts[place]
            unbiased = {"detection_limit": np.nan}
            if excess := self._excess[time]:  # before the values are reordered
                sums = excess.sums(self._regions[time][self._names[region]], bands, pieces[place], used)
                sums[:, found["count"] == 0] = np.nan
                unbiased["sum"] = sums[0]
                unbiased["mean"], standard_error = sums / np.maximum(found["count"], 1)
                unbiased["detection_limit"] = _STANDARD_ERRORS_ABOVE_ZERO * standard_error
            statistics = summarise(loaded[place], used) if loaded else summarise_pieces(pieces[place], used)
            found.update(zip(STATISTICS, statistics, strict=True), **unbiased)
            for key, array in self._found.items():
                array[time, region, bands.start : bands.stop] = found[key]
            for band, own in holders.items():
                # Without a shared band the last is the total, all of which is then shared.
                uncertainty = _uncertainty(own[0][place], own[-1][place], used[band - bands.start])
                self._uncertainty[time, region, band] = uncertainty

    def rows(self, time: int, labels: Mapping[str, Any], names: Sequence[str]) -> CompactRows:
        """Return the rows of one member."""
        cube = self._cubes[time]
        columns = {key: _repeated(value, len(names) * cube.reported) for key, value in labels.items()}
        columns["region"] = np.repeat(np.array(names, object), cube.reported)
        columns |= {key: np.tile(cells, len(names)) for key, cells in cube.band_columns.items()}
        columns |= {key: array[time].ravel() for key, array in self._found.items()}
        columns[uncertainty_column(labels)] = self._uncertainty[time].ravel()
        return CompactRows.of_columns(columns)


def _repeated(value: Any, count: int) -> NDArray[np.object_]:
    """Return cells that all refer to one object."""
    cells = np.empty(count, object)
    cells.fill(value)
    return cells


def _uncertainty(total: Pieces, shared: Pieces, used: Flags) -> float:
    """Return the uncertainty of the mean over a region's `used` pixels, from one band of each of its parts."""
    both = zip(with_flags(total, used), shared, strict=True)
    return uncertainty_of_mean((piece[0][own], shared_piece[0][own]) for (piece, own), shared_piece in both)


def against_background(rows: Sequence[Row], background: str) -> None:
    """Add ``background_ratio``, ``net_mean`` and ``net_sum`` to the rows from one call of `measure`.

    The ratio is NaN unless the background's mean is three standard errors above zero. The model's
    uncertainty only brings a note, because much of it is a scale that cancels in a ratio.
    """
    keys = [*(key for key in labels_of(rows[0]) if key != "region"), "band"]
    levels = {tuple(map(row.get, keys)): _background_level(row) for row in rows if row["region"] == background}
    if not levels:
        names = ", ".join(list(dict.fromkeys(row["region"] for row in rows))[:_MOST_REGIONS_LISTED])
        raise DataError(f"--background {background} is none of the regions, which are {names}")
    for row in rows:
        level, is_clear_of_zero = levels[tuple(map(row.get, keys))]
        mean = row["mean"]
        row["background_ratio"] = mean / level if is_clear_of_zero else np.nan
        row["net_mean"] = mean - level
        row["net_sum"] = (mean - level) * row["count"]


def _background_level(row: Row) -> tuple[float, bool]:
    """Return a background's mean, and whether others may be divided by it."""
    name = row["region"]
    scan = f"{row['name']}: " if "name" in row else ""
    standard_error = row["sd"] / math.sqrt(row["count"]) if row["count"] > 1 else 0
    # The sd of an abundance map is too small, as its noise is cut off at zero.
    is_clear_of_zero = row["mean"] > np.fmax(
        _STANDARD_ERRORS_ABOVE_ZERO * standard_error, row.get("detection_limit", 0)
    )
    if not is_clear_of_zero:
        note(f"{scan}where the mean of {name} is within noise of zero, or below it, the ratio to it is NaN")
    elif may_be_zero(row):
        note(f"{scan}where the mean of {name} is within twice its uncertainty of zero, a ratio to it may be far off")
    return row["mean"], is_clear_of_zero
