"""The function of ``mc-simulate``."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from hsqtool.cube.errors import DataError, UsageError, about, refuse_misuse
from hsqtool.cube.inputs import PathLike, folder_of, name_of, read_text
from hsqtool.cube.parallel import Progress
from hsqtool.cube.settings import parse_toml
from hsqtool.optics import defaults
from hsqtool.optics.device import DeviceChoice, photon_device
from hsqtool.optics.dose import refuse_pencil
from hsqtool.optics.mcml import McmlRuns, is_mci, parse_mci
from hsqtool.optics.plan import Plan
from hsqtool.optics.results import Simulated, run_scene
from hsqtool.optics.scene import Cases, Scene
from hsqtool.optics.simulate import Method

Side = Literal["dose", "axis", "time", "frequency", "sampling"]
MCI_NAMES_ITS_OUTPUTS = "an .mci file names its own outputs; for other results, write a scene in TOML"


@dataclass(frozen=True)
class SceneText:
    """A scene in TOML or MCML's input, what messages call it, and the folder that its paths start from."""

    text: str
    name: str = "the scene"
    folder: Path = Path()

    @classmethod
    def read(cls, path: PathLike) -> "SceneText":
        """Read a file, a pipe or ``-``."""
        return cls(read_text(path), name_of(path), folder_of(path))

    @property
    def is_mci(self) -> bool:
        """Whether this is MCML's input."""
        return is_mci(self.text, self.name)


def mc_simulate(
    source: PathLike | Scene | SceneText,
    *,
    photons: int | None = None,
    target_error: float | None = None,
    max_photons: int = defaults.MAX_PHOTONS_FOR_TARGET,
    max_steps: int = defaults.MAX_STEPS,
    roulette_weight: float = defaults.ROULETTE_WEIGHT,
    method: Method = "auto",
    by_layer: bool = False,
    on_grid: bool = False,
    needs: Collection[Side] = (),
    seed: int = 0,
    device: DeviceChoice = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
) -> Simulated | McmlRuns:
    r"""Simulate light in layered tissue, wells and tumours, by Monte Carlo.

    Parameters
    ----------
    source
        The path of a scene in TOML or of MCML's ``.mci``; the text of either, as a string of several lines; or a
        `Scene`. Files that a scene names are beside it, or else in the current folder.
    photons
        For each wavelength, in place of the scene's number.
    target_error, max_photons
        Instead, trace until the relative standard errors are this small, such as 0.01, or these photons are spent.
    max_steps
        A photon is cut off, and reported, after this many collisions and boundaries.
    roulette_weight
        Fainter photons are thinned out, without bias.
    method
        ``direct`` traces each wavelength, and ``condensed`` traces once and rescales. Both are exact.
    by_layer
        Make sure that the result has `layers`, which takes a direct run.
    on_grid
        Make sure that it has `fluence` and `absorption`, by refusing a scene with no ``[grid]`` or ``[dose]``.
    needs
        Make sure of these other side results, by refusing a scene that does not ask for them.
    device
        ``auto`` is the CPU.

    Returns
    -------
    Simulated
        For a scene. Its cube is ``(row, 1, wavelength)``, in fractions of the launched light, and per nm for
        fluorescence. The rows are the totals or a probe's fibres; a fibre that no photon reached is NaN.
    McmlRuns
        For an ``.mci``. Its ``write()`` traces the runs, and writes each one's ``.mco`` as it finishes.

    Examples
    --------
    >>> glass = "[[layer]]\nthickness_mm = inf\nn = 1.5\nmua_per_mm = 1"
    >>> cube = mc_simulate(glass, photons=1000).cube
    >>> str(cube.meta.row_label["name"][1]), round(float(cube.load()[1, 0, 0]), 3)
    ('specular_reflectance', 0.04)
    """
    refuse_misuse(
        (photons is not None and target_error is not None, "give --photons or --target-error, not both"),
        (not set(needs) <= set(get_args(Side)), f"needs are among {', '.join(get_args(Side))}"),
        (method not in get_args(Method), f"--method is auto, direct or condensed, not {method}"),
    )
    try:
        plan = Plan(
            photons=Plan.photons if photons is None else photons,
            seed=seed,
            target_error=target_error,
            max_photons=max_photons,
            max_steps=max_steps,
            roulette_weight=roulette_weight,
            threads=threads,
            progress=progress,
        )
    except DataError as error:
        raise UsageError(f"--{str(error).replace('_', '-')}") from None
    plan = plan.replace(device=photon_device(device))
    given = _as_text(source)
    if given.is_mci:
        refuse_misuse((by_layer or on_grid or bool(needs) or method == "condensed", MCI_NAMES_ITS_OUTPUTS))
        return McmlRuns(tuple(parse_mci(given.text, given.name, photons=photons)), plan)

    scene = parse_toml(given.text, Scene, given.name)
    if on_grid and not (scene.grid or scene.dose):
        raise DataError(f"{given.name}: has no [grid], which --save-fluence and --save-absorption need")
    if method == "condensed" and (by_layer or scene.excitation_nm is not None):
        raise UsageError("--method: fluorescence and --save-layers cannot be condensed")
    if photons is None:
        plan = plan.replace(photons=scene.photons)
    with about(given.name):
        cases = scene.cases(given.folder)
        _check_needs(scene, cases, needs)
        return run_scene(scene, cases, plan, method="direct" if by_layer else method, text=given.text)


def _check_needs(scene: Scene, cases: Cases, needs: Collection[Side]) -> None:
    asked: dict[Side, tuple[object, str]] = {
        "dose": (scene.dose and scene.dose.time_s, "[dose] with time_s"),
        "axis": (scene.grid or scene.dose, "[grid] or [dose]"),
        "time": (scene.time, "[time]"),
        "frequency": (scene.resolve.frequencies_per_mm, "spatial_frequency_per_mm"),
        "sampling": (scene.sampling, "[sampling]"),
    }
    for side in needs:
        is_asked, what = asked[side]
        if not is_asked:
            raise DataError(f"has no {what}, which --save-{side} needs")
    if "axis" in needs:
        refuse_pencil(scene.sources_of(cases))


def _as_text(source: PathLike | Scene | SceneText) -> SceneText:
    if isinstance(source, SceneText):
        return source
    if isinstance(source, Scene):
        return SceneText(source.to_toml())
    if isinstance(source, str) and "\n" in source:
        return SceneText(source)
    return SceneText.read(source)
