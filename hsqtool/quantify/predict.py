"""Concentration, uncertainty and novelty from a trained network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.model import ModelFile
from hsqtool.numerics.network import layers_in, run_dense
from hsqtool.quantify import conditions
from hsqtool.quantify.features import Encoded, Features, Floats, decode
from hsqtool.quantify.novelty import Novelty

METHOD = "hsqfnet"
BANDS = ("concentration_uM", "uncertainty_uM", "novelty")
Network = Literal["auto", "compact", "full"]
_VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Predictor:
    """One of a model's two networks, ready to run."""

    model: ModelFile
    network: str
    features: Features
    novelty: Novelty
    run: Callable[[Floats], Floats]

    @classmethod
    def from_file(cls, model: ModelFile, network: Network = "auto") -> "Predictor":
        """Load a network. ``auto`` is the one that training chose; only ``full`` imports torch."""
        if model.method != METHOD:
            raise DataError(
                f"{model.name}: is a model for {model.method}; make one with 'train', or use 'correct-dualband'"
            )
        with reading(model.name, "a network model"):
            chosen = model.details["network"] if network == "auto" else network
            run = _full_network(model) if chosen == "full" else partial(run_dense, layers_in(model.group("compact")))
            predictor = cls(model, chosen, Features(**model.group("features")), Novelty(**model.group("novelty")), run)
            predictor.pixels(*np.ones((2, 1, len(model.arrays["wavelength_nm"])), np.float32))  # finds missing parts
        return predictor

    def _estimate(self, encoded: Encoded) -> tuple[Floats, Floats]:
        concentration, uncertainty = decode(self.run(encoded.inputs), encoded.signal, encoded.level)
        unit = float(self.model.arrays["unit_uM"])
        return concentration * unit, uncertainty * (
            unit * float(self.model.arrays[f"uncertainty_scale/{self.network}"])
        )

    def pixels(self, fluorescence: Floats, reflectance: Floats, *, max_novelty: float = 1.0) -> Floats:
        """Return the three `BANDS` for ``(..., band)`` spectra that are on the model's scale and wavelengths.

        Concentration and uncertainty are NaN where novelty is above `max_novelty`, except in pixels
        that are unfamiliar only in reflectance and show no photosensitizer.
        """
        bands = fluorescence.shape[-1]
        glow, bounce = (np.moveaxis(array, -1, 0).reshape(bands, -1) for array in (fluorescence, reflectance))
        out, step = np.empty((3, glow.shape[1]), np.float32), max(256, _VALUES_AT_ONCE // bands)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for start in range(0, glow.shape[1], step):
                part = slice(start, start + step)
                encoded = self.features.encode(glow[:, part], bounce[:, part])
                out[:2, part] = self._estimate(encoded)
                self.novelty.judge(out[:, part], encoded, bounce[:, part], max_novelty)
        return out.T.reshape(*fluorescence.shape[:-1], 3)

    def predict(self, fluorescence: Cube, reflectance: Cube | None, *, max_novelty: float = 1.0) -> Cube:
        """Return the cube of `BANDS`, after checking that the scans belong with each other and the model."""
        model, wavelength_nm = self.model, self.model.arrays["wavelength_nm"]
        glow = conditions.on_scale_of(fluorescence, model.details["conditions"], model.name)
        glow = conditions.at_bands(glow, wavelength_nm, model.name, unlit=model.details["unlit_bands"])
        if not model.details["architecture"]["reflectance"]:
            bounce = glow.derive(np.ones_like)
        elif reflectance is None:
            raise DataError(f"{model.name}: needs the reflectance scan; give it with --reflectance")
        else:
            bounce = conditions.at_bands(
                conditions.as_reflectance(reflectance, fluorescence), wavelength_nm, model.name
            )
        meta = glow.meta.for_result(
            quantity="concentration", units="uM", band_name=BANDS, extra={"network": self.network}
        )
        return glow.derive(partial(self.pixels, max_novelty=max_novelty), bounce, meta=meta, bands=3)


def _full_network(model: ModelFile) -> Callable[[Floats], Floats]:
    import torch

    from hsqtool.quantify.fitting import load_weights, outputs
    from hsqtool.quantify.networks import HSQFNet

    torch.set_num_threads(1)  # blocks run on threads already
    network = HSQFNet(len(model.arrays["wavelength_nm"]), **model.details["architecture"])
    load_weights(network, model.group("full"))
    return lambda inputs: outputs(network, torch.from_numpy(inputs.T)).numpy()
