"""``hsqtool invert-layers``."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from hsqtool.cli import _options as options
from hsqtool.cli import _probe
from hsqtool.cli._device import Device, PhotonDevice
from hsqtool.cli._job import Job, with_job
from hsqtool.cube.errors import DataError


class Method(StrEnum):
    """How reflectance becomes properties."""

    joint = "joint"
    two_stage = "two-stage"


_ONLY_FOR = {
    Method.joint: (
        "fit_thickness fit_gain thickness_error gain_error chromophore top_chromophore bound fix max_uncertainty"
        " max_misfit save_parameters save_residual"
    ),
    Method.two_stage: "save_1nn save_2nn",
}


def _share(help: str) -> Any:
    return typer.Option(parser=options.fraction, metavar="SHARE", help=help)


@with_job(*options.READS_CUBE, *options.WRITES_CUBE)
def command(
    job: Job,
    source: Annotated[str, options.main_input("SPECTRA", "One spectrum for each fibre, or a labelled batch.")] = "-",
    *,
    thickness_mm: Annotated[
        float | None, typer.Option(parser=options.positive, metavar="MM", help="The top layer's, from 0.1 to 0.8.")
    ] = None,
    probe: _probe.ProbeFile = None,
    calibration: Annotated[str | None, options.file_option(help="The result of calibrate-probe.")] = None,
    standard: _probe.Standard = None,
    method: Annotated[Method, typer.Option(help="Fit everything at once, or as the paper does.")] = Method.joint,
    layers: Annotated[int, typer.Option(min=1, max=2, metavar="N", help="The number of layers.")] = 2,
    fit_thickness: Annotated[bool, typer.Option("--fit-thickness", help="Fit the top layer's thickness too.")] = False,
    fit_gain: Annotated[bool, typer.Option("--fit-gain", help="Fit one unknown factor on all the data.")] = False,
    thickness_error: Annotated[
        float | None, _share("The thickness's standard deviation. [default: 5% with a calibration or --fit-gain]")
    ] = None,
    gain_error: Annotated[
        float | None, _share("Each fibre's standard deviation. [default: the calibration's, or 3% with --fit-gain]")
    ] = None,
    chromophore: Annotated[
        list[str] | None, options.file_option(help="More absorbers for the bottom layer: a table, in 1/mm per unit.")
    ] = None,
    top_chromophore: Annotated[list[str] | None, options.file_option(help="The same for the top layer.")] = None,
    bound: Annotated[
        list[str] | None, typer.Option(metavar="NAME=LOW:HIGH", help="Change a parameter's bounds.")
    ] = None,
    fix: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Fix a parameter.")] = None,
    max_uncertainty: Annotated[
        float | None, _share("Give NaN for a value whose interval reaches further from it. [default: 50%]")
    ] = None,
    max_misfit: Annotated[
        float | None, _share("Give NaN if the residuals have a larger systematic part. [default: 10%]")
    ] = None,
    photons: _probe.Photons = None,
    device: PhotonDevice = Device.auto,
    seed: options.Seed = 0,
    save_parameters: Annotated[
        str | None, options.file_option(help="Write the parameters and their intervals, a row for each measurement.")
    ] = None,
    save_residual: Annotated[str | None, options.file_option(help="Write the data over the model, less 1.")] = None,
    save_1nn: Annotated[str | None, options.file_option(help="Two-stage: write the first network's result.")] = None,
    save_2nn: Annotated[str | None, options.file_option(help="Two-stage: write the result before the fits.")] = None,
) -> None:
    """Find the optical properties of two layers from a fibre probe's spectra.

    The result is the spectra mua1_per_mm, musp1_per_mm, mua2_per_mm and musp2_per_mm. The joint fit adds the ends of
    their 95% intervals, and gives NaN, with the reason, for what the data do not determine. The intervals leave
    out the phase function: on simulated microsphere (Mie) phantoms the mean error is 10%, and only 61% of
    intervals hold the truth.

    Its parameters are mua1_500nm_per_mm, mua1_power, the same for musp1 and musp2, haemoglobin_mg_per_ml, saturation
    (0 to 1), thickness_mm, gain and the amount of each chromophore. One layer has background and musp in place of mua1,
    musp1 and musp2. A batch labels its spectra with name, separation_mm and, if they differ, thickness_mm.

    \b
    Examples:
      hsqtool mc-simulate scene.toml | hsqtool invert-layers --thickness-mm 0.22 -o properties.csv
      hsqtool invert-layers r.h5 --calibration k.h5 --thickness-mm 0.3 --save-parameters fit.csv -o properties.csv
      hsqtool invert-layers phantom.h5 --calibration k.h5 --layers 1 --fix saturation=1 -o properties.csv
    """
    for other, names in _ONLY_FOR.items():
        for name in names.split() if other is not method else ():
            if job.options[name] is not None and job.options[name] is not False:
                raise typer.BadParameter(f"--{name.replace('_', '-')} is for --method {other}")
    if layers == 1 and (method is Method.two_stage or thickness_mm or fit_thickness or thickness_error):
        raise typer.BadParameter("one layer has no thickness, and is for --method joint", param_hint="--layers")
    from hsqtool.cli import _probe_fits as fits
    from hsqtool.cube.reader import open_cube
    from hsqtool.invert.calibration import Calibration, check_collected
    from hsqtool.invert.measurements import read_measurements
    from hsqtool.invert.setup import Setup, read_setup

    factors = Calibration.from_cube(open_cube(calibration)) if calibration else None
    setup = read_setup(probe) if probe else factors.setup if factors else Setup()
    if factors and factors.setup != setup:
        raise DataError(f"{calibration}: was made for another probe than {probe}; leave out --probe to use its own")
    if factors and not photons:
        job.options["photons"] = factors.photons
    measurements = read_measurements(job.open(source), setup, open_cube(standard) if standard else None)
    if factors:
        measurements = factors.apply(measurements)
    elif not fit_gain:
        check_collected(measurements, setup)
    if method is Method.joint:
        fits.joint(job, measurements, setup, factors)
    else:
        fits.two_stage(job, measurements, setup)
