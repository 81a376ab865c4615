"""A library of spectra from single-stain controls."""

import os
from collections.abc import Sequence

import numpy as np

from hsqtool.cube.core import Block, Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.limits import check_plane
from hsqtool.cube.meta import Meta
from hsqtool.cube.reader import AS_STATED, ReadOptions, open_cube
from hsqtool.cube.series import Member, as_members, read_series
from hsqtool.cube.signal import on_one_scale
from hsqtool.numerics.arrays import Flags, Reals
from hsqtool.unmix.arrays import unit
from hsqtool.unmix.scene import Scene
from hsqtool.unmix.study import shared_bands

Controls = PathLike | list[Member] | tuple[Member, ...]
"""The path of a manifest of controls, or what `read_series` makes of one."""

UNSTAINED = "unstained"
# Conventions.
_CLEAR_ERRORS = 5.0  # a spectrum shorter than so many times its noise is not there
_MOSTLY_SUBTRACTED = 1.0  # if more is subtracted than remains, the controls' likeness matters more than the stain
_MUCH_SATURATED = 0.2  # of the stained pixels
_THRESHOLD_SAMPLE = 1 << 20  # pixels


def library_from_controls(controls: Controls, *, reading: ReadOptions = AS_STATED, threads: int | None = None) -> Cube:
    """Return a named spectrum for each stain: ``mean(stained pixels) - mean(unstained sample)``, scaled to peak 1.

    Parameters
    ----------
    controls
        A manifest with the columns ``cube`` and ``name``, and optionally ``mask``. Rows of one name are pooled. The
        one named ``unstained`` is subtracted from the others, and is itself the last spectrum if it has a signal.
        Without a mask, Otsu's threshold parts an image from its background; point spectra are all used.

    Returns
    -------
    Cube, shape (spectrum, 1, band)
        A library for `unmix_mcr`. A pixel that is saturated or invalid in any band is left out. A band that is invalid
        throughout a control is NaN.
    """
    if isinstance(controls, str | os.PathLike):
        controls = read_series(controls, reading=reading, rewindable=True)
    members = as_members(controls)
    cubes = on_one_scale([open_cube(member.cube, rewindable=True) for member in members])
    used = shared_bands([Scene(cube) for cube in cubes])
    groups: dict[str, list[tuple[Cube, Flags | None]]] = {}
    for member, cube in zip(members, cubes, strict=True):
        name = str(member.labels.get("name", cube.name))
        own = cube.values().select_bands(np.flatnonzero(used))
        groups.setdefault(UNSTAINED if name.casefold() == UNSTAINED else name, []).append((own, member.mask()))
    spectra = _spectra(groups, int(used.sum()), threads)
    if not spectra:
        raise DataError(f"{cubes[0].name}: the controls give no spectrum; list one for each stain")
    values = np.full((len(spectra), len(used)), np.nan)
    values[:, used] = [spectrum / spectrum.max() for spectrum in spectra.values()]
    axes = {"wavelength_nm": cubes[0].meta.wavelength_nm, "excitation_nm": cubes[0].meta.excitation_nm}
    return Cube.from_array(values, Meta().replace(row_label={"name": list(spectra)}, **axes), name="the controls")


