"""The description of tissue and the fast wide-field model, against the Monte Carlo and against measurements."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PUBLIC_DATA, needs_public_data
from threadpoolctl import threadpool_limits

from hsqtool.cube.errors import DataError
from hsqtool.optics.absorbers import ABSORBERS
from hsqtool.optics.bandpass import Bandpass
from hsqtool.optics.fluorescence import fluorescence
from hsqtool.optics.materials import blood_mua, gaussians
from hsqtool.optics.media import layered
from hsqtool.optics.plan import Plan
from hsqtool.optics.probe import Source
from hsqtool.optics.simulate import simulate
from hsqtool.optics.tissue import Tissues, draw_kinds
from hsqtool.optics.tissue_kinds import KINDS
from hsqtool.optics.widefield import Layers, wide_field

COEFFICIENT = st.floats(-3, 1).map(lambda exponent: np.array(10**exponent))


@pytest.mark.parametrize(
    ("n", "g", "excitation", "emission"),
    [
        (1.33, 0.8, Layers(1.2, 0.5, 1.2, 0.5, 0.1), Layers(0.01, 0.3, 0.01, 0.3, 0.1)),  # a dilute phantom
        (1.40, 0.9, Layers(0.6, 5, 12, 6, 0.08), Layers(0.02, 2, 3, 2.5, 0.08)),  # dark skin
        (1.38, 0.6, Layers(2, 2.5, 0.05, 1, 0.4), Layers(0.03, 1.4, 0.005, 0.6, 0.4)),  # mucosa
        (1.43, 0.85, Layers(0.03, 1, 0.2, 1.2, 1), Layers(0.02, 0.9, 0.15, 1.1, 1)),  # the infrared
    ],
)
def test_the_fast_model_is_within_2_percent_of_the_monte_carlo(n, g, excitation, emission):
    def traced(layers):
        mus = np.array([layers.top_musp, layers.musp]) / (1 - g)
        mua = [layers.top_mua, layers.mua]
        return layered(thickness_mm=[layers.top_mm, np.inf], n=n, g=g, mua_per_mm=mua, mus_per_mm=mus)

    model, plan = wide_field(n=n, g=g), Plan(300_000)
    for layers in (excitation, emission):
        expected = simulate(traced(layers), source=Source(kind="wide-field"), plan=plan).totals["diffuse_reflectance"]
        assert model.reflectance(layers) == pytest.approx(expected.value.item(), rel=0.02)
    escape = fluorescence(traced(excitation), traced(emission), 1.0, plan=plan).by_layer.value.ravel()
    np.testing.assert_allclose(model.spectra(excitation, emission)[1], escape, rtol=0.02)


@given(COEFFICIENT, COEFFICIENT, st.floats(0.3, 6), st.floats(0, 0.5))
def test_a_top_layer_like_the_one_below_changes_nothing(excited, mua, musp, top_mm):
    model = wide_field(n=1.4, g=0.9)
    uniform, (_, whole) = model.spectra(Layers(excited, musp), Layers(mua, musp))
    reflectance, parts = model.spectra(*(Layers(each, musp, each, musp, top_mm) for each in (excited, mua)))
    assert reflectance == pytest.approx(uniform, rel=0.01)
    if (max(excited, mua) + musp) * top_mm < 3:  # the top layer's fluence is known at three depths only
        assert sum(parts) == pytest.approx(whole, rel=0.02)


@given(COEFFICIENT, COEFFICIENT, st.floats(0.3, 6), st.floats(0.01, 0.5))
def test_more_absorption_in_either_layer_reflects_less(mua, top_mua, musp, top_mm):
    reflectance = wide_field(n=1.4, g=0.9).reflectance
    plain = reflectance(Layers(mua, musp, top_mua, musp, top_mm))
    assert 0 < plain < 1
    assert reflectance(Layers(2 * mua, musp, top_mua, musp, top_mm)) < plain * 1.001
    assert reflectance(Layers(mua, musp, 2 * top_mua, musp, top_mm)) < plain * 1.001


def test_each_row_is_of_its_own_kind_and_physical(rng):
    kinds = draw_kinds(8000, rng)
    tissues = Tissues.draw(kinds, rng)
    np.testing.assert_array_equal(tissues.melanosomes[:, 0] > 0, kinds == "skin")
    for name, kind in KINDS.items():
        assert np.median(tissues.musp_per_mm[kinds == name]) == pytest.approx(kind.musp_per_mm.median, rel=0.1)
    layers = tissues.layers([350, 405, 500, 700, 1000])
    assert all(np.all((part > 0) & np.isfinite(part)) for part in layers)
    np.testing.assert_allclose(layers.musp[:, 2], tissues.musp_per_mm[:, 0], rtol=1e-5)
    assert np.all(np.diff(layers.musp) < 0)
    with pytest.raises(DataError, match="350 to 1000"):
        tissues.layers([1100])


def test_a_band_reflects_the_mean_of_its_wavelengths():
    """On the steepest flanks of haemoglobin's bands."""
    bands, reflectance = Bandpass.gaussian([430, 440, 590], 10), wide_field(n=1.4, g=0.9).reflectance
    mua = blood_mua(bands.grid_nm, fraction=0.01)
    expected = reflectance(Layers(mua, 2.0)) @ bands.weights
    np.testing.assert_allclose(reflectance(Layers(bands.absorption(mua), 2.0)), expected, rtol=0.04)


