"""Condensed runs: trace once without absorption, then rescale the paths to many sets of properties.

Absorption never changes a path, so it is applied afterwards by Beer and Lambert's law. Where all layers
share one index and phase function, scattering only stretches a path, so one that was traced in optical
depth serves any scattering too. Both are exact.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsqtool.numerics.arrays import Floats
from hsqtool.optics import _kernel as kernel
from hsqtool.optics import splitting
from hsqtool.optics.media import Media, layered
from hsqtool.optics.plan import Batch, Plan, Sets, Sums
from hsqtool.optics.probe import Collection, Probe, Source, collection
from hsqtool.optics.tracer import Tracer

MAX_CUTS = 512
MAX_SETS_AT_ONCE = 1 << 15
_EASY_ATTENUATION = 2
"""Sets within this many penetration depths of their furthest fibre share a trace; then each doubling has its own."""


@dataclass(frozen=True, eq=False)
class Paths:
    """The paths of some of `launched` photons, in the slabs between depths called cuts.

    Attributes
    ----------
    weight : (photon,)
        What the photon would carry out with no absorption.
    end : (photon,)
        0 specular, 1 reflected, 2 transmitted, 3 cut off.
    moves : (photon, slab, 3)
        Path length, and displacement in x and y, in mm.
    """

    launched: int
    weight: Floats
    end: NDArray[np.intp]
    moves: NDArray[np.float32]


def path_tracer(
    medium: Media, cuts_mm: ArrayLike, *, probe: Probe, plan: Plan, patience: float = np.inf
) -> Callable[[range], Paths]:
    """Return a function that traces photons by number, and keeps those that leave within a probe's aperture.

    It may be called from several threads; `plan.batches` cuts a run into suitable ranges. `medium` has one
    set, whose absorption only steers the roulette: give the least that will be applied. Photons older than
    `patience` steps are thinned out too. For paths ``p``, the fibres collect
    ``p.weight * exp(-p.moves[..., 0] @ mua) @ collection(probe)(distance) / p.launched``, where ``distance``
    is the length of ``p.moves[..., 1:].sum(1)``. `cuts_mm` must rise.
    """
    tracer = Tracer(medium, probe.source, plan, aperture=probe.na, white=True, cuts_mm=cuts_mm, patience=patience)

    def trace(numbers: range) -> Paths:
        tallies = tracer.again(splitting.accepted_branches(tracer, numbers).numbers)
        ends = tallies.by_photon
        return Paths(len(numbers), ends.unabsorbed.astype(np.float64), ends.end.astype(np.intp), tallies.moves)

    return trace


def _scalable(media: Media) -> NDArray[np.bool_]:
    same = (np.all(values == values[:, :1], axis=1) for values in (media.n, media.g, media.phase))
    return np.all([*same, np.all(media.mus_per_mm > 0, axis=1)], axis=0)


def _split_by(keys: ArrayLike) -> list[Sets]:
    """Return the rows that have each distinct key."""
    _, which, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    return np.split(np.argsort(which.ravel(), kind="stable"), np.cumsum(counts)[:-1])


def shared_traces(media: Media, sources: Sequence[Source] = ()) -> list[Sets] | None:
    """Group the sets that one trace serves exactly, or return None if some set cannot be condensed."""
    if not media.is_flat:
        return None
    if np.any(np.isinf(media.thickness_mm) & (media.mus_per_mm == 0) & ~media.clear):
        return None  # without absorption, light would never leave that layer
    scalable = _scalable(media)[:, None]
    optical_depth = np.sum(media.thickness_mm * np.where(scalable, media.mus_per_mm, 1), axis=1)
    geometry = np.where(scalable, -1, np.hstack([media.thickness_mm, media.mus_per_mm, media.clear]))
    depth = optical_depth.astype(np.float32)
    keys: list[Any] = [media.n_above, media.n_below, media.n, media.g, media.phase, depth, geometry]
    if len(numbered := {source: number for number, source in enumerate(sources)}) > 1:
        keys.append([numbered[source] for source in sources])
    groups = []
    for sets in _split_by(np.column_stack(keys)):  # parts are of a size whose records and sums fit in memory
        _, shape = np.unique(np.hstack([media.thickness_mm, media.mus_per_mm])[sets], axis=0, return_inverse=True)
        depths = np.unique(np.cumsum(media.thickness_mm[sets] * np.maximum(media.mus_per_mm[sets], 1e-30), axis=1))
        part = shape.ravel() // max(1, MAX_CUTS // media.layers) * (len(depths) > MAX_CUTS)
        for members in _split_by(part):
            groups += np.array_split(sets[members], -(-len(members) // MAX_SETS_AT_ONCE))
    return groups


def _base(media: Media) -> tuple[Media, Floats, Floats]:
    """Return the medium to trace, each set's interfaces in it, and the mm of each layer that its unit stands for.

    Where scattering is rescaled, the unit is a free path.
    """
    if not _scalable(media)[0]:
        base = media[0].replace(mua_per_mm=media.mua_per_mm.min(axis=0, keepdims=True))
        return base, np.cumsum(media.thickness_mm, axis=1)[:, :-1], np.ones_like(media.n)
    bottoms = np.cumsum(media.thickness_mm * media.mus_per_mm, axis=1)
    deepest = bottoms.max(axis=0)
    tops = np.concatenate([[0], deepest[:-1]])
    ratio = media.mua_per_mm / media.mus_per_mm
    least = []  # for each layer traced, the weakest absorption that any set can apply there
    for index, top in enumerate(tops):
        reaches_in = bottoms[:, : index + 1] > top
        from_above = np.min(ratio[:, : index + 1][reaches_in], initial=1)
        least.append(min(from_above, ratio[:, index:].min()))
    base = layered(
        thickness_mm=deepest - tops,
        **{name: getattr(media, name)[0] for name in ("n", "g", "phase", "n_above", "n_below")},
        mua_per_mm=least,
        mus_per_mm=1,
        phase_tables=media.phase_tables,
    )
    return base, bottoms[:, :-1], 1 / media.mus_per_mm


class Condensed:
    """Prepares the batches of a condensed run: each is traced once, and scored for all the sets of a group.

    Towards a target error in a probe, the run would last as long as its most strongly absorbing set. So sets are
    grouped by how little light reaches the furthest fibre too, and photons are split on their way there.

    Parameters
    ----------
    groups
        From `shared_traces`.
    """

    def __init__(
        self, media: Media, sources: Sequence[Source], probe: Probe | None, plan: Plan, groups: list[Sets]
    ) -> None:
        self.media = media
        self.sources = sources
        self.probe = probe
        self.plan = plan
        self.groups = groups
        self.forks_mm = [np.zeros(0)] * len(media)
        if probe and plan.target_error:
            reach_mm = max(probe.separations_mm)
            attenuation = reach_mm * media.attenuation_per_mm.max(axis=1)
            band = np.ceil(np.log2(np.maximum(attenuation / _EASY_ATTENUATION, 1)))
            self.groups = [group[part] for group in groups for part in _split_by(band[group])]
            for group in self.groups:
                forks_mm = self._shared(group).forks_towards(reach_mm) if band[group[0]] else np.zeros(0)
                for index in group:
                    self.forks_mm[index] = forks_mm

    def _shared(self, sets: Sets) -> "_SharedTrace":
        return _SharedTrace(self.media[sets], self.sources[sets[0]], self.probe, self.plan, self.forks_mm[sets[0]])

    def __call__(self, sets: Sets) -> Batch:
        """Return the function that traces a batch for these sets, which are of one of `groups`."""
        shared = self._shared(sets)
        return shared.fibre_sums if self.probe else shared.total_sums


class _SharedTrace:
    """One medium without absorption, and how its paths become those of each set in `media`."""

    def __init__(self, media: Media, source: Source, probe: Probe | None, plan: Plan, forks_mm: Floats) -> None:
        self.media = media
        self.source = source
        self.plan = plan
        base, interfaces, self.scale = _base(media)
        cuts = np.unique(interfaces)
        inner_bounds = np.searchsorted(cuts, interfaces) + 1
        self.bounds = np.pad(inner_bounds, ((0, 0), (1, 1)), constant_values=(0, len(cuts) + 1))
        """How many slabs lie above each interface of each set, from its surface to its bottom."""
        self.shapes = _split_by(np.hstack([self.bounds, self.scale]))
        """The sets that differ only in absorption."""
        self.base, self.cuts_mm, self.slab_unit_mm = _in_mm(base, cuts, np.median(self.scale, axis=0))
        self.fibres = collection(probe, source) if probe else None
        self.patience = _patience(self.fibres, base.g.max(), media.mus_per_mm.max()) if self.fibres else np.inf
        self.aperture = probe.na if probe else 0
        self.tracer = self._tracer(forks_mm)

    def _tracer(self, forks_mm: Floats, stream: int = 0) -> Tracer:
        plan = self.plan.replace(roulette_weight=splitting.ROULETTE_WEIGHT) if len(forks_mm) else self.plan
        return Tracer(
            self.base,
            self.source,
            plan,
            aperture=self.aperture,
            white=True,
            cuts_mm=self.cuts_mm,
            forks_mm=forks_mm,
            patience=self.patience,
            stream=stream,
        )

    def forks_towards(self, reach_mm: float) -> Floats:
        """Return the distances at which to split photons for a fibre this far away."""
        return splitting.place_forks(lambda forks_mm: self._tracer(forks_mm, stream=1), reach_mm)

    def fibre_sums(self, numbers: range) -> Sums:
        """Trace a batch, and score what each fibre collects."""
        assert self.fibres
        sets = len(self.media)
        fibres = self.fibres.table.shape[1]
        scores = np.zeros((sets, 2, fibres))
        lengths = np.zeros((sets, fibres, self.media.layers))
        accepted = splitting.accepted_branches(self.tracer, numbers)
        is_split = accepted.branches.any()
        for part in self._parts(accepted.numbers):
            tallies = self.tracer.again(accepted.numbers[part], accepted.branches[part])
            weight = tallies.by_photon.unabsorbed * splitting.shares(tallies.by_photon.forks)
            for members, by_layer in self._by_layer(tallies.moves):
                near, seen = _seen_by(self.fibres, by_layer, weight)
                photons = accepted.numbers[part][near] if is_split else None
                _absorb(by_layer[:, 0, near], seen, self.media.mua_per_mm, members, scores, lengths, photons)
        return {
            "photons": np.full(sets, float(len(numbers))),
            "fibres": scores,
            "fibre_paths": lengths,
            "cut_off": np.full(sets, accepted.cut_off),  # at the least absorption
        }

    def total_sums(self, numbers: range) -> Sums:
        """Trace a batch, and score how its photons end."""
        scores = np.zeros((len(self.media), 2, kernel.FIRST_FIBRE))
        entered = np.zeros(2)
        listed = np.arange(numbers.start, numbers.stop, dtype=np.int64)
        for part in self._parts(listed):
            tallies = self.tracer(listed[part], ends=True, moves=True)
            ends = tallies.by_photon
            weight = ends.unabsorbed.astype(np.float64)
            entering = ends.admitted - weight * (ends.end == kernel.SPECULAR)
            entered += entering.sum(), entering @ entering
            left = (ends.end != kernel.ABSORBED) & (ends.end != kernel.SPECULAR)
            by_end = weight[left, None] * (ends.end[left, None] == np.arange(kernel.FIRST_FIBRE))
            by_end[:, kernel.ABSORBED] = (weight * entering)[left]
            for members, by_layer in self._by_layer(tallies.moves[left, :, :1]):
                _absorb(by_layer[:, 0], by_end, self.media.mua_per_mm, members, scores, None)
            scores[:, :, kernel.SPECULAR] += tallies.scores[:, kernel.SPECULAR]
        _absorbed_by_difference(scores, entered)
        return {
            "photons": np.full(len(self.media), float(len(numbers))),
            "totals": scores,
            "cut_off": scores[:, 0, kernel.CUT_OFF].copy(),
        }

    def _parts(self, numbers: NDArray[np.int64]) -> Iterator[slice]:
        """Cut rising numbers into parts whose paths fit in memory, keeping each photon's branches together."""
        starts = np.unique(np.searchsorted(numbers, numbers[:: self.tracer.paths_at_once]))
        return map(slice, starts, [*starts[1:], len(numbers)])

    def _by_layer(self, moves: NDArray[np.float32]) -> Iterator[tuple[Sets, Floats]]:
        """Turn ``(photon, slab, move)`` into ``(layer, move, photon)`` in mm, for each group of `shapes`."""
        by_slab = moves.transpose(1, 2, 0)
        above = np.zeros((len(by_slab) + 1, *by_slab.shape[1:]))
        np.cumsum(by_slab / self.slab_unit_mm[:, None, None], axis=0, out=above[1:])
        for members in self.shapes:
            first = members[0]
            yield members, np.diff(above[self.bounds[first]], axis=0) * self.scale[first, :, None, None]


