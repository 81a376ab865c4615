"""Assembling one cube from the files of a manifest."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.inputs import PathLike, allow_open_files
from hsqtool.cube.manifest import Manifest, read_manifest
from hsqtool.cube.match import check_same_bands, check_same_pixels
from hsqtool.cube.meta import PER_BAND, SETTINGS, Meta, in_common
from hsqtool.cube.reader import open_cube
from hsqtool.cube.series import Member, columns_in, cube_paths, names_files
from hsqtool.cube.signal import setting_of
from hsqtool.cube.table import column_key
from hsqtool.prepare.geometry import binned
from hsqtool.prepare.repeats import average_repeats

Labels = dict[str, NDArray[Any]]
_MAX_FILES = 100_000
_REPEAT_COLUMNS = ("repeat", "replicate")
_SYNONYMS = {"emission_nm": "wavelength_nm", "f_number": "f_stop", "fstop": "f_stop", "binning_factor": "binning"}
_NUMERIC = ("wavelength_nm", "excitation_nm", "fwhm_nm", "time_min", "separation_mm", "binning", "f_stop", *SETTINGS)


@dataclass(frozen=True)
class Listed:
    """The cubes of a manifest, and its other columns."""

    name: str
    cubes: list[Cube]
    labels: Labels

    @classmethod
    def of(cls, name: str, members: Sequence[Member]) -> "Listed":
        """Take the cubes of a series, and the labels that all of them have."""
        keys = [key for key in members[0].labels if all(key in member.labels for member in members)]
        labels = {key: np.array([member.labels[key] for member in members]) for key in keys}
        return cls(name, [member.cube for member in members], labels)


def read_listed(path: PathLike, *, cubes: str | None = None, opener: Callable[[str], Cube] = open_cube) -> Listed:
    """Open a manifest's files. `cubes` is their column or a pattern of columns, by default ``file`` or ``cube``."""
    table = read_manifest(path, required=columns_in(cubes) if cubes else [("file", "cube")])
    if len(table) > _MAX_FILES:
        raise DataError(f"{table.table.name}: lists more than the limit of {_MAX_FILES:,} files")
    cubes = cubes or ("file" if "file" in table else "cube")
    paths = cube_paths(table, cubes)
    if (most := Counter(paths).most_common(1)[0])[1] > 1:
        raise DataError(f"{table.table.name}: lists {most[0]} twice")
    allow_open_files(len(paths))
    return Listed(table.table.name, [opener(str(file)) for file in paths], _columns(table, cubes))


def _columns(table: Manifest, files: str) -> Labels:
    labels = {}
    for name in (name for name in table.others(files) if not names_files(table, name)):
        key = column_key(name)
        if key == "exposure_s":
            labels["exposure_ms"] = 1000 * table.numbers(name)
        elif (key := _SYNONYMS.get(key, key)) in _NUMERIC:
            labels[key] = table.numbers(name)
        elif key in ("exposure", "integration_time"):
            raise DataError(f"{table.table.name}: the column {name} needs a unit; call it exposure_ms or exposure_s")
        else:
            labels[key] = table.column(name)
    return labels


def _shared(cubes: Sequence[Cube]) -> Meta:
    return in_common([(cube.name, cube.meta) for cube in cubes])


def _alike(cubes: Sequence[Cube]) -> list[Cube]:
    """Keep raw counts if all are of one kind; otherwise mark their saturation first."""
    same = len({(cube.dtype, cube.meta.saturation_level) for cube in cubes}) == 1
    return list(cubes) if same else [cube.values() for cube in cubes]


