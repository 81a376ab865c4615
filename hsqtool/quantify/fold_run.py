"""Training both networks on one fold of a study, and making a model of them."""

import math
import threading
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from hsqtool.cube.errors import DataError
from hsqtool.cube.model import ModelFile
from hsqtool.cube.parallel import ordered_map
from hsqtool.optics.tissue_kinds import KINDS
from hsqtool.quantify import splits
from hsqtool.quantify.defaults import (
    BATCH_SIZE,
    COMPACT_TOLERANCE,
    EPOCH_SAMPLES,
    EPOCHS,
    NOVELTY_MARGIN,
    LeaveOut,
    NetworkChoice,
)
from hsqtool.quantify.device import moved, upload
from hsqtool.quantify.features import Features, Float32s
from hsqtool.quantify.fitting import COVERAGE, Batch, NetworkFit, load_weights
from hsqtool.quantify.networks import HSQFNet, compact_network
from hsqtool.quantify.novelty import Novelty
from hsqtool.quantify.predict import METHOD, Predictor
from hsqtool.quantify.samples import Augmentation, Sampler, Samples
from hsqtool.quantify.study import Study
from hsqtool.quantify.virtual import signal_floor
from hsqtool.quantify.weights import NETWORKS, Arrays

_COMPACT_STEPS, _COMPACT_BATCH = 1200, 2048
"""An epoch of the compact network takes about as long as one of HS-QFNet, beside which it runs."""
_POOL_VALUES = 20_000_000
_DRAWN_AT_ONCE = 10_000
_EPOCHS_OF_A_POOL = 6
"""Samples are then drawn anew. Fresh ones help more than a larger network does."""
_TRANSFORM_SAMPLES, _TRANSFORM_VALUES = 40_000, 2_000_000
"""The most that the input transform and the novelty limits are fitted to."""
_VALIDATION_SAMPLES = 4000
_UNFORESEEN = 0.04
"""A relative uncertainty for what tissue does and `optics.tissue` does not. benchmarks/tissue.py tests it."""
_FINE_TUNING_SLOWDOWN = 3
_SEEDING = threading.Lock()


@dataclass(frozen=True)
class NetworkOptions:
    """Choices for training. Without `attention` or `reflectance` the network is one of the paper's ablations.

    `device` is a name that torch knows. Samples are drawn on the host, and encoded and kept on the device.
    """

    epochs: int = EPOCHS
    batch_size: int = BATCH_SIZE
    attention: bool = True
    reflectance: bool = True
    augmentation: Augmentation = field(default_factory=Augmentation)
    leave_out: LeaveOut | None = None
    seed: int = 0
    device: str = "cpu"


