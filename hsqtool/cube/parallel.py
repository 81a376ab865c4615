"""The one threaded, ordered map, and what its threads need of the process."""

import ctypes
import functools
import os
import platform
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

Progress = Callable[[int, int], None]
"""Called with the work done so far and the total."""
_MALLOC_LIMITS = {-1: 64 << 20, -3: 32 << 20}
"""M_TRIM_THRESHOLD and M_MMAP_THRESHOLD of mallopt(3), at the most that glibc raises them to by itself."""


def available_cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def reuse_freed_blocks() -> None:
    """Have glibc keep a freed block for the next one. Taking its pages from the system anew triples a pass's time."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, limit in _MALLOC_LIMITS.items():
            ctypes.CDLL(None).mallopt(parameter, limit)


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int | None = None
) -> Generator[Result]:
    """Yield ``function(item)`` for each item, in order, computed on threads.

    `items` is advanced in the caller's thread, at most ``threads + 1`` ahead of the results, so it
    may read a pipe, or be endless if the caller stops early.

    Examples
    --------
    >>> list(ordered_map(abs, [-1, 2, -3], threads=2))
    [1, 2, 3]
    """
    threads = threads or available_cores()
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
