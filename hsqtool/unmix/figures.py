"""The figures of an unmixing, and the notes that say when its totals cannot be trusted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import note
from hsqtool.numerics.arrays import Reals
from hsqtool.unmix.arrays import squares
from hsqtool.unmix.bands import Bands
from hsqtool.unmix.maps import Maps, Tally
from hsqtool.unmix.study import Unmixing

Figures = dict[str, Any]

DOUBTFUL = 0.2
"""A total that could be off by more than this share is pointed out."""
MISSING = 0.05
"""So are spectra that leave more than this share of the summed spectrum unexplained."""
_CLEAR_ERRORS = 3  # unless noise of so many standard errors accounts for it
_ERRORS_IN_A_RANGE = 2  # from a total to the farther end of its ambiguity range; a convention


def _tally(maps: Sequence[Maps]) -> Tally:
    first, *rest = (each.tally() for each in maps)
    return sum(rest, first)


def _mismatch(maps: Sequence[Maps]) -> Reals:
    return np.asarray(np.sum([each.totals.mismatch for each in maps], 0))


def fit_figures(unmixing: Unmixing, maps: Sequence[Maps], scenes: slice) -> Figures:
    """Return the fit and the totals of some of the scenes. This computes the maps that have not been computed."""
    tally = _tally(maps[scenes])
    totals = np.sum([each.totals.total for each in maps[scenes]], 0)
    noise = np.linalg.norm([each.totals.noise for each in maps[scenes]], axis=0)
    error = np.hypot(noise, _mismatch(maps[scenes]))
    components = []
    for index, (name, total) in enumerate(zip(unmixing.names, totals, strict=True)):
        entry = {"name": name, "total": total, "total_error": error[index], "map_sum": tally.totals[index]}
        if found := unmixing.ambiguity:
            # The range is that of the sum over all tiles, of which the total may leave out the empty ones.
            entry["total_low"] = min(total, found.total_low[scenes, index].sum())
            entry["total_high"] = max(total, found.total_high[scenes, index].sum())
            reach = max(total - entry["total_low"], entry["total_high"] - total)
            entry["total_error"] = np.hypot(error[index], reach / _ERRORS_IN_A_RANGE)
        elif np.isfinite(unmixing.learnt_from):  # the largest part of it was not sought
            entry["total_error"] = np.nan
        components.append(entry)
    return {
        "lack_of_fit_percent": tally.lack_of_fit_percent,
        "explained_variance_percent": tally.explained_variance_percent,
        "pixels_with_gaps": tally.pixels_with_gaps,
        "pixels_left_out": tally.pixels_left_out,
        "components": components,
    }


def overall_figures(unmixing: Unmixing, like: Cube, maps: Sequence[Maps]) -> Figures:
    """Return how the spectra were reached, their fit to all scenes, and each component's centre and range."""
    figures = unmixing.figures | fit_figures(unmixing, maps, slice(None))
    used = unmixing.weight > 0
    centres = Bands.of(like, used).centres(unmixing.spectra[:, used] * unmixing.has_say)
    for index, entry in enumerate(figures["components"]):
        entry["centre"] = centres[index]
        if found := unmixing.ambiguity:
            edges = found.low, unmixing.spectra, found.high
            low, own, high = (each[index, used] * unmixing.has_say for each in edges)
            entry["spectrum_ambiguity_percent"] = 100 * np.maximum(high - own, own - low).max() / own.max()
    return figures


def note_search(unmixing: Unmixing) -> None:
    """Say how the search for the spectra ended."""
    if not unmixing.figures.get("converged", True):
        note("the fit had not converged when it stopped; raise --max-iterations")
    if restarts := unmixing.figures.get("restarts"):
        note(
            f"{restarts['agreeing']} of {restarts['starts']} starts found the same spectra; the {restarts['as_good']}"
            f" that fit as well as the best are within {restarts['largest_angle_deg']:.1f} degrees of it"
        )


