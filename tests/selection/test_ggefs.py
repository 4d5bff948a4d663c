import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlsjax
from rlsjax import ConvergenceWarning, Status, fit_ggefs
from tests import reference
from tests.strategies import TALL, assert_close, seeds

BROAD = (30, 260)  # wide enough for the iteration to drop vanished columns


def planted(rng, shape=BROAD, informative=60):
    """The first columns share a rank-2 structure; the rest are noise."""
    X = rng.normal(size=shape)
    angles = rng.uniform(0, np.pi, informative)
    X[:, :informative] = 0.2 * X[:, :informative] + rng.normal(size=(shape[0], 2)) @ [
        np.cos(angles),
        np.sin(angles),
    ]
    return X


@pytest.mark.parametrize(("shape", "structure"), [(BROAD, "reconstruction"), (TALL, "laplacian")])
@given(rng=seeds, p=st.sampled_from([0.5, 1.0]))
def test_equals_the_literal_iteration_whose_objective_never_rises(x64, shape, structure, rng, p):
    X, V = planted(rng, shape, shape[1] // 2), rng.normal(size=(30, 30)) / 30
    options = {"beta": 0.3, "p": p, "structure": structure}
    fit = fit_ggefs(X, n_components=2, graph=V, history=2000, tol=1e-3, **options)
    steps = int(fit.info.n_iter)
    lengths, demand, objective = reference.ggefs(X, V, 2, steps, **options)
    assert_close(np.linalg.norm(fit.weights, axis=1), lengths, 1e-7)
    history = fit.info.history.objective[:steps]
    assert_close(history[-1], objective, 1e-7)
    assert np.all(np.diff(history) <= 1e-9 * history[0])
    survives = lengths > 1e-6 * lengths.max()
    np.testing.assert_array_equal(fit.scores > 0, survives)
    np.testing.assert_array_equal(fit.order, np.lexsort((-demand, -lengths * survives)))


@given(rng=seeds)
def test_planted_features_are_selected(rng):
    assert fit_ggefs(planted(rng), n_components=2).order[:2].max() < 60


def test_the_rank_is_estimated_in_a_direct_call():
    assert fit_ggefs(planted(np.random.default_rng(0))).weights.shape == (260, 2)


@given(rng=seeds)
def test_order_units_and_signs_change_nothing_and_constants_come_last(x64, rng):
    X, rows, columns = planted(rng), rng.permutation(30), rng.permutation(260)
    X[:, 0], X[:, 1] = 0.1, 0
    units = rng.choice([-1e3, 1e-3, 7.0], 260)
    a, b = (fit_ggefs(Z, n_components=2) for Z in (X, (X * units + units)[rows][:, columns]))
    np.testing.assert_array_equal(columns[b.order[:-2]], a.order[:-2])
    assert set(np.asarray(a.order[-2:])) == {0, 1} and not a.weights[:2].any()


def test_no_survivor_or_no_edge_is_degenerate_and_not_ranked_by_position():
    X = planted(np.random.default_rng(0))[:, ::-1]
    with pytest.warns(ConvergenceWarning, match="degenerate"):
        fit = fit_ggefs(X, n_components=2, beta=1e4)
    assert fit.info.status == Status.DEGENERATE and not fit.scores.any()
    assert fit.order[:20].min() >= 200
    with pytest.warns(ConvergenceWarning, match="degenerate"):
        fit_ggefs(np.random.default_rng(0).normal(size=BROAD), n_components=2)


def test_a_number_of_survivors_instead_of_beta():
    prepared = rlsjax.prepare_ggefs(planted(np.random.default_rng(0)))
    for wanted in (5, 15):
        fit = rlsjax.solve_ggefs(prepared, n_components=2, n_features=wanted)
        assert wanted <= np.count_nonzero(fit.scores) <= wanted + 1


@pytest.mark.parametrize("structure", ["reconstruction", "laplacian"])
def test_landmarks_equal_their_graph_written_out(x64, structure):
    X = planted(np.random.default_rng(0), TALL, 4)
    rows = reference.unit_rows(reference.unit_rows((X - X.mean(axis=0)).T).T)
    graph, V = rlsjax.lrsp_graph(rows, n_landmarks=10, tol=1e-2), np.zeros((30, 30))
    V[:, graph.landmarks] = graph.weights
    a, b = (
        rlsjax.prepare_ggefs(X, structure=structure, **how)
        for how in ({"n_landmarks": 10}, {"graph": V})
    )
    assert_close(a.structure, b.structure, 1e-8)


def test_both_precisions_select_the_same_genes(real):
    X, _ = real.dataset("lymphoma")
    single = set(np.asarray(fit_ggefs(X, n_components=9).order)[:100])
    with jax.enable_x64(True):
        assert len(single & set(np.asarray(fit_ggefs(X, n_components=9).order)[:100])) >= 95
