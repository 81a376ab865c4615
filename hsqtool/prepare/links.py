"""From the shifts between pairs of bands to the shift of each band."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsqtool.numerics.arrays import Floats

_REWEIGHTINGS = 8
_ANCHOR = 1e-6  # a slight pull towards zero, since links fix only the differences between bands


@dataclass(frozen=True)
class Links:
    """Measured differences between the shifts of bands, in pixels.

    Attributes
    ----------
    ends : shape (link, 2)
        Two bands.
    shift : shape (link, 2)
        How much further the second must move than the first, down and right.
    noise, influence : shapes (link,) and (link, zone, 2)
        As in `tiles.Remainder`.
    """

    ends: NDArray[np.intp]
    shift: Floats
    noise: Floats
    influence: Floats


def reconcile(links: Links, bands: int, *, least_error: float) -> tuple[Floats, Floats]:
    """Return the shifts, shape (band, 2), that best agree with the links, about their median; and their errors.

    Links that contradict the rest lose their weight. Links that share a band or a feature share its error, so the
    errors come from solving again without each zone of the image (a jackknife). A band without links has no shift,
    and its error is NaN.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import splu

    count = len(links.ends)
    if not count:
        return np.zeros((bands, 2)), np.full(bands, np.nan)
    places = np.arange(count).repeat(2), links.ends.ravel()
    difference = sparse.csc_array((np.tile([-1.0, 1.0], count), places), (count, bands))
    variance = np.square(links.influence).sum((1, 2)) + links.noise**2 + least_error**2
    misfit = np.zeros(count)
    for _ in range(_REWEIGHTINGS):
        weighted = difference.T @ sparse.diags_array(1 / (variance + misfit))
        solver = splu((weighted @ difference + _ANCHOR * sparse.eye_array(bands)).tocsc())
        shifts = solver.solve(weighted @ links.shift)
        misfit = np.square(difference @ shifts - links.shift).sum(1)
    influence = solver.solve(weighted @ links.influence.reshape(count, -1)).reshape(bands, -1, 2)
    groups = connected_components(difference.T @ difference)[1]
    shifts = _centred(shifts, groups)
    # The band at the median would have no error by the first measure, though another may truly lie there.
    from_median = _centred(shifts[:, None] - influence, groups) - shifts[:, None]
    from_others = _centred(influence, groups)
    scatter = np.maximum(np.linalg.norm(from_median, axis=(1, 2)), np.linalg.norm(from_others, axis=(1, 2)))
    least_noise = np.full(bands, np.nan)
    np.fmin.at(least_noise, links.ends.ravel(), links.noise.repeat(2))
    variance = scatter**2 + least_noise**2 + least_error**2 + _variance_of_group(shifts, groups)
    return shifts, np.sqrt(variance)


def _centred(shifts: Floats, groups: NDArray[np.intp]) -> Floats:
    """Centre each group of bands that are linked among themselves on its own median position."""
    centred = np.empty_like(shifts)
    for group in np.unique(groups):
        members = groups == group
        centred[members] = shifts[members] - np.median(shifts[members], axis=0)
    return centred


def _variance_of_group(shifts: Floats, groups: NDArray[np.intp]) -> Floats:
    """Return how far each band's group may lie from the largest, if all bands move as much as the linked ones do."""
    sizes = np.bincount(groups)
    spread = np.square(shifts[sizes[groups] > 1]).sum(1).mean()
    return np.where(groups == sizes.argmax(), 0, spread * (1 / sizes[groups] + 1 / sizes.max()))
