"""Reflectance, transmittance, absorption and fibre signals of layered media."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from hsqtool.cube.errors import DataError, note
from hsqtool.numerics.arrays import Floats
from hsqtool.optics import _kernel as kernel
from hsqtool.optics.axis import AxisTally
from hsqtool.optics.condensed import Condensed, shared_traces
from hsqtool.optics.direct import GridTallies, direct_batch
from hsqtool.optics.media import Media
from hsqtool.optics.plan import Batch, Estimate, Plan, Sets, Sums, run_to_target
from hsqtool.optics.probe import Grid, Probe, Source, lowest_cosine
from hsqtool.optics.resolved import NAMES, Resolve

Method = Literal["auto", "direct", "condensed"]
TOTALS = ("specular_reflectance", "diffuse_reflectance", "transmittance", "cut_off", "lost_sideways", "absorbed")
"""In the kernel's order. They add up to 1, within their errors."""
MAX_MAP_VALUES = 1 << 23


@dataclass(frozen=True, eq=False)
class Transport:
    """Fractions of the launched light. Every array has one row for each set of properties.

    Attributes
    ----------
    cut_off
        Light that was still travelling after `Plan.max_steps`; an upper bound in a condensed probe run.
    totals
        By the names in `TOTALS`. A condensed probe run has none, and only a well has ``lost_sideways``.
    absorbed_by_layer : (set, region)
        From direct runs only. The regions are the layers and then the inclusions.
    fibres : (set, fibre)
    fibre_path_mm : (set, fibre, region)
        The mean path length of the collected light.
    resolved
        Each ``(set, detector, bin)``. ``by_time`` and ``by_deepest`` are the light in each bin of time and of the
        greatest depth reached, and ``path_by_depth`` is the light times its path in each bin of depth; their last
        bin holds all that lies beyond. ``by_frequency`` is the diffuse reflectance of each pattern.
    """

    method: str
    photons: Floats
    cut_off: Floats
    totals: dict[str, Estimate]
    absorbed_by_layer: Estimate | None = None
    fibres: Estimate | None = None
    fibre_path_mm: Floats | None = None
    maps: GridTallies | None = None
    resolved: dict[str, Estimate] = field(default_factory=dict)

    def figures(self) -> dict[str, Any]:
        """Return everything but the maps and the resolved tallies, by name."""
        figures: dict[str, Any] = {"method": self.method, "photons": self.photons, "cut_off": self.cut_off}
        estimates = {**self.totals, "absorbed_by_layer": self.absorbed_by_layer, "collected": self.fibres}
        for name, estimate in estimates.items():
            if estimate:
                figures |= {name: estimate.value, f"{name}_standard_error": estimate.error}
        return figures | ({} if self.fibre_path_mm is None else {"mean_path_mm": self.fibre_path_mm})


def simulate(
    media: Media,
    *,
    source: Source | Sequence[Source] | None = None,
    probe: Probe | None = None,
    grid: Grid | None = None,
    resolve: Resolve | None = None,
    plan: Plan | None = None,
    method: Method = "auto",
    grid_errors: Callable[[GridTallies], Sequence[float]] | None = None,
) -> Transport:
    """Trace light through every set of properties.

    All sets use the same random numbers, so their errors are correlated.

    Parameters
    ----------
    media
        From `media.layered`.
    source
        One, or one for each set. By default the probe's fibre, or else a pencil beam.
    probe, grid
        The fibres, and the bins, to tally.
    resolve
        Tally reflected light by time, spatial frequency or sampled depth too.
    plan
        By default a million photons for each set.
    method
        ``auto`` condenses where that is exact and saves time.
    grid_errors
        Gives a relative error for each set from the grid so far, which must meet `Plan.target_error` too.

    Returns
    -------
    Transport
        Fractions of the launched light. A mean path is NaN for a fibre that no photon reached.
    """
    plan = plan or Plan()
    resolve = resolve or Resolve()
    source = source or (probe.source if probe else Source())
    sources = [source] * len(media) if isinstance(source, Source) else list(source)
    if len(sources) != len(media):
        raise DataError(f"there are {len(sources)} sources for {len(media)} sets; give one, or one for each")
    _check_tallies(media, probe, grid, resolve)
    axes = _axis_tallies(media, sources, grid)
    groups = None if grid or resolve or method == "direct" else shared_traces(media, sources)
    if method == "condensed" and not groups:
        raise DataError(
            "a well, an inclusion, an endless layer that only absorbs, and tallies on a grid or by time, frequency or"
            " depth cannot be condensed; use --method direct"
        )
    sets_that_repay_a_trace = 2 if probe else 6
    prepare: Callable[[Sets], Batch]
    if groups and (method == "condensed" or len(media) >= len(groups) * sets_that_repay_a_trace):
        method = "condensed"
        prepare = Condensed(media, sources, probe, plan, groups)
        groups = prepare.groups
    else:
        method = "direct"
        prepare = functools.partial(direct_batch, media, sources, probe, grid, axes, resolve, plan)
        groups = list(np.arange(len(media))[:, None])

    def errors(sums: Sums) -> Floats:
        if not (grid and grid_errors):
            return _worst_errors(sums)
        return np.maximum(_worst_errors(sums), grid_errors(GridTallies.from_sums(grid, axes, sums)))

    sums = run_to_target(groups, prepare, errors, plan)
    result = _transport(method, sums, media, GridTallies.from_sums(grid, axes, sums) if grid else None)
    note_cut_off(result.cut_off, plan)
    return result


