"""The rows of commands.py for the fibre probe, on noisy measurements of six fibres and 26 bands."""

from pathlib import Path

import inputs
import numpy as np
from timing import best

import hsqtool
from hsqtool import Cube, Meta
from hsqtool.invert.store import forward_model
from hsqtool.optics.materials import blood_mua

NAMES = ("invert-layers", "calibrate-probe", "correct-probe")
AXIS_NM = np.arange(350, 601, 10.0)
EMITTED_NM = np.arange(500, 601, 10.0)
THICKNESS_MM = 0.22
PHANTOM_PER_MM = (0.1, 1.5)  # mua and musp


def measured(properties, count):
    """Return reflectance (count, fibre, band) with 2% of noise, from (band, 4): mua and musp of each layer."""
    clean = forward_model().reflectance(properties, THICKNESS_MM).T
    return clean * np.random.default_rng(0).normal(1, 0.02, (count, *clean.shape))


def batch(values, wavelength_nm):
    """Return (count, fibre, band) as one cube of labelled spectra."""
    count, fibres, bands = values.shape
    labels = {
        "name": np.repeat([f"m{index}" for index in range(count)], fibres),
        "separation_mm": np.tile(forward_model().setup.probe.separations_mm, count),
    }
    return Cube.from_array(values.reshape(-1, bands), Meta(wavelength_nm=wavelength_nm, row_label=labels))


def mucosa(count):
    blood = blood_mua(AXIS_NM, fraction=0.01, saturation=0.7, vessel_diameter_mm=0.01)
    properties = np.c_[0.3 * (400 / AXIS_NM) ** 3, 1100 / AXIS_NM, blood + 0.05, 900 / AXIS_NM]
    return batch(measured(properties, count), AXIS_NM)


def saved(cube, stem, layout):
    inputs.save(cube, stem, cube.shape[:2], layout)
    return f"{stem}.{inputs.SUFFIXES[layout]}"


def phantoms(count, layout):
    """Write so many phantoms, and return the path of their table."""
    values = measured(np.tile(PHANTOM_PER_MM, (len(AXIS_NM), 2)), count)
    lines = ["name,reflectance,mua_per_mm,musp_per_mm"]
    for index, own in enumerate(values):
        path = saved(Cube.from_array(own, Meta(wavelength_nm=AXIS_NM)), f"p{index}", layout)
        lines.append(f"p{index},{path},{PHANTOM_PER_MM[0]},{PHANTOM_PER_MM[1]}")
    Path("probe.csv").write_text("\n".join(lines) + "\n")
    return "probe.csv"


def timings(name, count):
    """Time a command on `count` measurements or phantoms, by each route."""
    if name == "calibrate-probe":
        return by_each_route(name, lambda layout: phantoms(count, layout), {})
    reflectance = mucosa(count)
    if name == "invert-layers":
        return by_each_route(name, lambda layout: saved(reflectance, "batch", layout), {"thickness_mm": THICKNESS_MM})
    hsqtool.write_cube(hsqtool.invert_layers(reflectance, thickness_mm=THICKNESS_MM), "fit.h5")
    glow = batch(np.ones((count, reflectance.shape[0] // count, len(EMITTED_NM))), EMITTED_NM)
    return by_each_route(
        name, lambda layout: saved(glow, "glow", layout), {"properties": "fit.h5", "excitation_nm": 405}
    )


def by_each_route(name, write_source, options):
    """Return timings by route. `write_source` saves the main input in a layout, and returns its path."""
    function = getattr(hsqtool, name.replace("-", "_"))
    line = f"hsqtool {name} " + " ".join(f"--{key.replace('_', '-')} {value}" for key, value in options.items())
    row = {}
    for layout in ("BIP", "TIFF", "HDF5"):  # with one column, ENVI's interleaves differ little
        source = write_source(layout)
        row[layout] = best(f"{line} {source} -o out.{inputs.SUFFIXES[layout]}")
    row["pipe"] = best(f"cat {source} | {line} | cat")
    row["Python"] = best(lambda: hsqtool.write_cube(function(source, **options), "out.h5"))
    return row
