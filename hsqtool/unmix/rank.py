"""Choosing the number of components.

Held-out values say how many principal components are more than noise. In measured data that is many more than there
are compounds, since spectra shift and broaden from sample to sample. Such variation gives a tail of small components,
each a little weaker than the last. So, as when reading a scree plot, the count ends at the last component that is
large, that is much of a few spectra, or that stands well above the next. Two more signs tell a weak compound from
variation. A shift of the counted spectra has the shape of their slopes. And variation goes both ways, whereas a
compound that few spectra hold goes only one.
"""

from dataclasses import dataclass

import numpy as np

from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.unmix.arrays import TINY, principal_axes, row_noise, squares
from hsqtool.unmix.gaps import completed

MOST = 12
_NEAR_LEAST = 1.01  # times the least held-out error is as good
_ROUNDING_PERCENT = 1e-4
_LEAST_UNSEEN = 1e-9  # keeps a band whose leverage is 1 from dividing by zero

# Conventions. They were set with `benchmarks/unmixing.py rank` in view, and `counts` on seeds below 200.
LARGE_PERCENT = 5.0
"""A component is large if it is more than this of a typical spectrum's length."""
_STANDS_OUT = 4.0  # times the next component; in the tails of those data, steps reached 3.2
_STANDS_OUT_OF_NOISE = 2.0  # times the next, if that is noise
_SHORT_TAIL = 2  # components; the last of more than so many weak ones does not count for standing out of noise
_SHIFT_PERCENT = 95.0  # simulated shifts of 1 to 2 nm gave 97 or more
_BANDS_PER_SLOPE = 6  # with 4, two of 120 weak compounds passed for a shift
_ONE_SIDED_PERCENT = 100 / 3  # the tails of measured data reached 30
_ONE_SIDED_ERRORS = 4.0
_MUCH_PERCENT = 100 / 3  # of each of a few spectra
_FEW_SPECTRA = 3
_DIM = 0.2  # of the typical length: a dimmer spectrum, such as a blank's, is not scaled up in full
_DIM_IN_NOISE = 3.0  # nor is one of less than so many times the length of its noise


@dataclass(frozen=True)
class Rank:
    """The choice, and its evidence for 1, 2, ... components.

    Attributes
    ----------
    above_noise
        The fewest principal components that predict held-out values about as well as any number does.
    held_out_error_percent
        The error in values that are predicted without being seen, relative to the signal.
    size_percent, largest_percent
        How much of a spectrum's length the last component is: as a root mean square, and in the few where it is most.
    step
        How many times stronger the last component is than the next.
    one_sided_percent
        How much of what the earlier components leave points one way, by its third moment; 0 if that may be chance.
    shift_percent
        How much of the last component's sum of squares a shift of the chosen ones makes; 0 for those themselves.
    at_limit
        Whether one more component could have gone unseen. Predicting ``k`` takes over ``2 * k`` values.
    """

    components: int
    above_noise: int
    held_out_error_percent: Reals
    size_percent: Reals
    largest_percent: Reals
    step: Reals
    one_sided_percent: Reals
    shift_percent: Reals
    at_limit: bool

    def evidence(self) -> list[str]:
        """Return a line on the chosen count, and on one fewer and one more."""
        lines = []
        for index in range(max(self.components - 2, 0), min(self.components + 1, len(self.step))):
            count = index + 1
            if count <= self.components:
                verdict = "<- chosen" if count == self.components else "(too few)"
            elif count > self.above_noise:
                verdict = "(noise)"
            else:
                is_shift = self.shift_percent[index] > _SHIFT_PERCENT
                verdict = f"(taken for {'a shift' if is_shift else 'variation'} of the others)"
            lines.append(
                f"k = {count}: held-out error {self.held_out_error_percent[index]:.2f}%; component {count} is"
                f" {self.size_percent[index]:.1f}% of a typical spectrum, at least"
                f" {self.largest_percent[index]:.0f}% of {_FEW_SPECTRA} spectra,"
                f" {self.one_sided_percent[index]:.0f}% one-sided, and {self.step[index]:.3g} times the next {verdict}"
            )
        return lines


def choose_rank(rows: Reals, is_gap: Flags | None = None) -> Rank:
    """Return the number of components in ``(row, band)`` values. Those that are gaps hold a first guess."""
    if is_gap is None or not is_gap.any():
        return _rank_of_complete(rows)
    # The errors of a guess can pass for a component, so take the fewest that account for the values which they fill.
    for count in range(1, MOST + 1):
        rank = _rank_of_complete(completed(rows, is_gap, count))
        if rank.components <= count:
            break
    return rank


