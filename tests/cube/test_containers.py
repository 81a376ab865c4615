"""Arrays as MATLAB, NumPy, netCDF, HyperSpy and TIVITA save them, written by their own libraries where one can."""

import contextlib
import itertools
import pickle
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import xarray

from hsqtool import Cube, DataError, Meta, ReadOptions, open_cube, write_cube
from hsqtool.cube.formats import _variables
from hsqtool.cube.output.acquisition import AcquisitionWriter

DATA = np.arange(6 * 5 * 4, dtype="f4").reshape(6, 5, 4)
NM = np.array([500.0, 510, 520, 530])
ORDERS = list(itertools.permutations(range(3)))
ENGINES = ["netcdf4", "h5netcdf", "scipy"]
pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # netCDF4's wheel says so on import


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr("hsqtool.cube.layout.TILE_BYTES", 100)


def assert_is_the_cube(cube, wavelength_nm=NM):
    np.testing.assert_array_equal(cube.load(), DATA)
    np.testing.assert_array_equal(cube.read(2, 5), DATA[2:5])
    np.testing.assert_equal(cube.meta.wavelength_nm, wavelength_nm)


def save_matlab_7_3(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = np.atleast_2d(value).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


SAVERS = {
    "x.mat": scipy.io.savemat,
    "packed.mat": lambda path, variables: scipy.io.savemat(path, variables, do_compression=True),
    "struct.mat": lambda path, variables: scipy.io.savemat(path, {"scan": variables}),
    "large.mat": save_matlab_7_3,
    "x.npz": lambda path, variables: np.savez(path, **variables),
    "packed.npz": lambda path, variables: np.savez_compressed(path, **variables),
}


@pytest.mark.parametrize("path", SAVERS)
@pytest.mark.parametrize("name", ["wavelength", "bands", "Lambda_nm"])
def test_wavelengths_show_the_bands(path, name):
    SAVERS[path](path, {"cube": DATA.transpose(2, 0, 1), name: NM, "factor": 3.0, "exposure_ms": 40.0})
    assert_is_the_cube(cube := open_cube(path))
    assert cube.meta.exposure_ms.tolist() == [40] * 4


@pytest.mark.parametrize("path", SAVERS)
@pytest.mark.parametrize("order", ORDERS)
def test_axes_are_named_as_their_program_shows_them(path, order):
    SAVERS[path](path, {"cube": DATA.transpose(order), "bands": np.arange(1.0, 5)})
    assert_is_the_cube(open_cube(path, axes="".join("yxb"[axis] for axis in order)), None)


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("layout", "CF")
def test_any_axis_of_an_array_may_be_the_frames(place, layout):
    np.save("x.npy", np.asarray(np.stack([-DATA, DATA, -DATA], place), ">f8", layout))
    assert_is_the_cube(open_cube("x.npy", axes="yxb"[:place] + "f" + "yxb"[place:], frame=1), None)


def test_an_order_that_is_assumed_is_noted_and_spare_axes_are_dropped(caplog):
    np.save("x.npy", DATA[None])
    assert_is_the_cube(open_cube("x.npy"), None)
    assert "--axes" in caplog.text


def test_spectra_and_a_mask_as_arrays():
    scipy.io.savemat("x.mat", {"spectra": DATA[:, 0].T, "wl": NM / 1000})
    np.testing.assert_array_equal(open_cube("x.mat").load(), DATA[:, :1])
    np.testing.assert_array_equal(open_cube("x.mat").meta.wavelength_nm, NM)
    np.save("x.npy", DATA[..., 0] > 50)
    np.testing.assert_array_equal(open_cube("x.npy").load(), DATA[..., :1] > 50)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_pickle_is_never_loaded():
    np.save("x.npy", np.array([Trap()]))
    np.savez("x.npz", cube=np.array([Trap()]))
    Path("x.pkl").write_bytes(pickle.dumps(Trap()))
    for path in ("x.npy", "x.npz", "x.pkl"):
        with pytest.raises(DataError, match="pickle"):
            open_cube(path)
    assert not Path("ran").exists()


@pytest.mark.parametrize("path", [*SAVERS, "x.npy", "x.nc"])
def test_a_file_that_was_cut_short_is_refused(path):
    savers = SAVERS | {"x.npy": lambda path, _: np.save(path, DATA)}
    savers["x.nc"] = lambda path, _: xarray.DataArray(DATA, name="cube").to_netcdf(path, engine="scipy")
    savers[path](path, {"cube": DATA})
    Path(path).write_bytes(Path(path).read_bytes()[:-40])
    with pytest.raises(DataError, match=f"^{path}: .*cut short"):
        open_cube(path).load()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("order", ORDERS)
def test_netcdf_names_its_axes(engine, order):
    coordinates = {"wavelength": ("band", NM / 1000, {"units": "um"})}
    array = xarray.DataArray(DATA, coordinates, ("lat", "lon", "band"), "cube")
    array.transpose(*(array.dims[axis] for axis in order)).expand_dims("time").to_netcdf("x.nc", engine=engine)
    assert_is_the_cube(open_cube("x.nc"))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "encoding",
    [
        {"missing_value": -9.0, "_FillValue": None},
        {"dtype": "i2", "scale_factor": 0.5, "add_offset": 7, "_FillValue": -99},
    ],
)
def test_netcdf_values_are_unpacked_as_xarray_does(engine, encoding):
    array = xarray.DataArray(np.where(DATA == 3, np.nan, DATA), dims=("y", "x", "wavelength"), name="cube")
    array.to_netcdf("x.nc", engine=engine, encoding={"cube": encoding})
    cube = open_cube("x.nc")
    np.testing.assert_array_equal(cube.load(), array)
    assert cube.meta.wavelength_nm is None  # the dimension has no values


