"""Training HS-QFNet and its compact copy on the folds of a study."""

import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from hsqtool.cube.core import one_blas_thread
from hsqtool.cube.errors import DataError
from hsqtool.cube.match import differ
from hsqtool.cube.model import ModelFile
from hsqtool.cube.parallel import Progress, available_cores, ordered_map
from hsqtool.quantify import conditions, splits
from hsqtool.quantify.checkpoint import Checkpoint
from hsqtool.quantify.device import moved, upload, use_exact_arithmetic
from hsqtool.quantify.dualband_fit import DualBandOptions, score_fold
from hsqtool.quantify.features import Features
from hsqtool.quantify.fitting import COVERAGE, Arrays, Batch, Fit, estimate, load_weights
from hsqtool.quantify.networks import HSQFNet, compact_network
from hsqtool.quantify.novelty import Novelty
from hsqtool.quantify.predict import METHOD, Network, Predictor
from hsqtool.quantify.samples import Augmentation, Sampler, Samples
from hsqtool.quantify.scoring import across_folds, brief, score
from hsqtool.quantify.study import Study

MAX_BANDS = 512
NETWORKS: tuple[Network, Network] = ("full", "compact")
_EPOCH_SAMPLES, _POOL_VALUES, _DRAWN_AT_ONCE = 25_600, 12_400_000, 10_000
_COMPACT_STEPS = 600
_SEEDING = threading.Lock()


@dataclass(frozen=True)
class NetworkOptions:
    """Choices for training. Without `attention` or `reflectance` the network is one of the paper's ablations.

    `device` is a name that torch knows. Samples are drawn on the host, and encoded and kept on the device.
    """

    epochs: int = 30
    batch_size: int = 128
    attention: bool = True
    reflectance: bool = True
    augmentation: Augmentation = field(default_factory=Augmentation)
    leave_out: splits.LeaveOut | None = None
    seed: int = 0
    device: str = "cpu"


