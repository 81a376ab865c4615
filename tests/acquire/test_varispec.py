"""The VariSpec driver against an emulator on a pseudo-terminal, written from the manual's protocol."""

import os
import select
import termios
import threading
import tty

import numpy as np
import pytest
from support import load_h5

from hsqtool.acquire import ocean
from hsqtool.acquire.devices import Detector
from hsqtool.acquire.rig_file import VariSpecSelectorSettings
from hsqtool.acquire.varispec import VariSpec
from hsqtool.cube.errors import DataError


class Emulator:
    """Starts in brief mode with an old error, as another program may leave it."""

    def __init__(self):
        self.master, self.slave = os.openpty()
        tty.setraw(self.slave)
        self.port, self.speed, self.running = os.ttyname(self.slave), termios.B115200, True
        self.wavelength, self.error, self.brief, self.busy, self.initialised = "550.00", 1, True, 0, True
        self.stale, self.silent, self.asleep, self.deaf_to, self.line, self.commands = b"", False, False, None, b"", []
        self.exercised = True
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def serve(self):
        while self.running:
            if select.select([self.master], [], [], 0.01)[0]:
                byte = os.read(self.master, 1)
                if not self.silent and termios.tcgetattr(self.slave)[4] == self.speed:
                    stale = b"" if self.line else self.stale
                    os.write(self.master, stale + byte + (b"" if self.asleep else self.answer(byte)))

    def answer(self, byte):
        if byte == b"!":
            self.busy = max(self.busy - 1, 0)
            return b"<" if self.busy else b">"
        if byte == b"@":
            return bytes(
                [0x40 | self.initialised | 0x02 * self.exercised | 0x20 * bool(self.error) | 0x08 * self.brief]
            )
        if byte not in b"\r\x1b":
            self.line += byte
            return b""
        command, self.line = self.line.decode(), b""
        self.commands.append(command)
        replies = {"V?": "v   137  400.00  720.00 50527", "W?": f"W {self.wavelength}", "Y?": "Y  24.50"}
        if reply := (replies | {"R?": f"r    {self.error}"}).get(command):
            return (reply[2:] if self.brief else reply).encode() + b"\r"
        self.brief, self.error = self.brief and command != "B0", self.error * (command != "R1")
        if command == "I1":
            self.initialised, self.busy = True, 5
        if command == "E1" and self.deaf_to != "E1":
            self.exercised, self.busy = True, 5
        if command.startswith("W ") and float(command[2:]) != self.deaf_to:
            fits = 400 <= float(command[2:]) <= 720
            self.wavelength, self.error, self.busy = command[2:] if fits else "*", self.error if fits else 12, 4
        return b""

    def open(self):
        return VariSpec(VariSpecSelectorSettings(driver="varispec", port=self.port), 0.6)


@pytest.fixture
def emulator():
    yield (emulator := Emulator())
    emulator.running = False
    emulator.thread.join()
    os.close(emulator.master)
    os.close(emulator.slave)


@pytest.mark.parametrize("baud", [115200, 9600])
def test_it_connects_initialises_and_waits_until_idle(emulator, baud):
    emulator.speed, emulator.initialised = getattr(termios, f"B{baud}"), False
    device = emulator.open()
    assert (device.limits, device.identity["serial"], device.identity["baud"]) == ((400, 720), "50527", baud)
    assert {"G0", "I1"} <= set(emulator.commands) and not emulator.brief
    device.move(635.5)
    assert (emulator.busy, device.position(), device.temperature()) == (0, 635.5, 24.5)


def test_it_is_exercised_only_if_its_status_asks_for_that(emulator):
    emulator.open().close()
    assert not {"I1", "E1"} & set(emulator.commands)
    emulator.exercised = False
    emulator.open().close()
    assert emulator.exercised and emulator.busy == 0 and "I1" not in emulator.commands
    emulator.exercised, emulator.deaf_to = False, "E1"
    with pytest.raises(DataError, match="is not exercised after E1"):
        emulator.open()


def test_stale_echoes_are_passed_over(emulator):
    device = emulator.open()
    emulator.stale = b"W 500.00\rW 500.00\rv 1\r\x00\xff"
    for wavelength in (500, 610):
        device.move(wavelength)
        assert device.position() == wavelength


def test_error_replies_are_named_and_cleared(emulator):
    device = emulator.open()
    with pytest.raises(DataError, match="error 12: wavelength out of range"):
        device.move(900)
    with pytest.raises(DataError, match="not tuned"):
        device.position()
    device.move(500)
    assert device.position() == 500


@pytest.mark.parametrize("fault", ["silent", "asleep"])
def test_silence_times_out(emulator, fault):
    device = emulator.open()
    setattr(emulator, fault, True)
    with pytest.raises(DataError, match="no reply"):
        device.move(500)
    device.close()
    with pytest.raises(DataError, match="no VariSpec answers"):
        emulator.open()


def test_a_filter_that_stays_busy_times_out(emulator):
    device = emulator.open()
    emulator.busy, emulator.deaf_to = 10**6, 500
    with pytest.raises(DataError, match="still busy"):
        device.move(500)


def test_a_scan_stops_at_the_step_that_does_not_read_back(run, emulator, monkeypatch):
    class Watching(Detector):
        shape, dtype, saturation_level, wavelength_nm = (1, 1), np.dtype("f4"), 1e4, np.array([500.0])

        def set_exposure(self, exposure_ms):
            return exposure_ms

        def snap(self):
            self.frame = np.full((1, 1), emulator.wavelength, "f4")

    monkeypatch.setattr(ocean, "Spectrometer", lambda table: Watching())
    text = f"""
        detector = {{driver = "seabreeze", serial = "none"}}
        emission = {{driver = "varispec", port = "{emulator.port}", settle_ms = 0}}
        light.lamp = {{driver = "manual", settle_ms = 0}}
        scan = [{{name = "r", light = "lamp", emission_nm = [420, 430, 440, 450], exposure_ms = 1}}]
    """
    with pytest.raises(DataError, match="goes from 400 to 720, not to 750"):
        run(text.replace("450", "750"), prompt=lambda instruction: None)
    emulator.deaf_to = 440
    with pytest.raises(DataError, match="sent to 440 but reads 430"):
        run(text, only=["sample_r"], prompt=lambda instruction: None)
    assert load_h5("out/sample_r.h5")[:2].ravel().tolist() == [420, 430]
    assert load_h5("out/sample_r.h5", "log")["emission_celsius"][0] == 24.5
