"""Names of axes, as the letters y (row), x (column), b (band) and f (frame)."""

from hsqtool.cube.errors import DataError

WAVELENGTH_NAMES = ("wavelength_nm", "wavelength", "wavelengths", "lambda", "wl", "wvl")
AXIS_LETTERS = {
    **dict.fromkeys(("y", "row", "rows", "line", "lines"), "y"),
    **dict.fromkeys(("x", "column", "columns", "sample", "samples"), "x"),
    **dict.fromkeys(("b", "band", "bands", "channel", *WAVELENGTH_NAMES), "b"),
    **dict.fromkeys(("f", "frame", "frames", "t", "time"), "f"),
}


def parse_axes(text: str, count: int) -> str:
    """Return the letters of `count` axes that are given as words or letters.

    Examples
    --------
    >>> parse_axes("band,row,column", 3), parse_axes("YXB", 3)
    ('byx', 'yxb')
    """
    words = text.lower().replace(",", " ").split()
    letters = [AXIS_LETTERS.get(word, "?") for word in (words[0] if len(words) == 1 < count else words)]
    if "?" in letters or len(set(letters)) != len(letters) or len(letters) != count:
        raise DataError(f"--axes {text} must name each of its {count} axes once, from row, column, band and frame")
    return "".join(letters)
