"""Ridge coding: for each row x, min ‖x − wD‖² + λ‖w‖²."""

from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from rlsjax.core.checks import check_shape
from rlsjax.core.cholesky import backward, forward, gram_factor, gram_whitener
from rlsjax.core.entry import entry
from rlsjax.core.info import Info, Matrix, Scalar, closed_form
from rlsjax.core.linalg import (
    default_tol,
    divide,
    epsilon,
    gram,
    implicit,
    row_norms,
    times_upper,
    upper_gram,
    zero_diagonal,
)
from rlsjax.core.loop import Progress, iterate, repeat
from rlsjax.core.memory import reserve

_State: TypeAlias = tuple[Array, Array, Array]  # of conjugate gradients: W, residual, direction


class Code(NamedTuple):
    """A solver's `weights` and its `info`."""

    weights: Array
    info: Info


@entry(differentiable=True)
def ridge_code(
    X: Matrix,
    dictionary: Matrix,
    *,
    lam: Scalar,
    method: Literal["direct", "cg"] = "direct",
    tol: Scalar = None,
    max_iter: Scalar = 10_000,
    init: Matrix = None,
    history: int = 0,
) -> Code:
    """Code each row of X on a dictionary: min ‖x − wD‖² + λ‖w‖².

    Args:
        X: (n, d) samples.
        dictionary: (m, d) atoms D.
        lam: The penalty λ.
        method: "direct" factors the smaller Gram matrix; `info.error` estimates its rounding
            error. "cg" runs conjugate gradients and forms no Gram matrix; `info.error` is the
            largest relative residual of the normal equations. The arguments below apply to it.
        tol: By default 1e-6 in float32 and 1e-12 in float64.
        max_iter: The limit on steps.
        init: (n, m) weights to start from, or an earlier result.
        history: How many checks to record in `info.history`.

    Returns:
        `weights` (n, m), with X ≈ weights @ dictionary, and `info`.
    """
    (n, d), m = X.shape, len(dictionary)
    job = f"Coding {n:,} samples on {m:,} atoms"
    if method == "cg":
        reserve(6 * n * m, X.dtype, job, "code the samples in batches")
        return _conjugate_gradients(X, dictionary, None, lam, tol, max_iter, init, history)
    reserve(2 * n * m + 3 * min(m, d) ** 2, X.dtype, job, "code the samples in batches")
    left, right, error = ridge_operator(dictionary, lam)
    return Code((X @ left) @ right, closed_form(error))


@entry(differentiable=True)
def ridge_graph(
    X: Matrix,
    *,
    lam: Scalar,
    method: Literal["direct", "cg"] = "direct",
    tol: Scalar = None,
    max_iter: Scalar = 10_000,
    init: Matrix = None,
    history: int = 0,
) -> Code:
    """Code each row of X on all the others, by ridge regression.

    All n codes come from one factorisation. For n ≤ d, P = (XXᵀ + λI)⁻¹ and W = I − diag(P)⁻¹P.
    For n > d, H = X(XᵀX + λI)⁻¹Xᵀ and Wᵢⱼ = Hᵢⱼ / (1 − Hᵢᵢ). Settings are as in `ridge_code`.

    Returns:
        `weights` (n, n), with a zero diagonal, and `info`.
    """
    n = len(X)
    reserve((6 if method == "cg" else 3) * n * n, X.dtype, f"A ridge graph of {n:,} samples")
    if method == "cg":
        others = ~jnp.eye(n, dtype=bool)
        return _conjugate_gradients(X, X, others, lam, tol, max_iter, init, history)
    Q, scale, error = graph_factor(X, lam)
    products = upper_gram(Q) if n <= X.shape[1] else gram(Q)
    return Code(zero_diagonal(scale[:, None] * products), closed_form(error))


def ridge_operator(dictionary: Array, lam: Array) -> tuple[Array, Array, Array]:
    """Two factors of the map from samples to codes, W = (X @ left) @ right, and their error."""
    m, d = dictionary.shape
    A = dictionary if m <= d else dictionary.T
    U, error = gram_whitener(A, lam)
    return (A.T @ U, U.T, error) if m <= d else (U, U.T @ A, error)


