"""Reproduce the figures in docs/unmixing.md. The peers, scikit-learn, pyMCR and TensorLy, are in the bench extra.

    python benchmarks/unmixing.py tumour | mouse | ranges | learning | counts | totals | libraries
    python benchmarks/unmixing.py public | archetypes | rank | trilinear | controls --data FOLDER

Those of the first line are simulated. FOLDER holds amino-eem/amino.npz (X, conc_M, emission_nm, excitation_nm),
carbs-raman/carbs.npz (D, C, S), samson/Samson.mat with Samson_GT.mat, oral-autofluorescence/fluorescence/*.mat, and
the stacks lambda-5dye-lsm/*.lsm.
"""

import argparse
import functools
import logging
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax
from unmixing_scenes import peak, raw_matrices, samson_and_another, shifting_dyes, shore, varied_patches, weak_dye

from hsqtool.cube import open_cube
from hsqtool.cube.core import Cube
from hsqtool.cube.meta import Meta
from hsqtool.cube.series import Member
from hsqtool.report import roi
from hsqtool.unmix import library_from_controls, unmix_mcr, unmix_nmf
from hsqtool.unmix.arrays import paired_angles_deg, principal_axes, unit
from hsqtool.unmix.blind import learn_nmf
from hsqtool.unmix.components import Component
from hsqtool.unmix.maps import Maps
from hsqtool.unmix.mcr import learn_mcr
from hsqtool.unmix.scene import Scene
from hsqtool.unmix.starts import kmeans
from hsqtool.unmix.study import Study

AXIS_NM = np.arange(420, 721, 10.0)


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
    cube = Cube.from_array(data, Meta(wavelength_nm=AXIS_NM))
    found = {method: unmix_nmf(cube, components=4, method=method).unmixing.spectra for method in ("hals", "archetypal")}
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
        own = maps.totals.total[1]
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
    """Take the CPU time of the learning and the ambiguity search alone, on mixtures that need the longer search."""
    for count in (4, 8, 12, 16):
        study = Study([scene_of(mixtures(count, 1)[2], AXIS_NM)])
        start = time.process_time()
        learn_nmf(study, count)
        print(f"{time.process_time() - start:8.2f} s  {count} components", flush=True)
    axis, rng = np.linspace(400, 750, 1000), np.random.default_rng(0)
    data = rng.normal(rng.random((160, 4)) @ peak(axis, np.array([[450], [510], [560], [670]]), 30), 0.01)
    start = time.process_time()
    learn_nmf(Study([scene_of(data, axis)]), 4, method="mu")
    print(f"{time.process_time() - start:8.2f} s  mu, 160 spectra of 1,000 bands")


def public(options: argparse.Namespace) -> None:
    """Score blind fits of three public data sets."""
    from pymcr.mcr import McrAR

    amino = np.load(options.data / "amino-eem/amino.npz")
    scene = Scene(amino_acids(options.data, slice(None)))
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
    result = unmix_nmf(pixels.T.reshape(95, 95, -1), components=3, method="archetypal", ambiguity=False)
    print(f"Samson: {np.radians(paired_angles_deg(truth.T, result.unmixing.spectra).mean()):.3f} rad")


