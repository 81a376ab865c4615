"""What each kind of tissue is made of, and how much that varies. docs/materials.md explains the figures.

Scattering, blood, water and fat follow tables 1 and 3 of Jacques, Phys Med Biol 58:R37 (2013). Where those have few
rows for a tissue, its spread is widened towards that of all soft tissues. Excised tissue scatters more than living
tissue: Jacques's skins have a median of 4.4 /mm, and living skin 3.2 /mm at 475 nm (Jonasson et al., J Biomed Opt
23:121608). So skin's spread spans both, and tumours, whose rows are nearly all excised, get that of all soft tissues.
Two rows for brain, which were extrapolated from the infrared with powers above 3, are left out.

Skin's minor absorbers and background span what this model finds in 900 people's measured reflectance (Cooksey et al.,
J Res NIST 122:26; Lu et al., Sci Data 12:487).
"""

from typing import NamedTuple


class Spread(NamedTuple):
    """A log-normal quantity: two thirds of tissues lie within `factor` of the `median`."""

    median: float
    factor: float


class Kind(NamedTuple):
    """A kind of tissue: a top layer on a deep one.

    Attributes
    ----------
    share
        Its weight when nothing is known about a tissue.
    musp_per_mm, power
        The deep layer's reduced scattering at 500 nm, and the mean power with which it falls to 1000 nm.
    blood, fat
        Volume fractions in the deep layer. Blood holds 150 mg/mL of haemoglobin.
    minor
        A factor on the usual amount of each minor absorber. The default reaches jaundice, yellow fat and heart muscle.
    background
        Absorption at 600 nm that no named pigment explains, over `musp_per_mm`. It is a ratio because no survey
        gives its size, so a method must not take it for a clue to the scattering.
    epithelium
        The chance that the top layer has no vessels. Otherwise it is about like the deep one.
    epithelium_musp
        Such a layer's scattering, over that below.
    top_dye
        Its photosensitizer, over that below, is drawn evenly from this range and cut off at 0 and 1. One that
        blood brings stays in the stroma, but one that cells make fills the epithelium too.
    melanosomes
        Their volume fraction in the top layer, for a pigmented tissue.
    """

    share: float
    musp_per_mm: Spread
    power: float
    blood: Spread
    fat: tuple[float, float] = (0.0, 0.15)
    minor: Spread = Spread(1.0, 3.0)
    background: Spread = Spread(0.003, 3.0)
    top_mm: Spread = Spread(0.12, 2.0)
    epithelium: float = 0.1
    epithelium_musp: Spread = Spread(0.65, 1.6)
    top_dye: tuple[float, float] = (-1.0, 2.0)
    melanosomes: Spread | None = None


KINDS = {
    "skin": Kind(
        0.25,
        Spread(3.2, 1.4),
        1.4,
        Spread(0.008, 2.3),
        fat=(0.0, 0.3),
        minor=Spread(0.5, 2.7),
        background=Spread(0.0035, 2.3),
        top_mm=Spread(0.08, 1.4),
        epithelium=1.0,
        epithelium_musp=Spread(1.15, 1.3),
        top_dye=(-4.0, 1.0),
        melanosomes=Spread(0.035, 2.6),
    ),
    "mucosa": Kind(0.12, Spread(1.9, 1.4), 1.35, Spread(0.016, 2.2), top_mm=Spread(0.2, 1.7), epithelium=0.85),
    "brain": Kind(0.17, Spread(1.8, 1.6), 1.4, Spread(0.025, 1.9)),
    "breast": Kind(0.08, Spread(1.5, 1.55), 1.05, Spread(0.01, 1.9), fat=(0.2, 0.75)),
    "muscle": Kind(0.06, Spread(1.15, 1.35), 1.3, Spread(0.03, 2.0)),
    "liver": Kind(0.04, Spread(1.15, 1.45), 1.1, Spread(0.12, 2.0)),
    "tumour": Kind(0.14, Spread(1.8, 1.6), 1.5, Spread(0.017, 2.4)),
    "soft": Kind(0.14, Spread(1.7, 1.6), 1.3, Spread(0.017, 2.6), fat=(0.0, 0.5), epithelium=0.2),
}
