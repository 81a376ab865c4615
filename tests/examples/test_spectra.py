"""The examples that unmix and invert, against the rig's truth."""

from pathlib import Path

import numpy as np
import pytest
from support import load_h5


def table(path):
    return np.genfromtxt(path, delimiter=",", names=True)


def test_mcr_beats_the_library_from_wells(make, column):
    make("two-dye-mouse")
    assert len(list(Path().glob("*.png"))) == 6
    true, found, library = map(table, ("mouse/truth/mouse_spectra.csv", "mcr.csv", "library.csv"))
    for dye in ("af680", "af750"):
        assert np.abs(found[dye] - true[dye]).max() < 0.07 and np.abs(library[dye] - true[dye]).max() > 0.2
    means = column("sites.csv", "mean", "name", "region", "band")
    assert means["mcr", "neck", "af750"] < 0.2 * means["library", "neck", "af750"]  # there is none
    assert means["control", "neck", "af680"] < 0.01 * means["mcr", "neck", "af680"]


def test_the_gel_brightens_as_the_skin_clears(make, column):
    make("optical-clearing")
    assert len(list(Path().glob("*.png"))) == 7
    rows = load_h5("skin/truth/skin_t00.h5", "row_label/name") == b"chlorin_e6"
    before, after = (load_h5(f"skin/truth/skin_t0{time}.h5")[rows].sum((1, 2)) for time in (0, 7))
    gel = column("mcr.csv", "gel", "time_min", "excitation_nm", "separation_mm")
    found = [value for (time, *_), value in gel.items() if float(time) == 37]
    assert np.median(found / (after / before)) == pytest.approx(1, abs=0.2)


def test_the_intervals_hold_the_mucosa(make):
    make("mucosa")
    for tissue in ("normal", "dysplastic"):
        assert Path(f"{tissue}.png").exists()
        true, found = table(f"mucosa/truth/{tissue}.csv"), table(f"{tissue}.csv")
        for name in ("mua2_per_mm", "musp2_per_mm"):
            np.testing.assert_allclose(found[name], true[name], rtol=0.15)
            assert (found[f"{name}_low"] < true[name]).all() and (true[name] < found[f"{name}_high"]).all()
    np.testing.assert_allclose(found["musp1_per_mm"], true["musp1_per_mm"], rtol=0.15)
