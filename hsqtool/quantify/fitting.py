"""The optimisation loop of one network, an epoch at a time, with a state that can be stored."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hsqtool.quantify.features import decode

COVERAGE = 0.68
_DEVICE_VALUES_AT_ONCE = 5 << 20
Arrays = dict[str, NDArray[Any]]


class Batch(NamedTuple):
    """Encoded samples. `truth` is in units of the typical concentration; `weight` is each one's share of the loss."""

    inputs: Tensor
    signal: Tensor
    level: Tensor
    truth: Tensor
    weight: Tensor

    def take(self, index: Tensor | slice) -> "Batch":
        """Return some of the samples."""
        return Batch(*(part[index] for part in self))


def weights_of(network: nn.Module) -> Arrays:
    """Return a copy of a network's weights."""
    return {name: value.numpy(force=True).copy() for name, value in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    """Set a network's weights."""
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


def outputs(network: nn.Module, inputs: Tensor) -> Tensor:
    """Return a network's outputs, ``(output, pixel)``."""
    at_once = 512 if inputs.is_cpu else _DEVICE_VALUES_AT_ONCE // inputs.shape[1]
    with torch.no_grad():
        return torch.cat([network.eval()(part) for part in inputs.split(at_once)]).T


def estimate(network: nn.Module, samples: Batch) -> Tensor:
    """Return the concentration that a network gives for each sample."""
    return decode(outputs(network, samples.inputs), samples.signal, samples.level)[0]


class Fit:
    """Adam with ReduceLROnPlateau, keeping the weights that did best on the validation samples.

    The rate also falls linearly to zero over the run, so that a short run ends converged. With a
    `teacher`, its concentrations are most of the target at first, and the true ones by the end.
    """

    def __init__(
        self, network: nn.Module, *, epochs: int, steps: int, batch_size: int, rate: float, seed: tuple[int, ...]
    ) -> None:
        self.network, self.epochs, self.steps, self.batch_size, self.seed = network, epochs, steps, batch_size, seed
        self.optimiser = torch.optim.Adam(network.parameters(), rate, betas=(0.9, 0.99), fused=True)
        self.scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
            self.optimiser, factor=0.5, patience=6, min_lr=rate / 8
        )
        self.errors: list[float] = []
        self.best = weights_of(network)

    @property
    def done(self) -> bool:
        """Whether every epoch has run."""
        return len(self.errors) == self.epochs

    def epoch(self, training: Batch, validation: Batch, teacher: Tensor | None = None) -> None:
        """Run the next epoch. Its batches depend only on the seed and its number."""
        group, first = self.optimiser.param_groups[0], len(self.errors) * self.steps
        rate, rng = group["lr"], np.random.default_rng([*self.seed, len(self.errors)])
        self.network.train()
        draws = torch.from_numpy(rng.integers(len(training.truth), size=(self.steps, self.batch_size)))
        for step, index in enumerate(draws.to(training.truth.device), first):  # no step waits for the device
            left = 1 - step / (self.epochs * self.steps)
            group["lr"] = rate * min(1, (step + 1) / 100) * left
            batch = training.take(index)
            concentration, uncertainty = decode(self.network(batch.inputs).T, batch.signal, batch.level)
            error = miss = (concentration - batch.truth).abs()
            if teacher is not None:
                miss = torch.lerp(error, (concentration - teacher[index]).abs(), 0.1 + 0.6 * left)
            excess = ((error.detach() + 1e-4) / uncertainty).log()
            quantile_loss = torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess)
            self.optimiser.zero_grad()
            (batch.weight * miss + 0.02 * quantile_loss).mean().backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 5.0, foreach=True)
            self.optimiser.step()
        group["lr"] = rate
        score = float((estimate(self.network, validation) - validation.truth).abs().mean())
        if score < min(self.errors, default=np.inf):
            self.best = weights_of(self.network)
        self.errors.append(score)
        self.scheduler.step(score)

    def best_network(self) -> nn.Module:
        """Return the network with its best weights. No epoch may follow."""
        load_weights(self.network, self.best)
        return self.network

    def state(self) -> Arrays:
        """Return everything that `resume` needs."""
        arrays = {f"now/{name}": value for name, value in weights_of(self.network).items()}
        arrays |= {f"best/{name}": value for name, value in self.best.items()}
        for number, moments in self.optimiser.state_dict()["state"].items():
            arrays |= {f"adam/{number}/{name}": value.numpy(force=True).copy() for name, value in moments.items()}
        counters = {
            "errors": self.errors,
            "rate": self.optimiser.param_groups[0]["lr"],
            "scheduler": self.scheduler.state_dict(),
        }
        return arrays | {"counters": np.array(json.dumps(counters))}

    def resume(self, state: Arrays) -> None:
        """Go on exactly where `state` was taken."""
        counters, optimiser = json.loads(str(state["counters"])), self.optimiser.state_dict()
        load_weights(self.network, {name: state[f"now/{name}"] for name in self.best})
        self.best, self.errors = {name: state[f"best/{name}"] for name in self.best}, counters["errors"]
        for path in (path for path in state if path.startswith("adam/")):
            _, number, name = path.split("/")
            optimiser["state"].setdefault(int(number), {})[name] = torch.tensor(state[path])
        optimiser["param_groups"][0]["lr"] = counters["rate"]
        self.optimiser.load_state_dict(optimiser)
        self.scheduler.load_state_dict(counters["scheduler"])
