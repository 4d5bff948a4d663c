"""Singular value thresholding from matrix products alone, which an accelerator can batch."""

import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.linalg import add_diagonal, divide


def shrink_by_products(A: Array, t: Array) -> Array:
    """(A − tU)(I + sign(AᵀA − t²I))/2, where U is the polar factor of A.

    Both factors come from Newton–Schulz steps. Only singular values within about 1e-6 ‖A‖² / t of
    t are left unresolved, and there A − tU is as small.
    """
    square = A.T @ A
    bound = jnp.maximum(jnp.linalg.norm(square), t * t)
    polar = _orthogonalise(A * divide(1, jnp.sqrt(bound)))
    sign = _orthogonalise(add_diagonal(square, -t * t) * divide(1, bound))
    return (A - t * polar) @ add_diagonal(sign, 1) / 2


def _orthogonalise(M: Array) -> Array:
    """Longer steps first, which multiply small singular values by 2.5; then the exact ones."""
    M = lax.fori_loop(0, 14, lambda _, M: M @ add_diagonal(-2.4 * (M.T @ M), 2.5), M)
    return lax.fori_loop(0, 11, lambda _, M: M @ add_diagonal(-0.5 * (M.T @ M), 1.5), M)
