"""Every command that reads a cube, on data that is empty, flat, tiny, huge or in the wrong place."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import load_h5, refused, shell

from hsqtool.cli._app import build
from hsqtool.cube.core import Cube
from hsqtool.cube.formats.hdf5.write import frame
from hsqtool.cube.meta import Meta
from hsqtool.cube.reader import open_cube
from hsqtool.cube.writer import write_cube

# @ stands for the imaging study's folder. The number is the power of the input in the result.
LINES = {
    "convert f.h5 --bin 1": 1,
    "calibrate bare_f.h5 --dark 0 --white bare_r.h5": 0,
    "calibrate bare_f.h5 --dark 0 --flat bare_r.h5": 1,
    "unmix-nmf f.h5 -k 2 --no-ambiguity": 1,
    "unmix-mcr f.h5 -k 2 --no-ambiguity": 1,
    "unmix-mcr f.h5 --library @/basis.csv": 1,
    "mask f.h5 --otsu": 0,
    "register f.h5": 1,
    "invert-layers probe.h5 --fit-gain --thickness-mm 0.3": 0,
}
MODELS = ["predict --model @/model.h5", "correct-dualband --model @/dualband.h5"]
CHANGES = {
    "all NaN": lambda data: data * np.nan,
    "all zero": lambda data: data * 0,
    "even": lambda data: data * 0 + 1,
    "one pixel": lambda data: data[:1, :1],
    "one band": lambda data: data[..., :1],
}


@pytest.fixture
def run(files, capfd):
    """Return a function that runs a command, and gives its output's values or else its one error."""

    def run(line, output="o.h5"):
        words = shlex.split(line.replace("@", str(files("imaging"))) + (f" -o {output}" if output else ""))
        Path("o.h5").unlink(missing_ok=True)
        with pytest.raises(SystemExit) as ended:
            build(words[:1])(words)
        said = capfd.readouterr().err
        assert ended.value.code == said.count(": error: ") and " nan" not in said, said
        assert not output or Path(output).exists() == (ended.value.code == 0)
        return said if ended.value.code else load_h5(output) if output == "o.h5" else None

    return run


@pytest.fixture
def save(files):
    """Return a function that saves changed copies of real results, also without their quantity, or any metadata."""

    def save(change=lambda data: data):
        for name, study, file in (("f", "imaging", "f.h5"), ("r", "imaging", "r.h5"), ("probe", "probe", "r.h5")):
            cube = open_cube(files(study) / file)
            data = change(cube.load())
            meta = cube.meta.replace(extra={}).take_rows(slice(len(data))).take_bands(slice(data.shape[2]))
            plain, bare = meta.replace(quantity=None, units=None), Meta(wavelength_nm=meta.wavelength_nm)
            for prefix, own in (("", meta), ("plain_", plain), ("bare_", bare)):
                before, after = frame(Cube.from_array(data, own))
                Path(f"{prefix}{name}.h5").write_bytes(before + np.ascontiguousarray(data).tobytes() + after)

    return save


@pytest.mark.parametrize("change", CHANGES)
def test_degenerate_cubes_give_a_result_or_one_message(run, save, change):
    save(CHANGES[change])
    results = [run(line) for line in (*LINES, *(f"{model} f.h5 --reflectance r.h5" for model in MODELS))]
    results += [run("roi f.h5", "o.csv"), run("plot f.h5 --dpi 30", "o.png")]
    assert run("info f.h5", None) is None
    assert all(isinstance(result, str) for result in results) == (change == "all NaN")
    assert all(np.isfinite(result).any() for result in results if isinstance(result, np.ndarray))


@pytest.mark.parametrize("line", LINES)
def test_results_scale_with_the_input(run, save, line):
    save()
    expected = run(line)
    for factor in (2.0**-40, 2.0**40):
        save(lambda data, factor=factor: data * np.float32(factor))
        found = run(line) / factor ** LINES[line]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5 * np.nanmax(expected))


@pytest.mark.parametrize("command", ["unmix-nmf", "unmix-mcr"])
def test_more_components_than_bands(run, save, command):
    save(lambda data: data[..., :3])
    assert "3 usable bands" in run(f"{command} f.h5 -k 4")


