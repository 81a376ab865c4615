"""Optical properties of one or two layers, from a fibre probe."""
