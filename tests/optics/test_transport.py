"""The physics, against adding-doubling, closed forms and other programs' tables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from light import adding_doubling, agree
from support import PUBLIC_DATA, needs_public_data

from hsqtool.optics.condensed import Condensed, path_tracer, shared_traces
from hsqtool.optics.fluorescence import fluorescence
from hsqtool.optics.media import layered
from hsqtool.optics.phase import phase_table
from hsqtool.optics.plan import Estimate, Plan
from hsqtool.optics.probe import Grid, Probe, Source, collection
from hsqtool.optics.simulate import simulate

PLAN = Plan(200_000)
INF = np.inf


@pytest.mark.parametrize("diffuse", [False, True])
@pytest.mark.parametrize(
    ("albedo", "depth", "g", "n", "slide"),
    [(0.9, 2, 0.75, 1, 1), (0.8, INF, 0, 1.4, 1), (0.9, 3, -0.6, 1.33, 1), (0.5, 1, 0, 1.4, 1.5)],
)
def test_totals_match_adding_doubling(albedo, depth, g, n, slide, diffuse):
    kept = slice(None) if slide > 1 else slice(1, 2)
    columns = {"thickness_mm": [1, depth, 1], "n": [slide, n, slide], "mua_per_mm": [0, 1 - albedo, 0]}
    media = layered(**{key: value[kept] for key, value in (columns | {"mus_per_mm": [0, albedo, 0]}).items()}, g=g)
    totals = simulate(media, source=Source(kind="diffuse" if diffuse else "pencil"), plan=PLAN).totals
    reflected, transmitted = adding_doubling(albedo, depth, g, n, slide)[2 * diffuse :][:2]
    agree(totals["diffuse_reflectance"], reflected - totals["specular_reflectance"].value, 1.5e-3)
    agree(totals["transmittance"], transmitted, 7e-4)
    assert sum(total.value for total in totals.values()) == pytest.approx(1, abs=3e-4)


def test_tabulated_phase_function_matches_its_formula():
    angle = np.linspace(0, 180, 721)
    table, g = phase_table(angle, (1 + 0.75**2 - 1.5 * np.cos(np.radians(angle))) ** -1.5)
    assert g == pytest.approx(0.75, abs=2e-4)
    media = layered(thickness_mm=0.2, n=1, g=g, mua_per_mm=1, mus_per_mm=9, phase=0, phase_tables=table)
    totals = simulate(media, plan=PLAN).totals
    agree(totals["diffuse_reflectance"], 0.09739)  # van de Hulst
    agree(totals["transmittance"], 0.66096)


def test_glass_plate_reflects_only_specularly():
    totals = simulate(layered(thickness_mm=1, n=1.5, g=0, mua_per_mm=0, mus_per_mm=0), plan=PLAN).totals
    agree(totals["specular_reflectance"], 2 * 0.04 / 1.04)
    assert totals["diffuse_reflectance"].value == totals["absorbed"].value == 0


def test_fluence_follows_beer_and_lambert_through_clear_layers():
    media = layered(thickness_mm=[0.25, 0.5, INF], n=1, g=0, mua_per_mm=[0, 2, 0], mus_per_mm=0)
    result = simulate(media, grid=Grid(depths=10, radii=2), plan=PLAN)
    depth = (np.arange(1000) + 0.5) / 1000
    expected = np.exp(-2 * np.clip(depth - 0.25, 0, 0.5)).reshape(10, -1).mean(axis=1)
    np.testing.assert_allclose(result.maps.path_mm[0, 0, :-1] / 0.1, expected, rtol=0.02)
    agree(result.absorbed_by_layer, [0, 1 - np.exp(-1), 0], 1e-6)
    assert result.maps.absorbed.sum() == pytest.approx(result.totals["absorbed"].value[0], rel=1e-5)


@pytest.mark.parametrize(("kind", "inside"), [("flat", 0.25), ("gaussian", 1 - np.exp(-0.5))])
def test_beam_profiles(kind, inside):
    media = layered(thickness_mm=1, n=1, g=0, mua_per_mm=0, mus_per_mm=0)
    maps = simulate(media, source=Source(kind=kind, diameter_mm=2), grid=Grid(), plan=PLAN).maps
    assert maps.transmitted[0, :5].sum() == pytest.approx(inside, abs=0.005)


@pytest.mark.parametrize("source", [Source(), *(Source(kind=kind, diameter_mm=0.6) for kind in ("flat", "gaussian"))])
def test_ring_tally_matches_counting_hits(source, rng):
    radius = source.radius_mm * np.sqrt(rng.exponential(0.5, 10**6) if source.kind == "gaussian" else rng.random(10**6))
    start, move = np.exp(2j * np.pi * rng.random((2, 10**6)))
    hits = np.abs(radius * start + 0.45 * move - 0.5) < 0.1
    assert collection(Probe(separations_mm=[0.5]), source)(0.45)[0] == pytest.approx(hits.mean(), rel=0.03)


def test_endless_lossless_medium_ends_and_reports(caplog):
    result = simulate(layered(n=1.4, g=0, mua_per_mm=0, mus_per_mm=10), plan=Plan(20_000, max_steps=2000))
    assert 0.01 < result.cut_off[0] < 0.3 and "cut off" in caplog.text
    assert sum(total.value for total in result.totals.values()) == pytest.approx(1, abs=1e-6)


def test_faint_light_is_followed_down_to_a_low_roulette_weight():
    media = layered(thickness_mm=20, n=1, g=1, mua_per_mm=1, mus_per_mm=99)
    agree(simulate(media, plan=Plan(500, roulette_weight=1e-12)).totals["transmittance"], np.exp(-20))


@pytest.mark.parametrize("layers", [20, 40])
def test_each_of_many_layers_absorbs_its_share_with_honest_errors(layers, rng):
    """The processor may look up as many as 32 layers in another way than more."""
    mua_per_mm, thickness_mm = rng.uniform(0.2, 1, layers), rng.uniform(0.05, 0.15, layers)
    media = layered(thickness_mm=thickness_mm, n=1, g=0, mua_per_mm=mua_per_mm, mus_per_mm=0)
    absorbed = simulate(media, plan=PLAN).absorbed_by_layer
    expected = -np.diff(np.exp(-np.cumsum([0, *(mua_per_mm * thickness_mm)])))
    agree(absorbed, expected)
    np.testing.assert_allclose(absorbed.error[0], np.sqrt(expected * (1 - expected) / PLAN.photons), rtol=0.15)


def test_faint_absorption_is_not_rounded_away():
    """Diffuse light travels twice a slab's thickness in it, whatever the scattering."""
    media = layered(thickness_mm=1, n=1, g=0.5, mua_per_mm=1e-8, mus_per_mm=10)
    agree(simulate(media, source=Source(kind="diffuse"), plan=PLAN).totals["absorbed"], 2e-8)


