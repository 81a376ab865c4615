"""Random tissues, and their absorption and scattering from 350 to 1000 nm.

Each is a top layer on a deep one, drawn from `tissue_kinds.KINDS`. Published spectra of one pigment disagree, and no
list of pigments is complete, so every tissue also has its own errors in the tables. A method that is right on all of
these tissues cannot lean on a detail of any table.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsqtool.numerics.arrays import Floats
from hsqtool.optics import materials
from hsqtool.optics.absorbers import absorber_mua
from hsqtool.optics.tissue_kinds import KINDS, Kind, Spread
from hsqtool.optics.widefield import Layers

RANGE_NM = (350.0, 1000.0)
SURFACES = ((1.36, 0.9), (1.38, 0.6), (1.40, 0.8), (1.43, 0.85), (1.39, 0.9))
"""Pairs of refractive index and anisotropy that span tissue's. The lower anisotropy scatters back as small
organelles do: Henyey-Greenstein's gamma is 1 + g, and tissue's is 1.4 to 1.9."""

_POWER_SD = 0.55
MINOR_UM = {"bilirubin": 1.0, "carotene": 0.4, "cytochromes_oxidised": 1.2, "cytochromes_reduced": 0.4}
"""Usual amounts: plasma's bilirubin and carotene, diluted in tissue, and the cytochromes of a resting organ."""
_USUAL_MUSP_PER_MM = 1.8
"""The scattering at which they hold. They are drawn in proportion to it, for the reason that the background is."""
BLOOD_UM = materials.BLOOD_HAEMOGLOBIN_MG_PER_ML / materials.HAEMOGLOBIN_G_PER_MOL * 1e6
RIPPLES = tuple((centre, 2.0 * step) for step in (15, 60) for centre in range(330, 1030, step))
"""The centres and full widths, in nm, of the bumps that an error in a table is made of."""
BACKGROUND_ERROR = 3
"""The background stands for unknown pigments, so its bumps are this many times those of the known ones."""
_TABLE_ERROR = 0.05
"""Of each bump, in haemoglobin's strong bands. Zijlstra's and Prahl's tables differ by 10% at 576 nm and 25% at 660."""


@dataclass(frozen=True, eq=False)
class Tissues:
    """Tissues, one in each row. Arrays are ``(tissue, 1)`` unless stated, and amounts are volume fractions.

    The ``top_`` factors multiply what the deep layer has.
    """

    musp_per_mm: Floats  # of the deep layer, at 500 nm
    mie_power: Floats
    rayleigh_share: Floats  # at 500 nm
    blood: Floats
    saturation: Floats
    methaemoglobin: Floats  # share of the haemoglobin
    vessel_mm: Floats  # (tissue, 2): the diameters of small and of large vessels
    large_vessel_share: Floats
    water: Floats
    fat: Floats
    minor_uM: Floats  # (tissue, absorber)
    background_per_mm: Floats
    background_power: Floats
    top_mm: Floats
    top_musp: Floats
    top_blood: Floats
    top_dye: Floats
    melanosomes: Floats  # in the top layer
    melanin_power: Floats  # beyond that of Jacques's law
    blood_shift_nm: Floats  # of haemoglobin's bands, as when myoglobin joins it
    table_errors: Floats  # (tissue, 3, bump): of oxyhaemoglobin, deoxyhaemoglobin and the rest

    @classmethod
    def draw(cls, kinds: ArrayLike, rng: np.random.Generator) -> "Tissues":
        """Return one tissue for each of `kinds`, which are names in `KINDS`."""
        names, rows = np.unique(kinds, return_inverse=True)
        parts = [_draw(KINDS[name], int(count), rng) for name, count in zip(names, np.bincount(rows), strict=True)]
        order = np.argsort(np.argsort(rows, kind="stable"))
        columns = (np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls))
        return cls(*(_single(column[order]) for column in columns))

    def layers(self, wavelength_nm: ArrayLike) -> Layers:
        """Return the optical properties, ``(tissue, wavelength)``, at wavelengths within `RANGE_NM`."""
        nm = materials.covered(wavelength_nm, *RANGE_NM, "tissue")
        log_nm = _single(np.log(nm / 500))
        ripples = _single([materials.gaussians(((centre, width, 1.0),), nm) for centre, width in RIPPLES])
        oxy_error, deoxy_error, other_error = (errors @ ripples for errors in np.moveaxis(self.table_errors, 1, 0))
        blood = self.blood * self._blood_mua(nm, oxy_error, deoxy_error)

        other = self.minor_uM @ _single([absorber_mua(name, nm) for name in MINOR_UM])
        other += self.water * _single(materials.water_mua(nm))
        other += self.fat * _single(materials.fat_mua(np.maximum(nm, 450)))
        other *= np.exp(other_error)
        background = BACKGROUND_ERROR * other_error - self.background_power * _single(np.log(nm / 600))
        other += self.background_per_mm * np.exp(background)
        melanin = self.melanosomes * _single(materials.melanin_mua(nm)) * np.exp(-self.melanin_power * log_nm)

        mie = (1 - self.rayleigh_share) * np.exp(-self.mie_power * log_nm)
        musp = self.musp_per_mm * (mie + self.rayleigh_share * np.exp(-4 * log_nm))
        return Layers(blood + other, musp, self.top_blood * blood + other + melanin, self.top_musp * musp, self.top_mm)

    def _blood_mua(self, nm: Floats, oxy_error: Floats, deoxy_error: Floats) -> Floats:
        """Return the absorption that whole blood seems to have in these tissues' vessels."""

        def spectrum(saturation: float, error: Floats) -> Floats:
            centre, below, above = (
                np.log(materials.blood_mua(np.clip(nm + step, *RANGE_NM), saturation=saturation)) for step in (0, -2, 2)
            )
            return np.exp(_single(centre) - self.blood_shift_nm * _single((above - below) / 4) + error)

        weak_tail = _single(weak_tail_error(nm))
        whole = self.saturation * spectrum(1, weak_tail * oxy_error) + (1 - self.saturation) * spectrum(0, deoxy_error)
        oxidised = _single(absorber_mua("methaemoglobin", nm, concentration_uM=BLOOD_UM))
        whole += self.methaemoglobin * (oxidised - whole)
        small, large = (materials.packed(whole, diameter[:, None]) for diameter in self.vessel_mm.T)
        return small + self.large_vessel_share * (large - small)


