"""The table of commands.py for other programs' formats: `convert` to HDF5, beside a script of format_peers.py."""

import struct
import sys
import tempfile
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from timing import best, peer_seconds, shown

import hsqtool

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))  # for vendor_files

PEERS = Path(__file__).with_name("format_peers.py")
SPECTRA = {"tiny": 6, "usual": 200}
"""The number of spectra in a table, at each size."""
TABLE_NM = np.linspace(350, 1000, 2048)  # a common spectrometer's pixels


def axis_nm(counts):
    return 420 + 10.0 * np.arange(counts.shape[2])


def npy(counts):
    np.save("x.npy", counts)
    return "x.npy"


def npz(counts):
    np.savez_compressed("x.npz", cube=counts, wavelength_nm=axis_nm(counts))
    return "x.npz"


def matlab(counts):
    from scipy.io import savemat

    savemat("x.mat", {"cube": counts, "wavelength_nm": axis_nm(counts)}, do_compression=True)
    return "x.mat"


def netcdf(counts):
    from scipy.io import netcdf_file

    with netcdf_file("x.nc", "w") as file:
        for name, size in zip(("y", "x", "band"), counts.shape, strict=True):
            file.createDimension(name, size)
        file.createVariable("cube", "h", ("y", "x", "band"))[:] = counts // 2  # it has no unsigned type
    return "x.nc"


def png(counts):
    from PIL import Image

    Path("bands").mkdir()
    for band, nm in enumerate(axis_nm(counts)):
        Image.fromarray(counts[..., band]).save(f"bands/{nm:.0f}nm.png", compress_level=1)
    return "bands"


def tivita(counts):
    stored = counts[::-1].transpose(1, 0, 2).astype(">f4")
    Path("x_SpecCube.dat").write_bytes(struct.pack(">3i", *stored.shape) + stored.tobytes())
    return "x_SpecCube.dat"


def czi(counts):
    from pylibCZIrw.czi import create_czi

    with create_czi("x.czi") as file:
        for band in range(counts.shape[2]):
            file.write(np.ascontiguousarray(counts[..., band]), plane={"C": band})
    return "x.czi"


def lif(counts):
    from vendor_files import write_lif

    write_lif("x.lif", counts.transpose(2, 0, 1), channels=1, dimension=5)
    return "x.lif"


def nd2(counts):
    from vendor_files import write_nd2

    write_nd2("x.nd2", [counts], planned=1)
    return "x.nd2"


def header(columns):
    return ["wavelength_nm", *(f"s{index}" for index in range(1, columns.shape[1]))]


def csv(columns):
    np.savetxt("x.csv", columns, fmt="%.6g", delimiter=",", header=",".join(header(columns)), comments="")
    return "x.csv"


def xlsx(columns):
    from openpyxl import Workbook

    book = Workbook()
    for row in [header(columns), *columns.round(3).tolist()]:
        book.active.append(row)
    book.save("x.xlsx")
    return "x.xlsx"


def jcamp(columns):
    records = ["TITLE=x", "JCAMP-DX=4.24", "XUNITS=NANOMETERS", f"NPOINTS={len(columns)}", "XYPOINTS=(XY..XY)"]
    points = "".join(f"{nm:.3f}, {value:.3f}\n" for nm, value in columns[:, :2])
    Path("x.jdx").write_text("".join(f"##{record}\n" for record in records) + points + "##END=\n")
    return "x.jdx"


IMAGES = {
    "NumPy `.npy`": npy,
    "NumPy `.npz`, compressed": npz,
    "MATLAB 7, compressed": matlab,
    "Classic netCDF": netcdf,
    "A folder of PNGs": png,
    "TIVITA": tivita,
    "Zeiss `.czi`": czi,
    "Leica `.lif`": lif,
    "Nikon `.nd2`": nd2,
}
TABLES = {"CSV": csv, "Excel": xlsx, "JCAMP-DX, one spectrum": jcamp}


def time_format(label, write, values, peers):
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        path = write(values)
        command = best(f"hsqtool convert {path} -o out.h5")
        python = best(lambda: hsqtool.write_cube(hsqtool.convert(path), "out.h5"))
        cells = [shown(command.seconds), shown(python.seconds), f"{command.megabytes:.0f}", "", ""]
        if peers:
            peer = peer_seconds(PEERS, write.__name__)
            cells[-2:] = shown(peer), f"{peer / command.seconds:.1f}"
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def run(tile, size, spectra, peers):
    """Print the table, for a tile of counts that is repeated to `size`, and for so many spectra."""
    rng = np.random.default_rng(0)
    small = tile.read()
    counts = small[np.ix_(np.arange(size[0]) % small.shape[0], np.arange(size[1]) % small.shape[1])]
    counts = counts ^ rng.integers(0, 8, counts.shape, "u2")  # or compression would find the repeats
    columns = np.c_[TABLE_NM, rng.gamma(4, 500, (len(TABLE_NM), spectra))]
    print(f"\n| Format | Command | Python | MB | Peer | Peer / command |\n{'|---' * 6}|")
    for writers, values in ((IMAGES, counts), (TABLES, columns)):
        for label, write in writers.items():
            if write is czi and not find_spec("pylibCZIrw"):
                print(f"| {label} | not timed: pylibCZIrw is not installed | | | | |")
            else:
                time_format(label, write, values, peers)
