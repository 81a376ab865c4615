"""The scripts that people write without hsqtool: ``python peers.py COMMAND``, on the BSQ files of commands.py.

Each loads its cubes with `spectral`. One that would take minutes works on part of the pixels, and prints the seconds
that the rest would add.
"""

import sys
import time

import numpy as np
from spectral.io import envi


def load(name):
    return np.asarray(envi.open(f"{name}.hdr").load())


def save(values):
    envi.save_image("peer.hdr", values, force=True)


def on_part(pixels, most, work):
    part, start = pixels[:: -(-len(pixels) // most)], time.perf_counter()
    work(part)
    print((time.perf_counter() - start) * (len(pixels) / len(part) - 1))


def info():
    data = load("f")
    print(data.shape, np.isnan(data).sum(), np.nanmin(data), np.nanmax(data), file=sys.stderr)


def convert():
    data = load("f")
    save(data.reshape(len(data) // 4, 4, -1, 4, data.shape[2]).mean((1, 3)))


def calibrate():
    raw, dark, white = map(load, ("lamp", "dark", "white"))
    save((raw - dark) / (white - dark))


def correct_dualband():
    glow, bounce = load("f"), load("r")
    divisor = bounce[..., :3].mean(2) ** 0.7 * bounce[..., 20:23].mean(2) ** 0.4
    save(glow / divisor[..., None] @ np.linalg.pinv(glow[:1, 0]))


def predict():
    """The paper's network in plain PyTorch."""
    import torch

    from hsqtool.quantify.features import SUMMARIES
    from hsqtool.quantify.networks import HSQFNet

    network, glow, bounce = HSQFNet(31).eval(), load("f").reshape(-1, 31), load("r").reshape(-1, 31)

    def run(rows):
        with torch.inference_mode():
            for batch in torch.from_numpy(np.hstack([glow[rows], bounce[rows], glow[rows, :SUMMARIES]])).split(4096):
                network(batch)

    on_part(np.arange(len(glow)), 200_000, run)


def oximetry():
    """The modified Beer-Lambert law. The absorbers' shapes do not change its time, so they are made up."""
    absorbers = np.random.default_rng(0).random((4, 31), "f4")
    amounts = -np.log(load("r").clip(1e-4)) @ np.linalg.pinv(absorbers)
    save(np.dstack([amounts[..., 0] / amounts[..., :2].sum(2), amounts[..., :2].sum(2), amounts[..., 2]]))


def calc():
    glow = load("f")
    save(glow[..., 21:23].mean(2) / glow[..., 28])


def unmix_nmf():
    """scikit-learn's defaults."""
    from sklearn.decomposition import NMF

    on_part(load("mixed").reshape(-1, 31), 1_300_000, lambda pixels: NMF(4).fit_transform(pixels.clip(0)))


def unmix_mcr():
    """Ten of pyMCR's NNLS iterations."""
    from pymcr.mcr import McrAR

    peer = McrAR(c_regr="NNLS", st_regr="NNLS", max_iter=10, tol_increase=None, tol_n_above_min=None)
    start = np.exp(-(((np.arange(31) - np.linspace(4, 26, 4)[:, None]) / 5) ** 2))
    on_part(load("mixed").reshape(-1, 31), 20_000, lambda pixels: peer.fit(pixels.astype(float), ST=start))


def roi():
    for band in np.moveaxis(load("map"), 2, 0):
        print([function(band) for function in (np.nanmean, np.nanstd, np.nanmedian, np.nansum)], file=sys.stderr)


def mask():
    from skimage.filters import threshold_otsu

    level = load("map")[..., 0]
    save((level > threshold_otsu(level[np.isfinite(level)])).astype(np.uint8))


def register():
    from scipy.ndimage import shift
    from skimage.registration import phase_cross_correlation

    bands = load("moving").transpose(2, 0, 1).copy()
    moves = [phase_cross_correlation(bands[15], band, upsample_factor=100)[0] for band in bands]
    save(np.dstack([shift(band, move, order=1) for band, move in zip(bands, moves, strict=True)]))


def plot():
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(2, 2, figsize=(8.6, 6.3))  # as large as hsqtool's figure of the four bands
    for panel, band in zip(panels.flat, np.moveaxis(load("map"), 2, 0), strict=True):
        figure.colorbar(panel.imshow(band))
    figure.savefig("peer.png", dpi=150)


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