def plain_ensemble(pixels: np.ndarray, count: int, runs: int = 21) -> np.ndarray:
    """Return the spectra of entropic archetypal analyses of unit pixels, by the schedule and rule of Zouaoui et al."""
    rng = np.random.default_rng(0)
    directions = unit(pixels)
    points = (directions @ principal_axes(directions, 24)[1].T).astype("f4")

    def shares_of(logarithms: np.ndarray, axis: int) -> np.ndarray:
        return softmax(np.maximum(logarithms - logarithms.max(axis, keepdims=True), -60), axis)

    fits = []
    for run in range(runs):
        log_shares = 0.1 * rng.random((count, len(points)), "f4")
        log_amounts = np.zeros_like(log_shares)
        found = shares_of(log_shares, 1) @ points
        pace = 2.0 ** (run % 7 - 3) / float(np.linalg.norm(found, 2)) ** 2
        for _ in range(100):
            gram, cross = found @ found.T, found @ points.T
            for _ in range(5):
                log_amounts += pace * (cross - gram @ shares_of(log_amounts, 0))
            amounts = shares_of(log_amounts, 0)
            gram, cross = amounts @ amounts.T, amounts @ points
            for _ in range(5):
                log_shares += pace * (count / len(points)) ** 0.5 * (cross - gram @ found) @ points.T
                found = shares_of(log_shares, 1) @ points
        spectra = shares_of(log_shares, 1) @ directions
        fits.append((np.abs(directions - amounts.T @ spectra).sum(), spectra))
    good = [spectra for misfit, spectra in fits if misfit <= 1.05 * min(misfit for misfit, _ in fits)]
    return min(good, key=lambda spectra: np.corrcoef(spectra)[np.triu_indices(count, 1)].max())


def archetypes(options: argparse.Namespace) -> None:
    """Score the blind methods beside a plain ensemble, on 12 scenes of each kind."""
    with_samson = functools.partial(samson_and_another, folder=options.data)
    for name, make in {"varied patches": varied_patches, "shore": shore, "Samson and another": with_samson}.items():
        angles: dict[str, list[float]] = {"archetypal": [], "hals": [], "plain ensemble": []}
        for cube, truth in map(make, range(200, 212)):
            found = [
                unmix_nmf(cube, components=len(truth), method=method, ambiguity=False).unmixing.spectra
                for method in ("archetypal", "hals")
            ]
            found.append(plain_ensemble(cube.load().reshape(-1, cube.shape[2]).astype(float), len(truth)))
            for own, spectra in zip(angles.values(), found, strict=True):
                own.append(np.radians(paired_angles_deg(truth, spectra).mean()))
        for method, own in angles.items():
            print(f"{name}, {method}: mean angle {np.mean(own):.3f} rad, worst scene {max(own):.3f}", flush=True)


def counts(_: argparse.Namespace) -> None:
    """Score -k auto on 30 sets of each kind."""
    for make in (weak_dye, shifting_dyes, raw_matrices, varied_patches, shore):
        errors = [Study([Scene(cube)]).rank().components - len(truth) for cube, truth in map(make, range(200, 230))]
        too_few, right, too_many = np.bincount(np.sign(errors) + 1, minlength=3)
        print(f"{make.__name__}: right in {right}, too few in {too_few}, too many in {too_many}")


def totals(_: argparse.Namespace) -> None:
    """Total a dye that fills 0.1% of an image, over tissue and beside another dye, in 10 draws of each noise."""
    axis = np.arange(650, 851, 20.0)
    meta = Meta(wavelength_nm=axis)
    truth = np.array(
        [np.exp((650 - axis) / 70), peak(axis, 730, 24) * (axis >= 690), peak(axis, 790, 24) * (axis >= 750)]
    )
    ways = {"library": {"library": Cube.from_array(truth, meta)}}
    ways["known zeros"] = {"components": 3, "zero_below_nm": {2: 690, 3: 750}}
    y, x = np.mgrid[:400, :400]
    for noise in ("1%", "4%", "photon"):
        ratios: dict[str, list[list[float]]] = {way: [] for way in ways}
        for seed in range(200, 210):
            rng = np.random.default_rng(seed)
            dye = np.hypot(y - rng.uniform(100, 250), x - rng.uniform(100, 300)) < 7.1
            tissue = (1 + 0.3 * np.sin(x / 30)) * (y > 50)
            clean = np.stack([tissue, dye, peak(np.hypot(y - 330, x - 80), 0, 15)], -1) @ truth
            if noise == "photon":
                data = rng.normal(rng.poisson(clean * 1000) / 1000, 0.005)
            else:
                data = rng.normal(clean, float(noise[:-1]) / 100)
            for way, known in ways.items():
                result = unmix_mcr(Cube.from_array(data, meta), ambiguity=False, **known)
                entry = result.figures["components"][1]
                ratios[way].append(np.array([entry["map_sum"], entry["total"], roi(result).rows[1]["sum"]]) / dye.sum())
        for way, own in ratios.items():
            ranges = zip(("map", "total", "roi"), np.min(own, 0), np.max(own, 0), strict=True)
            print(f"{noise} noise, {way}:", *(f"{name} {low:.2f} to {high:.2f};" for name, low, high in ranges))


