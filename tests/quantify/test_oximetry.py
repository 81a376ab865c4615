"""Oximetry, on tissues that are traced photon by photon. All tests share the model for the virtual rig's bands."""

import numpy as np
import pytest
from both_ways import assert_same_cube, assert_same_figures, noting
from hypothesis import given
from hypothesis import strategies as st
from studies import hsq
from support import BANDS, load_h5, shell

import hsqtool
from hsqtool import Cube, DataError, Meta, oximetry, write_cube
from hsqtool.cube.cache import cached
from hsqtool.cube.model import ModelFile
from hsqtool.optics import materials
from hsqtool.optics.fluorophores import FLUOROPHORES
from hsqtool.optics.media import layered
from hsqtool.optics.plan import Plan
from hsqtool.optics.probe import Source
from hsqtool.optics.simulate import simulate
from hsqtool.quantify.oximetry import mapping
from hsqtool.quantify.oximetry.channels import Channels

META = Meta(wavelength_nm=BANDS, fwhm_nm=np.full(len(BANDS), 10))
SATURATIONS = [0.1, 0.4, 0.7, 0.95]


def traced(saturation, *, blood=0.02, musp=1.8, melanin=0.0, ppix_uM=0.0):
    """Return the reflectance of tissue under 0.1 mm of epidermis, in bands that are about 10 nm wide."""
    nm = np.arange(415, 726, 5.0)
    bare = materials.power_law(nm, value=0.01 * musp, power=3) + 0.7 * materials.water_mua(nm)
    deep = bare + materials.blood_mua(nm, fraction=blood, saturation=saturation, vessel_diameter_mm=0.02)
    deep += FLUOROPHORES["ppix634"].mua(nm, concentration_uM=ppix_uM)
    top = bare + melanin * materials.melanin_mua(nm) if melanin else deep
    mus = materials.power_law(nm, value=musp / 0.2, power=1.3)
    media = layered(thickness_mm=[0.1, np.inf], n=1.38, g=0.8, mua_per_mm=np.c_[top, deep], mus_per_mm=mus[:, None])
    found = simulate(media, source=Source(kind="wide-field"), plan=Plan(photons=4000, roulette_weight=0.1, threads=1))
    return np.convolve(found.totals["diffuse_reflectance"].value, [0.25, 0.5, 0.25], "valid")[::2]


def read(spectra, meta=META, **options):
    values = np.asarray(oximetry(Cube.from_array(spectra, meta), **options))
    return dict(zip(mapping.BANDS, np.moveaxis(values, -1, 0).reshape(len(mapping.BANDS), -1), strict=True))


@pytest.fixture(scope="module")
def soft():
    return np.array([traced(saturation) for saturation in SATURATIONS])


@pytest.mark.parametrize(("gain", "glare"), [(1, 0), (0.8, 0), (1.1, 0.01), (1, 0.04)])
def test_saturation_whatever_the_distance_and_glare(soft, gain, glare):
    found = read(gain * (soft + glare))
    assert found["saturation"] == pytest.approx(SATURATIONS, abs=0.07)
    assert np.all(abs(found["saturation"] - SATURATIONS) < 2 * found["saturation_uncertainty"])
    assert np.all(found["saturation_uncertainty"] < 0.08) and np.all(found["melanin_percent"] < 0.3)


def test_a_photosensitizer_is_not_taken_for_blood(soft):
    without, dyed = read([soft[2], traced(0.7, ppix_uM=30)])["saturation"]
    assert dyed == pytest.approx(without, abs=0.04)


@pytest.mark.parametrize("saturation", [0.45, 0.8])
def test_melanin_widens_the_uncertainty(saturation):
    amounts = np.array([0.02, 0.1, 0.25])
    found = read([traced(saturation, blood=0.01, musp=3, melanin=melanin) for melanin in amounts])
    assert np.all(np.diff(found["saturation_uncertainty"]) > 0)
    assert np.all(abs(found["saturation"] - saturation) < found["saturation_uncertainty"])
    assert found["melanin_percent"] == pytest.approx(100 * amounts, rel=0.4)


def test_scattering_fixes_the_amount_of_blood():
    musp = np.array([[0.9], [3.6]])
    spectra = [traced(0.7, blood=0.01 * each, musp=each) for each in musp[:, 0]]  # which look alike
    alone, told = read(spectra), read(spectra, musp_per_mm=musp)
    assert alone["blood_percent"][0] == pytest.approx(alone["blood_percent"][1], rel=0.2)
    assert 2.5 < told["blood_percent"][1] / told["blood_percent"][0] < 5
    assert np.all(abs(told["blood_percent"] - musp[:, 0]) < 2 * told["blood_uncertainty_percent"])
    widths = [found["blood_uncertainty_percent"] / found["blood_percent"] for found in (alone, told)]
    assert np.all(widths[0] > 1.15 * widths[1])
    assert np.isnan(read(spectra, musp_per_mm=np.array([[0.9], [np.nan]]))["saturation"]).tolist() == [False, True]


