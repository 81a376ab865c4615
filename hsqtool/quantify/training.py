"""Training HS-QFNet and the compact network on the folds of a study, and scoring them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from hsqtool.cube.core import one_blas_thread
from hsqtool.cube.errors import DataError
from hsqtool.cube.match import differ
from hsqtool.cube.model import ModelFile
from hsqtool.cube.parallel import Progress, available_cores, ordered_map
from hsqtool.quantify import conditions, splits
from hsqtool.quantify.checkpoint import Checkpoint
from hsqtool.quantify.device import use_exact_arithmetic
from hsqtool.quantify.dualband_fit import DualBandOptions, score_fold
from hsqtool.quantify.fold_run import FoldRun, NetworkOptions
from hsqtool.quantify.predict import Network, Predictor
from hsqtool.quantify.scoring import across_folds, brief, score
from hsqtool.quantify.study import Study
from hsqtool.quantify.weights import NETWORKS

__all__ = ["NetworkOptions", "score_network", "train_network"]

MAX_BANDS = 512
_MOST_FOLDS_AT_ONCE = 4


def score_network(model: ModelFile, network: str, study: Study) -> dict[str, Any]:
    """Score a network on every pixel of a study, and give the share that `predict` would refuse as novel."""
    (glow, bounce, owner), predictor = study.pixels, Predictor.from_file(model, cast(Network, network))
    concentration, uncertainty, novelty, _ = predictor.pixels(glow, bounce, max_novelty=np.inf).T
    within = np.abs(concentration - study.concentration_uM[owner]) <= uncertainty
    return score(study, concentration, within_uncertainty=within, novel=novelty > 1)


def _check(study: Study, options: NetworkOptions, start: ModelFile | None) -> None:
    if not 3 <= len(study.wavelength_nm) <= MAX_BANDS:
        raise DataError(f"{study.name}: a network takes 3 to {MAX_BANDS} bands; see 'hsqtool convert --resample-nm'")
    study.check_media()
    if start:
        conditions.check_comparable(study.conditions, study.name, start.details["conditions"], start.name)
        if start.details["architecture"] != {"attention": options.attention, "reflectance": options.reflectance}:
            raise DataError(f"{start.name}: has {start.details['architecture']}; fine-tune it with the same --ablate")
        own = start.arrays["wavelength_nm"]
        if own.shape != study.wavelength_nm.shape or differ(own, study.wavelength_nm).any():
            raise DataError(
                f"{start.name}: has other wavelengths than {study.name}; resample the phantoms, or train anew"
            )


def train_network(
    study: Study,
    options: NetworkOptions | None = None,
    *,
    start: ModelFile | None = None,
    dualband: DualBandOptions | None = None,
    checkpoint: Path | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> tuple[ModelFile, dict[str, Any]]:
    """Train a model. Return it, and a report that sets it beside dual-band correction on the same folds.

    Parameters
    ----------
    start
        A model to fine-tune.
    checkpoint
        A file that keeps the state through an interruption. The same call then goes on from it, to
        the same result. The caller removes it once the model is safe.
    threads
        Networks, and then folds, run side by side. Each uses one thread, so that results do not depend on this.
    """
    options, threads = options or NetworkOptions(), threads or available_cores()
    start = start and Predictor.from_file(start, "full").model
    _check(study, options, start)
    folds = [splits.main_fold(study, options.seed)]
    folds += splits.cross_validation_folds(study, options.leave_out, options.seed) if options.leave_out else []
    saved = Checkpoint(checkpoint, study, start, asdict(options))
    scores: dict[str, Any] = saved.file.details["scores"]
    waiting = [number for number in range(len(folds)) if number == 0 or str(number) not in scores]
    at_once = min(max(1, threads // len(NETWORKS)), _MOST_FOLDS_AT_ONCE)
    epochs_in_a_fold = len(NETWORKS) * options.epochs
    with _one_thread_each(), _saved_if_interrupted(saved):
        for first in range(0, len(waiting), at_once):
            runs = {n: FoldRun(study, folds[n], n, options, start) for n in waiting[first : first + at_once]}
            finished = len(folds) - len(waiting) + first
            for done in _epochs(runs, saved, threads):
                if progress:
                    progress(epochs_in_a_fold * finished + done, epochs_in_a_fold * len(folds))
            for number, run in runs.items():
                trained, test = run.model(), study.only(run.fold.test)
                if number == 0:
                    model = trained
                scores[str(number)] = {name: score_network(trained, name, test) for name in NETWORKS}
    return _reported(model, study, folds, [scores[str(number)] for number in range(len(folds))], options, dualband)


def _epochs(runs: dict[int, FoldRun], saved: Checkpoint, threads: int) -> Iterator[int]:
    """Train folds side by side, from where they were saved. Yield the number of epochs that they have finished."""
    for number, run in runs.items():
        run.prepare()
        if number == 0 and run.options.augmentation.tissue:
            run.sampler.say_what_is_assumed()
        for name, fit in run.fits.items():
            if state := saved.file.group(f"{number}/{name}"):
                fit.resume(state)
    while unfinished := [(run, name) for run in runs.values() for name, fit in run.fits.items() if not fit.done]:
        for run in runs.values():
            run.stock(threads)
        list(ordered_map(lambda job: FoldRun.epoch(*job), unfinished, threads=threads))
        saved.keep({number: run.state() for number, run in runs.items()})
        yield sum(len(fit.errors) for run in runs.values() for fit in run.fits.values())


@contextmanager
def _one_thread_each() -> Iterator[None]:
    """Keep torch and BLAS from splitting their sums, which would make results depend on the machine's cores."""
    torch_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    use_exact_arithmetic()
    try:
        with one_blas_thread():
            yield
    finally:
        torch.set_num_threads(torch_threads)


@contextmanager
def _saved_if_interrupted(saved: Checkpoint) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        saved.save()
        raise


def _reported(
    model: ModelFile,
    study: Study,
    folds: list[splits.Fold],
    scores: list[dict[str, Any]],
    options: NetworkOptions,
    dualband: DualBandOptions | None,
) -> tuple[ModelFile, dict[str, Any]]:
    for fold, own in zip(folds, scores, strict=True):
        own["dualband"] = score_fold(study, fold.test, dualband)
    split = {
        part: [study.phantoms[index].name for index in getattr(folds[0], part)]
        for part in ("training", "validation", "test")
    }
    summary = model.details["scores"] | {f"test_{method}": brief(own) for method, own in scores[0].items()}
    report = {"network": model.details["network"], "split": split, **model.details["scores"], "test": scores[0]}
    if options.leave_out:
        named = {fold.name: own for fold, own in zip(folds[1:], scores[1:], strict=True)}
        report["cross_validation"] = across_folds(options.leave_out, named, [*NETWORKS, "dualband"])
        summary[f"leave_out_{options.leave_out}_mae_uM"] = report["cross_validation"]["mae_uM"]
    return replace(model, details={**model.details, "scores": summary}), report
