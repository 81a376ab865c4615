"""What unmix-nmf and unmix-mcr share: options, the cube or manifest to unmix, and writing the results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hsqtool.cli import _options as options
from hsqtool.cli._series import cubes_of
from hsqtool.cube.errors import DataError, refuse_misuse
from hsqtool.unmix import defaults
from hsqtool.unmix.choices import Count, Weights
from hsqtool.unmix.defaults import MAX_COMPONENTS

if TYPE_CHECKING:
    from hsqtool.cli._job import Job
    from hsqtool.cube.series import Member
    from hsqtool.unmix.results import Unmixed, UnmixedSeries


def within(limits: tuple[int, int], help: str) -> Any:
    """Declare an option that is a whole number within limits."""
    return typer.Option(min=limits[0], max=limits[1], metavar="N", help=help)


def parse_count(text: str) -> Count:
    """Return what ``-k`` says."""
    return "auto" if text == "auto" else int(text)


def _count(text: str | None) -> str | None:
    if text not in (None, "auto", *map(str, range(1, MAX_COMPONENTS + 1))):
        raise typer.BadParameter(f"'{text}' is neither a number from 1 to {MAX_COMPONENTS} nor auto")
    return text


def _label_and_value(text: str | None) -> str | None:
    if text is not None and not all(text.partition("=")):
        raise typer.BadParameter(f"'{text}' is not a label and its value, such as time_min=0")
    return text


Source = Annotated[str, options.main_input("CUBE", "An image or point spectra.")]
Components = Annotated[
    str | None,
    typer.Option("--components", "-k", metavar="N|auto", callback=_count, help="The number of components."),
]
_File = str | None


@dataclass(frozen=True, kw_only=True)
class UnmixOptions:
    """The options of both commands."""

    max_iterations: Annotated[int, within(defaults.MAX_ITERATIONS_RANGE, "The most iterations of a run.")] = (
        defaults.MAX_ITERATIONS
    )
    mask: options.Mask = None
    manifest: Annotated[
        _File, options.file_option(help="Unmix several cubes with shared spectra: a table of cube, output and masks.")
    ] = None
    weights: Annotated[
        Weights, typer.Option(help="photon gives dim pixels and bands more say, as they are less noisy.")
    ] = defaults.WEIGHTS
    sample_size: Annotated[
        int | None,
        within(
            defaults.SAMPLE_SIZE_RANGE,
            "About how many reduced pixels to learn from."
            f" [default: {defaults.SAMPLE_SIZE}, or {defaults.ARCHETYPAL_SAMPLE_SIZE} for archetypal]",
        ),
    ] = None
    ambiguity: Annotated[
        bool, typer.Option(help="Find how far the spectra and totals could move with as good a fit.")
    ] = True
    relative_to: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL=VALUE",
            callback=_label_and_value,
            help="Divide the abundances of point spectra by their baseline's, as in time_min=0.",
        ),
    ] = None
    save_spectra: Annotated[_File, options.file_option(help="Write the spectra, one for each band of the result.")] = (
        None
    )
    save_ambiguity: Annotated[
        _File, options.file_option(help="Write the lowest and highest values of the spectra.")
    ] = None
    save_residual: Annotated[_File, options.file_option(help="Write each pixel's root-mean-square residual.")] = None
    seed: options.Seed = 0

    def keywords(self, job: Job) -> dict[str, Any]:
        """Return the arguments that `unmix_nmf` and `unmix_mcr` both take, but for ``progress``."""
        return {
            "max_iterations": self.max_iterations,
            "mask": self.mask,
            "weights": self.weights,
            "sample_size": self.sample_size,
            "ambiguity": self.ambiguity,
            "relative_to": None if self.relative_to is None else tuple(self.relative_to.split("=", 1)),
            "seed": self.seed,
            "reading": job.reading,
            "threads": job.threads,
        }


def checked_source(job: Job, source: str, shared: UnmixOptions) -> str | list[Member]:
    """Check every output, and return the cube or the members of the manifest."""
    names_its_own = source != "-" or job.shared.output != "-" or shared.save_residual
    refuse_misuse(
        (shared.save_ambiguity and not shared.ambiguity, "--save-ambiguity cannot go with --no-ambiguity"),
        (
            shared.manifest and names_its_own,
            "--manifest names each cube, output and residual; leave out CUBE, -o, --save-residual",
        ),
    )
    cubes = cubes_of(job, source, shared.manifest, cubes="cube", more={"output": "output"}, rewindable=True)
    if isinstance(cubes, str):
        job.check()
        return cubes
    for member in cubes:
        if "output" not in member.files:
            raise DataError(f"{shared.manifest}: output is empty for {member.cube.name}")
    job.check(*(member.files[key] for member in cubes for key in ("output", "residual") if key in member.files))
    return cubes


def write_results(job: Job, cubes: str | list[Member], result: Unmixed | UnmixedSeries, shared: UnmixOptions) -> None:
    """Write everything that was asked for. The figures are read after the abundances, so they cost no pass."""
    from hsqtool.unmix.results import Unmixed

    edges = result.unmixing.ambiguity_table() if shared.save_ambiguity else None
    if isinstance(result, Unmixed):
        job.write(result)
        if shared.save_residual:
            job.save(result.residual, shared.save_residual)
    else:
        assert not isinstance(cubes, str)
        _write_series(job, cubes, result)
    if shared.save_spectra:
        job.save(result.unmixing.table(), shared.save_spectra)
    if edges and shared.save_ambiguity:
        job.save(edges, shared.save_ambiguity)


def _write_series(job: Job, members: list[Member], series: UnmixedSeries) -> None:
    written = []
    for member, result in zip(members, series.members, strict=True):
        output = member.files["output"]
        counts = job.write(result, output)
        written.append({**result.figures, "output": str(output), **counts})
        if "residual" in member.files:
            job.save(result.residual, member.files["residual"])
    job.figures |= {**series.figures, "cubes": written}
