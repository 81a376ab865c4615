"""What every command does around its science: open, guard outputs, record history, write, report."""

from __future__ import annotations

import functools
import inspect
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from hsqtool.cli._options import SHARED
from hsqtool.cube.errors import note

if TYPE_CHECKING:
    from hsqtool.cube.core import Cube
    from hsqtool.cube.parallel import Progress


def with_job(*shared: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the `shared` options, and a `Job` that acts on them as its first argument."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        own = list(inspect.signature(function).parameters.values())[1:]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=SHARED[name][0], default=SHARED[name][1])
            for name in SHARED
            if name in shared
        ]

        @functools.wraps(function)
        def command(**options: Any) -> None:
            from hsqtool.cube.inputs import track_inputs

            with track_inputs() as inputs:
                job = Job(function.__module__.rpartition(".")[2].replace("_", "-"), options, inputs)
                function(job, **{parameter.name: options[parameter.name] for parameter in own})
                job.write_report()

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
    ``--report`` at the end.
    """

    def __init__(self, command: str, options: dict[str, Any], inputs: Mapping[Any, str]) -> None:
        self.command, self.options, self._inputs = command, options, inputs
        self.threads: int | None = options.get("threads")
        self.force: bool = options.get("force", False)
        self.figures: dict[str, Any] = {}

    def open(self, path: str, *, rewindable: bool = False, salvage: bool = False) -> Cube:
        """Open the main input. `rewindable` is for commands that read it more than once."""
        from hsqtool.cube.reader import open_cube

        return open_cube(
            path,
            rewindable=rewindable,
            salvage=salvage,
            **{key: self.options.get(key) for key in ("dataset", "axes", "frame")},
        )

    def open_beside(self, path: str, *, rewindable: bool = False) -> Cube:
        """Open a cube that goes with the main input, and may be laid out as it is."""
        from hsqtool.cube.reader import open_frames, pick_frame

        frames = open_frames(path, rewindable=rewindable, dataset=self.options["dataset"], axes=self.options["axes"])
        return pick_frame(frames, self.options["frame"] if len(frames) > 1 else None)

    def check(self, *more: str | os.PathLike[str], replaces: str = "result", binary: bool = True) -> None:
        """Before any work, refuse ``-o``, ``--report``, ``--save-...`` or `more` if they are unsafe."""
        from hsqtool.cube.output import check_output
        from hsqtool.cube.writer import output_format

        named = {
            key: path for key, path in self.options.items() if key in ("output", "report") or key.startswith("save_")
        }
        paths = [*filter(None, named.values()), *map(str, more)]
        places = [path if path == "-" else os.path.realpath(path) for path in paths if path != os.devnull]
        if len(set(places)) < len(places):
            twice = max(places, key=places.count)
            raise typer.BadParameter(f"two outputs would go to {'standard output' if twice == '-' else twice}")
        output = named.get("output")
        if output == "-" and binary and self.options.get("format") != "csv" and sys.stdout.isatty():
            raise typer.BadParameter("the result is binary; name a file with -o, or pipe it to another command")
        if output and "format" in self.options:
            output_format(output)
        for path in paths:
            check_output(path, force=self.force, replaces=replaces if path == output else "result")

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
        self, cube: Cube, path: str | os.PathLike[str] | None = None, *, judged: slice = slice(None), hint: str = ""
    ) -> None:
        """Write the result to ``-o``, or a side result to `path`.

        Invalid values are counted in the `judged` bands. `hint` says why they might all be invalid.
        """
        from hsqtool.cube.writer import write_cube

        with self.progress(self.command) as progress:
            written = write_cube(
                cube,
                path or self.options["output"],
                step=self.step(),
                force=self.force,
                max_invalid=self.options.get("max_invalid", 1.0) if path is None else 1.0,
                judged=judged,
                hint=hint,
                stream_format=self.options.get("format", "h5"),
                threads=self.threads,
                progress=progress,
            )
        if written.invalid:
            counted = f"{written.invalid:,} of {written.values:,} values ({written.invalid / written.values:.2%})"
            note(f"{f'{path}: ' if path else ''}{counted} are invalid (NaN)")
        if path is None:
            self.figures |= {"shape": cube.shape, "values": written.values, "invalid": written.invalid}

    def write_report(self) -> None:
        """Write `figures` to ``--report``, if that was given."""
        if path := self.options.get("report"):
            from hsqtool.cube.output import write_text

            write_text(path, as_json(self.figures), force=self.force)

    @contextmanager
    def progress(self, label: str) -> Iterator[Progress | None]:
        """Yield a callback that draws a bar, if standard error is a terminal and the work takes a while."""
        if not sys.stderr.isatty():
            yield None
            return
        import time
        from contextlib import ExitStack

        started, bars = time.monotonic(), list[Any]()
        with ExitStack() as stack:

            def show(done: int, total: int) -> None:
                if not bars and time.monotonic() - started > 1:
                    from rich.console import Console
                    from rich.progress import Progress as Bar

                    bar = stack.enter_context(Bar(console=Console(stderr=True), transient=True, redirect_stdout=False))
                    bars.extend((bar, bar.add_task(label)))
                if bars:
                    bars[0].update(bars[1], completed=done, total=total)

            yield show