class _Mean:
    """The mean spectrum of the sample in some controls, and the length of its noise.

    The sample is where a pixel is bright in a way that the spectrum `besides` does not explain.
    """

    def __init__(
        self, name: str, controls: Sequence[tuple[Cube, Flags | None]], besides: Reals, threads: int | None
    ) -> None:
        self.pixels = 0
        self.left_out = 0
        self._sums = np.zeros((2, len(besides)))
        for cube, mask in controls:
            self._add(cube, _sample_in(cube, besides, threads) if mask is None else mask, threads)
        if not self.pixels:
            raise DataError(f"{controls[0][0].name}: every pixel of {name} is saturated or invalid in some band")
        self.spectrum, mean_square = self._sums / self.pixels
        # Differences in brightness count as noise here, which matters only among a handful of spectra.
        self.noise = np.sqrt(np.maximum(mean_square - self.spectrum**2, 0).sum()) / np.sqrt(self.pixels)

    def _add(self, cube: Cube, inside: Flags, threads: int | None) -> None:
        def work(rows: slice, block: Block) -> tuple[Reals, int, int]:
            chosen = block[inside[rows]].astype(np.float64)
            valid = chosen[np.isfinite(chosen).all(1)]
            return np.array([valid.sum(0), np.square(valid).sum(0)]), len(valid), len(chosen) - len(valid)

        for sums, pixels, left_out in cube.map_blocks(work, threads=threads):
            self._sums += sums
            self.pixels += pixels
            self.left_out += left_out

    def is_clear(self, spectrum: Reals, other_noise: float = 0.0) -> bool:
        """Tell whether a spectrum that was made from this mean is more than noise."""
        noise = np.hypot(self.noise, other_noise) if self.pixels > _CLEAR_ERRORS**2 else 0
        return bool(np.linalg.norm(np.maximum(spectrum, 0)) > _CLEAR_ERRORS * noise)


def _spectra(groups: dict[str, list[tuple[Cube, Flags | None]]], bands: int, threads: int | None) -> dict[str, Reals]:
    unstained = _Mean(UNSTAINED, groups[UNSTAINED], np.zeros(bands), threads) if UNSTAINED in groups else None
    background = unstained.spectrum if unstained else np.zeros(bands)
    glows = unstained is not None and unstained.is_clear(background)
    if unstained is None:
        note(f"no control is named {UNSTAINED}, so any autofluorescence or dark signal stays in the spectra")
    spectra = {}
    for name, controls in groups.items():
        if name == UNSTAINED:
            continue
        mean = _Mean(name, controls, background * glows, threads)
        spectrum = mean.spectrum - background
        if not mean.is_clear(spectrum, unstained.noise if unstained else 0):
            raise DataError(
                f"{controls[0][0].name}: {name} shows no signal above the background; check it, or give a mask"
            )
        _describe(name, mean, float(np.linalg.norm(background) / np.linalg.norm(spectrum)))
        spectra[name] = spectrum
    return spectra | ({UNSTAINED: background} if glows else {})


def _describe(name: str, mean: _Mean, subtracted: float) -> None:
    note(f"{name}: the mean of {mean.pixels:,} pixels, leaving out {mean.left_out:,} that are saturated or invalid")
    if mean.left_out > _MUCH_SATURATED * (mean.pixels + mean.left_out):
        note(f"{name}: leaving out so many of its brightest pixels flattens the peak; measure it with less light")
    if subtracted > _MOSTLY_SUBTRACTED:
        note(
            f"{name}: the unstained signal is {subtracted:.1f} times the stain's, so the spectrum is right only if both"
            " samples have the same autofluorescence; a mask around the stain helps"
        )


def _sample_in(cube: Cube, besides: Reals, threads: int | None) -> Flags:
    """Return the pixels of a control that are not background.

    A pixel is judged by the dimmer of its neighbours on either side. So neither its own noise nor a hot pixel decides.
    """
    from skimage.filters import threshold_otsu

    height, width, _ = cube.shape
    if width < 3:
        return np.ones((height, width), bool)
    check_plane(height * width, cube.name)
    direction = unit(besides)

    def brightness(_: slice, block: Block) -> Block:
        unexplained = block - (block @ direction)[..., None] * direction
        beside = np.pad(np.linalg.norm(unexplained, axis=2), ((0, 0), (1, 1)), mode="reflect")
        return np.fmin(beside[:, :-2], beside[:, 2:])

    score = np.concatenate(list(cube.map_blocks(brightness, threads=threads)))
    sample = score.ravel()[:: score.size // _THRESHOLD_SAMPLE | 1]
    sample = sample[np.isfinite(sample)]
    # Between invalid neighbours the score is NaN. Such pixels are kept here, to be counted when they are left out.
    return ~(score < (threshold_otsu(sample) if sample.size else 0))
