"""Factorisations that stay accurate in float32 and have finite derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from rlsjax.core.loop import on_cpu, when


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


def gram(A: Array, of_columns: bool = False) -> Array:
    """AAᵀ, or AᵀA. XLA has no symmetric product, so on a CPU large ones skip mirrored blocks."""
    axis = int(of_columns)

    def product(a: Array, b: Array) -> Array:
        return a.T @ b if of_columns else a @ b.T

    if A.shape[axis] < 600 or not on_cpu():
        return product(A, A)
    first, second = jnp.split(A, [A.shape[axis] // 2], axis)
    corner = product(second, first)
    return jnp.block([[gram(first, of_columns), corner.T], [corner, gram(second, of_columns)]])


def forward(L: Array, B: Array) -> Array:
    """L⁻¹B for a lower triangular L."""
    return solve_triangular(L, B, lower=True)


def backward(L: Array, B: Array) -> Array:
    """L⁻ᵀB for a lower triangular L."""
    return solve_triangular(L, B, lower=True, trans=1)


def inverse_transpose(L: Array) -> Array:
    """L⁻ᵀ for a lower triangular L."""
    return forward(L, jnp.eye(len(L), dtype=L.dtype)).T


def gram_factor(
    A: Array, lam: Array, of_columns: bool = False, slack: float = 1
) -> tuple[Array, Array]:
    """The lower triangular L with LLᵀ = AAᵀ + λI (or AᵀA + λI), and its estimated error."""
    G = add_diagonal(gram(A, of_columns), lam)
    return cholesky(G, lambda: stacked(A.T if of_columns else A, lam), slack)


def stacked(A: Array, lam: Array) -> Array:
    """[A, √λ I], whose Gram matrix is AAᵀ + λI."""
    return jnp.hstack([A, jnp.sqrt(lam) * jnp.eye(len(A), dtype=A.dtype)])


def cholesky(G: Array, half: Callable[[], Array], slack: float = 1) -> tuple[Array, Array]:
    """The Cholesky factor of G, and its estimated relative error.

    Forming G squares a condition number. When its pivots show that this lost too much, the factor
    comes instead from a QR decomposition of `half()`, any matrix whose Gram matrix is G. `slack`
    multiplies the error that is tolerated.
    """
    fixed = lax.stop_gradient(G)
    unit = epsilon(G) * len(G) ** 0.5

    def loss(L: Array) -> Array:
        return jnp.max(jnp.diagonal(fixed) / jnp.diagonal(L) ** 2)

    def by_qr(_: Any) -> tuple[Array, Array]:
        R = jnp.linalg.qr(lax.stop_gradient(half()).T, mode="r")
        R = R * jnp.where(jnp.diagonal(R) < 0, -1, 1).astype(R.dtype)[:, None]
        return R, unit * jnp.sqrt(loss(R))

    # LAPACK is column-major, so these transposes are what saves copying.
    R = lax.linalg.cholesky(fixed.T, symmetrize_input=False).T
    error = unit * loss(R)
    R, error = when(~(error < 6 * slack * epsilon(G) ** 0.5), by_qr, (R, error))
    return _as_factor_of(R.T, G), error


@jax.custom_jvp
def _as_factor_of(L: Array, G: Array) -> Array:
    return L


@_as_factor_of.defjvp
def _factor_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        L = _as_factor_of(*primals)
        inner = forward(L, forward(L, tangents[1]).T)
        weight = jnp.tri(len(L), dtype=L.dtype) - jnp.eye(len(L), dtype=L.dtype) / 2
        return L, L @ (inner * weight)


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
    values, vectors = eigh(gram(A, of_columns=not wide))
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
