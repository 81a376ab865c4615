"""``--manifest`` of the commands that take one scan at a time, ``--quiet``, and the list of commands."""

import json
from pathlib import Path

import numpy as np
import pytest
from studies import write

from hsqtool import Cube, Meta, open_cube, write_cube
from hsqtool.cli._app import build, command_names
from hsqtool.cli._tasks import by_task

EACH = "calibrate --manifest day/scans.csv --dark dark --outputs {name}.h5"


@pytest.fixture
def hsq(capfd):
    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            build(line.split()[:1])(line.split())
        said = capfd.readouterr().err
        assert ended.value.code == status, said
        return said

    return run


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("day/scans.csv", "name,cube,dark,laser_ms", "a,a.h5,short.h5,10", "b,b.h5,long.h5,50")
    for name, level in (("a", 110), ("b", 1020), ("short", 10), ("long", 20)):
        values = np.full((4, 4, 2), level, "f4")
        values[0, 0] = np.nan if name == "b" else level
        write_cube(Cube.from_array(values, Meta()), f"day/{name}.h5")


def test_each_row_has_its_own_options_and_the_history_of_a_run_alone(hsq):
    said = hsq(f"{EACH} --exposure-ms laser_ms --report report.json")
    assert [open_cube(f"{name}.h5").load()[1, 1, 0] for name in "ab"] == [10, 20]
    assert "day/b.h5: " in said and "day/a.h5" not in said
    assert [each["invalid"] for each in json.loads(Path("report.json").read_text())["cubes"]] == [0, 2]
    hsq("calibrate day/b.h5 --dark day/long.h5 --exposure-ms 50.0 -o alone.h5")
    in_turn, alone = (open_cube(path).meta.history[-1] for path in ("b.h5", "alone.h5"))
    assert (in_turn["options"], in_turn["inputs"]) == (alone["options"], alone["inputs"])


def test_an_unused_column_is_noted_unless_quiet(hsq):
    line = EACH.replace("--dark dark", "--dark 0")
    assert "column dark is not used" in hsq(line)
    assert hsq(f"{line} --quiet") == ""
    assert "is not used" in hsq(line)


@pytest.mark.parametrize("column", ["exposure_ms", "Gain", "irradiance_mw_per_cm2"])
def test_a_column_that_would_scale_fluorescence_is_never_passed_over(hsq, column):
    write("day/scans.csv", f"name,cube,dark,{column}", "a,a.h5,short.h5,10")
    option = f"--{column.lower().replace('_', '-')}"
    assert f"{option} '{column}'" in hsq(EACH, 1)
    assert not Path("a.h5").exists()
    assert "is not used" in hsq(f"{EACH} {option} 5")
    assert "is not used" in hsq(f"{EACH} --white day/b.h5")


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        ("--max-invalid 0 -q", 1, "day/b.h5"),
        ("--outputs same.h5", 1, "no column same.h5"),
        ("--outputs {dark} --report short.h5", 2, "two outputs"),
        ("--outputs cube", 1, "day/a.h5"),
        ("--flat {day}.h5", 1, "no column day"),
        ("--cubes gone/{name}.h5", 1, "there is no gone/a.h5"),
        ("-o out.h5", 2, "leave out -o"),
    ],
)
def test_a_failure_leaves_no_result(hsq, more, status, message):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert message in hsq(f"{EACH} {more}", status)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_no_row_replaces_the_input_of_another(hsq):
    for first, second in (("a.h5,b.h5", "b.h5,c.h5"), ("b.h5,c.h5", "a.h5,b.h5")):
        write("day/chain.csv", "cube,output", first, second)
        assert "input" in hsq("calibrate --manifest day/chain.csv --dark 0", 1)
    assert not Path("day/c.h5").exists()


def test_help_lists_every_command_under_a_task_with_its_whole_summary(capfd):
    assert "Other commands" not in by_task(command_names())
    with pytest.raises(SystemExit):
        build(command_names())(["--help"])
    listed = capfd.readouterr().out.partition("Record and look:")[2]
    assert "..." not in listed and all(f"\n  {name} " in listed for name in command_names())


def test_a_mask_needs_bands_on_one_scale_and_may_come_from_a_finer_photograph(hsq):
    write_cube(Cube.from_array(np.ones((4, 4, 2), "f4"), Meta(exposure_ms=[1, 4])), "uneven.h5")
    assert "differ in exposure_ms" in hsq("mask uneven.h5 --above 0 -o kept.h5", 1)
    write_cube(Cube.from_array(np.kron(np.eye(4, dtype="f4"), np.ones((3, 3), "f4"))[..., None]), "fine.h5")
    assert "same field" in hsq("mask uneven.h5 --band 0 --mask fine.h5 -o kept.h5")
    np.testing.assert_array_equal(open_cube("kept.h5").load()[..., 0], np.eye(4))
    hsq("convert uneven.h5 --rows 0:2 --columns 0:2 -o corner.h5")
    assert "crop and bin" in hsq("mask corner.h5 --band 0 --mask fine.h5 -o kept.h5", 1)


def test_an_empty_cell_in_a_pattern_does_not_name_another_dark(hsq):
    Path("day/short.h5").rename("dark.h5")
    Path("day/long.h5").rename("dark2.h5")
    write("day/days.csv", "name,cube,day", "a,a.h5,2", "b,b.h5,")
    assert "day is empty" in hsq("calibrate --manifest day/days.csv --dark dark{day}.h5 --outputs {name}.h5", 1)


def test_a_file_does_not_stand_in_for_a_column_of_its_name(hsq):
    Path("dark").write_bytes(Path("day/short.h5").read_bytes())
    assert "./dark" in hsq(EACH, 2)
    assert "column dark is not used" in hsq(f"{EACH.replace('--dark dark', '--dark ./dark')}")


def test_a_column_is_unused_by_any_spelling_of_its_option(hsq):
    write("day/lit.csv", "name,cube,flat_gain,flat_dark,white", "a,a.h5,5,long.h5,b.h5")
    said = hsq("calibrate --manifest day/lit.csv --dark 0 --flat white --outputs {name}.h5")
    assert "column flat_gain is not" in said and "column flat_dark is not" in said
    assert "column white" not in said


def test_one_reflectance_for_several_scans_is_noted(hsq):
    line = "correct-dualband --manifest day/scans.csv --outputs {name}.h5 --reflectance"
    assert "same --reflectance" in hsq(f"{line} day/a.h5", 2)
    assert "same --reflectance" not in hsq(f"{line} cube", 2)


def test_darks_that_are_called_by_number_do_not_become_offsets_when_one_is_missing(hsq):
    Path("day/1").mkdir()
    write("day/numbered.csv", "name,cube,dark,ms", "a,a.h5,1,1", "b,b.h5,2,50")
    line = "calibrate --manifest day/numbered.csv --outputs {name}.h5"
    assert "there is no day/2" in hsq(f"{line} --dark dark", 1)
    hsq(f"{line} --dark 10 --exposure-ms ms")
    assert open_cube("a.h5").load()[1, 1, 0] == 100
