"""Concentration, uncertainty and novelty from a trained network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.model import ModelFile
from hsqtool.cube.parallel import ordered_map
from hsqtool.numerics.network import layers_in, run_dense
from hsqtool.quantify import conditions
from hsqtool.quantify.features import Features, Floats, decode, empty_rows
from hsqtool.quantify.novelty import Novelty

if TYPE_CHECKING:
    from hsqtool.quantify.device import Streams

METHOD = "hsqfnet"
BANDS = ("concentration_uM", "uncertainty_uM", "novelty")
Network = Literal["auto", "compact", "full"]
_VALUES_AT_ONCE, _DEVICE_VALUES_AT_ONCE = 1 << 17, 1 << 21


@dataclass(frozen=True)
class Predictor:
    """One of a model's two networks, ready to run."""

    model: ModelFile
    network: str
    features: Features
    novelty: Novelty
    run: Callable[[Floats], Floats]
    streams: "Streams | None" = None

    @classmethod
    def from_file(cls, model: ModelFile, network: Network = "auto") -> "Predictor":
        """Load a network. ``auto`` is the one that training chose; only ``full`` imports torch."""
        if model.method != METHOD:
            raise DataError(
                f"{model.name}: is a model for {model.method}; make one with 'train', or use 'correct-dualband'"
            )
        with reading(model.name, "a network model"):
            chosen = model.details["network"] if network == "auto" else network
            if chosen == "full":
                run = partial(_run_on_host, _torch_network(model, chosen, "cpu"))
            else:
                run = partial(run_dense, layers_in(model.group("compact")))
            predictor = cls(model, chosen, Features(**model.group("features")), Novelty(**model.group("novelty")), run)
            predictor.pixels(*np.ones((2, 1, len(model.arrays["wavelength_nm"])), np.float32))  # finds missing parts
        return predictor

    def on(self, device: str) -> "Predictor":
        """Return a copy that does all its arithmetic on a torch device. ``cpu`` keeps NumPy; ``cpu:0`` is torch's."""
        if device == "cpu":
            return self
        from hsqtool.quantify.device import Streams, moved, use_exact_arithmetic

        use_exact_arithmetic()
        parts: dict[str, Any] = {name: moved(getattr(self, name), device) for name in ("features", "novelty")}
        return replace(self, **parts, run=_torch_network(self.model, self.network, device), streams=Streams(device))

    def _bands(self, glow: Floats, bounce: Floats, *, max_novelty: float) -> Floats:
        """Return the `BANDS` of ``(band, pixel)`` arrays or tensors."""
        encoded, out = self.features.encode(glow, bounce), empty_rows(len(BANDS), glow)
        concentration, uncertainty = decode(self.run(encoded.inputs), encoded.signal, encoded.level)
        unit = float(self.model.arrays["unit_uM"])
        out[0] = concentration * unit
        out[1] = uncertainty * (unit * float(self.model.arrays[f"uncertainty_scale/{self.network}"]))
        self.novelty.judge(out, encoded, bounce, max_novelty)
        return out

    def pixels(self, fluorescence: Floats, reflectance: Floats, *, max_novelty: float = 1.0) -> Floats:
        """Return the three `BANDS` for ``(..., band)`` spectra that are on the model's scale and wavelengths.

        Concentration and uncertainty are NaN where novelty is above `max_novelty`, except in pixels
        that are unfamiliar only in reflectance and show no photosensitizer.
        """
        bands = fluorescence.shape[-1]
        glow, bounce = (np.moveaxis(array, -1, 0).reshape(bands, -1) for array in (fluorescence, reflectance))
        out, work = np.empty((3, glow.shape[1]), np.float32), partial(self._bands, max_novelty=max_novelty)
        step = max(256, (_DEVICE_VALUES_AT_ONCE if self.streams else _VALUES_AT_ONCE) // bands)
        parts = [slice(start, start + step) for start in range(0, glow.shape[1], step)]

        def fill(part: slice) -> None:
            spectra = glow[:, part], bounce[:, part]
            out[:, part] = self.streams(work, *spectra) if self.streams else work(*spectra)

        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            list(ordered_map(fill, parts, threads=self.streams.count if self.streams and len(parts) > 1 else 1))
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
        pixels = _Checked(self) if self.streams else self.pixels
        return glow.derive(partial(pixels, max_novelty=max_novelty), bounce, meta=meta, bands=3)


class _Checked:
    """A device's `Predictor.pixels`. A few of each block are compared with the CPU's, until familiar ones agree."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.agreed = predictor, False
        self.host = Predictor.from_file(predictor.model, cast(Network, predictor.network))

    def __call__(self, glow: Floats, bounce: Floats, *, max_novelty: float) -> Floats:
        result = self.predictor.pixels(glow, bounce, max_novelty=max_novelty)
        if not self.agreed:
            few = np.unravel_index(np.linspace(0, result[..., 0].size - 1, 256, dtype=np.intp), result.shape[:-1])
            expected = self.host.pixels(glow[few], bounce[few], max_novelty=max_novelty)
            familiar = expected[:, 2] < 0.9 * min(1, max_novelty)
            tolerance = 0.01 * float(self.host.model.arrays["unit_uM"])
            if not np.allclose(result[few][familiar, 0], expected[familiar, 0], rtol=0.01, atol=tolerance):
                raise DataError("the GPU's concentrations differ from the CPU's; use --device cpu")
            self.agreed |= bool(familiar.any())
        return result


def _torch_network(model: ModelFile, name: str, device: str) -> Callable[[Any], Any]:
    import torch

    from hsqtool.quantify.fitting import load_weights, outputs
    from hsqtool.quantify.networks import HSQFNet, compact_network

    torch.set_num_threads(1)  # blocks run on threads already
    bands = len(model.arrays["wavelength_nm"])
    network = HSQFNet(bands, **model.details["architecture"]) if name == "full" else compact_network(bands)
    load_weights(network, model.group(name))
    network.to(device)
    return lambda inputs: outputs(network, torch.as_tensor(inputs).T)


def _run_on_host(network: Callable[[Any], Any], inputs: Floats) -> Floats:
    return network(inputs).numpy()
