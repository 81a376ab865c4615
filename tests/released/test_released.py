"""Files that each release wrote open whole, and its models give the numbers that they gave then.

Each folder holds one release's files, from the virtual rig. They are never rewritten; each release adds a folder with
released_files.py.
"""

import csv
from pathlib import Path

import h5py
import numpy as np
import pytest
from released_files import FIELDS, FIELDS_SINCE_2, LINES, VALUES
from studies import hsq
from support import refused, shell

from hsqtool.cube.reader import open_cube

RELEASES = sorted(path for path in Path(__file__).parent.iterdir() if path.name[0].isdigit())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.mark.parametrize("suffix", ["h5", "hdr", "tif"])
def test_cubes(release, suffix):
    cube = open_cube(release / f"cube.{suffix}")
    np.testing.assert_array_equal(cube.read()[:, 0], VALUES)
    fields = FIELDS if release == RELEASES[0] else FIELDS | FIELDS_SINCE_2
    np.testing.assert_equal({key: getattr(cube.meta, key) for key in fields}, fields)
    assert cube.meta.history[-1]["version"] == release.name


def test_no_array_of_a_stored_result_is_lost(release):
    """h5py is the witness of what each file holds."""
    for path in release.glob("*.h5"):
        with h5py.File(path) as file:
            if file.attrs.get("kind") == "model":
                continue
            cube = open_cube(path)
            np.testing.assert_array_equal(cube.read(), file["data"])
            for group in ("extra", "row_label"):
                for name, stored in file.get(group, {}).items():
                    is_text = h5py.check_string_dtype(stored.dtype)
                    held = stored.asstr()[()] if is_text else stored[()]
                    np.testing.assert_array_equal(getattr(cube.meta, group)[name], held)


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
def test_stored_results_serve_as_inputs(release):
    hsq(
        f"roi {release}/map.h5 -o map.csv",
        f"roi {release}/unmixed.h5 -o unmixed.csv",
        f"plot {release}/fit.h5 --kind fit -o fit.png",
    )
    with open("map.csv") as file:
        assert float(next(csv.DictReader(file))["uncertainty"]) > 0


@pytest.mark.parametrize("result", ["compact.csv", "full.csv", "dualband.csv"])
def test_models(release, result):
    hsq(f"{LINES[result].replace('@', str(release))} -o now.csv")
    now, then = open_cube("now.csv"), open_cube(release / result)
    np.testing.assert_allclose(now.read()[..., :1], then.read()[..., :1], rtol=5e-3)  # the concentration


@pytest.mark.parametrize(
    ("release", "option", "tolerance", "least_given"),
    [
        (RELEASES[0], "--exact-model", 0.03, 1),
        (RELEASES[0], "", 0.07, 0.5),
        *((later, "", 0.03, 0.9) for later in RELEASES[1:]),
    ],
)
def test_probe_calibrations(release, option, tolerance, least_given):
    """Since the first release, the forward model has been traced anew, and the default fit assumes less."""
    hsq(f"{LINES['layers.csv'].replace('@', str(release))} {option} -o now.csv")
    now, then = open_cube("now.csv"), open_cube(release / "layers.csv")
    assert now.meta.row_label["name"].tolist() == then.meta.row_label["name"].tolist()
    change = now.read()[1:4] / then.read()[1:4] - 1  # mua1 was NaN then too
    assert np.nanmax(np.abs(change)) < tolerance
    assert np.isfinite(change).sum() >= least_given * np.isfinite(then.read()[1:4]).sum()


@pytest.mark.parametrize("result", ["compact.csv", "full.csv", "dualband.csv"])
def test_the_first_models_own_up_to_their_error_on_tissue(result):
    """They read about half the truth there."""
    done = shell(f"hsqtool {LINES[result].replace('@', str(RELEASES[0]))} -o now.h5")
    cube = open_cube("now.h5")
    bands = dict(zip(cube.meta.band_name, cube.load().T, strict=True))
    assert np.all(bands["uncertainty_uM"] >= 0.75 * np.abs(bands["concentration_uM"]))
    assert "Train it again" in done.stderr
    if result != "dualband.csv":
        assert np.all(bands["shared_uncertainty_uM"] >= np.abs(bands["concentration_uM"]))


@pytest.mark.parametrize("option", ["--tissue skin", "--musp-per-mm 2"])
def test_the_first_networks_refuse_what_they_never_learnt(option):
    assert "again" in refused(f"hsqtool {LINES['compact.csv'].replace('@', str(RELEASES[0]))} {option} -o now.h5")
