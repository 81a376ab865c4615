import json
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from support import refused, shell

from hsqtool.cube import core
from hsqtool.cube.core import Cube
from hsqtool.cube.meta import Meta
from hsqtool.cube.writer import write_cube
from hsqtool.report import style
from hsqtool.report.look import colour_limits
from hsqtool.report.thumbnail import thumbnail

MAP = {"quantity": "concentration", "units": "uM", "band_name": ["concentration_uM"]}
NM = np.arange(600, 700, 10.0)


def save(path, values, **meta):
    values = np.asarray(values, "f4")
    write_cube(Cube.from_array(values.reshape(*values.shape[:2], -1), Meta(**meta)), path)


@pytest.fixture
def plot(hsq, monkeypatch):
    """Run plot, and return its figure."""
    figures, write = [], style.save
    monkeypatch.setattr(style, "save", lambda figure, *a, **k: (figures.append(figure), write(figure, *a, **k)))

    def run(options):
        hsq(f"plot {options} --dpi 50 -o out.png")
        return figures[-1]

    return run


def words(figure):
    return {text.get_text() for text in figure.findobj(mpl.text.Text)}


def colour_at(panel, x, y):
    """Return the saved picture's colour at a pixel of the cube."""
    picture = imread("out.png")
    across, up = (panel.transData + panel.figure.transFigure.inverted()).transform((x, y))
    return picture[int((1 - up) * len(picture)), int(across * picture.shape[1]), :3]


@given(st.integers(1, 30), st.integers(2, 30), st.integers(2, 12), st.integers(1, 300))
def test_thumbnails_average_the_valid_pixels(rows, columns, side, block):
    data = np.random.default_rng(rows).normal(size=(rows, columns, 2)).astype("f4")
    data[data > 1] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core, "BLOCK_VALUES", block)
        small = thumbnail(Cube.from_array(data), side=side)
    step = small.factor
    for y, x in np.ndindex(small.values.shape[:2]):
        part = np.ma.masked_invalid(data[y * step : (y + 1) * step, x * step : (x + 1) * step].reshape(-1, 2))
        np.testing.assert_allclose(small.values[y, x], part.mean(0).filled(np.nan), atol=1e-5)
        np.testing.assert_allclose(small.invalid[y, x], np.isnan(part.data).mean(0), atol=1e-6)


def test_the_scale_follows_a_small_tumour_but_not_a_hot_pixel(rng):
    image = rng.normal(0.1, 0.02, (300, 300)).astype("f4")
    image[10:13, 10:13], image[200, 200] = 8, 900
    assert colour_limits([image], style.Look()) == (0, 8)


def test_a_map_has_true_colours_and_marks_invalid_pixels(plot):
    image = np.zeros((20, 40))
    image[:10, :10], image[10:, 30:], image[:10, 30:] = 8, 2, np.nan
    save("map.h5", image, **MAP)
    save("photo.h5", np.ones((40, 80)))
    figure = plot("map.h5 --title 'a $ and a $'")
    assert {"concentration (µM)", "invalid: 12.5%"} <= words(figure)
    for place, level in (((5, 5), 1.0), ((35, 15), 0.25), ((20, 10), 0.0)):
        np.testing.assert_allclose(colour_at(figure.axes[0], *place), mpl.colormaps["viridis"](level)[:3], atol=0.01)
    assert np.ptp(colour_at(figure.axes[0], 35, 5)) < 0.01
    panel = plot("map.h5 --over photo.h5 --limits 4: --region a=circle:20,10,3").axes[0]
    assert np.ptp(colour_at(panel, 35, 15)) < 0.01 and colour_at(panel, 5, 5)[2] < 0.3
    red, green, blue = colour_at(panel, 35, 5)
    assert red > blue > green


