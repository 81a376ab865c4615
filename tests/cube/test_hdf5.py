import itertools
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import load_h5, refused, shell

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.formats.hdf5.write import frame
from hsqtool.cube.meta import Meta
from hsqtool.cube.model import ModelFile, read_model, write_model
from hsqtool.cube.reader import open_cube
from hsqtool.cube.writer import write_cube

DATA = np.arange(6 * 5 * 4, dtype="f4").reshape(6, 5, 4)


def save(userblock_size=None, **datasets):
    with h5py.File("x.h5", "w", userblock_size=userblock_size) as file:
        for name, value in datasets.items():
            file.create_dataset(name, **value) if isinstance(value, dict) else file.__setitem__(name, value)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 3, 2), "compression": "gzip"}, {"dtype": ">f8"}])
def test_any_order_and_storage(order, storage, monkeypatch):
    monkeypatch.setattr("hsqtool.cube.layout.TILE_BYTES", 100)
    save(**{"scan/cube": {"data": DATA.transpose(order), **storage}})
    cube = open_cube("x.h5", axes=",".join(("row", "column", "band")[axis] for axis in order))
    np.testing.assert_array_equal(cube.read(), DATA)
    np.testing.assert_array_equal(cube.read(3, 5), DATA[3:5])


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_band_chunks(compression):
    save(data={"data": DATA, "chunks": (6, 5, 1), "compression": compression})
    np.testing.assert_array_equal(open_cube("x.h5").read(1, 4), DATA[1:4])


def test_wavelengths_show_which_axis_is_the_bands():
    save(cube=DATA.transpose(2, 0, 1), Wavelength=[0.4, 0.5, 0.6, 0.7])
    cube = open_cube("x.h5")
    np.testing.assert_array_equal(cube.read(), DATA)
    np.testing.assert_allclose(cube.meta.wavelength_nm, [400, 500, 600, 700])


def test_a_matlab_user_block():
    save(userblock_size=512, cube=DATA.T)
    with h5py.File("x.h5", "a") as file:
        file["cube"].attrs["MATLAB_class"] = "single"
    with open("x.h5", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    np.testing.assert_array_equal(open_cube("x.h5").read(), DATA)


def test_frames():
    save(data=np.stack([DATA, 2 * DATA]))
    np.testing.assert_array_equal(open_cube("x.h5", axes="fyxb", frame=1).read(), 2 * DATA)
    with pytest.raises(DataError, match="2 frames"):
        open_cube("x.h5", axes="fyxb")


@pytest.mark.parametrize(
    ("datasets", "options", "message"),
    [
        ({"a": DATA, "b": DATA}, {}, "--dataset.*/a.*/b"),
        ({"a": DATA}, {"dataset": "c"}, "no numeric dataset c"),
        ({"a": DATA}, {"axes": "row,row,band"}, "each of its 3 axes once"),
        ({"a": DATA[:4, :4], "wavelength": [400, 500, 600, 700]}, {}, "could be the bands"),
        ({"data": h5py.ExternalLink("other.h5", "data")}, {}, "another file"),
        ({"data": {"shape": (2, 2, 2), "dtype": "u1", "external": [("other.bin", 0, 8)]}}, {}, "another file"),
        ({"data": {"shape": (10**6, 10**5, 31), "dtype": "f4", "chunks": True}}, {}, "limits"),
        ({"data": {"shape": (10**5, 10**4, 31), "dtype": "f4", "chunks": True}}, {}, "claims 124.0 GB"),
        ({"data": {"shape": (2, 2, 2), "dtype": "f4"}}, {}, "never written"),
        ({"data": np.zeros((0, 2, 2))}, {}, "empty"),
    ],
)
def test_refusals(datasets, options, message):
    save(**datasets)
    with pytest.raises(DataError, match=f"^x.h5: .*{message}"):
        open_cube("x.h5", **options)


def test_a_damaged_heap_does_not_hang_the_library():
    write_cube(Cube.from_array(DATA, Meta(units="counts")), "x.h5")
    write_model(ModelFile("dualband", {}), "model.h5")
    for path, read in (("x.h5", open_cube), ("model.h5", read_model)):
        content = bytearray(Path(path).read_bytes())
        first_object = content.index(b"GCOL") + 16
        content[first_object : first_object + 16] = bytes(16)
        Path(path).write_bytes(content)
        with pytest.raises(DataError, match=rf"^{path}: damaged.*heap"):
            read(path)
    assert "heap" in refused("cat x.h5 | hsqtool info")


def test_an_error_that_is_never_collected_does_not_crash_the_exit():
    write_cube(Cube.from_array(DATA, Meta(units="counts")), "x.h5")
    Path("x.h5").write_bytes(Path("x.h5").read_bytes()[:-1])
    program = """
import gc
from hsqtool.cube.errors import DataError
from hsqtool.cube.reader import open_cube
try:
    open_cube("x.h5")
except DataError as error:
    error.cycle = error
    print(error)
gc.freeze()  # as a command does at its end
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "cut short" in done.stdout) == (0, True)


def test_a_seek_to_a_damaged_offset_is_damage():
    Path("x.npz").touch()
    with pytest.raises(DataError, match="damaged"), reading("x.npz", "NumPy"), open("x.npz", "rb") as file:
        file.seek(-1)


def test_a_later_format_is_refused():
    save(data=DATA)
    with h5py.File("x.h5", "a") as file:
        file.attrs["hsqtool_format"] = 2
    with pytest.raises(DataError, match="upgrade"):
        open_cube("x.h5")


def test_another_programs_attributes():
    save(data=DATA)
    with h5py.File("x.h5", "a") as file:
        file.attrs.update(gain="high", standard="NIST")
        file["data"].attrs.update(_FillValue=3, scale_factor=0.5)
    assert open_cube("x.h5").meta.gain is None
    np.testing.assert_array_equal(open_cube("x.h5").read(), np.where(DATA == 3, np.nan, DATA / 2))


def test_a_virtual_dataset_is_refused():
    layout = h5py.VirtualLayout(DATA.shape, "f4")
    layout[:] = h5py.VirtualSource("other.h5", "data", DATA.shape)
    with h5py.File("x.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    with pytest.raises(DataError, match="another file"):
        open_cube("x.h5")


@given(st.lists(st.integers(1, 400), max_size=4), st.integers(0, 3000), st.booleans())
def test_a_header_of_any_size_passes_through_a_pipe(extras, letters, labelled):
    extra = {f"e{index}": np.arange(size, dtype=float) for index, size in enumerate(extras)}
    meta = Meta(extra=extra, row_label={"name": list("abcdef")} if labelled else {}, history=({"x": "y" * letters},))
    before, after = frame(Cube.from_array(DATA, meta))
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(before + DATA.tobytes() + after)
    with open(reading, "rb"):
        np.testing.assert_array_equal(open_cube(f"/dev/fd/{reading}").load(), DATA)


def test_metadata_too_large_for_an_attribute():
    axis = np.linspace(400, 800, 20_000)
    write_cube(Cube.from_array(np.ones((1, 1, len(axis))), Meta(wavelength_nm=axis, extra={"a": axis})), "x.h5")
    shell("cat x.h5 | hsqtool convert > y.h5")
    assert np.array_equal(load_h5("y.h5", "wavelength_nm"), axis) and np.array_equal(load_h5("y.h5", "extra/a"), axis)