def test_netcdf_values_out_of_range_or_never_written_are_invalid():
    import netCDF4

    with netCDF4.Dataset("x.nc", "w") as file:
        for name, size in zip(("y", "x", "wavenumber"), DATA.shape, strict=True):
            file.createDimension(name, size)
        file.createVariable("wavenumber", "f8", "wavenumber")[:] = NM
        variable = file.createVariable("cube", "f4", ("y", "x", "wavenumber"))
        variable[:5] = DATA[:5]
        variable.valid_min = 2
    cube = open_cube("x.nc")
    np.testing.assert_array_equal(np.isnan(cube.load()), (DATA < 2) | (DATA >= 100))
    assert cube.meta.wavelength_nm is None


def test_depths_as_bands_are_noted(caplog):
    xarray.DataArray(DATA.transpose(2, 0, 1), dims=("z", "y", "x"), name="stack").to_netcdf("x.nc", engine="h5netcdf")
    assert_is_the_cube(open_cube("x.nc"), None)
    assert "depths are taken as bands" in caplog.text


@pytest.mark.parametrize(("unit", "expected"), [("nm", NM), ("eV", None)])
def test_hyperspy_axes(unit, expected):
    with h5py.File("x.hspy", "w") as file:
        signal = file.create_group("Experiments/scan")
        signal["data"] = DATA
        for axis, name in enumerate(["y", "x", "Signal"]):
            described = {"name": name, "navigate": axis < 2, "size": DATA.shape[axis], "units": unit}
            signal.create_group(f"axis-{axis}").attrs.update(described, offset=500.0, scale=10.0)
    assert_is_the_cube(open_cube("x.hspy"), expected)


@pytest.mark.parametrize("path", ["2024_01_01_SpecCube.dat", "renamed.dat"])
def test_tivita(path):
    image = np.arange(3 * 4 * 100, dtype="f4").reshape(3, 4, 100) / 7
    Path(path).write_bytes(struct.pack(">3i", 4, 3, 100) + np.rot90(image, -1).astype(">f4").tobytes())
    cube = open_cube(path)
    np.testing.assert_array_equal(cube.read(1, 3), image[1:])
    assert cube.meta.wavelength_nm[[0, -1]].tolist() == [500, 995]


