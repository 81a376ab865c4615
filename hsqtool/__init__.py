"""Quantitative fluorescence imaging of tissue. Each command is a function here, imported when it is first used."""

import lazy_loader

__version__ = "2.0.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # the names are in __init__.pyi
