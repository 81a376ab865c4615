"""The rules that every command shares, on real processes."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from support import ENVIRONMENT, ROOT, load_h5, refused, save_envi, shell

from hsqtool.cli._manual import pages
from hsqtool.cube.core import Cube
from hsqtool.cube.model import ModelFile, write_model
from hsqtool.cube.writer import write_cube


@pytest.fixture
def data(rng):
    """Several blocks' worth, as raw.hdr from a camera and as our own a.h5."""
    counts = rng.integers(0, 60000, (300, 256, 31), "u2")
    save_envi("raw", counts)
    write_cube(Cube.from_array(counts), "a.h5")
    return counts


def test_help_imports_no_numerical_library():
    probe = "import sys, hsqtool.cli\ntry: hsqtool.cli.main()\nfinally: print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe, "--help"], text=True).split()
    assert "hsqtool.cli.train" in loaded
    assert not {"numpy", "scipy", "h5py", "numba", "torch", "matplotlib", "tifffile", "spectral"} & set(loaded)


def test_man_pages_are_current():
    assert {path.name: path.read_text() for path in (ROOT / "man").iterdir()} == pages(), "run 'make man'"


def test_a_stream_is_an_hdf5_file_with_history(data):
    shell("hsqtool convert raw.hdr | tee tee.h5 | hsqtool convert --rows 100:200 --columns :9 > out.h5")
    np.testing.assert_array_equal(load_h5("tee.h5"), data)
    np.testing.assert_array_equal(load_h5("out.h5"), data[100:200, :9])
    facts = json.loads(shell("hsqtool info --json < out.h5").stdout)
    assert (facts["shape"], facts["wavelength_nm"][0], facts["first_row"]) == ([100, 9, 31], 420, 100)
    assert [step["inputs"] for step in facts["history"]] == [["raw.hdr", "raw.img"], ["standard input"]]


def test_rows_flow_before_the_input_ends(data):
    start = Path("a.h5").read_bytes()[:-1000]
    command = ["hsqtool", "convert", "--threads", "1"]
    with (
        open("out", "wb") as out,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, env=ENVIRONMENT) as process,
    ):
        process.stdin.write(start)
        process.stdin.flush()
        wait_for(lambda: Path("out").stat().st_size > len(start) // 2)
    assert process.returncode == 1


def test_other_formats_on_a_pipe(data):
    with h5py.File("z.h5", "w") as file:
        file.create_dataset("cube", data=data[:9], compression="gzip")
    tifffile.imwrite("z.tif", data[:9].transpose(2, 0, 1))
    for name in ("z.h5", "z.tif"):
        shell(f"cat {name} | hsqtool convert -o out.h5")
        np.testing.assert_array_equal(load_h5("out.h5"), data[:9])
    text = shell(r"printf '400;1,5\n410;2\n' | hsqtool convert | hsqtool convert --format csv").stdout
    assert text == "wavelength_nm,spectrum_0\n400.0,1.5\n410.0,2.0\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("head -c 100 a.h5 | hsqtool convert -o out.h5", "cut short"),
        ("head -c -1 a.h5 | hsqtool convert --rows :2 -o out.hdr", "cut short"),
        ("head -c -1 a.h5 | hsqtool convert -o out.tif", "cut short"),
        ("hsqtool convert -o out.h5 < <(cat a.h5 a.h5)", "more data"),
        ("hsqtool convert -o out.h5", "is empty"),
        ("hsqtool convert absent.h5 -o out.h5", "absent.h5: No such file"),
        ("hsqtool convert a.h5 -o raw.hdr", "not a result"),
        ("hsqtool convert a.h5 -o out.h5 --report raw.img", "ENVI cube"),
        ("hsqtool convert -o ./a.h5 < a.h5", "an input"),
        ("hsqtool convert a.h5 -o model.h5", "a model"),
        ("hsqtool convert model.h5 -o out.h5", "is a model"),
        ("hsqtool convert a.h5 -o out.png", "extension"),
        ("hsqtool convert a.h5 -o absent/out.h5", "does not exist"),
        ("hsqtool convert a.h5 --saturation-level 1e-9 --bin 8 -o out.h5", "no value"),
        ("hsqtool convert a.h5 --saturation-level 59000 --bin 2 --max-invalid 1% -o out.h5", "over --max-invalid"),
        ("hsqtool convert a.h5 --saturation-level 1e-9 --bin 8 | hsqtool convert -o out.h5", "cut short"),
        ("ulimit -f 100; hsqtool convert raw.hdr -o a.h5", "a.h5: File too large"),
    ],
)
def test_failures_change_nothing(data, command, message):
    write_model(ModelFile("any", {}), "model.h5")
    assert message in refused(command)


