"""Photosensitizer concentration: dual-band correction, HS-QFNet and their training."""
