"""Tables as instruments lay them out, and what they state around their values."""

from pathlib import Path

import numpy as np
import pytest
from studies import hsq

from hsqtool.cube.errors import DataError
from hsqtool.cube.reader import ReadOptions, open_cube
from hsqtool.cube.tables.manifest import read_manifest

EXCITATION = [380, 390, 400]
EMISSION = [480, 484, 488, 492]
MATRIX = np.arange(12).reshape(3, 4) * 7 % 12 + 1.0  # (excitation, emission)
NM = [450.5, 460.5, 470.5, 480.5]


def cube_of(text, **options):
    Path("t.txt").write_text(text, encoding="utf-8")
    return open_cube("t.txt", **options)


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def grid(corner, top, side, values, separator=","):
    return lines([[corner, *top], *([label, *row] for label, row in zip(side, values, strict=True))], separator)


def down(corner):
    return grid(corner, EXCITATION, EMISSION, MATRIX.T)


def across(corner):
    return grid(corner, EMISSION, EXCITATION, MATRIX)


def edinburgh(kind, fixed, scanned, values):
    header = [["Labels", *(f"S{i}" for i in fixed)], ["Type", *[kind] * len(fixed)], ["Fixed/Offset", *fixed]]
    header += [["Xaxis", *["Wavelength"] * len(fixed)], ["Dwell Time", *[0.1] * len(fixed)], []]
    return lines(header + [[x, *row] for x, row in zip(scanned, values, strict=True)])


def cary():
    header = [[cell for ex in EXCITATION for cell in (f"a_EX_{ex}.00", "")], ["Wavelength (nm)", "Intensity"] * 3]
    return lines(header + [[cell for v in MATRIX[:, i] for cell in (em, v)] for i, em in enumerate(EMISSION)])


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        (down("EM Wavelength/EX Wavelength"), None),
        (down("EX Wavelength/EM Wavelength"), None),
        (down("Emission (nm)"), None),
        (across("Ex\\Em"), None),
        (across("Excitation (nm)"), None),
        ("EX  Start WL:,380.0 nm\n\nData Points\n" + down(""), None),
        ("EX  Start WL:,380.0 nm\n\nData Points\n" + across(""), None),
        (edinburgh("Emission Scan", EXCITATION, EMISSION, MATRIX.T), None),
        (edinburgh("Excitation Scan", EMISSION, EXCITATION, MATRIX), None),
        (cary(), None),
        (grid("Wavelength", [f"Ex {ex} nm" for ex in EXCITATION], EMISSION, MATRIX.T), None),
        (down(""), "emission-down"),
        (across("0"), "emission-across"),
        (grid("", EXCITATION, EMISSION, MATRIX.T, " "), "emission-down"),
    ],
)
def test_a_matrix_either_way_round(text, layout):
    cube = cube_of(text, layout=layout)
    assert cube.meta.excitation_nm.tolist() == np.repeat(EXCITATION, 4).tolist()
    assert cube.meta.wavelength_nm.tolist() == EMISSION * 3
    assert cube.read().tolist() == [[MATRIX.ravel().tolist()]]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_bare_matrix_is_dark_below_its_excitation(transposed):
    excitation, emission = np.arange(300, 500, 10), np.arange(310, 560, 10)
    values = np.where(emission > excitation[:, None], 100, 1)
    text = grid("", excitation, emission, values.T) if transposed else grid("", emission, excitation, values)
    np.testing.assert_array_equal(cube_of(text).read().ravel(), values.ravel())


@pytest.mark.parametrize(
    "text",
    [
        down(""),
        across(""),
        across("0"),
        down("Wavelength"),
        down("wavelength_nm"),
        grid("wavelength_nm", EXCITATION, [120, 140, 160, 180], MATRIX.T),
        lines([NM, *([600 + 7 * row, 700, 800, 900] for row in range(6))]),
        grid("", EXCITATION, EMISSION, MATRIX.T, " "),
        grid("Em/Ex", [960, 970, 980], EMISSION, MATRIX.T),  # upconversion
        grid("", [1, 2, 3], [0, 5, 10, 15], MATRIX.T),
        lines([NM, [1, 2, 3, 4]]),
        lines([x, y, nm, 1 + nm] for x in (1200, 1210) for y in (800, 810) for nm in NM),
        "Height (mm),signal\n400,1\n410,2\n420,5\n",
    ],
)
def test_what_is_not_settled_names_the_option(text):
    with pytest.raises(DataError, match="--layout"):
        cube_of(text)


