"""What a page says about a cube besides its values. Whatever comes from a file is plain text here, and stays so."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.bands import band_units
from hsqtool.cube.core import Cube
from hsqtool.cube.drawn import Footprint
from hsqtool.cube.meta import SETTINGS, Step
from hsqtool.cube.scale import SignalScale
from hsqtool.cube.series import Member
from hsqtool.report.labels import band_title, pretty_units
from hsqtool.report.rectified import holds_abundances
from hsqtool.report.uncertainty import band_names, uncertainty_bands


def described(member: Member, cube: Cube) -> dict[str, Any]:
    """Return the facts about a member of a series, of which `cube` holds the bands that are shown."""
    meta = cube.meta
    scale = SignalScale.of(cube)
    labels = {key: value for key, value in member.labels.items() if key != "name"}
    size = "{} rows x {} columns x {} bands".format(*member.cube.shape)
    stated = {key: value for key, value in meta.attributes().items() if labels.get(key) != value}
    return {
        "name": str(member.labels.get("name") or Path(cube.name).stem),
        "labels": _as_pairs(labels),
        "facts": _as_pairs({"file": cube.name, "shape": size, **stated}),
        "history": [_step(step) for step in meta.history],
        "footprint": asdict(Footprint.of(cube)),
        "pixelSizeMm": finite_or_none(meta.pixel_size_mm or math.nan),
        "quantity": meta.quantity or "value",
        "scale": repr((scale.stated(), sorted(scale.divided_by))),  # equal where values can be compared
        "isSpectral": _is_spectral(cube),
        "rowLabels": [[key, [_as_text(cell) for cell in cells.tolist()]] for key, cells in meta.row_label.items()],
        "bands": _bands(cube),
    }


def _is_spectral(cube: Cube) -> bool:
    """Tell whether the page charts the bands, with their means. Those of abundances would differ from ``roi``'s."""
    is_named = cube.meta.band_name is not None and cube.meta.wavelength_nm is None
    return cube.shape[2] > 1 and not is_named and not holds_abundances(cube)


def _bands(cube: Cube) -> list[dict[str, Any]]:
    meta = cube.meta
    names = band_names(cube)
    settings = {key: values for key, values in meta.per_band().items() if key in SETTINGS and key in meta.undivided()}
    bands = []
    for band in range(cube.shape[2]):
        holders = uncertainty_bands(names[band], names) if names else []
        bands.append(
            {
                "title": band_title(cube, band),
                "units": pretty_units(band_units(cube, band)),
                "wavelengthNm": _number_at(meta.wavelength_nm, band),
                "excitationNm": _number_at(meta.excitation_nm, band),
                "settings": ", ".join(f"{key} {values[band]:g}" for key, values in settings.items()),
                "uncertainty": names.index(holders[0]) if holders else None,
            }
        )
    return bands


def _number_at(values: NDArray[np.float64] | None, band: int) -> float | None:
    return None if values is None else finite_or_none(values[band])


def finite_or_none(value: float) -> float | None:
    """Return a number as JSON can hold it."""
    return float(value) if math.isfinite(value) else None


def _step(step: Step) -> dict[str, Any]:
    """Return a history's entry as a title and details. Another program may have written anything in it."""
    details = {key: value for key, value in step.items() if key not in ("command", "version")}
    options = details.pop("options") if isinstance(details.get("options"), Mapping) else {}
    title = _as_text(step.get("command", "a step"))
    if "version" in step:
        title += f" ({_as_text(step['version'])})"
    return {"title": title, "details": _as_pairs(options) + _as_pairs(details)}


def _as_pairs(facts: Mapping[str, Any]) -> list[list[str]]:
    return [[str(key), _as_text(value)] for key, value in facts.items()]


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
