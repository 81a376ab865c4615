"""Blind and constrained spectral unmixing. `learn` finds the spectra and `maps` applies them."""
