"""Exact non-negative least squares for many targets at once, with equality constraints inside the solve.

With few unknowns the problem is taken apart one unknown at a time. Let the first have either sign, and solve for the
rest. The least misfit is convex in that first unknown, so its true value is the one just found, or zero if that is
negative. Hold it there, and solve for the rest again. Unrolled, this is a fixed list of ``2**unknowns - 1`` steps that
each clip one linear function at zero, the same for every target.

With more unknowns, block principal pivoting (Kim and Park 2011) walks to the support, the set of positive unknowns. For
a given support the optimality (Karush-Kuhn-Tucker) conditions are linear in the target: each unknown in the support,
and the gradient at each one outside it, must not be negative.
"""

import functools
import threading

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsqtool.numerics.arrays import Flags, Reals

MAX_UNKNOWNS = 16
_UNROLLED_UP_TO = 8  # at 9, pivoting is as fast
_VALUES_AT_ONCE = 1 << 19
_UNROLLED_VALUES_AT_ONCE = 1 << 17  # every step reads them all, so they must stay in a core's cache
_PATIENCE = 3  # swaps of all wrong unknowns that may fail to help, before they are swapped one by one


class Solver:
    """Minimises ``|design @ x - target|`` over ``x >= 0``. It may be shared between threads.

    Parameters
    ----------
    design : shape (equations, unknowns)
        If its columns are dependent, one of the equally good solutions is returned.
    closed
        Whether the unknowns must add up to a total.
    """

    def __init__(self, design: ArrayLike, *, closed: bool = False) -> None:
        matrix = np.asarray(design, np.float64)
        if matrix.ndim != 2 or not 1 <= matrix.shape[1] <= MAX_UNKNOWNS or not np.isfinite(matrix).all():
            raise ValueError(f"design must be a finite matrix with 1 to {MAX_UNKNOWNS} columns")
        self.basis, self.triangle = np.linalg.qr(matrix)
        self.closed = closed
        self.unknowns = matrix.shape[1]
        length = np.sqrt(np.square(self.triangle).sum(0))
        self._length = np.where(length > 0, length, length.max() or 1.0)
        if self.unknowns <= _UNROLLED_UP_TO:
            self._owners, self._steps = self._unrolled_steps()
        else:  # filled as supports are met; `_place` says where each one's conditions are
            self._table = np.empty((1 << self.unknowns, self.unknowns, len(self.triangle) + closed))
            self._place = np.full(1 << self.unknowns, -1)
            self._filled = 0
            self._lock = threading.Lock()

    def project(self, targets: Reals) -> Reals:
        """Return ``(equations, n)`` targets in an orthonormal basis of the design, keeping float32."""
        return self.basis.T.astype(targets.dtype) @ targets

    def solve(self, projected: Reals, *, free: Flags | None = None, total: ArrayLike = 1.0) -> Reals:
        """Return the ``(unknowns, n)`` solutions for finite targets from `project`.

        Unknowns are zero where `free` is false. If the solver is closed, they add up to `total`,
        which is positive, and one in each column must be free.
        """
        count = projected.shape[1]
        if self.closed:
            projected = np.vstack([projected, np.broadcast_to(np.asarray(total, projected.dtype), count)])
        if self.unknowns <= _UNROLLED_UP_TO:
            method, step = self._unrolled, _UNROLLED_VALUES_AT_ONCE // (len(projected) + self.unknowns)
        else:
            method, step = self._pivot, _VALUES_AT_ONCE // self.unknowns**2
        out = np.empty((self.unknowns, count), projected.dtype)
        for start in range(0, count, step):
            part = slice(start, start + step)
            out[:, part] = method(projected[:, part], None if free is None else free[:, part])
        return out

    def signed_response(self, free: Flags) -> tuple[Reals, Reals]:
        """Return ``(by_target, by_total)`` for least squares in which the `free` unknowns may have either sign.

        The solution is ``by_target @ projected + by_total * total``, and is zero for the other unknowns.
        """
        response = self._conditions(free[None])[0] * free[:, None]
        return (response[:, :-1], response[:, -1]) if self.closed else (response, np.zeros(self.unknowns))

    def _supports_of(self, codes: NDArray[np.int64]) -> Flags:
        return (codes[:, None] >> np.arange(self.unknowns) & 1).astype(bool)

    def _conditions(self, supports: Flags) -> Reals:
        """Return, for each support, the matrix from a target to its unknowns (inside) and gradients (outside)."""
        count = self.unknowns
        unit = self.triangle / self._length
        gram = unit.T @ unit + 1e-14 * np.eye(count)
        right = unit.T
        inside = supports
        if self.closed:  # one more equation, and its Lagrange multiplier
            shortest = self._length.min()
            edge = shortest / self._length[None]
            gram = np.block([[gram, edge.T], [edge, np.zeros((1, 1))]])
            right = np.pad(right, ((0, 1), (0, 1)))
            right[-1, -1] = shortest
            inside = np.pad(supports, ((0, 0), (0, 1)), constant_values=True)
        system = np.where(inside[:, :, None] & inside[:, None, :], gram, np.eye(len(gram)))
        solution = np.linalg.solve(system, right * inside[:, :, None])
        conditions = np.where(inside[:, :, None], solution, gram @ solution - right)
        return conditions[:, :count] / self._length[:, None]

    def _unrolled_steps(self) -> tuple[list[int], Reals]:
        """Return the unknown that each step sets, and its weights on the target and on the unknowns so far."""
        owners, codes = np.transpose(_schedule(self.unknowns))
        solved_for = self._supports_of(codes)
        by_target = self._conditions(solved_for)[np.arange(len(owners)), owners]
        columns = np.vstack([self.triangle, np.ones(self.unknowns)]) if self.closed else self.triangle
        by_held = -(by_target @ columns) * ~solved_for
        return owners.tolist(), np.hstack([by_target, by_held])

    def _unrolled(self, targets: Reals, free: Flags | None) -> Reals:
        state = np.zeros((len(targets) + self.unknowns, targets.shape[1]), targets.dtype)
        state[: len(targets)] = targets
        unknowns = state[len(targets) :]
        zero = np.zeros_like(state[0])  # NumPy's maximum is several times slower with a scalar
        is_free = None if free is None else free.astype(targets.dtype)
        for own, weights in zip(self._owners, self._steps.astype(targets.dtype), strict=True):
            np.maximum(weights @ state, zero, out=unknowns[own])
            if is_free is not None:
                unknowns[own] *= is_free[own]
        if self.closed:  # an unknown that takes what is left of the total may be left its rounding
            unknowns *= unknowns > self.unknowns * np.finfo(targets.dtype).eps * targets[-1]
        return unknowns

    def _look_up(self, codes: NDArray[np.int64]) -> Reals:
        """Return the conditions of each support, working out those that are new."""
        with self._lock:
            if (new := codes[self._place[codes] < 0]).size:
                new = np.unique(new)
                start = self._filled
                self._filled += len(new)
                self._table[start : self._filled] = self._conditions(self._supports_of(new))
                self._place[new] = np.arange(start, self._filled)
        return self._table.take(self._place[codes], 0)

    def _pivot(self, targets: Reals, free: Flags | None) -> Reals:
        bits = 1 << np.arange(self.unknowns)
        count = targets.shape[1]
        allowed = np.full(count, bits.sum()) if free is None else bits @ free
        rows = targets.T.astype(np.float64, order="C")
        left = np.arange(count)
        codes = allowed.copy()
        rounding = 1e-13 * np.sqrt(np.square(rows[:, : len(self.triangle)]).sum(1, keepdims=True)) / self._length
        fewest = np.full(count, self.unknowns + 1)
        patience = np.full(count, _PATIENCE)
        out = np.empty((count, self.unknowns))
        final = allowed.copy()
        for _ in range(100 * self.unknowns):
            values = np.einsum("nij,nj->ni", self._look_up(codes), rows.take(left, 0))
            out[left] = values
            final[left] = codes
            wrong = ((values < -rounding.take(left, 0)) @ bits.astype(np.float32)).astype(np.int64) & allowed[left]
            if not wrong.any():
                break
            going = np.flatnonzero(wrong)
            left, codes, fewest, patience, wrong = (item[going] for item in (left, codes, fewest, patience, wrong))
            # Swap all that are wrong while that helps; swapping only the first cannot cycle.
            number = np.bitwise_count(wrong)
            patience = np.where(number < fewest, _PATIENCE, patience - 1)
            fewest = np.minimum(fewest, number)
            codes ^= np.where(patience >= 0, wrong, wrong & -wrong)
        return np.maximum(out * self._supports_of(final), 0).T