SERIES = MATRIX  # (spectrum, band)
STAMPS = [f"2024-01-01 12:00:0{i}.0\t170411040{i}000" for i in range(3)]


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("XAxis mode: Wavelengths\n>>>>>Begin<<<<<\n" + grid("\t", NM, STAMPS, SERIES, "\t") + ">>>>>End<<<<<\n", None),
        ("#Acq. time (s)=\t1\n" + grid("", NM, [200, 300, 400], SERIES, "\t"), None),
        (grid("Time (s)", NM, [200, 300, 400], SERIES), None),
        (grid("Wavelength", NM, "abc", SERIES), None),
        (grid("wavelength_nm", NM, [1, 2, 3], SERIES), None),
        (grid("animal", NM, ["a", 7, 8], SERIES), None),
        (grid("", [0, 60, 120], NM, SERIES.T), None),
        (lines(pair for row in SERIES for pair in zip(NM, row, strict=True)), None),
        ("id,Wavelength,I\n" + lines(["abc"[i], nm, SERIES[i, j]] for j, nm in enumerate(NM) for i in range(3)), None),
        ("time_s,wavelength_nm,I\n" + lines([i, nm, SERIES[i, j]] for i in range(3) for j, nm in enumerate(NM)), None),
        (lines([5 * i, nm, SERIES[i, j]] for i in range(3) for j, nm in enumerate(NM)), "long"),
        (
            "wavelength_nm,I,replicate\n"
            + lines([*pair, i] for i in range(3) for pair in zip(NM, SERIES[i], strict=True)),
            None,
        ),
        ("wavelength_nm,mouse,I\n" + lines([nm, i, SERIES[i, j]] for j, nm in enumerate(NM) for i in range(3)), None),
        ("wavelength_nm,I\n" + lines(pair for row in SERIES for pair in zip(NM, row, strict=True)), None),
        (lines([NM, *SERIES]), "rows"),
        (grid("", NM, [200, 300, 400], SERIES), "rows"),
        (grid("", [200, 300, 400], NM, SERIES.T), "columns"),
    ],
)
def test_a_series(text, layout):
    cube = cube_of(text, layout=layout)
    assert cube.meta.wavelength_nm.tolist() == NM
    assert cube.read()[:, 0].tolist() == SERIES.tolist()


def test_a_stage_map_becomes_an_image():
    image = np.arange(24.0).reshape(2, 3, 4)
    places = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 2), (1, 2)]
    rows = [[1200 + 10 * x, 800 + 5 * y, nm, image[y, x, band]] for y, x in places for band, nm in enumerate(NM)]
    wide = [["X (µm)", "Y (µm)", *NM], *([10 * x, 5 * y, *image[y, x]] for y, x in places)]
    for text in ("#X\t\t#Y\t\t#Wave\t\t#Intensity\n" + lines(rows, "\t"), lines(wide)):
        assert cube_of(text).read().tolist() == image.tolist()
    assert cube_of(lines(wide[:-1])).meta.row_label["x_um"].tolist() == [0, 0, 10, 10, 20]


@pytest.mark.parametrize(
    ("above", "below", "expected"),
    [
        ("", "\nExposure Time (secs):   0.5\nWavelength (nm):  600\n", 500),
        ("Exposure Time (secs): 0,25\n", "", 250),
        ("[SpectrumHeader]\n#XAxisUnit;nm_air\n#IntegrationTime;40.000000\n#Name;a\n[Data]\n", "[EndOfFile]\n", 40),
        ("#Acq. time (s)=;2\n", "", 2000),
        ("Integration Time (µs): 100,000\n", "", 100),
        ("Exposure;3;s\n", "", 3000),
        ("Integration time: 7\n", "", None),
        ("Integration time (ms): 1 000\n", "", 1000),
        ("Integration time: 1'500.5 ms\n", "", 1500.5),
        ("Exposure time (s): .5\n", "", 500),
        ("Exposure time (s): 1/60\n", "", None),
    ],
)
def test_the_exposure(above, below, expected):
    cube = cube_of(above + lines(zip(NM, SERIES[0], strict=True), ";") + below)
    assert cube.meta.wavelength_nm.tolist() == NM
    np.testing.assert_equal(cube.meta.exposure_ms, None if expected is None else [expected] * 4)


