"""CZI files from Zeiss's writer, and LIF and ND2 files from `vendor_files`."""

import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from support import PUBLIC_DATA, needs_public_data
from vendor_files import write_lif, write_nd2

from hsqtool.cube.errors import DataError
from hsqtool.cube.reader import AS_STATED, open_cube

STACK = np.arange(3 * 6 * 8, dtype="u2").reshape(3, 6, 8)
CUBE = STACK.transpose(1, 2, 0)

HAS_CZI = sys.version_info < (3, 14)  # as in the microscopy extra
needs_czi = pytest.mark.skipif(not HAS_CZI, reason="pylibCZIrw has no wheel for this Python")
if HAS_CZI:
    from pylibCZIrw import czi


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("hsqtool.cube.layout.TILE_BYTES", 100)


def write_czi(places, names=("a", "b", "c")):
    """Write STACK, plus 1,000 for each place before, at each ``(left, top), plane, scene``."""
    with czi.create_czi("x.czi") as file:
        for count, (location, plane, scene) in enumerate(places):
            for band, image in enumerate(STACK):
                file.write(image + np.uint16(1000 * count), location, plane | {"C": band}, scene=scene)
        file.write_metadata(channel_names=dict(enumerate(names)))


@needs_czi
def test_czi_frames_and_wavelengths_in_names():
    write_czi([((-3, 5), {"T": time}, 0) for time in range(2)], ["500", "510", "520"])
    cube = open_cube("x.czi", frame=1)
    np.testing.assert_array_equal(cube.read(), CUBE + 1000, strict=True)
    assert cube.meta.wavelength_nm.tolist() == [500, 510, 520]
    assert open_cube("x.czi", axes="band,frame,row,column", frame=2).read()[0, 0].tolist() == [96, 1096]


@needs_czi
def test_czi_channel_settings():
    write_czi([((0, 0), {}, 0)])
    channels = "".join(
        f'<Channel Id="Channel:{band}" Name="Ch{band}"><ExposureTime>25000000</ExposureTime>'
        f"<ExcitationWavelength>405</ExcitationWavelength><EmissionWavelength>600</EmissionWavelength>"
        f"<DetectionWavelength><Ranges>{nm - 4.5}-{nm + 4.5}</Ranges></DetectionWavelength></Channel>"
        for band, nm in enumerate([500, 510, 520])
    )
    image = f"<ComponentBitCount>12</ComponentBitCount><Dimensions><Channels>{channels}</Channels></Dimensions>"
    with czi.edit_czi("x.czi") as file, file.edit_session() as metadata:
        metadata.set_xml(
            f"<ImageDocument><Metadata><Information><Image>{image}</Image></Information></Metadata></ImageDocument>"
        )
    stated = open_cube("x.czi").meta.to_json()
    assert (stated["wavelength_nm"], stated["fwhm_nm"]) == ([500, 510, 520], [9] * 3)
    assert (stated["excitation_nm"], stated["exposure_ms"], stated["saturation_level"]) == ([405] * 3, [25] * 3, 4095)


@needs_czi
def test_czi_scenes_and_the_gaps_of_a_mosaic():
    write_czi([((0, 0), {}, 0), ((8, 0), {}, 0), ((100, 0), {}, 1), ((108, 6), {}, 1)])
    with pytest.raises(DataError, match="--dataset"):
        open_cube("x.czi")
    np.testing.assert_array_equal(open_cube("x.czi", dataset="0").read(), np.hstack([CUBE, CUBE + 1000]), strict=True)
    gap = np.full(CUBE.shape, np.nan)
    expected = np.vstack([np.hstack([CUBE + 2000, gap]), np.hstack([gap, CUBE + 3000])])
    np.testing.assert_array_equal(open_cube("x.czi", dataset="1").load(), expected)


@needs_czi
def test_czi_pixel_size():
    with czi.create_czi("x.czi") as file:
        file.write(STACK[0])
        file.write_metadata(scale_x=2e-7, scale_y=2e-7)
    assert open_cube("x.czi").meta.pixel_size_mm == 2e-4


@needs_czi
def test_czi_colours():
    with czi.create_czi("x.czi") as file:
        file.write(np.ascontiguousarray(CUBE[..., ::-1]))
    np.testing.assert_array_equal(open_cube("x.czi").read(), CUBE)


@pytest.mark.parametrize(("dimension", "key"), [(5, "wavelength_nm"), (9, "excitation_nm")])
def test_lif_sweeps(dimension, key):
    write_lif("x.lif", STACK, channels=1, dimension=dimension)
    cube = open_cube("x.lif")
    np.testing.assert_array_equal(cube.read(), CUBE)
    assert (getattr(cube.meta, key).tolist(), cube.meta.saturation_level) == ([500, 510, 520], 4095)