def stack_bands(listed: Listed) -> Cube:
    """Return the cubes' bands one after another. The manifest's columns describe each file's bands.

    Images of different ``binning`` are averaged down to the coarsest. The signal's rise with binning
    and its fall with ``f_stop`` become part of the gain, which `calibrate` divides by.
    """
    cubes, labels = listed.cubes, dict(listed.labels)
    if (factors := labels.get("binning")) is not None:
        if factors.min() < 1 or (factors.max() % factors).any():
            raise DataError(f"{listed.name}: each binning must divide the largest")
        cubes = [
            binned(cube, int(factors.max() // own)).with_meta(binning=None)
            for cube, own in zip(cubes, factors, strict=True)
        ]
    cubes = _alike(cubes)
    for cube in cubes:
        check_same_pixels(cubes[0], cube)
    counts = [cube.shape[2] for cube in cubes]
    if "name" in labels:
        labels["band_name"] = labels.pop("name")
    fields: Labels = {}
    for key in PER_BAND:
        own = [getattr(cube.meta, key) for cube in cubes]
        if key in labels:
            if key == "wavelength_nm" and max(counts) > 1:
                raise DataError(f"{listed.name}: gives one wavelength for a file of {max(counts)} bands")
            fields[key] = np.repeat(labels.pop(key), counts)
        elif all(values is not None for values in own):
            fields[key] = np.concatenate(own)
        elif key in SETTINGS and any(values is not None for values in own):
            raise DataError(f"{listed.name}: {key} is known for only some of its files; add it as a column")
    if labels.keys() & {"binning", "f_stop"}:
        if np.any(labels.get("f_stop", 1) <= 0) or cubes[0].meta.divided_by:
            raise DataError(f"{listed.name}: binning and f_stop must be above zero, and describe uncalibrated images")
        collected = (labels.pop("binning", 1) / labels.pop("f_stop", 1)) ** 2
        fields["gain"] = fields.get("gain", 1) * np.repeat(collected, counts)
    if varying := [key for key, values in labels.items() if len(set(values)) > 1]:
        note(f"{listed.name}: {', '.join(varying)} does not describe a band, and is left out")

    def join(*blocks: Block) -> Block:
        return np.concatenate([block.transpose(2, 0, 1) for block in blocks]).transpose(1, 2, 0)

    meta = _shared(cubes).replace(**fields, row_label=cubes[0].meta.row_label)
    if cubes[0].shape[1] > 1 and max(counts) == 1:
        meta = meta.replace(camera="staring")
    return (
        cubes[0].derive(join, *cubes[1:], meta=meta, bands=sum(counts), dtype=cubes[0].dtype).replace(name=listed.name)
    )


def stack_rows(listed: Listed) -> Cube:
    """Return the cubes one below another, with the manifest's columns as row labels.

    Point spectra whose labels differ only in ``repeat`` are despiked and averaged; the extras ``sd``
    and ``repeats`` keep their standard deviation and number.
    """
    cubes, first = _alike(listed.cubes), listed.cubes[0]
    for cube in cubes:
        check_same_bands(first, cube)
        if cube.shape[1] != first.shape[1]:
            raise DataError(f"{cube.name}: is {cube.shape[1]} columns wide but {first.name} is {first.shape[1]}")
    labels, per_band = _row_labels(listed)
    meta = _shared(cubes).replace(**per_band, row_label=labels)
    starts = np.cumsum([0, *(cube.shape[0] for cube in cubes)])

    def fetch(start: int, stop: int) -> Callable[[], Block]:
        inside = range(np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts, stop))
        parts = [cubes[i].fetch(max(start - starts[i], 0), min(stop, starts[i + 1]) - starts[i]) for i in inside]
        return lambda: np.concatenate([part() for part in parts])

    whole = Cube((int(starts[-1]), *first.shape[1:]), cubes[0].dtype, meta, fetch, listed.name, tuple(cubes))
    if first.shape[1] > 1:
        return whole
    keys = [key for key in labels if key not in _REPEAT_COLUMNS]
    # The rows of one file are never repeats of each other, whatever their labels.
    within = np.concatenate(
        [_occurrence([labels[key][a:b] for key in keys], b - a) for a, b in itertools.pairwise(starts)]
    )
    return average_repeats(whole, [*(labels[key] for key in keys), within], keys)


def _occurrence(labels: Sequence[NDArray[Any]], count: int) -> list[int]:
    """Number each row among those with the same labels."""
    counters: defaultdict[tuple[str, ...], Iterator[int]] = defaultdict(itertools.count)
    return [next(counters[tuple(str(label[row]) for label in labels)]) for row in range(count)]


def _row_labels(listed: Listed) -> tuple[Labels, Labels]:
    """Return the labels of the stacked rows, and the per-band fields that all cubes share."""
    cubes, counts = listed.cubes, [cube.shape[0] for cube in listed.cubes]
    keys = [key for key in cubes[0].meta.row_label if all(key in cube.meta.row_label for cube in cubes)]
    labels = {key: np.concatenate([cube.meta.row_label[key] for cube in cubes]) for key in keys}
    if all(cube.meta.time_min is not None for cube in cubes):
        labels.setdefault("time_min", np.repeat([cube.meta.time_min for cube in cubes], counts))
    named_files = all(len(set(cube.meta.row_label.get("name", ()))) == 1 for cube in cubes)
    if named_files and (listed.labels or "time_min" in labels):
        del labels["name"]  # it names the file or the time point, which the other labels tell apart
    for key, values in listed.labels.items():
        if key == "name" and "time_min" in labels and len(set(values)) == len(cubes) == len(set(labels["time_min"])):
            continue  # so does this
        renamed = key == "name" and "name" in labels
        labels["sample" if renamed else key] = np.repeat(values, counts)
    if not listed.labels and "time_min" not in labels and cubes[0].shape[1] == 1:
        labels["file"] = np.repeat([cube.name for cube in cubes], counts)
    per_band = {key: values for key, values in cubes[0].meta.per_band().items() if key not in (*SETTINGS, *labels)}
    for key in (key for key in SETTINGS if key not in labels):
        own = [value for cube in cubes if (value := setting_of(cube, key)) is not None]
        if not own:
            continue
        if len(own) == len(cubes) and all(np.ptp(value, axis=2).max() == 0 for value in own):
            labels[key] = np.concatenate([np.broadcast_to(v[:, 0, 0], n) for v, n in zip(own, counts, strict=True)])
        elif len(own) == len(cubes) and all(np.array_equal(value, own[0]) for value in own):
            per_band[key] = own[0].ravel()
        elif key in cubes[0].meta.undivided() or len(own) < len(cubes):
            raise DataError(
                f"{listed.name}: its files' {key} cannot be joined; add it as a column, or calibrate them first"
            )
    return labels, per_band
