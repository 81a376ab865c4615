"""Summaries across animals, against SciPy, and the figure of a cohort."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import hsqtool
from hsqtool import Cube, Meta
from hsqtool.cube.errors import DataError
from hsqtool.cube.series import Member

REGIONS = {"region": ["tumour=rect:0,0,1,2", "skin=rect:1,0,1,2"], "background": "skin"}
MAP = Meta(quantity="concentration", units="uM", band_name=["concentration_uM"])
LEVELS = np.random.default_rng(0).uniform(2, 9, (2, 4, 3)).astype("f4")  # group, mouse, time


def scan(level, **labels):
    return Member(Cube.from_array(np.array([[[level], [2]]] * 2, "f4"), MAP), labels)


def cohort(time="time_min", animal="mouse"):
    """Each group numbers its mice from 0, and has both sexes."""
    members = []
    for (group, mouse, at), level in np.ndenumerate(LEVELS):
        labels = {"name": f"s{group}{mouse}{at}", "group": ("sham", "PDT")[group], "sex": "fm"[mouse % 2]}
        members.append(scan(level, **labels, **{animal: f"m{mouse}", time: 10.0 * at}))
    return members


def of(summary, **wanted):
    (row,) = [row for row in summary if wanted.items() <= row.items()]
    return row


@pytest.mark.parametrize("time", ["time_min", "day"])
def test_a_summary_has_students_statistics_and_never_pools_times(time):
    summary = hsqtool.roi(cohort(time), **REGIONS).summary()
    row = of(summary, group="PDT", region="tumour", column="background_ratio", **{time: 20})
    ratios = LEVELS[1, :, 2].astype(float) / 2
    expected = [
        4,
        ratios.mean(),
        stats.tstd(ratios),
        stats.sem(ratios),
        *stats.ttest_1samp(ratios, 0).confidence_interval(),
    ]
    assert [row[key] for key in ("n", "mean", "sd", "sem", "ci95_low", "ci95_high")] == pytest.approx(expected)


def test_n_counts_animals_and_not_scans():
    levels = [("a", 1), ("a", 3), ("b", 6), ("c", np.nan)]
    members = [scan(level, name=f"s{number}", rat=rat) for number, (rat, level) in enumerate(levels)]
    row = of(hsqtool.roi(members, **REGIONS).summary(), region="tumour", column="mean")
    assert (row["n"], row["missing"], row["mean"], row["sem"]) == (2, 1, 4, pytest.approx(2))


def test_an_unknown_label_may_be_the_animal_so_it_is_asked_for():
    measured = hsqtool.roi(cohort(animal="tag"), **REGIONS)
    with pytest.raises(DataError, match="--animal"):
        measured.summary()
    assert {row["n"] for row in measured.summary(animal="tag", group=["group", "sex"])} == {2}
    with pytest.raises(DataError, match="--group cage is not in the table"):
        measured.summary(group="cage")


def drawn(panel):
    """Return a panel's animals, and the two ends of each of its bars."""
    points = np.concatenate([line.get_ydata() for line in panel.lines if line.get_gid() == "animals"] or [[]])
    return np.sort(points[np.isfinite(points)]), [
        ends[:, 1] for bars in panel.collections for ends in bars.get_segments()
    ]


@pytest.mark.parametrize("against", [None, "group"])
def test_the_figure_has_every_animal_and_each_groups_interval(against):
    measured = hsqtool.roi(cohort(), **REGIONS)
    (panel,) = hsqtool.plot(measured, column="background_ratio", against=against).figure.axes
    points, bars = drawn(panel)
    np.testing.assert_allclose(points, np.sort(LEVELS / 2, axis=None), rtol=1e-5)
    low, high = stats.ttest_1samp(LEVELS / 2, 0, axis=1).confidence_interval()
    np.testing.assert_allclose(sorted(map(tuple, bars)), sorted(zip(low.flat, high.flat, strict=True)), rtol=1e-4)
    ticks = [text.get_text() for text in panel.get_xticklabels()]
    assert ticks == (["sham", "PDT"] if against else ["0", "10", "20"])


def test_the_shell_writes_the_same_summary_and_draws_it(hsq):
    lines = ["cube,group,mouse,time_min"]
    for member in cohort():
        hsqtool.write_cube(member.cube, "{name}.h5".format(**member.labels))
        lines.append("{name}.h5,{group},{mouse},{time_min}".format(**member.labels))
    Path("mice.csv").write_text("\n".join(lines))
    hsq("roi --manifest mice.csv --region tumour=rect:0,0,1,2 --save-summary summary.csv -o animals.csv")
    with open("summary.csv") as file:
        written = of(list(csv.DictReader(file)), group="sham", time_min="0.0", column="mean")
    assert float(written["sem"]) == pytest.approx(stats.sem(LEVELS[0, :, 0]), rel=1e-5)
    by_animal, summarised = (hsqtool.plot(path, interval="sem").figure for path in ("animals.csv", "summary.csv"))
    np.testing.assert_allclose(drawn(by_animal.axes[0])[1], drawn(summarised.axes[0])[1], rtol=1e-5)
    assert [text.get_text() for text in hsqtool.plot("animals.csv").figure.legends[0].texts] == [
        "sham (n = 4)",
        "PDT (n = 4)",
    ]
    assert "is not in the table" in hsq("plot animals.csv --column background_ratio -o out.png", 1).err
    assert "no region called skin" in hsq("plot animals.csv --region skin -o out.png", 1).err


