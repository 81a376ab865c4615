"""What measured data bring: varying spectra, controls, and small sources in large noisy images."""

import json
from pathlib import Path

import numpy as np
import pytest
from both_ways import assert_same_cube
from scipy.io import loadmat
from studies import hsq
from support import PUBLIC_DATA, needs_public_data, shell

from hsqtool.cube import Cube, DataError, Meta, open_cube, write_cube
from hsqtool.cube.series import Member
from hsqtool.prepare import convert
from hsqtool.report import plot, roi
from hsqtool.unmix import library_from_controls, unmix_mcr, unmix_nmf
from hsqtool.unmix.arrays import paired_angles_deg
from hsqtool.unmix.rank import choose_rank

AXIS = np.arange(650, 851, 10.0)
META = Meta(wavelength_nm=AXIS)


def peak(axis, centre, width):
    return np.exp(-0.5 * ((axis - centre) / width) ** 2)


SPECTRA = np.array([np.exp(-(AXIS - 650) / 70), peak(AXIS, 730, 24) * (AXIS >= 690), peak(AXIS, 790, 24)])
LIBRARY = Cube.from_array(SPECTRA[:2], META.replace(row_label={"name": ["tissue", "dye"]}))


def tumour(rng, floor=0.0):
    """Return a dye that fills 0.1% of an image, with photon noise, and its map."""
    y, x = np.mgrid[:200, :240]
    dye = (np.hypot(y - 90, x - 130) < 3.9) + floor
    amounts = np.stack([(1 + 0.3 * np.sin(x / 20)) * (y > 30), dye], -1)
    return Cube.from_array(rng.normal(rng.poisson(amounts @ SPECTRA[:2] * 500) / 500, 0.01), META), dye


@pytest.mark.parametrize("known", [{"library": LIBRARY}, {"names": ["tissue", "dye"], "zero_below_nm": {"dye": 690}}])
def test_the_total_of_a_small_source_is_unbiased_in_the_report_and_in_regions(rng, known):
    cube, dye = tumour(rng)
    result = unmix_mcr(cube, ambiguity=False, **known)
    entry = result.figures["components"][1]
    assert entry["map_sum"] > 5 * dye.sum() and entry["total"] == pytest.approx(dye.sum(), rel=0.05)
    regions = ["all=rect:0,0,240,200", "near=circle:127,93,41", "empty=rect:3,133,90,60"]
    whole, near, empty = roi(result, region=regions, band="dye").rows
    assert whole["sum"] == pytest.approx(entry["total"], rel=1e-3)
    assert near["sum"] == pytest.approx(dye.sum(), rel=0.05) and near["mean"] == near["sum"] / near["count"]
    assert abs(empty["sum"]) < 0.15 * dye.sum()


def test_a_faint_signal_everywhere_still_counts_and_travels_through_files_and_pipes(rng):
    cube, dye = tumour(rng, floor=0.003)
    write_cube(unmix_mcr(cube, library=LIBRARY), "a.hdr")
    table = shell("hsqtool convert a.hdr | hsqtool roi --band 1").stdout.splitlines()
    row = dict(zip(table[0].split(","), table[1].split(","), strict=True))
    assert float(row["sum"]) == pytest.approx(dye.sum(), rel=0.08)


def test_a_cropped_map_says_that_its_sums_hold_noise(mixture, caplog):
    made = mixture(shape=(8, 8))
    result = unmix_mcr(made.cube(), library=Cube.from_array(made.spectra, Meta(wavelength_nm=made.axis)))
    roi(convert(result, rows=slice(4)))
    assert "not a whole result of unmixing" in caplog.text


def over_tissue(rng, dye, spectra=SPECTRA[:2], noise=0.04):
    """Return an image in which `dye` is a multiple of the tissue, but for a spot of 16 pixels, and the dye's total."""
    tissue = np.tile(1 + 0.3 * np.sin(np.arange(96) / 10), (96, 1))
    amounts = np.stack([tissue, dye * tissue], -1)
    amounts[41:45, 41:45, 1] += 1
    return Cube.from_array(rng.normal(amounts @ spectra, noise), META), amounts[..., 1].sum()


