import functools

import jax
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


def by_kkt(X, D, lam, sum_to_one):
    """Each row from its own linear system, bordered by the constraint."""
    W = np.zeros(lam.shape)
    for x, w, penalties in zip(X, W, lam, strict=True):
        used = np.isfinite(penalties)
        M, b, k = D[used] @ D[used].T + np.diag(penalties[used]), D[used] @ x, used.sum()
        if sum_to_one:
            M, b = np.block([[M, np.ones((k, 1))], [np.ones(k), 0]]), np.append(b, 1)
        w[used] = np.linalg.solve(M, b)[:k]
    return W


def some_penalties(rng, shape):
    """One atom is free, and about a fifth are barred."""
    if not shape:
        return np.float64(0.1)
    lam = rng.choice([0.1, 1, np.inf], shape, p=[0.4, 0.4, 0.2])
    lam[..., 4] = 0
    return lam


@pytest.mark.parametrize(
    ("graph", "method", "axes", "sum_to_one"),
    [
        (False, "direct", 0, True),
        (False, "direct", 1, False),
        (True, "direct", 1, True),
        (True, "direct", 2, True),
        (False, "cg", 1, False),
        (True, "cg", 2, True),
    ],
)
def test_penalties_for_each_atom_and_sum_to_one_solve_their_kkt_systems(
    graph, method, axes, sum_to_one
):
    rng = np.random.default_rng(0)
    X, D = (np.float32(matrix(rng, TALL) + 300 * sum_to_one) for _ in range(2))
    X[1], lam = X[0], some_penalties(rng, (30,) * axes)
    solve = functools.partial(ridge_graph, X) if graph else functools.partial(ridge_code, X, D)
    W, info = solve(lam=lam, sum_to_one=sum_to_one, method=method)
    lam = np.where(graph * np.eye(30), np.inf, lam)
    expected = by_kkt(np.float64(X), np.float64(X if graph else D), lam, sum_to_one)
    assert np.linalg.norm(W - expected) <= min(info.error, 1e-3) * np.linalg.norm(expected)
    assert not W[np.isinf(lam)].any()
    assert not sum_to_one or np.abs(W.sum(axis=1) - 1).max() < 1e-6


@pytest.mark.parametrize(("method", "axes"), [("direct", 1), ("cg", 2)])
def test_gradients_of_the_options_match_central_differences(x64, method, axes):
    rng = np.random.default_rng(0)
    point = matrix(rng, WIDE), some_penalties(rng, (12,) * axes) + 0.01
    probe = rng.normal(size=(12, 12))

    def reference_loss(X, lam):
        return np.sum(probe * by_kkt(X, X, np.where(np.eye(12), np.inf, lam), True))

    def loss(X, lam):
        return (probe * ridge_graph(X, lam=lam, sum_to_one=True, method=method).weights).sum()

    for i, gradient in enumerate(jax.jit(jax.grad(loss, argnums=(0, 1)))(*point)):
        step = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (
            reference_loss(*point[:i], point[i] + s, *point[i + 1 :]) for s in (step, -step)
        )
        assert_close(np.sum(gradient * step), (up - down) / 2, 1e-5)


def test_barring_every_atom_gives_zeros_which_cannot_sum_to_one():
    X = matrix(np.random.default_rng(0), WIDE)
    assert not ridge_graph(X, lam=np.inf).weights.any()
    with pytest.warns(ConvergenceWarning, match="cannot sum to one"):
        W, info = ridge_graph(X, lam=np.inf, sum_to_one=True)
    assert info.status == Status.DEGENERATE and not W.any()
    with pytest.raises(ValueError, match="broadcast"):
        ridge_graph(X, lam=np.ones(5))
