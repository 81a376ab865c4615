"""Dose, and reflected light by time, spatial frequency and sampled depth."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from light import adding_doubling, agree
from studies import hsq

from hsqtool.cube.errors import DataError
from hsqtool.optics import mc_simulate
from hsqtool.optics.dose import _reach
from hsqtool.optics.media import layered
from hsqtool.optics.plan import Estimate, Plan
from hsqtool.optics.probe import Grid, Probe, Source
from hsqtool.optics.resolved import LIGHT_MM_PER_PS, DepthBins, Resolve, TimeBins
from hsqtool.optics.simulate import simulate

INK = "[[layer]]\nthickness_mm = 8\nn = 1\nmua_per_mm = 0.5\n"
SPOT = "[source]\nkind = 'flat'\ndiameter_mm = 4\n"
DOSE = "[dose]\npower_mw = 20\ntime_s = 100\nthreshold_j_per_cm2 = 2\n"


def column(cube, name):
    return cube.load()[:, 0, cube.meta.band_name.tolist().index(name)]


@pytest.mark.parametrize(("kind", "area_mm2"), [("flat", np.pi * 4), ("gaussian", np.pi * 2)])
def test_dose_in_ink_follows_beer_and_lambert(kind, area_mm2):
    result = mc_simulate(INK + SPOT.replace("flat", kind) + DOSE + "[grid]\ndz_mm = 0.25\ndr_mm = 0.25\ndepths = 30")
    incident = 20 / (area_mm2 / 100) * 100 / 1000
    assert result.figures["incident_j_per_cm2"] == pytest.approx(incident)
    assert result.figures["threshold_depth_mm"] == pytest.approx(np.log(incident / 2) / 0.5, abs=0.1)
    expected = incident * np.exp(-0.5 * result.axis.meta.row_label["depth_mm"])
    np.testing.assert_allclose(column(result.axis, "dose_j_per_cm2"), expected, rtol=0.06)
    np.testing.assert_allclose(result.dose.load()[:, 0, 0], expected, rtol=0.1)
    np.testing.assert_allclose(result.fluence.load(), result.dose.load() * 10, rtol=1e-5)
    absorbed_mw = result.absorption.load()[..., 0].sum(axis=0) @ (np.arange(100) + 0.5) * 2 * np.pi * 0.025**3
    assert absorbed_mw == pytest.approx(20 * (1 - np.exp(-3.75)), rel=0.005)


def test_the_axis_of_a_spot_is_a_pencil_beam_summed_over_its_area():
    media = layered(n=1.4, g=0.5, mua_per_mm=0.1, mus_per_mm=2)
    grid = Grid(dz_mm=0.5, dr_mm=0.25, depths=12, radii=10)
    pencil = simulate(media, grid=grid, plan=Plan(400_000)).maps
    spot = simulate(media, source=Source(kind="flat", diameter_mm=5), grid=grid, plan=Plan(400_000, 1)).maps
    expected = pencil.path_mm[0, :-1, :-1].sum(axis=0) / 0.5
    on_axis = spot.on_axis[0].at((np.arange(12) + 0.5) * 0.5)
    agree(on_axis, expected, 0.005 * expected)
    assert 0.3 < np.std((on_axis.value - expected) / on_axis.error) < 2
    assert not pencil.on_axis


def test_beam_size_is_swept_from_the_shell(caplog):
    swept = SPOT.replace("diameter_mm = 4", "sweep.diameter_mm = [2, 4, 40]")
    Path("spot.toml").write_text("photons = 200_000\nwavelength_nm = [630]\n" + INK + swept + DOSE)
    hsq("mc-simulate spot.toml -o r.h5 --save-axis axis.csv --save-dose dose.h5 --report r.json")
    report = json.loads(Path("r.json").read_text())
    assert report["source_diameter_mm"] == [2, 4, 40]
    assert report["threshold_depth_mm"] == pytest.approx([6.92, 4.15, 0], abs=0.4)
    row = next(csv.DictReader(Path("axis.csv").read_text().splitlines()))
    assert (float(row["source_diameter_mm"]), float(row["wavelength_nm"])) == (2, 630)
    assert float(row["dose_j_per_cm2"]) == pytest.approx(63.7 * np.exp(-0.5 * float(row["depth_mm"])), rel=0.1)


def test_blue_light_is_resolved_on_a_grid_for_red():
    layer = "[[layer]]\nthickness_mm = inf\nn = 1\nmua_per_mm = [60, 0.1]\n[source]\nkind = 'wide-field'\n"
    dose = "[dose]\nirradiance_mw_per_cm2 = 100\nthreshold_mw_per_cm2 = 10"
    figures = mc_simulate("wavelength_nm = [405, 800]\n" + layer + dose, photons=200_000).figures
    assert figures["threshold_depth_mm"] == pytest.approx(np.log(10) / np.array([60, 0.1]), rel=0.03)
    assert figures["peak_fluence_mw_per_cm2"] == pytest.approx(100, rel=0.03)


def test_a_depth_that_few_photons_reach_is_withheld_until_a_target_error_resolves_it(caplog):
    tissue = "[[layer]]\nthickness_mm = inf\nn = 1.4\ng = 0\nmua_per_mm = 0.1\nmusp_per_mm = 1\n"
    fibre = tissue + "[source]\nkind = 'fibre'\ndiameter_mm = 0.4\nna = 0.22\n"
    dose = "[dose]\npower_mw = 100\nthreshold_mw_per_cm2 = 100\n"
    few = mc_simulate(fibre + dose, photons=100_000).figures
    assert np.isnan(few["threshold_depth_mm"]) and few["threshold_depth_too_noisy"] and "too noisy" in caplog.text
    averaged = mc_simulate(fibre + "[grid]\ndz_mm = 0.5\ndr_mm = 0.1\ndepths = 16\nradii = 2", seed=1).fluence
    on_axis = averaged.load()[:, :, 0] @ [0.25, 0.75] * 100 * 100
    expected = np.interp(-np.log(100), -np.log(on_axis[2:]), averaged.meta.extra["depth_mm"][2:])
    enough = mc_simulate(fibre + dose, target_error=0.1).figures
    assert not enough["threshold_depth_too_noisy"]
    assert enough["threshold_depth_mm"] == pytest.approx(expected, abs=0.4)


def test_a_target_error_holds_for_the_dose_at_the_threshold():
    result = mc_simulate(INK + SPOT + DOSE, target_error=0.03)
    nearest = np.abs(column(result.axis, "dose_j_per_cm2") - 2).argmin()
    assert column(result.axis, "dose_j_per_cm2_standard_error")[nearest] < 0.04 * 2


def test_a_chance_drop_between_two_bins_does_not_shrink_a_depths_error():
    depths_mm = np.arange(20) / 10
    values = np.exp(-depths_mm) * np.where(np.arange(20) == 9, 1.2, 1) * np.where(np.arange(20) == 10, 0.9, 1)
    reach = _reach(depths_mm, Estimate(values, 0.1 * values), threshold=0.41)
    assert reach.error_mm == pytest.approx(0.1, rel=0.15)  # 10% of the light, which falls by e in 1 mm


@pytest.mark.parametrize("window_mm", [1e-6, 1.3])
def test_no_grid_is_too_coarse_for_the_light_on_the_axis(window_mm):
    window = f"[[layer]]\nthickness_mm = {window_mm}\nn = 1\n"
    result = mc_simulate(window + INK + SPOT + DOSE + "[grid]\ndz_mm = 4\ndr_mm = 5\ndepths = 2\nradii = 1")
    incident = 20 / (np.pi * 4 / 100) * 100 / 1000
    assert result.figures["peak_dose_j_per_cm2"] == pytest.approx(incident, rel=0.04)
    assert result.figures["threshold_depth_mm"] == pytest.approx(window_mm + np.log(incident / 2) / 0.5, abs=0.15)
    expected = incident * np.exp(-0.5 * (np.array([2, 6]) - window_mm))
    np.testing.assert_allclose(column(result.axis, "dose_j_per_cm2"), expected, rtol=0.1)


def test_the_peak_in_a_scattering_half_space_is_chandrasekhars():
    """Under isotropic scattering, the fluence at a matched surface is H(1): 1.2513 at an albedo of 0.5."""
    layer = "[[layer]]\nthickness_mm = inf\nn = 1\ng = 0\nmua_per_mm = 5\nmus_per_mm = 5\n"
    scene = layer + "[source]\nkind = 'wide-field'\n[dose]\nirradiance_mw_per_cm2 = 1\n[grid]\ndz_mm = 1"
    assert mc_simulate(scene).figures["peak_fluence_mw_per_cm2"] == pytest.approx(1.2513, rel=0.03)


def test_the_light_on_the_axis_jumps_at_an_interface():
    """Light that enters glass from air keeps 96% of its power, and the air above holds the other 4% as well."""
    layers = "[[layer]]\nthickness_mm = 1.3\nn = 1\n[[layer]]\nthickness_mm = inf\nn = 1.5\nmua_per_mm = 5\n"
    scene = layers + "[source]\nkind = 'wide-field'\n[dose]\nirradiance_mw_per_cm2 = 1\nthreshold_mw_per_cm2 = 0.9\n"
    figures = mc_simulate(scene + "[grid]\ndz_mm = 1\ndepths = 3", photons=200_000).figures
    assert figures["peak_fluence_mw_per_cm2"] == pytest.approx(1.04, rel=0.02)
    assert figures["threshold_depth_mm"] == pytest.approx(1.3 + np.log(0.96 / 0.9) / 5, abs=0.004)


@pytest.mark.parametrize(
    "below",
    [
        {"thickness_mm": [np.inf], "n": [1.4], "mua_per_mm": [0.5], "mus_per_mm": [0]},
        {"thickness_mm": [1, np.inf], "n": [1, 1.4], "mua_per_mm": [0, 0.1], "mus_per_mm": [0, 1]},
    ],
    ids=["ink", "air gap"],
)
def test_the_axis_is_resolved_below_a_layer_that_is_many_free_paths_thick(below):
    """Under light that covers flat layers, the axis has the fluence that the grid sums over the plane."""
    diffuser = {"thickness_mm": 1, "n": 1.4, "mua_per_mm": 0, "mus_per_mm": 40}
    media = layered(g=0, **{name: [value, *below[name]] for name, value in diffuser.items()})
    grid = Grid(dz_mm=0.25, depths=16, radii=1)
    maps = simulate(media, source=Source(kind="wide-field"), grid=grid, plan=Plan(100_000)).maps
    expected = maps.path_mm[0, :, :-1].sum(axis=0) / 0.25
    np.testing.assert_allclose(maps.on_axis[0].at((np.arange(16) + 0.5) * 0.25).value, expected, rtol=0.06)


@pytest.mark.parametrize("thickness_mm", [0.02, 0.5])
def test_the_axis_reaches_the_bottom_of_more_layers_than_it_has_rows(thickness_mm):
    """Light that scatters straight on follows Beer and Lambert's law."""
    media = layered(thickness_mm=[thickness_mm] * 1000, n=1, g=1, mua_per_mm=0.1, mus_per_mm=2)
    maps = simulate(media, source=Source(kind="wide-field"), grid=Grid(dz_mm=5), plan=Plan(20_000)).maps
    depth_mm = np.array([1.0, 10, 19.9])
    agree(maps.on_axis[0].at(depth_mm), np.exp(-0.1 * depth_mm))


