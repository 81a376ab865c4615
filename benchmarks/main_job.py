"""Time calibrate, predict and correct-dualband through each interface, beside their peers.

    python benchmarks/main_job.py [small] [usual] [full]

A phantom from the virtual rig is tiled to each size. Times are the best of two runs from a warm cache
(one for `full`, which needs 6 GB of TMPDIR), with start-up except for the Python rows.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hsqtool.cube.model import read_model
from hsqtool.cube.reader import open_cube
from hsqtool.cube.writer import write_cube
from hsqtool.prepare.calibrate import fluorescence, reflectance
from hsqtool.quantify.predict import Predictor

SIZES = {"small": (240, 320), "usual": (1824, 2736), "full": (3648, 5472)}
REFERENCES = {"dark": "reflectance_dark", "white": "reflectance_white", "flat": "fluorescence_flat"}
SCRIPT = """
import numpy as np, spectral.io.envi as envi
raw, dark, white = (np.asarray(envi.open(name + ".hdr").load()) for name in ("lamp", "dark", "white"))
envi.save_image("script.hdr", (raw - dark) / (white - dark), force=True)
"""
# A small parent, because a child's peak memory counts that of the process it was forked from.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(["bash", "-o", "pipefail", "-c", sys.argv[1]], check=True, stderr=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def tile(source, stem, rows, columns):
    """Write a cube's tiling as band-sequential ENVI."""
    cube = open_cube(source)
    repeats = -(-rows // cube.shape[0]), -(-columns // cube.shape[1])
    with open(f"{stem}.img", "wb") as file:
        for plane in cube.read().transpose(2, 0, 1):
            file.write(np.tile(plane.round().astype(np.uint16), repeats)[:rows, :columns].tobytes())
    fields = {"lines": rows, "samples": columns, "bands": cube.shape[2], "data type": 12, "interleave": "bsq"}
    fields |= {"byte order": 0, "tint": 200, "wavelength": "{" + ", ".join(map(str, cube.meta.wavelength_nm)) + "}"}
    Path(f"{stem}.hdr").write_text("ENVI\n" + "".join(f"{key} = {value}\n" for key, value in fields.items()))


def in_process(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start, np.nan


def record():
    """Scan small phantoms, and train both models briefly: speed does not depend on how well."""
    rig = subprocess.check_output(["hsqtool", "acquire", "--example", "phantoms"], text=True)
    Path("rig.toml").write_text(f"{rig}shape = [48, 64]\nphotons = 2000\n")
    subprocess.run("hsqtool acquire rig.toml -o scans", shell=True, check=True, capture_output=True)
    for scan in Path("scans").glob("[AB]*_fluorescence.h5"):
        stem = str(scan).removesuffix("_fluorescence.h5")
        dark, flat, white = (open_cube(f"scans/{REFERENCES[key]}.h5") for key in ("dark", "flat", "white"))
        write_cube(fluorescence(open_cube(scan), dark=dark, flat=flat), f"{stem}_f.h5")
        write_cube(reflectance(open_cube(f"{stem}_reflectance.h5"), dark=dark, white=white), f"{stem}_r.h5")
    for options in ("--epochs 2 -o model.h5", "--method dualband -o dualband.h5"):
        subprocess.run(f"hsqtool train scans/phantoms.csv {options}", shell=True, check=True, capture_output=True)


def run(size):
    (rows, columns), full = SIZES[size], size == "full"
    print(f"{rows} x {columns} x 31")

    def show(label, work):
        def once():
            if callable(work):
                return in_process(work)
            return tuple(map(float, subprocess.check_output([sys.executable, "-c", MEASURE, work]).split()))

        seconds, memory = min(once() for _ in range(1 if full else 2))
        print(f"{label:48} {seconds:6.2f} s {rows * columns / seconds / 1e6:6.1f} Mpx/s {memory:6.0f} MB", flush=True)

    for stem, name in (REFERENCES | {"lamp": "A3_3_reflectance", "laser": "A3_3_fluorescence"}).items():
        tile(f"scans/{name}.h5", stem, rows, columns)
    lamp = "hsqtool calibrate lamp.hdr --dark dark.hdr --white white.hdr"
    laser = "hsqtool calibrate laser.hdr --dark dark.hdr --flat flat.hdr --irradiance-mw-per-cm2 10"
    predict = "hsqtool predict --model model.h5 --network compact -o map.h5"
    show("raw pair to map, by pipes", f"{laser} | {predict} --reflectance <({lamp})")
    show("raw pair to map, by pipes, --bin 4", f"{laser} --bin 4 | {predict} --reflectance <({lamp} --bin 4)")
    if full:
        return
    Path("script.py").write_text(SCRIPT)
    show("peer: the usual script on spectral", f"'{sys.executable}' script.py")
    show("limit: read the inputs, write as much", "rm -f copy; cat lamp.img dark.img > copy; cat white.img > /dev/null")
    for suffix in ("h5", "hdr", "tif"):
        show(f"calibrate --white to .{suffix}", f"{lamp} -o r.{suffix}")
    show("calibrate --white to a pipe", f"{lamp} | cat > /dev/null")
    show("calibrate --white --bin 4", f"{lamp} --bin 4 -o small.h5")
    show("calibrate --flat", f"{laser} -o f.h5")
    raw, dark, white = (open_cube(f"{stem}.hdr") for stem in ("lamp", "dark", "white"))
    show("calibrate --white, Python", lambda: write_cube(reflectance(raw, dark=dark, white=white), "r.h5"))
    show("predict, files", f"{predict} f.h5 --reflectance r.h5")
    show("predict, pipe", f"cat f.h5 | {predict} --reflectance r.h5")
    predictor = Predictor.from_file(read_model("model.h5"), "compact")
    show("predict, Python", lambda: predictor.predict(open_cube("f.h5"), open_cube("r.h5")).load())
    show("correct-dualband", "hsqtool correct-dualband f.h5 --reflectance r.h5 --model dualband.h5 -o map.h5")
    show("info", "hsqtool info f.h5 > /dev/null")
    show("convert --bin 4", "hsqtool convert f.h5 --bin 4 -o small.h5")
    show("limit: import typer, NumPy and h5py", f"'{sys.executable}' -c 'import typer, numpy, h5py'")


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SIZES):
        sys.exit(f"no such size: {', '.join(unknown)}\n{__doc__}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        record()
        for name in sys.argv[1:] or ["usual"]:
            run(name)
