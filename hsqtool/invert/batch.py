"""Fitting a batch on all cores. A fit is many small steps that hold Python's lock, so this takes processes."""

import functools
from collections.abc import Iterator, Sequence

from hsqtool.cube.core import one_blas_thread
from hsqtool.cube.parallel import available_cores, reuse_freed_blocks
from hsqtool.invert.forward import ForwardModel
from hsqtool.invert.joint import JointFit, fit_joint
from hsqtool.invert.measurements import Measurements
from hsqtool.invert.priors import Assumptions
from hsqtool.invert.tissue import Tissue
from hsqtool.numerics.arrays import Floats

_IN_A_TASK = 4
"""These many fits take about as long as a process takes to start."""

_Measurement = tuple[Floats, Floats, float | None]


def fit_each(
    model: ForwardModel,
    tissue: Tissue,
    measurements: Measurements,
    thicknesses_mm: Sequence[float | None],
    assumed: Assumptions,
    *,
    threads: int | None,
) -> Iterator[JointFit]:
    """Yield each measurement's fit, in order. No fit depends on the others, or on the number of `threads`."""
    each = list(zip(measurements.values, measurements.standard_error, thicknesses_mm, strict=True))
    tasks = [each[first : first + _IN_A_TASK] for first in range(0, len(each), _IN_A_TASK)]
    work = functools.partial(_fit_some, model, tissue, assumed)
    workers = min(threads or available_cores(), len(each) // _IN_A_TASK)
    if workers > 1:
        import joblib

        done = joblib.Parallel(workers, return_as="generator", max_nbytes=None)(map(joblib.delayed(work), tasks))
    else:
        done = map(work, tasks)
    for fits in done:
        yield from fits


def _fit_some(model: ForwardModel, tissue: Tissue, assumed: Assumptions, some: list[_Measurement]) -> list[JointFit]:
    reuse_freed_blocks()
    with one_blas_thread():
        return [
            fit_joint(model, tissue, values, thickness_mm=thickness_mm, standard_error=errors, assumptions=assumed)
            for values, errors, thickness_mm in some
        ]
