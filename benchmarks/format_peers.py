"""Converting a file of formats.py to HDF5 with that format's usual library: ``python format_peers.py FORMAT``."""

import sys
from pathlib import Path

import h5py
import numpy as np


def npy():
    return np.load("x.npy")


def npz():
    return np.load("x.npz")["cube"]


def matlab():
    from scipy.io import loadmat

    return loadmat("x.mat")["cube"]


def netcdf():
    from scipy.io import netcdf_file

    return netcdf_file("x.nc", mmap=False).variables["cube"][:]


def png():
    from PIL import Image

    return np.dstack([np.asarray(Image.open(path)) for path in sorted(Path("bands").iterdir())])


def tivita():
    shape = np.fromfile("x_SpecCube.dat", ">i4", 3)
    return np.fromfile("x_SpecCube.dat", ">f4", offset=12).reshape(shape).transpose(1, 0, 2)[::-1].astype("f4")


def czi():
    from pylibCZIrw.czi import open_czi

    with open_czi("x.czi") as file:
        return np.dstack([file.read(plane={"C": band}) for band in range(*file.total_bounding_box["C"])])


def lif():
    import liffile

    return liffile.imread("x.lif").transpose(1, 2, 0)


def nd2():
    import nd2

    return np.moveaxis(nd2.imread("x.nd2"), 0, -1)


def csv():
    return np.loadtxt("x.csv", delimiter=",", skiprows=1).T


def xlsx():
    from openpyxl import load_workbook

    return np.array(list(load_workbook("x.xlsx", read_only=True).active.iter_rows(min_row=2, values_only=True))).T


def jcamp():
    return np.loadtxt("x.jdx", delimiter=",", comments="##").T


if __name__ == "__main__":
    with h5py.File("peer.h5", "w") as file:
        file["data"] = globals()[sys.argv[1]]()
