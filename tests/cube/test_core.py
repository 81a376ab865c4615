"""Steps of one's own, arrays, and saturation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import save_envi, shell

from hsqtool import Cube, DataError, Meta, ReadOptions, convert, open_cube, read_series, roi, write_cube, write_table
from hsqtool.cube import core
from hsqtool.cube.match import check_same_bands
from hsqtool.cube.reader import read_mask

ONES = Cube.from_array(np.ones((4, 5, 3)), Meta(wavelength_nm=[600, 610, 620], quantity="reflectance"))


@pytest.mark.parametrize(
    "step",
    [
        lambda block: block.mean(2, keepdims=True),
        lambda block: block.mean(2),
        lambda block: block[:1],
        lambda block: block[:, 1:],
        lambda block: block * 1j,
        lambda block: None,
    ],
)
def test_a_block_that_is_not_as_declared_is_refused(step):
    with pytest.raises(DataError, match="a step returned"):
        write_cube(ONES.derive(step), "out.h5")


def test_a_step_may_declare_other_bands():
    summed = ONES.derive(lambda block: block.sum(2, float, keepdims=True), bands=1)
    assert summed.read().dtype == np.float32 and (summed.read() == 3).all()
    assert summed.meta.wavelength_nm is None and summed.meta.quantity is None


def test_no_input_of_a_step_is_a_saturated_count():
    counts = Cube.from_array(np.array([[[9, 65535]]], "u2"))
    other = Cube.from_array(np.array([[[500.0, 2.0]]]), Meta(saturation_level=100))
    assert np.isnan(counts.derive(np.add, other).read()).all()
    with pytest.raises(DataError, match="rows"):
        ONES.derive(np.add, Cube.from_array(np.ones((2, 5, 3))))


def test_a_cube_is_an_array_and_a_data_array():
    cube = Cube.from_array(np.array([[7, 255]], "u1"), Meta(wavelength_nm=[5, 6], row_label={"name": ["a"]}, units="x"))
    np.testing.assert_array_equal(np.asarray(cube), np.float32([[[7, np.nan]]]), strict=True)
    labelled = cube.to_xarray()
    assert labelled.dims == ("row", "column", "band") and labelled.units == "x"
    assert labelled.set_xindex("wavelength_nm").sel(wavelength_nm=5).item() == 7
    assert labelled.coords["name"].item() == "a"


@given(
    bits=st.integers(10, 16),
    is_shifted=st.booleans(),
    dtype=st.sampled_from(["u2", "i4", "f4"]),
    stray=st.sampled_from([None, 65535, 65535, "hot", np.nan, np.inf]),
)
def test_clipping_is_found_at_every_depth_whatever_else_there_is(bits, is_shifted, dtype, stray):
    step = 2 ** (16 - bits) if is_shifted else 1
    counts = (np.random.default_rng(bits).integers(10, 2**bits - 100, (40, 40, 3)) * step).astype(dtype)
    counts[3:6, 3:6, 1] = ceiling = (2**bits - 1) * step
    if stray == "hot":
        counts[0, 0, 0] = min(ceiling + 20_000, 65535)
    elif stray is not None and (dtype == "f4" or np.isfinite(stray)):
        counts[0, 0, 0] = stray
    np.testing.assert_array_equal(np.isnan(Cube.from_array(counts).load()), ~(counts < ceiling))


@pytest.mark.parametrize("mean", [1000, 1023, 2000, 4095, 30_000])
@pytest.mark.parametrize("sd", [1, 5, 300])
def test_a_signal_that_passes_a_full_scale_is_not_clipped(rng, monkeypatch, mean, sd):
    monkeypatch.setattr(core, "BLOCK_VALUES", 2000)
    counts = rng.normal(mean, sd, (100, 100, 2)).round().clip(0).astype("u2")
    assert not np.isnan(Cube.from_array(counts).load()).any()


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_narrow_peak_that_ends_at_a_full_scale_is_clipped(monkeypatch, dtype):
    monkeypatch.setattr(core, "BLOCK_VALUES", 5)
    spectra = np.array([[90, 9000, 16383, 8000, 95], [90, 400, 700, 350, 95]], dtype)
    np.testing.assert_array_equal(np.isnan(Cube.from_array(spectra).load()[:, 0]), spectra == 16383)
    spectra[1, 2] = 20_000  # so the detector has more than 14 bits
    assert not np.isnan(Cube.from_array(spectra).load()).any()


@pytest.mark.parametrize(("other_peak", "is_clipped"), [(700, True), (20_000, False)])
def test_spectra_from_a_pipe_are_judged_as_a_file_is(other_peak, is_clipped):
    spectra = np.array([[90, 9000, 16383, 8000, 95], [90, 400, other_peak, 350, 95]], "u2")
    piped = Cube.from_array(spectra).replace(drain=lambda: None)
    np.testing.assert_array_equal(np.isnan(piped.load()[:, 0]), (spectra == 16383) & is_clipped)


def test_bands_of_a_pipe_are_judged_with_the_others(monkeypatch, rng):
    monkeypatch.setattr("hsqtool.cube.core.BLOCK_VALUES", 200)
    counts = rng.integers(200, 900, (16, 16, 3), "u2")
    counts[0, :8, 0] = counts[0, 0, 1] = 4095
    band = Cube.from_array(counts).replace(drain=lambda: None).select_bands([1, 2]).select_bands([0])
    assert np.argwhere(np.isnan(band.load())).tolist() == [[0, 0, 0]]
    assert band.read()[0, 0, 0] == 4095


@pytest.fixture
def clipped(rng):
    counts = rng.integers(200, 900, (16, 16, 3), "u2")
    counts[2:6, 2:6, 1] = counts[10, 10, 1] = counts[3, 3, 2] = 2047
    save_envi("raw", counts)
    return counts == 2047


@pytest.mark.parametrize("suffix", ["h5", "hdr", "tif", "csv"])
def test_a_stored_part_knows_where_the_whole_clips(clipped, suffix):
    write_cube(convert("raw.hdr", rows=slice(8, 16)), f"rows.{suffix}")
    np.testing.assert_array_equal(np.isnan(open_cube(f"rows.{suffix}")), clipped[8:])
    write_cube(convert("raw.hdr", bands=[2]), f"band.{suffix}")
    np.testing.assert_array_equal(np.isnan(open_cube(f"band.{suffix}")), clipped[..., 2:])


def test_so_does_a_part_of_a_pipe(clipped):
    shell("hsqtool convert raw.hdr | hsqtool convert --rows 8:16 > rows.h5")
    np.testing.assert_array_equal(np.isnan(open_cube("rows.h5")), clipped[8:])


@pytest.mark.parametrize("gain", [0.5, 8])
def test_a_stated_level_is_in_the_counts_before_any_gain(gain):
    save_envi("raw", np.array([[[600, 4000]]], "u2"), more=f"data gain values = {{{gain}, {gain}}}")
    np.testing.assert_array_equal(open_cube("raw.hdr", saturation_level=4000), [[[600 * gain, np.nan]]])


def test_many_missing_values_do_not_hide_clipping(rng):
    counts = rng.integers(200, 900, (16, 16, 1), "u2")
    counts[:8], counts[9, :4] = 9999, 4095
    save_envi("raw", counts, more="data ignore value = 9999")
    np.testing.assert_array_equal(np.isnan(open_cube("raw.hdr")), counts > 900)


def test_a_step_cannot_change_its_input():
    with pytest.raises(ValueError, match="read-only"):
        ONES.derive(lambda block: np.add(block, 1, out=block)).load()


def test_a_masked_array_keeps_its_mask():
    np.testing.assert_array_equal(open_cube(np.ma.masked_equal([[[1, -9999]]], -9999)), [[[1, np.nan]]])


@pytest.mark.parametrize("band", [12, "12"])
def test_one_band_needs_no_list(band):
    assert np.asarray(convert(np.arange(20.0)[None], bands=band)).item() == 12


def test_a_cube_does_not_replace_the_file_that_it_is_read_from():
    write_cube(ONES.select_bands([0, 1]), "raw.csv")
    with pytest.raises(DataError, match="an input"):
        write_cube(convert("raw.csv", bands=[0]), "./raw.csv")


@pytest.mark.parametrize(("inside", "missing"), [(1, 255), (255, 0)])
def test_a_mask_has_missing_values_but_no_saturation(inside, missing):
    save_envi("mask", np.array([[[0], [inside], [missing]]], "u1"), None, f"data ignore value = {missing}")
    assert read_mask("mask.hdr", Cube.from_array(np.ones((1, 3, 1)))).tolist() == [[False, True, False]]


def test_named_bands_in_another_order_do_not_belong_together():
    first, turned = (Cube.from_array([[1.0, 2]], Meta(band_name=names)) for names in (["a", "b"], ["b", "a"]))
    with pytest.raises(DataError, match="band 0 is b"):
        check_same_bands(first, turned)


def test_a_series_is_read_as_its_command_is_told(clipped):
    write_table([{"cube": "raw.hdr"}], "series.csv")
    reading = ReadOptions(saturation_level=500)
    with pytest.raises(DataError, match="read_series"):
        roi(read_series("series.csv"), reading=reading)
    assert roi(read_series("series.csv", reading=reading), reading=reading).rows[0]["mean"] < 400