def two_layers(n=1.34, **more):
    mua, mus = [[0.3, 0.1], [0.05, 0.6], [0.6, 0.1]], [[3, 8], [6, 4], [3, 8]]
    return layered(**{"thickness_mm": [0.3, INF]} | more, n=n, g=0.7, mua_per_mm=mua, mus_per_mm=mus, n_above=1.46)


@pytest.mark.parametrize(
    ("media", "traces"), [(two_layers(), 1), (two_layers([1.33, 1.5]), 2), (two_layers(thickness_mm=[0.3, 0.5]), 2)]
)
def test_condensed_matches_direct(media, traces):
    assert len(shared_traces(media)) == traces
    probe = Probe(separations_mm=[0, 0.4, 1], core_diameter_mm=0.4, na=0.6)
    direct, condensed = (
        simulate(media, probe=probe, plan=Plan(400_000, seed), method=method)
        for seed, method in enumerate(("direct", "condensed"))
    )
    agree(condensed.fibres, direct.fibres)
    np.testing.assert_allclose(condensed.fibre_path_mm, direct.fibre_path_mm, rtol=0.08)
    wide = simulate(media, source=probe.source, plan=Plan(100_000, 2), method="condensed")
    for name, total in direct.totals.items():
        agree(wide.totals[name], total, 1e-7)


