"""The colour scale of a map, its bar, and putting colours in a panel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage, PcolorImage
from numpy.typing import ArrayLike, NDArray

from hsqtool.report.labels import two_lines
from hsqtool.report.look import Look, colour_limits
from hsqtool.report.style import plain_log_ticks
from hsqtool.report.thumbnail import Image

Bytes = NDArray[np.uint8]
_MOST_DOTS_RESAMPLED = 4_000_000  # matplotlib was measured to take 50 to 80 bytes for each
_ARROWS: dict[tuple[bool, bool], Any] = {
    (False, False): "neither",
    (True, False): "min",
    (False, True): "max",
    (True, True): "both",
}


class _LeanImage(AxesImage):
    """An RGBA image that repeats its pixels to fill a very large panel, which resampling lacks the memory for."""

    def make_image(self, renderer: Any, magnification: float = 1.0, unsampled: bool = False) -> Any:
        panel: Any = self.axes
        if unsampled or panel.bbox.width * panel.bbox.height * magnification**2 <= _MOST_DOTS_RESAMPLED:
            return super().make_image(renderer, magnification, unsampled)
        colours = np.asarray(self.get_array())
        left, right, bottom, top = self.get_extent()
        x_edges = np.linspace(left, right, colours.shape[1] + 1)
        y_edges = np.linspace(top, bottom, colours.shape[0] + 1)
        return PcolorImage(panel, x_edges, y_edges, colours).make_image(renderer, magnification)


def as_bytes(shares: ArrayLike) -> Bytes:
    """Return shares from 0 to 1 as 0 to 255, and NaN as 0."""
    return np.rint(np.fmax(shares, 0) * 255).astype(np.uint8)


def opaque(colours: NDArray[Any]) -> Bytes:
    """Return ``(row, column, RGB)`` shares as RGBA bytes."""
    return np.dstack([as_bytes(colours), np.full(colours.shape[:2], 255, np.uint8)])


def show_colours(
    panel: Axes, colours: Bytes, extent: tuple[float, float, float, float], interpolation: str = "auto"
) -> None:
    """Draw ``(row, column, RGBA)`` bytes between the left, right, bottom and top of `extent`."""
    image = _LeanImage(panel, interpolation=interpolation)
    image.set_data(colours)
    image.set_clip_path(panel.patch)
    image.set_extent(extent)
    panel.add_image(image)


def colour_scale(images: Sequence[Image], look: Look, default_colours: str = "viridis") -> ScalarMappable:
    """Return the mapping from the values of some images to colours."""
    norm = LogNorm if look.log else Normalize
    return ScalarMappable(norm(*colour_limits(images, look)), look.colours or default_colours)


def levels_of(image: Image, scale: ScalarMappable) -> Image:
    """Return where each value lies on a scale, which runs from 0 to 1."""
    return np.ma.filled(scale.norm(image), 0)


def colour_bar(
    figure: Figure, panels: Sequence[Axes], scale: ScalarMappable, images: Sequence[Image], text: str
) -> None:
    """Put a scale beside some panels, with an arrow at each end that the images pass."""
    low, high = scale.get_clim()
    passes_low = any((image < low).any() for image in images)
    passes_high = any((image > high).any() for image in images)
    bar = figure.colorbar(
        scale,
        ax=list(panels),
        label=two_lines(text),
        extend=_ARROWS[passes_low, passes_high],
        pad=0.03 / len(panels) ** 0.5,
        aspect=22,
    )
    if isinstance(scale.norm, LogNorm):
        plain_log_ticks(bar.ax.yaxis)
