"""Ridge coding: for each row x, min ‖x − wD‖² + λ‖w‖²."""

from typing import Literal, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.least_squares import Factors, ridge_factors
from rlsjax._backend.linalg import (
    default_tol,
    divide,
    epsilon,
    implicit,
    probes,
    row_norms,
)
from rlsjax.blocks.checks import check_shape
from rlsjax.blocks.entry import entry
from rlsjax.blocks.info import Code, Info, closed_form
from rlsjax.blocks.loop import Progress, iterate, repeat
from rlsjax.blocks.roles import Checks, NonNegative, Samples, Start, StepLimit, TrainingSamples
from rlsjax.solvers.leave_one_out import dense_graph

_State: TypeAlias = tuple[Array, Array, Array]  # of conjugate gradients: W, residual, direction


@entry(differentiable=True, defers=True)
def ridge_code(
    X: Samples,
    dictionary: TrainingSamples,
    *,
    lam: NonNegative,
    method: Literal["direct", "cg"] = "direct",
    tol: NonNegative = None,
    max_iter: StepLimit = 10_000,
    init: Start = None,
    history: Checks = 0,
) -> Code:
    """Code each row of X on a dictionary: min ‖x − wD‖² + λ‖w‖².

    Args:
        X: (n, d) samples.
        dictionary: (m, d) atoms D.
        lam: The penalty λ.
        method: "direct" factors the smaller Gram matrix, or takes a QR decomposition if that is too
            coarse; `info.error` estimates the weights' relative error. "cg" runs conjugate
            gradients and forms no Gram matrix; `info.error` bounds the worst row's relative error.
            The arguments below apply to it.
        tol: By default 1e-3 in float32 and 1e-8 in float64.
        max_iter: The limit on steps.
        init: (n, m) weights to start from, or an earlier result.
        history: How many checks to record in `info.history`.

    Returns:
        `weights` (n, m), with X ≈ weights @ dictionary, and `info`.
    """
    if method == "cg":
        return _conjugate_gradients(X, dictionary, None, lam, tol, max_iter, init, history)
    left, right, error = ridge_operator(dictionary, lam, X)
    return Code((X @ left) @ right, closed_form(error))


@entry(differentiable=True, defers=True)
def ridge_graph(
    X: Samples,
    *,
    lam: NonNegative,
    method: Literal["direct", "cg"] = "direct",
    tol: NonNegative = None,
    max_iter: StepLimit = 10_000,
    init: Start = None,
    history: Checks = 0,
) -> Code:
    """Code each row of X on all the others, by ridge regression.

    All n codes come from one factorisation. For n ≤ d, P = (XXᵀ + λI)⁻¹ and W = I − diag(P)⁻¹P.
    For n > d, H = X(XᵀX + λI)⁻¹Xᵀ and Wᵢⱼ = Hᵢⱼ / (1 − Hᵢᵢ). Settings are as in `ridge_code`.

    Returns:
        `weights` (n, n), with a zero diagonal, and `info`.
    """
    n = len(X)
    if method == "cg":
        others = ~jnp.eye(n, dtype=bool)
        return _conjugate_gradients(X, X, others, lam, tol, max_iter, init, history)
    return Code(*dense_graph(X, lam))


def ridge_operator(dictionary: Array, lam: Array, X: Array) -> tuple[Array, Array, Array]:
    """Two factors of the map from samples to codes, W = (X @ left) @ right, and W's error."""
    few_atoms = len(dictionary) <= dictionary.shape[1]

    def operator(factors: Factors) -> tuple[Array, Array]:
        return (factors.Q, factors.U.T) if few_atoms else (factors.U, factors.Q.T)

    def some_codes(factors: Factors) -> Array:
        left, right = operator(factors)
        return (X[:: -(-len(X) // 128)] @ left) @ right

    A = dictionary.T if few_atoms else dictionary
    factors, error = ridge_factors(A, lam, some_codes, atoms=few_atoms)
    return *operator(factors), error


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
    """Solve W(DDᵀ + λI) = XDᵀ on the allowed entries, each row with its own step lengths.

    A row's error is at most its residual over the least eigenvalue of DDᵀ + λI. That is at least λ.
    For a small λ, one more row with an arbitrary right side shows whether it is in fact larger.
    """
    tol, m = lax.stop_gradient(default_tol(tol, X, 1e-3, 1e-8)), len(D)

    def restrict(W: Array) -> Array:
        if allowed is None:
            return W
        return jnp.where(jnp.pad(allowed, ((0, len(W) - m), (0, 0)), constant_values=True), W, 0)

    def normal(W: Array, D: Array, lam: Array) -> Array:
        return restrict((restrict(W) @ D) @ D.T + lam * W)

    def run(rhs: Array, start: Array) -> tuple[Array, Info]:
        energy, *operator = lax.stop_gradient((jnp.sum(X * X), D, lam))
        rhs, start = jnp.vstack([rhs, probes((1, m), X)]), jnp.pad(start, ((0, 1), (0, 0)))
        target = row_norms(rhs)

        def step(state: _State) -> _State:
            W, residual, direction = state
            curved, before = normal(direction, *operator), jnp.sum(residual**2, axis=1)
            length = divide(before, jnp.sum(direction * curved, axis=1))
            length = jnp.where(before > (epsilon(X) * target / 4) ** 2, length, 0)[:, None]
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
            misfit, lengths = row_norms(actual), row_norms(W)
            drifted = (misfit > 2 * row_norms(residual))[:, None]
            state = W, jnp.where(drifted, actual, residual), jnp.where(drifted, actual, direction)
            # Once solved, the last row holds about 1/least along the weakest eigenvector.
            least = jnp.maximum(operator[1], jnp.where(misfit[-1] < 1e-2, 0.1 / lengths[-1], 0))
            bound = (misfit + epsilon(X) * target / 4) / (least * lengths)
            error = jnp.where(target == 0, 0, jnp.minimum(bound, 1e9))[:-1].max()
            return state, Progress(energy - jnp.sum((W * (rhs + actual))[:-1]), error, steps)

        start = jnp.where(target[:, None] > 0, restrict(start), 0)
        residual = rhs - normal(start, *operator)
        state, info = iterate(
            advance, (start, residual, residual), tol=tol, max_iter=max_iter, history=history
        )
        return state[0][:-1], info

    def solve(rhs: Array) -> Array:
        W, info = run(restrict(rhs), jnp.zeros_like(rhs))
        return jnp.where(info.converged, W, jnp.nan)

    rhs = restrict(X @ D.T)
    init = jnp.zeros_like(rhs) if init is None else init
    check_shape("init", init, rhs.shape)
    W, info = run(*lax.stop_gradient((rhs, init)))
    return Code(implicit(W, lambda W: normal(W, D, lam) - rhs, solve), info)
