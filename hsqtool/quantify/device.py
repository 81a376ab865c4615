"""Moving arrays to a torch device, and keeping it busy. Only page-locked memory is particular to CUDA."""

import dataclasses
import queue
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def use_exact_arithmetic() -> None:
    """Keep cuDNN from rounding convolutions to TF32's 10 bits, as it would, and from varying between runs."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True


def upload(array: NDArray[Any], device: str) -> Tensor:
    """Start copying an array to the device as float32, on the current stream, in the order in which it is stored."""
    if array.ndim == 2 and array.strides[0] < array.strides[1]:
        return upload(array.T, device).T
    staged = torch.empty(array.shape, dtype=torch.float32, pin_memory=torch.device(device).type == "cuda")
    np.copyto(staged.numpy(), array)
    return staged.to(device, non_blocking=True)


def moved[Stored](stored: Stored, device: str) -> Stored:
    """Return a dataclass with its arrays on the device, ready for any stream. Single numbers stay on the host."""
    fields = {
        name: torch.tensor(array, device=device) if array.ndim else array.item() for name, array in vars(stored).items()
    }
    return dataclasses.replace(stored, **fields)  # type: ignore[type-var]


class DeviceStreams:
    """Runs functions on a device. Calls from several threads take separate streams, so copies overlap with work."""

    count = 4

    def __init__(self, device: str) -> None:
        self.device = device
        self._module = torch.get_device_module(device)
        self._free: queue.Queue[Any] = queue.Queue()
        for _ in range(self.count):
            self._free.put(self._module.Stream())

    def __call__(self, function: Callable[..., Any], *arrays: NDArray[Any]) -> NDArray[np.float32]:
        """Return ``function(*arrays)``, computed on the device."""
        stream = self._free.get()
        try:
            with self._module.stream(stream):
                return function(*(upload(array, self.device) for array in arrays)).numpy(force=True)
        finally:
            self._free.put(stream)
