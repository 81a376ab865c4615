"""The function of ``view``: cubes as one page that needs no server or network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np
from matplotlib import colormaps

from hsqtool import __version__
from hsqtool.cube import drawn
from hsqtool.cube.bands import BandChoice, band_texts, with_distinct_names
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note, refuse_misuse
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.parallel import Progress
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions
from hsqtool.cube.series import Cubes, Member, as_members
from hsqtool.cube.writer import write_text
from hsqtool.report.defaults import LARGEST_PAGE_MB, PAGE_MB, SMALLEST_PAGE_MB, ColourMap
from hsqtool.report.look import Look, colour_limits, evenly_chosen
from hsqtool.report.regions import mask_of
from hsqtool.report.thumbnail import Thumbnail, times_finer
from hsqtool.report.uncertainty import choose_with_uncertainty
from hsqtool.report.viewer.description import described, finite_or_none
from hsqtool.report.viewer.document import document
from hsqtool.report.viewer.images import BYTES_A_VALUE, binned_to_fit, packed, with_mask_marked

_BAND_BYTES = 160  # at most, for the four numbers and their keys that a band gains once it is read
_SCAN_BYTES = 400  # at most, for the sizes of a scan's images and their keys
_PICTURE_BANDS = 4  # a picture is grey, so more would only cost it resolution


@dataclass(frozen=True)
class Page:
    """The result of `view`.

    Attributes
    ----------
    html
        The whole page.
    bin_sizes
        For each cube, how many of its pixels span a bin of the page; 1 where the page has every value.
    """

    html: str = field(repr=False)
    bin_sizes: tuple[int, ...]

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the page, whole or not at all. Only with `force` does it replace raw data or a model."""
        write_text(path, self.html, force=force)


@dataclass(frozen=True)
class _Scan:
    """A member, the bands of it that are shown, what is said about it, and any picture to lay it over."""

    member: Member
    cube: Cube
    description: dict[str, Any]
    picture: Cube | None

    def sizes(self) -> list[int]:
        """Return the number of values in the cube, and in any picture."""
        return [math.prod(self.cube.shape), *([math.prod(self.picture.shape[:2])] if self.picture else [])]


def view(
    source: Cubes,
    *,
    band: BandChoice | None = None,
    over: CubeLike | None = None,
    title: str | None = None,
    max_mb: float = PAGE_MB,
    reading: ReadOptions = AS_STATED,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Page:
    """Make a page on which to look at cubes, read their pixels and history, and draw regions.

    Parameters
    ----------
    source
        A cube, or a series to page through. NaN and saturated values are shown as invalid. What is outside a
        member's own file ``mask`` is left out.
    band
        Only these bands, as for `roi`. Those that hold their uncertainty come with them.
    over
        A reflectance or photograph to lay the images over, which may be finer by a whole factor. By default a
        member's own file ``under``.
    title
        The page's heading. By default the cube's name.
    max_mb
        The size that the page stays under, in millions of bytes. Images that would pass it are shown as the means of
        square bins, which the page says and a note too.

    Returns
    -------
    Page

    Examples
    --------
    >>> view(np.ones((4, 6, 3))).bin_sizes
    (1,)
    """
    refuse_misuse(
        (not SMALLEST_PAGE_MB <= max_mb <= LARGEST_PAGE_MB, f"--max-mb is {SMALLEST_PAGE_MB} to {LARGEST_PAGE_MB}")
    )
    members = as_members(source, reading)
    shared_picture = None if over is None else reading.open_beside(over, rewindable=len(members) > 1)
    scans = [_opened(member, band_texts(band), shared_picture, reading) for member in members]
    content = {
        "title": title or (scans[0].description["name"] if len(scans) == 1 else f"{len(scans)} scans"),
        "version": __version__,
        "regionsVersion": drawn.VERSION,
        "colours": {name: colormaps[name](np.arange(256), bytes=True)[:, :3].tolist() for name in get_args(ColourMap)},
        "scans": [scan.description for scan in scans],
    }
    reserved = sum(_SCAN_BYTES + _BAND_BYTES * scan.cube.shape[2] for scan in scans)
    room = max_mb * 1e6 - len(document(content).encode()) - reserved
    most_values = _fair_share([size for scan in scans for size in scan.sizes()], int(room / BYTES_A_VALUE))
    filled = []
    for scan in scans:
        filled.append(_filled(scan, most_values, threads, progress if len(scans) == 1 else None))
        if progress and len(scans) > 1:
            progress(len(filled), len(scans))
    bin_sizes = tuple(scan["image"]["factor"] for scan in filled)
    _note_bins(scans, bin_sizes)
    return Page(document(content | {"scans": filled}), bin_sizes)


def _opened(member: Member, bands: Sequence[str], picture: Cube | None, reading: ReadOptions) -> _Scan:
    cube = choose_with_uncertainty(member.cube, bands) if bands else with_distinct_names(member.cube)
    if picture is None and "under" in member.files:
        picture = reading.open_beside(member.files["under"])
    if picture is not None:
        times_finer(picture, cube)  # which refuses a picture of something else before any work
        picture = picture.select_bands(evenly_chosen(picture.shape[2], _PICTURE_BANDS))
    return _Scan(member, cube, described(member, cube), picture)


def _fair_share(sizes: Sequence[int], total: int) -> int:
    """Return the most that any of some images may have of a total. What the small ones leave goes to the others.

    Examples
    --------
    >>> _fair_share([10, 500, 900], 110)
    50
    """
    for served, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - served)
        if size > share:
            return share
        total -= size
    return max(sizes)


