"""``hsqtool convert``."""

import os
from typing import Annotated

import typer

from hsqtool.cli import _options as options
from hsqtool.cli._job import Job, with_job


@with_job(*options.READS_CUBE, *options.WRITES_CUBE)
def command(
    job: Job,
    source: Annotated[str, options.main_input("CUBE", "HDF5, ENVI, TIFF, a folder of TIFFs or a table.")] = "-",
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
        str | None, typer.Option(metavar="LIST", help="Bands to keep, by number from 0 (0,5,10:20) or by name.")
    ] = None,
    range_nm: Annotated[
        str | None, typer.Option(metavar="LOW:HIGH", help="Keep the bands in this range, ends included.")
    ] = None,
    resample_nm: Annotated[
        str | None, typer.Option(metavar="LIST", help="Resample to these wavelengths, given as for --wavelengths-nm.")
    ] = None,
    saturation_level: options.SaturationLevel = None,
    salvage: Annotated[
        bool, typer.Option("--salvage", help="Take the finished part of an interrupted acquisition.")
    ] = False,
) -> None:
    """Change a cube's format, size or bands.

    Steps run in this order: set wavelengths, crop, select bands, bin, downsample, resample. Raw counts keep their
    type unless values are averaged; then a saturated count makes its bin NaN.

    \b
    Examples:
      hsqtool convert raw.hdr --rows 8:40 --bin 2 -o part.h5
      hsqtool convert raw.hdr --range-nm 600:720 -o red.tif
    """
    kept = {"rows": options.span(rows, "--rows"), "columns": options.span(columns, "--columns")}
    from hsqtool.cube.match import bands_within
    from hsqtool.prepare.bands import resample_bands
    from hsqtool.prepare.geometry import binned, crop, downsampled

    cube = job.open(source, salvage=salvage)
    if wavelengths_nm is not None:
        cube = cube.with_meta(wavelength_nm=_wavelengths(wavelengths_nm, "--wavelengths-nm"))
    if saturation_level:
        cube = cube.with_meta(saturation_level=saturation_level)
    cube = crop(cube, **kept)
    if bands is not None:
        names = [] if cube.meta.band_name is None else cube.meta.band_name.tolist()
        cube = cube.select_bands(_band_numbers(bands, names, cube.shape[2]))
    if range_nm is not None:
        cube = cube.select_bands(bands_within(cube, options.interval(range_nm, "--range-nm"), "--range-nm"))
    cube = downsampled(binned(cube, bin), downsample or 1)
    if resample_nm is not None:
        cube = resample_bands(cube, _wavelengths(resample_nm, "--resample-nm"))
    job.check()
    job.write(cube)


def _wavelengths(text: str, option: str) -> list[float]:
    from hsqtool.cube.match import wavelengths_of
    from hsqtool.cube.reader import open_cube

    if os.path.exists(text):
        return wavelengths_of(open_cube(text, rewindable=True), option).tolist()
    values = options.numbers(text, option)
    if min(values) <= 0:
        raise typer.BadParameter("wavelengths must be above zero", param_hint=option)
    return values


def _band_numbers(text: str, names: list[str], count: int) -> list[int]:
    chosen: list[int] = []
    for item in text.split(","):
        if item in names:
            chosen.append(names.index(item))
        elif ":" in item and (within := range(count)[options.span(item, "--bands")]):
            chosen += within
        elif item.strip().removeprefix("-").isdecimal() and len(item) < 10:
            chosen.append(int(item))
        else:
            raise typer.BadParameter(
                f"'{item}' is not a band's number or name, or a range that holds one", param_hint="--bands"
            )
    return chosen