@pytest.mark.parametrize("photons", [1, 300])
def test_a_run_of_few_photons_gives_no_depth_or_peak(photons):
    figures = mc_simulate(INK + SPOT + DOSE, photons=photons).figures
    assert np.isnan([figures["threshold_depth_mm"], figures["peak_dose_j_per_cm2"]]).all()


def test_a_threshold_below_the_layers_is_not_given_a_depth(caplog):
    result = mc_simulate(INK.replace("8", "1.03") + SPOT + DOSE, photons=50_000)
    assert np.isnan(result.figures["threshold_depth_mm"]) and "still above 2 J/cm²" in caplog.text


@pytest.mark.parametrize(
    ("text", "needs", "message"),
    [
        (INK + DOSE, [], "pencil"),
        (INK + "[source]\nkind = 'wide-field'\n" + DOSE, [], "no finite power"),
        (INK + SPOT + DOSE.replace("time_s = 100", ""), [], "needs time_s"),
        (INK + SPOT + DOSE + "irradiance_mw_per_cm2 = 5", [], "give one of"),
        (INK + SPOT + "[grid]", ["dose"], "--save-dose"),
        (INK + "[grid]", ["axis"], "pencil"),
        (INK + "[time]", ["sampling"], "--save-sampling"),
        ("spatial_frequency_per_mm = -1\n" + INK, [], "from 0 to 1000"),
    ],
)
def test_what_gives_no_dose_or_table_is_refused(text, needs, message):
    with pytest.raises(DataError, match=message):
        mc_simulate(text, photons=10, needs=needs)