def test_a_series_shares_its_scale_and_its_tables_are_drawn(plot, hsq):
    for time, level in enumerate((8, 4, 2)):
        save(f"t{time}.h5", np.full((6, 6), level), time_min=time, **MAP)
    Path("series.csv").write_text("cube,known\nt0.h5,8\nt1.h5,5\nt2.h5,2\n")
    Path("true.csv").write_text("name,true\nt0,8\nt1,5\nt2,2\n")
    figure = plot("--manifest series.csv")
    for panel, level in zip(figure.axes, (1.0, 0.5, 0.25), strict=False):
        np.testing.assert_allclose(colour_at(panel, 3, 3), mpl.colormaps["viridis"](level)[:3], atol=0.01)
    hsq("roi --manifest series.csv --by '' -o course.csv")
    points, fit = (line for line in plot("course.csv").axes[0].lines if line.get_marker() != "_")
    assert list(points.get_ydata()) == [8, 4, 2]
    np.testing.assert_allclose(fit.get_ydata(), 8 * 0.5 ** fit.get_xdata(), rtol=1e-5)
    assert [bar.get_height() for bar in plot("course.csv --kind regions").axes[0].patches] == [8, 4, 2]
    header, rows = Path("course.csv").read_text().split("\n", 1)
    Path("saved.csv").write_text(f"Mouse 3\n\n{header.upper()}\n{rows}".replace(",", ";"))
    assert list(plot("saved.csv").axes[0].lines[0].get_ydata()) == [8, 4, 2]
    hsq("roi --manifest series.csv --truth true.csv -o scored.csv")
    assert any("MAE 0.333" in text for text in words(plot("scored.csv")))
    hsq("roi --manifest series.csv --truth true.csv --save-line line.csv")
    assert any("slope 1 per µM" in text for text in words(plot("line.csv")))


def test_an_unmixing_and_its_input(plot, hsq, rng):
    spectra = np.exp(-(((NM - np.array([[620], [670]])) / 20) ** 2))
    save("mix.h5", rng.random((20, 20, 2)) @ spectra + rng.normal(0, 0.01, (20, 20, 10)), wavelength_nm=NM)
    assert "mean of 10 bands" in words(plot("mix.h5"))
    hsq("unmix-nmf mix.h5 -k 2 --save-ambiguity ranges.csv --save-spectra spectra.csv -o maps.h5")
    assert {"component_1", "component_2", "composite", "wavelength (nm)"} <= words(plot("maps.h5"))
    for options in ("maps.h5 --kind spectra", "ranges.csv --compare spectra.csv"):
        assert sum(bool(band.get_paths()) for band in plot(options).axes[0].collections) >= 2
    hsq("roi mix.h5 -o regions.csv")
    assert plot("regions.csv").axes[0].lines[0].get_xdata().tolist() == NM.tolist()
    assert "it can be drawn as" in hsq("plot mix.h5 --kind kinetics -o out.png", 1).err


def test_kinetics_by_excitation_and_separation(plot):
    excitation, separation, time = (a.ravel() for a in np.meshgrid([365, 405.0], [0.4, 1], [20, 0, 10.0]))
    labels = {"excitation_nm": excitation, "separation_mm": separation, "time_min": time}
    values = (1 + time * separation * excitation)[:, None, None] * [1, 2]
    save("kinetics.csv", values, band_name=["skin", "gel"], row_label=labels)
    figure = plot("kinetics.csv")
    assert len(figure.axes) == 4 and figure.axes[2].get_ylabel() == "excitation 405 nm"
    line = figure.axes[3].lines[1]
    assert line.get_label() == "separation 1 mm" and line.get_ydata().tolist() == [2, 8102, 16202]


def test_kinetics_leave_out_empty_rows_and_columns(plot):
    excitation, time = (a.ravel() for a in np.meshgrid([365, 385, 405.0], [0, 10.0], indexing="ij"))
    values = np.repeat([[1, np.nan, 1], [np.nan] * 3, [1, np.nan, np.nan]], 2, 0)[:, None] ** (1 + time[:, None, None])
    save("k.csv", values, band_name=["skin", "none", "gel"], row_label={"excitation_nm": excitation, "time_min": time})
    panels = plot("k.csv").axes
    assert [panel.get_title() for panel in panels] == ["skin", "gel", "", ""]
    assert panels[2].get_ylabel() == "excitation 405 nm" and "no clear baseline\nto divide by" in words(panels[3])


def test_optical_properties(plot):
    values = np.array([np.nan, 2, np.nan, 1.5, np.nan, 2.5])[:, None, None] * np.ones(10)
    names = [name + end for end in ("", "_low", "_high") for name in ("mua1_per_mm", "musp1_per_mm")]
    save("fit.csv", values, wavelength_nm=NM, row_label={"name": names})
    figure = plot("fit.csv")
    assert len(figure.axes) == 2 and "not determined" in words(figure.axes[0])
    assert set(figure.axes[1].collections[0].get_paths()[0].vertices[:, 1]) == {1.5, 2.5}


