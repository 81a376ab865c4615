"""Light in layered tissue: material spectra, scenes, the photon kernel and MCML files."""