def libraries(_: argparse.Namespace) -> None:
    """Count how often the error of a total covers what a wrong library does to it, in 30 scenes for each fault."""
    y, x = np.mgrid[:96, :96]
    amounts = np.stack(
        [1 + 0.3 * np.sin(x / 9), np.hypot(y - 30, x - 40) < 4, peak(np.hypot(y - 70, x - 60), 0, 9)], -1
    )
    for fault in ("none", "shift", "width", "tissue", "tilt", "missing", "offset"):
        misses: dict[str, list[float]] = {"images": [], "single spectra": []}
        for seed in range(200, 230):
            rng = np.random.default_rng(seed)
            axis = np.linspace(500, 760, [8, 14, 31, 100][seed % 4])
            library, data = with_fault(fault, axis, amounts, rng)
            for own, part, noise in zip(misses.values(), (np.s_[:], np.s_[30:31, 40:41]), (0.02, 0.003), strict=True):
                meta = Meta(wavelength_nm=axis)
                cube = Cube.from_array(rng.normal(data[part], noise), meta)
                found = unmix_mcr(cube, library=Cube.from_array(library, meta)).figures["components"]
                for entry, truth in zip(found, amounts[part].sum((0, 1)), strict=True):
                    own.append(abs(entry["total"] - truth) / entry["total_error"])
        for kind, own in misses.items():
            print(f"{fault}, {kind}: {np.less(own, 1).mean():.0%} within one error, {np.less(own, 2).mean():.0%} two")


