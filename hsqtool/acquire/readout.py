"""From a detector's frames to what is stored: linear, averaged, and for spectra cropped and binned by fibre."""

import numpy as np
from numpy.typing import NDArray

from hsqtool.acquire.devices import Detector
from hsqtool.acquire.rig_file import RigFile
from hsqtool.cube.core import Block
from hsqtool.cube.errors import DataError
from hsqtool.cube.saturation import Saturation


def column_wavelengths(rig: RigFile) -> NDArray[np.float64] | None:
    """Return the wavelength of each column of a spectrograph's camera."""
    if (coefficients := getattr(rig.detector, "wavelength_polynomial", None)) and rig.frame_shape:
        return np.polynomial.polynomial.polyval(np.arange(rig.frame_shape[1], dtype=np.float64), coefficients)
    return np.array(given) if (given := getattr(rig.detector, "wavelength_nm", None)) else None


class Readout:
    """The pixels that a rig uses. `shape` is that of one band, or ``(fibre, wavelength)``.

    Attributes
    ----------
    level
        The raw counts that are saturated. Unless the rig states it, it falls if counts are seen to clip below it.
    stored_level
        The saturation level that cubes state, which no valid value reaches.
    """

    def __init__(self, rig: RigFile, detector: Detector) -> None:
        if rig.frame_shape not in (None, detector.shape):
            raise DataError(
                f"[detector]: gives frames of shape {list(detector.shape)}, not {list(rig.frame_shape or ())};"
                " correct shape, or the camera's binning and region"
            )
        self.detector = detector
        self.level = rig.detector.saturation_level or detector.saturation_level
        if self.level > detector.saturation_level:
            raise DataError(f"[detector]: saturation_level is above its full scale of {detector.saturation_level:g}")
        self.stored_level = self.level
        if correction := detector.nonlinearity:
            self.level = min(self.level, correction.holds_below)
            self.stored_level = self.level * correction.highest_factor
        self._clipping = None if rig.detector.saturation_level else Saturation(None, "[detector]")
        self.fibres = [slice(*fibre.rows) for fibre in rig.fibres]
        self._columns = slice(None)
        self.wavelength_nm = column_wavelengths(rig) if rig.fibres else detector.wavelength_nm
        if self.wavelength_nm is not None:
            low, high = rig.detector.range_nm or (1, 1e6)
            if not (inside := np.flatnonzero((self.wavelength_nm >= low) & (self.wavelength_nm <= high))).size:
                raise DataError(f"[detector]: has no wavelength from {low:g} to {high:g} nm")
            self._columns = slice(inside[0], inside[-1] + 1)
            self.wavelength_nm = self.wavelength_nm[self._columns]
        self.shape = len(self.fibres) or detector.shape[0], len(range(detector.shape[1])[self._columns])

    def dtype(self, frames: int) -> np.dtype[np.generic]:
        """Return the stored type: the detector's own, unless values are averaged."""
        return np.dtype(np.float32) if frames > 1 or self.fibres else self.detector.dtype

    def used(self, frame: Block) -> Block:
        """Return the pixels of a frame that are kept, with the fibres' rows one after another."""
        if (frame.shape, frame.dtype) != (self.detector.shape, self.detector.dtype):
            raise DataError(f"[detector]: its frames changed to {frame.dtype} of shape {frame.shape}")
        frame = frame[:, self._columns]
        return np.concatenate([frame[rows] for rows in self.fibres]) if self.fibres else frame

    def saturated(self, used: Block) -> NDArray[np.bool_] | None:
        """Return where raw counts are saturated; None if they are nowhere."""
        if used.max() < self.level:
            if not (self._clipping and (ceiling := self._clipping.level_in(used))):
                return None
            self.level = ceiling  # as when a camera reports 16 bits and has 12
            self._clipping = None
        return used >= self.level


class Mean:
    """The mean of the used pixels of `count` frames. It is NaN if any count in it is saturated."""

    def __init__(self, readout: Readout, count: int) -> None:
        self.readout = readout
        self.count = count
        self.as_taken = count == 1 and not readout.fibres and not readout.detector.nonlinearity
        self._total: Block | None = None
        self._clipped: Block | None = None

    def add(self, whole: Block) -> None:
        """Take one more of the detector's frames."""
        readout = self.readout
        frame = readout.used(whole)
        if (clipped := readout.saturated(frame)) is not None:
            self._clipped = clipped if self._clipped is None else self._clipped | clipped
        if readout.detector.nonlinearity:
            frame = readout.used(readout.detector.linear(whole))
        if self._total is None:
            exact = np.float32 if self.count * readout.stored_level < 1 << 24 else np.float64
            self._total = frame if self.as_taken else frame.astype(exact)
        else:
            self._total += frame

    def result(self) -> tuple[Block, float]:
        """Return what to store, and the share of it that is saturated."""
        total = self._total
        clipped = self._clipped
        assert total is not None
        if self.as_taken:
            if clipped is not None and self.readout.level < self.readout.stored_level:
                total = np.where(clipped, total.dtype.type(self.readout.stored_level), total)
            return total, 0.0 if clipped is None else float(np.count_nonzero(clipped) / clipped.size)
        total /= self.count
        if clipped is not None:
            np.copyto(total, np.nan, where=clipped)
        if self.readout.fibres:
            ends = np.cumsum([rows.stop - rows.start for rows in self.readout.fibres])
            total = np.array([part.mean(0, np.float64) for part in np.split(total, ends[:-1])])
        return total.astype(np.float32, copy=False), 0.0 if clipped is None else float(np.isnan(total).mean())