class FoldRun:
    """The training of one fold: `prepare`, then `stock` and each network's `epoch` until they are done, then `model`.

    The two networks' epochs may run at the same time, and `state` can be stored between epochs.
    """

    def __init__(
        self, study: Study, fold: splits.Fold, number: int, options: NetworkOptions, start: ModelFile | None
    ) -> None:
        self.study = study
        self.fold = fold
        self.options = options
        self.start = start
        self.seed = (options.seed, number)
        self.bands = len(study.wavelength_nm)
        self.architecture = {"attention": options.attention, "reflectance": options.reflectance}
        self._pool: int | None = None
        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.manual_seed(options.seed * 4096 + number)
            full = HSQFNet(self.bands, kinds=len(KINDS), **self.architecture)
            compact = compact_network(self.bands, kinds=len(KINDS))
        steps = max(1, EPOCH_SAMPLES // options.batch_size)
        self.fits = {
            "full": self._fit("full", full, steps=steps, batch_size=options.batch_size, rate=3e-3),
            "compact": self._fit("compact", compact, steps=_COMPACT_STEPS, batch_size=_COMPACT_BATCH, rate=1e-2),
        }

    def _fit(self, name: str, network: nn.Module, *, steps: int, batch_size: int, rate: float) -> NetworkFit:
        if self.start:
            load_weights(network, self.start.group(name))
            rate /= _FINE_TUNING_SLOWDOWN
        network = network.to(self.options.device)
        seed = (*self.seed, NETWORKS.index(name))
        return NetworkFit(network, epochs=self.options.epochs, steps=steps, batch_size=batch_size, rate=rate, seed=seed)

    @property
    def unfinished(self) -> list[str]:
        """The names of the networks that have epochs left."""
        return [name for name, fit in self.fits.items() if not fit.done]

    @property
    def epochs_done(self) -> int:
        """Of both networks together."""
        return sum(len(fit.errors) for fit in self.fits.values())

    def state(self) -> Arrays:
        """Return what each fit needs to resume, under its network's name."""
        return {f"{name}/{key}": value for name, fit in self.fits.items() for key, value in fit.state().items()}

    def prepare(self) -> None:
        """Fit the phantoms, the input transform and the novelty limits, and draw the validation samples."""
        rng = np.random.default_rng(self.seed)
        self.sampler = Sampler(self.study.only(self.fold.training), self.options.augmentation)
        self._fit_inputs(self.sampler.draw(min(_TRANSFORM_SAMPLES, _TRANSFORM_VALUES // self.bands), rng))

        # With too few phantoms to spare one, the training phantoms' pixels show what virtual phantoms lack.
        phantoms = self.study.only(self.fold.validation or self.fold.training)
        self.measured = self.sampler.held_out(phantoms, _VALIDATION_SAMPLES, rng)
        parts = [self.measured]
        if self.options.augmentation.tissue:
            parts.append(self.sampler.tissues(_VALIDATION_SAMPLES // 2, rng))
        self.validation = self._encode(Samples.join(parts))

    def _fit_inputs(self, samples: Samples) -> None:
        study = self.sampler.study
        virtual = self.sampler.virtual
        doses = study.concentration_uM[study.concentration_uM > 0]
        reach_uM = doses.max() * (virtual.reach if virtual else 1)
        samples = samples.only(samples.concentration_uM <= NOVELTY_MARGIN * reach_uM)
        self.unit_uM = float(self.start.arrays["unit_uM"] if self.start else np.median(doses))
        self.features = Features.fit(
            samples,
            typical=study.typical_signal,
            floor=signal_floor(study),
            use_reflectance=self.options.reflectance,
            earlier=Features(**self.start.group("features")) if self.start else None,
        )
        self.encode_on_device: Any = moved(self.features, self.options.device).encode
        glow, bounce, musp = samples.for_encoding()
        self.novelty = Novelty.fit(
            self.features,
            self.features.encode(glow, bounce, musp),
            bounce if self.options.reflectance else np.ones_like(bounce),
            samples.concentration_uM.astype(np.float32),
            peak=study.peak_band(),
            range_uM=(doses.min(), reach_uM),
        )

    def _encode(self, samples: Samples) -> Batch:
        device = self.options.device
        if device == "cpu":
            inputs, *measures = map(torch.from_numpy, self.features.encode(*samples.for_encoding()))
        else:  # the host draws the next samples meanwhile
            inputs, *measures = self.encode_on_device(*(upload(part, device) for part in samples.for_encoding()))
        truth = samples.concentration_uM / self.unit_uM
        # A phantom's errors are small, and would be lost among tissue's. They count more nearly in µM than in percent.
        weight = np.where(samples.like_phantom, 4 * (truth.clip(0, 4) + 0.25) ** 0.6, 1)
        with_kinds = torch.cat([inputs.T, upload(samples.named, device)], 1)
        return Batch._make([with_kinds, *measures, upload(truth, device), upload(weight, device)])

    def stock(self, threads: int) -> None:
        """Have the samples for the next epoch ready. They depend only on the seed and its number."""
        pool = len(self.fits["full"].errors) // _EPOCHS_OF_A_POOL
        if pool == self._pool:
            return
        count = min(_POOL_VALUES // self.bands, self.options.epochs * EPOCH_SAMPLES)
        parts = math.ceil(count / _DRAWN_AT_ONCE)
        generators = np.random.default_rng([*self.seed, len(NETWORKS), pool]).spawn(parts)
        drawn = ordered_map(lambda rng: self.sampler.draw(_DRAWN_AT_ONCE, rng), generators, threads=threads)
        for index, part in enumerate(map(self._encode, drawn)):
            if self._pool is None and index == 0:
                rows = parts * _DRAWN_AT_ONCE
                self.training = Batch._make(values.new_empty(rows, *values.shape[1:]) for values in part)
            for stored, values in zip(self.training, part, strict=True):
                stored[index * _DRAWN_AT_ONCE : (index + 1) * _DRAWN_AT_ONCE] = values
        self._pool = pool

    def epoch(self, name: str) -> None:
        """Run one network's next epoch."""
        self.fits[name].epoch(self.training, self.validation)

    def model(self) -> ModelFile:
        """Return the finished model, with its uncertainty widened and its default network chosen on validation."""
        unwidened = ModelFile(METHOD, self._arrays(), self._details())
        arrays = dict(unwidened.arrays)
        errors_uM = {}
        for name in NETWORKS:
            errors_uM[name], arrays[f"relative_uncertainty/{name}"] = self._validated(unwidened, name)
        model = replace(unwidened, arrays=arrays)
        scores = {
            "validation_mae_uM": errors_uM if self.fold.validation else {},
            "limit_uM": self.novelty.limit_uM,
            "brightness_limits": self.novelty.gain_limits,
            "surrogate_misfit": self.sampler.virtual.misfit if self.sampler.virtual else None,
            "change_per_percent_reflectance": self._change_per_percent_reflectance(model),
        }
        return replace(model, details={**model.details, "scores": scores})

    def _arrays(self) -> Arrays:
        """Return a model's arrays, with nothing added to the networks' own uncertainty."""
        arrays: Arrays = {"wavelength_nm": self.study.wavelength_nm, "unit_uM": np.array(self.unit_uM)}
        groups = {"features": vars(self.features), "novelty": vars(self.novelty)}
        groups |= {name: fit.best for name, fit in self.fits.items()}
        for group, values in groups.items():
            arrays |= {f"{group}/{key}": value for key, value in values.items()}
        return arrays | {f"relative_uncertainty/{name}": np.array(0.0) for name in NETWORKS}

    def _validated(self, model: ModelFile, network: NetworkChoice) -> tuple[float, NDArray[Any]]:
        """Return a network's mean error in µM on the validation phantoms, and the relative uncertainty to add."""
        concentration, uncertainty = self._on_measured(model, network)
        error = np.abs(concentration - self.measured.concentration_uM)
        if not np.isfinite(error).all():
            raise DataError(f"{self.study.name}: training diverged; check the phantoms with 'hsqtool info'")
        # A few phantoms can show that the network is too sure of itself, but not the opposite.
        unstated = np.sqrt((error**2 - uncertainty**2).clip(0)) / np.maximum(concentration, self.novelty.blank_uM)
        unforeseen = _UNFORESEEN if self.options.augmentation.tissue else 0
        return float(error.mean()), np.hypot(np.quantile(unstated, COVERAGE), unforeseen)

    def _change_per_percent_reflectance(self, model: ModelFile) -> float:
        """Return the share by which the default network's result moves if the reflectance is 1% higher."""
        plain, _ = self._on_measured(model, "auto")
        brighter, _ = self._on_measured(model, "auto", reflectance_gain=1.01)
        return float(np.abs(brighter - plain).sum() / np.abs(plain).sum())

    def _on_measured(
        self, model: ModelFile, network: NetworkChoice, reflectance_gain: float = 1.0
    ) -> tuple[Float32s, Float32s]:
        """Return the concentration and its uncertainty in the validation phantoms' pixels."""
        predictor = Predictor.from_file(model, network)
        glow, bounce = self.measured.by_band()
        bands = predictor.pixels(glow.T, bounce.T * reflectance_gain, max_novelty=np.inf)
        return bands[:, 0], bands[:, 1]

    def _details(self) -> dict[str, Any]:
        study = self.sampler.study
        full, compact = (min(self.fits[name].errors) for name in NETWORKS)
        return {
            "architecture": self.architecture,
            "conditions": study.model_conditions,
            "unlit_bands": study.unlit,
            "network": "compact" if compact <= (1 + COMPACT_TOLERANCE) * full else "full",
            "tissue": self.options.augmentation.tissue,
            "tissue_kinds": list(KINDS),
            "knows_scattering": study.knows_scattering,
            "training_range": {
                "concentration_uM": [study.concentration_uM.min(), study.concentration_uM.max()],
                "reflectance": [study.reflectance.min(), study.reflectance.max()],
            },
        }