def test_times_give_the_reflectance_at_any_higher_absorption():
    """Adding mua weights light by exp(-mua c t / n), and adding-doubling knows the result."""
    media = layered(n=1.4, g=0.5, mua_per_mm=0.1, mus_per_mm=2)
    result = simulate(media, resolve=Resolve(TimeBins(dt_ps=0.2, times=2000)), plan=Plan(200_000))
    path_mm = (np.arange(2001) + 0.5) * 0.2 * LIGHT_MM_PER_PS / 1.4
    for more in (0, 0.2, 1):
        expected = adding_doubling(2 / (2.1 + more), np.inf, 0.5, 1.4)[0] - (0.4 / 2.4) ** 2
        assert result.resolved["by_time"].value @ np.exp(-more * path_mm) == pytest.approx(expected, rel=0.02)


def test_light_that_went_no_deeper_than_a_depth_is_what_a_slab_of_it_reflects():
    media = layered(n=1, g=0.5, mua_per_mm=0.2, mus_per_mm=1.8)
    result = simulate(media, resolve=Resolve(sampling=DepthBins(dz_mm=0.4, depths=5)), plan=Plan(100_000))
    expected = np.diff([0] + [adding_doubling(0.9, 0.8 * slabs, 0.5, 1)[0] for slabs in range(1, 6)])
    agree(result.resolved["by_deepest"][0, 0, :-1], expected, 2e-4)


