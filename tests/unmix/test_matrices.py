"""Excitation-emission matrices."""

import numpy as np
import pytest
from both_ways import assert_same_cube, assert_same_figures
from studies import hsq
from support import PUBLIC_DATA, needs_public_data

from hsqtool.cube import Cube, DataError, Meta, UsageError, open_cube, write_cube
from hsqtool.prepare import convert
from hsqtool.report import plot
from hsqtool.unmix import unmix_mcr, unmix_nmf
from hsqtool.unmix.arrays import paired_angles_deg

EXCITATION, EMISSION = (axis.ravel() for axis in np.meshgrid(np.arange(240, 311, 5.0), np.arange(260, 561, 5.0)))
META = Meta(wavelength_nm=EMISSION, excitation_nm=EXCITATION)
CLEAR = (EMISSION > EXCITATION + 15) & (np.abs(EMISSION - 2 * EXCITATION) > 15)


def peak(axis, centre, width):
    return np.exp(-0.5 * ((axis - centre) / width) ** 2)


SPECTRA = peak(EXCITATION, np.c_[[255, 275, 290]], 12) * peak(EMISSION, np.c_[[330, 360, 400]], 20)


def measured(amounts, rng, scatter=0.0):
    ridges = peak(EMISSION, EXCITATION, 4) + 0.3 * peak(EMISSION, 2 * EXCITATION, 4)
    values = np.array(amounts) @ SPECTRA + scatter * rng.random((len(amounts), 1)) * ridges
    return Cube.from_array(rng.normal(values, 0.003), META)


def test_discounted_scatter_does_not_widen_the_ranges_of_the_other_bands(rng):
    result = unmix_nmf(measured([*np.eye(3), [1, 0.5, 0.2], [0.3, 0.9, 1]], rng, scatter=0.5), components=3)
    ranges = result.unmixing.ambiguity
    assert (ranges.high - ranges.low)[:, CLEAR].max() < 0.3
    assert max(entry["spectrum_ambiguity_percent"] for entry in result.figures["components"]) < 30


@pytest.mark.parametrize("unmix", [unmix_nmf, unmix_mcr])
def test_scatter_that_outshines_the_compounds_sets_neither_their_scale_nor_their_order(rng, unmix):
    amounts = np.array([*np.eye(3), [1, 0.5, 0.2], [0.3, 0.9, 1]])
    result = unmix(measured(amounts, rng, scatter=5), components=3)
    np.testing.assert_allclose(np.asarray(result)[:, 0], amounts, atol=0.05)
    for entry, total, centre in zip(result.figures["components"], amounts.sum(0), [330, 360, 400], strict=True):
        assert entry["total_low"] < total < entry["total_high"] and entry["centre"] == pytest.approx(centre, abs=5)


def test_a_library_alone_discounts_scatter_too(rng):
    amounts = rng.random((4, 3))
    result = unmix_mcr(measured(amounts, rng, scatter=5), library=Cube.from_array(SPECTRA, META))
    np.testing.assert_allclose(np.asarray(result)[:, 0], amounts, atol=0.01)


def test_three_compounds_come_from_two_mixtures_in_the_shell_as_in_python(rng):
    amounts = [[1, 0.5, 0.2], [0.3, 0.9, 1]]
    write_cube(measured(amounts, rng, scatter=5), "raw.h5")
    hsq(
        "convert raw.h5 --remove-scatter-nm 15 -o clean.h5",
        "unmix-mcr clean.h5 -k 3 --trilinear --save-excitation ex.csv --save-emission em.csv --report r.json -o a.h5",
    )
    assert np.array_equal(np.isfinite(open_cube("clean.h5").load()[0, 0]), CLEAR)
    result = unmix_mcr("clean.h5", components=3, trilinear=True)
    assert_same_cube("a.h5", result)
    assert_same_figures("r.json", result.figures)
    np.testing.assert_allclose(np.asarray(result)[:, 0], amounts, atol=0.02)
    for path, centres, width in (("ex.csv", [255, 275, 290], 12), ("em.csv", [330, 360, 400], 20)):
        table = open_cube(path)
        np.testing.assert_allclose(table.load()[:, 0], peak(table.meta.wavelength_nm, np.c_[centres], width), atol=0.03)
    ranges = result.unmixing.ambiguity
    assert (ranges.high - ranges.low)[:, CLEAR].max() < 0.1


