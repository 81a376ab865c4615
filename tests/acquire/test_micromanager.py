"""Scans on Micro-Manager's own test devices. SequenceTester's frames record every device's state at exposure."""

import os
import time
from pathlib import Path

import h5py
import mm_test_adapters
import msgpack
import numpy as np
import pymmcore
import pytest
from support import load_h5

from hsqtool.acquire import micromanager
from hsqtool.cube.errors import DataError
from hsqtool.cube.reader import open_cube

ADAPTERS = mm_test_adapters.device_adapter_path()
DEMO = f"""
[micromanager]
adapters = '{ADAPTERS}'
configuration = '{ADAPTERS}/MMConfig_demo.cfg'
properties = {{Camera = {{BitDepth = 12, Mode = "Noise", Binning = 8}}}}
[detector]
driver = "micromanager"
shape = [64, 64]
[emission]
driver = "micromanager"
device = "Emission"
positions = {{460 = "Chroma-D460", 535 = "Chroma-HQ535", 620 = 0}}
settle_ms = 0
[light.uv]
driver = "micromanager"
shutter = "LED Shutter"
device = "LED"
property = "Label"
on = "385nm"
wavelength_nm = 385
settle_ms = 0
[[scan]]
name = "f"
light = "uv"
emission_nm = [460, 535, 620]
exposure_ms = [4, 8, 12]
reference_frames = 2
"""
TESTER = f"""
[micromanager]
adapters = '{ADAPTERS}'
configuration = "tester.cfg"
[detector]
driver = "micromanager"
shape = [384, 384]
[emission]
driver = "micromanager"
device = "TSwitcher"
positions = {{660 = 1, 680 = 2, 700 = 3}}
settle_ms = 0
[excitation]
driver = "micromanager"
device = "TSwitcher-1"
positions = {{570 = 1, 605 = 2}}
settle_ms = 0
[light]
halogen = {{driver = "micromanager", shutter = "TShutter", filtered = true, settle_ms = 0}}
room = {{driver = "micromanager", shutter = "TShutter-1", settle_ms = 0, pulsed = true}}
[[scan]]
name = "f"
light = "halogen"
excitation_nm = [570, 605]
emission_nm = [660, 680, 700]
exposure_ms = [1, 2, 3, 4, 5, 6]
reference_frames = 1
[[scan]]
name = "r"
light = "room"
emission_nm = [700, 660]
exposure_ms = 7
reference_frames = 1
"""


def write_tester(devices=(), settings=()):
    children = ["TCamera", "TShutter", "TShutter-1", "TShutter-2", "TSwitcher", "TSwitcher-1"]
    lines = [*(f"Device,{name},SequenceTester,{name}" for name in ("THub", *children)), *devices]
    lines += ["Property,TCamera,ImageMode,MachineReadable", *(f"Parent,{name},THub" for name in children)]
    lines += ["Property,Core,Initialize,1", "Property,Core,Camera,TCamera", "Property,Core,Shutter,TShutter"]
    lines += ["Property,Core,AutoShutter,1", "Property,TShutter-1,State,1", *settings, ""]
    Path("tester.cfg").write_text("\n".join(lines))


def write_multi_shutters(**members):
    write_tester(
        [f"Device,{name},Utilities,Multi Shutter" for name in members],
        [f"Property,{name},Physical Shutter {n},{part}" for name in members for n, part in enumerate(members[name], 1)],
    )


@pytest.fixture
def tester():
    write_tester()
    return TESTER


def states(name):
    for plane in load_h5(f"out/{name}.h5").transpose(2, 0, 1):
        unpacker = msgpack.Unpacker()
        unpacker.feed(plane.tobytes())
        yield {tuple(key): value for key, (_, value) in next(unpacker)[5]}


def test_no_frame_is_taken_while_a_wheel_is_busy_or_under_the_wrong_light(run, tester, left_open):
    run(tester)
    cubes = {"sample_f": "TShutter", "sample_r": "TShutter-1", "f_dark": None, "r_dark": None}
    for name, lit in cubes.items():
        meta = open_cube(f"out/{name}.h5").meta
        for band, state in enumerate(states(name)):
            assert not any(state[device, "Busy"] for device in ("TSwitcher", "TSwitcher-1", "TShutter", "TShutter-1"))
            assert all(state[shutter, "ShutterState"] == (shutter == lit) for shutter in ("TShutter", "TShutter-1"))
            assert 640 + 20 * state["TSwitcher", "Position"] == meta.wavelength_nm[band]
            assert state["TCamera", "Exposure"] == meta.exposure_ms[band]
            if meta.excitation_nm is not None:
                assert 535 + 35 * state["TSwitcher-1", "Position"] == meta.excitation_nm[band]
    assert open_cube("out/sample_f.h5").meta.excitation_nm.tolist() == [570] * 3 + [605] * 3 and left_open == [[]]