def test_an_unknown_scale(soft):
    found = [read(gain * soft, fit_gain=True)["saturation"] for gain in (1e-3, 5e4)]
    assert found[0] == pytest.approx(SATURATIONS, abs=0.07) and found[0] == pytest.approx(found[1], abs=1e-4)
    assert np.isnan(read(100 * soft, META.replace(units="fraction"))["saturation"]).all()


def test_percent_is_refused_even_on_a_dark_background(soft):
    background = np.full((6, len(BANDS)), 0.003)
    with pytest.raises(DataError, match="in percent"):
        read(100 * np.r_[soft, background])
    assert np.isnan(read([*soft, soft[0] + 3])["saturation"]).tolist() == [False] * 4 + [True]


def test_the_remedy_for_whole_numbers_works_through_a_pipe(soft):
    write_cube(Cube.from_array(np.uint16(1e4 * soft), META), "r.h5")
    shell("hsqtool calc r.h5 -e a/10000 --quantity reflectance | hsqtool oximetry -o o.h5")
    assert load_h5("o.h5")[:, 0, 0] == pytest.approx(read(soft)["saturation"], abs=0.01)


def test_an_unknown_scale_does_not_let_raw_scans_in(soft):
    counts = np.uint16(1e4 * soft)
    with pytest.raises(DataError, match="whole numbers"):
        read(counts, fit_gain=True)
    with pytest.raises(DataError, match="holds counts"):
        read(1e4 * soft, META.replace(units="counts"), fit_gain=True)
    for spectra, quantity in ((soft, None), (counts, "reflectance")):
        with noting() as notes:
            found = read(spectra, META.replace(quantity=quantity), fit_gain=True)
        assert found["saturation"] == pytest.approx(SATURATIONS, abs=0.07)
        assert any("divided by a white" in note for note in notes) == (quantity is None)


@pytest.mark.parametrize("count", [6, 7])
def test_few_wavelengths_earn_a_note(count):
    with noting() as notes:
        Channels.of(Cube.from_array([BANDS[:count]], Meta(wavelength_nm=BANDS[:count])))
    assert any("may pass for tissue" in note for note in notes) == (count == 6)


def test_a_colour_camera_is_refused():
    with pytest.raises(DataError, match="colour camera"):
        read([[0.15, 0.2, 0.5]], Meta(wavelength_nm=[460, 540, 610]))


def test_another_release_prepares_anew(soft, monkeypatch):
    def prepared(channels):
        raise DataError("preparing")

    read(soft)
    monkeypatch.setattr(mapping, "_prepared", prepared)
    read(soft)
    monkeypatch.setattr(mapping, "__version__", "0.0.0")
    with pytest.raises(DataError, match="preparing"):
        read(soft)


def test_noise_widens_the_uncertainty(soft, rng):
    found = read(rng.normal(soft[2], 0.008, (500, len(BANDS))))
    assert np.nanmedian(found["saturation_uncertainty"]) > 1.3 * read(soft)["saturation_uncertainty"][2]
    assert np.mean(abs(found["saturation"] - 0.7) < found["saturation_uncertainty"]) > 0.6


def test_what_is_not_tissue_is_nan(soft):
    panels = [np.full(len(BANDS), level) for level in (0.03, 0.2, 0.99)]
    drapes = [0.05 + materials.gaussians(((centre, 70, 0.3),), BANDS) for centre in (460, 520)]
    red_rubber = np.interp(BANDS, [580, 620], [0.05, 0.7])
    found = read([*panels, *drapes, red_rubber, soft[2] + 0.8, soft[2][::-1]])
    assert np.all(found.pop("misfit") > 1) and np.isnan(list(found.values())).all()
    broken = [0 * soft[2], -soft[2], np.where(BANDS == 550, np.nan, soft[2]), np.where(BANDS == 550, np.inf, soft[2])]
    assert np.isnan(list(read(broken, max_misfit=np.inf).values())).all()


def test_dark_things_glints_and_a_raw_scan_are_nan(soft, rng):
    black = rng.normal(0.04, 0.01, (300, len(BANDS)))
    browns = np.c_[[0.15, 0.25, 0.35]] * np.exp(-1.5 * np.exp((500 - BANDS) / 250)) + 0.02
    led = materials.gaussians(((450, 22, 1.0), (580, 130, 1.0)), BANDS) + 0.02
    assert np.isfinite(read(black)["saturation"]).mean() < 0.02
    assert np.isnan(read([*browns, *(soft + 0.4), *(soft * led)])["saturation"]).all()


