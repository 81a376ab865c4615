import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import load_h5, refused, save_envi, shell

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.reader import open_cube
from hsqtool.cube.writer import write_cube
from hsqtool.unmix.kinetics import baseline_rows

CONSTRAINTS = """
[[component]]
name = "tissue"
[[component]]
name = "af680"
zero_below_nm = 690
unimodal = true
only_in = "left.tif"
[[component]]
name = "af750"
zero_below_nm = 750
only_in = "right.tif"
"""


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:].T


def report():
    return json.loads(Path("r.json").read_text())


@pytest.fixture
def saved(mouse):
    made = mouse()
    save_envi("mouse", made.data, made.axis)
    Path("study").mkdir()
    for name, index in (("left", 1), ("right", 2)):
        tifffile.imwrite(f"study/{name}.tif", (made.amounts[..., index] > 1e-3).astype("u1"))
    Path("study/c.toml").write_text(CONSTRAINTS)
    return made


def test_a_constraints_file_and_flags_agree_and_the_spectra_serve_as_a_library(saved):
    said = shell(
        "hsqtool unmix-mcr mouse.hdr --constraints study/c.toml --save-spectra s.csv --save-ambiguity band.csv"
        " --save-residual left.h5 --report r.json -o a.h5"
    ).stderr
    np.testing.assert_allclose(table("s.csv"), saved.spectra, atol=0.02)
    for name, values in (("", table("s.csv")), ("_low", table("band.csv")[::2]), ("_high", table("band.csv")[1::2])):
        np.testing.assert_allclose(load_h5("a.h5", f"extra/spectra{name}"), values, atol=1e-6)
    assert np.array_equal(load_h5("a.h5", "extra/wavelength_nm"), saved.axis)
    assert load_h5("left.h5").mean() == pytest.approx(0.02, rel=0.15) and "do not fix" not in said
    for entry, total, truth in zip(
        report()["components"], load_h5("a.h5").sum((0, 1)), saved.amounts.sum((0, 1)), strict=True
    ):
        assert entry["map_sum"] == pytest.approx(total, rel=1e-4)
        assert entry["total"] == pytest.approx(truth, rel=0.02) and entry["total_low"] <= truth <= entry["total_high"]
    masks = "--only-in af680=study/left.tif --only-in 3=study/right.tif"
    shell(
        f"hsqtool convert mouse.hdr | hsqtool unmix-mcr --names tissue,af680,af750 {masks} --unimodal af680"
        " --zero-below-nm af680=690 --zero-below-nm af750=750 > flags.h5"
    )
    shell(f"hsqtool unmix-mcr mouse.hdr --library s.csv {masks} -o library.h5")
    shell("hsqtool unmix-mcr mouse.hdr --constraints study/c.toml --library <(sed 1s/af/AF/g s.csv) -o both.h5")
    for other in ("flags.h5", "library.h5", "both.h5"):
        np.testing.assert_allclose(load_h5(other), load_h5("a.h5"), atol=2e-3)


def test_a_blind_fit_shows_its_evidence_and_says_that_it_is_ambiguous(saved):
    said = shell("hsqtool unmix-nmf mouse.hdr -k auto --report r.json -o a.tif").stderr
    assert report()["rank"]["components"] == 3 and report()["restarts"]["starts"] == 6
    assert "<- chosen" in said and "of 6 starts" in said and "do not fix the total" in said


def test_a_library_can_be_completed_or_refined(saved):
    columns = np.column_stack([saved.axis, 2 * saved.spectra[2], np.roll(saved.spectra[1], -1)])
    np.savetxt("l.csv", columns, delimiter=",", header="wavelength_nm,af750,af680", comments="")
    shell("hsqtool unmix-mcr mouse.hdr --library l.csv -k 3 --save-spectra s.csv -o a.h5")
    np.testing.assert_allclose(table("s.csv")[:2], columns.T[1:], atol=1e-6)
    shell(
        "hsqtool unmix-mcr mouse.hdr --library l.csv --refine --fixed af750 --names tissue,af680,af750"
        " --zero-below-nm af680=690 --only-in af680=study/left.tif --only-in af750=study/right.tif"
        " --save-spectra s.csv -o a.h5"
    )
    np.testing.assert_allclose(table("s.csv"), saved.spectra * [[1], [1], [2]], atol=0.05)