@pytest.mark.parametrize("options", ["-o ''", "--rows 5", "--bin 0", "-o b.h5 --report b.h5", "--report -"])
def test_usage_errors(data, options):
    assert "Error" in refused(f"hsqtool convert a.h5 {options}", 2)


def test_results_are_replaced_and_force_replaces_anything(data):
    for suffix in ("h5", "hdr", "tif"):
        shell(f"hsqtool convert a.h5 --rows :2 -o b.{suffix} && hsqtool convert a.h5 --rows :3 -o b.{suffix}")
    shell("hsqtool convert raw.hdr --rows :3 -o raw.hdr --force")
    assert Path("raw.img").read_bytes() == Path("b.img").read_bytes() == data[:3].tobytes()


def test_a_closed_pipe_is_quiet(data):
    assert shell("hsqtool convert a.h5 | head -c 1 > /dev/null", 141).stderr == ""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_no_temporary_file(data, sent, status):
    before = set(Path().iterdir())
    command = ["env", "--default-signal", "hsqtool", "convert", "-o", "out.h5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=ENVIRONMENT) as process:
        process.stdin.write(Path("a.h5").read_bytes()[:-1000])
        process.stdin.flush()
        wait_for(lambda: set(Path().iterdir()) != before)
        process.send_signal(sent)
        assert process.wait() == status
    assert set(Path().iterdir()) == before


def test_info_counts():
    save_envi("x", np.float32([[[1, np.nan, 5000, np.inf]]]))
    facts = json.loads(shell("hsqtool info x.hdr --json --saturation-level 4095").stdout)
    assert [facts[key] for key in ("invalid", "saturated", "minimum", "maximum")] == [2, 1, 1, 5000]
    assert "1 rows x 1 columns x 4 bands" in shell("hsqtool info x.img").stdout


def test_convert_sets_selects_and_resamples_bands(data):
    shell("hsqtool convert a.h5 --wavelengths-nm 420:720:10 --range-nm 500:600 --bands 8:,0 -o b.h5")
    np.testing.assert_array_equal(load_h5("b.h5"), data[..., 8:19])
    shell("hsqtool convert b.h5 --resample-nm 505,510 -o c.h5")
    np.testing.assert_allclose(load_h5("c.h5"), np.stack([data[..., 8:10].mean(2), data[..., 9]], 2), rtol=1e-6)


def test_only_info_and_salvage_open_an_incomplete_acquisition(data):
    with h5py.File("scan.h5", "w") as file:
        file.attrs.update(hsqtool_format=1, history='[{"command": "acquire"}]', complete=0, finished_bands=2)
        file["wavelength_nm"] = [500, 510, 520]
        file.create_dataset("data", (300, 256, 3), "u2", chunks=(300, 256, 1))[..., :2] = data[..., :2]
    assert "--salvage" in refused("hsqtool calibrate scan.h5 --dark 0 -o out.h5")
    assert "an acquisition" in refused("hsqtool convert a.h5 -o scan.h5")
    assert "2 of 3 bands were finished" in shell("hsqtool info scan.h5").stdout
    shell("hsqtool convert scan.h5 --salvage -o out.h5")
    np.testing.assert_array_equal(load_h5("out.h5"), data[..., :2])
    assert load_h5("out.h5", "wavelength_nm").tolist() == [500, 510]
