"""Refusing reflectance that is not a fraction.

No rule for single pixels can do it: a dark pixel in percent looks like a bright one.
"""

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.layout import rewindable

CALIBRATE = "calibrate the lamp scan with --dark and --white"
RESCALE = "if it is reflectance times a factor, undo that as in 'hsqtool calc -e a/100 --quantity reflectance'"
_TOO_BRIGHT = 2.0
_MOST_GLINTS = 0.25
"""A judgement: only a glint is twice as bright as a white panel, and glints cover less than this share of a scan."""


def as_fraction(scan: Cube) -> Cube:
    """Return a scan that can still be read, after refusing one whose values are too large to be fractions."""
    if scan.meta.units == "fraction":  # as `calibrate` says, so its pipe need not be copied
        return scan
    scan = rewindable(scan)
    values = scan.values().sample_rows()
    lit = values[values > 0]  # each counts alone, so that one invalid or wild band decides nothing
    too_bright = lit[lit > _TOO_BRIGHT]
    if too_bright.size > _MOST_GLINTS * lit.size:
        raise DataError(
            f"{scan.name}: has values of about {np.median(too_bright):.3g}, so it is in percent or in counts, not"
            f" reflectance as a fraction; {CALIBRATE}; {RESCALE}"
        )
    return scan
