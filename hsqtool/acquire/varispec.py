"""The CRi VariSpec liquid-crystal filter, over its serial protocol.

The filter echoes every byte, and a query adds one line. It does not refuse a command: it sets an error flag,
which must be asked for.
"""

import re
import time

from hsqtool.acquire.devices import Selector, require, wait_until
from hsqtool.acquire.rig_file import VariSpecSelectorSettings
from hsqtool.cube.errors import DataError

INITIALISING_S = 60.0
_QUIET_S = 0.05
_PREPARATIONS = ((0x01, "I1", "initialised"), (0x02, "E1", "exercised"))
"""Each status bit that must be set before use, and the command that sets it."""
_FAULT = 0x20
_ERRORS = {1: "syntax error", 4: "not initialised", 12: "wavelength out of range", 14: "jump too large"}


class _Silence(DataError):
    """No echo or no reply came."""


class VariSpec(Selector):
    """One filter. Opening it ends any mode that another program left on, and TTL stepping."""

    def __init__(self, table: VariSpecSelectorSettings, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._reply_s = min(timeout_s / 2, 2.0)
        self._port = require("serial").Serial(table.port, timeout=_QUIET_S, write_timeout=self._reply_s, exclusive=True)
        try:
            firmware, low, high, serial = self._connect([table.baud] if table.baud else [115200, 9600])
            self.limits = float(low), float(high)
            wait_until(self._idle, INITIALISING_S)  # it initialises itself at power-up
            self._prepare()
        except BaseException:
            self.close()
            raise
        self.identity = {"port": table.port, "baud": self._port.baudrate, "firmware": firmware, "serial": serial}

    def _connect(self, rates: list[int]) -> list[str]:
        for rate in rates:
            self._port.baudrate = rate
            try:
                for command in (b"\x1b", b"B0\r"):  # abort, then normal replies
                    self._port.write(command)
                    wait_until(lambda: not self._port.read(256), self._reply_s)
                self._send(b"R1\r")
                self._send(b"G0\r")
                return self._query("V", 4)
            except _Silence:
                continue
        raise DataError(
            f"no VariSpec answers on {self._port.port} at {' or '.join(map(str, rates))} baud; check the port and"
            " cable, and switch the filter off and on in case it is asleep"
        )

    def _prepare(self) -> None:
        for bit, command, state in _PREPARATIONS:
            if not self._ask_byte(b"@") & bit:
                self._send(f"{command}\r".encode())
                wait_until(self._idle, INITIALISING_S)
                self._check()
                if not self._ask_byte(b"@") & bit:
                    raise DataError(f"is not {state} after {command}; switch it off and on")
        self._check()

    def _read_through(self, end: bytes, command: bytes) -> bytes:
        """Read up to `end`, or one byte if that is empty."""
        deadline = time.monotonic() + self._reply_s
        taken = b""
        while not (taken and taken.upper().endswith(end)):
            if time.monotonic() > deadline:
                raise _Silence(f"no reply to {command.decode().strip()} on {self._port.port}; check the cable")
            taken += self._port.read(1)
        return taken

    def _send(self, command: bytes) -> None:
        """Send a command and consume its echo, with whatever stale bytes come before that."""
        self._port.reset_input_buffer()
        self._port.write(command)
        self._read_through(command, command)

    def _ask_byte(self, command: bytes) -> int:
        self._send(command)
        return self._read_through(b"", command)[0]

    def _query(self, letter: str, count: int = 1) -> list[str]:
        command = f"{letter}?\r".encode()
        self._send(command)
        reply = self._read_through(b"\r", command).decode("ascii", "replace").strip()
        fields = reply.upper().removeprefix(letter).split()
        if len(fields) < count or not all(re.fullmatch(r"-?\d+(\.\d*)?", field) for field in fields[:count]):
            raise DataError(f"answered {letter}? with '{reply}'" + "; it is not tuned" * (fields == ["*"]))
        return fields[:count]

    def _idle(self) -> bool:
        if (answer := self._ask_byte(b"!")) not in b"<>":
            raise DataError(f"answered ! with {bytes([answer])!r}")
        return answer == ord(">")

    def _check(self) -> None:
        if self._ask_byte(b"@") & _FAULT:
            code = int(float(self._query("R")[0]))
            self._send(b"R1\r")
            raise DataError(f"reports error {code}: {_ERRORS.get(code, 'see its manual')}")

    def move(self, position: float) -> None:
        self._send(f"W {position:.2f}\r".encode())
        wait_until(self._idle, self.timeout_s)
        self._check()

    def position(self) -> float:
        return float(self._query("W")[0])

    def temperature(self) -> float:
        return float(self._query("Y")[0])

    def close(self) -> None:
        self._port.close()
