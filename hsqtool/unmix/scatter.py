"""Keeping the Rayleigh scatter in excitation-emission data from taking the place of a compound."""

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import note
from hsqtool.cube.excitation import is_scatter
from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.unmix.bands import Bands

# Conventions.
_SCATTER_NM = 15.0  # on either side of a line, which covers slits of up to about 10 nm
_LEAST_CLEAR = 0.25  # of the bands; with fewer, as under two-photon excitation, the rule does not apply
_MUCH_SCATTER = 0.02  # of the sum of squares, beyond which every method discounts those bands


def scatter_bands(cube: Cube, used: Flags) -> Flags:
    """Return those of a cube's `used` bands in which scattered light is likely."""
    bands = Bands.of(cube, used)
    none = np.zeros(len(bands.emission), bool)
    if bands.excitation is None or cube.meta.wavelength_nm is None or np.ptp(bands.excitation) == 0:
        return none
    likely = is_scatter(bands.emission, bands.excitation, _SCATTER_NM)
    return likely if np.mean(~likely) >= _LEAST_CLEAR else none


def is_much(energy: Reals, scatter: Flags) -> bool:
    """Tell from each band's sum of squares whether the `scatter` bands hold enough to be discounted."""
    return bool(energy[scatter].sum() > _MUCH_SCATTER * energy.sum())


def note_bands(scatter: Flags, fate: str) -> None:
    """Say what becomes of the `scatter` bands."""
    note(
        f"{scatter.sum():,} bands lie below their excitation or within {_SCATTER_NM:g} nm of Rayleigh scatter, and"
        f" {fate}; 'hsqtool convert --remove-scatter-nm' removes them"
    )
