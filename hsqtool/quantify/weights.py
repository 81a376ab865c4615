"""A stored model's weights: as 1.0.0 wrote them, and fixed for one kind of tissue."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.model import ModelFile
from hsqtool.optics.tissue_kinds import KINDS
from hsqtool.quantify.defaults import DRIFT
from hsqtool.quantify.features import STATED

Arrays = dict[str, NDArray[Any]]
NETWORKS: Final = ("full", "compact")
_DENSE_PART = {"full": "head.", "compact": ""}
"""How the names of a network's three dense layers start. They go on with 0, 2 and 4."""
_UNTRAINED_FOR_TISSUE = 1.0
"""The relative uncertainty of a model from 1.0.0, which reads about half the concentration in tissue."""
_OUTPUTS_FROM = [0, 1, 2, 2]
"""The output of a network from 1.0.0 that each of today's is copied from."""


def for_tissue(weights: Mapping[str, NDArray[Any]], network: str, kinds: Sequence[str], tissue: str | None) -> Arrays:
    """Return a network without its inputs for the `kinds` of tissue. That of `tissue` is held at 1, in the biases."""
    weight, bias = (f"{_DENSE_PART[network]}0.{part}" for part in ("weight", "bias"))
    features, named = np.split(weights[weight], [weights[weight].shape[1] - len(kinds)], axis=1)
    added = 0 if tissue is None else named[:, kinds.index(tissue)]
    return {**weights, weight: np.ascontiguousarray(features), bias: weights[bias] + added}


def upgraded(model: ModelFile) -> ModelFile:
    """Return a model in today's layout. One from 1.0.0 keeps its concentrations, and gets a wider uncertainty.

    Its networks gain inputs that they ignore, and the uncertainty that they state counts as noise. It gets no estimate
    of a factor on the reflectance, since that is fitted to training samples, which it does not hold.
    """
    if "tissue_kinds" in model.details:
        return model
    arrays = dict(model.arrays)
    drift = 100 * DRIFT * model.details["scores"]["change_per_percent_reflectance"]
    for network in NETWORKS:
        first, last = (f"{network}/{_DENSE_PART[network]}{number}" for number in (0, 4))
        arrays[f"{first}.weight"] = np.pad(arrays[f"{first}.weight"], [(0, 0), (0, STATED + len(KINDS))])
        scale = float(arrays.pop(f"uncertainty_scale/{network}"))
        bias = arrays[f"{last}.bias"] + np.array([0, 0, math.log(scale)], np.float32)
        arrays[f"{last}.bias"] = bias[_OUTPUTS_FROM]
        arrays[f"{last}.weight"] = arrays[f"{last}.weight"][_OUTPUTS_FROM]
        arrays[f"relative_uncertainty/{network}"] = np.array(math.hypot(_UNTRAINED_FOR_TISSUE, drift))
    arrays["novelty/gain_weights"] = np.zeros(len(arrays["wavelength_nm"]) + 1, np.float32)
    arrays["novelty/log_gain_limits"] = np.array([-1, 1], np.float32)
    lacking = {"tissue": False, "knows_scattering": False, "from_1_0_0": True}
    return replace(model, arrays=arrays, details={**model.details, **lacking, "tissue_kinds": list(KINDS)})
