"""Both inversions, on spectra whose properties are known."""

import numpy as np
import pytest
import scipy.optimize
from hypothesis import example, given
from hypothesis import strategies as st

from hsqtool.cube import DataError
from hsqtool.invert import two_stage
from hsqtool.invert.chromophores import Chromophore, built_in
from hsqtool.invert.joint import Assumptions, fit_joint
from hsqtool.invert.solver import least_squares
from hsqtool.invert.tissue import Tissue
from hsqtool.invert.variants import ProbeMedium
from hsqtool.optics.materials import blood_mua, haemoglobin_mua, melanin_mua, water_mua
from hsqtool.optics.tissue import Tissues

EXACT = Assumptions(gain_error=0, thickness_error=0)


@pytest.fixture
def fit(model, nm):
    def run(data, thickness_mm=0.3, assumed=EXACT, **laws):
        tissue = Tissue(nm, **{"exact": True} | laws)
        found = fit_joint(model, tissue, data, thickness_mm=thickness_mm, assumptions=assumed)
        return found, dict(zip(tissue.parameters, found.parameters[0], strict=True))

    return run


@given(st.integers(0, 10_000))
def test_the_solver_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    matrix, target = rng.normal(size=(12, 5)) * 10 ** rng.uniform(-2, 2, 5), rng.normal(size=12)
    _, cost = least_squares(lambda x: (matrix @ x - target, lambda: matrix), np.zeros(5), low=-0.1, high=0.2)
    assert cost == pytest.approx(2 * scipy.optimize.lsq_linear(matrix, target, (-0.1, 0.2), "bvls").cost, rel=1e-4)


@example((0.5, 0.75, 0.3125, 1.0, 3.0, 0.5))  # has a second valley
@given(st.tuples(*(st.floats(*ends) for ends in ((0.2, 1), (0.3, 3), (0.3, 3), (0, 1), (0.5, 3.5), (0.1, 0.8)))))
def test_clean_spectra_are_recovered(model, nm, numbers):
    mua1, musp1, haemoglobin, saturation, musp2, thickness = numbers
    blood = haemoglobin_mua(nm, mg_per_ml=haemoglobin, saturation=saturation)
    truth = np.array([mua1 * (nm / 500) ** -2, musp1 * 500 / nm, blood, musp2 * (nm / 500) ** -0.5])
    found = fit_joint(
        model,
        Tissue(nm, exact=True),
        model.reflectance(truth.T, thickness).T,
        thickness_mm=thickness,
        assumptions=EXACT,
    )
    known = ~np.isnan(found.spectra[0])  # a thin, clear top layer is not determined at every wavelength
    assert found.spectra[0][known] == pytest.approx(truth[known], rel=0.01)
    assert known.mean() > 0.5


@pytest.mark.parametrize(("gain", "stretch", "stated"), [(0, 0, True), (0.03, 0.1, True), (0.04, 0, False)])
def test_intervals_cover_the_truth(fit, clean, mucosa, rng, gain, stretch, stated):
    spectra = []
    for _ in range(40):
        data = clean * rng.uniform(0.95, 1.05, clean.shape) * rng.normal(1, gain, (6, 1))
        spectra.append(fit(data, 0.3 * rng.lognormal(0, stretch), Assumptions(gain * stated, stretch))[0].spectra)
    value, low, high = np.swapaxes(spectra, 0, 1)
    assert 0.89 < np.mean((low <= mucosa) & (mucosa <= high)) < 0.99
    assert np.abs(value / mucosa - 1).mean() < (0.05 if gain else 0.025)


def test_a_wrong_thickness_is_not_overruled_but_widens_the_intervals(fit, clean, mucosa, rng):
    found, values = fit(clean * rng.normal(1, 0.03, clean.shape), 0.38, Assumptions(0, 0.02))
    assert found.contradicts_thickness and values["thickness_mm"] > 0.32
    _, low, high = found.spectra[:, 3]
    assert np.all((low < mucosa[3]) & (mucosa[3] < high))


def test_a_thin_start_does_not_hide_the_scattering_of_a_thick_top(fit, clean):
    _, found = fit(clean, 0.1, Assumptions(fit_thickness=True), exact=False)
    assert found["thickness_mm"] == pytest.approx(0.3, rel=0.15) and np.isfinite(found["musp1_500nm_per_mm"])