def test_the_tester_does_catch_a_busy_wheel(run, tester, monkeypatch):
    monkeypatch.setattr(micromanager.Core, "wait", lambda *arguments: None)
    run(tester, only=["sample_f"])
    assert all(state["TSwitcher", "Busy"] for state in states("sample_f"))


def test_a_shutter_that_no_light_names_is_closed(run, tester):
    text = tester.partition('[[scan]]\nname = "r"')[0].replace("room = ", "# ")
    run(text, only=["sample_f"])
    assert not any(state["TShutter-1", "ShutterState"] for state in states("sample_f"))


def test_the_demo_camera(run, left_open):
    run(DEMO)
    cube = open_cube("out/sample_f.h5")
    assert (cube.shape, cube.dtype, cube.meta.saturation_level) == ((64, 64, 3), np.uint16, 4095)
    rise = np.diff(cube.load().mean((0, 1)))
    assert rise[0] > 5 and rise[1] == pytest.approx(rise[0], rel=0.1)  # its noise mode is linear in exposure
    dark = open_cube("out/f_dark.h5").load()
    assert dark.var((0, 1))[2] == pytest.approx(cube.load().var((0, 1))[2] / 2, rel=0.2)  # two frames averaged
    assert cube.meta.history[0]["devices"]["detector"]["properties"]["BitDepth"] == "12" and left_open == [[]]
    with h5py.File("out/sample_f.h5") as file:
        assert file["log"]["emission_nm"].tolist() == [460, 535, 620] and file.attrs["complete"] == 1


def test_a_tunable_filter_is_set_by_its_property(run):
    wheel = 'device = "Emission"\npositions = {460 = "Chroma-D460", 535 = "Chroma-HQ535", 620 = 0}'
    run(DEMO.replace(wheel, 'device = "Z"\nproperty = "Position"').replace("460, 535, 620]", "46, 53.5, 62]"))
    assert load_h5("out/sample_f.h5", "log")["emission_nm"].tolist() == [46, 53.5, 62]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[4, 8, 12]", "[4, 8, 20000]", "set to 20000 ms but reads"),  # which the camera ignores in silence
        ("[64, 64]", "[512, 512]", r"shape \[64, 64\]"),
        ("Chroma-HQ535", "absent", r"\[emission\]"),
        ("[64, 64]", "[64, 64]\nsaturation_level = 50", "saturated"),
        ("settle_ms = 0\n[[", "max_on_s = 0.0725\nsettle_ms = 0\n[[", "has been on for its max_on_s"),
    ],
)
def test_a_mismatch_stops_the_scan_with_the_lights_off(run, left_open, old, new, message):
    with pytest.raises(DataError, match=message):
        run(DEMO.replace(old, new), only=["sample_f"])
    assert left_open == [[]]


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("setState", lambda api, *arguments: None, "sent to 570 but reads nan"),
        ("snapImage", lambda api: api.setShutterOpen("TShutter-1", True), r"\[light.room\]: is on"),
    ],
)
def test_a_stuck_wheel_or_a_stray_light_gives_no_band(run, tester, left_open, monkeypatch, method, fault, message):
    faults = {"getImage": lambda api: np.zeros((384, 384), np.uint8), method: fault}
    monkeypatch.setattr(pymmcore, "CMMCore", type("Faulty", (pymmcore.CMMCore,), faults))
    with pytest.raises(DataError, match=message):
        run(tester, only=["sample_f"])
    assert left_open == [[]] and not Path("out").exists()


def test_a_hung_camera_times_out_and_a_failing_light_spares_the_others(run, tester, monkeypatch, caplog):
    cores, switch = [], micromanager.Lamp.switch

    def hang(camera):
        cores.append(camera.core.api)
        time.sleep(5)

    def failing(lamp, on):
        if cores and lamp.table.shutter == "TShutter":
            raise RuntimeError("cable pulled")
        switch(lamp, on)

    monkeypatch.setattr(micromanager.MicroManagerCamera, "snap", hang)
    monkeypatch.setattr(micromanager.Lamp, "switch", failing)
    with pytest.raises(DataError, match=r"\[detector\]: no answer within"):
        run(tester.replace("[384, 384]", "[384, 384]\ntimeout_s = 0.2"), only=["sample_r"])
    assert not cores[0].getShutterOpen("TShutter-1")
    assert "A LIGHT MAY BE ON; SWITCH IT OFF. [light.halogen]: cable pulled" in caplog.text


