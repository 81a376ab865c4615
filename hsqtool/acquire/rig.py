"""The open devices, and the rules that keep the lights safe."""

import functools
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from hsqtool.acquire import manual, micromanager, ocean, rig_file, varispec
from hsqtool.acquire.devices import Clock, Detector, Instrument, LightSource, Prompt, Selector, Worker, nothing
from hsqtool.acquire.plan import REFERENCES, Plan
from hsqtool.acquire.readout import Readout
from hsqtool.acquire.rig_file import SELECTORS
from hsqtool.cube.core import Block
from hsqtool.cube.errors import ENDING_SIGNALS, DataError, note

if TYPE_CHECKING:
    from hsqtool.acquire.virtual.bench import Bench

TIMEOUT_S = 10.0
OPENING_S = 3 * varispec.INITIALISING_S
SIMULATING_S = 3600.0
EXPOSURE_TOLERANCE = 0.05
"""How far a detector may round an exposure. The rounded one is what a cube records."""
_SUSPENDING = ("SIGTSTP", "SIGTTIN", "SIGTTOU")


@dataclass(frozen=True)
class Opened[Kind: Instrument]:
    """A device, and the worker through which it must be called."""

    device: Kind
    call: Worker


@dataclass(frozen=True)
class _Lit:
    """The one light that is on, and when it came on."""

    name: str
    since_s: float


