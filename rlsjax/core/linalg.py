"""Matrix helpers and eigendecompositions with finite derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlsjax.core.loop import on_cpu

SPLIT_FROM = 384  # the size from which a CPU gains by skipping mirrored or zero blocks


def epsilon(array: Array) -> float:
    """The machine epsilon of the array's dtype."""
    return float(jnp.finfo(array.dtype).eps)


def default_tol(tol: Array | None, like: Array, single: float, double: float) -> Array:
    """`tol`, or the default for the data's precision."""
    default = single if like.dtype == jnp.float32 else double
    return jnp.asarray(default, like.dtype) if tol is None else tol


def divide(a: Array | float, b: Array) -> Array:
    """a / b, and 0 with a zero derivative where b is 0."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def root(a: Array) -> Array:
    """√a, and 0 with a zero derivative where a ≤ 0."""
    return jnp.where(a <= 0, 0, jnp.sqrt(jnp.where(a <= 0, 1, a)))


def row_norms(A: Array) -> Array:
    """The length of each row."""
    return root(jnp.sum(A * A, axis=-1))


def add_diagonal(A: Array, value: Array | float) -> Array:
    """A + value · I."""
    return A + jnp.where(jnp.eye(len(A), dtype=bool), value, 0)


def zero_diagonal(A: Array) -> Array:
    """A with an exactly zero diagonal."""
    return jnp.where(jnp.eye(len(A), dtype=bool), 0, A)


def _worth_splitting(A: Array) -> bool:
    return len(A) >= SPLIT_FROM and on_cpu()


def gram(A: Array) -> Array:
    """AAᵀ. XLA has no symmetric product, so on a CPU large ones skip mirrored tiles."""
    if not _worth_splitting(A):
        return A @ A.T
    count = min(round(len(A) / 256), 8)
    parts = lax.optimization_barrier(jnp.array_split(A, count))  # or each product transposes again
    tiles = [[part @ other.T for other in parts[: i + 1]] for i, part in enumerate(parts)]
    mirrored = [[below[i].T for below in tiles[i + 1 :]] for i in range(count)]
    return jnp.block([left + right for left, right in zip(tiles, mirrored, strict=True)])


def upper_gram(U: Array) -> Array:
    """UUᵀ for an upper triangular U."""
    if not _worth_splitting(U):
        return U @ U.T
    h = len(U) // 2
    first, side, second = U[:h, :h], U[:h, h:], U[h:, h:]
    corner = side @ second.T
    return jnp.block([[upper_gram(first) + gram(side), corner], [corner.T, upper_gram(second)]])


def times_upper(A: Array, U: Array) -> Array:
    """AU for an upper triangular U."""
    if not _worth_splitting(U):
        return A @ U
    h = len(U) // 2
    return jnp.hstack([times_upper(A[:, :h], U[:h, :h]), A @ U[:, h:]])


@jax.custom_jvp
def eigh(S: Array) -> tuple[Array, Array]:
    """Eigenvalues of a symmetric matrix, largest first, and eigenvectors in columns.

    Tied eigenvectors do not rotate into each other under differentiation. That is exact for any
    function of their span, where JAX's own rule gives NaN.
    """
    values, vectors = jnp.linalg.eigh(S)
    return values[::-1], vectors[:, ::-1]


@eigh.defjvp
def _eigh_tangent(primals: Any, tangents: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        values, vectors = eigh(primals[0])
        inner = vectors.T @ (tangents[0] + tangents[0].T) @ vectors / 2
        gaps = values[None, :] - values[:, None]
        gaps = jnp.where(jnp.abs(gaps) <= 4 * epsilon(gaps) * jnp.abs(values).max(), 0, gaps)
        return (values, vectors), (jnp.diagonal(inner), vectors @ (inner * divide(1, gaps)))


def significant(values: Array) -> Array:
    """Which of these eigenvalues, largest first, stand above the rounding noise of the largest."""
    return values > 4 * len(values) ** 0.5 * epsilon(values) * values[0]


def leading_directions(A: Array, k: int) -> tuple[Array, Array]:
    """The top k eigenvalues of AᵀA and its eigenvectors as rows, from the smaller Gram matrix.

    Those whose eigenvalue is rounding noise, or beyond the rank, are zero.
    """
    wide = len(A) < A.shape[1]
    values, vectors = eigh(gram(A if wide else A.T))
    keep = significant(values)[:k]
    values, rows = jnp.where(keep, values[:k], 0), jnp.where(keep[:, None], vectors[:, :k].T, 0)
    if wide:
        rows = (rows @ A) * divide(1, root(values))[:, None]
    missing = k - len(values)
    return jnp.pad(values, (0, missing)), jnp.pad(rows, ((0, missing), (0, 0)))


@jax.custom_jvp
def no_derivative_if(condition: Array, value: Array) -> Array:
    """`value`, with a NaN derivative if `condition` holds."""
    return value


@no_derivative_if.defjvp
def _undefined_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    condition, value = primals
    return value, tangents[1] * jnp.where(condition, jnp.nan, 1).astype(value.dtype)


def implicit(
    solution: Array, residual: Callable[[Array], Array], solve: Callable[[Array], Array]
) -> Array:
    """Give a `solution` of `residual` = 0, found on stopped inputs, its implicit derivative.

    `solve` applies the inverse of the residual's Jacobian, which must be symmetric.
    """

    def tangent_solve(jacobian: Callable[[Array], Array], rhs: Array) -> Array:
        return lax.custom_linear_solve(jacobian, rhs, lambda _, b: solve(b), symmetric=True)

    return lax.custom_root(residual, solution, lambda _, found: found, tangent_solve)
