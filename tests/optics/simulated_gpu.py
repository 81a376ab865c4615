"""Runs every kind of job on the CPU and under numba's CUDA simulator, and pickles the pairs of results.

test_cuda.py starts this with NUMBA_ENABLE_CUDASIM=1, which numba reads only on import.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from hsqtool.optics._kernel import gpu
from hsqtool.optics.condensed import path_tracer
from hsqtool.optics.fluorescence import fluorescence
from hsqtool.optics.geometry import Inclusion, Shape
from hsqtool.optics.media import layered
from hsqtool.optics.phase import phase_table
from hsqtool.optics.plan import Plan
from hsqtool.optics.probe import Grid, Probe, Source
from hsqtool.optics.resolved import DepthBins, Resolve, TimeBins
from hsqtool.optics.simulate import simulate
from hsqtool.optics.splitting import accepted_branches
from hsqtool.optics.tracer import Tracer

PROBE = Probe(separations_mm=[0, 0.5], core_diameter_mm=0.5, na=1.2)
STACK = {"thickness_mm": [0.3, 0.6], "mus_per_mm": [2, 3], "n_above": 1.46}
SETS = layered(**STACK, n=1.4, g=0.2, mua_per_mm=[[0.5, 1], [2, 0.4]])
MIXED = layered(
    **STACK, n=[1.3, 1.5], g=-0.3, mua_per_mm=[1, 0.5], phase=[0, -1], phase_tables=phase_table([0, 180], [3, 1])[0]
)
WELL = layered(
    thickness_mm=0.6, n=[1.3, 1.6], g=0.2, mua_per_mm=[0.5, 2.7], mus_per_mm=3, n_above=1.46,
    shape=Shape(0.8, (Inclusion("sphere", 0.35, -0.1),)),
)  # fmt: skip
SOURCES = [
    *(Source(kind=kind) for kind in ("pencil", "wide-field", "diffuse")),
    *(Source(kind=kind, diameter_mm=0.4) for kind in ("flat", "gaussian")),
    PROBE.source,
]


def direct(source, plan, media=MIXED, resolve=None):
    grid = Grid(dz_mm=0.25, dr_mm=0.3, depths=3, radii=3, angles=2)
    probe = None if source.is_wide else PROBE
    result = simulate(media, source=source, probe=probe, grid=grid, resolve=resolve, plan=plan)
    maps = {name: getattr(result.maps, name) for name in ("absorbed", "path_mm", "reflected", "transmitted")}
    if result.maps.on_axis:
        maps["on_axis"] = result.maps.on_axis[0].light.value
    return result.figures() | maps | {name: tally.value for name, tally in result.resolved.items()}


def glow(probe, plan, media=SETS):
    found = fluorescence(media[0], media[-1], [0.1, 0.2], probe=probe, plan=plan)
    return {"by_layer": found.by_layer.value, "error": found.total.error}


def branches(plan):
    tracer = Tracer(SETS[0], PROBE.source, plan, aperture=PROBE.na, forks_mm=[0.4, 0.7])
    return {"numbers": (found := accepted_branches(tracer, range(16))).numbers, "branches": found.branches}


def jobs(plan):
    resolve = Resolve(TimeBins(dt_ps=2, times=4), sampling=DepthBins(dz_mm=0.2, depths=3))
    return {source.kind: direct(source, plan) for source in SOURCES} | {
        "condensed": simulate(SETS, plan=plan, method="condensed").figures(),
        "condensed probe": simulate(SETS, probe=PROBE, plan=plan, method="condensed").figures(),
        "paths": vars(path_tracer(SETS[0], [0.1, 0.3], probe=PROBE, plan=plan, patience=4)(range(1000, 1048))),
        "branches": branches(plan),
        "fluorescence": glow(None, plan),
        "probe fluorescence": glow(PROBE, plan),
        "well": direct(Source(kind="gaussian", diameter_mm=1.5), plan, WELL, resolve),
        "well fluorescence": glow(PROBE, plan, WELL),
    }


if __name__ == "__main__":
    np.seterr(all="ignore")
    gpu.THREADS_PER_BLOCK, gpu.MIN_BLOCKS, gpu.MAX_BLOCKS = 2, 3, 3  # each is a Python thread here
    results = [jobs(Plan(48, roulette_weight=0.2, device=device, threads=2)) for device in ("cpu", "cuda")]
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))
