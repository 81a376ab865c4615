"""Telling lines and panels apart by the labels of their rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hsqtool.cube.series import TIME
from hsqtool.report.labels import tag
from hsqtool.report.style import palette

Labels = Mapping[str, Any]
_MOST_TELLING = ("excitation_nm", "separation_mm", TIME)


def distinct(rows: Sequence[Labels], besides: Sequence[str] = ()) -> list[str]:
    """Return the labels that tell rows apart, less any that only repeats the others or those `besides`.

    Of labels that repeat each other, the name goes first, and an excitation, separation or time last.
    """

    def kinds_of_row(keys: Sequence[str]) -> int:
        return len({tuple(str(row[key]) for key in (*keys, *besides) if key in row) for row in rows})

    keys = [key for key in rows[0] if key not in besides]
    kinds = kinds_of_row(keys)
    for key in sorted(keys, key=lambda key: (key != "name", key in _MOST_TELLING)):
        rest = [other for other in keys if other != key]
        if kinds_of_row(rest) == kinds:
            keys = rest
    return keys


def legend_entries(rows: Sequence[Labels], keys: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Return each row's entry in a legend, and each entry's colour. The entries of one numeric label are in order."""
    names = [", ".join(tag(key, row[key]) for key in keys) for row in rows]
    is_ordered = len(keys) == 1 and not isinstance(rows[0][keys[0]], str)
    order = sorted(range(len(rows)), key=lambda row: rows[row][keys[0]]) if is_ordered else range(len(rows))
    entries = list(dict.fromkeys(names[row] for row in order))
    return names, dict(zip(entries, palette(len(entries), ordered=is_ordered), strict=True))


def count_values(rows: Sequence[Labels], key: str) -> int:
    """Return how many values a label takes."""
    return len({row.get(key) for row in rows})


def grouped[Item](items: Iterable[Item], names: Iterable[str]) -> dict[str, list[Item]]:
    """Return the items that have each name, in order of appearance."""
    groups: dict[str, list[Item]] = {}
    for item, name in zip(items, names, strict=True):
        groups.setdefault(name, []).append(item)
    return groups
