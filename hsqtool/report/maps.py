"""Figures of images: maps, overlays, composites, montages and fluence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap, LogNorm, Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch as Swatch
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.series import DOSE, TIME, Member
from hsqtool.report.curves import draw_components, draw_unmixed
from hsqtool.report.regions import Regions
from hsqtool.report.statistics import band_units
from hsqtool.report.style import (
    Look,
    grid,
    label,
    palette,
    plain_log_ticks,
    pretty_units,
    scale_y,
    styled,
    tag,
    two_lines,
)
from hsqtool.report.thumbnail import Image, Thumbnail
from hsqtool.report.uncertainty import DIAGNOSTIC_BANDS, NOVELTY, UNCERTAINTY_BANDS, band_names

_INVALID, _INVALID_ON_PICTURE = "0.86", "#ff40c0"
_GREY = "#606060"
_LIGHTS = ("#00d000", "#ff00ff", "#00b0ff", "#ffb000", "#ff3020", "#6050ff")
_DIAGNOSTIC_COLOURS = dict.fromkeys(DIAGNOSTIC_BANDS, "cividis") | {NOVELTY: "magma"}
_NAME_BOX = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1.2}
_FEW_BANDS, _FLUENCE_DECADES = 6, 5


@dataclass(frozen=True)
class View:
    """An image to draw: its cube, its pixels, a picture to lay it over, and regions to outline."""

    cube: Cube
    pixels: Thumbnail
    under: Thumbnail | None = None
    inside: NDArray[np.bool_] | None = None
    regions: Regions = field(default_factory=dict)


def band_title(cube: Cube, band: int) -> str:
    """Return a band's name, or else its wavelengths or number."""
    meta = cube.meta
    if meta.band_name is not None:
        return str(meta.band_name[band])
    if meta.wavelength_nm is None:
        return f"band {band}"
    excited = "" if meta.excitation_nm is None else f", excited at {meta.excitation_nm[band]:g} nm"
    return f"{meta.wavelength_nm[band]:g} nm{excited}"


def _bar_label(cube: Cube, band: int) -> str:
    name = band_title(cube, band)
    own = cube.meta.quantity in (None, "concentration") and cube.meta.band_name is not None
    return label(name if own else cube.meta.quantity or "value", band_units(cube, band))


