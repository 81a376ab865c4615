"""Blind and constrained spectral unmixing. `blind` and `mcr` find the spectra, and `maps` applies them."""

MAX_COMPONENTS = 16
