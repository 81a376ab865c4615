"""The defaults that ``--help`` shows, without NumPy. Errors are relative standard deviations."""

from typing import Final, Literal

InversionMethod = Literal["joint", "two-stage"]
DyeLayers = Literal["both", "top", "bottom"]

METHOD: Final = "joint"
LAYERS = 2
ASSUMED_GAIN_ERROR = 0.03
"""Assumed for each fibre of a real probe, where no phantoms, or too few, show it."""
ASSUMED_SCALE_ERROR = 0.15
"""A judgement, for all fibres together, where nothing has calibrated them."""
CALIBRATED_SCALE_ERROR = 0.08
"""The same after a calibration, which cannot show an error in its phantoms' stock, nor the lamp's later drift. With 5%,
a quarter of the intervals of scattering missed on the measured phantoms of benchmarks/two_layer.py."""
ASSUMED_THICKNESS_ERROR = 0.35
"""Of its logarithm, so 95% lie between half and double. A stated thickness is seldom that of the very spot."""
MEASURED_THICKNESS_ERROR = 0.05
"""For the exact model, whose layers are those of a phantom."""
ASSUMED_GAMMA_ERROR = 0.15
"""Absolute, for phantoms that state none: those of lipid, titania and spheres have a gamma from about 1.5 to 2.2."""
MAX_UNCERTAINTY = 0.5
ONE_FIBRE_MAX_UNCERTAINTY = 1.0
"""One fibre can hardly tell scattering from gamma, so its values are given with wider intervals."""
MAX_MISFIT = 0.1
LEAST_PHOTONS, MOST_PHOTONS = 1e6, 1e12
LEAST_FLUORESCENCE_PHOTONS = 1000
"""Fewer cannot show their own error."""
FLUORESCENCE_PHOTONS = 50_000
"""At each wavelength that is traced. They give the furthest fibre of the built-in probe to about 3%."""