@pytest.mark.parametrize(
    ("path", "start", "named"),
    [
        ("a.SPC", b"\0K", "SPC"),
        ("a.spe", b"\0", "SPE"),
        ("a.im3", b"\xc1\x07\0\0", "Nuance"),
        ("a.csv.gz", b"\x1f\x8b", "compressed"),
        ("a.raw", b"\0", "ENVI header"),
    ],
)
def test_other_binary_files_are_named(path, start, named):
    Path(path).write_bytes(start + b"\n400,1\n410,2\n420,3\n")
    with pytest.raises(DataError, match=named):
        open_cube(path)


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
@pytest.mark.parametrize("wavelength_nm", [NM, None])
@pytest.mark.filterwarnings("error::UserWarning")
def test_xarray_opens_our_cubes_and_acquisitions(engine, wavelength_nm):
    meta = Meta(wavelength_nm=wavelength_nm, exposure_ms=[1, 2, 3, 4], band_name=list("abcd"), units="counts")
    meta = meta.replace(row_label={"name": list("uvwxyz")}, extra={"spectra": np.ones((2, 4)), "which": "full"})
    write_cube(Cube.from_array(DATA, meta), "result.h5")
    writer = AcquisitionWriter("scan.h5", DATA.shape, "f4", meta, by_rows=False, log=["time_s"])
    for band in range(4):
        writer.append(DATA[..., band], {"time_s": band})
    writer.close()
    for path in ("result.h5", "scan.h5"):
        with xarray.open_dataset(path, engine=engine) as opened:
            band = "band" if wavelength_nm is None else "wavelength_nm"
            assert opened["data"].dims == ("row", "column", band) and opened["exposure_ms"].dims == (band,)
            np.testing.assert_array_equal(opened["data"], DATA)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("route", ["file", "to_xarray"])
def test_a_cube_comes_back_from_xarray_however_it_was_turned_and_packed(engine, route):
    fields = {"wavelength_nm": NM, "exposure_ms": [200.0] * 4, "excitation_nm": [405.0] * 4, "first_row": 3}
    meta = Meta(**fields, quantity="fluorescence", units="counts/ms", divided_by="exposure_ms")
    cube = Cube.from_array(np.where(DATA == 3, np.nan, DATA), meta)
    write_cube(cube, "own.h5")
    dataset = xarray.load_dataset("own.h5") if route == "file" else cube.to_xarray().to_dataset(name="data")
    if engine == "scipy":  # classic netCDF has no lists of text
        dataset["data"].attrs.pop("DIMENSION_LABELS", None)
    packed = {"data": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -9999}}
    dataset.drop_encoding().transpose("column", ..., "row").to_netcdf("x.nc", engine=engine, encoding=packed)
    back = open_cube("x.nc")
    np.testing.assert_array_equal(back, cube)
    np.testing.assert_equal(back.meta.replace(history=()).to_json(), meta.to_json())


@pytest.mark.parametrize("count", [3, 4])
def test_an_exposure_goes_with_its_own_dimension(count):
    exposure = {"exposure_time": ("sample", np.arange(1.0, count + 1), {"units": "s"}), "wavelength": NM}
    xarray.DataArray(DATA[:count, 0], exposure, ("sample", "wavelength"), "counts").to_netcdf("x.nc")
    cube = open_cube("x.nc")
    assert cube.shape == (count, 1, 4) and cube.meta.exposure_ms is None
    assert cube.meta.row_label["exposure_ms"].tolist() == [1000 * (row + 1) for row in range(count)]


def test_excitations_are_read_and_an_exposure_without_a_unit_is_noted(caplog):
    np.savez("x.npz", cube=DATA, wavelength=NM, excitation_nm=405, exposure_time=2)
    meta = open_cube("x.npz").meta
    assert meta.excitation_nm.tolist() == [405] * 4 and meta.exposure_ms is None and "no unit" in caplog.text


@pytest.mark.parametrize("unit", ["1", "ns"])
def test_channels_in_another_unit_are_no_wavelengths(unit):
    xarray.DataArray(DATA, {"channel": ("channel", NM, {"units": unit})}, ("y", "x", "channel"), "a").to_netcdf("x.nc")
    assert_is_the_cube(open_cube("x.nc"), None)


