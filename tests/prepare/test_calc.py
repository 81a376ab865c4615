"""``calc``: expressions against NumPy, smoothing and profiles against SciPy, and what a result claims to be."""

import os

import numpy as np
import pytest
from both_ways import assert_same_cube, assert_same_figures
from scipy import ndimage
from studies import hsq
from support import shell

from hsqtool import Cube, DataError, Meta, calc, open_cube, plot, write_cube
from hsqtool.cube.errors import UsageError
from hsqtool.prepare.expressions import parse

NM = [600, 610, 620, 630]
VALUES = np.random.default_rng(0).uniform(1, 2, (12, 9, 4)).astype("f4")
GLOW = {"quantity": "fluorescence", "units": "counts/ms", "divided_by": "exposure_ms", "exposure_ms": [5] * 4}
MAP = Meta(quantity="concentration", units="uM", band_name=["concentration_uM", "uncertainty_uM", "novelty", "x"])


def glow(values=VALUES, **changes):
    return Cube.from_array(values, Meta(**{"wavelength_nm": NM, **GLOW, **changes}))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("hsqtool.cube.core.BLOCK_VALUES", 80)


BINARY = {"or": (0, np.logical_or), "and": (1, np.logical_and), "<": (3, np.less), ">=": (3, np.greater_equal)}
BINARY |= {"+": (4, np.add), "-": (4, np.subtract), "*": (5, np.multiply), "/": (5, np.divide), "**": (7, np.power)}
BINARY |= {">": (3, np.greater), "<=": (3, np.less_equal), "==": (3, np.equal), "!=": (3, np.not_equal)}
CALLS = {"abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "ln": np.log, "log10": np.log10, "min": np.fmin, "max": np.fmax}
CALLS |= {"log2": np.log2}


def by_numpy(function, *operands):
    with np.errstate(all="ignore"):
        result = function(*operands).astype("f4")
    is_valid = np.isfinite(np.broadcast_arrays(result, *operands)).all(0)
    return np.where(is_valid, result, np.float32("nan"))


def random_formula(rng, leaves, depth):
    """Return a formula with only the brackets that it needs, how tightly it binds, and its value."""
    if not depth or rng.random() < 0.15:
        text = str(rng.choice(list(leaves)))
        return text, 9, leaves[text]
    (left, left_binds, x), (right, right_binds, y) = (random_formula(rng, leaves, depth - 1) for _ in range(2))
    name = str(rng.choice([*BINARY, *BINARY, *CALLS, "negative", "not", "where"]))
    if name == "not":
        return f"not {left}" if left_binds >= 2 else f"not ({left})", 2, by_numpy(np.logical_not, x)
    if name == "where":
        condition, _, holds = random_formula(rng, leaves, depth - 1)
        chosen = np.select([np.isnan(holds), holds == 0], [np.float32("nan"), y], x)
        return f"where({condition}, {left}, {right})", 9, chosen
    if name == "negative":
        return f"-{left}" if left_binds >= 6 else f"-({left})", 6, -x
    if name in ("min", "max"):
        return f"{name}({left}, {right})", 9, by_numpy(CALLS[name], x, y)
    if name in CALLS:
        return f"{name}({left})", 9, by_numpy(CALLS[name], x)
    binds, function = BINARY[name]
    left = f"({left})" if left_binds < binds + (binds in (3, 7)) else left
    right = f"({right})" if right_binds < binds + (binds != 7) else right
    return f"{left} {name} {right}", binds, by_numpy(function, x, y)


def test_random_formulas_agree_with_numpy():
    rng = np.random.default_rng(1)
    a, b = rng.choice(np.array([-2, -0.5, 0, 1, 1.5, 3, np.nan], "f4"), (2, 5, 6, 4))
    leaves = {"a": a, "b": b, "a[1]": a[..., 1:2], "b[620nm]": b[..., 2:3], "sum(a)": a.sum(2, keepdims=True)}
    leaves |= {"a[600:610nm]": a[..., :2].mean(2, keepdims=True), "sum(b[620:630nm])": b[..., 2:].sum(2, keepdims=True)}
    leaves |= {text: np.full((1, 1, 1), float(text), "f4") for text in ("0", "2", ".5", "1e1")}
    for _ in range(200):
        text, _, expected = random_formula(rng, leaves, 4)
        found = calc(glow(a), expression=f"({text}) + 0 * (where(1, 0, a[0] + b[0]))", other=glow(b))
        np.testing.assert_allclose(np.asarray(found), np.broadcast_to(expected, found.cube.shape), 1e-5, err_msg=text)


def test_random_text_is_parsed_or_refused():
    rng = np.random.default_rng(2)
    pieces = [*"ab01.,e()[]+-*/<=!'\"\\#:_ \n\0µ", "if", "not", "max", "a[0]", "lambda", "1j", "\ud800"]
    outcomes = set()
    for _ in range(3000):
        try:
            outcomes.add(
                type(parse("".join(pieces[i] for i in rng.integers(len(pieces), size=rng.integers(7))))).__name__
            )
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {"Expression", "refused"}


def test_a_damaged_formula_gives_a_cube_or_a_refusal():
    rng = np.random.default_rng(3)
    leaves = dict.fromkeys(["a", "a[1]", "a[600:610nm]", "sum(a)", "mean(a[610:630nm])", "nan", "2"], np.ones(1, "f4"))
    pieces = [*"a019.e()[]-/:=,'#_ ²٣ａ\0", "", "", "nm", "nan", "inf", "1e999", "9" * 500, "**9**9", "sum(", "x="]
    outcomes = set()
    for _ in range(600):
        text, _, _ = random_formula(rng, leaves, rng.integers(3))
        for place in rng.integers(len(text) + 1, size=rng.integers(3)):
            text = text[:place] + pieces[rng.integers(len(pieces))] + text[place + rng.integers(2) :]
        try:
            assert not np.isinf(calc(glow(), expression=text)).any(), text
            outcomes.add("computed")
        except (UsageError, DataError):
            outcomes.add("refused")
    assert outcomes == {"computed", "refused"}


@pytest.mark.parametrize(
    "text",
    [
        *("__import__('os').mkdir('made')", "a[0]['] + open('made', 'w') + a[']", "a.__class__", "a[a[0]]"),
        *("open('made', 'w')", "a.T", "(lambda: a)()", "[a for a in a]", "a if a else a", "f'{a}'", "(c := a)"),
        *("a^2", "a % 2", "1 < a < 2", "a # / 2", "max(a)", "log(a)", "abs(x=a)", "abs(*a)", "a + True", "a[0][0]"),
        *("", "2", "c", "abs", "a * 1e99", "a * 1" + "0" * 400, "-" * 1500 + "a", "(" * 900 + "a" + ")" * 900),
        *("a" + " " * 2000, "+".join(["(" + "+".join("a" * 20) + ")"] * 10), " or ".join("a" * 300)),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_formula_is_refused(text):
    with pytest.raises(UsageError):
        calc(VALUES, expression=text)
    assert not os.path.exists("made")


@pytest.mark.parametrize("text", ["a[0] ** 0", "a[0] > 1", "where(a[0], 1, 2)", "1 / (1 / a[1])", "a[2] * 9**9**9"])
def test_saturation_and_infinity_leave_no_number(text):
    assert np.isnan(calc(np.array([[[65535, 0, 1]]], "u2"), expression=text)).all()


@pytest.mark.parametrize(
    ("text", "quantity", "units", "bands"),
    [
        ("a", "fluorescence", "counts/ms", NM),
        ("where(a[0] > 1, a, nan)", "fluorescence", "counts/ms", NM),
        ("where(a > 1, a[0], nan)", "calculated", "counts/ms", NM),
        ("a[610nm]", "fluorescence", "counts/ms", [610]),
        ("a[600:620nm]", "fluorescence", "counts/ms", None),
        ("a - a[0]", "calculated", "counts/ms", NM),
        ("a[0] - a", "calculated", "counts/ms", NM),
        ("sum(a)", "calculated", "counts/ms", None),
        ("a[0] - 2 * a[1]", "calculated", None, None),
        ("a / a[0]", "calculated", None, NM),
        ("-log10(a)", "calculated", None, NM),
    ],
)
def test_a_result_claims_only_what_is_left(text, quantity, units, bands):
    stated = calc(glow(pixel_size_mm=0.1, time_min=3), expression=text).cube.meta.to_json()
    assert (stated["quantity"], stated.get("units"), stated.get("wavelength_nm")) == (quantity, units, bands)
    assert ("divided_by" in stated, stated["pixel_size_mm"], stated["time_min"]) == (bool(units), 0.1, 3)


def test_the_bands_of_a_map_have_their_own_units():
    def described(expression, **options):
        meta = calc(Cube.from_array(VALUES, MAP), expression=expression, **options).cube.meta
        return meta.quantity, meta.units, meta.band_name.tolist()[:2]

    other = Cube.from_array(VALUES, MAP)
    assert described("d=a-b", other=other) == ("calculated", None, ["d (concentration_uM)", "d (uncertainty_uM)"])
    assert described("d=a[0]-b[0]", other=other) == ("calculated", "uM", ["d"])
    assert described("where(a[novelty] < 1, a[0], nan)") == ("concentration", "uM", ["concentration_uM"])
    assert described("n=a[novelty]") == ("calculated", None, ["n"])
    assert described(["c=a[0]", "n=a[novelty]"]) == ("calculated", None, ["c", "n"])


@pytest.mark.parametrize(
    ("text", "other", "message"),
    [
        ("a - b", glow(VALUES[1:]), "crop and bin"),
        ("a - b", glow(pixel_size_mm=0.2), "pixels of 0.2 mm"),
        ("a - b", glow(wavelength_nm=np.add(NM, 5)), "wavelength_nm"),
        ("ln(a) - ln(b)", glow(units="standards"), "units"),
        ("a / b", glow(divided_by=None, quantity=None, units=None), "exposure_ms"),
        ("2 * a - b", glow(quantity="reflectance", units="1"), "quantity"),
    ],
)
def test_cubes_must_belong_together(text, other, message):
    with pytest.raises(DataError, match=message):
        calc(glow(pixel_size_mm=0.1), expression=text, other=other)


def test_other_quantities_masks_and_one_spectrum_can_scale_a_cube():
    others = {"r": glow(quantity="reflectance", units="1"), "m": VALUES[..., :1] > 1.5, "blank": glow(VALUES[0, :1])}
    found = calc(glow(), expression="m * (a - blank) / r", other=others)
    np.testing.assert_allclose(np.asarray(found), others["m"] * (VALUES - VALUES[0, 0]) / VALUES, 1e-6)


@pytest.mark.parametrize("options", [{"expression": "a[0] / a[3]"}, {"expression": "a / sum(a)"}, {"smooth_nm": 9}])
def test_bands_of_different_exposures_are_not_mixed(options):
    raw = glow(divided_by=None, exposure_ms=[1, 1, 1, 2])
    assert calc(raw, expression="a - 1").cube.meta.exposure_ms.tolist() == [1, 1, 1, 2]
    with pytest.raises(DataError, match="exposure_ms"):
        calc(raw, **options)


@pytest.mark.parametrize("sigma", [0.3, 1, 6])
def test_smoothing_is_scipys_in_any_blocks(sigma, small_blocks):
    expected = ndimage.gaussian_filter(VALUES, sigma, radius=int(np.ceil(3 * sigma)), axes=(0, 1))
    np.testing.assert_allclose(np.asarray(calc(glow(pixel_size_mm=0.5), smooth_mm=sigma / 2)), expected, 1e-5)


def test_smoothing_spreads_saturation_as_far_as_it_reaches():
    counts = np.ones((12, 12, 1), "u2")
    counts[5, 5] = 65535
    assert np.isnan(calc(counts, smooth_px=1)).sum() == 7 * 7


def test_a_smoothed_peak_widens_as_gaussians_do_for_each_excitation():
    nm = np.r_[np.arange(700, 650, -1.0), np.arange(650, 599, -0.5)]
    peak = np.exp(-0.5 * ((nm - 650) / 4) ** 2)
    meta = Meta(wavelength_nm=np.tile(nm, 2), excitation_nm=np.repeat([405, 450], len(nm)))
    found = np.asarray(calc(Cube.from_array([np.r_[peak, 0 * nm]], meta), smooth_nm=3)).ravel()
    np.testing.assert_allclose(found, np.r_[0.8 * np.exp(-0.5 * ((nm - 650) / 5) ** 2), 0 * nm], atol=0.008)


def test_smoothing_a_spectrum_spreads_nan_as_far_as_it_reaches():
    values = np.ones((2, 100))
    values[1, 33] = np.nan
    found = np.asarray(calc(Cube.from_array(values, Meta(wavelength_nm=np.arange(600, 500, -1))), smooth_nm=2))[:, 0]
    values[1, 27:40] = np.nan
    np.testing.assert_allclose(found, values, 1e-6)


def test_a_profile_is_scipys_interpolation(small_blocks):
    result = calc(glow(pixel_size_mm=0.5), profile=(7.5, 10.5, 1.5, 2.5), profile_width=3).cube
    along, across = np.arange(11)[:, None], np.arange(-1, 2)
    places = [10 - 0.8 * along + 0.6 * across, 7 - 0.6 * along - 0.8 * across]
    expected = [ndimage.map_coordinates(VALUES[..., band], places, order=1).mean(1) for band in range(4)]
    np.testing.assert_allclose(result.load()[:, 0].T, expected, 1e-5)
    assert (result.meta.row_label["distance_mm"][-1], result.meta.pixel_size_mm) == (5, None)


def test_a_profile_is_spoilt_only_by_pixels_on_it_and_stays_inside():
    image = np.array([[1, np.nan, 3], [np.nan] * 3])[..., None]
    np.testing.assert_array_equal(np.ravel(calc(image, profile=(0.5, 0.5, 2.5, 0.5))), [1, np.nan, 3])
    with pytest.raises(DataError, match="leaves the image"):
        calc(image, profile=(0, 0, 4, 0))


def test_a_deep_formula_is_computed_in_smaller_blocks():
    deep = calc(VALUES, expression="(a + 1) * (" * 30 + "a" + ")" * 30).cube
    assert deep.row_cost >= 8 * calc(VALUES, expression="a + 1").cube.row_cost


def test_both_ways():
    write_cube(glow(), "a.h5")
    write_cube(glow(VALUES[::-1]), "c.h5")
    hsq("calc a.h5 --other c=c.h5 -e '-a[0] / c[1]' -e y=a[2] --smooth-nm 8 --profile 1,1,7,9 -o x.h5 --report x.json")
    result = calc("a.h5", other={"c": "c.h5"}, expression=["-a[0] / c[1]", "y=a[2]"], smooth_nm=8, profile=(1, 1, 7, 9))
    assert_same_cube("x.h5", result)
    assert_same_figures("x.json", result.figures)


def test_a_pipe_of_many_blocks_is_smoothed_as_a_file_is():
    write_cube(glow(np.tile(VALUES, (9, 120, 1))), "a.h5")
    shell("cat a.h5 | hsqtool calc --smooth-px 2 -e 'a[0] / a[1]' -o x.h5")
    expected = calc("a.h5", smooth_px=2, expression="a[0] / a[1]")
    np.testing.assert_array_equal(open_cube("x.h5").load(), np.asarray(expected))


def test_a_profile_is_a_table_of_points_and_is_drawn_against_distance():
    write_cube(calc(glow(pixel_size_mm=0.5), expression="a[610nm]", profile=(0.5, 0.5, 2.5, 0.5)), "p.csv")
    assert open_cube("p.csv").meta.band_name.tolist() == ["a[610nm]"]
    (line,) = plot("p.csv").figure.axes[0].lines
    np.testing.assert_allclose(line.get_data(), [[0, 0.5, 1], VALUES[0, :3, 1]])


@pytest.mark.parametrize("first_step", ["a - 10", "2 * a", "a[0] / 5", "a - a[0] / 2", ["2 * a[0]", "a[1]"]])
def test_a_step_does_not_hide_different_exposures_from_the_next(first_step):
    def raw(exposure_ms):
        return glow(quantity="counts", units=None, divided_by=None, exposure_ms=[exposure_ms] * 4)

    short, long = (calc(raw(exposure_ms), expression=first_step) for exposure_ms in (5, 10))
    for other in (long, raw(10)):
        with pytest.raises(DataError, match="exposure_ms"):
            calc(short, expression="a[0] / b[0]", other=other)
    np.testing.assert_array_equal(np.asarray(calc(short, expression="a / b", other=short)), 1)


def test_a_multiple_keeps_the_exposure_of_each_band_but_not_the_units():
    doubled = calc(glow(units="counts", divided_by=None, exposure_ms=[1, 1, 1, 2]), expression="2 * a")
    assert (doubled.cube.meta.quantity, doubled.cube.meta.units) == ("calculated", None)
    with pytest.raises(DataError, match="exposure_ms"):
        calc(doubled, expression="a[3] / a[0]")
