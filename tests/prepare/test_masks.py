import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.filters import threshold_otsu
from support import load_h5, refused, shell

import hsqtool
from hsqtool.cube import core
from hsqtool.cube.bands import band_numbers
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.reader import open_cube, read_mask
from hsqtool.cube.writer import write_cube
from hsqtool.prepare import mask, masks, planes

Y, X = np.indices((64, 96)) + 0.5
LEFT, RIGHT = np.hypot(X - 24, Y - 36) < 16, np.hypot(X - 70, Y - 30) < 22


@pytest.fixture
def mice(rng):
    """Two mice on black, with a dead band, a speck, a dark spot, a highlight and a saturated pixel."""
    data = np.where((LEFT | RIGHT)[..., None], [0.2, 0.4, 0.6, np.nan], [0.02, 0.02, 0.02, np.nan])
    data[2, 2], data[36, 24] = data[30, 70], data[0, 0]
    data[28:31, 64:67] += 0.25
    data[40, 70, 1] = np.nan
    write_cube(Cube.from_array(data + rng.normal(0, 0.005, data.shape), Meta(quantity="reflectance")), "r.h5")


def test_animals_are_split_and_invalid_pixels_stay_out(mice):
    shell("hsqtool mask r.h5 --otsu --fill-holes --largest 2 --no-glare -o m.h5")
    expected = LEFT + 2 * RIGHT
    expected[27:32, 63:68] = expected[40, 70] = 0
    np.testing.assert_array_equal(load_h5("m.h5")[..., 0], expected)
    shell("hsqtool mask r.h5 --inside m.h5:1 --grow 1 --invert --outside rect:90,0,6,64 -o rest.tif")
    rest = read_mask("rest.tif", open_cube("r.h5"))
    assert not (rest[LEFT].any() or rest[36, 7] or rest[40, 70] or rest[:, 90:].any()) and rest[36, 6] and rest[30, 70]


def test_threshold_and_novelty():
    data = np.array([[[1, 0.2], [5, 0.3], [6, 0.9], [np.nan, 2], [20, 0.1]]])
    write_cube(Cube.from_array(data, Meta(quantity="concentration", band_name=["concentration_uM", "novelty"])), "c.h5")
    shell("cat c.h5 | hsqtool mask --above 4 --below 10 --max-novelty 0.5 > m.h5")
    assert load_h5("m.h5").ravel().tolist() == [0, 1, 0, 0, 0]
    assert "no pixel passes" in refused("hsqtool mask c.h5 --above 99 -o m.h5")
    assert "reflectance is needed" in refused("hsqtool mask c.h5 --no-glare -o m.h5")


@pytest.mark.parametrize("bright", [0.05, 0.5, 0.9])
def test_otsu_agrees_with_scikit_image(rng, bright):
    values = rng.normal(3 * (rng.random(50_000) < bright)).astype("f4")
    assert masks.otsu_threshold(values) == pytest.approx(threshold_otsu(values, 2000), abs=0.03)


def test_otsu_ignores_a_hot_pixel_and_refuses_an_even_image(rng):
    values = np.r_[rng.normal(1, 0.1, 30_000), rng.normal(3, 0.1, 5000), 1e6].astype("f4")
    assert masks.otsu_threshold(values) == pytest.approx(2, abs=0.2)
    with pytest.raises(DataError, match="even"):
        masks.otsu_threshold(np.ones(50, "f4"))


def test_choosing_bands():
    meta = Meta(wavelength_nm=[700, 720, 740, 720], excitation_nm=[640, 640, 640, 675])
    cube = Cube.from_array(np.ones((1, 4)), meta)
    assert [band_numbers(cube, text) for text in ("2", "700nm", "675/720nm", "640/710:750nm")] == [
        [2],
        [0],
        [3],
        [1, 2],
    ]
    for text in ("720nm", "700", "900nm", "500/700nm", "red"):
        with pytest.raises(DataError):
            band_numbers(cube, text)


@given(st.integers(0, 1000), st.floats(0.1, 0.6), st.integers(1, 200), st.integers(1, 6))
def test_parts_found_in_strips_are_those_of_the_whole_image(seed, density, block, count):
    inside = np.random.default_rng(seed).random((17, 19)) < density
    labels, found = ndimage.label(inside, np.ones((3, 3)))
    count = min(count, found)
    kept = sorted(range(1, found + 1), key=lambda label: -np.count_nonzero(labels == label))[:count]
    kept.sort(key=lambda label: np.flatnonzero((labels == label).any(0))[[0, -1]].sum())
    expected = sum(number * (labels == label) for number, label in enumerate(kept, 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planes, "BLOCK_VALUES", block)
        np.testing.assert_array_equal(masks.largest_parts(inside, count), expected)
        with pytest.raises(DataError, match="0 separate parts"):
            masks.largest_parts(inside & False, 1)


def test_a_small_part_is_not_hidden_by_the_arms_of_a_large_one(monkeypatch):
    monkeypatch.setattr(planes, "BLOCK_VALUES", 4 * 7)
    inside = np.zeros((5, 7), bool)
    inside[:, 0] = inside[:, 2] = inside[4, :3] = inside[1, 5] = True
    assert np.argwhere(masks.largest_parts(inside, 2) == 2).tolist() == [[1, 5]]


def test_every_option_together_holds_few_bytes_a_pixel(rng, monkeypatch):
    values = ndimage.gaussian_filter(rng.random((600, 600, 2), "f4"), (2, 2, 0))
    cube = Cube.from_array(values, Meta(quantity="reflectance", band_name=["level", "novelty"]))
    options = {"otsu": True, "above": 0.1, "no_glare": True, "max_novelty": 0.55, "fill_holes": True, "grow": 1}
    options |= {"shrink": 2, "largest": 3, "inside": "rect:5,5,590,590", "outside": "rect:0,0,9,9", "threads": 1}
    monkeypatch.setattr(masks, "OTSU_SAMPLE", 5000)
    in_one_block = mask(cube, **options)
    for module in (core, planes):
        monkeypatch.setattr(module, "BLOCK_VALUES", 12_000)
    tracemalloc.start()
    in_strips = mask(cube, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6.5 * 600 * 600
    assert in_strips.figures == in_one_block.figures
    np.testing.assert_array_equal(in_strips, in_one_block)


def test_a_share_of_the_maximum_goes_by_the_pixels_that_are_allowed():
    image = np.array([[1, 4, 8, 3.9, 0, 100, np.nan]])[..., None]
    result = hsqtool.mask(image, share_of_max=0.5, inside="rect:0,0,5,1")
    assert (result.cube.read().ravel().tolist(), result.figures["threshold"]) == ([0, 1, 1, 0, 0, 0, 0], 4)
    with pytest.raises(hsqtool.DataError, match="maximum is unknown"):
        hsqtool.mask(image, share_of_max=0.5)
    with pytest.raises(hsqtool.DataError, match="no level above zero"):
        hsqtool.mask(-image, share_of_max=0.5)


def test_a_mean_near_the_largest_float_does_not_overflow():
    values = np.repeat(np.array([[[2e38], [3e38]]], "f4"), 5, axis=2)
    for options in ({"above": 2.5e38}, {"otsu": True}):
        assert hsqtool.mask(values, **options).cube.read().ravel().tolist() == [0, 1]