def colour_limits(images: Sequence[Image], look: Look) -> tuple[float, float]:
    """Return one scale for some images: from zero, and up to the brightest spot that is more than a lone pixel."""
    values = np.concatenate([image[np.isfinite(image)] for image in images])
    values = values[values > 0] if look.log else values
    values = values if values.size else np.ones(1, np.float32)
    bottom, top = np.quantile(values[:: len(values) // 500_000 + 1], [0.005, 0.995])
    for image in images:
        down = np.minimum(image[1:], image[:-1])
        top = np.fmax.reduce(np.minimum(down[:, 1:], down[:, :-1]), axis=None, initial=top)
    top = values.max() if values.max() < top + 0.25 * abs(top) or top <= 0 else top
    bottom = max(bottom, top * 1e-6) if look.log else 0 if bottom > -0.2 * top else bottom
    low, high = (
        given if math.isfinite(given) else float(own) for given, own in zip(look.limits, (bottom, top), strict=True)
    )
    if look.log and low <= 0:
        raise DataError("a logarithmic scale must start above zero")
    if high > low:
        return low, high
    if math.isfinite(look.limits[1]):
        return (high / 10 if look.log else high - (abs(high) or 1)), high
    return low, low + (abs(low) or 1)


def _scale(images: Sequence[Image], look: Look, colours: str = "viridis") -> ScalarMappable:
    return ScalarMappable((LogNorm if look.log else Normalize)(*colour_limits(images, look)), look.colours or colours)


def _colour_bar(
    figure: Figure, panels: Sequence[Axes], scale: ScalarMappable, images: Sequence[Image], text: str
) -> None:
    low, high = scale.get_clim()
    beyond = any((image < low).any() for image in images) + 2 * any((image > high).any() for image in images)
    extend: Any = ("neither", "min", "max", "both")[beyond]
    bar = figure.colorbar(
        scale, ax=list(panels), label=two_lines(text), extend=extend, pad=0.03 / len(panels) ** 0.5, aspect=22
    )
    if isinstance(scale.norm, LogNorm):
        plain_log_ticks(bar.ax.yaxis)


def _show(panel: Axes, colours: NDArray[Any], pixels: Thumbnail) -> None:
    extent = (0, colours.shape[1] * pixels.factor, colours.shape[0] * pixels.factor, 0)
    coarse = max(colours.shape[:2]) <= 300
    panel.imshow((colours * 255).round().astype(np.uint8), extent=extent, interpolation="nearest" if coarse else "auto")


def _paint(panel: Axes, view: View, pixels: Thumbnail, colours: NDArray[Any], opacity: Any = 1.0) -> None:
    """Draw the colours of one band, with its invalid pixels marked, on the view's picture if it has one."""
    (height, width), step = pixels.size, int(pixels.factor)
    marked = np.sqrt(pixels.invalid[..., 0])  # a few invalid pixels in a bin still show
    colours = np.dstack([np.nan_to_num(colours[..., :3]), 1 - marked])
    if view.under is None:
        panel.patch.set(facecolor=_INVALID, hatch="////", edgecolor="0.55", linewidth=0)
        swatch = Swatch(facecolor=_INVALID, hatch="////", edgecolor="0.55")
    else:
        grey = view.under.values[..., 0]
        grey = np.nan_to_num(grey / colour_limits([grey], Look())[1], nan=1).clip(0, 1) ** 0.7
        _show(panel, np.dstack([0.9 * grey] * 3), view.under)
        colours[..., 3] *= np.nan_to_num(opacity)
        if view.inside is not None:
            marked *= view.inside[::step, ::step]
        _show(
            panel, np.dstack([np.broadcast_to(to_rgb(_INVALID_ON_PICTURE), (*marked.shape, 3)), 0.5 * marked]), pixels
        )
        swatch = Swatch(facecolor=_INVALID_ON_PICTURE, alpha=0.5)
    _show(panel, colours, pixels)
    for name, patch in view.regions.items():
        flags = np.pad(patch.inside[::step, ::step], 1)
        ys, xs = (
            start + (np.arange(size) - 0.5) * step
            for start, size in zip((patch.top, patch.left), flags.shape, strict=True)
        )
        edge = [patheffects.withStroke(linewidth=2.2, foreground="black", alpha=0.5)]
        panel.contour(xs, ys, flags, [0.5], colors="white", linewidths=1.1).set_path_effects(list(edge))
        if len(view.regions) <= 12 and flags.any():
            row, column = np.unravel_index(flags.argmax(), flags.shape)
            place = xs[column].clip(0.1 * width, 0.9 * width), max(ys[row] - 0.025 * height, 0.07 * height)
            panel.text(*place, name, color="white", size=8, ha="center", va="bottom", bbox=_NAME_BOX, clip_on=True)
    panel.set(xlim=(0, width), ylim=(height, 0), aspect="equal" if 0.1 < height / width < 10 else "auto")
    panel.tick_params(labelsize=7, length=2, colors="0.35")
    panel.spines[:].set_visible(False)
    share = pixels.invalid_share[0]
    if view.under is not None and view.inside is not None:
        share = 1 - (1 - share) / view.inside.mean()
    if share > 0.5 / (height * width):
        text = (
            f"invalid: {100 * share:.3g}%" if view.inside is None or view.under else f"invalid or masked: {share:.1%}"
        )
        _key_below(panel, [swatch], [text])


def _key_below(panel: Axes, swatches: Sequence[Any], texts: Sequence[str]) -> None:
    panel.legend(swatches, texts, loc="upper center", bbox_to_anchor=(0.5, 0), fontsize=8, borderaxespad=1.7)


def _map(panel: Axes, view: View, pixels: Thumbnail, scale: ScalarMappable) -> None:
    image = pixels.values[..., 0]
    level = np.ma.filled(scale.norm(image), 0)
    # On a picture, the lowest part of the scale fades out; a stated lower limit is a sharp threshold.
    opacity = 0.9 * ((level - 0.05) / 0.2).clip(0, 1) if scale.get_clim()[0] == 0 else 0.9 * (level > 0)
    _paint(panel, view, pixels, scale.cmap(level), opacity)


def _panel_size(view: View, width: float) -> tuple[float, float]:
    ratio = min(max(view.pixels.size[0] / view.pixels.size[1], 0.3), 1.5)
    return width, width * ratio + 0.55


def _sharing_a_scale(view: View, band: int) -> list[Image]:
    """Return the ``(row, column)`` images that set a band's colours: an uncertainty's parts together, others alone."""
    names, numbers = band_names(view.cube), [band]
    for declared in UNCERTAINTY_BANDS.values():
        if band_title(view.cube, band) in declared.names:
            numbers = [names.index(name) for name in declared.names if name in names]
    return [view.pixels.values[..., number] for number in numbers]


def _band_panels(figure: Figure, panels: Sequence[Axes], view: View, look: Look) -> None:
    cube = view.cube
    for band, panel in enumerate(panels):
        pixels, name = view.pixels.band(band), band_title(cube, band)
        images, own = [pixels.values[..., 0]], look
        if name in _DIAGNOSTIC_COLOURS and len(panels) > 1:
            own = Look(limits=(0, 1.25)) if name == NOVELTY else Look()
        scale = _scale(_sharing_a_scale(view, band), own, _DIAGNOSTIC_COLOURS.get(name, "viridis"))
        if cube.meta.quantity == "mask":
            count = int(np.nanmax(images[0]).round()) + 1
            scale = ScalarMappable(
                BoundaryNorm(np.arange(count + 1) - 0.5, count), ListedColormap(["k", *palette(count - 1)])
            )
            _paint(panel, view, pixels, scale.to_rgba(np.nan_to_num(images[0])), 0.5 * (images[0] > 0.5))
            figure.colorbar(scale, ax=panel, ticks=range(0, count, count // 12 + 1), label="mask")
            continue
        _map(panel, view, pixels, scale)
        _colour_bar(figure, [panel], scale, images, text := _bar_label(cube, band))
        if not text.startswith(label(name)) and (len(panels) > 1 or name != "band 0"):
            panel.set_title(name)


@styled
def map_figure(view: View, look: Look) -> Figure:
    """Draw each band with its own colour bar."""
    count = view.cube.shape[2]
    width, height = _panel_size(view, 5.2 if count == 1 else 3.3)
    figure, panels = grid(count, size=(width + 1, height))
    _band_panels(figure, panels, view, look)
    return figure


@styled
def overview_figure(view: View, look: Look) -> Figure:
    """Draw a spectral image as its mean over the bands, beside its spectra."""
    width, height = _panel_size(view, 4)
    figure, (panel, chart) = grid(2, size=(width + 0.9, height))
    meta, mean = view.cube.meta, view.pixels.mean()
    image, text = mean.values[..., 0], label(meta.quantity or "value", meta.units)
    _map(panel, view, mean, scale := _scale([image], look))
    _colour_bar(figure, [panel], scale, [image], text)
    panel.set_title(f"mean of {np.count_nonzero(view.pixels.invalid_share < 1)} bands")
    spectra: dict[str, Any] = {"whole image": view.pixels.spectrum}
    if (valid := np.isfinite(image)).any():
        spectra["brightest 1%"] = view.pixels.values[image >= np.quantile(image[valid], 0.99)].mean(0)
    draw_components(chart, np.array(list(spectra.values())), list(spectra), meta.wavelength_nm, meta.excitation_nm)
    chart.set(ylabel=two_lines(text), title="mean spectra")
    chart.legend()
    scale_y([chart], Look(log=look.log))
    return figure


def _lights(view: View) -> list[str]:
    """Return a colour for each band. One that alone is everywhere, as autofluorescence is, is grey."""
    images, lights = np.moveaxis(view.pixels.values, 2, 0), list(_LIGHTS)
    if len(images) > len(lights):
        raise DataError(f"{view.cube.name}: a composite holds up to {len(lights)} bands; choose them with --band")
    lit = [(image > 0.15 * colour_limits([image], Look())[1]).sum() for image in images]
    widest, second = np.argsort(lit)[::-1][:2]
    diffuse = len(images) > 2 and lit[widest] > 3 * lit[second]
    return [_GREY if diffuse and band == widest else lights.pop(0) for band in range(len(images))]


def _composite(panel: Axes, view: View, look: Look) -> None:
    lights, swatches, texts = _lights(view), list[Any](), []
    mixed = np.zeros((*view.pixels.values.shape[:2], 3), np.float32)
    for band, light in enumerate(lights):
        image = view.pixels.values[..., band]
        scale = _scale([image], look)
        mixed += np.nan_to_num(np.ma.filled(scale.norm(image), 0)).clip(0, 1)[..., None] * to_rgb(light)
        swatches.append(Swatch(facecolor=light))
        texts.append("{}: {:.3g} to {:.3g}".format(band_title(view.cube, band), *scale.get_clim()))
        texts[-1] += f" {pretty_units(band_units(view.cube, band))}"
    strength = mixed.max(2, keepdims=True)
    mixed /= np.maximum(strength, 1 if view.under is None else 0.6)
    _paint(panel, view, view.pixels.mean(), mixed, strength[..., 0].clip(0, 0.9))
    if marked := panel.get_legend():
        swatches, texts = [*swatches, *marked.get_patches()], [*texts, marked.get_texts()[0].get_text()]
    _key_below(panel, swatches, texts)


@styled
def composite_figure(view: View, look: Look) -> Figure:
    """Add the bands as lights of different colours, each on its own scale."""
    width, height = _panel_size(view, 5.5)
    figure, (panel,) = grid(1, size=(width, height + 0.16 * view.cube.shape[2]))
    _composite(panel, view, look)
    return figure


@styled
def components_figure(view: View, look: Look, compare: Cube | None = None) -> Figure:
    """Draw an unmixing: each map, their composite, and the spectra with their ambiguity."""
    count, has_spectra = view.cube.shape[2], "spectra" in view.cube.meta.extra
    mixes, columns = 1 < count <= len(_LIGHTS), min(max(count, 2), 4)
    width, height = _panel_size(view, 3.1)
    rows, below = math.ceil(count / columns), 3.9 * (mixes or has_spectra)
    figure = Figure(((width + 1) * columns, height * rows + below), layout="constrained")
    parts = figure.subfigures(2, 1, height_ratios=[height * rows, below or 1e-3], squeeze=False)[:, 0]
    _band_panels(figure, [parts[0].add_subplot(rows, columns, band + 1) for band in range(count)], view, look)
    ratios = [1] * mixes + [1.7] * has_spectra
    lower = parts[1].subplots(1, len(ratios), width_ratios=ratios, squeeze=False)[0] if ratios else []
    if mixes:
        _composite(lower[0], view, look)
        lower[0].set_title("composite")
    if has_spectra:
        draw_unmixed(lower[-1], view.cube, compare, _lights(view) if mixes else None)
    return figure


@styled
def montage_figure(
    views: Sequence[View], members: Sequence[Member], look: Look, *, columns: int | None = None
) -> Figure:
    """Draw the mean of each view's bands, all on one colour scale."""
    planes = [view.pixels.mean() for view in views]
    images, first = [plane.values[..., 0] for plane in planes], views[0].cube
    columns = columns or (len(views) if len(views) <= 5 else None)
    figure, panels = grid(len(views), columns=columns, size=_panel_size(views[0], 2.5), margin=1)
    scale = _scale(images, look, _DIAGNOSTIC_COLOURS.get(band_title(first, 0), "viridis"))
    varied = [key for key in members[0].labels if len({member.labels.get(key) for member in members}) > 1]
    timed = [key for key in varied if key != "name"] if TIME in varied else ["name"]
    for panel, view, plane, member in zip(panels, views, planes, members, strict=True):
        _map(panel, view, plane, scale)
        keys = [key for key in timed if key in member.labels]
        lines = ([tag(k, member.labels[k]) for k in keys if (k in (TIME, DOSE)) == late] for late in (False, True))
        panel.set_title("\n".join(filter(None, map(", ".join, lines))), size=9)
    text = _bar_label(first, 0)
    if first.shape[2] > 1:
        text += f", mean of {first.shape[2]} bands"
    elif not text.startswith(label(name := band_title(first, 0))):
        text = f"{name}: {text}"
    _colour_bar(figure, panels, scale, images, text)
    return figure


@styled
def fluence_figure(cube: Cube, look: Look) -> Figure:
    """Draw a ``(depth, radius, wavelength)`` cube as cross-sections through the beam, at up to six wavelengths."""
    meta, values = cube.meta, cube.load()
    bands = np.unique(np.linspace(0, cube.shape[2] - 1, _FEW_BANDS).round().astype(int)).tolist()
    depth_mm, text = meta.extra["depth_mm"], label(meta.quantity or "fluence", meta.units)
    if "radius_mm" not in meta.extra:
        figure, (panel,) = grid(1, size=(5.5, 3.8))
        for band, colour in zip(bands, palette(len(bands), ordered=True), strict=True):
            panel.plot(depth_mm, values[:, 0, band], color=colour, label=band_title(cube, band))
        panel.set(xlabel="depth (mm)", ylabel=text)
        panel.legend()
        scale_y([panel], look, log=True)
        return figure
    images, look = [values[..., band] for band in bands], replace(look, log=look.log is not False)
    top = float(np.nanmax(images)) or 1.0
    ends = (top * 10.0**-_FLUENCE_DECADES if look.log else 0, top)
    low, high = (given if math.isfinite(given) else own for given, own in zip(look.limits, ends, strict=True))
    scale = _scale(images, replace(look, limits=(low, high)), "inferno")
    depth, radius = (axis[-1] + axis[0] for axis in (depth_mm, meta.extra["radius_mm"]))
    ratio = depth / (2 * radius)
    size = 4 if len(bands) > 1 else 5.5
    figure, panels = grid(
        len(bands), size=(size, size * min(max(ratio, 0.4), 1.2) + 0.6), margin=1, sharex=True, sharey=True
    )
    for panel, band, image in zip(panels, bands, images, strict=True):
        both = scale.cmap(np.ma.filled(scale.norm(np.hstack([image[:, ::-1], image])), 0))
        panel.imshow(both, extent=(-radius, radius, depth, 0), aspect="equal" if 0.3 < ratio < 1.5 else "auto")
        panel.set(title=band_title(cube, band) if cube.shape[2] > 1 or meta.wavelength_nm is not None else "")
        panel.set(xlabel="distance from the beam's axis (mm)", ylabel="depth (mm)")
        panel.label_outer()
    _colour_bar(figure, panels, scale, images, text)
    return figure
