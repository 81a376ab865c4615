"""Time unmix-nmf and unmix-mcr as whole commands, beside scikit-learn and pyMCR (the bench extra).

    python benchmarks/unmixing.py [--megapixels 4] [--components 4] [--no-peers]

The scene is simulated: patches of tissue in which each source is present or not, and 9 pixels of one more.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import h5py
import numpy as np

AXIS_NM = np.arange(420, 721, 10.0)
WIDTH = 2000
PEAK_MEMORY = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1], shell=True, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def write_scene(path: Path, rows: int, count: int) -> np.ndarray:
    """Write the scene a hundred rows at a time, and return its spectra."""
    rng = np.random.default_rng(0)
    spectra = np.exp(-0.5 * ((AXIS_NM - np.linspace(460, 680, count)[:, None]) / (110 / count)) ** 2)
    with h5py.File(path, "w") as file:
        file["wavelength_nm"] = AXIS_NM
        data = file.create_dataset("data", (rows, WIDTH, len(AXIS_NM)), "f4")
        for top in range(0, rows, 100):
            present = (rng.random((5, WIDTH // 20, count)) < 0.6).repeat(20, 0).repeat(20, 1)
            amounts = present * rng.uniform(0.2, 2, present.shape)
            amounts[..., -1] = 0
            if top == 0:
                amounts[39:42, 699:702, -1] = 10
            noise = rng.standard_normal((100, WIDTH, len(AXIS_NM)), "f4")
            data[top : top + 100] = amounts.astype("f4") @ spectra.astype("f4") + 0.02 * noise
    return spectra


def worst_angle_deg(found: np.ndarray, truth: np.ndarray) -> float:
    """Return the largest angle from a true spectrum to the closest that was found."""
    found, truth = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (found, truth))
    return float(np.degrees(np.arccos(min((truth @ found.T).max(1).min(), 1))))


def time_command(line: str, folder: str) -> tuple[float, float]:
    """Return the best of two wall times, and the peak memory in MB of a third run."""
    options = {"cwd": folder, "check": True, "capture_output": True}
    memory = int(subprocess.run([sys.executable, "-c", PEAK_MEMORY, line], **options).stdout) / 1024
    times = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run(line, shell=True, **options)
        times.append(time.perf_counter() - start)
    return min(times), memory


def time_peers(pixels: np.ndarray, truth: np.ndarray) -> None:
    """Time scikit-learn's defaults on every pixel, and ten of pyMCR's NNLS iterations on 1 in 200, scaled up."""
    from pymcr.mcr import McrAR
    from sklearn.decomposition import NMF

    logging.disable()
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    found = NMF(len(truth)).fit(pixels.clip(0)).components_
    print(
        f"{time.perf_counter() - start:8.2f} s {worst_angle_deg(found, truth):14.1f} deg  scikit-learn NMF, in memory"
    )
    peer = McrAR(c_regr="NNLS", st_regr="NNLS", max_iter=10, tol_increase=None, tol_n_above_min=None)
    start = time.perf_counter()
    peer.fit(pixels[::200].astype(float), ST=truth + 0.1)
    print(f"{(time.perf_counter() - start) * 2000 / peer.n_iter:8.2f} s {'':18}  pyMCR, ten iterations, extrapolated")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megapixels", type=float, default=4)
    parser.add_argument("--components", type=int, default=4)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scene, count = Path(folder, "scene.h5"), options.components
        truth = write_scene(scene, 100 * max(1, round(options.megapixels * 1e4 / WIDTH)), count)
        for line in (
            f"hsqtool unmix-nmf scene.h5 -k {count} --method archetypal",
            f"hsqtool unmix-nmf scene.h5 -k {count}",
            f"cat scene.h5 | hsqtool unmix-nmf -k {count}",
            f"hsqtool unmix-mcr scene.h5 -k {count} --save-spectra s.csv",
            "hsqtool unmix-mcr scene.h5 --library s.csv",
        ):
            seconds, memory = time_command(f"{line} -o a.h5", folder)
            with h5py.File(Path(folder, "a.h5")) as file:
                angle = worst_angle_deg(file["extra/spectra"][()], truth)
            print(f"{seconds:8.2f} s {memory:5.0f} MB {angle:5.1f} deg  {line}", flush=True)
        if not options.no_peers:
            with h5py.File(scene) as file:
                time_peers(file["data"][()].reshape(-1, len(AXIS_NM)), truth)


if __name__ == "__main__":
    main()
