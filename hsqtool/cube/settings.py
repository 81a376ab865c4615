"""TOML files, checked against a pydantic model."""

import os
import tomllib
from typing import TypeVar

import pydantic

from hsqtool.cube.errors import DataError
from hsqtool.cube.inputs import PathLike, read_text


class Settings(pydantic.BaseModel):
    """Base of every TOML table. A misspelt key is an error, not a silent default."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


Model = TypeVar("Model", bound=pydantic.BaseModel)


def parse_toml(text: str, model: type[Model], name: str) -> Model:
    """Parse and check TOML text. The error names the first wrong key, counting tables from 1."""
    try:
        return model.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DataError(f"{name}: is not valid UTF-8 TOML: {error}") from None
    except pydantic.ValidationError as error:
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = " ".join(str(part + 1) if isinstance(part, int) else part for part in first["loc"])
        problem = "unknown key" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        raise DataError(f"{name}: {where}{': ' if where else ''}{problem}") from None


def read_toml(path: PathLike, model: type[Model]) -> Model:
    """Read and check a TOML file, pipe or ``-``."""
    return parse_toml(read_text(path), model, "standard input" if os.fspath(path) == "-" else os.fspath(path))