def weak_tail_error(wavelength_nm: ArrayLike) -> Floats:
    """Return the factor on the errors in oxyhaemoglobin's table, whose weak red tail is the hardest to measure."""
    return 1 + 1.5 * materials.gaussians(((660, 130, 1.0),), wavelength_nm)


def _single(values: ArrayLike) -> Floats:
    """Return float32, in which a million spectra take half the time."""
    return np.asarray(values, np.float32)


def draw_kinds(count: int, rng: np.random.Generator) -> NDArray[np.str_]:
    """Return the names of `count` kinds of tissue, in the shares that assume nothing."""
    return rng.choice(np.array(list(KINDS), np.str_), count, p=[kind.share for kind in KINDS.values()])


def _draw(kind: Kind, count: int, rng: np.random.Generator) -> Tissues:
    each = (count, 1)

    def spread(of: Spread) -> Floats:
        return of.median * of.factor ** rng.normal(size=each)

    def uniform(low: float, high: float) -> Floats:
        return rng.uniform(low, high, each)

    def chance(share: float) -> NDArray[np.bool_]:
        return rng.random(each) < share

    power = rng.normal(kind.power, _POWER_SD, each).clip(0.2, 3.3)
    # Rayleigh scattering falls to a sixteenth from 500 to 1000 nm, and Mie scattering makes up the rest of the fall.
    left_at_1000_nm = 2**-power
    rayleigh_share = uniform(-0.2, 1).clip(0) * np.minimum((1 - left_at_1000_nm) * 16 / 15, 0.8)
    mie_power = -np.log2((left_at_1000_nm - rayleigh_share / 16) / (1 - rayleigh_share))
    musp_per_mm = spread(kind.musp_per_mm)
    fat = uniform(*kind.fat)
    epithelium = chance(kind.epithelium)
    layered = epithelium | chance(0.4)
    top_blood = np.where(epithelium, uniform(-0.6, 0.3).clip(0), spread(Spread(1.0, 2.2)))
    top_dye = np.where(epithelium, uniform(*kind.top_dye).clip(0, 1), 1.0)
    return Tissues(
        musp_per_mm=musp_per_mm,
        mie_power=mie_power,
        rayleigh_share=rayleigh_share,
        blood=spread(kind.blood).clip(None, 0.5),
        saturation=np.where(chance(0.85), uniform(0.35, 1.02), uniform(0, 0.6)).clip(0, 1),
        methaemoglobin=spread(Spread(0.01, 3.0)).clip(None, 0.4),
        vessel_mm=np.c_[spread(Spread(0.01, 2.2)), spread(Spread(0.04, 2.2))],
        large_vessel_share=uniform(-0.5, 1.2).clip(0, 1),
        water=uniform(0.45, 0.9) * (1 - fat),
        fat=fat,
        minor_uM=np.hstack(
            [amount * spread(kind.minor) * musp_per_mm / _USUAL_MUSP_PER_MM for amount in MINOR_UM.values()]
        ),
        background_per_mm=spread(kind.background) * musp_per_mm,
        background_power=uniform(0, 5),
        top_mm=spread(kind.top_mm),
        top_musp=np.select([epithelium, layered], [spread(kind.epithelium_musp), spread(Spread(1.0, 1.25))], 1.0),
        top_blood=np.where(layered, top_blood, 1.0),
        top_dye=top_dye,
        melanosomes=spread(kind.melanosomes).clip(0.006, 0.45) if kind.melanosomes else np.zeros(each),
        melanin_power=rng.normal(0, 0.6, each),
        blood_shift_nm=rng.normal(0.3, 0.8, each),
        table_errors=_TABLE_ERROR * uniform(0.2, 1.6)[..., None] * rng.normal(size=(count, 3, len(RIPPLES))),
    )
