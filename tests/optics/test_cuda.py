"""The CUDA path, as far as it can be tested without a GPU."""

import json
import pickle
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda
from support import refused, shell

from hsqtool.cube.errors import DataError
from hsqtool.optics import tracer
from hsqtool.optics._kernel import cpu, gpu
from hsqtool.optics._kernel.records import Photons
from hsqtool.optics.media import layered
from hsqtool.optics.plan import Plan
from hsqtool.optics.probe import Source
from hsqtool.optics.simulate import simulate

MEDIUM = layered(n=1.4, g=0.5, mua_per_mm=1, mus_per_mm=5)
SCENE = "[[layer]]\nthickness_mm = 1\nn = 1.4\nmua_per_mm = 1\n"


def test_simulated_gpu_traces_the_same_photons_as_the_cpu():
    """A photon's random numbers depend on its number alone, so the results differ by rounding, not by noise."""
    shell(f"NUMBA_ENABLE_CUDASIM=1 '{sys.executable}' '{Path(__file__).with_name('simulated_gpu.py')}' both")
    on_cpu, on_gpu = pickle.loads(Path("both").read_bytes())
    assert len(on_gpu) == 14
    for job, figures in on_cpu.items():
        for name in figures.keys() - {"method"}:
            assert np.any(figures[name]) or name.startswith(("cut_off", "specular")), (job, name)
            np.testing.assert_allclose(on_gpu[job][name], figures[name], rtol=1e-3, atol=1e-6, err_msg=f"{job} {name}")


@pytest.mark.skipif(not cuda.cudadrv.nvvm.is_available(), reason="needs the CUDA toolkit, or the cuda extra")
def test_kernel_compiles_to_ptx(monkeypatch):
    monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    run = tracer.Tracer(MEDIUM, Source(), Plan())
    photons, drawn = Photons(1, 0, np.zeros(0, np.int64), np.zeros(0, np.int64), 1), np.zeros(4, np.int32)
    arguments = (run.setup, run.tables, gpu.with_copies(run.empty_tallies(), 4), photons, drawn)
    types = tuple(map(gpu._trace_photons.typeof_pyval, arguments))
    ptx, _ = cuda.compile_ptx(gpu.trace_photons, types, cc=(9, 0), device=False, **gpu.OPTIONS)
    assert ".entry" in ptx and re.search(r"(atom|red)\S*\.add\.f64", ptx)
    assert ".local" not in ptx  # the photon stays in registers


@pytest.mark.parametrize("fault", ["photons", "light", "nan"])
def test_a_device_that_loses_photons_or_light_is_caught(fault, monkeypatch):
    sound = cpu.trace

    def faulty(setup, tables, tallies, photons):
        sound(setup, tables, tallies, photons._replace(total=max(0, photons.total - (fault == "photons"))))
        tallies.losses[:] *= {"photons": 1, "light": 0.9999, "nan": np.nan}[fault]

    simulate(MEDIUM, plan=Plan(1000))
    monkeypatch.setattr(cpu, "trace", faulty)
    with pytest.raises(DataError, match="of 1,000 photons"):
        simulate(MEDIUM, plan=Plan(1000))


def test_auto_keeps_to_the_cpu_and_cuda_needs_a_gpu():
    Path("scene.toml").write_text(SCENE)
    shell("NUMBA_ENABLE_CUDASIM=1 hsqtool mc-simulate scene.toml -o r.h5 --report r.json")  # as if there were one
    assert json.loads(Path("r.json").read_text())["device"] == "cpu"
    assert "no CUDA GPU" in refused("CUDA_VISIBLE_DEVICES= HSQTOOL_DEVICE=cuda hsqtool mc-simulate scene.toml -o r.h5")
