"""Proximal operators: each returns argmin_Z ½‖Z − A‖² + t · penalty(Z)."""

import jax.numpy as jnp
from jax import Array

from rlsjax._backend.eigen import rising_eigh
from rlsjax._backend.linalg import add_diagonal, divide, gram, root, row_norms
from rlsjax.blocks.loop import repeat


def shrink_entries(A: Array, t: Array) -> Array:
    """Soft thresholding, for the l1 norm."""
    return A - jnp.clip(A, -t, t)


def shrink_rows(A: Array, t: Array) -> Array:
    """Row shrinkage, for the sum of row lengths. `t` is a scalar or a column."""
    lengths = row_norms(A)[:, None]
    return A * divide(jnp.maximum(lengths - t, 0), lengths)


def shrink_singular_values(A: Array, t: Array) -> Array:
    """Singular value thresholding, for the nuclear norm, through one `eigh` of AᵀA."""
    squares, vectors = rising_eigh(gram(A.T))
    values = root(squares)
    return A @ gram(vectors * root(divide(values - t, values))[None, :])


def shrink_singular_values_by_products(A: Array, t: Array) -> Array:
    """The same from matrix products alone: (A − tU)(I + sign(AᵀA − t²I))/2, U the polar factor.

    Both factors come from Newton–Schulz steps. Only singular values within about 1e-6 ‖A‖² / t of
    t are left unresolved, and there A − tU is as small.
    """

    def orthogonalise(M: Array) -> Array:
        # Longer steps first, which multiply small singular values by 2.5; then the exact ones.
        M = repeat(lambda M: M @ add_diagonal(-2.4 * (M.T @ M), 2.5), M, 14)
        return repeat(lambda M: M @ add_diagonal(-0.5 * (M.T @ M), 1.5), M, 11)

    square = A.T @ A
    bound = jnp.maximum(jnp.linalg.norm(square), t * t)
    polar = orthogonalise(A * divide(1, jnp.sqrt(bound)))
    sign = orthogonalise(add_diagonal(square, -t * t) * divide(1, bound))
    return (A - t * polar) @ add_diagonal(sign, 1) / 2
