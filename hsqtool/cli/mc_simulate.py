"""``hsqtool mc-simulate``."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hsqtool.cli import _options as options
from hsqtool.cli._device import Device, PhotonDevice, for_photons
from hsqtool.cli._job import Job, with_job
from hsqtool.cli._progress import progress_bar
from hsqtool.cube.errors import DataError, about

if TYPE_CHECKING:
    from hsqtool.optics.plan import Plan


class Method(StrEnum):
    """How several sets of properties are traced."""

    auto = "auto"
    direct = "direct"
    condensed = "condensed"


def _count(text: str | int) -> int:
    value = options.positive(str(text))
    if not value.is_integer():
        raise typer.BadParameter(f"{text} is not a whole number")
    return int(value)


@with_job("threads", *options.WRITES_CUBE)
def command(
    job: Job,
    source: Annotated[str, options.main_input("SCENE", "A scene in TOML, or MCML's .mci.")] = "-",
    *,
    photons: Annotated[
        int | None,
        typer.Option(parser=_count, metavar="N", help="Photons for each wavelength, in place of the file's."),
    ] = None,
    target_error: Annotated[
        float | None,
        typer.Option(parser=options.fraction, metavar="SHARE", help="Trace until the standard errors are, say, 1%."),
    ] = None,
    max_photons: Annotated[
        int, typer.Option(parser=_count, metavar="N", help="Give up on --target-error after this many.")
    ] = 2_000_000_000,
    max_steps: Annotated[
        int, typer.Option(parser=_count, metavar="N", help="Cut a photon off, and report it, after this many steps.")
    ] = 1_000_000,
    roulette_weight: Annotated[
        float,
        typer.Option(parser=options.positive, metavar="W", help="Thin out fainter photons. Lower it for deep bins."),
    ] = 0.01,
    method: Annotated[
        Method, typer.Option(help="Trace each wavelength, or trace once and rescale. Both are exact.")
    ] = Method.auto,
    seed: options.Seed = 0,
    device: PhotonDevice = Device.auto,
    save_layers: Annotated[
        str | None, options.file_option(help="Write absorption by layer, or fluorescence by layer of origin.")
    ] = None,
    save_fluence: Annotated[str | None, options.file_option(help="Write the fluence on the scene's [grid].")] = None,
    save_absorption: Annotated[str | None, options.file_option(help="Write the absorption on that grid.")] = None,
) -> None:
    """Simulate light in layered tissue, by Monte Carlo.

    A scene gives reflectance, transmittance and absorption; with a [probe], the fraction of the light that each
    fibre collects; and with excitation_nm, fluorescence spectra. Standard errors are in the HDF5 file and in
    --report. An .mci file writes the .mco files that it names, as MCML does.

    \b
    Examples:
      hsqtool mc-simulate run.mci
      hsqtool mc-simulate scene.toml -o reflectance.h5
      hsqtool mc-simulate scene.toml --target-error 5% --format csv
    """
    if photons and target_error is not None:
        raise typer.BadParameter("give --photons or --target-error, not both")
    from hsqtool.cube.inputs import folder_of, name_of, read_text
    from hsqtool.optics.mcml import is_mci
    from hsqtool.optics.plan import Plan

    text, name = read_text(source), name_of(source)
    saves = {"layers": save_layers, "fluence": save_fluence, "absorption": save_absorption}
    with progress_bar("mc-simulate") as progress:
        try:
            plan = Plan(
                photons or 1, seed, target_error, max_photons, max_steps, roulette_weight, job.threads, progress
            )
        except DataError as error:
            raise typer.BadParameter(f"--{str(error).replace('_', '-')}") from None
        plan = plan.replace(device=for_photons(device))
        job.options["device"] = job.figures["device"] = plan.device
        if is_mci(text, name):
            if (
                job.options["output"] != "-"
                or job.options["format"] == "csv"
                or any(saves.values())
                or method == "condensed"
            ):
                raise typer.BadParameter("an .mci file names its own outputs; for other results, write a scene in TOML")
            _run_mci(job, text, name, plan, photons)
            return
        from hsqtool.cube.settings import parse_toml
        from hsqtool.optics.results import run_scene
        from hsqtool.optics.scene import Scene

        setup = parse_toml(text, Scene, name)
        if (save_fluence or save_absorption) and not setup.grid:
            raise DataError(f"{name}: has no [grid], which --save-fluence and --save-absorption need")
        if method == "condensed" and (save_layers or setup.excitation_nm is not None):
            raise typer.BadParameter("fluorescence and --save-layers cannot be condensed", param_hint="--method")
        with about(name):
            cases = setup.cases(folder_of(source))
        job.check()
        with about(name):
            plan = plan.replace(photons=photons or setup.photons)
            result = run_scene(setup, cases, plan, method="direct" if save_layers else method.value)
    job.options["scene_text"] = text  # the history then holds everything that made the result
    job.figures |= result.figures
    for key, path in saves.items():
        if path:
            job.save(result.more[key], path)
    job.write(result.cube)


def _run_mci(job: Job, text: str, name: str, plan: "Plan", photons: int | None) -> None:
    from hsqtool.optics.mcml import check_replaceable, format_mco, parse_mci
    from hsqtool.optics.simulate import simulate

    runs = parse_mci(text, name)
    job.check(*(run.output for run in runs), cubes=False)
    for run in () if job.force else runs:
        check_replaceable(run.output)
    job.figures["runs"] = []
    for run in runs:
        result = simulate(run.medium, grid=run.grid, plan=plan.replace(photons=photons or run.photons))
        job.write_text(format_mco(run, result, seed=plan.seed), run.output)
        job.outputs.commit()  # runs are independent, and may take hours
        job.figures["runs"].append({"output": run.output} | result.figures())
