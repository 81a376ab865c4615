"""What the probe commands share. ``python -m hsqtool.cli._probe FILE`` rebuilds the model that ships."""

from collections.abc import Callable
from typing import Annotated

import typer

from hsqtool.cli import _options as options
from hsqtool.cli._progress import progress_bar
from hsqtool.invert.defaults import LEAST_PHOTONS, MOST_PHOTONS

ProbeFile = Annotated[
    str | None, options.file_option(help="A TOML file or scene with a [probe]. [default: the two-layer paper's]")
]
Standard = Annotated[
    str | None, options.file_option(help="The dark-subtracted spectra of a reflectance standard, to divide by.")
]
Photons = Annotated[
    float | None,
    typer.Option(
        min=LEAST_PHOTONS, max=MOST_PHOTONS, metavar="N", help="Photons for a new probe's model. [default: about 7e8]"
    ),
]


def by_name[Value](
    texts: list[str] | None, parse: Callable[[str], Value], option: str, example: str
) -> dict[str, Value] | None:
    """Parse the ``NAME=VALUE`` of each time that an option was given."""
    values: dict[str, Value] = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if name in values:
            raise typer.BadParameter(f"{name} is given twice", param_hint=option)
        try:
            if not name:
                raise ValueError(text)
            values[name] = parse(value)
        except ValueError:
            raise typer.BadParameter(f"'{text}' is not of the form {example}", param_hint=option) from None
    return values or None


def _rebuild(path: str, photons: Photons = None) -> None:
    """Build the built-in probe's forward model again, and write it to PATH."""
    from hsqtool.cube.formats import Origin
    from hsqtool.cube.model import write_model
    from hsqtool.cube.output.guard import check_output
    from hsqtool.invert.setup import ProbeSetup
    from hsqtool.invert.store import built

    check_output(path, replaces=Origin.MODEL)
    with progress_bar("building the probe's model") as progress:
        write_model(built(ProbeSetup(), photons=int(photons or 0), progress=progress), path)


if __name__ == "__main__":
    typer.run(_rebuild)
