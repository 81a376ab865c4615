"""Measure the CUDA paths against their targets for an H100, in one run.

    python benchmarks/gpu.py DEMO_FOLDER [--rehearse]

DEMO_FOLDER is examples/demo/out after `make demo`. Times are on the wall clock. Training's includes
start-up; the others are taken after compiling, and include transfers and the host's share of the work.
--rehearse tries this script itself, with small jobs on the CPU; its figures mean nothing.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from monte_carlo import SPECTRA, seconds, spectrum_scene

from hsqtool.cube.model import read_model
from hsqtool.cube.settings import parse_toml
from hsqtool.optics.media import layered
from hsqtool.optics.plan import Plan
from hsqtool.optics.probe import Grid
from hsqtool.optics.scene import Scene
from hsqtool.optics.simulate import simulate
from hsqtool.quantify.predict import Predictor
from hsqtool.quantify.study import read_study

GPU_MCML_PHOTONS_PER_S = 4.5e8
TISSUE = layered(thickness_mm=12, n=1.34, g=0.9, mua_per_mm=0.1, mus_per_mm=10, n_above=1.46)
PUBLISHED = {  # diffuse reflectance, transmittance, and how far the source can be trusted
    "van de Hulst": (layered(thickness_mm=0.2, n=1, g=0.75, mua_per_mm=1, mus_per_mm=9), 0.09739, 0.66096, 5e-4),
    "Giovanelli": (layered(n=1.5, g=0, mua_per_mm=1, mus_per_mm=9), 0.2200, 0, 6e-4),
    "MCML's manual": (
        layered(thickness_mm=[1, 1, 2], n=1.37, g=[0.9, 0, 0.7], mua_per_mm=[0.1, 0.1, 0.2], mus_per_mm=[10, 1, 1]),
        *(0.2375, 0.0965, 1.2e-3),
    ),
}
shortfalls = []


def show(label, value, *, least=-np.inf, most=np.inf):
    met = least <= value <= most
    shortfalls.extend([label] * (not met))
    target = f"at least {least:g}" if np.isfinite(least) else f"at most {most:g}"
    print(f"{'ok' if met else 'SHORT':5} {label}: {value:.3g} ({target})", flush=True)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def accuracy(plan):
    for name, (medium, *published, tolerance) in PUBLISHED.items():
        totals = simulate(medium, plan=plan).totals
        found = [totals[key].value[0] for key in ("diffuse_reflectance", "transmittance")]
        show(f"difference from {name}", np.abs(np.subtract(found, published)).max(), most=tolerance)
    plans = plan, plan.replace(device="cpu", seed=1)
    ours, cpu = (simulate(medium, grid=Grid(depths=40, radii=50, angles=1), plan=each).maps for each in plans)
    for name in ("absorbed", "reflected", "transmitted"):
        difference = np.abs(getattr(ours, name) - getattr(cpu, name)).sum() / getattr(cpu, name).sum()
        show(f"grid of {name} light against the CPU", difference, most=0.02)
    scene = parse_toml(spectrum_scene(450, 700), Scene, "scene")
    for method in ("direct", "condensed"):
        ours, cpu = (simulate(scene.cases().media[4::7], probe=scene.probe, plan=each, method=method) for each in plans)
        rms = np.sqrt(np.mean((ours.fibres.value / cpu.fibres.value - 1) ** 2))
        show(f"{method} fibres against the CPU, RMS", rms, most=0.02)


def photon_speed(plan):
    result, taken = timed(simulate, TISSUE, plan=plan.replace(photons=100 * plan.photons))
    show("photons a second", result.photons[0] / taken, least=GPU_MCML_PHOTONS_PER_S)
    like_mcml = simulate(TISSUE, plan=plan.replace(roulette_weight=1e-4))  # has GPU-MCML's variance for each photon
    ours, theirs = (run.totals["diffuse_reflectance"].error[0] ** 2 for run in (result, like_mcml))
    peer_seconds = plan.photons * theirs / ours / GPU_MCML_PHOTONS_PER_S
    show("time to equal error in reflectance, over GPU-MCML's", taken / peer_seconds, most=0.5)


def spectra(plan):
    for first, last in SPECTRA:
        scene = parse_toml(spectrum_scene(first, last), Scene, "scene")
        until_met = plan.replace(target_error=0.01, max_photons=500 * plan.photons)
        result, taken = timed(simulate, scene.cases().media, probe=scene.probe, plan=until_met)
        show(f"26 wavelengths, {first}-{last} nm, seconds", taken, most=2)
        show("  their largest relative error", result.fibres.relative_error.max(), most=0.01)


def networks(demo, rehearse):
    phantoms, device = demo / "phantoms/phantoms.csv", "cpu:0" if rehearse else "cuda"
    options = ["--device", "cpu", "--epochs", "1"] if rehearse else ["--device", "cuda"]
    with tempfile.TemporaryDirectory() as folder:
        taken = seconds(sys.executable, "-m", "hsqtool", "train", phantoms, *options, "-o", f"{folder}/model.h5")
        models = {"GPU": read_model(f"{folder}/model.h5"), "CPU": read_model(demo / "model.h5")}
    show("training with defaults, seconds", taken, most=60)
    error = {place: model.details["scores"]["validation_mae_uM"]["full"] for place, model in models.items()}
    show("its validation error over the CPU's", error["GPU"] / error["CPU"], most=1.25)
    pixels = [spectra[::16] for spectra in read_study(phantoms).pixels[:2]]
    for place, model in models.items():
        for network in ("compact", "full"):
            host = Predictor.from_file(model, network)
            expected, found = (each.pixels(*pixels, max_novelty=np.inf)[:, 0] for each in (host, host.on(device)))
            difference = np.max(np.abs(found - expected) / np.maximum(np.abs(expected), 1))
            show(f"{network} network trained on the {place}, difference between devices", difference, most=1e-3)
    count, predictor = 10_000 if rehearse else 10_000_000, host.on(device)
    pixels = [np.resize(spectra, (count, spectra.shape[1])) for spectra in pixels]
    show("full network, pixels a second", count / min(timed(predictor.pixels, *pixels)[1] for _ in range(2)), least=2e7)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("demo", type=Path)
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    plan = Plan(10_000) if arguments.rehearse else Plan(20_000_000, device="cuda")
    print(f"starting and compiling: {timed(simulate, TISSUE, plan=plan.replace(photons=1000))[1]:.1f} s")
    for part in (accuracy, photon_speed, spectra):
        part(plan)
    networks(arguments.demo, arguments.rehearse)
    sys.exit(bool(shortfalls))


if __name__ == "__main__":
    main()