def test_thin_dye_in_most_scans_is_not_taken_for_tissue_if_one_scan_lacks_it(rng):
    cubes, truth = zip(*(over_tissue(rng, dye) for dye in (0, 0.01, 0.01)), strict=True)
    members = [Member(cube, {"name": f"day{day}"}) for day, cube in enumerate(cubes)]
    result = unmix_mcr(members, names=["tissue", "dye"], zero_below_nm={"dye": 690}, ambiguity=False)
    totals = [member.figures["components"][1]["total"] for member in result.members]
    assert totals == pytest.approx(truth, abs=8)


def test_a_map_that_was_changed_is_not_summed_to_its_old_totals(rng, caplog):
    cube, truth = over_tissue(rng, 0)
    maps = unmix_mcr(cube, library=LIBRARY).cube
    tissue, _ = roi(maps).rows
    assert "than noise explains" not in caplog.text
    doubled = roi(Cube.from_array(2 * maps.load(), maps.meta)).rows
    assert doubled[0]["sum"] == pytest.approx(2 * tissue["sum"], rel=0.01) and "changed after unmixing" in caplog.text
    assert doubled[1]["sum"] == pytest.approx(2 * truth, rel=0.15)


def test_a_calculated_map_says_that_its_sums_hold_noise(rng, caplog):
    write_cube(over_tissue(rng, 0)[0], "in.h5")
    write_cube(LIBRARY, "library.csv")
    hsq("unmix-mcr in.h5 --library library.csv -o maps.h5")
    hsq("calc maps.h5 -e 2*a -o doubled.h5")
    roi("doubled.h5")
    assert "not a whole result of unmixing" in caplog.text


def test_a_library_that_drives_a_total_below_zero_is_pointed_out(rng, caplog):
    cube, _ = over_tissue(rng, -0.02, noise=0.004)
    result = unmix_mcr(cube, library=LIBRARY)
    assert roi(result, region="rect:0,0,32,32", band="dye").rows[0]["sum"] == 0
    assert "dye: parts of the data hold -" in caplog.text


@pytest.mark.parametrize("fault", ["none", "tissue", "missing"])
def test_the_error_of_a_total_covers_a_wrong_library(rng, caplog, fault):
    axis = META.wavelength_nm
    change = {"none": 0, "tissue": SPECTRA[0] * (axis - axis[0]) / 2000, "missing": 0.04 * peak(axis, 750, 40)}[fault]
    cube, truth = over_tissue(rng, 0, np.array([SPECTRA[0] + change, SPECTRA[1]]), noise=0.01)
    result = unmix_mcr(cube, library=LIBRARY)
    dye = result.figures["components"][1]
    assert abs(dye["total"] - truth) < 2 * dye["total_error"]
    assert (dye["total_error"] < 0.2 * truth) == (abs(dye["total"] - truth) < 0.2 * truth) == (fault == "none")
    assert ("do not match the data" in caplog.text) == (fault != "none")
    spot = roi(result, region=["spot=rect:41,41,4,4", "rest=rect:0,0,32,32"], background="rest", band="dye").rows[0]
    assert np.isnan(spot["background_ratio"])


def test_the_error_of_a_total_covers_the_freedom_of_estimated_spectra(rng):
    cube, truth = over_tissue(rng, 0.2)
    dye = unmix_nmf(cube, components=2).figures["components"][1]
    assert dye["total_error"] >= (dye["total_high"] - dye["total"]) / 2 > 0.2 * truth
    assert np.isnan(unmix_nmf(cube, components=2, ambiguity=False).figures["components"][1]["total_error"])


def test_a_background_without_dye_is_not_clear_of_zero_though_its_map_varies_less_than_its_noise(rng):
    noise = rng.normal(0, 0.04, (64, 64, SPECTRA.shape[1]))
    error_of_mean = 0.04 * np.linalg.norm(np.linalg.pinv(SPECTRA[:2])[:, 1]) / 64
    for errors, is_clear in ((2.4, False), (4, True)):
        pixels = [1, errors * error_of_mean] @ SPECTRA[:2] + noise - noise.mean((0, 1))
        result = unmix_mcr(Cube.from_array(pixels, META), library=LIBRARY)
        (row,) = roi(result, region="all=rect:0,0,64,64", background="all", band="dye").rows
        assert row["detection_limit"] == pytest.approx(3 * error_of_mean, rel=0.2)
        assert np.isfinite(row["background_ratio"]) == is_clear


