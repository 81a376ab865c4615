"""``hsqtool convert``."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hsqtool.cli import _options as options
from hsqtool.cli._job import Job, with_job
from hsqtool.cube.errors import DataError, note

if TYPE_CHECKING:
    from hsqtool.cube.core import Cube


@with_job(*options.READS_COUNTS, *options.WRITES_CUBE)
def command(
    job: Job,
    source: Annotated[
        str, options.main_input("CUBE", "HDF5, ENVI, TIFF, a folder of TIFFs or a table; with --stack, a manifest.")
    ] = "-",
    *,
    rows: Annotated[str, typer.Option(metavar="A:B", help="Rows to keep, as in Python.", show_default=False)] = ":",
    columns: Annotated[str, typer.Option(metavar="A:B", help="Columns to keep.", show_default=False)] = ":",
    bin: options.Bin = 1,
    downsample: options.Downsample = None,
    wavelengths_nm: Annotated[
        str | None,
        typer.Option(
            metavar="LIST", help="Set the wavelengths: 420,430,440, FIRST:LAST:STEP, or a file that has them."
        ),
    ] = None,
    bands: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Bands to keep: numbers from 0 (0,5,10:20), names, 635nm or 620:640nm."),
    ] = None,
    range_nm: Annotated[
        str | None, typer.Option(metavar="LOW:HIGH", help="Keep the bands in this range, ends included.")
    ] = None,
    resample_nm: Annotated[
        str | None, typer.Option(metavar="LIST", help="Resample to these wavelengths, given as for --wavelengths-nm.")
    ] = None,
    salvage: Annotated[
        bool, typer.Option("--salvage", help="Take the finished part of an interrupted acquisition.")
    ] = False,
    stack: Annotated[
        Literal["rows", "bands", "runs"] | None,
        typer.Option(help="Join a manifest's files: as labelled rows, as bands, or as Monte Carlo runs to merge."),
    ] = None,
    cubes: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The manifest's column of files, or a pattern such as {name}.h5. [default: file or cube]",
        ),
    ] = None,
    save_sd: Annotated[
        str | None, options.file_option(help="With --stack rows: write the standard deviation of repeats.")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            metavar="BY", help="Write a file for each band, row, excitation_nm or label. {} in -o is its name."
        ),
    ] = None,
) -> None:
    """Change a cube's format, size or bands; stack or split cubes.

    Steps run in this order: set wavelengths, crop, select bands, bin, downsample, resample, stack, split. Raw counts
    keep their type unless values are averaged; then a saturated count makes its bin NaN.

    A manifest for --stack rows lists spectra with their labels; those that differ only in a repeat column are despiked
    and averaged. One for --stack bands lists images with wavelength_nm, and perhaps excitation_nm, exposure_ms, binning
    and f_stop.

    \b
    Examples:
      hsqtool convert raw.hdr --rows 8:40 --bin 2 -o part.h5
      hsqtool convert raw.hdr --range-nm 600:720 -o red.tif
      hsqtool convert raw.hdr --split band -o 'band_{}nm.tif'
    """
    kept = {"rows": options.span(rows, "--rows"), "columns": options.span(columns, "--columns")}
    options.refuse_misuse(
        (cubes and not stack, "--cubes needs --stack"),
        (save_sd and stack != "rows", "--save-sd needs --stack rows"),
        (split and "{}" not in job.options["output"], "--split needs {} in the name given to -o"),
    )
    from hsqtool.cube.match import bands_within
    from hsqtool.prepare.bands import resample_bands
    from hsqtool.prepare.geometry import binned, crop, downsampled

    stated = None if wavelengths_nm is None else _wavelengths(wavelengths_nm, "--wavelengths-nm")
    wanted = None if resample_nm is None else _wavelengths(resample_nm, "--resample-nm")

    def converted(path: str) -> "Cube":
        cube = job.open(path, salvage=salvage, rewindable=bool(split or stack))
        if stated is not None:
            cube = cube.with_meta(wavelength_nm=stated)
        cube = crop(cube, **kept)
        if bands is not None:
            cube = cube.select_bands([band for text in bands.split(",") for band in _band_numbers(cube, text)])
        if range_nm is not None:
            cube = cube.select_bands(bands_within(cube, options.interval(range_nm, "--range-nm"), "--range-nm"))
        cube = downsampled(binned(cube, bin), downsample or 1)
        return cube if wanted is None else resample_bands(cube, wanted)

    if stack:
        from hsqtool.optics.merge import merge_runs
        from hsqtool.prepare.stack import read_listed, stack_bands, stack_rows

        listed = read_listed(source, cubes=cubes, opener=converted)
        cube = merge_runs(listed.cubes) if stack == "runs" else (stack_rows if stack == "rows" else stack_bands)(listed)
    else:
        cube = converted(source)
        if cube.meta.row_label.keys() & {"file", "cube"} and cube.meta.wavelength_nm is None and not cube.meta.history:
            note(f"{cube.name}: is converted as a table; --stack would join the files that it lists")
    if save_sd and "sd" not in cube.meta.extra:
        raise DataError(f"{cube.name}: lists no repeats, so there is no standard deviation to save")
    if split:
        _write_parts(job, cube, split)
    else:
        job.check()
        job.write(cube)
    if save_sd:
        job.save(cube.from_array(cube.meta.extra["sd"], cube.meta.replace(extra={}), name=cube.name), save_sd)


def _write_parts(job: Job, cube: "Cube", by: str) -> None:
    from hsqtool.prepare.split import split

    pattern = job.options["output"]
    parts = [(pattern.replace("{}", re.sub(r"[^\w.+-]|^\.", "_", name)), part) for name, part in split(cube, by)]
    job.check(*(path for path, _ in parts))
    for path, part in parts:
        job.write(part, path)
    job.figures["outputs"] = [path for path, _ in parts]


def _wavelengths(text: str, option: str) -> list[float]:
    from hsqtool.cube.match import wavelengths_of
    from hsqtool.cube.reader import open_cube

    if os.path.exists(text):
        return wavelengths_of(open_cube(text, rewindable=True), option).tolist()
    values = options.numbers(text, option)
    if min(values) <= 0:
        raise typer.BadParameter("wavelengths must be above zero", param_hint=option)
    return values


def _band_numbers(cube: "Cube", text: str) -> Sequence[int]:
    """Return the bands of one item of ``--bands``, where numbers may be negative or a range, as in Python."""
    from hsqtool.prepare.choice import band_numbers

    if re.fullmatch(r"-\d{1,9}", text := text.strip()):
        return [int(text)]
    ranged = re.fullmatch(r"[-\d]*:[-\d]*", text) and range(cube.shape[2])[options.span(text, "--bands")]
    return ranged or band_numbers(cube, text)
