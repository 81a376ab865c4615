"""Sums of abundance maps that have lost the tiles which correct them."""

import numpy as np
import pytest

from hsqtool import Cube, Meta, convert, roi, unmix_mcr, view, write_cube

SPECTRA = np.array([[1, 0.6, 0.2, 0], [0, 0.2, 0.7, 1]])
AXIS = Meta(wavelength_nm=[500, 550, 600, 650])


@pytest.fixture
def scan(rng):
    """Tissue, and a dye in the top left 12 x 12 pixels whose sum over the whole map is a sixth noise."""
    amounts = np.ones((64, 64, 1)) * [1, 0]
    amounts[:12, :12, 1] = 1
    return Cube.from_array(rng.normal(amounts @ SPECTRA, 0.02), AXIS)


def check_sums(source, *, bin=1, keeps_the_source=True):
    sides = {"whole": 60 // bin, "loose": 16 // bin}
    regions = [f"{name}=rect:0,0,{side},{side}" for name, side in sides.items()]
    whole, loose, empty = roi(source, band=1, region=[*regions, "empty=rect:20,20,8,8"]).rows
    for row in (whole, empty):
        assert np.isnan([row["sum"], row["mean"]]).all() and np.isfinite(row["median"])
    assert loose["sum"] == pytest.approx(144 / bin**2 if keeps_the_source else np.nan, rel=0.02, nan_ok=True)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("convert --rows 0:60", {}),
        ("calc -e a+0", {}),
        ("convert --bin 2", {"bin": 2}),
        ("calc --smooth-px 1", {"keeps_the_source": False}),
    ],
)
def test_only_a_sum_that_may_be_noise_is_withheld(hsq, scan, step, expected):
    write_cube(scan, "in.h5")
    write_cube(Cube.from_array(SPECTRA, AXIS), "library.csv")
    hsq("unmix-mcr in.h5 --library library.csv -o maps.h5")
    hsq(f"{step} maps.h5 -o changed.h5")
    check_sums("changed.h5", **expected)


@pytest.mark.parametrize("bin", [1, 2])
def test_a_map_without_a_history_keeps_its_strong_sums(scan, bin):
    maps = unmix_mcr(scan, library=Cube.from_array(SPECTRA, AXIS))
    check_sums(convert(maps, rows=slice(60), bin=bin), bin=bin)


def test_a_map_without_noise_keeps_all_its_sums():
    values = np.zeros((20, 20, 2))
    values[:5, :5, 0] = 3
    assert roi(Cube.from_array(values, Meta(quantity="abundance"))).rows.column("sum").tolist() == [75, 0]


@pytest.mark.parametrize(("quantity", "has_means"), [("abundance", False), ("fluorescence", True)])
def test_the_viewer_holds_no_plain_mean_of_abundances(quantity, has_means):
    page = view(Cube.from_array(np.ones((4, 4, 3)), Meta(quantity=quantity)))
    assert ('"mean":1.0' in page.html) == has_means
