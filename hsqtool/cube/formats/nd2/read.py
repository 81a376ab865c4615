"""Nikon ND2 files, through nd2. A page is one of its frames, which holds every channel of each pixel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.formats._contract import Frame, Opening
from hsqtool.cube.formats._microscopy import PageDecoder, library, path_of
from hsqtool.cube.formats._named_axes import AxisKind, StoredAxis
from hsqtool.cube.formats._stack import Piece, Stack, full_scale, rows_per_piece
from hsqtool.cube.formats.nd2 import JPEG_2000
from hsqtool.cube.meta import Meta
from hsqtool.cube.pixel_size import length_mm, stated_size_mm

_WHAT = "Nikon ND2"
_LOOPS = {"T": AxisKind.TIME, "Z": AxisKind.DEPTH, "P": AxisKind.POSITION, "U": AxisKind.OTHER}
"""By nd2's letters."""
_PICTURE_CHUNK = "ImageMetadataSeqLV|0"


def read_frames(opening: Opening) -> list[Frame]:
    """Open a cube for each time, depth and position."""
    if opening.start.startswith(JPEG_2000):
        raise DataError(f"{opening.name}: is a {_WHAT} file of the first version; export it as OME-TIFF")
    nd2 = library("nd2", opening, _WHAT)
    path = path_of(opening, _WHAT)

    with reading(opening.name, _WHAT), nd2.ND2File(path) as file:
        stated = file.attributes
        in_a_page = [
            StoredAxis(AxisKind.ROW, stated.heightPx),
            StoredAxis(AxisKind.COLUMN, stated.widthPx),
            StoredAxis(AxisKind.CHANNEL, stated.channelCount, _of_channels(file)),
            StoredAxis(AxisKind.COLOUR, file.components_per_channel),
        ]
        stack = Stack(
            name=opening.name,
            axes=[StoredAxis(_LOOPS[letter], size) for letter, size in file.sizes.items() if letter in _LOOPS]
            + in_a_page,
            dtype=file.dtype,
            page_size=math.prod(axis.size for axis in in_a_page),
            decode=PageDecoder(opening.name, _WHAT, lambda: nd2.ND2File(path), _pieces),
            meta=Meta(
                camera="staring",
                saturation_level=full_scale(stated.bitsPerComponentSignificant, file.dtype),
                pixel_size_mm=_pixel_size_mm(file, opening.name),
            ),
        )
    return stack.frames(opening.axes)


def _pieces(file: Any, page: int) -> Iterator[Piece]:
    stated = file.attributes
    if page >= stated.sequenceCount:  # the library would give zeros
        raise DataError(f"its acquisition stopped after {stated.sequenceCount} images, before those of this cube")
    shape = (stated.channelCount, stated.heightPx, stated.widthPx, file.components_per_channel)
    stored = file.read_frame(page)
    if _is_made_up(stored):
        raise DataError(f"its image {page} is missing, or does not fit in the file; it is damaged or was cut short")
    frame = np.moveaxis(stored.reshape(shape), 0, 2)
    row_values = frame[0].size
    step = rows_per_piece(row_values, frame.dtype)
    for top in range(0, len(frame), step):
        yield Piece(page, top * row_values, frame[top : top + step].copy())


def _is_made_up(frame: NDArray[Any]) -> bool:
    """Tell the zeros that the library gives for a frame that it cannot find from a view of the file's bytes."""
    while isinstance(frame.base, np.ndarray):
        frame = frame.base
    return frame.base is None and not frame.any()


def _of_channels(file: Any) -> dict[str, Any]:
    channels = [each.channel for each in file.metadata.channels]
    stated = {
        "band_name": [channel.name for channel in channels],
        "exposure_ms": _exposures_ms(file, len(channels)),
    }
    if file.components_per_channel == 1:  # the library makes up wavelengths for a colour camera
        stated["wavelength_nm"] = [channel.emissionLambdaNm or 0 for channel in channels]
        stated["excitation_nm"] = [channel.excitationLambdaNm or 0 for channel in channels]
    return stated


def _picture(file: Any) -> Any:
    return file.unstructured_metadata(strip_prefix=False).get(_PICTURE_CHUNK, {}).get("SLxPictureMetadata", {})


def _pixel_size_mm(file: Any, name: str) -> float | None:
    """Return the size of a pixel. The library's own answer is 1 µm for a file that is not calibrated."""
    picture = _picture(file)
    width_mm = length_mm(picture.get("dCalibration", 0), "um") if picture.get("bCalibrated") else 0
    return stated_size_mm(width_mm * (picture.get("dAspect") or 1), width_mm, name)


def _exposures_ms(file: Any, channels: int) -> list[float]:
    """Return each channel's exposure, or 0. There is a setting for each channel, or one for all."""
    settings = _picture(file).get("sPicturePlanes", {}).get("sSampleSetting", {})
    keys = list(settings) * channels if len(settings) == 1 else [f"a{channel}" for channel in range(channels)]
    return [settings.get(key, {}).get("dExposureTime", 0) for key in keys]