def _check_tallies(media: Media, probe: Probe | None, grid: Grid | None, resolve: Resolve) -> None:
    if probe:
        lowest_cosine(probe.na, media.n_above.min())
    values = (grid.radii + 1) * (grid.depths + grid.angles) + kernel.AXIS_ROWS if grid else 0
    values += resolve.bins * (len(probe.separations_mm) if probe else 1)
    if len(media) * values > MAX_MAP_VALUES:
        raise DataError(f"grids for {len(media):,} sets hold over {MAX_MAP_VALUES:,} values; use fewer bins or sets")
    if resolve.frequencies_per_mm and not media.is_flat:
        raise DataError("a well or an inclusion has no one reflectance at a spatial frequency; that needs flat layers")


def _axis_tallies(media: Media, sources: Sequence[Source], grid: Grid | None) -> list[AxisTally]:
    """Return one for each set, or none without a grid or with a pencil beam."""
    if not grid or any(source.kind == "pencil" for source in sources):
        return []
    return [AxisTally.of(media[index], source, grid.depths * grid.dz_mm) for index, source in enumerate(sources)]


def _transport(method: str, sums: Sums, media: Media, maps: GridTallies | None) -> Transport:
    photons = sums["photons"]
    scored = ("totals", "regions", "fibres", *NAMES)
    found = {name: Estimate.from_sums(sums[name], photons) for name in scored if name in sums}
    paths = None
    if "fibres" in sums:
        collected = sums["fibres"][:, 0, :, None]
        paths = sums["fibre_paths"] / np.where(collected > 0, collected, np.nan)
    totals = {name: found["totals"][:, index] for index, name in enumerate(TOTALS)} if "totals" in found else {}
    if not any(shape.is_well for shape in media.shapes):
        totals.pop("lost_sideways", None)
    return Transport(
        method,
        photons,
        sums["cut_off"] / photons,
        totals,
        absorbed_by_layer=found.get("regions"),
        fibres=found.get("fibres"),
        fibre_path_mm=paths,
        maps=maps,
        resolved={name: found[name] for name in NAMES if name in found},
    )


def note_cut_off(cut_off: Floats, plan: Plan) -> None:
    """Report light that was cut off."""
    if cut_off.any():
        note(
            f"up to {100 * cut_off.max():.2g}% of the light was cut off after {plan.max_steps:,} steps, and is counted"
            " as neither reflected, absorbed nor transmitted; raise --max-steps to follow it further"
        )


def _worst_errors(sums: Sums) -> Floats:
    """Return each set's largest relative error: of its fibres, or of its reflectance and totals over 0.1%."""
    if "fibres" in sums:
        return Estimate.from_sums(sums["fibres"], sums["photons"]).relative_error.max(axis=1)
    totals = Estimate.from_sums(sums["totals"], sums["photons"])
    floor = np.array([{"diffuse_reflectance": 0, "cut_off": np.inf}.get(name, 1e-3) for name in TOTALS])
    judged = totals.value > floor
    judged[:, -1] &= totals.value[:, -1] > 4 * totals.error[:, -1]  # found by difference, it may be noise about zero
    return np.where(judged, totals.relative_error, 0).max(axis=1)
