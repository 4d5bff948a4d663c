import numpy as np
import pytest
from hypothesis import given

from rlsjax import ConvergenceWarning, lasso_code, lasso_graph, lasso_path
from tests import reference
from tests.strategies import (
    TALL,
    WIDE,
    assert_close,
    by_precision,
    conditions,
    matrix,
    orthonormal,
    scales,
    seeds,
    subspaces,
)


def assert_gap_bounds_the_excess(code, X, D, lam, optimum, slack):
    objective = reference.lasso_objective(X, D, code.weights, lam)
    assert np.all(objective - optimum <= (np.asarray(code.info.error) + slack) * objective)


@given(rng=seeds, scale=scales)
def test_an_orthonormal_dictionary_gives_soft_thresholding(dtype, rng, scale):
    X, D, lam = scale * matrix(rng, WIDE), orthonormal(rng, 20, 12).T, 0.2 * scale
    expected = np.sign(X @ D.T) * np.maximum(np.abs(X @ D.T) - lam / 2, 0)
    W = lasso_code(X, D, lam=lam).weights
    assert_close(W, expected, by_precision(dtype, 1e-5, 1e-12))
    np.testing.assert_array_equal(W == 0, expected == 0)


@pytest.mark.parametrize(
    ("shape", "method"), [(WIDE, "auto"), (TALL, "auto"), (TALL, "batched"), (WIDE, "proximal")]
)
@given(rng=seeds, condition=conditions)
def test_the_gap_bounds_the_distance_from_cvxpy(dtype, shape, method, rng, condition):
    X, D = matrix(rng, shape, condition), matrix(rng, shape, condition)
    optimum = reference.lasso_optimum(X, D, 0.05)
    code = lasso_code(X, D, lam=0.05, method=method)
    assert code.info.error.max() <= by_precision(dtype, 1e-3, 1e-6)
    assert_gap_bounds_the_excess(code, X, D, 0.05, optimum, by_precision(dtype, 1e-5, 1e-7))
    with pytest.warns(ConvergenceWarning):
        early = lasso_code(X, D, lam=0.05, method=method, max_iter=2)
    assert_gap_bounds_the_excess(early, X, D, 0.05, optimum, 1e-5)


@given(rng=seeds)
def test_dependent_duplicate_and_zero_atoms(dtype, rng):
    X, D = matrix(rng, TALL), matrix(rng, TALL) + 1
    D[1], D[2], D[3], D[4], X[0] = D[0], -2 * D[0], D[5] + D[6], 0, 0
    code = lasso_code(X, D, lam=0.05)
    assert_gap_bounds_the_excess(code, X, D, 0.05, reference.lasso_optimum(X, D, 0.05), 1e-5)
    assert not code.weights[0].any() and not code.weights[:, 4].any()


@pytest.mark.parametrize(("rank", "offset"), [(2, 3), (2, 20), (4, 3), (4, 20)])
def test_float32_when_tight_clusters_of_atoms_fill_a_small_rank(rank, offset):
    rng = np.random.default_rng(0)
    atoms = np.repeat(rng.normal(size=(40, rank)), 5, axis=0) + 0.1 * rng.normal(size=(200, rank))
    basis = rng.normal(size=(rank, 40))
    X, D = (
        reference.unit_rows((A + offset) @ basis) for A in (rng.normal(size=(300, rank)), atoms)
    )
    W = lasso_code(X, D, lam=1e-3).weights
    objective = reference.lasso_objective(X, D, W, 1e-3)
    assert np.max(1 - reference.lasso_lower_bound(X, D, W, 1e-3) / objective) < 2e-3


@given(rng=seeds, scale=scales)
def test_the_code_is_zero_from_lambda_max_on(rng, scale):
    X, D = scale * matrix(rng, WIDE), matrix(rng, WIDE)
    largest = 2 * np.abs(X @ D.T).max()
    assert not lasso_code(X, D, lam=largest * 1.0001).weights.any()
    assert lasso_code(X, D, lam=largest * 0.99).weights.any()


@given(rng=seeds, scale=scales)
def test_row_order_rotation_and_units_change_nothing(rng, scale):
    X, order = matrix(rng, WIDE), rng.permutation(12)
    moved = lasso_graph(scale * X[order] @ orthonormal(rng, 20, 20), lam=0.1 * scale**2).weights
    assert_close(moved, lasso_graph(X, lam=0.1).weights[order][:, order], 1e-3)


def test_the_graph_leaves_each_sample_out_by_index():
    X = matrix(np.random.default_rng(0), WIDE)
    X[1] = X[0]
    code = lasso_graph(X, lam=0.05)
    assert not np.diagonal(code.weights).any() and code.weights[0, 1] > 0.9
    assert_gap_bounds_the_excess(code, X, X, 0.05, reference.lasso_optimum(X, X, 0.05, True), 1e-5)


@given(rng=seeds)
def test_planted_subspaces_give_a_block_diagonal_graph(rng):
    X, block = subspaces(rng)
    W = np.abs(lasso_graph(X, lam=0.01).weights)
    assert W[block[:, None] != block].sum() < 0.01 * W.sum()


def test_warm_starts_paths_and_a_start_that_outgrows_the_capacity(x64):
    rng = np.random.default_rng(0)
    X, D = matrix(rng, (5, 6)), matrix(rng, (200, 6))
    lams = np.array([0.5, 0.1, 0.02])
    path = lasso_path(X, D, lams=lams)
    for lam, W in zip(lams, path.weights, strict=True):
        cold = lasso_code(X, D, lam=lam, init=rng.normal(size=W.shape))  # 200 non-zeros, 48 slots
        assert_close(W, cold.weights, 1e-6)
        assert_close(
            reference.lasso_lower_bound(X, D, W, lam), reference.lasso_objective(X, D, W, lam), 1e-8
        )
        assert not lasso_code(X, D, lam=lam, init=cold).info.n_iter.any()


def test_a_large_dictionary_needs_no_gram_matrix():
    rng = np.random.default_rng(0)
    X, D = matrix(rng, (3, 8)), matrix(rng, (100_000, 8))  # its Gram matrix would be 37 GiB
    code = lasso_code(X, D, lam=0.1, history=2)
    assert_close(
        code.info.history.objective[:, 0],
        reference.lasso_lower_bound(X, D, code.weights, 0.1),
        1e-3,
    )


@pytest.mark.parametrize(("name", "lam"), [("ORL", 1e-2), ("ORL", 1e-3), ("COIL20", 1e-2)])
@pytest.mark.parametrize("copies", [1, 2])
def test_coherent_images(real, dtype, name, lam, copies):
    images = reference.unit_rows(real.dataset(name)[0])
    X, D = images[1::2][:200], np.tile(images[::2], (copies, 1))
    W, info = lasso_code(X, D, lam=lam)
    objective = reference.lasso_objective(X, D, W, lam)
    excess = 1 - reference.lasso_lower_bound(X, D, W, lam) / objective
    assert excess.max() <= by_precision(dtype, 1e-3, 1e-6)
    assert np.all(excess <= info.error + by_precision(dtype, 1e-5, 1e-11))  # it never understates