def test_the_intervals_of_a_contradicted_thickness_hold_the_fit_without_it(fit, model, mucosa, rng):
    data = model.reflectance(mucosa.T, 0.5).T * rng.normal(1, 0.01, (6, mucosa.shape[1]))
    stated, _ = fit(data, 0.3, Assumptions(thickness_error=0.05, max_uncertainty=1), exact=False)
    freed, _ = fit(data, 0.3, Assumptions(fit_thickness=True), exact=False)
    assert stated.contradicts_thickness and stated.fitted.thickness_mm < 0.4
    (_, low, high), (_, freed_low, freed_high) = stated.spectra[:, 3], freed.spectra[:, 3]
    assert np.all((low < freed_low) & (freed_high < high) & (low < mucosa[3]) & (mucosa[3] < high))


def test_an_index_beyond_the_model_is_refused(fit, clean):
    assert fit(clean, bounds={"n": (1.47, 1.47)}, exact=False)[0].fitted.n == pytest.approx(1.47)
    with pytest.raises(DataError, match=r"covers n from 1\.31 to 1\.47"):
        fit(clean, bounds={"n": (1.55, 1.55)})


def test_thickness_and_gain_are_fitted(fit, clean, rng):
    _, values = fit(4000 * clean * rng.normal(1, 0.005, clean.shape), None, fit_gain=True)
    assert [values[key] for key in ("thickness_mm", "gain", "saturation")] == pytest.approx([0.3, 4000, 0.4], rel=0.04)


def test_spikes_gaps_and_a_noise_floor_do_little_harm(fit, clean, mucosa, rng):
    data = clean * rng.normal(1, 0.01, clean.shape) + rng.normal(0, 4e-8, clean.shape)
    data[1, 7] *= 3
    data[3], data[:, 12] = np.nan, np.nan
    found, _ = fit(data)
    assert (data < 0).any() and found.spikes == 1
    assert found.spectra[0] == pytest.approx(mucosa, rel=0.04)


def test_a_missing_absorber_is_refused_until_it_is_added(fit, model, mucosa, nm, rng):
    dye = np.exp(-(((nm - 610) / 25) ** 2))
    data = model.reflectance((mucosa + np.outer([0, 0, 0.5, 0], dye)).T, 0.3).T * rng.normal(1, 0.02, (6, len(nm)))
    found, _ = fit(data)
    assert np.isnan(found.spectra).all() and "does not explain" in found.problems[0]
    assert fit(data, chromophores=(Chromophore("dye", dye),))[1]["dye"] == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data, rng: data[::-1],
        lambda data, rng: data[:, ::-1],
        lambda data, rng: data * 100,
        lambda data, rng: data / 100,
        lambda data, rng: data * 0,
        lambda data, rng: -data,
        lambda data, rng: np.full_like(data, 1e-4),
        lambda data, rng: rng.normal(0, 1e-5, data.shape),
        lambda data, rng: rng.permuted(data.ravel()).reshape(data.shape),
    ],
)
def test_nonsense_gives_no_number(fit, clean, rng, spoil):
    found, _ = fit(spoil(clean * rng.normal(1, 0.02, clean.shape), rng))
    assert np.isnan(found.spectra).all() and found.problems


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[::-1], lambda data: data[:, ::-1], lambda data: data * 100, lambda data: data * 0 + 1e-4],
)
def test_tissue_s_freedom_does_not_explain_nonsense(fit, clean, rng, spoil):
    found, _ = fit(spoil(clean) * rng.normal(1, 0.02, clean.shape), assumed=Assumptions(), exact=False)
    assert np.isnan(found.spectra).all() and found.problems


@pytest.mark.parametrize(("omitted", "row"), [("top layer", 0), ("melanin", 2), ("factor", None)])
def test_what_the_exact_model_omits_is_fitted(fit, model, mucosa, nm, rng, omitted, row):
    truth = mucosa.copy()
    if row is not None:
        truth[row] += 0.1 * (nm / 500) ** -3 if row else 0.15 * mucosa[2]
    data = model.reflectance(truth.T, 0.3).T * rng.normal(1, 0.01, (6, 26)) * (0.92 if row is None else 1)
    value, low, high = fit(data, assumed=Assumptions(0.005, 0.05, shared_gain_error=0.03), exact=False)[0].spectra
    assert np.mean(((low < truth) & (truth < high))[np.isfinite(value)]) > 0.85
    assert np.abs(value / truth - 1)[2:].mean() < 0.1


