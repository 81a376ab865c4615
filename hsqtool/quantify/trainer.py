"""The function of ``train``. Only a network's training imports torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from hsqtool.cube.errors import note, refuse_misuse
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.model import ModelFile
from hsqtool.cube.parallel import Progress
from hsqtool.cube.reader import CubeLike, open_cube
from hsqtool.cube.writer import history_step
from hsqtool.quantify import defaults
from hsqtool.quantify.defaults import DeviceChoice, LeaveOut, TrainingMethod
from hsqtool.quantify.device_choice import check_device, for_networks, training_repays_gpu
from hsqtool.quantify.dualband import ALL_NM
from hsqtool.quantify.dualband_fit import DualBandOptions, fit_equations, train_dualband
from hsqtool.quantify.models import ModelLike, Trained, open_model
from hsqtool.quantify.samples import Augmentation
from hsqtool.quantify.study import Study, read_study


def train(
    source: PathLike | Study,
    *,
    method: TrainingMethod = defaults.TRAINING_METHOD,
    recipe: Sequence[str] | None = None,
    cross_validate: LeaveOut | None = None,
    epochs: int = defaults.EPOCHS,
    batch_size: int = defaults.BATCH_SIZE,
    ablate: Sequence[str] | None = None,
    fine_tune: ModelLike | None = None,
    virtual_phantoms: bool = True,
    tissue: bool = True,
    reflectance_drift: float = defaults.DRIFT,
    excitation_nm: float | None = None,
    excitation_band_nm: tuple[float, float] | None = None,
    emission_band_nm: tuple[float, float] | None = None,
    fit_range_nm: tuple[float, float] | None = None,
    dilutions: PathLike | None = None,
    background: CubeLike | None = None,
    seed: int = 0,
    device: DeviceChoice = "auto",
    checkpoint: PathLike | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Trained:
    """Fit a concentration model to phantoms.

    Pixels that are masked, or NaN in any band of either scan, are left out.

    Parameters
    ----------
    source
        The table of phantoms that docs/concentration.md describes, or a `Study`.
    method
        ``hsqfnet`` trains networks for `predict`, and ``dualband`` fits exponents for `correct_dualband`.
    recipe
        The table's columns that hold amounts of ingredients; empty for none. By default they are guessed.
    cross_validate
        Also train once without each ``phantom``, ``medium`` or ``concentration``, and score on it. Dual-band is
        always cross-validated, by default by phantom.
    epochs, batch_size
        Rounds of training, and the samples in a step of HS-QFNet.
    ablate
        Parts to leave out of the network: ``cbam``, ``reflectance`` or both.
    fine_tune
        A model whose weights to start from.
    virtual_phantoms, tissue
        Also train on recipes between the phantoms', and on simulated tissues. All but phantoms need `tissue`.
    reflectance_drift
        The standard deviation of the lamp's change since the white, as a share.
    excitation_nm
        The exciting light, if neither the cubes nor the table record it.
    excitation_band_nm, emission_band_nm, fit_range_nm, dilutions, background
        For dual-band correction, as in `DualBandOptions`; `dilutions` is a table. A network's report compares the
        network with that correction.
    device
        ``auto`` takes a GPU if there is one and the job repays starting it. Dual-band runs on the CPU.
    checkpoint
        A file that keeps a network's training through an interruption. The same call then goes on from it, to the
        same result. Remove it once the model is safe.
    progress
        It counts the phantoms that are read, and then starts again for the epochs.

    Returns
    -------
    Trained
        The model and its scores. For a given `seed` and device they do not depend on `threads`.
    """
    ablate = ablate or ()
    _check_choices(method=method, cross_validate=cross_validate, ablate=ablate)
    _check_numbers(epochs=epochs, batch_size=batch_size, drift=reflectance_drift, excitation_nm=excitation_nm)
    check_device(device)
    describes_table = recipe is not None or excitation_nm is not None
    refuse_misuse(
        (method == "dualband" and (ablate or fine_tune), "--ablate and --fine-tune are for --method hsqfnet"),
        (isinstance(source, Study) and describes_table, "a Study states its own recipe and excitation"),
    )
    if method == "hsqfnet":
        for_networks(device, repays=False)  # a missing GPU shows before the phantoms are read
    dualband = DualBandOptions(
        excitation_nm=excitation_band_nm,
        emission_nm=emission_band_nm,
        fit_nm=fit_range_nm or ALL_NM,
        dilutions=None if dilutions is None else read_study(dilutions, reflectance=False, seed=seed, threads=threads),
        background=None if background is None else open_cube(background, rewindable=True),
    )
    start = None if fine_tune is None else open_model(fine_tune)
    if isinstance(source, Study):
        study = source
    else:
        study = read_study(
            source, recipe=recipe, excitation_nm=excitation_nm, seed=seed, threads=threads, progress=progress
        )

    if method == "dualband":
        correction, report = train_dualband(study, dualband, leave_out=cross_validate or "phantom", seed=seed)
        report |= correction.figures()
        _note_dualband(report)
        return _trained(correction.to_file(), report, device="cpu")

    from hsqtool.quantify.training import NetworkOptions, train_network

    if dualband != DualBandOptions():
        fit_equations(study, dualband)  # a mistake in these shows now, not after the training
    repays = training_repays_gpu(
        bands=len(study.wavelength_nm), epochs=epochs, batch_size=batch_size, has_folds=bool(cross_validate)
    )
    options = NetworkOptions(
        epochs=epochs,
        batch_size=batch_size,
        attention="cbam" not in ablate,
        reflectance="reflectance" not in ablate,
        augmentation=Augmentation(virtual_phantoms, tissue, reflectance_drift),
        leave_out=cross_validate,
        seed=seed,
        device=for_networks(device, repays=repays),
    )
    note(f"{len(study.phantoms)} phantoms; recipe columns: {', '.join(study.recipe_names) or 'none'}")
    model, report = train_network(
        study,
        options,
        start=start,
        dualband=dualband,
        checkpoint=None if checkpoint is None else Path(checkpoint),
        threads=threads,
        progress=progress,
    )
    _note_network(report)
    return _trained(model, report, device=options.device, start=start)


def _check_choices(*, method: str, cross_validate: str | None, ablate: Sequence[str]) -> None:
    refuse_misuse(
        (method not in get_args(TrainingMethod), f"--method is hsqfnet or dualband, not {method}"),
        (
            cross_validate not in (None, *get_args(LeaveOut)),
            f"--cross-validate is phantom, medium or concentration, not {cross_validate}",
        ),
        (isinstance(ablate, str), f"ablate is a list, such as [{ablate!r}]"),
        *((part not in defaults.ABLATIONS, f"--ablate is cbam or reflectance, not {part}") for part in ablate),
    )


def _check_numbers(*, epochs: int, batch_size: int, drift: float, excitation_nm: float | None) -> None:
    smallest, largest = defaults.BATCH_SIZE_RANGE
    refuse_misuse(
        (not 1 <= epochs <= defaults.MOST_EPOCHS, f"--epochs must lie between 1 and {defaults.MOST_EPOCHS}"),
        (not smallest <= batch_size <= largest, f"--batch-size must lie between {smallest} and {largest}"),
        (not 0 <= drift <= 1, f"--reflectance-drift is a share between 0 and 1, not {drift}"),
        (excitation_nm is not None and not 0 < excitation_nm < math.inf, "--excitation-nm must be above zero"),
    )


def _trained(model: ModelFile, report: Mapping[str, Any], *, device: str, start: ModelFile | None = None) -> Trained:
    """Return the result. The command line completes the last entry of the model's history."""
    earlier = start.history if start else ()
    history = (*earlier, history_step("train", options={"device": device}))
    return Trained(model=replace(model, history=history), figures={"device": device, **report})


