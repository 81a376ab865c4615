"""What each kind of tissue is made of, and how much that varies. docs/materials.md explains the figures.

Scattering, blood, water and fat follow tables 1 and 3 of Jacques, Phys Med Biol 58:R37 (2013). Where those have few
rows for a tissue, its spread is widened towards that of all soft tissues.
"""

from dataclasses import dataclass
from typing import NamedTuple


class Spread(NamedTuple):
    """A log-normal quantity: two thirds of tissues lie within `factor` of the `median`."""

    median: float
    factor: float


@dataclass(frozen=True)
class Kind:
    """A kind of tissue: a top layer on a deep one.

    Attributes
    ----------
    share
        Its weight when nothing is known about a tissue.
    musp_per_mm, power
        The deep layer's reduced scattering at 500 nm, and the mean power with which it falls there.
    blood, fat
        Volume fractions in the deep layer. Blood holds 150 mg/mL of haemoglobin.
    epithelium
        The chance that the top layer has no vessels. Otherwise its blood is about that below.
    melanosomes
        Their volume fraction in the top layer, for a pigmented tissue.
    """

    share: float
    musp_per_mm: Spread
    power: float
    blood: Spread
    fat: tuple[float, float] = (0.0, 0.15)
    top_mm: Spread = Spread(0.12, 2.0)
    epithelium: float = 0.1
    melanosomes: Spread | None = None


KINDS = {
    # Jacques's skins are mostly excised, and their median is 4.4 /mm. Living forearms scatter about 2.7 /mm
    # (Jonasson et al., J Biomed Opt 23:121608), so the spread spans both.
    "skin": Kind(
        0.25,
        Spread(3.2, 1.4),
        1.4,
        Spread(0.008, 2.3),
        fat=(0.0, 0.3),
        top_mm=Spread(0.08, 1.4),
        epithelium=1.0,
        melanosomes=Spread(0.03, 2.8),
    ),
    "mucosa": Kind(0.12, Spread(2.0, 1.35), 1.35, Spread(0.02, 2.1), top_mm=Spread(0.2, 1.7), epithelium=0.85),
    "brain": Kind(0.17, Spread(2.2, 1.6), 1.5, Spread(0.025, 1.8)),
    "breast": Kind(0.08, Spread(1.6, 1.55), 1.05, Spread(0.01, 1.8), fat=(0.2, 0.75)),
    "muscle": Kind(0.06, Spread(1.15, 1.35), 1.3, Spread(0.035, 1.9)),
    "liver": Kind(0.04, Spread(1.15, 1.45), 1.1, Spread(0.12, 2.0)),
    "tumour": Kind(0.14, Spread(2.4, 1.45), 1.5, Spread(0.02, 2.2)),
    "soft": Kind(0.14, Spread(1.8, 1.6), 1.25, Spread(0.02, 2.6), fat=(0.0, 0.5), epithelium=0.2),
}
