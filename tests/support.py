"""Running the real command, and writing and reading files without the product's help."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

BANDS = np.arange(420, 721, 10.0)
ROOT = Path(__file__).parents[1]
PUBLIC_DATA = ROOT.parent / "shared" / "data"
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="the public data sets are not here")
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def shell(command, status=0):
    """Run a bash line in the current folder, and check its exit status."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=ENVIRONMENT,
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def refused(command, status=1):
    """Run a line that must fail and leave the folder as it was; return its message."""

    def snapshot():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = snapshot()
    message = shell(command, status).stderr
    assert snapshot() == before
    return message


def save_envi(stem, cube, wavelengths=BANDS, more=""):
    """Write a little-endian BSQ pair."""
    cube.transpose(2, 0, 1).tofile(f"{stem}.img")
    rows, columns, bands = cube.shape
    kind = {"uint8": 1, "int16": 2, "float32": 4, "float64": 5, "uint16": 12}[cube.dtype.name]
    text = f"ENVI\nsamples = {columns}\nlines = {rows}\nbands = {bands}\ndata type = {kind}\n"
    text += "interleave = bsq\nbyte order = 0\n"
    if wavelengths is not None:
        text += "wavelength = {" + ", ".join(map(str, wavelengths[:bands])) + "}\n"
    Path(f"{stem}.hdr").write_text(text + more)


def load_h5(path, dataset="data"):
    with h5py.File(path) as file:
        return file[dataset][()]