def _note_dualband(report: Mapping[str, Any]) -> None:
    a, b = report["exponents"]
    note(f"exponents {a:.3f} at {_span(report['excitation_nm'])} and {b:.3f} at {_span(report['emission_nm'])}")
    if line := report.get("dilutions"):
        note(f"dilutions: R2 {line['r_squared']:.4f}, detection limit {line['detection_limit_uM']:.3g} µM")
    if error := report["median_error_on_tissue"]:
        note(f"its median error on simulated tissue is {error:.0%}")
    _note_cross_validation(report)


def _note_network(report: Mapping[str, Any]) -> None:
    if validation := report["validation_mae_uM"]:
        note(f"validation error in µM: {_listed(validation)}")
    note(f"predict will use the {report['network']} network, and give NaN above {report['limit_uM']:.3g} µM")
    if limits := report["brightness_limits"]:
        note(f"reflectance must be {limits[0]:.2g} to {limits[1]:.2g} times as bright as is usual for its shape")
    errors = {method: scores["mae_uM"] for method, scores in report["test"].items()}
    count = len(report["split"]["test"])
    phantoms = "phantoms" if count > 1 else "phantom"
    note(f"error on {count} test {phantoms} in µM: {_listed(errors)}")
    _note_cross_validation(report)


def _note_cross_validation(report: Mapping[str, Any]) -> None:
    if folds := report.get("cross_validation"):
        note(f"error leaving out each {folds['leave_out']} in µM: {_listed(folds['mae_uM'])}")


def _span(wavelength_nm: Sequence[float]) -> str:
    return f"{wavelength_nm[0]:g}-{wavelength_nm[-1]:g} nm"


def _listed(errors: Mapping[str, float]) -> str:
    return ", ".join(f"{method} {error:.3g}" for method, error in errors.items())
