"""Archetypal analysis (Cutler and Breiman 1994) of rows scaled to length 1.

An ensemble of entropic descents, after EDAA (Zouaoui et al. 2023). The descent is cut short on purpose: an archetype
is then still the mean of many similar rows, which suits a material whose spectrum varies, and not yet the oddest one.

Rows of length 1 lie on a sphere, and averages of archetypes inside it. So the descent's own misfit rewards an archetype
halfway between two unlike materials, at the cost of a rare one. The fits are compared instead by each row's distance
to the nearest mixture of any brightness. The sphere also draws the archetypes inwards: harmlessly where materials vary,
but by degrees where distinct spectra mix with little noise. Last descents, which free the rows' brightness, are kept if
they fit much closer, or to within noise, or find a better set of materials.
"""

from dataclasses import dataclass

import numpy as np

from hsqtool.cube.parallel import ordered_map
from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.numerics.nnls import nnls
from hsqtool.unmix.arrays import TINY, squares, unit
from hsqtool.unmix.nmf import Runs
from hsqtool.unmix.starts import purest, signal_space

# EDAA's schedule.
STEPS = 100
_INNER_STEPS = 5
_EVEN_JITTER = 0.1  # in the logarithms of the even start's shares

# Chosen on the scenes of `benchmarks/unmixing.py archetypes`, seeds below 200.
_AS_GOOD = 1.02  # times the least distance; 1 to 1.03 did about as well
_EVEN_PACES = (2, 4, 8, 4, 8, 8)  # times the inverse of the largest curvature; slower descents did not finish
_CORNER_PACE = 4
_CORNER_SHARPNESS = 300  # a row 4.7 degrees from a corner starts with 1/e of the corner's share
_PUREST_STARTS = 2
_MUCH_CLOSER = 1.5  # freed brightness fitted them under 1.1 times closer, and mixtures of fixed dyes over 1.8 times
_AXES_PER_COMPONENT = 3  # the descent sees so many principal axes, which hold the variation but little noise

# Conventions.
_HALF_WEIGHT_SNR = 3.0  # a row with this signal over its noise has a quarter of the say
_NOISE_ALLOWANCE = 1.2  # times the distance that noise explains leaves no room for variation
_LEAST_AMOUNT = 1e-3  # at the start, since an amount of zero could never grow
_LEAST_SAY = 0.1  # rows with less than this share of the most say are noise, and are left out
_ODD_SAY = 0.1  # the sample holds far more than their share of odd rows
_LEAST_LOGARITHM = -60  # keeps float32 clear of denormal numbers, which are slow


@dataclass(frozen=True)
class _Start:
    """The logarithms of each row's share in each archetype, shape (component, row), and the size of the steps."""

    log_shares: Reals
    pace: float
    is_even: bool = False
    free_brightness: bool = False


