import functools

import jax
import numpy as np
import pytest
from hypothesis import given

from rlsjax.blocks import prox
from tests.strategies import WIDE, assert_close, conditions, matrix, scales, seeds

# Z is the proximal point of a norm if A − Z has dual norm at most t and ⟨A − Z, Z⟩ = t‖Z‖.
NUCLEAR = (lambda Z: np.linalg.norm(Z, "nuc"), lambda G: np.linalg.norm(G, 2))
NORMS = {
    prox.shrink_entries: (lambda Z: np.abs(Z).sum(), lambda G: np.abs(G).max()),
    prox.shrink_rows: (
        lambda Z: np.linalg.norm(Z, axis=1).sum(),
        lambda G: np.linalg.norm(G, axis=1).max(),
    ),
    prox.shrink_singular_values: NUCLEAR,
    functools.partial(prox.shrink_singular_values, method="polynomial"): NUCLEAR,
}


@pytest.mark.parametrize("operator", NORMS)
@given(rng=seeds, scale=scales, condition=conditions)
def test_proximal_operators_are_optimal(x64, operator, rng, scale, condition):
    A, t = scale * matrix(rng, WIDE, condition), 0.2 * scale
    Z, (norm, dual_norm) = np.asarray(jax.jit(operator)(A, t)), NORMS[operator]
    assert dual_norm(A - Z) <= t * (1 + 1e-6)
    assert_close(np.sum((A - Z) * Z), t * norm(Z), 1e-6)


@pytest.mark.parametrize("method", ["eigh", "polynomial"])
def test_both_forms_of_thresholding_equal_that_of_an_svd(dtype, method):
    A = matrix(np.random.default_rng(0), WIDE).T
    U, sigma, Vt = np.linalg.svd(A, full_matrices=False)
    t = np.median(sigma)
    Z = jax.jit(prox.shrink_singular_values, static_argnums=2)(A, t, method)
    assert_close(Z, U * np.maximum(sigma - t, 0) @ Vt, 1e-4 if dtype == np.float32 else 1e-9)
