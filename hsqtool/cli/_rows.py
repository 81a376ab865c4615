"""``--manifest`` for a command that takes one scan at a time: the options of each row, and the notes of all."""

from __future__ import annotations

import inspect
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hsqtool.cli._options import file_option, is_file_option, option_names, takes_values
from hsqtool.cube.errors import DataError, note, refuse_misuse

if TYPE_CHECKING:
    from hsqtool.cube.tables.manifest import Manifest


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    """The options that `_job.with_job` adds to a command that runs for each row."""

    manifest: Annotated[
        str | None,
        file_option(
            help="Run for each row of this table. An option that takes a file may then name a column, or a pattern"
            " such as 'cubes/{name}_r.h5'."
        ),
    ] = None
    cubes: Annotated[str, typer.Option(metavar="COLUMN", help="The manifest's column of inputs, or a pattern.")] = (
        "cube"
    )
    outputs: Annotated[str, typer.Option(metavar="COLUMN", help="Its column of results, or a pattern.")] = "output"

    def runs(self, given: Mapping[str, Any], declared: Collection[inspect.Parameter]) -> list[dict[str, Any]]:
        """Return each row's options, as if the command had been given them for that scan alone."""
        from hsqtool.cube.series import read_file_table

        refuse_misuse(
            (given["source"] != "-", "give either one input or --manifest"),
            (given["output"] != "-", "--manifest names each result with --outputs; leave out -o"),
        )
        table = read_file_table(str(self.manifest), self.cubes, self.outputs)
        by_row: dict[str, list[Any]] = {"source": _paths(table, self.cubes), "output": _paths(table, self.outputs)}
        for row, path in zip(table.rows, by_row["source"], strict=True):
            if not os.path.exists(path):
                raise table.table.error(row, f"there is no {path}")
        file_options = [parameter for parameter in declared if is_file_option(parameter) and given[parameter.name]]
        by_row |= {option.name: _by_row(table, given[option.name], option) for option in file_options}
        if "mask" in given and "mask" in table:  # as in every manifest
            others = by_row.get("mask", [None] * len(table))
            masks = zip(table.optional_paths("mask"), others, strict=True)
            by_row["mask"] = [str(own) if own else other for own, other in masks]
        naming = [self.cubes, self.outputs, *(given[option.name] for option in file_options)]
        _report_unused_columns(table, declared, given, naming)
        if len(set(by_row.get("reflectance", ()))) == 1 < len(table):
            note("all scans have the same --reflectance; name a column or a pattern to give each its own")
        return [{**given, **{name: cells[row] for name, cells in by_row.items()}} for row in range(len(table))]


def _report_unused_columns(
    table: Manifest,
    declared: Collection[inspect.Parameter],
    given: Mapping[str, Any],
    naming: Collection[str | list[str]],
) -> None:
    """Note each column that is called like an option, and that none of the options' values in `naming` names.

    One that would scale fluorescence is refused: it may be the scan's setting, or that of the lamp or a treatment.
    """
    from hsqtool.cube.series import columns_in, is_pattern
    from hsqtool.cube.travel import SETTINGS

    texts = [text for value in naming for text in ([value] if isinstance(value, str) else value)]
    used = [column for text in texts if is_pattern(text) or _is_column(table, text) for column in columns_in(text)]
    unused = table.others("mask", *used)
    for parameter in declared:
        for name in option_names(parameter):
            if name not in table or (column := table.names[table.index(name)]) not in unused:
                continue
            setting = name.removeprefix("--").replace("-", "_")
            if setting in SETTINGS and not given[parameter.name] and not given.get("white"):
                raise DataError(
                    f"{table.table.name}: if its column {column} is that of these scans, give"
                    f" --{setting.replace('_', '-')} '{column}'; if not, rename the column"
                )
            note(f"{table.table.name}: its column {column} is not used, because no option names it")


def _by_row(table: Manifest, value: str | list[str], option: inspect.Parameter) -> list[Any]:
    """Return an option's value in each row: that of a column or a pattern, or else the same for all."""
    from hsqtool.cube.series import is_pattern

    if not isinstance(value, str):
        return [list(cells) for cells in zip(*(_by_row(table, text, option) for text in value), strict=True)]
    is_file = os.path.isfile(value)
    if _is_column(table, value):
        refuse_misuse((is_file, f"{value} is a column and a file; write ./{value} for the file, or rename one of them"))
    elif is_file or not is_pattern(value):
        return [value] * len(table)
    if _is_column(table, value) and table.is_numeric(value):
        # Scans can be folders that are called by number. If one is missing, the others are still no offsets.
        if takes_values(option) or not any(path and path.exists() for path in table.optional_paths(value)):
            return [repr(number) for number in table.numbers(value).tolist()]
        return list(map(str, table.paths(value)))
    return _paths(table, value)


def _is_column(table: Manifest, text: str) -> bool:
    """Tell a column's name from a path or a pattern that differs from it only in punctuation."""
    return text in table and not (text.startswith(".") or text.endswith("/") or "{" in text)


def _paths(table: Manifest, text: str) -> list[str]:
    """Return the paths in a column or a pattern. With an empty cell, a pattern could spell another scan's file."""
    from hsqtool.cube.series import columns_in, paths_by_row

    paths = paths_by_row(table, text)
    for column in columns_in(text):
        if "" in (cells := table.text(column)):
            raise table.table.error(table.rows[cells.index("")], f"{column} is empty")
    if None in paths:
        raise table.table.error(table.rows[paths.index(None)], f"{text} is empty")
    return list(map(str, paths))


class NotesByScan:
    """Holds back the notes about some scans, and then gives each with its scan's name, or once if it is true of all."""

    def __init__(self) -> None:
        self._scans_of: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._scans: set[str] = set()

    @contextmanager
    def about(self, scan: str) -> Iterator[None]:
        """Take the notes from inside as being about one scan."""

        def hold(record: logging.LogRecord) -> bool:
            self._scans_of[record.getMessage().removeprefix(f"{scan}: ")][scan] = None
            return False

        self._scans.add(scan)
        logger = logging.getLogger("hsqtool")
        logger.addFilter(hold)
        try:
            yield
        except DataError as error:
            error.args = (str(error) if scan in str(error) else f"{scan}: {error}",)
            raise
        finally:
            logger.removeFilter(hold)

    def release(self) -> None:
        """Give the notes."""
        for message, scans in self._scans_of.items():
            is_of_all = len(scans) == len(self._scans) > 1
            for name in [f"all {len(scans)} scans"] if is_of_all else scans:
                note(f"{name}: {message}")
