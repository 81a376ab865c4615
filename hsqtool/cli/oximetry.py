"""``hsqtool oximetry``."""

from typing import Annotated

import typer

from hsqtool.cli import _options as options
from hsqtool.cli._job import Job, with_job
from hsqtool.cli._scattering import MuspError, MuspPerMm, number_or_path
from hsqtool.quantify import defaults


@with_job(*options.READS_CUBE, *options.WRITES_CUBE, each_row=True)
def command(
    job: Job,
    source: Annotated[str, options.main_input("REFLECTANCE", "Calibrated reflectance, as a fraction.")] = "-",
    *,
    tissue: options.TissueKind = None,
    musp_per_mm: MuspPerMm = None,
    musp_error: MuspError = None,
    fit_gain: Annotated[
        bool, typer.Option("--fit-gain", help="The spectra's scale is unknown, so use only their shape.")
    ] = False,
    max_misfit: Annotated[
        float, typer.Option(min=0, metavar="LIMIT", help="Pixels of higher misfit are NaN.")
    ] = defaults.MAX_MISFIT,
    mask: options.Mask = None,
) -> None:
    """Map oxygen saturation, blood and melanin from reflectance.

    The bands are saturation (0 to 1), blood_percent and melanin_percent, each followed by its uncertainty (about 68% of
    errors are smaller), and misfit (above 1, a pixel is not tissue, or is too dark or noisy to tell). Blood is known
    only roughly without --musp-per-mm.

    It needs no phantoms. The first run on a set of bands prepares a model for them, which takes some seconds and is
    kept in ~/.cache/hsqtool.

    \b
    Examples:
      hsqtool oximetry r.h5 -o oxygen.h5
      hsqtool oximetry r.h5 --tissue tumour --musp-per-mm 2.8 -o probed.h5
    """
    from hsqtool.quantify.oximetry import oximetry

    job.check()
    result = oximetry(
        source,
        tissue=tissue,
        musp_per_mm=number_or_path(musp_per_mm),
        musp_error=musp_error,
        fit_gain=fit_gain,
        max_misfit=max_misfit,
        mask=mask,
        reading=job.reading,
    )
    job.write(result)
