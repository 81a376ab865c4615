"""Known spectra, written in every layout and dialect, give the clean result or a message: never another number.

``HSQTOOL_FUZZ=20000 pytest tests/cube/test_table_fuzz.py`` runs more tables of each layout.
"""

import csv
import io
import os
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from hsqtool.cube.errors import DataError
from hsqtool.cube.reader import open_cube

TABLES = int(os.environ.get("HSQTOOL_FUZZ", 80))
AXIS_TITLES = ["Wavelength", "wavelength_nm", "Wavelength (nm)", "Wavelength [nm]", "nm", "Lambda", "Emission (nm)"]
NAMES = [
    ["skin", "tumour", "liver", "muscle", "brain"],
    ["mouse 1", "mouse 2", "mouse 3", "mouse 4", "mouse 5"],
    ["A1", "A2", "B1", "B2", "C1"],
    ["0 min", "5 min", "10 min", "20 min", "40 min"],
    ["PpIX, 1 µM", "PpIX, 2 µM", "PpIX; 4.5 µM", 'the "blank"', "café"],
]
TITLES = [
    [["Study 3"]],
    [["PpIX in mice, 4 January 2027"], []],
    [["Operator:", "AB"], ["Date:", "2027-01-04"], []],
    [["# exported spectra"], ["# slit 5 nm"]],
    [["Run", 12], ["Averages", 10], []],
]
NAMED_CAUSES = ("--layout", "could be a decimal", "add a header")


@dataclass
class Known:
    """Rows of cells, and the spectra that they hold: shape (spectrum, band)."""

    rows: list
    wavelength_nm: list
    values: np.ndarray
    layout: str
    excitation_nm: list | None = None
    is_spaced: bool = False  # an empty corner is then lost


def spectra(pick, least_spectra=1):
    start, step = pick.choice([350, 400, 612.5, 450.123]), pick.choice([1, 10, 0.5, 4.371])
    wavelengths = [round(start + step * band, 3) for band in range(pick.choice([3, 4, 7, 12]))]
    scale, decimals = pick.choice([(1, 4), (10, 3), (4000, 0), (900, 0), (3, 0), (60000, 1), (1e-5, 9)])
    shape = (pick.randint(least_spectra, 5), len(wavelengths))
    values = np.reshape([round(pick.uniform(-0.05, 1) * scale, decimals) for _ in range(np.prod(shape))], shape)
    values[0, :2] = 2 * scale, 3 * scale  # a column of values is never as regular as one of labels
    return wavelengths[:: pick.choice([1, 1, -1])], values, pick.choice(NAMES)[: len(values)]


def with_gap(pick, values):
    if pick.random() < 0.2:
        values[pick.randrange(len(values)), pick.randrange(2, values.shape[1])] = np.nan
    return values


def by_column(pick):
    wavelengths, values, names = spectra(pick)
    if pick.random() < 0.15:
        return Known(np.c_[wavelengths, values.T].tolist(), wavelengths, values, "columns")
    columns = [[name, *row] for name, row in zip(names, with_gap(pick, values).tolist(), strict=True)]
    columns.insert(0, [pick.choice(AXIS_TITLES), *wavelengths])
    if pick.random() < 0.2:
        columns.insert(0, [pick.choice(["", "Pixel", "No.", "Unnamed: 0"]), *range(len(wavelengths))])
    if pick.random() < 0.2:
        columns.append([pick.choice(["Time (s)", "Elapsed time"]), *(0.25 * band for band in range(len(wavelengths)))])
    rows = list(map(list, zip(*columns, strict=True)))
    if pick.random() < 0.15 and len(columns) == len(names) + 1:
        rows.insert(1, ["nm", *["counts"] * len(names)])
    return Known(rows, wavelengths, values, "columns")


def by_row(pick):
    wavelengths, values, names = spectra(pick)
    labels = [[pick.choice(["name", "Sample", "", "Wavelength (nm)"]), *names]]
    if pick.random() < 0.4:
        labels.append([pick.choice(["time_min", "Time (s)", "mouse"]), *(150 * row for row in range(len(names)))])
        labels = labels[pick.randrange(2) :]
    top = [(nm, " nm") for nm in wavelengths] if pick.random() < 0.3 else wavelengths
    cells = [top, *with_gap(pick, values).tolist()]
    rows = [[*own, *row] for own, row in zip(zip(*labels, strict=True), cells, strict=True)]
    return Known(rows, wavelengths, values, "rows")


