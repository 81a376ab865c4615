"""Figures of images: maps, overlays, composites and montages."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch as Swatch

from hsqtool.cube.bands import MAP_QUANTITIES, NOVELTY_BANDS, band_units, split_name
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.series import DOSE, TIME, Member, series_keys
from hsqtool.numerics.arrays import Flags
from hsqtool.report.colours import Bytes, as_bytes, colour_bar, colour_scale, levels_of, opaque, show_colours
from hsqtool.report.labels import band_title, label, pretty_units, tag, two_lines
from hsqtool.report.legends import count_values, grouped
from hsqtool.report.lights import MOST_LIGHTS, lights_of
from hsqtool.report.look import Look, colour_limits
from hsqtool.report.outlines import Outlines
from hsqtool.report.page import current_page
from hsqtool.report.scale_bars import draw_scale_bar
from hsqtool.report.spectra import Curve, draw_curve, draw_unmixed
from hsqtool.report.style import MAX_PANELS, check_count, even_columns, grid, note_not_drawn, palette, scale_y, styled
from hsqtool.report.thumbnail import Image, Thumbnail
from hsqtool.report.true_colour import encoded
from hsqtool.report.uncertainty import DIAGNOSTIC_BANDS, UNCERTAINTY_BANDS, band_names

# These set only how a figure looks, and were chosen by eye.
_INVALID: dict[str, Any] = {"facecolor": "0.86", "hatch": "////", "edgecolor": "0.55"}
_INVALID_ON_PICTURE = "#ff40c0"
_DIAGNOSTIC_COLOURS = dict.fromkeys(DIAGNOSTIC_BANDS, "cividis") | dict.fromkeys(NOVELTY_BANDS, "magma")
_NOVELTY_LOOK = Look(limits=(0, 1.25))
_MOST_PIXELS_AS_SQUARES = 300  # along a side; more are smoothed
_MOST_PIXEL_STEPS = 4  # between the ticks of an axis
_PICTURE_GAMMA = 0.7
_FULL_OPACITY = 0.9
_FADE_FROM, _FADE_OVER = 0.05, 0.2  # shares of the scale
_MOST_IN_ONE_ROW = 5


@dataclass(frozen=True)
class View:
    """An image to draw: its cube, and its `pixels` from `thumbnail`.

    Attributes
    ----------
    under
        A picture of one band to lay it over.
    inside, share_inside
        The mask that the pixels were taken with, at the corner of each bin, and the share of the image that it keeps.
        Over a picture, what it hides is not marked.
    outlines
        Of regions.
    """

    cube: Cube
    pixels: Thumbnail
    under: Thumbnail | None = None
    inside: Flags | None = None
    share_inside: float = 1.0
    outlines: Outlines | None = None


def _bar_label(cube: Cube, band: int) -> str:
    name = band_title(cube, band)
    names_its_quantity = cube.meta.quantity in (None, *MAP_QUANTITIES) and cube.meta.band_name is not None
    return label(name if names_its_quantity else cube.meta.quantity or "value", band_units(cube, band))


def _show(panel: Axes, colours: Bytes, pixels: Thumbnail) -> None:
    """Draw ``(row, column, RGBA)`` bytes, on axes in the cube's own pixels."""
    extent = (0, colours.shape[1] * pixels.factor, colours.shape[0] * pixels.factor, 0)
    interpolation = "nearest" if max(colours.shape[:2]) <= _MOST_PIXELS_AS_SQUARES else "auto"
    show_colours(panel, colours, extent, interpolation)


