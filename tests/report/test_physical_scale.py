"""Areas, totals and scale bars."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from studies import hsq

import hsqtool
from hsqtool import Cube, DataError, Meta
from hsqtool.report.look import Look
from hsqtool.report.maps import View, map_figure
from hsqtool.report.thumbnail import thumbnail

SCENE = np.random.default_rng(0).integers(1, 50, (32, 48))


def photographed(binning):
    """Return the manifest of the scene as a camera that adds its pixels gives it."""
    counts = SCENE.reshape(32 // binning, binning, -1, binning).sum((1, 3))
    tifffile.imwrite(f"{binning}.tif", counts.astype("u2"))
    Path("m.csv").write_text(f"file,wavelength_nm,binning\n{binning}.tif,700,{binning}\n")
    return "m.csv"


@pytest.mark.parametrize("binning", [1, 4, 8])
@pytest.mark.parametrize("ours", ["", "--bin 2", "--downsample 1.9"])
def test_totals_do_not_depend_on_binning(binning, ours):
    hsq(f"convert {photographed(binning)} --stack bands --pixel-size-mm 0.5 -o raw.h5")
    hsq(f"calibrate raw.h5 --dark 0 {ours} -o f.h5")
    (row,) = hsqtool.roi("f.h5").rows
    at_the_edges = 0.02 if "downsample" in ours else 1e-6
    assert row["unbinned_sum"] == pytest.approx(SCENE.sum(), rel=at_the_edges)
    assert row["total"] == pytest.approx(SCENE.sum() * 0.25, rel=at_the_edges)
    assert row["area_mm2"] == pytest.approx(16 * 24)


def test_counts_that_the_camera_has_added_have_no_total(caplog):
    (row,) = hsqtool.roi(hsqtool.convert(photographed(4), stack="bands", pixel_size_mm=0.5)).rows
    assert np.isnan([row["total"], row["unbinned_sum"]]).all() and row["area_mm2"] == 16 * 24
    assert "divided out its gain" in caplog.text
    halved = hsqtool.calc(hsqtool.convert("m.csv", stack="bands", pixel_size_mm=0.5), expression="a / 2")
    assert np.isnan(hsqtool.roi(halved).rows[0]["total"])


def test_each_cube_has_its_own_size_and_other_columns_stay():
    for name, size in (("a", 2), ("b", None), ("c", 3)):
        hsqtool.write_cube(Cube.from_array([[[5.0], [5.0], [np.nan], [1.0]]], Meta(pixel_size_mm=size)), f"{name}.h5")
    Path("m.csv").write_text("cube,mouse,time_min\na.h5,1,0\nb.h5,2,0\nc.h5,1,5\n")
    regions = {"region": ["spot=rect:0,0,3,1", "skin=rect:3,0,1,1"], "background": "skin"}
    rows = hsqtool.roi(hsqtool.read_series("m.csv"), **regions).rows
    found = {row["name"]: [row[key] for key in ("area_mm2", "total", "net_total")] for row in rows[::2]}
    np.testing.assert_equal(found, {"a": [8, 40, 32], "b": [np.nan] * 3, "c": [18, 90, 72]})
    *before, last = hsqtool.roi("b.h5", **regions).rows[0]
    assert list(hsqtool.roi("a.h5", **regions).rows[0]) == [*before, "area_mm2", "total", "net_total", last]


def test_bands_of_different_sizes_are_not_stacked():
    for name, size in (("a", 2), ("b", 3)):
        hsqtool.write_cube(Cube.from_array(np.ones((2, 2, 1)), Meta(pixel_size_mm=size)), f"{name}.h5")
    Path("m.csv").write_text("file,wavelength_nm\na.h5,600\nb.h5,700\n")
    with pytest.raises(DataError, match="pixels of 3 mm"):
        hsqtool.convert("m.csv", stack="bands")


def test_a_scale_bar_is_as_long_as_it_says():
    def bars(size_mm):
        cube = Cube.from_array(SCENE[..., None], Meta(pixel_size_mm=size_mm))
        return map_figure(View(cube, thumbnail(cube, side=16)), Look()).axes[0].artists

    (bar,) = bars(0.004)
    assert (bar.txt_label.get_text(), bar.size_bar.get_children()[0].get_width()) == ("50 µm", pytest.approx(12.5))
    assert not bars(None)
