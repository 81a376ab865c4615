"""Which axes of another program's array are its rows, columns, bands and frames."""

from hsqtool.cube.axes import AXIS_LETTERS
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.formats._container.contents import key_of
from hsqtool.cube.formats._container.spectral import Spectral, is_spectral
from hsqtool.cube.formats._variables import UNUSED, Variable

_MORE_AXIS_LETTERS = {
    **dict.fromkeys(("height", "lat", "latitude", "northing", "downtrack", "ny"), "y"),
    **dict.fromkeys(("width", "col", "cols", "lon", "longitude", "easting", "crosstrack", "nx"), "x"),
    **dict.fromkeys(("z", "depth", "slice"), "z"),
    "c": "b",
}


def _letter(dimension: str, spectral: Spectral | None) -> str:
    """Return what a dimension's name says that it is, or ``?``."""
    key = key_of(dimension)
    if is_spectral(dimension) or (spectral and dimension and dimension == spectral.dimension):
        return "b"
    return AXIS_LETTERS.get(key) or _MORE_AXIS_LETTERS.get(key, "?")


def infer_axes(data: Variable, spectral: Spectral | None, name: str) -> str:
    """Return the letters of the axes: from their names, then from the number of wavelengths, then by their order."""
    sense = -1 if data.is_reversed else 1
    sizes = data.shown_shape
    letters = [_letter(dimension, spectral) for dimension in data.dimensions[::sense]] or ["?"] * len(sizes)
    if "y" not in letters:  # only beside lines are samples the columns; by themselves they are specimens
        names = data.dimensions[::sense]
        letters = [
            "?" if names and names[axis].lower().startswith("sample") else each for axis, each in enumerate(letters)
        ]
    _drop_spare_axes(letters, sizes)
    if "b" not in letters and spectral:
        _mark_bands(letters, sizes, spectral.count)
    if "z" in letters:
        if "b" not in letters:
            note(f"{name}: its depths are taken as bands; --axes sets another order")
        letters[letters.index("z")] = "f" if "b" in letters else "b"
    unknown = [axis for axis, letter in enumerate(letters) if letter == "?"]
    free = [letter for letter in ("b" if len(sizes) == 1 else "yxb") if letter not in letters]
    named = [letter for letter in letters if letter not in ("?", UNUSED)]
    if len(unknown) > len(free) or len(set(named)) < len(named):
        raise DataError(f"/{data.path} has shape {sizes}; name its axes, as in --axes frame,row,column,band")
    if len(unknown) > 1 and "b" in free[: len(unknown)]:
        note(f"{name}: {sizes} is taken as row, column, band; --axes sets another order")
    for axis, letter in zip(unknown, free, strict=False):
        letters[axis] = letter
    return "".join(letters)[::sense]


def _drop_spare_axes(letters: list[str], sizes: tuple[int, ...]) -> None:
    """Mark the axes of length one that a cube has no need of."""
    for axis, size in enumerate(sizes):
        is_spare = letters[axis] == "?" and len(letters) - letters.count(UNUSED) > 3
        if size == 1 and (is_spare or letters[axis] in "fz"):
            letters[axis] = UNUSED


def _mark_bands(letters: list[str], sizes: tuple[int, ...], count: int) -> None:
    fits = [axis for axis, size in enumerate(sizes) if size == count and letters[axis] in "?z"]
    if len(fits) > 1 and count > 1:
        raise DataError(f"several axes of {sizes} could be the bands; name them, as in --axes row,column,band")
    if fits:
        letters[fits[-1]] = "b"
