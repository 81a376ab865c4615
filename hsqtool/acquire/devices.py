"""What the scan loop asks of a device, and the thread that gives each call a time-out."""

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.acquire.nonlinearity import Nonlinearity
from hsqtool.cube.core import Block
from hsqtool.cube.errors import DataError
from hsqtool.cube.extras import optional_library

Prompt = Callable[[str], None]
"""Shows the operator an instruction, and returns once it has been followed."""
POLL_S = 0.02
"""How often a wait looks for a signal, or for a light that has been on too long."""


def nothing() -> None:
    """Stand in where there is no work to do."""


class Instrument:
    """Any device. `identity` goes into the history of each cube."""

    identity: dict[str, Any] | None = None

    def close(self) -> None:
        """Release the device."""


class Detector(Instrument, ABC):
    """A camera, or a spectrometer, which has one row and knows its `wavelength_nm`."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    saturation_level: float
    frame: Block
    wavelength_nm: NDArray[np.float64] | None = None
    shortest_ms = 0.0
    nonlinearity: Nonlinearity | None = None

    def possible_exposure(self, exposure_ms: float) -> float:
        """Round an exposure down to the detector's own steps, where those are known."""
        return exposure_ms

    @abstractmethod
    def set_exposure(self, exposure_ms: float) -> float:
        """Ask for an exposure, and return the one that the detector then reports."""

    def drop_queued(self) -> None:
        """Forget the frames that the detector has taken by itself."""

    @abstractmethod
    def snap(self) -> None:
        """Expose one frame. Once this returns, filters and lights may change."""

    def read(self) -> Block:
        """Return that frame, as a new array."""
        return self.frame

    def linear(self, frame: Block) -> Block:
        """Return a frame corrected by `nonlinearity`. This does not call the device."""
        return frame


class Selector(Instrument, ABC):
    """A tunable filter, a wheel or a fibre switch. `limits` are those of its positions."""

    limits: tuple[float, float] = (0.0, np.inf)

    @abstractmethod
    def move(self, position: float) -> None:
        """Go to a wavelength or separation, and return once the device says that it is idle."""

    @abstractmethod
    def position(self) -> float:
        """Return where the device says it is; NaN if that is no known position."""

    def temperature(self) -> float:
        """Return its temperature in Celsius, or NaN."""
        return np.nan


class LightSource(Instrument, ABC):
    """A source or a shutter."""

    @abstractmethod
    def switch(self, on: bool) -> None:
        """Switch, and return once the device says that it is idle."""

    @abstractmethod
    def is_on(self) -> bool:
        """Return what the device says."""


class Clock:
    """Seconds from any start. A simulated clock moves only when it is asked to wait."""

    def __init__(self, *, simulated: bool = False) -> None:
        self._simulated_s = 0.0 if simulated else None

    def now(self) -> float:
        """Return the time."""
        return time.monotonic() if self._simulated_s is None else self._simulated_s

    def sleep(self, seconds: float, check: Callable[[], None] = nothing) -> None:
        """Wait, calling `check` often."""
        end = self.now() + max(seconds, 0)
        if self._simulated_s is not None:
            self._simulated_s = end
        while (left := end - self.now()) > 0:
            check()
            time.sleep(min(left, POLL_S))
        check()


class Worker:
    """Runs one device's calls in order, on a thread of their own.

    A driver that hangs then blocks nothing else, and a late "on" cannot overtake the "off" after it.
    `check` is called while waiting, and raises to give up.
    """

    def __init__(self, name: str, timeout_s: float, check: Callable[[], None]) -> None:
        self.name = name
        self.timeout_s = timeout_s
        self.check = check
        self._calls = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()
        self._last: Future[Any] | None = None
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def _serve(self) -> None:
        while call := self._calls.get():
            future, function = call
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            del call, future, function  # they may hold a frame

    @property
    def busy(self) -> bool:
        """Whether a call has not returned yet."""
        return self._last is not None and not self._last.done()

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Start a call, after those before it."""
        self._last = future = Future[Result]()
        self._calls.put((future, lambda: function(*arguments)))
        return future

    def result[Result](self, future: Future[Result], *, extra_s: float = 0.0, checked: bool = True) -> Result:
        """Wait for a call. A failure or a time-out becomes a `DataError` that names the device."""
        deadline = time.monotonic() + self.timeout_s + extra_s
        while not wait([future], POLL_S).done:
            if checked:
                self.check()
            if time.monotonic() > deadline:
                raise DataError(f"{self.name}: no answer within its time-out of {self.timeout_s + extra_s:g} s")
        try:
            return future.result()
        except Exception as error:  # drivers raise almost anything
            raise DataError(f"{self.name}: {' '.join(str(error).split()) or type(error).__name__}") from error

    def __call__[Result](self, function: Callable[..., Result], *arguments: Any, extra_s: float = 0.0) -> Result:
        """Make a call and wait for it."""
        self.check()
        return self.result(self.submit(function, *arguments), extra_s=extra_s)

    def stop(self) -> None:
        """Let the thread end after the calls that it has."""
        self._calls.put(None)


def require(module: str) -> Any:
    """Import a driver's library, or say how to install it."""
    return optional_library(module, extra="acquire")


def wait_until(ready: Callable[[], bool], timeout_s: float) -> None:
    """Poll a device that says when it is busy."""
    deadline = time.monotonic() + timeout_s
    while not ready():
        if time.monotonic() > deadline:
            raise DataError(f"is still busy after {timeout_s:g} s")
        time.sleep(0.002)
