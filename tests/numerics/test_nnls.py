import itertools

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from hsqtool.numerics.nnls import nnls

seeds = st.integers(0, 2**32 - 1)


def misfit(design, solutions, targets):
    return np.linalg.norm(design @ solutions - targets, axis=0)


@given(seeds, st.integers(1, 12), st.integers(0, 8), st.integers(-8, 8))
def test_equals_scipy_whatever_the_scale_of_the_columns(seed, unknowns, spare, exponent):
    rng = np.random.default_rng(seed)
    design = rng.normal(0.5, 1, (unknowns + spare + 1, unknowns))
    targets, scale = rng.normal(size=(len(design), 12)), 10.0 ** (exponent + rng.uniform(-3, 3, unknowns))
    expected = np.transpose([scipy.optimize.nnls(design, target)[0] for target in targets.T])
    np.testing.assert_allclose(nnls(design * scale, targets) * scale[:, None], expected, atol=1e-7)


@given(seeds, st.integers(1, 10))
def test_held_unknowns_are_held_inside_the_solve(seed, unknowns):
    rng = np.random.default_rng(seed)
    design, targets = rng.random((14, unknowns)), rng.normal(2, 1, (14, 8))
    free, known = rng.random((unknowns, 8)) < 0.6, rng.normal(size=(unknowns, 8))
    expected = np.where(free, 0, known)
    for column, (target, own) in enumerate(zip(targets.T, free.T, strict=True)):
        if own.any():
            expected[own, column] = scipy.optimize.nnls(design[:, own], target - design @ expected[:, column])[0]
    found = nnls(design, targets, free=free, known=known)
    np.testing.assert_allclose(found, expected, atol=1e-8)
    assert np.array_equal(found[~free], known[~free])


@given(seeds, st.integers(1, 10))
def test_closure_equals_a_heavily_weighted_equation(seed, unknowns):
    rng = np.random.default_rng(seed)
    design, targets, total = rng.random((14, unknowns)), rng.normal(0.5, 1, (14, 6)), rng.uniform(0.5, 3, 6)
    free = rng.random((unknowns, 6)) < 0.7
    free[0] = True
    found, heavy = nnls(design, targets, free=free, total=total), np.vstack([design, np.full(unknowns, 1e5)])
    np.testing.assert_allclose(found.sum(0), total)
    for column, own in enumerate(free.T):
        expected = scipy.optimize.nnls(heavy[:, own], [*targets[:, column], 1e5 * total[column]])[0]
        np.testing.assert_allclose(found[own, column], expected, atol=1e-6)


@given(seeds, st.sampled_from([4, 9]), st.integers(2, 12))
def test_dependent_and_empty_columns_still_give_the_best_fit(seed, unknowns, equations):
    rng = np.random.default_rng(seed)
    design, targets = rng.random((equations, unknowns)), rng.normal(1, 1, (equations, 10))
    design[:, 1], design[:, 2] = 2 * design[:, 0], 0
    found = nnls(design, targets)
    best = [scipy.optimize.nnls(np.delete(design, [1, 2], 1), target)[1] for target in targets.T]
    assert (found >= 0).all()
    np.testing.assert_allclose(misfit(design, found, targets), best, atol=1e-5)


@pytest.mark.parametrize("unknowns", [3, 8])
def test_targets_exactly_on_every_edge(unknowns, rng):
    design = rng.random((20, unknowns))
    truth = np.array(list(itertools.product([0.0, 1.0], repeat=unknowns))).T
    np.testing.assert_allclose(nnls(design, design @ truth), truth, atol=1e-9)


def test_float32_does_not_square_the_condition_number(rng):
    axis = np.arange(40)
    design = np.exp(-0.5 * ((axis[:, None] - [17, 19, 21, 23]) / 8) ** 2)
    truth = rng.random((4, 20_000)) * (rng.random((4, 20_000)) < 0.7)
    found = nnls(design, (design @ truth).astype("f4"))
    assert found.dtype == np.float32 and np.linalg.cond(design) > 300
    np.testing.assert_allclose(found, truth, atol=3e-4)


def test_a_design_with_nan_is_refused():
    with pytest.raises(ValueError, match="finite"):
        nnls([[np.nan]], [[1.0]])
