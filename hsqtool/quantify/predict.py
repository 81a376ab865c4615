"""Concentration, uncertainty and novelty from a trained network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from hsqtool.cube import errors
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note, refuse_misuse
from hsqtool.cube.model import ModelFile
from hsqtool.cube.parallel import ordered_map
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions, read_mask
from hsqtool.cube.result import Result
from hsqtool.cube.writer import with_step
from hsqtool.numerics.network import layers_in, run_dense
from hsqtool.quantify import conditions
from hsqtool.quantify.defaults import MAP_ERROR, MAX_NOVELTY, DeviceChoice, NetworkChoice
from hsqtool.quantify.device_choice import check_device, for_networks, prediction_repays_gpu
from hsqtool.quantify.features import Features, Float32s, decode, empty_rows, library_of
from hsqtool.quantify.models import ModelLike, open_model
from hsqtool.quantify.novelty import Novelty
from hsqtool.quantify.scattering import check_error, number_or_cube, plausible, stated
from hsqtool.quantify.setup import NO_SCATTERING
from hsqtool.quantify.weights import Arrays, for_tissue, upgraded

if TYPE_CHECKING:
    from hsqtool.quantify.device import DeviceStreams

METHOD = "hsqfnet"
BANDS = ("concentration_uM", "uncertainty_uM", "novelty", "shared_uncertainty_uM")
_VALUES_AT_ONCE = 1 << 17
_DEVICE_VALUES_AT_ONCE = 1 << 21
_LEAST_SHARED = 0.3
"""Of the uncertainty. Where noise is nearly all of it, what is left cannot be told by subtraction."""
_COMPARED_PIXELS, _DEVICE_TOLERANCE = 256, 0.01
"""This many pixels of a block must agree with the CPU's to this share, plus this share of the typical concentration."""
_REMEDY = (
    "the scans may be unlike the phantoms, or the white may have had another exposure or distance than the lamp scan;"
    " --max-novelty inf shows its novelty"
)


def predict(
    source: CubeLike,
    *,
    reflectance: CubeLike | None = None,
    model: ModelLike,
    tissue: str | None = None,
    musp_per_mm: float | CubeLike | None = None,
    musp_error: float | None = None,
    network: NetworkChoice = "auto",
    max_novelty: float = MAX_NOVELTY,
    mask: CubeLike | None = None,
    device: DeviceChoice = "auto",
    reading: ReadOptions = AS_STATED,
    threads: int | None = None,
) -> Result:
    """Map photosensitizer concentration with a trained network.

    Exposure, gain, irradiance and standard must each be known for both the scan and the model's phantoms, or for
    neither.

    Parameters
    ----------
    source, reflectance
        Calibrated fluorescence, and reflectance of the same pixels as a fraction: shape (row, column, band). Only a
        network that was trained without reflectance does without it.
    model
        From `train`: its result, a `ModelFile` or a path.
    tissue
        A name in `optics.tissue_kinds.KINDS`. By default the sample may be any tissue, or a phantom.
    musp_per_mm
        Reduced scattering at 500 nm: a number, a map of shape (row, column), or a result of `invert_layers`.
    musp_error
        Its relative standard deviation. By default `MAP_ERROR` for a map, and otherwise `ONE_PLACE_ERROR`.
    network
        ``compact``, ``full``, or the one that training chose. On the CPU the compact one does not import torch.
    max_novelty
        Above this, all but the novelty are NaN, except where only the reflectance is unfamiliar and no dye shows.
    mask
        An image that is zero where pixels are to be NaN.
    device, threads
        ``auto`` takes a GPU if there is one, and the scan would keep this many threads busy for some seconds.

    Returns
    -------
    Result
        The bands are ``concentration_uM``; ``uncertainty_uM``, which about 68% of errors are within; ``novelty``, 1 at
        the edge of the training data; and ``shared_uncertainty_uM``, the part that does not average away. A pixel is
        NaN if a band that is used is. The figures name the device and the network.
    """
    check_device(device)
    check_error(musp_per_mm, musp_error)
    refuse_misuse(
        (network not in get_args(NetworkChoice), f"--network is auto, compact or full, not {network}"),
        (not max_novelty >= 0, f"--max-novelty must be zero or more, not {max_novelty}"),
    )
    predictor = Predictor.from_file(open_model(model), network, tissue=tissue)
    fluorescence = reading.open(source)
    values = math.prod(fluorescence.shape[:2]) * len(predictor.model.arrays["wavelength_nm"])
    repays = prediction_repays_gpu(network=predictor.network, values=values, threads=threads)
    place = for_networks(device, repays=repays)
    cube = predictor.on(place).predict(
        fluorescence,
        None if reflectance is None else reading.open_beside(reflectance),
        musp_per_mm=None if musp_per_mm is None else number_or_cube(musp_per_mm),
        musp_error=musp_error,
        max_novelty=max_novelty,
    )
    if mask is not None:
        cube = cube.where(read_mask(mask, fluorescence)).with_meta(extra=cube.meta.extra)
    note(f"running the {predictor.network} network")
    chosen = {"device": place, "network": predictor.network}
    return Result(cube=with_step(cube, "predict", **chosen), figures=chosen, judged_bands=1, remedy=_REMEDY)


