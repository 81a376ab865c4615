"""TOML files, checked against a pydantic model."""

import tomllib
from typing import Annotated, Any, Self, get_args

import numpy as np
import pydantic

from hsqtool.cube.axes import stepped
from hsqtool.cube.errors import DataError, about
from hsqtool.cube.inputs import PathLike, name_of, read_text


class Settings(pydantic.BaseModel):
    """Base of every TOML table. A misspelt key is an error, not a silent default."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


Number = Annotated[float, pydantic.Field(strict=True, allow_inf_nan=False)]
_MOST_STEPS = 100_000


class Steps(Settings):
    """Values from `first` to `last`: `step` apart, or `count` of them, evenly spaced or with `log` in even ratios."""

    first: Number
    last: Number
    step: Number | None = None
    count: Annotated[int, pydantic.Field(ge=1, le=_MOST_STEPS)] | None = None
    log: bool = False

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.step is None) == (self.count is None):
            raise ValueError("a range has first, last, and either step or count")
        if self.log and (self.count is None or min(self.first, self.last) <= 0):
            raise ValueError("log steps need a count, and ends above zero")
        self.values()
        return self

    def values(self) -> list[float]:
        """Return the values, with both ends."""
        if self.count is None:
            return stepped(self.first, self.last, self.step or 0, most=_MOST_STEPS)
        return (np.geomspace if self.log else np.linspace)(self.first, self.last, self.count).tolist()


def validated[Model: pydantic.BaseModel](model: type[Model], fields: dict[str, Any]) -> Model:
    """Check settings. The error names the first wrong key, counting tables from 1."""
    try:
        return model.model_validate(fields)
    except pydantic.ValidationError as error:
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = " ".join(str(part + 1) if isinstance(part, int) else part for part in first["loc"])
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            problem = f"unknown key; the keys here are {_keys_at(model, first['loc'][:-1])}"
        raise DataError(f"{where}{': ' if where else ''}{problem}") from None


def _keys_at(model: type[pydantic.BaseModel], place: tuple[int | str, ...]) -> str:
    """List the keys of the table at a place in a model, or of each table that may stand there."""
    tables = [model]
    for part in place:  # which may also be a list's index, or the tag of one of a union's forms
        fields = [table.model_fields[str(part)] for table in tables if part in table.model_fields]
        tables = [inner for field in fields for inner in _tables_in(field.annotation)] or tables
    return "; or ".join(dict.fromkeys(", ".join(table.model_fields) for table in tables))


def _tables_in(annotation: Any) -> list[type[pydantic.BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return [annotation]
    return [table for argument in get_args(annotation) for table in _tables_in(argument)]


def parse_toml[Model: pydantic.BaseModel](text: str, model: type[Model], name: str) -> Model:
    """Parse and check TOML text."""
    try:
        fields = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name}: is not valid UTF-8 TOML: {error}") from None
    with about(name):
        return validated(model, fields)


def read_toml[Model: pydantic.BaseModel](path: PathLike, model: type[Model]) -> Model:
    """Read and check a TOML file, pipe or ``-``."""
    return parse_toml(read_text(path), model, name_of(path))
