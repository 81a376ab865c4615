"""What the page of view holds, and the file of regions that it saves. test_view_browser.py uses the page."""

import base64
import json
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from both_ways import noting
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.measure import points_in_poly
from support import ROOT

import hsqtool
from hsqtool import Cube, DataError, Meta, open_cube, write_cube
from hsqtool.cube.reader import read_mask
from hsqtool.cube.series import Member
from hsqtool.numerics.drawings import read_region
from hsqtool.numerics.shapes import union

SIZE = {"rows": 12, "columns": 16, "first_row": 0, "first_column": 0, "binning": 1}
BLANK = Cube.from_array(np.zeros((12, 16, 1)))


def scans_in(html):
    return json.loads(re.search(r'type="application/json">([^<]*)</script>', html)[1])["scans"]


def unpacked(image):
    """Return a page's values, shape (row, column, band), and the low byte of each."""
    planes = np.frombuffer(zlib.decompress(base64.b64decode(image["words"])), "u1").reshape(4, -1).copy()
    low = planes[0].copy()
    planes[0] *= not image["isBinned"]
    shape = image["bands"], image["rows"], image["columns"]
    return (np.moveaxis(part.reshape(shape), 0, 2) for part in (planes.T.copy().view("<f4"), low))


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def save_regions(*regions, **changes):
    listed = [{"name": name, "outline": outline} for name, outline in regions]
    Path("r.json").write_text(json.dumps({"hsqtool_regions": 1, "drawn_on": SIZE, "regions": listed} | changes))


def test_a_small_cube_is_whole_and_saturation_is_invalid(rng):
    counts = rng.integers(0, 4000, (9, 7, 5), dtype="u2")
    counts[2, 3, 1] = 65535
    (scan,) = scans_in(hsqtool.view(counts).html)
    values, _ = unpacked(scan["image"])
    np.testing.assert_array_equal(values, np.where(counts == 65535, np.nan, counts))


def test_bins_are_means_to_the_stated_precision_and_keep_a_lone_invalid_pixel(rng):
    data = rng.uniform(1, 2, (50, 75, 900)).astype("f4") * np.logspace(-12, 12, 900, dtype="f4")
    data[0, 0, 0] = data[:5, 5:10, 1] = np.nan
    with noting() as notes:
        page = hsqtool.view(data, max_mb=1.1)
    assert page.bin_sizes == (5,) and "bins of up to 5 x 5" in notes.pop() and len(page.html.encode()) < 1.1e6
    values, invalid = unpacked(scans_in(page.html)[0]["image"])
    means = np.ma.masked_invalid(data.astype(float)).reshape(10, 5, 15, 5, 900).mean((1, 3)).filled(np.nan)
    np.testing.assert_allclose(values, means, rtol=2**-16 + 1e-6)
    assert invalid[0, 0, 0] == round(255 / 25) and invalid[0, 1, 1] == 255 and np.count_nonzero(invalid) == 2


def test_a_series_with_pictures_stays_under_its_size_and_small_cubes_stay_whole(rng):
    def noise(*shape):
        return np.ldexp(rng.uniform(-1, 1, shape), rng.integers(-60, 60, shape)).astype("f4")

    write_cube(Cube.from_array(noise(600, 600, 1)), "photo.h5")
    members = [Member(Cube.from_array(noise(side, side, 2)), files={"under": "photo.h5"}) for side in (20, 300, 300)]
    page = hsqtool.view(members, max_mb=1)
    assert page.bin_sizes == (1, 3, 3) and len(page.html.encode()) < 1e6
    assert [scan["picture"]["factor"] for scan in scans_in(page.html)] == [4 / 30, 2, 2]


