"""Reflected light against time, spatial frequency and the depths that it has sampled.

All three are worked out from records of single photons. With a probe they are of each fibre's light, and otherwise
of all the diffuse reflectance; spatial frequency is always of the latter.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hsqtool.cube.errors import DataError
from hsqtool.cube.settings import Number, Settings
from hsqtool.numerics.arrays import Floats
from hsqtool.optics import _kernel as kernel
from hsqtool.optics._kernel.records import Ends, Tallies
from hsqtool.optics.plan import Sums
from hsqtool.optics.probe import Collection, Length
from hsqtool.optics.tracer import Tracer

LIGHT_MM_PER_PS = 0.299792458
MAX_FREQUENCIES = 1000
NAMES = ("by_time", "by_frequency", "path_by_depth", "by_deepest")
_PHASE_STEP = 0.01
"""Distances are rounded so that the finest pattern's phase moves by this many radians, which errs by its square/24."""
_FREQUENCIES_AT_ONCE = 16


class TimeBins(Settings):
    """Bins in the time from entering to leaving: the ``[time]`` table."""

    dt_ps: Annotated[Number, Field(ge=1e-6, le=1e9)] = 10.0
    times: Annotated[int, Field(ge=1, le=100_000)] = 100


class DepthBins(Settings):
    """Bins in the depth that collected light has been to: the ``[sampling]`` table."""

    dz_mm: Length = 0.1
    depths: Annotated[int, Field(ge=1, le=2000)] = 100

    @property
    def edges_mm(self) -> Floats:
        """From the surface down."""
        return np.arange(self.depths + 1, dtype=np.float64) * self.dz_mm


@dataclass(frozen=True)
class Resolve:
    """What reflected light is to be resolved by. The frequencies are in cycles per mm."""

    time: TimeBins | None = None
    frequencies_per_mm: tuple[float, ...] = ()
    sampling: DepthBins | None = None

    def __post_init__(self) -> None:
        if len(self.frequencies_per_mm) > MAX_FREQUENCIES or not all(0 <= f <= 1e3 for f in self.frequencies_per_mm):
            raise DataError(f"give up to {MAX_FREQUENCIES} spatial frequencies, from 0 to 1000 per mm")

    def __bool__(self) -> bool:
        return bool(self.time or self.frequencies_per_mm or self.sampling)

    @property
    def bins(self) -> int:
        """How many values each detector gets."""
        times = self.time.times if self.time else 0
        return times + len(self.frequencies_per_mm) + (2 * self.sampling.depths if self.sampling else 0)

    def sums(self, tracer: Tracer, tallies: Tallies, first: int) -> Sums:
        """Return the sums of scores and of their squares, from tallies with `ends` and `accepted`.

        ``by_frequency`` is ``(2, 1, frequency)``. The others are ``(2, detector, bin)``, where a last bin takes all
        that lies beyond.
        """
        sums = {}
        if self.frequencies_per_mm:
            sums["by_frequency"] = _by_frequency(tallies.by_photon, np.array(self.frequencies_per_mm))
        if not (self.time or self.sampling):
            return sums
        slots = tallies.accepted_slots
        scores = _scores(Ends(*tallies.ends[slots].T), tracer.fibres)
        seen = scores.any(axis=0)
        slots = slots[seen]
        scores = scores[:, seen]
        if self.time:
            position = tallies.by_photon.optical_path_mm[slots] / (LIGHT_MM_PER_PS * self.time.dt_ps)
            sums["by_time"] = _binned(scores, np.minimum(position, self.time.times), self.time.times + 1)
        if self.sampling:
            sums |= _by_depth(tracer, slots.astype(np.int64) + first, scores)
        return sums


def _scores(ends: Ends, fibres: Collection | None) -> Floats:
    """Return the ``(detector, photon)`` weights of accepted photons."""
    weight = ends.weight.astype(np.float64)
    return weight * fibres(ends.distance_mm).T if fibres else weight[None]


def _binned(scores: Floats, position: NDArray[np.floating] | NDArray[np.intp], bins: int) -> Floats:
    index = position.astype(np.intp)
    return np.array([[np.bincount(index, row, bins) for row in power] for power in (scores, scores**2)], np.float64)


def _by_frequency(ends: Ends, frequencies_per_mm: Floats) -> Floats:
    """Sum ``weight * J0(2 pi f distance)``: the Hankel transform of the response to a point."""
    from scipy.special import j0

    reflected = ends.end == kernel.REFLECTED
    step_mm = _PHASE_STEP / (2 * np.pi * max(frequencies_per_mm.max(), 1e-6))
    steps, which = np.unique(np.rint(ends.distance_mm[reflected] / step_mm), return_inverse=True)
    weights, squares = _binned(ends.weight[None, reflected].astype(np.float64), which, len(steps))[:, 0]
    sums = np.zeros((2, 1, len(frequencies_per_mm)))
    for start in range(0, len(frequencies_per_mm), _FREQUENCIES_AT_ONCE):
        chosen = slice(start, start + _FREQUENCIES_AT_ONCE)
        pattern = j0(2 * np.pi * step_mm * np.outer(frequencies_per_mm[chosen], steps))
        sums[:, 0, chosen] = pattern @ weights, pattern**2 @ squares
    return sums


def _by_depth(tracer: Tracer, numbers: NDArray[np.int64], scores: Floats) -> Sums:
    """Trace the collected photons again, and sum their paths in each slab, and their weights by their deepest slab."""
    slabs = len(tracer.tables.cuts) - 1
    paths, deepest = np.zeros((2, 2, len(scores), slabs))
    for start in range(0, len(numbers), tracer.paths_at_once):
        part = slice(start, start + tracer.paths_at_once)
        path = tracer.again(numbers[part]).moves[..., 0].astype(np.float64)
        paths += scores[:, part] @ path, scores[:, part] ** 2 @ path**2
        deepest += _binned(scores[:, part], slabs - 1 - np.argmax(path[:, ::-1] > 0, axis=1), slabs)
    return {"path_by_depth": paths, "by_deepest": deepest}


def depth_above(share: float, by_depth: Floats, bins: DepthBins) -> Floats:
    """Return the depth above which this share of a ``(..., bin)`` tally lies; NaN if that is below the last edge.

    Examples
    --------
    >>> depth_above(0.5, np.array([[1.0, 2, 1], [1, 1, 4]]), DepthBins(dz_mm=1, depths=2)).tolist()
    [1.5, nan]
    """
    depths = np.full(by_depth.shape[:-1], np.nan)
    for index in np.ndindex(depths.shape):
        above = np.cumsum([0, *by_depth[index]])
        if above[-1] > 0:
            depths[index] = np.interp(share * above[-1], above[:-1], bins.edges_mm, right=np.nan)
    return depths