def ridge_solve(A: Array, Y: Array, lam: Array, by_samples: bool) -> tuple[Array, Array]:
    """argmin ‖AW − Y‖² + λ‖W‖² through AAᵀ or AᵀA, and its error; for few columns of Y."""
    if by_samples:
        L, error = gram_factor(A, lam)
        return A.T @ backward(L, forward(L, Y)), error
    L, error = gram_factor(A.T, lam)
    return backward(L, forward(L, A.T @ Y)), error


def graph_factor(X: Array, lam: Array) -> tuple[Array, Array, Array]:
    """Q (n, min(n, d)) and s (n,) with Wᵢⱼ = sᵢ qᵢ·qⱼ off the ridge graph's diagonal; the error.

    For n ≤ d, Q is upper triangular.
    """
    n, d = X.shape
    U, error = gram_whitener(X if n <= d else X.T, lam)
    if n <= d:
        return U, -1 / jnp.sum(U * U, axis=1), error
    Q = times_upper(X, U)
    rest = 1 - jnp.sum(Q * Q, axis=1)
    return Q, 1 / rest, error + lax.stop_gradient(epsilon(X) / jnp.abs(rest).min())


def _conjugate_gradients(
    X: Array,
    D: Array,
    allowed: Array | None,
    lam: Array,
    tol: Array | None,
    max_iter: Array,
    init: Array | None,
    history: int,
) -> Code:
    """Solve W(DDᵀ + λI) = XDᵀ on the allowed entries, each row with its own step lengths."""
    tol = lax.stop_gradient(default_tol(tol, X, 1e-6, 1e-12))

    def restrict(W: Array) -> Array:
        return W if allowed is None else jnp.where(allowed, W, 0)

    def normal(W: Array, D: Array, lam: Array) -> Array:
        return restrict((restrict(W) @ D) @ D.T + lam * W)

    def run(rhs: Array, start: Array) -> tuple[Array, Info]:
        target, (energy, *operator) = row_norms(rhs), lax.stop_gradient((jnp.sum(X * X), D, lam))

        def step(state: _State) -> _State:
            W, residual, direction = state
            curved, before = normal(direction, *operator), jnp.sum(residual**2, axis=1)
            length = divide(before, jnp.sum(direction * curved, axis=1))
            length = jnp.where(before > (tol * target / 4) ** 2, length, 0)[:, None]
            residual = residual - length * curved
            momentum = divide(jnp.sum(residual**2, axis=1), before)[:, None]
            return (
                W + length * direction,
                residual,
                residual + jnp.sign(length) * momentum * direction,
            )

        def advance(state: _State, left: Array) -> tuple[_State, Progress]:
            steps = jnp.minimum(left, 10)
            W, residual, direction = repeat(step, state, steps)
            actual = rhs - normal(W, *operator)  # the recurrence drifts, so report this instead
            drifted = (row_norms(actual) > 2 * row_norms(residual))[:, None]
            state = W, jnp.where(drifted, actual, residual), jnp.where(drifted, actual, direction)
            objective = energy - jnp.sum(W * (rhs + actual))
            return state, Progress(objective, divide(row_norms(actual), target).max(), steps)

        start = jnp.where(target[:, None] > 0, restrict(start), 0)
        residual = rhs - normal(start, *operator)
        state, info = iterate(
            advance, (start, residual, residual), tol=tol, max_iter=max_iter, history=history
        )
        return state[0], info

    def solve(rhs: Array) -> Array:
        W, info = run(restrict(rhs), jnp.zeros_like(rhs))
        return jnp.where(info.converged, W, jnp.nan)

    rhs = restrict(X @ D.T)
    init = jnp.zeros_like(rhs) if init is None else init
    check_shape("init", init, rhs.shape)
    W, info = run(*lax.stop_gradient((rhs, init)))
    return Code(implicit(W, lambda W: normal(W, D, lam) - rhs, solve), info)
