"""What the name of a column says that it holds."""

import re

from hsqtool.cube.meta import DISTANCES
from hsqtool.cube.tables.decoration import UNITS
from hsqtool.cube.tables.dialect import column_key, is_number, rough_number, without_nm
from hsqtool.cube.tables.settings import setting_named
from hsqtool.cube.units import is_other_than_wavelength

DIVIDER = "bands:"
"""An empty column of this name has only labels before it, and only bands after it."""
SURE_LABELS = frozenset(("name", "separation_mm", "thickness_mm", "time_min"))
"""No spectrum is called so."""
_OWN_LABELS = frozenset((*SURE_LABELS, "id", "sample", "row", "column", "dose_j_per_cm2", "divided_by", *DISTANCES))
_AXIS = re.compile(
    r"(em(ission)?_)?(wave(_?length|_?number)?s?|lambda|λ|wl|w|nm|raman_?shifts?)(_?(nm|um)|_.*)?|em(ission)?(_nm)?"
)
_EXCITATION = re.compile(r"(ex|exc|excitation)(_?wave_?length|_wl)?(_nm)?|(lambda|λ)_?exc?(_nm)?|fixed_offset")
_COUNTER = re.compile(r"(band|pixels?|index|channel)(_(no|nr|number|index))?")
_ROW_NUMBER = re.compile(r"((row|point|line|serial|sl?|data)_)?(no|nr|num|number|id|idx)|point|row|")
_LEFT_BLANK = re.compile(r"(Unnamed: \d+(\.\d+)?)?")  # as pandas calls a column without a name
_OTHER_AXIS = re.compile(r"((photon_)?energy_)?[mk]?ev|(freq(uency)?_)?[gt]hz|frequency(_hz)?|(shift_)?(cm_?[1¹]|1_cm)")
_CONDITION = re.compile(
    r"(elapsed_)?(time|timestamp|date|seconds|minutes|frame|depth|distance|temperature|angle|dose|concentration)(_.*)?"
    r"|(.*_)?(position|stage|pos)(_.*)?|[xyz]_(um|mm|cm|microns?|px)|t(_(ms|s|sec|min|h))?"
)
_TIME_UNIT = "[mu]?s|secs?|seconds|min|minutes|h|hours"
_CLOCK = re.compile(
    rf"((elapsed|acquisition|relative|date)_?)?(time|time_?stamp|date|elapsed)(_(in_)?({_TIME_UNIT}|utc))?"
    rf"|seconds|minutes|t_({_TIME_UNIT})|temperature(_(deg_?)?[ck])?"
)
_STAGE = re.compile(r"(?:(?:stage|pos|position)_)?([xy])(?:_(?:stage|pos|position))?(?:_(?:nm|um|mm|microns?|px))?")
_MANY_NUMBERS = 10  # this many in a header are an axis, however many labels come with them
_MOST_LABEL_COLUMNS = 200  # names further right are not looked at for what they mean


def keys_of(names: list[str]) -> list[str]:
    """Return the keys of the columns that may be something other than a spectrum or a band."""
    return [column_key(name) for name in names[:_MOST_LABEL_COLUMNS]]


def axis_columns(names: list[str]) -> list[int]:
    """Return the columns that are named as a spectral axis, wavelengths first.

    A short name, which a spectrum may have too, counts only among the first three columns. After a label, as in a
    long table, one ``nm`` or ``lambda`` counts as well.

    Examples
    --------
    >>> axis_columns(["Pixel", "Wavelength (nm)", "Dark", "W"])
    [1]
    """
    keys = ["" if name[:1].isdigit() or (name.endswith("]") and "=" in name) else column_key(name) for name in names]
    named = [index for index, key in enumerate(keys) if _AXIS.fullmatch(key) and not is_excitation(key)]
    sure = [index for index in named if keys[index] in keys[:3] or keys[index].startswith(("wave", "raman", "emi"))]
    if not sure and len(named) == 1 and keys[named[0]].startswith(("nm", "lambda", "λ")):
        sure = named if any(map(is_condition, keys[: named[0]])) else []
    return sorted(sure, key=lambda index: is_other_than_wavelength(names[index]))


def numbers_across(names: list[str]) -> dict[int, float]:
    """Return the numbers that head the columns after the first, by column, unless most of those have other names.

    Examples
    --------
    >>> numbers_across(["site", "age", "400 nm", "410 nm"])
    {2: 400.0, 3: 410.0}
    """
    bare = [without_nm(name) for name in names]
    numbers = {column: rough_number(name) for column, name in enumerate(bare) if column and is_number(name)}
    return numbers if 2 * len(numbers) >= sum(map(bool, names[1:])) or len(numbers) > _MANY_NUMBERS else {}


def is_excitation(key: str) -> bool:
    """Tell whether a column, or a row above the values, holds excitation wavelengths."""
    return _EXCITATION.fullmatch(key) is not None


def is_counter(key: str) -> bool:
    """Tell whether a column numbers the bands."""
    return _COUNTER.fullmatch(key) is not None


def may_number_rows(key: str) -> bool:
    """Tell whether a column is named as those are that number the rows, such as ``No.`` or ``#``."""
    return is_counter(key) or _ROW_NUMBER.fullmatch(key) is not None


def is_unnamed(name: str) -> bool:
    """Tell whether a column was left without a name."""
    return _LEFT_BLANK.fullmatch(name) is not None


def is_other_axis(key: str) -> bool:
    """Tell whether a column holds the spectral axis as energies, frequencies or wavenumbers."""
    return _OTHER_AXIS.fullmatch(key) is not None


def describes_bands(key: str) -> bool:
    """Tell whether a column beside the wavelengths says how each band was measured, and so is no spectrum."""
    return is_excitation(key) or key == "fwhm_nm" or setting_named(key) is not None


def is_own_label(key: str) -> bool:
    """Tell whether a column is one of the labels that hsqtool's commands use, wherever it stands."""
    return key in (*_OWN_LABELS, "excitation_nm", "fwhm_nm", "wavelength_nm") or setting_named(key) is not None


def is_condition(key: str) -> bool:
    """Tell whether a column says when, where, how or on what a spectrum was taken."""
    return key in _OWN_LABELS or bool(_CONDITION.fullmatch(key)) or is_logged(key) or setting_named(key) is not None


def is_logged(key: str) -> bool:
    """Tell whether a column is a clock or a thermometer, and so no spectrum. One called ``time_5`` may be a spectrum.

    Examples
    --------
    >>> [is_logged(key) for key in ("elapsed_s", "timestamp", "time_5_min", "t")]
    [True, True, False, False]
    """
    return _CLOCK.fullmatch(key) is not None


def stage_columns(keys: list[str]) -> dict[str, int]:
    """Return the columns of a stage's ``x`` and ``y``, if there are both."""
    found = {match[1]: index for index, key in enumerate(keys) if (match := _STAGE.fullmatch(key))}
    return found if len(found) == 2 else {}


def ends_with_unit(key: str) -> bool:
    """Tell whether a column's name ends with a unit, as ``height_mm`` does."""
    return "_" in key and key.rpartition("_")[2] in (*UNITS, "cm2")


def is_measured(key: str) -> bool:
    """Tell whether a label is a quantity, so that even a whole number in it is no name."""
    return setting_named(key) is not None or ends_with_unit(key)
