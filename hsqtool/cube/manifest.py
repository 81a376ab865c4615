"""Tables with named columns and one row per item, such as phantoms.csv."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import PathLike, read_text
from hsqtool.cube.table import Row, Table, column_key, is_missing, is_number, plain_text


def _key(name: str) -> str:
    return name if is_number(name) else column_key(name).replace("_", "")


@dataclass(frozen=True)
class Manifest:
    """A table's columns, found by name whatever their case and punctuation."""

    table: Table
    names: list[str]
    rows: list[Row]
    folder: Path = Path()

    @classmethod
    def below(cls, table: Table, header: Row, folder: Path = Path()) -> "Manifest":
        """Take the rows under a header, less comments and repeats of the header."""
        names = [plain_text(cell) for cell in header.cells]
        keys = [_key(name) for name in names if name]
        if len(set(keys)) < len(keys):
            raise table.error(header, f"two columns are named {max(keys, key=keys.count)}")
        rows = [row for row in table.rows if row.line > header.line and row.cells != header.cells]
        rows = [row for row in rows if not (row.cells[0].startswith("#") and len(row.cells) < len(names))]
        percent = {index for index, name in enumerate(names) if "percent" in _key(name)}
        rows = (
            [Row(line, [c.rstrip("% ") if i in percent else c for i, c in enumerate(cells)]) for line, cells in rows]
            if percent
            else rows
        )
        if not rows:
            raise DataError(f"{table.name}: has a header but no rows")
        for row in rows:
            if len(row.cells) > len(names):
                raise table.error(
                    row, f"has {len(row.cells)} cells under {len(names)} names; quote text with a separator in it"
                )
        return cls(table, names, rows, folder)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {_key(name): index for index, name in enumerate(self.names)}

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._columns

    def index(self, name: str) -> int:
        """Return a column's position."""
        return self._columns[_key(name)]

    def others(self, *known: str) -> list[str]:
        """Return the names of the columns besides `known`."""
        keys = set(map(_key, known))
        return [name for name in self.names if name and _key(name) not in keys]

    def text(self, name: str) -> list[str]:
        """Return a column as text; empty where the cell, or the whole column, is absent."""
        if name not in self:
            return [""] * len(self)
        index = self.index(name)
        return [plain_text(row.cells[index]) if index < len(row.cells) else "" for row in self.rows]

    def is_numeric(self, name: str) -> bool:
        """Tell whether a column holds numbers, and no other text."""
        cells = [cell for cell in self.text(name) if not is_missing(cell)]
        return bool(cells) and all(map(is_number, cells))

    def numbers(self, name: str, *, allow_missing: bool = False) -> NDArray[np.float64]:
        """Return a column as numbers."""
        values = self.table.numbers(self.rows, [self.index(name)])[:, 0]
        if not allow_missing and (gaps := np.flatnonzero(~np.isfinite(values))).size:
            raise self.table.error(self.rows[gaps[0]], f"needs a number for {name}")
        return values

    def column(self, name: str) -> NDArray[Any]:
        """Return a column as numbers if it is numeric and not ``name``, and otherwise as text."""
        if _key(name) != "name" and self.is_numeric(name):
            return self.numbers(name, allow_missing=True)
        return np.array(self.text(name))

    def optional_paths(self, name: str) -> list[Path | None]:
        """Return a column of paths, relative to the manifest; None where a cell is empty."""
        cells = [cell if os.path.lexists(self.folder / cell) else cell.replace("\\", "/") for cell in self.text(name)]
        return [None if is_missing(cell) else self.folder / cell for cell in cells]

    def paths(self, name: str) -> list[Path]:
        """Return a column of paths to files that exist."""
        paths = self.optional_paths(name)
        for row, path in zip(self.rows, paths, strict=True):
            if path is None or not path.exists():
                problem = f"there is no {path}; paths are relative to this table" if path else f"{name} is empty"
                raise self.table.error(row, problem)
        return [path for path in paths if path]


def read_manifest(path: PathLike, *, required: Sequence[str | tuple[str, ...]]) -> Manifest:
    """Read a table whose header, which may follow title rows, has the `required` columns; of a tuple, any one."""
    name, choices = os.fspath(path), [(column,) if isinstance(column, str) else column for column in required]
    wanted = {" or ".join(names): set(map(_key, names)) for names in choices}

    def absent(row: Row) -> list[str]:
        keys = set(map(_key, row.cells[:200]))
        return [column for column, names in wanted.items() if not names & keys]

    def matches(row: Row) -> float:
        return len(wanted) - len(lacking) if (lacking := absent(row)) else 1000

    table = Table.parse(read_text(path), "standard input" if name == "-" else name, score=matches)
    header = max(table.rows[:300], key=matches, default=Row(0, []))
    if lacking := absent(header):
        raise DataError(f"{table.name}: has no column {', '.join(lacking)}; its header must name {', '.join(wanted)}")
    return Manifest.below(
        table, header, Path(path).parent if Path(path).is_file() and not name.startswith("/dev/") else Path()
    )
