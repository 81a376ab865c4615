"""Timing a shell line or a function."""

import subprocess
import sys
import time
from typing import NamedTuple

# A small parent, because a child's peak memory counts that of the process it was forked from.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(["bash", "-o", "pipefail", "-c", sys.argv[1]], input=b"", stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(done.returncode)
"""


class Timing(NamedTuple):
    """Wall time, and the peak memory of the largest process; none for a function."""

    seconds: float
    megabytes: float = 0.0


def once(work):
    """Time one run."""
    if callable(work):
        start = time.perf_counter()
        work()
        return Timing(time.perf_counter() - start)
    done = subprocess.run([sys.executable, "-S", "-c", _MEASURE, work], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{work}\n{done.stderr}")
    return Timing(*map(float, done.stdout.split()))


def best(work):
    """Return the best of two to seven runs, as many as fit in three seconds; of one, if that takes over ten."""
    runs = [once(work)]
    while runs[0].seconds < 10 and len(runs) < 7 and (len(runs) < 2 or sum(run.seconds for run in runs) < 3):
        runs.append(once(work))
    return min(runs)


def peer_seconds(script, name):
    """Return the seconds of a peer's script, with what it prints that the pixels it left out would add."""
    started = time.perf_counter()
    rest = subprocess.run([sys.executable, script, name], check=True, capture_output=True, text=True).stdout
    seconds = time.perf_counter() - started
    if seconds < 3 and not rest:
        return best(f"'{sys.executable}' '{script}' {name}").seconds
    return seconds + float(rest.split()[-1] if rest else 0)


def shown(seconds):
    """Return seconds with as many digits as mean something."""
    return f"{seconds:.3f}" if seconds < 0.01 else f"{seconds:.2f}" if seconds < 10 else f"{seconds:,.0f}"
