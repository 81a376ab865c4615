"""Reproduce the figures in docs/unmixing.md. The peers, scikit-learn and pyMCR, are in the bench extra.

    python benchmarks/unmixing.py tumour | mouse | ranges | learning
    python benchmarks/unmixing.py public --data FOLDER

All but `public` are simulated. Its FOLDER holds amino-eem/amino.npz (X, conc_M, emission_nm, excitation_nm),
carbs-raman/carbs.npz (D, C, S), and samson/Samson.mat with Samson_GT.mat.
"""

import argparse
import logging
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.optimize import linear_sum_assignment

from hsqtool.cube.core import Cube
from hsqtool.cube.meta import Meta
from hsqtool.unmix.arrays import paired_angles_deg, unit
from hsqtool.unmix.blind import learn_nmf
from hsqtool.unmix.components import Component
from hsqtool.unmix.maps import Maps
from hsqtool.unmix.mcr import learn_mcr
from hsqtool.unmix.scene import Scene
from hsqtool.unmix.starts import kmeans
from hsqtool.unmix.study import Study

AXIS_NM = np.arange(420, 721, 10.0)


def peak(axis: np.ndarray, centre: np.ndarray | float, width: np.ndarray | float) -> np.ndarray:
    """Return a Gaussian of height 1."""
    return np.exp(-0.5 * ((axis - centre) / width) ** 2)


