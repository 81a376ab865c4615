"""Light dose: the ``[dose]`` table, and the depth that a threshold reaches."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from hsqtool.cube.errors import DataError
from hsqtool.cube.settings import Number, Settings
from hsqtool.numerics.arrays import Floats
from hsqtool.optics.axis import AxisCurve, beam_area_mm2
from hsqtool.optics.geometry import Shape
from hsqtool.optics.media import Media
from hsqtool.optics.plan import Estimate
from hsqtool.optics.probe import Grid, Source
from hsqtool.optics.tracer import Spot

Positive = Annotated[Number, Field(gt=0)]
MM2_PER_CM2 = 100
_MW_PER_W = 1000
_PENETRATION_DEPTHS = 8
"""The depth of a grid that is not stated: light falls about a thousandfold over it."""
_DEEPEST_MM = 100
_FEWEST_BINS = 100
_CLEAR_ERRORS = 3
_BINS_IN_A_PENETRATION_DEPTH = 4
_RINGS_IN_A_RADIUS = 4
_MOST_DEPTHS = 500
_MOST_RINGS = 2000
_JUDGED_BINS = 3
"""On each side of a depth. One bin's error is itself too noisy, and is zero if no photon came."""
NOISIEST_CURVE = 0.25
"""The relative error up to which a depth is given. Tuned under a 0.4 mm fibre, where noisier curves fell too early."""
NOISIEST_PEAK = 0.1
"""And the relative error up to which the peak is."""


class Dose(Settings):
    """How much light falls on the surface, before any is reflected, for how long, and what counts as enough.

    `irradiance_mw_per_cm2` is that on the axis, so for a Gaussian beam it is twice the power over the 1/e² area.
    """

    power_mw: Positive | None = None
    irradiance_mw_per_cm2: Positive | None = None
    time_s: Positive | None = None
    threshold_j_per_cm2: Positive | None = None
    threshold_mw_per_cm2: Positive | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.power_mw is None) == (self.irradiance_mw_per_cm2 is None):
            raise ValueError("give one of power_mw and irradiance_mw_per_cm2")
        if self.threshold_j_per_cm2 and self.threshold_mw_per_cm2:
            raise ValueError("give threshold_j_per_cm2 or threshold_mw_per_cm2, not both")
        if self.threshold_j_per_cm2 and not self.time_s:
            raise ValueError("threshold_j_per_cm2 needs time_s")
        return self

    @property
    def j_per_mw(self) -> float:
        """What turns a fluence rate in mW/cm² into a dose in J/cm²; NaN without a time."""
        return self.time_s / _MW_PER_W if self.time_s else math.nan

    @property
    def threshold_rate(self) -> float | None:
        """The threshold in mW/cm²."""
        return self.threshold_j_per_cm2 / self.j_per_mw if self.threshold_j_per_cm2 else self.threshold_mw_per_cm2

    def irradiance(self, source: Source, shape: Shape) -> float:
        """Return the irradiance on the axis, in mW/cm²."""
        if self.power_mw is None:
            return self.irradiance_mw_per_cm2 or 0.0
        if source.is_wide and shape.is_flat:
            raise DataError(f"dose: {source.kind} light has no finite power; give irradiance_mw_per_cm2")
        return self.power_mw * MM2_PER_CM2 / beam_area_mm2(source, shape)


def refuse_pencil(sources: Sequence[Source]) -> None:
    """Refuse a beam that has no fluence on its axis to give."""
    if any(source.kind == "pencil" for source in sources):
        raise DataError("a pencil beam's fluence is infinite on its axis; give a [source] with kind and diameter_mm")


def dose_grid(media: Media, sources: Sequence[Source]) -> Grid:
    """Return a grid that shows every set's dose."""
    spots = {(Spot.lit_by(source, shape).radius_mm, shape) for source, shape in zip(sources, media.shapes, strict=True)}
    radii_mm = [
        radius for spot_mm, shape in spots for radius in (spot_mm, *(each.radius_mm for each in shape.inclusions))
    ]
    widest_mm = min((radius for radius in radii_mm if radius), default=np.inf) / _RINGS_IN_A_RADIUS
    reached_mm = _PENETRATION_DEPTHS / max(media.attenuation_per_mm[:, : media.layers].min(), 1e-9)
    depth_mm = min(reached_mm, media.thickness_mm.sum(axis=1).max(), _DEEPEST_MM)
    finest_mm = 1 / max(media.attenuation_per_mm.max() * _BINS_IN_A_PENETRATION_DEPTH, 1e-9)
    dz_mm = _round_down(np.clip(finest_mm, depth_mm / _MOST_DEPTHS, depth_mm / _FEWEST_BINS))
    reach_mm = max(min(spot_mm + depth_mm / 2, shape.radius_mm) for spot_mm, shape in spots)
    dr_mm = _round_down(min(reach_mm / _FEWEST_BINS, widest_mm))
    radii = min(math.ceil(reach_mm / dr_mm - 1e-9), _MOST_RINGS)
    return Grid(dz_mm=dz_mm, dr_mm=dr_mm, depths=math.ceil(depth_mm / dz_mm - 1e-9), radii=radii, angles=1)


