"""Quantitative fluorescence imaging of tissue."""

__version__ = "0.1.0"
