"""Simulated inputs for commands.py: small cubes, tiled to any size and saved in any format."""

import csv
import subprocess
from pathlib import Path

import numpy as np
from registration import moving_scan
from unmixing import AXIS_NM, patches

from hsqtool.cube.core import Cube
from hsqtool.cube.meta import Meta
from hsqtool.cube.model import read_model
from hsqtool.cube.reader import open_cube
from hsqtool.cube.writer import write_cube
from hsqtool.prepare.calibrate import fluorescence, reflectance
from hsqtool.quantify.predict import Predictor

TILE = (240, 340)
SUFFIXES = {"BSQ": "hdr", "BIL": "hdr", "BIP": "hdr", "HDF5": "h5", "TIFF": "tif"}
_ENVI_AXES = {"BSQ": (2, 0, 1), "BIL": (0, 2, 1)}


def hsqtool(line):
    return subprocess.run(f"hsqtool {line}", shell=True, check=True, capture_output=True, text=True).stdout


def scan(example, *keys):
    """Run a virtual rig into the folder of its name."""
    Path(f"{example}.toml").write_text("\n".join([hsqtool(f"acquire --example {example}"), *keys, ""]))
    hsqtool(f"acquire {example}.toml -o {example}")


def calibrated(folder, name):
    """Return a sample's fluorescence and reflectance, in memory."""
    laser, lamp = (
        [open_cube(f"{folder}/{stem}.h5") for stem in (f"{name}_{kind}", f"{kind}_dark", f"{kind}_{light}")]
        for kind, light in (("fluorescence", "flat"), ("reflectance", "white"))
    )
    pair = fluorescence(laser[0], dark=laser[1], flat=laser[2]), reflectance(lamp[0], dark=lamp[1], white=lamp[2])
    return [Cube.from_array(cube.load(), cube.meta.replace(extra={})) for cube in pair]


def tiles():
    """Train both models, briefly, since speed does not depend on how well. Return the small cubes by name."""
    scan("phantoms", "shape = [24, 32]", "photons = 2000", "intralipid_percent = [0.5, 1]", "ppix_uM = [1, 4, 16]")
    scan("tumour", f"shape = {list(TILE)}", "photons = 2000")
    found = {}
    with open("phantoms/phantoms.csv") as file:
        for name in (row["name"] for row in csv.DictReader(file)):
            for kind, cube in zip("fr", calibrated("phantoms", name), strict=True):
                found[f"{name}_{kind}"] = cube
                write_cube(cube, f"phantoms/{name}_{kind}.h5")
    hsqtool("train phantoms/phantoms.csv --epochs 2 -o model.h5")
    hsqtool("train phantoms/phantoms.csv --method dualband -o dualband.h5")
    found["f"], found["r"] = calibrated("tumour", "tumour_t00")
    result = Predictor.from_file(read_model("model.h5")).predict(found["f"], found["r"])
    found["map"] = Cube.from_array(result.load(), result.meta)
    raw = {"lamp": "tumour_t00_reflectance", "dark": "reflectance_dark", "white": "reflectance_white"}
    raw |= {"laser": "tumour_t00_fluorescence", "flat": "fluorescence_flat"}
    for name, stem in raw.items():
        cube = open_cube(f"tumour/{stem}.h5")
        found[name] = Cube.from_array(cube.read().round().astype(np.uint16), cube.meta)
    found["mixed"] = Cube.from_array(patches(*TILE, 4)[0], Meta(wavelength_nm=AXIS_NM))
    found["moving"] = Cube.from_array(moving_scan(TILE)[0], Meta(wavelength_nm=AXIS_NM))
    return found


def save(tile, stem, size, layout):
    """Write a tile at some size: repeated, or with rows and columns left out."""
    data = tile.read()
    data = data[:: max(len(data) // size[0], 1), :: max(data.shape[1] // size[1], 1)]
    strip = data[:, np.arange(size[1]) % data.shape[1]]
    cube = Cube(
        (*size, data.shape[2]), data.dtype, tile.meta, lambda top, end: lambda: strip[np.arange(top, end) % len(strip)]
    )
    path = Path(f"{stem}.{SUFFIXES[layout]}")
    write_cube(cube, path, force=True)
    if axes := _ENVI_AXES.get(layout):
        path.write_text(path.read_text().replace("interleave = bip", f"interleave = {layout.lower()}"))
        stored, rows = np.ascontiguousarray(strip.transpose(axes)), np.arange(size[0]) % len(strip)
        with open(f"{stem}.img", "r+b") as file:
            for part in (plane[rows] for plane in stored) if layout == "BSQ" else (stored[row] for row in rows):
                file.write(part)
