"""Cameras, wheels, tunable filters and shutters of a Micro-Manager configuration, through plain pymmcore."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from hsqtool.acquire import rig_file
from hsqtool.acquire.devices import Detector, Instrument, LightSource, Selector, require, wait_until
from hsqtool.acquire.shutters import Shutters
from hsqtool.cube.core import Block
from hsqtool.cube.errors import DataError


class Core(Instrument):
    """The loaded configuration. Its automatic shutter is off, since the scan loop owns the lights.

    `light_shutters` are those that the rig's lights name.
    """

    def __init__(self, table: rig_file.MicroManagerSettings, folder: Path, light_shutters: set[str]) -> None:
        pymmcore = require("pymmcore")
        self.table = table
        self.api = pymmcore.CMMCore()
        adapters = folder / table.adapters
        configuration = folder / table.configuration
        if not adapters.is_dir():
            raise DataError(f"there is no folder {adapters}; set adapters to where Micro-Manager is installed")
        if not configuration.is_file():
            raise DataError(f"there is no file {configuration}")
        self.api.enableStderrLog(False)
        self.api.setDeviceAdapterSearchPaths([str(adapters)])
        _add_to_path(adapters.resolve())
        self._set_timeout()
        try:
            self.api.loadSystemConfiguration(str(configuration))
        except (RuntimeError, OSError) as error:
            raise DataError(
                f"{configuration} did not load ({error}). If it loads in Micro-Manager, close that program, and see"
                f" that its Help > About gives the device interface of this pymmcore: {self.api.getAPIVersionInfo()}"
            ) from None
        self.api.setAutoShutter(False)
        self._set_timeout()  # the configuration may have its own
        self.shutters = Shutters(self.api, self.wait)
        self.light_shutters = light_shutters
        self.named_shutters = light_shutters | set(table.keep_open)
        self.unnamed_shutters = sorted(
            set(self.api.getLoadedDevicesOfType(pymmcore.ShutterDevice)) - self.named_shutters
        )
        self.identity = {"version": self.api.getVersionInfo(), "configuration": str(configuration)}

    def _set_timeout(self) -> None:
        """Replace the 5 s for which the core itself waits for a device, as it does on loading."""
        self.api.setTimeoutMs(min(math.ceil(1e3 * self.table.timeout_s), 2**31 - 1))

    def configure(self) -> None:
        """Apply the rig's presets and properties, and open the shutters that stay open."""
        for group, preset in self.table.presets.items():
            self.api.setConfig(group, preset)
            self.api.waitForSystem()  # waitForConfig only logs a time-out
        for device, properties in self.table.properties.items():
            for name, value in properties.items():
                self.api.setProperty(device, name, str(value))
                self.wait(device, self.table.timeout_s)
                if not _same(found := self.api.getProperty(device, name), value):
                    raise DataError(f"{device} {name} was set to {value} but reads {found}")
        self.api.setAutoShutter(False)
        for name in sorted(self.named_shutters):
            if not self.shutters.real([name]):
                raise DataError(f"{name} drives no device; assign one to it in the configuration, or under properties")
        kept_open = self.shutters.real(self.table.keep_open)
        if shared := kept_open & self.shutters.real(self.light_shutters):
            raise DataError(f"keep_open: {min(shared)} belongs to a light, which would be on in the darks; remove it")
        self.shutters.open(kept_open, self.table.timeout_s)

    def wait(self, device: str, timeout_s: float) -> None:
        """Return once a device is idle."""
        wait_until(lambda: not self.api.deviceBusy(device), timeout_s)

    def describe(self, device: str) -> dict[str, Any]:
        """Return a device's identity."""
        return {"device": device, "library": self.api.getDeviceLibrary(device), "name": self.api.getDeviceName(device)}

    def close(self) -> None:
        self.api.unloadAllDevices()


def _add_to_path(folder: Path) -> None:
    """Let Windows find the makers' libraries beside the adapters. Some are loaded late, so the folder stays."""
    entries = [entry for entry in os.environ.get("PATH", "").split(os.pathsep) if entry]
    if str(folder) not in entries:
        os.environ["PATH"] = os.pathsep.join([*entries, str(folder)])


def _same(text: str, value: rig_file.Property) -> bool:
    """Compare a property, which is always text, with a value from the rig."""
    try:
        return math.isclose(float(text), float(value), rel_tol=1e-4, abs_tol=1e-4)
    except ValueError:
        return text == value


