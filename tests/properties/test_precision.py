"""The two theorems on precision, on raw data.

If float32 says converged, it agrees with float64. And on data that float32 LAPACK solves, it does
say converged. `-m "" --hypothesis-profile long` runs every subject on more shapes and examples.
"""

import inspect

import hypothesis
import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import rlsjax
from tests import reference
from tests.properties import raw
from tests.properties.subjects import SUBJECTS, relative, run

seeds = st.integers(0, 2**31 - 1)
EVERY_SHAPE = ("ridge_code", "ridge_graph", "fit_pca")
ON_TALL = (
    *("fit_rlsdp-None", "fit_lda", "fit_crp", "fit_lpp", "fit_udp", "fit_kernel_pca", "kmeans"),
    *("ridge_classify", "fit_laplacian_score", "fit_udfs", "fit_rfs", "l2p_regression"),
)


def cases():
    for name in SUBJECTS:
        for shape in raw.SHAPES:
            usual = name in ON_TALL if shape == "tall" else "-" not in name and name not in ON_TALL
            quick = name in EVERY_SHAPE or (usual and shape != "square")
            if shape != "square" or name.startswith(("ridge", "fit_pca", "fit_lda", "fit_rlsdp")):
                yield pytest.param(name, shape, marks=[] if quick else [pytest.mark.slow])


def test_every_function_that_computes_on_samples_is_a_subject():
    functions = {name for name in rlsjax.__all__ if inspect.isfunction(getattr(rlsjax, name))}
    within_others = {"transform", "prepare_rlsdp", "prepare_ggefs", "clustering_accuracy", "nmi"}
    within_others |= {f"{name}_solver" for name in ("lasso", "lrsp", "l2p", "ggefs")}
    no_arithmetic = {"sweep", "read_sweep", "save_model", "load_model", "strategy", "memory_limit"}
    assert functions - set(SUBJECTS) == within_others | no_arithmetic


@pytest.mark.parametrize(("name", "shape"), list(cases()))
def test_if_float32_says_converged_it_agrees_with_float64(name, shape):
    converged = []

    @given(seeds)
    def check(seed):
        example = raw.draw(seed, raw.SHAPES[shape])
        hypothesis.note(example.story)
        single = run(name, example, np.float32)
        converged.append(single.converged)
        if single.converged:
            distance = SUBJECTS[name].distance(
                single.outcome, run(name, example, np.float64).outcome, example
            )
            assert distance <= SUBJECTS[name].allowed

    check()
    assert any(converged)
    jax.clear_caches()  # a process cannot hold every subject's programs


def lapack_ridge(X, D, lam):
    """By a QR decomposition in the arrays' own precision; NumPy's would be in float64."""
    design = np.vstack([D.T, np.sqrt(lam) * np.eye(len(D), dtype=D.dtype)])
    Q, R = scipy.linalg.qr(design, mode="economic")
    return scipy.linalg.solve_triangular(R, Q[: D.shape[1]].T @ X.T).T


def lapack_graph(X, lam):
    others = [np.delete(X, i, 0) for i in range(len(X))]
    return np.array([np.insert(lapack_ridge(X[[i]], D, lam), i, 0) for i, D in enumerate(others)])


@pytest.mark.parametrize("shape", raw.SHAPES)
@pytest.mark.parametrize("name", ["ridge_code", "ridge_graph"])
@given(seed=seeds)
def test_ridge_converges_where_qr_does_and_its_error_is_honest(name, shape, seed):
    example = raw.draw(seed, raw.SHAPES[shape])
    ours = run(name, example, np.float32)
    data = [example.X] if name == "ridge_graph" else [example.new, example.X]
    solve = lapack_graph if name == "ridge_graph" else lapack_ridge
    single, exact = (solve(*map(t, data), t(ours.outcome[1])) for t in (np.float32, np.float64))
    misses, lengths = (np.linalg.norm(W, axis=1) for W in (single - exact, exact))
    by_row = np.sqrt(np.mean((misses / (lengths + 1e-2 * lengths.mean())) ** 2))  # as ours is
    assert ours.converged or max(by_row, relative(single, exact)) > 5e-4, example.story
    assert not ours.converged or relative(ours.outcome[0], exact) <= 5 * ours.error + 1e-5


@pytest.mark.parametrize("shape", raw.SHAPES)
@given(seed=seeds)
def test_pca_has_every_variance_that_a_float32_svd_has(shape, seed):
    example = raw.draw(seed, raw.SHAPES[shape])
    ours, centred = run("fit_pca", example, np.float32), example.X - example.X.mean(0, dtype=float)
    values = ours.outcome[0]
    single, exact = (
        scipy.linalg.svdvals(t(centred))[: len(values)] ** 2 / (len(centred) - 1)
        for t in (np.float32, np.float64)
    )
    nudged = scipy.linalg.svdvals(np.float32(0.7 * centred))[: len(values)] ** 2 / 0.49
    solved = np.abs([single, nudged / (len(centred) - 1)] - exact).max(axis=0) < 1e-3 * exact
    assert ours.converged
    np.testing.assert_allclose(values[solved], exact[solved], rtol=2e-2, err_msg=example.story)


@pytest.mark.parametrize("shape", ["tall", "wide"])
@given(seed=seeds)
def test_default_rlsdp_always_converges_to_the_literal_statement(shape, seed):
    example = raw.draw(seed, raw.SHAPES[shape])
    model = rlsjax.fit_rlsdp(example.X, example.y)
    X, normalize = np.float64(example.X), "rows" if model.scaling.unit_rows else "columns"
    values, _ = reference.rlsdp(X, example.y, normalize=normalize)
    assert model.info.converged and relative(np.asarray(model.eigenvalues), values) < 1e-2


@given(seed=seeds)
def test_neighbours_are_the_nearest(seed):
    X = raw.draw(seed, raw.SHAPES["tall"]).X
    squares = cdist(X, X, "sqeuclidean") + np.diag(np.full(len(X), np.inf))
    sixth = np.sort(squares)[:, 5:6]
    linked = np.asarray(rlsjax.neighbor_graph(X).weights) > 0
    assert linked[squares < sixth * (1 - 1e-5)].all()
    assert not linked[(squares > sixth * (1 + 1e-5)) & (squares > sixth.T * (1 + 1e-5))].any()
