"""Zeiss CZI files, through Zeiss's pylibCZIrw. Each scene is a separate image, and a mosaic is put together."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, fromstring

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.formats._contract import Frame, Opening
from hsqtool.cube.formats._microscopy import PageDecoder, library, path_of
from hsqtool.cube.formats._named_axes import COLOUR_NAMES, AxisKind, StoredAxis
from hsqtool.cube.formats._stack import Piece, Stack, chosen_image, full_scale, rows_per_piece
from hsqtool.cube.meta import Meta
from hsqtool.cube.pixel_size import length_mm, stated_size_mm

_WHAT = "Zeiss CZI"
_KINDS = dict.fromkeys("BVHIR", AxisKind.OTHER) | {"T": AxisKind.TIME, "Z": AxisKind.DEPTH, "C": AxisKind.CHANNEL}
"""By the format's letters, slowest first. The others are block, view, phase, illumination and rotation."""
_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
_MS_PER_NS = 1e-6


class _Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class _Tile(NamedTuple):
    """One of the file's subblocks, at full resolution."""

    coordinates: dict[str, int]
    box: _Box
    pixel_type: str


class _Scene:
    """The planes of one scene. `steps` holds the coordinates that occur along each of its axes."""

    def __init__(self, tiles: Sequence[_Tile]) -> None:
        self.number = tiles[0].coordinates.get("S")
        self.pixel_type = tiles[0].pixel_type
        if self.pixel_type not in _TYPES or any(tile.pixel_type != self.pixel_type for tile in tiles):
            raise DataError("its channels differ in type, or are not real numbers; export those wanted as OME-TIFF")
        letters = [letter for letter in _KINDS if letter in tiles[0].coordinates]
        self.steps = {letter: sorted({tile.coordinates[letter] for tile in tiles}) for letter in letters}
        boxes = defaultdict(list)
        for tile in tiles:
            boxes[tuple(tile.coordinates[letter] for letter in letters)].append(tile.box)
        self.planes = [(plane, boxes[plane]) for plane in itertools.product(*self.steps.values())]
        lefts, tops, rights, bottoms = zip(*(tile.box for tile in tiles), strict=True)
        self.box = _Box(min(lefts), min(tops), max(rights), max(bottoms))
        self.rows = self.box.bottom - self.box.top
        self.columns = self.box.right - self.box.left
        self.colours = 3 if self.pixel_type.startswith("Bgr") else 1
        self.has_gaps = not all(self._is_covered(each) for each in {tuple(boxes) for _, boxes in self.planes})
        self.stored_type = np.dtype(_TYPES[self.pixel_type])
        self.dtype = np.dtype(np.float32) if self.has_gaps else self.stored_type

    def _is_covered(self, boxes: Sequence[_Box]) -> bool:
        """Tell whether tiles cover the scene, from each row in which that can change."""
        changes = {self.box.top, *(box.bottom for box in boxes)} - {self.box.bottom}
        return all(self._covered(boxes, row, 1).all() for row in changes)

    def _covered(self, boxes: Sequence[_Box], top: int, rows: int) -> NDArray[np.bool_]:
        covered = np.zeros((rows, self.columns), bool)
        for box in boxes:
            if box.bottom > top:
                covered[
                    max(0, box.top - top) : box.bottom - top, box.left - self.box.left : box.right - self.box.left
                ] = True
        return covered

    def pieces(self, file: Any, page: int) -> Iterator[Piece]:
        """Read one plane. Where nothing was scanned it is NaN, not the library's black."""
        coordinates, boxes = self.planes[page]
        plane = dict(zip(self.steps, coordinates, strict=True))
        step = rows_per_piece(self.columns * self.colours, self.dtype)
        for row in range(0, self.rows, step):
            top = self.box.top + row
            rows = min(step, self.rows - row)
            region = (self.box.left, top, self.columns, rows)
            stored = file.read(roi=region, plane=plane, scene=self.number, pixel_type=self.pixel_type)
            values = stored[..., ::-1].astype(self.dtype)  # from blue, green, red
            if self.has_gaps:
                values[~self._covered(boxes, top, rows)] = np.nan
            yield Piece(page, row * self.columns * self.colours, values)