def archetypes(
    rows: Reals,
    is_odd: Flags,
    count: int,
    *,
    starts: int,
    steps: int = STEPS,
    seed: int = 0,
    threads: int | None = None,
) -> tuple[Runs, int, Reals]:
    """Find spectra that are averages of rows, and of which each row is in turn an average.

    Parameters
    ----------
    rows : shape (row, band)
        They are scaled to length 1, so that a dark material counts as much as a bright one.
    is_odd : shape (row,)
        Which rows were sampled for being unlike the rest.

    Returns
    -------
    runs, chosen, spectra
        Every start's result; the one of the good fits whose spectra are least alike; and the final spectra.
    """
    axes_kept = max(count, min(_AXES_PER_COMPONENT * count, min(rows.shape) // 2))
    inside, axes, noise = signal_space(rows, axes_kept)
    say = (squares(inside) / (squares(inside) + (_HALF_WEIGHT_SNR * noise) ** 2 * rows.shape[1])) ** 2
    kept = say >= _LEAST_SAY * say.max()
    say = np.where(is_odd, _ODD_SAY * say, say)[kept]
    rows = rows[kept]
    directions = unit(rows)
    points = directions @ axes.T

    def run(start: _Start) -> tuple[Reals, float, int]:
        shares = _descend(points.astype(np.float32), (say / say.mean()).astype(np.float32), start, steps)
        spectra = np.maximum(shares @ directions, 0)
        left = directions - nnls(spectra.T, directions.T).T @ spectra
        return spectra, float(np.average(np.sqrt(squares(left)), weights=say)), steps

    def run_all(each: list[_Start]) -> Runs:
        return Runs(*map(np.array, zip(*ordered_map(run, each, threads=threads), strict=True)))

    first = _starts(rows, points, say, count, starts, np.random.default_rng(seed))
    runs = run_all(first)
    good = np.flatnonzero(runs.misfit <= _AS_GOOD * runs.misfit.min())
    # A start at a corner can cling to an odd row, so it is taken only if no even start fits about as well.
    even = [index for index in good if first[index].is_even]
    chosen = int(min(even or list(good), key=lambda index: _likeness(runs.spectra[index])))

    near_chosen = _CORNER_SHARPNESS * unit(runs.spectra[chosen]) @ directions.T
    # Every descent so far may have lost a rare material to the sphere's curve, so the purest rows are tried again.
    freed = run_all([_Start(own, _CORNER_PACE, free_brightness=True) for own in (near_chosen, first[0].log_shares)])
    from_noise = np.average(noise[kept] * np.sqrt((rows.shape[1] - count) / squares(rows)), weights=say)
    is_closer = freed.misfit < max(runs.misfit[chosen] / _MUCH_CLOSER, _NOISE_ALLOWANCE * float(from_noise))
    is_closer[1] |= _AS_GOOD * freed.misfit[1] < min(freed.misfit[0], runs.misfit[chosen])
    return runs, chosen, min(freed.spectra[is_closer], key=_likeness, default=runs.spectra[chosen])


def _starts(rows: Reals, points: Reals, say: Reals, count: int, starts: int, rng: np.random.Generator) -> list[_Start]:
    """Alternate between starts at corners, which find rare materials, and even ones, which odd rows do not mislead."""
    directions = unit(rows)
    purest_sets = list(unit(purest(rows, count, _PUREST_STARTS, rng)))
    found = []
    for number in range(starts):
        if number % 2:
            pace = _EVEN_PACES[number // 2 % len(_EVEN_PACES)]
            found.append(_Start(_EVEN_JITTER * rng.random((count, len(rows))), pace, is_even=True))
        else:
            corners = purest_sets.pop(0) if purest_sets else directions[_far_apart(points, say, count, rng)]
            found.append(_Start(_CORNER_SHARPNESS * corners @ directions.T, _CORNER_PACE))
    return found


def _far_apart(points: Reals, say: Reals, count: int, rng: np.random.Generator) -> list[int]:
    """Draw rows, each the likelier the less it is a mixture of those before, in the manner of k-means++."""
    chosen = [int(rng.choice(len(points), p=say / say.sum()))]
    while len(chosen) < count:
        corners = points[chosen]
        odds = say * squares(points - nnls(corners.T, points.T).T @ corners) ** 2 + TINY
        chosen.append(int(rng.choice(len(points), p=odds / odds.sum())))
    return chosen


def _shares(logarithms: Reals, axis: int) -> Reals:
    """Return ``exp(logarithms)`` scaled to add up to 1 along an axis. The logarithms are shifted in place."""
    logarithms -= logarithms.max(axis, keepdims=True)
    shares = np.exp(np.maximum(logarithms, _LEAST_LOGARITHM))
    shares /= shares.sum(axis, keepdims=True)
    return shares


def _descend(points: Reals, say: Reals, start: _Start, steps: int) -> Reals:
    """Return each row's share in each archetype, shape (component, row)."""
    columns = np.ascontiguousarray(points.T)
    log_shares = start.log_shares.astype(np.float32)
    log_amounts = np.zeros_like(log_shares)
    shares = _shares(log_shares, 1)
    spectra = shares @ points
    if start.free_brightness:  # it starts near its end, from which even amounts would first push it away
        log_amounts = np.log(nnls(spectra.T, columns) + _LEAST_AMOUNT)
    amounts = _shares(log_amounts, 0)
    amounts_pace = start.pace / max(float(np.linalg.norm(spectra, 2)) ** 2, 1.0)
    shares_pace = amounts_pace * (len(spectra) / len(points)) ** 0.5
    for _ in range(steps):
        gram = spectra @ spectra.T
        brightness = np.sqrt((amounts * (gram @ amounts)).sum(0)) if start.free_brightness else 1.0
        gram *= amounts_pace
        cross = amounts_pace * spectra @ columns * brightness
        for _ in range(_INNER_STEPS):
            log_amounts += cross - gram @ amounts
            amounts = _shares(log_amounts, 0)
        weighted = shares_pace * amounts * say
        gram = weighted @ amounts.T
        cross = weighted * brightness @ points
        for _ in range(_INNER_STEPS):
            log_shares += (cross - gram @ spectra) @ columns
            shares = _shares(log_shares, 1)
            spectra = shares @ points
    return shares


def _likeness(spectra: Reals) -> float:
    """Return the highest correlation between two spectra."""
    centred = unit(spectra - spectra.mean(1, keepdims=True))
    return float((centred @ centred.T)[np.triu_indices(len(spectra), 1)].max(initial=-1))
