"""GGEFS: global and intrinsic geometric structure embedding (Wan, Chen and Zhang 2018)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlsjax.blocks.checks import check_shape
from rlsjax.blocks.entry import entry
from rlsjax.blocks.graphs import Structure, structure_matrix
from rlsjax.blocks.info import Info, Status, exact, flag, supported
from rlsjax.blocks.linalg import add_diagonal, forward, row_norms
from rlsjax.blocks.loop import Progress, iterate, when
from rlsjax.blocks.ranking import (
    TIED,
    Rank,
    Selection,
    check_components,
    rank_features,
)
from rlsjax.blocks.roles import (
    Adjacency,
    Checks,
    Count,
    Exponent,
    Labels,
    NonNegative,
    Positive,
    RowCount,
    Samples,
    StepLimit,
)
from rlsjax.blocks.scaling import unit_columns, unit_rows
from rlsjax.solvers.l2p import reweight
from rlsjax.solvers.lrsp import lrsp_graph

_NO_EDGE = "its graph has no edge, so pass another as graph="
EMPTY = f"too few features survive, so lower beta or n_features; or {_NO_EDGE}; or {TIED}"


class PreparedGGEFS(NamedTuple):
    """All of a GGEFS fit that does not depend on `alpha`, `beta` or `p`.

    With U an orthonormal basis of at most min(n, d) columns for the standardised data, `X` is
    UᵀX and `structure` is UᵀLU.
    """

    X: Array
    structure: Array
    info: Info


@entry(defers=True, degenerate=EMPTY)
def fit_ggefs(
    X: Samples,
    y: Labels = None,
    *,
    n_components: Rank = None,
    alpha: NonNegative = 0.3,
    beta: NonNegative = 1,
    p: Exponent = 0.5,
    n_features: Positive = None,
    graph: Adjacency = None,
    structure: Structure = "reconstruction",
    n_landmarks: RowCount | None = None,
    key: Array | None = None,
    tol: NonNegative = 1e-4,
    max_iter: StepLimit = 2000,
    history: Checks = 0,
) -> Selection:
    """Rank features by how well a few of them rebuild the data and preserve its LRSP graph.

    On centred columns of unit length it solves, over W (d, k) and H (k, d) with HHᵀ = I,

        min ‖X − XWH‖² + α tr(WᵀXᵀLXW) + β Σᵢ‖wᵢ‖ᵖ.

    Features whose row of W survives are ranked by its length, and the rest by how much the fit
    still wants them. `info.chosen` holds the `beta` used, the graph's mean number of links a sample
    (`graph_links`) and its duality gap (`graph_gap`, at most 0.01).

    Args:
        X: (n, d) samples.
        y: Ignored; every selector takes it.
        n_components: The rank k; static. Above the rank of the real structure, noise is selected.
            A direct call may leave it out to have it estimated.
        alpha: The weight α of the graph.
        beta: The weight β of sparsity.
        p: The exponent, in (0, 2].
        n_features: Instead of `beta`, search for a β that this many features survive, or as few
            more as possible.
        graph: (n, n) weights V, or the result of any graph function. By default the LRSP graph of
            the standardised samples, scaled to unit length.
        structure: L is (I − V)ᵀ(I − V) for "reconstruction". For "laplacian" it is the Laplacian
            of (|V| + |V|ᵀ)/2, scaled to mean degree 1.
        n_landmarks: Build the graph on this many sampled rows; for n beyond a few thousand.
        key: Draws the landmarks; by default a fixed key.
        tol: As in `l2p_regression`.
        max_iter: The limit on reweighted steps.
        history: How many reweighted steps to record in `info.history`.
    """
    k = check_components(X, n_components)
    prepared = _prepare(X, graph, structure, n_landmarks, key)
    return _solve(prepared, k, alpha, beta, p, n_features, tol, max_iter, history)


@entry(degenerate=_NO_EDGE)
def prepare_ggefs(
    X: Samples,
    *,
    graph: Adjacency = None,
    structure: Structure = "reconstruction",
    n_landmarks: RowCount | None = None,
    key: Array | None = None,
) -> PreparedGGEFS:
    """The first half of `fit_ggefs`: standardise and build the graph, once for any settings."""
    return _prepare(X, graph, structure, n_landmarks, key)


@entry(defers=True, degenerate=EMPTY)
def solve_ggefs(
    prepared: PreparedGGEFS,
    *,
    n_components: Count,
    alpha: NonNegative = 0.3,
    beta: NonNegative = 1,
    p: Exponent = 0.5,
    n_features: Positive = None,
    tol: NonNegative = 1e-4,
    max_iter: StepLimit = 2000,
    history: Checks = 0,
) -> Selection:
    """The second half of `fit_ggefs`."""
    k = check_components(prepared.X, n_components)
    return _solve(prepared, k, alpha, beta, p, n_features, tol, max_iter, history)


def sample_graph(
    X: Array, graph: Array | None, n_landmarks: int | None = None, key: Array | None = None
) -> tuple[Array, Array | None, Info]:
    """The caller's graph or the LRSP graph of standardised X; its landmarks; its report."""
    landmarks, info = None, exact(X)
    if graph is None:
        built = lrsp_graph(unit_rows(X), n_landmarks=n_landmarks, key=key, tol=1e-2)
        graph, landmarks, info = built.weights, getattr(built, "landmarks", None), built.info
    elif n_landmarks is not None:
        raise ValueError("Pass graph or n_landmarks, not both: n_landmarks builds its own graph.")
    else:
        check_shape("graph", graph, (len(X), len(X)))
    links = jnp.mean(graph != 0, dtype=X.dtype) * graph.shape[1]
    info = info._replace(chosen={"graph_links": links, "graph_gap": info.error})
    return graph, landmarks, flag(info, ~graph.any(), Status.DEGENERATE)


