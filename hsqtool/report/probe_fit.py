"""The figure of a probe's measured spectra against those of the fitted model."""

import numpy as np
from matplotlib.figure import Figure

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import note
from hsqtool.report.look import Look, evenly_chosen
from hsqtool.report.spectra import Curve, draw_curve
from hsqtool.report.style import grid, legend, palette, scale_y, styled

EXTRAS = {"measured", "modelled", "separation_mm"}
"""What ``invert-layers`` keeps for this figure."""
_MOST_MEASUREMENTS = 4


@styled
def fit_figure(cube: Cube, look: Look) -> Figure:
    """Draw each fibre's data and model, and beside them the residuals: a row for each measurement."""
    meta = cube.meta
    measured, modelled = meta.extra["measured"], meta.extra["modelled"]
    separations = meta.extra["separation_mm"]
    chosen = evenly_chosen(len(measured), _MOST_MEASUREMENTS)
    if len(chosen) < len(measured):
        note(f"{cube.name}: {len(chosen)} of its {len(measured)} measurements are drawn")
    figure, panels = grid(2 * len(chosen), columns=2, size=(4.2, 3.2), sharex=True)
    colours = palette(len(separations), ordered=True)
    for number, spectra, residuals in zip(chosen, panels[::2], panels[1::2], strict=True):
        for data, model, mm, colour in zip(measured[number], modelled[number], separations, colours, strict=True):
            dots = {"color": colour, "ls": "", "marker": "o", "ms": 2}
            draw_curve(spectra, Curve({}, data), meta.wavelength_nm, None, **dots)
            draw_curve(spectra, Curve({}, model), meta.wavelength_nm, None, color=colour, marker="", label=f"{mm:g} mm")
            draw_curve(residuals, Curve({}, 100 * (data / model - 1)), meta.wavelength_nm, None, **dots)
        spectra.set_title(_name_of(cube, number, len(measured)) + "measured (dots) and fitted")
        spectra.set_ylabel("collected fraction")
        residuals.axhline(0, color="0.5", lw=0.8)
        residuals.set_title("measured over fitted, less 1")
        residuals.set_ylabel("residual (%)")
    scale_y(panels[::2], look, log=bool(np.any(measured[chosen] > 0)))
    legend(figure, panels)
    return figure


def _name_of(cube: Cube, number: int, count: int) -> str:
    if count == 1:
        return ""
    labels = cube.meta.row_label
    row = number * cube.shape[0] // count
    time = f", {labels['time_min'][row]:g} min" if "time_min" in labels else ""
    return f"{labels['name'][row]}{time}: "
