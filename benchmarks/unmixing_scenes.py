"""Simulated data that break the linear model as measured data do, for benchmarks/unmixing.py.

Each function takes a seed, and returns the data and the true spectra. No constant of hsqtool was chosen on seeds from
200 on.
"""

from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.special import expit

from hsqtool.cube.core import Cube
from hsqtool.cube.meta import Meta


def peak(axis: np.ndarray, centre: np.ndarray | float, width: np.ndarray | float) -> np.ndarray:
    """Return a Gaussian of height 1."""
    return np.exp(-0.5 * ((axis - centre) / width) ** 2)


def curves(rng: np.random.Generator, number: int, bands: int, width: float = 5) -> np.ndarray:
    """Return smooth random ``(number, band)`` curves with standard deviation 1."""
    smooth = gaussian_filter1d(rng.normal(size=(number, bands)), width)
    return smooth / smooth.std(-1, keepdims=True)


def fields(rng: np.random.Generator, number: int, side: int, width: float) -> np.ndarray:
    """Return smooth random ``(row, column, number)`` maps with mean 0 and standard deviation 1."""
    smooth = gaussian_filter(rng.normal(size=(side, side, number)), (width, width, 0))
    return (smooth - smooth.mean((0, 1))) / smooth.std((0, 1))


def varied_patches(seed: int, side: int = 48, bands: int = 60) -> tuple[Cube, np.ndarray]:
    """Return patches of 3 to 5 materials, the first dark and the last rare.

    Each spectrum varies by 3 to 8% from place to place. There is shading, non-linear mixing, odd pixels and noise, and
    for odd seeds a haze that is added to all.
    """
    rng = np.random.default_rng(seed)
    count = 3 + seed % 3
    truth = np.exp(0.4 * curves(rng, 1, bands) + 0.45 * curves(rng, count, bands))
    truth /= truth.mean(1, keepdims=True)
    truth[0] *= 0.15
    lead = fields(rng, count, side, 3)
    lead[..., -1] -= 1.2
    amounts = np.exp(rng.uniform(2.5, 5) * lead)
    amounts /= amounts.sum(2, keepdims=True)
    spread = rng.uniform(0.03, 0.08)
    data = np.zeros((side, side, bands))
    for own in range(count):
        data += amounts[..., [own]] * truth[own] * np.exp(spread / 2 * fields(rng, 4, side, 1) @ curves(rng, 4, bands))
    data += 0.1 * data**2 * (1 - amounts.max(2, keepdims=True))
    data *= np.exp(0.2 * fields(rng, 1, side, 1))
    data += seed % 2 * 0.006 * fields(rng, 3, side, 2) @ curves(rng, 3, bands)
    odd = rng.random((side, side)) < 0.002
    data[odd] *= np.exp(0.3 * curves(rng, odd.sum(), bands))
    return Cube.from_array(rng.normal(data, 0.008)), truth


def shore(seed: int, side: int = 56, bands: int = 100) -> tuple[Cube, np.ndarray]:
    """Return a landscape of plants, soil, dark water that varies by up to 25%, and a narrow road that is like soil."""
    rng = np.random.default_rng(seed)
    um = np.linspace(0.4, 2.45, bands)

    def edge(centre: float, width: float) -> np.ndarray:
        return expit((um - centre) / width)

    wet = 1 - 0.5 * peak(um, 1.45, 0.07) - 0.6 * peak(um, 1.95, 0.09)
    leaf = 0.42 * edge(0.72, 0.02) * (1 - 0.45 * edge(1.35, 0.05)) * (1 - 0.5 * edge(1.9, 0.05))
    plants = (0.02 + 0.03 * peak(um, 0.55, 0.04) + leaf) * wet
    soil = (0.03 + 0.47 * edge(0.8, 0.17)) * (1 - 0.35 * edge(1.9, 0.15)) * wet**0.3
    water = 0.012 + 0.1 * peak(um, 0.56, 0.12)
    road = (0.2 + 0.2 * edge(0.6, 0.3)) * (1 - rng.uniform(0, 0.2) * edge(2, 0.2))
    truth = np.array([plants, soil, water, road]) * np.exp(0.04 * curves(rng, 4, bands))

    y, x = np.mgrid[:side, :side][..., None]
    inland = 0.4 * fields(rng, 3, side, 2.5)[..., :1] + (x - side * rng.uniform(0.2, 0.35)) / 8
    land = expit(inland * rng.uniform(6, 14))
    green = expit(rng.uniform(1.5, 3) * (fields(rng, 1, side, 1.5) + 0.3))
    paved = (rng.uniform(1, 1.3) * peak(x - 5 * np.sin(y / 9), 0.75 * side, rng.uniform(0.7, 1.8))).clip(0, 1)
    amounts = [*(share * (1 - paved) for share in (green * land, (1 - green) * land, 1 - land)), paved]
    spreads = np.array([0.05, 0.05, rng.uniform(0.06, 0.2), 0.05]) * rng.uniform(0.6, 1.3)
    data = 0.5 * amounts[0] * truth[0] * amounts[1] * truth[1]
    for amount, spectrum, spread in zip(amounts, truth, spreads, strict=True):
        variation = spread / 2 * fields(rng, 4, side, 1.5) @ curves(rng, 4, bands, 10)
        data += amount * spectrum * np.exp(variation + 0.15 * fields(rng, 1, side, 1))
    noise = rng.uniform(0.002, 0.008) * (1 + edge(1.9, 0.1))
    return Cube.from_array(rng.normal(data, noise).clip(0)), truth


