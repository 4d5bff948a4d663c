"""The LRSP iteration and its certificate.

min ‖J‖* + γ‖S‖₁ + λ Σᵢ‖eᵢ‖ subject to J = V, S = V and E = X − VD, with each sample barred from
its own atom. Each split keeps one matrix z: its copy is prox(z), and z − prox(z) is its scaled
multiplier. Everything is in the coordinates of D's singular vectors, where the V-step is diagonal
for any penalty parameters.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from rlsjax._backend.branches import when
from rlsjax._backend.eigen import rising_eigh
from rlsjax._backend.linalg import divide, gram, root, row_norms
from rlsjax.blocks.info import Info
from rlsjax.blocks.loop import Progress, iterate, repeat
from rlsjax.blocks.prox import (
    shrink_entries,
    shrink_rows,
    shrink_singular_values,
    shrink_singular_values_by_products,
)

RELAXATION = 1.7
INNER_RELAXATION = 1.9  # of the other splits, while the nuclear one waits
CHECK_EVERY = 10
RHO_NUCLEAR = 3.0


class Problem(NamedTuple):
    """The data in the dictionary's singular basis, with a last column for what lies outside it."""

    X: Array  # (n, r + 1), of unit mean squared row length
    U: Array  # (m, r + 1): the atoms are U * sigma
    sigma: Array
    own: Array | None  # (n,) the atom barred to each sample, or −1; None for a free diagonal
    scale: Array  # what the caller's X was divided by
    kept: tuple[Array, Array] | None  # which samples and which atoms take part


class State(NamedTuple):
    """The three splits, the copy that is costly to recompute, and the noise multiplier."""

    nuclear: Array
    low_rank: Array
    sparse: Array
    noise: Array
    threshold: Array  # (n, 1) λ over each row's penalty parameter on the noise split
    dual: Array


_Inner: TypeAlias = tuple[State, Array]  # with the last V


class _Pace(NamedTuple):
    steps: Array
    best: Array  # the least gap so far
    stalls: Array  # checks that did not improve on it
    shortfall: Array  # how far the estimate of the nuclear norm last fell below its value


def _rho_sparse(gamma: Array) -> Array:
    return jnp.maximum(14 * gamma, 3)


def _barred(problem: Problem) -> Array:
    own = jnp.full(len(problem.X), -1) if problem.own is None else problem.own
    barred = own[:, None] == jnp.arange(len(problem.U))[None, :]
    if problem.kept is None:
        return barred
    return barred | ~(problem.kept[0][:, None] & problem.kept[1][None, :])


def sparse_copy(problem: Problem, state: State, gamma: Array) -> Array:
    """The weights: exact zeros, and exactly zero where barred."""
    shrunk = shrink_entries(state.sparse, gamma / _rho_sparse(gamma))
    return jnp.where(_barred(problem), 0, shrunk)


def start(problem: Problem, V: Array | None, lam: Array, gamma: Array) -> State:
    """The state at V = 0, or at given weights with the multipliers they imply."""
    X, D = problem.X, problem.U * problem.sigma[None, :]
    if V is None:
        zero = jnp.zeros((len(X), len(D)), X.dtype)
        return State(zero, zero, zero, 0 * X, jnp.full((len(X), 1), 1 / 3, X.dtype), 0 * X)
    V = jnp.where(_barred(problem), 0, V)
    E = X - V @ D
    threshold = jnp.maximum(row_norms(E)[:, None], 1e-2)
    Y = lam * problem.scale * E / threshold
    A = 300 * (V - shrink_singular_values(V, jnp.asarray(1 / 300, X.dtype)))
    B = jnp.where(V != 0, gamma * jnp.sign(V), jnp.clip(Y @ D.T - A, -gamma, gamma))
    B = jnp.where(_barred(problem), 0, B)
    return State(V + A / RHO_NUCLEAR, V, V + B / _rho_sparse(gamma), 2 * E, threshold, Y)


