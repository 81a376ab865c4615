"""Killed scans and full disks. The real command runs on DemoCamera, with its shutter calls copied to a file."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import mm_test_adapters
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import load_h5, refused, shell

from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.output.acquisition import AcquisitionWriter
from hsqtool.cube.reader import open_cube

ADAPTERS = mm_test_adapters.device_adapter_path()
RIG = f"""
micromanager = {{adapters = '{ADAPTERS}', configuration = '{ADAPTERS}/MMConfig_demo.cfg'}}
detector = {{driver = "micromanager", shape = [512, 512], discard_after_change = 0}}
emission = {{driver = "micromanager", device = "Z", property = "Position", settle_ms = 0}}
light.laser = {{driver = "micromanager", shutter = "White Light Shutter"}}
scan = [{{name = "f", light = "laser", emission_nm = {{first = 1, last = 100, step = 1}}, exposure_ms = 1}}]
"""
WATCHED = """
import os, time, numpy as np, pymmcore
from hsqtool.cli import main
core, count = pymmcore.CMMCore, iter(range(1, 1000))
switch = core.setShutterOpen
def watched(api, name, on):
    if os.path.exists("hung"):
        time.sleep(0.3)  # time for a second signal
    switch(api, name, on)
    if name == "White Light Shutter":
        with open("shutter", "w") as file:
            file.write(str(api.getShutterOpen(name)))
def image(api):
    if (number := next(count)) == 6:
        time.sleep(0.3)
        open("hung", "w").close()
        time.sleep(100)
    return np.full((512, 512), number, np.uint16)
pymmcore.CMMCore = type("Watched", (core,), {"setShutterOpen": watched, "getImage": image})
main()
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGKILL"])
def test_a_killed_scan_leaves_its_finished_bands_and_no_light(name):
    Path("rig.toml").write_text(RIG)
    number, deadline = getattr(signal, name), time.monotonic() + 60
    command = [sys.executable, "-c", WATCHED, "acquire", "rig.toml", "--only", "sample_f", "-o", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not Path("hung").exists():
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.01)
        while attribute("finished_bands") < 5:
            assert time.monotonic() < deadline
        assert Path("shutter").read_text() == "True"
        process.send_signal(signal.SIGTSTP)
        for _ in range(2):
            process.send_signal(number)
            time.sleep(0.1)
        message = process.communicate(timeout=30)[1]
    assert process.returncode in (128 + number, -number) and "Traceback" not in message
    assert Path("shutter").read_text() == str(name == "SIGKILL")  # which is why this is no interlock
    with pytest.raises(DataError, match="did not finish"):
        open_cube("out/sample_f.h5")
    saved = open_cube("out/sample_f.h5", salvage=True)
    np.testing.assert_array_equal(saved.read(), np.broadcast_to(np.arange(1, 6), (512, 512, 5)))
    if name == "SIGKILL":
        assert "--salvage" in refused("hsqtool calibrate out/sample_f.h5 --dark 0 -o f.h5")
        shell("hsqtool convert out/sample_f.h5 --salvage -o saved.h5")
        assert load_h5("saved.h5", "wavelength_nm").tolist() == [1, 2, 3, 4, 5]


def attribute(key):
    with h5py.File("out/sample_f.h5", locking=False) as file:
        return file.attrs[key]


@settings(max_examples=15)
@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 2, 70]), st.booleans(), st.sampled_from(["u1", "f4"]))
def test_the_file_is_readable_after_every_part(tmp_path_factory, rows, columns, bands, by_rows, dtype):
    folder = tmp_path_factory.mktemp("parts")
    data = np.random.default_rng(0).integers(255, size=(rows, 1 if by_rows else columns, bands)).astype(dtype)
    meta = Meta(wavelength_nm=400.0 + np.arange(bands), history=({"command": "acquire"},))
    writer = AcquisitionWriter(folder / "a.h5", data.shape, dtype, meta, by_rows=by_rows, log=["n"])
    for count, part in enumerate(data if by_rows else data.transpose(2, 0, 1), 1):
        writer.append(part, {"n": count})
        if count < 4 or count > 64:
            saved = open_cube(shutil.copy(folder / "a.h5", folder / f"{count}.h5"), salvage=True)
            np.testing.assert_array_equal(saved.read(), data[:count] if by_rows else data[..., :count])
    writer.close()
    np.testing.assert_array_equal(open_cube(folder / "a.h5").read(), data)
    assert load_h5(folder / "a.h5", "log")["n"].tolist() == list(range(1, count + 1))
    with pytest.raises(FileExistsError):
        AcquisitionWriter(folder / "a.h5", data.shape, dtype, meta, by_rows=by_rows)
    np.testing.assert_array_equal(load_h5(folder / "a.h5"), data)


def test_a_disk_that_fills_leaves_the_finished_bands_and_no_light(run, monkeypatch, left_open):
    calls, sync = iter(range(1000)), os.fsync

    def filling(descriptor):
        if next(calls) >= 5:  # the layout, the folder, then three bands
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    with pytest.raises(DataError, match="No space left"):
        run(RIG, only=["sample_f"])
    assert (attribute("complete"), open_cube("out/sample_f.h5", salvage=True).shape) == (0, (512, 512, 3))
    assert left_open == [[]]


def test_too_little_space_shows_before_the_scan():
    Path("rig.toml").write_text(RIG)
    Path("out").mkdir()
    assert "too large" in refused("ulimit -f 1000; hsqtool acquire rig.toml --only sample_f -o out")
    Path("rig.toml").write_text(RIG.replace("[512, 512]", "[100000, 100000]").replace("last = 100", "last = 9000"))
    assert "MB free, but the run needs" in refused("hsqtool acquire rig.toml -o out/new/day1")
    assert not list(Path("out").iterdir())