@functools.cache
def _schedule(unknowns: int) -> list[tuple[int, int]]:
    """Return each step's unknown, and as bits those that it solves for: itself, and the ones that have either sign."""
    if not unknowns:
        return []
    own = unknowns - 1
    rest = _schedule(own)
    return [*((other, bits | 1 << own) for other, bits in rest), (own, 1 << own), *rest]


def nnls(
    design: ArrayLike,
    targets: ArrayLike,
    *,
    free: Flags | None = None,
    known: Reals | None = None,
    total: ArrayLike | None = None,
) -> Reals:
    """Solve non-negative least squares for every column of `targets`.

    Parameters
    ----------
    design : shape (equations, unknowns)
    targets : shape (equations, n)
        Finite values. The result is float32 if they are, and otherwise float64.
    free, known : shape (unknowns, n)
        Where `free` is false, an unknown is held at its `known` value, by default zero.
    total : a number or shape (n,)
        What the free unknowns of each column add up to.

    Returns
    -------
    ndarray, shape (unknowns, n)
        For each column, the ``x >= 0`` that minimises ``|design @ x - target|``.

    Examples
    --------
    >>> nnls([[1, 1], [0, 1]], [[1, 3], [2, 1]]).round(6).tolist()
    [[0.0, 2.0], [1.5, 1.0]]
    """
    values = np.asarray(targets)
    solver = Solver(design, closed=total is not None)
    projected = solver.project(values if values.dtype == np.float32 else values.astype(np.float64, copy=False))
    if known is None or free is None:
        return solver.solve(projected, free=free, total=1.0 if total is None else total)
    held = np.where(free, 0, known).astype(projected.dtype)
    projected -= solver.triangle @ held
    return held + solver.solve(projected, free=free, total=1.0 if total is None else total)
