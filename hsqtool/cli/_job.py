"""What every command does around its science: open, guard outputs, record history, write, report."""

from __future__ import annotations

import functools
import inspect
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import typer

from hsqtool.cli._options import SHARED, Shared
from hsqtool.cli._progress import progress_bar
from hsqtool.cube.errors import note

if TYPE_CHECKING:
    from hsqtool.cube.core import Cube
    from hsqtool.cube.inputs import Source
    from hsqtool.cube.output import Outputs


def with_job(*shared: str, family: Shared | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command its `family`'s options and the `shared` ones, and a `Job` that acts on them as first argument."""
    chosen = (family or {}) | {name: option for name, option in SHARED.items() if name in shared}

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        own = list(inspect.signature(function).parameters.values())[1:]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
            for name, (annotation, default) in chosen.items()
        ]

        @functools.wraps(function)
        def command(**options: Any) -> None:
            from hsqtool.cube.inputs import track_inputs
            from hsqtool.cube.output import Outputs

            if blank := [key for key, value in options.items() if value != value]:  # NaN passes Click's ranges
                raise typer.BadParameter(f"--{blank[0].replace('_', '-')} is not a number")
            with track_inputs() as inputs, Outputs() as outputs:
                job = Job(function.__module__.rpartition(".")[2].replace("_", "-"), options, inputs, outputs)
                function(job, **{parameter.name: options[parameter.name] for parameter in own})
                job.finish()

        command.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
        return command

    return decorate


def as_json(value: Any) -> str:
    """Return strict JSON: arrays as lists, and null for what is not finite."""
    import json

    def plain(item: Any) -> Any:
        item = item.tolist() if hasattr(item, "tolist") else item
        if isinstance(item, Mapping):
            return {str(key): plain(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [plain(inner) for inner in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), indent=1, default=str) + "\n"


class Job:
    """One run of a command.

    Open the inputs, call `check`, do the work, then `write`. What is put in `figures` goes to
    ``--report`` at the end. The files appear together when the command succeeds, or at ``outputs.commit()``.
    """

    def __init__(self, command: str, options: dict[str, Any], inputs: Mapping[Any, str], outputs: Outputs) -> None:
        self.command, self.options, self._inputs, self.outputs = command, options, inputs, outputs
        self.threads: int | None = options.get("threads")
        self.force: bool = options.get("force", False)
        self.figures: dict[str, Any] = {}

    def open(self, path: str | Source, *, rewindable: bool = False, salvage: bool = False) -> Cube:
        """Open the main input. `rewindable` is for commands that read it more than once."""
        from hsqtool.cube.reader import open_cube

        layout = {key: self.options.get(key) for key in ("dataset", "axes", "frame")}
        cube = open_cube(path, rewindable=rewindable, salvage=salvage, **layout)
        return cube.with_meta(saturation_level=self.options.get("saturation_level") or cube.meta.saturation_level)

    def open_beside(self, path: str, *, rewindable: bool = False) -> Cube:
        """Open a cube that goes with the main input, and may be laid out as it is."""
        from hsqtool.cube.reader import open_frames, pick_frame

        frames = open_frames(path, rewindable=rewindable, dataset=self.options["dataset"], axes=self.options["axes"])
        return pick_frame(frames, self.options["frame"] if len(frames) > 1 else None)

    def check(
        self, *instead: str | os.PathLike[str], replaces: str = "result", binary: bool = True, cubes: bool = True
    ) -> None:
        """Before any work, refuse ``-o`` or the results `instead` of it, ``--save-...`` or ``--report`` if unsafe.

        A command with ``--format`` writes `cubes`, whose names must then choose a format.
        """
        from hsqtool.cube.output import check_output
        from hsqtool.cube.writer import output_format

        results = [*map(str, instead)] or [*filter(None, [self.options.get("output")])]
        saved = [path for key, path in self.options.items() if key.startswith("save_") and path]
        paths = [*results, *saved, *filter(None, [self.options.get("report")])]
        places = Counter(path if path == "-" else os.path.realpath(path) for path in paths if path != os.devnull)
        if twice := [place for place, count in places.items() if count > 1]:
            raise typer.BadParameter(f"two outputs would go to {'standard output' if twice[0] == '-' else twice[0]}")
        if "-" in results and binary and self.options.get("format") != "csv" and sys.stdout.isatty():
            raise typer.BadParameter("the result is binary; name a file with -o, or pipe it to another command")
        for path in results + saved if cubes and "format" in self.options else ():
            output_format(path)
        for index, path in enumerate(paths):
            check_output(path, force=self.force, replaces=replaces if index < len(results) else "result")

    def step(self) -> dict[str, Any]:
        """Return this run's entry for a history. It leaves out what cannot change the result."""
        import json

        from hsqtool.cube.writer import history_step

        left_out = ("output", "report", "force", "threads", "format", "max_invalid")
        options = {
            key: value
            for key, value in self.options.items()
            if key not in left_out and value is not None and value is not False
        }
        return history_step(self.command, options=json.loads(as_json(options)), inputs=list(self._inputs.values()))

    def write(
        self, cube: Cube, instead: str | os.PathLike[str] | None = None, *, judged: slice = slice(None), hint: str = ""
    ) -> dict[str, Any]:
        """Write the result to ``-o``, or one of several to a path `instead`. Return its figures.

        Invalid values are counted in the `judged` bands. `hint` says why they might all be invalid.
        """
        figures = self._write(cube, instead, max_invalid=self.options.get("max_invalid", 1.0), judged=judged, hint=hint)
        self.figures |= {} if instead else figures
        return figures

    def save(self, cube: Cube, path: str, *, hint: str = "") -> None:
        """Write a side result, which ``--max-invalid`` does not judge."""
        self._write(cube, path, hint=hint)

    def _write(self, cube: Cube, path: str | os.PathLike[str] | None, **judging: Any) -> dict[str, Any]:
        from hsqtool.cube.writer import write_cube

        with progress_bar(self.command) as progress:
            written = write_cube(
                cube,
                path or self.options["output"],
                step=self.step(),
                force=self.force,
                stream_format=self.options.get("format", "h5"),
                threads=self.threads,
                progress=progress,
                outputs=self.outputs,
                **judging,
            )
        if written.invalid:
            counted = f"{written.invalid:,} of {written.values:,} values ({written.invalid / written.values:.2%})"
            note(f"{f'{path}: ' if path else ''}{counted} are invalid (NaN)")
        return {"shape": cube.shape, "values": written.values, "invalid": written.invalid}

    def write_text(self, text: str, path: str = "-") -> None:
        """Write text as UTF-8, by default to standard output."""
        from hsqtool.cube.output import write_text

        write_text(path, text, force=self.force, outputs=self.outputs)

    def finish(self) -> None:
        """Write `figures` to ``--report``, if that was given, and let the files appear."""
        if path := self.options.pop("report", None):
            self.write_text(as_json(self.figures), path)
        self.outputs.commit()
