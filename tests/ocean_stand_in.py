"""Ocean spectrometers as seabreeze's two backends describe them. seabreeze's own `Spectrometer` class runs on top."""

from types import SimpleNamespace

import numpy as np

BASELINE = 1000.0
PIXELS = 12
DARK_PIXELS = [0, 11]
# model: its clock's step and its shortest exposure in µs, and its full scale
MODELS = {
    "USB2000PLUS": (1, 1000, 65535),
    "USB2000": (1000, 3000, 4095),
    "HR2000": (1000, 3000, 4095),
    "USB650": (1000, 3000, 4095),
    "QE65000": (1000, 8000, 65535),
    "NIRQuest512": (1000, 1000, 65535),
    "NIRQUEST256": (1000, 1000, 65535),
    "ADC1000-USB": (1000, 5000, 65535),
    "ST": (10, 1560, 16383),
    "QE-PRO": (1, 8000, 200_000),
    "QEPRO": (1, 8000, 200_000),  # pyseabreeze's name
}


class SeaBreezeError(Exception):
    pass


class Device:
    """Runs freely, and gives each spectrum two reads late. A QE Pro also queues those that nobody reads."""

    serial_number, is_open = "S1", False

    def __init__(self, model="USB2000PLUS", *, polynomial=(1.0,), dark_pixels=DARK_PIXELS):
        self.model, self.polynomial, self.dark_pixels = model, polynomial, dark_pixels
        self.step, self.shortest, self.ceiling = MODELS[model]
        self.lights, self.separation, self.micros = set(), 1.0, self.shortest
        self.counts_per_us = {"uv": 1.0, "blue": 3.0}
        self.room_per_us = 0.0
        self.late = [np.full(PIXELS, self.ceiling / 2)] * 2  # left by another program
        stored = SimpleNamespace(get_nonlinearity_coefficients=lambda: list(polynomial))
        self.f = SimpleNamespace(
            spectrometer=self,
            nonlinearity_coefficients=None if polynomial is None else stored,
            data_buffer=SimpleNamespace(clear=self.clear) if model == "QE-PRO" else None,
        )

    def obey(self, instruction):
        """Be the operator, who is slow."""
        if self.model in ("QE-PRO", "QEPRO"):
            self.late += [self.exposed()] * 50
        words = instruction.split()
        if words[0] == "Set":
            self.separation = float(words[-2])
        elif words[0] == "Switch":
            (self.lights.add if words[2] == "on" else self.lights.discard)(words[1])

    def exposed(self):
        """Return the counts x above the baseline for which x / polynomial(x) is the light that fell."""
        rate = sum(self.counts_per_us[light] for light in self.lights) / self.separation + self.room_per_us
        light = np.full(PIXELS, rate * self.micros)
        light[self.dark_pixels] = 0
        counts = light
        if self.polynomial and 0.5 < self.polynomial[0] < 1.5:
            for _ in range(30):
                counts = light * np.polyval(self.polynomial[::-1], np.minimum(counts, self.ceiling))
        return np.minimum(BASELINE + counts, self.ceiling)

    def clear(self):
        del self.late[:-1]  # the exposure that is under way goes on

    def open(self):
        self.is_open = True

    def close(self):
        self.is_open = False

    def get_wavelengths(self):
        return 400.0 + 10 * np.arange(PIXELS)

    def get_electric_dark_pixel_indices(self):
        return self.dark_pixels

    def get_integration_time_micros_limits(self):
        return self.shortest, 10**7

    def get_maximum_intensity(self):
        return 2.0**18 - 1 if self.model == "QEPRO" else float(self.ceiling)

    def set_integration_time_micros(self, micros):
        self.micros = micros // self.step * self.step

    def get_intensities(self):
        self.late.append(self.exposed())
        return self.late.pop(0).copy()
