"""What all figures share: look, labels, layout and saving."""

import functools
import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hsqtool.cube.errors import DataError, note

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MAX_PANELS = 48
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
"""Okabe and Ito's, which stay apart under colour blindness."""
UNCERTAINTY_CAPTION = "± uncertainty (68%)"
_SETTINGS: Any = {
    "font.size": 9,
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
_UNITS = {
    "uM": "µM",
    "mg_per_ml": "mg/ml",
    "per_mm": "1/mm",
    "j_per_cm2": "J/cm²",
    "nm": "nm",
    "mm": "mm",
    "min": "min",
    "percent": "%",
}


@dataclass(frozen=True)
class Look:
    """The choices that apply to many kinds of figure. `limits` are of the colour scale, or else of the y axis."""

    limits: tuple[float, float] = (-math.inf, math.inf)
    log: bool | None = None
    colours: str | None = None
    against: str | None = None


def styled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run with hsqtool's settings, and leave matplotlib's own as they were."""

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with mpl.rc_context(_SETTINGS):
            return function(*arguments, **keywords)

    return wrapper


@styled
def save(figure: Figure, file: IO[bytes], kind: str = "png", *, dpi: float = 150) -> None:
    """Write ``png``, ``svg`` or ``pdf``. The same figure gives the same bytes."""
    own: Any = {
        "svg": {"metadata": {"Date": None}},
        "pdf": {"metadata": {"CreationDate": None}},
        "png": {"pil_kwargs": {"compress_level": 2}},  # higher levels take far longer on noisy maps, and gain little
    }
    with warnings.catch_warnings(record=True) as caught:
        figure.savefig(file, format=kind, dpi=dpi, **own.get(kind, {}))
    for warning in caught:
        text = str(warning.message)
        note("the font lacks some characters; set font.family in matplotlibrc" if "missing from font" in text else text)


def _split_units(name: str) -> tuple[str, str]:
    found = re.fullmatch(rf"(.+?)_({'|'.join(_UNITS)})", name)
    return (found[1].replace("_", " "), _UNITS[found[2]]) if found else (name.replace("_", " "), "")


def label(name: str, units: str | None = None) -> str:
    """Return an axis label.

    Examples
    --------
    >>> label("concentration_uM"), label("fluence", "1/mm2")
    ('concentration (µM)', 'fluence (1/mm²)')
    """
    words, own = _split_units(name)
    units = own or pretty_units(units or "")
    return f"{words} ({units})" if units not in ("", words) else words


def pretty_units(units: str) -> str:
    """Return units with their micro signs and powers; nothing for a pure number."""
    return (
        "" if units == "1" else re.sub(r"(?<=m)[23]", lambda power: "²³"[int(power[0]) - 2], _UNITS.get(units, units))
    )


def two_lines(text: str) -> str:
    """Put a long label's units on a line of their own."""
    return text.replace(" (", "\n(", 1) if len(text) > 28 else text


def tag(key: str, value: Any) -> str:
    """Return one label's value as it reads in a title or a legend."""
    if isinstance(value, str):
        return value
    words, units = _split_units(key)
    amount = f"{value:.4g} {units}".strip()
    return amount if key in ("time_min", "dose_j_per_cm2", "wavelength_nm") else f"{words} {amount}"


def palette(count: int, *, ordered: bool = False) -> list[Any]:
    """Return a colour for each of some lines: a ramp if they have an order, or are many."""
    if count <= len(COLOURS) and not (ordered and count > 2):
        return list(COLOURS[:count])
    return list(mpl.colormaps["viridis"](np.linspace(0, 0.88, count)))


def grid(
    count: int, *, columns: int | None = None, size: tuple[float, float] = (4.2, 3.2), margin: float = 0.0, **share: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure of panels of about `size` inches, with a `margin` for a legend or colour bar."""
    if count > MAX_PANELS:
        raise DataError(f"that would be {count} panels, over the limit of {MAX_PANELS}; choose some bands or rows")
    if columns is None:
        columns = count if count < 4 else math.ceil(count / math.ceil(count / max(3, math.ceil(count**0.5))))
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns + margin, size[1] * rows + 0.3), layout="compressed")
    panels = figure.subplots(rows, columns, squeeze=False, **share).ravel().tolist()
    for index in range(count, len(panels)):
        panels[index].remove()
        panels[index - columns].xaxis.set_tick_params(labelbottom=True)
    return figure, panels[:count]


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with ordinary numbers."""
    low, high = sorted(axis.get_view_interval())
    if 0 < high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 4 * low else "all"))
    tiny = low < 5e-5 or high > 1e5
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.0e}") if tiny else f"{value:g}")
    )
    axis.set_minor_formatter(NullFormatter())


def scale_y(panels: Sequence[Axes], look: Look, *, log: bool = False, from_zero: bool = True) -> None:
    """Set the y axes once all is drawn. `log` is the default, which `look` may overrule."""
    for panel in panels:
        drawn = np.isfinite(panel.dataLim.y1)
        logarithmic = (log if look.log is None else look.log) and drawn and panel.dataLim.y1 > 0
        if logarithmic:
            panel.set_yscale("log", nonpositive="mask")
        elif from_zero and drawn:
            panel.update_datalim([(panel.dataLim.x0, 0)])
            panel.autoscale_view()
        if np.isfinite(look.limits).any():
            panel.set_ylim(*(end if math.isfinite(end) else None for end in look.limits))
    for panel in panels:
        if panel.get_yscale() == "log":
            plain_log_ticks(panel.yaxis)


def legend(figure: Figure, panels: Sequence[Axes], *, most: int = 16) -> None:
    """List the labelled lines of all panels once, beside them. Of a long ramp, only some steps are listed."""
    entries = {text: line for panel in panels for line, text in zip(*panel.get_legend_handles_labels(), strict=True)}
    if entries:
        shown = [
            list(entries)[index] for index in np.unique(np.linspace(0, len(entries) - 1, most).round().astype(int))
        ]
        title = f"{len(shown)} of {len(entries)}" if len(shown) < len(entries) else None
        figure.set_figwidth(figure.get_figwidth() + 0.6 + 0.065 * min(max(map(len, shown)), 60))
        figure.legend(
            [entries[text] for text in shown], [text[:60] for text in shown], loc="outside right center", title=title
        )
