"""correct-probe, on fluorescence that is traced through the true tissue."""

import numpy as np
import pytest
from both_ways import assert_same_cube, assert_same_figures
from probe_files import save
from studies import hsq

from hsqtool.cube import Cube, DataError, Meta, UsageError, open_cube, write_cube
from hsqtool.invert import ProbeSetup, correct_probe, invert_layers
from hsqtool.invert.concentrations import Amounts, combined
from hsqtool.optics.fluorescence import fluorescence
from hsqtool.optics.fluorophores import FLUOROPHORES
from hsqtool.optics.materials import blood_mua
from hsqtool.optics.media import layered
from hsqtool.optics.plan import Plan
from hsqtool.optics.probe import Probe

NM = np.arange(400, 701, 10.0)
EMITTED_NM = np.arange(620, 701, 20.0)
LIBRARY = np.array([FLUOROPHORES["ppix634"].emission(EMITTED_NM), np.full(5, 0.005)])
BLOOD = (0.005, 0.05)
NEAR_MM = [0.25, 0.5, 1.0]
QUICK = {"excitation_nm": 405, "photons": 5000}


def tissue(nm, blood):
    return np.array([blood_mua(nm, fraction=blood, saturation=0.7, vessel_diameter_mm=0.01) + 0.03, 750 / nm])


@pytest.fixture(scope="module")
def glows():
    """(tissue, fibre, band): the two tissues with 1 µM, and a phantom with 2 µM, by unequal fibres."""
    spectra = []
    for blood, amounts in zip((*BLOOD, 0.001), ([1, 1], [1, 1], [2, 0]), strict=True):
        mua, musp = tissue(np.append(405, EMITTED_NM), blood)[..., None]
        media = layered(n=1.34, g=0.9, n_above=1.46, mua_per_mm=mua, mus_per_mm=10 * musp)
        plan = Plan(10_000, seed=3, roulette_weight=0.01)
        found = fluorescence(media[0], media[1:], 1, probe=Probe(separations_mm=NEAR_MM), plan=plan)
        spectra.append(found.total.value[0].T * (amounts @ LIBRARY) * [[1], [3], [0.5]])
    return np.array(spectra)


@pytest.fixture
def study(model, glows, rng):
    def batch(values, nm, separations):
        count = len(separations)
        labels = {
            "name": ["arm"] * 2 * count,
            "time_min": np.repeat([0.0, 5], count),
            "separation_mm": [*separations] * 2,
        }
        return Cube.from_array(np.vstack(values), Meta(wavelength_nm=nm, row_label=labels))

    spectra = [model.reflectance(np.tile(tissue(NM, blood).T, 2), 0.3).T for blood in BLOOD]
    reflectance = batch(spectra * rng.normal(1, 0.01, (2, 6, len(NM))), NM, model.setup.probe.separations_mm)
    write_cube(invert_layers(reflectance, layers=1), "fit.h5")
    write_cube(batch(glows[:2], EMITTED_NM, NEAR_MM), "glow.h5")
    write_cube(
        Cube.from_array(glows[2], Meta(wavelength_nm=EMITTED_NM, row_label={"separation_mm": NEAR_MM})), "ref.h5"
    )
    save("known.csv", NM, tissue(NM, 0.001), ["mua_per_mm", "musp_per_mm"])
    save("library.csv", EMITTED_NM, LIBRARY, ["ppix", "other"])
    return {"library": "library.csv", "reference": "ref.h5", "reference_properties": "known.csv"}


def test_1_uM_reads_the_same_in_little_and_in_much_blood_both_ways(study, glows):
    result = correct_probe("glow.h5", properties="fit.h5", reference_uM={"ppix": 2}, **study, **QUICK)
    value, low, high = result.concentrations.load()[:, 0, :3].T
    assert glows[0, 2, 1] > 3 * glows[1, 2, 1]
    assert value == pytest.approx(1, abs=0.1) and np.all((low > 0.6) & (low < 1) & (high > 1) & (high < 1.5))
    assert result.concentrations.meta.row_label["time_min"].tolist() == [0, 5]
    intrinsic = np.asarray(result).reshape(2, 3, -1) / [[1], [3], [0.5]]
    assert np.median(intrinsic / LIBRARY.sum(axis=0), axis=(1, 2)) == pytest.approx(1, abs=0.12)

    hsq(
        "correct-probe glow.h5 --properties fit.h5 --excitation-nm 405 --photons 5000 --library library.csv"
        " --reference ref.h5 --reference-properties known.csv --reference-uM ppix=2 --save-concentrations c.h5"
        " --report report.json -o out.h5",
        "unmix-nmf out.h5 -k 1 --no-ambiguity --relative-to time_min=0 -o kinetics.h5",
    )
    assert_same_cube("out.h5", result)
    assert_same_cube("c.h5", result.concentrations)
    assert_same_figures("report.json", result.figures)
    assert open_cube("kinetics.h5").load()[3:].ravel() == pytest.approx(1, abs=0.2)


