"""``hsqtool unmix-nmf``."""

from typing import Annotated

import typer

from hsqtool.cli import _options as options
from hsqtool.cli import _unmix as unmix
from hsqtool.cli._job import Job, with_job
from hsqtool.unmix import defaults
from hsqtool.unmix.choices import NmfMethod


@with_job(*options.READS_CUBE, *options.WRITES_CUBE)
def command(
    job: Job,
    source: unmix.Source = "-",
    *,
    components: unmix.Components,
    method: Annotated[NmfMethod, typer.Option(help="The factorisation.")] = defaults.METHOD,
    starts: Annotated[
        int | None,
        unmix.within(
            defaults.STARTS_RANGE,
            f"Starts to try. [default: {defaults.STARTS}; {defaults.MU_STARTS} for mu,"
            f" {defaults.ARCHETYPAL_STARTS} for archetypal]",
        ),
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(parser=options.positive, metavar="SHARE", help="End a start when its misfit falls by less."),
    ] = defaults.TOLERANCE,
    shared: unmix.UnmixOptions,
) -> None:
    """Find spectra and their abundances blindly.

    The result has one band for each spectrum. Spectra have peak 1 and are ordered by centre wavelength. A good fit
    need not be the right answer, so the range of equally good answers is reported too.

    hals takes the tightest of the spectra that fit best. archetypal keeps the spectra within the data, which suits
    scenes with pure pixels whose spectra vary. mu is the multiplicative recipe of the skin clearing paper, and clips
    negative values while it learns.

    \b
    Examples:
      hsqtool unmix-nmf mouse.h5 -k auto --save-spectra spectra.csv -o abundance.h5
      hsqtool unmix-nmf skin.csv -k 3 --method mu --relative-to time_min=0 -o kinetics.csv
    """
    from hsqtool.unmix.commands import unmix_nmf

    cubes = unmix.checked_source(job, source, shared)
    with job.progress() as progress:
        result = unmix_nmf(
            cubes,
            components=unmix.parse_count(str(components)),
            method=method,
            starts=starts,
            tolerance=tolerance,
            progress=progress,
            **shared.keywords(job),
        )
    unmix.write_results(job, cubes, result, shared)