@pytest.mark.parametrize(("kind", "window_mm"), [("diffuse", []), ("pencil", [1])])
def test_condensed_absorption_has_the_error_of_the_light_that_enters(kind, window_mm):
    """Little leaves the dark set, and nearly all leaves the other, so neither's error is that of what leaves."""
    clear = [0] * len(window_mm)
    media = layered(
        thickness_mm=[*window_mm, 1],
        n=[1.8] * len(window_mm) + [1.4],
        g=0,
        mua_per_mm=[[*clear, 50], [*clear, 0.02]],
        mus_per_mm=[*clear, 1],
    )
    source = Source(kind=kind)
    runs = [simulate(media, source=source, plan=Plan(2000, seed), method="condensed") for seed in range(100)]
    absorbed = Estimate.stacked([run.totals["absorbed"] for run in runs])
    np.testing.assert_allclose(absorbed.value.std(axis=0, ddof=1), absorbed.error.mean(axis=0), rtol=0.25)


def test_path_records_give_the_fibre_signal():
    media, probe = two_layers()[0], Probe(separations_mm=[0.5, 1], na=0.5)
    paths = path_tracer(media, [0.3], probe=probe, plan=Plan(seed=5))(range(400_000))
    chance = collection(probe)(np.linalg.norm(paths.moves[..., 1:].sum(1), axis=1))
    signal = paths.weight * np.exp(-paths.moves[..., 0] @ media.mua_per_mm[0]) @ chance / paths.launched
    agree(simulate(media, probe=probe, plan=PLAN).fibres, signal, sigmas=5)


@pytest.mark.parametrize("method", ["direct", "condensed"])
def test_errors_match_the_scatter_of_seeds_and_threads_change_nothing(method):
    media, probe = two_layers(), Probe(separations_mm=[0.5], na=0.8)
    runs = [simulate(media, probe=probe, plan=Plan(5000, seed), method=method).fibres for seed in range(60)]
    scatter = np.std([run.value for run in runs], axis=0, ddof=1)
    np.testing.assert_allclose(scatter, np.mean([run.error for run in runs], axis=0), rtol=0.3)
    one, three = (simulate(media, probe=probe, plan=Plan(target_error=0.01, threads=n), method=method) for n in (1, 3))
    assert np.array_equal(one.fibres.value, three.fibres.value)
    assert 0.008 < one.fibres.relative_error.max() <= 0.01


def test_split_photons_reach_a_far_fibre_sooner_with_the_same_mean_and_honest_errors():
    media = layered(thickness_mm=[0.2, INF], n=1.34, g=0.5, mua_per_mm=[[0.3, 3], [0.4, 4]], mus_per_mm=[2, 5])
    probe = Probe(separations_mm=[0.5, 2], na=0.6)
    plain = simulate(media, probe=probe, plan=Plan(3_000_000), method="condensed")
    run = Condensed(media, [probe.source] * 2, probe, Plan(seed=1, target_error=0.1), [np.arange(2)])
    assert len(run.forks_mm[0]) >= 2
    batch = run(np.arange(2))
    sums = np.array([batch(range(start, start + 10_000))["fibres"] for start in range(0, 600_000, 10_000)])
    split = Estimate.from_sums(sums.sum(axis=0), np.full(2, 600_000))
    agree(split, plain.fibres)
    np.testing.assert_allclose(sums[:, :, 0].std(axis=0, ddof=1) / 10_000 / np.sqrt(60), split.error, rtol=0.3)
    assert np.all(600_000 * split.error[:, 1] ** 2 < 0.5 * 3_000_000 * plain.fibres.error[:, 1] ** 2)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([1e-4, 0.3, 50]),
            st.floats(1, 2),
            st.sampled_from([-1, -0.5, 0, 0.99, 1]),
            *[st.sampled_from([0, 0.5, 20])] * 2,
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(["direct", "condensed"]),
)
def test_any_stack_conserves_light(layers, method):
    media = layered(
        **dict(zip(("thickness_mm", "n", "g", "mua_per_mm", "mus_per_mm"), np.transpose(layers), strict=True))
    )
    result = simulate(media, source=Source(kind="diffuse"), plan=Plan(2000, max_steps=500), method=method)
    assert sum(total.value for total in result.totals.values()) == pytest.approx(1, abs=3e-3)
    assert result.photons == 2000 and result.totals["absorbed"].value > -0.02


