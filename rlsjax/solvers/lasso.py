"""Lasso coding: for each row x, min ‖x − wD‖² + λ‖w‖₁, certified by a duality gap."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.branches import fallback
from rlsjax._backend.cholesky import backward, forward
from rlsjax._backend.eigen import svd
from rlsjax._backend.linalg import (
    default_tol,
    divide,
    epsilon,
    gram,
    implicit,
    row_norms,
    row_probes,
)
from rlsjax._backend.memory import device_memory
from rlsjax._backend.pivoting import BLOCK, pivot_rows
from rlsjax._backend.strategy import on_cpu
from rlsjax.blocks.checks import check_shape
from rlsjax.blocks.entry import entry
from rlsjax.blocks.info import Code, Info, imprecise
from rlsjax.blocks.loop import Progress, iterate, lane_by_lane, repeat
from rlsjax.blocks.prox import shrink_entries
from rlsjax.blocks.roles import (
    Checks,
    NonNegative,
    Path,
    Samples,
    Start,
    StepLimit,
    TrainingSamples,
)

Method: TypeAlias = Literal["auto", "pivot", "batched", "proximal"]
_BARRED = 1e6  # a penalty that no correlation of unit vectors comes near
_State: TypeAlias = tuple[Array, Array, Array, Array]  # W, correlations, least objective, rounds


@entry(differentiable=True)
def lasso_code(
    X: Samples,
    dictionary: TrainingSamples,
    *,
    lam: NonNegative,
    method: Method = "auto",
    tol: NonNegative = None,
    max_iter: StepLimit = 20_000,
    init: Start = None,
    history: Checks = 0,
) -> Code:
    """Code each row of X on a dictionary: min ‖x − wD‖² + λ‖w‖₁.

    Gradients are implicit, on the support, and exact wherever a small change keeps the support.

    Args:
        X: (n, d) samples.
        dictionary: (m, d) atoms D.
        lam: The penalty λ. There is no ½ and no 1/d in front of the loss.
        method: "pivot" is an exact active-set method, a row at a time. "batched" is the same on
            many rows in lockstep. "auto" follows `strategy`: the first on a CPU and the second
            elsewhere. "proximal" is ADMM, all matrix products; it is slow on coherent atoms.
        tol: The relative duality gap to reach: by default 1e-3 in float32 and 1e-6 in float64.
        max_iter: The limit on steps per row.
        init: (n, m) weights to start from, or an earlier result.
        history: How many checks to record in `info.history`.

    Returns:
        `weights` (n, m), with exact zeros, and an `info` with one entry per row.
    """
    return solve_lasso(X, dictionary, lam, method, tol, max_iter, init, history)


@entry(differentiable=True)
def lasso_graph(
    X: Samples,
    *,
    lam: NonNegative,
    method: Method = "auto",
    tol: NonNegative = None,
    max_iter: StepLimit = 20_000,
    init: Start = None,
    history: Checks = 0,
) -> Code:
    """Code each row of X on all the others, by the lasso. Settings are as in `lasso_code`.

    Returns:
        `weights` (n, n), with a zero diagonal, and an `info` with one entry per row.
    """
    return solve_lasso(X, X, lam, method, tol, max_iter, init, history, leave_out=True)


@entry()
def lasso_path(
    X: Samples,
    dictionary: TrainingSamples = None,
    *,
    lams: Path,
    method: Method = "auto",
    tol: NonNegative = None,
    max_iter: StepLimit = 20_000,
) -> Code:
    """`lasso_code`, or `lasso_graph` without a dictionary, at each of `lams` in turn.

    Each solution starts the next, so list the penalties from largest to smallest.

    Returns:
        `weights` and `info`, each with a leading axis over `lams`.
    """
    D = X if dictionary is None else dictionary

    def solve(start: Array, lam: Array) -> tuple[Array, Code]:
        code = solve_lasso(X, D, lam, method, tol, max_iter, start, leave_out=dictionary is None)
        return code.weights, code

    return lax.scan(solve, jnp.zeros((len(X), len(D)), X.dtype), lams)[1]


class _Problem(NamedTuple):
    """Each row's problem with unit samples and atoms: min ‖x − wD‖² + 2Σ μⱼ|wⱼ|."""

    X: Array
    D: Array
    mu: Array  # (n, m)
    energy: Array  # (n,) what turns an objective here into the caller's