class Rig:
    """A context in which a plan's devices are open. Every light is off on entering, and on leaving by any path.

    A signal only leaves a mark, so none can cut short the switching off. The next wait sees the mark and unwinds,
    and the signal is raised again when the lights are off. Suspending, as by Ctrl-Z, is ignored.
    """

    detector: Opened[Detector]
    readout: Readout

    def __init__(self, plan: Plan, prompt: Prompt, *, seed: int = 0, threads: int | None = None) -> None:
        self.plan = plan
        self.file = plan.rig
        self._prompt = prompt
        self.clock = Clock(simulated=bool(self.file.virtual and not self.file.virtual.real_time))
        self.bench: Bench | None = None
        if self.file.virtual:
            from hsqtool.acquire.virtual import bench  # loads the photon kernel

            self.bench = bench.Bench(plan, self.clock, seed=seed, threads=threads)
        self.lights: dict[str, Opened[LightSource]] = {}
        self.selectors: dict[str, Opened[Selector]] = {}
        self._opened: list[Opened[Any]] = []
        self._workers: list[Worker] = []
        self._handlers: dict[int, Any] = {}
        self._signal: int | None = None
        self._core: micromanager.Core | None = None
        self._target: str | None = None
        self._lit: _Lit | None = None
        self._lit_s: dict[tuple[str | None, str], float] = {}
        self._positions: dict[str, float] = {}
        self.exposures_ms: dict[float, float] = {}  # what each that was asked for became
        self._exposure_ms = 0.0
        self._stale_frames = 0

    def __enter__(self) -> Self:
        try:
            self._catch_signals()
            self._open_all()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            safe = self.shut()
            stuck = any(opened.call.busy for opened in self._opened)  # closing would pull its driver from under it
            for opened in reversed(self._opened):
                if not (opened.call.busy or (stuck and opened.device is self._core)):
                    with suppress(DataError):
                        opened.call.result(opened.call.submit(opened.device.close), checked=False)
        finally:
            for worker in self._workers:
                worker.stop()
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
        if self._signal:
            signal.raise_signal(self._signal)
        if not (safe or failure):
            raise DataError("the scans are complete, but a light may still be on")

    def _catch_signals(self) -> None:
        def mark(number: int, frame: object) -> None:
            self._signal = self._signal or number

        if threading.current_thread() is threading.main_thread():
            for name in (*ENDING_SIGNALS, *_SUSPENDING):
                if (number := getattr(signal, name, None)) and signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, mark if name in ENDING_SIGNALS else signal.SIG_IGN)

    def check(self) -> None:
        """Give up if a signal has come, or a light has reached its limit."""
        if self._signal:
            raise DataError(f"stopped by {signal.Signals(self._signal).name}")
        if self._lit and (most := self.file.light[self._lit.name].max_on_s) and self.lit_s(self._lit.name) > most:
            raise DataError(f"[light.{self._lit.name}]: has been on for its max_on_s of {most:g}")

    def worker(self, name: str, timeout_s: float) -> Worker:
        """Return a new worker that lasts as long as the rig is open."""
        self._workers.append(Worker(name, timeout_s, self.check))
        return self._workers[-1]

    def _open[Kind: Instrument](
        self, name: str, table: rig_file.DeviceSettings, make: Callable[[float], Kind]
    ) -> Opened[Kind]:
        usual = {"manual": self.file.operator_timeout_s, "virtual": SIMULATING_S}.get(table.driver, TIMEOUT_S)
        timeout_s = table.timeout_s or usual
        call = self.worker(name, timeout_s + 0.5)  # a driver's own time-out, with its better message, comes first
        # A signal waits for a light to open, or there would be no way to switch it off.
        future = call.submit(make, timeout_s)
        device = call.result(future, extra_s=OPENING_S, checked=table.driver != "micromanager")
        opened = Opened(device, call)
        self._opened.append(opened)
        return opened

    def _open_all(self) -> None:
        lights = {f"[light.{name}]": (name, table) for name, table in self.file.light.items()}
        failures = []
        if own := self.file.micromanager:
            whole = rig_file.DeviceSettings(driver="micromanager", timeout_s=own.timeout_s)
            named = {shutter for table in self.file.light.values() if (shutter := getattr(table, "shutter", None))}
            core = self._open("[micromanager]", whole, lambda _: micromanager.Core(own, self.plan.folder, named))
            self._core = core.device
            for shutter in core.device.unnamed_shutters:
                label = f"shutter '{shutter}'"
                lights[label] = label, rig_file.MicroManagerLightSettings(driver="micromanager", shutter=shutter)
        for label, (name, light) in lights.items():
            try:
                self.lights[name] = self._open(label, light, functools.partial(self._light, name, light))
            except DataError as error:  # the others must still be switched off
                failures.append(error)
        if failures:
            raise failures[0]
        for opened in sorted(self.lights.values(), key=lambda opened: isinstance(opened.device, manual.Switch)):
            opened.call(opened.device.switch, False)
        if own:
            core.call(core.device.configure, extra_s=OPENING_S)
            self.check_lights()
        self.detector = self._open("[detector]", self.file.detector, self._detector)
        self.readout = Readout(self.file, self.detector.device)
        for key, table in self.file.selectors.items():
            self.selectors[key] = self._open(f"[{SELECTORS[key]}]", table, functools.partial(self._selector, key))
            low, high = self.selectors[key].device.limits
            if outside := [value for scan in self.file.scan for value in scan.values(key) if not low <= value <= high]:
                raise DataError(f"[{SELECTORS[key]}]: goes from {low:g} to {high:g}, not to {outside[0]:g}")

    def _light(self, name: str, table: rig_file.LightTable, timeout_s: float) -> LightSource:
        if self._core and isinstance(table, rig_file.MicroManagerLightSettings):
            return micromanager.Lamp(self._core, table, timeout_s)
        return self.bench.light(name) if self.bench else manual.Switch(name, self._prompt)

    def _selector(self, key: str, timeout_s: float) -> Selector:
        table = self.file.selectors[key]
        if self._core and isinstance(table, rig_file.MicroManagerSelectorSettings):
            return micromanager.selector(self._core, table, timeout_s)
        if isinstance(table, rig_file.VariSpecSelectorSettings):
            return varispec.VariSpec(table, timeout_s)
        name = "fibre" if key == "separation_mm" else f"{SELECTORS[key]} filter"
        return self.bench.selector(key) if self.bench else manual.Dial(name, key[-2:], self._prompt)

    def _detector(self, timeout_s: float) -> Detector:
        table = self.file.detector
        if self._core and isinstance(table, rig_file.MicroManagerCameraSettings):
            return micromanager.MicroManagerCamera(self._core, table, timeout_s)
        if isinstance(table, rig_file.OceanSpectrometerSettings):
            return ocean.Spectrometer(table)
        if isinstance(table, rig_file.ManualCameraSettings):
            return manual.SavedFrames(table, self.plan.folder, self._prompt)
        assert self.bench
        return self.bench.camera()

    @property
    def identities(self) -> dict[str, Any]:
        """What each device says it is."""
        return {opened.call.name.strip("[]"): opened.device.identity for opened in self._opened}

    def shut(self) -> bool:
        """Switch every light off at once, whatever any of them does. Return whether all are known to be off."""
        by_hand = [opened for opened in self.lights.values() if isinstance(opened.device, manual.Switch)]
        automatic = [opened for opened in self.lights.values() if opened not in by_hand]
        calls = [(light.call, light.call.submit(light.device.switch, False)) for light in automatic]
        problems = [f"{opened.call.name}: is worked by hand" for opened in by_hand if opened.device.is_on()]
        for call, future in calls:
            try:
                call.result(future, checked=False)
            except DataError as error:
                problems.append(str(error))
        self._went_dark()
        for problem in problems:
            note(f"A LIGHT MAY BE ON; SWITCH IT OFF. {problem}")
        return not problems

    @contextmanager
    def dark_after(self) -> Iterator[None]:
        """Switch off at the end of the block, before anything else is tidied up."""
        try:
            yield
            self.illuminate(None)
        except BaseException:
            self.shut()
            raise

    def _went_dark(self) -> None:
        if self._lit:
            self._lit_s[self._target, self._lit.name] = self.lit_s(self._lit.name)
        self._lit = None

    def lit_s(self, name: str) -> float:
        """Return how long a light has shone on what is under the detector."""
        now = self.clock.now() - self._lit.since_s if self._lit and self._lit.name == name else 0.0
        return self._lit_s.get((self._target, name), 0.0) + now

    def illuminate(self, name: str | None) -> None:
        """Have only this light on, or none."""
        if self._lit and self._lit.name != name:
            light = self.lights[self._lit.name]
            light.call(light.device.switch, False)
            self._went_dark()
        if name and not self._lit:
            self.lights[name].call(self.lights[name].device.switch, True)
            self._lit = _Lit(name, self.clock.now())
            self.clock.sleep(self.file.light[name].settle_ms / 1e3, self.check)

    def check_lights(self) -> None:
        """Refuse to go on unless every light says what it should."""
        answers = [(name, light.call, light.call.submit(light.device.is_on)) for name, light in self.lights.items()]
        for name, call, answer in answers:
            if (on := call.result(answer)) != (self._lit is not None and name == self._lit.name):
                raise DataError(f"{call.name}: is {'on' if on else 'off'}, but should not be")

    def place(self, target: str) -> None:
        """Have a sample or reference put under the detector. A run with only one takes it to be there."""
        if target != self._target:
            if self.bench:
                self.bench.place(target)
            elif len(self.plan.targets) > 1:
                operator = self.worker("the operator", self.file.operator_timeout_s)
                operator(self._prompt, f"Put {REFERENCES.get(target, target)} in place")
                operator.stop()
            self._target = target

    def tune(self, positions: Mapping[str, float], meanwhile: Callable[[], None]) -> dict[str, float]:
        """Move the selectors together, let them settle, and return the positions that they read back."""

        def move(key: str) -> float:
            self.selectors[key].device.move(positions[key])
            return self.clock.now() + self.file.selectors[key].settle_ms / 1e3

        self.check()
        wanted = {key: position for key, position in positions.items() if key in self.selectors}
        moving = {key: self.selectors[key] for key in wanted if wanted[key] != self._positions.get(key)}
        by_hand = [key for key in moving if isinstance(moving[key].device, manual.Dial)]
        moves = {key: moving[key].call.submit(move, key) for key in moving if key not in by_hand}
        wait(moves.values(), 0.1)  # pymmcore holds the GIL to copy a frame, which would delay the settling
        meanwhile()
        times = [moving[key].call(move, key) for key in by_hand]  # one prompt at a time
        settled = max([0.0, *times, *(moving[key].call.result(future) for key, future in moves.items())])
        self._positions |= wanted
        self.clock.sleep(settled - self.clock.now(), self.check)
        found = {key: self.selectors[key].call(self.selectors[key].device.position) for key in wanted}
        for key, position in wanted.items():
            if not abs(found[key] - position) <= self.file.selectors[key].tolerance:
                raise DataError(f"[{SELECTORS[key]}]: was sent to {position:g} but reads {found[key]:g}")
        return found

    def set_exposure(self, exposure_ms: float) -> float:
        """Set the exposure, and return it as the detector has rounded it, which must never change."""
        possible_ms = self.detector.device.possible_exposure(exposure_ms)
        found = self.detector.call(self.detector.device.set_exposure, possible_ms)
        first = self.exposures_ms.setdefault(exposure_ms, found)
        if not (abs(found / possible_ms - 1) <= EXPOSURE_TOLERANCE and abs(found / first - 1) <= 1e-3):
            raise DataError(
                f"[detector]: was set to {exposure_ms:g} ms but reads {found:g}; keep within its limits, and switch"
                " its automatic exposure off"
            )
        if exposure_ms != self._exposure_ms:
            self._exposure_ms = exposure_ms
            self._stale_frames = self.file.detector.discard_after_change
        return found

    def expose(self, count: int, keep: Callable[[Block], None]) -> Callable[[], None]:
        """Expose fresh frames, with the lights checked before and after, and pass them to `keep`.

        Each is kept while the next is exposed. The last is left for the function that is returned.
        """
        call = self.detector.call
        detector = self.detector.device
        extra_s = 2e-3 * max(self.exposures_ms)  # a detector that runs freely first finishes an earlier exposure

        def collect(index: int, reading: Future[Block] | None = None) -> None:
            frame = call.result(reading or call.submit(detector.read), extra_s=extra_s)
            if index >= 0:
                keep(frame)

        self.check_lights()
        call(detector.drop_queued)
        unread: Callable[[], None] = nothing
        for index in range(-max(self._stale_frames, self.file.detector.discard_frames), count):
            self.check()
            exposing = call.submit(detector.snap)
            unread()
            call.result(exposing, extra_s=extra_s)
            if index < count - 1:
                unread = functools.partial(collect, index, call.submit(detector.read))
        self._stale_frames = 0
        self.check_lights()
        return functools.partial(collect, count - 1)
