"""``rig.toml``: the devices, and the scans to make with them. docs/acquire.md describes each key."""

import itertools
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hsqtool.acquire.values import MAX_STEPS, Amount, Amounts, Count, Name, Names, Positive, Positives, Share, Size
from hsqtool.acquire.virtual.settings import ImagedSettings, VirtualTable
from hsqtool.cube.settings import Settings

SELECTORS = {"excitation_nm": "excitation", "separation_mm": "fibre_switch", "emission_nm": "emission"}
"""What a scan can step through, slowest first, and the table of the device that sets it."""
Property = str | int | float


class MicroManagerSettings(Settings):
    """The user's own hardware configuration, and what to set after loading it."""

    configuration: str
    adapters: str
    presets: dict[str, str] = Field(default_factory=dict)
    properties: dict[str, dict[str, Property]] = Field(default_factory=dict)
    keep_open: list[str] = Field(default_factory=list)
    timeout_s: Positive = 120.0


class DeviceSettings(Settings):
    """What every device's table has."""

    driver: str
    timeout_s: Positive | None = None


class Fibre(Settings):
    """The camera rows, as a Python range, on which a spectrograph images one fibre."""

    rows: tuple[Count, Count]
    separation_mm: Amount


class _DetectorSettings(DeviceSettings):
    saturation_level: Positive | None = None
    gain: Positive | None = None
    readout_ms: Amount = 0.0
    discard_frames: Count = 0
    discard_after_change: Count = 0
    range_nm: tuple[Positive, Positive] | None = None


class _CameraSettings(_DetectorSettings):
    fibre: list[Fibre] = Field(default_factory=list)
    wavelength_nm: Positives | None = None
    wavelength_polynomial: Annotated[list[float], Field(min_length=2, max_length=8)] | None = None
    pixel_size_mm: Positive | None = None

    @model_validator(mode="after")
    def _spectrograph(self) -> Self:
        if bool(self.fibre) != bool(self.wavelength_nm) + bool(self.wavelength_polynomial):
            raise ValueError("[[detector.fibre]] goes with one of wavelength_nm and wavelength_polynomial")
        if self.range_nm and not self.fibre:
            raise ValueError("range_nm is for spectra; an imaging scan sets its bands with emission_nm")
        if self.pixel_size_mm and self.fibre:
            raise ValueError("pixel_size_mm is for images, not for a spectrograph")
        edges = [edge for rows in sorted(fibre.rows for fibre in self.fibre) for edge in rows]
        if edges != sorted(edges) or any(fibre.rows[0] == fibre.rows[1] for fibre in self.fibre):
            raise ValueError("each fibre needs rows of its own, as [first, one past the last]")
        if len({fibre.separation_mm for fibre in self.fibre}) < len(self.fibre):
            raise ValueError("two fibres have the same separation_mm, so their references could not be told apart")
        return self


class _RealCameraSettings(_CameraSettings):
    shape: tuple[Size, Size]
    binning: Size | None = None


class MicroManagerCameraSettings(_RealCameraSettings):
    """A camera of the configuration; by default, its main one."""

    driver: Literal["micromanager"]
    device: str | None = None
    exposure_property: str | None = None
    discard_after_change: Count = 2


class ManualCameraSettings(_RealCameraSettings):
    """A camera with software of its own, from which the operator saves each frame as `file`."""

    driver: Literal["manual"]
    file: str
    saturation_level: Positive


class VirtualCameraSettings(_CameraSettings):
    """A simulated camera."""

    driver: Literal["virtual"]


class OceanSpectrometerSettings(_DetectorSettings):
    """A spectrometer that seabreeze drives. It runs freely, so it holds stale spectra at every step."""

    driver: Literal["seabreeze"]
    serial: str
    backend: Literal["cseabreeze", "pyseabreeze"] = "cseabreeze"
    trigger_mode: Count | None = None
    nonlinearity_polynomial: Annotated[list[float], Field(min_length=1, max_length=16)] | None = None
    discard_frames: Count = 2


class _SelectorSettings(DeviceSettings):
    settle_ms: Amount = 150.0
    tolerance: Amount = 0.1
    fwhm_nm: Positive | None = None


class MicroManagerSelectorSettings(_SelectorSettings):
    """A wheel or switch with `positions`, or a tunable filter with a numeric `property`."""

    driver: Literal["micromanager"]
    device: str
    positions: dict[float, int | str] | None = None
    property: str | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.positions) == bool(self.property):
            raise ValueError("give positions, for a wheel, or property, for a tunable filter")
        return self


class VariSpecSelectorSettings(_SelectorSettings):
    """A CRi VariSpec filter on a serial port."""

    driver: Literal["varispec"]
    port: str
    baud: Literal[9600, 115200] | None = None


class PlainSelectorSettings(_SelectorSettings):
    """One that the operator turns, or a simulated one."""

    driver: Literal["manual", "virtual"]


