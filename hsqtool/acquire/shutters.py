"""The shutters of a Micro-Manager configuration, seen through the stand-in shutters of its Utilities adapter."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from hsqtool.cube.errors import DataError

_TARGETS = {
    "State Device Shutter": ("State Device",),
    "DA Shutter": ("DA Device",),
    "Property Shutter": ("Target Device", "Target Property"),
}
"""The properties that say what each of these drives. An unassigned one fails, or always reads as open or as closed."""
_UNASSIGNED = ("", "None", "Undefined")


class Shutters:
    """Opens, closes and reads the shutters that really stop light.

    A Multi Shutter only remembers what it was last told, and gives up at the first of its parts that fails, so its
    parts are driven in its place. A preset can change what a shutter stands for, so that is looked up each time.

    Attributes
    ----------
    held
        The real shutters that are open for the light that is on.
    """

    def __init__(self, api: Any, wait: Callable[[str, float], None]) -> None:
        self._api = api
        self._wait = wait
        self.held: set[str] = set()

    def real(self, names: Iterable[str]) -> set[str]:
        """Return the shutters that these come down to. One that drives no device gives none."""
        found = set()
        seen = set(_UNASSIGNED)
        waiting = set(names)
        while waiting := waiting - seen:
            seen.add(name := waiting.pop())
            kind = self._api.getDeviceName(name) if self._api.getDeviceLibrary(name) == "Utilities" else ""
            if kind == "Multi Shutter":
                slots = [key for key in self._api.getDevicePropertyNames(name) if key.startswith("Physical Shutter")]
                waiting |= {self._api.getProperty(name, slot) for slot in slots}
            elif not any(self._api.getProperty(name, key) in _UNASSIGNED for key in _TARGETS.get(kind, ())):
                found.add(name)
        return found

    def which_are_open(self, real: set[str]) -> set[str]:
        """Return those of the `real` shutters that say they are open."""
        return {name for name in real if self._api.getShutterOpen(name)}

    def open(self, real: set[str], timeout_s: float) -> None:
        """Open `real` shutters, and see that they are."""
        for name in sorted(real):
            self._api.setShutterOpen(name, True)
        self._confirm(real, True, timeout_s)

    def close(self, real: set[str], timeout_s: float) -> None:
        """Close `real` shutters, each whatever the others do, and see that they are."""
        with ExitStack() as each:
            for name in sorted(real, reverse=True):
                each.callback(self._api.setShutterOpen, name, False)
        self._confirm(real, False, timeout_s)

    def _confirm(self, real: set[str], is_open: bool, timeout_s: float) -> None:
        for name in sorted(real):
            self._wait(name, timeout_s)
            if self._api.getShutterOpen(name) != is_open:
                raise DataError(f"{name} did not {'open' if is_open else 'close'}")
