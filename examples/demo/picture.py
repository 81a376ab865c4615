"""Draw the truth beside the network's and the dual-band map: picture.py FOLDER."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from hsqtool.cube.reader import open_cube
from hsqtool.prepare.geometry import binned

folder = Path(sys.argv[1])
truth = binned(open_cube(folder / "scene/truth/tumour_t00.h5"), 4).load()[..., 0]
figure = Figure(figsize=(12, 3.3), layout="constrained")
panels = figure.subplots(1, 3)
for panel, title, file in zip(
    panels, ("Truth (simulated)", "predict", "correct-dualband"), (None, "map", "dualband_map"), strict=True
):
    values = open_cube(folder / f"{file}.h5").load()[..., 0] if file else truth
    if file:
        title += f": error {np.nanmean(np.abs(values - truth)[truth > 1]):.2f} µM in tumours"
        print(title)
    image = panel.imshow(values, vmin=0, vmax=13, cmap=colormaps["viridis"].with_extremes(bad="red"))
    panel.set(title=title, xticks=[], yticks=[])
figure.colorbar(image, ax=panels, label="PpIX (µM); invalid is red", extend="max")
figure.savefig(folder / "map.png", dpi=110)
