"""The colour in which each band of a composite shines."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import is_color_like, to_rgb

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, UsageError
from hsqtool.report.look import Look, colour_limits
from hsqtool.report.thumbnail import Image
from hsqtool.report.uncertainty import band_names

# These set only how a figure looks, and were chosen by eye.
_LIGHTS = ("#00d000", "#ff00ff", "#00b0ff", "#ffb000", "#ff3020", "#6050ff")
MOST_LIGHTS = len(_LIGHTS)
_GREY = "#606060"
_LIT_ABOVE = 0.15  # of the top of a band's scale
_DIFFUSE_RATIO = 3
_ALIKE_COSINE = 0.95
_PURE = {"green": "#00ff00"}  # a channel's green is not the web's dark one
_RAINBOWS = {
    2: ("green", "magenta"),
    3: ("blue", "green", "red"),
    4: ("blue", "green", "yellow", "red"),
    5: ("blue", "cyan", "green", "yellow", "red"),
    6: ("blue", "cyan", "green", "yellow", "red", "magenta"),
}
"""For so many bands, from the shortest wavelength to the longest."""


def lights_of(cube: Cube, values: Image, chosen: Sequence[str] = ()) -> list[str]:
    """Return a colour for each band of ``(row, column, band)`` values.

    Those that are not `chosen` follow the order of their wavelengths. Of named bands, one that alone is everywhere,
    as autofluorescence is, is grey.
    """
    count = values.shape[2]
    if count > MOST_LIGHTS:
        raise DataError(f"{cube.name}: a composite holds up to {MOST_LIGHTS} bands; choose them with --band")
    if cube.meta.wavelength_nm is None:
        usual = _by_extent(values)
    else:
        ranks = np.argsort(np.argsort(cube.meta.wavelength_nm, kind="stable"))
        usual = [_RAINBOWS[count][rank] for rank in ranks]
    given = _parsed(chosen, band_names(cube), count)
    spare = [light for light in _LIGHTS if not any(_is_alike(light, other) for other in (*usual, *given.values()))]
    for band, light in enumerate(usual):
        if band not in given and spare and any(_is_alike(light, other) for other in given.values()):
            usual[band] = spare.pop(0)
    lights = [given.get(band, light) for band, light in enumerate(usual)]
    return [_PURE.get(light, light) for light in lights]


def _is_alike(first: str, second: str) -> bool:
    """Tell whether two lights have about the same hue and saturation."""
    one, other = (np.array(to_rgb(light)) for light in (first, second))
    return bool(one @ other > _ALIKE_COSINE * np.linalg.norm(one) * np.linalg.norm(other))


def _by_extent(values: Image) -> list[str]:
    images = np.moveaxis(values, 2, 0)
    lit_area = [(image > _LIT_ABOVE * colour_limits([image], Look())[1]).sum() for image in images]
    widest, second = np.argsort(lit_area)[::-1][:2]
    lights = list(_LIGHTS)
    if len(images) > 2 and lit_area[widest] > _DIFFUSE_RATIO * lit_area[second]:
        lights.insert(widest, _GREY)
    return lights[: len(images)]


def _parsed(chosen: Sequence[str], names: Sequence[str], count: int) -> dict[int, str]:
    """Return the colours of ``--channel-colours`` by band: each is ``COLOUR``, in order, or ``NAME=COLOUR``."""
    number_of = {name.casefold(): number for number, name in enumerate(names)}
    given = {}
    for place, text in enumerate(chosen):
        name, _, colour = text.casefold().rpartition("=")
        if not is_color_like(colour):
            raise UsageError(f"--channel-colours: {colour} is not a colour, such as blue or #00b0ff")
        if name and name not in number_of:
            raise DataError(f"--channel-colours: no band is called {name}; the names are {', '.join(names) or 'none'}")
        given[number_of[name] if name else place] = colour
    if max(given, default=0) >= count:
        raise DataError(f"--channel-colours gives {len(chosen)} colours for {count} bands")
    return given
