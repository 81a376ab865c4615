"""The Cube: rows that are read or computed on demand, with their metadata."""

import dataclasses
import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.meta import Meta
from hsqtool.cube.parallel import Progress, available_cores, ordered_map
from hsqtool.cube.saturation import Saturation

Result = TypeVar("Result")
Block = NDArray[Any]
Fetch = Callable[[int, int], Callable[[], Block]]

BLOCK_VALUES = 1 << 20
"""Values in a block: enough to repay Python's overhead, few enough to stay in cache."""
VALUES_IN_FLIGHT = 12 << 20
MAX_BANDS, MAX_ROW_VALUES, MAX_VALUES = 200_000, 1 << 23, 1 << 36
MAX_PLANE_PIXELS = 250_000_000


@dataclass(frozen=True, eq=False)
class Cube:
    """A ``(row, column, band)`` array of float32 or raw integer counts that need not fit in memory.

    Attributes
    ----------
    fetch
        ``fetch(start, stop)`` returns a function that gives those rows. `fetch` itself is called from
        one thread, in order, and is where a pipe is read; the function does the work, on any thread.
        Blocks may have any strides, and must not be written to.
    sources
        The cubes that this one is computed from.
    drain
        Reads what is left of a pipe and checks its length. A piped cube is read once, top to bottom.
    row_cost
        Values held to make one row, where that is more than the row itself.
    """

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    meta: Meta
    fetch: Fetch
    name: str = "cube"
    sources: tuple["Cube", ...] = ()
    drain: Callable[[], None] | None = None
    row_cost: int = 0

    def __post_init__(self) -> None:
        check_shape(self.shape, self.name)
        rows, columns, bands = self.shape
        for arrays, count, what in ((self.meta.per_band(), bands, "bands"), (self.meta.row_label, rows, "rows")):
            for key, value in arrays.items():
                if value.shape != (count,):
                    raise DataError(f"{self.name}: has {count} {what} but {value.size} values of {key}")
        cost = max(self.row_cost, columns * bands, *(source.row_cost for source in self.sources))
        object.__setattr__(self, "row_cost", cost)

    @classmethod
    def from_array(cls, array: ArrayLike, meta: Meta | None = None, *, name: str = "array") -> "Cube":
        """Wrap a ``(row, column, band)`` array, or ``(spectrum, band)`` point spectra.

        Examples
        --------
        >>> Cube.from_array([[1.0, 2.0, 3.0]], Meta(wavelength_nm=[620, 630, 640])).shape
        (1, 1, 3)
        """
        data = np.asarray(array)
        if data.ndim not in (2, 3):
            raise DataError(f"{name}: a cube has the axes (row, column, band), not shape {data.shape}")
        data = as_stored(data[:, None] if data.ndim == 2 else data)
        return cls(data.shape, data.dtype, meta or Meta(), lambda start, stop: lambda: data[start:stop], name)

    def replace(self, **changes: Any) -> "Cube":
        """Return a copy with some attributes changed."""
        return dataclasses.replace(self, **changes)

    def with_meta(self, **changes: Any) -> "Cube":
        """Return a copy with some metadata changed."""
        return self.replace(meta=self.meta.replace(**changes))

    def derive(
        self,
        function: Callable[..., Block],
        *others: "Cube",
        meta: Meta | None = None,
        columns: int | None = None,
        bands: int | None = None,
        dtype: DTypeLike = np.float32,
    ) -> "Cube":
        """Return the cube whose blocks are ``function(block, *other_blocks)``. Nothing is computed yet.

        Any of `others` with a single row gives that row to every block. `meta` defaults to this
        cube's, less its extras.
        """
        cubes = (self, *others)

        def fetch(start: int, stop: int) -> Callable[[], Block]:
            parts = [cube.fetch(*((0, 1) if cube.shape[0] == 1 else (start, stop))) for cube in cubes]
            return lambda: function(*(part() for part in parts))

        shape = (self.shape[0], columns or self.shape[1], bands or self.shape[2])
        return Cube(shape, np.dtype(dtype), meta or self.meta.replace(extra={}), fetch, self.name, cubes)

    def values(self) -> "Cube":
        """Return this cube as float32, with NaN for saturated and infinite values.

        Every step that changes values starts here.
        """
        return self.derive(self.saturation().as_float, meta=self.meta.replace(saturation_level=None))

    def saturation(self) -> Saturation:
        """Return the finder of this cube's saturated values."""

        def all_blocks() -> Iterator[Block]:
            return iter(()) if self.is_piped() else self.blocks(threads=1)

        return Saturation(self.meta.saturation_level, self.name, all_blocks)

    def is_piped(self) -> bool:
        """Tell whether this cube can be read only once."""
        return self.drain is not None or any(source.is_piped() for source in self.sources)

    def select_bands(self, index: ArrayLike) -> "Cube":
        """Return some bands, by number from 0, in the cube's own type."""
        chosen, count = np.asarray(index, np.intp), self.shape[2]
        if not chosen.size or chosen.max() >= count or chosen.min() < -count:
            raise DataError(f"{self.name}: has the bands 0 to {count - 1}, which the selection does not fit")
        if np.array_equal(chosen, np.arange(count)):
            return self
        meta = self.meta.take_bands(chosen)
        return self.derive(lambda block: block[..., chosen], meta=meta, bands=len(chosen), dtype=self.dtype)

    def read(self, start: int = 0, stop: int | None = None) -> Block:
        """Return some rows, by default all, in the stored type."""
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        return self.fetch(start, stop)()

    def sample_rows(self) -> Block:
        """Return about half a million values from rows spread over a cube that can be read again."""
        count = min(self.shape[0], 64, max(3, (1 << 19) // self.row_cost))
        rows = ((np.arange(count) + 0.5) * self.shape[0] / count).astype(int)
        return np.concatenate([self.read(row, row + 1) for row in rows.tolist()])

    def load(self, *, threads: int | None = None) -> NDArray[np.float32]:
        """Return the whole of `values` as a new array."""
        out = np.empty(self.shape, np.float32)
        for _ in self.values().map_blocks(lambda rows, block: np.copyto(out[rows], block), threads=threads):
            pass
        return out

    def blocks(self, *, threads: int | None = None) -> Iterator[Block]:
        """Yield blocks of whole rows, top to bottom."""
        return self.map_blocks(lambda rows, block: block, threads=threads)

    def map_blocks(
        self,
        function: Callable[[slice, Block], Result],
        *,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Generator[Result, None, None]:
        """Yield ``function(rows, block)`` for each block in order, computed on threads.

        The blocks do not depend on `threads`. Pipes are drained and checked at the end.
        """
        height, step = self.shape[0], max(1, BLOCK_VALUES // self.row_cost)
        spans = [slice(start, min(start + step, height)) for start in range(0, height, step)]
        fit_in_memory = max(1, VALUES_IN_FLIGHT // (step * self.row_cost))
        threads = min(threads or available_cores(), fit_in_memory, len(spans))
        tasks = ((rows, self.fetch(rows.start, rows.stop)) for rows in spans)
        # Freeing one large buffer raises glibc's thresholds, so that blocks reuse their pages.
        np.empty(30 << 20, np.uint8)
        with one_blas_thread():
            results = ordered_map(lambda task: function(task[0], task[1]()), tasks, threads=threads)
            for rows, result in zip(spans, results, strict=True):
                if progress:
                    progress(rows.stop, height)
                yield result
        self.finish()

    def finish(self) -> None:
        """Drain every pipe that this cube comes from."""
        if self.drain:
            self.drain()
        for source in self.sources:
            source.finish()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Keep BLAS on the calling thread, so that results do not depend on the number of cores."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == os.environ.get("MKL_NUM_THREADS") == "1":
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, user_api="blas")


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Refuse an empty cube, or one past the limits in docs/formats.md."""
    size = " x ".join(map(str, shape))
    if min(shape) < 1:
        raise DataError(f"{name}: the cube is empty ({size})")
    if shape[2] > MAX_BANDS or shape[1] * shape[2] > MAX_ROW_VALUES or math.prod(shape) > MAX_VALUES:
        raise DataError(
            f"{name}: {size} is past the limits of {MAX_BANDS:,} bands, {MAX_ROW_VALUES:,} values a row"
            f" and {MAX_VALUES:,} in all; check the header and the order of the axes"
        )


def check_plane(pixels: int, name: str) -> None:
    """Refuse an image that is too large for work that holds a whole band of it in memory."""
    if pixels > MAX_PLANE_PIXELS:
        raise DataError(
            f"{name}: {pixels:,} pixels at once is past the limit of {MAX_PLANE_PIXELS:,}; bin or crop it first"
            " with 'hsqtool convert'"
        )


def stored_type(dtype: DTypeLike) -> np.dtype[Any]:
    """Return the type that a cube holds such values in: native integers, or else float32."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "buif":
        raise DataError(f"values of type {dtype} are not real numbers")
    return np.dtype({"b": "u1", "f": "f4"}.get(dtype.kind, f"{dtype.kind}{dtype.itemsize}"))


def as_stored(array: Block) -> Block:
    """Convert to `stored_type`. Values beyond float32 become infinite, and so invalid."""
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(stored_type(array.dtype), copy=False)
