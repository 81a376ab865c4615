"""The function of ``oximetry``."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hsqtool import __version__
from hsqtool.cube.cache import cached
from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError, note, refuse_misuse
from hsqtool.cube.model import ModelFile
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions, read_mask
from hsqtool.cube.result import Result
from hsqtool.cube.writer import with_step
from hsqtool.numerics.network import Layer, layers_in, run_dense
from hsqtool.optics.tissue_kinds import KINDS
from hsqtool.quantify import scattering
from hsqtool.quantify.defaults import MAX_MISFIT
from hsqtool.quantify.features import Float32s
from hsqtool.quantify.fraction import as_fraction
from hsqtool.quantify.oximetry.channels import Channels
from hsqtool.quantify.oximetry.encoding import NOT_TISSUE, Encoder, KnownTissue, decode, kind_flags
from hsqtool.quantify.oximetry.inputs import check_is_reflectance

MODEL_VERSION = 2
"""Raise this with any change to `encoding`, `samples`, `preparation` or the tissue model that they draw from. Cached
models of other versions are then not used. Nor are those of other releases, in case it was forgotten."""
BANDS = (
    "saturation",
    "saturation_uncertainty",
    "blood_percent",
    "blood_uncertainty_percent",
    "melanin_percent",
    "melanin_uncertainty_percent",
    "misfit",
)
_PIXELS_AT_ONCE = 2048
_BRIGHTNESS = (0.005, 1.2)
"""The mean reflectance of any tissue lies well within this."""
_ROUGH = 0.15
"""An uncertainty of saturation that earns a note, if it is typical of the bands."""
_USELESS = 0.25
"""With this uncertainty, 95% of errors span the whole range of saturation. Such a spectrum shows too little of
haemoglobin's bands to be told from a dark surface, so its misfit is 1."""
_BETTER_BANDS = "narrow bands across 450-650 nm tell it best"
_REMEDY = (
    "it may not be tissue, or be too dark or noisy (see 'hsqtool convert --bin'), or not be reflectance as a fraction"
    " (see --fit-gain), or have a band that is NaN throughout (see 'hsqtool convert --range-nm'); --max-misfit inf"
    " shows its misfit"
)


def oximetry(
    source: CubeLike,
    *,
    tissue: str | None = None,
    musp_per_mm: float | CubeLike | None = None,
    musp_error: float | None = None,
    fit_gain: bool = False,
    max_misfit: float = MAX_MISFIT,
    mask: CubeLike | None = None,
    reading: ReadOptions = AS_STATED,
) -> Result:
    """Map oxygen saturation, blood and melanin from reflectance.

    A small network gives, for each spectrum, the centre and spread of the simulated tissues that could have made it.
    The first call on a set of bands teaches that network, which takes some seconds, and keeps it in the user's cache.

    Parameters
    ----------
    source
        Reflectance as a fraction, shape (row, column, band), with wavelengths. Bands within 400-1000 nm are used.
    tissue
        A name in `optics.tissue_kinds.KINDS`. By default the sample may be any tissue. It is a hint, which a clear
        spectrum outweighs.
    musp_per_mm
        Reduced scattering at 500 nm: a number, a map of shape (row, column), or a result of `invert_layers`.
    musp_error
        Its relative standard deviation. By default `MAP_ERROR` for a map, and otherwise `ONE_PLACE_ERROR`.
    fit_gain
        Each spectrum is reflectance times an unknown factor, so only its shape is used. It must still have been
        divided by a white.
    max_misfit
        Above this, all but the misfit are NaN.
    mask
        An image that is zero where pixels are to be NaN.

    Returns
    -------
    Result
        The bands are ``saturation``, from 0 to 1; ``blood_percent``, by volume at 150 mg/mL of haemoglobin;
        ``melanin_percent``, the melanosomes in an epidermis of 0.1 mm; after each its uncertainty, which about 68% of
        errors are within; and ``misfit``, which is above 1 for what is not tissue or is too dark or noisy to tell. A
        pixel is NaN if a band that is used is. The figures give the bands used, and the uncertainty of saturation that
        is typical for them.
    """
    scattering.check_error(musp_per_mm, musp_error)
    refuse_misuse(
        (tissue is not None and tissue not in KINDS, f"--tissue is one of {', '.join(KINDS)}, not {tissue}"),
        (not max_misfit >= 0, f"--max-misfit must be zero or more, not {max_misfit}"),
    )
    scan = reading.open(source)
    check_is_reflectance(scan, fit_gain=fit_gain)
    channels = Channels.of(scan)
    used = scan.select_bands(channels.bands)
    if not fit_gain:
        used = as_fraction(used)
    inside = None if mask is None else read_mask(mask, scan)
    musp, error = scattering.Scattering(1.0, math.inf)  # which has no weight
    if musp_per_mm is not None:
        musp, error = scattering.stated(scattering.number_or_cube(musp_per_mm), scan, error=musp_error)

    key = channels.fingerprint() + __version__.encode()
    model = cached("oximetry", key, MODEL_VERSION, lambda: _prepared(channels))
    case = "without_scale" if fit_gain else "with_scale"
    typical = model.details[case]
    _check_bands_can_tell(scan.name, typical, at_best=model.details[f"{case}_at_best"])
    reader = _PixelReader.of(model, channels, KnownTissue(kind_flags(tissue or "any"), not fit_gain, error), max_misfit)

    used = used.values()
    meta = used.meta.for_result(quantity="oximetry", band_name=BANDS)
    if isinstance(musp, Cube):
        cube = used.derive(reader, musp, meta=meta, bands=len(BANDS))
    else:
        cube = used.derive(lambda block: reader(block, musp), meta=meta, bands=len(BANDS))
    cube = with_step(cube.where(inside), "oximetry", model_version=MODEL_VERSION)
    figures = {"bands_used": len(channels.bands), "typical_saturation_uncertainty": typical}
    return Result(cube=cube, figures=figures, judged_bands=1, remedy=_REMEDY)


