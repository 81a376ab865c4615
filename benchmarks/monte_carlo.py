"""Time mc-simulate against MCML, and condensed runs against separate ones. Start-up is included.

Usage: python benchmarks/monte_carlo.py PATH_TO_MCML [--small] [mcml] [shapes] [spectrum] [table]

--small tries every part in seconds. Its figures are mostly start-up.
"""

import json
import shlex
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from timing import once

COMMAND = [sys.executable, "-m", "hsqtool", "mc-simulate"]
SMALL = "--small" in sys.argv
FEWER = 50 if SMALL else 1
SCENES = {  # photons, and layers as n mua mus g d in cm
    "thin": (200_000_000, ["1.4 1 100 0.9 0.02"]),
    "thick": (20_000_000, ["1.34 1 100 0.9 1e8"]),
    "20 layers": (15_000_000, ["1.37 1 100 0.9 0.02", "1.45 3 200 0.8 0.01"] * 10),
    "high albedo": (500_000, ["1.33 0.015 707.7 0.87 100"]),
}
TWO_LAYERS = """n_above = 1.46
{}
[probe]
[[layer]]
thickness_mm = 0.22
n = 1.34
g = 0.9
{}
[[layer]]
thickness_mm = inf
n = 1.34
g = 0.9
{}
"""
SPECTRA = {(350, 600): "40%" if SMALL else "4%"}  # separate runs take a minute of CPU time for 4%
SPECTRUM_LAYERS = (
    "mua_per_mm = {value = 0.3, power = 1, at_nm = 500}\nmusp_per_mm = {value = 0.65, power = 0.5, at_nm = 500}",
    "haemoglobin_mg_per_ml = 1.8\nsaturation = 0.8\nmusp_per_mm = {value = 2.3, power = 0.5, at_nm = 500}",
)
TISSUE = "n = 1.4\ng = 0.9\nmua_per_mm = 0.1\nmus_per_mm = 10\n"
SPOT = f"[source]\nkind = 'flat'\ndiameter_mm = 8\n[grid]\n[[layer]]\nthickness_mm = inf\n{TISSUE}"
SWEEP = """sweep.mua_per_mm = {first = 0.001, last = 2.5, count = 12}
sweep.musp_per_mm = {first = 0.1, last = 5, count = 12}"""


def spectrum_scene(first_nm, last_nm):
    return TWO_LAYERS.format(f"wavelength_nm = {{first = {first_nm}, last = {last_nm}, count = 26}}", *SPECTRUM_LAYERS)


def seconds(*command):
    return once(shlex.join(map(str, command))).seconds


def mci(photons, layers):
    lines = ["1.0", "1", "run.mco A", str(photons), "0.01 0.01", "100 100 30", str(len(layers)), "1", *layers, "1"]
    return "\n".join(lines) + "\n"


def rate(program, photons, layers):
    """Return photons a second, and the diffuse reflectance."""
    Path("run.mci").write_text(mci(photons, layers))
    taken, totals = seconds(*program, "run.mci"), Path("run.mco").read_text().split("\nRAT")[1]
    return photons / taken, totals.splitlines()[2].split()[0]


def against_mcml(mcml):
    for name, (photons, layers) in SCENES.items():
        peer, peer_rd = rate([mcml], photons // FEWER // 100, layers)
        ours, our_rd = rate(COMMAND, photons // FEWER, layers)
        one_core, _ = rate([*COMMAND, "--threads", 1], photons // FEWER, layers)
        print(f"{name}: {ours:.3g} photons/s, {ours / peer:.0f}x MCML's {peer:.3g}; Rd {our_rd} and {peer_rd}")
        print(f"  on one core: {one_core:.3g} photons/s, {one_core / peer:.0f}x")
        if name == "thick":
            print(f"  in time to an equal error in Rd: {ours / peer / photons_for_equal_error(layers):.0f}x")


def photons_for_equal_error(layers):
    """Return what the earlier roulette costs. MCML's variance is taken as that of this kernel with MCML's roulette."""
    Path("run.mci").write_text(mci(1_000_000 // FEWER, layers))
    errors = []
    for weight in (0.01, 1e-4):
        seconds(*COMMAND, "run.mci", "--roulette-weight", weight, "--report", "r.json")
        errors += json.loads(Path("r.json").read_text())["runs"][0]["diffuse_reflectance_standard_error"]
    return (errors[0] / errors[1]) ** 2


def shapes():
    scenes = {
        "flat": SPOT,
        "a tumour": f"{SPOT}[[inclusion]]\nshape = 'sphere'\nradius_mm = 2\ntop_mm = 1\n{TISSUE}",
        "a well": f"radius_mm = 5\n{SPOT}",
    }
    for name, scene in scenes.items():
        Path("scene.toml").write_text(scene)
        photons = 20_000_000 // FEWER
        print(f"{name}: {photons / seconds(*COMMAND, 'scene.toml', '--photons', photons, '-o', 'r.h5'):.3g} photons/s")


def spectrum():
    [((first, last), target)] = SPECTRA.items()
    Path("scene.toml").write_text(spectrum_scene(first, last))
    taken = {}
    for method in ("condensed", "direct"):
        options = ("--target-error", target, "--method", method, "--report", "r.json")
        taken[method] = seconds(*COMMAND, "scene.toml", "-o", "r.h5", *options)
        most = max(json.loads(Path("r.json").read_text())["photons"])
        print(f"{first}-{last} nm to {target}, {method}: {taken[method]:.1f} s, up to {most:.3g} photons")
    print(f"condensed is {taken['direct'] / taken['condensed']:.1f}x sooner")


def table():
    photons = 6_000_000 // FEWER
    Path("scene.toml").write_text(TWO_LAYERS.format(f"photons = {photons}", SWEEP, SWEEP))
    print(f"20,736 two-layer sets from {photons:,} photons: {seconds(*COMMAND, 'scene.toml', '-o', 'r.h5'):.1f} s")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    program = str(Path(sys.argv[1]).resolve())
    parts = {"mcml": lambda: against_mcml(program), "shapes": shapes, "spectrum": spectrum, "table": table}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rate(COMMAND, 10, SCENES["thin"][1])  # compiles
        for part in [word for word in sys.argv[2:] if word != "--small"] or parts:
            parts[part]()
