"""``hsqtool acquire``."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hsqtool.cli import _options as options
from hsqtool.cli._job import Job, with_job
from hsqtool.cli._progress import progress_bar
from hsqtool.cube.errors import DataError, note


class Example(StrEnum):
    """The rig files that come with hsqtool."""

    phantoms = "phantoms"
    tumour = "tumour"
    mouse = "mouse"
    skin = "skin"
    mucosa = "mucosa"
    varispec = "varispec"


@with_job("report", "threads")
def command(
    job: Job,
    source: Annotated[str, options.main_input("RIG", "The devices and scans, as TOML.")] = "-",
    *,
    folder: Annotated[
        str | None,
        options.file_option(
            "--output", "-o", metavar="DIR", help="The folder for the cubes. [default: one cube to standard output]"
        ),
    ] = None,
    sample: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A sample to scan, instead of the rig's. Repeatable.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CUBE", help="Take only this cube of the plan. Repeatable.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan, its duration, light dose and size. No device is opened.")
    ] = False,
    example: Annotated[
        Example | None, typer.Option(help="Print a rig file to start from. All but varispec are virtual.")
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Scan samples with real instruments, or with a virtual rig.

    Each scan gives NAME_SCAN.h5 for every sample or time point, with SCAN_dark.h5 and any SCAN_white.h5 or
    SCAN_flat.h5, ready for calibrate. Each NAME goes to standard output when its cubes are complete, so it can be
    processed while the next is taken. No file is ever replaced.

    Lights are switched off on every exit that a program can see. This is not a laser interlock, and no physical
    instrument has been tested.

    \b
    Examples:
      hsqtool acquire --example tumour > rig.toml
      hsqtool acquire rig.toml --dry-run
      hsqtool acquire rig.toml -o scans
    """
    if example:
        job.write_text((Path(__file__).parents[1] / "acquire" / "rigs" / f"{example}.toml").read_text("utf-8"))
        return
    from hsqtool.acquire.plan import Plan
    from hsqtool.acquire.rig_file import RigFile
    from hsqtool.cube.inputs import folder_of
    from hsqtool.cube.settings import read_toml

    cubes = [name.removesuffix(".h5") for name in only or ()]
    plan = Plan(read_toml(source, RigFile), folder_of(source), samples=sample or (), only=cubes)
    job.check()
    if dry_run:
        job.figures |= plan.figures()
        if job.options["report"] != "-":
            job.write_text(plan.describe())
        return
    from hsqtool.acquire.scan import acquire

    def run(into: str, finished: Callable[[str], None] | None) -> None:
        by_hand = not plan.rig.virtual and (len(plan.targets) > 1 or "manual" in plan.rig.drivers)
        with progress_bar("acquire") as progress:
            job.figures |= acquire(
                plan,
                into,
                prompt=_prompt,
                finished=finished,
                progress=None if by_hand else progress,  # a bar would draw over the prompts
                step=job.step(),
                seed=seed,
                threads=job.threads,
            )

    if folder:
        if Path(folder).suffix.lower() in (".h5", ".hdr", ".tif", ".csv"):
            raise typer.BadParameter("-o names a folder, which gets one HDF5 file for each cube")
        run(folder, None if job.options["report"] == "-" else _announce)
        return
    if len(plan.takes) > 1 or sys.stdout.isatty() or job.options["report"] == "-":
        raise typer.BadParameter(f"name a folder with -o, or pipe one cube, as with --only {plan.takes[-1].name}")
    spool = tempfile.mkdtemp(prefix="hsqtool-")
    path = Path(spool, f"{plan.takes[0].name}.h5")
    try:
        run(spool, None)
        with open(path, "rb") as file, job.outputs.open("-") as out:
            shutil.copyfileobj(file, out, 1 << 20)
        path.unlink()
    finally:
        if path.exists():
            note(f"what was taken is kept in {path}")
        else:
            os.rmdir(spool)


def _announce(name: str) -> None:
    """Name a finished point. The scans go on if nobody listens any more."""
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{name}\n".encode())


def _prompt(instruction: str) -> None:
    """Ask on the terminal, since standard input and output may be pipes."""
    reading, writing = ("CONIN$", "CONOUT$") if sys.platform == "win32" else ("/dev/tty", "/dev/tty")
    try:
        with open(reading, "rb", buffering=0) as keys, open(writing, "w") as screen:
            if sys.platform != "win32":
                import termios

                termios.tcflush(keys, termios.TCIFLUSH)  # an earlier key is no answer
            print(f"{instruction}, then press Enter: ", end="", file=screen, flush=True)
            answered = keys.readline()
    except OSError:
        answered = b""
    if not answered:
        raise DataError(f"'{instruction}' needs an answer at a terminal; unattended, take each cube with --only")
