"""Sizes here are just past those from which linear algebra takes its fast forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlsjax import ridge_graph
from rlsjax._backend import kernels, linalg, pages
from rlsjax._backend.cholesky import orthonormalised
from rlsjax._backend.least_squares import ridge_factors
from tests.strategies import assert_close, by_precision


def test_whitener_is_the_inverse_factor_also_where_the_gram_matrix_is_too_coarse(dtype):
    noise = np.random.default_rng(0).integers(0, 3, (695, 1100))
    A = np.stack([noise - 1, noise + 200]).astype(dtype)
    factor = jax.vmap(lambda A: ridge_factors(A.T, dtype.type(0.01), lambda factors: factors.U))
    whiteners = jax.jit(factor)(A)[0].U
    for rows, U in zip(A.astype(float), whiteners, strict=True):
        L = np.linalg.cholesky(rows @ rows.T + 0.01 * np.eye(695))
        assert_close(U, np.linalg.inv(L).T, by_precision(dtype, 1e-3, 1e-7))
        assert not np.tril(U, -1).any()


@pytest.mark.parametrize("shape", [(695, 800), (800, 695)])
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


def test_reductions_that_fold_a_large_array_are_the_plain_ones():
    A = np.random.default_rng(0).integers(-9, 10, (1031, 1029)).astype(np.float32)
    A[-1, -1], A[0, 5] = 40, -50  # the last row and column are left over by the fold

    def reductions(A):
        sums = linalg.column_sums(A), linalg.squared_lengths(A)
        return *sums, *linalg.extremes(A, 0), *linalg.extremes(A), *linalg.summaries([A], [A], 0)

    plain = A.sum(0), (A * A).sum(1), A.min(0), A.max(0), -50, 40, A.sum(0), A.max(0)
    for found, expected in zip(jax.jit(reductions)(A), plain, strict=True):
        np.testing.assert_array_equal(found, expected)
    G, right = jax.jit(linalg.normal_equations)(A, A[:, :3])
    np.testing.assert_array_equal(np.c_[G, right], A.T @ np.c_[A, A[:, :3]])


def test_a_stored_sweep_traces_the_same_fold_on_any_number_of_devices(monkeypatch):
    def program():
        A = jax.ShapeDtypeStruct((1031, 1029), "float32")
        return str(jax.make_jaxpr(lambda A: linalg.column_sums(A))(A))

    alone = program()
    monkeypatch.setattr(jax, "device_count", lambda: 4)
    with kernels.unsharded(True):  # as `sweep` does when it is given a directory
        assert program() == alone


def test_a_staged_array_is_an_aligned_copy():
    A = pages.aligned(np.zeros, (2**20 + 1,), np.dtype("float32"))[1:]
    A[::3] = 1
    copy = pages.staged(A) if jax.default_backend() == "cpu" else pytest.skip("is for a CPU")
    assert copy.ctypes.data % 64 == 0 and not np.shares_memory(copy, A) and (copy == A).all()


def test_orthonormalised_columns_span_the_given_ones_however_dependent(dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    left, right = (np.linalg.qr(rng.normal(size=(n, 24)))[0] for n in (300, 24))
    blocks = [left * np.geomspace(1, least, 24) @ right for least in (0.1, 9 * eps**0.5, eps)]
    blocks = np.array([*blocks, left * np.arange(24), 1e-22 * left], dtype)
    for V, Q in zip(blocks, np.float64(jax.jit(jax.vmap(orthonormalised))(blocks)), strict=True):
        assert_close(Q.T @ Q, np.eye(24), 20 * eps)
        assert_close(Q @ (Q.T @ V), V, 100 * eps)
