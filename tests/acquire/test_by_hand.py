"""Lights, fibres and cameras that the operator works."""

import os
import pty
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import ENVIRONMENT, load_h5

from hsqtool.cube.errors import DataError
from hsqtool.cube.reader import open_cube
from hsqtool.prepare import calibrate

PROBE = """
detector = {driver = "seabreeze", serial = "S1", range_nm = [410, 480]}
fibre_switch = {driver = "manual", settle_ms = 0}
light.blue = {driver = "manual", wavelength_nm = 405, settle_ms = 0}
light.uv = {driver = "manual", wavelength_nm = 365, settle_ms = 0}
scan = [{name = "f", light = ["uv", "blue"], separation_mm = [0.5, 1], exposure_ms = [2, 4, 6, 8], frames = 2}]
"""
CAMERA = """
samples = ["a", "b"]
light.lamp = {driver = "manual", settle_ms = 0}
scan = [{name = "r", light = "lamp", exposure_ms = 5, max_saturated = 0.5, reference_frames = 1}]
[detector]
driver = "manual"
file = "frame.tif"
shape = [5, 3]
saturation_level = 100
wavelength_polynomial = [500, 10]
fibre = [{rows = [3, 5], separation_mm = 1}, {rows = [0, 2], separation_mm = 2}]
"""


@pytest.fixture
def spectrometer(plug_in):
    return plug_in()


def test_several_leds_and_fibres_give_fresh_labelled_spectra(run, spectrometer):
    run(PROBE, prompt=spectrometer.obey)
    cube = calibrate.fluorescence(open_cube("out/sample_f.h5"), dark=open_cube("out/f_dark.h5"))
    np.testing.assert_allclose(cube.load()[:, 0], np.outer([2000, 1000, 6000, 3000], np.ones(8)), 1e-6)
    assert cube.meta.row_label["excitation_nm"].tolist() == [365, 365, 405, 405]
    assert cube.meta.row_label["separation_mm"].tolist() == [0.5, 1, 0.5, 1]
    assert not spectrometer.is_open and not spectrometer.lights


def test_an_exposure_that_the_spectrometer_cannot_do_is_refused(run, spectrometer):
    with pytest.raises(DataError, match=r"1 to 10000 ms, not 0\.5"):
        run(PROBE.replace("[2, ", "[0.5, "), prompt=spectrometer.obey)


def test_an_absent_operator_times_out_and_is_warned(run, spectrometer, caplog):
    def leave(instruction):
        time.sleep(3 * (instruction == "Switch uv on"))

    with pytest.raises(DataError, match="no answer within"):
        run("operator_timeout_s = 0.1\n" + PROBE, prompt=leave)
    assert "SWITCH IT OFF. [light.uv]" in caplog.text and "light.blue" not in caplog.text


def test_camera_rows_become_fibre_spectra_and_an_old_file_is_not_taken(run):
    said = []

    def operator(instruction):
        said.append(instruction)
        if "no new file" in instruction:
            tifffile.imwrite("frame.tif", np.array([[1, 2, 3], [3, 4, 100], [99] * 3, [10] * 3, [20] * 3], np.uint16))
            os.utime("frame.tif", (len(said), len(said)))

    run(CAMERA, prompt=operator)
    np.testing.assert_array_equal(load_h5("out/b_r.h5")[:, 0], [[15, 15, 15], [2, 3, np.nan]])
    assert load_h5("out/b_r.h5", "wavelength_nm").tolist() == [500, 510, 520]
    assert [text for text in said if "frame" not in text] == [
        "Switch lamp off",
        *(text for name in "ab" for text in (f"Put {name} in place", "Switch lamp on", "Switch lamp off")),
    ]


def test_prompts_use_the_terminal():
    Path("rig.toml").write_text(CAMERA)
    command = ["hsqtool", "acquire", "rig.toml", "-o", "out"]
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "env": ENVIRONMENT, "start_new_session": True}
    assert b"needs an answer at a terminal" in subprocess.run(command, **quiet).stderr
    master, slave = pty.openpty()
    name, shown = os.ttyname(slave), b""
    with subprocess.Popen(["bash", "-c", f'exec 3<> {name}; exec "$@"', "-", *command], **quiet) as process:
        for expected, key in ((b"Switch lamp off, then press Enter: ", b"\n"), (b"Put a in place, then", b"\x03")):
            while expected not in shown:
                shown += os.read(master, 100)
            os.write(master, key)
    assert process.returncode == 130
    os.close(master)
    os.close(slave)


def test_a_cameras_binning_and_pixel_size_are_recorded(run):
    def operator(instruction):
        tifffile.imwrite("frame.tif", np.ones((5, 3), np.uint16))
        os.utime("frame.tif", (next(clock),) * 2)

    clock = iter(range(1, 1000))
    imager = CAMERA.partition("wavelength_polynomial")[0] + "binning = 4\ngain = 2\npixel_size_mm = 0.3\n"
    run(imager, prompt=operator)
    meta = open_cube("out/a_r.h5").meta
    assert (meta.pixel_size_mm, meta.sensor_pixels, meta.gain.tolist()) == (0.3, 16, [32])