@pytest.mark.parametrize(
    ("above", "expected", "is_noted"),
    [
        ("Acquisition Mode:  Accumulate\nExposure Time (secs):  2\nNumber of Accumulations:  10\n", 20_000, False),
        ("Acquisition Mode:  Kinetics\nExposure Time (secs):  2\nNumber of Accumulations:  3\n", 6000, False),
        ("Acquisition Mode:  Accumulate\nNumber of Accumulations:  10\n", None, False),
        ("Exposure Time (secs):  2\nNumber of Accumulations:  1\n", 2000, False),
        ("Exposure (s): 2\nNo. of accumulations: 10\n", 2000, True),
        ("#Acq. time (s)= 2\n#Accumulations= 10\n", 2000, True),
    ],
)
@pytest.mark.parametrize("separator", "\t, ")
def test_the_exposure_of_accumulations(above, expected, is_noted, separator, caplog):
    cube = cube_of(above + lines(zip(NM, SERIES[0], strict=True), separator))
    np.testing.assert_equal(cube.meta.exposure_ms, None if expected is None else [expected] * 4)
    assert ("accumulations" in caplog.text) == is_noted


def test_an_exposure_for_each_column():
    cube = cube_of("Wavelength,a,b\nIntegration time (ms),100,400\n500,1,2\n510,3,4\n")
    assert cube.meta.row_label["exposure_ms"].tolist() == [100, 400]


@pytest.mark.parametrize(
    "above",
    [
        "XAxis mode: Raman Shifts\n>>>>>Begin Spectral Data<<<<<\n",
        "XAxis mode: Pixels\n",
        "#XAxisUnit,cm-1\n[Data]\n",
        "#AxisUnit[1]=1/cm\n",
        "Wavenumber,a\n",
        "Shift (cm⁻¹),a\n",
        "Energy (eV),a\n",
        "Pixel,a\n",
        "Position (µm),a\n",
        "Time (s),a\n",
        "Wave,a\n[1/cm],[counts]\n",
        "Wavelength (A),a\n",
        "Wavelength (1/µm),a\n",
        "Wavelength,a\n[s],[counts]\n",
        "XUNITS,SECONDS\nYUNITS,INTENSITY\nXYDATA\n",
        "# Raman shift (cm-1)\n",
    ],
)
def test_other_axes_are_never_nanometres(above):
    cube = cube_of(above + lines(zip(NM, SERIES[0], strict=True)))
    assert cube.meta.wavelength_nm is None
    assert cube.read().ravel().tolist() == SERIES[0].tolist()


def test_the_wavelength_is_preferred_to_other_axes():
    cube = cube_of("Pixel,Wavenumber,Wavelength,Processed\n0,12,800,5\n1,27,801,6\n")
    assert (cube.meta.wavelength_nm.tolist(), cube.read().ravel().tolist()) == ([800, 801], [5, 6])


def test_the_layout_is_for_the_main_input_only():
    Path("m.csv").write_text(down(""))
    hsq("convert m.csv --layout emission-down -o m.h5")
    assert open_cube("m.h5").shape == (1, 1, 12)
    with pytest.raises(DataError, match="main input"):
        ReadOptions(layout="emission-down").open_beside("m.csv")
    with pytest.raises(DataError, match="not in --layout rows"):
        cube_of("Wavelength,a\n400,1\n", layout="rows")


@pytest.mark.parametrize("data", [bytes(4000) + b"400,1\n410,2\n", np.random.default_rng(0).bytes(4000)])
def test_a_binary_file_is_not_parsed(data):
    Path("b").write_bytes(data)
    with pytest.raises(DataError, match="binary"):
        open_cube("b")
    with pytest.raises(DataError, match="binary"):
        read_manifest("b", required=["file"])


