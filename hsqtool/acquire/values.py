"""Kinds of value in ``rig.toml``."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from hsqtool.cube.errors import DataError
from hsqtool.cube.settings import Steps, validated

MAX_STEPS = 10_000


def checked_name(name: str) -> str:
    """Return a name that can be part of a file's name on any system."""
    if not re.fullmatch(r"\w[\w.+-]{0,59}", name):
        raise DataError(f"'{name}' becomes part of a file's name, so use 1 to 60 letters, digits and _.+-")
    return name


Amount = Annotated[float, Field(strict=True, ge=0, le=1e9)]
Positive = Annotated[Amount, Field(gt=0)]
Share = Annotated[Amount, Field(le=1)]
Count = Annotated[int, Field(strict=True, ge=0, le=100_000)]
Size = Annotated[Count, Field(ge=1)]
Name = Annotated[str, AfterValidator(checked_name)]


def listed(given: Any) -> Any:
    """Turn one value, or a range with both ends included, into a list.

    Examples
    --------
    >>> listed({"first": 420, "last": 440, "step": 10}), listed("laser")
    ([420.0, 430.0, 440.0], ['laser'])
    """
    if not isinstance(given, dict):
        return given if isinstance(given, list | tuple) else [given]
    return validated(Steps, given).values()


_SOME = Field(min_length=1, max_length=MAX_STEPS)
Amounts = Annotated[list[Amount], _SOME, BeforeValidator(listed)]
Positives = Annotated[list[Positive], _SOME, BeforeValidator(listed)]
Names = Annotated[list[Name], _SOME, BeforeValidator(listed)]
