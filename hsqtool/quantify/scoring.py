"""Scores of a method on phantoms that it has not seen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.numerics.scores import error_scores
from hsqtool.quantify.study import Study


def score(study: Study, concentration: NDArray[Any], **shares: NDArray[np.bool_]) -> dict[str, Any]:
    """Score one estimate per pixel of ``study.pixels``. Each of `shares` is reported as a fraction of the pixels."""
    owner = study.pixels[2]
    overall = error_scores(concentration, study.concentration_uM[owner])
    each = []
    for index, phantom in enumerate(study.phantoms):
        own = error_scores(concentration[owner == index], phantom.concentration_uM)
        each.append(
            {
                "name": phantom.name,
                "true_uM": phantom.concentration_uM,
                "mean_uM": phantom.concentration_uM + own["bias"],
                "mae_uM": own["mae"],
            }
        )
    scores = {f"{key}_uM": overall[key] for key in ("mae", "rmse", "bias")} | {"correlation": overall["correlation"]}
    return scores | {key: float(flags.mean()) for key, flags in shares.items()} | {"phantoms": each}


def brief(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return scores without the list of phantoms."""
    return {key: value for key, value in scores.items() if key != "phantoms"}


def across_folds(
    leave_out: str, folds: Mapping[str, Mapping[str, Mapping[str, Any]]], methods: Sequence[str]
) -> dict[str, Any]:
    """Return a cross-validation report from each fold's scores by method. Its error is the mean over phantoms."""
    errors = {
        method: [row["mae_uM"] for fold in folds.values() for row in fold[method]["phantoms"]] for method in methods
    }
    return {
        "leave_out": leave_out,
        "mae_uM": {method: float(np.mean(values)) for method, values in errors.items()},
        "folds": folds,
    }
