"""Measure register's error on simulated images: beside plain phase correlation, and against the error that it states.

python benchmarks/registration.py
"""

import logging

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.prepare import align_bands, register, working_factor

FINER = 4  # scenes are drawn this much finer than the camera's pixels, so that no shift is made by interpolation
PAIRS = 100
KINDS = {  # side and blur in pixels; noise, and a texture that only one image has, as shares of the contrast
    "sharp": (64, 0.3, 0.05, 0),
    "smooth": (128, 8, 0.02, 0),
    "noisy": (64, 1, 0.5, 0),
    "small": (24, 1, 0.2, 0),
    "partly different": (64, 1.5, 0.05, 0.7),
    "smooth and partly different": (128, 5, 0.01, 0.3),
    "very smooth and partly different": (128, 8, 0.01, 0.3),
}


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


def moved_pair(rng, side, blur, noise, unshared):
    """Return two photographs of a texture, up to 2 pixels apart in each axis, and the second's true correction."""
    size = (side + 4) * FINER
    spectra = ndimage.fourier_gaussian(np.fft.fft2(rng.standard_normal((2, size, size))), (0, *[blur * FINER] * 2))
    scene, other = (texture / texture.std() for texture in np.fft.ifft2(spectra).real)
    move = rng.integers(-2 * FINER, 2 * FINER + 1, 2)

    def photograph(texture, top, left):
        seen = texture[top : top + side * FINER, left : left + side * FINER]
        image = seen.reshape(side, FINER, side, FINER).mean((1, 3))
        return (image + noise * rng.standard_normal(image.shape))[..., None]

    return (
        photograph(scene, 2 * FINER, 2 * FINER),
        photograph(scene + unshared * other, *(2 * FINER + move)),
        move / FINER,
    )


def compare_with_phase_correlation():
    data, truth = moving_scan((912, 1368))
    cube = Cube.from_array(data)
    bands = np.moveaxis(data, 2, 0)
    found = {
        "hsqtool": align_bands(cube, factor=working_factor(cube), max_shift=91).shifts,
        "phase correlation": [phase_cross_correlation(bands[15], band, upsample_factor=100)[0] for band in bands],
    }
    for name, shifts in found.items():
        errors = np.hypot(*(shifts - truth - np.median(shifts - truth, axis=0)).T)
        print(f"{name}: shifts are off by {np.median(errors):.3f} px (median), {errors.max():.3f} px at worst")


def compare_with_stated_errors():
    logging.getLogger("hsqtool").setLevel(logging.ERROR)
    for name, kind in KINDS.items():
        rng = np.random.default_rng(2)
        errors = []
        for _ in range(PAIRS):
            fixed, moved, truth = moved_pair(rng, *kind)
            try:
                (row,) = register(moved, to=fixed).shifts
            except DataError:
                continue
            errors.append((np.hypot(row["down_px"] - truth[0], row["right_px"] - truth[1]), row["error_px"]))
        true, stated = np.transpose(errors)
        within = ", ".join(f"{np.mean(true <= count * stated):.0%} within {count}" for count in (1, 2, 3))
        print(
            f"{name}: off by {np.median(true):.3f} px and stating {np.median(stated):.3f} (medians); {within} stated"
            f" errors; {PAIRS - len(errors)} refused"
        )


if __name__ == "__main__":
    compare_with_phase_correlation()
    compare_with_stated_errors()
