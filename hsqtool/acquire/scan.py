"""The function of ``acquire``."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hsqtool.acquire.devices import Prompt
from hsqtool.acquire.plan import Plan
from hsqtool.acquire.rig import Rig
from hsqtool.acquire.run import ScanLoop
from hsqtool.cube.errors import DataError, UsageError, note, refuse_misuse
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.meta import Step
from hsqtool.cube.output.guard import ACQUISITION_MANIFEST
from hsqtool.cube.parallel import Progress
from hsqtool.cube.writer import history_step

_CUBE_SUFFIXES = (".h5", ".hdr", ".tif", ".csv")


@dataclass(frozen=True, eq=False)
class Acquired:
    """The result of `acquire`.

    Attributes
    ----------
    plan
        Its ``describe()`` is what ``--dry-run`` prints.
    paths
        The file of each cube, by name. There are none after a dry run, or for a cube that went to a stream.
    figures
        What ``--report`` writes: ``cubes``, ``duration_s``, ``lights`` and ``bytes`` as planned and, unless it was
        a dry run, each scan's ``exposure_ms`` and ``took_s``.
    """

    plan: Plan
    paths: Mapping[str, Path]
    figures: Mapping[str, Any]


def _nobody(instruction: str) -> None:
    raise DataError(f"'{instruction}' needs an operator; pass a prompt")


def acquire(
    plan: Plan | PathLike,
    folder: PathLike | None = None,
    *,
    sample: Sequence[str] = (),
    only: Sequence[str] = (),
    dry_run: bool = False,
    stream: IO[bytes] | None = None,
    prompt: Prompt = _nobody,
    finished: Callable[[str], None] | None = None,
    progress: Progress | None = None,
    step: Step | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Acquired:
    """Scan samples with real instruments, or with a virtual rig.

    Each cube is saved while it is taken, as raw counts: ``(row, column, step)`` for images, and ``(spectrum, 1,
    wavelength)`` for spectra. An Ocean spectrometer's counts are corrected for its non-linearity. Such a value, or an
    average, is NaN if a raw count in it is saturated. No file is ever replaced. Lights are switched off on every exit
    that a program can see; this is not a laser interlock.

    Parameters
    ----------
    plan
        A `Plan`, or the path of a rig file.
    folder
        Gets one HDF5 file for each cube, and a manifest.
    sample, only
        With a path: the samples to scan instead of the rig's, and the names of the only cubes to take.
    dry_run
        Check the plan and work out its cost. No device is opened.
    stream
        In place of `folder`, a binary file that gets the plan's one cube when that is complete.
    prompt
        Shows the operator an instruction, and returns once it has been followed, as `input` does.
    finished
        Gets the name of each sample or time point once its cubes are complete. It is called on another thread, so
        it may take its time.
    progress
        Is called on that thread too, but not if there are prompts, which a bar would draw over.
    step
        The entry for the cubes' history; by default, one with the seed. The rig and its devices are added to it.
    seed, threads
        For a virtual rig.

    Returns
    -------
    Acquired
    """
    if isinstance(plan, Plan):
        refuse_misuse((sample or only, "a Plan has its own samples and cubes; give them to Plan, or give a rig's path"))
    else:
        plan = Plan.read(plan, samples=sample, only=only)
    if dry_run:
        return Acquired(plan, {}, plan.figures())

    def take_into(place: Path) -> dict[str, Any]:
        figures = plan.figures()
        _check_folder(place, plan, figures["bytes"])
        entry = step or history_step("acquire", options={"seed": int(seed)})
        with _made(place), Rig(plan, prompt, seed=seed, threads=threads) as rig:
            loop = ScanLoop(rig, place, entry, finished, None if plan.needs_operator else progress)
            loop.run()
            figures |= {"exposure_ms": loop.true_exposures(), "took_s": rig.clock.now() - loop.started}
        loop.last_news.result()
        return figures

    if folder is None:
        if stream is None or stream.isatty() or len(plan.takes) > 1:
            raise UsageError(f"name a folder with -o, or pipe one cube, as with --only {plan.takes[-1].name}")
        return Acquired(plan, {}, _through_temporary_folder(take_into, plan.takes[0].file, stream))
    refuse_misuse(
        (stream is not None, "give a folder or a stream, not both"),
        (Path(folder).suffix.lower() in _CUBE_SUFFIXES, "-o names a folder, which gets one HDF5 file for each cube"),
    )
    paths = {take.name: Path(folder, take.file) for take in plan.takes}
    return Acquired(plan, paths, take_into(Path(folder)))


def _check_folder(folder: Path, plan: Plan, needed_bytes: int) -> None:
    """Refuse a run that would replace something in the folder, or could not fit."""
    names = [take.file for take in plan.takes]
    if plan.whole:
        names.append(ACQUISITION_MANIFEST)
        if plan.rig.virtual:
            names += ["phantoms.csv", "truth"]
    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder}: is a file; name a folder")
    for name in names:
        if os.path.lexists(folder / name):
            raise DataError(f"{folder / name}: exists, and raw data is never replaced; choose another folder")
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if (free := shutil.disk_usage(nearest).free) < needed_bytes:
        raise DataError(f"{folder}: has {free / 1e6:,.0f} MB free, but the run needs {needed_bytes / 1e6:,.0f} MB")


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make a folder, with its parents. Those that are new and stay empty are removed again."""
    new = [place for place in (folder, *folder.parents) if not place.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for place in new:
            with suppress(OSError):
                place.rmdir()


def _through_temporary_folder(
    take_into: Callable[[Path], dict[str, Any]], file_name: str, stream: IO[bytes]
) -> dict[str, Any]:
    """Take one cube and copy it to a stream. If either fails, what was taken is kept."""
    path = Path(tempfile.mkdtemp(prefix="hsqtool-"), file_name)
    try:
        figures = take_into(path.parent)
        with open(path, "rb") as file:
            shutil.copyfileobj(file, stream, 1 << 20)
        stream.flush()
        path.unlink()
    finally:
        if path.exists():
            note(f"what was taken is kept in {path}")
        else:
            path.parent.rmdir()
    return figures
