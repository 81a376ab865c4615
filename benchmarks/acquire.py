"""Time a scan of the HS-QFNet paper's size: 31 bands of 5472 x 3648, each with 400 ms of tuning and 200 ms of exposure.

    python benchmarks/acquire.py

The camera is Micro-Manager's DemoCamera, which waits out each exposure and hands over a blank frame. The peer is a
bare pymmcore loop that checks and saves nothing. Needs 1.3 GB of TMPDIR.
"""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

import h5py
import mm_test_adapters
import numpy as np
import pymmcore

BANDS, TUNING_S, EXPOSURE_S = 31, 0.4, 0.2
ADAPTERS = mm_test_adapters.device_adapter_path()
CAMERA = {"OnCameraCCDXSize": 5472, "OnCameraCCDYSize": 3648, "FastImage": 1}
RIG = f"""
detector = {{driver = "micromanager", shape = [3648, 5472]}}
emission = {{driver = "micromanager", device = "Z", property = "Position", settle_ms = {TUNING_S * 1e3}}}
light.laser = {{driver = "micromanager", shutter = "White Light Shutter"}}
[micromanager]
adapters = '{ADAPTERS}'
configuration = '{ADAPTERS}/MMConfig_demo.cfg'
properties.Camera = {{{", ".join(f"{key} = {value}" for key, value in CAMERA.items())}}}
[[scan]]
name = "f"
light = "laser"
emission_nm = {{first = 1, last = {BANDS}, step = 1}}
exposure_ms = {EXPOSURE_S * 1e3}
"""


def show(label, seconds):
    print(f"{label:44} {seconds * 1e3:6.1f} ms a band {seconds / (TUNING_S + EXPOSURE_S) - 1:+6.1%}")


def bare_loop(bands=8):
    core = pymmcore.CMMCore()
    core.enableStderrLog(False)
    core.setDeviceAdapterSearchPaths([str(ADAPTERS)])
    core.loadSystemConfiguration(f"{ADAPTERS}/MMConfig_demo.cfg")
    core.setAutoShutter(False)
    for key, value in CAMERA.items():
        core.setProperty("Camera", key, str(value))
    core.setExposure(EXPOSURE_S * 1e3)
    start = time.perf_counter()
    for _ in range(bands):
        time.sleep(TUNING_S)
        core.snapImage()
        core.getImage()
    return (time.perf_counter() - start) / bands


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = ["hsqtool", "acquire", "--only", "sample_f", "-o", folder]
        subprocess.run(command, input=RIG, text=True, check=True, stdout=subprocess.DEVNULL)
        show("acquire, with start-up and the last sync", (time.perf_counter() - started) / BANDS)
        with h5py.File(Path(folder, "sample_f.h5")) as file:
            show("acquire, from band to band", np.diff(file["log"]["time_s"][1:]).mean())
    show("peer: a bare loop", bare_loop())
    print(f"peak memory {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB")
