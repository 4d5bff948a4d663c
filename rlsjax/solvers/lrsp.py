"""Low-rank sparse graphs: min ‖V‖* + λ Σᵢ‖eᵢ‖₂ + γ‖V‖₁ subject to X = VX + E and diag V = 0."""

import functools
from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from rlsjax._backend.eigen import svd
from rlsjax._backend.linalg import divide, row_norms
from rlsjax._backend.strategy import on_cpu
from rlsjax.blocks.checks import check_shape
from rlsjax.blocks.entry import entry
from rlsjax.blocks.info import Info
from rlsjax.blocks.loop import lane_by_lane
from rlsjax.blocks.masks import keep, shuffled
from rlsjax.blocks.roles import Checks, Mask, NonNegative, Path, RowCount, Samples, Start, StepLimit
from rlsjax.blocks.scaling import inverse_rms
from rlsjax.solvers import admm

Method: TypeAlias = Literal["auto", "eigh", "polynomial"]


class Graph(NamedTuple):
    """`weights` V (n, n), `noise` X − VX, and `info`."""

    weights: Array
    noise: Array
    info: Info


class LandmarkGraph(NamedTuple):
    """A `Graph` whose `weights` (n, m) refer to the rows `X[landmarks]`."""

    weights: Array
    noise: Array
    info: Info
    landmarks: Array


@entry(too_large="pass a smaller n_landmarks, or fewer samples")
def lrsp_graph(
    X: Samples,
    *,
    lam: NonNegative = 10,
    gamma: NonNegative = 3,
    n_landmarks: RowCount | None = None,
    key: Array | None = None,
    method: Method = "auto",
    tol: NonNegative = 1e-3,
    max_iter: StepLimit = 5000,
    init: Start = None,
    history: Checks = 0,
    mask: Mask = None,
) -> Graph | LandmarkGraph:
    """Solve min ‖V‖* + λ Σᵢ‖eᵢ‖₂ + γ‖V‖₁ subject to X = VX + E and diag V = 0, by ADMM.

    Args:
        X: (n, d) samples. The default penalties suit centred rows of unit length.
        lam: The weight λ of the noise.
        gamma: The weight γ of sparsity.
        n_landmarks: Code on this many sampled rows instead of all n. A step then costs O(nm²)
            and no n × n array exists.
        key: Draws the landmarks; by default a fixed key.
        method: How singular values are thresholded: "eigh", or "polynomial" with matrix products
            only. "auto" follows `strategy`: the first on a CPU and the second elsewhere.
        tol: The relative duality gap to reach; `info.error` is that gap.
        max_iter: The limit on steps.
        init: Weights to start from, or an earlier result.
        history: How many checks (one in ten steps) to record in `info.history`.
        mask: (n,) True for the rows that take part. The others get no weight and no noise.

    Returns:
        `weights` with exact zeros, `noise` and `info`; with `n_landmarks`, also `landmarks`.
    """
    X, settings = keep(X, mask), (lam, gamma, method, tol, max_iter, init, history, mask)
    if n_landmarks is None:
        return _solve(X, X, jnp.arange(len(X)), *settings)
    landmarks = jnp.sort(shuffled(key, len(X), mask)[:n_landmarks])
    own = jnp.full(len(X), -1).at[landmarks].set(jnp.arange(n_landmarks))
    graph = _solve(X, X[landmarks], own, *settings)
    return LandmarkGraph(*graph, landmarks)


@entry()
def lrr_graph(
    X: Samples,
    *,
    lam: NonNegative = 10,
    method: Method = "auto",
    tol: NonNegative = 1e-3,
    max_iter: StepLimit = 5000,
    init: Start = None,
    history: Checks = 0,
    mask: Mask = None,
) -> Graph:
    """Low-rank representation: `lrsp_graph` with γ = 0 and a free diagonal (Liu et al. 2013)."""
    X, gamma = keep(X, mask), jnp.zeros_like(lam)
    return _solve(X, X, None, lam, gamma, method, tol, max_iter, init, history, mask)


@entry()
def lrsp_path(
    X: Samples,
    *,
    lams: Path,
    gamma: NonNegative = 3,
    method: Method = "auto",
    tol: NonNegative = 1e-3,
    max_iter: StepLimit = 5000,
    mask: Mask = None,
) -> Graph:
    """`lrsp_graph` at each of `lams` in turn, sharing one SVD and continuing from the last state.

    Returns:
        `weights`, `noise` and `info`, each with a leading axis over `lams`.
    """
    X = keep(X, mask)
    problem = _prepare(X, X, jnp.arange(len(X)), mask)

    def solve(state: admm.State, lam: Array) -> tuple[admm.State, Graph]:
        state, info = _runner(method, 0)(problem, state, lam, gamma, tol, max_iter)
        V = admm.sparse_copy(problem, state, gamma)
        return state, Graph(V, X - V @ X, info)

    return lax.scan(solve, admm.start(problem, None, lams[0], gamma), lams)[1]


def _prepare(X: Array, D: Array, own: Array | None, mask: Array | None) -> admm.Problem:
    """Rescale, since (sX, λ) is the problem (X, sλ), and rotate to D's singular basis."""
    n, d = X.shape
    factor = inverse_rms(X, mask)
    if D is X:
        # Only XXᵀ matters, and the triangular factor has the same one.
        square = X * factor if d <= n else jnp.linalg.qr((X * factor).T, mode="r").T
        U, sigma, _ = svd(square)
        U = keep(U, mask)
        inside, outside = U * sigma[None, :], jnp.zeros(n, X.dtype)
    else:
        U, sigma, Vt = svd(D * factor)
        inside = (X * factor) @ Vt.T
        outside = row_norms(X * factor - inside @ Vt)
    coordinates = jnp.column_stack([inside, outside])
    U, sigma = jnp.pad(U, ((0, 0), (0, 1))), jnp.pad(sigma, (0, 1))
    kept = None if mask is None else (mask, mask if D is X else jnp.ones(len(D), bool))
    if own is not None and mask is not None:
        own = jnp.where(mask, own, -1)
    return admm.Problem(coordinates, U, sigma, own, divide(1, factor), kept)


def _runner(method: Method, history: int) -> functools.partial[tuple[admm.State, Info]]:
    by_products = method == "polynomial" or (method == "auto" and not on_cpu())
    run = functools.partial(admm.run, history=history, by_products=by_products)
    return functools.partial(lane_by_lane, run)


def _solve(
    X: Array,
    D: Array,
    own: Array | None,
    lam: Array,
    gamma: Array,
    method: Method,
    tol: Array,
    max_iter: Array,
    init: Array | None,
    history: int,
    mask: Array | None,
) -> Graph:
    if init is not None:
        check_shape("init", init, (len(X), len(D)))
    problem = _prepare(X, D, own, mask)
    state = admm.start(problem, init, lam, gamma)
    state, info = _runner(method, history)(problem, state, lam, gamma, tol, max_iter)
    V = admm.sparse_copy(problem, state, gamma)
    return Graph(V, X - V @ D, info)