def through_a_spectrometer(model, nm, properties, thickness_mm, medium, rng):
    """Return (fibre, band) data with 10 nm of resolution, 1 nm off, from a function that gives the properties."""
    fine_nm = np.arange(nm[0] - 16, nm[-1] + 17)
    slit = np.maximum(1 - np.abs(fine_nm - nm[:, None] - 1) / 10, 0)
    blurred = (slit @ model.reflectance(properties(fine_nm), thickness_mm, medium)).T / slit.sum(axis=1)
    return blurred * rng.normal(1, 0.01, blurred.shape) * rng.normal(1, 0.02, (6, 1))


@pytest.mark.parametrize(("thickness_mm", "melanin", "vessel_mm"), [(0.3, 0.002, 0.015), (0.06, 0.15, 0.03)])
def test_mucosa_and_dark_skin(model, rng, thickness_mm, melanin, vessel_mm):
    def properties(nm):
        blood = blood_mua(nm, fraction=0.01, saturation=0.7, vessel_diameter_mm=vessel_mm) + 0.7 * water_mua(nm)
        musp = 2.5 * (0.3 * (nm / 500) ** -4 + 0.7 * (nm / 500) ** -0.6)
        return np.column_stack([melanin * melanin_mua(nm), 0.8 * musp, blood + 0.01, musp])

    nm = np.arange(440, 701, 5.0)
    tissue = Tissue(nm)
    data = through_a_spectrometer(model, nm, properties, thickness_mm, ProbeMedium(1.5, 0, 1.4), rng)
    found = fit_joint(model, tissue, data, thickness_mm=thickness_mm, assumptions=Assumptions(thickness_error=0.05))
    ends = dict(zip(tissue.parameters, found.parameters.T, strict=True))
    truths = {"saturation": 0.7, "haemoglobin_mg_per_ml": 1.5, "musp2_500nm_per_mm": 2.5, "thickness_mm": thickness_mm}
    for name, truth in (truths | {"fwhm_nm": 10, "wavelength_offset_nm": 1, "gamma": 1.5}).items():
        value, low, high = ends[name]
        assert (
            (low < truth < high and value == pytest.approx(truth, rel=0.15)) if name in truths else not truth < low
        ), name
    assert not found.contradicts_thickness and found.misfit < 0.02
    is_thin = thickness_mm < 0.15
    anything = fit_joint(model, tissue, data, thickness_mm=thickness_mm, assumptions=Assumptions(max_uncertainty=100))
    assert np.isnan(anything.spectra[:, 1]).all() == is_thin


@pytest.mark.parametrize(("scale", "stretch"), [(1, 1), (0.8, 1), (1, 0.5), (1, 2)])
def test_the_intervals_hold_random_tissues_despite_a_wrong_scale_or_thickness(model, nm, rng, scale, stretch):
    held, is_bottom_given = [], []
    for kind in ("mucosa", "skin") * 4:
        drawn = Tissues.draw([kind], rng)

        def properties(nm, drawn=drawn):
            layers = drawn.layers(nm)
            return np.vstack([layers.top_mua, layers.top_musp, layers.mua, layers.musp]).T

        thickness_mm = np.clip(drawn.top_mm.item(), 0.05, 0.7)
        data = through_a_spectrometer(
            model, nm, properties, thickness_mm, ProbeMedium(rng.uniform(1.4, 1.9), 0, 1.38), rng
        )
        stated_mm = np.clip(stretch * thickness_mm, 0.04, 0.8)
        value, low, high = fit_joint(model, Tissue(nm), scale * data, thickness_mm=stated_mm).spectra
        held.extend(((low <= properties(nm).T) & (high >= properties(nm).T))[np.isfinite(value)])
        is_bottom_given.append(np.isfinite(value[2:]))
    assert np.mean(held) > 0.85 and np.mean(is_bottom_given) > 0.7