class _LightSettings(DeviceSettings):
    wavelength_nm: Positive | None = None
    irradiance_mw_per_cm2: Positive | None = None
    filtered: bool = False
    pulsed: bool = False
    settle_ms: Amount = 50.0
    max_on_s: Positive | None = None


class MicroManagerLightSettings(_LightSettings):
    """A `shutter`, a `property` of some `device`, or both."""

    driver: Literal["micromanager"]
    shutter: str | None = None
    device: str | None = None
    property: str | None = None
    on: Property | None = None
    off: Property | None = None

    @model_validator(mode="after")
    def _can_go_off(self) -> Self:
        missing = [self.device, self.property, self.on].count(None)
        if missing not in (0, 3) or not (self.shutter or (not missing and self.off not in (None, self.on))):
            raise ValueError("give a shutter; or device, property, on and off; or a shutter, device, property and on")
        return self


class PlainLightSettings(_LightSettings):
    """One that the operator switches, or a simulated one."""

    driver: Literal["manual", "virtual"]


_BY_DRIVER = Field(discriminator="driver")
DetectorTable = Annotated[
    MicroManagerCameraSettings | ManualCameraSettings | VirtualCameraSettings | OceanSpectrometerSettings, _BY_DRIVER
]
SelectorTable = Annotated[MicroManagerSelectorSettings | VariSpecSelectorSettings | PlainSelectorSettings, _BY_DRIVER]
LightTable = Annotated[MicroManagerLightSettings | PlainLightSettings, _BY_DRIVER]


@dataclass(frozen=True)
class Step:
    """One band of an image, or one exposure of a spectrometer. `positions` has keys of `SELECTORS`."""

    light: str
    positions: dict[str, float]

    def __str__(self) -> str:
        return ", ".join([self.light, *(f"{key} {value:g}" for key, value in self.positions.items())])


def _auto(given: Any) -> Any:
    return None if given == "auto" else given


class Scan(Settings):
    """One cube of each sample. An `exposure_ms` of None is ``"auto"``."""

    name: Name
    light: Names
    exposure_ms: Annotated[Positives | None, BeforeValidator(_auto)]
    emission_nm: Positives | None = None
    excitation_nm: Positives | None = None
    pairs_nm: Annotated[list[tuple[Positive, Positive]], Field(min_length=1)] | None = None
    separation_mm: Amounts | None = None
    frames: Size = 1
    reference: Literal["white", "flat"] | None = None
    reference_frames: Size = 8
    reference_exposure_ms: Positives | None = None
    max_saturated: Share = 0.01

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.pairs_nm and (self.emission_nm or self.excitation_nm):
            raise ValueError("pairs_nm takes the place of excitation_nm and emission_nm")
        if self.reference_exposure_ms and not self.reference:
            raise ValueError("reference_exposure_ms needs a reference")
        count = len(self.light)
        for values in (self.emission_nm, self.excitation_nm, self.pairs_nm, self.separation_mm):
            count *= len(values or [0])
        if count > MAX_STEPS:
            raise ValueError(f"its {count:,} steps are over the limit of {MAX_STEPS:,}")
        for key in ("exposure_ms", "reference_exposure_ms"):
            if len(getattr(self, key) or [0]) not in (1, count):
                raise ValueError(f"{key} needs one value, or one for each of the {count} steps")
        return self

    def steps(self) -> list[Step]:
        """Return every combination of light and positions, in the order taken."""
        axes = [[{key: value} for value in getattr(self, key)] for key in SELECTORS if getattr(self, key)]
        if self.pairs_nm:
            axes.append([{"excitation_nm": first, "emission_nm": second} for first, second in self.pairs_nm])
        return [
            Step(light, {key: value for part in parts for key, value in part.items()})
            for light, *parts in itertools.product(self.light, *axes)
        ]

    def values(self, key: str) -> set[float]:
        """Return the positions that one of `SELECTORS` takes."""
        return {step.positions[key] for step in self.steps() if key in step.positions}


class Prescan(Settings):
    """How ``exposure_ms = "auto"`` is found."""

    sample: Name | None = None
    fill: Annotated[Share, Field(ge=0.05, le=0.95)] = 0.7
    ignore_brightest: Annotated[Share, Field(le=0.5)] = 1e-4
    min_ms: Positive = 1.0
    max_ms: Positive = 2000.0

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_ms > self.max_ms:
            raise ValueError("min_ms is above max_ms")
        return self


class Series(Settings):
    """When each sample's scans start, and the light that is on between them."""

    times_min: Amounts
    treatment: Name | None = None

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if any(later <= earlier for earlier, later in itertools.pairwise(self.times_min)):
            raise ValueError("times_min must rise")
        return self


