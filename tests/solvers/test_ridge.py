import numpy as np
import pytest
from hypothesis import given

from rlsjax import ConvergenceWarning, Status, ridge_code, ridge_graph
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

shapes = pytest.mark.parametrize("shape", [WIDE, TALL])


@shapes
@given(rng=seeds, scale=scales, condition=conditions)
def test_closed_form_equals_least_squares_and_cg(dtype, shape, rng, scale, condition):
    X, D = (scale * matrix(rng, shape, condition).astype(dtype) for _ in range(2))
    lam, tolerance = 0.05 * scale**2, by_precision(dtype, 2e-4, 1e-9)
    expected = reference.ridge_code(X.astype(float), D.astype(float), lam)
    for method in ("direct", "cg"):
        assert_close(ridge_code(X, D, lam=lam, method=method).weights, expected, tolerance)


@shapes
@given(rng=seeds, scale=scales, condition=conditions)
def test_one_factorisation_equals_n_solves(dtype, shape, rng, scale, condition):
    X, lam = scale * (matrix(rng, shape, condition) + 0.1), 0.05 * scale**2
    for method in ("direct", "cg"):
        W = ridge_graph(X, lam=lam, method=method).weights
        assert_close(W, reference.ridge_graph(X, lam), by_precision(dtype, 2e-4, 1e-9))
        assert not np.diagonal(W).any()


@given(rng=seeds)
def test_row_order_and_rotation_change_nothing(rng):
    X, order = matrix(rng, WIDE), rng.permutation(WIDE[0])
    moved = ridge_graph(X[order] @ np.linalg.qr(rng.normal(size=(20, 20)))[0], lam=0.1).weights
    assert_close(moved, ridge_graph(X, lam=0.1).weights[order][:, order], 1e-4)


def test_float32_survives_a_gram_matrix_that_it_cannot_hold():
    X = 200 + np.random.default_rng(0).integers(0, 3, WIDE)  # raw pixels of a dull image
    assert_close(ridge_graph(X, lam=1e-2).weights, reference.ridge_graph(X * 1.0, 1e-2), 1e-3)


def test_duplicates_and_zero_rows():
    X = matrix(np.random.default_rng(0), WIDE)
    X[1], X[2] = X[0], 0
    W = ridge_graph(X, lam=1e-2).weights
    assert_close(W, reference.ridge_graph(X, 1e-2), 1e-3)
    assert not W[2].any() and not W[:, 2].any()


def test_a_singular_problem_is_reported():
    with pytest.warns(ConvergenceWarning, match="singular"):
        assert ridge_graph(np.ones(WIDE), lam=0).info.status == Status.NON_FINITE


def test_cg_restarts_from_its_answer():
    X = matrix(np.random.default_rng(0), TALL)
    cold = ridge_code(X, X, lam=0.1, method="cg", tol=1e-4)
    warm = ridge_code(X, X, lam=0.1, method="cg", tol=1e-4, init=cold, max_iter=1, history=3)
    assert warm.info.history.n_checks == 1
    objective = np.sum((X - warm.weights @ X) ** 2) + 0.1 * np.sum(warm.weights**2)
    assert_close(warm.info.history.objective[0], objective, 1e-3)
