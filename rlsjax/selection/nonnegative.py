"""A second reading of GGEFS: non-negative factors and multiplicative updates."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from rlsjax.blocks.descent import ahead, descend, nonnegative_start
from rlsjax.blocks.entry import entry
from rlsjax.blocks.graphs import Structure, structure_matrix
from rlsjax.blocks.info import supported
from rlsjax.blocks.linalg import add_diagonal, divide, eigh, gram, root, row_norms, significant
from rlsjax.blocks.ranking import Rank, Selection, check_components, rank_features
from rlsjax.blocks.roles import (
    Adjacency,
    Checks,
    Exponent,
    Labels,
    NonNegative,
    RowCount,
    Samples,
    StepLimit,
)
from rlsjax.blocks.scaling import unit_columns
from rlsjax.selection.ggefs import EMPTY, sample_graph

Pair: TypeAlias = tuple[Array, Array]


class Split(NamedTuple):
    """Products with a matrix A = A⁺ − A⁻, where A⁺, A⁻ ≥ 0: W ↦ AW and W ↦ (A⁺ + A⁻)W."""

    signed: Callable[[Array], Array]
    unsigned: Callable[[Array], Array]

    def parts(self, W: Array) -> Pair:
        """A⁺W and A⁻W, for W ≥ 0."""
        total, signed = self.unsigned(W), self.signed(W)
        return jnp.maximum(total + signed, 0) / 2, jnp.maximum(total - signed, 0) / 2


@entry(defers=True, degenerate=EMPTY)
def fit_ggefs_nonnegative(
    X: Samples,
    y: Labels = None,
    *,
    n_components: Rank = None,
    alpha: NonNegative = 0.3,
    beta: NonNegative = 1,
    p: Exponent = 0.5,
    rho: NonNegative = None,
    graph: Adjacency = None,
    structure: Structure = "reconstruction",
    n_landmarks: RowCount | None = None,
    key: Array | None = None,
    tol: NonNegative = 1e-3,
    max_iter: StepLimit = 20_000,
    history: Checks = 0,
) -> Selection:
    """GGEFS as its ancestors would solve it, with Lagrange multipliers for W, H ≥ 0.

    Wan, Chen and Zhang (2018) name such an iteration; this objective and its updates are our
    derivation. With the standardised X and the L of `fit_ggefs`, it solves over W, H ≥ 0

        min ‖X − XWH‖² + α tr(WᵀXᵀLXW) + β Σᵢ‖wᵢ‖ᵖ + (ρ/2)‖WᵀW − I‖².

    Let G = XᵀX, K = XᵀLX and D = diag((p/2)‖wᵢ‖^(p−2)), and split each signed matrix as
    A = A⁺ − A⁻. The KKT conditions, entry × gradient = 0, give the entrywise updates

        W ← W · [(G⁻WHHᵀ + (GHᵀ)⁺ + αK⁻W + ρW) / (G⁺WHHᵀ + (GHᵀ)⁻ + αK⁺W + βDW + ρWWᵀW)]^¼
        H ← H · [((WᵀG)⁺ + (WᵀGW)⁻H) / ((WᵀG)⁻ + (WᵀGW)⁺H)]^½.

    With these roots each update minimises an upper bound, so the objective never rises. They start
    from the principal directions and are extrapolated while that helps. Rows that vanish are ranked
    by how much the fit wants them. Since W, H ≥ 0, negating a feature changes the problem.

    Args:
        X: (n, d) samples, of either sign.
        y: Ignored; every selector takes it.
        n_components: The rank k; static. A direct call may leave it out to have it estimated.
        alpha: The weight α of the graph.
        beta: The weight β of sparsity.
        p: The exponent, in (0, 2].
        rho: The weight ρ of orthogonality; by default ‖X‖², the number of columns that vary, plus
            10. It alone stops (tW, H/t) from shrinking W; if it fails to, the fit is degenerate.
        graph: As in `fit_ggefs`.
        structure: As in `fit_ggefs`.
        n_landmarks: As in `fit_ggefs`.
        key: As in `fit_ggefs`.
        tol: The relative change in the objective, over fifty steps, at which to stop. The updates
            creep: on wide data, rows go on vanishing for thousands of steps past the default.
        max_iter: The limit on steps.
        history: How many checks (one in fifty steps) to record in `info.history`.
    """
    k = check_components(X, n_components)
    X = unit_columns(X)
    rho = X.any(axis=0).sum().astype(X.dtype) + 10 if rho is None else rho
    V, landmarks, graph_info = sample_graph(X, graph, n_landmarks, key)
    G, K = _splits(X, V, structure, landmarks)

    def step(point: Pair, before: Pair, momentum: Array) -> tuple[Pair, Array]:
        W, H = (ahead(now, old, momentum) for now, old in zip(point, before, strict=True))
        W = update_weights(W, H, G, K, alpha, beta, p, rho)
        GW, KW = G.signed(W), K.signed(W)
        H = update_decoder(H, GW.T, W.T @ GW)
        loss = jnp.sum((X - X @ W @ H) ** 2)  # expanding the square would cost float32 two digits
        penalties = alpha * jnp.sum(W * KW) + beta * jnp.sum(row_norms(W) ** p)
        return (W, H), loss + penalties + rho / 2 * jnp.sum(add_diagonal(W.T @ W, -1) ** 2)

    W = nonnegative_start(X, k)
    (W, H), info = descend(step, (W, W.T), tol=tol, max_iter=max_iter, history=history, block=50)
    down, up = _gradient_parts(W, H, G, K, alpha, rho)
    wanted = row_norms(jnp.maximum(up - down, 0))
    demand = jnp.where(wanted > 0, wanted, -row_norms(up - down))
    info = supported(info, graph_info)._replace(chosen=graph_info.chosen)
    collapsed = jnp.sum(W * W) < 1e-2
    return rank_features(X, jnp.where(collapsed, 0, W), info, demand)


def update_weights(
    W: Array, H: Array, G: Split, K: Split, alpha: Array, beta: Array, p: Array, rho: Array
) -> Array:
    """The multiplicative step on W."""
    down, up = _gradient_parts(W, H, G, K, alpha, rho)
    lengths = row_norms(W)[:, None]
    W = W * root(root(divide(up, down + beta * p / 2 * divide(W, lengths ** (2 - p)))))
    # An entry at zero could never return. For p < 1 neither can a row this short, so it goes.
    lengths = row_norms(W)[:, None]
    return jnp.where((p < 1) & (lengths < 1e-12), 0, jnp.maximum(W, 1e-14))


def update_decoder(H: Array, cross: Array, inner: Array) -> Array:
    """The multiplicative step on H, given WᵀG and WᵀGW."""
    (cross_plus, cross_minus), (inner_plus, inner_minus) = _signs(cross), _signs(inner)
    ratio = divide(cross_plus + inner_minus @ H, cross_minus + inner_plus @ H)
    return jnp.maximum(H * root(ratio), 1e-10)


def _gradient_parts(W: Array, H: Array, G: Split, K: Split, alpha: Array, rho: Array) -> Pair:
    """Half the smooth terms' gradient in W, as the difference of two non-negative arrays."""
    (G_plus, G_minus), (K_plus, K_minus), outer = G.parts(W), K.parts(W), H @ H.T
    pull_plus, pull_minus = _signs(G.signed(H.T))
    down = G_plus @ outer + pull_minus + alpha * K_plus + rho * W @ (W.T @ W)
    return down, G_minus @ outer + pull_plus + alpha * K_minus + rho * W


def _signs(A: Array) -> Pair:
    return jnp.maximum(A, 0), jnp.maximum(-A, 0)


def _splits(
    X: Array, V: Array, structure: Structure, landmarks: Array | None
) -> tuple[Split, Split]:
    """G and K, split by the signs of their entries or, if X is wide, by those of a factor."""
    if len(X) >= X.shape[1]:
        return _split_matrix(gram(X.T)), _split_matrix(structure_matrix(X, V, structure, landmarks))
    values, vectors = eigh(
        structure_matrix(jnp.eye(len(X), dtype=X.dtype), V, structure, landmarks)
    )
    half = (vectors * jnp.where(significant(values), root(values), 0)[None, :]) @ vectors.T
    return _split_factor(X), _split_factor(half @ X)


def _split_matrix(A: Array) -> Split:
    size = jnp.abs(A)
    return Split(lambda W: A @ W, lambda W: size @ W)


def _split_factor(B: Array) -> Split:
    """(BᵀB)± = (|B|ᵀ|B| ± BᵀB)/2, applied without forming it."""
    size = jnp.abs(B)
    return Split(lambda W: ((B @ W).T @ B).T, lambda W: ((size @ W).T @ size).T)