@pytest.mark.parametrize(("unmix", "options"), [(unmix_mcr, {"trilinear": True}), (unmix_nmf, {})])
def test_scatter_and_gaps_neither_add_a_component_nor_drop_a_sample_that_has_its_peak(rng, unmix, options):
    amounts = rng.random((16, 3)) * (rng.random((16, 3)) < 0.7) + 0.01
    values = measured(amounts, rng, scatter=5).load()
    peaks = (amounts @ SPECTRA).argmax(1)
    is_gap = (rng.random(values.shape) < 0.002) & (np.arange(len(CLEAR)) != peaks[:, None, None])
    is_gap[5, 0, peaks[5]] = True  # as if saturated
    values[is_gap] = np.nan
    result = unmix(Cube.from_array(values, META), components="auto", ambiguity=False, **options)
    assert len(result.unmixing.names) == 3 and np.flatnonzero(np.isnan(np.asarray(result)).any(2)).tolist() == [5]
    assert paired_angles_deg(SPECTRA[:, CLEAR], result.unmixing.spectra[:, CLEAR]).max() < 2


def test_compounds_that_keep_their_ratio_get_ranges_that_hold_the_truth(rng):
    amounts = np.array([[1, 0.5, 0.2], [0.4, 0.2, 1], [0.6, 0.3, 0.5]])
    result = unmix_mcr(measured(amounts, rng), components=3, trilinear=True)
    ranges = result.unmixing.ambiguity
    assert ((ranges.low - 0.02 <= SPECTRA) & (ranges.high + 0.02 >= SPECTRA))[:, CLEAR].all()
    assert (ranges.total_low[0] <= amounts.sum(0)).all() and (amounts.sum(0) <= ranges.total_high[0]).all()


def test_constraints_hold_in_both_spectra(rng):
    amounts = rng.random((6, 3))
    amounts[0, 2] = 0
    known = {"unimodal": "all", "zero_below_nm": {3: 330}, "only_in": {3: (amounts[:, 2:] > 0)[..., None]}}
    result = unmix_mcr(measured(amounts, rng), components=3, trilinear=True, **known)
    profiles = result.unmixing.profiles
    assert not profiles.emission[2, profiles.emission_nm < 330].any() and np.asarray(result)[0, 0, 2] == 0
    for curve in (*profiles.emission, *profiles.excitation):
        assert (np.diff(curve[: curve.argmax() + 1]) >= 0).all() and (np.diff(curve[curve.argmax() :]) <= 0).all()
    np.testing.assert_allclose(np.asarray(result)[:, 0], amounts, atol=0.02)


def test_what_is_not_trilinear_is_refused(mixture, rng):
    with pytest.raises(DataError, match="several excitations"):
        unmix_mcr(mixture(shape=(4, 4)).cube(), components=2, trilinear=True)
    with pytest.raises(UsageError, match="give --refine"):
        unmix_mcr(measured([[1, 1, 1]], rng), library=Cube.from_array(SPECTRA, META), trilinear=True)
    with pytest.raises(UsageError, match="closure"):
        unmix_mcr(measured([[1, 1, 1]], rng), components=2, trilinear=True, closure=True)


def test_scatter_follows_the_excitation_of_each_row_and_needs_one():
    meta = Meta(wavelength_nm=[290, 305, 320, 345, 600, 660])
    cube = Cube.from_array(np.ones((2, 6)), meta.replace(row_label={"excitation_nm": [300, 330]}))
    assert np.isfinite(np.asarray(convert(cube, remove_scatter_nm=10))[:, 0]).tolist() == [
        [False, False, True, True, False, True],
        [False, False, False, True, True, False],
    ]
    with pytest.raises(DataError, match="no excitation"):
        convert(Cube.from_array(np.ones((2, 6)), meta), remove_scatter_nm=10)
    with pytest.raises(UsageError, match="zero or more"):
        convert(cube, remove_scatter_nm=-1)


def test_matrices_and_their_components_are_drawn_as_contours(rng):
    cube = measured([[1, 0.5, 0.2], [0.3, 0.9, 1]], rng)
    result = unmix_mcr(cube, library=Cube.from_array(SPECTRA, META))
    for figure, count in ((plot(cube).figure, 2), (plot(result, kind="contours").figure, 3)):
        assert len(figure.axes) == count + 1 and figure.get_supylabel() == "excitation (nm)"
        assert figure.axes[0].get_xlim() == (260, 560) and figure.axes[0].get_ylim() == (240, 310)


@needs_public_data
def test_three_amino_acids_from_their_two_mixtures():
    data = np.load(PUBLIC_DATA / "amino-eem" / "amino.npz")
    emission, excitation = np.meshgrid(data["emission_nm"], data["excitation_nm"], indexing="ij")
    samples = data["X"].reshape(5, -1)
    mixtures = Cube.from_array(samples[3:], Meta(wavelength_nm=emission, excitation_nm=excitation))
    assert paired_angles_deg(samples[:3], unmix_mcr(mixtures, components=3, trilinear=True).unmixing.spectra).max() < 6