def jcamp(data, unit="NANOMETERS", more=""):
    header = f"##TITLE=dye\n##JCAMP-DX=4.24\n##XUNITS={unit}\n##XFACTOR=0.5\n##YFACTOR=0.25\n##NPOINTS=4\n"
    return f"{header}##FIRSTX=400\n##LASTX=406 $$ nm\n{more}{data}\n##END=\n"


@pytest.mark.parametrize(
    "data", ["##XYDATA=(X++(Y..Y))\n800+4-8\n808 12 1.6E+01", "##XYPOINTS=(XY..XY)\n800,4; 804,-8\n808,12 812,16"]
)
def test_jcamp(data):
    cube = cube_of(jcamp(data))
    assert (cube.meta.wavelength_nm.tolist(), cube.read().ravel().tolist()) == ([400, 402, 404, 406], [1, -2, 3, 4])
    assert cube_of(jcamp(data, "1/CM")).meta.wavelength_nm is None
    assert cube_of(jcamp(data, "SECONDS")).meta.wavelength_nm is None


@pytest.mark.parametrize(
    "text",
    [
        jcamp("##XYDATA=(X++(Y..Y))\n800DhA2A6"),
        jcamp("##XYDATA=(X++(Y..Y))\n800E1E2E3E4"),
        jcamp("##XYDATA=(X++(Y..Y))\n800 4 8 12"),
        jcamp("##XYDATA=(X++(Y..Y))\n100 4 8 12 16"),
        jcamp("##PEAK TABLE=(XY..XY)\n800,4"),
        jcamp("", more="##NTUPLES=UV\n"),
        jcamp("##XYPOINTS=(XY..XY)\n800,4 804,8 808,12 812,16") * 2,
        jcamp("##XYPOINTS=(XY..XY)\n800,4 804,8 808,12 812,1").removesuffix("##END=\n"),
    ],
)
def test_other_jcamp_is_refused_by_name(text):
    with pytest.raises(DataError, match="JCAMP-DX"):
        cube_of(text)


@pytest.mark.parametrize("heading", ["", "NaN", "#REF!", "about 450", "inf"])
@pytest.mark.parametrize("place", [0, 2])
def test_a_damaged_wavelength_along_the_top_is_no_label(heading, place):
    top = [*NM[:place], heading, *NM[place + 1 :]]
    with pytest.raises(DataError, match="where a wavelength belongs"):
        cube_of(grid("name", top, "abc", SERIES))


def test_totals_are_left_out():
    with_heading = grid("name", NM, [*"abc", "Total"], [*SERIES, SERIES.sum(axis=0) + NM])
    assert cube_of(with_heading).shape == (3, 1, 4)
    assert cube_of("id,wavelength,I\na,400,1\na,410,2\nb,400,3\nb,410,4\nTotal,1620,10\n").shape == (2, 1, 2)


def test_bands_named_by_small_numbers():
    assert cube_of("name,1,2,rest\na,5,6,7\n").meta.band_name.tolist() == ["1", "2", "rest"]


def test_a_dark_is_not_read_in_the_layout_of_the_scan():
    Path("scan.csv").write_text(lines([NM, [11, 12, 13, 14]]))
    Path("dark.csv").write_text("Wavelength,dark\n" + lines(zip(NM, [1, 2, 3, 4], strict=True)))
    hsq("calibrate scan.csv --layout rows --dark dark.csv -o c.h5")
    assert open_cube("c.h5").read().ravel().tolist() == [10] * 4


@pytest.mark.parametrize(
    "text",
    [
        "# wavelength skin\n400 5\n410 6\n",
        "Wavelength,skin\nnm,CPS\n400,5\n410,6\n",
        "Frame,Row,Column,Wavelength,skin\n1,0,0,400,5\n1,0,1,410,6\n",
        "Scan mode,Emission\nStart,400\nWavelength,skin\n400,5\n410,6\n",
    ],
)
def test_one_spectrum_under_other_headers(text):
    cube = cube_of(text)
    assert (cube.meta.wavelength_nm.tolist(), cube.read().ravel().tolist()) == ([400, 410], [5, 6])
    assert cube.meta.row_label["name"].tolist() == ["skin"]


