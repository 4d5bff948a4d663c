import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsjax import l2p_regression
from tests import reference
from tests.strategies import (
    TALL,
    WIDE,
    assert_close,
    by_precision,
    conditions,
    matrix,
    scales,
    seeds,
)


def problem(rng, shape, condition=10.0):
    return matrix(rng, shape, condition), rng.normal(size=(shape[0], 3))


@pytest.mark.parametrize("shape", [WIDE, TALL])
@given(rng=seeds, scale=scales, condition=conditions)
def test_p_equal_two_is_ridge(dtype, shape, rng, scale, condition):
    X, Y = problem(rng, shape, condition)
    W = l2p_regression(scale * X, Y, beta=0.1 * scale**2, p=2).weights
    assert_close(scale * W, reference.ridge_code(Y.T, X.T, 0.1).T, by_precision(dtype, 1e-4, 1e-10))


@given(rng=seeds, p=st.sampled_from([0.5, 1, 1.5]))
def test_both_forms_agree_and_the_objective_never_rises(x64, rng, p):
    X, Y = problem(rng, WIDE)
    a, b = (
        l2p_regression(X, Y, beta=0.5, p=p, method=method, history=200)
        for method in ("samples", "features")
    )
    assert_close(a.weights, b.weights, 1e-6)
    objective = a.info.history.objective[: a.info.history.n_checks]
    assert np.all(np.diff(objective) <= 1e-12 * objective[0])


@pytest.mark.parametrize("shape", [WIDE, TALL])
@given(rng=seeds, p=st.sampled_from([1, 1.5]))
def test_convex_cases_reach_cvxpy(dtype, shape, rng, p):
    X, Y = problem(rng, shape)
    W = l2p_regression(X, Y, beta=1, p=p).weights
    assert_close(reference.l2p_objective(X, Y, W, 1, p), reference.l2p_optimum(X, Y, 1, p), 1e-4)


@given(rng=seeds)
def test_planted_rows_are_found_and_are_stationary(dtype, rng):
    X, rows = rng.normal(size=(40, 300)), np.sort(rng.choice(300, 4, replace=False))
    Y = X[:, rows] @ (2 * np.linalg.qr(rng.normal(size=(4, 4)))[0]) + 0.05 * rng.normal(
        size=(40, 4)
    )
    W = np.asarray(l2p_regression(X, Y, beta=2).weights, float)
    lengths = np.linalg.norm(W, axis=1)
    np.testing.assert_array_equal(np.flatnonzero(lengths > 1e-6), rows)
    pull = 2 * X[:, rows].T @ (Y - X @ W)
    assert_close(
        pull, 2 * 0.5 * W[rows] * lengths[rows, None] ** -1.5, by_precision(dtype, 5e-3, 1e-5)
    )


def test_a_large_penalty_gives_exact_zeros_and_a_convex_start_cannot_trap():
    X, Y = problem(np.random.default_rng(0), WIDE)
    for p in (0.5, 1):
        assert not l2p_regression(X, Y, beta=100, p=p).weights.any()
    start = np.zeros((20, 3))
    start[0] = 1
    W = l2p_regression(X, Y, beta=1, p=1, init=start).weights
    assert_close(reference.l2p_objective(X, Y, W, 1, 1), reference.l2p_optimum(X, Y, 1, 1), 1e-4)