def test_the_command_and_its_function_make_one_page(hsq, rng):
    meta = Meta(band_name=["concentration_uM", "novelty", "uncertainty_uM"], quantity="concentration")
    write_cube(Cube.from_array(rng.random((6, 8, 3)), meta), "map.h5")
    write_cube(Cube.from_array(rng.random((12, 16, 9))), "r.h5")
    Path("mice.csv").write_text("cube,photo,group\nmap.h5,r.h5,a\nmap.h5,r.h5,b\n")
    assert hsq("view map.h5").out == hsqtool.view("map.h5").html
    for _ in range(2):  # an old page is replaced
        hsq("view --manifest mice.csv --over photo --band 0 --title mice --max-mb 2 -o page.html")
    page = hsqtool.view(hsqtool.read_series("mice.csv"), over="r.h5", band=0, title="mice", max_mb=2)
    assert Path("page.html").read_text(encoding="utf-8") == page.html
    bands = scans_in(page.html)[1]["bands"]
    assert [(band["title"], band["uncertainty"]) for band in bands] == [
        ("concentration_uM", 1),
        ("uncertainty_uM", None),
    ]
    assert "must end in .html" in hsq("view map.h5 -o map.csv", 2).err


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.full((3, 3, 1), np.nan), {}, "no valid value"),
        (np.ones((3, 3, 1)), {"over": np.ones((4, 5, 1))}, "crop and bin them alike"),
        (np.ones((3, 3, 1)), {"max_mb": 0}, "--max-mb is 1 to 100"),
        (np.ones((3000, 1, 100)), {"max_mb": 1}, "bins would mix them"),
        (np.ones((2, 2, 5000)), {"max_mb": 1}, "no room"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(DataError, match=message):
        hsqtool.view(data, **options)


def test_the_scripts_make_no_markup_and_name_no_address():
    assets = list((ROOT / "hsqtool/report/viewer/assets").iterdir())
    page = hsqtool.view(BLANK).html
    for asset in assets:
        text = asset.read_text(encoding="utf-8")
        assert asset.suffix == ".html" or text in page
        assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|eval\(|fetch\(", text), asset.name
    assert re.findall(r"https?://[^\"]*", page) == ["http://www.w3.org/2000/svg"]  # a namespace, not a request


def test_every_command_takes_the_regions(hsq, rng):
    spectra = np.array([[1, 0.6, 0.1, 0], [0, 0.2, 0.7, 1]])
    amounts = rng.uniform(0.2, 1, (12, 16, 2))
    amounts[:, 8:, 0] = 0
    write_cube(Cube.from_array(amounts @ spectra, Meta(wavelength_nm=[600, 620, 640, 660])), "f.h5")
    save_regions(("left", box(0, 0, 8, 12)), ("1", box(10, 2, 12, 5)), ("1", box(11, 4, 14, 6)))
    left, spots = np.zeros((2, 12, 16), bool)
    left[:, :8] = spots[2:5, 10:12] = spots[4:6, 11:14] = True

    rows = hsqtool.roi("f.h5", region="r.json", band=0).rows
    assert [(row["region"], row["count"]) for row in rows] == [("left", 96), ("1", 11)]
    assert hsqtool.roi("f.h5", mask="r.json", band=0).rows[0]["count"] == 107
    for part, expected in (("", left | spots), (":left", left), (":1", spots), (":2", spots)):
        for option in ("--inside", "--mask"):
            hsq(f"mask f.h5 {option} r.json{part} -o m.h5")
            np.testing.assert_array_equal(open_cube("m.h5").load()[..., 0], expected)
    Path("c.toml").write_text('[[component]]\nname = "dye"\nonly_in = "r.json:left"\n[[component]]\nname = "skin"\n')
    hsq("unmix-mcr f.h5 --constraints c.toml --mask r.json --no-ambiguity -o a.h5")
    dye = open_cube("a.h5").load()[..., 0]
    assert (dye[left] > 0).all() and (dye[spots] == 0).all() and np.isnan(dye[~(left | spots)]).all()
    assert "is an input" in hsq("mask f.h5 --mask r.json -o m.h5 --report r.json", 1).err


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_an_outline_holds_the_pixels_whose_centres_are_in_it(seed):
    outline = np.random.default_rng(seed).uniform(-3, 18, (7, 2))
    save_regions(("a", outline.tolist()), ("a", box(0, 0, 1, 1)), ("a", box(3.1, 3.1, 3.2, 3.2)))
    centres = np.indices((12, 16))[::-1].reshape(2, -1).T + 0.5
    expected = points_in_poly(centres, outline).reshape(12, 16)
    expected[0, 0] = True
    ((_, patch),) = read_region("r.json", BLANK)
    np.testing.assert_array_equal(union([patch], (12, 16)), expected)
    np.testing.assert_array_equal(read_mask("r.json", BLANK), expected)


@pytest.mark.parametrize("read", [read_mask, read_region])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drawn_on": SIZE | {"rows": 24, "columns": 32}}, "drawn on 24 x 32 pixels, but array has 12 x 16"),
        ({"drawn_on": SIZE | {"first_column": 4}}, "cropped from row 0 and column 4"),
        ({"drawn_on": SIZE | {"binning": 2}}, "binned by 2"),
        ({"drawn_on": SIZE | {"rows": "12"}}, "must be numbers"),
        ({"drawn_on": {}}, "not readable as regions"),
        ({"hsqtool_regions": 2}, "upgrade hsqtool"),
        ({"regions": []}, "has 0 outlines"),
        ({"regions": [{"name": " ", "outline": box(0, 0, 2, 2)}]}, "has no name"),
        ({"regions": [{"name": "a", "outline": [[0, 0], [2, 2]]}]}, "three or more"),
        ({"regions": [{"name": "a", "outline": box(0, 0, 2, np.nan)}]}, "three or more"),
        ({"regions": [{"name": "a", "outline": box(20, 20, 22, 22)}]}, "holds no pixel"),
    ],
)
def test_regions_of_other_pixels_or_damaged_ones_are_refused(read, changes, message):
    save_regions(("a", box(0, 0, 2, 2)), **changes)
    with pytest.raises(DataError, match=f"^r.json: .*{message}"):
        read("r.json", BLANK)


def test_regions_of_a_whole_cube_do_not_fit_a_crop_of_its_size_and_other_json_is_named():
    save_regions(("a", box(0, 0, 2, 2)))
    with pytest.raises(DataError, match="cropped from row 3"):
        read_mask("r.json", BLANK.with_meta(first_row=3))
    with pytest.raises(DataError, match="has no region b"):
        read_mask("r.json:b", BLANK)
    Path("r.json").write_text('{"shape": [12, 16, 1]}')
    with pytest.raises(DataError, match="is not a file of regions"):
        read_mask("r.json", BLANK)


@pytest.mark.parametrize(("max_mb", "step"), [(30, 1), (1, 2)])
def test_a_rows_mask_is_left_out_of_the_values_and_the_scale(max_mb, step):
    data = np.full((501, 501, 1), 100, "f4")
    data[:101, :200] = 2
    write_cube(Cube.from_array(data), "map.h5")
    write_cube(Cube.from_array((data == 2).astype("u1")), "body.h5")
    Path("mice.csv").write_text("cube,mask\nmap.h5,body.h5\n")
    (scan,) = scans_in(hsqtool.view(hsqtool.read_series("mice.csv"), max_mb=max_mb).html)
    values, _ = unpacked(scan["image"])
    np.testing.assert_array_equal(values, np.where(data == 2, 2, -np.inf)[::step, ::step])
    assert scan["bands"][0]["limits"] == [0, 2]


def test_a_scale_can_span_all_of_single_precision():
    data = np.float32([[[-3e38], [3e38]]])
    (scan,) = scans_in(hsqtool.view(data).html)
    assert scan["bands"][0]["limits"] == pytest.approx([-3e38, 3e38], rel=0.02)