class RigFile(Settings):
    """The whole file."""

    samples: Names | None = None
    operator_timeout_s: Positive = 3600.0
    micromanager: MicroManagerSettings | None = None
    virtual: VirtualTable | None = None
    detector: DetectorTable
    emission: SelectorTable | None = None
    excitation: SelectorTable | None = None
    fibre_switch: SelectorTable | None = None
    light: Annotated[dict[Name, LightTable], Field(min_length=1)]
    scan: Annotated[list[Scan], Field(min_length=1, max_length=100)]
    prescan: Prescan = Prescan()
    series: Series | None = None

    @property
    def selectors(self) -> dict[str, SelectorTable]:
        """The selectors that there are, by what they set."""
        return {key: table for key, name in SELECTORS.items() if (table := getattr(self, name))}

    @property
    def drivers(self) -> set[str]:
        """The drivers of all devices."""
        return {table.driver for table in (self.detector, *self.selectors.values(), *self.light.values())}

    @property
    def fibres(self) -> list[Fibre]:
        """The fibres on a spectrograph's camera."""
        return self.detector.fibre if isinstance(self.detector, _CameraSettings) else []

    @property
    def takes_spectra(self) -> bool:
        """Whether the detector gives point spectra, not images."""
        return isinstance(self.detector, OceanSpectrometerSettings) or bool(self.fibres)

    @property
    def frame_shape(self) -> tuple[int, int] | None:
        """The detector's rows and columns, unless only the detector knows them."""
        if isinstance(self.virtual, ImagedSettings):
            return self.virtual.shape
        if isinstance(self.detector, VirtualCameraSettings):
            return max(fibre.rows[1] for fibre in self.fibres), len(self.detector.wavelength_nm or range(512))
        return getattr(self.detector, "shape", None)

    @property
    def pixel_size_mm(self) -> float | None:
        """The size of a frame's pixel on the sample: as stated, or else that of a virtual sample."""
        simulated = self.virtual.pixel_size_mm() if isinstance(self.virtual, ImagedSettings) else None
        return getattr(self.detector, "pixel_size_mm", None) or simulated

    @property
    def sensor_pixels(self) -> int | None:
        """How many of the sensor's pixels are added into one of a frame, if the camera's binning is stated."""
        binning = getattr(self.detector, "binning", None)
        return None if binning is None else binning**2

    @property
    def gain(self) -> float | None:
        """The detector's gain, with the signal's rise with its binning."""
        return self.detector.gain if self.sensor_pixels is None else (self.detector.gain or 1) * self.sensor_pixels

    def excitation_nm(self, step: Step) -> float | None:
        """Return the wavelength that lights the sample, or None for white light."""
        return step.positions.get("excitation_nm", self.light[step.light].wavelength_nm)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        drivers = self.drivers
        if (self.virtual or "virtual" in drivers) and (drivers != {"virtual"} or not self.virtual):
            raise ValueError('a virtual rig has a [virtual] table, and driver = "virtual" for every device')
        if self.virtual and isinstance(self.virtual, ImagedSettings) == self.takes_spectra:
            raise ValueError(f"{self.virtual.sample} needs {'no ' * self.takes_spectra}[[detector.fibre]]")
        if ("micromanager" in drivers) != bool(self.micromanager):
            raise ValueError('a [micromanager] table goes with devices whose driver is "micromanager"')
        if self.series and self.series.treatment not in (None, *self.light):
            raise ValueError(f"series treatment: there is no [light.{self.series.treatment}]")
        if self.fibres and self.frame_shape:
            if max(fibre.rows[1] for fibre in self.fibres) > self.frame_shape[0]:
                raise ValueError(f"a fibre's rows go past the camera's {self.frame_shape[0]}")
            if (given := getattr(self.detector, "wavelength_nm", None)) and len(given) != self.frame_shape[1]:
                raise ValueError(f"detector wavelength_nm has {len(given)} values for {self.frame_shape[1]} columns")
        for scan in self.scan:
            if problem := self._problem(scan):
                raise ValueError(f"scan {scan.name}: {problem}")
        return self

    def _problem(self, scan: Scan) -> str | None:
        if scan.name in ("name", "sample", "time_min", "dose_j_per_cm2"):
            return "its name is that of another column of the manifest"
        if unknown := [name for name in scan.light if name not in self.light]:
            return f"there is no [light.{unknown[0]}]"
        lights = [self.light[name] for name in scan.light]
        for key in ("wavelength_nm", "irradiance_mw_per_cm2"):
            if len({getattr(light, key) is None for light in lights}) > 1:
                return f"{key} must be stated for all of its lights, or none"
        if any(light.filtered != bool(scan.values("excitation_nm")) for light in lights):
            return "excitation_nm goes with lights that pass the excitation filter, marked filtered = true"
        if scan.separation_mm and (self.fibres or not self.takes_spectra):
            return "separation_mm is for a spectrometer with one input"
        if self.virtual and not self.takes_spectra and not scan.values("emission_nm"):
            return "the virtual camera needs emission_nm"
        for key, name in SELECTORS.items():
            values = scan.values(key)
            table = self.selectors.get(key)
            if not table and len(values) > 1:
                return f"several values of {key} need an [{name}] device"
            if table and not values and key != "excitation_nm":
                return f"needs {key}, or [{name}] would stay wherever it was"
            if absent := values - set(getattr(table, "positions", None) or values):
                return f"[{name}] has no position for {min(absent):g}"
        return None