def test_a_configuration_that_does_not_load_names_the_interface_version(run):
    Path("bad.cfg").write_text("Device,Camera,NoSuchAdapter,Camera\n")
    with pytest.raises(DataError, match="Device API version"):
        run(DEMO.replace(f"{ADAPTERS}/MMConfig_demo.cfg", "bad.cfg"))


def open_shutters(name):
    """Return the sets of shutters that were open in a cube's frames."""
    return {
        tuple(device for (device, key), value in sorted(state.items()) if key == "ShutterState" and value)
        for state in states(name)
    }


@pytest.mark.parametrize(
    ("room", "lit_by_room"),
    [
        ("TShutter-1", ("TShutter-1",)),
        ("Other", ("TShutter-1", "TShutter-2")),  # both lights pass TShutter-2
        ("All", ("TShutter", "TShutter-1", "TShutter-2")),  # a Multi Shutter of Multi Shutters
    ],
)
def test_a_light_on_a_multi_shutter_opens_its_own_shutters_only(run, left_open, room, lit_by_room):
    write_multi_shutters(Both=["TShutter", "TShutter-2"], Other=["TShutter-1", "TShutter-2"], All=["Both", "Other"])
    run(TESTER.replace('"TShutter"', '"Both"').replace('"TShutter-1"', f'"{room}"'))
    assert open_shutters("sample_f") == {("TShutter", "TShutter-2")} and open_shutters("sample_r") == {lit_by_room}
    assert open_shutters("f_dark") == open_shutters("r_dark") == {()} and left_open == [[]]


@pytest.mark.parametrize(("light", "kept"), [("Both", '"TShutter", "TShutter-2"'), ("TShutter", '"Both"')])
def test_a_lights_shutter_cannot_be_kept_open(run, left_open, light, kept):
    write_multi_shutters(Both=["TShutter", "TShutter-2"])
    text = TESTER.replace('"TShutter"', f'"{light}"').replace("[detector]", f"keep_open = [{kept}]\n[detector]")
    with pytest.raises(DataError, match="TShutter belongs to a light, which would be on in the darks"):
        run(text, only=["f_dark"])
    assert left_open == [[]]


def test_a_multi_shutter_can_be_kept_open(run):
    write_multi_shutters(Camera=["TShutter-2"])
    run(TESTER.replace("[detector]", 'keep_open = ["Camera"]\n[detector]'), only=["r_dark"])
    assert open_shutters("r_dark") == {("TShutter-2",)}


def test_a_multi_shutters_own_flag_is_not_believed(run, left_open, monkeypatch):
    write_multi_shutters(Both=["TShutter", "TShutter-2"])
    snap = pymmcore.CMMCore.snapImage
    for shutter_is_open, cube, message in ((True, "f_dark", "is on"), (False, "sample_f", "is off")):
        meddle = {"snapImage": lambda api, on=shutter_is_open: (api.setShutterOpen("TShutter-2", on), snap(api))}
        with monkeypatch.context() as patch, pytest.raises(DataError, match=rf"\[light.halogen\]: {message}"):
            patch.setattr(pymmcore, "CMMCore", type("Meddled", (pymmcore.CMMCore,), meddle))
            run(TESTER.replace('"TShutter"', '"Both"'), only=[cube])
    assert left_open == [[], []]


def test_a_shutter_that_fails_to_close_spares_the_rest_of_its_multi_shutter(run, left_open, monkeypatch):
    write_multi_shutters(Both=["TShutter", "TShutter-2"])
    switch = pymmcore.CMMCore.setShutterOpen

    def jamming(api, name, on):
        if name == "TShutter" and api.getShutterOpen(name):
            raise RuntimeError("jammed")
        switch(api, name, on)

    monkeypatch.setattr(pymmcore, "CMMCore", type("Jamming", (pymmcore.CMMCore,), {"setShutterOpen": jamming}))
    with pytest.raises(DataError, match="jammed"):
        run(TESTER.replace('"TShutter"', '"Both"'), only=["sample_f"])
    assert left_open == [["TShutter"]]