def test_a_reference_has_the_probe_s_phase_function_and_exposures_are_divided_out(study, glows):
    def exposed(values, exposure_ms, **labels):
        labels |= {"separation_mm": NEAR_MM, "exposure_ms": exposure_ms}
        return Cube.from_array(values * np.c_[exposure_ms], Meta(wavelength_nm=EMITTED_NM, row_label=labels))

    def amount(exposure_ms, **options):
        glow = exposed(glows[0], exposure_ms, time_min=[0.0] * 3)
        options |= {"properties": "fit.h5", "reference": exposed(glows[2], [1.0] * 3), "reference_uM": {"ppix": 2}}
        return correct_probe(glow, **study | options, **QUICK).concentrations.load()[0, 0, 0]

    usual = amount([1.0] * 3)
    assert amount([10.0, 20, 80]) == pytest.approx(usual, rel=1e-4)
    assert amount([1.0] * 3, probe=ProbeSetup(gamma=1.3)) != pytest.approx(usual, rel=0.02)


def test_noise_about_zero_is_an_amount_and_a_negative_signal_is_not():
    amounts = Amounts(np.array([[-0.01, -1]]), np.full((1, 2), 0.01), np.full((1, 2), 0.03), np.zeros((1, 1, 2)))
    blank, negative = combined(amounts, 0.5)
    assert blank == pytest.approx([0, 0, 0.02], abs=0.002) and np.isnan(negative).all()


def test_what_would_give_a_wrong_number_is_refused(study, clean, nm):
    two_layers = invert_layers(Cube.from_array(clean, Meta(wavelength_nm=nm)), thickness_mm=0.3, exact_model=True)
    late = open_cube("glow.h5")
    late = late.with_meta(row_label={**late.meta.row_label, "time_min": np.repeat([0.0, 6], 3)})
    leg = late.with_meta(row_label={**open_cube("glow.h5").meta.row_label, "name": ["leg"] * 6})
    write_cube(open_cube("fit.h5"), "fit.csv")
    save("per_cm.csv", NM, 10 * tissue(NM, 0.001), ["mua_per_mm", "musp_per_mm"])
    for source, options, error, message in (
        (leg, {}, DataError, "no measurement with name leg"),
        ("glow.h5", {"properties": "fit.csv"}, DataError, "lost the phase function"),
        ("glow.h5", {"excitation_nm": None}, UsageError, "--excitation-nm"),
        ("glow.h5", {"reference": "ref.h5"}, UsageError, "go together"),
        ("glow.h5", {"dye_in": "top"}, UsageError, "one layer"),
        ("glow.h5", {**study, "reference_uM": {"ppix": 2}, "properties": two_layers}, UsageError, "--dye-in"),
        ("glow.h5", {**study, "reference_uM": {"icg": 2}}, DataError, "no spectrum 'icg'"),
        ("glow.h5", {"properties": "library.csv"}, DataError, "needs the spectra"),
        ("glow.h5", {"properties": "known.csv", "excitation_nm": 365}, DataError, "not at 365"),
        ("glow.h5", {"properties": "per_cm.csv"}, DataError, "not per cm"),
        ("glow.h5", {"photons": 1}, UsageError, "--photons"),
        ("glow.h5", {"photons": np.nan}, UsageError, "--photons"),
        (late, {}, DataError, "time_min 6"),
        ("ref.h5", {}, DataError, "holds 2 measurements"),
    ):
        with pytest.raises(error, match=message):
            correct_probe(source, **{"properties": "fit.h5", **QUICK, **options})
