"""``hsqtool unmix-mcr``."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from hsqtool.cli import _options as options
from hsqtool.cli import _unmix as unmix
from hsqtool.cli._job import Job, with_job
from hsqtool.cube.errors import refuse_misuse
from hsqtool.unmix import defaults
from hsqtool.unmix.choices import Start, Stop


def _each(metavar: str, help: str) -> Any:
    """Declare an option that is given once for each component that it applies to."""
    return typer.Option(metavar=metavar, help=help)


Repeated = list[str] | None


@with_job(*options.READS_CUBE, *options.WRITES_CUBE)
def command(
    job: Job,
    source: unmix.Source = "-",
    *,
    components: unmix.Components = None,
    constraints: Annotated[str | None, options.file_option(help="A TOML file with a table for each component.")] = None,
    library: Annotated[str | None, options.file_option(help="Known spectra, which keep their order and scale.")] = None,
    controls: Annotated[
        str | None,
        options.file_option(help="Make the library from single-stain controls: a table of cube and name."),
    ] = None,
    refine: Annotated[bool, typer.Option("--refine", help="Take the library only as the first estimate.")] = False,
    names: Annotated[
        str | None, typer.Option(metavar="LIST", help="The components' names, in order of centre wavelength.")
    ] = None,
    fixed: Annotated[Repeated, _each("NAME", "Keep this library spectrum despite --refine.")] = None,
    unimodal: Annotated[Repeated, _each("NAME|all", "This spectrum has one peak in each scan.")] = None,
    zero_below_nm: Annotated[Repeated, _each("NAME=NM", "This spectrum is zero below a wavelength.")] = None,
    zero_above_nm: Annotated[Repeated, _each("NAME=NM", "This spectrum is zero above a wavelength.")] = None,
    only_in: Annotated[Repeated, _each("NAME=FILE", "This component is absent outside a mask.")] = None,
    alone_in: Annotated[Repeated, _each("NAME=FILE", "The other components are absent inside a mask.")] = None,
    start_in: Annotated[Repeated, _each("NAME=FILE", "Start from the mean spectrum inside a mask.")] = None,
    closure: Annotated[bool, typer.Option("--closure", help="Each pixel's abundances add up to 1.")] = False,
    trilinear: Annotated[
        bool, typer.Option("--trilinear", help="Each component has one excitation and one emission spectrum (PARAFAC).")
    ] = False,
    save_excitation: Annotated[
        str | None, options.file_option(help="With --trilinear: write the excitation spectra.")
    ] = None,
    save_emission: Annotated[
        str | None, options.file_option(help="With --trilinear: write the emission spectra.")
    ] = None,
    start: Annotated[Start, typer.Option(help="The first estimate of the other spectra.")] = defaults.START,
    stop: Annotated[
        Stop, typer.Option(help=f"paper stops when the misfit changes by under {defaults.PAPER_TOLERANCE:.1%}.")
    ] = defaults.STOP,
    tighten: Annotated[bool, typer.Option(help="After converging, take the tightest of the equal fits.")] = True,
    shared: unmix.UnmixOptions,
) -> None:
    """Unmix with constraints or known spectra.

    Multivariate curve resolution by exact alternating least squares. Give the components with -k, --names,
    --constraints, --library or --controls. A library alone is applied as it is; with a larger -k, the other spectra
    are estimated. The control named unstained is subtracted from the others.

    The result has one band for each spectrum. Estimated spectra have peak 1 and are ordered by centre wavelength.
    NAME is a component's name, or its number from 1, and such options can be repeated. A good fit need not be the
    right answer, so the range of equally good answers is reported too.

    \b
    Examples:
      hsqtool unmix-mcr mouse.h5 --constraints dyes.toml --save-spectra spectra.csv -o abundance.h5
      hsqtool unmix-mcr mouse.h5 --names tissue,af680,af750 --zero-below-nm af680=670 --unimodal af750 -o maps.h5
      hsqtool unmix-mcr mouse.h5 --library spectra.csv -o abundance.h5
      hsqtool unmix-mcr mouse.h5 --controls controls.csv --save-spectra library.csv -o abundance.h5
      hsqtool unmix-mcr matrices.h5 -k 3 --trilinear --save-emission emission.csv -o amounts.csv
    """
    refuse_misuse(
        ((save_excitation or save_emission) and not trilinear, "--save-excitation and --save-emission need --trilinear")
    )
    from hsqtool.unmix.commands import unmix_mcr

    cubes = unmix.checked_source(job, source, shared)
    with job.progress() as progress:
        result = unmix_mcr(
            cubes,
            components=None if components is None else unmix.parse_count(components),
            constraints=constraints,
            library=library,
            controls=controls,
            refine=refine,
            names=None if names is None else [name.strip() for name in names.split(",")],
            fixed=fixed,
            unimodal=unimodal,
            zero_below_nm=_by_component(zero_below_nm, "--zero-below-nm", "NM", float),
            zero_above_nm=_by_component(zero_above_nm, "--zero-above-nm", "NM", float),
            only_in=_by_component(only_in, "--only-in", "FILE", _file_name),
            alone_in=_by_component(alone_in, "--alone-in", "FILE", _file_name),
            start_in=_by_component(start_in, "--start-in", "FILE", _file_name),
            closure=closure,
            trilinear=trilinear,
            start=start,
            stop=stop,
            tighten=tighten,
            progress=progress,
            **shared.keywords(job),
        )
    unmix.write_results(job, cubes, result, shared)
    if trilinear:
        for table, path in zip(result.unmixing.profile_tables(), (save_excitation, save_emission), strict=True):
            if path:
                job.save(table, path)


def _by_component[Value](
    texts: Repeated, option: str, metavar: str, parse: Callable[[str], Value]
) -> dict[str | int, Value]:
    """Parse each ``NAME=VALUE`` of an option."""
    values: dict[str | int, Value] = {}
    for text in texts or []:
        name, _, value = text.partition("=")
        try:
            values[name] = parse(value)
        except ValueError:
            raise typer.BadParameter(f"'{text}' is not NAME={metavar}", param_hint=option) from None
    return values


def _file_name(text: str) -> str:
    if text in ("", "-"):
        raise ValueError("standard input is read only as the main input")
    return text