def _paint(panel: Axes, view: View, pixels: Thumbnail, colours: Bytes, opacity: Any = 1.0) -> None:
    """Draw the RGBA of one band, whose A is overwritten, on the view's picture if it has one. Mark invalid pixels."""
    marked = np.sqrt(pixels.invalid[..., 0])  # a few invalid pixels in a bin still show
    colours[..., 3] = as_bytes(1 - marked if view.under is None else (1 - marked) * opacity)
    if view.under is None:
        panel.patch.set(**_INVALID, linewidth=0)
    else:
        _show_picture(panel, view.under)
        if view.inside is not None:
            marked *= view.inside
        pink = np.broadcast_to(to_rgb(_INVALID_ON_PICTURE), (*marked.shape, 3))
        _show(panel, as_bytes(np.dstack([pink, 0.5 * marked])), pixels)
    _show(panel, colours, pixels)
    if view.outlines:
        view.outlines.draw(panel)
    height, width = pixels.size
    panel.set(xlim=(0, width), ylim=(height, 0), aspect="equal" if 0.1 < height / width < 10 else "auto")
    panel.tick_params(labelsize=7, length=2, colors="0.35")
    panel.spines[:].set_visible(False)
    if current_page().inches:  # in print, nobody needs to read off a pixel
        panel.set(xticks=[], yticks=[])
    else:
        panel.locator_params(nbins=_MOST_PIXEL_STEPS, integer=True)
    draw_scale_bar(panel, view.cube.meta.pixel_size_mm, pixels.size)
    _key_of_invalid(panel, view, pixels.invalid_share[0])


def _show_picture(panel: Axes, picture: Thumbnail) -> None:
    """Draw a picture in grey. Its invalid pixels are mostly glare, and are white."""
    image = picture.values[..., 0]
    _, white = colour_limits([image], Look())
    grey = np.nan_to_num(image / white, nan=1).clip(0, 1) ** _PICTURE_GAMMA
    _show(panel, opaque(np.dstack([0.9 * grey] * 3)), picture)


def _key_of_invalid(panel: Axes, view: View, share: float) -> None:
    """Give the `share` of the image that is marked, if any pixel is. Over a picture it is that of the mask."""
    if view.under is not None:
        share = 1 - (1 - share) / view.share_inside
    if share * math.prod(view.pixels.size) <= 0.5:
        return
    swatch = Swatch(**_INVALID) if view.under is None else Swatch(facecolor=_INVALID_ON_PICTURE, alpha=0.5)
    marks_mask = view.under is None and view.inside is not None
    _key_below(panel, [swatch], [f"invalid or masked: {share:.1%}" if marks_mask else f"invalid: {100 * share:.3g}%"])


def _key_below(panel: Axes, swatches: Sequence[Any], texts: Sequence[str]) -> None:
    gap = 0.2 if current_page().inches else 1.7  # for the ticks
    panel.legend(swatches, texts, loc="upper center", bbox_to_anchor=(0.5, 0), fontsize=8, borderaxespad=gap)


def _map(panel: Axes, view: View, pixels: Thumbnail, scale: ScalarMappable) -> None:
    level = levels_of(pixels.values[..., 0], scale)
    # On a picture, the lowest part of the scale fades out; a stated lower limit is a sharp threshold.
    starts_at_zero = scale.get_clim()[0] == 0
    shown = ((level - _FADE_FROM) / _FADE_OVER).clip(0, 1) if starts_at_zero else level > 0
    _paint(panel, view, pixels, scale.cmap(level, bytes=True), _FULL_OPACITY * shown)


def _panel_size(view: View, width: float) -> tuple[float, float]:
    """Return the inches of a panel of this width, with room for its title and key."""
    ratio = min(max(view.pixels.size[0] / view.pixels.size[1], 0.3), 1.5)
    return width, width * ratio + 0.55


def _sharing_a_scale(view: View, band: int) -> list[Image]:
    """Return the ``(row, column)`` images that set a band's colours: an uncertainty's parts together, others alone."""
    numbers = [band]
    own_name, _ = split_name(band_title(view.cube, band))
    names = [split_name(name)[0] for name in band_names(view.cube)]
    for declared in UNCERTAINTY_BANDS.values():
        if own_name in declared.names:
            numbers = [number for number, name in enumerate(names) if name in declared.names]
    return [view.pixels.values[..., number] for number in numbers]


