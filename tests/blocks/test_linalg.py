"""Sizes here are just past those from which products and factors are taken in blocks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlsjax import ridge_graph
from rlsjax._backend.least_squares import ridge_factors
from rlsjax._backend.linalg import SPLIT_FROM, gram, times_upper, upper_gram
from tests.strategies import assert_close, by_precision

N = 2 * SPLIT_FROM + 1


def test_blocked_products_equal_plain_ones():
    rng = np.random.default_rng(0)
    A, U = rng.normal(size=(7, N)), np.triu(rng.normal(size=(N, N)))
    assert_close(jax.jit(gram)(A.T), A.T @ A, 1e-5)
    assert_close(jax.jit(upper_gram)(U), U @ U.T, 1e-5)
    assert_close(jax.jit(times_upper)(A, U), A @ U, 1e-5)


def test_whitener_is_the_inverse_factor_also_where_the_gram_matrix_is_too_coarse(dtype):
    noise = np.random.default_rng(0).integers(0, 3, (255, 400))
    A = np.stack([noise - 1, noise + 200]).astype(dtype)
    factor = jax.vmap(lambda A: ridge_factors(A.T, dtype.type(0.01), lambda factors: factors.U))
    whiteners = jax.jit(factor)(A)[0].U
    for rows, U in zip(A.astype(float), whiteners, strict=True):
        L = np.linalg.cholesky(rows @ rows.T + 0.01 * np.eye(255))
        assert_close(U, np.linalg.inv(L).T, by_precision(dtype, 1e-3, 1e-7))
        assert not np.tril(U, -1).any()


@pytest.mark.parametrize("shape", [(SPLIT_FROM + 1, 500), (500, SPLIT_FROM + 1)])
def test_a_large_ridge_graph_and_its_gradient(x64, shape):
    rng, n = np.random.default_rng(0), shape[0]
    X, change, probe = rng.normal(size=shape), rng.normal(size=shape), rng.normal(size=(n, n))

    def expected(X):
        P = np.linalg.inv(X @ X.T + 0.5 * np.eye(n))
        return np.eye(n) - P / np.diagonal(P)[:, None]

    def loss(X):
        W = ridge_graph(X, lam=0.5).weights
        return jnp.sum(W * probe), W

    gradient, W = jax.grad(loss, has_aux=True)(X)
    assert_close(W, expected(X), 1e-9)
    slope = np.sum((expected(X + 1e-5 * change) - expected(X - 1e-5 * change)) * probe) / 2e-5
    assert_close(np.sum(gradient * change), slope, 1e-5)
