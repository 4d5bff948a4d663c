"""Row-sparse regression: min ‖XW − Y‖² + β Σᵢ‖wᵢ‖ᵖ, by reweighted ridge regression."""

import functools
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from rlsjax._backend.eigen import eigh, significant
from rlsjax._backend.least_squares import ridge_solve
from rlsjax._backend.linalg import default_tol, divide, epsilon, root, row_norms
from rlsjax.blocks.checks import check_shape
from rlsjax.blocks.entry import entry
from rlsjax.blocks.info import Code, Info, closed_form, supported
from rlsjax.blocks.loop import Progress, iterate, lane_by_lane
from rlsjax.blocks.roles import Checks, Exponent, NonNegative, Samples, Start, StepLimit, Targets


@entry(defers=True)
def l2p_regression(
    X: Samples,
    Y: Targets,
    *,
    beta: NonNegative,
    p: Exponent = 0.5,
    method: Literal["auto", "samples", "features"] = "auto",
    tol: NonNegative = None,
    max_iter: StepLimit = 10_000,
    init: Start = None,
    history: Checks = 0,
) -> Code:
    """Solve min ‖XW − Y‖² + β Σᵢ‖wᵢ‖ᵖ over W with rows wᵢ.

    From D = I, repeat W = DXᵀ(XDXᵀ + βI)⁻¹Y and D = diag((2/p)‖wᵢ‖^(2−p)). The objective never
    rises. For p ≥ 1 this reaches the minimum; for p < 1, a stationary point.

    Args:
        X: (n, d) samples.
        Y: (n, k) targets.
        beta: The penalty β.
        p: The exponent, in (0, 2]. 2 is ridge regression.
        method: Whether a step factors an n × n ("samples") or d × d ("features") matrix. "auto"
            takes the smaller.
        tol: By default 1e-4 in float32 and 1e-6 in float64. `info.error` is the last step's change
            in √β‖wᵢ‖^(p/2) relative to the root of the objective; for p ≥ 1 it is at least the
            largest relative growth of an entry of D, which at p = 1 is the dual infeasibility.
        max_iter: The limit on steps.
        init: (d, k) weights to start from, or an earlier result. For p < 1 zero rows stay zero.
        history: How many steps to record in `info.history`.

    Returns:
        `weights` (d, k) and `info`.
    """
    if init is not None:
        check_shape("init", init, (X.shape[1], Y.shape[1]))
    tol = default_tol(tol, X, 1e-4, 1e-6)
    fit = reweight(X, Y, beta, p, tol, max_iter, init, history=history, method=method)
    return Code(fit.weights, fit.info)


class Reweighted(NamedTuple):
    """`weights` W, the rows H of the decoder if a rank was set, and `info`."""

    weights: Array
    decoder: Array
    info: Info


def reweight(
    X: Array,
    Y: Array,
    beta: Array,
    p: Array,
    tol: Array,
    max_iter: Array,
    init: Array | None = None,
    offset: Array | float = 0.0,
    *,
    rank: int | None = None,
    history: int = 0,
    method: str = "auto",
) -> Reweighted:
    """min ‖XWH − Y‖² + β Σᵢ‖wᵢ‖ᵖ + offset, with H = I or, given a `rank`, any H with HHᵀ = I."""
    run = functools.partial(_reweight, rank=rank, history=history, method=method)
    return lane_by_lane(run, X, Y, beta, p, tol, max_iter, init, jnp.asarray(offset, X.dtype))


def _weighted_ridge(
    X: Array, Y: Array, beta: Array, D: Array, rank: int | None, method: str
) -> tuple[Array, Array, Array]:
    """One step: the W and H that minimise ‖XWH − Y‖² + β Σᵢ‖wᵢ‖² / Dᵢ, and their rounding error."""
    scale = jnp.sqrt(D)[:, None]
    A = X * scale.T
    by_samples = method == "samples" or (method == "auto" and len(X) < X.shape[1])
    pull, rounding = ridge_solve(A, Y, beta, by_samples)
    if rank is None:
        return scale * pull, jnp.zeros((0, 0), X.dtype), rounding
    # H holds the directions of Y that the ridge fit explains best.
    values, vectors = eigh(Y.T @ (A @ pull))
    H = jnp.where(significant(values)[:rank, None], vectors[:, :rank].T, 0)
    return scale * (pull @ H.T), H, rounding