def solve_lasso(
    X: Array,
    D: Array,
    lam: Array,
    method: Method = "auto",
    tol: Array | None = None,
    max_iter: Array | int = 20_000,
    init: Array | None = None,
    history: int = 0,
    *,
    leave_out: bool = False,
    store_gram: bool = True,
) -> Code:
    """The body of the functions above. `lam` is anything that broadcasts to (n, m)."""
    n, m = len(X), len(D)
    store_gram = store_gram and m <= max(4096, 8 * n)
    if init is not None:
        check_shape("init", init, (n, m))
    lengths, atom_lengths = row_norms(X)[:, None], row_norms(D)[None, :]
    units = lengths * divide(1, atom_lengths)
    allowed = units != 0
    if leave_out:
        allowed &= ~jnp.eye(n, dtype=bool)
    mu = jnp.where(allowed, jnp.minimum(divide(lam / 2, lengths * atom_lengths), _BARRED), _BARRED)
    unit_X, unit_D = X * divide(1, lengths), D * divide(1, atom_lengths.T)
    problem = _Problem(unit_X, unit_D, mu, lengths[:, 0] ** 2)

    if method == "proximal":
        solver = functools.partial(_proximal, history=history)
    else:
        batched = method == "batched" or (method == "auto" and not on_cpu())
        solver = functools.partial(_exact, history=history, batched=batched, store_gram=store_gram)
    start = None if init is None else jnp.where(allowed, divide(init, units), 0)
    settings = default_tol(tol, X, 1e-3, 1e-6), jnp.asarray(max_iter, jnp.int32)
    W, info = lane_by_lane(solver, *lax.stop_gradient((problem, start, *settings)))
    return Code(_on_support(problem, W) * units, info)


def sensitivity(X: Array, D: Array, W: Array, lam: Array, change: Callable[[Array], Array]) -> Info:
    """How far rounding decides what a method takes from the lasso codes W of X on D.

    A small gap does not settle the codes: among nearly parallel atoms, or for an outlier, very
    different ones are as good. If several unused atoms are within rounding of entering some code,
    each penalty is moved by that rounding, and `change(penalties)` codes again and gives the error.
    """
    lengths = row_norms(D)[None, :]
    rounding = 2 * epsilon(X) * (row_norms(X)[:, None] + jnp.abs(W) @ lengths.T) * lengths
    ties = (W == 0) & (jnp.abs(2 * jnp.abs((X - W @ D) @ D.T) - lam) < 2 * rounding)

    def again(_: Array) -> Array:
        return change(
            jnp.maximum(lam + rounding * jnp.outer(row_probes(X), row_probes(D)), lam / 2)
        )

    return imprecise(fallback((ties.sum(axis=1) > 2).any(), again, jnp.zeros((), D.dtype)))


def _certify(problem: _Problem, W: Array, correlation: Array, loss: Array) -> tuple[Array, Array]:
    """Each row's objective and relative duality gap.

    The dual point is the residual, scaled by s ≤ 1 until no correlation passes its penalty, even
    allowing for its rounding.
    """
    size = jnp.abs(correlation) + epsilon(W)
    s = jnp.min(problem.mu / jnp.maximum(size, problem.mu), axis=1)
    penalty = 2 * jnp.sum(problem.mu * jnp.abs(W), axis=1)
    gap = (1 - s) ** 2 * loss + penalty - 2 * s * jnp.sum(W * correlation, axis=1)
    return (loss + penalty) * problem.energy, divide(jnp.maximum(gap, 0), loss + penalty)


def _from_residual(problem: _Problem, W: Array) -> tuple[Array, Array]:
    residual = problem.X - W @ problem.D
    return residual @ problem.D.T, jnp.sum(residual**2, axis=1)


