import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PUBLIC_DATA, needs_public_data

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import InputFile
from hsqtool.cube.reader import open_cube
from hsqtool.cube.writer import write_cube

DATA = np.arange(24, dtype="<u2").reshape(2, 4, 3)
HEADER = "ENVI\nsamples = 4\nlines = 2\nbands = 3\ndata type = 12\ninterleave = bip\nbyte order = 0\n"


def pair(more="", old="", new="", data=DATA, name="x.img"):
    Path("x.hdr").write_bytes((HEADER.replace(old, new) + more).encode())
    Path(name).write_bytes(data.tobytes())
    return open_cube("x.hdr")


@pytest.mark.parametrize(
    ("word", "axes"), [("Bil", (0, 2, 1)), ("BSQ", (2, 0, 1)), ("bil ; c", (0, 2, 1)), ("{Bip}", (0, 1, 2))]
)
def test_interleaves(word, axes):
    cube = pair(old="bip", new=word, data=DATA.transpose(axes))
    np.testing.assert_array_equal(cube.read(), DATA)
    np.testing.assert_array_equal(cube.read(1, 2), DATA[1:])


def test_big_endian_values_after_an_offset_become_native():
    cube = pair("header  offset = 4\n", "order = 0", "order = 1", np.r_[9, 9, DATA.ravel()].astype(">u2"))
    assert cube.read().dtype.isnative
    np.testing.assert_array_equal(cube.read(), DATA)


@pytest.mark.parametrize(
    "text",
    [
        "wavelength = {400.5, 500, 600}",
        "Wavelength =\n{\n400.5,\n  ; remark\n500,600,\n} ; done\nsensor = x",
        "wavelength = {400.5 500 600}",
        "wavelength = {400,5, 500,0, 600,0}",
        "wavelength = {400,5; 500; 600}",
        "wavelength = {0.4005, 0.5, 0.6}\nwavelength units = Micrometers",
        "wavelength = {0.4005, 0.5, 0.6}",
        "band names = {400.5 nm, 500 nm, 600 nm}",
        "description = {a {b}\nbands = 7\n}\n  ; bands = 9\nwavelength = {400.5,500,600}\nlines = 2",
    ],
)
def test_wavelength_spellings(text):
    assert pair(text).meta.wavelength_nm.tolist() == [400.5, 500, 600]


@pytest.mark.parametrize(
    ("old", "new"), [("ENVI", "\ufeff\nenvi"), ("\n", "\r"), ("= 3", "= 3.0 ; n"), ("byte order = 0\n", "")]
)
def test_harmless_variants(old, new):
    np.testing.assert_array_equal(pair(old=old, new=new).read(), DATA)


@pytest.mark.parametrize(
    ("more", "old", "new", "message"),
    [
        ("", "bip", "zigzag", "interleave"),
        ("", "order = 0", "order = 2", "byte order"),
        ("", "type = 12", "type = 6", "data type"),
        ("", "type = 12", "type = 4", "96 bytes.*48"),
        ("", "type = 12", "type = 1", "24 bytes.*48"),
        ("", "lines = 2", "lines = 99999999999999", "limits"),
        ("", "lines = 2", "lines = 0", "empty"),
        ("bands = 4", "", "", "twice"),
        ("wavelength = 635", "", "", "1 values"),
        ("wavelength = {1, 2", "", "", "never closed"),
        ("reflectance scale factor = 0", "", "", "above zero"),
        ("file compression = 1", "", "", "compression"),
    ],
)
def test_refusals(more, old, new, message):
    with pytest.raises(DataError, match=message):
        pair(more, old, new)


def test_scales_are_applied_once():
    cube = pair(
        "reflectance scale factor = 10\ndata gain values = {1,2,1}\n"
        "data offset values = {0,5,0}\nbbl = {1,1,0}\ndata ignore value = 3"
    )
    want = np.where(DATA == 3, np.nan, (DATA * [1, 2, np.nan] + [0, 5, 0]) / 10)
    write_cube(cube, "y.hdr")
    np.testing.assert_allclose(open_cube("y.hdr").read(), want, rtol=1e-6)


def test_the_pair_is_found_from_either_file_and_never_guessed():
    Path("x.img").write_bytes(b"stale")
    np.testing.assert_array_equal(pair(name="x.Vendor").read(), DATA)
    Path("x.img").write_bytes(bytes(48))
    with pytest.raises(DataError, match="both"):
        open_cube("x.hdr")
    np.testing.assert_array_equal(open_cube("x.Vendor").read(), DATA)


def test_forcing_over_an_extensionless_pair_leaves_no_old_data():
    write_cube(Cube.from_array(pair(name="x").read() + 1), "x.hdr", force=True)
    np.testing.assert_array_equal(open_cube("x.hdr").read(), DATA + 1)
    assert sorted(path.name for path in Path().iterdir()) == ["x", "x.hdr"]


KEYS = [
    "lines",
    "wavelength",
    "fwhm",
    "bbl",
    "band names",
    "tint",
    "hsqtool metadata",
    "data ignore value",
    "description",
]


@given(st.lists(st.tuples(st.sampled_from(KEYS), st.text("{},;.-e 0123\n", max_size=12)), max_size=4))
def test_any_header_is_read_or_refused(fields):
    with contextlib.suppress(DataError):
        assert pair("".join(f"{key} = {value}\n" for key, value in fields)).load().shape == (2, 4, 3)


@needs_public_data
def test_real_headers():
    corn = open_cube(PUBLIC_DATA / "envi-headers/plantcv_corn_kernel/corn-kernel-hyperspectral.hdr")
    stored = np.fromfile(PUBLIC_DATA / "envi-headers/plantcv_corn_kernel/corn-kernel-hyperspectral.raw", "<u2")
    np.testing.assert_array_equal(corn.read(), stored.reshape(31, 580, 43).transpose(0, 2, 1))
    assert open_cube(PUBLIC_DATA / "envi-headers/speclib_berlin/library_berlin.sli").shape == (75, 1, 177)
    assert open_cube(PUBLIC_DATA / "envi-headers/ftir_wavenumbers/example2.hdr").meta.wavelength_nm is None


def test_chosen_planes_are_read_without_the_others(monkeypatch):
    pair(old="bip", new="bsq", data=DATA.transpose(2, 0, 1).copy())
    cube = open_cube("x.hdr")
    sizes = []
    read_at = InputFile.read_at
    monkeypatch.setattr(InputFile, "read_at", lambda file, at, to: sizes.append(len(to)) or read_at(file, at, to))
    np.testing.assert_array_equal(cube.select_bands([-1, 0]).read(), DATA[..., [2, 0]])
    assert sum(sizes) == DATA[..., :2].nbytes