def with_fault(fault: str, axis: np.ndarray, amounts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return a library of tissue and two dyes, and an image whose spectra differ from it in one way."""
    centres = rng.normal([[610], [690]], 12)
    widths = rng.uniform(14, 30, (2, 1))
    decay = rng.uniform(60, 120)
    library = np.vstack([np.exp((500 - axis) / decay), peak(axis, centres, widths)])
    centres += (fault == "shift") * rng.normal(0, 3, (2, 1))
    widths *= 1 + (fault == "width") * rng.normal(0, 0.1, (2, 1))
    decay *= 1 + (fault == "tissue") * rng.normal(0, 0.1)
    data = amounts @ np.vstack([np.exp((500 - axis) / decay), peak(axis, centres, widths)])
    data *= 1 + (fault == "tilt") * rng.normal(0, 0.2) * (axis - 630) / 130
    data[:, 30:] += (fault == "missing") * 0.1 * peak(axis, rng.uniform(520, 740), rng.uniform(15, 50))
    return library, data + (fault == "offset") * 0.02


def amino_acids(folder: Path, samples: slice) -> Cube:
    """Return some of the five excitation-emission matrices, of which the first three are pure."""
    amino = np.load(folder / "amino-eem/amino.npz")
    emission, excitation = np.meshgrid(amino["emission_nm"], amino["excitation_nm"], indexing="ij")
    return Cube.from_array(amino["X"].reshape(5, -1)[samples], Meta(wavelength_nm=emission, excitation_nm=excitation))


def rank(options: argparse.Namespace) -> None:
    """Count the components of public data."""
    oral = sorted((options.data / "oral-autofluorescence/fluorescence").glob("*.mat"))
    scenes = {
        "oral spectra": scene_of(np.array([loadmat(file)["data"].ravel() for file in oral])),
        "amino acids": Scene(amino_acids(options.data, slice(None))),
        "sugars": scene_of(np.load(options.data / "carbs-raman/carbs.npz")["D"]),
        "Samson": scene_of(loadmat(options.data / "samson/Samson.mat")["V"].T.reshape(95, 95, -1)),
        "five dyes": Scene(open_cube(next((options.data / "lambda-5dye-lsm").glob("38_*")))),
    }
    for name, scene in scenes.items():
        found = Study([scene]).rank()
        print(f"{name}: {found.components}, of {found.above_noise} above the noise", *found.evidence(), sep="\n  ")


def trilinear(options: argparse.Namespace) -> None:
    """Find three amino acids in two mixtures, beside TensorLy. Set OPENBLAS_NUM_THREADS and MKL_NUM_THREADS to 1."""
    from tensorly.decomposition import non_negative_parafac, non_negative_parafac_hals

    pure = amino_acids(options.data, slice(3)).load()[:, 0]
    mixed = amino_acids(options.data, slice(3, None))
    tensor = mixed.load().astype(float).reshape(2, 201, 61)

    def peer(function: Callable[..., Any], **settings: Any) -> Callable[[int], np.ndarray]:
        def spectra(seed: int) -> np.ndarray:
            _, (_, emission, excitation) = function(tensor, 3, random_state=seed, **settings)
            return np.einsum("mk,xk->kmx", emission, excitation).reshape(3, -1)

        return spectra

    def own(**settings: Any) -> Callable[[int], np.ndarray]:
        return lambda seed: unmix_mcr(mixed, components=3, trilinear=True, seed=seed, **settings).unmixing.spectra

    for name, find in {
        "hsqtool": own(),
        "hsqtool --no-ambiguity": own(ambiguity=False),
        "TensorLy HALS": peer(non_negative_parafac_hals),
        "TensorLy HALS, to convergence": peer(non_negative_parafac_hals, n_iter_max=2000),
        "TensorLy multiplicative": peer(non_negative_parafac),
    }.items():
        seconds = []
        worst = []
        for seed in range(9):
            start = time.process_time()
            spectra = find(seed)
            seconds.append(time.process_time() - start)
            worst.append(paired_angles_deg(pure, spectra).max())
        print(f"{name}: {1000 * np.median(seconds):.0f} ms of CPU, worst angle {min(worst):.1f} to {max(worst):.1f}")


def controls(options: argparse.Namespace) -> None:
    """Make a library from five single-stain stacks, and unmix each of them and the stack that has all five."""
    folder = options.data / "lambda-5dye-lsm"
    members = [Member(open_cube(path), {"name": path.stem[9:]}) for path in sorted(folder.glob("spectral*"))]
    library = library_from_controls(members)
    for index, (member, spectrum) in enumerate(zip(members, library.load()[:, 0], strict=True)):
        found = [entry["total"] for entry in unmix_mcr(member.cube, library=library).figures["components"]]
        peak_nm = library.meta.wavelength_nm[spectrum.argmax()]
        print(
            f"{member.labels['name']}: peak {peak_nm:.0f} nm, {found[index] / np.abs(found).sum():.1%} to its own stain"
        )
    mixture = open_cube(next(folder.glob("38_*")))
    pixels = mixture.load().reshape(-1, mixture.shape[2])
    summed = pixels[np.isfinite(pixels).all(1)].sum(0, dtype=float)
    left = summed - summed @ np.linalg.pinv(library.load()[:, 0]) @ library.load()[:, 0]
    print(f"all five: {np.linalg.norm(left) / np.linalg.norm(summed):.1%} of the summed spectrum is left")


def main() -> None:
    parts = {
        part.__name__: part
        for part in (
            tumour,
            mouse,
            ranges,
            learning,
            counts,
            totals,
            libraries,
            public,
            archetypes,
            rank,
            trilinear,
            controls,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path())
    options = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
