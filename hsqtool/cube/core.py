"""The Cube: rows that are read or computed on demand, with their metadata."""

import dataclasses
import functools
import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from hsqtool.cube.errors import DataError
from hsqtool.cube.limits import check_shape
from hsqtool.cube.meta import FORMAT, Meta
from hsqtool.cube.parallel import Progress, available_cores, ordered_map, reuse_freed_blocks
from hsqtool.cube.saturation import Saturation, as_float

if TYPE_CHECKING:
    import xarray

Shape = tuple[int, int, int]
Block = NDArray[Any]
Fetch = Callable[[int, int], Callable[[], Block]]

BLOCK_VALUES = 1 << 20
"""Values in a block: enough to repay Python's overhead, few enough to stay in cache."""
VALUES_IN_FLIGHT = 12 << 20
"""Values in all the blocks that threads work on at once, which bounds the memory."""
_SAMPLED_VALUES = 1 << 19
_SAMPLED_ROWS = (3, 64)  # at least, and at most


class BandsApart(ABC):
    """A `Fetch` of values that are stored band by band, so that some bands can be read without the others."""

    @abstractmethod
    def of_bands(self, index: NDArray[np.intp]) -> Fetch:
        """Return the `Fetch` of these bands alone."""


@dataclass(frozen=True)
class _PipedBands:
    """The `Fetch` of some bands of a pipe. The others cannot be read again, so its `values` are judged with them."""

    stored: Fetch
    values: Fetch

    def __call__(self, start: int, stop: int) -> Callable[[], Block]:
        return self.stored(start, stop)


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
    is_computed
        The values come from arithmetic, so none is a saturated count.
    whole
        The cube of counts that this is an unchanged part of. Where they saturate is judged from all of it.
    """

    shape: Shape
    dtype: np.dtype[Any]
    meta: Meta
    fetch: Fetch
    name: str = "cube"
    sources: tuple["Cube", ...] = ()
    drain: Callable[[], None] | None = None
    row_cost: int = 0
    is_computed: bool = False
    whole: "Cube | None" = None

    def __post_init__(self) -> None:
        check_shape(self.shape, self.name)
        rows, columns, bands = self.shape
        for arrays, count, what in ((self.meta.per_band(), bands, "bands"), (self.meta.row_label, rows, "rows")):
            for key, value in arrays.items():
                if value.shape != (count,):
                    raise DataError(f"{self.name}: has {count} {what} but {value.size} values of {key}")
        if (size := self.meta.pixel_size_mm) is not None and not 0 < size < np.inf:
            raise DataError(f"{self.name}: its pixel_size_mm is {size:g}, but a length is finite and above zero")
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
        if (hidden := getattr(array, "mask", None)) is not None and isinstance(array, np.ndarray):  # a masked array
            data = np.where(hidden, np.nan, as_float(data))
        if data.ndim not in (2, 3):
            raise DataError(f"{name}: a cube has the axes (row, column, band), not shape {data.shape}")
        data = as_stored(data[:, None] if data.ndim == 2 else data)
        return cls(data.shape, data.dtype, meta or Meta(), lambda start, stop: lambda: data[start:stop], name)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a cube's values are computed, so they cannot be given without a copy")
        return np.asarray(self.load(), dtype)

    def __repr__(self) -> str:
        return f"<Cube {self.name}: {' x '.join(map(str, self.shape))} {self.meta.quantity or self.dtype.name}>"

    def to_xarray(self) -> "xarray.DataArray":
        """Return the result of `load` with the dimensions ``row``, ``column`` and ``band``. This needs xarray.

        Per-band fields and row labels become coordinates, and the other known fields attributes.
        """
        import xarray

        coordinates = {key: ("row", label) for key, label in self.meta.row_label.items()}
        coordinates |= {key: ("band", values) for key, values in self.meta.per_band().items()}
        attributes = self.meta.with_new_values().attributes() | {"hsqtool_format": FORMAT}
        return xarray.DataArray(self.load(), coordinates, ("row", "column", "band"), self.meta.quantity, attributes)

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
    ) -> "Cube":
        """Return the cube whose blocks are ``function(block, *other_blocks)``. Nothing is computed yet.

        Parameters
        ----------
        function
            It is given float32 blocks, shape (row, column, band), with NaN for invalid and saturated values, and
            cannot write to them. It returns as many rows; a block of any other shape than is declared is refused.
        others
            Cubes of as many rows, or of one, which is then given with every block.
        meta
            By default, this cube's as `Meta.with_new_values` leaves it or, for another number of bands, as
            `Meta.for_result` does.
        columns, bands
            Those of the result, if they are not this cube's.

        Examples
        --------
        >>> counts = Cube.from_array(np.array([[[4, 65535]]], "uint16"))
        >>> counts.derive(np.sqrt).load().tolist()
        [[[2.0, nan]]]
        """
        for other in others:
            if other.shape[0] not in (1, self.shape[0]):
                raise DataError(f"{other.name}: has {other.shape[0]} rows but {self.name} has {self.shape[0]}")
        inputs = tuple(cube.values() if cube.may_be_saturated() else cube for cube in (self, *others))
        shape = (self.shape[0], columns or self.shape[1], bands or self.shape[2])
        if meta is None:
            meta = self.meta.with_new_values() if shape[2] == self.shape[2] else self.meta.for_result()

        def compute(parts: list[Callable[[], Block]], rows: int) -> Block:
            block = np.asarray(function(*(_read_only(part()) for part in parts)))
            if block.shape != (rows, *shape[1:]) or block.dtype.kind not in "buif":
                raise DataError(
                    f"{self.name}: a step returned {block.dtype} of shape {block.shape} where real numbers of shape"
                    f" {(rows, *shape[1:])} are expected; give derive the columns or bands that it makes"
                )
            with np.errstate(over="ignore"):
                return block.astype(np.float32, copy=False)

        def fetch(start: int, stop: int) -> Callable[[], Block]:
            parts = [cube.fetch(0, 1) if cube.shape[0] == 1 else cube.fetch(start, stop) for cube in inputs]
            return lambda: compute(parts, stop - start)

        return self.computed(shape, meta, fetch, inputs)

    def computed(self, shape: Shape, meta: Meta, fetch: Fetch, sources: tuple["Cube", ...] = ()) -> "Cube":
        """Return the float32 cube that `fetch` computes from the `values` of this one, or of these `sources`.

        This is for steps that `derive` cannot express, because they draw on other rows.
        """
        meta = meta.replace(saturation_level=None)
        return Cube(shape, np.dtype(np.float32), meta, fetch, self.name, sources or (self,), is_computed=True)

    def part(self, shape: Shape, meta: Meta, fetch: Fetch) -> "Cube":
        """Return the cube in which `fetch` gives some of this one's values, unchanged and in their own type."""
        whole = self.whole or self
        return Cube(shape, self.dtype, meta, fetch, self.name, (self,), is_computed=self.is_computed, whole=whole)

    def values(self) -> "Cube":
        """Return this cube as float32, with NaN for saturated and infinite values."""

        def convert(block: Block) -> Block:
            return as_float(block, self.saturated(block))

        fetch = each_block(self.fetch, convert)
        if isinstance(self.fetch, _PipedBands) and self.meta.saturation_level is None:
            fetch = self.fetch.values
        return self.computed(self.shape, self.meta.with_new_values(), fetch)

    def where(self, inside: NDArray[np.bool_] | None) -> "Cube":
        """Return this cube with NaN outside a ``(row, column)`` mask, if there is one."""
        if inside is None:
            return self
        if inside.shape != self.shape[:2]:
            raise DataError(f"{self.name}: has {self.shape[:2]} pixels but its mask has {inside.shape}")
        values = self.values()

        def fetch(start: int, stop: int) -> Callable[[], Block]:
            part = values.fetch(start, stop)
            return lambda: np.where(inside[start:stop, :, None], part(), np.nan)

        return values.computed(self.shape, values.meta, fetch)

    def may_be_saturated(self) -> bool:
        """Tell whether the stored values may be counts that are too high to be trusted."""
        return not self.is_computed or self.meta.saturation_level is not None

    def saturated(self, block: Block) -> NDArray[np.bool_] | None:
        """Return where a block of this cube is saturated; None if it is nowhere."""
        return None if self._saturation is None else self._saturation.find(block)

    @functools.cached_property
    def _saturation(self) -> Saturation | None:
        if self.meta.saturation_level is not None:
            return Saturation(self.meta.saturation_level, self.name)
        is_calibrated = self.dtype.kind == "f" and self.meta.quantity not in (None, "counts")
        if self.is_computed or is_calibrated:
            return None
        if self.whole:
            return self.whole._saturation
        return Saturation(None, self.name, self.blocks_again, size=math.prod(self.shape))

    def stating_saturation(self) -> "Cube":
        """Return a part of a cube with the saturation level of the whole in its metadata, if it reaches that level.

        Stored without it, a part might have too few clipped counts to show where they clip. This reads the part.
        """
        saturation = self._saturation
        if self.whole is None or saturation is None or self.meta.saturation_level is not None or self.is_piped():
            return self
        levels = self.map_blocks(lambda rows, block: saturation.level_in(block))
        return self.with_meta(saturation_level=min(filter(None, levels), default=None))

    def blocks_again(self) -> Iterator[Block]:
        """Yield the blocks on this thread, in the middle of another pass. A pipe has none to give."""
        return iter(()) if self.is_piped() else self.blocks(threads=1)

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
        shape = (*self.shape[:2], len(chosen))
        if isinstance(self.fetch, BandsApart):
            fetch = self.fetch.of_bands(chosen)
        else:
            fetch = each_block(self.fetch, lambda block: block[..., chosen])
        if self.is_piped() and self._saturation is not None and self.meta.saturation_level is None:
            fetch = _PipedBands(fetch, self.values().select_bands(chosen).fetch)
        return self.part(shape, self.meta.take_bands(chosen), fetch)

    def read(self, start: int = 0, stop: int | None = None) -> Block:
        """Return some rows, by default all, in the stored type."""
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        return self.fetch(start, stop)()

    def sample_rows(self) -> Block:
        """Return about half a million values from rows spread over a cube that can be read again."""
        count = min(self.shape[0], int(np.clip(_SAMPLED_VALUES // self.row_cost, *_SAMPLED_ROWS)))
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

    def map_blocks[Outcome](
        self,
        function: Callable[[slice, Block], Outcome],
        *,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Generator[Outcome]:
        """Yield ``function(rows, block)`` for each block in order, computed on threads.

        The blocks do not depend on `threads`. Pipes are drained and checked at the end.
        """
        height = self.shape[0]
        step = max(1, BLOCK_VALUES // self.row_cost)
        spans = [slice(start, min(start + step, height)) for start in range(0, height, step)]
        fit_in_memory = max(1, VALUES_IN_FLIGHT // (step * self.row_cost))
        threads = min(threads or available_cores(), fit_in_memory, len(spans))
        tasks = ((rows, self.fetch(rows.start, rows.stop)) for rows in spans)
        reuse_freed_blocks()
        with one_blas_thread():
            results = ordered_map(lambda task: function(task[0], task[1]()), tasks, threads=threads)
            for rows, result in zip(spans, results, strict=True):
                if progress:
                    progress(rows.stop, height)
                yield result
        self.finish()

    def names(self) -> set[str]:
        """Return the names of this cube and of all that it comes from, which for a file is its path."""
        return {self.name}.union(*(source.names() for source in self.sources))

    def finish(self) -> None:
        """Drain every pipe that this cube comes from."""
        if self.drain:
            self.drain()
        for source in self.sources:
            source.finish()


def _read_only(block: Block) -> Block:
    view = block.view()
    view.flags.writeable = False
    return view


def each_block(fetch: Fetch, function: Callable[[Block], Block]) -> Fetch:
    """Return a `Fetch` that gives ``function(block)`` for each block of another, as it is stored."""

    def applied(start: int, stop: int) -> Callable[[], Block]:
        part = fetch(start, stop)
        return lambda: function(part())

    return applied


def one_blas_thread() -> AbstractContextManager[Any]:
    """Keep BLAS on the calling thread, so that results do not depend on the number of cores."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == os.environ.get("MKL_NUM_THREADS") == "1":
        return nullcontext()
    return _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")


@functools.lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> Any:
    """Find the libraries' thread pools. That is slow, and only an import can bring another."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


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
