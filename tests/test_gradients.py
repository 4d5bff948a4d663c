"""Derivatives against central differences, where the contract suite's tall data does not reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlsjax
from tests.strategies import TALL, WIDE, assert_close, labelled


def rlsdp(X, s):
    y = jnp.arange(len(X)) % 3
    model = rlsjax.fit_rlsdp(X, y, n_classes=3, lam=s, shrinkage=2 * s, fisher=3 * s)
    return rlsjax.transform(model, jnp.cos(X))


def ridge_scores(X, s):
    return rlsjax.ridge_classify(jnp.cos(X), X, np.arange(len(X)) % 3, lam=s).residuals


CASES = {
    "ridge_graph": (lambda X, s: rlsjax.ridge_graph(X, lam=s).weights, WIDE),
    "cg": (lambda X, s: rlsjax.ridge_graph(X, lam=s, method="cg").weights, WIDE),
    "lasso_graph": (lambda X, s: rlsjax.lasso_graph(X, lam=50 * s).weights, WIDE),
    "ridge_classify": (ridge_scores, WIDE),
    "rlsdp_wide": (rlsdp, WIDE),
    "rlsdp_tall": (rlsdp, TALL),
}


@pytest.mark.parametrize("name", CASES)
def test_gradients_under_vmap(x64, name):
    (fn, shape), rng = CASES[name], np.random.default_rng(0)
    X, s = np.stack([labelled(rng, shape)[0] for _ in range(2)]), np.array([0.1, 0.2])
    if name.startswith("rlsdp"):
        X[1, 1] = X[1, 0]  # the same image under two labels
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda X, s: jnp.sin(fn(X, s)).sum(), (0, 1))))
    (_, (by_X, by_s)), direction, h = both(X, s), rng.normal(size=X.shape), 1e-6
    by_data = (both(X + h * direction, s)[0] - both(X - h * direction, s)[0]) / (2 * h)
    assert_close(np.sum(by_X * direction, axis=(1, 2)), by_data, 1e-4)
    assert_close(by_s, (both(X, s + h)[0] - both(X, s - h)[0]) / (2 * h), 1e-4)


def test_tied_and_zero_eigenvalues_have_finite_float32_gradients():
    X, y = np.tile(np.eye(4, 10), (2, 1)) + 0.3 * np.eye(8, 10, 2), np.tile([0, 1, 2, 2], 2)
    X[y == 1] = X[y == 0]

    def total(X, lam):
        return jnp.sum(rlsjax.fit_rlsdp(X, y, lam=lam).components ** 2)

    both = jax.jit(jax.value_and_grad(total, (0, 1)))
    _, (by_X, by_lam) = both(X, 0.5)
    assert np.isfinite(by_X).all()
    assert_close(by_lam, (both(X, 0.51)[0] - both(X, 0.49)[0]) / 0.02, 1e-2)


def test_the_derivative_at_fisher_zero_sees_the_scatter_that_the_fit_skips(x64):
    X, y = labelled(np.random.default_rng(0), WIDE)
    total = jax.jit(
        jax.vmap(lambda fisher: rlsjax.fit_rlsdp(X, y, fisher=fisher).eigenvalues.sum())
    )
    slope = jax.grad(lambda fisher: total(fisher).sum())(jnp.zeros(2))
    assert_close(slope[:1], np.diff(total(jnp.array([0, 1e-7]))) / 1e-7, 1e-4)
