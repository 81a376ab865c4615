"""Merging runs of one scene that were traced with different seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError

_SCENE_EXTRAS = ("mua_per_mm", "mus_per_mm", "g", "n", "thickness_mm")


def _runs(cube: Cube) -> list[dict[str, Any]]:
    """Return the options of the runs that a result holds."""
    runs = [step["options"] for step in cube.meta.history if step.get("command") == "mc-simulate"]
    if not runs or not {"photons", "standard_error"} <= cube.meta.extra.keys():
        raise DataError(f"{cube.name}: is not an unchanged result of mc-simulate, with its photon counts and errors")
    return runs


def _scene(cube: Cube) -> object:
    import tomllib

    settings = tomllib.loads(_runs(cube)[0]["scene_text"]) | {"photons": None}
    properties = [cube.meta.extra[key].tolist() for key in _SCENE_EXTRAS if key in cube.meta.extra]
    return repr((sorted(settings.items()), properties, cube.meta.quantity, cube.shape))


def merge_runs(cubes: Sequence[Cube]) -> Cube:
    """Return the mean weighted by photons, with its ``standard_error`` and ``photons``. Other extras are dropped.

    The history keeps every run, so that merged results can be merged again and no seed counts twice.
    """
    seeds: dict[int, str] = {}
    for cube in cubes:
        if _scene(cube) != _scene(cubes[0]):
            raise DataError(
                f"{cube.name}: is from another scene than {cubes[0].name}; only the seed and photons may differ"
            )
        for run in _runs(cube):
            if run["seed"] in seeds:
                raise DataError(f"{cube.name}: has the seed of {seeds[run['seed']]}, so photons would count twice")
            seeds[run["seed"]] = cube.name

    def total(arrays: Any) -> NDArray[np.float64]:
        return np.nansum(list(arrays), axis=0)  # a fibre that no photon of a run reached is NaN there, and adds nothing

    photons = [cube.meta.extra["photons"] for cube in cubes]
    count, values = total(photons), [cube.load() for cube in cubes]
    reached = np.where(np.isnan(values).all(0), np.nan, 1)
    mean = reached * total(n * value.astype(float) for n, value in zip(photons, values, strict=True)) / count
    error = (
        reached
        * np.sqrt(total((n * c.meta.extra["standard_error"]) ** 2 for n, c in zip(photons, cubes, strict=True)))
        / count
    )
    extra = {key: cubes[0].meta.extra[key] for key in _SCENE_EXTRAS if key in cubes[0].meta.extra}
    history = tuple(step for cube in cubes for step in cube.meta.history)
    meta = cubes[0].meta.replace(extra=extra | {"photons": count, "standard_error": error}, history=history)
    return Cube.from_array(mean, meta, name=cubes[0].name)