@pytest.mark.parametrize("engine", ENGINES)
def test_signed_integers_that_are_said_to_be_unsigned(engine):
    stored = np.array([[[40_000, 65_000]]], "u2").view("i2")
    marked = {"_Unsigned": "true", "missing_value": stored[0, 0, 1]}
    xarray.DataArray(stored, dims=("y", "x", "band"), name="a", attrs=marked).to_netcdf("x.nc", engine=engine)
    np.testing.assert_array_equal(open_cube("x.nc"), [[[40_000, np.nan]]])


MATLABS_OWN = Path(scipy.io.matlab.__file__).parent / "tests/data"


@pytest.mark.skipif(not MATLABS_OWN.exists(), reason="this SciPy comes without the files that MATLAB wrote for it")
@pytest.mark.parametrize("name", ["test3dmatrix", "testmatrix", "testdouble", "teststruct"])
def test_files_from_matlab_itself(name):
    paths = list(MATLABS_OWN.glob(f"{name}_[4-7].*.mat"))  # of both byte orders, with doubles stored as bytes
    assert len(paths) >= 3
    for path in paths:
        expected = scipy.io.loadmat(path, simplify_cells=True)[name]
        dataset = f"{name}/doublefield" if isinstance(expected, dict) else name
        expected = expected["doublefield"] if isinstance(expected, dict) else expected
        np.testing.assert_array_equal(open_cube(path, dataset=dataset).load().squeeze(), np.float32(expected))


@pytest.mark.parametrize("path", ["x.mat", "packed.mat", "x.npz", "large.mat"])
@pytest.mark.parametrize("axes", ["fyxb", "yxbf", "bfxy"])
def test_each_value_of_a_stack_of_frames_is_decoded_once(path, axes, monkeypatch):
    monkeypatch.setattr("hsqtool.cube.layout.TILE_BYTES", 1000)
    monkeypatch.setattr("hsqtool.cube.formats.matlab.read._MOST_HELD_BYTES", 0)
    sizes = []
    as_frames = _variables._as_frames
    monkeypatch.setattr(
        _variables, "_as_frames", lambda piece, axes: sizes.append(piece.size) or as_frames(piece, axes)
    )
    stack = np.stack([DATA + 1000 * frame for frame in range(5)])
    SAVERS[path](path, {"cube": np.einsum(f"fyxb->{axes}", stack)})
    np.testing.assert_array_equal([frame.load() for frame in ReadOptions(axes=axes).open_frames(path)], stack)
    assert sum(sizes) == stack.size


@pytest.mark.parametrize("path", ["x.mat", "packed.mat", "struct.mat", "packed.npz"])
def test_damage_is_refused_and_a_checksum_is_heeded(path, rng, monkeypatch):
    monkeypatch.setattr("hsqtool.cube.formats.matlab.read._MOST_HELD_BYTES", 40)
    SAVERS[path](path, {"cube": DATA[:2]})
    sound = Path(path).read_bytes()
    first = 128 if path.endswith(".mat") else 30
    for place in range(first, first + 110):
        Path(path).write_bytes(sound[:place] + bytes([rng.integers(256)]) + sound[place + 1 :])
        with contextlib.suppress(DataError):
            values = open_cube(path).load()
            assert not path.startswith("packed") or np.array_equal(values, DATA[:2])


def test_a_script_that_follows_the_layout():
    with h5py.File("x.h5", "w") as file:
        file.update({"data": DATA[:, :1], "band_name": list("abcd"), "exposure_ms": np.arange(1.0, 7)})
        file.update({"row_label/name": list("uvwxyz"), "row_label/gain": np.ones(6)})
        file.attrs.update(quantity="counts", saturation_level=100, binning="2x2")
    meta = open_cube("x.h5").meta
    assert (meta.quantity, meta.saturation_level, meta.binning, meta.exposure_ms) == ("counts", 100, None, None)
    assert (meta.band_name.tolist(), sorted(meta.row_label)) == (list("abcd"), ["exposure_ms", "gain", "name"])