@pytest.mark.parametrize(
    "line",
    [
        *(f"{model} f.h5 --reflectance r.h5 --mask" for model in MODELS),
        *(f"{command} f.h5 --mask" for command in ("unmix-nmf -k 2", "unmix-mcr -k 2", "mask", "register")),
        "mask f.h5 --inside",
    ],
)
def test_a_transposed_mask_is_named(run, save, line):
    save()
    tifffile.imwrite("m.tif", np.ones(open_cube("f.h5").shape[1::-1], "u1"))
    assert "transposed" in run(f"{line} m.tif")


@pytest.mark.parametrize("model", MODELS)
def test_a_model_gives_no_number_for_the_wrong_cubes(run, save, files, model):
    save()
    assert "swapped" in run(f"{model} r.h5 --reflectance f.h5")
    assert "swapped" in run(f"{model} plain_r.h5 --reflectance plain_f.h5")
    np.testing.assert_array_equal(*(run(f"{model} {kind}f.h5 --reflectance {kind}r.h5") for kind in ("", "plain_")))
    assert "calibrate" in run(f"{model} @/laser.hdr --reflectance @/lamp.hdr")
    for name, like in (("laser", "plain_f.h5"), ("lamp", "plain_r.h5")):
        counts = open_cube(files("imaging") / f"{name}.hdr").load()[::4, ::4]
        write_cube(Cube.from_array(counts, open_cube(like).meta), f"{name}.h5")
    for fluorescence in ("laser.h5", "f.h5"):
        assert "in percent or in counts" in run(f"{model} {fluorescence} --reflectance lamp.h5")
    assert "no value of the result is valid" in run(f"{model} laser.h5 --reflectance r.h5")


def test_a_negative_signal_is_no_concentration(run, save, files):
    save(lambda data: -np.abs(data))
    found = run(f"{MODELS[0]} f.h5 --reflectance @/r.h5")[..., 0]
    is_bright = load_h5(files("imaging") / "map.h5")[..., 0] > 1.5  # a fainter pixel may pass as a blank
    assert is_bright.sum() > 500 and np.isnan(found[is_bright]).all()
    assert np.nanmax(found) < 0.25


@pytest.mark.parametrize(("line", "limit"), [("mask big.hdr --otsu", "70,000,000"), ("roi big.hdr", "200,000,000")])
def test_a_plane_past_the_limit_is_refused(run, line, limit):
    Path("big.hdr").write_text("ENVI\nsamples = 16000\nlines = 16000\nbands = 1\ndata type = 1\ninterleave = bsq\n")
    with open("big.img", "wb") as file:
        file.truncate(16000**2)
    assert f"past the limit of {limit}" in run(line, "o.csv")


@pytest.mark.parametrize("line", ["convert --downsample", "mask --above", "invert-layers --photons"])
def test_nan_is_no_value_for_an_option(line):
    option = line.split()[1]  # typer refuses it for an option with a range, and we for the rest
    assert re.search(f"{option} is not a number|Invalid value for '{option}'", refused(f"hsqtool {line} nan", 2))


@pytest.mark.parametrize("command", ["unmix-nmf", "unmix-mcr"])
def test_a_band_of_zeros_changes_no_abundance(run, save, command):
    save(lambda data: data[..., :-1])
    expected = run(line := f"{command} f.h5 -k 2 --no-ambiguity")
    save(lambda data: np.dstack([data[..., :-1], 0 * data[..., -1]]))
    np.testing.assert_allclose(run(line), expected, atol=0.02 * expected.max())


def test_memory_is_bounded_for_a_huge_cube():
    Path("big.hdr").write_text("ENVI\nsamples = 4000\nlines = 4000\nbands = 31\ndata type = 12\ninterleave = bsq\n")
    with open("big.img", "wb") as file:
        file.truncate(4000 * 4000 * 31 * 2)  # 2 GB as float32
    line = "hsqtool calibrate big.hdr --dark 0 | hsqtool convert --bin 50 -o o.h5"
    peak = f"import os, resource as r; os.system('{line}'); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    assert int(shell(f'{sys.executable} -c "{peak}"').stdout) < 300_000 and load_h5("o.h5").shape == (80, 80, 31)