def _in_mm(base: Media, cuts: Floats, unit_mm: Floats) -> tuple[Media, Floats, Floats]:
    """Stretch each layer by its unit, so that distances are those of a typical set.

    Returns the medium, its cuts, and the unit of each slab between those.
    """
    tops = np.cumsum([0, *base.thickness_mm[0, :-1]])
    slab_tops = np.append(0, cuts)
    middles = (slab_tops + np.append(cuts, np.inf)) / 2
    slab_unit_mm = unit_mm[np.maximum(np.searchsorted(tops, middles) - 1, 0)]
    stretched = base.replace(
        thickness_mm=base.thickness_mm * unit_mm,
        mua_per_mm=base.mua_per_mm / unit_mm,
        mus_per_mm=base.mus_per_mm / unit_mm,
    )
    return stretched, np.cumsum(np.diff(slab_tops) * slab_unit_mm[:-1]), slab_unit_mm


def _patience(fibres: Collection, g: float, mus_per_mm: float) -> float:
    """Return the steps after which most photons have diffused past the furthest fibre. It changes only the noise."""
    forgetting = max(1 - g, 1e-3)
    reach_in_transport_paths = fibres.bin_mm * len(fibres.table) * mus_per_mm * forgetting
    return (10 + reach_in_transport_paths) ** 2 / (6 * forgetting)