def patches(rows: int, columns: int, count: int, *, rare: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return patches in which each source is present or not, and the spectra. A `rare` last source fills 9 pixels."""
    rng, spectra = np.random.default_rng(0), peak(AXIS_NM, np.linspace(460, 680, count)[:, None], 110 / count)
    present = (rng.random((rows // 20, columns // 20, count)) < 0.6).repeat(20, 0).repeat(20, 1)
    amounts = (present * rng.uniform(0.2, 2, present.shape)).astype("f4")
    if rare:
        amounts[..., -1] = 0
        amounts[39:42, 699:702, -1] = 10
    return amounts @ spectra.astype("f4") + 0.02 * rng.standard_normal((rows, columns, len(AXIS_NM)), "f4"), spectra


def tumour(_: argparse.Namespace) -> None:
    """Look for a source that fills 9 of 4 million pixels."""
    from sklearn.decomposition import NMF

    data, truth = patches(2000, 2000, 4, rare=True)
    study = Study([scene_of(data, AXIS_NM)])
    found = {method: learn_nmf(study, 4, method=method).spectra for method in ("hals", "archetypal")}
    found["mcr"] = learn_mcr(study, unnamed(4)).spectra
    found["scikit-learn"] = NMF(4).fit(data.reshape(-1, len(AXIS_NM)).clip(0)).components_
    for name, spectra in found.items():
        print(f"{name}: worst angle {paired_angles_deg(truth, spectra).max():.1f} deg")


def scene_of(data: np.ndarray, axis_nm: np.ndarray | None = None, **masks: dict[int, np.ndarray]) -> Scene:
    """Return an array as something to unmix."""
    return Scene(Cube.from_array(data, Meta(wavelength_nm=axis_nm)), **masks)


def unnamed(count: int) -> list[Component]:
    """Return components of which nothing is known."""
    return [Component(str(number)) for number in range(count)]


def mouse(_: argparse.Namespace) -> None:
    """Unmix two dyes that always lie over autofluorescence, knowing more and more."""
    axis, (y, x) = np.arange(650, 851, 20.0), np.mgrid[:70, :110]
    truth = np.array([1 / (1 + ((axis - 640) / 60) ** 2), peak(axis, 730, 24), peak(axis, 790, 24)])
    truth *= (axis >= [[0], [690], [750]]) / truth.max(1, keepdims=True)
    spots = [height * peak(np.hypot(y - 35, x - column), 0, 5) for height, column in ((1.2, 35), (0.9, 72))]
    amounts = np.stack([(np.hypot((y - 35) / 30, (x - 55) / 52) < 1) * (0.8 + 0.004 * x), *spots], -1)
    data, total = np.random.default_rng(0).normal(amounts @ truth, 0.02), amounts[..., 1].sum()
    dyes = [Component("tissue"), *(Component(str(nm), zero_below_nm=nm, unimodal=True) for nm in (690, 750))]
    masks = {index: amounts[..., index] > 1e-3 for index in (1, 2)}
    for known, components, only_in in (("nothing", unnamed(3), {}), ("zeros", dyes, {}), ("masks too", dyes, masks)):
        scene = scene_of(data, axis, only_in=only_in)
        result = learn_mcr(Study([scene]), components)
        maps, found = Maps(result, scene), result.ambiguity
        own = maps.abundances().load()[..., 1].sum()
        print(
            f"{known:10} lack of fit {maps.tally().lack_of_fit_percent:.1f}%,"
            f" worst angle {paired_angles_deg(truth, result.spectra).max():.1f} deg, total {own / total:.2f},"
            f" range {min(own, found.total_low[0, 1]) / total:.2f} to {max(own, found.total_high[0, 1]) / total:.2f}"
        )


def mixtures(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return overlapping spectra, amounts (sparse, never near pure, or uneven) and 1,500 noisy mixtures."""
    rng, shape = np.random.default_rng([count, seed]), (1500, count)
    centres = np.linspace(450, 690, count) + rng.normal(0, 6, count)
    spectra = peak(AXIS_NM, centres[:, None], rng.uniform(0.5, 1.3, (count, 1)) * 240 / count) + rng.choice([0, 0.1])
    spectra /= spectra.max(1, keepdims=True)
    amounts = [
        rng.random(shape) * (rng.random(shape) < 0.7),
        rng.uniform(0.2, 1, shape),
        rng.gamma(2, 1, shape) * rng.uniform(0.1, 1, count),
    ][seed % 3]
    return spectra, amounts, rng.normal(amounts @ spectra, [0.002, 0.02][seed // 3 % 2])


def ranges(_: argparse.Namespace) -> None:
    """Count how often the ambiguity ranges of a blind fit hold the truth."""
    for count, cases in ((3, 36), (5, 36), (8, 18)):
        misses = []
        for seed in range(100, 100 + cases):
            truth, amounts, data = mixtures(count, seed)
            result = learn_nmf(Study([scene_of(data, AXIS_NM)]), count)
            found, order = result.ambiguity, linear_sum_assignment(-unit(truth) @ unit(result.spectra).T)[1]
            low, high = (edge[0, order] / amounts.sum(0) for edge in (found.total_low, found.total_high))
            beyond = np.maximum(found.low[order] - truth, truth - found.high[order]).max()
            misses.append([max(low.max() - 1, 1 - high.min()), beyond])
        (totals, spectra), worst = (np.array(misses) <= 0.01).sum(0), np.max(misses, 0).clip(0)
        print(
            f"{count} components, {cases} cases: totals within 1% of their range in {totals} (worst {worst[0]:.1%}),"
            f" spectra in {spectra} (worst {worst[1]:.1%} of the peak)",
            flush=True,
        )


def learning(_: argparse.Namespace) -> None:
    """Time the learning and the ambiguity search alone, on mixtures that need the longer search."""
    for count in (4, 8, 12, 16):
        study = Study([scene_of(mixtures(count, 1)[2], AXIS_NM)])
        start = time.perf_counter()
        learn_nmf(study, count)
        print(f"{time.perf_counter() - start:8.2f} s  {count} components", flush=True)
    axis, rng = np.linspace(400, 750, 1000), np.random.default_rng(0)
    data = rng.normal(rng.random((160, 4)) @ peak(axis, np.array([[450], [510], [560], [670]]), 30), 0.01)
    start = time.perf_counter()
    learn_nmf(Study([scene_of(data, axis)]), 4, method="mu")
    print(f"{time.perf_counter() - start:8.2f} s  mu, 160 spectra of 1,000 bands")


def public(options: argparse.Namespace) -> None:
    """Score blind fits of three public data sets."""
    from pymcr.mcr import McrAR

    amino = np.load(options.data / "amino-eem/amino.npz")
    emission, excitation = np.meshgrid(amino["emission_nm"], amino["excitation_nm"], indexing="ij")
    scene = Scene(Cube.from_array(amino["X"].reshape(5, -1), Meta(wavelength_nm=emission, excitation_nm=excitation)))
    for name, result in (("nmf", learn_nmf(Study([scene]), 3)), ("mcr", learn_mcr(Study([scene]), unnamed(3)))):
        amounts, truth = Maps(result, scene).abundances().load()[:, 0], amino["conc_M"]
        amounts = amounts[:, amounts[:3].argmax(1)]
        ratios = amounts[3:] / amounts.diagonal() * truth.diagonal() / truth[3:]
        print(f"amino acids, {name}: {ratios.min():.2f} to {ratios.max():.2f} of the concentrations")
    sugars = np.load(options.data / "carbs-raman/carbs.npz")
    truth = sugars["S"].T
    offset = np.mean(sugars["D"] - sugars["C"] @ truth)
    print(f"sugars, the true spectra plus the offset: {paired_angles_deg(truth, truth + offset).mean():.2f} deg")
    for name, data in (("as given", sugars["D"]), ("less the offset", sugars["D"] - offset)):
        study, peer = Study([scene_of(data)]), McrAR()
        peer.fit(data, ST=kmeans(data, 3))
        found = {"nmf": learn_nmf(study, 3).spectra, "pyMCR": peer.ST_opt_}
        found |= {f"mcr tighten={on}": learn_mcr(study, unnamed(3), tighten=on).spectra for on in (True, False)}
        print(f"sugars, {name}:", *(f"{key} {paired_angles_deg(truth, s).mean():.2f};" for key, s in found.items()))
    pixels, truth = (
        loadmat(options.data / "samson/Samson.mat")["V"],
        loadmat(options.data / "samson/Samson_GT.mat")["M"],
    )
    result = learn_nmf(Study([scene_of(pixels.T.reshape(95, 95, -1))]), 3, method="archetypal", explore=False)
    print(f"Samson: {np.radians(paired_angles_deg(truth.T, result.spectra).mean()):.3f} rad")


def main() -> None:
    parts = {part.__name__: part for part in (tumour, mouse, ranges, learning, public)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path())
    options = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
