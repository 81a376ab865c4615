"""The scan loop."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hsqtool.acquire.devices import nothing
from hsqtool.acquire.plan import Point, Take
from hsqtool.acquire.prescan import TRIAL_FACTOR, ExposureSearch, TrialFrame
from hsqtool.acquire.readout import Mean
from hsqtool.acquire.rig import Rig
from hsqtool.acquire.rig_file import Scan, Step
from hsqtool.cube.core import Block
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.meta import Meta
from hsqtool.cube.output.acquisition import AcquisitionWriter
from hsqtool.cube.output.guard import ACQUISITION_MANIFEST
from hsqtool.cube.parallel import Progress
from hsqtool.cube.tables.dialect import format_table
from hsqtool.cube.writer import write_text

DISK_TIMEOUT_S = 60.0
LATE_S = 2.0
"""A time point that starts later than this is noted."""


class ScanLoop:
    """One run of a plan on an open rig. `scan.acquire` describes the arguments."""

    def __init__(
        self,
        rig: Rig,
        folder: Path,
        step: dict[str, Any],
        finished: Callable[[str], None] | None,
        progress: Progress | None,
    ) -> None:
        self.rig = rig
        self.plan = rig.plan
        self.file = rig.file
        self.folder = folder
        self.finished = finished
        self.progress = progress
        self.started = rig.clock.now()
        self.step = step | {"rig": rig.file.model_dump(mode="json", exclude_defaults=True), "devices": rig.identities}
        self.disk = rig.worker(str(folder), DISK_TIMEOUT_S)
        self.news = rig.worker("news", math.inf)
        self.last_news: Future[Any] = self.news.submit(nothing)
        self.exposures = {take.scan.name: self.plan.exposures(take.scan) for take in self.plan.takes}
        self.done = 0
        self.total = sum(len(self.exposures[take.scan.name]) for take in self.plan.takes)
        self.manifest: list[dict[str, Any]] = []

    def run(self) -> None:
        """Make the pre-scans, references, darks and scans."""
        plan = self.plan
        rig = self.rig
        for exposure_ms in {value for values in self.exposures.values() for value in values}:
            rig.set_exposure(exposure_ms)  # one that the detector cannot do shows before any light is on
        if rig.bench and plan.whole:
            rig.bench.write_common_truth(self.folder)
        for scan in plan.prescans:
            rig.place(plan.prescan_sample)
            self._prescan(scan)
        for take in plan.references:
            rig.place(take.target or "")
            if not take.scan.exposure_ms:
                self._prescan(take.scan)
            self._take(take)
        if plan.points:
            rig.place(plan.points[0].sample)
        for take in plan.darks:
            self._take(take)
        sample = None
        zero = 0.0
        for point in plan.points:
            if point.sample != sample:
                sample = point.sample
                rig.place(sample)
                zero = rig.clock.now()
            self._point(point, zero)

    def true_exposures(self) -> dict[str, list[float]]:
        """Return each scan's exposures as the detector made them."""
        return {name: [self.rig.exposures_ms[asked] for asked in values] for name, values in self.exposures.items()}

    def _point(self, point: Point, zero: float) -> None:
        rig = self.rig
        row = dict[str, Any](name=point.name, sample=point.sample)
        if (series := self.file.series) and point.time_min is not None:
            due = zero + 60 * point.time_min
            if rig.clock.now() > due + LATE_S:
                note(f"{point.name} starts {rig.clock.now() - due:.0f} s late; its time_min is the true one")
            elif point.time_min:
                with rig.dark_after():
                    rig.illuminate(series.treatment)
                    rig.clock.sleep(due - rig.clock.now(), rig.check)
            row["time_min"] = round((rig.clock.now() - zero) / 60, 3)
            if series.treatment and (irradiance := self.file.light[series.treatment].irradiance_mw_per_cm2):
                row["dose_j_per_cm2"] = round(irradiance * rig.lit_s(series.treatment) / 1e3, 4)
        if rig.bench:
            rig.bench.place(point.sample, row.get("time_min", 0.0), row.get("dose_j_per_cm2", 0.0))
        for take in point.takes:
            self._take(take, row.get("time_min"))
            row[take.scan.name] = take.file
        if self.plan.whole:
            if rig.bench:
                rig.bench.write_truth(self.folder, point.name, self.step)
            self.manifest.append(row)
            text = format_table([list(row), *(each.values() for each in self.manifest)])
            self.disk(lambda: write_text(self.folder / ACQUISITION_MANIFEST, text, force=True))  # it is this run's own
        if self.finished:
            self.last_news = self.news.submit(self._tell, self.last_news, point.name)

    def _tell(self, before: Future[Any], name: str) -> None:
        """Call `finished`. Its first failure is passed along, to be raised once the scans are safe."""
        before.result()
        assert self.finished
        self.finished(name)

    def _steps(
        self, scan: Scan, *, lit: bool, meanwhile: Callable[[], None] = nothing
    ) -> Iterator[tuple[int, Step, dict[str, float]]]:
        """Yield each step once it is tuned, settled, read back and lit. `meanwhile` runs during each tuning."""
        before = None
        for index, step in enumerate(scan.steps()):
            if not self.plan.stays_lit(before, step):
                self.rig.illuminate(None)
            positions = self.rig.tune(step.positions, meanwhile)
            self.rig.illuminate(step.light if lit else None)
            yield index, step, positions
            before = step

    def _trial(self, exposure_ms: float) -> TrialFrame:
        rig = self.rig
        exposure_ms = rig.set_exposure(exposure_ms)
        frames = list[Block]()
        rig.expose(1, frames.append)()
        used = rig.readout.used(frames[0])
        rig.readout.saturated(used)  # which may lower the level
        rank = used.size - 1 - int(self.file.prescan.ignore_brightest * used.size)
        return TrialFrame(exposure_ms, float(np.partition(used.ravel(), rank)[rank]), rig.readout.level)

    def _prescan(self, scan: Scan) -> None:
        """Shorten each step's exposure until what is under the detector fills the wanted share of its range."""
        shortest_ms = max(self.file.prescan.min_ms, self.rig.detector.device.shortest_ms)
        limits = self.file.prescan.model_copy(update={"min_ms": shortest_ms})
        exposures = self.exposures[scan.name]
        unlit = self._trial(limits.min_ms)
        if not unlit.peak < limits.fill * unlit.saturation_level:
            raise DataError(
                f"[detector]: reads {unlit.peak:g} of {unlit.saturation_level:g} with every light off; darken the room"
            )
        search = ExposureSearch(self._trial, limits, unlit.peak)
        last_ms = limits.min_ms * TRIAL_FACTOR
        with self.rig.dark_after():
            for index, step, _ in self._steps(scan, lit=True):
                last_ms = search.find(f"{scan.name} at {step}", trial_ms=last_ms, longest_ms=exposures[index])
                exposures[index] = last_ms

    def _take(self, take: Take, time_min: float | None = None) -> None:
        rig = self.rig
        exposures = self.exposures[take.scan.name]
        rounded = {exposure_ms: rig.set_exposure(exposure_ms) for exposure_ms in reversed(exposures)}
        meta = self._meta(take, [rounded[exposure_ms] for exposure_ms in exposures], time_min)
        temperatures = {
            f"{key.rpartition('_')[0]}_celsius": celsius
            for key, selector in rig.selectors.items()
            if math.isfinite(celsius := selector.call(selector.device.temperature))
        }
        log = ["time_s", "exposure_ms", "saturated", *rig.selectors, *temperatures]
        writing = self.disk.submit(nothing)
        worst = 0.0
        exposed = list[tuple[Step, dict[str, float], Mean, Callable[[], None]]]()

        def store() -> None:
            """Read, check and save the step before, while the next is tuned."""
            nonlocal writing, worst
            if not exposed:
                return
            step, record, mean, read = exposed.pop()
            read()
            values, record["saturated"] = mean.result()
            worst = max(worst, record["saturated"])
            if worst > take.scan.max_saturated:
                raise DataError(
                    f"{take.name} at {step}: {worst:.2%} is saturated, over max_saturated; shorten the exposure"
                )
            self.disk.result(writing)
            writing = self.disk.submit(writer.append, values, record | temperatures)
            self.done += 1
            if self.progress:
                self.news.submit(self.progress, self.done, self.total)

        with self._writer(take, meta, log) as writer:
            with rig.dark_after():
                for index, step, record in self._steps(take.scan, lit=take.target is not None, meanwhile=store):
                    record["exposure_ms"] = rig.set_exposure(exposures[index])
                    record["time_s"] = rig.clock.now() - self.started
                    mean = Mean(rig.readout, take.frames)
                    exposed.append((step, record, mean, rig.expose(take.frames, mean.add)))
            store()
            self.disk.result(writing)
        if worst:
            note(f"{take.name}: up to {worst:.3%} of a step is saturated, which calibrate will make invalid")

    @contextmanager
    def _writer(self, take: Take, meta: Meta, log: list[str]) -> Iterator[AcquisitionWriter]:
        rows, columns = self.rig.readout.shape
        steps = len(self.exposures[take.scan.name])
        by_rows = self.file.takes_spectra
        dtype = self.rig.readout.dtype(take.frames)
        path = self.folder / take.file
        shape = (rows * steps, 1, columns) if by_rows else (rows, columns, steps)
        opening = self.disk.submit(lambda: AcquisitionWriter(path, shape, dtype, meta, by_rows=by_rows, log=log))
        writer = self.disk.result(opening, checked=False)
        try:
            yield writer
        except BaseException:
            with suppress(DataError):
                self.disk.result(self.disk.submit(writer.close), checked=False)
            if 0 < writer.finished < (shape[0] if by_rows else steps):
                note(f"{path}: is incomplete; 'hsqtool convert --salvage' copies what was finished")
            raise
        self.disk.result(self.disk.submit(writer.close), checked=False)

    def _meta(self, take: Take, exposures: list[float], time_min: float | None) -> Meta:
        file = self.file
        steps = take.scan.steps()
        columns: dict[str, list[Any]] = {
            "excitation_nm": [file.excitation_nm(step) for step in steps],
            "exposure_ms": exposures,
            "gain": [file.gain] * len(steps),
            "irradiance_mw_per_cm2": [take.target and file.light[step.light].irradiance_mw_per_cm2 for step in steps],
        }
        emission = [step.positions.get("emission_nm") for step in steps]
        meta = Meta(
            quantity="counts",
            units="counts",
            saturation_level=self.rig.readout.stored_level,
            time_min=time_min,
            camera="staring",
            history=(self.step | {"cube": take.name, "frames": take.frames},),
        )
        if not file.takes_spectra:
            columns |= {"wavelength_nm": emission, "fwhm_nm": [file.emission and file.emission.fwhm_nm] * len(steps)}
            return meta.replace(pixel_size_mm=file.pixel_size_mm, sensor_pixels=file.sensor_pixels, **_known(columns))
        columns |= {"light": [step.light for step in steps], "emission_nm": emission}
        columns |= {"separation_mm": [step.positions.get("separation_mm") for step in steps]}
        columns |= {"time_min": [time_min] * len(steps)}
        labels = {key: np.repeat(values, len(file.fibres) or 1) for key, values in _known(columns).items()}
        if file.fibres:
            labels["separation_mm"] = np.tile([fibre.separation_mm for fibre in file.fibres], len(steps))
        name = take.name.removesuffix(f"_{take.scan.name}")  # the spectra of one sample and time share it
        labels = {"name": np.full(len(labels["light"]), name), **labels}
        return meta.replace(wavelength_nm=self.rig.readout.wavelength_nm, row_label=labels)


def _known(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {key: values for key, values in columns.items() if None not in values}
