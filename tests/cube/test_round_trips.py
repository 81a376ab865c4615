import h5py
import numpy as np
import pytest
import spectral
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from hsqtool.cube import core
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.reader import open_cube, read_mask
from hsqtool.cube.writer import write_cube

BINARY = ["h5", "hdr", "tif"]
META = Meta(
    wavelength_nm=[640, 620.125, 640],
    excitation_nm=[405, 405, 450],
    fwhm_nm=[10, 10, 12],
    exposure_ms=[100, 200, 200],
    gain=[2, 2, 2],
    irradiance_mw_per_cm2=[1, 2, 3],
    band_name=["a, b}", "µM\nlines = 9", "=1+1"],
    row_label={"name": ["x;y", "é"], "time_min": [0.5, 10]},
    extra={"spectra": [[1.0, np.nan]], "which": "compact"},
    quantity="fluorescence",
    units="counts {raw}",
    saturation_level=4095,
    time_min=3,
    first_row=7,
    history=({"command": "old", "options": {"text": "a = {b}, 100%\n"}},),
)


@pytest.mark.parametrize("suffix", BINARY)
def test_all_metadata_survives(suffix):
    write_cube(Cube.from_array(np.ones((2, 3), "f4"), META), f"c.{suffix}")
    meta = open_cube(f"c.{suffix}").meta
    np.testing.assert_equal(meta.replace(history=meta.history[:1]).to_json(), META.to_json())


@pytest.mark.parametrize("suffix", BINARY)
@given(
    data=arrays.arrays(
        st.sampled_from(["u1", "i1", "i2", "u2", "i4", "u4", "i8"]), arrays.array_shapes(min_dims=3, max_dims=3)
    )
)
def test_counts_survive_exactly(suffix, data):
    write_cube(Cube.from_array(data), f"c.{suffix}")
    back = open_cube(f"c.{suffix}")
    assert back.dtype.kind in "iu"
    np.testing.assert_array_equal(back.read(), data)


@pytest.mark.parametrize("threads", [1, 3])
def test_other_programs_read_what_is_written_in_many_blocks(rng, monkeypatch, threads):
    monkeypatch.setattr(core, "BLOCK_VALUES", 100)
    data = rng.normal(size=(23, 7, 5)).astype("f4")
    for suffix in BINARY:
        write_cube(Cube.from_array(data, Meta(wavelength_nm=range(500, 505))), f"c.{suffix}", threads=threads)
    image = spectral.open_image("c.hdr")
    np.testing.assert_array_equal(image.asarray(), data)
    assert image.bands.centers == [500, 501, 502, 503, 504]
    np.testing.assert_array_equal(tifffile.imread("c.tif").transpose(1, 2, 0), data)
    with h5py.File("c.h5") as file:
        np.testing.assert_array_equal(file["data"], data)
        assert file["data"].dims[2][0][0] == 500


def test_envi_lines_are_short_enough_for_gdal():
    write_cube(
        Cube.from_array(np.ones((1, 4000)), Meta(wavelength_nm=np.linspace(200, 900, 4000), exposure_ms=np.ones(4000))),
        "c.hdr",
    )
    with open("c.hdr") as file:
        assert max(map(len, file)) < 200
    assert open_cube("c.hdr").meta.exposure_ms.sum() == 4000


def test_infinity_is_written_as_invalid():
    written = write_cube(Cube.from_array([[1, np.inf, -np.inf, 1e300]]), "c.h5")
    assert written.invalid == 3
    np.testing.assert_array_equal(open_cube("c.h5").read().ravel(), [1, np.nan, np.nan, np.nan])


def test_counts_that_pile_up_at_twelve_bits_are_saturated(rng):
    clipped = rng.normal(3900, 150, (20, 20, 1)).clip(0, 4095).astype("u2")
    np.testing.assert_array_equal(np.isnan(Cube.from_array(clipped).load()), clipped == 4095)
    assert not np.isnan(Cube.from_array(clipped, Meta(saturation_level=65535)).load()).any()
    assert not np.isnan(Cube.from_array(rng.integers(0, 4096, (100, 100, 5), "u2")).load()).any()


def test_masks():
    like = Cube.from_array(np.ones((2, 3, 4)))
    tifffile.imwrite("m.tif", np.uint8([[0, 255, 1], [0, 0, 9]]))
    assert read_mask("m.tif", like).tolist() == [[False, True, True], [False, False, True]]
    tifffile.imwrite("t.tif", np.ones((3, 2), "u1"))
    with pytest.raises(DataError, match="transposed"):
        read_mask("t.tif", like)


def test_a_colour_picture_is_no_mask(rng):
    with pytest.raises(DataError, match="one band"):
        read_mask(rng.integers(1, 255, (2, 3, 3), "u1"), Cube.from_array(np.ones((2, 3, 4))))


def test_a_lone_clipped_count_is_found_if_others_pile_up(rng, monkeypatch):
    monkeypatch.setattr(core, "BLOCK_VALUES", 100)
    counts = rng.integers(0, 3000, (20, 50, 1), "u2")
    counts[19, 0] = 4095
    counts[18, 0] = 4090  # so it does not stand apart
    assert not np.isnan(Cube.from_array(counts).load()).any()
    counts[0, :5] = 4095
    np.testing.assert_array_equal(np.isnan(Cube.from_array(counts).load()), counts == 4095)


def test_a_mask_may_be_drawn_before_binning():
    tifffile.imwrite("m.tif", np.uint8([[255, 255, 255, 0, 9], [255, 255, 255, 255, 9]]))
    assert read_mask("m.tif", Cube.from_array(np.ones((1, 2, 3)), Meta(binning=2))).tolist() == [[True, False]]
    with pytest.raises(DataError, match="transposed"):
        read_mask("m.tif", Cube.from_array(np.ones((2, 1, 3)), Meta(binning=2)))


def test_a_mask_of_another_crop_is_refused():
    write_cube(Cube.from_array(np.ones((2, 3, 1)), Meta(first_row=4)), "m.h5")
    with pytest.raises(DataError, match="crop"):
        read_mask("m.h5", Cube.from_array(np.ones((2, 3, 1)), Meta(first_row=8)))