@needs_public_data
@pytest.mark.parametrize(
    ("name", "file", "columns", "tolerance"),
    [
        ("methaemoglobin", "haemoglobins_zijlstra", [4], 0.06),
        ("bilirubin", "bilirubin", [1], 0.07),
        ("carotene", "beta_carotene", [1], 0.1),
        ("cytochromes_oxidised", "cytochromes", [1, 3, 5], 0.15),
        ("cytochromes_reduced", "cytochromes", [2, 4, 6], 0.1),
    ],
)
def test_band_models_follow_measured_absorbers(name, file, columns, tolerance):
    table = np.genfromtxt(PUBLIC_DATA / f"absorbers/{file}_eps.csv", delimiter=",", skip_header=1)
    measured = table[:, columns].sum(1)
    known = np.isfinite(measured) & (table[:, 0] >= 350)
    error = gaussians(ABSORBERS[name], table[known, 0]) - measured[known]
    assert np.abs(error).max() < tolerance * measured[known].max()


@needs_public_data
def test_measured_skin_is_no_stranger_than_drawn_skin(rng):
    """By Mahalanobis distance, for 800 people of all skin tones. Their spheres include 2-4.5% of specular light."""
    measured = np.loadtxt(PUBLIC_DATA / "issa-skin/sample800.csv", delimiter=",", skiprows=1, usecols=range(7, 36))
    bands = Bandpass.gaussian(np.arange(420, 701, 10), 10)
    layers = bands.layers(Tissues.draw(["skin"] * 5000, rng).layers(bands.grid_nm))
    drawn = wide_field(n=1.4, g=0.8).reflectance(layers) + rng.uniform(0.02, 0.045, (5000, 1))
    drawn = rng.normal(np.log(drawn), 0.004)
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(drawn.T)))
    own, real = (np.linalg.norm((logs - drawn.mean(0)) @ whitening.T, axis=1) for logs in (drawn, np.log(measured)))
    assert np.mean(real < np.quantile(own, 0.99)) > 0.95


def test_the_kept_model_does_not_depend_on_its_first_caller_s_threads(monkeypatch):
    """Training magnifies a change in the last bit, so a seed would not give the same network."""
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    tables = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            tables.append(wide_field.__wrapped__(n=1.4, g=0.9).tables)
    np.testing.assert_array_equal(*tables)