class MicroManagerCamera(Detector):
    """A monochrome camera, which takes single frames."""

    def __init__(self, core: Core, table: rig_file.MicroManagerCameraSettings, timeout_s: float) -> None:
        self.core = core
        self.table = table
        self.timeout_s = timeout_s
        api = core.api
        if table.device:
            api.setCameraDevice(table.device)
        self.device = api.getCameraDevice()
        if not self.device:
            raise DataError("the configuration has no main camera; name one with device")
        if api.getNumberOfComponents() != 1 or api.getNumberOfCameraChannels() != 1 or api.getBytesPerPixel() > 2:
            raise DataError(f"{self.device} must give one channel of 8 or 16 bits; set its pixel type in properties")
        self.shape = (api.getImageHeight(), api.getImageWidth())
        self.dtype = np.dtype(f"u{api.getBytesPerPixel()}")
        self.saturation_level = min(2 ** api.getImageBitDepth() - 1, np.iinfo(self.dtype).max)
        properties = {name: api.getProperty(self.device, name) for name in api.getDevicePropertyNames(self.device)}
        self.identity = core.describe(self.device) | {"bit_depth": api.getImageBitDepth(), "properties": properties}

    def set_exposure(self, exposure_ms: float) -> float:
        api = self.core.api
        if api.getExposure() != exposure_ms:
            api.setExposure(exposure_ms)
        self.core.wait(self.device, self.timeout_s)
        name = self.table.exposure_property
        return float(api.getProperty(self.device, name) if name else api.getExposure())

    def snap(self) -> None:
        self.core.api.snapImage()  # returns as the exposure ends, which is when Micro-Manager closes its shutter

    def read(self) -> Block:
        return self.core.api.getImage()


class Wheel(Selector):
    """A state device, whose positions are numbers or labels."""

    def __init__(self, core: Core, device: str, positions: dict[float, int | str], timeout_s: float) -> None:
        self.core = core
        self.device = device
        self.timeout_s = timeout_s
        self.identity = core.describe(device)
        self.states = {
            position: core.api.getStateFromLabel(device, state) if isinstance(state, str) else state
            for position, state in positions.items()
        }
        if len(set(self.states.values())) < len(self.states):
            raise DataError("two of its positions name the same slot")

    def move(self, position: float) -> None:
        self.core.api.setState(self.device, self.states[position])
        self.core.wait(self.device, self.timeout_s)

    def position(self) -> float:
        now = self.core.api.getState(self.device)
        return next((position for position, state in self.states.items() if state == now), np.nan)


class TunableFilter(Selector):
    """A device with a wavelength property, in nm."""

    def __init__(self, core: Core, device: str, name: str, timeout_s: float) -> None:
        self.core = core
        self.device = device
        self.name = name
        self.timeout_s = timeout_s
        self.identity = core.describe(device)
        if core.api.hasPropertyLimits(device, name):
            self.limits = core.api.getPropertyLowerLimit(device, name), core.api.getPropertyUpperLimit(device, name)

    def move(self, position: float) -> None:
        self.core.api.setProperty(self.device, self.name, f"{position:g}")
        self.core.wait(self.device, self.timeout_s)

    def position(self) -> float:
        return float(self.core.api.getProperty(self.device, self.name))


def selector(core: Core, table: rig_file.MicroManagerSelectorSettings, timeout_s: float) -> Selector:
    """Open a wheel or a tunable filter."""
    if table.positions:
        return Wheel(core, table.device, table.positions, timeout_s)
    return TunableFilter(core, table.device, table.property or "", timeout_s)


class Lamp(LightSource):
    """A shutter, a property, or both, as for one of several LEDs behind a shutter."""

    def __init__(self, core: Core, table: rig_file.MicroManagerLightSettings, timeout_s: float) -> None:
        self.core = core
        self.table = table
        self.timeout_s = timeout_s
        self.identity = core.describe(table.shutter or table.device or "")

    def _shutters(self) -> set[str]:
        """Return its real shutters. One that the rig does not name leaves alone those that the rig names indirectly."""
        name = self.table.shutter
        real = self.core.shutters.real([name] if name else [])
        if name in self.core.unnamed_shutters:
            return (real & {name}) - self.core.shutters.real(self.core.named_shutters)
        return real

    def switch(self, on: bool) -> None:
        shutters = self.core.shutters
        if on:
            self._set(self.table.on)
            shutters.held = self._shutters()
            shutters.open(shutters.held, self.timeout_s)
        else:
            try:
                shutters.held = set()
                shutters.close(self._shutters(), self.timeout_s)
            finally:
                self._set(self.table.off)

    def _set(self, value: rig_file.Property | None) -> None:
        if self.table.device and value is not None:
            self.core.api.setProperty(self.table.device, self.table.property, str(value))
            self.core.wait(self.table.device, self.timeout_s)
            if not _same(found := self.core.api.getProperty(self.table.device, self.table.property), value):
                raise DataError(f"{self.table.property} was set to {value} but reads {found}")

    def is_on(self) -> bool:
        table = self.table
        own = self._shutters()
        held = self.core.shutters.held
        opened = self.core.shutters.which_are_open(own)
        if opened - held:  # open for no light at all
            return True
        if table.on is not None:
            return opened == own and _same(self.core.api.getProperty(table.device, table.property), table.on)
        return bool(own) and opened == own == held  # with fewer shutters, it is only a part of the light that is on
