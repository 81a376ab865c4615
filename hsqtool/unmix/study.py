"""The first pass over the cubes, which every way of learning spectra starts from, and what it leads to."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, UsageError, note
from hsqtool.cube.match import check_same_bands
from hsqtool.cube.meta import Meta
from hsqtool.cube.parallel import Progress
from hsqtool.cube.scale import check_same_scale
from hsqtool.cube.signal import uneven_settings
from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.numerics.nnls import Solver
from hsqtool.unmix import scatter
from hsqtool.unmix.als import MixtureProblem
from hsqtool.unmix.arrays import squares, unit
from hsqtool.unmix.bands import Bands
from hsqtool.unmix.defaults import MAX_COMPONENTS, SAMPLE_SIZE
from hsqtool.unmix.gaps import completed, interpolated
from hsqtool.unmix.rank import Rank, choose_rank
from hsqtool.unmix.rotation import Ambiguity, ambiguity
from hsqtool.unmix.sample import ReducedPixels, reduce_scenes
from hsqtool.unmix.scene import Scene, live_bands
from hsqtool.unmix.totals import TileSums, Totals

_LEAST_INDEPENDENCE = 1e-5
# Conventions.
_TOO_FEW = 1.5  # times the held-out error of the chosen number of components
_LEAST_LEVEL = 0.05  # of the mean signal, which stands in for read noise
_SCATTER_WEIGHT = 0.01


@dataclass(frozen=True)
class Profiles:
    """Each component's excitation and emission spectrum, shape (component, wavelength), with peak 1."""

    excitation_nm: Reals
    excitation: Reals
    emission_nm: Reals
    emission: Reals


@dataclass(frozen=True)
class Unmixing:
    """Spectra, and what is needed to apply them with `maps.Maps`.

    Attributes
    ----------
    spectra : shape (component, band)
        NaN in the bands that were not used.
    weight : shape (band,)
        Of each band in the fit; zero if it is not used.
    ambiguity
        None if it was not wanted, or if all spectra were given.
    figures
        How the spectra were reached, for a report.
    profiles
        The two factors of each spectrum, if it is trilinear.
    tile_sums
        The summed spectra of the scenes that have been read, which saves reading them again for their totals.
    learnt_from
        How many pixels the spectra were estimated from; infinite for a library.
    has_say
        For each band that is used, False if it is discounted as scatter. Peaks and centres are those of the others.
    """

    names: list[str]
    spectra: Reals
    weight: Reals
    meta: Meta
    closure: bool = False
    from_library: bool = False
    ambiguity: Ambiguity | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    profiles: Profiles | None = None
    tile_sums: Mapping[Scene, TileSums] = field(default_factory=dict)
    learnt_from: float = math.inf
    has_say: Flags | bool = True

    def __post_init__(self) -> None:
        used = self.weight > 0
        strength = np.linalg.svd(unit(self.weighted()), compute_uv=False)
        if len(strength) < len(self.names) or strength[-1] < _LEAST_INDEPENDENCE:
            raise DataError(
                f"the spectra of {', '.join(self.names)} cannot be told apart in these {used.sum()} bands, as one is"
                " zero or a mixture of the others; use fewer components"
            )

    def weighted(self) -> Reals:
        """Return the spectra as they are fitted: weighted, and only in the bands that are used."""
        return (self.spectra * self.weight)[:, self.weight > 0]

    @cached_property
    def solver(self) -> Solver:
        """Solves for abundances. All scenes share it, as its table can be large."""
        return Solver(self.weighted().T, closed=self.closure)

    def summed(self, sums: TileSums, *, threads: int | None) -> TileSums:
        """Read the scene of `sums`, and sum every pixel that these spectra can be fitted to."""
        return sums.read_with(self.solver, self.weight[self.weight > 0], threads=threads)

    def totals(self, sums: TileSums) -> Totals:
        """Return each component's unbiased total over a scene."""
        weight = self.weight[self.weight > 0]
        return sums.totals(self.solver, weight, learnt_from=self.learnt_from, from_library=self.from_library)

    def profile_tables(self) -> tuple[Cube, Cube]:
        """Return the excitation spectra and the emission spectra of a trilinear unmixing, as named point spectra."""
        if self.profiles is None:
            raise UsageError("there are no excitation and emission spectra to save without --trilinear")
        meta = Meta(history=self.meta.history).replace(row_label={"name": self.names})
        excitation = Cube.from_array(self.profiles.excitation, meta.replace(wavelength_nm=self.profiles.excitation_nm))
        emission = Cube.from_array(self.profiles.emission, meta.replace(wavelength_nm=self.profiles.emission_nm))
        return excitation, emission

    def ambiguity_table(self) -> Cube:
        """Return each spectrum's lowest and highest values, as the point spectra ``NAME_low`` and ``NAME_high``."""
        if self.ambiguity is None:
            raise UsageError("there is no ambiguity to save, as all spectra are fixed or it was not sought")
        edges = np.stack([self.ambiguity.low, self.ambiguity.high], 1).reshape(-1, self.spectra.shape[1])
        return self.table(edges, [f"{name}_{edge}" for name in self.names for edge in ("low", "high")])

    def table(self, spectra: Reals | None = None, names: Sequence[str] | None = None) -> Cube:
        """Return the spectra, or others at the same bands, as named point spectra."""
        axes = {"wavelength_nm": self.meta.wavelength_nm, "excitation_nm": self.meta.excitation_nm}
        meta = Meta(history=self.meta.history).replace(row_label={"name": names or self.names}, **axes)
        return Cube.from_array(self.spectra if spectra is None else spectra, meta, name="spectra")


