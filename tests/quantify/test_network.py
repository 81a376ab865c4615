"""Networks on phantoms from diffusion theory, which shares no formula with the model that training fits."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from diffusion import autofluorescence, spectra, tissue_spectra
from phantom_studies import ARRAY, FIRST_DAY, measure, study_of, unseen
from support import BANDS, PUBLIC_DATA, load_h5, needs_public_data, refused, shell

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.model import read_model, write_model
from hsqtool.cube.reader import open_cube
from hsqtool.cube.writer import write_cube
from hsqtool.quantify import device, fold_run, predict, splits, training
from hsqtool.quantify.conditions import as_reflectance
from hsqtool.quantify.device_choice import for_networks
from hsqtool.quantify.dualband_fit import fit_equations
from hsqtool.quantify.features import decode
from hsqtool.quantify.predict import Predictor
from hsqtool.quantify.samples import Augmentation, Sampler
from hsqtool.quantify.study import Phantom, read_study
from hsqtool.quantify.training import NetworkOptions, train_network

PHANTOM_ERROR_UM = {"compact": 0.6, "full": 1.0}
"""After the short training of these tests."""
STEADY = Augmentation(tissue=False, reflectance_drift=0)


@pytest.fixture(scope="module")
def trained():
    return train_network(study_of(), NetworkOptions(epochs=8))


@pytest.fixture(scope="module")
def steady():
    return train_network(study_of(), NetworkOptions(epochs=6, augmentation=STEADY))


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setattr(fold_run, "EPOCH_SAMPLES", 1024)
    monkeypatch.setattr(fold_run, "_COMPACT_STEPS", 30)


def tissues(rng, low=1.0, high=16.0, count=3000):
    """Return concentrations, scattering, and spectra at a distance and under a lamp that are a little off."""
    dose, musp = np.geomspace(low, high, count), 1.7 * 1.5 ** rng.normal(size=count)
    glow, bounce = tissue_spectra(musp, 2 ** rng.uniform(-0.5, 2, count), dose)
    near, lamp = rng.normal(1, [[[0.03]], [[0.015]]], (2, count, 1))
    return dose, musp[:, None], measure((glow + autofluorescence(bounce)) * near, (bounce + 0.005) * near * lamp, rng)


def test_steady_phantoms_are_read_to_the_noise(steady, rng):
    dose, glow, bounce = unseen(rng)
    result = Predictor.from_file(steady[0]).pixels(*measure(glow, bounce, rng))
    error = np.abs(result[:, 0] - dose)
    assert error.mean() < 0.2
    assert 0.5 < np.mean(error < result[:, 1]) < 0.85
    assert steady[1]["test"]["compact"]["mae_uM"] < steady[1]["test"]["dualband"]["mae_uM"] / 3
    with pytest.raises(DataError, match="without --no-tissue"):
        Predictor.from_file(steady[0], tissue="skin")


def test_tissue_alone_and_with_its_scattering(trained, rng):
    predict, (dose, musp, pair) = Predictor.from_file(trained[0]).pixels, tissues(rng)
    for result, most in ((predict(*pair), 0.35), (predict(*pair, musp), 0.2)):
        error = np.abs(result[:, 0] - dose)
        assert np.isnan(error).mean() < 0.03
        assert np.nanmedian(error / dose) < most
        assert np.nanmedian(result[:, 1] / result[:, 0]) < 2 * most
        assert np.mean(error < result[:, 1]) > 0.55 and np.mean(error > 3 * result[:, 1]) < 0.04


def test_a_named_tissue_brings_its_usual_scattering(trained, rng):
    pair = tissues(rng)[2]
    muscle, brain = (Predictor.from_file(trained[0], tissue=name).pixels(*pair)[:, 0] for name in ("muscle", "brain"))
    assert np.nanmedian(brain / muscle) == pytest.approx(1.8 / 1.15, rel=0.25)


@pytest.mark.parametrize("network", ["compact", "full"])
def test_far_above_the_phantoms_a_pixel_is_right_or_nan(trained, network, rng):
    """Diffusion theory fails under strong absorption, so these samples do not follow the model that is fitted."""
    predict, (dose, musp, pair) = Predictor.from_file(trained[0], network).pixels, tissues(rng, 20, 5000)
    phantoms = measure(*unseen(rng, 20, 5000)[1:], rng)
    for result in (predict(*pair), predict(*pair, musp), predict(*phantoms)):
        far_off = np.abs(result[:, 0] - dose) > 3 * result[:, 1]
        assert far_off.mean() < 0.07  # so short a training gives up to 0.05, by seed and library; a whole one, 0.005
        assert np.isfinite(result[dose < 24, 0]).mean() > 0.85


def test_the_part_of_the_uncertainty_that_is_not_shared_is_the_noise(trained, rng):
    glow, bounce = measure(*tissue_spectra(2, 2, np.full(2000, 4.0)), rng)
    concentration, uncertainty, _, shared = Predictor.from_file(trained[0]).pixels(glow, bounce).T
    assert 0.4 < np.median(np.sqrt(uncertainty**2 - shared**2)) / concentration.std() < 2.5
    assert shared.mean() > 5 * concentration.std()


@pytest.mark.parametrize("network", ["compact", "full"])
def test_drifting_phantoms_down_to_zero_and_under_autofluorescence(trained, network, rng):
    predict = Predictor.from_file(trained[0], network).pixels
    dose, glow, bounce = unseen(rng)
    bounce *= rng.normal(1, 0.02, (len(dose), 1))
    result = predict(*measure(glow, bounce, rng))
    error = np.abs(result[:, 0] - dose)
    assert error.mean() < PHANTOM_ERROR_UM[network]
    assert 0.6 < np.mean(error < result[:, 1]) < 0.97
    photoproduct = 0.3 * glow.max(1, keepdims=True) * np.exp(-0.5 * ((BANDS - 675) / 11) ** 2)
    assert (
        np.abs(predict(*measure(glow + 4 * autofluorescence(bounce) + photoproduct, bounce, rng))[:, 0] - dose).mean()
        < 1.25 * PHANTOM_ERROR_UM[network]
    )
    dose, glow, bounce = unseen(rng, 0, 0.6)
    assert np.abs(predict(*measure(glow + autofluorescence(bounce), bounce, rng))[:, 0] - dose).mean() < 0.1


def test_what_is_nan(trained, rng):
    predict, (_, glow, bounce) = Predictor.from_file(trained[0]).pixels, unseen(rng, 3, 16, 200)
    glow, bounce = measure(glow, bounce, rng)
    dyed = np.float32(bounce * (1 - 0.8 * np.exp(-0.5 * ((BANDS - 500) / 10) ** 2)))
    gap = np.where(BANDS == 500, np.float32(np.nan), glow)
    for pair in (
        (glow + np.float32(20 * (BANDS == 550)), bounce),
        (bounce, glow),
        (glow * 1e3, bounce),
        (glow, 100 * bounce),
        (glow, dyed),
        (gap, bounce),
        (0 * glow, 0 * bounce),
    ):
        assert np.isnan(predict(*pair)[:, :2]).all()
    assert (predict(glow, dyed)[:, 2] > 1).all()
    assert np.abs(predict(measure(0.3 * autofluorescence(bounce), bounce, rng)[0], dyed)[:, 0]).max() < 0.3


@pytest.mark.parametrize("network", ["compact", "full"])
def test_reflectance_in_percent_is_nan_whatever_the_network_makes_of_it(trained, network, rng):
    predictor = Predictor.from_file(trained[0], network)
    always_plausible = replace(predictor, run=lambda inputs: np.zeros((4, inputs.shape[1]), np.float32))
    for glow, bounce in (tissues(rng)[2], measure(*unseen(rng, 3, 16, 200)[1:], rng)):
        assert np.isfinite(always_plausible.pixels(glow, bounce)[:, 0]).mean() > 0.9
        for each in (predictor, always_plausible):
            result = each.pixels(glow, 100 * bounce)
            assert np.isnan(result[:, :2]).all() and (result[:, 2] > 1).all()


@pytest.mark.parametrize("gain", [0.01, 0.1, 0.2, 2, 3])
def test_reflectance_from_a_far_wrong_white_is_nan(trained, gain, rng):
    predict = Predictor.from_file(trained[0]).pixels
    for glow, bounce in (tissues(rng, low=3)[2], measure(*unseen(rng, 3, 16, 200)[1:], rng)):
        assert np.isfinite(predict(glow, gain * bounce)[:, 0]).mean() < 0.05
        assert np.isfinite(predict(glow, 0.7 * bounce)[:, 0]).mean() > 0.95


def test_a_wrong_white_does_not_pass_dye_off_as_blank(trained, rng):
    """Bloody tissue is so dark that even three times its reflectance is under 1."""
    glow, bounce = measure(*tissue_spectra(0.8, rng.uniform(10, 20, 500), np.full(500, 2.0)), rng)
    predict = Predictor.from_file(trained[0]).pixels
    assert np.isfinite(predict(glow, bounce)[:, 0]).mean() > 0.95
    assert not (predict(glow, 3 * bounce)[:, 0] < 0.5).any()
    assert np.isnan(predict(glow / 50, bounce / 5)[:, 0]).all()


def test_the_report_gives_the_limits_of_brightness(trained, steady):
    dim, bright = trained[1]["brightness_limits"]
    assert 0.2 < dim < 0.5 and 1.5 < bright < 2
    assert steady[1]["brightness_limits"] == pytest.approx([1 / 1.5, 1.5])


@needs_public_data
def test_measured_skin_of_every_tone_is_familiar(trained, rng):
    """Dark skin must not be taken for a wrong white. These spectra end at 700 nm, and are carried on straight."""
    measured = np.loadtxt(PUBLIC_DATA / "issa-skin/sample800.csv", delimiter=",", skiprows=1, usecols=range(7, 36))
    skin = np.pad(measured, [(0, 0), (0, 2)], "reflect", reflect_type="odd")
    glow = tissue_spectra(2, 2, np.full(len(skin), 4.0))[0]
    is_given = np.isfinite(Predictor.from_file(trained[0]).pixels(*measure(glow, skin, rng))[:, 0])
    is_dark = skin[:, BANDS == 650][:, 0] < 0.3
    assert is_given.mean() > 0.98 and is_given[is_dark].mean() > 0.9


def test_a_scan_in_percent_is_refused_for_the_sake_of_its_dark_pixels(rng):
    glow, bounce = measure(*unseen(rng, 3, 16, 200)[1:], rng)
    shade = np.where(np.arange(200) < 50, np.float32(0.01), np.float32(1))[:, None]
    scans = [(shade * each).reshape(10, 20, -1) for each in (glow, 100 * bounce)]
    fluorescence, reflectance = (Cube.from_array(scan, Meta(wavelength_nm=BANDS)) for scan in scans)
    with pytest.raises(DataError, match="in percent"):
        as_reflectance(reflectance, fluorescence)


@pytest.mark.parametrize("odd", [np.nan, 80])
def test_one_odd_band_does_not_decide_whether_a_scan_is_in_percent(odd, rng):
    glow, bounce = (each.reshape(10, 20, -1) for each in measure(*unseen(rng, 3, 16, 200)[1:], rng))
    meta = Meta(wavelength_nm=BANDS)
    fraction, percent = (Cube.from_array(np.where(BANDS == 720, odd, each), meta) for each in (bounce, 100 * bounce))
    assert as_reflectance(fraction, Cube.from_array(glow, meta)).shape == bounce.shape
    with pytest.raises(DataError, match="in percent"):
        as_reflectance(percent, Cube.from_array(glow, meta))


def test_a_photoproduct_that_also_absorbs_is_familiar(trained, rng):
    dose, glow, bounce = unseen(rng, 4, 12, 200)
    glow = glow + 0.5 * glow.max(1, keepdims=True) * np.exp(-0.5 * ((BANDS - 668) / 11) ** 2)
    bounce = bounce * (1 - 0.25 * np.exp(-0.5 * ((BANDS - 662) / 11) ** 2))
    result = Predictor.from_file(trained[0]).pixels(*measure(glow, bounce, rng))
    assert np.mean(np.abs(result[:, 0] - dose) < 2 * result[:, 1]) > 0.8


def test_the_report_compares_methods_on_unseen_phantoms(trained):
    model, report = trained
    assert sorted(itertools.chain(*report["split"].values())) == sorted(f"p{index}" for index in range(40))
    for method in ("compact", "full", "dualband"):
        assert [row["name"] for row in report["test"][method]["phantoms"]] == report["split"]["test"]
    assert report["test"]["compact"]["mae_uM"] < report["test"]["dualband"]["mae_uM"]
    assert model.details["network"] == "compact"


def test_a_second_day_at_twice_the_exposure_and_less_power(trained, rng):
    write_model(trained[0], "net.h5")
    write_model(fit_equations(study_of()).to_file(), "dualband.h5")
    glow, bounce = measure(*spectra(0.7, 0.7, np.full((8, 8), 5.0)), rng)
    for name, values in {"day1": 100 + glow * 200 * 10, "day2": 100 + glow * 400 * 7}.items():
        write_cube(Cube.from_array(values.round().astype("u2"), Meta(wavelength_nm=BANDS)), f"{name}.h5")
    write_cube(Cube.from_array(bounce, Meta(wavelength_nm=BANDS, quantity="reflectance")), "r.h5")
    for command in ("predict --model net.h5", "correct-dualband --model dualband.h5"):
        means = []
        for day in (
            "day1.h5 --exposure-ms 200 --irradiance-mw-per-cm2 10",
            "day2.h5 --exposure-ms 400 --irradiance-mw-per-cm2 7",
        ):
            shell(f"hsqtool calibrate {day} --dark 100 | hsqtool {command} --reflectance r.h5 -o c.h5")
            means.append(load_h5("c.h5")[..., 0].mean())
        assert means[1] == pytest.approx(means[0], rel=0.005)
        assert means[1] == pytest.approx(5, rel=0.05 if "net" in command else 0.25)
    shell("hsqtool calibrate day2.h5 --dark 100 --exposure-ms 400 -o f.h5")
    assert "irradiance_mw_per_cm2 is divided out of net.h5 but not" in refused(
        "hsqtool predict f.h5 --reflectance r.h5 --model net.h5 -o c.h5"
    )
    assert "swapped" in refused("hsqtool predict r.h5 --reflectance f.h5 --model net.h5 -o c.h5")
    assert "calibrate" in refused("hsqtool predict day2.h5 --reflectance r.h5 --model net.h5 -o c.h5")


def test_scattering_as_a_number_a_map_or_a_probe_result(trained, rng):
    write_model(trained[0], "net.h5")
    musp = np.tile([[1.2], [2.4]], (8, 1, 1))
    glow, bounce = measure(*tissue_spectra(musp[..., 0], 2, np.full((8, 2), 5.0)), rng)
    settings = {key: value * 31 for key, value in FIRST_DAY.items()}
    write_cube(Cube.from_array(glow * 2000, Meta(wavelength_nm=BANDS, **settings)), "f.h5")
    write_cube(Cube.from_array(bounce, Meta(wavelength_nm=BANDS)), "r.h5")
    musp[0] = np.nan
    write_cube(Cube.from_array(musp), "musp.tif")
    Path("probe.csv").write_text("wavelength_nm,musp2_per_mm,musp2_per_mm_low,musp2_per_mm_high\n500,2.4,2.3,2.5\n")
    line = "hsqtool predict f.h5 --reflectance r.h5 --model net.h5 --tissue Tumor -o c.h5 --musp-per-mm"

    def mapped(rest):
        shell(f"{line} {rest}")
        return load_h5("c.h5")

    by_map, by_number, vague = mapped("musp.tif"), mapped("2,4"), mapped("2.4 --musp-error 50%")
    assert np.isnan(by_map[0, :, 0]).all()
    np.testing.assert_allclose(by_map[1:, :, 0], 5, rtol=0.3)
    np.testing.assert_allclose(by_number[1:, 1, 0], by_map[1:, 1, 0], rtol=1e-4)
    np.testing.assert_allclose(mapped("probe.csv")[..., 0], by_number[..., 0], rtol=1e-4)
    np.testing.assert_allclose(by_number[1:, 0, 0] / by_map[1:, 0, 0], 2, rtol=0.25)
    added = (vague[..., 1] ** 2 - by_number[..., 1] ** 2) / vague[..., 0] ** 2
    np.testing.assert_allclose(added, 0.5**2 - 0.15**2, rtol=1e-3)
    assert "per cm" in refused(f"{line} 24")
    assert "skin, mucosa" in refused(f"{line} 2 --tissue bone", 2)


def test_eight_phantoms_give_a_test_error(quickly):
    eight = [ARRAY[index] for index in (1, 8, 14, 15, 22, 29, 33, 36)]
    report = train_network(study_of(eight), NetworkOptions(epochs=1))[1]
    assert [len(report["split"][part]) for part in ("training", "validation", "test")] == [7, 0, 1]
    assert all(np.isfinite(scores["mae_uM"]) for scores in report["test"].values())


def test_a_model_from_the_first_release_can_be_fine_tuned(quickly):
    start = read_model(Path(__file__).parents[1] / "released/1.0.0/network.h5")
    tuned = train_network(study_of(), NetworkOptions(epochs=1), start=start)[0]
    assert tuned.details["knows_scattering"] and Predictor.from_file(tuned, tissue="skin").tissue == "skin"


def test_predict_needs_no_torch_and_says_what_ran(trained, rng):
    write_model(trained[0], "net.h5")
    glow, bounce = measure(*spectra(0.7, 0.7, np.full((300, 200), 5.0)), rng)
    settings = {key: value * 31 for key, value in FIRST_DAY.items()}
    write_cube(Cube.from_array(glow[..., ::-1] * 2000, Meta(wavelength_nm=BANDS[::-1], **settings)), "f.hdr")
    write_cube(Cube.from_array(bounce), "r.tif")
    probe = "import sys, hsqtool.cli\ntry: hsqtool.cli.main()\nfinally: print(*sys.modules)"
    line = "predict f.hdr --reflectance r.tif --model net.h5"
    loaded = subprocess.check_output(
        [sys.executable, "-c", probe, *line.split(), "-o", "a.h5", "--threads", "1"], text=True
    )
    assert not {"torch", "scipy", "numba"} & set(loaded.split())
    shell(f"hsqtool {line} --threads 3 -o b.h5 && hsqtool {line} --network full -o c.h5")
    np.testing.assert_array_equal(load_h5("a.h5"), load_h5("b.h5"))
    assert (load_h5("a.h5", "extra/network"), load_h5("c.h5", "extra/network")) == (b"compact", b"full")
    assert [load_h5(name)[..., 0].mean() for name in ("a.h5", "c.h5")] == pytest.approx([5, 5], rel=0.05)


def test_training_without_recipes(rng):
    study = study_of()
    study = replace(study, phantoms=[replace(phantom, recipe=None, musp_per_mm=None) for phantom in study.phantoms])
    predict = Predictor.from_file(train_network(study, NetworkOptions(epochs=4, augmentation=STEADY))[0]).pixels
    dose, glow, bounce = unseen(rng)
    with pytest.raises(DataError, match="intralipid_percent, or musp_per_mm"):
        predict(*measure(glow, bounce, rng), 1.5)
    error_uM = np.abs(predict(*measure(glow, bounce, rng))[:, 0] - dose).mean()
    assert error_uM < 0.35  # of 5.4 µM; so short a training gives 0.10 to 0.26, by seed and library


def test_lamp_drift_among_the_phantoms_is_trained_for(rng):
    steady = study_of()
    drifting = replace(
        steady,
        phantoms=[replace(p, reflectance=p.reflectance * np.float32(rng.normal(1, 0.01))) for p in steady.phantoms],
    )
    assert Sampler(steady, Augmentation()).virtual.misfit < 0.002
    assert 0.007 < Sampler(drifting, Augmentation()).virtual.misfit < 0.015


@pytest.mark.parametrize(("leave_out", "count"), [("phantom", 40), ("medium", 8), ("concentration", 5)])
def test_folds_never_share_a_phantom(leave_out, count):
    folds = splits.cross_validation_folds(study_of(), leave_out, 0)
    assert len(folds) == count
    assert sorted(index for fold in folds for index in fold.test) == list(range(40))
    assert all(sorted(fold.training + fold.validation + fold.test) == list(range(40)) for fold in folds)


def same_weights(first, second):
    return all(np.array_equal(value, second.arrays[key]) for key, value in first.arrays.items())


def test_test_phantoms_have_no_effect_on_the_model(quickly):
    study, options = study_of(), NetworkOptions(epochs=2)
    test = splits.main_fold(study, 0).test
    spoilt = [replace(p, fluorescence=2 * p.fluorescence) if i in test else p for i, p in enumerate(study.phantoms)]
    assert same_weights(train_network(study, options)[0], train_network(replace(study, phantoms=spoilt), options)[0])


def test_resuming_and_threads_give_the_same_result(quickly):
    study, options = (
        study_of(ARRAY[:5] + ARRAY[15:20] + ARRAY[30:35], slice(1, None, 3)),
        NetworkOptions(epochs=2, leave_out="medium"),
    )
    model, report = train_network(study, options, threads=1)
    assert len(report["cross_validation"]["folds"]) == 3
    seen = []
    for stop_after in (2, 6, 10):

        def interrupt(done, total, stop_after=stop_after):
            seen.append(done)
            if done >= stop_after:
                raise KeyboardInterrupt

        seen.clear()
        with pytest.raises(KeyboardInterrupt):
            train_network(study, options, checkpoint=Path("m.resume"), threads=2, progress=interrupt)
        assert seen[0] > stop_after - 4
    resumed, again = train_network(study, options, checkpoint=Path("m.resume"), threads=2)
    assert same_weights(model, resumed)
    np.testing.assert_equal(again, report)


def test_fine_tuning_starts_from_the_model(trained, quickly):
    study, options = study_of(), NetworkOptions(epochs=1)
    tuned, fresh = (
        train_network(study, options, start=start)[1]["test"]["full"]["mae_uM"] for start in (trained[0], None)
    )
    assert tuned < 0.6 < fresh  # over eight seeds, 0.13-0.20 and 1.7-4.5
    with pytest.raises(DataError, match="other wavelengths"):
        train_network(study_of(bands=slice(20)), options, start=trained[0])


def test_the_command_with_ablations_a_mask_a_control_and_no_recipes(rng):
    rows = ["Name;Fluorescence;Reflectance;Concentration (uM);Mask;Day"]
    write_cube(Cube.from_array((np.arange(200) >= 10).reshape(200, 1, 1)), "mask.tif")
    phantoms = study_of(ARRAY[::3]).phantoms
    control = Phantom("mouse", 0, *measure(autofluorescence(phantoms[0].reflectance), phantoms[0].reflectance, rng))
    for index, phantom in enumerate([*phantoms, control]):
        for name, values in (("f", phantom.fluorescence), ("r", phantom.reflectance)):
            values[:10] = 1e4  # glare, which the mask leaves out
            write_cube(Cube.from_array(values, Meta(wavelength_nm=BANDS)), f"{name}{index}.h5")
        rows.append(f"{phantom.name};f{index}.h5;r{index}.h5;{phantom.concentration_uM};mask.tif;{index % 3}")
    Path("p.csv").write_text("\n".join(rows))
    assert [len(phantom.fluorescence) for phantom in read_study("p.csv").phantoms] == [190] * 15
    done = shell("hsqtool train p.csv --epochs 1 --ablate cbam --ablate reflectance -o m.h5 --report m.json")
    assert "recipe columns: none" in done.stderr
    assert not Path("m.h5.resume").exists()
    assert not [name for name in read_model("m.h5").arrays if "spatial" in name or "branches.1" in name]
    assert set(json.loads(Path("m.json").read_text())["test"]) == {"full", "compact", "dualband"}
    shell("hsqtool predict f14.h5 --model m.h5 --mask mask.tif -o c.h5")
    assert np.abs(load_h5("c.h5")[10:, 0, 0]).mean() < 0.2


def test_a_study_with_rims_other_columns_and_a_long_pass_filter(quickly):
    rows = ["fluorescence,reflectance,concentration_uM,stock_ul,lipid,blood,buffer_ul,exposure_ms"]
    for index, phantom in enumerate((clean := study_of()).phantoms):
        (lipid, blood), dose, exposure = phantom.recipe, phantom.concentration_uM, 100 + index
        rim = np.where(np.arange(200) < 16, 0.3, 1)[:, None]
        write_cube(
            Cube.from_array(rim * exposure * phantom.fluorescence[:, 18:], Meta(wavelength_nm=BANDS[18:])),
            f"f{index}.h5",
        )
        write_cube(Cube.from_array(rim * phantom.reflectance, Meta(wavelength_nm=BANDS)), f"r{index}.h5")
        rows.append(
            f"f{index}.h5,r{index}.h5,{dose},{10 * dose},{lipid},{blood},{900 - 10 * dose - 50 * lipid},{exposure}"
        )
    Path("p.csv").write_text("\n".join(rows))
    study = read_study("p.csv")
    assert study.recipe_names == ("lipid", "blood")
    np.testing.assert_allclose(study.fluorescence[:, 18:], clean.fluorescence[:, 18:], rtol=0.01)
    assert fit_equations(study).excitation_nm.tolist() == [420, 430, 440]
    predictor = Predictor.from_file(train_network(study, NetworkOptions(epochs=8))[0])
    result = predictor.predict(open_cube("f12.h5").with_meta(exposure_ms=[112] * 13), open_cube("r12.h5"))
    assert result.load()[16:, 0, 0].mean() == pytest.approx(4, rel=0.15)


def test_one_medium_is_refused_and_one_concentration_has_a_peak():
    with pytest.raises(DataError, match="one medium"):
        fit_equations(study_of(ARRAY[:5]))
    assert BANDS[study_of(ARRAY[2::5]).peak_band()] in (630, 640)


def hard_pixels(rng):
    """Familiar pixels, novel ones, novel blanks and gaps, as a read-only band-major block."""
    glow, bounce = measure(*unseen(rng, count=600)[1:], rng)
    glow[100:200] = measure(0.3 * autofluorescence(bounce[100:200]), bounce[100:200], rng)[0]
    bounce[:200, 8] *= 0.2
    glow[200:210, 3] = np.nan
    glow = np.asfortranarray(glow)
    glow.flags.writeable = False
    return glow, bounce


@pytest.mark.parametrize("network", ["compact", "full"])
def test_a_torch_device_gives_the_results_of_numpy(trained, network, rng, monkeypatch):
    monkeypatch.setattr(predict, "_DEVICE_VALUES_AT_ONCE", 1)  # several parts, on several streams
    host, pixels = Predictor.from_file(trained[0], network), hard_pixels(rng)
    expected = host.pixels(*pixels)
    assert np.isnan(expected[:100, 0]).all() and np.isfinite(expected[100:200, 0]).any()
    np.testing.assert_allclose(host.on("cpu:0").pixels(*pixels), expected, rtol=1e-3, atol=1e-5)


def test_nothing_is_left_behind_on_the_host(trained, rng):
    """Like a GPU, the meta device refuses to mix its tensors with arrays or the host's tensors. It holds no values."""
    features = device.moved(Predictor.from_file(trained[0]).features, "meta")
    encoded = features.encode(*(device.upload(part.T, "meta") for part in (*hard_pixels(rng), np.ones(600))))
    for name in training.NETWORKS:
        network = predict._torch_network(trained[0], name, "skin", "meta")
        concentration = decode(network(encoded.inputs), *encoded[1:]).concentration
        assert concentration.is_meta and concentration.shape == (600,)