def test_a_manifest_shares_spectra_between_cubes_with_their_own_masks(saved, mouse):
    other = mouse(1)
    save_envi("study/flipped", other.data[:60, ::-1], other.axis)
    for name, index in (("l2", 1), ("r2", 2), ("body", 0)):
        tifffile.imwrite(f"study/{name}.tif", (other.amounts[:60, ::-1, index] > 1e-3).astype("u1"))
    Path("study/m.csv").write_text(
        "cube,output,mask,only_in_af680,only_in_af750,residual\n"
        "../mouse.hdr,one.h5,,,,\nflipped.hdr,two.h5,body.tif,l2.tif,r2.tif,left.h5\n"
    )
    shell("hsqtool unmix-mcr --manifest study/m.csv --constraints study/c.toml --report - > r.json")
    truth = other.amounts[:60, ::-1]
    np.testing.assert_allclose(load_h5("study/two.h5"), np.where(truth[..., :1] > 0, truth, np.nan), atol=0.1)
    np.testing.assert_allclose(load_h5("study/one.h5"), saved.amounts, atol=0.1)
    assert np.array_equal(load_h5("study/one.h5", "extra/spectra"), load_h5("study/two.h5", "extra/spectra"))
    assert load_h5("study/left.h5").shape == (60, 110, 1)
    assert report()["cubes"][1]["components"][1]["total"] == pytest.approx(truth[..., 1].sum(), rel=0.03)
    Path("study/m.csv").write_text("cube,output,only_in_af608\n../mouse.hdr,one.h5,left.tif\n")
    assert "only_in_af608" in refused("hsqtool unmix-mcr --manifest study/m.csv --constraints study/c.toml")
    Path("study/m.csv").write_text("cube,output\n../mouse.hdr,flipped.hdr\nflipped.hdr,two.h5\n")
    assert "an input" in refused("hsqtool unmix-nmf --manifest study/m.csv -k 3")


@pytest.mark.parametrize("method", ["hals", "mu"])
def test_kinetics_keep_the_labels_and_never_divide_by_noise(mixture, method):
    separation, time = (grid.ravel() for grid in np.meshgrid([0.4, 0.6, 0.8], [7.0, 0, 13, 20]))
    amounts = np.column_stack([(1 + time / 10) * (separation < 0.7), (2 - time / 20) * (separation > 0.5)])
    amounts[(separation == 0.4) & (time == 20), 1] = 1
    labels = {"name": [f"s{row}" for row in range(12)], "separation_mm": separation, "time_min": time}
    write_cube(mixture(amounts=amounts[:, None], noise=0.003).cube(row_label=labels), "skin.csv")
    said = shell(f"hsqtool unmix-nmf skin.csv -k 2 --method {method} --relative-to time_min=0 -o k.csv").stderr
    assert ("must clip" in said and "of 100 starts" in said) == (method == "mu")
    rows = list(csv.DictReader(Path("k.csv").read_text().splitlines()))
    assert [float(row["time_min"]) for row in rows] == time.tolist()
    expected = [np.where(separation < 0.7, 1 + time / 10, np.nan), np.where(separation > 0.5, 1 - time / 40, np.nan)]
    found = [[float(row[f"component_{number}"]) for row in rows] for number in (1, 2)]
    np.testing.assert_allclose(found, expected, rtol=0.03)


def save_library(made, path, spectra):
    names = ",".join("abc"[: len(spectra)])
    np.savetxt(
        path, np.column_stack([made.axis, *spectra]), delimiter=",", header=f"wavelength_nm,{names}", comments=""
    )


def test_kinetics_do_not_follow_the_exposure(mixture):
    exposure, amounts = np.array([100.0, 50, 20]), np.array([[[1.0, 2]], [[2, 2]], [[3, 1]]])
    made = mixture(amounts=amounts, noise=1e-4)
    labels = {"time_min": [0, 5, 10], "exposure_ms": exposure}
    write_cube(made._replace(data=made.data * exposure[:, None, None]).cube(row_label=labels), "skin.csv")
    save_library(made, "l.csv", made.spectra)
    shell("hsqtool unmix-mcr skin.csv --library l.csv --relative-to time_min=0 -o k.h5")
    np.testing.assert_allclose(load_h5("k.h5"), amounts / amounts[0], rtol=1e-3)


def test_maps_of_cubes_with_different_exposures_can_be_compared(mixture):
    made = mixture()
    for exposure in (10, 40):
        cube = made._replace(data=made.data * exposure).cube(exposure_ms=np.full(len(made.axis), exposure))
        write_cube(cube, f"{exposure}.h5")
    Path("m.csv").write_text("cube,output,masks\n10.h5,a.h5,\n40.h5,b.h5,\n")
    assert "not used: masks" in shell("hsqtool unmix-nmf --manifest m.csv -k 3").stderr
    for name in ("a.h5", "b.h5"):
        np.testing.assert_allclose(load_h5(name), made.amounts, atol=0.03)
    shell("hsqtool unmix-nmf 40.h5 -k 3 -o alone.h5")
    assert open_cube("alone.h5").meta.exposure_ms.tolist() == [40] * 3


def test_a_library_says_what_makes_its_totals_wrong(saved, mouse):
    save_envi("mouse", mouse(noise=0.05).data, saved.axis)

    def said(spectra, more=""):
        save_library(saved, "l.csv", spectra)
        return shell(f"hsqtool unmix-mcr mouse.hdr --library l.csv {more} -o a.h5").stderr

    assert "one is missing or wrong" in said(saved.spectra[1:])
    plain = float(said(saved.spectra).rpartition(", total ")[2].partition(" ±")[0])
    assert plain == pytest.approx(saved.amounts[..., 2].sum(), rel=0.05)
    gap = np.where(saved.axis == 850, np.nan, saved.spectra)
    masked = said(gap, "--only-in b=study/left.tif --only-in c=study/right.tif")
    assert "summed spectrum" not in masked and "1 of 11 bands have no value in a library" in masked