def _filled(scan: _Scan, most_values: int, threads: int | None, progress: Progress | None) -> dict[str, Any]:
    """Read a scan, and return its description with its images."""
    inside = mask_of(scan.member, None)
    pixels = binned_to_fit(scan.cube.where(inside), most_values, threads=threads, progress=progress)
    if scan.cube.shape[1] == 1 and pixels.factor > 1:
        raise DataError(
            f"{scan.cube.name}: has too many spectra for a page, and bins would mix them; choose some with"
            " 'hsqtool convert --rows'"
        )
    bands = [stated | _measured(pixels.band(band)) for band, stated in enumerate(scan.description["bands"])]
    if scan.description["isSpectral"]:
        bands = [band | {"mean": finite_or_none(mean)} for band, mean in zip(bands, pixels.spectrum, strict=True)]
    if inside is not None:
        pixels = with_mask_marked(pixels, inside)
    return scan.description | {
        "bands": bands,
        "image": packed(pixels, is_binned=pixels.factor > 1),
        "picture": _picture(scan.picture, scan.cube, most_values, threads) if scan.picture else None,
    }


def _measured(band: Thumbnail) -> dict[str, Any]:
    """Return one band's colour scale, as `plot` would choose it, and the share of its pixels that are invalid."""
    return {
        "limits": colour_limits([band.values[..., 0]], Look()),
        "invalidShare": float(band.invalid_share[0]),
    }


def _picture(picture: Cube, under: Cube, most_values: int, threads: int | None) -> dict[str, Any]:
    """Return the mean of a picture's bands, with its bins measured in the pixels of the cube that lies over it."""
    grey = binned_to_fit(picture, most_values * picture.shape[2], threads=threads).mean()
    grey = replace(grey, factor=grey.factor / times_finer(picture, under))
    _, white = colour_limits([grey.values[..., 0]], Look())
    return packed(grey, is_binned=True) | {"white": white}


def _note_bins(scans: Sequence[_Scan], bin_sizes: Sequence[int]) -> None:
    largest = max(bin_sizes)
    if largest == 1:
        return
    binned = [scan.cube.name for scan, size in zip(scans, bin_sizes, strict=True) if size > 1]
    which = binned[0] if len(binned) == 1 else f"{len(binned)} cubes"
    note(
        f"{which}: shown as the means of bins of up to {largest} x {largest} pixels; for finer detail choose fewer"
        " bands with --band"
    )