def samson_and_another(seed: int, folder: Path, side: int = 56) -> tuple[Cube, np.ndarray]:
    """Return measured pixels of Samson, of which 3 to 10% are mixed with its soil under a smooth random filter."""
    rng = np.random.default_rng(seed)
    pixels = loadmat(folder / "samson/Samson.mat")["V"].T[:, ::2]
    reference = loadmat(folder / "samson/Samson_GT.mat")
    truth = reference["M"].T[:, ::2]
    data = rng.choice(pixels, side**2, replace=False)
    tint = curves(rng, 1, pixels.shape[1], 14)
    tint = np.exp(rng.uniform(0.2, 0.45) * (tint - tint.mean()))
    count = int(len(data) * rng.uniform(0.03, 0.1))
    share = rng.uniform(0, 1.3, (count, 1)).clip(0, 1)
    data[:count] += share * (rng.choice(pixels[reference["A"][0] > 0.95], count) * tint - data[:count])
    return Cube.from_array(data.reshape(side, side, -1)), np.vstack([truth, truth[0] * tint])


def shifting_dyes(seed: int) -> tuple[Cube, np.ndarray]:
    """Return an image of 2 to 6 dyes whose peaks move by 0 to 2 nm from pixel to pixel, with photon or even noise."""
    rng = np.random.default_rng([5, seed])
    count, side = 2 + seed % 5, [12, 48, 128][seed % 3]
    axis = np.linspace(430, 720, rng.choice([24, 32, 64]))
    centres = rng.normal(np.linspace(465, 680, count), 8)
    widths = rng.uniform(14, 28, (count, 1))

    def spectra(own_centres: np.ndarray) -> np.ndarray:
        beyond = axis - own_centres[..., None]
        return peak(beyond, 0, np.where(beyond < 0, widths, 1.6 * widths))

    amounts = (fields(rng, count, side, side / 40) + rng.uniform(-0.7, 0.7, count)).clip(0) ** 1.5
    amounts *= 10 ** rng.uniform(-0.8, 0, count)
    data = np.einsum("yxk,yxkb->yxb", amounts, spectra(rng.normal(centres, rng.integers(3), amounts.shape)))
    photons = rng.choice([30, 300, 3000]) * (10 if side == 12 else 1)
    data = rng.normal(rng.poisson(data * photons), 2) if seed % 2 else rng.normal(data, 0.3 / photons**0.5)
    return Cube.from_array(data), spectra(centres)


def weak_dye(seed: int) -> tuple[Cube, np.ndarray]:
    """Return point spectra of 2 to 5 overlapping dyes in 12 to 64 bands, the last at 3 to 20% of the others."""
    rng = np.random.default_rng([7, seed])
    count = 2 + seed % 4
    axis = np.linspace(430, 720, rng.choice([12, 16, 32, 64]))
    centres = rng.normal(rng.permutation(np.linspace(470, 680, count)), 10)
    truth = peak(axis, centres[:, None], rng.uniform(18, 45, (count, 1)))
    amounts = rng.gamma(rng.choice([0.5, 3]), 1, (rng.choice([100, 2000]), count))
    amounts /= amounts.mean()
    amounts[:, -1] *= 10 ** rng.uniform(-1.5, -0.7)
    return Cube.from_array(rng.normal(amounts @ truth, 10 ** rng.uniform(-3, -2))), truth


def raw_matrices(seed: int) -> tuple[Cube, np.ndarray]:
    """Return excitation-emission matrices of 3 to 5 compounds, with scatter, an inner filter and shifting peaks."""
    rng = np.random.default_rng([6, seed])
    count, samples = 3 + seed % 3, rng.choice([16, 30, 60])
    emission, excitation = np.mgrid[280:520:4.0, 240:400:8.0].reshape(2, -1)
    excited_at = rng.normal(rng.permutation(np.linspace(260, 350, count)), 4)[:, None]
    emits_at = excited_at + rng.uniform(45, 110, (count, 1))
    absorbed = peak(excitation, excited_at, rng.uniform(12, 25, (count, 1)))
    widths = rng.uniform(15, 35, (count, 1))
    spectra = absorbed * peak(emission, rng.normal(emits_at, rng.choice([0, 0.7, 1.5]), (samples, count, 1)), widths)
    amounts = rng.random((samples, count)) * 10 ** rng.uniform(-0.7, 0, count)
    data = np.einsum("nk,nkb->nb", amounts, spectra)
    data *= np.exp(-rng.uniform(0, 0.15, (samples, 1)) * peak(excitation, 260, 40))
    data += rng.uniform(1, 3, (samples, 1)) * peak(emission, excitation, 4)
    data += rng.uniform(0.1, 0.5, (samples, 1)) * peak(emission, 2 * excitation, 5)
    data += 0.02 * peak(emission, 1 / (1 / excitation - 3.4e-4), 5)  # water's Raman line
    meta = Meta(wavelength_nm=emission, excitation_nm=excitation)
    return Cube.from_array(rng.normal(data, 0.004), meta), absorbed * peak(emission, emits_at, widths)