def _bands_with_values(view: View) -> list[int]:
    """Return the bands that get a panel."""
    is_empty = view.pixels.invalid_share == 1
    note_not_drawn([band_title(view.cube, band) for band in np.flatnonzero(is_empty).tolist()])
    return np.flatnonzero(~is_empty).tolist()


def _band_panels(figure: Figure, panels: Sequence[Axes], bands: Sequence[int], view: View, look: Look) -> None:
    """Draw each of some bands in its panel, with a colour bar."""
    for band, panel in zip(bands, panels, strict=True):
        pixels = view.pixels.band(band)
        if view.cube.meta.quantity == "mask":
            _mask_panel(figure, panel, view, pixels)
            continue
        name = band_title(view.cube, band)
        own_name, _ = split_name(name)
        own_look = look
        if own_name in _DIAGNOSTIC_COLOURS and len(panels) > 1:
            own_look = _NOVELTY_LOOK if own_name in NOVELTY_BANDS else Look()
        scale = colour_scale(_sharing_a_scale(view, band), own_look, _DIAGNOSTIC_COLOURS.get(own_name, "viridis"))
        _map(panel, view, pixels, scale)
        text = _bar_label(view.cube, band)
        colour_bar(figure, [panel], scale, [pixels.values[..., 0]], text)
        if not text.startswith(label(name)) and (len(panels) > 1 or name != "band 0"):
            panel.set_title(name)


