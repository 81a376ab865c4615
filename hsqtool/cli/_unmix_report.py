"""The figures of an unmixing, for standard error and for ``--report``."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import note
from hsqtool.unmix.bands import Bands
from hsqtool.unmix.maps import Tally
from hsqtool.unmix.rank import Rank
from hsqtool.unmix.study import Unmixing

DOUBTFUL = 0.2
"""A total that could be off by more than this share is pointed out."""
MISSING = 0.05
"""So are spectra that leave more than this share of the summed spectrum unexplained."""


def describe_rank(rank: Rank) -> dict[str, Any]:
    """Show the evidence for a number of components, and return it."""
    for index in range(min(len(rank.explained_percent), rank.components + 3)):
        note(
            f"k = {index + 1}: explains {rank.explained_percent[index]:.4f}%, held-out error"
            f" {rank.held_out_error_percent[index]:.3f}%{' <- chosen' if index + 1 == rank.components else ''}"
        )
    if rank.at_limit:
        note(f"more than {rank.components} could not be tested, so there may be more components; choose with -k")
    return dataclasses.asdict(rank)


def describe(unmixing: Unmixing, like: Cube, tallies: Sequence[Tally], cubes: list[dict[str, Any]]) -> dict[str, Any]:
    """Show the fit and each component, and return them. `cubes` describes a manifest's rows, if there is one."""
    whole = sum(tallies[1:], tallies[0])
    figures = unmixing.figures | _fit(unmixing, whole, slice(None))
    if cubes:
        figures["cubes"] = [cube | _fit(unmixing, tallies[row], slice(row, row + 1)) for row, cube in enumerate(cubes)]
    if not figures.get("converged", True):
        note("the fit had not converged when it stopped; raise --max-iterations")
    if restarts := figures.get("restarts"):
        note(
            f"{restarts['agreeing']} of {restarts['starts']} starts found the same spectra; the {restarts['as_good']}"
            f" that fit as well as the best are within {restarts['largest_angle_deg']:.1f} degrees of it"
        )
    note(f"lack of fit {whole.lack_of_fit_percent:.2f}%, explained variance {whole.explained_variance_percent:.3f}%")
    used, doubtful = unmixing.weight > 0, []
    centres = Bands.of(like, used).centres(unmixing.spectra[:, used])
    for index, entry in enumerate(figures["components"]):
        entry["centre"], total = centres[index], entry["total"]
        unit = " (band)" if like.meta.wavelength_nm is None else " nm"
        line = f"{entry['name']}: centre {centres[index]:.0f}{unit}, total {total:.5g}"
        if found := unmixing.ambiguity:
            spectrum = unmixing.spectra[index, used]
            move = np.maximum(found.high[index, used] - spectrum, spectrum - found.low[index, used]).max()
            entry["spectrum_ambiguity_percent"] = 100 * move / spectrum.max()
            line += f"; as good a fit allows totals of {entry['total_low']:.5g} to {entry['total_high']:.5g}"
            line += f" and moves the spectrum by up to {move / spectrum.max():.1%} of its peak"
            if max(total - entry["total_low"], entry["total_high"] - total) > DOUBTFUL * total:
                doubtful.append(entry["name"])
        note(line)
    if doubtful:
        note(
            f"the data do not fix the total of {', '.join(doubtful)} to within {DOUBTFUL:.0%}; known zeros, masks or"
            " library spectra in unmix-mcr narrow the range"
        )
    if not unmixing.ambiguity:
        _check_against_sum(unmixing, whole)
    return figures


def _check_against_sum(unmixing: Unmixing, tally: Tally) -> None:
    """Point out what makes totals wrong when there is no range to show it."""
    if (share := tally.unexplained_share(unmixing)) > MISSING:
        note(
            f"these spectra cannot make {share:.0%} of the summed spectrum, so one is missing or wrong, and the"
            " abundances are biased; a larger -k estimates more"
        )
    elif not unmixing.closure:
        for name, total, plain in zip(unmixing.names, tally.totals, tally.totals_of_sums(unmixing), strict=True):
            if total - plain > DOUBTFUL * total > 1e-4 * tally.totals.sum():
                note(
                    f"{name}: the summed spectrum gives a total of only {plain:.5g}, as noise in a map cannot go"
                    " negative; sum over a region, or give --only-in"
                )


def _fit(unmixing: Unmixing, tally: Tally, scenes: slice) -> dict[str, Any]:
    components: list[dict[str, Any]] = []
    for index, (name, total) in enumerate(zip(unmixing.names, tally.totals, strict=True)):
        components.append({"name": name, "total": total})
        if found := unmixing.ambiguity:
            # A map's sum includes noise that was kept from going negative, which the range does not.
            components[-1]["total_low"] = min(total, found.total_low[scenes, index].sum())
            components[-1]["total_high"] = max(total, found.total_high[scenes, index].sum())
    return {
        "lack_of_fit_percent": tally.lack_of_fit_percent,
        "explained_variance_percent": tally.explained_variance_percent,
        "components": components,
    }
