from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import load_h5, refused, shell

from hsqtool.cube import core
from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.writer import write_cube
from hsqtool.prepare import register, registration
from hsqtool.prepare.registration import align_bands, shifted
from hsqtool.prepare.shift_table import read_shifts


def scan(moves, contrasts, *, seed=0, size=(80, 100)):
    """Spots at exactly known places, under vignetting and dead pixels that do not move."""
    spots, (y, x) = np.random.default_rng(5).uniform(-5, max(size) + 5, (150, 2)), np.indices(size)
    bands = []
    for (down, right), contrast in zip(moves, contrasts, strict=True):
        rows, columns = y[:, :1] - down - spots[:, 0], x[:1].T - right - spots[:, 1]
        bands.append(2 + contrast * np.exp(-(rows**2) / 8) @ np.exp(-(columns**2) / 8).T)
    data = np.dstack(bands) * (1 - ((x - 50) / 150) ** 2)[..., None]
    data[20:24, 30:36] = data[::17, ::19] = np.nan
    return Cube.from_array(data + np.random.default_rng(seed).normal(0, 0.02, data.shape))


@pytest.mark.parametrize("factor", [1, 2])
def test_bands_of_opposite_contrast_are_aligned_and_a_blank_one_is_left(rng, factor):
    moves, contrasts = rng.uniform(-3, 3, (8, 2)), np.array([-0.5, -0.3, -0.4, 0, 0.3, 1, 2, 0.5])
    found = align_bands(scan(moves, contrasts), factor=factor, max_shift=8)
    errors = (found.shifts + moves)[contrasts != 0]
    assert np.abs(errors - errors.mean(0)).max() < 0.1 * factor
    assert np.isnan(found.errors).tolist() == (contrasts == 0).tolist() and not found.shifts[3].any()


def test_still_and_featureless_cubes_are_not_moved():
    for contrast in (0, 0.3):
        assert not align_bands(scan(np.zeros((12, 2)), [contrast] * 12), factor=1, max_shift=8).shifts.any()


def test_a_mask_follows_one_of_two_animals():
    left, right = (scan([(0, 0), (down, 0)], [1, 1]).load() for down in (2, -1.5))
    inside = np.indices((80, 100))[1] < 50
    cube = Cube.from_array(np.where(inside[..., None], left, right))
    for mask, down in ((inside, 2), (~inside, -1.5)):
        shifts = align_bands(cube, factor=1, max_shift=8, inside=mask).shifts
        assert shifts[0] - shifts[1] == pytest.approx([down, 0], abs=0.1)


@given(st.lists(st.integers(-35, 35), min_size=4, max_size=4), st.integers(1, 200))
def test_shifting_agrees_with_scipy(quarters, block):
    data, shifts = np.random.default_rng(0).random((9, 11, 2)), np.reshape(quarters, (2, 2)) / 4
    with pytest.MonkeyPatch.context() as patch:
        for module in (core, registration):
            patch.setattr(module, "BLOCK_VALUES", block)
        found = shifted(Cube.from_array(data), shifts).load()
    for band, shift in enumerate(shifts):
        np.testing.assert_allclose(found[..., band], ndimage.shift(data[..., band], shift, order=1, cval=np.nan), 1e-4)


def test_scans_and_time_points():
    def save(name, moves, contrast, **meta):
        cube = scan(moves, [contrast] * len(moves), seed=len(name))
        write_cube(cube.replace(meta=Meta(**meta)), name)

    save("r.h5", [(0, 0), (1, 0), (-1, 0)], -0.4, time_min=0)
    save("later.h5", [(2.3, -4), (3.3, -4), (1.3, -4)], 0.7, time_min=10)
    shell("cat later.h5 | hsqtool register --to r.h5 --save-shifts s.csv > a.h5")
    table = np.genfromtxt("s.csv", delimiter=",", names=True)
    np.testing.assert_allclose([table["down_px"], table["right_px"]], [[-2.3, -3.3, -1.3], [4] * 3], atol=0.1)
    Path("series.csv").write_text("cube\nlater.h5\nr.h5\n")
    shell("hsqtool register --manifest series.csv --outputs '{cube}.still.h5'")
    np.testing.assert_array_equal(load_h5("later.h5.still.h5"), load_h5("a.h5"))
    shell("hsqtool register later.h5 --shifts s.csv -o b.h5")
    both = load_h5("a.h5") - load_h5("b.h5")
    assert np.nanmax(np.abs(both)) < 1e-3
    save("blank.h5", [(0, 0)], 0)
    assert "too little detail" in refused("hsqtool register blank.h5 --to r.h5 -o c.h5")


def test_a_sorted_table_of_shifts_keeps_its_bands():
    Path("s.csv").write_text("band,down_px,right_px\n1,3,4\n0,1,2\n")
    assert read_shifts("s.csv", Cube.from_array(np.ones((9, 9, 2)))).tolist() == [[1, 2], [3, 4]]


