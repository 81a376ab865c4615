"""What a user chooses about a figure, and what is chosen otherwise. None of this needs matplotlib."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsqtool.cube.errors import DataError
from hsqtool.report.defaults import Interval
from hsqtool.report.thumbnail import Image

# These set only how a figure looks, and were chosen by eye.
_QUANTILES = (0.005, 0.995)
_MOST_SAMPLED = 500_000
_NEAR_THE_TOP = 0.25  # a maximum within this share of the top of the scale becomes the top
_CLEARLY_NEGATIVE = -0.2  # of the top; a scale whose low values are above this starts at zero
_LOG_RANGE = 1e-6


@dataclass(frozen=True)
class Look:
    """The choices that apply to many kinds of figure.

    Attributes
    ----------
    limits, log
        The ends of the colour scale or else of the y axis, and whether it is logarithmic. An infinite end, and None,
        leave the choice to the figure.
    colours
        The name of a matplotlib colour map.
    against
        The label on the x axis of a course or a cohort.
    channel_colours
        Those of a composite's bands: each ``COLOUR``, in order, or ``NAME=COLOUR``.
    column, group, animal, interval
        For a cohort, as `plot` takes them.
    """

    limits: tuple[float, float] = (-math.inf, math.inf)
    log: bool | None = None
    colours: str | None = None
    against: str | None = None
    channel_colours: Sequence[str] = ()
    column: str | None = None
    group: Sequence[str] | None = None
    animal: str | None = None
    interval: Interval = "ci"

    def is_of_cohort(self) -> bool:
        """Tell whether something is asked for that only the figure of a cohort has."""
        return bool(self.column or self.group is not None or self.animal or self.interval != "ci")

    def ends_or(self, low: float, high: float) -> tuple[float, float]:
        """Return the `limits`, with these in place of any that is left open."""
        given_low, given_high = self.limits
        return (given_low if math.isfinite(given_low) else low), (given_high if math.isfinite(given_high) else high)


def evenly_chosen(count: int, most: int) -> list[int]:
    """Return up to `most` of the numbers below `count`, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def colour_limits(images: Sequence[Image], look: Look) -> tuple[float, float]:
    """Return one scale for some images: from zero, and up to the brightest spot that is more than a lone pixel."""
    low, high = look.ends_or(*_natural_limits(images, log=bool(look.log)))
    if look.log and low <= 0:
        raise DataError("a logarithmic scale must start above zero")
    if high > low:
        return low, high
    if math.isfinite(look.limits[1]):
        return (high / 10 if look.log else high - (abs(high) or 1)), high
    return low, low + (abs(low) or 1)


def _natural_limits(images: Sequence[Image], *, log: bool) -> tuple[float, float]:
    values = np.concatenate([image[image > 0 if log else np.isfinite(image)] for image in images])
    if not values.size:
        values = np.ones(1, np.float32)
    sample = values[:: len(values) // _MOST_SAMPLED + 1].astype(float)  # a span can overflow single precision
    bottom, top = np.quantile(sample, _QUANTILES).tolist()
    for image in images:
        darker_of_two = np.minimum(image[1:], image[:-1])
        darkest_of_four = np.minimum(darker_of_two[:, 1:], darker_of_two[:, :-1])
        top = float(np.fmax.reduce(darkest_of_four, axis=None, initial=top))
    highest = float(values.max())
    if top <= 0 or highest < top + _NEAR_THE_TOP * top:
        top = highest
    if log:
        bottom = max(bottom, top * _LOG_RANGE)
    elif bottom > _CLEARLY_NEGATIVE * top:
        bottom = 0
    return float(bottom), top