def test_a_device_that_disagrees_with_the_cpu_is_caught(trained, rng):
    sound = Predictor.from_file(trained[0]).on("cpu:0")
    glow, bounce = hard_pixels(rng)
    meta = Meta(wavelength_nm=BANDS, **dict.fromkeys(FIRST_DAY, np.ones(len(BANDS))))
    scans = Cube.from_array(glow, meta), Cube.from_array(bounce, Meta(wavelength_nm=BANDS))
    assert np.isfinite(sound.predict(*scans).load()[210:]).mean() > 0.9
    with pytest.raises(DataError, match="differ from the CPU's"):
        replace(sound, run=lambda inputs: sound.run(inputs) + 0.05).predict(*scans).load()


def test_training_on_a_torch_device_follows_the_cpu(quickly, rng):
    models = [train_network(study_of(), NetworkOptions(epochs=1, device=name))[0] for name in ("cpu", "cpu:0")]
    pixels = measure(*unseen(rng, count=300)[1:], rng)
    first, second = (Predictor.from_file(model, "full").pixels(*pixels, max_novelty=np.inf) for model in models)
    np.testing.assert_allclose(second, first, rtol=0.02)


def test_auto_takes_a_gpu_only_for_a_large_job(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert [for_networks("auto", repays=repays) for repays in (False, True)] == ["cpu", "cuda"]
    assert for_networks("cpu", repays=True) == "cpu" and for_networks("cuda", repays=False) == "cuda"
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert for_networks("auto", repays=True) == "cpu"
    assert "use --device cpu" in refused("CUDA_VISIBLE_DEVICES= hsqtool train phantoms.csv --device cuda -o m.h5")
