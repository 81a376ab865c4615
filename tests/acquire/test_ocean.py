"""Ocean spectrometers: fresh spectra, true exposures, clipping and non-linearity."""

import time
from pathlib import Path

import numpy as np
import pytest
import seabreeze.spectrometers
from ocean_stand_in import BASELINE, MODELS
from support import load_h5

from hsqtool.cube.errors import DataError
from hsqtool.cube.reader import open_cube
from hsqtool.prepare.calibration import calibrate

DROOPING = (0.98, 1.5e-6, -5e-11)  # 0.99 at 15,000 counts and 0.86 at full scale


@pytest.fixture
def measure(run):
    def measure(device, exposure_ms, *, counts_per_ms=100, detector="", scan=""):
        """Scan with each exposure in turn, and return the calibrated counts per ms at each."""
        device.counts_per_us = {"uv": counts_per_ms / 1e3}
        steps = len(exposure_ms) if isinstance(exposure_ms, list) else 1
        device.figures = run(
            f"""
            detector = {{driver = "seabreeze", serial = "S1", range_nm = [410, 500]{detector}}}
            light.uv = {{driver = "manual", settle_ms = 0}}
            [[scan]]
            name = "f"
            light = {["uv"] * steps}
            exposure_ms = {exposure_ms!r}
            reference_frames = 1
            {scan}
            """,
            prompt=device.obey,
        )
        return np.asarray(calibrate("out/sample_f.h5", dark="out/f_dark.h5"))[:, 0, 0]

    return measure


def test_a_qe_pros_buffer_is_emptied_before_each_step(plug_in, measure):
    assert measure(plug_in("QE-PRO"), [10, 20], counts_per_ms=1000) == pytest.approx([1000, 1000])


def test_a_qe_pro_clips_at_200_000(plug_in, measure):
    found = measure(plug_in("QE-PRO"), [190, 210], counts_per_ms=1000, scan="max_saturated = 1")
    np.testing.assert_allclose(found, [1000, np.nan])


def test_a_qe_pro_is_refused_on_the_backend_that_cannot_empty_it(plug_in, measure):
    device = plug_in("QEPRO")
    with pytest.raises(DataError, match='remove backend = "pyseabreeze"'):
        measure(device, 10, detector=', backend = "pyseabreeze"')
    assert not device.is_open


@pytest.mark.parametrize("model", [model for model in MODELS if "PRO" not in model])
def test_the_exposure_that_the_device_makes_is_the_one_recorded(plug_in, measure, model):
    device = plug_in(model)
    assert measure(device, device.shortest / 1e3 + 0.909) == pytest.approx([100], rel=1e-5)
    assert device.figures["exposure_ms"] == {"f": [device.micros / 1e3]}


@pytest.mark.parametrize(("model", "counts_per_ms"), [("USB2000", 400), ("QE-PRO", 5000)])
def test_a_pre_scan_keeps_to_the_devices_steps_and_its_shortest_exposure(plug_in, measure, model, counts_per_ms):
    device = plug_in(model)
    assert measure(device, "auto", counts_per_ms=counts_per_ms) == pytest.approx([counts_per_ms])
    assert 0.6 < load_h5("out/sample_f.h5").max() / device.ceiling <= 0.7


def test_a_long_exposure_may_finish_after_a_short_one_is_set(plug_in, measure):
    device = plug_in()
    read, delays = device.get_intensities, [0.8]
    device.get_intensities = lambda: (time.sleep(delays.pop() if delays else 0), read())[1]
    assert measure(device, [2, 800], counts_per_ms=10, detector=", timeout_s = 0.1") == pytest.approx([10, 10])


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("dark_pixels", [[0, 11], []])
def test_counts_are_linear_up_to_raw_saturation_even_in_a_lit_room(plug_in, measure, dark_pixels, frames):
    device = plug_in(polynomial=DROOPING, dark_pixels=dark_pixels)
    device.room_per_us = 0.02
    found = measure(device, [10, 300, 600, 700], scan=f"max_saturated = 1\nframes = {frames}")
    np.testing.assert_allclose(found, [100, 100, 100, np.nan], rtol=3e-4)  # an unlit baseline has room light in it
    assert load_h5("out/sample_f.h5")[2, 0, 0] > 65535  # corrected past full scale, yet not saturated
    recorded = open_cube("out/sample_f.h5").meta.history[0]["devices"]["detector"]
    assert recorded["nonlinearity_polynomial"] == list(DROOPING)


def test_the_correction_is_seabreezes_own(plug_in, measure):
    device = plug_in(polynomial=DROOPING)
    measure(device, 500)
    device.lights = {"uv"}
    device.late = []
    theirs = seabreeze.spectrometers.Spectrometer(device).intensities(correct_nonlinearity=True)
    np.testing.assert_allclose(load_h5("out/sample_f.h5")[0, 0], theirs[1:11], rtol=1e-6)


def test_a_stated_saturation_level_is_in_raw_counts(plug_in, measure):
    device = plug_in(polynomial=DROOPING)  # which reads 50,000 at 525 ms
    found = measure(device, [515, 535], detector=", saturation_level = 50000", scan="max_saturated = 1")
    np.testing.assert_allclose(found, [100, np.nan], rtol=1e-5)


def test_counts_past_where_the_polynomial_holds_are_saturated(plug_in, measure):
    device = plug_in()
    runaway = f", nonlinearity_polynomial = [1, 0, 0, 0, 0, 0, 0, {-0.5 / 60_000**7}]"  # 0.5 at 60,000
    found = measure(device, [100, 630], detector=runaway, scan="max_saturated = 1")
    np.testing.assert_allclose(found, [100, np.nan], rtol=1e-4)


@pytest.mark.parametrize("polynomial", [None, (), (0.0, 0.0), (np.nan,), (1.0, 1e-3), (3e38,) * 8])
def test_a_missing_or_absurd_polynomial_is_refused_until_one_is_stated(plug_in, measure, polynomial):
    device = plug_in(polynomial=polynomial)
    with pytest.raises(DataError, match="nonlinearity_polynomial"):
        measure(device, 10)
    assert not device.is_open and not Path("out").exists()
    device.polynomial = None
    measure(device, 10, detector=", nonlinearity_polynomial = [1]")
    assert load_h5("out/sample_f.h5")[0, 0, 0] == BASELINE + 1000


@pytest.mark.parametrize("recorded", [{}, {"nonlinearity_polynomial": [1.0]}], ids=["by 1.0.0", "taken as linear"])
def test_an_uncorrected_white_is_refused_for_a_corrected_scan(plug_in, measure, recorded):
    measure(plug_in(polynomial=DROOPING), 500)
    scan = open_cube("out/sample_f.h5")

    def white(serial):
        return scan.with_meta(history=[{"command": "acquire", "devices": {"detector": {"serial": serial, **recorded}}}])

    with pytest.raises(DataError, match=r"nonlinearity_polynomial \[1.0\] but .* with \[0.98"):
        calibrate(scan, dark=BASELINE, white=white("S1"))
    np.testing.assert_allclose(calibrate(scan, dark=BASELINE, white=white("S2")), 1)


def test_the_unlit_baseline_waits_for_as_many_stale_spectra_as_the_rig_states(plug_in, measure):
    device = plug_in(polynomial=DROOPING, dark_pixels=[])
    device.late *= 2
    assert measure(device, 600, detector=", discard_frames = 4") == pytest.approx([100], rel=3e-4)
