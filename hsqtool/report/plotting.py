"""The function of ``plot``."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

import numpy as np
from matplotlib.figure import Figure

from hsqtool.cube.bands import MAP_QUANTITIES, BandChoice, band_texts, choose_bands, uneven_setting
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note, refuse_misuse
from hsqtool.cube.inputs import InputFile, PathLike
from hsqtool.cube.match import check_same_bands
from hsqtool.cube.meta import Meta
from hsqtool.cube.output.files import Outputs
from hsqtool.cube.output.guard import check_output
from hsqtool.cube.parallel import Progress
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions, open_cube
from hsqtool.cube.scale import check_same_scale
from hsqtool.cube.series import Cubes, Member, as_members
from hsqtool.cube.tables.dialect import format_rows
from hsqtool.report import figures, style
from hsqtool.report.cohorts import as_names
from hsqtool.report.defaults import (
    COLUMN_WIDTHS_MM,
    DPI,
    FONT_POINTS,
    FONT_POINTS_IN_A_COLUMN,
    FONT_POINTS_RANGE,
    HIGHEST_DPI,
    LOWEST_DPI,
    WIDTHS_MM,
    ColourMap,
    FigureKind,
    Interval,
)
from hsqtool.report.look import Look
from hsqtool.report.maps import View, montage_figure
from hsqtool.report.measuring import Measured
from hsqtool.report.outlines import MAX_EDGES, outlines_of
from hsqtool.report.page import MM_PER_INCH, Paper, drawing_for, fit
from hsqtool.report.regions import RegionChoice, mask_of, read_regions, region_specs
from hsqtool.report.style import MAX_PANELS, MAX_POINTS, check_count
from hsqtool.report.thumbnail import Thumbnail, thumbnail, times_finer
from hsqtool.report.true_colour import linear_rgb
from hsqtool.report.uncertainty import band_names, choose_with_uncertainty

Drawable = Cubes | Measured | Sequence[Mapping[str, Any]] | Mapping[str, Any]
"""What `plot` takes: a file, a cube, a series, the result of `roi`, the rows of a table, or a report."""

# The widest that an image is drawn. It is binned until it has no more pixels than there are dots.
_IMAGE_INCHES = 7
_MONTAGE_IMAGE_INCHES = 3
_MOST_BINS_A_SIDE = 1500  # a bin takes over 100 bytes while it is coloured and resampled
_MOST_MONTAGE_BINS = 10_000_000  # enough for the most panels at the default dpi


@dataclass(frozen=True, eq=False, kw_only=True)
class Plotted:
    """The result of `plot`: a matplotlib `figure`, with images fine enough for `dpi` dots per inch."""

    figure: Figure
    dpi: int

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the figure as the command does. The extension is ``.png``, ``.svg`` or ``.pdf``."""
        picture_format = style.format_of(path)
        check_output(path, force=force)
        with Outputs() as outputs, outputs.open(path) as file:
            style.save(self.figure, file, picture_format, dpi=self.dpi)