def _exact(
    problem: _Problem,
    start: Array | None,
    tol: Array,
    max_iter: Array,
    *,
    history: int,
    batched: bool,
    store_gram: bool,
) -> tuple[Array, Info]:
    """Pivot, certify, and pivot again the rows that fail, from freshly computed correlations.

    A second round is iterative refinement, and is also how a row that outgrew its capacity goes on.
    """
    X, D, mu, _ = problem
    (n, d), m = X.shape, len(D)
    capacity = BLOCK * (2 * min(m, d) // BLOCK + 3)
    room = min(device_memory() // 16, 2**28 if on_cpu() else 2**33)
    batch = max(1, min(n, room // (capacity * m * X.dtype.itemsize))) if batched else 1
    G, b = gram(D) if store_gram else None, X @ D.T
    slack = 1e-3 * jnp.minimum(tol, 1e-3) * mu + epsilon(X) / 4

    def correlate(W: Array) -> tuple[Array, Array]:
        if G is None or m > 2 * d or X.dtype == jnp.float32:  # where the Gram form loses digits
            return _from_residual(problem, W)
        c = b - W @ G
        return c, jnp.maximum(jnp.sum(X * X, axis=1) - jnp.sum(W * (b + c), axis=1), 0)

    def advance(state: _State, left: Array) -> tuple[_State, Progress]:
        W, c, least, rounds = state
        column = (lambda j: D @ D[j]) if G is None else (lambda j: G[j])
        W, steps, cut = pivot_rows(column, W, c, mu, slack, left, capacity=capacity, batch=batch)
        c, loss = correlate(W)
        objective, gap = _certify(problem, W, c, loss)
        # Only a row that was cut short, and gained by it, may go on for ever.
        rounds = rounds + ~(cut & (objective < least))
        state = W, c, jnp.minimum(objective, least), rounds
        return state, Progress(objective, gap, steps, rounds >= 10)

    W, c, resume = jnp.zeros_like(b), b, None
    if start is not None:
        W, (c, loss) = start, correlate(start)
        # A first check without steps lets rows that are already optimal stand.
        check = Progress(*_certify(problem, W, c, loss), steps=0, halt=True)
        _, resume = iterate(
            lambda *_: (None, check), None, tol=tol, max_iter=max_iter, history=history, shape=(n,)
        )
    state = (W, c, jnp.full(n, jnp.inf, X.dtype), jnp.zeros(n, jnp.int32))
    state, info = iterate(
        advance, state, tol=tol, max_iter=max_iter, history=history, shape=(n,), resume=resume
    )
    return state[0], info


def _proximal(
    problem: _Problem, start: Array | None, tol: Array, max_iter: Array, *, history: int
) -> tuple[Array, Info]:
    """ADMM. One SVD solves the ridge step for every row's own penalty parameter ρ."""
    X, D, mu, _ = problem
    U, sigma, Vt = svd(D)
    atoms, targets = U * sigma[None, :], X @ Vt.T
    rho = jnp.clip(10 * mu.min(axis=1, keepdims=True), 1e-6, 1)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        W, dual = state
        V = W - dual
        V = V + ((targets - V @ atoms) / (sigma[None, :] ** 2 + rho)) @ atoms.T
        relaxed = 1.7 * V - 0.7 * W + dual
        W = jnp.where(mu < _BARRED, shrink_entries(relaxed, mu / rho), 0)
        return W, relaxed - W

    def advance(state: tuple[Array, Array], left: Array) -> tuple[tuple[Array, Array], Progress]:
        steps, live = jnp.minimum(left.max(), 20), (left > 0)[:, None]
        W, dual = repeat(step, state, steps)
        W, dual = jnp.where(live, W, state[0]), jnp.where(live, dual, state[1])
        return (W, dual), Progress(*_certify(problem, W, *_from_residual(problem, W)), steps)

    W = jnp.zeros_like(mu) if start is None else start
    state = (W, jnp.clip(_from_residual(problem, W)[0], -mu, mu) / rho)
    state, info = iterate(
        advance, state, tol=tol, max_iter=max_iter, history=history, shape=(len(X),)
    )
    return state[0], info


def _on_support(problem: _Problem, W: Array) -> Array:
    """Attach the derivative of the optimality conditions on W's support."""
    support, signs, D = W != 0, jnp.sign(W), lax.stop_gradient(problem.D)
    slots = min(D.shape)  # an independent support is no larger

    def conditions(W: Array) -> Array:
        correlation, _ = _from_residual(problem, jnp.where(support, W, 0))
        return jnp.where(support, problem.mu * signs - correlation, W)

    def solve_row(row: tuple[Array, Array]) -> Array:
        chosen, rhs = row
        index = jnp.argsort(~chosen)[:slots]
        atoms = D[index] * chosen[index, None]
        L = jnp.linalg.cholesky(atoms @ atoms.T + jnp.diag(~chosen[index]).astype(D.dtype))
        solved = rhs.at[index].set(backward(L, forward(L, rhs[index])))
        return jnp.where(chosen.sum() <= slots, solved, jnp.nan)

    return implicit(W, conditions, lambda rhs: lax.map(solve_row, (support, rhs)))
