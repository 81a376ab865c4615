"""Sums of abundance maps that have lost the tiles which correct them."""

import numpy as np
import pytest

from hsqtool import Cube, Meta, roi, view, write_cube


@pytest.mark.parametrize(
    ("step", "keeps_the_source"),
    [("convert --rows 0:30", True), ("calc -e a+0", True), ("convert --bin 2", False), ("calc --smooth-px 1", False)],
)
def test_a_sum_that_may_be_noise_is_withheld(hsq, rng, step, keeps_the_source):
    spectra, axis = np.array([[1, 0.6, 0.2, 0], [0, 0.2, 0.7, 1]]), Meta(wavelength_nm=[500, 550, 600, 650])
    amounts = np.ones((40, 40, 1)) * [1, 0]
    amounts[:8, :8, 1] = 1
    write_cube(Cube.from_array(rng.normal(amounts @ spectra, 0.05), axis), "in.h5")
    write_cube(Cube.from_array(spectra, axis), "library.csv")
    hsq("unmix-mcr in.h5 --library library.csv -o maps.h5")
    hsq(f"{step} maps.h5 -o changed.h5")
    whole, source = roi("changed.h5", band=1, region=["all=rect:0,0,20,20", "source=rect:0,0,3,3"]).rows
    assert np.isnan([whole["sum"], whole["mean"]]).all() and np.isfinite(whole["median"])
    assert source["mean"] == pytest.approx(1 if keeps_the_source else np.nan, rel=0.05, nan_ok=True)


@pytest.mark.parametrize(("quantity", "has_means"), [("abundance", False), ("fluorescence", True)])
def test_the_viewer_holds_no_plain_mean_of_abundances(quantity, has_means):
    page = view(Cube.from_array(np.ones((4, 4, 3)), Meta(quantity=quantity)))
    assert ('"mean":1.0' in page.html) == has_means
