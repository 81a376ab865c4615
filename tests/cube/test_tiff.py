import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import PUBLIC_DATA, needs_public_data

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.reader import AS_STATED, open_cube
from hsqtool.cube.writer import write_cube

STACK = np.arange(5 * 40 * 35, dtype="u2").reshape(5, 40, 35)
CUBE = STACK.transpose(1, 2, 0)
NM = [500, 510, 520, 530, 540]


@pytest.mark.parametrize(
    "coding", [{}, {"byteorder": ">"}, {"compression": "lzw", "rowsperstrip": 7}, {"tile": (16, 16)}]
)
@pytest.mark.parametrize("planar", [None, "separate", "contig"])
def test_storage(coding, planar, monkeypatch):
    monkeypatch.setattr("hsqtool.cube.layout.TILE_BYTES", 1500)
    tifffile.imwrite(
        "x.tif", CUBE if planar == "contig" else STACK, photometric="minisblack", planarconfig=planar, **coding
    )
    np.testing.assert_array_equal(open_cube("x.tif").read(), CUBE)
    np.testing.assert_array_equal(open_cube("x.tif").read(15, 33), CUBE[15:33])


def test_a_stack_written_page_by_page():
    for plane in STACK:
        tifffile.imwrite("x.tif", plane, append=True)
    np.testing.assert_array_equal(open_cube("x.tif").read(), CUBE)


def test_a_row_column_band_array_saved_as_pages():
    tifffile.imwrite("x.tif", CUBE)
    np.testing.assert_array_equal(open_cube("x.tif", axes="row,column,band").read(), CUBE)


def test_ome():
    channels = {"EmissionWavelength": NM, "EmissionWavelengthUnit": ["nm"] * 5}
    metadata = {"axes": "CYX", "Channel": channels, "Plane": {"ExposureTime": [0.2] * 5}}
    tifffile.imwrite("x.ome.tif", STACK, metadata=metadata)
    cube = open_cube("x.ome.tif")
    np.testing.assert_array_equal(cube.read(), CUBE)
    assert (cube.meta.wavelength_nm.tolist(), cube.meta.exposure_ms.tolist()) == (NM, [200] * 5)


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej(truncate):
    tifffile.imwrite("x.tif", STACK, imagej=True, truncate=truncate, metadata={"Labels": [f"{nm} nm" for nm in NM]})
    cube = open_cube("x.tif")
    np.testing.assert_array_equal(cube.read(), CUBE)
    assert cube.meta.wavelength_nm.tolist() == NM


@pytest.mark.parametrize("axes", ["TCYX", "CTYX"])
def test_frames(axes):
    tifffile.imwrite("x.ome.tif", np.stack([STACK, STACK + 1], axes.index("T")), metadata={"axes": axes})
    np.testing.assert_array_equal([frame.read() for frame in AS_STATED.open_frames("x.ome.tif")], [CUBE, CUBE + 1])


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None, "compression": "zlib"}])
@pytest.mark.parametrize("log_level", ["WARNING", "CRITICAL"])
def test_a_cut_file_is_refused(options, log_level, caplog):
    caplog.set_level(log_level, "tifffile")
    tifffile.imwrite("x.tif", STACK, **options)
    os.truncate("x.tif", os.path.getsize("x.tif") // 2)
    with pytest.raises(DataError, match="cut short"):
        open_cube("x.tif").read()


@pytest.mark.parametrize(
    ("names", "wavelengths"),
    [
        (["s650p5nm", "s660p0nm", "s670p2nm", "s680nm", "s690nm"], [650.5, 660, 670.2, 680, 690]),
        (["650_5nm", "660_0nm", "670_2nm", "680_1nm", "690_3nm"], None),
        (["200ms_1", "400ms_2", "600ms_3", "800ms_4", "1000ms_5"], None),
        (["IMG_0231", "IMG_0232", "IMG_0234", "IMG_0235", "IMG_0236"], None),
        (["b8", "b9", "b10", "b11", "b12"], None),
        (["img1000", "img1001", "img1002", "img1003", "img1004"], None),
        (["405nm_980", "405nm_990", "405nm_1000", "405nm_1010", "405nm_1020"], [980, 990, 1000, 1010, 1020]),
        (["5_500nm", "4_501nm", "3_502.5nm", "2_503NM", "1_504nm"], [500, 501, 502.5, 503, 504]),
    ],
)
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_folders(names, wavelengths, compression):
    Path("scan").mkdir()
    Path("scan/notes.txt").write_text("not an image")
    for name, plane in zip(names, STACK, strict=True):
        tifffile.imwrite(f"scan/{name}.TIF", plane, compression=compression)
    cube = open_cube("scan")
    np.testing.assert_array_equal(cube.read(), CUBE)
    np.testing.assert_equal(cube.meta.wavelength_nm, wavelengths)
    tifffile.imwrite("scan/dark.tif", STACK[0])
    with pytest.raises(DataError, match="not one numbered series"):
        open_cube("scan")


@needs_public_data
def test_zeiss_and_gdal():
    path = PUBLIC_DATA / "lambda-5dye-lsm/spectral golgi.lsm"
    cube = open_cube(path)
    np.testing.assert_array_equal(cube.read(), tifffile.imread(path).transpose(1, 2, 0))
    assert cube.meta.wavelength_nm[[0, -1]].round().tolist() == [423, 693]
    assert open_cube(PUBLIC_DATA / "raw-dark-white-core/CORE_XYZ.tif").meta.wavelength_nm[0] == 560.84


def test_pages_that_form_a_loop_are_refused():
    tifffile.imwrite("x.tif", np.ones((2, 4, 5), "u2"), metadata=None)
    with tifffile.TiffFile("x.tif") as file:
        link, first = file.pages.next_page_offset, file.pages[0].offset
    with open("x.tif", "r+b") as file:
        file.seek(link)
        file.write(first.to_bytes(4, "little"))
    with pytest.raises(DataError, match="circular"):
        open_cube("x.tif")


@pytest.mark.parametrize(
    "description",
    [
        '{"shape": [10000000, 4, 5]}',
        '<?xml version="1.0"?><OME><Image><Pixels SizeX="5" SizeY="4" SizeC="1" SizeZ="1" SizeT="10000000"'
        ' DimensionOrder="XYCZT" Type="uint16"><TiffData/></Pixels></Image></OME>',
    ],
)
def test_a_claim_of_many_images_is_refused_before_they_are_listed(description):
    tifffile.imwrite("x.tif", np.ones((4, 5), "u2"), description=description, metadata=None)
    tracemalloc.start()
    with pytest.raises(DataError, match="images are missing"):
        open_cube("x.tif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_folder_keeps_what_its_files_say_of_the_whole_cube():
    """Without `divided_by`, calibrated values would be divided by their exposure again."""
    whole = {
        "quantity": "fluorescence",
        "units": "counts/ms",
        "divided_by": "exposure_ms",
        "binning": 4,
        "first_row": 8,
    }
    cube = Cube.from_array(CUBE.astype("f4"), Meta(wavelength_nm=NM, exposure_ms=[10] * 5, **whole))
    Path("scan").mkdir()
    for band, nm in enumerate(NM):
        write_cube(cube.select_bands([band]), f"scan/{nm}nm.tif")
    meta = open_cube("scan").meta
    assert {key: getattr(meta, key) for key in whole} == whole
    assert not meta.undivided()
    write_cube(cube.select_bands([0]).with_meta(divided_by=None), "scan/500nm.tif")
    with pytest.raises(DataError, match="calibrate them alike"):
        open_cube("scan")