def test_fluence_is_in_mm_on_a_logarithmic_scale(plot):
    depth, radius = np.arange(0.05, 2, 0.1), np.arange(0.1, 2, 0.2)
    extra = {"depth_mm": depth, "radius_mm": radius}
    save("f.h5", np.exp(-4 * np.add.outer(depth, radius)), quantity="fluence", units="1/mm2", extra=extra)
    panel, bar = plot("f.h5").axes
    assert panel.images[0].get_extent() == pytest.approx([-2, 2, 2, 0])
    assert (bar.get_yscale(), bar.get_ylabel()) == ("log", "fluence (1/mm²)")


def test_the_report_of_train(plot, hsq):
    phantoms = [{"true_uM": true, "mean_uM": true + 0.5, "mae_uM": 0.6} for true in (1, 2, 4)]
    Path("scores.json").write_text(json.dumps({"test": {"dualband": {"phantoms": phantoms}}}))
    assert any("bias +0.5" in text for text in words(plot("scores.json")))
    Path("other.json").write_text('{"shape": [1]}')
    assert "not a report" in hsq("plot other.json -o out.png", 1).err


def test_a_report_without_test_phantoms(plot, hsq):
    Path("scores.json").write_text(json.dumps({"test": {}, "validation_mae_uM": {"compact": 0.5, "full": 0.25}}))
    figure = plot("scores.json")
    assert [bar.get_height() for bar in figure.axes[0].patches] == [0.5, 0.25]
    assert "no test phantoms" in figure.axes[0].get_title()
    for test in ({}, None, {"full": {"phantoms": []}}):
        Path("scores.json").write_text(json.dumps({"test": test, "validation_mae_uM": {"full": None}}))
        assert "no phantom was kept for a test" in hsq("plot scores.json -o out.png", 1).err


def test_a_report_with_one_test_phantom(plot):
    scored = {"phantoms": [{"true_uM": 4, "mean_uM": 4.5, "mae_uM": 0.6}]}
    failed = {"phantoms": [{"true_uM": 4, "mean_uM": None, "mae_uM": None}]}
    Path("scores.json").write_text(json.dumps({"test": {"full": scored, "dualband": failed}, "later": 1}))
    assert {"1 mean\nerror +0.5\nMAE of single pixels 0.6", "0 means, 1 invalid"} <= words(plot("scores.json"))


def error_bars(panel):
    """Return the half lengths of a panel's error bars."""
    ends = [segment for lines in panel.collections for segment in lines.get_segments()]
    return [(segment[1, 1] - segment[0, 1]) / 2 for segment in ends if len(segment) == 2]


@pytest.mark.parametrize("kind", ["course", "regions", "agreement"])
@pytest.mark.parametrize(
    ("column", "cells", "expected", "caption"),
    [
        ("uncertainty", (1.5, 1), [1.5, 1], "mean ± uncertainty (68%)"),
        ("UNCERTAINTY", (1.5, ""), [1.5], "mean ± uncertainty (68%)\nno error bar: uncertainty not known"),
        ("uncertainty", ("", ""), [0.25, 0.5], "mean ± SD of the pixels"),
        ("sum", (1.5, 1), [0.25, 0.5], "mean ± SD of the pixels"),
    ],
)
def test_error_bars_say_what_they_are(plot, kind, column, cells, expected, caption):
    rows = [f"0,a,concentration_uM,uM,4,0.25,6,{cells[0]}", f"5,a,concentration_uM,uM,3,0.5,4,{cells[1]}"]
    Path("course.csv").write_text("\n".join([f"time_min,region,band,units,mean,sd,true,{column}", *rows]))
    (panel,) = plot(f"course.csv --kind {kind}").axes
    assert (error_bars(panel), panel.get_title()) == (expected, caption)


