"""Refusing a scan that is not reflectance.

The misfit cannot be left to do it: the network takes a lamp's colour for the tissue's.
"""

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.match import check_quantity
from hsqtool.quantify.fraction import CALIBRATE, RESCALE


def check_is_reflectance(scan: Cube, *, fit_gain: bool) -> None:
    """Refuse a scan whose metadata or type says that it may not have been divided by a white."""
    check_quantity(scan, "reflectance", remedy=f"{CALIBRATE}; {RESCALE}")
    is_labelled = scan.meta.quantity is not None
    if not is_labelled and scan.meta.units == "counts":
        raise DataError(f"{scan.name}: holds counts where reflectance is needed; {CALIBRATE}")
    if scan.dtype.kind != "f" and not (is_labelled and fit_gain):
        raise DataError(f"{scan.name}: holds whole numbers, as a raw scan does; {CALIBRATE}; {RESCALE}")
    if fit_gain and not is_labelled:
        note(f"{scan.name}: taking it to have been divided by a white; --fit-gain does not remove a lamp's colour")