def _rank_of_complete(rows: Reals) -> Rank:
    error = _held_out_error_percent(rows)
    most = len(error)
    above_noise = int(np.argmax(error <= _NEAR_LEAST * error.min() + _ROUNDING_PERCENT)) + 1
    energy, axes = principal_axes(rows, most + 1)
    strength = np.sqrt(np.pad(energy, (0, most + 1 - len(energy))))
    step = strength[:-1] / np.maximum(strength[1:], _ROUNDING_PERCENT / 100 * strength[0] + TINY)
    scaled = _scaled_alike(rows, axes[:above_noise])
    scaled_energy, scaled_axes = principal_axes(scaled, most)
    size = 100 * np.sqrt(scaled_energy / max(float(squares(scaled).sum()), TINY))
    largest = 100 * np.sort(np.abs(scaled @ axes[:most].T), 0)[-min(_FEW_SPECTRA, len(rows))]
    scores = scaled @ scaled_axes[:above_noise].T
    one_sided = np.array([_one_sided_percent(scores[:, index:]) for index in range(most)])

    is_large = (size > LARGE_PERCENT) | (largest > _MUCH_PERCENT)
    chosen = int(np.flatnonzero(is_large[:above_noise]).max(initial=0)) + 1
    for index in range(chosen, above_noise):
        is_last_of_few = index + 1 == above_noise < most and index < chosen + _SHORT_TAIL
        stands_out = step[index] > (_STANDS_OUT_OF_NOISE if is_last_of_few else _STANDS_OUT)
        is_shift = step[index] < step[chosen - 1] and _shift_percent(axes, chosen)[index] > _SHIFT_PERCENT
        if (stands_out and not is_shift) or (index == chosen and one_sided[index] > _ONE_SIDED_PERCENT):
            chosen = index + 1
    at_limit = chosen == most or 2 * (chosen + 1) >= min(rows.shape)
    shift = _shift_percent(axes[:most], chosen)
    return Rank(chosen, above_noise, error, size, largest, step, one_sided, shift, at_limit)


def _held_out_error_percent(rows: Reals) -> Reals:
    """Take principal axes from half the rows, and predict each value of the others from the rest of its row.

    So neither a noisy band nor a spike passes for a component.
    """
    tall = rows if rows.shape[0] >= rows.shape[1] else rows.T
    most = max(1, min(MOST, tall.shape[1] - 1, len(tall) // 2))
    errors = np.zeros(most)
    for seen, unseen in ((tall[::2], tall[1::2]), (tall[1::2], tall[::2])) if most > 1 else ():
        residual = unseen.copy()
        leverage = np.zeros(tall.shape[1])
        for index, axis in enumerate(principal_axes(seen, most)[1]):
            residual -= np.outer(residual @ axis, axis)
            leverage += axis**2
            errors[index] += (squares(residual.T) / np.maximum(1 - leverage, _LEAST_UNSEEN) ** 2).sum()
    return 100 * np.sqrt(errors / max(squares(rows).sum(), TINY))


def _scaled_alike(rows: Reals, signal_axes: Reals) -> Reals:
    """Return the rows at length 1, so that dark materials count, but for those that are too dim to be trusted."""
    noise = row_noise(rows, rows - rows @ signal_axes.T @ signal_axes, len(signal_axes))
    energy = squares(rows)
    dim = np.maximum(_DIM**2 * energy.mean(), (_DIM_IN_NOISE * noise) ** 2 * rows.shape[1])
    return rows / np.sqrt(np.maximum(energy, dim) + TINY)[:, None]


def _one_sided_percent(scores: Reals) -> float:
    """Return the length of the sum of ``(row, axis)`` scores, each cubed, over the sum of those lengths."""
    cubed = scores * squares(scores)[:, None]
    net = float(np.linalg.norm(cubed.sum(0)))
    is_clear = net > _ONE_SIDED_ERRORS * np.linalg.norm(cubed)
    return 100 * net / float(np.sqrt(squares(cubed)).sum()) if is_clear else 0.0


def _shift_percent(axes: Reals, count: int) -> Reals:
    """Return how much of each ``(axis, band)`` axis the slopes of the first `count` make.

    It is zero in so few bands that slopes could make anything.
    """
    if axes.shape[1] < _BANDS_PER_SLOPE * count:
        return np.zeros(len(axes))
    basis = np.linalg.qr(np.vstack([axes[:count], np.gradient(axes[:count], axis=1)]).T)[0]
    return 100 * squares(axes @ basis[:, count:])