class _State(NamedTuple):
    D: Array
    weights: Array
    decoder: Array
    objective: Array
    rounding: Array


def _reweight(
    X: Array,
    Y: Array,
    beta: Array,
    p: Array,
    tol: Array,
    max_iter: Array,
    init: Array | None,
    offset: Array,
    *,
    rank: int | None,
    history: int,
    method: str,
) -> Reweighted:
    d, eps = X.shape[1], epsilon(X)

    def inverse_weights(norms: Array) -> Array:
        return 2 / p * norms ** (2 - p)

    def matters(X: Array, D: Array) -> Array:
        """For p < 1 a row this small can only shrink further, and no longer moves the others."""
        return (p >= 1) | (D * jnp.sum(X * X, axis=0) > eps**2 * beta)

    def loop(X: Array, state: _State, info: Info | None, room: int) -> tuple[_State, Info]:
        def advance(state: _State, _: Array) -> tuple[_State, Progress]:
            W, H, rounding = _weighted_ridge(X, Y, beta, state.D, rank, method)
            norms, before = row_norms(W), row_norms(state.weights)
            fitted = X @ W if rank is None else (X @ W) @ H
            objective = jnp.sum((fitted - Y) ** 2) + beta * jnp.sum(norms**p) + offset
            D = inverse_weights(norms)
            change = beta * jnp.sum((norms ** (p / 2) - before ** (p / 2)) ** 2)
            growth = jnp.where(p >= 1, divide(D, state.D).max() - 1, 0)
            error = jnp.maximum(root(divide(change, objective)), growth)
            # The first D is no reweighting of anything, so that step says nothing of convergence.
            error = jnp.where(jnp.isinf(state.objective), jnp.maximum(error, 1), error)
            alive = matters(X, D)
            # In the convex case a row must not underflow: it may yet have to grow back.
            D = jnp.where(p >= 1, jnp.maximum(D, eps**2 * D.max()), D)
            few = alive.sum() <= room
            return _State(D, W, H, objective, rounding), Progress(objective, error, halt=few)

        return iterate(advance, state, tol=tol, max_iter=max_iter, history=history, resume=info)

    k = Y.shape[1] if rank is None else rank
    H = jnp.zeros((0, 0) if rank is None else (rank, Y.shape[1]), X.dtype)
    zero = jnp.zeros((), X.dtype)
    state = _State(jnp.ones(d, X.dtype), jnp.zeros((d, k), X.dtype), H, jnp.inf + zero, zero)
    if init is not None:
        D = inverse_weights(row_norms(init))
        D = jnp.where(p >= 1, jnp.maximum(D, eps * D.max()), D)
        warm = D.max() > 0
        state = _State(jnp.where(warm, D, 1), init, H, jnp.where(warm, 0, state.objective), zero)

    # Most rows vanish within a few steps. Once they have, go on with the other columns only.
    room = d // 4 if d >= 256 else -1
    state, info = loop(X, state, None, room)
    if room > 0:
        kept = jnp.argsort(~matters(X, state.D))[:room]
        small = state._replace(D=state.D[kept], weights=state.weights[kept])
        small, later = loop(X[:, kept], small, info, -1)
        scattered = jnp.zeros_like(state.weights).at[kept].set(small.weights)
        weights = jnp.where(later.n_iter > info.n_iter, scattered, state.weights)
        state, info = small._replace(weights=weights), later

    # Rows only approach zero. Where zero itself does as well, it is the answer.
    at_zero = jnp.sum(Y * Y) + offset
    negligible = beta * jnp.sum(row_norms(state.weights) ** p) < 1e-3 * at_zero
    vanished = (p <= 1) & negligible & (state.objective >= at_zero * (1 - 8 * eps))
    weights = jnp.where(vanished & info.converged, 0, state.weights)
    return Reweighted(weights, state.decoder, supported(info, closed_form(state.rounding)))