def test_the_noise_of_a_total_is_unknown_with_no_band_to_spare(rng):
    library = Cube.from_array([[1.0, 0.3], [0.2, 1]], Meta(wavelength_nm=[500, 600]))
    cube = Cube.from_array(rng.normal(1, 0.1, (8, 8, 2)), Meta(wavelength_nm=[500, 600]))
    assert np.isnan([entry["total_error"] for entry in unmix_mcr(cube, library=library).figures["components"]]).all()


def test_a_pixel_too_large_to_fit_is_in_no_total(rng):
    cube, truth = over_tissue(rng, 0, noise=0.004)
    values = cube.load()
    values[3, 3] = 1e25
    figures = unmix_mcr(Cube.from_array(values, META), library=LIBRARY).figures
    assert figures["pixels_left_out"] == 1 and figures["components"][1]["total"] == pytest.approx(truth, rel=0.05)


def test_totals_under_closure_add_up_to_the_pixels(mixture, rng):
    made = mixture(amounts=rng.dirichlet([0.3] * 3, (20, 20)), noise=0.05)
    library = Cube.from_array(made.spectra, Meta(wavelength_nm=made.axis))
    totals = [entry["total"] for entry in unmix_mcr(made.cube(), library=library, closure=True).figures["components"]]
    assert sum(totals) == pytest.approx(400) and totals == pytest.approx(made.amounts.sum((0, 1)), rel=0.02)


def test_controls_give_named_spectra_without_background_autofluorescence_or_clipping(rng):
    y, x = np.mgrid[:50, :60]
    body = np.hypot(y - 25, x - 30) < 20
    spot = 500 * peak(np.hypot(y - 25, x - 25), 0, 5)
    for name, stain in (("none", 0), ("a", SPECTRA[1]), ("b", SPECTRA[2])):
        counts = rng.poisson(5 + 60 * body[..., None] * SPECTRA[0] + spot[..., None] * stain)
        counts[3, 4] = 250
        write_cube(Cube.from_array(counts.clip(0, 255).astype("u1"), META), f"{name}.h5")
    Path("controls.csv").write_text("cube,name\na.h5,af680\nnone.h5,Unstained\nb.h5,af750\n")
    library = library_from_controls("controls.csv")
    assert library.meta.row_label["name"].tolist() == ["af680", "af750", "unstained"]
    assert paired_angles_deg(SPECTRA[1:], library.load()[:2, 0]).max() < 1.5
    hsq("unmix-mcr a.h5 --controls controls.csv --save-spectra library.csv -o maps.h5")
    assert_same_cube("maps.h5", unmix_mcr("a.h5", controls="controls.csv"))
    np.testing.assert_allclose(open_cube("library.csv").load(), library.load(), atol=1e-6)
    Path("controls.csv").write_text("cube,name\nnone.h5,af680\nnone.h5,unstained\n")
    with pytest.raises(DataError, match="af680 shows no signal"):
        library_from_controls("controls.csv")


def varying(rng, count, shift_nm):
    """Return mixtures of three peaks, each of which moves and broadens from one to the next."""
    axis = np.arange(450, 701, 4.0)
    centres = np.c_[[510, 570, 630]] + rng.normal(0, shift_nm, (count, 3, 1))
    spectra = peak(axis, centres, 30 + rng.normal(0, shift_nm / 2, (count, 3, 1)))
    return rng.normal(np.einsum("nk,nkb->nb", rng.random((count, 3)), spectra), 2e-4)


def test_auto_does_not_count_variation_and_a_run_gives_one_explained_variance(rng, caplog):
    write_cube(Cube.from_array(varying(rng, 150, shift_nm=2)), "in.h5")
    result = unmix_nmf("in.h5", components="auto", ambiguity=False)
    assert result.figures["rank"]["components"] == 3 < result.figures["rank"]["above_noise"]
    assert [count for count in range(1, 13) if f"k = {count}:" in caplog.text] == [2, 3, 4]
    assert (
        caplog.text.count("explain")
        == json.dumps(list(result.figures["rank"]) + list(result.figures)).count("expl")
        == 1
    )


def test_auto_counts_a_weak_component_that_stands_out_and_a_rare_one_among_variation(rng):
    odd_one = peak(np.arange(63), 58, 2)
    assert choose_rank(varying(rng, 150, 0) + 0.02 * rng.random((150, 1)) * odd_one).components == 4
    rows = varying(rng, 2000, shift_nm=2)
    rows[:4] = 0.3 * rows[:4] + 2 * odd_one
    assert choose_rank(rows).components == 4