def note_totals(unmixing: Unmixing, like: Cube, maps: Sequence[Maps]) -> None:
    """Say how good the fit is, what each component adds up to, and which totals are in doubt."""
    whole = _tally(maps)
    if whole.pixels_left_out:
        note(
            f"{whole.pixels_left_out:,} spectra are saturated or lack their peak or too many values, so they are NaN"
            " and in no total; such pixels are often the brightest"
        )
    if not whole.energy:  # without any signal there is no fit to speak of
        return
    if whole.pixels_with_gaps:
        note(f"{whole.pixels_with_gaps:,} spectra lack some values, and are fitted from the others")
    note(f"lack of fit {whole.lack_of_fit_percent:.2f}%, explained variance {whole.explained_variance_percent:.3f}%")
    components = overall_figures(unmixing, like, maps)["components"]
    unit = "(band)" if like.meta.wavelength_nm is None else "nm"
    for entry in components:
        line = f"{entry['name']}: centre {entry['centre']:.0f} {unit}, total {entry['total']:.5g}"
        if np.isfinite(entry["total_error"]):
            line += f" ± {entry['total_error']:.2g}"
        if entry["map_sum"] - entry["total"] > MISSING * abs(entry["total"]):
            line += f" (its map adds up to {entry['map_sum']:.5g}, as noise there cannot go negative)"
        if unmixing.ambiguity:
            line += f"; as good a fit allows totals of {entry['total_low']:.5g} to {entry['total_high']:.5g}"
            line += f" and moves the spectrum by up to {entry['spectrum_ambiguity_percent']:.1f}% of its peak"
        note(line)
    _note_negative_parts(components, np.sum([each.totals.negative for each in maps], 0))
    _note_mismatch(components, _mismatch(maps))
    if unmixing.ambiguity:
        _note_wide_ranges(components)
    else:
        _check_against_sum(unmixing, maps, whole.misfit)


def _note_negative_parts(components: Sequence[Figures], negative: Reals) -> None:
    for entry, amount in zip(components, negative, strict=True):
        if -amount > MISSING * abs(entry["total"]):
            note(
                f"{entry['name']}: parts of the data hold {amount:.3g} of it, further below zero than noise explains,"
                " so the spectra do not match there and its total may be off by as much"
            )


def _note_mismatch(components: Sequence[Figures], mismatch: Reals) -> None:
    pairs = zip(components, mismatch, strict=True)
    if doubtful := [entry["name"] for entry, error in pairs if error > DOUBTFUL * abs(entry["total"])]:
        note(
            f"the spectra do not match the data well enough to fix the total of {', '.join(doubtful)} to within"
            f" {DOUBTFUL:.0%}; estimate more of them with a larger -k or --refine, or measure against a background"
        )


def _note_wide_ranges(components: Sequence[Figures]) -> None:
    doubtful = []
    for entry in components:
        total = entry["total"]
        if max(total - entry["total_low"], entry["total_high"] - total) > DOUBTFUL * abs(total):
            doubtful.append(entry["name"])
    if doubtful:
        note(
            f"the data do not fix the total of {', '.join(doubtful)} to within {DOUBTFUL:.0%}; known zeros, masks or"
            " library spectra in unmix-mcr narrow the range"
        )


def _check_against_sum(unmixing: Unmixing, maps: Sequence[Maps], misfit: float) -> None:
    """Point out a missing spectrum, which makes totals wrong, when there is no range to show it."""
    whole = np.sum([each.tile_sums.spectrum() for each in maps], 0) * unmixing.weight[unmixing.weight > 0]
    basis = unmixing.solver.basis
    left = squares(whole - whole @ basis @ basis.T)
    if left > _CLEAR_ERRORS**2 * max(misfit, 0) and (share := np.sqrt(left / squares(whole))) > MISSING:
        note(
            f"these spectra cannot make {share:.0%} of the summed spectrum, so one is missing or wrong, and the"
            " abundances are biased; a larger -k estimates more"
        )
