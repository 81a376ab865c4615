"""Leica LIF files, through liffile. One plane is read at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.formats._contract import Frame, Opening
from hsqtool.cube.formats._microscopy import PageDecoder, library, path_of
from hsqtool.cube.formats._named_axes import COLOUR_NAMES, AxisKind, StoredAxis
from hsqtool.cube.formats._stack import Piece, Stack, chosen_image, full_scale
from hsqtool.cube.meta import Meta
from hsqtool.cube.pixel_size import length_mm, stated_size_mm
from hsqtool.cube.units import MS_PER_UNIT

_WHAT = "Leica LIF"
_KINDS = {
    "Y": AxisKind.ROW,
    "X": AxisKind.COLUMN,
    "λ": AxisKind.WAVELENGTH,
    "Λ": AxisKind.EXCITATION,
    "S": AxisKind.COLOUR,
    "C": AxisKind.CHANNEL,
    "Z": AxisKind.DEPTH,
    "T": AxisKind.TIME,
    "M": AxisKind.POSITION,
}
"""By liffile's letters."""
_SPECTRAL_FIELDS = {"λ": "wavelength_nm", "Λ": "excitation_nm"}
_NM_PER_M = 1e9
_X_ID, _Y_ID = 1, 2  # values of DimID


def read_frames(opening: Opening) -> list[Frame]:
    """Open the only image, or the one that ``--dataset`` names."""
    liffile = library("liffile", opening, _WHAT)
    path = path_of(opening, _WHAT)

    def reopen() -> Any:
        return liffile.LifFile(path, squeeze=False)

    def pieces(file: Any, page: int) -> Iterator[Piece]:
        steps = map(int, np.unravel_index(page, [1, *outer.values()])[1:])
        yield Piece(page, 0, file.images[number].frame(**dict(zip(outer, steps, strict=True))))

    with reading(opening.name, _WHAT), reopen() as file:
        number = chosen_image([image.path for image in file.images], opening.dataset)
        image = file.images[number]
        _check_readable(image)
        outer = {letter: size for letter, size in image.sizes.items() if letter not in image.frames.frame_sizes}
        depths = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
        bits = min(int(channel.get("Resolution", 0)) for channel in depths)
        stack = Stack(
            name=opening.name,
            axes=[_axis(image, letter) for letter in (*outer, *image.frames.frame_sizes)],
            dtype=image.dtype,
            page_size=math.prod(image.frames.frame_shape),
            decode=PageDecoder(opening.name, _WHAT, reopen, pieces),
            of_pages=_exposures_ms(image, outer),
            meta=Meta(
                camera="staring",
                saturation_level=full_scale(bits, image.dtype),
                pixel_size_mm=stated_size_mm(_step_mm(image, _Y_ID), _step_mm(image, _X_ID), opening.name),
            ),
        )
    return stack.frames(opening.axes)


def _check_readable(image: Any) -> None:
    if image.is_flim:
        raise DataError(f"{image.path} holds raw lifetime data, which is not read; export its intensity as TIFF")
    if image.memory_block.size < image.nbytes:
        raise DataError(f"{image.path} has fewer values than it states; its acquisition did not finish")
    stored_last = list(image.sizes)[-len(image.frames.frame_sizes) :]
    if stored_last != list(image.frames.frame_sizes):
        raise DataError(f"{image.path} is not stored image by image; export it as OME-TIFF")


def _axis(image: Any, letter: str) -> StoredAxis:
    size = image.sizes[letter]
    stated: dict[str, Any] = {}
    if letter in _SPECTRAL_FIELDS and letter in image.coords:
        stated[_SPECTRAL_FIELDS[letter]] = (image.coords[letter] * _NM_PER_M).round(6)
    if "wavelength_nm" in stated and (width_nm := _window_width_nm(image)):
        stated["fwhm_nm"] = [width_nm] * size
        stated["wavelength_nm"] += width_nm / 2  # Leica's axis is where each window starts
    if letter == "S" and size == len(COLOUR_NAMES):
        stated["band_name"] = COLOUR_NAMES
    return StoredAxis(_KINDS.get(letter, AxisKind.OTHER), size, stated)


def _step_mm(image: Any, dimension_id: int) -> float:
    """Return the step along an axis, or 0. Its stated length runs from the first pixel's centre to the last's."""
    path = f"Data/Image/ImageDescription/Dimensions/DimensionDescription[@DimID='{dimension_id}']"
    axis = image.xml_element.find(path)
    steps = 0 if axis is None else int(axis.get("NumberOfElements", 1)) - 1
    return length_mm(abs(float(axis.get("Length") or 0)) / steps, axis.get("Unit", "")) if steps > 0 else 0


def _window_width_nm(image: Any) -> float:
    """Return the width of a lambda scan's windows, or 0 if that is not stated or not constant."""
    scan = image.xml_element.find("Data/Image//LambdaDefinition[@LambdaDetectionBandWidthModeName='ConstantBandWidth']")
    return 0 if scan is None else float(scan.get("LambdaDetectionBandWidth", 0))


def _exposures_ms(image: Any, outer: dict[str, int]) -> dict[str, Any]:
    """Return the exposure of each page of a camera's image. A confocal scan has none."""
    settings = image.xml_element.find("Data/Image/Attachment/ATLCameraSettingDefinition")
    channels = [] if settings is None else settings.findall(".//WideFieldChannelInfo")
    if len(channels) != outer.get("C", 1):
        return {}
    exposures_ms = [float(channel.get("ExposureTime", 0)) * MS_PER_UNIT["s"] for channel in channels]
    along_channels = np.reshape(exposures_ms, [size if letter == "C" else 1 for letter, size in outer.items()])
    return {"exposure_ms": np.broadcast_to(along_channels, list(outer.values()))}
