"""The facts that ``info`` shows."""

from typing import Any

import numpy as np

from hsqtool.cube.core import Block, Cube
from hsqtool.cube.inputs import Source
from hsqtool.cube.parallel import Progress
from hsqtool.cube.saturation import all_finite


def summarise(cube: Cube, *, threads: int | None = None, progress: Progress | None = None) -> dict[str, Any]:
    """Return a cube's metadata, its counts of invalid and saturated values, and the range of the finite ones."""

    saturation = cube.saturation()

    def survey(rows: slice, block: Block) -> tuple[int, int, float, float]:
        finite = block if all_finite(block) else block[np.isfinite(block)]
        if not finite.size:
            return block.size, 0, np.inf, -np.inf
        low, high = finite.min().item(), finite.max().item()
        clipped = saturation.find(finite, high)
        return block.size - finite.size, 0 if clipped is None else int(clipped.sum()), low, high

    invalid, clipped, lows, highs = zip(*cube.map_blocks(survey, threads=threads, progress=progress), strict=True)
    facts: dict[str, Any] = {"shape": list(cube.shape), "dtype": cube.dtype.name}
    facts |= {"quantity": None, "units": None, "wavelength_nm": None}
    facts |= {"invalid": sum(invalid), "saturated": sum(clipped), "minimum": min(lows), "maximum": max(highs)}
    if cube.meta.extra:
        facts["extra"] = {
            name: f"shape {array.shape}" if array.ndim else array.item() for name, array in cube.meta.extra.items()
        }
    return facts | cube.meta.replace(extra={}).to_json()


def summarise_model(source: Source) -> dict[str, Any]:
    """Return what a model records about itself."""
    from hsqtool.cube.model import read_model

    model = read_model(source)
    wavelengths = model.arrays.get("wavelength_nm")
    facts = {
        "kind": "model",
        "method": model.method,
        "wavelength_nm": None if wavelengths is None else wavelengths.tolist(),
    }
    return facts | dict(model.details) | {"history": list(model.history)}