def test_wavelengths_beside_pixel_numbers_need_a_header():
    with pytest.raises(DataError, match="add a header"):
        cube_of(lines(zip(range(4), NM, SERIES[0], strict=True)))


@pytest.mark.parametrize(("remark", "expected"), [("# Raman shift (cm-1)", None), ("# Resolution: 4 cm-1", NM)])
def test_a_remark_above_spectra_in_rows(remark, expected):
    np.testing.assert_equal(cube_of(f"{remark}\n" + grid("name", NM, "abc", SERIES)).meta.wavelength_nm, expected)


@pytest.mark.parametrize("title", ["Wavelength (air)", "Wavelength corrected", "Wavelength/nm", "Emission"])
def test_words_that_are_no_unit(title):
    assert cube_of(f"{title},a\n500,1\n510,2\n").meta.wavelength_nm.tolist() == [500, 510]


@pytest.mark.parametrize(("column", "unit_ms"), [("Exposure (s)", 1000), ("Integration time (ms)", 1)])
@pytest.mark.parametrize(
    ("text", "shape", "exposures"),
    [
        ("name,{},500,510,520\na,1,7,9,8\nb,4,7,9,8\n", (2, 1, 3), [[[1]], [[4]]]),
        ("{},500,510,520\n1,7,9,8\n4,7,9,8\n", (2, 1, 3), [[[1]], [[4]]]),
        ("name,{},ppix,skin\na,1,7,9\nb,4,7,9\n", (2, 1, 2), [[[1]], [[4]]]),
        ("Wavelength,{},I\n500,1,7\n510,1,9\n520,4,8\n", (1, 1, 3), [[[1, 1, 4]]]),
        ("wavelength,{},I\n500,1,7\n510,4,9\n500,1,8\n510,4,6\n", (2, 1, 2), [[[1, 4]]]),
        ("wavelength,I,{}\n500,7,1\n510,9,1\n500,8,4\n510,6,4\n", (2, 1, 2), [[[1]], [[4]]]),
        ("x,y,{},500,510\n0,0,4,7,9\n1,0,4,7,9\n0,1,4,7,9\n1,1,4,7,9\n", (2, 2, 2), [[[4, 4]]]),
        ("x,y,{},500,510\n0,0,1,7,9\n1,0,4,7,9\n0,1,4,7,9\n1,1,4,7,9\n", (4, 1, 2), [[[1]], [[4]], [[4]], [[4]]]),
        ("row,column,{},ppix\n0,0,4,7\n0,1,4,9\n", (1, 2, 1), [[[4]]]),
    ],
)
def test_a_column_of_exposures(text, shape, exposures, column, unit_ms):
    cube = cube_of(text.format(column))
    assert cube.shape == shape
    assert cube.meta.setting("exposure_ms").tolist() == np.multiply(exposures, unit_ms).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row,column,exposure_ms,500,510\n0,0,1,7,9\n0,1,4,7,9\n", "pixel to pixel"),
        ("wavelength,exposure_ms,I\n500,1,7\n510,4,9\n500,2,8\n510,8,6\n", "both band and spectrum"),
        ("Wavelength,Exposure (s),a,Exposure (s),b\n500,1,7,4,8\n510,1,9,4,6\n", "differ in exposure_s"),
        ("name,exposure_s,exposure_ms,500,510,520\na,1,4,7,9,8\n", "two of its columns"),
        ("name,exposure_s,500,510\na,auto,7,9\n", "must hold numbers"),
    ],
)
def test_exposures_that_a_cube_cannot_hold(text, message):
    with pytest.raises(DataError, match=message):
        cube_of(text)


def test_a_column_of_exposures_without_a_unit_is_noted(caplog):
    cube = cube_of("Wavelength,Exposure,I\n500,1,7\n510,1,9\n")
    assert (cube.shape, cube.meta.exposure_ms) == ((1, 1, 2), None)
    assert "has no unit" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "No.,Wavelength,I\n11,500,1\n12,510,2\n13,520,3\n",
        "Unnamed: 0,Wavelength,I\n5,500,1\n7,510,2\n9,520,3\n",
        "Zeile,Wavelength,I\n1,500,1\n2,510,2\n3,520,3\n",
        "Wavelength,Pixel,I,Unnamed: 3\n500,40,1,\n510,41,2,\n520,42,3,\n",
        "Wavelength,Energy (eV),I\n500,2.48,1\n510,2.43,2\n520,2.38,3\n",
        "Wavelength,Energy\n500,1\n510,2\n520,3\n",
    ],
)
def test_row_numbers_and_other_axes_are_no_spectra(text):
    assert cube_of(text).read().tolist() == [[[1, 2, 3]]]