def test_auto_does_not_count_shifts_that_stand_out_of_noise(rng):
    axis = np.arange(450, 701, 4.0)
    spectra = peak(axis, rng.normal([[520], [620]], 1, (500, 2, 1)), 25)
    rank = choose_rank(rng.normal(np.einsum("nk,nkb->nb", rng.random((500, 2)), spectra), 3e-3))
    assert (rank.components, rank.above_noise) == (2, 4) and rank.step[3] > 4
    assert "taken for a shift" in rank.evidence()[-1]


def test_auto_counts_a_weak_compound_among_variation_because_it_goes_one_way(rng):
    rows = varying(rng, 2000, shift_nm=1)
    amounts = 0.3 * rng.random((200, 1)) * rows[:200].max(1, keepdims=True)
    for sign, count in ((1, 4), (rng.choice([-1, 1], (200, 1)), 3)):
        changed = rows.copy()
        changed[:200] += sign * amounts * peak(np.arange(63), 58, 5)
        assert choose_rank(changed).components == count


@needs_public_data
def test_auto_finds_three_components_in_oral_spectra():
    files = sorted((PUBLIC_DATA / "oral-autofluorescence" / "fluorescence").glob("*.mat"))
    assert choose_rank(np.array([loadmat(file)["data"].ravel() for file in files])).components == 3


def test_archetypes_of_varying_materials_with_a_dark_and_a_rare_one(rng):
    def smooth(*shape):
        return rng.normal(size=(*shape, 6)) @ peak(np.arange(40), np.c_[0:40:6j], 5)

    truth = np.exp(0.5 * smooth(4)) * np.c_[[0.12, 1, 1, 1]]
    amounts = np.exp(4 * (rng.normal(size=(900, 4)) - [0, 0, 0, 1.5]))
    amounts *= rng.uniform(0.6, 1.4, (900, 1)) / amounts.sum(1, keepdims=True)
    pixels = rng.normal(np.einsum("nk,nkb->nb", amounts, truth * np.exp(0.05 * smooth(900, 4))), 0.008)
    spectra = unmix_nmf(pixels, components=4, method="archetypal", ambiguity=False).unmixing.spectra
    assert np.radians(paired_angles_deg(truth, spectra)).max() < 0.06


def test_no_archetype_is_spent_halfway_between_unlike_materials(rng):
    axis = np.linspace(0, 1, 40)
    truth = np.array([peak(axis, 0.1, 0.2), peak(axis, 0.9, 0.2), peak(axis, 0.9, 0.2) + 0.25 * peak(axis, 0.5, 0.1)])
    share = rng.uniform(-0.3, 1.3, (1000, 1)).clip(0, 1)
    pixels = np.vstack([share * truth[0] + (1 - share) * truth[1], np.tile(truth[2], (60, 1))])
    pixels *= np.exp(0.05 * rng.normal(size=(len(pixels), 8)) @ np.cos(np.arange(8)[:, None] * np.pi * axis) / 2)
    found = unmix_nmf(rng.normal(pixels, 0.01), components=3, method="archetypal", ambiguity=False).unmixing.spectra
    assert paired_angles_deg(truth, found).max() < 4


def test_archetypes_of_distinct_dyes_include_a_rare_one(mixture, rng):
    amounts = rng.random((40, 30, 4)) * (rng.random((40, 30, 4)) < [0.6, 0.6, 0.6, 0])
    amounts[7, 9:11] = [0, 0, 0, 10]
    made = mixture(amounts=amounts, noise=0.01)
    found = unmix_nmf(made.cube(), components=4, method="archetypal", ambiguity=False).unmixing.spectra
    assert made.worst_angle_deg(found) < 5


@pytest.mark.parametrize(("width", "strips"), [(0.02, 0), (0.8, 3)])
def test_wide_ranges_are_drawn_apart(width, strips):
    extra = {"spectra": SPECTRA, "spectra_low": SPECTRA * (1 - width), "spectra_high": SPECTRA + width}
    meta = Meta(band_name=list("abc"), quantity="abundance", extra=extra)
    (panel,) = plot(Cube.from_array(np.ones((2, 2, 3)), meta), kind="spectra").figure.axes
    assert [len(strip.collections) for strip in panel.child_axes] == [1] * strips
    assert [text.get_text() for text in panel.get_legend().get_texts()] == list("abc")