@pytest.mark.parametrize("kind", ["State Device Shutter", "DA Shutter", "Property Shutter", "Multi Shutter"])
def test_an_unassigned_shutter_is_passed_over_but_cannot_be_a_light(run, kind):
    write_tester([f"Device,Spare,Utilities,{kind}"])
    run(TESTER, only=["sample_r"])
    assert open_shutters("sample_r") == {("TShutter-1",)}
    with pytest.raises(DataError, match="Spare drives no device"):
        run(TESTER.replace('"TShutter"', '"Spare"'), only=["sample_f"])


def test_an_open_shutter_is_a_light_whichever_led_is_chosen(run):
    text = DEMO.replace('"LED Shutter"', '"White Light Shutter"')
    with pytest.raises(DataError, match=r"\[light.uv\]: is on"):
        run(text.replace("{Camera =", '{"White Light Shutter" = {State = 1}, Camera ='), only=["f_dark"])


@pytest.fixture
def slow_wheel(monkeypatch):
    """A rig whose preset moves a slow wheel, on a core whose own time-out is 0.05 s in place of 5 s."""

    def rig(*, move_ms, configuration="", timeout_s=120):
        busy = []

        class Impatient(pymmcore.CMMCore):
            def __init__(self):
                super().__init__()
                self.setTimeoutMs(50)

            def setConfig(self, *preset):
                self.setDeviceDelayMs("Dichroic", move_ms)
                super().setConfig(*preset)

            def snapImage(self):
                busy.append(self.deviceBusy("Dichroic"))
                super().snapImage()

        monkeypatch.setattr(pymmcore, "CMMCore", Impatient)
        Path("slow.cfg").write_text(f"{Path(ADAPTERS, 'MMConfig_demo.cfg').read_text()}\n{configuration}\n")
        text = DEMO.replace(f"{ADAPTERS}/MMConfig_demo.cfg", "slow.cfg")
        return text.replace("[detector]", f'presets = {{Channel = "FITC"}}\ntimeout_s = {timeout_s}\n[detector]'), busy

    return rig


@pytest.mark.parametrize(
    "configuration", ["Property,Core,TimeoutMs,50", "Delay,Dichroic,300\nProperty,Dichroic,State,2"]
)
def test_a_wheel_that_is_slow_in_a_preset_or_on_loading_is_waited_for(run, slow_wheel, configuration):
    text, busy = slow_wheel(move_ms=400, configuration=configuration)
    run(text, only=["sample_f"])
    assert busy and not any(busy)


def test_a_preset_that_outlasts_the_time_out_stops_the_run(run, slow_wheel):
    text, busy = slow_wheel(move_ms=9000, timeout_s=0.1)
    with pytest.raises(DataError, match=r"Dichroic.* timed out"):
        run(text, only=["sample_f"])
    assert not busy


@pytest.mark.parametrize("frames", [1, 2])
def test_a_camera_that_reports_16_bits_and_has_12_is_seen_to_clip(run, monkeypatch, frames):
    scene = np.random.default_rng(0).uniform(0, 1, (64, 64))
    twelve_bits = {"getImage": lambda api: np.minimum(500 * api.getExposure() * scene, 4095).astype(np.uint16)}
    monkeypatch.setattr(pymmcore, "CMMCore", type("Overstating", (pymmcore.CMMCore,), twelve_bits))
    text = DEMO.replace("BitDepth = 12", "BitDepth = 16") + f"frames = {frames}\n"
    run(text + "max_saturated = 1", only=["sample_f"])
    expected = np.floor(scene[..., None] * [2000, 4000, 6000])
    np.testing.assert_array_equal(
        open_cube("out/sample_f.h5").values().load(), np.where(expected < 4095, expected, np.nan)
    )
    run(text.replace("[4, 8, 12]", '"auto"'), "auto", only=["sample_f"])
    assert load_h5("auto/sample_f.h5").max() == pytest.approx(0.7 * 4095, rel=0.15)


def test_the_adapters_are_on_the_path_when_they_load(run, monkeypatch):
    """Windows looks there for the makers' libraries that an adapter needs."""
    paths, load = [], pymmcore.CMMCore.loadSystemConfiguration
    watched = {"loadSystemConfiguration": lambda api, file: (paths.append(os.environ["PATH"]), load(api, file))}
    monkeypatch.setattr(pymmcore, "CMMCore", type("Watched", (pymmcore.CMMCore,), watched))
    monkeypatch.setenv("PATH", "first")
    for folder in "ab":
        run(
            DEMO.replace(f"adapters = '{ADAPTERS}'", f"adapters = '{os.path.relpath(ADAPTERS)}'"),
            folder,
            only=["f_dark"],
        )
    assert paths == [f"first{os.pathsep}{Path(ADAPTERS).resolve()}"] * 2
