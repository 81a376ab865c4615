"""Running rig files in this process."""

from types import SimpleNamespace

import ocean_stand_in
import pymmcore
import pytest
import seabreeze.spectrometers

from hsqtool.acquire import micromanager
from hsqtool.acquire.examples import example_rig
from hsqtool.acquire.plan import Plan
from hsqtool.acquire.rig_file import RigFile
from hsqtool.acquire.scan import acquire
from hsqtool.cube.settings import parse_toml


@pytest.fixture
def plan_of():
    return lambda text, **choices: Plan(parse_toml(text, RigFile, "rig.toml"), **choices)


@pytest.fixture
def run(plan_of):
    def run(text, folder="out", samples=(), only=(), **options):
        return acquire(plan_of(text, samples=samples, only=only), folder, **options).figures

    return run


@pytest.fixture
def example():
    """A shipped rig with more keys in its last table; images are small."""

    def example(name, more=""):
        small = "shape = [36, 48]\nphotons = 5000\n" if name in ("phantoms", "tumour", "mouse") else ""
        return example_rig(name) + small + more

    return example


@pytest.fixture
def plug_in(monkeypatch):
    """Put a stand-in under seabreeze. No backend is loaded, so no device is ever searched for."""
    devices = []
    backend = SimpleNamespace(SeaBreezeDevice=ocean_stand_in.Device, SeaBreezeError=ocean_stand_in.SeaBreezeError)
    monkeypatch.setattr(seabreeze, "use", lambda name: None)
    monkeypatch.setattr(seabreeze.backends, "get_backend", lambda: backend)
    monkeypatch.setattr(seabreeze.spectrometers, "list_devices", lambda: devices)

    def plug_in(*model, **traits):
        devices[:] = [ocean_stand_in.Device(*model, **traits)]
        return devices[0]

    return plug_in


@pytest.fixture
def left_open(monkeypatch):
    """The shutters that are open when the configuration is unloaded."""
    found, close = [], micromanager.Core.close

    def is_real(api, name):
        if api.getDeviceName(name) == "State Device Shutter":
            return api.getProperty(name, "State Device") != "None"
        return api.getDeviceLibrary(name) != "Utilities"

    def closing(core):
        shutters = core.api.getLoadedDevicesOfType(pymmcore.ShutterDevice)
        found.append([name for name in shutters if is_real(core.api, name) and core.api.getShutterOpen(name)])
        close(core)

    monkeypatch.setattr(micromanager.Core, "close", closing)
    return found
