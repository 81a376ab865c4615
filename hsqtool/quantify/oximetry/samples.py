"""What oximetry learns from: the tissues of `optics.tissue` as some instrument sees them, and things that are not.

The ranges here are judgements, made wider than the cameras, spheres and dyes that are known to need them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hsqtool.numerics.arrays import Floats
from hsqtool.optics.absorbers import absorber_mua
from hsqtool.optics.bandpass import Bandpass
from hsqtool.optics.fluorophores import FLUOROPHORES
from hsqtool.optics.tissue import SURFACES, Tissues, draw_kinds
from hsqtool.optics.tissue_kinds import KINDS
from hsqtool.optics.widefield import Layers, wide_field
from hsqtool.quantify.defaults import DRIFT
from hsqtool.quantify.disturbances import lighting_of_tissue, slow_waves
from hsqtool.quantify.features import Float32s
from hsqtool.quantify.oximetry.channels import Channels

EPIDERMIS_MM = 0.1
"""Reflectance shows melanin's amount per area, so its share is stated for an epidermis of this thickness."""

_GROUP = 1600
_INSTRUMENTS = 32
"""A group of tissues has one refractive index, and is shared among this many widths and offsets of the bands."""
_OFFSET_NM = 1.3
"""The scale of a heavy-tailed offset. One published camera's axis is 4 nm off."""
_STATED_FWHM_SD = 0.2
_UNSTATED_FWHM_NM = (2.0, 20.0)
_MORE_SKIN = 0.3
"""This share of samples is skin besides its usual share, since skin is the hardest."""
_MELANOSOMES = (0.01, 0.45)
"""Half the skins are drawn evenly in the logarithm of this range, so that dark skin is no rarer than light."""
_BOUND_UM = {"bilirubin": 4.0, "carotene": 1.5, "cytochromes_reduced": 1.5}
_BOUND_SHIFT_NM = (-2.0, 10.0)
"""Most tissues get up to this much more of these pigments, with their bands moved. Their tables are for solvents, and
protein or fat moves them to the red; a network that has not seen that takes them for oxyhaemoglobin."""
_UNNAMED_PER_MM = 0.04
_DYE_UM = (0.5, 100.0)
_SPECULAR = (0.025, 0.05)
"""Of a sphere that includes the surface's reflection."""
_MOST_GLARE = 0.2
"""With more, a pixel is a glint."""
_BLOOD_EDGE_NM = (580.0, 640.0)
_LED_GAP_NM = (460.0, 520.0)
"""Bands that do not span this see only a smooth colour in a white LED, as tissue may have."""
_NOISE = (3e-4, 3e-2)
"""The standard deviation of a band at reflectance 1."""


class Seen(NamedTuple):
    """Tissues' diffuse `reflectance`, ``(sample, channel)``, and what each is made of."""

    reflectance: Float32s
    kind: NDArray[np.str_]
    saturation: Floats
    blood_percent: Floats
    melanin_percent: Floats
    musp_per_mm: Floats

    def take(self, index: NDArray[np.intp]) -> "Seen":
        """Return some of the samples."""
        return Seen._make(column[index] for column in self)


class _Draws:
    """Random columns, ``(sample, 1)``."""

    def __init__(self, count: int, rng: Generator) -> None:
        self.each = (count, 1)
        self.rng = rng

    def uniform(self, low: float, high: float) -> Float32s:
        return low + (high - low) * self.rng.random(self.each, np.float32)

    def log_uniform(self, low: float, high: float) -> Float32s:
        return low * (high / low) ** self.uniform(0, 1)

    def normal(self, sd: float) -> Float32s:
        return sd * self.rng.standard_normal(self.each, np.float32)

    def chance(self, share: float) -> NDArray[np.bool_]:
        return self.uniform(0, 1) < share

    def band(self, nm: Floats, centre_nm: Float32s, fwhm_nm: Float32s) -> Float32s:
        return 2 ** -np.minimum(np.square(2 * (nm.astype(np.float32) - centre_nm) / fwhm_nm), 40)