def test_a_montage_has_a_column_for_each_time_and_one_row_for_each_mouse():
    members = [member for member in cohort() if member.labels["name"][1:3] in ("00", "01")]
    *panels, _ = hsqtool.plot(members[::-1]).figure.axes
    assert [panel.get_title() for panel in panels] == ["0 min", "10 min", "20 min", "", "", ""]
    assert [panel.get_ylabel() for panel in panels[::3]] == ["m, m1", "f, m0"]
    brightness = [panel.images[0].get_array()[0, 0, 1] for panel in panels]
    assert np.argsort(brightness).tolist() == np.argsort(LEVELS[0, [1, 0]], axis=None).tolist()


def counts_of(summary, *keys):
    return {(*map(row.get, keys), row["n"]) for row in summary}


def test_a_label_that_changes_with_the_day_does_not_take_its_place():
    weights = {("a", 0): 20, ("a", 7): 21, ("b", 0): 21, ("b", 7): 22}
    members = [scan(3, mouse=mouse, weight_g=weight, day=day) for (mouse, day), weight in weights.items()]
    assert counts_of(hsqtool.roi(members).summary(), "day") == {(0, 2), (7, 2)}


@pytest.mark.parametrize("label", ["time_h", "Timepoint", "dose_j_per_cm2"])
def test_animals_that_are_each_scanned_once_are_not_pooled_across_times_or_doses(label):
    members = [scan(3, mouse=f"m{mouse}", **{label: 24.0 * (mouse % 2)}) for mouse in range(4)]
    assert counts_of(hsqtool.roi(members).summary(), label) == {(0, 2), (24, 2)}


def test_what_is_pooled_is_noted(caplog):
    members = [scan(3, mouse=f"m{mouse}", treatment="ab"[mouse % 2]) for mouse in range(4)]
    hsqtool.roi(members).summary(group="treatment")
    assert "pooled" not in caplog.text
    hsqtool.roi(members).summary()
    assert "differ in treatment are pooled" in caplog.text


def test_scans_do_not_pass_for_animals():
    numbered = hsqtool.roi([scan(3, id=f"s{number}", mouse="ab"[number % 2]) for number in range(6)])
    with pytest.raises(DataError, match="id or mouse"):
        numbered.summary()
    assert counts_of(numbered.summary(animal="mouse")) == {(2,)}
    repeated = hsqtool.roi([scan(3, name=f"s{number}", repeat=number % 3) for number in range(6)])
    with pytest.raises(DataError, match="which animal"):
        repeated.summary()
    named = hsqtool.roi([scan(3, name="ab"[number % 2], repeat=number % 3) for number in range(6)])
    assert counts_of(named.summary()) == {(2,)}


def test_animals_at_other_exposures_have_only_their_ratios_summarised(caplog):
    members = [
        Member(Cube.from_array(np.array([[[3], [1]]] * 2, "f4") * ms, Meta(exposure_ms=ms)), {"mouse": f"m{ms}"})
        for ms in (10, 40)
    ]
    summary = hsqtool.roi(members, **REGIONS).summary()
    assert "exposure_ms is 40" in caplog.text
    assert [(row["column"], row["mean"]) for row in summary] == [("background_ratio", 3), ("background_ratio", 1)]
    with pytest.raises(DataError, match="exposure_ms is 40"):
        hsqtool.roi(members).summary()
    measured = hsqtool.roi(members, **REGIONS)
    assert hsqtool.plot(measured, column="background_ratio").figure.axes
    with pytest.raises(DataError, match="exposure_ms=10' and in 'exposure_ms=40"):
        hsqtool.plot(measured, kind="cohort")


def test_bands_of_other_wavelengths_are_not_pooled():
    cubes = [Cube.from_array(np.ones((2, 2, 1), "f4"), Meta(wavelength_nm=[nm])) for nm in (635, 700)]
    with pytest.raises(DataError, match="wavelength_nm"):
        hsqtool.roi([Member(cube, {"mouse": f"m{number}"}) for number, cube in enumerate(cubes)]).summary()


def test_a_summary_of_numbered_groups_has_time_along_x():
    members = [scan(3, group=group, mouse=mouse, time_min=10.0 * at) for group, mouse, at in np.ndindex(2, 2, 2)]
    (panel,) = hsqtool.plot(hsqtool.roi(members).summary()).figure.axes
    assert panel.get_xlabel() == "time (min)"


@pytest.mark.parametrize(("by", "counts"), [(None, {(0, 1), (10, 1)}), (["name"], {(0, 2), (10, 1)})])
def test_an_invalid_scan_takes_its_whole_series_unless_each_is_measured_alone(by, counts):
    levels = {("a", 0): 3, ("a", 10): np.nan, ("b", 0): 4, ("b", 10): 5}
    members = [scan(level, name=f"{mouse}{at}", mouse=mouse, time_min=at) for (mouse, at), level in levels.items()]
    assert counts_of(hsqtool.roi(members, region=REGIONS["region"][0], by=by).summary(), "time_min") == counts


def test_the_ticks_of_uneven_times_do_not_overprint():
    members = [scan(3, group="a", mouse=mouse, time_min=at) for mouse in "ab" for at in (0.0, 5.0, 240.0)]
    figure = hsqtool.plot(hsqtool.roi(members), width="single").figure
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].get_xticklabels()]
    assert len(boxes) > 2 and all(box.count_overlaps(boxes) == 1 for box in boxes)
