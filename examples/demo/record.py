"""Write simulated raw camera files: a dark, a white, the paper's 40 phantoms, and a scene with its truth."""

import itertools
import sys
from pathlib import Path

import numpy as np
from diffusion import WAVELENGTH_NM, autofluorescence, spectra

from hsqtool.cube.core import Cube
from hsqtool.cube.meta import Meta
from hsqtool.cube.writer import write_cube

folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
(folder / "raw").mkdir(parents=True, exist_ok=True)
y, x = np.mgrid[-1:1:240j, -1:1:320j]
gain = (1 - 0.2 * (x**2 + y**2) + rng.normal(0, 0.01, x.shape))[..., None]
gain = gain * np.exp(-0.5 * ((WAVELENGTH_NM - 600) / 130) ** 2)
offset = rng.normal(200, 8, x.shape)[..., None]


def expose(name, electrons, frames=1):
    """Save counts with vignetting, a spectral response, shot noise and read noise."""
    mean = electrons * gain
    counts = mean + offset + rng.standard_normal(mean.shape, "f4") * np.sqrt((mean + 9) / frames)
    meta = Meta(wavelength_nm=WAVELENGTH_NM, exposure_ms=np.full(31, 200.0))
    write_cube(Cube.from_array(counts.round().clip(0, 65535).astype(np.uint16), meta), folder / "raw" / f"{name}.hdr")


def scan(name, fluorescence, reflectance):
    expose(f"{name}_laser", 7500 * fluorescence)
    expose(f"{name}_lamp", 32000 * reflectance)


def spot(row, column, radius):
    return np.exp(-(((((y - row) * 0.75) ** 2 + (x - column) ** 2) / radius**2) ** 2))


expose("dark", 0, 64)
expose("white", 32000, 64)

# Four tumours in tissue whose scattering, blood and autofluorescence all vary.
ppix = 12 * spot(-0.45, -0.5, 0.25) + 6 * spot(-0.4, 0.45, 0.3) + 6 * spot(0.5, -0.45, 0.3) + 2 * spot(0.5, 0.5, 0.25)
fluorescence, reflectance = spectra(0.75 * 2.2**x, 0.72 * 1.3**y, ppix)
scan(
    "scene", fluorescence + (0.8 + 0.4 * np.sin(5 * x + 3 * y))[..., None] * autofluorescence(reflectance), reflectance
)
write_cube(Cube.from_array(ppix[..., None], Meta(band_name=["concentration_uM"], units="uM")), folder / "truth.h5")

rows = ["name,fluorescence,reflectance,concentration_uM,intralipid_percent,blood_percent"]
for number, (blood, lipid, dose) in enumerate(itertools.product((0.5, 1), (0.25, 0.5, 1, 2), (1, 2, 4, 8, 16)), 1):
    scan(f"p{number}", *spectra(lipid, blood, dose))
    rows.append(f"p{number},p{number}_f.h5,p{number}_r.h5,{dose},{lipid},{blood}")
(folder / "phantoms.csv").write_text("\n".join(rows) + "\n")