@pytest.mark.parametrize(
    ("above", "axis", "is_wavelength"),
    [
        ("", [200, 1000, 1800], False),
        ("Wave,a\n", [600, 1200, 1800], False),
        ("", [1.5, 2, 2.5], False),
        ("Raman spectrum of skin\n", [400, 700, 1000], False),
        ("", [180, 700, 1100], True),
        ("", [900, 1300, 1700], True),
        ("Wavelength,water Raman\n", [350, 1000, 2500], True),
    ],
)
def test_numbers_that_could_be_raman_shifts_get_no_wavelengths(above, axis, is_wavelength, caplog):
    cube = cube_of(above + lines(zip(axis, [5, 9, 7], strict=True)))
    np.testing.assert_equal(cube.meta.wavelength_nm, axis if is_wavelength else None)
    assert ("head it 'Wavelength (nm)'" in caplog.text) != is_wavelength


def test_raman_shifts_along_the_top_name_the_bands():
    meta = cube_of("name,600,1200,1800\na,5,9,7\n").meta
    assert (meta.wavelength_nm, meta.band_name.tolist()) == (None, ["600", "1200", "1800"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("skin,500,620,480\nliver,700,810,650\n", "line 1: holds values"),
        ("400,20,10,\n410,5,6,7\n420,8,9,3\n", "has 4 cells where the table has 3"),
        ("wavelength,I,replicate\n400,0,1\n410,0,1\n400,0,2\n410,0,2\n", "any could be the values"),
        ("wavelength,mouse,I\n400,1,5\n410,,6\n400,2,7\n410,2,8\n", "line 2: starts a spectrum"),
        *(
            (f"{label},wavelength,I\n1,400,5\n1,410,6\n2,401,7\n2,411,8\n", "different wavelengths")
            for label in ("dose", "time_s", "mouse")
        ),
        ("time_s,wavelength,I\n1,400,5\n2,400,7\n2,410,8\n3,400,9\n3,410,4\n", "line 2: starts a spectrum"),
        ("skin,500.0,0.557\nliver,510.0,0.612\n", "line 1: holds values"),
    ],
)
def test_values_and_labels_do_not_change_places(text, message):
    with pytest.raises(DataError, match=message):
        cube_of(text)


def test_a_blank_does_not_make_the_values_a_label():
    cube = cube_of("wavelength,I,mouse\n400,0,1\n410,0,1\n400,5,2\n410,6,2\n")
    assert cube.read()[:, 0].tolist() == [[0, 0], [5, 6]]


@pytest.mark.parametrize(
    ("name", "readings"),
    [("Temperature", [21, 21, 22, 22, 23, 23.1]), ("Timestamp", ["9:01", "9:01", "9:02", "9:02", "9:03", "9:04"])],
)
def test_a_log_that_moves_within_one_spectrum_is_left_out(name, readings):
    rows = zip("aabbcc", [400, 410] * 3, range(5, 11), readings, strict=True)
    cube = cube_of(lines([("sample", "wavelength", "I", name), *rows]))
    assert cube.read()[:, 0].tolist() == [[5, 6], [7, 8], [9, 10]]
    assert list(cube.meta.row_label) == ["sample"]


@pytest.mark.parametrize(
    ("name", "cells", "is_spectrum"),
    [("T_s", [4, 9, 7], True), ("T_min", [4, 9, 7], True), ("T (s)", [0, 1, 1], False), ("t_s", [4, 9, 7], False)],
)
def test_a_transmittance_is_no_clock(name, cells, is_spectrum):
    cube = cube_of(lines([("wavelength", name, "T_p"), *zip([400, 410, 420], cells, [5, 8, 6], strict=True)]))
    assert cube.meta.row_label["name"].tolist() == [name] * is_spectrum + ["T_p"]