class _FoldRun:
    """The training of one fold. Iterating over `epochs` does the work; `state` can be stored between them."""

    def __init__(
        self, study: Study, fold: splits.Fold, number: int, options: NetworkOptions, start: ModelFile | None
    ) -> None:
        self.study, self.fold, self.options, self.start = study, fold, options, start
        self.seed, self.bands = (options.seed, number), len(study.wavelength_nm)
        self.architecture = {"attention": options.attention, "reflectance": options.reflectance}
        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.manual_seed(options.seed * 4096 + number)
            networks: list[nn.Module] = [HSQFNet(self.bands, **self.architecture), compact_network(self.bands)]
        self.fits: dict[str, Fit] = {}
        steps = max(1, _EPOCH_SAMPLES // options.batch_size)
        for index, (name, network) in enumerate(zip(NETWORKS, networks, strict=True)):
            if start:
                load_weights(network, start.group(name))
            self.fits[name] = Fit(
                network.to(options.device),
                epochs=options.epochs,
                steps=(steps, _COMPACT_STEPS)[index],
                batch_size=(options.batch_size, 512)[index],
                rate=(3e-3, 6e-3)[index] / (3 if start else 1),
                seed=(*self.seed, index),
            )

    def state(self) -> Arrays:
        return {f"{name}/{key}": value for name, fit in self.fits.items() for key, value in fit.state().items()}

    def _encode(self, samples: Samples) -> Batch:
        device = self.options.device
        if device == "cpu":
            inputs, signal, level = map(torch.from_numpy, self.features.encode(*samples.by_band()))
        else:  # the host draws the next samples meanwhile
            inputs, signal, level = self.encode_on_device(*(upload(part, device) for part in samples.by_band()))
        truth = samples.concentration_uM / self.unit_uM
        # Other samples have large errors that nothing can remove, except near zero.
        weight = np.where(samples.like_phantom, 1 / (truth + 0.25) ** 0.25, 0.25 / (truth + 0.1) ** 0.7)
        return Batch(inputs.T.contiguous(), signal, level, upload(truth, device), upload(weight, device))

    def _prepare(self) -> tuple[Batch, Batch]:
        """Fit the input transform and the novelty limits. Return the training and validation samples."""
        options, rng = self.options, np.random.default_rng(self.seed)
        training = self.study.only(self.fold.training)
        sampler = self.sampler = Sampler(training, options.augmentation)
        first, doses = (
            sampler.draw(min(40_000, 2_000_000 // self.bands), rng),
            training.concentration_uM[training.concentration_uM > 0],
        )
        self.unit_uM = float(self.start.arrays["unit_uM"] if self.start else np.median(doses))
        earlier = Features(**self.start.group("features")) if self.start else None
        self.features = Features.fit(
            first,
            typical=sampler.typical_signal,
            floor=sampler.floor,
            use_reflectance=options.reflectance,
            earlier=earlier,
        )
        self.encode_on_device: Any = moved(self.features, options.device).encode
        glow, bounce = first.by_band()
        self.novelty = Novelty.fit(
            self.features.encode(glow, bounce),
            bounce if options.reflectance else np.ones_like(bounce),
            first.concentration_uM.astype(np.float32),
            peak=sampler.peak,
            range_uM=(doses.min(), doses.max()),
        )
        count = min(_POOL_VALUES // self.bands, options.epochs * _EPOCH_SAMPLES)
        parts = [self._encode(sampler.draw(_DRAWN_AT_ONCE, rng)) for _ in range(-(-count // _DRAWN_AT_ONCE))]
        self.validation = sampler.held_out(self.study.only(self.fold.validation), 4000, rng)
        return Batch(*map(torch.cat, zip(*parts, strict=True))), self._encode(self.validation)

    def epochs(self) -> Iterator[None]:
        (training, validation), teacher = self._prepare(), None
        for fit in self.fits.values():
            while not fit.done:
                fit.epoch(training, validation, teacher)
                yield
            if teacher is None:
                teacher = estimate(fit.best_network(), training)

    def model(self) -> ModelFile:
        """Return the finished model, with its uncertainty scaled and its default network chosen on validation."""
        truth = self.study.concentration_uM[self.fold.training]
        arrays: Arrays = {"wavelength_nm": self.study.wavelength_nm, "unit_uM": np.array(self.unit_uM)}
        groups = {"features": vars(self.features), "novelty": vars(self.novelty)} | {
            name: fit.best for name, fit in self.fits.items()
        }
        arrays |= {f"{group}/{key}": value for group, values in groups.items() for key, value in values.items()}
        details: dict[str, Any] = {"architecture": self.architecture, "conditions": self.study.conditions}
        details["unlit_bands"] = self.study.unlit
        model, errors = ModelFile(METHOD, arrays, details), {}
        for name in NETWORKS:
            arrays[f"uncertainty_scale/{name}"] = np.array(1.0)
            result = Predictor.from_file(model, name).pixels(
                *(part.T for part in self.validation.by_band()), max_novelty=np.inf
            )
            error = np.abs(result[:, 0] - self.validation.concentration_uM)
            if not np.isfinite(error).all():
                raise DataError(f"{self.study.name}: training diverged; check the phantoms with 'hsqtool info'")
            errors[name] = float(error.mean())
            # A few phantoms can show that the network is too sure of itself, but not the opposite.
            arrays[f"uncertainty_scale/{name}"] = np.array(max(1.0, np.quantile(error / result[:, 1], COVERAGE)))
        means = self.study.reflectance[self.fold.training]
        details["network"] = "compact" if errors["compact"] <= 1.1 * errors["full"] else "full"
        details["training_range"] = {
            "concentration_uM": [truth.min(), truth.max()],
            "reflectance": [means.min(), means.max()],
        }
        predictor, (glow, bounce) = Predictor.from_file(model), self.validation.by_band()
        plain, brighter = (predictor.pixels(glow.T, bounce.T * gain, max_novelty=np.inf)[:, 0] for gain in (1, 1.01))
        details["scores"] = {
            "validation_mae_uM": errors,
            "surrogate_misfit": self.sampler.virtual and self.sampler.virtual.misfit,
            "change_per_percent_reflectance": float(np.abs(brighter - plain).sum() / np.abs(plain).sum()),
        }
        return model


def score_network(model: ModelFile, network: Network, study: Study) -> dict[str, Any]:
    """Score a network on every pixel of a study, and give the share that `predict` would refuse as novel."""
    (glow, bounce, owner), predictor = study.pixels, Predictor.from_file(model, network)
    concentration, uncertainty, novelty = predictor.pixels(glow, bounce, max_novelty=np.inf).T
    within = np.abs(concentration - study.concentration_uM[owner]) <= uncertainty
    return score(study, concentration, within_uncertainty=within, novel=novelty > 1)


def _check(study: Study, options: NetworkOptions, start: ModelFile | None) -> None:
    if not 3 <= len(study.wavelength_nm) <= MAX_BANDS:
        raise DataError(f"{study.name}: a network takes 3 to {MAX_BANDS} bands; see 'hsqtool convert --resample-nm'")
    study.check_media()
    if start:
        Predictor.from_file(start, "full")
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
        Folds run side by side. Each uses one thread, so that results do not depend on this.
    """
    options = options or NetworkOptions()
    _check(study, options, start)
    folds = [splits.main_fold(study, options.seed)]
    folds += splits.cross_validation_folds(study, options.leave_out, options.seed) if options.leave_out else []
    saved = Checkpoint(checkpoint, study, start, asdict(options))
    scores: dict[str, Any] = saved.file.details["scores"]
    waiting = [number for number in range(len(folds)) if number == 0 or str(number) not in scores]
    threads, finished, torch_threads = (
        min(threads or available_cores(), len(waiting), 8),
        len(folds) - len(waiting),
        torch.get_num_threads(),
    )
    torch.set_num_threads(1)
    use_exact_arithmetic()
    try:
        with one_blas_thread():
            for first in range(0, len(waiting), threads):
                runs = {n: _FoldRun(study, folds[n], n, options, start) for n in waiting[first : first + threads]}
                for number, run in runs.items():
                    for name, fit in run.fits.items():
                        if state := saved.file.group(f"{number}/{name}"):
                            fit.resume(state)
                epochs = [run.epochs() for run in runs.values()]
                while any(list(ordered_map(lambda steps: next(steps, False) is None, epochs, threads=len(runs)))):
                    saved.keep({number: run.state() for number, run in runs.items()})
                    if progress:
                        done = sum(len(fit.errors) for run in runs.values() for fit in run.fits.values())
                        progress(2 * options.epochs * finished + done, 2 * options.epochs * len(folds))
                for number, run in runs.items():
                    trained, test = run.model(), study.only(run.fold.test)
                    if number == 0:
                        model = trained
                    scores[str(number)] = {
                        name: score_network(trained, name, test) for name in NETWORKS if test.phantoms
                    }
                finished += len(runs)
    except (KeyboardInterrupt, SystemExit):
        saved.save()
        raise
    finally:
        torch.set_num_threads(torch_threads)
    return _reported(model, study, folds, [scores[str(number)] for number in range(len(folds))], options, dualband)


def _reported(
    model: ModelFile,
    study: Study,
    folds: list[splits.Fold],
    scores: list[dict[str, Any]],
    options: NetworkOptions,
    dualband: DualBandOptions | None,
) -> tuple[ModelFile, dict[str, Any]]:
    for fold, own in zip(folds, scores, strict=True):
        if fold.test:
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