def run(
    problem: Problem,
    state: State,
    lam: Array,
    gamma: Array,
    tol: Array,
    max_iter: Array,
    *,
    history: int,
    by_products: bool,
) -> tuple[State, Info]:
    """Iterate until the relative duality gap is at most `tol`."""
    X, U, sigma, own, scale, _ = problem
    lam, D, squares = lam * scale, U * sigma[None, :], sigma[None, :] ** 2
    rho_sparse = _rho_sparse(gamma)
    rho = RHO_NUCLEAR + rho_sparse
    shrink = shrink_singular_values_by_products if by_products else shrink_singular_values

    u = None if own is None else U[own] * (own >= 0)[:, None]  # each sample's own atom, over σ

    def make_step(threshold: Array, relaxation: Array) -> Callable[[_Inner], _Inner]:
        """One step without the nuclear split, with all that depends only on `threshold` done."""
        rho_noise = lam / threshold
        gain = rho_noise / (rho + rho_noise * squares)
        if u is not None:
            give = jnp.sum(u * u * rho / (rho + rho_noise * squares), axis=1)
            give += jnp.maximum(1 - jnp.sum(u * u, axis=1), 0) * (len(U) >= U.shape[1])

        def step(carry: _Inner) -> _Inner:
            state, _ = carry
            S, E = sparse_copy(problem, state, gamma), shrink_rows(state.noise, threshold)
            V = RHO_NUCLEAR * (2 * state.low_rank - state.nuclear)
            V = (V + rho_sparse * (2 * S - state.sparse)) / rho
            # The V-step: a ridge correction of that average towards X − VD = 2E − z.
            residual = X - V @ D
            correction = gain * (residual - 2 * E + state.noise)
            if own is not None and u is not None:
                # Holding the barred entry at zero here keeps the rate independent of λ.
                atom, entry = u * sigma[None, :], V[jnp.arange(len(V)), own]
                force = jnp.where(own >= 0, (entry + jnp.sum(correction * atom, axis=1)) / give, 0)
                residual += force[:, None] * atom
                correction += gain * force[:, None] * atom
            V = jnp.where(_barred(problem), 0, V + correction @ D.T)
            return state._replace(
                sparse=state.sparse + relaxation * (V - S),
                noise=state.noise + relaxation * (residual - correction * squares - E),
                dual=rho * correction,
            ), V

        return step

    def advance(carry: tuple[State, _Pace], left: Array) -> tuple[tuple[State, _Pace], Progress]:
        state, pace = carry
        # From γ = 1 on it is the l1 split that converges slowly, so the costly thresholding can
        # wait for five steps. That may cycle, which plain ADMM cannot: go over to it on a stall.
        lazy = (gamma >= 1) & (pace.stalls < 3)
        steps, inner = jnp.minimum(left, CHECK_EVERY), jnp.where(lazy, 5, 1)
        step = make_step(state.threshold, jnp.where(lazy, INNER_RELAXATION, RELAXATION))

        def cycle(carry: tuple[State, Array]) -> tuple[State, Array]:
            state, todo = carry
            state, V = repeat(step, (state, state.low_rank), jnp.minimum(todo, inner))
            z = state.nuclear + RELAXATION * (V - state.low_rank)
            return state._replace(
                nuclear=z, low_rank=shrink(z, jnp.asarray(1 / RHO_NUCLEAR, z.dtype))
            ), todo - inner

        state, _ = repeat(cycle, (state, steps), -(-steps // inner))
        goal = jnp.where((steps == left) | (history > 0), jnp.inf, tol)
        objective, gap, shortfall = _certify(problem, state, lam, gamma, goal, pace.shortfall)
        # ADMM's guarantee needs parameters that settle.
        state = _rebalance(state, pace.steps < 1000)
        stalls = pace.stalls + (gap > 0.97 * pace.best)
        pace = _Pace(pace.steps + steps, jnp.minimum(gap, pace.best), stalls, shortfall)
        return (state, pace), Progress(objective, gap, steps)

    pace = _Pace(jnp.int32(0), jnp.full_like(tol, jnp.inf), jnp.int32(0), jnp.zeros_like(tol))
    (state, _), info = iterate(advance, (state, pace), tol=tol, max_iter=max_iter, history=history)
    return state, info


def _rebalance(state: State, allowed: Array) -> State:
    """Move each row's threshold towards the length of its noise, keeping copy and multiplier."""
    E, old = shrink_rows(state.noise, state.threshold), state.threshold
    wanted = jnp.clip(jnp.maximum(row_norms(E)[:, None], 1e-2), old / 3, old * 3)
    new = jnp.where(allowed, wanted, old)
    return state._replace(noise=E + (state.noise - E) * (new / old), threshold=new)


def _certify(
    problem: Problem, state: State, lam: Array, gamma: Array, tol: Array, shortfall: Array
) -> tuple[Array, Array, Array]:
    """The sparse copy's objective and relative gap; only estimates while the gap exceeds `tol`.

    The estimates take ‖S‖* as ⟨A, S⟩ plus a `shortfall`, which fades and is returned updated.

    The dual is max ⟨Y, X⟩ over rows of Y no longer than λ with YDᵀ = A + B + barred entries,
    ‖A‖₂ ≤ 1 and |Bᵢⱼ| ≤ γ. The nuclear multiplier is such an A. Shrinking rows of Y, A and B alike
    keeps it so, and brings B within γ with no factorisation.
    """
    X, D = problem.X, problem.U * problem.sigma[None, :]
    S = sparse_copy(problem, state, gamma)
    A = RHO_NUCLEAR * (state.nuclear - state.low_rank)
    Y = state.dual - shrink_rows(state.dual, lam)
    B = jnp.where(_barred(problem), 0, Y @ D.T - A)
    values = jnp.sum(Y * X, axis=1)
    feasible = values * divide(gamma, jnp.maximum(jnp.abs(B).max(axis=1), gamma))

    def by_spectral_norm(lower: Array) -> Array:  # the better bound when γ is small
        largest = rising_eigh(gram((A + shrink_entries(B, gamma)).T))[0][-1]
        return jnp.maximum(lower, values.sum() / jnp.maximum(root(largest), 1))

    def nuclear_norm(_: Array) -> Array:  # an upper bound for any orthonormal basis; tight for this
        return row_norms((S @ rising_eigh(gram(S.T))[1]).T).sum()

    def gap(upper: Array) -> Array:
        return divide(jnp.maximum(upper - lower, 0), upper)

    lower = jnp.maximum(feasible.sum(), 0)
    lower = when((gamma < 1) & jnp.isfinite(lower), by_spectral_norm, lower)
    rest = lam * row_norms(X - S @ D).sum() + gamma * jnp.abs(S).sum()
    estimate = jnp.maximum(jnp.sum(A * S), 0)  # at most ‖S‖*
    guess = estimate + 0.7 * shortfall
    norm = when(gap(rest + guess) <= tol, nuclear_norm, guess)
    return rest + norm, gap(rest + norm), norm - estimate