def test_a_fibres_path_at_a_depth_is_its_sensitivity_to_absorption_there():
    media = layered(
        thickness_mm=[0.3, 0.3, np.inf], n=1.4, g=0.5, mua_per_mm=[[0.3] * 3, [0.3, 0.31, 0.3]], mus_per_mm=3
    )
    probe = Probe(separations_mm=[0.4, 1], core_diameter_mm=0.4, na=0.9)
    resolve = Resolve(TimeBins(), sampling=DepthBins(dz_mm=0.3))
    found = simulate(media[0], probe=probe, resolve=resolve, plan=Plan(100_000))
    before, after = simulate(media, probe=probe, plan=Plan(200_000, 1), method="condensed").fibres.value
    agree(found.resolved["path_by_depth"][0, :, 1], (before - after) / 0.01, sigmas=5)
    for name in ("by_time", "by_deepest"):
        np.testing.assert_allclose(found.resolved[name].value.sum(axis=2), found.fibres.value, rtol=1e-4)


def test_spatial_frequencies_match_diffusion_and_single_scattering():
    frequencies = np.array([0, 0.02, 0.04])
    scene = "[[layer]]\nthickness_mm = inf\nn = 1\ng = 0\nmus_per_mm = {}\nmua_per_mm = {}\n"
    table = mc_simulate(f"spatial_frequency_per_mm = {frequencies.tolist()}\n" + scene.format(1, 0.02), photons=50_000)
    attenuation = np.hypot(np.sqrt(3 * 0.02 * 1.02), 2 * np.pi * frequencies) / 1.02
    diffusion = 1.5 / 1.02 / ((attenuation + 1) * (attenuation + 1.5))  # Cuccia et al. 2009, at a matched surface
    np.testing.assert_allclose(column(table.frequency, "reflectance"), diffusion, rtol=0.07)
    assert column(table.frequency, "reflectance")[0] == pytest.approx(table.cube.load()[0, 0, 0], rel=1e-5)
    # Light that scatters once leaves at a distance of z tan(angle), and the integral over z has a closed form.
    once = mc_simulate("spatial_frequency_per_mm = 0.5\n" + scene.format(0.02, 0.98), photons=500_000).frequency
    cosine = (np.arange(1000) + 0.5) / 1000
    expected = 0.01 * np.mean(cosine / np.sqrt((1 + cosine) ** 2 + np.pi**2 * (1 - cosine**2)))
    assert column(once, "reflectance") == pytest.approx(expected, rel=0.03)