def _prepared(channels: Channels) -> ModelFile:
    from hsqtool.quantify.oximetry.preparation import prepare

    nm = channels.centre_nm
    note(f"preparing for these bands, {nm[0]:g}-{nm[-1]:g} nm, which happens once and takes some seconds")
    return prepare(channels)


def _check_bands_can_tell(name: str, typical: float, *, at_best: float) -> None:
    if at_best > _USELESS:
        raise DataError(
            f"{name}: its bands cannot tell saturation, which would be uncertain by over {_USELESS}; {_BETTER_BANDS}"
        )
    if typical > _ROUGH:
        note(f"{name}: its bands tell saturation only roughly, typically to {typical:.2f}; {_BETTER_BANDS}")


@dataclass(frozen=True, eq=False)
class _PixelReader:
    """A model, set up for what the user has said."""

    channels: Channels
    encoder: Encoder
    layers: list[Layer]
    known: KnownTissue
    max_misfit: float

    @classmethod
    def of(cls, model: ModelFile, channels: Channels, known: KnownTissue, max_misfit: float) -> "_PixelReader":
        (weight, bias), *others = layers_in(model.group("network"))
        constant = known.inputs()  # the same for every pixel, so they join the bias
        varying_weight, constant_weight = np.hsplit(weight, [-len(constant)])
        first = np.ascontiguousarray(varying_weight), bias + constant_weight @ constant
        return cls(channels, Encoder(**model.group("encoder")), [first, *others], known, max_misfit)

    def __call__(self, block: Block, musp_per_mm: ArrayLike) -> Float32s:
        """Return the `BANDS` of a ``(row, column, used band)`` block."""
        shape = block.shape[:-1]
        spectra = np.moveaxis(block, -1, 0).reshape(block.shape[-1], -1)
        log_scale = self.known.log_scale(scattering.plausible(np.asarray(musp_per_mm, np.float32)))
        log_scale = np.broadcast_to(log_scale, (*shape, 1)).reshape(-1)
        out = np.empty((len(BANDS), len(log_scale)), np.float32)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for start in range(0, len(log_scale), _PIXELS_AT_ONCE):
                part = slice(start, start + _PIXELS_AT_ONCE)
                self._fill(out[:, part], self.channels.averaged(spectra[:, part]), log_scale[part])
        return out.T.reshape(*shape, len(BANDS))

    def _fill(self, out: Float32s, spectra: Float32s, log_scale: Float32s) -> None:
        encoded = self.encoder.encode(spectra, self.known.has_scale, log_scale)
        outputs = run_dense(self.layers, encoded.inputs)
        decode(outputs, log_scale, out)
        is_other = 1 + np.tanh(outputs[NOT_TISSUE] / 2)
        is_vague = np.minimum(out[1] / _USELESS, 2)
        misfit = np.maximum(encoded.distance, np.maximum(is_other, is_vague), out=out[-1])
        if self.known.has_scale:
            darkest, brightest = _BRIGHTNESS
            np.maximum(misfit, np.maximum(darkest / encoded.brightness, encoded.brightness / brightest), out=misfit)
        out[:-1, ~(misfit <= self.max_misfit)] = np.nan
