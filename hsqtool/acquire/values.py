"""Kinds of value in ``rig.toml``."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

MAX_STEPS = 10_000
NAME_PATTERN = r"^\w[\w.+-]*$"

Amount = Annotated[float, Field(strict=True, ge=0, le=1e9)]
Positive = Annotated[Amount, Field(gt=0)]
Share = Annotated[Amount, Field(le=1)]
Count = Annotated[int, Field(strict=True, ge=0, le=100_000)]
Size = Annotated[Count, Field(ge=1)]
Name = Annotated[str, Field(pattern=NAME_PATTERN, max_length=60)]
"""Becomes part of a file's name."""


def listed(given: Any) -> Any:
    """Turn one value, or a range with both ends included, into a list.

    Examples
    --------
    >>> listed({"first": 420, "last": 440, "step": 10}), listed("laser")
    ([420, 430, 440], ['laser'])
    """
    if not isinstance(given, dict):
        return given if isinstance(given, list | tuple) else [given]
    if given.keys() != {"first", "last", "step"} or any(type(value) not in (int, float) for value in given.values()):
        raise ValueError("a range has the numbers first, last and step")
    steps = (given["last"] - given["first"]) / given["step"] if given["step"] else math.inf
    if not 0 <= steps < MAX_STEPS:
        raise ValueError(f"step must lead from first to last in under {MAX_STEPS:,} steps")
    return [round(given["first"] + index * given["step"], 9) for index in range(math.floor(steps + 1e-9) + 1)]


_SOME = Field(min_length=1, max_length=MAX_STEPS)
Amounts = Annotated[list[Amount], _SOME, BeforeValidator(listed)]
Positives = Annotated[list[Positive], _SOME, BeforeValidator(listed)]
Names = Annotated[list[Name], _SOME, BeforeValidator(listed)]