def _mask_panel(figure: Figure, panel: Axes, view: View, pixels: Thumbnail) -> None:
    """Draw a mask with a colour for each of its numbers."""
    image = pixels.values[..., 0]
    count = int(np.nanmax(image).round()) + 1
    scale = ScalarMappable(BoundaryNorm(np.arange(count + 1) - 0.5, count), ListedColormap(["k", *palette(count - 1)]))
    _paint(panel, view, pixels, scale.to_rgba(np.nan_to_num(image), bytes=True), 0.5 * (image > 0.5))
    figure.colorbar(scale, ax=panel, ticks=range(0, count, count // 12 + 1), label="mask")


@styled
def map_figure(view: View, look: Look) -> Figure:
    """Draw each band with its own colour bar.

    Parameters
    ----------
    view
        The image. Its invalid pixels are hatched, or pink over a picture.
    look
        The colour scale. Uncertainty and novelty keep their own beside other bands.

    Returns
    -------
    matplotlib.figure.Figure
    """
    bands = _bands_with_values(view)
    width, height = _panel_size(view, 5.2 if len(bands) == 1 else 3.3)
    figure, panels = grid(len(bands), size=(width + 1, height))
    _band_panels(figure, panels, bands, view, look)
    return figure


@styled
def overview_figure(view: View, look: Look) -> Figure:
    """Draw a spectral image as its mean over the bands, beside its spectra."""
    width, height = _panel_size(view, 4)
    figure, (panel, chart) = grid(2, columns=1 if current_page().is_narrow() else 2, size=(width + 0.9, height))
    meta = view.cube.meta
    text = label(meta.quantity or "value", meta.units)
    mean = view.pixels.mean()
    image = mean.values[..., 0]
    scale = colour_scale([image], look)
    _map(panel, view, mean, scale)
    colour_bar(figure, [panel], scale, [image], text)
    panel.set_title(f"mean of {np.count_nonzero(view.pixels.invalid_share < 1)} bands")
    spectra = {"whole image": view.pixels.spectrum}
    if (valid := np.isfinite(image)).any():
        spectra["brightest 1%"] = view.pixels.values[image >= np.quantile(image[valid], 0.99)].mean(0, float)
    for (name, values), colour in zip(spectra.items(), palette(len(spectra)), strict=True):
        draw_curve(chart, Curve({}, values), meta.wavelength_nm, meta.excitation_nm, color=colour, label=name)
    chart.set(ylabel=two_lines(text), title="mean spectra")
    chart.legend()
    scale_y([chart], Look(log=look.log))
    return figure


def _lights(view: View, look: Look) -> list[str]:
    return lights_of(view.cube, view.pixels.values, look.channel_colours)


def _composite(panel: Axes, view: View, look: Look) -> None:
    swatches: list[Any] = []
    texts = []
    mixed = np.zeros((*view.pixels.values.shape[:2], 3), np.float32)
    images = list(np.moveaxis(view.pixels.values, 2, 0))
    is_reflectance = view.cube.meta.quantity == "reflectance"  # on one scale, so that white stays white
    for band, light in enumerate(_lights(view, look)):
        image = images[band]
        scale = colour_scale(images if is_reflectance else [image], look)
        mixed += np.nan_to_num(levels_of(image, scale)).clip(0, 1)[..., None] * to_rgb(light)
        low, high = scale.get_clim()
        units = pretty_units(band_units(view.cube, band))
        swatches.append(Swatch(facecolor=light))
        texts.append(f"{band_title(view.cube, band)}: {low:.3g} to {high:.3g} {units}")
    strength = mixed.max(2, keepdims=True)
    mixed /= np.maximum(strength, 1 if view.under is None else 0.6)  # over a picture, dim light fades instead
    _paint(panel, view, view.pixels.mean(), opaque(mixed), strength[..., 0].clip(0, _FULL_OPACITY))
    if key_of_invalid := panel.get_legend():
        swatches += key_of_invalid.get_patches()
        texts.append(key_of_invalid.get_texts()[0].get_text())
    _key_below(panel, swatches, texts)


@styled
def composite_figure(view: View, look: Look) -> Figure:
    """Add the bands as lights of different colours, each on its own scale."""
    width, height = _panel_size(view, 5.5)
    figure, (panel,) = grid(1, size=(width, height + 0.16 * view.cube.shape[2]))
    _composite(panel, view, look)
    return figure


@styled
def colour_figure(view: View, look: Look) -> Figure:
    """Draw the result of `true_colour.linear_rgb`. The limits are the reflectances of black and white."""
    figure, (panel,) = grid(1, size=_panel_size(view, 5.5))
    black, white = look.ends_or(0, 1)
    if white <= black:
        raise DataError(f"{view.cube.name}: --limits gives the reflectances of black and white, such as 0:0.6")
    _paint(panel, view, view.pixels.mean(), opaque(encoded((view.pixels.values - black) / (white - black))))
    return figure


@styled
def components_figure(view: View, look: Look, compare: Cube | None = None) -> Figure:
    """Draw an unmixing: each map, and below them their composite and the spectra with their ambiguity."""
    count = view.cube.shape[2]
    check_count(count, MAX_PANELS, "panels")
    has_composite = 1 < count <= MOST_LIGHTS
    has_spectra = "spectra" in view.cube.meta.extra
    widths_below = [width for width, is_drawn in ((1, has_composite), (1.7, has_spectra)) if is_drawn]
    is_stacked = current_page().is_narrow()
    height_below = 3.9 * (1.4 * len(widths_below) if is_stacked else bool(widths_below))
    bands = _bands_with_values(view)
    columns = even_columns(len(bands), 4)
    rows = math.ceil(len(bands) / columns)
    width, height = _panel_size(view, 3.1)
    figure = Figure(((width + 1) * max(columns, 2), height * rows + height_below), layout="constrained")
    above, below = figure.subfigures(2, 1, height_ratios=[height * rows, height_below or 1e-3], squeeze=False)[:, 0]
    _band_panels(
        figure, [above.add_subplot(rows, columns, place + 1) for place in range(len(bands))], bands, view, look
    )
    if not widths_below:
        return figure
    if is_stacked:
        panels = [part.add_subplot() for part in below.subfigures(len(widths_below), squeeze=False).flat]
    else:
        panels = list(below.subplots(1, len(widths_below), width_ratios=widths_below, squeeze=False).flat)
    if has_composite:
        _composite(panels[0], view, look)
        panels[0].set_title("composite")
    if has_spectra:
        draw_unmixed(panels[-1], view.cube, compare, _lights(view, look) if has_composite else None)
    return figure


@styled
def montage_figure(
    views: Sequence[View], members: Sequence[Member], look: Look, *, columns: int | None = None
) -> Figure:
    """Draw the mean of each view's bands, all on one colour scale."""
    first = views[0].cube
    name = band_title(first, 0)
    if columns is None and (table := _as_table(members)):
        columns = len(table[0])
        order = [number for row in table for number in row]
        views = [views[number] for number in order]
        members = [members[number] for number in order]
    planes = [view.pixels.mean() for view in views]
    images = [plane.values[..., 0] for plane in planes]
    if columns is None and len(views) <= _MOST_IN_ONE_ROW:
        columns = len(views)
    figure, panels = grid(len(views), columns=columns, size=_panel_size(views[0], 2.5), margin=1)
    scale = colour_scale(images, look, _DIAGNOSTIC_COLOURS.get(name, "viridis"))
    are_alike = len({(view.pixels.size, view.cube.meta.pixel_size_mm) for view in views}) == 1
    for panel, view, plane in zip(panels, views, planes, strict=True):
        needs_scale_bar = panel is panels[-1] or not are_alike
        _map(
            panel,
            view if needs_scale_bar else replace(view, cube=view.cube.with_meta(pixel_size_mm=None)),
            plane,
            scale,
        )
        if are_alike:
            panel.label_outer()
    _entitle_montage(panels, _montage_titles(members), columns or len(panels))
    text = _bar_label(first, 0)
    if first.shape[2] > 1:
        text += f", mean of {first.shape[2]} bands"
    elif not text.startswith(label(name)):
        text = f"{name}: {text}"
    colour_bar(figure, panels, scale, images, text)
    return figure


def _as_table(members: Sequence[Member]) -> list[list[int]]:
    """Return the members' numbers with a row for each series and a column for each time, if all have the same times.

    Where that would be far taller than wide, each time has a row instead.
    """
    keys = series_keys(members)
    names = [str([member.labels.get(key) for key in keys]) for member in members]
    times = [member.labels.get(TIME, 0) for member in members]
    rows = [sorted(row, key=times.__getitem__) for row in grouped(range(len(members)), names).values()]
    courses = {tuple(times[number] for number in row) for row in rows}
    if len(rows) == 1 or len(courses) > 1 or len(set(times)) == 1 or len(set(times)) != len(rows[0]):
        return []
    return rows if len(rows) <= _MOST_IN_ONE_ROW else np.transpose(rows).tolist()


def _entitle_montage(panels: Sequence[Axes], titles: Sequence[str], columns: int) -> None:
    """Head the columns and the rows, if each title has one line for its column and one for its row; else each panel."""
    lines = [title.split("\n") for title in titles]
    for of_column, of_row in ((0, 1), (1, 0)) if len(panels) > columns and {*map(len, lines)} == {2} else ():
        headings = [own[of_column] for own in lines[:columns]]
        sides = [own[of_row] for own in lines[::columns]]
        if [(own[of_row], own[of_column]) for own in lines] == list(itertools.product(sides, headings)):
            titles = headings
            for panel, side in zip(panels[::columns], sides, strict=True):
                panel.set_ylabel(side)
            break
    for panel, title in zip(panels, titles, strict=False):
        panel.set_title(title, size=9)


def _montage_titles(members: Sequence[Member]) -> list[str]:
    """Return each member's name or, if their times differ, the labels that do: time and dose on a second line."""
    rows = [member.labels for member in members]
    varied = [key for key in rows[0] if count_values(rows, key) > 1]
    keys = [key for key in varied if key != "name"] if TIME in varied else ["name"]
    titles = []
    for row in rows:
        what = ", ".join(tag(key, row[key]) for key in keys if key in row and key not in (TIME, DOSE))
        when = ", ".join(tag(key, row[key]) for key in keys if key in row and key in (TIME, DOSE))
        titles.append("\n".join(filter(None, [what, when])))
    return titles
