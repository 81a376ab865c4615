"""Keeping a training run through an interruption."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from hsqtool import __version__
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.model import ModelFile, read_model, write_model
from hsqtool.quantify.study import Study
from hsqtool.quantify.weights import Arrays


class Checkpoint:
    """The state of a run in a file. It is used only by a run with the same data, options and version."""

    def __init__(self, path: Path | None, study: Study, start: ModelFile | None, *choices: object) -> None:
        recipes = [(phantom.recipe, phantom.musp_per_mm) for phantom in study.phantoms]
        digest = hashlib.sha256(repr((__version__, choices, recipes, study.setup)).encode())
        for array in (
            *study.pixels,
            study.concentration_uM,
            study.wavelength_nm,
            *(start.arrays.values() if start else ()),
        ):
            digest.update(np.asarray(array).tobytes())
        self.path, self.key, self.saved_at = path, digest.hexdigest(), time.monotonic()
        self.file = ModelFile("checkpoint", {}, {"key": self.key, "scores": {}})
        if path and path.exists():
            found = read_model(path)
            if found.method != "checkpoint":
                raise DataError(f"{path}: is in the way of training's checkpoint; move it")
            if found.details["key"] == self.key:
                self.file = found
            note(
                f"resuming from {path}"
                if self.file is found
                else f"{path} is from other data or options; starting anew"
            )

    def keep(self, states: Mapping[int, Arrays]) -> None:
        """Take the states of the folds that are running, and save them now and then. The main fold's stays."""
        arrays = {key: value for key, value in self.file.arrays.items() if key.startswith("0/")}
        arrays |= {f"{number}/{key}": value for number, state in states.items() for key, value in state.items()}
        self.file = replace(self.file, arrays=arrays)
        if time.monotonic() - self.saved_at > 10:
            self.save()

    def save(self) -> None:
        """Write the file, if there is anything to keep."""
        if self.path and self.file.arrays:
            write_model(self.file, self.path, force=True)
            self.saved_at = time.monotonic()