def plot(
    source: Drawable,
    *,
    kind: FigureKind = "auto",
    band: BandChoice | None = None,
    limits: tuple[float | None, float | None] | None = None,
    log: bool | None = None,
    colours: ColourMap | None = None,
    channel_colours: Sequence[str] | None = None,
    over: CubeLike | None = None,
    mask: CubeLike | None = None,
    region: RegionChoice | None = None,
    compare: CubeLike | None = None,
    against: str | None = None,
    column: str | None = None,
    group: Sequence[str] | None = None,
    animal: str | None = None,
    interval: Interval = "ci",
    title: str | None = None,
    width: float | str | None = None,
    font_size: float | None = None,
    dpi: int = DPI,
    reading: ReadOptions = AS_STATED,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Plotted:
    """Draw the figure that suits a result. Invalid pixels are hatched, or pink over a picture.

    Parameters
    ----------
    source
        A cube; a series from `read_series`; the result of `roi`; a table from ``roi`` or ``register``, as a file or
        as rows; or the report of ``train``, as a file or as a dictionary.
    kind
        The figure, where several suit the source; docs/figures.md lists them.
    band
        One or several of a name, a number from 0, ``"635nm"`` and the mean of ``"620:640nm"``.
    limits, log
        The ends of the colour scale or else of the y axis, in the values' units, and whether it is logarithmic.
        What is None follows from the values.
    colours
        The colour map.
    channel_colours
        For the bands of a composite: colours in their order, or each as ``"hoechst=blue"``.
    over
        A reflectance or photograph to lay maps over, which may be finer by a whole factor. By default a member's
        own file ``under``.
    mask, region
        Pixels to hide and regions to outline, given as for `roi`. Of a table, the names of the regions to draw.
    compare
        Spectra or optical properties to add as dashed lines.
    against
        The label on the x axis of a course, a cohort or kinetics; by default ``time_min``.
    column, group, animal
        Draw a cohort: this column of `roi`'s table, by default ``mean``, with the labels as `roi` takes them.
    interval
        A group's bars: the 95% confidence interval of its mean, ``sem`` or ``sd``.
    width
        Of the figure: in mm, or a journal's ``single`` or ``double`` column. Images then have no axes in pixels.
    font_size
        Of ordinary text, in points; by default 9, or 7 with a `width`.
    dpi
        Dots per inch. Large images are binned to suit it.

    Returns
    -------
    Plotted

    Examples
    --------
    >>> panel, colour_bar = plot(np.eye(4)[..., None], limits=(0, 2)).figure.axes
    >>> [float(end) for end in colour_bar.get_ylim()]
    [0.0, 2.0]
    """
    low, high = limits or (None, None)
    ends = (-math.inf if low is None else low, math.inf if high is None else high)
    refuse_misuse(
        (not ends[0] < ends[1], "--limits is a range, such as 0:12"),
        (kind not in get_args(FigureKind), f"--kind is one of {', '.join(get_args(FigureKind))}"),
        (colours not in (None, *get_args(ColourMap)), f"--colours is one of {', '.join(get_args(ColourMap))}"),
        (interval not in get_args(Interval), f"--interval is one of {', '.join(get_args(Interval))}"),
        (not LOWEST_DPI <= dpi <= HIGHEST_DPI, f"--dpi is from {LOWEST_DPI} to {HIGHEST_DPI}"),
    )
    page = _page(width, font_size)
    look = Look(
        ends,
        log,
        colours,
        against,
        channel_colours=as_names(channel_colours) or (),
        column=column,
        group=as_names(group),
        animal=animal,
        interval=interval,
    )
    request = _Request(
        kind=kind,
        bands=band_texts(band),
        look=look,
        over=over,
        mask=mask,
        regions=region_specs(region),
        compare=compare,
        dpi=dpi,
        reading=reading,
        threads=threads,
        progress=progress,
    )
    with drawing_for(page):
        figure = _figure(source, request)
    _finish(figure, title, page)
    return Plotted(figure=figure, dpi=dpi)


def _page(width: float | str | None, font_size: float | None) -> Paper:
    width_mm = COLUMN_WIDTHS_MM.get(width, math.nan) if isinstance(width, str) else width
    if font_size is None:
        font_size = FONT_POINTS if width is None else FONT_POINTS_IN_A_COLUMN
    narrowest, widest = WIDTHS_MM
    smallest, largest = FONT_POINTS_RANGE
    refuse_misuse(
        (
            width_mm is not None and not narrowest <= width_mm <= widest,
            f"--width is single, double, or from {narrowest} to {widest} mm",
        ),
        (not smallest <= font_size <= largest, f"--font-size is from {smallest} to {largest} points"),
    )
    return Paper(None if width_mm is None else width_mm / MM_PER_INCH, font_size)


@style.styled
def _finish(figure: Figure, title: str | None, page: Paper) -> None:
    if title:
        style.entitle(figure, title)
    with style.warnings_as_notes():
        fit(figure, page)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Request:
    """The options of one call of `plot`."""

    kind: FigureKind
    bands: list[str]
    look: Look
    over: CubeLike | None
    mask: CubeLike | None
    regions: list[str]
    compare: CubeLike | None
    dpi: int
    reading: ReadOptions
    threads: int | None
    progress: Progress | None

    def refuse_cohort_options(self) -> None:
        refuse_misuse((self.look.is_of_cohort(), "--column, --group, --animal and --interval are for roi's tables"))

    def refuse_channel_colours(self) -> None:
        refuse_misuse((self.look.channel_colours, "--channel-colours is for --kind composite or components"))

    def refuse_image_options(self) -> None:
        misplaced = "is for figures of images, and this is not one"
        refuse_misuse(
            (self.over is not None, f"--over {misplaced}"),
            (self.mask is not None, f"--mask {misplaced}"),
            (self.regions, f"--region {misplaced}"),
        )

    def refuse_compare(self) -> None:
        refuse_misuse((self.compare is not None, "--compare is for figures of spectra, and this is not one"))


def _figure(source: Drawable, request: _Request) -> Figure:
    """Tell what the source is, and draw it. Rows and reports are drawn as their files would be."""
    if isinstance(source, Measured):
        source = source.rows
    if isinstance(source, Mapping):
        return _text_figure(json.dumps(source, default=lambda array: array.tolist()), "the report", request)
    if isinstance(source, Sequence) and not isinstance(source, str):
        if source and isinstance(source[0], Mapping):
            figures.check_cell_count(len(source) * len(source[0]), "the table")
            return _text_figure(format_rows(cast(Sequence[Mapping[str, Any]], source)), "the table", request)
        return _series_figure(as_members(cast(list[Member], source)), request)
    if isinstance(source, str | os.PathLike) and not os.path.isdir(source):
        source = InputFile.open(source).spooled()
        if figures.holds_result_text(source):
            return _text_figure(source.text(), source.name, request)
    return _cube_figure(Member(request.reading.open(source)), request)


def _text_figure(text: str, name: str, request: _Request) -> Figure:
    if figures.holds_regions(text):
        replace(request, regions=[]).refuse_image_options()
    else:
        request.refuse_image_options()
        request.refuse_cohort_options()
    request.refuse_compare()
    request.refuse_channel_colours()
    return figures.text_figure(
        text, name, request.look, kind=request.kind, bands=request.bands, regions=request.regions
    )


def _cube_figure(member: Member, request: _Request) -> Figure:
    request.refuse_cohort_options()
    whole = member.cube
    if request.over is not None and whole.meta.quantity in MAP_QUANTITIES:
        cube = _one_map(whole, request.bands)
    else:
        cube = choose_bands(whole, request.bands)
    kind = figures.cube_kind(cube, request.kind, against=request.look.against)
    if request.kind == "auto" and request.compare is not None and kind == "contours":
        kind = "spectra"
    if request.kind == "auto" and request.bands and kind in ("overview", "components"):
        kind = "map"
    if request.kind == "auto" and request.look.channel_colours and kind == "map":
        kind = figures.cube_kind(cube, "composite")
    if kind not in ("composite", "components"):
        request.refuse_channel_colours()
    if kind == "colour":
        refuse_misuse((request.over is not None, "--over is for maps; true colour hides what is under it"))
        cube = linear_rgb(cube)
    if kind not in ("components", "spectra", "properties"):
        request.refuse_compare()
    compare = None if request.compare is None else open_cube(request.compare, rewindable=True)
    if kind in figures.IMAGE_KINDS:
        if kind == "overview":
            _note_uneven_bands(cube)
        view = _view(replace(member, cube=cube), request)
        return figures.image_figure(view, kind, request.look, compare)
    request.refuse_image_options()
    if kind in ("kinetics", "values"):
        cube = choose_with_uncertainty(whole, request.bands)
    return figures.cube_figure(cube, kind, request.look, compare)


def _series_figure(members: Sequence[Member], request: _Request) -> Figure:
    """Draw the point spectra of a series together, or its images as a montage."""
    check_same_scale([member.cube for member in members])
    if all(member.cube.shape[1] == 1 for member in members):
        _check_bands_agree(members)
        return _cube_figure(Member(_spectra_together(members)), request)
    members = [replace(member, cube=_one_map(member.cube, request.bands)) for member in members]
    _check_bands_agree(members)
    if len(members) > MAX_PANELS or len(request.bands) > 1 or request.kind not in ("auto", "map"):
        raise DataError(f"a manifest of images is drawn as a montage: a map of one band of up to {MAX_PANELS} images")
    request.refuse_compare()
    request.refuse_cohort_options()
    request.refuse_channel_colours()
    _note_uneven_bands(members[0].cube)
    views = [_view(member, request, montage_of=len(members)) for member in members]
    return montage_figure(views, members, request.look)


def _note_uneven_bands(cube: Cube) -> None:
    """Say so if the mean of a cube's bands, which is about to be drawn, is on no one scale."""
    if setting := uneven_setting(cube, range(cube.shape[2])):
        note(
            f"{cube.name}: its bands differ in {setting}, so their mean shows only where the signal is;"
            " 'hsqtool calibrate' puts them on one scale"
        )


def _check_bands_agree(members: Sequence[Member]) -> None:
    first = members[0].cube
    expected = band_names(first)
    for member in members[1:]:
        check_same_bands(first, member.cube)
        names = band_names(member.cube)
        if names and expected and names != expected:
            raise DataError(
                f"{member.cube.name}: has {', '.join(names)} where {first.name} has {', '.join(expected)};"
                " choose a band by name with --band"
            )


def _spectra_together(members: Sequence[Member]) -> Cube:
    """Return the point spectra of a series as one cube, whose rows have the labels of their members too."""
    cubes = [member.cube.values() for member in members]
    counts = [cube.shape[0] for cube in cubes]
    check_count(sum(counts) * cubes[0].shape[2], MAX_POINTS, "points")
    meta = Meta.stacked([(cube.name, cube.meta) for cube in cubes], "rows")
    labels = dict(meta.row_label)
    if all(len(set(cube.meta.row_label.get("name", ()))) == 1 for cube in cubes):
        del labels["name"]  # it only names the file, as the member's name does
    for key in members[0].labels:
        if all(key in member.labels for member in members):
            is_taken = key == "name" and "name" in labels
            labels["sample" if is_taken else key] = np.repeat([member.labels[key] for member in members], counts)
    values = np.concatenate([cube.load() for cube in cubes])
    return Cube.from_array(values, meta.replace(row_label=labels), name="the manifest").replace(is_computed=True)


def _one_map(cube: Cube, bands: Sequence[str]) -> Cube:
    """Return the chosen bands or, without a choice, the first of named bands. A spectrum stays whole."""
    is_named = cube.meta.band_name is not None and cube.meta.wavelength_nm is None
    return cube.select_bands([0]) if is_named and not bands else choose_bands(cube, bands)


def _view(member: Member, request: _Request, *, montage_of: int = 0) -> View:
    """Read an image, and what is drawn with it, at the resolution of its panel.

    The images of a montage are held together, so each is reduced to the mean of its bands and has its share of memory.
    """
    cube = member.cube
    side = min(request.dpi * _IMAGE_INCHES, _MOST_BINS_A_SIDE)
    if montage_of:
        side = min(side, request.dpi * _MONTAGE_IMAGE_INCHES, math.isqrt(_MOST_MONTAGE_BINS // montage_of))
    picture = member.files.get("under") if request.over is None else request.over
    under = None if picture is None else _picture(request.reading.open_beside(picture), cube, side, request.threads)
    regions = read_regions(request.regions, cube)
    inside = mask_of(member, request.mask)
    pixels = thumbnail(cube.where(inside), side=side, threads=request.threads, progress=request.progress)
    view = View(cube, pixels.mean() if montage_of else pixels, under)
    if regions:
        view = replace(view, outlines=outlines_of(regions, pixels, most_edges=MAX_EDGES // max(montage_of, 1)))
    if inside is not None:
        step = int(pixels.factor)
        view = replace(view, inside=inside[::step, ::step].copy(), share_inside=np.count_nonzero(inside) / inside.size)
    return view


def _picture(picture: Cube, under: Cube, side: int, threads: int | None) -> Thumbnail:
    """Return the grey picture for a map, in the map's pixels."""
    factor = times_finer(picture, under)
    grey = thumbnail(picture, side=side, threads=threads).mean()
    return replace(grey, factor=grey.factor / factor)
