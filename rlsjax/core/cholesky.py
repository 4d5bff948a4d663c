"""Triangular factors of Gram matrices that stay accurate in float32."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from rlsjax.core.linalg import add_diagonal, epsilon, gram
from rlsjax.core.loop import on_cpu, when

_LEAF = 63  # OpenBLAS factors twice this size on one thread


def forward(L: Array, B: Array) -> Array:
    """L⁻¹B for a lower triangular L."""
    return solve_triangular(L, B, lower=True)


def backward(L: Array, B: Array) -> Array:
    """L⁻ᵀB for a lower triangular L."""
    return solve_triangular(L, B, lower=True, trans=1)


def stacked(A: Array, lam: Array) -> Array:
    """[A, √λ I], whose Gram matrix is AAᵀ + λI."""
    return jnp.hstack([A, jnp.sqrt(lam) * jnp.eye(len(A), dtype=A.dtype)])


def cholesky(G: Array, half: Callable[[], Array], slack: float = 1) -> tuple[Array, Array]:
    """The lower triangular L with LLᵀ = G, and its estimated relative error.

    Forming G squares a condition number. When its pivots show that this lost too much, the factor
    comes instead from a QR decomposition of `half()`, any matrix whose Gram matrix is G. `slack`
    multiplies the error that is tolerated.
    """
    fixed = lax.stop_gradient(G)
    # LAPACK is column-major, so these transposes are what saves copying.
    R = lax.linalg.cholesky(fixed.T, symmetrize_input=False).T
    error = _error(fixed, jnp.diagonal(R), squared=True)
    R, error = when(_too_large(error, slack), lambda _: _by_qr(fixed, half), (R, error))
    return _as_factor_of(R.T, G), error


def whitener(G: Array, half: Callable[[], Array]) -> tuple[Array, Array]:
    """U = L⁻ᵀ for the L of `cholesky`, so that UᵀGU = I and G⁻¹ = UUᵀ; and its error."""
    if not (on_cpu() and 4 * _LEAF < len(G) <= 32 * _LEAF):
        L, error = cholesky(G, half)
        return _invert(L), error

    def by_qr(_: Any) -> tuple[Array, Array]:
        R, error = _by_qr(fixed, half)
        return _invert(R.T), error

    fixed = lax.stop_gradient(G)
    U = _whiten_by_halves(fixed)
    error = _error(fixed, 1 / jnp.diagonal(U), squared=True)
    U, error = when(_too_large(error), by_qr, (U, error))
    return _as_whitener_of(U, G), error


def gram_factor(A: Array, lam: Array, slack: float = 1) -> tuple[Array, Array]:
    """`cholesky` of AAᵀ + λI."""
    return cholesky(add_diagonal(gram(A), lam), lambda: stacked(A, lam), slack)


def gram_whitener(A: Array, lam: Array) -> tuple[Array, Array]:
    """`whitener` of AAᵀ + λI."""
    return whitener(add_diagonal(gram(A), lam), lambda: stacked(A, lam))


def _error(G: Array, pivots: Array, squared: bool) -> Array:
    """The rounding error of a factor: pivots far below G's diagonal are digits that cancelled."""
    loss = jnp.max(jnp.diagonal(G) / pivots**2)
    return epsilon(G) * len(G) ** 0.5 * (loss if squared else jnp.sqrt(loss))


def _too_large(error: Array, slack: float = 1) -> Array:
    return ~(error < 6 * slack * epsilon(error) ** 0.5)


def _by_qr(G: Array, half: Callable[[], Array]) -> tuple[Array, Array]:
    R = jnp.linalg.qr(lax.stop_gradient(half()).T, mode="r")
    R = R * jnp.where(jnp.diagonal(R) < 0, -1, 1).astype(R.dtype)[:, None]
    return R, _error(G, jnp.diagonal(R), squared=False)


def _invert(L: Array) -> Array:
    return forward(L, jnp.eye(len(L), dtype=L.dtype)).T


@jax.jit
def _whiten_by_halves(G: Array) -> Array:
    """L⁻ᵀ from matrix products and small factorisations.

    After a large LAPACK call OpenBLAS's idle threads spin, and take cores from XLA's products. This
    never wakes them. Even a small triangular solve would, so a leaf reads L⁻ᵀ from the factor of
    [[G, I], [I, cI]], whose lower left block it is for any large c.
    """
    n, h = len(G), len(G) // 2
    if n <= _LEAF:
        eye = jnp.eye(n, dtype=G.dtype)
        bordered = jnp.block([[G, eye], [eye, jnp.finfo(G.dtype).max ** 0.5 * eye]])
        return lax.linalg.cholesky(bordered.T, symmetrize_input=False)[n:, :n]
    first = _whiten_by_halves(G[:h, :h])
    below = G[h:, :h] @ first
    second = _whiten_by_halves(G[h:, h:] - below @ below.T)
    return jnp.block([[first, -(first @ below.T) @ second], [jnp.zeros_like(below), second]])


@jax.custom_jvp
def _as_factor_of(L: Array, G: Array) -> Array:
    return L


@jax.custom_jvp
def _as_whitener_of(U: Array, G: Array) -> Array:
    return U


def _lower_half(S: Array) -> Array:
    """The lower triangular T with T + Tᵀ = S."""
    return jnp.tril(S) - jnp.diag(jnp.diagonal(S)) / 2


@_as_factor_of.defjvp
def _factor_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        L = _as_factor_of(*primals)
        return L, L @ _lower_half(forward(L, forward(L, tangents[1]).T))


@_as_whitener_of.defjvp
def _whitener_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        U = _as_whitener_of(*primals)
        return U, -U @ _lower_half(U.T @ tangents[1] @ U).T
