"""Measure the error of register beside plain phase correlation, on a simulated scan whose 31 bands have moved.

python benchmarks/registration.py
"""

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from hsqtool.cube.core import Cube
from hsqtool.prepare.registration import align_bands, working_factor


def moving_scan(size):
    """Return texture whose contrast fades and reverses along the spectrum, and each band's true correction."""
    rng = np.random.default_rng(1)
    scenes = [ndimage.gaussian_filter(rng.standard_normal(size, "f4"), width) for width in (3, 5)]
    vessels, pigment = (scene / scene.std() for scene in scenes)
    moves = 3 * np.column_stack([np.sin(2.7 * np.arange(31)), 0.3 * np.cos(2.7 * np.arange(31))])
    bands = []
    for share, move in zip(np.linspace(0, np.pi * 0.9, 31), moves, strict=True):
        image = 1 + 0.1 * float(np.cos(share)) * vessels + 0.1 * float(np.sin(share)) * pigment
        bands.append(ndimage.shift(image, move, order=1, mode="nearest") + 0.03 * rng.standard_normal(size, "f4"))
    return np.dstack(bands), -moves


if __name__ == "__main__":
    data, truth = moving_scan((912, 1368))
    cube, bands = Cube.from_array(data), np.moveaxis(data, 2, 0)
    found = {
        "hsqtool": align_bands(cube, factor=working_factor(cube), max_shift=91).shifts,
        "phase correlation": [phase_cross_correlation(bands[15], band, upsample_factor=100)[0] for band in bands],
    }
    for name, shifts in found.items():
        errors = np.hypot(*(shifts - truth - np.median(shifts - truth, axis=0)).T)
        print(f"{name}: shifts are off by {np.median(errors):.3f} px (median), {errors.max():.3f} px at worst")