def test_a_control_animal_has_an_empty_mask(saved):
    save_envi("study/control", saved.amounts[..., :1].astype("f4") * saved.spectra[0].astype("f4"), saved.axis)
    tifffile.imwrite("study/no.tif", np.zeros(saved.data.shape[:2], "u1"))
    Path("study/m.csv").write_text(
        "cube,output,only_in_af680,only_in_af750\n../mouse.hdr,one.h5,,\ncontrol.hdr,two.h5,no.tif,no.tif\n"
    )
    shell("hsqtool unmix-mcr --manifest study/m.csv --constraints study/c.toml")
    np.testing.assert_allclose(load_h5("study/one.h5"), saved.amounts, atol=0.1)
    assert not load_h5("study/two.h5")[..., 1:].any()
    assert "mask is empty" in refused("hsqtool unmix-mcr mouse.hdr -k 3 --alone-in 1=study/no.tif -o a.h5")


def test_a_mask_is_not_replaced_even_if_it_is_a_result(saved):
    write_cube(Cube.from_array(saved.amounts[..., :1] > 0), "body.tif")
    assert "an input" in refused("hsqtool unmix-mcr mouse.hdr -k 2 --mask body.tif --save-residual body.tif -o a.h5")


def test_auto_does_not_guess_from_too_few_bands(mixture):
    made = mixture()
    save_envi("few", made.data[..., 5::7].copy(), made.axis[5::7])
    assert "give the number with -k" in refused("hsqtool unmix-nmf few.hdr -k auto -o a.h5")


def test_baselines_are_found_by_the_other_labels():
    def rows(**labels):
        return baseline_rows(Cube.from_array(np.ones((4, 2)), Meta(row_label=labels)), "time_min", "0").tolist()

    assert rows(name=list("abab"), time_min=[0, 5, 5, 0], exposure_ms=[1, 2, 3, 4]) == [0, 3, 0, 3]
    assert rows(name=["t0", "t0", "t5", "t5"], site=list("abba"), time_min=[0, 0, 5, 5]) == [0, 1, 1, 0]
    assert rows(site=list("aabb"), time_min=[0, 5, 5, 9]) == [0, 0, -1, -1]
    with pytest.raises(DataError, match="several rows have time_min=0"):
        rows(name=list("abcd"), time_min=[0, 5, 0, 5])


def test_threads_do_not_change_the_result_and_a_saturated_peak_is_invalid(mixture):
    counts = (mixture(shape=(300, 300)).data * 5000 + 100).astype("u2")
    counts[7, 9, counts[7, 9].argmax()] = 65535
    save_envi("raw", counts, None)
    for threads in (1, 3):
        shell(f"hsqtool unmix-nmf raw.hdr -k 4 --weights photon --threads {threads} -o {threads}.h5")
    assert Path("1.h5").read_bytes() == Path("3.h5").read_bytes()
    assert np.argwhere(np.isnan(load_h5("1.h5")).any(2)).tolist() == [[7, 9]]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "give the components"),
        ("-k 0", 2, "nor auto"),
        ("-k 12", 1, "1 to 11 components"),
        ("-k 2 --constraints study/c.toml", 2, "3 components are given"),
        ("--names a,b,", 2, "an empty name"),
        ("--library <(printf 'wavelength_nm,a\\n600,1\\n900,2') --zero-below-nm a=700", 1, "breaks its limits"),
        ("--library <(printf 'wavelength_nm,a\\n600,2\\n750,1\\n900,2') --unimodal a -k 2", 1, "breaks its limits"),
        ("-k 2 --unimodal dye", 2, "not a component"),
        ("-k 2 --zero-below-nm 2=900", 1, "zero in every band"),
        ("-k 2 --alone-in 1=study/left.tif --alone-in 2=study/left.tif", 1, "overlaps"),
        ("-k 2 --relative-to time_min=0", 1, "no row label time_min"),
        ("-k 2 --save-spectra s.txt", 1, "extension"),
        ("-k 2 --mask study/left.tif --save-residual study/left.tif", 1, "so it is kept"),
        ("--constraints <(sed s/unimodal/unimodel/ study/c.toml)", 1, "unimodel: unknown key"),
        ("--library <(printf 'wavelength_nm,a,b\\n600,1,2\\n900,2,4')", 1, "cannot be told apart"),
        ("--library <(printf 'wavelength_nm,a\\n700,1\\n900,2')", 1, "covers 700 to 900"),
    ],
)
def test_mistakes_are_refused_by_name(saved, arguments, status, message):
    assert message in refused(f"hsqtool unmix-mcr mouse.hdr {arguments} -o a.h5", status)
