"""What unmix-nmf and unmix-mcr share: options, opening one cube or a manifest, and writing the results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hsqtool.cli import _options as options
from hsqtool.cube.errors import DataError, note
from hsqtool.unmix import MAX_COMPONENTS

if TYPE_CHECKING:
    from hsqtool.cli._job import Job
    from hsqtool.cube.core import Cube
    from hsqtool.unmix.scene import Scene
    from hsqtool.unmix.study import Study, Unmixing

REGIONS = ("only_in", "alone_in", "start_in")
_UNEXPLAINED_PERCENT = 1.0


class Weights(StrEnum):
    """How values are weighted in the fit."""

    equal = "equal"
    photon = "photon"


def _count(text: str | None) -> str | None:
    if text not in (None, "auto", *map(str, range(1, MAX_COMPONENTS + 1))):
        raise typer.BadParameter(f"'{text}' is neither a number from 1 to {MAX_COMPONENTS} nor auto")
    return text


def _label_and_value(text: str | None) -> str | None:
    if text is not None and not all(text.partition("=")):
        raise typer.BadParameter(f"'{text}' is not a label and its value, such as time_min=0")
    return text


Source = Annotated[str, options.main_input("CUBE", "An image or point spectra.")]
Components = Annotated[
    str | None,
    typer.Option("--components", "-k", metavar="N|auto", callback=_count, help="The number of components."),
]
Manifest = Annotated[
    str | None, options.file_option(help="Unmix several cubes with shared spectra: a table of cube, output and masks.")
]
Weighting = Annotated[Weights, typer.Option(help="photon gives dim pixels and bands more say, as they are less noisy.")]
SampleSize = Annotated[
    int, typer.Option(min=100, max=100_000, metavar="N", help="About how many reduced pixels to learn from.")
]
MaxIterations = Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="The most iterations of a run.")]
Ambiguity = Annotated[bool, typer.Option(help="Find how far the spectra and totals could move with as good a fit.")]
RelativeTo = Annotated[
    str | None,
    typer.Option(
        metavar="LABEL=VALUE",
        callback=_label_and_value,
        help="Divide the abundances of point spectra by their baseline's, as in time_min=0.",
    ),
]
SaveSpectra = Annotated[str | None, options.file_option(help="Write the spectra, one for each band of the result.")]
SaveAmbiguity = Annotated[str | None, options.file_option(help="Write the lowest and highest values of the spectra.")]
SaveResidual = Annotated[str | None, options.file_option(help="Write each pixel's root-mean-square residual.")]


@dataclass(frozen=True)
class Item:
    """A cube, where its results go, and its mask files by manifest column, such as ``only_in_af680``."""

    cube: Cube
    output: str
    residual: str | None
    masks: dict[str, str | Path]


def open_items(job: Job) -> list[Item]:
    """Open the cube or those of the manifest. Each is read more than once."""
    given = job.options
    if given["save_ambiguity"] and not given["ambiguity"]:
        raise typer.BadParameter("--save-ambiguity cannot go with --no-ambiguity")
    masks = {"mask": given["mask"]} if given["mask"] else {}
    if not given["manifest"]:
        return [Item(job.open(given["source"], rewindable=True), given["output"], given["save_residual"], masks)]
    if given["source"] != "-" or given["output"] != "-" or given["save_residual"]:
        raise typer.BadParameter("--manifest names each cube, output and residual; leave out CUBE, -o, --save-residual")
    from hsqtool.cube.manifest import read_manifest
    from hsqtool.cube.table import column_key

    table, items = read_manifest(given["manifest"], required=["cube", "output"]), []
    columns = [key for key in map(column_key, table.names) if key == "mask" or key.startswith(REGIONS)]
    if unused := table.others("cube", "output", "residual", *columns):
        note(f"{given['manifest']}: these columns are not used: {', '.join(unused)}")
    paths = {key: table.optional_paths(key) for key in ("output", "residual", *columns)}
    for row, path in enumerate(table.paths("cube")):
        own = {key: found for key, column in paths.items() if (found := column[row])}
        if "output" not in own:
            raise table.table.error(table.rows[row], "output is empty")
        output, residual = own.pop("output"), own.pop("residual", None)
        cube = job.open(str(path), rewindable=True)
        items.append(Item(cube, str(output), str(residual) if residual else None, masks | own))
    given["output"] = None
    return items


def make_scenes(job: Job, items: Sequence[Item], components: Sequence[Mapping[str, Any]] = ()) -> list[Scene]:
    """Read the masks, where a manifest's take the place of the components' own, and check the outputs."""
    from hsqtool.cube.reader import read_mask
    from hsqtool.cube.table import column_key
    from hsqtool.cube.writer import output_format
    from hsqtool.unmix.kinetics import baseline_rows
    from hsqtool.unmix.scene import Scene, on_one_scale

    scenes = []
    for item, cube in zip(items, on_one_scale([item.cube for item in items]), strict=True):
        files, regions = dict(item.masks), dict[str, Any]({kind: {} for kind in REGIONS})
        for kind in REGIONS:
            for index, component in enumerate(components):
                if path := files.pop(column_key(f"{kind} {component['name']}"), component.get(kind)):
                    regions[kind][index] = read_mask(path, item.cube, allow_empty=kind == "only_in")
        mask = read_mask(files.pop("mask"), item.cube) if "mask" in files else None
        if files:
            raise DataError(
                f"{job.options['manifest']}: its column {min(files)} does not name a component of unmix-mcr"
            )
        scenes.append(Scene(cube, mask=mask, **regions))
        if job.options["relative_to"]:
            baseline_rows(item.cube, *job.options["relative_to"].split("=", 1))
    listed = [path for item in items for path in (item.output, item.residual) if path and job.options["manifest"]]
    job.check(*listed)
    for path in filter(None, [*listed, *(path for key, path in job.options.items() if key.startswith("save_"))]):
        output_format(path)
    return scenes


def read_study(job: Job, scenes: Sequence[Scene]) -> Study:
    """Make the first pass."""
    from hsqtool.unmix.study import Study

    given = job.options
    with job.progress("reading") as progress:
        return Study(
            scenes,
            photon_weights=given["weights"] == Weights.photon,
            size=given["sample"],
            seed=given["seed"],
            threads=job.threads,
            progress=progress,
        )


def choose_count(job: Job, study: Study) -> int:
    """Return the number of components for ``-k auto``, and show why."""
    from hsqtool.cli._unmix_report import describe_rank

    rank = study.rank()
    job.figures["rank"] = describe_rank(rank)
    if rank.at_limit and (left := 100 - rank.explained_percent[rank.components - 1]) > _UNEXPLAINED_PERCENT:
        raise DataError(
            f"{study.first.name}: -k auto cannot test for more than {rank.components} components in"
            f" {study.rows.shape[1]} bands and {len(study.rows)} spectra, and they leave {left:.0f}% of the variance;"
            " give the number with -k"
        )
    return rank.components


def write_results(job: Job, items: Sequence[Item], scenes: Sequence[Scene], unmixing: Unmixing) -> None:
    """Make the second pass, and write everything that was asked for."""
    import numpy as np

    from hsqtool.cli._unmix_report import describe
    from hsqtool.unmix.kinetics import baseline_rows, relative_to
    from hsqtool.unmix.maps import Maps

    given, tallies, cubes = job.options, [], []
    if given["save_ambiguity"] and not unmixing.ambiguity:
        raise typer.BadParameter("all spectra are fixed, so there is no ambiguity to save")
    for item, scene in zip(items, scenes, strict=True):
        maps, given["output"] = Maps(unmixing, scene), item.output
        if given["relative_to"]:
            job.write(relative_to(maps, baseline_rows(item.cube, *given["relative_to"].split("=", 1))))
        else:
            job.write(maps.abundances())
        tallies.append(maps.tally())
        if given["manifest"]:
            counts = {key: job.figures.pop(key) for key in ("shape", "values", "invalid")}
            cubes.append({"cube": item.cube.name, "output": item.output, **counts})
        if item.residual:
            job.write(maps.residual(), item.residual)
    if given["save_spectra"]:
        job.write(unmixing.table(), given["save_spectra"])
    if given["save_ambiguity"] and (found := unmixing.ambiguity):
        edges = np.stack([found.low, found.high], 1).reshape(-1, found.low.shape[1])
        names = [f"{name}_{edge}" for name in unmixing.names for edge in ("low", "high")]
        job.write(unmixing.table(edges, names), given["save_ambiguity"])
    job.figures |= describe(unmixing, items[0].cube, tallies, cubes)
