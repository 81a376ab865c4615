"""``hsqtool invert-layers``."""

from typing import Annotated, Any

import typer

from hsqtool.cli import _options as options
from hsqtool.cli import _probe
from hsqtool.cli._device import Device, PhotonDevice
from hsqtool.cli._job import Job, with_job
from hsqtool.cube.errors import refuse_misuse
from hsqtool.invert import defaults
from hsqtool.optics.tissue_kinds import KINDS

_THICKNESS_HELP = (
    f"The thickness's standard deviation. [default: {defaults.ASSUMED_THICKNESS_ERROR:.0%},"
    f" or at most {defaults.MEASURED_THICKNESS_ERROR:.0%} with --exact-model]"
)
_GAIN_HELP = f"Each fibre's standard deviation. [default: the calibration's, or {defaults.ASSUMED_GAIN_ERROR:.0%}]"
_TISSUE_HELP = f"The kind of tissue, for the priors: {', '.join(KINDS)}. [default: skin or mucosa]"
_UNCERTAINTY_HELP = (
    f"Give NaN for a value whose interval reaches further from it. [default: {defaults.MAX_UNCERTAINTY:.0%},"
    f" or {defaults.ONE_FIBRE_MAX_UNCERTAINTY:.0%} for one fibre]"
)
_MISFIT_HELP = f"Give NaN if the residuals have a larger systematic part. [default: {defaults.MAX_MISFIT:.0%}]"


def _share(help: str) -> Any:
    return typer.Option(parser=options.fraction, metavar="SHARE", help=help)


@with_job(*options.READS_CUBE, *options.WRITES_CUBE)
def command(
    job: Job,
    source: Annotated[str, options.main_input("SPECTRA", "One spectrum for each fibre, or a labelled batch.")] = "-",
    *,
    thickness_mm: Annotated[
        float | None, typer.Option(parser=options.positive, metavar="MM", help="The top layer's, from 0.04 to 0.8.")
    ] = None,
    probe: _probe.ProbeFile = None,
    calibration: Annotated[str | None, options.file_option(help="The result of calibrate-probe.")] = None,
    standard: _probe.Standard = None,
    method: Annotated[
        defaults.InversionMethod, typer.Option(help="Fit everything at once, or as the paper does.")
    ] = defaults.METHOD,
    layers: Annotated[int, typer.Option(min=1, max=2, metavar="N", help="The number of layers.")] = defaults.LAYERS,
    tissue: Annotated[str | None, typer.Option(metavar="NAME", help=_TISSUE_HELP)] = None,
    exact_model: Annotated[
        bool, typer.Option("--exact-model", help="For simulations: assume ideal tissue and an ideal instrument.")
    ] = False,
    fwhm_nm: Annotated[
        float | None,
        typer.Option(
            parser=options.positive,
            metavar="NM",
            help="The spectrometer's resolution. [default: the file's, or fitted]",
        ),
    ] = None,
    fit_thickness: Annotated[bool, typer.Option("--fit-thickness", help="Fit the top layer's thickness too.")] = False,
    fit_gain: Annotated[bool, typer.Option("--fit-gain", help="Fit one unknown factor on all the data.")] = False,
    thickness_error: Annotated[float | None, _share(_THICKNESS_HELP)] = None,
    gain_error: Annotated[float | None, _share(_GAIN_HELP)] = None,
    chromophore: Annotated[
        list[str] | None,
        options.file_option(help="More absorbers for the bottom layer: a built-in name, or a table in 1/mm per unit."),
    ] = None,
    top_chromophore: Annotated[list[str] | None, options.file_option(help="The same for the top layer.")] = None,
    bound: Annotated[
        list[str] | None, typer.Option(metavar="NAME=LOW:HIGH", help="Change a parameter's bounds.")
    ] = None,
    fix: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Fix a parameter.")] = None,
    max_uncertainty: Annotated[float | None, _share(_UNCERTAINTY_HELP)] = None,
    max_misfit: Annotated[float | None, _share(_MISFIT_HELP)] = None,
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
    their 95% intervals, and gives NaN, with the reason, for what the data do not determine. They allow for
    vessels, minor absorbers, the phase function, the index, errors in the tables, and the spectrometer.

    The main parameters are mua1_500nm_per_mm, mua1_power, the same for musp1 and musp2, haemoglobin_mg_per_ml,
    saturation (0 to 1), thickness_mm, gain and the amount of each chromophore; docs/two-layer.md lists the rest. One
    layer has background and musp in place of mua1, musp1 and musp2. A batch labels its spectra with name,
    separation_mm and, if they differ, thickness_mm.

    \b
    Examples:
      hsqtool mc-simulate scene.toml | hsqtool invert-layers --thickness-mm 0.22 --exact-model -o properties.csv
      hsqtool invert-layers r.h5 --calibration k.h5 --thickness-mm 0.3 --save-parameters fit.csv -o properties.csv
      hsqtool invert-layers phantom.h5 --calibration k.h5 --layers 1 --fix saturation=1 -o properties.csv
    """
    refuse_misuse(
        (save_parameters and method != "joint", "--save-parameters is for --method joint"),
        (save_residual and method != "joint", "--save-residual is for --method joint"),
        (save_1nn and method != "two-stage", "--save-1nn is for --method two-stage"),
        (save_2nn and method != "two-stage", "--save-2nn is for --method two-stage"),
    )
    from hsqtool.invert.inversion import invert_layers
    from hsqtool.invert.results import NoFitError

    job.check()
    try:
        with job.progress() as progress:
            result = invert_layers(
                source,
                thickness_mm=thickness_mm,
                probe=probe,
                calibration=calibration,
                standard=standard,
                method=method,
                layers=layers,
                tissue=tissue,
                exact_model=exact_model,
                fwhm_nm=fwhm_nm,
                fit_thickness=fit_thickness,
                fit_gain=fit_gain,
                thickness_error=thickness_error,
                gain_error=gain_error,
                chromophore=chromophore,
                top_chromophore=top_chromophore,
                bound=_probe.by_name(bound, _ends, "--bound", "saturation=0.7:1"),
                fix=_probe.by_name(fix, options.number, "--fix", "saturation=1"),
                max_uncertainty=max_uncertainty,
                max_misfit=max_misfit,
                photons=photons,
                device=device.value,
                seed=seed,
                reading=job.reading,
                threads=job.threads,
                progress=progress,
            )
    except NoFitError as error:
        if save_residual and error.residual:  # the residuals are wanted most when the fit fails
            job.save(error.residual, save_residual)
            job.outputs.commit()
        raise
    job.write(result)
    for side_result, path in (
        (result.parameters, save_parameters),
        (result.residual, save_residual),
        (result.first_network, save_1nn),
        (result.both_networks, save_2nn),
    ):
        if side_result and path:
            job.save(side_result, path)


def _ends(text: str) -> tuple[float | None, float | None]:
    """Parse ``LOW:HIGH``, of which one may be left out."""
    low, high = (options.number(end) if end else None for end in text.split(":"))
    if low is None and high is None:
        raise ValueError(text)
    return low, high