def _round_down(length_mm: float) -> float:
    """Return the largest of 1, 2 and 5 times a power of ten that is no longer."""
    decade = 10.0 ** math.floor(math.log10(max(length_mm, 1e-6)))
    return decade * max((step for step in (1, 2, 5) if step * decade <= length_mm * (1 + 1e-9)), default=1)


class Reach(NamedTuple):
    """What one set's curve on the axis says about its peak and a threshold.

    Attributes
    ----------
    peak, peak_error
        In mW/cm².
    depth_mm, error_mm
        From `threshold_depth`; NaN without a threshold. A chance drop between two bins makes its error too small, so
        the error is at least the noise over the slope of the bins around.
    searched_mm
        The last depth that was looked at.
    noise
        The curve's relative error at that depth, or at its peak if there is no threshold or it is not reached.
    """

    peak: float
    peak_error: float
    depth_mm: float
    error_mm: float
    searched_mm: float
    noise: float

    @property
    def worst_noise(self) -> float:
        """The larger of `noise` and the peak's relative error."""
        return max(self.noise, self.peak_error / self.peak if self.peak > 0 else math.inf)


def reaches(on_axis: Sequence[AxisCurve], media: Media, sources: Sequence[Source], dose: Dose) -> list[Reach]:
    """Return how high each set's light rises, and how deep it reaches."""
    return [
        _reach(curve.depth_mm, curve.light.scaled(dose.irradiance(source, shape)), dose.threshold_rate)
        for curve, source, shape in zip(on_axis, sources, media.shapes, strict=True)
    ]


def _reach(depths_mm: Floats, curve: Estimate, threshold: float | None) -> Reach:
    depth_mm, error_mm = threshold_depth(depths_mm, curve, threshold) if threshold else (math.nan, math.nan)
    is_reached = threshold and depth_mm != 0
    highest = curve.value.argmax()
    judged = int(np.searchsorted(depths_mm, depth_mm) if is_reached else highest)  # NaN sorts last
    near = slice(max(judged - _JUDGED_BINS, 0), judged + _JUDGED_BINS)
    light = curve.value[near]
    noise = np.nan_to_num(curve.error[near].sum() / light.sum(), nan=math.inf) if light.sum() > 0 else math.inf
    if depth_mm > 0 and light.min() > 0:
        fall_per_mm = -np.polyfit(depths_mm[near], np.log(light), 1)[0]
        if fall_per_mm > 0:
            error_mm = np.maximum(error_mm, noise / fall_per_mm)
    return Reach(curve.value[highest], curve.error[highest], depth_mm, error_mm, depths_mm[-1], noise)


def threshold_depth(depth_mm: Floats, curve: Estimate, threshold: float) -> tuple[float, float]:
    """Return the depth at which a curve first falls to a threshold, and its standard error.

    It is interpolated on a logarithmic scale. It is 0 if the curve never reaches the threshold, and NaN if the
    curve is still above it at the last depth. The first crossing of a noisy curve would be too shallow, so until
    the curve is clearly below the threshold, any stretch back above it is added.

    Examples
    --------
    >>> curve = Estimate(np.array([8.0, 4, 1]), np.zeros(3))
    >>> threshold_depth(np.array([0.5, 1.5, 2.5]), curve, 2)
    (2.0, 0.0)
    >>> noisy = Estimate(np.array([4.0, 1, 4, 1]), np.full(4, 0.5))
    >>> threshold_depth(np.arange(4.0), noisy, 2)[0]
    1.5
    """
    error = np.nan_to_num(curve.error)
    reached = np.maximum.accumulate(curve.value >= threshold)
    clearly_below = np.flatnonzero(reached & (curve.value + _CLEAR_ERRORS * error < threshold))
    kept = slice(clearly_below[0] + 1 if clearly_below.size else None)
    depth, shallow, deep = (
        _falls_at(depth_mm[kept], (curve.value + sign * error)[kept], threshold) for sign in (0, -1, 1)
    )
    return depth, math.nan if np.isnan(curve.error).any() else (deep - shallow) / 2


def _falls_at(depth_mm: Floats, values: Floats, threshold: float) -> float:
    """Return the depth of the first fall through the threshold, plus the lengths of later stretches above it."""
    above = values >= threshold
    if above[-1]:
        return math.nan
    excess = np.log(np.maximum(values / threshold, 1e-9))
    before = np.flatnonzero(above[:-1] != above[1:])[0 if above[0] else 1 :]
    share = excess[before] / (excess[before] - excess[before + 1])
    crossings = depth_mm[before] + share * (depth_mm[before + 1] - depth_mm[before])
    return float(crossings[::2].sum() - crossings[1::2].sum())
