"""What all figures share: look, labels, layout and saving."""

import functools
import math
import textwrap
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, get_args

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hsqtool.cube.errors import DataError, UsageError, note
from hsqtool.cube.inputs import PathLike
from hsqtool.report.defaults import DPI, FONT_POINTS, PictureFormat
from hsqtool.report.look import Look, evenly_chosen
from hsqtool.report.page import current_page, laid_out

MAX_PANELS = 48
MAX_LINES = 2000
MAX_POINTS = 5_000_000
"""In the lines of one figure. matplotlib holds about 60 bytes for each."""
MAX_BARS = 15_000
"""matplotlib holds about 12 kB for each."""
MAX_DOTS = 40_000_000
"""In a saved picture. Each takes 4 bytes."""
FEW_POINTS = 16
"""A line of fewer points has a marker at each."""
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
"""Okabe and Ito's, which stay apart under colour blindness."""
UNCERTAINTY_CAPTION = "± uncertainty (68%)"
_MOST_TICKS = 25
_MOST_TICKS_IN_LINES = 3  # so few long names are broken into lines, and more are slanted
_LONGEST_TICK = 40
_MOST_LEVEL_TICK_CHARACTERS = 30
_MOST_LEGEND_ENTRIES = 16
_LONGEST_LEGEND_ENTRY = 90
_LONGEST_LEGEND_LINE = 36
_LEGEND_ABOVE = "legend_above"
_INCHES_A_CHARACTER = 0.065
_SETTINGS: Any = {
    "font.size": FONT_POINTS,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.markersize": 4,
    "hatch.color": "0.55",
    "hatch.linewidth": 0.5,
    "text.parse_math": False,  # names come from files
    "svg.hashsalt": "hsqtool",
    "pdf.fonttype": 42,
}
_REMEDIES = {
    "missing from font": "the font lacks some characters; set font.family in matplotlibrc",
    "collapsed to zero": "the labels leave the panels no room; give a larger --width or a smaller --font-size",
}


