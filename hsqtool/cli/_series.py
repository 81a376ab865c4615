"""What roi, register and plot share: one cube, or a manifest of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hsqtool.cli import _options as options

if TYPE_CHECKING:
    from hsqtool.cli._job import Job
    from hsqtool.cube.series import Member

BAND_HELP = "a name, a number from 0, 635nm, or the mean of 620:640nm"
REGION_HELP = (
    "rect:X,Y,W,H, ellipse:X,Y,W,H, circle:X,Y,R, polygon:X,Y,X,Y,..., a mask or label image, or ImageJ's .roi or .zip"
)

Manifest = Annotated[str | None, options.file_option(help="A series instead of one cube: a table of cubes and labels.")]
Cubes = Annotated[
    str,
    typer.Option(metavar="COLUMN", help="The manifest's column of cubes, or a pattern such as 'maps/{name}.h5'."),
]
By = Annotated[
    str | None,
    typer.Option(metavar="LABELS", help="The labels that identify a time series. [default: all but time, dose, name]"),
]
Bands = Annotated[
    list[str] | None, typer.Option("--band", metavar="BAND", help=f"Only this band: {BAND_HELP}. Repeatable.")
]


def listed(text: str | None) -> list[str] | None:
    """Parse names with commas between them."""
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def open_members(job: Job, *, rewindable: bool = False, more: Mapping[str, str] = {}) -> list[Member]:
    """Open the main input, or the cubes of ``--manifest``."""
    from hsqtool.cube.series import Member, read_series

    given = job.options
    if not given["manifest"]:
        return [Member(job.open(given["source"], rewindable=rewindable))]
    if given["source"] != "-":
        raise typer.BadParameter("give either one input or --manifest")
    return read_series(given["manifest"], cubes=given["cubes"], more=more, opener=job.open)


def own_mask(job: Job, member: Member) -> Any:
    """Read the member's mask or else that of ``--mask``; None without either."""
    from hsqtool.cube.reader import read_mask

    path = member.files.get("mask", job.options["mask"])
    return read_mask(path, member.cube) if path else None


def check_tables(*paths: str | None) -> None:
    """Refuse a table's name that promises another format."""
    from hsqtool.cube.output import is_stream

    for path in filter(None, paths):
        if not (is_stream(path) or path.lower().endswith(".csv")):
            raise typer.BadParameter(f"{path} would be a table, so its name must end in .csv")


def write_rows(job: Job, path: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a tidy table, with empty cells where a row lacks a column."""
    from hsqtool.cube.table import format_table

    columns: list[str] = []
    for keys in dict.fromkeys(tuple(row) for row in rows):
        for before, key in zip((None, *keys), keys, strict=False):
            if key not in columns:
                columns.insert(0 if before is None else columns.index(before) + 1, key)

    def cells(row: Mapping[str, Any]) -> Iterable[Any]:
        return (float(f"{v:.9g}") if isinstance(v := row.get(key, ""), float) else v for key in columns)

    job.write_text(format_table([columns, *map(cells, rows)]), path)
