"""Long manifests, and outputs that must not cost the user a file."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from studies import hsq
from support import load_h5, refused, save_envi, shell

from hsqtool import Cube, DataError, Meta, open_cube, read_series, write_cube, write_table
from hsqtool.cube.output.acquisition import AcquisitionWriter


def write_series(count):
    """Write cubes of three kinds, two of which are decoded by way of a temporary file, and their manifest."""
    names = []
    for index in range(count):
        values = np.full((2, 2, 1), index, "f4")
        names.append(f"c{index}.{('hdr', 'tif', 'h5')[index % 3]}")
        if index % 3 == 0:
            save_envi(f"c{index}", values, None)
        elif index % 3 == 1:
            tifffile.imwrite(names[-1], values[..., 0], compression="zlib")
        else:
            with h5py.File(names[-1], "w") as file:
                file.create_dataset("data", data=values, compression="gzip")
    Path("m.csv").write_text("\n".join(["cube", *names]))


def test_a_manifest_may_list_more_files_than_can_be_open():
    write_series(150)
    shell("ulimit -n 40; hsqtool convert m.csv --stack rows -o all.h5")
    np.testing.assert_array_equal(load_h5("all.h5")[::2, 0, 0], np.arange(150))


def test_a_manifest_lists_its_folder_once(monkeypatch):
    write_series(12)
    listed, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda folder: listed.append(folder) or iterdir(folder))
    assert len(read_series("m.csv")) == 12 and len(listed) == 1


def test_a_listed_file_that_is_replaced_is_not_read_as_the_old_one():
    write_series(1)
    (member,) = read_series("m.csv")
    Path("new").write_bytes(bytes(16))
    os.replace("new", "c0.img")
    with pytest.raises(DataError, match="replaced"):
        member.cube.load()


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_an_open_file_is_added_to(name):
    write_cube(Cube.from_array([[1.0]]), "a.h5")
    shell(f"(echo before; hsqtool convert a.h5 --format csv -o {name}; echo after) > all.csv")
    assert Path("all.csv").read_text().split() == ["before", "band,spectrum_0", "0,1.0", "after"]


def test_the_data_of_an_envi_result_is_no_other_output():
    write_cube(Cube.from_array([[1.0]]), "a.h5")
    assert "two outputs" in refused("hsqtool convert a.h5 -o b.hdr --report b.img", 2)


@pytest.mark.parametrize("line", ["view a.hdr -o a.html", *(f"plot a.hdr -o a.{kind}" for kind in ("pdf", "svg"))])
def test_a_figure_is_replaced_even_if_it_is_named_as_an_envi_cube(line):
    write_cube(Cube.from_array(np.ones((4, 4, 1))), "a.hdr")
    hsq(line, line)


@pytest.mark.parametrize("report", ["a.out", "b.h5", "b.hdr", "b.tif"])
def test_a_report_is_replaced_whatever_its_name(report):
    write_cube(Cube.from_array(np.ones((4, 4, 1))), "in.h5")
    hsq(f"convert in.h5 -o a.hdr --report {report}", f"convert in.h5 --bin 2 -o a.hdr --report {report}")
    assert json.loads(Path(report).read_text())["shape"] == [2, 2, 1]


def test_another_programs_pdf_is_kept():
    Path("paper.pdf").write_bytes(b"%PDF-1.4\n<< /Creator (Writer) >>\n")
    assert "is kept" in refused("hsqtool plot a.h5 -o paper.pdf")


def test_the_manifest_of_an_acquisition_is_kept_and_any_other_replaced():
    write_table([{"cube": "scan.h5"}], "manifest.csv")
    write_table([{"cube": "scan.h5", "time_min": 3}], "manifest.csv")
    writer = AcquisitionWriter("scan.h5", (1, 1, 1), "u2", Meta(history=[{"command": "acquire"}]), by_rows=False)
    writer.append(np.ones((1, 1), "u2"))
    writer.close()
    with pytest.raises(DataError, match="manifest of an acquisition"):
        write_table([{"mean": 1}], "manifest.csv")


def test_envi_reflectance_gains_are_applied():
    more = "data reflectance gain values = {0.01}\ndata reflectance offset values = {-0.5}"
    save_envi("a", np.full((1, 1, 1), 100, "u2"), more=more)
    assert open_cube("a.hdr").load().item() == pytest.approx(0.5)