def test_noise_does_not_hide_hypoxia(soft, rng):
    found = read(rng.normal(soft[0], 0.02, (1000, len(BANDS))))
    valid = np.isfinite(found["saturation"])
    error, stated = found["saturation"][valid] - SATURATIONS[0], found["saturation_uncertainty"][valid]
    assert valid.any() and np.mean(abs(error) < stated) > 0.6 and stated.max() <= 0.25


def test_bands_in_any_order_repeated_or_out_of_range(soft):
    meta = Meta(wavelength_nm=np.r_[1200, BANDS[::-1], BANDS], fwhm_nm=np.full(2 * len(BANDS) + 1, 10))
    with noting() as notes:
        found = read(np.c_[np.full(4, np.nan), 0.9 * soft[:, ::-1], 1.1 * soft], meta)
    assert found["saturation"] == pytest.approx(read(soft)["saturation"], abs=1e-4)
    assert any("62 of its 63 bands" in note for note in notes)


@given(st.lists(st.floats(400, 1000), max_size=60))
def test_channels_average_each_band_once(more_nm):
    nm = np.array([700, 500, 600, 800, *more_nm])
    channels = Channels.of(Cube.from_array([nm], Meta(wavelength_nm=nm)))
    assert channels.averaged(nm[:, None])[:, 0] == pytest.approx(channels.centre_nm, abs=0.06)
    assert np.all(np.diff(channels.centre_nm) >= 0) and channels.span_nm.max() < 5
    assert np.all(np.count_nonzero(channels.averaged(np.eye(len(nm))), axis=0) == 1)


@pytest.mark.parametrize(
    ("meta", "options", "message"),
    [
        (Meta(), {}, "has no wavelengths"),
        (Meta(wavelength_nm=BANDS + 570), {}, "cannot tell"),
        (Meta(wavelength_nm=BANDS / 1000), {}, "lie at 0.42-0.72 nm"),
        (META.replace(fwhm_nm=np.full(len(BANDS), 90)), {}, "cannot tell"),
        (META.replace(quantity="fluorescence"), {}, "holds fluorescence"),
        (META, {"tissue": "bone"}, "--tissue"),
        (META, {"musp_error": 0.1}, "needs --musp-per-mm"),
        (META, {"musp_per_mm": 20}, "per cm"),
    ],
)
def test_refusals(soft, meta, options, message):
    with pytest.raises(DataError, match=message):
        read(soft, meta, **options)


def test_bands_that_cannot_tell_are_refused_after_one_preparation(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, value in (("_TISSUES", 3200), ("_HELD_OUT", 1600)):
        monkeypatch.setattr(f"hsqtool.quantify.oximetry.preparation.{name}", value)
    isosbestic = Cube.from_array([[0.5, 0.5, 0.5]], Meta(wavelength_nm=[795, 800, 805], fwhm_nm=[5] * 3))
    for is_first in (True, False):
        with noting() as notes, pytest.raises(DataError, match="cannot tell saturation, which would be uncertain"):
            oximetry(isosbestic)
        assert any("preparing" in note for note in notes) == is_first


def test_the_cache_keeps_a_model_for_each_version(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cached("oximetry", b"", 1, lambda: ModelFile("old", {})).method == "old"
    assert cached("oximetry", b"", 1, lambda: ModelFile("new", {})).method == "old"
    assert cached("oximetry", b"", 2, lambda: ModelFile("new", {})).method == "new"


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("", {}),
        (
            "--tissue brain --musp-per-mm 2 --musp-error 8% --fit-gain --max-misfit 1.5 --mask m.tif --threads 1",
            dict(tissue="brain", musp_per_mm=2, musp_error=0.08, fit_gain=True, max_misfit=1.5, mask="m.tif"),
        ),
    ],
)
def test_both_ways(soft, line, options):
    write_cube(Cube.from_array(soft.reshape(2, 2, -1), META), "r.h5")
    write_cube(Cube.from_array(np.uint8([[[1], [1]], [[0], [1]]])), "m.tif")
    hsq(f"oximetry r.h5 {line} -o o.h5 --report o.json")
    result = oximetry("r.h5", **options)
    assert_same_cube("o.h5", result)
    assert_same_figures("o.json", result.figures)
    assert np.isnan(load_h5("o.h5")).sum() == len(mapping.BANDS) * bool(options)


def test_roi_and_mask_take_it_as_a_map(soft):
    result = oximetry(Cube.from_array(soft.reshape(2, 2, -1), META))
    values = np.asarray(result)
    rows = {row["band"]: row for row in hsqtool.roi(result).rows}
    for band, name in ((0, "saturation"), (2, "blood_percent"), (4, "melanin_percent")):
        assert rows[name]["uncertainty"] == pytest.approx(values[..., band + 1].mean(), rel=1e-4)
    assert rows["blood_percent"]["units"] == "%" and rows["misfit"]["uncertainty"] is None
    assert np.asarray(hsqtool.mask(result, above=0.55)).ravel().tolist() == [0, 0, 1, 1]