def test_a_table_of_shifts_is_followed_by_wavelength():
    def read(**meta):
        bands = len(meta["wavelength_nm"])
        return read_shifts("s.csv", Cube.from_array(np.ones((9, 9, bands)), Meta(**meta)))[:, 0].tolist()

    Path("s.csv").write_text(
        "band,wavelength_nm,excitation_nm,down_px,right_px\n0,600,405,1,0\n1,610,405,2,0\n2,610,450,3,0\n"
    )
    assert read(wavelength_nm=[610, 610, 600], excitation_nm=[450, 405, 405]) == [3, 2, 1]
    assert read(wavelength_nm=[600.2]) == [1]
    assert read(wavelength_nm=[600, 610, 610]) == [1, 2, 3]
    with pytest.raises(DataError, match="0 shifts for wavelength_nm 700"):
        read(wavelength_nm=[700, 710, 720])
    with pytest.raises(DataError, match="2 shifts for wavelength_nm 610"):
        read(wavelength_nm=[610])


def waves(rng, blur):
    """Return a camera for a random scene with a closed form, so that it moves without any interpolation."""
    down, right = rng.normal(0, 0.7 / blur, (2, 200))
    amplitude = np.exp(2j * np.pi * rng.random(200)) * np.sinc(down / 2 / np.pi) * np.sinc(right / 2 / np.pi) / 10

    def photograph(side, move):
        rows, columns = np.arange(side)[:, None] - np.reshape(move, (2, 1, 1))
        return ((amplitude * np.exp(1j * rows * down)) @ np.exp(1j * columns * right).T).real

    return photograph


@pytest.mark.parametrize(
    ("side", "blur", "noise", "typical_px"),
    [(48, 0.6, 0.02, 0.03), (96, 8, 0, 0.01), (96, 5, 0.02, 0.03), (48, 1, 0.4, 0.1), (24, 1, 0.1, 0.1)],
    ids=["sharp", "smooth", "smooth and noisy", "noisy", "small"],
)
def test_the_stated_error_covers_the_true_one(rng, side, blur, noise, typical_px):
    true, stated = [], []
    for trial in range(10):
        photograph = waves(rng, blur)
        move = rng.uniform(-3, 3, 2).round(0 if trial < 4 else 2)
        fixed, moved = (photograph(side, at) + rng.normal(0, noise, (side, side)) for at in ((0, 0), move))
        (row,) = register((-1) ** trial * moved[..., None], to=fixed[..., None]).shifts
        true.append(np.hypot(row["down_px"] + move[0], row["right_px"] + move[1]))
        stated.append(row["error_px"])
    assert np.median(true) < typical_px and np.median(stated) < 2.5 * typical_px
    assert np.all(np.array(true) < 3 * np.array(stated)) and np.mean(np.array(true) < stated) > 0.5


def test_the_stated_error_holds_for_smooth_images_that_differ(rng):
    ratios = []
    for _ in range(40):
        shared, own = waves(rng, 6), waves(rng, 6)
        moved = shared(96, (2, -1.5)) + 0.15 * own(96, (0, 0))
        (row,) = register(moved[..., None], to=shared(96, (0, 0))[..., None]).shifts
        ratios.append(np.hypot(row["down_px"] + 2, row["right_px"] - 1.5) / row["error_px"])
    assert 0.6 < np.sqrt(np.mean(np.square(ratios))) < 1.15


def test_a_small_still_scan_whose_bands_differ_keeps_every_pixel(rng):
    for _ in range(5):
        vessels, tumour = (waves(rng, blur)(24, (0, 0)) for blur in (1, 2))
        angles = np.linspace(0, 1.2, 12)
        data = np.cos(angles) * vessels[..., None] + np.sin(angles) * tumour[..., None]
        data = (data + rng.normal(0, 0.02, data.shape)).astype("f4")
        np.testing.assert_array_equal(register(data), data)


def test_only_the_band_that_moved_is_interpolated(rng):
    photograph = waves(rng, 1.5)
    data = np.dstack([photograph(48, (0.6 * (band == 2), 0)) + rng.normal(0, 0.05, (48, 48)) for band in range(7)])
    for options in ({}, {"to": data[..., :1]}):
        moves = [(row["down_px"], row["right_px"]) for row in register(data, **options).shifts]
        assert moves.pop(2) == pytest.approx((-0.6, 0), abs=0.05) and not np.any(moves)


def test_what_is_left_of_the_bands_movement_does_not_mislead_the_cubes_offset(rng):
    photograph = waves(rng, 1.5)
    data = np.dstack([photograph(64, (2 + band % 2, 1)) for band in range(12)])
    rows = register(data, to=photograph(64, (0, 0))[..., None]).shifts
    assert [row["down_px"] for row in rows] == pytest.approx([-2, -3] * 6, abs=0.02)


def test_shifts_do_not_depend_on_threads(rng):
    moves = rng.uniform(-2, 2, (2, 5, 2))
    cube, target = (scan(own, [1] * 5) for own in moves)
    assert register(cube, to=target, threads=1).shifts == register(cube, to=target, threads=3).shifts