@dataclass(frozen=True)
class Predictor:
    """One of a model's two networks, ready to run on one kind of tissue, or on any."""

    model: ModelFile
    network: NetworkChoice
    tissue: str | None
    features: Features
    novelty: Novelty
    run: Callable[[Float32s], Float32s]
    streams: "DeviceStreams | None" = None

    @classmethod
    def from_file(cls, model: ModelFile, network: NetworkChoice = "auto", *, tissue: str | None = None) -> "Predictor":
        """Load a network. ``auto`` is the one that training chose; only ``full`` imports torch.

        `tissue` is a name in `optics.tissue_kinds.KINDS`. Without it, the sample may be any tissue or a phantom.
        """
        if model.method != METHOD:
            raise DataError(
                f"{model.name}: is a model for {model.method}; make one with 'train', or use 'correct-dualband'"
            )
        with errors.reading(model.name, "a network model"):
            model = upgraded(model)
        if tissue and not model.details["tissue"]:
            raise DataError(f"{model.name}: has not learnt kinds of tissue; train it again, without --no-tissue")
        if tissue and tissue not in model.details["tissue_kinds"]:
            raise DataError(f"{model.name}: knows {', '.join(model.details['tissue_kinds'])}, but no tissue {tissue}")
        with errors.reading(model.name, "a network model"):
            chosen = model.details["network"] if network == "auto" else network
            if chosen == "full":
                run = partial(_run_on_host, _torch_network(model, chosen, tissue, "cpu"))
            else:
                run = partial(run_dense, layers_in(_weights(model, chosen, tissue)))
            features = Features(**model.group("features"))
            novelty = Novelty(**model.group("novelty"))
            predictor = cls(model, chosen, tissue, features, novelty, run)
            predictor.pixels(*np.ones((2, 1, len(model.arrays["wavelength_nm"])), np.float32))  # finds missing parts
        return predictor

    def on(self, device: str) -> "Predictor":
        """Return a copy that does all its arithmetic on a torch device. ``cpu`` keeps NumPy; ``cpu:0`` is torch's."""
        if device == "cpu":
            return self
        from hsqtool.quantify.device import DeviceStreams, moved, use_exact_arithmetic

        use_exact_arithmetic()
        parts: dict[str, Any] = {name: moved(getattr(self, name), device) for name in ("features", "novelty")}
        run = _torch_network(self.model, self.network, self.tissue, device)
        return replace(self, **parts, run=run, streams=DeviceStreams(device))

    def _bands(
        self, glow: Float32s, bounce: Float32s, musp: Float32s, *, musp_error: float, max_novelty: float
    ) -> Float32s:
        """Return the `BANDS` of ``(band, pixel)`` arrays or tensors. `musp` has one band, of zeros if not stated."""
        encoded = self.features.encode(glow, bounce, musp[0])
        xp = library_of(glow)
        factor = encoded.factor * float(self.model.arrays["unit_uM"])
        concentration, uncertainty, noise = decode(self.run(encoded.inputs), encoded.signal, encoded.level, factor)
        novelty, misleading = self.novelty.measure(encoded, bounce, concentration, noise)
        relative = math.hypot(self.model.arrays[f"relative_uncertainty/{self.network}"], musp_error)
        variance = uncertainty**2 + (relative * concentration) ** 2

        out = empty_rows(len(BANDS), glow)
        out[0] = concentration
        out[1] = xp.sqrt(variance)
        out[2] = novelty
        out[3] = xp.sqrt(xp.maximum(variance - noise**2, _LEAST_SHARED**2 * variance))
        novel = xp.where(~(novelty <= max_novelty))[0]
        if len(novel):
            familiar = (misleading[novel] <= max_novelty) & xp.isfinite(factor[novel])
            out[0, novel], out[1, novel] = self.novelty.if_blank(encoded.signal[novel], bounce[:, novel], familiar)
            out[3, novel] = out[1, novel]
        return out

    def pixels(
        self,
        fluorescence: Float32s,
        reflectance: Float32s,
        musp_per_mm: ArrayLike | None = None,
        *,
        musp_error: float = MAP_ERROR,
        max_novelty: float = MAX_NOVELTY,
    ) -> Float32s:
        """Return the `BANDS` for ``(..., band)`` spectra that are on the model's scale and wavelengths.

        Concentration and uncertainties are NaN where novelty is above `max_novelty`, except in pixels that are
        unfamiliar only in reflectance and show no photosensitizer.

        Parameters
        ----------
        musp_per_mm : array_like, shape (..., 1) or (), optional
            Reduced scattering at 500 nm, and `musp_error` its relative standard deviation. A value that
            no tissue has gives NaN.

        Returns
        -------
        ndarray of float32, shape (..., 4)
        """
        shape = fluorescence.shape[:-1]
        if not self.model.details["architecture"]["reflectance"]:
            reflectance = np.ones_like(fluorescence)
        if musp_per_mm is None:
            musp = np.zeros((), np.float32)
            musp_error = 0
        else:
            self._check_knows_scattering()
            musp = plausible(np.asarray(musp_per_mm, np.float32))
        arrays = fluorescence, reflectance, np.broadcast_to(musp, (*shape, 1))
        rows = [np.moveaxis(array, -1, 0).reshape(array.shape[-1], -1) for array in arrays]
        out = np.empty((len(BANDS), math.prod(shape)), np.float32)
        work = partial(self._bands, musp_error=musp_error, max_novelty=max_novelty)
        step = max(256, (_DEVICE_VALUES_AT_ONCE if self.streams else _VALUES_AT_ONCE) // len(rows[0]))
        parts = [slice(start, start + step) for start in range(0, out.shape[1], step)]

        def fill(part: slice) -> None:
            inputs = [array[:, part] for array in rows]
            out[:, part] = self.streams(work, *inputs) if self.streams else work(*inputs)

        threads = self.streams.count if self.streams and len(parts) > 1 else 1
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for _ in ordered_map(fill, parts, threads=threads):
                pass
        return out.T.reshape(*shape, len(BANDS))

    def predict(
        self,
        fluorescence: Cube,
        reflectance: Cube | None,
        *,
        musp_per_mm: float | Cube | None = None,
        musp_error: float | None = None,
        max_novelty: float = MAX_NOVELTY,
    ) -> Cube:
        """Return the cube of `BANDS`, after checking that the scans belong with each other and the model.

        The arguments are those of the function `predict`, with cubes that are open.
        """
        glow, bounce = self._scans(fluorescence, reflectance)
        _note_if_not_for_tissue(self.model)
        pixels = partial(_CheckedOnHost(self) if self.streams else self.pixels, max_novelty=max_novelty)
        others = [bounce]
        extra = {"network": self.network, "tissue": self.tissue or "any"}
        if musp_per_mm is not None:
            self._check_knows_scattering()
            musp, error = stated(musp_per_mm, fluorescence, error=musp_error)
            pixels = partial(pixels, musp_error=error)
            if isinstance(musp, Cube):
                others.append(musp)
            else:
                pixels = partial(pixels, musp_per_mm=musp)
        meta = glow.meta.for_result(quantity="concentration", units="uM", band_name=BANDS, extra=extra)
        return glow.derive(pixels, *others, meta=meta, bands=len(BANDS))

    def _scans(self, fluorescence: Cube, reflectance: Cube | None) -> tuple[Cube, Cube]:
        """Return both scans on the model's scale and in its bands."""
        model = self.model
        wavelength_nm = self.model.arrays["wavelength_nm"]
        glow = conditions.on_scale_of(fluorescence, model.details["conditions"], model.name)
        glow = conditions.at_bands(glow, wavelength_nm, model.name, unlit=model.details["unlit_bands"])
        if not model.details["architecture"]["reflectance"]:
            return glow, glow  # `pixels` does not look at the second
        if reflectance is None:
            raise DataError(f"{model.name}: needs the reflectance scan; give it with --reflectance")
        bounce = conditions.as_reflectance(reflectance, fluorescence)
        return glow, conditions.at_bands(bounce, wavelength_nm, model.name)

    def _check_knows_scattering(self) -> None:
        if not self.model.details["knows_scattering"]:
            raise DataError(f"{self.model.name}: cannot take --musp-per-mm, because {NO_SCATTERING}")


class _CheckedOnHost:
    """A device's `Predictor.pixels`. A few of each block are compared with the CPU's, until familiar ones agree."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.agreed = False
        self.host = Predictor.from_file(predictor.model, predictor.network, tissue=predictor.tissue)

    def __call__(self, *blocks: Any, **options: Any) -> Float32s:
        result = self.predictor.pixels(*blocks, **options)
        if not self.agreed:
            evenly = np.linspace(0, result[..., 0].size - 1, _COMPARED_PIXELS, dtype=np.intp)
            few = np.unravel_index(evenly, result.shape[:-1])
            expected = self.host.pixels(*(block[few] for block in blocks), **options)
            familiar = (expected[:, 2] < 0.9 * min(1, options["max_novelty"])) & np.isfinite(expected[:, 0])
            tolerance = _DEVICE_TOLERANCE * float(self.host.model.arrays["unit_uM"])
            if not np.allclose(result[few][familiar, 0], expected[familiar, 0], rtol=_DEVICE_TOLERANCE, atol=tolerance):
                raise DataError("the GPU's concentrations differ from the CPU's; use --device cpu")
            self.agreed |= bool(familiar.any())
        return result


def _note_if_not_for_tissue(model: ModelFile) -> None:
    if model.details.get("from_1_0_0"):
        note(
            f"{model.name}: is from hsqtool 1.0.0 and has not learnt tissue, where it reads about half the true"
            " concentration; its uncertainty is widened for that. Train it again"
        )
    elif not model.details["tissue"]:
        change = model.details["scores"]["change_per_percent_reflectance"]
        note(
            f"{model.name}: was trained with --no-tissue, so its result and uncertainty hold for phantoms only;"
            f" a 1% error in reflectance would move its result by {change:.0%}"
        )


def _weights(model: ModelFile, network: str, tissue: str | None) -> Arrays:
    return for_tissue(model.group(network), network, model.details["tissue_kinds"], tissue)


def _torch_network(model: ModelFile, name: str, tissue: str | None, device: str) -> Callable[[Any], Any]:
    import torch

    from hsqtool.quantify.fitting import load_weights, outputs
    from hsqtool.quantify.networks import HSQFNet, compact_network

    torch.set_num_threads(1)  # blocks run on threads already
    bands = len(model.arrays["wavelength_nm"])
    network = HSQFNet(bands, **model.details["architecture"]) if name == "full" else compact_network(bands)
    load_weights(network, _weights(model, name, tissue))
    network.to(device)
    return lambda inputs: outputs(network, torch.as_tensor(inputs).T)


def _run_on_host(network: Callable[[Any], Any], inputs: Float32s) -> Float32s:
    return network(inputs).numpy()
