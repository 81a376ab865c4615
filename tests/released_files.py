"""What the folders of tests/released hold. ``python tests/released_files.py`` writes the folder of a new version."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import studies

import hsqtool

VALUES = np.float32([[1.5, -2, np.nan], [4, 5e-12, 6e12]])
FIELDS = {
    "wavelength_nm": [640, 620.125, 640],
    "excitation_nm": [405, 405, 450],
    "fwhm_nm": [10, 10, 12],
    "exposure_ms": [100, 200, 200],
    "gain": [2, 2, 2],
    "irradiance_mw_per_cm2": [1, 2, 3],
    "band_name": ["a, b}", "µM\nlines = 9", "=1+1"],
    "row_label": {"name": ["x;y", "é"], "time_min": [0.5, 10]},
    "extra": {"spectra": [[1.0, np.nan]], "which": "compact"},
    "quantity": "fluorescence",
    "units": "counts {raw}",
    "saturation_level": 4095,
    "time_min": 3,
    "first_row": 7,
}
FIELDS_SINCE_2 = {"pixel_size_mm": 0.125, "sensor_pixels": 16}
LINES = {
    "compact.csv": "predict @/f.h5 --reflectance @/r.h5 --model @/network.h5 --network compact",
    "full.csv": "predict @/f.h5 --reflectance @/r.h5 --model @/network.h5 --network full",
    "dualband.csv": "correct-dualband @/f.h5 --reflectance @/r.h5 --model @/dualband.h5",
    "layers.csv": "invert-layers @/fibres.h5 --calibration @/gains.h5 --thickness-mm 0.3",
}
"""The line that makes each table from the other files of the folder, ``@``."""
_RESULTS = (
    "predict f.h5 --reflectance r.h5 --model network.h5 -o map.h5",
    "oximetry r.h5 -o oxygen.h5",
    "unmix-nmf f.h5 -k 2 -o unmixed.h5",
    "invert-layers fibres.h5 --calibration gains.h5 --thickness-mm 0.3 -o fit.h5",
    "mc-simulate scene.toml -o simulated.h5",
)
_SCENE = """photons = 2000
[grid]
depths = 8
radii = 8
angles = 2
[[layer]]
thickness_mm = inf
n = 1.37
g = 0.9
mua_per_mm = 0.1
musp_per_mm = 1
"""


def _keep_imaging(folder):
    studies.imaging()
    shutil.copy("model.h5", folder / "network.h5")
    shutil.copy("dualband.h5", folder)
    for name in ("f.h5", "r.h5"):
        hsqtool.write_cube(hsqtool.convert(name, rows=slice(22, 26), columns=slice(30, 34)), folder / name)


def _keep_probe(folder):
    studies.probe()
    shutil.copy("k.h5", folder / "gains.h5")
    shutil.copy("r.h5", folder / "fibres.h5")


def _write_results():
    """This runs in the release's own folder, so that no history names another."""
    cube = hsqtool.Cube.from_array(VALUES, hsqtool.Meta(**FIELDS, **FIELDS_SINCE_2))
    for suffix in ("h5", "hdr", "tif"):
        hsqtool.write_cube(cube, f"cube.{suffix}")
    for name, line in LINES.items():
        studies.hsq(f"{line.replace('@/', '')} -o {name}")
    Path("scene.toml").write_text(_SCENE)
    studies.hsq(*_RESULTS)


def freeze(folder):
    """Write a release's files into a folder that does not exist yet."""
    folder.mkdir()
    for keep in (_keep_imaging, _keep_probe):
        with tempfile.TemporaryDirectory() as scratch:
            (study := Path(scratch, "study")).mkdir()  # its scans go beside it
            with chdir(study):
                keep(folder)
    with chdir(folder):
        _write_results()


if __name__ == "__main__":
    freeze(Path(__file__).resolve().parent / "released" / hsqtool.__version__)
