"""Error scores of estimates against known values."""

import numpy as np
from numpy.typing import ArrayLike


def error_scores(estimate: ArrayLike, truth: ArrayLike) -> dict[str, float]:
    """Return ``mae``, ``rmse``, ``bias`` and ``correlation`` over the pairs without NaN; NaN if undefined.

    Examples
    --------
    >>> error_scores([1.0, 3.0, np.nan], [2.0, 4.0, 5.0])
    {'mae': 1.0, 'rmse': 1.0, 'bias': -1.0, 'correlation': 1.0}
    """
    pairs = np.array(np.broadcast_arrays(estimate, truth), float).reshape(2, -1)
    pairs = pairs[:, np.isfinite(pairs).all(0)]
    if not pairs.size:
        return dict.fromkeys(("mae", "rmse", "bias", "correlation"), np.nan)
    error, centred = pairs[0] - pairs[1], pairs - pairs.mean(1, keepdims=True)
    spread = np.sqrt(np.prod(np.square(centred).sum(1))) if np.ptp(pairs, axis=1).all() else np.nan
    return {
        "mae": float(np.abs(error).mean()),
        "rmse": float(np.sqrt(np.square(error).mean())),
        "bias": float(error.mean()),
        "correlation": float(centred[0] @ centred[1] / spread),
    }