def draw_seen(channels: Channels, count: int, rng: Generator) -> Seen:
    """Return about `count` tissues of all kinds."""
    parts = [_seen_group(channels, rng) for _ in range(count // _GROUP)]
    return Seen(*map(np.concatenate, zip(*parts, strict=True)))


def _seen_group(channels: Channels, rng: Generator) -> Seen:
    draws = _Draws(_GROUP, rng)
    kinds = np.where(draws.chance(_MORE_SKIN)[:, 0], "skin", draw_kinds(_GROUP, rng))
    tissues = Tissues.draw(kinds, rng)
    is_redrawn = (tissues.melanosomes > 0) & draws.chance(0.5)
    tissues = replace(tissues, melanosomes=np.where(is_redrawn, draws.log_uniform(*_MELANOSOMES), tissues.melanosomes))

    bands = _bandpass(channels, rng)
    bare = tissues.layers(bands.grid_nm)
    dye_mua = _dye_mua(bands.grid_nm, draws)
    # Light that leaves a small port or a thin organ sideways is lost as if absorbed, by k² / (3 musp) at frequency k.
    sideways_mua = np.square(draws.uniform(-0.8, 0.4).clip(0)) / (3 * bare.musp)
    # As in `Tissues`, pigments follow the scattering, so that they are no clue to it.
    usual_musp = np.array([[KINDS[kind].musp_per_mm.median] for kind in kinds], np.float32)
    bound_mua = _bound_pigments_mua(bands.grid_nm, draws) * (tissues.musp_per_mm / usual_musp)
    layers = bare._replace(
        mua=bare.mua + bound_mua + dye_mua + sideways_mua, top_mua=bare.top_mua + bound_mua + tissues.top_dye * dye_mua
    )
    n, g = SURFACES[rng.integers(len(SURFACES))]
    by_instrument = Layers._make(np.reshape(part, (_INSTRUMENTS, _GROUP // _INSTRUMENTS, -1)) for part in layers)
    reflectance = wide_field(n=n, g=g).reflectance(bands.layers(by_instrument))
    return Seen(
        reflectance=reflectance.reshape(_GROUP, -1).astype(np.float32),
        kind=kinds,
        saturation=tissues.saturation[:, 0],
        blood_percent=100 * tissues.blood[:, 0],
        melanin_percent=100 * (tissues.melanosomes * tissues.top_mm)[:, 0] / EPIDERMIS_MM,
        musp_per_mm=tissues.musp_per_mm[:, 0],
    )


def _bandpass(channels: Channels, rng: Generator) -> Bandpass:
    """Return the bands as each of `_INSTRUMENTS` may really have them. The weights have a first axis for that."""
    draws = _Draws(_INSTRUMENTS, rng)
    stated_nm = channels.fwhm_nm * np.exp(draws.normal(_STATED_FWHM_SD))
    fwhm_nm = np.where(stated_nm > 0, stated_nm, draws.log_uniform(*_UNSTATED_FWHM_NM))
    centre_nm = channels.centre_nm + _OFFSET_NM * rng.standard_t(4, draws.each).clip(-4, 4)
    side_by_side = Bandpass.gaussian(centre_nm.ravel(), np.hypot(fwhm_nm, channels.span_nm).ravel())
    return replace(side_by_side, weights=np.stack(np.hsplit(side_by_side.weights, _INSTRUMENTS)))


def _bound_pigments_mua(nm: Floats, draws: _Draws) -> Float32s:
    unnamed = draws.band(nm, draws.uniform(420, 510), draws.uniform(30, 90))  # such as flavins or lipofuscin
    mua = _UNNAMED_PER_MM * draws.uniform(-0.3, 1).clip(0) * unnamed
    for name, most_uM in _BOUND_UM.items():
        shift_nm = draws.rng.uniform(*_BOUND_SHIFT_NM) * (name != "cytochromes_reduced")
        mua += most_uM * draws.uniform(-0.3, 1).clip(0) * absorber_mua(name, nm - shift_nm)
    return mua


def _dye_mua(nm: Floats, draws: _Draws) -> Float32s:
    """Return the absorption of PpIX, of chlorin e6, or of some dye with a band and a shoulder in the red."""
    ppix, chlorin = (FLUOROPHORES[name].mua(nm).astype(np.float32) for name in ("ppix634", "chlorin_e6"))
    peak_nm = draws.uniform(650, 810)
    fwhm_nm = draws.uniform(20, 60)
    other = draws.band(nm, peak_nm, fwhm_nm) + draws.uniform(0, 0.6) * draws.band(nm, peak_nm - 55, 1.5 * fwhm_nm)
    choice = draws.uniform(0, 1)
    porphyrin = draws.log_uniform(*_DYE_UM) * ((choice < 0.45) * ppix + (choice > 0.92) * chlorin / 2)
    return np.asarray(porphyrin + draws.chance(0.1) * draws.log_uniform(0.003, 0.3) * other, np.float32)


def measured(reflectance: Float32s, nm: Floats, rng: Generator) -> Float32s:
    """Return ``(sample, channel)`` diffuse reflectance as cameras and spheres would record it."""
    draws = _Draws(len(reflectance), rng)
    light, glare, colour = (part.astype(np.float32) for part in lighting_of_tissue(nm, len(reflectance), rng))
    light *= np.exp(draws.normal(DRIFT) + draws.chance(0.05) * draws.normal(0.4))  # a few lie in shadow, or far off
    glare = np.where(draws.chance(0.2), draws.uniform(*_SPECULAR), glare)
    glare = np.where(draws.chance(0.02), draws.uniform(0.05, _MOST_GLARE), glare) + draws.normal(0.001)
    signal = (reflectance + glare) * light * np.exp(colour)

    from_middle = np.linspace(-1, 1, len(nm), dtype=np.float32) - draws.uniform(-0.5, 0.5)
    weak_ends = np.exp(draws.uniform(0, 0.8) * np.square(from_middle))
    noise = draws.log_uniform(*_NOISE) * weak_ends * np.sqrt(abs(signal) + draws.log_uniform(0.001, 0.1))
    return signal + noise * rng.standard_normal(signal.shape, np.float32)


def not_tissue(tissues: Float32s, nm: Floats, rng: Generator) -> Float32s:
    """Return a spectrum of something else for each of some tissues' ``(sample, channel)`` reflectance."""
    count = len(tissues)
    draws = _Draws(count, rng)
    grey = draws.log_uniform(0.02, 1.2) * np.exp(slow_waves(nm, count, 0.1, rng) * draws.uniform(0, 1))
    glint = tissues + draws.log_uniform(_MOST_GLARE, 3)
    # A scan that was not divided by its white keeps an LED's blue peak, and the gap between that and its phosphor.
    blue = draws.uniform(0.3, 2) * draws.band(nm, draws.uniform(440, 462), draws.uniform(18, 30))
    phosphor = draws.band(nm, draws.uniform(545, 610), draws.uniform(100, 160))
    raw = tissues * (blue + phosphor + draws.log_uniform(0.005, 0.05)) * draws.log_uniform(0.4, 2)
    has_gap = nm[0] <= _LED_GAP_NM[0] and nm[-1] >= _LED_GAP_NM[1]

    absorbance = np.zeros_like(tissues)
    for _ in range(3):
        pigment = draws.band(nm, draws.uniform(350, 900), draws.log_uniform(40, 300))
        absorbance += draws.uniform(-1, 3).clip(0) * pigment
    dyed = draws.uniform(0.2, 0.95) * np.exp(-absorbance)

    # Reds, oranges, yellows and pinks absorb up to an edge, as blood does, but lack its bands.
    # Deep reds, with blood's own edge and hardly any light below it, are the hardest to tell, so half are those.
    is_red = draws.chance(0.5)
    edge_nm = np.where(is_red, draws.uniform(*_BLOOD_EDGE_NM), draws.uniform(450, 700))
    floor = np.where(is_red, draws.log_uniform(0.02, 0.25), draws.log_uniform(0.03, 0.8) * np.exp(-absorbance / 3))
    edge = 1 / (1 + np.exp(((edge_nm - nm) / draws.uniform(5, 30)).clip(-40, 40)))
    painted = draws.uniform(0.3, 0.95) * (edge + (1 - edge) * floor)
    # Cardboard and wood fall smoothly to the blue, as skin without blood would.
    depth = draws.uniform(0.3, 1.6) * np.exp((500 - nm) / draws.uniform(80, 400))
    brown = draws.uniform(0.5, 0.95) * np.exp(-depth.clip(None, 3))
    spectra = np.stack([grey, glint, dyed, painted, brown, raw if has_gap else dyed]).astype(np.float32)
    return spectra[rng.choice(len(spectra), count, p=[0.17, 0.18, 0.28, 0.2, 0.09, 0.08]), np.arange(count)]