@pytest.mark.parametrize("layers", [1, 2])
def test_the_laws_derivatives(nm, rng, layers):
    tissue = Tissue(nm, layers=layers, chromophores=(built_in("melanin", 1), built_in("bilirubin")))
    values = np.array([abs(each.start) + 0.01 for each in tissue.unknowns.values()])
    tables = tissue.at_bands.table_slopes(values)
    steps = 1e-6 * np.eye(len(values))
    differences = [
        tissue.at_bands(values + step, tables)[0] - tissue.at_bands(values - step, tables)[0] for step in steps
    ]
    assert tissue.at_bands(values, tables)[1] == pytest.approx(np.stack(differences, -1) / 2e-6, abs=1e-5, rel=1e-4)


def test_intervals_hold_a_gain_that_all_fibres_share(fit, clean, mucosa, rng):
    assumed = Assumptions(0.005, 0, shared_gain_error=0.03)
    data = [clean * rng.normal(1, 0.02, clean.shape) * rng.normal(1, 0.03) for _ in range(20)]
    _, low, high = np.swapaxes([fit(each, assumed=assumed)[0].spectra[:, 0] for each in data], 0, 1)
    assert np.mean((low <= mucosa[0]) & (mucosa[0] <= high)) > 0.85


def test_a_systematic_residual_widens_the_intervals(fit, clean, nm, rng):
    data = clean * rng.normal(1, 0.02, clean.shape)
    plain, rippled = (fit(data * (1 + size * np.sin(nm / 12)))[0].spectra[:, 3] for size in (0, 0.04))
    assert np.mean(rippled[2] - rippled[1]) > 4 * np.mean(plain[2] - plain[1])


def test_dense_bands_in_any_order_share_the_model_s_work(model, rng, monkeypatch):
    nm = rng.permutation(np.linspace(400, 600, 800))
    truth = np.array([150 / nm, 450 / nm, haemoglobin_mua(nm, mg_per_ml=2, saturation=0.6), 1000 / nm])
    data, sizes, logarithm = model.reflectance(truth.T, 0.3).T, [], type(model).logarithm
    monkeypatch.setattr(
        type(model), "logarithm", lambda self, at, *more: sizes.append(len(at)) or logarithm(self, at, *more)
    )
    found = fit_joint(
        model, Tissue(nm, exact=True), data * rng.normal(1, 0.005, data.shape), thickness_mm=0.3, assumptions=EXACT
    )
    assert found.spectra[0] == pytest.approx(truth, rel=0.01) and max(sizes) <= 101


def test_a_hidden_layer_is_undetermined(fit, model, mucosa, rng):
    opaque = mucosa.copy()
    opaque[:2] = [[4], [4]]
    found, values = fit(
        model.reflectance(opaque.T, 0.8).T * rng.normal(1, 0.03, (6, 26)) + rng.normal(0, 1e-8, (6, 26)), 0.8
    )
    assert found.spectra[0, :2] == pytest.approx(opaque[:2], rel=0.05)
    assert np.isnan(found.spectra[:, 3]).all() and np.isnan(values["saturation"])
    assert any("musp2_per_mm is not determined" in problem for problem in found.problems)


def test_a_bound_that_the_data_contradict_gives_no_number(fit, clean, rng):
    data = clean * rng.normal(1, 0.02, clean.shape)
    assert "saturation beyond its bound of 0.7" in fit(data, bounds={"saturation": (0.7, None)})[0].problems[0]
    assert fit(data, bounds={"saturation": (0.4, 0.4)})[1]["saturation"] == 0.4


def test_the_network_s_derivatives(rng):
    weights, inputs = rng.normal(0, 0.5, 137), np.float32(rng.normal(size=(6, 5)))
    steps = 0.005 * np.eye(137)  # 6-7-7-4, with biases
    differences = [
        two_stage._run(weights + step, inputs)[0] - two_stage._run(weights - step, inputs)[0] for step in steps
    ]
    assert two_stage._run(weights, inputs)[1]() == pytest.approx(np.reshape(differences, (137, -1)).T / 0.01, abs=1e-3)


def test_the_paper_s_fits_keep_its_limits(mucosa, nm):
    rising = np.array([mucosa[0], nm / 500, mucosa[2], mucosa[3]])
    fitted = two_stage.spectral_fits(rising, nm)
    assert fitted[[0, 3]] == pytest.approx(mucosa[[0, 3]]) and fitted[1] == pytest.approx(np.mean(nm / 500))
    assert np.ptp(fitted[2] / haemoglobin_mua(nm, saturation=0.7)) < 1e-9