@pytest.mark.parametrize("n", [1, 1.4])
def test_fluorescence_matches_the_exact_identity(n):
    mua_ex, mua_em, dye = 0.4, 0.05, 0.1
    excitation, emission = (
        layered(thickness_mm=[0.7, INF], n=n, g=0, mua_per_mm=mua, mus_per_mm=1 - mua) for mua in (mua_ex, mua_em)
    )
    found = fluorescence(excitation, emission, dye, plan=Plan(400_000))
    bright, dim = (adding_doubling(1 - mua, INF, 0, n)[0] for mua in (mua_em, mua_ex))
    expected = dye * (bright - dim) / (mua_ex - mua_em)
    agree(found.total, expected, 1e-3 * expected)
    assert found.total.relative_error < 0.004
    assert found.by_layer.value.sum() == pytest.approx(found.total.value.item())


def test_fibre_fluorescence_obeys_the_same_identity():
    probe = Probe(separations_mm=[0, 0.25, 1, 2], na=0.5)
    media = layered(n=1.34, g=0, mua_per_mm=[[0.4], [0.05]], mus_per_mm=[[1.6], [1.95]], n_above=1.46)
    dim, bright = simulate(media, probe=probe, plan=Plan(3_000_000), method="direct").fibres.value
    found = fluorescence(media[0], media[1], 0.1, probe=probe, plan=Plan(1_000_000))
    np.testing.assert_allclose(found.total.value[0, 0], 0.1 * (bright - dim) / 0.35, rtol=0.025)


def test_clear_dye_solution_sends_half_its_light_up():
    excitation, emission = (layered(n=1, g=0, mua_per_mm=mua, mus_per_mm=0) for mua in (2, 0))
    agree(fluorescence(excitation, emission, 2, plan=PLAN).total, 0.5, 2e-3)


@needs_public_data
@pytest.mark.parametrize("name", ["one_layer_fibre", "two_layer_fibre"])
def test_fibres_match_cudamcml(name):
    """The tables fit a source that fills the fibre's aperture, though PyXOpto tests them with a collimated one."""
    rows = np.loadtxt(PUBLIC_DATA / f"mcml/fibre_reference/{name}.csv", delimiter=",", skiprows=1)
    rows = rows[(rows[:, 0] > 1) & (rows[:, 1] == np.unique(rows[:, 1])[5])]
    mua, mus, ones = rows[:, :1] / 10, rows[:, 1:2] / 10 / 0.15, np.ones((len(rows), 1))
    stack = {"thickness_mm": 8, "n": 1.33, "g": 0.85, "mua_per_mm": mua, "mus_per_mm": mus}
    if name.startswith("two"):
        stack = {"thickness_mm": [0.5, 8], "n": [1.33, 1.4], "g": [0.8, 0.85]}
        stack |= {"mua_per_mm": np.hstack([0.1 * ones, mua]), "mus_per_mm": np.hstack([10 * ones, mus])}
    result = simulate(
        layered(**stack, n_above=1.452, n_below=1.33),
        probe=Probe(separations_mm=[0.22, 0.44, 0.66, 0.88, 1.1]),
        plan=Plan(3_000_000),
    )
    assert result.method == "condensed"
    agree(result.fibres, rows[:, 2:], 0.01 * rows[:, 2:])