def _absorbed_by_difference(scores: Floats, entered: Floats) -> None:
    """Take what left from the light that `entered`, which is a sum and a sum of squares.

    Until then, the absorbed column holds the sum of each photon's product of the two. A photon leaves one way, so
    the squares of the ways add.
    """
    left = scores[:, :, kernel.REFLECTED : kernel.ABSORBED].sum(axis=2)
    products = scores[:, 0, kernel.ABSORBED]
    scores[:, 1, kernel.ABSORBED] = entered[1] - 2 * products + left[:, 1]
    scores[:, 0, kernel.ABSORBED] = entered[0] - left[:, 0]


def _seen_by(fibres: Collection, by_layer: Floats, weight: Floats) -> tuple[Sets, Floats]:
    """Return which photons reach any fibre, and their ``(photon, fibre)`` weights."""
    chance = fibres(np.sqrt(np.square(by_layer[:, 1:].sum(axis=0)).sum(axis=0)))
    near = np.flatnonzero(chance @ np.ones(chance.shape[1], np.float32))
    return near, chance[near] * weight[near, None]


def _absorb(
    path: Floats,
    seen: Floats,
    mua: Floats,
    members: Sets,
    scores: Floats,
    lengths: Floats | None,
    photons: NDArray[np.int64] | None = None,
) -> None:
    """Add the scores of sets that differ only in absorption. Branches come with the numbers of their `photons`."""
    size = max(1, (1 << 17) // max(1, len(seen)))
    squared = seen * seen
    weighted = None if lengths is None else np.einsum("pf,lp->pfl", seen, path).reshape(len(seen), lengths[0].size)
    for start in range(0, len(members), size):
        sets = members[start : start + size]
        surviving = np.exp(np.maximum(-mua[sets] @ path, -300))
        scores[sets, 0] += surviving @ seen
        scores[sets, 1] += (surviving * surviving) @ squared if photons is None else _squares(surviving, seen, photons)
        if lengths is not None:
            lengths[sets] += (surviving @ weighted).reshape(len(sets), *lengths.shape[1:])


def _squares(surviving: Floats, seen: Floats, photons: NDArray[np.int64]) -> Floats:
    """Return the ``(set, fibre)`` sums of squared scores. A photon's branches are correlated, so add up first."""
    squares = np.zeros((len(surviving), seen.shape[1]))
    for fibre, weight in enumerate(seen.T):
        if (hits := np.flatnonzero(weight)).size:
            firsts = np.flatnonzero(np.diff(photons[hits], prepend=-1))
            by_photon = np.add.reduceat(surviving[:, hits] * weight[hits], firsts, axis=1)
            squares[:, fibre] = np.square(by_photon).sum(axis=1)
    return squares
