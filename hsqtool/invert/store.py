"""Finding a probe's forward model: in the package, in the cache, or by building it."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

from hsqtool.cube.cache import cached
from hsqtool.cube.errors import note, refuse_misuse
from hsqtool.cube.inputs import InputFile
from hsqtool.cube.model import ModelFile, read_model
from hsqtool.cube.parallel import Progress
from hsqtool.invert.defaults import LEAST_PHOTONS, MOST_PHOTONS
from hsqtool.invert.forward import ForwardModel
from hsqtool.invert.setup import ProbeSetup

BUILT_IN = Path(__file__).with_name("data") / "probe.h5"
MODEL_VERSION = 2
"""Raise this when a change to the tracer, or to what `build` uses, changes a model by more than its Monte Carlo
noise, and rebuild `BUILT_IN`. Cached models of other versions are then not used."""


def built(
    setup: ProbeSetup,
    *,
    photons: int | None = None,
    threads: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    progress: Progress | None = None,
) -> ModelFile:
    """Build a forward model, by default from as many photons as five minutes on two cores allow."""
    from hsqtool.invert.build import build, default_photons
    from hsqtool.optics.plan import Plan

    plan = Plan(photons or default_photons(setup), threads=threads, device=device, progress=progress)
    duration = "" if photons else " and takes minutes"
    note(f"building this probe's forward model from {plan.photons:,} photons, which happens once{duration}")
    return build(setup, plan).to_file(photons=plan.photons)


def check_photons(photons: float | None, least: float = LEAST_PHOTONS) -> None:
    """Refuse a count that could give no useful result, or would never end."""
    is_wrong = photons is not None and not least <= photons <= MOST_PHOTONS
    refuse_misuse((is_wrong, f"--photons must be from {least:g} to {MOST_PHOTONS:g}, not {photons}"))


def forward_model(setup: ProbeSetup | None = None, *, photons: float | None = None, **options: Any) -> ForwardModel:
    """Return the model of a probe: the one that ships, one from the cache, or a new one, which is then cached.

    Parameters
    ----------
    setup
        By default the built-in probe. A subset of its fibres needs no new model, and nor does another phase function,
        or an index from 1.31 to 1.47.
    photons
        For a new model. Fewer are quicker, and give it a larger error.
    **options
        The `threads`, `device` and `progress` of building it.

    Returns
    -------
    ForwardModel

    Examples
    --------
    >>> forward_model().reflectance([0.3, 0.7, 0.2, 2.3], thickness_mm=0.22).shape
    (1, 6)
    """
    chosen = setup or ProbeSetup()
    shipped = ForwardModel.from_file(read_model(InputFile.open(BUILT_IN, track=False)))
    if model := shipped.for_setup(chosen):
        return model
    count = int(photons) if photons else None
    traced = chosen.traced()
    inputs = f"{traced.model_dump_json()} {count}".encode()
    file = cached("probe", inputs, MODEL_VERSION, lambda: built(traced, photons=count, **options))
    return dataclasses.replace(ForwardModel.from_file(file), setup=chosen)
