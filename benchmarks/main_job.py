"""Time calibrate, predict and correct-dualband through each interface, beside their peers.

    python benchmarks/main_job.py DEMO_FOLDER [--size small|usual|full]

DEMO_FOLDER is examples/demo/out after `make demo`; its scene is tiled to the size. Times are the best
of a few runs from a warm cache, with start-up except for the Python rows. `full` needs 15 GB of TMPDIR.
"""

import argparse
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
from hsqtool.prepare.calibrate import reflectance
from hsqtool.quantify.predict import Predictor

SIZES = {"small": (240, 320), "usual": (1824, 2736), "full": (3648, 5472)}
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


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("demo", type=lambda text: Path(text).resolve())
    parser.add_argument("--size", choices=SIZES, default="usual")
    arguments = parser.parse_args()
    demo, (rows, columns), full = arguments.demo, SIZES[arguments.size], arguments.size == "full"

    def show(label, work):
        def once():
            if callable(work):
                return in_process(work)
            return tuple(map(float, subprocess.check_output([sys.executable, "-c", MEASURE, work]).split()))

        seconds, memory = min(once() for _ in range(1 if full else 2))
        print(f"{label:48} {seconds:6.2f} s {rows * columns / seconds / 1e6:6.1f} Mpx/s {memory:6.0f} MB", flush=True)

    scans = {"lamp": "tumour_t00_reflectance", "laser": "tumour_t00_fluorescence", "dark": "reflectance_dark"}
    for stem, name in (scans | {"white": "reflectance_white", "flat": "fluorescence_flat"}).items():
        tile(demo / "scene" / f"{name}.h5", stem, rows, columns)
    lamp = "hsqtool calibrate lamp.hdr --dark dark.hdr --white white.hdr"
    laser = "hsqtool calibrate laser.hdr --dark dark.hdr --flat flat.hdr --irradiance-mw-per-cm2 10"
    predict = f"hsqtool predict --model '{demo}/model.h5' -o map.h5"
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
    predictor = Predictor.from_file(read_model(demo / "model.h5"))
    show("predict, Python", lambda: predictor.predict(open_cube("f.h5"), open_cube("r.h5")).load())
    show("correct-dualband", f"hsqtool correct-dualband f.h5 --reflectance r.h5 --model '{demo}/dualband.h5' -o map.h5")
    show("info", "hsqtool info f.h5 > /dev/null")
    show("convert --bin 4", "hsqtool convert f.h5 --bin 4 -o small.h5")
    show("limit: import typer, NumPy and h5py", f"'{sys.executable}' -c 'import typer, numpy, h5py'")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.argv[1:2] = [os.path.abspath(name) if name[0] != "-" else name for name in sys.argv[1:2]]
        os.chdir(scratch)
        main()