@pytest.mark.parametrize("label", ["mouse", "uncertainty"])
def test_a_course_of_maps_has_each_bands_own_bars(plot, hsq, label):
    names = ["concentration_uM", "skin", "uncertainty_uM", "novelty", "shared_uncertainty_uM"]
    for time in (1, 2):
        save(f"t{time}.h5", np.ones((2, 2, 1)) * [6, 1, 2 * time, 0, 0], time_min=time, **MAP | {"band_name": names})
    Path("series.csv").write_text(f"cube,{label}\nt1.h5,7\nt2.h5,7\n")
    hsq("roi --manifest series.csv -o course.csv")
    concentration, skin = plot("course.csv").axes
    assert len(concentration.containers) == 1 and error_bars(concentration) == [1, 2]
    assert "uncertainty" in concentration.get_title() and "SD" in skin.get_title()


@pytest.mark.parametrize("options", ["", "--band 0", "--kind values", "--kind values --band concentration_uM"])
def test_point_spectra_have_their_uncertainty_as_bars(plot, options):
    names = ["concentration_uM", "uncertainty_uM", "shared_uncertainty_uM"]
    save("points.h5", [[[6, 2, 1]], [[3, 1, 0.5]]], row_label={"time_min": [0.0, 5]}, **MAP | {"band_name": names})
    (panel,) = plot(f"points.h5 {options}").axes
    assert error_bars(panel) == [2, 1] and "± uncertainty" in panel.get_title()


def test_the_parts_of_an_uncertainty_share_a_scale_of_their_own(plot):
    names = ["concentration_uM", "uncertainty_uM", "novelty", "shared_uncertainty_uM"]
    save("map.h5", np.ones((6, 6, 1)) * [6, 2, 0.5, 1], **MAP | {"band_name": names})
    panels = plot("map.h5 --limits 0:12").axes
    for band, level in ((1, 1.0), (3, 0.5)):
        np.testing.assert_allclose(colour_at(panels[band], 3, 3), mpl.colormaps["cividis"](level)[:3], atol=0.01)


def test_formats_and_pipes(hsq):
    save("map.h5", np.eye(5), **MAP)
    for suffix, start in (("svg", b"<?xml"), ("pdf", b"%PDF")):
        hsq(f"plot map.h5 -o a.{suffix}")
        shell(f"cat map.h5 | hsqtool plot --format {suffix} > b.{suffix}")
        assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()
        assert Path(f"a.{suffix}").read_bytes().startswith(start)
    assert ".png" in refused("hsqtool plot map.h5 -o map.jpg", 2)


def test_a_montage_needs_only_the_drawn_band_in_common(plot, hsq):
    save("truth.h5", np.ones((8, 8)), **MAP)
    save("map.h5", np.ones((8, 8, 2)), **MAP | {"band_name": ["concentration_uM", "novelty"]})
    save("other.h5", np.ones((8, 8, 2)), **MAP | {"band_name": ["novelty", "concentration_uM"]})
    Path("two.csv").write_text("cube\ntruth.h5\nmap.h5\n")
    Path("three.csv").write_text("cube\ntruth.h5\nmap.h5\nother.h5\n")
    assert {"truth", "map", "concentration (µM)"} <= words(plot("--manifest two.csv"))
    assert "other.h5: has novelty where" in hsq("plot --manifest three.csv -o x.png", 1).err
    assert "other" in words(plot("--manifest three.csv --band concentration_uM"))


def test_a_compared_file_of_the_same_name_has_its_own_key(plot):
    Path("truth").mkdir()
    for path in ("normal.csv", "truth/normal.csv"):
        Path(path).write_text("wavelength_nm,mua1_per_mm,musp1_per_mm\n400,1,2\n500,1,2\n")
    (key,) = plot("normal.csv --compare truth/normal.csv").legends
    styles = {text.get_text(): line.get_linestyle() for text, line in zip(key.texts, key.get_lines(), strict=True)}
    assert styles == {"normal.csv": "-", "truth/normal.csv": "--"}


def test_a_region_has_one_colour_in_every_panel_of_bars(plot):
    rows = ["a,skin,x,,1,0", "a,neck,x,,2,0", "b,skin,x,,3,0", "b,neck,x,,4,0", "c,neck,y,,5,0", "c,skin,y,,6,0"]
    Path("bars.csv").write_text("\n".join(["name,region,band,units,mean,sd", *rows]))
    colours = {bar.get_height(): bar.get_facecolor() for panel in plot("bars.csv").axes for bar in panel.patches}
    assert colours[1] == colours[3] == colours[6] != colours[2] == colours[4] == colours[5]