def styled[**Arguments, Outcome](function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """Run with hsqtool's settings, and leave matplotlib's own as they were."""

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Outcome:
        with mpl.rc_context(_SETTINGS):
            return function(*arguments, **keywords)

    return wrapper


def check_count(count: int, most: int, what: str) -> None:
    """Refuse a figure of more than the `most` lines, panels or other things that it can hold."""
    if count > most:
        raise DataError(f"that would be {count:,} {what}, over the limit of {most:,}; choose some bands or rows")


def note_not_drawn(names: Sequence[str]) -> None:
    """Say which panels, if any, are left out because they would be empty."""
    if names:
        note(f"not drawn, for lack of a valid value: {', '.join(names)}")


def format_of(path: PathLike) -> str:
    """Return the format that a picture's name chooses."""
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in get_args(PictureFormat):
        raise UsageError(f"{path}: the extension chooses the format, and must be .png, .svg or .pdf")
    return extension


@styled
def save(figure: Figure, file: IO[bytes], kind: str = "png", *, dpi: float = DPI) -> None:
    """Write ``png``, ``svg`` or ``pdf``. The same figure gives the same bytes."""
    square_inches = figure.get_figwidth() * figure.get_figheight()
    if square_inches * dpi**2 > MAX_DOTS:
        highest_dpi = math.floor(math.sqrt(MAX_DOTS / square_inches))
        raise DataError(f"the picture would pass the limit of {MAX_DOTS:,} dots; give --dpi {highest_dpi} or less")
    own: Any = {
        "svg": {"metadata": {"Date": None}},
        "pdf": {"metadata": {"CreationDate": None}},
        "png": {"pil_kwargs": {"compress_type": zlib.Z_RLE}},  # on noisy maps, far faster than the default
    }
    figure.set_dpi(dpi)
    with warnings_as_notes(), laid_out(figure):
        figure.savefig(file, format=kind, dpi=dpi, **own.get(kind, {}))


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Pass on matplotlib's warnings from inside, with a remedy where one is known."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        text = str(warning.message)
        note(next((remedy for sign, remedy in _REMEDIES.items() if sign in text), text))


def palette(count: int, *, ordered: bool = False) -> list[Any]:
    """Return a colour for each of some lines: a ramp if they have an order, or are many."""
    if count <= len(COLOURS) and not (ordered and count > 2):
        return list(COLOURS[:count])
    return list(mpl.colormaps["viridis"](np.linspace(0, 0.88, count)))


def even_columns(count: int, most: int) -> int:
    """Return the columns that put some panels in the fewest rows, with the fewest gaps. A narrow page has fewer."""
    fewest_rows = math.ceil(count / min(most, current_page().most_columns() or most))
    return math.ceil(count / fewest_rows)


def grid(
    count: int, *, columns: int | None = None, size: tuple[float, float] = (4.2, 3.2), margin: float = 0.0, **share: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure of panels of about `size` inches, with a `margin` for a legend or colour bar."""
    check_count(count, MAX_PANELS, "panels")
    if columns is None:
        columns = even_columns(count, max(3, math.ceil(math.sqrt(count))))
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns + margin, size[1] * rows + 0.3), layout="compressed")
    panels = figure.subplots(rows, columns, squeeze=False, **share).ravel().tolist()
    for index in range(count, len(panels)):
        panels[index].remove()
        panels[index - columns].xaxis.set_tick_params(labelbottom=True)
    return figure, panels[:count]


def caption(panel: Axes, text: str) -> None:
    """Say above a panel, quietly, what its bars or shading are."""
    panel.set_title(text, size=8, color="0.35")


def entitle(figure: Figure, title: str) -> None:
    """Put a title above a figure. It heads a legend that is there already, since the two would overprint."""
    above = [key for key in figure.legends if key.get_gid() == _LEGEND_ABOVE]
    if above:
        above[0].set_title(f"{title}\n{above[0].get_title().get_text()}".strip())
        above[0].get_title().set_fontsize("large")
    else:
        figure.suptitle(title)


def footnote(figure: Figure, text: str) -> None:
    """Say below a figure, quietly, what its marks are."""
    figure.supxlabel(text, size=8, color="0.35")


def _shortened(text: str, most: int) -> str:
    """Cut a long name in the middle, since names often differ only at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def name_ticks(panel: Axes, names: Sequence[str]) -> None:
    """Put names at x = 0, 1, ..., or some of them if they are many."""
    ticks = range(0, len(names), len(names) // _MOST_TICKS + 1)
    texts = [_shortened(names[tick], _LONGEST_TICK) for tick in ticks]
    if len(names) <= _MOST_TICKS_IN_LINES:
        panel.set_xticks(ticks, [textwrap.fill(text, _LONGEST_TICK // len(names)) for text in texts])
    elif sum(map(len, names)) > _MOST_LEVEL_TICK_CHARACTERS:
        panel.set_xticks(ticks, texts, rotation=45, ha="right")
    else:
        panel.set_xticks(ticks, texts)
    panel.set_xlim(-0.6, len(names) - 0.4)


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with ordinary numbers."""
    low, high = sorted(axis.get_view_interval())
    if 0 < high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 4 * low else "all"))
    needs_exponents = low < 5e-5 or high > 1e5

    def written(value: float, _: int) -> str:
        if not needs_exponents:
            return f"{value:g}"
        digit, exponent = f"{value:.0e}".split("e")
        return f"{digit}e{int(exponent)}"

    axis.set_major_formatter(FuncFormatter(written))
    axis.set_minor_formatter(NullFormatter())


def scale_y(panels: Sequence[Axes], look: Look, *, log: bool = False) -> None:
    """Set the y axes once all is drawn. `log` is the default, which `look` may overrule."""
    for panel in panels:
        drawn = np.isfinite(panel.dataLim.y1)
        logarithmic = (log if look.log is None else look.log) and drawn and panel.dataLim.y1 > 0
        if logarithmic:
            panel.set_yscale("log", nonpositive="mask")
        elif drawn:
            panel.update_datalim([(panel.dataLim.x0, 0)])
            panel.autoscale_view()
        if np.isfinite(look.limits).any():
            panel.set_ylim(*(end if math.isfinite(end) else None for end in look.limits))
    for panel in panels:
        if panel.get_yscale() == "log":
            plain_log_ticks(panel.yaxis)


def legend(figure: Figure, panels: Sequence[Axes]) -> None:
    """List the labelled lines of all panels once, beside them or, on a narrow page, above.

    Of a long ramp, only some steps are listed.
    """
    line_of = {text: line for panel in panels for line, text in zip(*panel.get_legend_handles_labels(), strict=True)}
    if not line_of:
        return
    entries = list(line_of)
    shown = [entries[index] for index in evenly_chosen(len(entries), _MOST_LEGEND_ENTRIES)]
    texts = [textwrap.fill(_shortened(entry, _LONGEST_LEGEND_ENTRY), _LONGEST_LEGEND_LINE) for entry in shown]
    title = f"{len(shown)} of {len(entries)}" if len(shown) < len(entries) else None
    handles = [line_of[entry] for entry in shown]
    legend_inches = 0.6 + _INCHES_A_CHARACTER * min(max(map(len, texts)), _LONGEST_LEGEND_LINE)
    page = current_page()
    if page.inches is None or not page.is_narrow():
        figure.set_figwidth(figure.get_figwidth() + legend_inches)
        figure.legend(handles, texts, loc="outside right center", title=title)
        return
    columns = max(1, int(page.inches / legend_inches * FONT_POINTS / page.points))
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(texts) / columns))
    key = figure.legend(handles, texts, loc="outside upper center", title=title, ncols=columns, columnspacing=1)
    key.set_gid(_LEGEND_ABOVE)
