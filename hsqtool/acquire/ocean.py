"""Ocean spectrometers, through seabreeze."""

from contextlib import suppress

import numpy as np

from hsqtool.acquire.devices import Detector, require
from hsqtool.acquire.nonlinearity import Nonlinearity
from hsqtool.acquire.rig_file import OceanSpectrometerSettings
from hsqtool.cube.core import Block
from hsqtool.cube.errors import DataError

_IN_WHOLE_MS = ("USB2000", "HR2000", "USB650", "QE65000", "NIRQUEST256", "NIRQUEST512", "ADC1000-USB")
_CLOCK_STEP_US = {**dict.fromkeys(_IN_WHOLE_MS, 1000), "ST": 10}
"""seabreeze 2.11's ``integration_time_base``, where it is not 1. It rounds each exposure down to that in silence."""


class Spectrometer(Detector):
    """Its frames are raw counts, in which saturation shows. `linear` corrects them."""

    def __init__(self, table: OceanSpectrometerSettings) -> None:
        require("seabreeze").use(table.backend)
        self.device = require("seabreeze.spectrometers").Spectrometer.from_serial_number(table.serial)
        try:
            self._set_up(table)
        except BaseException:
            self.close()
            raise

    def _set_up(self, table: OceanSpectrometerSettings) -> None:
        model = self.device.model
        self._buffer = self.device.f.data_buffer
        if model == "QEPRO" and self._buffer is None:  # pyseabreeze also puts its ceiling of 200,000 at 262,143
            raise DataError(
                'a QE Pro queues old spectra, which only cseabreeze can drop; remove backend = "pyseabreeze"'
            )
        if table.trigger_mode is not None:
            self.device.trigger_mode(table.trigger_mode)
        self.wavelength_nm = np.array(self.device.wavelengths(), np.float64)
        self.shape = (1, len(self.wavelength_nm))
        self.dtype = np.dtype(np.float32)
        self.saturation_level = float(self.device.max_intensity)
        self._step_us = _CLOCK_STEP_US.get(model.upper(), 1)
        self.shortest_ms = self.device.integration_time_micros_limits[0] / 1e3
        self.nonlinearity = self._correction = self._find_correction(table.nonlinearity_polynomial)
        self._dark_pixels = np.ravel(self.device.f.spectrometer.get_electric_dark_pixel_indices()).astype(np.intp)
        needs_baseline = not self._dark_pixels.size and any(self._correction.polynomial[1:])
        self._unlit = self._shortest_spectrum(table) if needs_baseline else 0.0
        self.identity = {
            "model": model,
            "serial": self.device.serial_number,
            "nonlinearity_polynomial": self._correction.polynomial,
        }

    def _find_correction(self, stated: list[float] | None) -> Nonlinearity:
        polynomial = stated or []
        if not stated and (stored := self.device.f.nonlinearity_coefficients):
            with suppress(require("seabreeze.spectrometers").SeaBreezeError):  # a Spark has the feature, but fails
                polynomial = stored.get_nonlinearity_coefficients()
        correction = Nonlinearity(polynomial, self.saturation_level)
        if not correction.is_usable:
            raise DataError(
                f"has {f'the implausible {polynomial} as its' if polynomial else 'given seabreeze no'} non-linearity"
                " correction; copy nonlinearity_polynomial from its calibration sheet, constant first, or set"
                " nonlinearity_polynomial = [1] to take it as linear"
            )
        return correction

    def _shortest_spectrum(self, table: OceanSpectrometerSettings) -> Block:
        """Return a fresh spectrum of the shortest exposure. Every light is off while a detector is opened."""
        self.set_exposure(self.shortest_ms)
        self.drop_queued()
        for _ in range(max(table.discard_frames, table.discard_after_change) + 1):
            self.snap()
        return self.frame

    def possible_exposure(self, exposure_ms: float) -> float:
        steps = round(exposure_ms * 1e3) // self._step_us
        return steps * self._step_us / 1e3 if steps else exposure_ms  # which `set_exposure` refuses by name

    def set_exposure(self, exposure_ms: float) -> float:
        """The device cannot be asked for its exposure, so this checks it against the device's limits."""
        micros = round(exposure_ms * 1e3)
        least, most = self.device.integration_time_micros_limits
        if not least <= micros <= most:
            raise DataError(f"exposes for {least / 1e3:g} to {most / 1e3:g} ms, not {exposure_ms:g}")
        self.device.integration_time_micros(micros)
        return micros / 1e3

    def drop_queued(self) -> None:
        if self._buffer is not None:
            self._buffer.clear()

    def snap(self) -> None:
        self.frame = np.array([self.device.intensities()], np.float32)

    def linear(self, frame: Block) -> Block:
        """The baseline is the mean of the frame's covered pixels, as in seabreeze, or else an unlit spectrum."""
        baseline = frame[0, self._dark_pixels].mean() if self._dark_pixels.size else self._unlit
        return self._correction.linear(frame, baseline=baseline)

    def close(self) -> None:
        self.device.close()