def test_lif_channels_of_a_camera():
    channels = "".join(f'<WideFieldChannelInfo ExposureTime="{seconds}"/>' for seconds in (0.01, 0.5, 2))
    write_lif(
        "x.lif", STACK, channels=3, attachment=f"<ATLCameraSettingDefinition>{channels}</ATLCameraSettingDefinition>"
    )
    cube = open_cube("x.lif")
    np.testing.assert_array_equal(cube.read(), CUBE)
    assert cube.meta.exposure_ms.tolist() == [10, 500, 2000]


@needs_public_data
def test_a_real_lif():
    import liffile

    path = PUBLIC_DATA / "vendor-binaries/sweep.lif"
    cube = open_cube(path, dataset="x_y_z_t_lambdaEmi", frame=14)
    np.testing.assert_array_equal(cube.read(), liffile.imread(path, image=2)[1, :, 3].transpose(1, 2, 0))
    assert cube.meta.wavelength_nm.tolist() == [552.5 + 5 * step for step in range(10)]  # windows of 550-555 to 595-600


def test_nd2():
    write_nd2("x.nd2", [CUBE, CUBE + 1], planned=3)
    cube = open_cube("x.nd2", frame=1)
    np.testing.assert_array_equal(cube.read(), CUBE + 1)
    stated = cube.meta.to_json()
    assert (stated["wavelength_nm"], stated["exposure_ms"]) == ([500, 510, 520], [10, 11, 12])
    assert (stated["band_name"][0], stated["saturation_level"]) == ("dye 500", 4095)
    with pytest.raises(DataError, match="stopped after 2 images"):
        open_cube("x.nd2", frame=2).read()


def test_a_file_is_not_opened_again_for_each_frame(monkeypatch):
    import nd2

    write_nd2("x.nd2", [CUBE + time for time in range(8)], planned=8)
    frames = AS_STATED.open_frames("x.nd2")
    monkeypatch.setattr(nd2, "ND2File", opener := Mock(wraps=nd2.ND2File))
    np.testing.assert_array_equal([frame.read() for frame in frames], [CUBE + time for time in range(8)])
    assert opener.call_count == 2


def test_a_lost_nd2_frame_is_not_a_black_one():
    write_nd2("x.nd2", [0 * CUBE, CUBE], planned=2)
    Path("x.nd2").write_bytes(Path("x.nd2").read_bytes().replace(b"ImageDataSeq|1!", b"ImageDataSeq|7!"))
    assert not open_cube("x.nd2", frame=0).read().any()
    with pytest.raises(DataError, match="image 1 is missing"):
        open_cube("x.nd2", frame=1).read()


@pytest.mark.parametrize(("is_calibrated", "size_mm"), [(True, 0.00065), (False, None)])
def test_nd2_pixel_size(is_calibrated, size_mm):
    write_nd2("x.nd2", [CUBE], planned=1, is_calibrated=is_calibrated)
    assert open_cube("x.nd2").meta.pixel_size_mm == size_mm


WRITERS = {
    "x.czi": lambda: write_czi([((0, 0), {}, 0)]),
    "x.lif": lambda: write_lif("x.lif", STACK, channels=3),
    "x.nd2": lambda: write_nd2("x.nd2", [CUBE], planned=1),
}


@pytest.mark.parametrize("name", [pytest.param("x.czi", marks=needs_czi), "x.lif", "x.nd2"])
def test_a_cut_file(name):
    WRITERS[name]()
    Path(name).write_bytes(Path(name).read_bytes()[:-200] if name != "x.czi" else Path(name).read_bytes()[:1500])
    with pytest.raises(DataError, match=r"cut short|fewer values"):
        open_cube(name).read()


WITHOUT_CZI = r'pip install "liffile>=[\d.]+" "nd2>=[\d.]+"'
WITH_CZI = WITHOUT_CZI + r' "pylibczirw>=[\d.]+"'


@pytest.mark.parametrize(
    ("name", "module", "python_version", "advice"),
    [
        ("x.czi", "pylibCZIrw.czi", "3.13", WITH_CZI),
        ("x.lif", "liffile", "3.13", WITH_CZI),
        ("x.nd2", "nd2", "3.13", WITH_CZI),
        ("x.czi", "pylibCZIrw.czi", "3.14", "no ready-made build for Python 3.14; .* under Python 3.13"),
        ("x.lif", "liffile", "3.14", WITHOUT_CZI),
        ("x.nd2", "nd2", "3.14", WITHOUT_CZI),
    ],
)
def test_a_missing_library_gets_advice_that_works(name, module, python_version, advice, monkeypatch):
    if name == "x.czi":
        Path(name).write_bytes(b"ZISRAWFILE".ljust(1024, b"\0"))  # the format's signature, which needs no library
    else:
        WRITERS[name]()
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr("sysconfig.get_python_version", lambda: python_version)
    with pytest.raises(DataError, match=rf"^{name}: .*needs {module}.*{advice}$"):
        open_cube(name)
