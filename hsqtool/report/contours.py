"""Contour maps of excitation-emission matrices."""

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import note
from hsqtool.cube.excitation import MatrixGrid
from hsqtool.report.labels import label
from hsqtool.report.legends import distinct, legend_entries
from hsqtool.report.look import Look, evenly_chosen
from hsqtool.report.spectra import Curve, Values, curves_of
from hsqtool.report.style import MAX_PANELS, grid, styled

# Chosen by eye.
_LEVELS = 12
_LOG_RANGE = 1e-3
_INVALID_GREY = "0.85"
_LEAST_FOR_CONTOURS = 5  # wavelengths on each axis; fewer read better as lines


def grid_of(cube: Cube) -> MatrixGrid | None:
    """Return the excitation-emission grid of the spectra that an unmixing carries, or else of point spectra."""
    meta = cube.meta
    if "spectra" in meta.extra:
        return MatrixGrid.of(meta.extra.get("wavelength_nm"), meta.extra.get("excitation_nm"))
    return MatrixGrid.of(meta.wavelength_nm, meta.excitation_nm) if cube.shape[1] == 1 else None


def suits_contours(cube: Cube) -> bool:
    """Tell whether a cube's matrices are fine enough for contours to be the best figure."""
    matrix = grid_of(cube)
    return matrix is not None and min(len(matrix.excitation_nm), len(matrix.emission_nm)) >= _LEAST_FOR_CONTOURS


def _matrices_of(cube: Cube) -> tuple[list[Curve], str]:
    """Return what to draw, and what its values are."""
    meta = cube.meta
    if "spectra" in meta.extra and meta.band_name is not None:
        named = zip(meta.band_name.tolist(), meta.extra["spectra"], strict=True)
        return [Curve({"name": name}, values) for name, values in named], "signal per unit abundance"
    curves = curves_of(cube)
    if len(curves) > MAX_PANELS:
        note(f"{cube.name}: {MAX_PANELS} of its {len(curves)} matrices are drawn; choose others with 'convert --rows'")
    # Of a range without a middle, as --save-ambiguity writes it, the width is what there is to show.
    is_range = all(curve.ends and np.isnan(curve.values).all() for curve in curves)
    if is_range:
        curves = [Curve(curve.labels, curve.ends[1] - curve.ends[0]) for curve in curves if curve.ends]
    shown = [curves[number] for number in evenly_chosen(len(curves), MAX_PANELS)]
    return shown, "width of the range" if is_range else label(meta.quantity or "value", meta.units)


@styled
def contours_figure(cube: Cube, look: Look) -> Figure:
    """Draw each matrix against emission and excitation, all on one scale. Invalid values are grey."""
    matrix = grid_of(cube)
    assert matrix is not None
    curves, quantity = _matrices_of(cube)
    rows = [curve.labels for curve in curves]
    titles, _ = legend_entries(rows, distinct(rows) or list(rows[0])[:1])
    values = matrix.matrices(np.array([curve.values for curve in curves]))
    levels = _levels(float(np.nanmax(values)), look)
    scale = (LogNorm if look.log else Normalize)(levels[0], levels[-1])
    figure, panels = grid(len(curves), size=(3.6, 2.8), margin=0.9, sharex=True, sharey=True)
    axes = matrix.emission_nm, matrix.excitation_nm
    for panel, title, own in zip(panels, titles, values.clip(levels[0], levels[-1]), strict=True):
        filled = panel.contourf(*axes, own, levels, cmap=look.colours or "viridis", norm=scale)
        panel.contour(*axes, own, levels[1:-1], colors="white", linewidths=0.3, alpha=0.6)
        panel.set_facecolor(_INVALID_GREY)
        panel.set_title(title, size=9)
    figure.supxlabel("emission (nm)", size=10)
    figure.supylabel("excitation (nm)", size=10)
    figure.colorbar(filled, ax=panels, label=quantity, format="{x:.3g}")
    return figure


def _levels(highest: float, look: Look) -> Values:
    """Return increasing levels, from the limits or else from zero to the highest value."""
    low, high = look.ends_or(0, highest)
    if look.log:
        high = high if high > 0 else 1.0
        return np.geomspace(low if 0 < low < high else _LOG_RANGE * high, high, _LEVELS + 1)
    return np.linspace(low, high if high > low else low + 1, _LEVELS + 1)
