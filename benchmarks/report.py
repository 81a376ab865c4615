"""Time roi, mask, register and plot as whole commands, beside the usual scripts, and measure registration's error.

    python benchmarks/report.py [--megapixels 20] [--scan-megapixels 1.25]

All data are simulated: a three-band concentration map, and a 31-band scan whose bands have moved.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from scipy import ndimage
from unmixing import PEAK_MEMORY

LOAD = "import h5py, numpy as np; d = h5py.File('map.h5')['data'][()];"
SCRIPTS = {
    "roi": LOAD + "[print(f(d[..., b])) for b in range(3) for f in (np.nanmean, np.nanstd, np.nanmedian, np.nansum)]",
    "mask": LOAD + "import tifffile; from skimage.filters import threshold_otsu as otsu; c = d[..., 0];"
    "tifffile.imwrite('peer.tif', (c > otsu(c[np.isfinite(c)])).astype('u1'))",
    "plot": LOAD + "import matplotlib.pyplot as p; f, a = p.subplots(1, 3, figsize=(13, 3));"
    "[f.colorbar(a[b].imshow(d[..., b])) for b in range(3)]; f.savefig('peer.png', dpi=150)",
    "register": "import h5py, numpy as np; from scipy.ndimage import shift;"
    "from skimage.registration import phase_cross_correlation as find; d = h5py.File('scan.h5')['data'][()];"
    "d = d.transpose(2, 0, 1).copy(); s = [find(d[15], b, upsample_factor=100)[0] for b in d]; np.save('peer.npy', s);"
    "h5py.File('peer.h5', 'w')['data'] = np.dstack([shift(b, m, order=1) for b, m in zip(d, s)])",
}


def size_of(megapixels: float) -> tuple[int, int]:
    rows = round((megapixels * 1e6 / 1.5) ** 0.5)
    return rows, round(1.5 * rows)


def write_map(path: Path, megapixels: float) -> None:
    rng, (rows, columns) = np.random.default_rng(0), size_of(megapixels)
    y, x = (np.linspace(-1, 1, size, dtype="f4") for size in (rows, columns))
    data = 0.3 * rng.standard_normal((rows, columns, 3), "f4")
    data[..., 0] += 8 * np.exp(-((y[:, None] / 0.3) ** 4) - (x / 0.2) ** 4)
    data[rng.integers(0, rows, rows * 20), rng.integers(0, columns, rows * 20), :2] = np.nan
    with h5py.File(path, "w") as file:
        file["data"], file["band_name"] = data, ["concentration_uM", "uncertainty_uM", "novelty"]
        file.attrs.update(hsqtool_format=1, quantity="concentration", units="uM")


def write_scan(path: Path, megapixels: float) -> np.ndarray:
    """Write texture whose contrast fades and reverses along the spectrum; return each band's true correction."""
    rng, size = np.random.default_rng(1), size_of(megapixels)
    scenes = [ndimage.gaussian_filter(rng.standard_normal(size, "f4"), width) for width in (3, 5)]
    vessels, pigment = (scene / scene.std() for scene in scenes)
    moves = 3 * np.column_stack([np.sin(2.7 * np.arange(31)), 0.3 * np.cos(2.7 * np.arange(31))])
    bands = []
    for share, move in zip(np.linspace(0, np.pi * 0.9, 31), moves, strict=True):
        image = 1 + 0.1 * float(np.cos(share)) * vessels + 0.1 * float(np.sin(share)) * pigment
        bands.append(ndimage.shift(image, move, order=1, mode="nearest") + 0.03 * rng.standard_normal(size, "f4"))
    with h5py.File(path, "w") as file:
        file["data"], file["wavelength_nm"] = np.dstack(bands), np.arange(420, 721, 10.0)
    return -moves


def run(label: str, command: str, folder: str) -> None:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", PEAK_MEMORY, command], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    print(f"{label:40} {time.perf_counter() - started:6.2f} s {int(done.stdout.split()[-1]) / 1e3:6.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megapixels", type=float, default=20)
    parser.add_argument("--scan-megapixels", type=float, default=1.25)
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_map(Path(folder, "map.h5"), given.megapixels)
        truth = write_scan(Path(folder, "scan.h5"), given.scan_megapixels)
        for name, options in (
            ("roi", "map.h5"),
            ("mask", "map.h5 --otsu -o mask.tif"),
            ("plot", "map.h5 -o map.png"),
            ("register", "scan.h5 --save-shifts shifts.csv -o still.h5"),
        ):
            run(f"hsqtool {name}", f"hsqtool {name} {options}", folder)
            if not given.no_peers:
                run("  the usual script", f'{sys.executable} -c "{SCRIPTS[name]}"', folder)
        run("hsqtool roi, from a pipe", "cat map.h5 | hsqtool roi", folder)
        run("hsqtool plot, from a pipe", "cat map.h5 | hsqtool plot -o map.png", folder)
        table = np.genfromtxt(Path(folder, "shifts.csv"), delimiter=",", names=True)
        found = {"hsqtool": np.column_stack([table["down_px"], table["right_px"]])}
        found |= {} if given.no_peers else {"the usual script": np.load(Path(folder, "peer.npy"))}
        for name, shifts in found.items():
            errors = np.hypot(*(shifts - truth - np.median(shifts - truth, axis=0)).T)
            print(f"{name}: shifts are off by {np.median(errors):.3f} px (median), {errors.max():.3f} px at worst")


if __name__ == "__main__":
    main()