def read_frames(opening: Opening) -> list[Frame]:
    """Open the only scene, or the one that ``--dataset`` names."""
    czi = library("pylibCZIrw.czi", opening, _WHAT)
    path = path_of(opening, _WHAT)
    with reading(opening.name, _WHAT), czi.open_czi(path) as file:
        document = fromstring(file.raw_metadata)
        images = document.findall("Metadata/Information/Image")
        image = images[0] if images else Element("Image")
        scene = _chosen_scene(file, image, opening.dataset)
        stack = _stack(scene, image, opening.name, lambda: czi.open_czi(path))
    meta = stack.meta.replace(pixel_size_mm=_pixel_size_mm(document, opening.name))
    return replace(stack, meta=meta).frames(opening.axes)


def _pixel_size_mm(document: Element, name: str) -> float | None:
    """Return the size of a pixel. It is stored in metres, whatever unit it is shown in."""
    stated = [document.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "YX"]
    height_mm, width_mm = (length_mm(_number(text), "m") for text in stated)
    return stated_size_mm(height_mm, width_mm, name)


def _chosen_scene(file: Any, image: Element, dataset: str | None) -> _Scene:
    scenes: dict[int, list[_Tile]] = defaultdict(list)

    def collect(index: int, subblock: Any) -> bool:
        place = subblock.logicalRect
        box = _Box(place.x, place.y, place.x + place.w, place.y + place.h)
        tile = _Tile(subblock.coordinate.to_dict(), box, subblock.pixelType.name)
        scenes[tile.coordinates.get("S", 0)].append(tile)
        return True

    file.enumerate_subblocks_subset(collect, only_layer0=True)
    names = {scene.get("Index"): scene.get("Name", "") for scene in image.iterfind("Dimensions/S/Scenes/Scene")}
    numbers = sorted(scenes)
    return _Scene(scenes[numbers[chosen_image([names.get(str(number), "") for number in numbers], dataset)]])


def _stack(scene: _Scene, image: Element, name: str, reopen: Callable[[], Any]) -> Stack:
    channels = image.findall("Dimensions/Channels/Channel")
    axes = []
    for letter, steps in scene.steps.items():
        is_described = letter == "C" and steps[0] >= 0 and steps[-1] < len(channels)
        axes.append(
            StoredAxis(_KINDS[letter], len(steps), _stated([channels[step] for step in steps]) if is_described else {})
        )
    axes += [StoredAxis(AxisKind.ROW, scene.rows), StoredAxis(AxisKind.COLUMN, scene.columns)]
    if scene.colours > 1:
        axes.append(StoredAxis(AxisKind.COLOUR, scene.colours, {"band_name": COLOUR_NAMES}))
    level = full_scale(int(_number(image.findtext("ComponentBitCount"))), scene.stored_type)
    if level is None and scene.dtype != scene.stored_type:
        level = np.iinfo(scene.stored_type).max
    return Stack(
        name=name,
        axes=axes,
        dtype=scene.dtype,
        page_size=scene.rows * scene.columns * scene.colours,
        decode=PageDecoder(name, _WHAT, reopen, scene.pieces),
        meta=Meta(camera="staring", saturation_level=level),
    )


def _stated(channels: Sequence[Element]) -> dict[str, Any]:
    """Return the per-band fields of channels. What was detected, and lit with, counts before the dye's own peaks."""
    windows = np.array([_window_nm(channel) for channel in channels])
    emissions = [_number(channel.findtext("EmissionWavelength")) for channel in channels]
    return {
        "band_name": [channel.get("Name", "") for channel in channels],
        "wavelength_nm": windows.mean(axis=1) if windows.all() else emissions,
        "fwhm_nm": np.ptp(windows, axis=1),
        "excitation_nm": [_excitation_nm(channel) for channel in channels],
        "exposure_ms": [_number(channel.findtext("ExposureTime")) * _MS_PER_NS for channel in channels],
    }


def _window_nm(channel: Element) -> tuple[float, float]:
    edges = re.fullmatch(r"([\d.]+)-([\d.]+)", channel.findtext("DetectionWavelength/Ranges", "").strip())
    return (float(edges[1]), float(edges[2])) if edges else (0, 0)


def _excitation_nm(channel: Element) -> float:
    lasers = channel.findall("LightSourcesSettings/LightSourceSettings/Wavelength")
    return _number(lasers[0].text if len(lasers) == 1 else channel.findtext("ExcitationWavelength"))


def _number(text: str | None) -> float:
    """Return the number in an element, or 0 where it is absent or gives a range."""
    try:
        return float(text or 0)
    except ValueError:
        return 0
