"""The cells of an Excel sheet, as a table. Formulas are never run: their saved results are read."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hsqtool.cube.errors import DataError, reading
from hsqtool.cube.inputs import InputFile
from hsqtool.cube.tables.dialect import Table
from hsqtool.cube.tables.rows import Row, Rows, check_extent

START_BYTES = 512
SUFFIXES = (".xlsx", ".xlsm")
_ZIP = b"PK\x03\x04"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # .xls, and any workbook with a password
_OPEN_DOCUMENT = b"opendocument.spreadsheet"
_FIRST_PARTS = (b"[Content_Types].xml", b"_rels/.rels", b"docProps/", b"xl/")
_MAX_SHEET_BYTES = 64 << 20  # unpacked; a sheet is read row by row
_MAX_OTHER_BYTES = 16 << 20  # styles and texts are held whole, at many times their size
_MAX_PACKING = 100  # of a part over 1 MB. A sheet's cells each have their own address, so it packs far less well.


def is_spreadsheet(start: bytes, name: str) -> bool:
    """Tell from its first bytes and its name whether a file is a spreadsheet, of a kind that is read or not."""
    suffix = Path(name).suffix.lower()
    if start.startswith(_ZIP):
        is_unnamed_workbook = not suffix and any(part in start for part in _FIRST_PARTS)
        return suffix in (*SUFFIXES, ".xlsb", ".xls", ".ods") or _OPEN_DOCUMENT in start or is_unnamed_workbook
    return start.startswith(_COMPOUND_FILE) and suffix in (*SUFFIXES, ".xls")


def read_sheet(file: InputFile, start: bytes, sheet: str | None = None, *, percent_signs: bool = False) -> Table:
    """Return the sheet of that name, or the only one that is neither hidden nor empty.

    Parameters
    ----------
    start
        The file's first bytes.
    percent_signs
        Give a cell that shows ``5%`` as that text, and not as the 0.05 that it stores.
    """
    _refuse_other_kinds(start, file.name)
    import openpyxl  # type: ignore[import-untyped, unused-ignore]

    with reading(file.name, "an Excel workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no values
        _check_unpacked_size(file)
        results = openpyxl.load_workbook(file.file, read_only=True, data_only=True, keep_links=False)
        formulas = openpyxl.load_workbook(file.file, read_only=True, keep_links=False)
        title = _chosen_title(formulas, sheet, file.name)
        rows = _rows(results[title], formulas[title], file.name, percent_signs)
        return Table(file.name, Rows.of(rows, file.name), "\t")


def _refuse_other_kinds(start: bytes, name: str) -> None:
    if start.startswith(_COMPOUND_FILE):
        kind = "an old Excel workbook (.xls), or one with a password"
    elif _OPEN_DOCUMENT in start or name.lower().endswith(".ods"):
        kind = "an OpenDocument spreadsheet (.ods)"
    elif name.lower().endswith(".xlsb"):
        kind = "a binary Excel workbook (.xlsb)"
    else:
        return
    raise DataError(f"{name}: is {kind}, which hsqtool does not read; save it as .xlsx or as CSV")


def _check_unpacked_size(file: InputFile) -> None:
    import zipfile

    parts = [part for part in zipfile.ZipFile(file.file).infolist() if not part.filename.startswith("xl/media/")]
    sheets = [part.file_size for part in parts if part.filename.startswith("xl/worksheets/")]
    others = sum(part.file_size for part in parts) - sum(sheets)
    is_inflated = any(part.file_size > max(1 << 20, _MAX_PACKING * part.compress_size) for part in parts)
    if is_inflated or max(sheets, default=0) > _MAX_SHEET_BYTES or others > _MAX_OTHER_BYTES:
        raise DataError(f"{file.name}: unpacks to more than hsqtool reads from a workbook; save the sheet as CSV")


def _cells(sheet: Any, name: str) -> Iterator[tuple[Any, ...]]:
    """Give each row's cells, counting the empty ones that are filled in before a far-off cell."""
    sheet.reset_dimensions()  # some programs state them wrongly
    cells = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells += len(row)
        check_extent(number, cells, name)
        yield row


def _chosen_title(book: Any, wanted: str | None, name: str) -> str:
    def is_filled(sheet: Any) -> bool:
        return any(cell.value is not None for row in _cells(sheet, name) for cell in row)

    if wanted in book.sheetnames:
        return str(wanted)
    titles = [str(sheet.title) for sheet in book.worksheets if sheet.sheet_state == "visible" and is_filled(sheet)]
    if not titles:
        raise DataError(f"{name}: the workbook is empty")
    if len(titles) > 1:
        raise DataError(
            f"{name}: has the sheets {', '.join(titles)}; choose one with --dataset NAME or, for a manifest or a"
            " reference, save that sheet by itself"
        )
    return titles[0]


def _rows(results: Any, formulas: Any, name: str, percent_signs: bool) -> Iterator[Row]:
    from openpyxl.cell.read_only import EMPTY_CELL  # type: ignore[import-untyped, unused-ignore]

    blanks: defaultdict[int, list[int]] = defaultdict(list)
    for line, row in enumerate(_cells(results, name), 1):
        for column, cell in enumerate(row):
            if cell.value is None and cell.data_type == "n" and cell is not EMPTY_CELL:
                blanks[line].append(column)
        yield Row(line, [_text(cell, percent_signs) for cell in row])
    if blanks:
        _refuse_unsaved_results(formulas, blanks, name)


def _refuse_unsaved_results(formulas: Any, blanks: Mapping[int, list[int]], name: str) -> None:
    """Read a sheet again, to tell its `blanks`, by line and column, from formulas that were never computed."""
    for line, row in enumerate(_cells(formulas, name), 1):
        for cell in (row[column] for column in blanks.get(line, ())):
            if cell.data_type == "f":
                raise DataError(
                    f"{name}: the formula in {cell.coordinate} has no saved result, and hsqtool runs none;"
                    " open the workbook in a spreadsheet and save it"
                )


def _text(cell: Any, percent_signs: bool) -> str:
    if cell.value is None:
        return ""
    if percent_signs and cell.data_type == "n" and cell.number_format.endswith("%") and "\\%" not in cell.number_format:
        return f"{100 * cell.value:.15g}%"
    return str(cell.value)
