import numpy as np
import pytest
from hypothesis import given

from rlsjax import ConvergenceWarning, lrr_graph, lrsp_graph, lrsp_path
from tests import reference
from tests.strategies import (
    TALL,
    WIDE,
    assert_close,
    conditions,
    matrix,
    orthonormal,
    scales,
    seeds,
    subspaces,
)


def assert_certified(graph, X, optimum, lam=10, gamma=3, D=None):
    objective = reference.lrsp_objective(X, graph.weights, lam, gamma, D)
    assert -1e-5 <= 1 - optimum / objective <= graph.info.error + 1e-5


@pytest.mark.parametrize(("lam", "gamma"), [(10, 3), (2, 0.1), (3, 0)])
@given(rng=seeds, condition=conditions)
def test_the_gap_bounds_the_distance_from_cvxpy(dtype, lam, gamma, rng, condition):
    X = matrix(rng, WIDE, condition) + 0.2
    optimum = reference.lrsp_optimum(X, lam, gamma)
    graph = lrsp_graph(X, lam=lam, gamma=gamma)
    assert graph.info.error <= 1e-3 and not np.diagonal(graph.weights).any()
    assert_certified(graph, X, optimum, lam, gamma)
    np.testing.assert_allclose(graph.noise, X - graph.weights @ X, atol=1e-5)
    with pytest.warns(ConvergenceWarning):
        early = lrsp_graph(X, lam=lam, gamma=gamma, max_iter=3)
    assert_certified(early, X, optimum, lam, gamma)


def test_lrr_landmarks_and_polynomial_thresholding_against_cvxpy():
    X = matrix(np.random.default_rng(0), TALL)
    assert_certified(lrr_graph(X, lam=0.3), X, reference.lrsp_optimum(X, 0.3, 0, True), 0.3, 0)
    assert_certified(lrsp_graph(X, method="polynomial"), X, reference.lrsp_optimum(X, 10, 3))
    X = matrix(np.random.default_rng(0), WIDE)
    graph = lrsp_graph(X, n_landmarks=7)
    optimum = reference.lrsp_optimum(X, 10, 3, landmarks=graph.landmarks)
    assert_certified(graph, X, optimum, D=X[np.asarray(graph.landmarks)])
    assert not graph.weights[graph.landmarks, np.arange(7)].any()


@given(rng=seeds)
def test_noise_free_lrr_is_the_projector_onto_the_column_space(x64, rng):
    X, _ = subspaces(rng)
    assert_close(lrr_graph(X, lam=100, tol=1e-7).weights, X @ np.linalg.pinv(X, 1e-10), 1e-4)


@given(rng=seeds, scale=scales)
def test_row_order_rotation_and_units_change_nothing(x64, rng, scale):
    X, order = matrix(rng, WIDE), rng.permutation(12)
    moved = lrsp_graph(scale * X[order] @ orthonormal(rng, 20, 20), lam=10 / scale).weights
    assert_close(moved, lrsp_graph(X).weights[order][:, order], 1e-6)


@given(rng=seeds)
def test_planted_subspaces_and_outliers_are_recovered(rng):
    X, block = subspaces(rng, d=200)
    X[[3, 17]] = reference.unit_rows(rng.normal(size=(2, 200)))
    graph = lrsp_graph(X)
    W, lengths = np.abs(graph.weights), np.linalg.norm(graph.noise, axis=1)
    assert W[block[:, None] != block].sum() < 0.01 * W.sum()
    assert set(np.flatnonzero(lengths > 0.5)) == {3, 17}


def test_zero_and_duplicate_samples():
    X = matrix(np.random.default_rng(1), WIDE)
    X[1], X[2] = X[0], 0
    graph = lrsp_graph(X)
    assert_certified(graph, X, reference.lrsp_optimum(X, 10, 3))
    assert not graph.weights[2].any() and not graph.weights[:, 2].any()
    assert not lrsp_graph(np.zeros(WIDE)).weights.any()


def test_warm_starts_and_paths_save_steps():
    X, lams = matrix(np.random.default_rng(0), WIDE), np.array([10, 10.5, 11])
    cold = [lrsp_graph(X, lam=lam, tol=1e-4) for lam in lams]
    path = lrsp_path(X, lams=lams, tol=1e-4)
    for lam, V, single in zip(lams, path.weights, cold, strict=True):
        assert_close(*(reference.lrsp_objective(X, W, lam, 3) for W in (V, single.weights)), 1e-4)
    assert path.info.n_iter.sum() < sum(graph.info.n_iter for graph in cold)
    warm = lrsp_graph(X, tol=1e-4, init=cold[0], history=9)
    assert warm.info.n_iter < cold[0].info.n_iter
    last = warm.info.history.objective[warm.info.history.n_checks - 1]
    assert_close(last, reference.lrsp_objective(X, warm.weights, 10, 3), 1e-5)


def test_real_faces(real, dtype):
    pixels = real.dataset("Yale")[0]
    X = reference.unit_rows(pixels[:30] - pixels[:30].mean(axis=0))
    assert_certified(lrsp_graph(X), X, reference.lrsp_optimum(X, 10, 3))
    for X in (reference.unit_rows(pixels - pixels.mean(axis=0)), pixels.astype(np.uint8)):
        assert lrsp_graph(X).info.error <= 1e-3
