"""The size of a pixel: stated, or from the coordinates that netCDF, NeXus and HyperSpy give to rows and columns."""

import re
from dataclasses import replace

import numpy as np

from hsqtool.cube.formats._container.contents import Contents
from hsqtool.cube.formats._variables import Variable, plain_value
from hsqtool.cube.pixel_size import is_same_size, length_mm, stated_size_mm

MOST_COORDINATES = 1 << 20
"""A longer axis is not read."""
_MAP_AXES = ("northing", "easting", "projection_x_coordinate", "projection_y_coordinate")  # the last two are CF's
_OF_THE_SENSOR = re.compile(r"camera|detector|sensor|ccd|cmos", re.I)
_PIXEL_SIZE = re.compile(r"pixel_?size(?:_[a-z]+)?")


def pixel_size_mm(contents: Contents, axes: str) -> float | None:
    """Return the size of a pixel, if the file gives it."""
    return _stated_size_mm(contents) or _size_from_coordinates(contents, axes)


def _stated_size_mm(contents: Contents) -> float | None:
    """Return the size of a pixel, if the file states one side or both as ``pixel_size_mm``, or in another unit.

    One that is listed with the camera is that of the sensor's pixel, and one beside another image is that image's.
    """
    folders_of_images = {each.folder for each in contents.variables.values() if _is_image(each)}

    def may_be_its_own(variable: Variable) -> bool:
        folder = variable.folder
        holds_the_cube = not folder or contents.data.path.startswith(f"{folder}/")
        return not _OF_THE_SENSOR.search(folder) and (holds_the_cube or folder not in folders_of_images)

    candidates = {path: each for path, each in contents.variables.items() if may_be_its_own(each)}
    for key, values, unit, _ in replace(contents, variables=candidates).vectors(_PIXEL_SIZE):
        sides_mm = [length_mm(value, unit or key.rpartition("_")[2]) for value in values[:3].tolist()]
        if len(sides_mm) in (1, 2):
            return stated_size_mm(sides_mm[0], sides_mm[-1], contents.name)
    return None


def _is_image(variable: Variable) -> bool:
    return sum(size > 1 for size in variable.shape) > 1


def _size_from_coordinates(contents: Contents, axes: str) -> float | None:
    """Return the size of a pixel, if rows and columns are evenly spaced in a unit of length, and not on a map."""
    data = contents.data
    variables = contents.variables
    dimensions = dict(zip(axes, data.dimensions, strict=False))
    if "grid_mapping" in data.attributes or not {"y", "x"} <= dimensions.keys():
        return None
    steps_mm = []
    for letter in "yx":
        coordinate = variables.get(f"{data.folder}/{dimensions[letter]}") or variables.get(dimensions[letter])
        if coordinate is None or coordinate.shape != (data.shape[axes.index(letter)],):
            return None
        steps_mm.append(_step_mm(coordinate))
    return stated_size_mm(steps_mm[0], steps_mm[1], contents.name)


def _step_mm(coordinate: Variable) -> float:
    """Return the even step of a coordinate, or 0 if it has none."""
    stated = {key: plain_value(coordinate.attributes.get(key)) for key in ("units", "standard_name", "scale_factor")}
    is_of_a_map = coordinate.path.lower().endswith(_MAP_AXES) or str(stated["standard_name"]) in _MAP_AXES
    if is_of_a_map or not stated["units"] or not 1 < coordinate.size <= MOST_COORDINATES:
        return 0
    steps = np.diff(coordinate.load().astype(float)) * (stated["scale_factor"] or 1)
    return length_mm(abs(steps.mean()), str(stated["units"])) if is_same_size(steps.min(), steps.max()) else 0
