"""Quantitative fluorescence imaging of tissue."""

__version__ = "1.0.0"
