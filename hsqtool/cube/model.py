"""Model files: HDF5 that holds named arrays and JSON, and nothing that can run."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.formats import Origin
from hsqtool.cube.formats.hdf5 import guarded, store
from hsqtool.cube.inputs import InputFile, PathLike
from hsqtool.cube.meta import FORMAT, check_format
from hsqtool.cube.output.files import Outputs, joining
from hsqtool.cube.output.guard import check_output


@dataclass(frozen=True)
class ModelFile:
    """The content of a model file. Array names may have slashes; `details` is stored as JSON."""

    method: str
    arrays: Mapping[str, NDArray[Any]]
    details: Mapping[str, Any] = field(default_factory=dict)
    history: tuple[dict[str, Any], ...] = ()
    name: str = "model"

    def group(self, prefix: str) -> dict[str, NDArray[Any]]:
        """Return the arrays under ``prefix/``, without it."""
        return {key.removeprefix(f"{prefix}/"): a for key, a in self.arrays.items() if key.startswith(f"{prefix}/")}


def write_model(model: ModelFile, path: PathLike, *, force: bool = False, outputs: Outputs | None = None) -> None:
    """Write a model, whole or not at all. It may replace an older model."""
    check_output(path, force=force, replaces=Origin.MODEL)
    buffer = io.BytesIO()
    with guarded.hdf5_in(buffer, "w") as file:
        file.attrs.update(kind="model", hsqtool_format=FORMAT, method=model.method)
        file.attrs.update(details=json.dumps(model.details), history=json.dumps(model.history))
        store.write_small(file, model.arrays)
    with joining(outputs) as outputs, outputs.open(path) as out:
        out.write(buffer.getbuffer())


def read_model(path: PathLike | InputFile) -> ModelFile:
    """Read a model."""
    source = (path if isinstance(path, InputFile) else InputFile.open(path)).spooled()
    with guarded.opened(source, "a model") as file:
        if store.attribute(file, "kind") != "model":
            raise DataError("is not a model; 'hsqtool train' makes one")
        check_format(file.attrs["hsqtool_format"])
        details, history = (json.loads(file.attrs[key]) for key in ("details", "history"))
        return ModelFile(
            file.attrs["method"], store.read_small(store.datasets(file)), details, tuple(history), source.name
        )