class Study:
    """Scenes that share their spectra, read once and reduced to a `ReducedPixels`.

    Parameters
    ----------
    photon_weights
        Take the variance of a value to be its pixel's brightness times its band's (Keenan and
        Kotula 2004), and weight it accordingly.
    size
        About how many rows the spectra are learnt from.

    Attributes
    ----------
    rows, is_gap : shape (row, band)
        The weighted rows, and which of their values are missing. Those are bridged until `completed` fits them.
    has_say : shape (band,)
        False in bands of scatter that have been discounted.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        *,
        photon_weights: bool = False,
        size: int = SAMPLE_SIZE,
        seed: int = 0,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.first = scenes[0].cube
        self._scenes = scenes
        self._threads = threads
        self.used = shared_bands(scenes)
        self.bands = Bands.of(self.first, self.used)
        self.sample: ReducedPixels = reduce_scenes(
            scenes, self.used, size=size, seed=seed, threads=threads, progress=progress
        )
        self.is_gap: Flags = np.isnan(self.sample.rows)
        rows = interpolated(self.sample.rows)
        scale = self.sample.scale
        self.weight: Reals = np.ones(rows.shape[1])
        row_weight: Reals = np.ones(len(rows))
        if photon_weights:
            self.weight = _inverse_root((scale * ~self.sample.is_odd) @ rows)
            row_weight = _inverse_root(rows.mean(1) / scale)
        self.rows: Reals = rows * self.weight * row_weight[:, None]
        self.scale: Reals = scale * row_weight
        self.has_say: Flags = np.ones(rows.shape[1], bool)
        if scatter.is_much(squares(self.rows.T), self.scatter_bands()):
            self._discount_scatter()

    def completed(self, components: int) -> "Study":
        """Return this study with its gaps filled by so many components, so that they have no say in their fit."""
        study = copy.copy(self)
        study.rows = completed(self.rows, self.is_gap, components)
        return study

    def scatter_bands(self) -> Flags:
        """Return the bands of excitation-emission data in which scattered light is likely."""
        return scatter.scatter_bands(self.first, self.used)

    def discounting_scatter(self) -> "Study":
        """Return this study with next to no weight on the `scatter_bands`, however little they hold."""
        study = copy.copy(self)
        study._discount_scatter()
        return study

    def _discount_scatter(self) -> None:
        """Keep scatter from taking the place of a compound. The spectra still get values in those bands."""
        bands = self.scatter_bands()
        if not (bands & self.has_say).any():
            return
        scatter.note_bands(bands, "have next to no say in the fit")
        discount = np.where(bands, _SCATTER_WEIGHT, 1)
        self.weight = self.weight * discount
        self.rows = self.rows * discount
        self.has_say = ~bands

    def centres(self, spectra: Reals) -> Reals:
        """Return the centre wavelength of each weighted spectrum, apart from any discounted scatter."""
        return self.bands.centres(spectra / self.weight * self.has_say)

    def rank(self) -> Rank:
        """Return the number of components that the data support. Scattered light is not counted as one."""
        counted = ~self.scatter_bands()
        return choose_rank(self.rows[:, counted], self.is_gap[:, counted])

    def _point_out_too_few(self, count: int) -> None:
        rank = self.rank()
        error = rank.held_out_error_percent
        if count < rank.components and error[count - 1] > _TOO_FEW * error[rank.components - 1]:
            note(
                f"the data show {rank.components} components, not {count}; the others' signal is shared out among"
                " these, which the ranges do not cover (see -k auto)"
            )

    def check_count(self, components: int) -> None:
        """Refuse more components than can be found."""
        most = min(*self.rows.shape, MAX_COMPONENTS)
        if not 1 <= components <= most:
            raise DataError(
                f"{self.first.name}: with {self.rows.shape[1]} usable bands and {len(self.rows)} spectra to learn from,"
                f" 1 to {most} components can be found, not {components}"
            )

    def result(
        self, problem: MixtureProblem, spectra: Reals, names: list[str], figures: dict[str, Any], *, explore: bool
    ) -> Unmixing:
        """Scale a problem's estimated spectra to peak 1, and `explore` their ambiguity."""
        if problem.total is None:
            peaks = (spectra / self.weight * self.has_say).max(1)
            spectra = spectra / np.where(problem.fixed | (peaks <= 0), 1, peaks)[:, None]
        unmixing = Unmixing(  # refuses dependent spectra before their ambiguity is sought
            names,
            spectra=self.at_all_bands(spectra / self.weight),
            weight=np.nan_to_num(self.at_all_bands(self.weight)),
            meta=self.first.meta,
            closure=problem.total is not None,
            from_library=bool(problem.fixed.any()),
            figures=figures,
            learnt_from=math.inf if problem.fixed.all() else float(squares(self.sample.scale[~self.sample.is_odd])) + 1,
            has_say=self.has_say,
        )
        tile_sums = [
            unmixing.summed(sums, threads=self._threads) if sums.has_gaps else sums for sums in self.sample.tile_sums
        ]
        unmixing = replace(unmixing, tile_sums=dict(zip(self._scenes, tile_sums, strict=True)))
        if not explore or problem.fixed.all():
            return unmixing
        self._point_out_too_few(len(names))
        found = ambiguity(problem, spectra, np.array([sums.spectra_where_allowed(len(names)) for sums in tile_sums]))
        found = replace(found, low=self.at_all_bands(found.low), high=self.at_all_bands(found.high))
        return replace(unmixing, ambiguity=found)

    def at_all_bands(self, values: Reals) -> Reals:
        """Return values at the bands in use, with NaN at the others."""
        out = np.full((*values.shape[:-1], len(self.used)), np.nan)
        out[..., self.used] = values
        return out


def _inverse_root(level: Reals) -> Reals:
    """Return weights for these signal levels."""
    return 1 / np.sqrt(np.maximum(level / (np.abs(level).mean() or 1), _LEAST_LEVEL))


def shared_bands(scenes: Sequence[Scene]) -> Flags:
    """Refuse scenes that do not belong together, and return the bands that are valid in all."""
    first = scenes[0].cube
    for cube in (scene.cube for scene in scenes[1:]):
        check_same_bands(first, cube)
    if uneven := uneven_settings([scene.cube for scene in scenes]):
        raise DataError(f"{first.name}: differs from another cube in {uneven[0]}; pass them through on_one_scale")
    check_same_scale([scene.cube for scene in scenes])
    used = live_bands(scenes)
    if not used.all():
        note(f"{np.count_nonzero(~used)} of {len(used)} bands have no valid value in a cube, and are left out")
    return used
