"""Rig files that cannot work are refused before any device opens."""

import contextlib
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hsqtool.acquire.values import listed
from hsqtool.cube.errors import DataError


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("tumour", 'light = "lamp"', 'light = "lmap"', r"no \[light.lmap\]"),
        ("tumour", "exposure_ms = 200", "exposure_ms = [1, 2]", "each of the 31 steps"),
        ("tumour", "exposure_ms = 200", "exposure_ms = nan", "scan 1 exposure_ms"),
        ("tumour", "step = 10", "step = -10", "from first to last"),
        ("tumour", 'driver = "virtual"\nsettle', 'driver = "manual"\nsettle', "for every device"),
        ("tumour", '"reflectance"', '"Fluorescence"', "two cubes would be called"),
        ("tumour", '"reflectance"', '"../up"', "scan 2 name"),
        ("tumour", '"reflectance"', '"time_min"', "column of the manifest"),
        ("tumour", '"tumour"', '"skin"', "unknown key"),
        ("tumour", "wavelength_nm = 620", "wavelength_nm = 620\nmax_on_s = 600", "over its max_on_s"),
        ("mouse", "filtered = true", "", "filtered = true"),
        ("mouse", "emission_nm = 560", "", "needs emission_nm"),
        ("skin", "[12, 20]", "[8, 20]", "rows of its own"),
        ("skin", "0.6}", "0.4}", "same separation_mm"),
        ("skin", "wavelength_nm = 385, ", "", "all of its lights, or none"),
        ("varispec", 'shutter = "Laser shutter"', 'device = "L"\nproperty = "P"\non = 1', "give a shutter"),
        ("varispec", '"mouse1"', '"white"', "cannot be called"),
    ],
)
def test_mistakes_are_named(plan_of, example, name, old, new, message):
    with pytest.raises(DataError, match=message):
        plan_of(example(name).replace(old, new)).figures()


@given(st.data())
def test_a_damaged_rig_is_planned_or_refused(plan_of, example, data):
    lines = example(data.draw(st.sampled_from(["tumour", "mouse", "skin", "mucosa", "varispec"]))).splitlines()
    index = data.draw(st.integers(0, len(lines) - 1))
    value = data.draw(st.sampled_from([None, "0", "-1", "1e300", "[]", "{}", '"auto"', "true", "[[1, 2]]"]))
    lines[index] = "" if value is None else f"{lines[index].partition('=')[0]}= {value}"
    with contextlib.suppress(DataError):
        assert "duration" in plan_of("\n".join(lines)).describe()


@given(st.integers(3000, 9000), st.integers(1, 200), st.integers(0, 100))
def test_a_range_includes_both_ends(first, step, count):
    values = listed({"first": first / 10, "last": (first + count * step) / 10, "step": step / 10})
    assert values == [(first + index * step) / 10 for index in range(count + 1)]


def test_a_missing_driver_gives_the_command_that_installs_it(run, example, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymmcore", None)
    with pytest.raises(DataError, match=r'needs pymmcore.*pip install "pymmcore>=.* "seabreeze>='):
        run(example("varispec").replace("[3648, 5472]", "[8, 8]"))