def long(pick):
    wavelengths, values, names = spectra(pick, least_spectra=2)
    values = with_gap(pick, values)
    places = [(row, band) for row in range(len(values)) for band in range(len(wavelengths))]
    order = pick.choice(["by spectrum", "by spectrum", "by band", "mixed"])
    if order != "by spectrum":
        places.sort(key=lambda place: (place[1], pick.random() if order == "mixed" and place[1] else place[0]))
    labels = {"name": names, "mouse": [7, 3, 12, 5, 9], "Time (min)": [0, 2.5, 5, 10, 20], "dose": [1, 2, 4, 8, 16]}
    chosen = pick.sample(list(labels), pick.randint(order == "mixed", 2))
    columns = [[key, *(labels[key][row] for row, _ in places)] for key in chosen]
    columns.append([pick.choice(AXIS_TITLES), *(wavelengths[band] for _, band in places)])
    columns.append([pick.choice(["Intensity", "counts", "I"]), *(float(values[place]) for place in places)])
    if pick.random() < 0.3:  # when each value was taken
        ticks = [0.25 * tick for tick in range(len(places))]
        stamps = [f"2027-01-04T12:00:{tick:02}" for tick in range(len(places))]
        columns.append(pick.choice([["elapsed_s", *ticks], ["Timestamp", *stamps], ["t (s)", *ticks]]))
    if pick.random() < 0.5:
        pick.shuffle(columns)
    return Known(list(map(list, zip(*columns, strict=True))), wavelengths, values, "long")


def matrix(pick):
    emission, values, _ = spectra(pick, least_spectra=3)
    excitation = [280 + 15 * step for step in range(len(values))]
    layout = pick.choice(["emission-down", "emission-across", "long"])
    corner = pick.choice(["", "EM/EX", "Ex\\Em", "nm"])
    if layout == "long":
        pairs = zip(excitation, values.tolist(), strict=True)
        rows = [[ex, em, value] for ex, row in pairs for em, value in zip(emission, row, strict=True)]
        rows.insert(0, [*pick.choice([("Excitation (nm)", "Emission (nm)"), ("ex", "em")]), "Intensity"])
    else:
        rows = [[corner, *emission], *([ex, *row] for ex, row in zip(excitation, values.tolist(), strict=True))]
    if layout == "emission-down":
        rows = list(map(list, zip(*rows, strict=True)))
    every_excitation = np.repeat(excitation, len(emission)).tolist()
    return Known(rows, emission * len(excitation), values.reshape(1, -1), layout, every_excitation)


def saved(pick, known):
    """Return the bytes of a table in some dialect."""
    separator = pick.choice(",,;;\t\t| ")
    known.is_spaced = separator == " "
    mark = pick.choice("..,")
    case = pick.choice([str, str, str.upper, str.lower])
    gap = "NaN" if separator == " " else pick.choice(["", "NaN", "#N/A", "NA"])
    is_scientific = pick.random() < 0.1

    def spelled(cell):
        if isinstance(cell, tuple):
            return spelled(cell[0]) + case(cell[1])
        if isinstance(cell, str):
            return case(cell.replace("µ", "u"))
        text = f"{cell:.6E}" if is_scientific else f"{cell:.9g}"
        return gap if np.isnan(cell) else text.replace(".", mark)

    rows = [list(map(spelled, row)) for row in known.rows]
    if pick.random() < 0.2:
        rows.insert(pick.randint(1, len(rows)), [])
    if pick.random() < 0.4:
        rows = [list(map(str, row)) for row in pick.choice(TITLES)] + rows
    if separator != " " and pick.random() < 0.4:  # as a spreadsheet saves it, perhaps with a margin
        width = max(map(len, rows)) + pick.randrange(2)
        margin = [""] * (pick.random() < 0.2)
        rows = [margin + row + [""] * (width - len(row)) for row in rows]
    out = io.StringIO()
    quoting = csv.QUOTE_ALL if pick.random() < 0.2 else csv.QUOTE_MINIMAL
    csv.writer(out, delimiter=separator, quoting=quoting, lineterminator=pick.choice(["\n", "\r\n", "\r"])).writerows(
        rows
    )
    return out.getvalue().encode(pick.choice(["utf-8", "utf-8-sig"]))


def outcome(known, layout):
    try:
        cube = open_cube("t.csv", layout=layout)
    except DataError as error:
        lacks_a_cell = known.rows[0][0] == "" and known.is_spaced
        causes = [*NAMED_CAUSES, *["cells where the table has"] * lacks_a_cell]
        return "refused" if any(cause in str(error) for cause in causes) else f"no cause: {error}"
    is_right = (
        np.array_equal(cube.read(), np.float32(known.values[:, None]), equal_nan=True)
        and np.array_equal(cube.meta.wavelength_nm, known.wavelength_nm)
        and np.array_equal(cube.meta.excitation_nm, known.excitation_nm)
    )
    return "right" if is_right else f"misread as {cube.shape}"


@pytest.mark.parametrize("table", [by_column, by_row, long, matrix])
def test_known_spectra_in_any_dialect(table):
    read = 0
    for seed in range(TABLES):
        pick = random.Random(seed)
        known = table(pick)
        content = saved(pick, known)
        Path("t.csv").write_bytes(content)
        results = [outcome(known, None), outcome(known, known.layout)]
        assert set(results) <= {"right", "refused"}, f"seed {seed}: {results}\n{content.decode()}"
        read += "right" in results
    assert read > 0.9 * TABLES
