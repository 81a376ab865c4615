"""Running a small dense network with NumPy alone."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Layer = tuple[NDArray[np.float32], NDArray[np.float32]]
"""A weight matrix, ``(output, input)``, and its biases."""


def layers_in(weights: Mapping[str, NDArray[np.float32]]) -> list[Layer]:
    """Return the layers of a stored ``torch.nn.Sequential``, whose arrays are ``0.weight``, ``0.bias``, ..."""
    numbers = sorted({int(name.partition(".")[0]) for name in weights})
    return [(weights[f"{number}.weight"], weights[f"{number}.bias"]) for number in numbers]


def run_dense(layers: Sequence[Layer], inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Apply layers, with ReLU between them, to ``(feature, sample)`` inputs.

    Examples
    --------
    >>> absolute = [(np.float32([[1], [-1]]), np.zeros(2, "f4")), (np.float32([[1, 1]]), np.zeros(1, "f4"))]
    >>> run_dense(absolute, np.float32([[-2, 3]])).tolist()
    [[2.0, 3.0]]
    """
    shift = np.zeros(len(inputs), np.float32)
    for weight, bias in layers[:-1]:
        # relu(x + b) = max(x, -b) + b, and the next layer adds that b: one pass less over the data.
        shift = weight @ shift + bias
        inputs = weight @ inputs
        np.maximum(inputs, -shift[:, None], out=inputs)
    weight, bias = layers[-1]
    return weight @ inputs + (weight @ shift + bias)[:, None]