def _prepare(
    X: Array, graph: Array | None, structure: Structure, n_landmarks: int | None, key: Array | None
) -> PreparedGGEFS:
    n, d = X.shape
    X = unit_columns(X)
    V, landmarks, info = sample_graph(X, graph, n_landmarks, key)
    basis, coordinates = (jnp.eye(n, dtype=X.dtype), X) if n <= d else jnp.linalg.qr(X)
    return PreparedGGEFS(coordinates, structure_matrix(basis, V, structure, landmarks), info)


def _solve(
    prepared: PreparedGGEFS,
    k: int,
    alpha: Array,
    beta: Array,
    p: Array,
    n_features: Array | None,
    tol: Array,
    max_iter: Array,
    history: int,
) -> Selection:
    # With I + αL = CCᵀ, the first two terms are ‖(CᵀX)WH − C⁻¹X‖² plus a constant.
    X = prepared.X
    C = jnp.linalg.cholesky(add_diagonal(alpha * prepared.structure, 1))
    design, targets = C.T @ X, forward(C, X)
    offset = jnp.sum(X * X) - jnp.sum(targets * targets)
    if X.shape[1] > len(X):  # H lies in the row space, so n coordinates are enough
        targets = jnp.linalg.qr(targets.T, mode="r").T

    def select(beta: Array) -> Selection:
        W, H, info = reweight(
            design, targets, beta, p, tol, max_iter, None, offset, rank=k, history=history
        )
        demand = row_norms(design.T @ (targets @ H.T - design @ W))
        demand = when(~W.any(), lambda _: row_norms(design.T @ targets), demand)
        chosen = {**(prepared.info.chosen or {}), "beta": beta}
        return rank_features(X, W, supported(info, prepared.info)._replace(chosen=chosen), demand)

    return select(beta) if n_features is None else _search_beta(select, n_features, X)


def _search_beta(select: Callable[[Array], Selection], wanted: Array, X: Array) -> Selection:
    """Bisect log β for the sparsest fit that keeps at least `wanted` features."""

    def advance(state: tuple, _: Array) -> tuple[tuple, Progress]:
        low, high, best, best_miss = state
        beta = jnp.sqrt(low * high)
        fit = select(beta)
        surplus = jnp.count_nonzero(fit.scores).astype(X.dtype) - wanted
        surplus = jnp.where(fit.info.status < Status.NON_FINITE.value, surplus, jnp.nan)
        miss = jnp.where(surplus >= 0, surplus, X.shape[1] - surplus)
        best = jax.tree.map(lambda a, b: jnp.where(miss < best_miss, a, b), fit, best)
        low, high = jnp.where(surplus >= 0, beta, low), jnp.where(surplus >= 0, high, beta)
        return (low, high, best, jnp.minimum(miss, best_miss)), Progress(beta, jnp.abs(surplus))

    low, high = jnp.asarray(1e-4, X.dtype), jnp.asarray(10 * X.shape[1], X.dtype)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(select, low))
    start = low, high, blank, jnp.inf * low
    (_, _, best, miss), _ = iterate(advance, start, tol=0 * low, max_iter=jnp.int32(14))
    # Fewer than wanted survive even the weakest penalty: the search ran out.
    info = flag(best.info, miss > X.shape[1], Status.DEGENERATE)
    return best._replace(info=flag(info, ~jnp.isfinite(miss), Status.NON_FINITE))
